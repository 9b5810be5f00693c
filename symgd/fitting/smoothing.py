"""Round off the kinks of a loss, by a width that can be tightened."""

import functools
from typing import Any

from symgd.compiler.graph.algebra import factors, from_factors, terms
from symgd.compiler.graph.build import call, load
from symgd.compiler.graph.links.knots import moving_names, through_links, untied
from symgd.compiler.graph.node import HALF, ZERO, Array, Node, const
from symgd.compiler.graph.walk import arrays_in, rewrite
from symgd.compiler.graphs import Graphs
from symgd.compiler.stabilise.norms import squares_under, unscaled

SMOOTHING = "#smoothing"


@functools.lru_cache(maxsize=64)
def smoothed(graphs: Graphs) -> Graphs | None:
    """The graphs with |u| as sqrt(u² + width²), and max, min and Euclidean norms likewise.

    This keeps a convex loss convex, and its minimum moves in proportion to the width. It gives None
    if there is nothing to round.
    """
    names = moving_names(untied(graphs.roots)[1], {param.name for param in graphs.params})
    width = load(Array(SMOOTHING))

    def round_off(node: Node) -> Node | None:
        squares = squares_under(node)
        kinked = squares is not None or node.op in ("abs", "max", "min")
        if not kinked or names.isdisjoint(arrays_in([node])):
            return None
        if squares is not None:
            return (squares + width**2) ** HALF
        if node.op == "abs":
            return call("hypot", node.args[0], width)
        a, b = node.args
        return HALF * (a + b + (1 if node.op == "max" else -1) * call("hypot", a - b, width))

    def rounded(roots: list[Node]) -> list[Node]:
        return rewrite(rewrite(rewrite(roots, unscaled), _branch_as_maximum), round_off)

    roots = through_links(graphs.roots, rounded)
    return graphs.with_roots(roots) if SMOOTHING in arrays_in(roots) else None


def _branch_as_maximum(node: Node) -> Node | None:
    """`a if u > 0 else b` is b + c max(u, 0), if a - b = c u for a c without u in it."""
    if node.op == "mul":
        return _lift_branch(*node.args) or _lift_branch(*node.args[::-1])
    if node.op != "select" or node.args[0].op not in ("lt", "le"):
        return None
    condition, a, b = node.args
    u = condition.args[1] - condition.args[0]
    slope = _ratio(a - b, u)
    return None if slope is None else b + slope * call("max", u, 0)


def _lift_branch(factor: Node, other: Node) -> Node | None:
    """r * (tau - (r < 0)) is a branch between two multiples of r."""
    if other.op not in ("select", "add", "neg", "sign"):
        return None
    if other.op == "sign":
        return call("abs", factor) if other.args[0] is factor else None
    weights = terms(other)
    branches = [term for term in weights if term.op == "select"]
    if len(branches) != 1:
        return None
    condition, *sides = branches[0].args
    rest = sum(
        (const(weight) * term for term, weight in weights.items() if term is not branches[0]), ZERO
    )
    a, b = (factor * (rest + const(weights[branches[0]]) * side) for side in sides)
    lifted = call("select", condition, a, b)
    return _branch_as_maximum(lifted) if lifted.op == "select" else None


def _ratio(multiple: Node, u: Node) -> Node | None:
    """c, if `multiple` is c u: as a constant multiple, or term by term."""
    own, parts = terms(u), terms(multiple)
    if constant := _proportion(parts, own):
        return constant
    total = ZERO
    for term, weight in parts.items():
        powers = factors(term)
        found = ((f, _proportion(terms(f), own)) for f, power in powers.items() if power == 1)
        factor, scale = next(((f, scale) for f, scale in found if scale), (None, None))
        if factor is None or scale is None:
            return None
        total = total + const(weight) * scale * from_factors({**powers, factor: 0})
    return total


def _proportion(a: dict[Node, Any], b: dict[Node, Any]) -> Node | None:
    if not b or a.keys() != b.keys():
        return None
    ratios = [a[term] / b[term] for term in b]
    return const(ratios[0]) if all(abs(r - ratios[0]) <= 1e-15 * abs(r) for r in ratios) else None
