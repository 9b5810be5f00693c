"""Match users' data to a formula's symbols."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from symgd.data import frames
from symgd.data.values import (
    Table,
    as_numbers,
    as_sparse_rows,
    dense_rows,
    is_dask,
    is_sparse,
    missing_rows,
    name_of,
)
from symgd.errors import SymgdError, listing, suggestion
from symgd.graph.indices import indexed_lengths
from symgd.graph.node import ONE, Array
from symgd.graph.walk import topological
from symgd.read.formula import Formula, Statement

WEIGHT = "#weight"


@dataclass(frozen=True)
class Labels:
    """What numbers stand for, by symbol: a vector's `columns`, and an index column's `levels`."""

    columns: dict[str, list[str]] = field(default_factory=dict)
    levels: dict[str, list[Any]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Dataset:
    """Data that has been matched to a formula.

    Attributes
    ----------
    constants : float64 arrays, the same for all rows.
    columns : what varies by row: arrays, `Table`s or sparse rows. The weights are among them.
    given : all that the user passed, by name, as it may hold sizes.
    stacked : the columns that have a leading axis of problems.
    dropped : how many rows were left out for missing values.
    first_row : the number of the first row, where these are one chunk of many.
    """

    formula: Formula
    constants: dict[str, np.ndarray]
    columns: dict[str, Any]
    rows: int
    given: Mapping[str, Any]
    labels: Labels
    stacked: frozenset[str] = frozenset()
    dropped: int = 0
    first_row: int = 0

    def entry_shape(self, name: str) -> tuple[int, ...]:
        """The shape of a symbol's value in one row."""
        if name in self.constants:
            return self.constants[name].shape
        return tuple(self.columns[name].shape[1 + (name in self.stacked) :])

    def take(self, rows: Any) -> "Dataset":
        """Some of the rows, chosen by a slice or by their numbers."""
        columns = {name: _take(value, rows) for name, value in self.columns.items()}
        return replace(
            self,
            columns=columns,
            rows=len(range(self.rows)[rows]) if isinstance(rows, slice) else len(rows),
        )

    def unstacked(self, problem: int) -> "Dataset":
        """One problem of a stack."""
        columns = dict(self.columns)
        for name in self.stacked.intersection(columns):
            columns[name] = np.broadcast_to(
                columns[name][problem], (self.rows, *self.entry_shape(name))
            )
        return replace(self, columns=columns, stacked=frozenset())

    def values_at(self, rows: Any) -> dict[str, Any]:
        """Constants, and some rows as plain arrays, for the interpreter."""
        columns = {name: dense_rows(value, rows) for name, value in self.columns.items()}
        count = len(next(iter(columns.values()))) if columns else 1
        return {**self.constants, **columns, "#rows": count}


def _take(value: Any, rows: Any) -> Any:
    return (
        Table([column[rows] for column in value.columns])
        if isinstance(value, Table)
        else value[rows]
    )


def by_name(data: Any) -> Mapping[str, Any]:
    """Data of any accepted kind, as a mapping by name."""
    if data is None:
        return {}
    if isinstance(data, Mapping):
        named = {name_of(key): value for key, value in data.items()}
        if len(named) < len(data):
            raise SymgdError("The data has two keys with one name. Keep one of them.")
        return named
    if is_dask(data) and hasattr(data, "columns"):
        return {str(name): data[name] for name in data.columns}
    if getattr(getattr(data, "dtype", None), "names", None):
        return {name: data[name] for name in data.dtype.names}
    columns = frames.columns_of(data)
    if columns is None:
        raise SymgdError(
            f"The data must map names to values, as in {{'x': X, 'y': y}}, or be a DataFrame; "
            f"this is a {type(data).__name__}."
        )
    return columns


@functools.lru_cache(maxsize=64)
def index_symbols(formula: Formula) -> frozenset[str]:
    """The symbols that are used as indices."""
    indices = [index for node in topological(formula.roots) for index, _ in indexed_lengths(node)]
    indices += [index for index, _ in formula.entries]
    return frozenset(index.attr.name for index in indices if index.op == "load")


def read_dataset(
    statement: Statement,
    data: Any,
    *,
    weights: Any = None,
    labels: Labels | None = None,
    stacks: bool = False,
) -> Dataset:
    """Sort data into constants and columns. Missing values are not looked for yet.

    Parameters
    ----------
    labels : those of a fit, to which columns and levels are then matched.
    stacks : whether values may have a leading axis of problems.
    """
    given = by_name(data)
    reader = _Reader(labels)
    formula = _formula_for(statement, given, stacks)
    _require(formula, given)
    values = {
        name: reader.read(name, given[name], name in index_symbols(formula))
        for name in formula.data
    }
    arrays = dict(formula.data)
    if weights is not None:
        values[WEIGHT], arrays[WEIGHT] = _weights(weights, given), Array(WEIGHT)
    most_extra = (statement.per_row or 0) + stacks
    extra = {name: _leading_axes(arrays[name], values, most_extra) for name in list(values)}
    constants = {name: _constant(name, values[name]) for name in values if not extra[name]}
    columns = {name: values[name] for name in values if extra[name]}
    stacked = frozenset(name for name in columns if extra[name] == 2)
    rows = _count_rows(columns, stacked)
    _refuse_whole_columns(formula, constants, columns, rows)
    return Dataset(formula, constants, columns, rows, given, reader.found, stacked)


