"""sigmoid(-s) = 1 - sigmoid(s), used where it makes a sum shorter.

It turns the slope of cross-entropy, (1 - y) sigmoid(s) - y sigmoid(-s), into sigmoid(s) - y.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import combinations

from symgd.compiler.graph.algebra import factors, from_factors, from_terms, terms
from symgd.compiler.graph.node import ONE, ZERO, Node
from symgd.compiler.graph.walk import topological

_ARITHMETIC = ("add", "mul", "neg")
_MOST_TERMS = 64


def cancel_complements(node: Node) -> Node:
    """The node, or a shorter one in which only one of sigmoid(s) and sigmoid(-s) is left."""
    weights = terms(node)
    if not weights or not all(term.op == "div" for term in weights):
        return _cancelled(node)
    if len(divisors := {term.args[1] for term in weights}) > 1:
        return node
    above = sum((term.args[0] * weight for term, weight in weights.items()), ZERO)
    return node if (short := _cancelled(above)) is above else short / divisors.pop()


def _cancelled(node: Node) -> Node:
    sigmoids = [part for part in _arithmetic(node) if part.op == "sigmoid"]
    best = node
    for pair in combinations(sigmoids, 2):
        if terms(pair[0].args[0] + pair[1].args[0]):
            continue
        for kept, dropped in sorted([pair, pair[::-1]], key=lambda p: _minus_signs(p[0].args[0])):
            expanded = _expanded(best, {dropped: 1 - kept})
            if expanded is not None and _length(expanded) < _length(best):
                best = expanded
    return best


def _arithmetic(node: Node) -> list[Node]:
    return topological([node], lambda part: part.op not in _ARITHMETIC)


def _minus_signs(node: Node) -> int:
    return sum(1 if weight < 0 else -1 for weight in terms(node).values())


def _length(node: Node) -> int:
    """The number of symbols and calls that are written."""
    lengths: dict[Node, int] = {}
    for part in _arithmetic(node):
        is_arithmetic = part.op in _ARITHMETIC
        lengths[part] = sum(map(lengths.__getitem__, part.args)) if is_arithmetic else 1
        lengths[part] -= part.op == "const"
    return lengths[node]


def _expanded(node: Node, swaps: Mapping[Node, Node]) -> Node | None:
    """The node multiplied out with common factors in front, or None if that is long."""
    done: dict[Node, Node] = {}
    for part in _arithmetic(node):
        operands = [done[arg] for arg in part.args] if part.op in _ARITHMETIC else []
        if part.op == "mul":
            left, right = map(terms, operands)
            if len(left) * len(right) > _MOST_TERMS:
                return None
            products = (
                from_factors(factors(a * b)) * left[a] * right[b] for a in left for b in right
            )
            done[part] = sum(products, ZERO)
        elif operands:
            done[part] = operands[0] + operands[1] if part.op == "add" else -operands[0]
        else:
            done[part] = swaps.get(part, part)
    return _factored(done[node])


def _factored(node: Node) -> Node:
    weights = terms(node)
    shares = [Counter(factors(term)) for term in weights]
    common = shares[0] if shares else Counter()
    for share in shares:
        common = common & share
    front = from_factors(common) if common else ONE
    rest = sum((from_factors(factors(t / front)) * weight for t, weight in weights.items()), ZERO)
    return front * from_terms(terms(rest))
