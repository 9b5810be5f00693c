"""Flat views of sums and products, for rules that must not care how a formula was bracketed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction

from symgd.compiler.graph.build import add_all, mul_all
from symgd.compiler.graph.node import ONE, Node, Number, const, is_integer
from symgd.compiler.graph.walk import topological

Parts = Callable[[Node], Sequence[tuple[Node, Number]]]


def _spread(root: Node, parts: Parts) -> dict[Node, Number]:
    """Push a weight of 1 from the root down to the nodes that have no parts."""
    weights: dict[Node, Number] = {root: Fraction(1)}
    order = topological([root], lambda node: not parts(node))
    for node in reversed(order):
        if node in weights and (found := parts(node)):
            weight = weights.pop(node)
            for part, share in found:
                weights[part] = weights.get(part, 0) + weight * share
    return {node: weight for node, weight in reversed(weights.items()) if weight}


def _summands(node: Node) -> list[tuple[Node, Number]]:
    if node.op == "add":
        return [(arg, 1) for arg in node.args]
    if node.op == "neg":
        return [(node.args[0], -1)]
    if node.op == "mul" and node.args[0].op == "const":
        return [(node.args[1], node.args[0].attr)]
    if node.op == "div" and node.args[1].op == "const" and node.args[1].attr:
        return [(node.args[0], 1 / node.args[1].attr)]
    return []


def terms(node: Node, is_leaf: Callable[[Node], bool] | None = None) -> dict[Node, Number]:
    """The node as {term: coefficient}, with like terms merged. `ONE` holds the constant part.

    A sum that `is_leaf` stays one term.
    """

    def parts(part: Node) -> list[tuple[Node, Number]]:
        return [] if is_leaf and is_leaf(part) else _summands(part)

    found: dict[Node, Number] = {}
    for term, weight in _spread(node, parts).items():
        key, value = (ONE, weight * term.attr) if term.op == "const" else (term, weight)
        found[key] = found.get(key, 0) + value
    return {term: weight for term, weight in found.items() if weight}


def from_terms(weights: Mapping[Node, Number]) -> Node:
    """The inverse of `terms`, in an order that depends on the terms alone."""
    return add_all(const(weights[term]) * term for term in _sorted(weights))


def operand_powers(node: Node) -> list[tuple[Node, int]]:
    """A product, a quotient, a negation or a whole power as its operands, each with its power."""
    if node.op == "mul":
        return [(arg, 1) for arg in node.args]
    if node.op == "div":
        return [(node.args[0], 1), (node.args[1], -1)]
    if node.op == "neg":
        return [(node.args[0], 1), (_MINUS_ONE, 1)]
    if node.op == "pow" and is_integer(node.args[1]):
        return [(node.args[0], int(node.args[1].attr))]
    return []


_MINUS_ONE = const(-1)


def factors(node: Node) -> dict[Node, int]:
    """The node as {factor: whole power}. Constants, -1 for a sign among them, are factors too."""
    powers = {factor: int(count) for factor, count in _spread(node, operand_powers).items()}
    powers[_MINUS_ONE] = powers.get(_MINUS_ONE, 0) % 2
    return {factor: count for factor, count in powers.items() if count and factor is not ONE}


def from_factors(powers: Mapping[Node, int]) -> Node:
    """The inverse of `factors`, in an order that depends on the factors alone."""
    above = mul_all(base ** powers[base] for base in _sorted(powers) if powers[base] > 0)
    below = mul_all(base ** -powers[base] for base in _sorted(powers) if powers[base] < 0)
    return above / below


def _sorted(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: (node.op == "const", node.digest))


def tidy_index(node: Node) -> Node:
    """One spelling for equal index arithmetic, so that (n - 2) + 1 and n - 1 meet."""
    return from_terms(terms(node))
