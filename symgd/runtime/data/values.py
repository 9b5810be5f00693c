"""One value of the data, as numbers that a kernel can read: in place wherever it can be."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from symgd.compiler.targets.llvm.staging import TYPES
from symgd.errors import SymgdError
from symgd.runtime.data.device import DeviceColumn, is_on_gpu

_SCAN_ENTRIES = 1 << 18


@dataclass(frozen=True)
class Table:
    """A matrix that is held as separate columns, as a DataFrame's is."""

    columns: Sequence[np.ndarray]
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        """Rows by columns."""
        return len(self.columns[0]), len(self.columns)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.column_stack([column[rows] for column in self.columns])


def is_sparse(value: Any) -> bool:
    """Whether a value is a SciPy sparse matrix, without importing SciPy to ask."""
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def name_of(key: Any) -> str:
    """The name behind a key, which may be a symbol."""
    return key if isinstance(key, str) else str(getattr(key, "name", key))


def dense_rows(value: Any, rows: Any) -> np.ndarray:
    """Some rows of any column, as floats."""
    part = value[rows]
    return np.asarray(part.toarray() if is_sparse(part) else part, dtype=float)


def as_array(name: str, value: Any) -> np.ndarray:
    """A value as an array of any type. Masked entries become NaN."""
    if isinstance(value, DeviceColumn):
        return cast(np.ndarray, value)
    if isinstance(value, np.ma.MaskedArray) and value.dtype.kind in "biuf":
        return np.ma.filled(value.astype(float), np.nan) if value.mask.any() else value.data
    try:
        array = np.asarray(value)
    except ValueError:
        raise SymgdError(
            f"The rows of {name!r} differ in length. Give a rectangular array."
        ) from None
    except TypeError:
        if not is_on_gpu(value):
            raise
        raise SymgdError(
            f"{name!r} is on a GPU. Give the loss backend='cuda', or copy it to a NumPy array."
        ) from None
    # NumPy turns a list of numbers and one word into text throughout, which hides the culprit.
    return np.array(value, dtype=object) if array.dtype.kind in "US" else array


def as_numbers(name: str, value: Any) -> np.ndarray:
    """A value as an array of a type that kernels read, copied only if it has another."""
    array = as_array(name, value)
    kind = array.dtype.kind
    if isinstance(array, DeviceColumn):
        return array
    if kind == "b":
        return array.view(np.uint8)
    if kind in "iuf":
        readable = array.dtype.name in TYPES and array.dtype.isnative and array.flags.aligned
        return array if readable else array.astype(float)
    if kind in "OT":
        return _from_objects(name, array)
    advice = "Subtract a start and divide by a unit." if kind in "mM" else "Give real numbers."
    raise SymgdError(f"{name!r} holds values of type {array.dtype}, not real numbers. {advice}")


def _from_objects(name: str, array: np.ndarray) -> np.ndarray:
    numbers = np.empty(array.shape)
    first_text = None
    for position, entry in np.ndenumerate(array):
        try:
            numbers[position] = np.nan if is_missing(entry) else float(entry)
        except (TypeError, ValueError, OverflowError):
            raise _not_a_number(name, position, entry) from None
        if first_text is None and isinstance(entry, str | bytes):
            first_text = position
    if first_text is not None:
        raise _not_a_number(name, first_text, array[first_text])
    return numbers


def is_missing(entry: Any) -> bool:
    """Whether an object is one of the spellings of a missing value."""
    return entry is None or type(entry).__name__ in ("NAType", "NaTType") or entry != entry


def _not_a_number(name: str, position: tuple[int, ...], entry: Any) -> SymgdError:
    where = f" in row {position[0]}" if position else ""
    what = f"the text {entry!r}" if isinstance(entry, str) else f"{entry!r:.60}"
    return SymgdError(f"{name!r} holds {what}{where}, not a number. Convert or correct it.")


def as_sparse_rows(name: str, value: Any) -> Any:
    """A sparse matrix by rows, with no entry twice and every column number in range."""
    import scipy.sparse

    if value.ndim != 2 or value.dtype.kind not in "biuf":
        raise SymgdError(f"The sparse value of {name!r} must be a matrix of real numbers.")
    if value.shape[1] >= 2**31:
        raise SymgdError(f"{name!r} has {value.shape[1]:,} columns; the limit is 2**31 - 1.")
    given = value.tocsr()
    starts, columns = given.indptr, given.indices[: given.indptr[-1]]
    inside = not len(columns) or (columns.min() >= 0 and columns.max() < given.shape[1])
    if not inside or (np.diff(starts) < 0).any() or starts[-1] > len(given.data):
        raise SymgdError(f"The sparse matrix {name!r} is corrupt: its indices are out of range.")
    rows = scipy.sparse.csr_array(given).astype(float, copy=False)
    if not given.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def missing_rows(value: Any) -> np.ndarray:
    """The rows that hold NaN. Large arrays are scanned in pieces, to need little memory."""
    if isinstance(value, Table):
        return np.unique(np.concatenate([missing_rows(column) for column in value.columns]))
    if is_sparse(value):
        return np.unique(np.searchsorted(value.indptr, missing_rows(value.data), "right") - 1)
    if value.dtype.kind != "f" or not value.size or not np.isnan(value.min()):
        return np.empty(0, int)
    step = max(1, _SCAN_ENTRIES * len(value) // value.size)
    pieces = [
        start
        + np.flatnonzero(np.isnan(value[start : start + step]).any(tuple(range(1, value.ndim))))
        for start in range(0, len(value), step)
    ]
    return np.concatenate(pieces)


def is_dask(value: Any) -> bool:
    """Whether a value is a Dask collection, without importing Dask to ask."""
    return hasattr(type(value), "__dask_graph__")
