"""Evaluate any formula for each row, at fitted parameters."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from symgd.compiler.graph.build import mul_all
from symgd.compiler.pipeline import graphs_of
from symgd.compiler.read.declarations import Declaration
from symgd.compiler.read.formula import Statement
from symgd.compiler.read.parser import parse
from symgd.compiler.read.scope import ACCURACY
from symgd.compiler.read.syntax import EQUATION, names_in
from symgd.errors import SymgdError
from symgd.inference.effects import NO_EFFECTS, Posterior
from symgd.runtime.binding import uses_dask
from symgd.runtime.data.dataset import Dataset, Labels, by_name
from symgd.runtime.data.index_check import check_indices
from symgd.runtime.data.missing import without_missing
from symgd.runtime.data.points import Shapes
from symgd.runtime.data.reading import read_dataset
from symgd.runtime.data.sizes import Sizes, find_sizes, size_value
from symgd.runtime.evaluator import each_row


class Fitted(NamedTuple):
    """What a new formula may use of a fit: its parameters, named steps, constants and labels."""

    shapes: Shapes
    names: list[str]
    steps: Mapping[str, Any]
    constants: Mapping[str, Any]
    columns: dict[str, list[str]]
    levels: dict[str, list[Any]]
    backend: str
    accuracy: float = ACCURACY
    effects: Posterior = NO_EFFECTS

    def bind(self, formula: Any, data: Any, kind: str = "function") -> tuple[Dataset, Sizes]:
        """A formula on other data, whose columns and levels are matched to the fit's."""
        if isinstance(formula, Mapping) or hasattr(formula, "columns"):
            raise SymgdError("The formula comes first, and then the data, as in ('a + b*x', data).")
        if uses_dask(data):
            raise SymgdError(
                "predict and estimate return every row, so they take data in memory. Map them "
                "over the chunks."
            )
        params = [Declaration(name, ("",) * len(shape)) for name, shape in self.shapes.items()]
        formula = with_steps(formula, self.steps)
        statement = Statement(
            formula, params, per_row=True, backend=self.backend, accuracy=self.accuracy, kind=kind
        )
        given = {**self.constants, **by_name(data), **self.effects.standard}
        labels = Labels(self.columns, self.levels)
        vectors = [name for name, value in self.constants.items() if np.ndim(value) == 1]
        dataset = read_dataset(statement, given, labels=labels, vectors=vectors)
        dataset = without_missing(dataset, "refuse", may_drop=False)
        sizes = find_sizes(dataset, self.shapes)
        check_indices(dataset, sizes)
        return dataset, sizes


def values_by_row(dataset: Dataset, sizes: Sizes, x: np.ndarray) -> np.ndarray:
    """The formula's value for each row. The items of a list lie along the last axis."""
    graphs = graphs_of(dataset.formula)
    flat = each_row(graphs, dataset, sizes, np.ascontiguousarray(x, float), takes_limits=True)
    lengths = [size_value(mul_all(output.shape), sizes) for output in graphs.outputs]
    if dataset.formula.in_parts:
        lengths = lengths[: len(lengths) // 2]
        flat = np.column_stack(np.split(flat, 2)).view(complex).ravel()
    parts = np.split(flat, dataset.rows * np.cumsum(lengths[:-1], dtype=int))
    tables = [part.reshape(dataset.rows, -1) for part in parts]
    return shaped(np.hstack(tables) if len(tables) > 1 else tables[0], dataset, sizes)


def shaped(table: np.ndarray, dataset: Dataset, sizes: Sizes) -> np.ndarray:
    """Flat values by row, in the formula's shape; with no axis of rows unless the data has one."""
    shape = [size_value(length, sizes) for length in dataset.formula.shape]
    if dataset.formula.in_parts and dataset.formula.listed:
        shape = [table.shape[-1]]
    rows = [dataset.rows] * bool(dataset.columns)
    return table.reshape((*table.shape[:-2], *rows, *shape))[()]


def with_steps(formula: Any, steps: Mapping[str, Any]) -> Any:
    """Put in front of a text those of the loss's named steps that it needs."""
    if isinstance(formula, list | tuple):
        return [with_steps(item, steps) for item in formula]
    if not isinstance(formula, str):
        if not (steps and hasattr(formula, "atoms")):
            return formula
        from symgd.compiler.targets.sympy.as_text import names_used, with_where

        if names_used(formula).isdisjoint(steps):
            return formula
        formula = with_where(formula, [])
    program = parse(formula)
    needed = set(names_in(program.pieces)).difference(step.name for step in program.steps)
    chosen: dict[str, str] = {}
    states = [name.rstrip("`") for name, (_, names) in steps.items() if EQUATION in names]
    while True:  # `prev` and differential equations may name a later step
        count = len(chosen)
        for name, (text, names) in reversed(list(steps.items())):
            if name.rstrip("`") in needed:
                needed.update(names)
                chosen[name] = text
        if len(chosen) == count or needed.isdisjoint(("prev", *states)):
            break
    return "\n".join([*(chosen[name] for name in steps if name in chosen), formula])
