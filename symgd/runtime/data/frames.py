"""DataFrames and Series of any library, through narwhals; and columns of labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgd.errors import SymgdError, listing
from symgd.libraries import libraries_of
from symgd.runtime.data.levels import in_sorted_order
from symgd.runtime.data.values import Table, as_array, as_numbers, is_missing

_LIBRARIES = ("pandas", "polars", "pyarrow", "modin", "cudf", "narwhals")


def is_tabular(value: Any) -> bool:
    """Whether a value is a DataFrame or a Series, without importing anything to ask."""
    roots = set(libraries_of(value))
    return not roots.isdisjoint(_LIBRARIES) and _wrapped(value) is not None


def _wrapped(value: Any) -> Any:
    import narwhals as nw

    if type(value).__module__.startswith("pyarrow") and hasattr(value, "buffers"):
        import pyarrow

        value = pyarrow.chunked_array([value])
    try:
        wrapped = nw.from_native(value, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise SymgdError(f"The table has a column name twice. Rename one. {error}") from None
    if isinstance(wrapped, nw.LazyFrame):
        raise SymgdError("The table is lazy. Call .collect() on it first.")
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def columns_of(frame: Any) -> dict[str, Any] | None:
    """A DataFrame's columns by name, or None for anything else."""
    wrapped = _wrapped(frame) if is_tabular(frame) else None
    if wrapped is None or not hasattr(wrapped, "columns"):
        return None
    return {str(name): wrapped.get_column(name) for name in wrapped.columns}


def series_values(value: Any) -> Any:
    """A Series as an array in which a null is NaN or None. Anything else is returned as it is."""
    if not is_tabular(value):
        return value
    import narwhals as nw

    series = _wrapped(value)
    if isinstance(series, nw.DataFrame):
        return series.to_numpy()
    if series.dtype.is_integer() and 0 < series.null_count() < len(series):
        long = max(int(series.max()), -int(series.min())) > 2**53
        if long:  # as floats, such identifiers would merge
            return np.array(series.to_list(), dtype=object)
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        plain = not series.dtype.is_decimal() and (
            series.dtype.is_float() or not series.null_count()
        )
        return (series if plain else series.cast(nw.Float64)).to_numpy()
    if series.null_count() and not series.dtype.is_temporal():  # Arrow would lose a category's
        return np.array(series.to_list(), dtype=object)
    return series.to_numpy()


def chosen_columns(name: str, columns: dict[str, Any], wanted: Sequence[str] | None) -> list[str]:
    """All of a frame's columns, or the `wanted` ones in that order."""
    absent = [label for label in wanted or () if label not in columns]
    if absent or not columns:
        raise SymgdError(
            f"{name!r} lacks the columns {listing(absent)}, which the fit used. "
            f"It has {listing(columns) or 'none'}."
        )
    return list(wanted or columns)


def as_table(name: str, columns: dict[str, Any], labels: Sequence[str]) -> Table:
    """Columns of a frame as a matrix."""
    return Table(
        [as_numbers(f"{name}[{label}]", series_values(columns[label])) for label in labels]
    )


def holds_labels(name: str, value: Any) -> bool:
    """Whether a column is categorical or text."""
    return _categories(value) is not None or any(
        isinstance(entry, str | bytes) for entry in _objects(as_array(name, series_values(value)))
    )


def _objects(array: np.ndarray) -> Any:
    return array.flat if array.dtype.kind in "OT" else ()


def _categories(value: Any) -> list[Any] | None:
    """The declared order of a categorical column; empty where its order means nothing."""
    if hasattr(value, "categories"):
        return list(value.categories)
    if not is_tabular(value):
        return None
    import narwhals as nw

    series = _wrapped(value)
    if series.dtype == nw.Enum:
        return list(series.dtype.categories)
    if series.dtype != nw.Categorical:
        return None
    return list(series.to_native().cat.categories) if series.implementation.is_pandas_like() else []


def levels_of(name: str, value: Any) -> list[Any]:
    """The labels that are present: in their declared order, or sorted."""
    entries = set(as_array(name, series_values(value)).ravel().tolist())
    present = {entry for entry in entries if not is_missing(entry)}
    return [level for level in _categories(value) or () if level in present] or in_sorted_order(
        present
    )


def encode(name: str, value: Any, levels: Sequence[Any]) -> np.ndarray:
    """Labels as their positions among the levels; NaN where missing."""
    array = as_array(name, series_values(value))
    entries = array.ravel().tolist()
    numbers = {level: float(number) for number, level in enumerate(levels)}
    # A saved fit holds as text the levels that JSON has no type for, such as intervals.
    others = (entry for entry in set(entries) if not isinstance(entry, str | int | float))
    numbers.update({entry: numbers[str(entry)] for entry in others if str(entry) in numbers})
    if unseen := {entry for entry in set(entries).difference(numbers) if not is_missing(entry)}:
        raise SymgdError(
            f"{name!r} holds {listing(sorted(unseen, key=str))}, which the fit never saw, so there "
            f"is no effect for it. Its levels are {listing(levels)}."
        )
    return np.array([numbers.get(entry, np.nan) for entry in entries]).reshape(array.shape)
