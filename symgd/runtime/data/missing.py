"""Missing values: refused by row and column, or dropped."""

from dataclasses import replace

import numpy as np

from symgd.compiler.read.formula import Formula
from symgd.compiler.structure import optional_symbols
from symgd.errors import SymgdError, listing
from symgd.runtime.data.dataset import Dataset, Labels, shown
from symgd.runtime.data.groups import is_recurrent
from symgd.runtime.data.levels import kindred_indices
from symgd.runtime.data.values import (
    dense_rows,
    missing_rows,
)


def check_missing(missing: str) -> None:
    """Refuse an unknown policy for missing values."""
    if missing not in ("refuse", "drop"):
        raise SymgdError(f"missing must be 'refuse' or 'drop', not {missing!r}.")


def lacking_rows(dataset: Dataset) -> dict[str, np.ndarray]:
    """By column, the rows that lack a value; or of a stack, the problems. `missing` allows any."""
    optional = optional_symbols(dataset.formula)
    found = {n: missing_rows(value) for n, value in dataset.columns.items() if n not in optional}
    return {name: rows for name, rows in found.items() if len(rows)}


def without_missing(dataset: Dataset, missing: str, may_drop: bool = True) -> Dataset:
    """Refuse the first missing value, or with `missing="drop"` leave out the rows that have any.

    `may_drop` says whether the user's call has that option.
    """
    check_missing(missing)
    found = lacking_rows(dataset)
    if not found:
        return dataset
    if missing == "refuse" or is_recurrent(dataset.formula.roots):
        raise _missing_value(dataset, *next(iter(found.items())), may_drop)
    kept = np.setdiff1d(np.arange(dataset.rows), np.concatenate(list(found.values())))
    if not len(kept):
        raise SymgdError(f"Every row lacks a value in one of {listing(map(shown, found))}.")
    return _without_unused_levels(replace(dataset.take(kept), dropped=dataset.rows - len(kept)))


def _without_unused_levels(dataset: Dataset) -> Dataset:
    columns, levels = dict(dataset.columns), dict(dataset.labels.levels)
    for group in kindred_indices(dataset.formula):
        if levels.keys() & columns.keys() >= set(group):
            used = np.unique(np.concatenate([np.ravel(columns[name]) for name in group]))
            for name in group:
                columns[name] = np.searchsorted(used, columns[name])
                levels[name] = [levels[name][int(number)] for number in used]
    return replace(dataset, columns=columns, labels=Labels(dataset.labels.columns, levels))


def way_out(formula: Formula, name: str, dropping: str) -> str:
    """What to do about a missing value, given the words that ask to drop its row."""
    if is_recurrent(formula.roots):
        return (
            f"Fill it in, or branch on missing({name}). Its row cannot be dropped, as prev would "
            "then step over it."
        )
    return f"Fill it in, or pass {dropping} to leave such rows out."


def _missing_value(dataset: Dataset, name: str, rows: np.ndarray, may_drop: bool) -> SymgdError:
    entry = dense_rows(dataset.columns[name], rows[:1])[0]
    where = f"row {dataset.first_row + rows[0]}"
    if entry.ndim == 1:
        position = int(np.argmax(np.isnan(entry)))
        labels = dataset.labels.columns.get(name)
        where += f", column {labels[position] if labels else position!r}"
    others = f" (and in {len(rows) - 1} more)" if len(rows) > 1 else ""
    advice = way_out(dataset.formula, shown(name), "missing='drop'") if may_drop else "Fill it in."
    return SymgdError(
        f"{shown(name)!r} is NaN or missing in {where}{others}, counting from 0. {advice}"
    )
