"""Where each symbol and buffer lies: a base address and an offset that is itself a graph."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from symgd.compiler.graph.build import mul_all
from symgd.compiler.graph.node import Array, Node, const
from symgd.compiler.loops.form import OUT, Buffer, offset
from symgd.compiler.loops.signature import DIRECTION, Signature

_ARGUMENTS = {OUT: "out", DIRECTION: "v"}


class Location(NamedTuple):
    """`base[offset]`, where the base is an argument of the kernel, by name, or an array."""

    base: str | Array
    offset: Node
    element: str = "double"


class Memory:
    """The layout of one kernel's memory.

    Attributes
    ----------
    variables : the slot of each buffer that is one number.
    alike : the other buffers by their length. Those of one length have neighbouring slots.
    table : for each other buffer, and each column's block, its slot in the table of addresses.
    """

    def __init__(self, signature: Signature, buffers: Sequence[Buffer]) -> None:
        self.signature = signature
        self.variables = {b: slot for slot, b in enumerate(b for b in buffers if not b.shape)}
        self.alike: dict[Node, list[Array]] = {}
        for buffer in (buffer for buffer in buffers if buffer.shape):
            self.alike.setdefault(mul_all(buffer.shape), []).append(buffer)
        self.table = {array: slot for slot, array in enumerate(chain(*self.alike.values()))}

    def of(self, entry: Node) -> Location:
        """Where a load's entry lies."""
        array, signature = entry.attr, self.signature
        if isinstance(array, Buffer):
            element = "i64" if array.type == "integer" else "double"
            if not array.shape:
                return Location("scalars", const(self.variables[array]), element)
            return Location(array, offset(entry), element)
        if array.name in signature.blocks:
            start = signature.layout.starts[signature.blocks[array.name]]
            return Location("x", start + offset(entry))
        if array.name in _ARGUMENTS:
            return Location(_ARGUMENTS[array.name], offset(entry))
        if not entry.args:
            return Location("frame", const(signature.slots[array.name]))
        return Location(array, offset(entry), "i32" if array.type == "integer" else "double")
