"""Copy a block of rows of any type and layout into plain float64, so one kernel serves them all."""

from typing import Any

import numpy as np

from symgd.native.pointers import routine, view
from symgd.native.support.description import HEADER_WORDS, SEGMENT_WORDS

_UNBOUNDED = (1 << 56,)  # arrays here are bare addresses; their lengths were checked when bound


@routine
def stage(description: int, problem: int, first: int, count: int, order: int, into: int) -> int:
    """Copy `count` rows from `first` on, looked up in `order` unless that is 0."""
    words = view(description, _UNBOUNDED, np.int64)
    width, column = words[0], 0
    for number in range(words[1]):
        at = HEADER_WORDS + number * SEGMENT_WORDS
        kind, entries = words[at], words[at + 2]
        block = view(into + 8 * column, _UNBOUNDED, np.float64)
        start = words[at + 1] + problem * words[at + 3]
        job = (words[at + 4], words[at + 5], entries, first, count, order, width)
        if kind == 0:
            _copy(view(start, _UNBOUNDED, np.float64), block, job)
        elif kind == 1:
            _copy(view(start, _UNBOUNDED, np.float32), block, job)
        elif kind == 2:
            _copy(view(start, _UNBOUNDED, np.int64), block, job)
        elif kind == 3:
            _copy(view(start, _UNBOUNDED, np.int32), block, job)
        elif kind == 4:
            _copy(view(start, _UNBOUNDED, np.int16), block, job)
        elif kind == 5:
            _copy(view(start, _UNBOUNDED, np.int8), block, job)
        elif kind == 6:
            _copy(view(start, _UNBOUNDED, np.uint8), block, job)
        elif kind == 7:
            _copy(view(start, _UNBOUNDED, np.uint16), block, job)
        else:
            _spread(view(start, _UNBOUNDED, np.float64), block, job)
        column += entries
    return 0


@routine
def _row(order: int, position: int) -> int:
    return int(view(order, _UNBOUNDED, np.int64)[position]) if order else position


@routine
def _copy(source: Any, block: Any, job: Any) -> None:
    """Strides may be negative, so indices are made unsigned to stop numba wrapping them round."""
    row_step, entry_step, entries, first, count, order, width = job
    if entries == 1 and order == 0 and row_step == 1 and width == 1:
        for r in range(count):
            block[np.uint64(r)] = source[np.uint64(first + r)]
    elif entries > 1 and entry_step == 1:
        for r in range(count):
            start = _row(order, first + r) * row_step
            for k in range(entries):
                block[np.uint64(r * width + k)] = source[np.uint64(start + k)]
    else:
        for k in range(entries):
            for r in range(count):
                at = _row(order, first + r) * row_step + k * entry_step
                block[np.uint64(r * width + k)] = source[np.uint64(at)]


@routine
def _spread(values: Any, block: Any, job: Any) -> None:
    """Write sparse rows out in full, for a formula that does not vanish at their zeros."""
    starts = view(job[0], _UNBOUNDED, np.int64)
    columns = view(job[1], _UNBOUNDED, np.int32)
    _, _, _, first, count, order, width = job
    for k in range(count * width):
        block[np.uint64(k)] = 0.0
    for r in range(count):
        row = _row(order, first + r)
        for k in range(starts[row], starts[row + 1]):
            block[r * width + columns[k]] = values[k]
