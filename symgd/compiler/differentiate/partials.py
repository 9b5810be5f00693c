"""The derivative of one node in each of its operands."""

from collections.abc import Collection, Sequence

from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.operations import REAL
from symgd.compiler.graph.walk import topological
from symgd.errors import SymgdError

# For each entry of a parameter that is read, such as w[i + 1], what to add to the gradient there.
Derivative = dict[Node, Node]


def active_nodes(roots: Sequence[Node], names: Collection[str]) -> list[Node]:
    """The nodes that have a derivative in the named symbols, operands first."""
    active: dict[Node, None] = {}
    for node in topological(roots):
        symbol = node.operation.symbol(node)
        if symbol is not None:
            if symbol in names and node.type == REAL:
                active[node] = None
        elif node.operation.is_moved(node, active):
            active[node] = None
    return list(active)


def partials(node: Node, active: Collection[Node]) -> list[tuple[Node, Node]]:
    """(operand, derivative in it) for each active operand. A reduction's is that of one term."""
    pairs = []
    for operand, slope in zip(node.args, node.operation.partials(node, active), strict=False):
        if operand in active:
            if slope is None:
                raise SymgdError(
                    f"{describe(node)} has no derivative in {describe(operand)}. "
                    "That operand must not depend on the parameters."
                )
            pairs.append((operand, slope))
    return pairs
