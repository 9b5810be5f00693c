"""Shortening a graph for people to read. The result is equal wherever the graph is finite."""

from collections.abc import Iterator, Sequence
from functools import reduce

from symgd.compiler.graph import build
from symgd.compiler.graph.algebra import factors, from_factors, from_terms, terms
from symgd.compiler.graph.build import TRUE, both, extent, reduction, select, when, with_args
from symgd.compiler.graph.families.reductions import Reduction
from symgd.compiler.graph.indices import always_inside, index_range, indexed_lengths
from symgd.compiler.graph.node import ZERO, Node, is_integer
from symgd.compiler.graph.operations import Operation, register
from symgd.compiler.graph.walk import rewrite, substitute, topological
from symgd.compiler.targets.sympy.complements import cancel_complements

# The slope of max(a, b) in a, which is Heaviside(a - b).
SHARE = "share"
register(
    Operation(
        SHARE, inert=True, finite=True, piecewise=True,
        spelling=lambda s, a, b: s("Heaviside", s("Add", a, s("Mul", -1, b)), s.number(0.5)),
    )
)  # fmt: skip
# Arithmetic of more operations than this is left as it is bracketed.
_MOST_FLATTENED = 200


def tidy(roots: Sequence[Node]) -> list[Node]:
    """Merge like terms and factors, and drop what only serves floating point."""
    return _shorten(_drop_idle_guards(rewrite(roots, _textbook)))


def _textbook(node: Node) -> Node | None:
    if node.op in ("lt", "le"):
        return _decided(node)
    return node.operation.rewritten(node, node.operation.textbook)


def _decided(comparison: Node) -> Node | None:
    """A comparison of indices that comes out the same for all their values."""
    bounds = index_range(comparison.args[1] - comparison.args[0]) if comparison.axes else None
    if bounds is None:
        return None
    least, greatest = (build.call(comparison.op, ZERO, bound) for bound in bounds)
    return TRUE if least is TRUE else build.FALSE if greatest is build.FALSE else None


def conjuncts(condition: Node) -> list[Node]:
    """The conditions that are joined by "and"."""
    order = topological([condition], lambda node: node.op != "and")
    return [node for node in order if node.op != "and" and node is not TRUE]


def _drop_idle_guards(roots: Sequence[Node]) -> list[Node]:
    """Drop a guard where its value is 0 by itself, and is never NaN."""
    done: dict[Node, Node] = {}
    support: dict[Node, Node] = {}
    finite: set[Node] = set()
    for node in topological(roots):
        done[node] = with_args(node, tuple(done[arg] for arg in node.args))
        support[node] = _support(node, [support[arg] for arg in node.args])
        if node.op == "when" and node.args[1] in finite:
            implied = conjuncts(support[node.args[1]])
            needed = [part for part in conjuncts(node.args[0]) if part not in implied]
            guard = reduce(both, (done[part] for part in needed), TRUE)
            done[node] = when(guard, done[node.args[1]])
        harmless = node.operation.is_finite(node) and not _may_be_out_of_range(node)
        if node.op == "when" or (harmless and finite.issuperset(node.args)):
            finite.add(node)
    return [done[root] for root in roots]


def _may_be_out_of_range(node: Node) -> bool:
    shifted = (pair for pair in indexed_lengths(node) if pair[0].axes and pair[0].args)
    return any(index_range(index) and not always_inside(index, n) for index, n in shifted)


def _support(node: Node, operands: list[Node]) -> Node:
    """A condition outside which the node is 0, spelt as the chain rule spells its guards."""
    if node.op == "when":
        return node.args[0]
    if node.op == SHARE:
        return build.le(*node.args[::-1])
    if node.op in ("mul", "neg"):
        return reduce(both, operands)
    if node.op == "add":
        return build.either(*operands)
    return build.anywhere(operands[0], *node.attr) if node.op == "sum" else TRUE


def _shorten(roots: Sequence[Node]) -> list[Node]:
    done: dict[Node, Node] = {}
    lengths: dict[Node, int] = {}
    for node in topological(roots):
        lengths[node] = _arithmetic_length(node, lengths)
        rebuilt = with_args(node, tuple(done[arg] for arg in node.args))
        short = max(lengths[part] for part in (node, *node.args)) <= _MOST_FLATTENED
        done[node] = _shortened(rebuilt) if short else rebuilt
    return [done[root] for root in roots]


def _arithmetic_length(node: Node, lengths: dict[Node, int]) -> int:
    """How long the node is written out, with each function call or sum as one symbol."""
    if node.operation.rational:
        return min(sum(lengths[arg] for arg in node.args), _MOST_FLATTENED + 1)
    if node.op == "pow" and is_integer(node.args[1]):
        return min(lengths[node.args[0]] * abs(int(node.args[1].attr)), _MOST_FLATTENED + 1)
    return 1


def _shortened(node: Node) -> Node:
    if node.op == "add":
        return cancel_complements(_join_branches(node))
    if node.op in ("mul", "div"):
        return from_factors(factors(node))
    if node.op == "sum":
        return _summed(node.args[0], node.attr[0])
    if isinstance(node.operation, Reduction):
        return _rebound(node.op, node.args[0], node.attr[0])
    if node.op == "select" and node.args[2] is ZERO:
        return when(*node.args[:2])
    return node


def _join_branches(node: Node) -> Node:
    """Add up the terms under one guard, and join opposite guards into one branch."""
    plain, guarded = {}, dict[Node, Node]()
    for term, weight in terms(node).items():
        if term.op == "when":
            guarded[term.args[0]] = guarded.get(term.args[0], ZERO) + term.args[1] * weight
        else:
            plain[term] = weight
    result = from_terms(plain)
    while guarded:
        guard, value = guarded.popitem()
        other = guarded.pop(build.negate(guard), ZERO)
        result += when(guard, value) if other is ZERO else select(guard, value, other)
    return result


def _summed(body: Node, index: Node) -> Node:
    """A sum with its constant factors outside, or its one term if a guard picks one."""
    powers = factors(body)
    for picked, guard in _picks(powers, index):
        rest = [part for part in conjuncts(guard.args[0]) if {*part.args} != {index, picked}]
        del powers[guard]
        value = when(reduce(both, rest, TRUE), guard.args[1] * from_factors(powers))
        return substitute(value, {index: picked})
    outside = {factor: count for factor, count in powers.items() if index not in factor.axes}
    inside = {factor: count for factor, count in powers.items() if factor not in outside}
    return from_factors(outside) * _rebound("sum", from_factors(inside), index)


def _picks(powers: dict[Node, int], index: Node) -> Iterator[tuple[Node, Node]]:
    """Each (value, factor) where the factor is 0 unless the index has that value."""
    for factor, count in powers.items():
        parts = conjuncts(factor.args[0]) if factor.op == "when" and count == 1 else []
        for part in parts:
            if part.op == "eq" and index in part.args:
                other = part.args[part.args[0] is index]
                alone = sum({*p.args} == {*part.args} and p.op != "eq" for p in parts) == 0
                if alone and index not in other.axes and always_inside(other, extent(index)):
                    yield other, factor


def _rebound(op: str, body: Node, index: Node) -> Node:
    """A reduction over the first free axis, so that equal ones are one node."""
    first = build.fresh_axis(extent(index), body.axes - {index})
    return reduction(op, substitute(body, {index: first}), first)
