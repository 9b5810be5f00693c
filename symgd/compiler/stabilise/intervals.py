"""Recognising the probability of an interval, F(a) - F(b), among its many spellings."""

import itertools
from fractions import Fraction
from typing import NamedTuple

from symgd.compiler.graph.node import ONE, Node
from symgd.compiler.stabilise.views import summands

# Each function as constant + sign*tail(side*u), in both of the ways that there are.
_AS_TAILS = {
    "sigmoid": ("sigmoid", [(0, 1, 1), (1, -1, -1)]),
    "erfc": ("erfc", [(0, 1, 1), (2, -1, -1)]),
    "erf": ("erfc", [(1, -1, 1), (-1, 1, -1)]),
}


class Interval(NamedTuple):
    """scale*(tail(a) - tail(b)), where `tail` is "sigmoid" or "erfc"."""

    scale: Fraction
    tail: str
    a: Node
    b: Node


def interval(node: Node) -> Interval | None:
    """The sum as a difference of two tails, if it is one."""
    terms = summands(node)
    ends = sorted((term for term in terms if term is not ONE), key=lambda end: end.digest)
    if len(ends) != 2 or any(end.op not in _AS_TAILS for end in ends):
        return None
    (tail, first_ways), (other_tail, second_ways) = (_AS_TAILS[end.op] for end in ends)
    (p, a), (q, b) = ((terms[end], end.args[0]) for end in ends)
    for (c, sign, side), (d, other_sign, other_side) in itertools.product(first_ways, second_ways):
        cancels = terms.get(ONE, 0) + p * c + q * d == 0
        if tail == other_tail and cancels and p * sign == -q * other_sign:
            return Interval(p * sign, tail, side * a, other_side * b)
    return None
