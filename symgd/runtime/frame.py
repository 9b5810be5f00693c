"""Fill a kernel's frame from a data set. `Signature` says what goes where."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from symgd.compiler.graph import rows as parts
from symgd.compiler.graph.families.links import count_of
from symgd.compiler.loops.signature import SPARSE, STAGE_SLOT, TILE, TYPES, Signature, numbers_of
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.groups import group_numbers
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.data.values import Table, is_sparse
from symgd.runtime.kernel import staging_address


def address_of(array: np.ndarray) -> int:
    """Where an array's first entry lies."""
    return array.ctypes.data


class Frame:
    """The words that a kernel reads, and the arrays that they point to.

    Attributes
    ----------
    sizes : the given ones, with the number of rows and those of sparse matrices.
    """

    def __init__(self, signature: Signature, dataset: Dataset, sizes: Sizes) -> None:
        self.signature, self.stacked = signature, dataset.stacked
        self.words = np.zeros(signature.slots[""], np.int64)
        self.sizes = {**sizes, "#all rows": dataset.rows, "#rows": dataset.rows}
        values = {**dataset.constants, **dataset.columns}
        for name, value in dataset.columns.items():
            if is_sparse(value):
                values.update(self._sparse_parts(name, value))
        for array, groups in (p for each in signature.groups for p in numbers_of(each).items()):
            numbers = values[array.name] = group_numbers(groups, dataset, sizes)
            self.sizes[count_of(array).attr] = int(numbers.max()) + 1
            self.stacked |= {array.name} if numbers.ndim > 1 else set()
        self._held: list[Any] = [values]
        self._kinds: set[int] = set()
        self._transposes = False
        for name in ("#all rows", *signature.sizes):
            self.words[signature.slots[name]] = self.sizes[name]
        for array in signature.data:
            slot, value = signature.slots[array.name], values[array.name]
            if array.by_row:
                self.words[slot : slot + 3] = self._column(array.name, value)
            elif array.shape:
                self.words[slot] = address_of(value)
            else:
                self.words.view(float)[slot] = value
        if self._kinds and dataset.backend != "numba":  # whose kernels know their own routine
            self.words[STAGE_SLOT] = staging_address(frozenset(self._kinds), self._transposes)
        self.address = address_of(self.words)

    def _sparse_parts(self, name: str, matrix: Any) -> dict[str, np.ndarray]:
        starts = matrix.indptr.astype(float)
        self.sizes[name + parts.WIDEST] = int(np.diff(matrix.indptr).max())
        self.sizes[name + parts.STORED] = matrix.nnz
        return {
            name + parts.STARTS: starts[:-1],
            name + parts.STOPS: starts[1:],
            name + parts.ENTRIES: np.ascontiguousarray(matrix.data),
            name + parts.NUMBERS: np.ascontiguousarray(matrix.indices, np.int32),
        }

    def _column(self, name: str, value: Any) -> tuple[int, int, int]:
        if isinstance(value, np.ndarray):
            value = value if name in self.stacked else value[np.newaxis]
            if value.shape[1] < self.sizes["#rows"]:
                value = np.broadcast_to(value, (len(value), self.sizes["#rows"], *value.shape[2:]))
        segments = list(self._segments(value))
        self._kinds.update(segment[0] for segment in segments)
        width = sum(segment[2] for segment in segments)
        self._transposes |= width >= TILE and all(segment[4] == 1 for segment in segments)
        description = np.array([width, len(segments), *(w for s in segments for w in s)], np.int64)
        self._held.append(description)
        if isinstance(value, np.ndarray) and value.dtype == float and value[0].flags.c_contiguous:
            return segments[0][1], segments[0][3], address_of(description)
        return 0, 0, address_of(description)

    def _segments(self, value: Any) -> Iterator[tuple[int, ...]]:
        if isinstance(value, Table):
            for column in value.columns:
                yield from self._segments(column[np.newaxis])
        elif is_sparse(value):
            arrays: list[np.ndarray] = [
                np.ascontiguousarray(value.indptr, np.int64),
                np.ascontiguousarray(value.indices, np.int32),
                np.ascontiguousarray(value.data),
            ]
            self._held.append(arrays)
            yield SPARSE, address_of(arrays[2]), value.shape[1], 0, *map(address_of, arrays[:2])
        else:
            yield from self._array_segments(value)

    def _array_segments(self, stack: np.ndarray) -> Iterator[tuple[int, ...]]:
        """One segment for each run of entries along the last axis, of (problem, row, ...)."""
        if any(stride % stack.itemsize for stride in stack.strides):
            stack = stack.copy()  # a field of packed records
            self._held.append(stack)
        if stack.ndim == 2 or stack[0, 0].flags.c_contiguous:
            entries, step = math.prod(stack.shape[2:]), 1
        elif stack.ndim == 3:
            entries, step = stack.shape[2], stack.strides[2] // stack.itemsize
        else:
            for position in range(stack.shape[2]):
                yield from self._array_segments(stack[:, :, position])
            return
        problem_step = stack.strides[0] if len(stack) > 1 else 0
        row_step = stack.strides[1] // stack.itemsize
        yield (
            TYPES.index(stack.dtype.name),
            address_of(stack),
            entries,
            problem_step,
            row_step,
            step,
        )