def _refuse_whole_columns(
    formula: Formula, constants: Mapping[str, Any], columns: Mapping[str, Any], rows: int
) -> None:
    """In `y - b*(x - mean(x))`, all of x would meet each row's y."""
    if formula.is_scalar or formula.listed or rows == 1:
        return
    if all(not formula.data[name].shape for name in columns if name != WEIGHT):
        for name, value in constants.items():
            if value.shape == (rows,):
                raise SymgdError(
                    f"{name!r} has a value for each of the {rows} rows, but the formula uses it as "
                    f"one vector, as mean({name}) or {name}[0] would. A formula sees one row at a "
                    "time: compute that number first, and pass it as a constant."
                )


def _formula_for(statement: Statement, given: Mapping[str, Any], stacks: bool) -> Formula:
    """Where text leaves a name's rank open, the data may settle it."""
    ranks = {}
    for name in statement.open_names.intersection(given):
        axes = _axes_of(given[name]) - statement.per_row
        if axes > 0 and not stacks:
            ranks[name] = axes
    if not statement.per_row:
        return statement.lower(ranks)
    # With rows, one more axis is ambiguous, so the text's own reading goes first.
    try:
        formula = statement.lower()
    except SymgdError:
        return statement.lower(ranks)
    raised = {
        n: rank
        for n, rank in ranks.items()
        if n in formula.data and rank > len(formula.data[n].shape)
    }
    try:
        return statement.lower(raised) if raised and statement.needs_arrays else formula
    except SymgdError:
        return formula


def _axes_of(value: Any) -> int:
    axes = 0
    while isinstance(value, list | tuple) and value:
        axes, value = axes + 1, value[0]
    shape = getattr(value, "shape", (0,) if hasattr(value, "to_pylist") else ())
    return axes + len(shape)


def _require(formula: Formula, given: Mapping[str, Any]) -> None:
    absent = [name for name in formula.data if name not in given]
    if absent:
        params = [param.name for param in formula.params]
        unused = [name for name in (*given, *params) if name not in formula.data]
        raise SymgdError(
            f"The formula uses {listing(absent)}, which the data lacks."
            f"{suggestion(absent[0], unused)} Give it a value, or name it among the parameters. "
            f"The data has {listing(given) or 'nothing'}."
        )


class _Reader:
    """Converts values, and notes the labels that they carry."""

    def __init__(self, known: Labels | None) -> None:
        self.known, self.found = known or Labels(), Labels()
        self.matching = known is not None

    def read(self, name: str, value: Any, is_index: bool) -> Any:
        if isinstance(value, float | int) and name not in self.known.levels:
            return as_numbers(name, value)
        if is_sparse(value):
            return as_sparse_rows(name, value)
        if (columns := frames.columns_of(value)) is not None:
            self.found.columns[name] = frames.chosen_columns(
                name, columns, self.known.columns.get(name)
            )
            return frames.as_table(name, columns, self.found.columns[name])
        if is_index and (name in self.known.levels or frames.holds_labels(name, value)):
            if self.matching and name not in self.known.levels:
                raise SymgdError(f"{name!r} holds labels, but the fit had numbers there.")
            codes, self.found.levels[name] = frames.encode(name, value, self.known.levels.get(name))
            return codes
        return as_numbers(name, frames.series_values(value))


def _weights(weights: Any, given: Mapping[str, Any]) -> np.ndarray:
    if isinstance(weights, str):
        if weights not in given:
            raise SymgdError(
                f"The data has no column {weights!r} of weights.{suggestion(weights, given)}"
            )
        weights = given[weights]
    values = as_numbers("weights", frames.series_values(weights))
    if not values.ndim:
        raise SymgdError("The weights need one number for each row, or the name of a column.")
    check_weights(values)
    return values


def check_weights(weights: np.ndarray, first_row: int = 0) -> None:
    """Refuse a weight that is negative or infinite."""
    least, greatest = (extreme.reduce(weights, None, initial=0) for extreme in (np.fmin, np.fmax))
    if least < 0 or greatest == np.inf:
        row = first_row + np.argwhere((weights < 0) | (weights == np.inf))[0][-1]
        raise SymgdError(f"The weights must be finite and not negative, but row {row}'s is not.")


