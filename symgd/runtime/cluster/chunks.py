"""Dask arrays and DataFrames as aligned chunks of rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np

from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.read.complex_numbers import part_names
from symgd.compiler.read.formula import Formula, Statement
from symgd.compiler.structure import index_symbols
from symgd.errors import SymgdError
from symgd.runtime.data import alignment, categories, frames
from symgd.runtime.data.complex_values import in_parts
from symgd.runtime.data.dataset import Dataset, Labels, by_name, shown
from symgd.runtime.data.levels import in_sorted_order, shared_levels
from symgd.runtime.data.reading import read_dataset
from symgd.runtime.data.values import (
    as_numbers,
    as_sparse_rows,
    dense_rows,
    is_dask,
    is_sparse,
)


@dataclass(frozen=True)
class Chunks:
    """For each chunk its first row and its delayed columns by name; and the arrays behind them."""

    parts: list[tuple[int, dict[str, Any]]]
    arrays: dict[str, Any]


def read_collections(
    statement: Statement, data: Any, weights: Any, labels: Labels | None
) -> tuple[Dataset, Chunks]:
    """The chunks, and a data set with the right shapes whose columns take no memory."""
    parted, complex_names = in_parts(statement, by_name(data))
    given = dict(parted)
    if weights is not None:
        given[WEIGHT] = given.get(weights, weights) if isinstance(weights, str) else weights
    wanted = {WEIGHT, *statement.open_names, *statement.symbol_names()}
    wanted.update(*map(part_names, complex_names))
    lazy = {name: value for name, value in given.items() if name in wanted and is_dask(value)}
    lengths = partition_lengths({name: given[name] for name in given if name in wanted})
    arrays, columns = _as_arrays(lazy, lengths, labels)
    outline = _outline(statement, given, arrays, labels)
    if constants := {name: arrays.pop(name) for name in outline.constants if name in arrays}:
        outline = _outline(statement, given | dask.compute(constants)[0], arrays, labels)
    levels = _levels_of_all(outline.formula, given, lazy.keys() & arrays.keys(), labels)
    for name in levels.keys() & arrays.keys():
        arrays[name] = arrays[name].map_blocks(_encoded, name, levels[name], dtype=float)
    arrays = {
        name: _column(name, arrays.get(name), value) for name, value in outline.columns.items()
    }
    outline = replace(outline, labels=Labels(outline.labels.columns | columns, levels))
    return outline, _aligned(arrays)


def partition_lengths(given: Mapping[str, Any]) -> dict[str, list[int]]:
    """The rows in each partition of the Dask frames. The same pass compares their indices."""
    tables = {name: value for name, value in given.items() if hasattr(value, "map_partitions")}
    each = dask.delayed(alignment.fingerprint)
    (parts,) = dask.compute(
        {name: list(map(each, table.index.to_delayed())) for name, table in tables.items()}
    )
    local = alignment.row_indices({shown(name): value for name, value in given.items()})
    alignment.compare_fingerprints(
        {alignment.index_of(shown(name)): alignment.joined(parts[name]) for name in tables}
        | {owner: alignment.fingerprint(index) for owner, index in local.items() if tables}
    )
    return {name: [part.length for part in parts[name]] for name in tables}


def _as_arrays(
    lazy: Mapping[str, Any], lengths: Mapping[str, list[int]], labels: Labels | None
) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """Arrays with known chunk lengths, and the column names of those that were frames."""
    tables = {name: value for name, value in lazy.items() if hasattr(value, "map_partitions")}
    arrays, columns = {name: value for name, value in lazy.items() if name not in tables}, {}
    for name, table in tables.items():
        if table.ndim == 2:
            own = {str(label): label for label in table.columns}
            columns[name] = frames.chosen_columns(name, own, (labels or Labels()).columns.get(name))
            table = table[[own[label] for label in columns[name]]]
        numeric = all(
            kind.kind in "biuf"
            for kind in np.ravel([table.dtypes if table.ndim == 2 else table.dtype])
        )
        arrays[name] = (table.astype(float) if numeric else table.astype(object)).to_dask_array(
            lengths[name]
        )
    for name, array in arrays.items():
        if not hasattr(array, "chunks"):
            raise SymgdError(
                f"{name!r} is a Dask {type(array).__name__}. Give a Dask array or DataFrame."
            )
        if np.isnan(array.shape).any():
            arrays[name] = array.copy().compute_chunk_sizes()
    return arrays, columns


def _outline(
    statement: Statement, given: dict[str, Any], arrays: Mapping[str, Any], labels: Labels | None
) -> Dataset:
    values = given | {
        name: np.broadcast_to(np.int8(0), array.shape) for name, array in arrays.items()
    }
    local = labels and Labels(
        labels.columns, {n: v for n, v in labels.levels.items() if n not in arrays}
    )
    outline = read_dataset(statement, values, weights=values.get(WEIGHT), labels=local)
    return replace(
        outline, given={n: v for n, v in values.items() if not is_dask(v) and np.ndim(v) == 0}
    )


def _levels_of_all(
    formula: Formula, given: Mapping[str, Any], lazy: set[str], known: Labels | None
) -> dict[str, list[Any]]:
    """The levels of each index that holds labels: a fit's, or those present."""
    if known is not None:
        return {name: levels for name, levels in known.levels.items() if name in formula.data}
    own = {}
    for name in sorted(index_symbols(formula)):
        if name in lazy and given[name].dtype.kind in "OUSTmM":
            own[name] = lazy_levels(given[name])
        elif name not in lazy and categories.holds_labels(name, given[name]):
            own[name] = categories.levels_of(name, given[name])
    return shared_levels(formula, own)


