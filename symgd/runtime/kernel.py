"""A compiled kernel, ready to call."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from symgd.compiler.graph.node import ZERO
from symgd.compiler.loops.cost import fixed_cost, memory, row_cost
from symgd.compiler.loops.outputs import Result
from symgd.compiler.loops.signature import Signature
from symgd.compiler.pipeline import kernel_code
from symgd.compiler.targets.llvm import builtin
from symgd.compiler.targets.llvm.staging import staging_text
from symgd.runtime import loader

NO_MEMORY, NOT_FINITE = builtin.NO_MEMORY, builtin.NOT_FINITE
_EXPORTS = ("kernel", builtin.ENTRY)
_ON_ADDRESSES = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 8)


@cache
def _staging(kinds: frozenset[int], transposes: bool) -> Any:
    text = staging_text(kinds, transposes)
    return loader.load(text, lambda: text, ("stage",), loops="vectorised")


def staging_address(kinds: frozenset[int], transposes: bool) -> int:
    """The address of the routine that copies a block of rows of these types into plain float64."""
    with loader.lock:  # or two threads each load a copy, and the one that is not cached is freed
        return int(_staging(kinds, transposes)["stage"])


class Kernel:
    """Machine code that adds a result into an array. Both entries release the GIL.

    Attributes
    ----------
    length : the length of the result, in the sizes.
    row_cost, fixed_cost : about how many instructions each row takes, and the rest.
    memory : where rows see each other, the numbers that it keeps besides those of one block.
    address, on_addresses : the entry that `Signature` describes.
    on_arrays : an entry for all rows, which takes (frame, x, v, out) as contiguous arrays. It
        returns 0, `NO_MEMORY` or `NOT_FINITE`.
    assembly : gives the machine code as text, to read when tuning.
    """

    address: int
    on_arrays: Callable[..., Any]
    assembly: Callable[[], str]

    def __init__(self, result: Result, signature: Signature, backend: str) -> None:
        loops, code = kernel_code(result, signature, backend)
        self.length, self.row_cost, self.fixed_cost = (
            result.length,
            row_cost(loops),
            fixed_cost(loops),
        )
        if backend == "numba":
            self._jit(code)
        else:  # without rows, it would take thousands of calls to repay optimising such a kernel
            self._load(code, hasty=result.is_crowded and self.row_cost is ZERO)
        self.memory = memory(loops) if signature.groups or loops.has_solves else ZERO
        self.on_addresses = _ON_ADDRESSES(self.address)

    def _load(self, code: Any, hasty: bool) -> None:
        text = str(code.module)
        library = loader.load(
            text, lambda: text, _EXPORTS, code.externals.addresses | builtin.IMPORTS, hasty=hasty
        )
        self.address, self.assembly = library["kernel"], lambda: loader.assembly(text, _EXPORTS)
        self.on_arrays = builtin.as_builtin(library, code.externals)

    def _jit(self, code: Any) -> None:
        from symgd.runtime.jitted import compiled

        function = compiled(code.text, code.externals)

        def on_arrays(*arrays: np.ndarray) -> Any:
            if function.ctypes(*(a.ctypes.data for a in arrays), 0, int(arrays[0][0]), 0, 0):
                return NO_MEMORY
            return 0 if np.isfinite(arrays[-1]).all() else NOT_FINITE

        self.address, self.on_arrays, self.assembly = (
            function.address,
            on_arrays,
            function.inspect_llvm,
        )
