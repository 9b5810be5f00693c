"""DataFrames and Series of any library, through narwhals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symgd.errors import SymgdError, listing
from symgd.libraries import libraries_of
from symgd.runtime.data.values import Table, as_numbers

_LIBRARIES = ("pandas", "polars", "pyarrow", "modin", "cudf", "narwhals")


def is_tabular(value: Any) -> bool:
    """Whether a value is a DataFrame or a Series, without importing anything to ask."""
    roots = set(libraries_of(value))
    return not roots.isdisjoint(_LIBRARIES) and wrapped(value) is not None


def wrapped(value: Any) -> Any:
    """A DataFrame or a Series in narwhals' wrapper, or None for anything else."""
    import narwhals as nw

    if type(value).__module__.startswith("pyarrow") and hasattr(value, "buffers"):
        import pyarrow

        value = pyarrow.chunked_array([value])
    try:
        found = nw.from_native(value, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise SymgdError(f"The table has a column name twice. Rename one. {error}") from None
    if isinstance(found, nw.LazyFrame):
        raise SymgdError("The table is lazy. Call .collect() on it first.")
    return found if isinstance(found, nw.DataFrame | nw.Series) else None


def columns_of(frame: Any) -> dict[str, Any] | None:
    """A DataFrame's columns by name, or None for anything else."""
    table = wrapped(frame) if is_tabular(frame) else None
    if table is None or not hasattr(table, "columns"):
        return None
    return {str(name): table.get_column(name) for name in table.columns}


def series_values(value: Any) -> Any:
    """A Series as an array in which a null is NaN or None. Anything else is returned as it is."""
    if not is_tabular(value):
        return value
    import narwhals as nw

    series = wrapped(value)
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
