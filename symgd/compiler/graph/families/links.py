"""The nodes by which a row sees other rows. `graph/links` says how they work."""

from collections.abc import Sequence
from typing import Any

from symgd.compiler.graph.build import ROW, call, eq, extent, in_order, load, ne, size
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.links import slopes
from symgd.compiler.graph.links.equations import (
    FOLLOWING,
    STEPS,
    Entry,
    Link,
    filled,
    keys_of,
    opened,
    state_names,
)
from symgd.compiler.graph.links.values import entry_values, group_numbers, link_values
from symgd.compiler.graph.node import Array, Node
from symgd.compiler.graph.operations import TRUTH, Operation, Statements, register
from symgd.compiler.graph.walk import rewrite, substitute, topological

_ACROSS_ROWS = "across rows"  # the type of what is no number at any one row
_LONGEST_DOUBLED = 200  # operations of a step that is written twice, for first rows and for others


class Groups(Operation):
    """Its operands are keys, after the row. `attr` says whether the last of them is an order."""

    def value(self, node: Node, run: Interpreter) -> Any:
        return group_numbers(node, run)

    def text(self, node: Node, depth: int, context: int) -> str:
        keys = [describe(key, depth) for key in keys_of(node)]
        by = f"by=[{', '.join(keys)}]" if keys[1:] else f"by={keys[0] if keys else 'all'}"
        return f"order={describe(node.args[-1], depth)}, {by}" if node.attr else by


class Links(Operation):
    """Some links, held as (the symbols that stand for the operands, the equations in those)."""

    def bound_axes(self, node: Node) -> tuple[Node, ...]:
        axes = {a for n in _body(node) for a in (*n.axes, *n.operation.bound_axes(n))}
        return in_order(axes.union([ROW], *(link.axes for link in node.attr[1])))

    def free_axes(self, node: Node) -> frozenset[Node]:
        pairs = zip(node.args, node.attr[0], strict=True)
        assert all(arg.axes - {ROW} <= own.axes for arg, own in pairs), "untie it to add an axis"
        return frozenset({ROW}.intersection(a for arg in node.args for a in arg.axes))

    def lengths(self, node: Node) -> list[Node]:
        own = [extent(axis) for link in node.attr[1] for axis in link.axes]
        return [*own, *(n for part in _body(node) for n in part.operation.lengths(part))]

    def value(self, node: Node, run: Interpreter) -> Any:
        return link_values(node, run)

    def push_forward(self, node: Node, sweep: Any) -> Any:
        return slopes.tangents(node, sweep)

    def pull_back(self, node: Node, adjoint: Any, sweep: Any) -> None:
        slopes.pull_back(node, adjoint, sweep)

    def text(self, node: Node, depth: int, context: int) -> str:
        return f"{node.attr[1][0].kind}(...) over rows"


class Linked(Operation):
    """An entry of one link, whose position `attr` holds, of its first operand."""

    def indexed_lengths(self, node: Node) -> list[tuple[Node, Node]]:
        return list(zip(node.args[1:], map(extent, _link(node).axes), strict=True))

    def value(self, node: Node, run: Interpreter) -> Any:
        return entry_values(node, run)

    def partials(self, node: Node, active: Any) -> Sequence[Node | None]:
        return []

    def push_forward(self, node: Node, sweep: Any) -> Any:
        at = dict(zip(_link(node).axes, node.args[1:], strict=True))
        tangent = sweep.tangents[node.args[0]][node.attr]
        return {entry: substitute(value, at, sweep.memo) for entry, value in tangent.items()}

    def pull_back(self, node: Node, adjoint: Node, sweep: Any) -> None:
        slopes.pull_back_entry(node, adjoint, sweep)

    def text(self, node: Node, depth: int, context: int) -> str:
        names = state_names(node.args[0], "state")
        link = opened(node.args[0], names)[names[node.attr]]
        term = substitute(link.term, dict(zip(link.axes, node.args[1:], strict=True)))
        keys = f", {describe(link.groups, depth)}".removesuffix(", by=all" * (link.kind in STEPS))
        return f"{link.kind}({describe(term, depth - 1)}{keys})"


def _body(node: Node) -> list[Node]:
    return topological(root for link in node.attr[1] for root in link.roots)


def _link(entry: Node) -> Link:
    link: Link = entry.args[0].attr[1][entry.attr]
    return link


def _scan(code: Statements, node: Node, *operands: Node) -> list[Entry]:
    """Step through the rows, with each group's states in a table. Gives the states by row.

    By now a grouping is the row, if all rows are one group, or else a column of group numbers.
    """
    inputs, links = dict(zip(node.attr[0], operands, strict=True)), node.attr[1]
    places = [_state(code, link, inputs[link.groups]) for link in links]
    with code.row_by_row(backwards=links[0].kind == FOLLOWING):
        states = [code.keep(place) for place in places]
        kept = [
            code.for_each_row(s) if k.is_read else s for s, k in zip(states, links, strict=True)
        ]
        entries = dict(zip(state_names(node), map(Link.entries, links, states), strict=True))
        terms = filled([link.term for link in links], entries)
        is_short = len(_body(node)) <= _LONGEST_DOUBLED
        terms = rewrite(
            terms, lambda part: inputs.get(part) or (is_short and _as_rare(part)) or None
        )
        for place, term in zip(places, code.compute(terms), strict=True):
            code.assign({place: term})
    return list(map(Link.entries, links, kept))


def _state(code: Statements, link: Link, groups: Node) -> Node:
    shape = tuple(map(extent, link.axes))
    if groups is ROW:
        return load(code.table(shape), *link.axes)
    return load(code.table((count_of(groups.attr), *shape)), groups, *link.axes)


def count_of(numbers: Array) -> Node:
    """How many groups a column of group numbers tells apart; of a buffer, at most."""
    return numbers.shape[0] if numbers.shape else size(f"{numbers.name} count")


def _as_rare(node: Node) -> Node | None:
    """Most steps then go without a branch, which would lengthen the chain from row to row."""
    return call("rarely", eq(node.args[0], 0)) if node.op == "first_row" else None


_CONDITION: Any = {"type": TRUTH, "inert": True, "finite": True, "exact": True, "inlined": True}
register(
    Groups("groups", type=_ACROSS_ROWS, inert=True, exact=True),
    Links("links", type=_ACROSS_ROWS, binds=True, lower=_scan),
    Linked("linked", lower=lambda code, node, entries, *indices: entries[node.attr](indices)),
    # Of a step of 1s, which brings 0 to the row at which a group starts.
    Operation("first_row", formula=lambda step: eq(step, 0), **_CONDITION),
    Operation("missing", formula=lambda x: ne(x, x), **_CONDITION),
)
