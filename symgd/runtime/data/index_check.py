"""Refuse any index that falls outside its array, before a kernel runs."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from symgd.compiler.graph.algebra import terms
from symgd.compiler.graph.build import (
    ROW,
    call,
    either,
    extent,
    in_order,
    indicator,
    le,
    lt,
)
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.indices import clip_indices, index_range
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.rows import by_rows
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.structure import sees_rows, structure, where_used
from symgd.errors import SymgdError
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.device import DeviceColumn
from symgd.runtime.data.missing import without_missing
from symgd.runtime.data.sizes import Sizes, size_value
from symgd.runtime.data.values import dense_rows

_ROWS_AT_ONCE = 1 << 14


def check_indices(dataset: Dataset, sizes: Sizes) -> None:
    """Raise unless every index that is really used is whole and in range."""
    params = {param.name for param in dataset.formula.params}
    for index, length, entry in structure(dataset.formula).entries:
        if index.op == "axis" and extent(index) is length:
            continue
        if not params.isdisjoint(arrays_in([index])):
            raise SymgdError(
                f"The index {describe(index)} depends on a parameter, which it may not."
            )
        _refuse_a_mask(index, length, dataset, sizes)
        if size_value(length, sizes) == 0 or not _plainly_inside(index, length, dataset, sizes):
            _check_closely(index, length, entry, dataset, sizes)


def _refuse_a_mask(index: Node, length: Node, dataset: Dataset, sizes: Sizes) -> None:
    """Where NumPy would select entries by truth values, they would here be the places 0 and 1."""
    if index.op != "load" or not index.args:
        return
    name, last = index.attr.name, index.attr.shape[-1]
    value = dataset.given.get(name)
    dtype = (
        np.asarray(value).dtype if isinstance(value, list | tuple) else getattr(value, "dtype", "")
    )
    if str(dtype).lower().startswith("bool") and size_value(last, sizes) == size_value(
        length, sizes
    ):
        raise SymgdError(
            f"{name!r} holds truth values, but an index cannot be a mask. Multiply by it, as in "
            f"sum({name}*v), or give the positions as whole numbers."
        )


class IndexWatch:
    """Checks again the indices that are read in place, as their owner may change them."""

    def __init__(self, dataset: Dataset) -> None:
        read = arrays_in([index for index, _, _ in structure(dataset.formula).entries])
        self.dataset = dataset
        self.values = {  # labels were encoded into arrays of our own
            name: value
            for name, value in (dataset.constants | dataset.columns).items()
            if name in read and name not in dataset.labels.levels
        }
        self._passed: dict[Any, int] = {}

    def digest(self) -> int:
        """A checksum of the indices as they are."""
        total = 0
        for value in self.values.values():
            if isinstance(value, np.ndarray) and value.flags.c_contiguous:
                total = zlib.crc32(value.data, total)
                continue
            for first in range(0, value.shape[0], _ROWS_AT_ONCE):
                block = dense_rows(value, slice(first, first + _ROWS_AT_ONCE))
                total = zlib.crc32(block.tobytes(), total)
        return total

    def check(self, sizes: Sizes) -> None:
        """Raise if a change has put an index outside its array."""
        dataset, key = self.dataset, tuple(sizes.items())
        entries = structure(dataset.formula).entries
        if not self.values or all(_plainly_inside(i, n, dataset, sizes) for i, n, _ in entries):
            return
        if (digest := self.digest()) != self._passed.get(key):
            columns = {n: value for n, value in dataset.columns.items() if n in self.values}
            without_missing(replace(dataset, columns=columns), "refuse")
            check_indices(dataset, sizes)
            self._passed[key] = digest


def _plainly_inside(index: Node, length: Node, dataset: Dataset, sizes: Sizes) -> bool:
    if index.op == "load":
        values = {**dataset.constants, **dataset.columns}[index.attr.name]
        if not isinstance(values, np.ndarray | DeviceColumn) or values.dtype.kind == "f":
            return False
        return bool(values.min() >= 0 and values.max() < size_value(length, sizes))
    bounds = index_range(index)
    if bounds is None or any(weight != int(weight) for weight in terms(index).values()):
        return False
    if any(size_value(extent(axis), sizes) == 0 for axis in index.axes):
        return True
    least, greatest = (size_value(bound, sizes) for bound in bounds)
    return isinstance(least, int) and least >= 0 and greatest < size_value(length, sizes)


def _check_closely(
    index: Node, length: Node, entry: Node | None, dataset: Dataset, sizes: Sizes
) -> None:
    outside = either(either(lt(index, 0), le(length, index)), lt(call("floor", index), index))
    fault = indicator(outside)
    if entry is not None and size_value(length, sizes):
        fault = where_used(fault, entry, dataset.formula)
    fault, by_row = by_rows(clip_indices([fault, index]), dataset.columns)
    needed = arrays_in([fault, by_row])
    for first, values in blocks(dataset, needed):
        interpreter = Interpreter({**values, **sizes})
        rows = np.flatnonzero(_by_row(interpreter, fault).any(axis=1))
        if len(rows):
            found = _by_row(interpreter, by_row)[rows[0]]
            where = f" in row {first + rows[0]}" if ROW in fault.axes else ""
            raise _outside(index, entry, found, size_value(length, sizes), where)


def _by_row(interpreter: Interpreter, node: Node) -> np.ndarray:
    """A node's values, with one line for each row."""
    values = interpreter.spread(node, in_order(node.axes | {ROW}))
    return np.asarray(values.reshape(len(values), -1))


def blocks(dataset: Dataset, needed: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    """The named symbols' values for the interpreter, a few rows at a time, with the first row."""
    columns = {name: value for name, value in dataset.columns.items() if name in needed}
    problems = max((len(columns[name]) for name in dataset.stacked & columns.keys()), default=1)
    is_whole = sees_rows(dataset.formula)
    step = dataset.rows if is_whole else _ROWS_AT_ONCE
    count = {"#rows": dataset.rows} if is_whole else {}  # a counter of rows may read no column
    for problem in range(problems):
        own = replace(dataset, columns=columns).unstacked(problem)
        for first in range(0, dataset.rows if columns else 1, step):
            yield dataset.first_row + first, own.values_at(slice(first, first + step)) | count


def _outside(
    index: Node, entry: Node | None, found: np.ndarray, length: int, where: str
) -> SymgdError:
    bad = found[(found < 0) | (found >= length) | (found != np.floor(found))]
    return SymgdError(
        f"The index {describe(index)}{f' of {describe(entry)}' if entry else ''} is "
        f"{bad[0]:g}{where}, but must be a whole number from 0 to {length - 1}. "
        "Indices count from 0, and the upper limit of a Sum is included."
    )
