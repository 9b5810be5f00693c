"""A compiled kernel, ready to call."""

import ctypes
from functools import cache, cached_property
from typing import Any

from symgd.compiler.loops.expand import expand
from symgd.compiler.loops.form import Output
from symgd.compiler.loops.outputs import Result
from symgd.compiler.loops.schedule import schedule
from symgd.compiler.loops.signature import Signature
from symgd.compiler.targets.llvm import builtin
from symgd.compiler.targets.llvm.elementwise import NATIVE
from symgd.compiler.targets.llvm.kernel_module import FACTORISE, KernelModule
from symgd.compiler.targets.llvm.staging import staging_text
from symgd.runtime import loader
from symgd.solvers import routines

_LONGEST_NEST = 300  # LLVM's time grows faster than linearly in the length of a block
_EXPORTS = ("kernel", builtin.ENTRY)
_ON_ADDRESSES = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 8)


@cache
def _staging() -> Any:
    text = staging_text()
    return loader.load(text, lambda: text, ("stage",), thorough=True)


def staging_address() -> int:
    """The address of the routine that copies a block of rows into plain float64."""
    with loader.lock:  # or two threads each load a copy, and the one that is not cached is freed
        return int(_staging()["stage"])


class Kernel:
    """Machine code that adds a result into an array. Both entries release the GIL.

    Attributes
    ----------
    length : the length of the result, in the sizes.
    row_cost, fixed_cost : about how many instructions each row takes, and the rest.
    address, on_addresses : the entry that `Signature` describes.
    on_arrays : an entry for all rows, which takes (frame, x, v, out) as contiguous arrays.
    """

    def __init__(self, result: Result, signature: Signature) -> None:
        outputs = result.outputs
        nodes = expand([n for output in outputs for n in (output.position, output.value)], NATIVE)
        outputs = [Output(nodes[2 * k], nodes[2 * k + 1], o.axes) for k, o in enumerate(outputs)]
        self.schedule = schedule(outputs, _LONGEST_NEST)
        built = KernelModule(self.schedule, signature, loader.lanes())
        self.length = result.length
        self.row_cost, self.fixed_cost = built.cost(per_row=True), built.cost(per_row=False)
        self._text = str(built.module)
        imports = built.externals.addresses | builtin.IMPORTS
        if FACTORISE in built.module.parts:
            imports[FACTORISE] = routines.address("symgd.solvers.factorise", "factorise")
        self._library = loader.load(self._text, lambda: self._text, _EXPORTS, imports)
        self.address: int = self._library["kernel"]
        self.on_addresses = _ON_ADDRESSES(self.address)
        self.on_arrays = builtin.as_builtin(self._library, built.externals)

    @cached_property
    def assembly(self) -> str:
        """The machine code as text."""
        return loader.assembly(self._text, _EXPORTS)
