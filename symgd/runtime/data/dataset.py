"""Data that has been matched to a formula's symbols."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.read.formula import Formula
from symgd.errors import SymgdError
from symgd.runtime.data import frames
from symgd.runtime.data.values import (
    Table,
    dense_rows,
    is_dask,
    name_of,
)


@dataclass(frozen=True)
class Labels:
    """What numbers stand for, by symbol: a vector's `columns`, and an index column's `levels`."""

    columns: dict[str, list[str]] = field(default_factory=dict)
    levels: dict[str, list[Any]] = field(default_factory=dict)


class Constraints(NamedTuple):
    """What a fit is subject to: as it was stated, and as a function with its constants."""

    stated: tuple[Any, ...]
    dataset: "Dataset"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Data that has been matched to a formula.

    Attributes
    ----------
    constants : float64 arrays, the same for all rows.
    columns : what varies by row: arrays, `Table`s or sparse rows. The weights are among them.
    given : all that the user passed, by name, as it may hold sizes.
    stacked : the columns that have a leading axis of problems.
    backend : what compiles the kernels that read it.
    dropped : how many rows were left out for missing values.
    first_row : the number of the first row, where these are one chunk of many.
    problems : where the rows are those of many fits, each row's, from 1; or 0 if it is in none.
    numbered : the groupings whose rows have been numbered.
    constraints : the `Constraints` of a fit, if it has any.
    """

    formula: Formula
    constants: dict[str, np.ndarray]
    columns: dict[str, Any]
    rows: int
    given: Mapping[str, Any]
    labels: Labels
    stacked: frozenset[str] = frozenset()
    backend: str = "auto"
    dropped: int = 0
    first_row: int = 0
    problems: np.ndarray | None = None
    numbered: dict[Any, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    constraints: Any = None

    def of_constraints(self) -> "Dataset":
        """The constraints' function, with its constants as they are here."""
        own: Dataset = self.constraints.dataset
        return replace(own, constants={name: self.constants[name] for name in own.constants})

    def entry_shape(self, name: str) -> tuple[int, ...]:
        """The shape of a symbol's value in one row."""
        if name in self.constants:
            return self.constants[name].shape
        return tuple(self.columns[name].shape[1 + (name in self.stacked) :])

    @property
    def lengths(self) -> dict[str, int]:
        """The sizes that the data's own shapes tell."""
        return {
            length.attr: actual
            for name, array in self.formula.data.items()
            for length, actual in zip(array.shape, self.entry_shape(name), strict=True)
            if length.op == "size"
        }

    def take(self, rows: Any) -> "Dataset":
        """Some of the rows, chosen by a slice or by their numbers."""
        columns = {name: _take(value, rows) for name, value in self.columns.items()}
        return replace(
            self,
            columns=columns,
            problems=None if self.problems is None else self.problems[rows],
            rows=len(range(self.rows)[rows]) if isinstance(rows, slice) else len(rows),
        )

    @property
    def is_on_disk(self) -> bool:
        """Whether any column is memory-mapped."""
        return any(map(_is_mapped, self.columns.values()))

    def only(self, chosen: np.ndarray) -> "Dataset":
        """The rows of a mask. Data on disk is not copied: its other rows get a weight of 0."""
        if not self.is_on_disk:
            return self.take(np.flatnonzero(chosen))
        weights = self.columns.get(WEIGHT, 1) * chosen.view(np.uint8)
        return replace(self, columns={**self.columns, WEIGHT: weights})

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


def _is_mapped(value: object) -> bool:
    while isinstance(value, np.ndarray) and not isinstance(value, np.memmap):
        value = value.base
    return isinstance(value, np.memmap)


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


def shown(name: str) -> str:
    """A column's name for a message."""
    return "weights" if name == WEIGHT else name