def lazy_levels(column: Any) -> list[Any]:
    """The labels present, which are all that comes back of the column."""
    parts = dask.compute(*map(dask.delayed(_present), np.ravel(column.to_delayed())))
    present = {label for labels, _ in parts for label in labels}
    orders = [order for labels, order in parts if labels]
    # Partitions that were made categorical one by one each know only their own labels.
    declared = orders[0] if all(order == orders[0] for order in orders) and orders else None
    return [level for level in declared or () if level in present] or in_sorted_order(present)


def _present(block: Any) -> tuple[list[Any], list[Any] | None]:
    return categories.levels_of("", block), categories.declared_order(block)


def _encoded(block: np.ndarray, name: str, levels: list[Any]) -> np.ndarray:
    return categories.encode(name, block, levels)


def _column(name: str, array: Any, outlined: Any) -> Any:
    """A column as a Dask array of the outline's shape, whether or not it was one."""
    if array is not None:
        return array if array.ndim == outlined.ndim else array[..., 0]
    if is_sparse(outlined):
        raise SymgdError(
            f"{name!r} is sparse and in memory, but other data is in Dask. Move one of them."
        )
    return da.from_array(
        outlined if isinstance(outlined, np.ndarray) else dense_rows(outlined, slice(None)),
        name=False,
    )


def _aligned(arrays: dict[str, Any]) -> Chunks:
    """Cut all columns where the largest is cut, so that it is the one that need not move."""
    if not arrays:
        return Chunks([(0, {})], {})
    lengths = max(arrays.values(), key=lambda array: array.size).chunks[0]
    arrays = {name: array.rechunk((lengths, *array.shape[1:])) for name, array in arrays.items()}
    if has_workers():  # on one machine that would mean holding all the data in memory
        (arrays,) = dask.persist(arrays)
    blocks = {name: array.to_delayed().ravel() for name, array in arrays.items()}
    firsts = np.cumsum([0, *lengths]).tolist()
    parts = [
        (firsts[k], {name: blocks[name][k] for name in blocks}) for k, n in enumerate(lengths) if n
    ]
    return Chunks(parts, arrays)


def has_workers() -> bool:
    """Whether Dask's work goes to a `distributed` cluster."""
    return hasattr(getattr(dask.base.get_scheduler(), "__self__", None), "scheduler_info")


def chunk_dataset(outline: Dataset, first: int, blocks: Mapping[str, Any]) -> Dataset:
    """On a worker: one chunk's rows as a data set."""
    columns = {n: (as_sparse_rows if is_sparse(b) else as_numbers)(n, b) for n, b in blocks.items()}
    rows = next((column.shape[0] for column in columns.values()), 1)
    return replace(outline, columns=columns, rows=rows, first_row=first)
