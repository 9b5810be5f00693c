"""Where each symbol and buffer lies: a base address and an offset that is itself a graph."""

from collections.abc import Sequence
from typing import NamedTuple

from symgd.compiler.graph.build import ROW, extent, in_order, mul_all
from symgd.compiler.graph.node import ONE, ZERO, Array, Node, const
from symgd.compiler.loops.form import BLOCK, MATRIX_READS, Output, capacity
from symgd.compiler.loops.signature import DIRECTION, Signature


class Location(NamedTuple):
    """`base[offset]`.

    The base is an argument of the kernel, by name; or an array, for a constant or a column's block;
    or a node, for its buffer.
    """

    base: str | Array | Node
    offset: Node
    element: str = "double"


def flatten(indices: Sequence[Node], lengths: Sequence[Node]) -> Node:
    """The offset of an entry of an array that is stored by rows."""
    offset = ZERO
    for index, length in zip(indices, lengths, strict=True):
        offset = offset * length + index
    return offset


def stride(offset: Node, axis: Node) -> Node | None:
    """How far an offset moves with each step along an axis, or None if that is irregular."""
    if axis not in offset.axes:
        return ZERO
    if offset is axis:
        return ONE
    if offset.op not in ("add", "mul", "neg"):
        return None
    strides = [stride(arg, axis) for arg in offset.args]
    match offset.op, strides:
        case "neg", [Node() as a]:
            return -a
        case "add", [Node() as a, Node() as b]:
            return a + b
        case "mul", [Node() as a, Node() as b] if ZERO in (a, b):
            return a * offset.args[1] + offset.args[0] * b
    return None


class Memory:
    """The layout of one kernel's buffers.

    A matrix's buffer holds, for each point of its free axes, three squares (the matrix, its inverse
    and its adjugate), then its determinant and the logarithm of that.
    """

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.scalars: dict[Node, int] = {}
        self.buffers: dict[Node, tuple[Node, ...]] = {}

    def allot(self, node: Node, innermost: Node | None) -> None:
        """Give a node a buffer that is contiguous along `innermost`, or else along the rows."""
        if not node.axes and node.op != "matrix":
            self.scalars[node] = len(self.scalars)
        else:
            order = sorted(in_order(node.axes), key=lambda axis: (axis is innermost, axis is ROW))
            self.buffers[node] = tuple(order)

    def holds(self, node: Node) -> bool:
        """Whether the node has a buffer."""
        return node in self.scalars or node in self.buffers

    def length(self, node: Node, block: Node = BLOCK) -> Node:
        """The entries in a node's buffer."""
        rooms = (block if axis is ROW else capacity(axis) for axis in self.buffers[node])
        return mul_all(rooms) * self._entry_length(node)

    def of_target(self, target: Node | Output) -> Location:
        """Where a write goes."""
        if isinstance(target, Output):
            return Location("out", target.position)
        if target.op == "matrix":
            return self.in_matrix(target, flatten(target.attr, [extent(target.attr[0])] * 2))
        return self.of(target)

    def of(self, node: Node) -> Location:
        """Where a load, an entry of a matrix function or a buffered node is read from."""
        if node in self.scalars:
            return Location("scalars", const(self.scalars[node]))
        if node in self.buffers:
            return Location(node, self._point(node))
        if node.op == "load":
            return self._of_symbol(node.attr, node.args)
        square, *entry = node.args
        side, part = extent(square.attr[0]), MATRIX_READS.index(node.op) + 1
        within = flatten(entry, [side, side]) if entry else const(part - 3)
        return self.in_matrix(square, min(part, 3) * side**2 + within)

    def in_matrix(self, square: Node, within: Node) -> Location:
        """A place in the record of a matrix."""
        return Location(square, self._point(square) * self._entry_length(square) + within)

    def _point(self, node: Node) -> Node:
        return flatten(self.buffers[node], [capacity(axis) for axis in self.buffers[node]])

    @staticmethod
    def _entry_length(node: Node) -> Node:
        return 3 * extent(node.attr[0]) ** 2 + 2 if node.op == "matrix" else ONE

    def _of_symbol(self, array: Array, indices: Sequence[Node]) -> Location:
        offset = flatten(indices, (BLOCK, *array.shape) if array.by_row else array.shape)
        signature = self.signature
        if array.name in signature.blocks:
            return Location("x", signature.layout.starts[signature.blocks[array.name]] + offset)
        if array.name == DIRECTION:
            return Location("v", offset)
        if not indices:
            return Location("frame", const(signature.slots[array.name]))
        return Location(array, offset, "i32" if array.int32 else "double")
