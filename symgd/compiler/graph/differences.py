"""Difference rules: f(a + d) - f(a), in forms that keep the digits of a small d.

They fill the table's column `difference`. A rule gives NaN where its form does not hold.
"""

import math
from collections.abc import Callable

from symgd.compiler.graph.build import both, call, le, lt, select
from symgd.compiler.graph.node import HALF, ONE, Node
from symgd.compiler.graph.special import polynomial

_GAUSS_NODE = math.sqrt(0.15)  # from the middle of a unit interval, in the three-point rule
_MOST_BEND = 2.0**-8  # of a slope across the interval; the rule's error is then below rounding
_REMAINDER_REACH = 1 / 16
_REMAINDER_TERMS = 13  # which leave out less than rounding at that reach


def exp(a: Node, d: Node) -> Node:
    """Of exp, and of expm1."""
    return call("exp", a) * call("expm1", d)


def log(a: Node, d: Node) -> Node:
    """Of log."""
    return call("log1p", d / a)


def power(a: Node, d: Node, k: Node) -> Node:
    """Of a**k, in a."""
    return a**k * call("expm1", k * log(a, d))


def wave(slope: str, half: str, sign: int = 1) -> Callable[[Node, Node], Node]:
    """Of sin, cos, sinh or cosh, by the sum-to-product identities."""
    return lambda a, d: 2 * sign * call(slope, a + d / 2) * call(half, d / 2)


def tangent(sine: str, cosine: str) -> Callable[[Node, Node], Node]:
    """Of tan or tanh."""
    return lambda a, d: call(sine, d) / (call(cosine, a) * call(cosine, a + d))


def atan(a: Node, d: Node) -> Node:
    """Of atan."""
    return call("atan2", d, 1 + a * (a + d))


def sigmoid(a: Node, d: Node) -> Node:
    """Of sigmoid."""
    return -call("sigmoid", a + d) * call("sigmoid", -a) * call("expm1", -d)


def softplus(a: Node, d: Node) -> Node:
    """Of softplus. Far to the left the logarithm's operand would cancel."""
    rise = call("log1p", call("sigmoid", a) * call("expm1", d))
    fall = call("log1p", call("sigmoid", a + d) * call("expm1", -d))
    return select(lt(call("frozen", d), 0), -fall, rise)


def by_quadrature(slope: Callable[[Node], Node], a: Node, d: Node) -> Node:
    """The integral of a slope by Gauss's three-point rule, where that slope hardly changes."""
    left, middle, right = (slope(a + (HALF + side * _GAUSS_NODE * ONE) * d) for side in (-1, 0, 1))
    most = _MOST_BEND * call("abs", middle)
    flat = both(*(lt(call("abs", end - middle), most) for end in (left, right)))
    return d * (5 * (left + right) + 8 * middle) / 18 + call("frozen", select(flat, 0, math.nan))


def log1p_remainder(order: Node, x: Node) -> Node:
    """A derivative of (log1p(x) - x)/x², by its series: NaN unless x is small."""
    count = int(order.attr)
    powers = range(count, count + _REMAINDER_TERMS)
    series = polynomial(x, [(-1) ** (k + 1) * math.perm(k, count) / (k + 2) for k in powers])
    return select(le(call("abs", x), _REMAINDER_REACH), series, math.nan)
