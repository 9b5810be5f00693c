"""The tail of a log-concave density as a sum of fixed length, which differentiates term by term.

A distribution function has no closed derivative in its shapes. But its tail, measured from where it
starts, is an integral whose derivative in a shape is the same integral with one more factor.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgd.compiler.graph.build import axis, call, eq, lt, select, sum_over
from symgd.compiler.graph.node import HALF, ONE, Node, const

DEPTH = 40  # a tail is cut off where its density has fallen by exp(-DEPTH)
_POINTS = 40
_NEWTON_STEPS = 2
_POINT = axis(const(_POINTS), "quadrature")


def integral(integrand: Callable[[Node], Node], length: Node) -> Node:
    """The integral from 0 to `length`, by the Gauss-Legendre rule."""
    places, weights = np.polynomial.legendre.leggauss(_POINTS)
    place, weight = (table_entry(table / 2, _POINT) for table in (1 + places, weights))
    return length * sum_over(weight * integrand(length * place), _POINT)


def table_entry(table: Sequence[float] | Any, point: Node, first: int = 0) -> Node:
    """The entry of a table, by bisection. It does not vary by row, so kernels find it once."""
    if len(table) == 1:
        return const(float(table[0]))
    half = len(table) // 2
    lower, upper = (
        table_entry(table[:half], point, first),
        table_entry(table[half:], point, first + half),
    )
    return select(lt(point, first + half), lower, upper)


def gamma_moment(in_shape: Node, in_x: Node, side: Node, a: Node, x: Node) -> Node:
    """Derivatives of a tail of the gamma distribution, over its density in log(x).

    That ratio is the integral over s > 0 of exp(a t + x (1 - e^t)), with t = side*s. The side is 1
    for the upper tail and -1 for the lower. It is accurate where the integrand falls from s = 0,
    and does so at least as fast as exp(-s) in the end.
    """

    def integrand(s: Node) -> Node:
        t = side * s
        drop = -call("expm1", t)
        return t**in_shape * drop**in_x * call("exp", a * t + x * drop)

    return integral(integrand, _gamma_length(side, a, x))


def _gamma_length(side: Node, a: Node, x: Node) -> Node:
    """Where that exponent reaches -DEPTH. It is concave, so Newton's method never falls short."""
    slope = side * (x - a)
    s = 2 * DEPTH / (slope + call("hypot", slope, (2 * DEPTH * x) ** HALF))
    s = select(lt(0, side), call("min", s, call("log1p", (DEPTH + a * s) / x)), s)
    for _ in range(_NEWTON_STEPS):
        growth = x * call("expm1", side * s)
        s = s + (DEPTH + side * a * s - growth) / (slope + side * growth)
    return s


def gamma_tail(order: Node, a: Node, x: Node) -> Node:
    """A derivative in a of uppergamma(a, x), for a <= 0, where no distribution has that tail.

    It is an integral over u = log(t), in two parts: up to t = 1, and the steep fall beyond.
    """

    def integrand(u: Node) -> Node:
        return u**order * call("exp", a * u - call("exp", u))

    start = call("log", x)
    knee = call("max", start, 0)
    below = call("min", knee - start, DEPTH / call("abs", a))
    beyond = _gamma_length(ONE, a, call("max", x, 1))
    value = integral(lambda s: integrand(start + s), below) + integral(
        lambda s: integrand(knee + s), beyond
    )
    return select(eq(x, math.inf), 0, value)


def spell_gamma_tail(speller: Any, order: Any, a: Any, x: Any) -> Any:
    """In SymPy, as an integral unless it is the function itself."""
    import sympy as sp

    t = sp.Dummy("t", positive=True)
    integrand = sp.log(t) ** order * t ** (a - 1) * sp.exp(-t)
    return sp.Integral(integrand, (t, x, sp.oo)) if order else sp.uppergamma(a, x)


def spell_gamma_moment(speller: Any, in_shape: Any, in_x: Any, side: Any, a: Any, x: Any) -> Any:
    """The integral in SymPy."""
    import sympy as sp

    s = sp.Dummy("s", positive=True)
    t, drop = side * s, 1 - sp.exp(side * s)
    return sp.Integral(t**in_shape * drop**in_x * sp.exp(a * t + x * drop), (s, 0, sp.oo))
