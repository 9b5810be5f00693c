"""Divide data into the problems of `fit_many`."""

from dataclasses import replace
from typing import Any

import numpy as np

from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.read.formula import Statement
from symgd.compiler.targets.cuda.phases import not_covered
from symgd.errors import SymgdError, suggestion
from symgd.runtime.data import categories, frames
from symgd.runtime.data.alignment import refuse_reordered, row_indices
from symgd.runtime.data.dataset import Dataset, shown
from symgd.runtime.data.groups import is_recurrent, refuse_dependence
from symgd.runtime.data.missing import check_missing, lacking_rows, without_missing
from symgd.runtime.data.reading import read_dataset
from symgd.runtime.data.support import check_support
from symgd.runtime.data.values import as_numbers, missing_rows, name_of
from symgd.solvers.batch import Problems

_LONG = "Branch on missing(...), or give the data as one table, with by=."


def divide(
    statement: Statement, data: Any, by: Any, weights: Any, missing: str
) -> tuple[Dataset, Problems]:
    """Read the data, and find each problem's rows."""
    check_missing(missing)
    if statement.backend == "cuda":
        raise not_covered("fit_many")
    dataset = read_dataset(statement, data, weights=weights, stacks=by is None)
    check_support(dataset)
    return _stacked(dataset, missing) if by is None else (dataset, grouped(dataset, by, missing))


def _stacked(dataset: Dataset, missing: str) -> tuple[Dataset, Problems]:
    """One problem for each place along the leading axis. A dropped row gets the weight 0."""
    counts = {name: len(dataset.columns[name]) for name in sorted(dataset.stacked)}
    if not counts:
        raise SymgdError(
            "Nothing varies by problem. Give a value two extra leading axes (problem, row), or "
            "name a grouping column with by=."
        )
    if len(set(counts.values())) > 1:
        told = ", ".join(f"{shown(name)!r} has {count}" for name, count in counts.items())
        raise SymgdError(f"The stacks differ in their number of problems: {told}.")
    shape = (max(counts.values()), dataset.rows)
    complete = np.ones(shape[0], bool)
    lacking = lacking_rows(dataset)
    if missing == "drop" and lacking:
        refuse_dependence(
            dataset.formula.roots, "In a stack, a row is dropped by a weight of 0", _LONG
        )
        dataset = _with_missing_unweighted(dataset, lacking, shape)
    for name, numbers in lacking.items() if missing == "refuse" else ():
        if name not in dataset.stacked:
            without_missing(replace(dataset, columns={name: dataset.columns[name]}), missing)
        complete[numbers] = False
    totals, counted = np.full(shape[0], float(dataset.rows)), np.full(shape[0], dataset.rows)
    if WEIGHT in dataset.columns:
        weights = np.broadcast_to(dataset.columns[WEIGHT], shape)
        totals, counted = weights.sum(axis=1, dtype=float), np.count_nonzero(weights, axis=1)
    return dataset, Problems(np.arange(shape[0]), totals, counted, complete)


def _with_missing_unweighted(
    dataset: Dataset, lacking: dict[str, np.ndarray], shape: tuple[int, int]
) -> Dataset:
    weights = np.array(np.broadcast_to(dataset.columns.get(WEIGHT, 1.0), shape), float)
    for name, numbers in lacking.items():
        if name not in dataset.stacked:
            weights[:, numbers] = 0
        else:
            holes = np.isnan(dataset.columns[name][numbers])
            weights[numbers] = np.where(
                holes.any(axis=tuple(range(2, holes.ndim))), 0, weights[numbers]
            )
    return replace(
        dataset, columns={**dataset.columns, WEIGHT: weights}, stacked=dataset.stacked | {WEIGHT}
    )


def _keys(dataset: Dataset, by: Any) -> tuple[np.ndarray, list[Any] | None]:
    """The `group_numbers` of a column, or of the one that is named."""
    name = name_of(by) if isinstance(by, str) or hasattr(by, "is_Symbol") else None
    if name is not None and name not in dataset.given:
        raise SymgdError(
            f"The data has no column {name!r} to group by.{suggestion(name, dataset.given)}"
        )
    column = by if name is None else dataset.given[name]
    if (shape := np.shape(frames.series_values(column))) != (dataset.rows,):
        raise SymgdError(
            f"by needs one value for each of {dataset.rows} rows, not the shape {shape}."
        )
    used = {n: value for n, value in dataset.given.items() if n in dataset.columns}
    refuse_reordered(row_indices({**used, name or "by": column}))
    return group_numbers(column)


def group_numbers(column: Any) -> tuple[np.ndarray, list[Any] | None]:
    """A number for each row's group, NaN if it has none; and any labels that these stand for."""
    plain = np.asarray(frames.series_values(column))
    if plain.dtype.kind in "mM":
        labels, keys = np.unique(plain, return_inverse=True)
        return np.where(np.isnat(plain), np.nan, keys), list(labels)
    if plain.dtype.kind in "iuf":
        return as_numbers("by", plain), None
    levels = categories.levels_of("by", column)
    return categories.encode("by", column, levels), levels


def grouped(dataset: Dataset, by: Any, missing: str) -> Problems:
    """One problem for each value of a column. The rows are looked up in order, not copied."""
    keys, labels = _keys(dataset, by)
    ungrouped = missing_rows(keys)
    if len(ungrouped) and missing == "refuse":
        raise SymgdError(f"Row {ungrouped[0]} has no group. Fill it in, or pass missing='drop'.")
    lacking = np.zeros(dataset.rows, bool)
    for rows in lacking_rows(dataset).values():
        lacking[rows] = True
    if missing == "drop" and is_recurrent(dataset.formula.roots):
        without_missing(dataset, missing)  # which refuses, if any row is to go
    order = (
        None
        if np.all(keys[1:] >= keys[:-1])
        else np.argsort(keys, kind="stable")[: dataset.rows - len(ungrouped)]
    )
    ordered = keys if order is None else keys[order]
    if not len(ordered):
        raise SymgdError("No row has a group, so there is nothing to fit.")
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    groups = (
        ordered[starts]
        if labels is None
        else np.array(labels, dtype=object)[ordered[starts].astype(int)]
    )

    def totals(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values if order is None else values[order], starts, dtype=float)

    weights = dataset.columns.get(WEIGHT)
    kept = ~lacking if weights is None else np.where(lacking, 0, weights)
    holes, offsets = totals(lacking).astype(int), np.append(starts, len(ordered))
    problems = Problems(groups, totals(kept), totals(kept != 0), holes == 0, offsets, order)
    if missing == "refuse" or not holes.any():
        return problems
    order = np.arange(dataset.rows) if order is None else order
    offsets = offsets - np.append(0, np.cumsum(holes))
    return replace(problems, complete=holes >= 0, offsets=offsets, order=order[~lacking[order]])


def with_problems(dataset: Dataset, problems: Problems) -> Dataset:
    """The data with each row's problem, so that groups are numbered within their own."""
    if problems.offsets is None:
        return dataset
    numbers, counts = np.zeros(dataset.rows, np.intp), np.diff(problems.offsets)
    rows = slice(None) if problems.order is None else problems.order
    numbers[rows] = np.repeat(np.arange(1, len(counts) + 1), counts)
    return replace(dataset, problems=numbers)


def one_problem(dataset: Dataset, problems: Problems, number: int) -> Dataset:
    """The data of a single problem."""
    if problems.offsets is not None:
        return dataset.take(problems.rows(number))
    return dataset.unstacked(number)
