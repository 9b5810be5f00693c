"""Constants as exact fractions, so that 0.3/0.3 is 1."""

import math
from fractions import Fraction

from symgd.compiler.graph.node import Node, as_float, const


def exact(node: Node) -> Fraction | None:
    """The value of a finite constant."""
    finite = node.op == "const" and (isinstance(node.attr, Fraction) or math.isfinite(node.attr))
    return Fraction(node.attr) if finite else None


def number(value: Fraction) -> Node:
    """A constant: a float again if it came from floats."""
    rounded = as_float(value)
    long = max(abs(value.numerator), value.denominator) > 2**32
    return const(rounded if long and 1e-300 < abs(rounded) < math.inf else value)


def log_of(value: Fraction) -> Node:
    """The logarithm of a positive constant, even of one beyond the range of floats."""
    if Fraction(1, 2) < value < 2:
        return const(math.log1p(value - 1))
    if 1e-300 < value < 1e300:
        return const(math.log(value))
    import mpmath

    with mpmath.workprec(100):
        return const(float(mpmath.log(mpmath.mpf(value.numerator) / value.denominator)))
