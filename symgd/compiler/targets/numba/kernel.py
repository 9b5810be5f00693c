"""A kernel as Python source, with the signature that all kernels have.

It reaches its arrays through their addresses, by the helpers of `runtime.jitted`.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from symgd.compiler.graph.build import ROW_COUNT, extent, mul_all
from symgd.compiler.graph.node import Array, Node
from symgd.compiler.graph.operations import numpy_function
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.loops.form import ALL_ROWS, FIRST_ROW, ROWS_BEFORE, Delegated, Loops, nests_in
from symgd.compiler.loops.lower import Target
from symgd.compiler.loops.signature import DIRECTION, Signature
from symgd.compiler.targets import dense
from symgd.compiler.targets.numba.printer import NumbaModule, NumbaPrinter
from symgd.compiler.targets.routines import scipy_routine
from symgd.compiler.targets.source.expressions import Code, called
from symgd.compiler.targets.source.module import indented, needed
from symgd.compiler.targets.source.names import Names, is_safe_in_python
from symgd.compiler.targets.source.python import shape_text

_BLOCK_ROWS = 32  # that are copied at once, of a column that cannot be read in place
# No name of the user's starts with an underscore.
_ARGUMENTS = ["_frame", "_x", "_v", "_out", "_start", "_stop", "_order", "_problem"]


class _KernelPrinter(NumbaPrinter):
    module: "KernelSource"

    def delegated(self, statement: Delegated) -> list[str]:
        name, words = f"_external{len(self.module.externals)}", []
        self.module.externals[name] = dense.callback(statement)
        for array, _ in statement.operands:
            stack, shape, layer = self._array(array)
            whole = self.entry(stack, shape, layer) if layer else stack
            words += [f"{whole}.ctypes.data", *(self.whole(length).text for length in array.shape)]
        declined = f"{self.whole(statement.excess).text} < 0 or {name}({', '.join(words)}) != 1"
        return self.block("if", declined, self._statements(statement.body))

    def over_rows(self, body: list[str], backwards: bool) -> list[str]:
        module, rooms, blocks = self.module, [], []
        for number, column in enumerate(module.columns):
            width, slot = (
                self.whole(mul_all(column.shape)).text,
                module.signature.slots[column.name],
            )
            lengths = "".join(f" {self.whole(length).text}," for length in column.shape)
            where = f"_frame + {8 * slot}, {width}, _problem, _first, _count, _order, _room{number}"
            rooms.append(f"_room{number} = np.empty({_BLOCK_ROWS} * ({width}))")
            block = _array_at(f"_rows({where})", f"(_count,{lengths})")
            blocks.append(f"{self.names[column.name]} = {block}")
        rows = self.row_loop(Code("_count"), body, backwards)
        block_body = [f"_count = np.minimum(_stop - _first, {_BLOCK_ROWS})", *blocks, *rows]
        last = f"_start + (_stop - _start - 1) // {_BLOCK_ROWS} * {_BLOCK_ROWS}"
        ends = f"{last}, _start - 1, -" if backwards else "_start, _stop, "
        return [*rooms, f"for _first in range({ends}{_BLOCK_ROWS}):", *indented(block_body)]


class KernelSource(NumbaModule):
    """Prints a kernel's loop form.

    Attributes
    ----------
    text : the source of the function `kernel`.
    externals : the C functions that the source calls, by its names for them.
    """

    target = Target(NumbaModule.lowered, delegates=True)

    def __init__(self, loops: Loops, signature: Signature, length: Node) -> None:
        symbols = [array.name for array in (*signature.params, *signature.data)]
        super().__init__(Names([*symbols, *signature.sizes, DIRECTION], is_safe_in_python))
        self.names.alias(FIRST_ROW.attr, "_first")
        self.names.alias(ROWS_BEFORE.attr, "(_first - _start)")
        self.names.alias(ALL_ROWS.attr, "_words[0]")
        self.signature, self.externals = signature, dict[str, Any]()
        self.text = self._text(loops, length)

    def printer(self) -> _KernelPrinter:
        return _KernelPrinter(self)

    def external(self, node: Node, operands: list[Code]) -> Code:
        name, doubles = f"_external{len(self.externals)}", [ctypes.c_double] * (len(operands) + 1)
        if address := scipy_routine(node.operation.numpy, len(operands)):
            self.externals[name] = ctypes.CFUNCTYPE(*doubles, ctypes.c_int)(address)
            return called(name, *operands, Code("1"))
        compute = node.attr.compute if node.op == "user" else numpy_function(node.operation.numpy)
        self.externals[name] = ctypes.CFUNCTYPE(*doubles)(_quietly(compute))
        return called(name, *operands)

    def _text(self, loops: Loops, length: Node) -> str:
        roots = [
            n for nest in nests_in(loops.body) for n in (*nest.roots, *map(extent, nest.order))
        ]
        read = arrays_in(roots).values()  # the length of a sparse row is read from columns too
        self.columns = [array for array in read if array.by_row]
        self.checked = [*_ARGUMENTS, "_first", *(self.names[c.name] for c in self.columns)]
        self.definitions = self._definitions([array for array in read if array.name == DIRECTION])
        printer = self.printer()
        body = printer.body(loops, "kernel")
        out = f"out = {_array_at('_out', shape_text(printer, (length,)))}"
        body = needed(self.definitions, [out, *printer.allocations(printer.buffers), *body])
        return "\n\n\n".join([*self.helpers, self.function("kernel", _ARGUMENTS, body)]) + "\n"

    def _definitions(self, directions: list[Array]) -> dict[str, str]:
        """The statement that reads each size, parameter and constant."""
        signature, names, printer = self.signature, self.names, self.printer()
        slots, layout = signature.slots, signature.layout
        values = {
            "_words": _array_at("_frame", str(slots[""]), "int64"),
            "_numbers": _array_at("_frame", str(slots[""])),
            names[ROW_COUNT.attr]: "_stop - _start",
            **{names[size]: f"_words[{slots[size]}]" for size in signature.sizes},
            "at": _array_at("_x", shape_text(printer, (layout.size,))),
        }
        for array, start in zip(signature.params, layout.starts, strict=False):
            offset, shape = printer.whole(start).text, shape_text(printer, array.shape)
            whole = _array_at(f"_x + 8 * ({offset})", shape)
            values[names[array.name]] = whole if array.shape else f"at[{offset}]"
        for array in (array for array in signature.data if not array.by_row):
            slot, kind = slots[array.name], "int32" if array.type == "integer" else "float64"
            whole = _array_at(f"_words[{slot}]", shape_text(printer, array.shape), kind)
            values[names[array.name]] = whole if array.shape else f"_numbers[{slot}]"
        for array in directions:
            values[names[DIRECTION]] = _array_at("_v", shape_text(printer, array.shape))
        return {name: f"{name} = {value}" for name, value in values.items()}


def _quietly(compute: Callable[..., Any]) -> Callable[..., float]:
    def callback(*operands: float) -> float:
        with np.errstate(all="ignore"):
            return float(compute(*operands))

    return callback


def _array_at(address: str, shape: str, kind: str = "float64") -> str:
    return f"_carray(_pointer({address}), {shape}, np.{kind})"
