"""The entries of an inverse that lie on the pattern of its factor (Takahashi and others, 1973).

With A = (I + L) D (I + L)ᵀ and Z = A⁻¹, from the last column to the first, and with i and k running
over the rows of L's column j:

    Z[i, j] = -Σ Z[i, k] L[k, j]        Z[j, j] = 1/D[j] - Σ Z[k, j] L[k, j]

The loops are written as LLVM instructions, which compile in milliseconds where numba takes seconds.
"""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from symgd.runtime import loader
from symgd.solvers.primitives import address, call

_IDENTITY = Path(__file__).read_text("utf-8")


def inverse_on_factor(lower: Any, pivots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse's diagonal, and its entries in the order of those of `lower`, a CSC matrix."""
    indices = [np.ascontiguousarray(part, np.int64) for part in (lower.indptr, lower.indices)]
    diagonal, below, work = 1 / pivots, np.empty(len(lower.data)), np.zeros((2, len(pivots)))
    arrays = [*indices, np.ascontiguousarray(lower.data), diagonal, below, *work]
    call(_library()["recurrence"], (len(pivots), *map(address, arrays)))
    return diagonal, below


@functools.cache
def _library() -> Any:
    return loader.load(_IDENTITY, _source, ("recurrence",))


def _source() -> str:
    from llvmlite import ir

    word, real, module = ir.IntType(64), ir.DoubleType(), ir.Module()
    kinds = [word, *[word.as_pointer()] * 2, *[real.as_pointer()] * 5]
    function = ir.Function(module, ir.FunctionType(ir.IntType(32), kinds), "recurrence")
    for array in function.args[1:]:
        array.add_attribute("noalias")
    code = ir.IRBuilder(function.append_basic_block())
    size, starts, rows, lower, diagonal, below, column, product = function.args

    def get(array: Any, k: Any) -> Any:
        return code.load(code.gep(array, [k]))

    def put(array: Any, k: Any, value: Any) -> None:
        code.store(value, code.gep(array, [k]))

    def subtract(array: Any, k: Any, a: Any, b: Any) -> None:
        put(array, k, code.fsub(get(array, k), code.fmul(a, b)))

    @contextlib.contextmanager
    def entries_of(j: Any) -> Iterator[tuple[Any, Any]]:
        with _counting_down(code, get(starts, code.add(j, word(1))), get(starts, j)) as place:
            yield place, get(rows, place)

    total = code.alloca(real)
    with _counting_down(code, size, word(0)) as j:
        # `column` is L's column j written out; `product` becomes Z's, on the same rows.
        with entries_of(j) as (place, k):
            put(column, k, get(lower, place))
            put(product, k, real(0))
        with entries_of(j) as (_, k):
            weight = get(column, k)
            code.store(get(product, k), total)
            subtract(total, word(0), get(diagonal, k), weight)
            with entries_of(k) as (place, i):
                subtract(product, i, get(below, place), weight)
                subtract(total, word(0), get(below, place), get(column, i))
            put(product, k, code.load(total))
        with entries_of(j) as (place, k):
            put(below, place, get(product, k))
            subtract(diagonal, j, get(product, k), get(column, k))
            put(column, k, real(0))
    code.ret(ir.IntType(32)(0))
    return str(module)


@contextlib.contextmanager
def _counting_down(code: Any, stop: Any, start: Any) -> Iterator[Any]:
    """A loop from `stop - 1` down to `start`."""
    before = code.block
    head, body, after = (code.append_basic_block() for _ in range(3))
    code.branch(head)
    code.position_at_end(head)
    above = code.phi(stop.type)
    above.add_incoming(stop, before)
    code.cbranch(code.icmp_signed(">", above, start), body, after)
    code.position_at_end(body)
    counter = code.sub(above, stop.type(1))
    yield counter
    above.add_incoming(counter, code.block)
    code.branch(head)
    code.position_at_end(after)