def _leading_axes(array: Array, values: dict[str, Any], most: int) -> int:
    """How many axes a value has beyond its symbol's. A column of a vector or scalar is squeezed."""
    name, rank = array.name, len(array.shape)
    value = values[name]
    upright = value.ndim == rank + 1 + most and value.shape[-1] == 1 and not is_sparse(value)
    fixed = (
        rank == 1
        and value.ndim == 2
        and array.shape[0].attr == value.shape[0]
        and array.shape[0] is not ONE
    )
    if (upright or (fixed and value.shape[1] == 1)) and value.ndim > 1:
        value = values[name] = value.columns[0] if isinstance(value, Table) else value[..., 0]
    if not 0 <= value.ndim - rank <= most:
        kind = {0: "a number", 1: "a vector", 2: "a matrix"}.get(rank, f"an array of {rank} axes")
        rows = ", with one more leading axis if it varies by row" if most else ""
        raise SymgdError(
            f"{shown(name)!r} is {kind} in the formula{rows}; its value has the shape "
            f"{tuple(value.shape)}. Reshape the value, or use the symbol with dot, @ or [ ]."
        )
    if most == 2 and value.ndim - rank == 2 and not isinstance(value, np.ndarray):
        value = values[name] = dense_rows(value, slice(None))
    return int(value.ndim - rank)


def shown(name: str) -> str:
    """A column's name for a message."""
    return "weights" if name == WEIGHT else name


def _constant(name: str, value: Any) -> np.ndarray:
    array = np.asarray(
        value if isinstance(value, np.ndarray) else dense_rows(value, slice(None)), float, order="C"
    )
    if not array.size:
        raise SymgdError(f"{name!r} is empty. Give it at least one entry.")
    if np.isnan(array.min()):
        where = f" at {tuple(np.argwhere(np.isnan(array))[0].tolist())}" if array.ndim else ""
        raise SymgdError(f"{name!r} is NaN or missing{where}. Give it a value.")
    return array


def _count_rows(columns: Mapping[str, Any], stacked: frozenset[str]) -> int:
    counts = {name: value.shape[name in stacked] for name, value in columns.items()}
    # In a stack, a single row stands for a value that is constant within its problem.
    lengths = {count for name, count in counts.items() if count != 1 or name not in stacked}
    if len(lengths) > 1:
        told = ", ".join(f"{shown(name)!r} has {count}" for name, count in counts.items())
        raise SymgdError(f"The columns differ in their number of rows: {told}. Make them equal.")
    for name, value in columns.items():
        if 0 in value.shape:
            what = "no rows" if not counts[name] else f"the empty shape {tuple(value.shape)}"
            raise SymgdError(f"{shown(name)!r} has {what}, so there is nothing to compute on.")
    return int(lengths.pop()) if lengths else 1


def check_missing(missing: str) -> None:
    """Refuse an unknown policy for missing values."""
    if missing not in ("refuse", "drop"):
        raise SymgdError(f"missing must be 'refuse' or 'drop', not {missing!r}.")


def without_missing(dataset: Dataset, missing: str) -> Dataset:
    """Refuse the first missing value, or with `missing="drop"` leave out the rows that have any."""
    check_missing(missing)
    found = {name: missing_rows(value) for name, value in dataset.columns.items()}
    found = {name: rows for name, rows in found.items() if len(rows)}
    if not found:
        return dataset
    if missing == "refuse":
        raise _missing_value(dataset, *next(iter(found.items())))
    kept = np.setdiff1d(np.arange(dataset.rows), np.concatenate(list(found.values())))
    if not len(kept):
        raise SymgdError(f"Every row lacks a value in one of {listing(map(shown, found))}.")
    return _without_unused_levels(replace(dataset.take(kept), dropped=dataset.rows - len(kept)))


def _without_unused_levels(dataset: Dataset) -> Dataset:
    columns, levels = dict(dataset.columns), dict(dataset.labels.levels)
    for name in levels.keys() & columns.keys():
        used, columns[name] = np.unique(columns[name], return_inverse=True)
        levels[name] = [levels[name][int(number)] for number in used]
    return replace(dataset, columns=columns, labels=Labels(dataset.labels.columns, levels))


def _missing_value(dataset: Dataset, name: str, rows: np.ndarray) -> SymgdError:
    entry = dense_rows(dataset.columns[name], rows[:1])[0]
    where = f"row {dataset.first_row + rows[0]}"
    if entry.ndim == 1:
        position = int(np.argmax(np.isnan(entry)))
        labels = dataset.labels.columns.get(name)
        where += f", column {labels[position] if labels else position!r}"
    others = f" (and in {len(rows) - 1} more)" if len(rows) > 1 else ""
    return SymgdError(
        f"{shown(name)!r} is NaN or missing in {where}{others}, counting from 0. "
        "Fill it in, or pass missing='drop' to leave such rows out."
    )
