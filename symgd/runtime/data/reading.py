"""Match users' data to a formula's symbols."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from symgd.compiler.graph.node import ONE, Array
from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.read.formula import Formula, Statement
from symgd.compiler.read.text_rows import needs_itself
from symgd.compiler.structure import index_symbols, key_symbols, optional_symbols
from symgd.errors import SymgdError, listing, suggestion
from symgd.runtime.data import categories, frames
from symgd.runtime.data.alignment import check_alignment
from symgd.runtime.data.complex_values import as_whole, in_parts
from symgd.runtime.data.dataset import Dataset, Labels, by_name, shown
from symgd.runtime.data.device import in_place
from symgd.runtime.data.effect_levels import check_order, read_levels
from symgd.runtime.data.levels import shared_levels
from symgd.runtime.data.values import (
    Table,
    as_numbers,
    as_sparse_rows,
    dense_rows,
    is_sparse,
)


def read_dataset(
    statement: Statement,
    data: Any,
    *,
    weights: Any = None,
    labels: Labels | None = None,
    stacks: bool = False,
    vectors: Collection[str] = (),
) -> Dataset:
    """Sort data into constants and columns. Missing values are not looked for yet.

    Parameters
    ----------
    labels : those of a fit, to which columns and levels are then matched.
    stacks : whether values may have a leading axis of problems.
    vectors : the names that were constant vectors in a fit.
    """
    given = by_name(data)
    if statement.backend == "cuda":
        given = {name: in_place(name, value) for name, value in given.items()}
        weights = in_place("weights", weights)
    given, complex_names = in_parts(statement, given)
    formula = formula_for(statement, as_whole(given, complex_names), stacks, complex_names, vectors)
    fitted = labels.levels if labels and statement.kind != "likelihood" else None
    effects, levels = read_levels(formula.effects, given, fitted)
    _require(formula, given, statement.steps(), effects, is_after_fit=labels is not None)
    given = {**given, **effects} if effects else given
    found = Labels({}, _levels(formula, given, labels) | levels)
    known = labels.columns if labels else {}
    keys = {name: categories.as_key(name, given[name]) for name in key_symbols(formula)}
    values = {n: _value(n, keys.get(n, given[n]), found, known.get(n)) for n in formula.data}
    arrays = dict(formula.data)
    if weights is not None:
        values[WEIGHT], arrays[WEIGHT] = _weights(weights, given), Array(WEIGHT)
    most_extra = (statement.per_row or 0) + stacks
    extra = {name: _leading_axes(arrays[name], values, most_extra) for name in list(values)}
    optional = optional_symbols(formula)
    constants = {n: _constant(n, values[n], n in optional) for n in values if not extra[n]}
    columns = {name: values[name] for name in values if extra[name]}
    stacked = frozenset(name for name in columns if extra[name] == 2)
    rows = _count_rows(columns, stacked)
    _refuse_whole_columns(formula, constants, columns, rows)
    originals = {**given, WEIGHT: given[weights] if isinstance(weights, str) else weights}
    by_row, whole = ({shown(n): originals[n] for n in part} for part in (columns, constants))
    check_alignment(by_row, whole, found.columns)
    if effects:
        check_order(formula.effects, given, by_row)
    return Dataset(formula, constants, columns, rows, given, found, stacked, statement.backend)


def _refuse_whole_columns(
    formula: Formula, constants: Mapping[str, Any], columns: Mapping[str, Any], rows: int
) -> None:
    """In `y - b*(x - mean(x))` or `sum((y - X@w)^2)`, all of x or X would meet each row's y."""
    names = columns.keys() - {WEIGHT}
    widths = [columns[name].shape[-1] for name in names if formula.data[name].shape]
    if rows == 1 or formula.listed or rows in widths:
        return
    only_numbers = names and not widths and index_symbols(formula).isdisjoint(names)
    for name, value in constants.items():
        if name in formula.demands.tabulated | formula.demands.standard:
            continue
        if value.shape == (rows,) and not formula.is_scalar:
            raise SymgdError(
                f"{name!r} has a value for each of the {rows} rows, but the formula uses it as one "
                f"vector, as mean({name}) or {name}[0] would. A formula sees one row at a time: "
                f"write mean({name}, by=all), or compute that number first and pass it as a "
                "constant."
            )
        if only_numbers and value.shape == (rows,) and rows > 4:
            warnings.warn(
                f"{name!r} has a value for each of the {rows} rows, but is read as one constant "
                f"vector. If it varies by row, use it as a number, or reshape it to ({rows}, 1).",
                stacklevel=6,
            )
        if only_numbers and value.ndim == 2 and value.shape[0] == rows != value.shape[1]:
            raise SymgdError(
                f"{name!r} has {rows} rows, like the other data, but the formula uses it as one "
                "matrix. A formula sees one row at a time: leave out the sum over rows."
            )


