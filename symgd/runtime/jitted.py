"""Compile a kernel's Python source, through numba's public interface alone."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numba import carray, cfunc, njit, types

from symgd.compiler.loops.signature import (
    DESCRIPTION,
    HEADER_WORDS,
    IN_PLACE,
    PROBLEM_STRIDE,
    SEGMENT_WORDS,
    SPARSE,
    TYPES,
)

_NUMBERS = "".join(
    f"    if kind == {kind}:\n"
    f"        at = _pointer(address + {np.dtype(name).itemsize} * index)\n"
    f"        return np.float64(_carray(at, 1, np.{name})[0])\n"
    for kind, name in enumerate(TYPES)
)
_ENTRY = """
def entry(frame, x, v, out, start, stop, order, problem):
    try:
        kernel(frame, x, v, out, start, stop, order, problem)
    except Exception:  # all that a kernel can raise is MemoryError
        return 1
    return 0
"""


def compiled(source: str, externals: Mapping[str, Any]) -> Any:
    """The function `kernel` of some source, as a C function with an `address`."""
    namespace = _defined(source + _ENTRY, **externals, _rows=_rows)
    return cfunc(types.int32(*[types.int64] * 8))(namespace["entry"])


def _defined(source: str, **more: Any) -> dict[str, Any]:
    namespace = {"math": math, "np": np, "njit": njit, "_carray": carray, "_pointer": _pointer}
    namespace |= more
    exec(compile(source, "<symgd kernel>", "exec"), namespace)
    return namespace


@njit(types.voidptr(types.uintp))
def _pointer(address: Any) -> Any:
    return address


_number = njit(_defined(f"def read(kind, address, index):\n{_NUMBERS}    return 0.0")["read"])


@njit
def _word(address: Any, position: int) -> Any:
    return carray(_pointer(address), position + 1, np.int64)[position]


@cfunc(types.void(*[types.int64] * 6))
def _stage(description: int, problem: int, first: int, count: int, order: int, into: int) -> None:
    """Copy a block of rows into plain float64. `Signature` has the form of a description."""
    block = carray(_pointer(into), (count, _word(description, 0)), np.float64)
    column = np.int64(0)
    for number in range(_word(description, 1)):
        segment = description + 8 * (HEADER_WORDS + number * SEGMENT_WORDS)
        kind, address, entries, stride, rows, steps = carray(_pointer(segment), 6, np.int64)
        for r in range(count):
            row = _word(order, first + r) if order else first + r
            if kind == SPARSE:
                block[r].fill(0.0)
                for k in range(_word(rows, row), _word(rows, row + 1)):
                    block[r, carray(_pointer(steps), k + 1, np.int32)[k]] = _number(0, address, k)
            else:
                for k in range(entries):
                    at = address + problem * stride
                    block[r, column + k] = _number(kind, at, row * rows + k * steps)
        column += entries


_STAGE = _stage.ctypes  # called by its address, so that no kernel compiles it again


@njit
def _rows(
    slots: int, width: int, problem: int, first: int, count: int, order: int, room: Any
) -> Any:
    """The address of a block of a column: in place if it is plain float64, or else a copy."""
    if _word(slots, IN_PLACE) and not order:
        return _word(slots, IN_PLACE) + problem * _word(slots, PROBLEM_STRIDE) + 8 * first * width
    address = np.int64(room.ctypes.data)
    _STAGE(_word(slots, DESCRIPTION), problem, first, count, order, address)
    return address
