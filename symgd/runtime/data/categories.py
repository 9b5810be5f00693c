"""Columns of labels: text, categories and dates, from any library."""

import datetime
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symgd.errors import SymgdError, listing
from symgd.runtime.data.frames import is_tabular, series_values, wrapped
from symgd.runtime.data.levels import in_sorted_order
from symgd.runtime.data.values import as_array, is_missing

_LABEL_TYPES = (str, bytes, datetime.date, datetime.time, datetime.timedelta)
_PANDAS_LABELS = ("Period", "Interval")


def holds_labels(name: str, value: Any) -> bool:
    """Whether a column is categorical, text or dates."""
    if declared_order(value) is not None:
        return True
    array = as_array(name, series_values(value))
    objects = array.flat if array.dtype.kind in "OT" else ()
    return array.dtype.kind in "mM" or any(map(_is_label, objects))


def _is_label(entry: Any) -> bool:
    is_typed = isinstance(entry, _LABEL_TYPES) or type(entry).__name__ in _PANDAS_LABELS
    return is_typed and not is_missing(entry)


def declared_order(value: Any) -> list[Any] | None:
    """The categories of a categorical column; empty where their order means nothing."""
    if hasattr(value, "categories"):
        return list(value.categories)
    if not is_tabular(value):
        return None
    import narwhals as nw

    series = wrapped(value)
    if series.dtype == nw.Enum:
        return list(series.dtype.categories)
    if series.dtype != nw.Categorical:
        return None
    # An Arrow dictionary, in pandas or not, lists its values as they first appear.
    return list(getattr(getattr(series.to_native(), "dtype", None), "categories", ()))


def _entries(name: str, value: Any) -> np.ndarray:
    """A column as Python objects. NumPy would make integers of times in nanoseconds."""
    if is_tabular(value) and getattr(getattr(wrapped(value), "dtype", None), "time_zone", None):
        return np.array(wrapped(value).to_list(), dtype=object)
    array = as_array(name, series_values(value))
    if array.dtype.kind not in "mM" or np.datetime_data(array.dtype)[0] != "ns":
        return array.astype(object)
    coarse = array.astype(f"{array.dtype.kind}8[us]")
    if ((coarse == array) | np.isnat(array)).all():
        return coarse.astype(object)
    return np.where(np.isnat(array), np.nan, array.astype(str).astype(object))


def levels_of(name: str, value: Any) -> list[Any]:
    """The labels that are present: in their declared order, or sorted."""
    present = {entry: entry for entry in set(_entries(name, value).flat) if not is_missing(entry)}
    declared = [present[level] for level in declared_order(value) or () if level in present]
    return declared or in_sorted_order(set(present))


def encode(name: str, value: Any, levels: Sequence[Any], other: int | None = None) -> np.ndarray:
    """Labels as their positions among the levels; NaN where missing. `other` is for new ones."""
    array = _entries(name, value)
    entries = array.ravel().tolist()
    numbers = {level: float(number) for number, level in enumerate(levels)}
    unseen = {entry for entry in set(entries).difference(numbers) if not is_missing(entry)}
    spelt = {s: n for level, n in numbers.items() for s in _spellings(level)} if unseen else {}
    for entry in unseen:
        if (known := next((s for s in _spellings(entry) if s in spelt), None)) is not None:
            numbers[entry] = spelt[known]
    if other is not None:
        _refuse_retyped(name, unseen.difference(numbers), levels)
        numbers = dict.fromkeys(unseen, float(other)) | numbers
    if unseen := unseen.difference(numbers):
        raise SymgdError(
            f"{name!r} holds {listing(sorted(map(_shown, unseen), key=str))}, which the fit never "
            f"saw, so there is no effect for it. Its levels are {listing(map(_shown, levels))}."
        )
    return np.array([numbers.get(entry, np.nan) for entry in entries]).reshape(array.shape)


def _refuse_retyped(name: str, unseen: set[Any], levels: Sequence[Any]) -> None:
    """The text "7" for the level 7, or the reverse, is a column misread and not a new level."""
    by_text = {_as_text(level): level for level in levels} if unseen else {}
    if retyped := sorted((entry for entry in unseen if _as_text(entry) in by_text), key=str):
        raise SymgdError(
            f"{name!r} holds {retyped[0]!r}, where the fit has the level "
            f"{by_text[_as_text(retyped[0])]!r}. Convert the column to the type that the fit had."
        )


def _as_text(label: Any) -> str:
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)


def as_key(name: str, value: Any) -> Any:
    """A column by which rows are grouped or ordered, as numbers that floats can tell apart."""
    array = as_array(name, series_values(value))
    is_plain = array.dtype.kind in "mMiu" and declared_order(value) is None
    if (
        is_plain
        and array.size
        and (array.dtype.kind in "mM" or max(array.max(), -int(array.min())) > 2**53)
    ):
        ranks = np.unique(array, return_inverse=True)[1].reshape(array.shape)
        return np.where(array == array, ranks, np.nan)
    return encode(name, value, levels_of(name, value)) if holds_labels(name, value) else value


def _shown(label: Any) -> Any:
    return label if isinstance(label, str | int | float) else str(label)


def _spellings(label: Any) -> Iterator[Any]:
    """What else stands for a label.

    A saved fit holds as text the levels that JSON has no type for, or times as their nanoseconds.
    A day is also its midnight.
    """
    yield _shown(label)
    if isinstance(label, datetime.timedelta):
        span = np.timedelta64(label, "us")
        yield from (str(span.item()), int(span.astype(np.int64)) * 1000)
    elif isinstance(label, datetime.date) and not getattr(label, "tzinfo", None):
        moment = np.datetime64(label, "us")
        yield from (str(moment.item()), str(moment.item()).removesuffix(" 00:00:00"))
        yield int(moment.astype(np.int64)) * 1000