def formula_for(
    statement: Statement,
    given: Mapping[str, Any],
    stacks: bool,
    complex_names: frozenset[str],
    vectors: Collection[str] = (),
) -> Formula:
    """Where text leaves a name's rank open, the data may settle it."""
    known = _lists_of_doses(statement, given, vectors) if statement.dose_names else {}
    ranks = dict(known)
    for name in statement.open_names.intersection(given):
        axes = _axes_of(given[name]) - statement.per_row
        if axes > 0 and not stacks:
            ranks[name] = axes
    if not statement.per_row:
        return statement.lower(ranks, complex_names)
    # With rows, one more axis is ambiguous, so the text's own reading goes first.
    try:
        formula = statement.lower(known, complex_names)
    except SymgdError:
        return statement.lower(ranks, complex_names)
    read = as_whole(formula.data, complex_names)
    raised = {n: rank for n, rank in ranks.items() if n in read and rank > len(read[n].shape)}
    try:
        return statement.lower(known | raised if statement.needs_arrays else {}, complex_names)
    except SymgdError:
        return formula


def _lists_of_doses(
    statement: Statement, given: Mapping[str, Any], vectors: Collection[str]
) -> dict[str, int]:
    """The ranks of values in jumps that are no columns, as no other data has their length."""
    names = statement.open_names.intersection(given)
    others = (given[name] for name in names - statement.dose_names)
    lengths = {n for value in others if _axes_of(value) for n in np.shape(value)[:2]}
    flat = (name for name in names & statement.dose_names if _axes_of(given[name]) == 1)
    return {name: 1 for name in flat if name in vectors or len(given[name]) not in lengths}


def _axes_of(value: Any) -> int:
    axes = 0
    while isinstance(value, list | tuple) and value:
        axes, value = axes + 1, value[0]
    shape = getattr(value, "shape", (0,) if hasattr(value, "to_pylist") else ())
    return axes + len(shape)


def _require(
    formula: Formula,
    given: Mapping[str, Any],
    steps: Mapping[str, Any],
    derived: Collection[str],
    is_after_fit: bool,
) -> None:
    absent = [name for name in formula.data if name not in given and name not in derived]
    if absent:
        if early := [name for name in absent if name in steps]:
            raise needs_itself(early[0])
        params = [param.name for param in formula.params]
        stated = [name for name in given if name not in derived]
        unused = [name for name in (*given, *params) if name not in formula.data]
        hint = " For a power of Euler's number, write exp(...)." * bool({"e", "E"} & {*absent})
        advice = "Give it a value, or name it among the parameters."
        if is_after_fit:
            advice = f"Give its values as data, as in {{{absent[0]!r}: ...}}."
        raise SymgdError(
            f"The formula uses {listing(absent)}, which the data lacks."
            f"{hint or suggestion(absent[0], unused)} {advice} "
            f"The data has {listing(stated) or 'nothing'}."
        )


def _levels(formula: Formula, given: Mapping[str, Any], known: Labels | None) -> dict[str, Any]:
    """The levels of each index that holds labels: a fit's, or those present."""
    used = formula.data.keys() - key_symbols(formula)  # any label may name a new group
    fitted = {n: v for n, v in known.levels.items() if n in used} if known else {}
    indices = sorted(index_symbols(formula).intersection(formula.data).difference(fitted))
    labelled = [name for name in indices if categories.holds_labels(name, given[name])]
    if known is not None and labelled:
        raise SymgdError(f"{labelled[0]!r} holds labels, but the fit has no levels of that name.")
    own = fitted | {name: categories.levels_of(name, given[name]) for name in labelled}
    return shared_levels(formula, own) if own else {}


def _value(name: str, value: Any, found: Labels, wanted: list[str] | None) -> Any:
    """One symbol's value as numbers. A frame's column names are noted in `found`."""
    if name in found.levels:
        return categories.encode(name, value, found.levels[name])
    if isinstance(value, float | int | np.ndarray):
        return as_numbers(name, value)
    if is_sparse(value):
        return as_sparse_rows(name, value)
    if (columns := frames.columns_of(value)) is not None:
        found.columns[name] = frames.chosen_columns(name, columns, wanted)
        return frames.as_table(name, columns, found.columns[name])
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
    if not weights.size or (weights.min() >= 0 and weights.max() < np.inf):
        return
    if len(faults := np.argwhere(np.less(weights, 0) | np.equal(weights, np.inf))):
        row = first_row + faults[0][-1]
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


def _constant(name: str, value: Any, is_optional: bool) -> np.ndarray:
    array = np.asarray(
        value if isinstance(value, np.ndarray) else dense_rows(value, slice(None)), float, order="C"
    )
    if not array.size:
        raise SymgdError(f"{name!r} is empty. Give it at least one entry.")
    if np.isnan(array.min()) and not is_optional:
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
