"""Sums and products with their brackets removed, at a bounded cost for each node.

Rules look at every node, so a view of a whole long chain would make the pass quadratic. A node too
large to view stands for itself.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from symgd.compiler.graph.algebra import from_factors, operand_powers
from symgd.compiler.graph.build import add_all
from symgd.compiler.graph.node import ONE, ZERO, Node
from symgd.compiler.stabilise.constants import exact, number

MOST_STEPS = 48
MOST_POWER = 64
_REMEMBERED = 4096  # views, which each phase asks for again
Terms = Mapping[Node, Fraction]
Factors = Mapping[Node, int]


def _flatten(root: Node, parts: Callable[[Node], Sequence[tuple[Node, Fraction | int]]]) -> dict:
    """Fractions are slow, so shares are multiplied only once the view is known to fit."""
    leaves = []
    stack: list[tuple[Node, tuple[Fraction | int, ...]]] = [(root, ())]
    for _ in range(MOST_STEPS):
        node, shares = stack.pop()
        if inner := parts(node):
            stack += [(part, (*shares, share)) for part, share in inner]
        else:
            leaves.append((node, shares))
        if not stack:
            found: dict[Node, Fraction | int] = {}
            for node, shares in leaves:
                found[node] = found.get(node, 0) + math.prod(shares)
            return found
    return {root: 1}


def _summands(node: Node) -> list[tuple[Node, Fraction | int]]:
    if node.op == "add":
        return [(arg, 1) for arg in node.args]
    if node.op == "neg":
        return [(node.args[0], -1)]
    if node.op == "mul" and (scale := exact(node.args[0])):
        return [(node.args[1], scale)]
    if node.op == "div" and (scale := exact(node.args[1])):
        return [(node.args[0], 1 / scale)]
    return []


@functools.lru_cache(maxsize=_REMEMBERED)
def summands(node: Node) -> Terms:
    """The node as {term: coefficient}. `ONE` holds the constant part."""
    found: dict[Node, Fraction] = {}
    for term, weight in _flatten(node, _summands).items():
        value = exact(term)
        key, share = (term, Fraction(weight)) if value is None else (ONE, weight * value)
        found[key] = found.get(key, 0) + share
    return {term: weight for term, weight in found.items() if weight}


def in_order(nodes: Iterable[Node]) -> list[Node]:
    """Nodes in an order that depends on them alone."""
    return sorted(nodes, key=lambda node: node.digest)


def total(terms: Terms, *left_out: Node) -> Node:
    """The inverse of `summands`, in an order that depends on the terms alone."""
    order = sorted(terms, key=lambda term: (term is ONE, term.digest))
    return add_all(number(terms[term]) * term for term in order if term not in left_out)


class Product(NamedTuple):
    """A coefficient and {factor: whole power}."""

    coefficient: Fraction = Fraction(1)
    powers: Mapping[Node, int] = {}

    def calls(self, *ops: str) -> dict[Node, int]:
        """The powers of the factors that are one of these operations, in a settled order."""
        found = (factor for factor in self.powers if factor.op in ops)
        return {factor: self.powers[factor] for factor in sorted(found, key=lambda f: f.digest)}

    def without(self, *factors: Node) -> Node:
        """The product of the coefficient and the other factors."""
        return self.times(*((factor, -self.powers[factor]) for factor in factors))

    def times(self, *more: tuple[Node, int]) -> Node:
        """The product as a node, times more factors. Adding (f, -powers[f]) removes f."""
        coefficient, merged = self.coefficient, dict(self.powers)
        for factor, count in more:
            scale, inner = (1, {factor: 1}) if factor in self.powers else multiplicands(factor)
            coefficient *= Fraction(scale) ** count
            for part, power in inner.items():
                merged[part] = merged.get(part, 0) + power * count
        return number(coefficient) * from_factors(merged)


def _multiplicands(node: Node) -> list[tuple[Node, int]]:
    parts = operand_powers(node)
    unsafe = any(abs(count) > MOST_POWER or (part is ZERO and count < 0) for part, count in parts)
    return [] if unsafe else parts


@functools.lru_cache(maxsize=_REMEMBERED)
def multiplicands(node: Node) -> Product:
    """The node as a product."""
    coefficient, powers = Fraction(1), {}
    for factor, count in _flatten(node, _multiplicands).items():
        value = exact(factor)
        if value and abs(count) <= MOST_POWER:
            coefficient *= value**count
        elif count:
            powers[factor] = count
    return Product(coefficient, powers)


def ratio(a: Node, b: Node) -> Fraction | None:
    """a/b if that is a constant, however signs and constants were spread over sums."""
    first, second = summands(a), summands(b)
    if first.keys() == second.keys():
        found = {first[term] / second[term] for term in first}
        return found.pop() if len(found) == 1 else None
    (scale_a, powers_a), (scale_b, powers_b) = multiplicands(a), multiplicands(b)
    return scale_a / scale_b if powers_a == powers_b else None


def oriented(node: Node) -> Node:
    """-a - b as -(a + b), which undoes SymPy's spreading of a sign over a score."""
    terms = summands(node)
    if node.op != "add" or len(terms) < 2 or any(weight > 0 for weight in terms.values()):
        return node
    return -_negated(node)


def _negated(node: Node) -> Node:
    """Recursion is safe here: the sum fitted in a view."""
    return add_all(map(_negated, node.args)) if node.op == "add" else -node
