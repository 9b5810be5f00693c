"""`fit_many` on Dask data: each task fits whole problems, and returns only their results."""

from collections.abc import Callable
from typing import Any

import dask
import numpy as np

from symgd.compiler.read.formula import Statement
from symgd.errors import SymgdError, suggestion
from symgd.fitting.space import Start
from symgd.runtime.cluster.chunks import lazy_levels, partition_lengths
from symgd.runtime.data.dataset import by_name
from symgd.runtime.data.groups import is_recurrent
from symgd.runtime.data.values import is_dask

_PLACE, _LONGEST_PARTITION = "#place", 2**36


def fit_groups(
    fit: Callable[..., Any], statement: Statement, data: Any, start: Any, by: Any, weights: Any
) -> list[Any]:
    """Shuffle the rows so that each group lies in one partition, and call `fit` on each's data."""
    given = by_name(data)
    lazy = {name: value for name, value in given.items() if is_dask(value)}
    if not isinstance(by, str) or not (weights is None or isinstance(weights, str)):
        raise SymgdError("On Dask data, fit_many needs by=, and any weights=, as names of columns.")
    if by not in lazy:
        raise SymgdError(f"The Dask data has no column {by!r} to group by.{suggestion(by, lazy)}")
    params = statement.lower().params
    if Start.read(start, params, stacks=True).stacked(params):
        raise SymgdError("On Dask data, fit_many needs one start for all groups.")
    wanted = {by, weights, *statement.open_names, *statement.symbol_names()}
    frame, layout = _as_frame(data, {name: lazy[name] for name in lazy if name in wanted})
    if is_recurrent(statement.lower().roots):  # a shuffle does not keep the order of the rows
        frame = frame.map_partitions(_with_places)
    constants = {name: value for name, value in given.items() if name not in lazy}
    task = dask.delayed(_fit_partition)
    shared = dask.delayed((fit, constants, layout), traverse=False)
    parts = dask.compute(*(task(part, shared) for part in frame.shuffle(layout[by]).to_delayed()))
    for part in parts:
        if isinstance(part, SymgdError):
            raise part
    return [part for part in parts if part is not None]


def group_order(data: Any, by: str) -> list[Any] | None:
    """The groups in the order that they would have in memory, unless that is by value."""
    column = by_name(data)[by]
    categories = getattr(column.dtype, "categories", None)
    return None if categories is None or categories.dtype.kind in "iufmM" else lazy_levels(column)


def _as_frame(data: Any, columns: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """One DataFrame, and for each symbol its column there, or for a vector its columns by label."""
    import dask.dataframe as dd

    if hasattr(data, "map_partitions"):
        layout = {str(label): label for label in data.columns if str(label) in columns}
        return data[list(layout.values())], layout
    rows = partition_lengths(columns)
    arrays = {n: _plain(v).to_dask_array(rows[n]) if n in rows else v for n, v in columns.items()}
    lengths, pieces, layout = next(iter(arrays.values())).chunks[0], [], {}
    for number, (name, array) in enumerate(arrays.items()):
        if array.ndim > 2 or array.shape[0] != sum(lengths):
            raise SymgdError(
                f"{name!r} must have one number or one vector for each row, to be grouped."
            )
        labels = getattr(columns[name], "columns", range(array.shape[-1]))
        own = (
            f"c{number}"
            if array.ndim == 1
            else {f"c{number} {k}": str(label) for k, label in enumerate(labels)}
        )
        layout[name] = own
        pieces.append(
            dd.from_dask_array(
                array.rechunk((lengths, *array.shape[1:])), own if array.ndim == 1 else list(own)
            )
        )
    return dd.concat(pieces, axis=1), layout


def _plain(table: Any) -> Any:
    """An array has no categories, and Dask warns if it is left to drop them."""
    return table.astype(object) if table.ndim == 1 and table.dtype == "category" else table


def _with_places(frame: Any, partition_info: Any = None) -> Any:
    first = partition_info["number"] * _LONGEST_PARTITION if partition_info else 0
    return frame.assign(**{_PLACE: first + np.arange(len(frame))})


def _fit_partition(frame: Any, shared: Any) -> Any:
    fit, constants, layout = shared
    if not len(frame):
        return None
    frame = frame.sort_values(_PLACE) if _PLACE in frame else frame
    columns = {
        n: frame[list(own)].rename(columns=own) if isinstance(own, dict) else frame[own]
        for n, own in layout.items()
    }
    try:
        with np.errstate(all="ignore"):
            return fit({**constants, **columns})
    except SymgdError as refusal:
        return refusal
