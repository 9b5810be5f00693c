"""A short text for a node, for messages. It needs no SymPy and cuts deep formulas off."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from symgd.compiler.graph.node import Node


def describe(node: "Node", depth: int = 6, context: int = 0) -> str:
    """The node as text, with "..." below `depth` levels."""
    if depth == 0 and node.args and node.operation.symbol(node) is None:
        return "..."
    return node.operation.text(node, depth, context)
