"""Take integrals and roots out of the scheduler's sight.

Their operands must be computed inside their own loops. So each group that shares a loop becomes one
node, whose operands are only the parts that do not depend on the variable. Those are scheduled as
any others are, and the rest when the loop is written.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from symgd.compiler.graph.build import ROW, extent, in_order, with_args
from symgd.compiler.graph.node import Node, make
from symgd.compiler.graph.operations import MATRIX, Operation, Statements, register
from symgd.compiler.graph.variables import holds_variable
from symgd.compiler.graph.walk import replace, substitute, topological


@dataclass(frozen=True, eq=False)
class _Group:
    """The nodes of one loop, and the parts of them that are computed before it."""

    members: list[Node]
    captured: list[Node]

    @property
    def name(self) -> str:
        """What the graph's hash goes by."""
        return str([member.digest for member in self.members])


class _Procedure(Operation):
    def bound_axes(self, node: Node) -> tuple[Node, ...]:
        return tuple(node.attr.members[0].attr)

    def free_axes(self, node: Node) -> frozenset[Node]:
        return super().free_axes(node).union(node.attr.members[0].axes)


class _Result(Operation):
    def free_axes(self, node: Node) -> frozenset[Node]:
        return frozenset(node.args[1:])


class _Reading:
    """`Statements` whose expressions read the captured parts from where they were computed."""

    def __init__(self, code: Statements, homes: Mapping[Node, Node]) -> None:
        self._code, self._homes = code, homes

    def compute(self, values: Sequence[Node]) -> list[Node]:
        return self._code.compute(replace(values, self._homes))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._code, name)


def _written(code: Statements, node: Node, *operands: Node) -> Any:
    members, homes = node.attr.members, dict(zip(node.attr.captured, operands, strict=True))
    return members[0].operation.procedure(members).write(_Reading(code, homes))


register(
    _Procedure("procedure", binds=True, lower=_written),
    _Result("result", lower=lambda code, node, results, *axes: results[node.attr]),
)


def with_procedures(roots: Sequence[Node]) -> list[Node]:
    """The roots, with a procedure's results in place of each outermost integral and root."""
    roots = list(roots)
    while groups := _ready(roots):
        roots = replace(roots, {old: new for group in groups for old, new in _results(group)})
    return roots


def _ready(roots: Sequence[Node]) -> list[list[Node]]:
    """The nodes that need no other such node, grouped by the loop that they can share."""
    waiting: set[Node] = set()
    passes: dict[Node, int] = {}  # over the rows, which must end before a node can start
    groups: dict[Any, list[Node]] = defaultdict(list)
    nodes = topological(roots)
    for node in nodes if any(node.operation.procedure for node in nodes) else ():
        before = max((passes[arg] for arg in node.args), default=0)
        passes[node] = before + (ROW in node.operation.bound_axes(node))
        if not waiting.isdisjoint(node.args):
            waiting.add(node)
        elif node.operation.procedure and not holds_variable(node):
            waiting.add(node)
            shared = extent(node.attr[0]), node.args[1:], node.axes, before
            groups[shared if getattr(node.operation, "shares_loops", False) else node].append(node)
    return list(groups.values())


def _results(nodes: list[Node]) -> list[tuple[Node, Node]]:
    (index,) = nodes[0].attr
    members = [
        with_args(node, (substitute(node.args[0], {node.attr[0]: index}), *node.args[1:]), (index,))
        for node in nodes
    ]
    parts = topological((arg for member in members for arg in member.args), _is_captured)
    captured = list(filter(_is_captured, parts))
    procedure = make("procedure", tuple(captured), _Group(members, captured))
    axes = in_order(nodes[0].axes)
    return [(node, make("result", (procedure, *axes), k)) for k, node in enumerate(nodes)]


def _is_captured(node: Node) -> bool:
    """Signs and constant factors are left in, since arithmetic takes them apart again."""
    is_scaled = node.op == "neg" or (node.op == "mul" and node.args[0].op == "const")
    return bool(node.args) and not (holds_variable(node) or node.type == MATRIX or is_scaled)
