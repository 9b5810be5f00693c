"""Special functions as a weight times an exponential, for where their values leave the floats.

Each gives (weight, exponent). At ordinary operands the weight is the function itself. The switches
are frozen, as all sides are one function.
"""

import functools
import math
from fractions import Fraction

from symgd.compiler.graph.build import (
    FALSE,
    PI,
    TRUE,
    both,
    call,
    either,
    eq,
    frozen,
    le,
    lt,
    ne,
    select,
    when,
)
from symgd.compiler.graph.node import HALF, ONE, ZERO, Node, const, make
from symgd.compiler.graph.special import is_whole, polynomial, sign_of_power

Form = tuple[Node, Node]

_DEBYE_RADIUS, _DEBYE_TERMS = 50, 9  # from this hypot(order, x) on, so many terms are exact
_SERIES_RADIUS, _SERIES_TERMS = 0.25, 6
_TINY_EXPONENT = -250
_EI_RADIUS, _EI_TERMS = 100, 15
FAR_TAIL = 1e-20
_NEWTON_STEPS = 2


def either_form(condition: Node, a: Form, b: Form) -> Form:
    """The first form where the condition holds, else the second."""
    holds = frozen(condition)
    return select(holds, a[0], b[0]), select(holds, a[1], b[1])


def _is_inside(x: Node) -> Node:
    return both(lt(0, x), lt(x, math.inf))


def bessel(name: str, order: Node, x: Node) -> Form:
    """besseli, which grows with x, or besselk, which decays."""
    grows = name == "besseli"
    side, size = (1, call("abs", x)) if grows else (-1, x)
    v = const(abs(order.attr)) if order.op == "const" else call("abs", order)
    sign = sign_of_power(x, order) if grows else ONE
    far = both(_is_inside(size), le(_DEBYE_RADIUS**2, v**2 + x**2))
    lead = call("xlogy", v, size / 2) - call("loggamma", v + 1 if grows else v)
    # The logarithm of besseli(0, x) needs the series near 0, where it is the small part.
    near = either(lt(lead, _TINY_EXPONENT), eq(v, 0)) if grows else lt(lead, _TINY_EXPONENT)
    near = both(both(lt(0, size), lt(size, _SERIES_RADIUS)), both(near, lt(-math.inf, lead)))
    if grows:  # a negative order that is not whole adds a multiple of besselk
        mirrors = either(le(0, order), is_whole(order))
        far, near = both(far, either(mirrors, lt(2 * v, size))), both(near, mirrors)
    weight, rest = _debye(side, v, size)
    exponent = select(frozen(lt(x, 0)), rest - x, rest + x) if grows else -rest - x
    series = (sign if grows else HALF), side * lead + _log_of_series(side, v, x)
    ordinary = either_form(near, series, (make(name, (order, x)), ZERO))
    return either_form(far, (sign * weight, exponent), ordinary)


def _debye(side: int, v: Node, x: Node) -> Form:
    """The expansion that is uniform in v and x (DLMF 10.41), without the x of its exponent."""
    radius = call("hypot", v, x) if v is not ZERO else x
    terms = [polynomial((v / radius) ** 2, row) for row in _debye_coefficients()]
    scale = (2 * PI * radius) ** -HALF if side > 0 else (PI / 2 / radius) ** HALF
    excess = v**2 / (radius + x)
    return scale * polynomial(side / radius, terms), excess - v * call("log1p", (v + excess) / x)


@functools.cache
def _debye_coefficients() -> list[list[float]]:
    """Each U_k(p)/p^k in powers of p^2, by the recurrence that defines them."""
    rows = [[Fraction(1)]]
    for k in range(_DEBYE_TERMS - 1):
        row = [Fraction(0)] * (k + 2)
        for j, coefficient in enumerate(rows[-1]):
            n = k + 2 * j
            row[j] += coefficient * (Fraction(n, 2) + Fraction(1, 8 * (n + 1)))
            row[j + 1] -= coefficient * (Fraction(n, 2) + Fraction(5, 8 * (n + 3)))
        rows.append(row)
    return [list(map(float, row)) for row in rows]


def _log_of_series(side: int, v: Node, x: Node) -> Node:
    """The power series over its first term. For besselk, terms past the order are negligible."""
    excess = ZERO
    for k in range(_SERIES_TERMS, 0, -1):
        divisor = k * (v + k) if side > 0 else -k * call("max", v - k, 1)
        excess = (x / 2) ** 2 * (1 / divisor) * (1 + excess)
    return call("log1p", excess)


def exponential_integral(x: Node) -> Form:
    """Ei, by its asymptotic series on both sides."""
    series = polynomial(1 / x, [0, *map(math.factorial, range(_EI_TERMS))])
    far = both(lt(_EI_RADIUS, call("abs", x)), _is_inside(call("abs", x)))
    return either_form(far, (series, x), (call("Ei", x), ZERO))


def incomplete_gamma(name: str, other: str, a: Node, x: Node) -> Form:
    """gammainc or gammaincc. Near 1, its logarithm comes from the other one."""
    value, upper = call(name, a, x), name == "gammaincc"
    own_side = lt(a + 1, x) if upper else le(x, a + 1)
    far = both(both(lt(value, FAR_TAIL), own_side), both(_is_inside(x), lt(0, a)))
    near_one = ONE, call("log1p", -call(other, a, x))
    ordinary = either_form(lt(HALF, value), near_one, (value, ZERO))
    _, tail, exponent = _gamma_tail(TRUE if upper else FALSE, a, x, 0)
    return either_form(far, (tail, exponent), ordinary)


def _gamma_tail(upper: Node, a: Node, x: Node, order: int) -> tuple[Node, Node, Node]:
    """A tail as weight*exp(exponent): the shape integrated, a derivative of the weight in it, and
    the exponent. The lower tail steps its shape up by one, so that its integrand falls quickly.
    """
    shape = select(upper, a, a + 1)
    moment = call("gamma_moment", order, 0, select(upper, 1, -1), shape, x)
    weight = select(upper, moment, int(order == 0) + x * moment)
    return shape, weight, a * call("log", x) - x - call("loggamma", shape)


def gamma_by_quadrature(name: str, a: Node, x: Node) -> Node:
    """gammainc or gammaincc, from the tail that lies beyond x."""
    upper = lt(a + 1, x)
    _, weight, exponent = _gamma_tail(upper, a, x, 0)
    tail = select(either(eq(x, 0), eq(x, math.inf)), 0, weight * call("exp", exponent))
    sides = (tail, 1 - tail) if name == "gammaincc" else (1 - tail, tail)
    return select(le(0, a), select(upper, *sides), math.nan)


def gamma_shape_slope(a: Node, x: Node) -> Node:
    """The slope of gammainc(a, x) in a, from the tail that lies beyond x."""
    upper = frozen(lt(a + 1, x))
    shape, weight, exponent = _gamma_tail(upper, a, x, 0)
    centre = call("log", x) - call("polygamma", 0, shape)
    slope = call("exp", exponent) * (centre * weight + _gamma_tail(upper, a, x, 1)[1])
    return when(both(ne(x, 0), ne(x, math.inf)), select(upper, -1, 1) * slope)


def lambertw_of_log(t: Node) -> Node:
    """The w for which w + log|w| = t, where |t| is large: Lambert's W of exp(t), or of -exp(t)."""
    logarithm = call("log_abs", t)
    w = t - logarithm + logarithm / t
    for _ in range(_NEWTON_STEPS):
        w = w - (w - t + call("log_abs", w)) / (1 + 1 / w)
    return w
