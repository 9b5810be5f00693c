"""Recognising the probability of an interval, F(a) - F(b), among its many spellings."""

import itertools
from fractions import Fraction
from typing import NamedTuple

from symgd.compiler.graph.build import call, indicator, lt, negate
from symgd.compiler.graph.node import ONE, Node
from symgd.compiler.stabilise.constants import number
from symgd.compiler.stabilise.near import branch
from symgd.compiler.stabilise.rule import SUMS, rule
from symgd.compiler.stabilise.views import multiplicands, summands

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

    @property
    def flip(self) -> Node:
        """1 or -1: what takes both ends into the tail in which the function is small."""
        beyond = lt(-self.b, self.a) if self.tail == "sigmoid" else lt(self.a, -self.b)
        return 1 - 2 * call("frozen", indicator(beyond))

    @property
    def is_central(self) -> Node:
        """Where erf has more digits than erfc."""
        return lt(call("abs", self.a) + call("abs", self.b), 1)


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


@rule("F(a) - F(b) = F(-b) - F(-a), in the upper tail of a sigmoid or a normal F", *SUMS)
def smaller_tail(node: Node) -> Node | None:
    found = interval(node)
    if found is None or any(map(_is_flip, multiplicands(found.a).powers)):
        return None
    scale, tail, a, b = found
    flip = found.flip
    tails = number(scale) * flip * (call(tail, flip * a) - call(tail, flip * b))
    has_centre = any(term.op == "erf" for term in summands(node))
    return branch(negate(found.is_central), tails, node) if has_centre else tails


def _is_flip(factor: Node) -> bool:
    return any(term.op == "frozen" for term in summands(factor))
