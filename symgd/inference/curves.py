"""What a picture of a fit shows: its rows by group, each group with its curve and its band."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.links.equations import keys_of, links_in
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.read.formula import Formula
from symgd.compiler.read.tensor import Tensor
from symgd.compiler.structure import index_symbols
from symgd.errors import SymgdError
from symgd.inference.delta import Uncertainty
from symgd.inference.effects import NO_EFFECTS, Posterior
from symgd.inference.estimate import estimates_on
from symgd.inference.predict import values_by_row
from symgd.inference.sides import Sides, sides_of
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.effect_levels import every_level
from symgd.runtime.data.groups import is_recurrent
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.problem import Problem

MOST_CURVES = 100
FITTED = "fitted value"  # what the rows are drawn against, where no one variable will do
ROW = "row number"  # and where each follows from the one before
LEVEL = 0.95
_GRID_POINTS, _MOST_IN_GRID = 400, 4000  # the rows' own places join a grid, lest it miss a spike
_MOST_SETTINGS, _LEAST_PLACES = 10, 4  # of further columns, and of the variable for each of them
_LOG_RANGE, _LOG_MEDIAN = 100, 8  # the greatest value against the least, and against the median


@dataclass
class Series:
    """One group's rows. Along `grid` lies the curve, and between the ends of `band` its doubt."""

    label: str
    xs: np.ndarray
    ys: np.ndarray
    fitted: np.ndarray
    errors: np.ndarray | None = None
    grid: np.ndarray | None = None
    curve: np.ndarray | None = None
    band: tuple[np.ndarray, np.ndarray] | None = None


@dataclass
class Curves:
    """Series against one variable. `groups` counts those too that were left out."""

    variable: str
    response: str
    series: list[Series] = field(default_factory=list)
    groups: int = 1


def is_logarithmic(values: np.ndarray) -> bool:
    """Whether values crowd toward 0, as doses do."""
    positive = np.unique(values[values > 0])
    if len(positive) < _LEAST_PLACES or (values < 0).any():
        return False
    return bool(positive[-1] >= max(_LOG_RANGE * positive[0], _LOG_MEDIAN * np.median(positive)))


def grid_over(values: np.ndarray) -> np.ndarray:
    """Places for a smooth line across the values."""
    values = np.unique(values[np.isfinite(values)])
    grid = np.linspace(values[0], values[-1], _GRID_POINTS)
    if is_logarithmic(values):
        least = values[values > 0][0]
        near_zero = np.linspace(values[0], least, _GRID_POINTS // 10)
        grid = np.append(near_zero, np.geomspace(least, values[-1], _GRID_POINTS))
    return np.union1d(grid, values[: len(values) * (len(values) <= _MOST_IN_GRID)])


def has_curves(problem: Problem | None) -> bool:
    """Whether there are rows here, each with its responses and a model of them."""
    return problem is not None and problem.is_local and bool(sides_of(problem))


def curves_of(
    problem: Problem,
    sizes: Sizes,
    x: np.ndarray,
    uncertainty: Uncertainty | None,
    effects: Posterior = NO_EFFECTS,
) -> Curves:
    """The curves at a point; with bands, if its uncertainty is known."""
    if not problem.is_local:
        raise SymgdError("A picture of the rows needs them in memory. Use plot.curve on a sample.")
    if not (pairs := sides_of(problem)):
        raise SymgdError(
            "A curve needs one response in each row, or a few, and a model of them. State them as "
            "in 'y ~ a*exp(-k*t)', or name them to symgd.plot.curve."
        )
    dataset = problem.with_constants(effects.standard).dataset
    drawings = [_Drawing(dataset, sides, sizes, x, uncertainty, effects) for sides in pairs]
    layouts = [drawing.variable_and_groups() for drawing in drawings]
    if len({variable for variable, _ in layouts}) > 1:  # they must share an axis
        layouts = [(None, [])] * len(drawings)
    names = [describe(sides.response) for sides in pairs]
    curves = Curves(layouts[0][0] or FITTED, ", ".join(names), groups=0)
    for drawing, name, (variable, groups) in zip(drawings, names, layouts, strict=True):
        curves.groups += len(drawing.keys(groups)[0])
        for label, rows in drawing.labelled(groups):
            words = filter(None, [name if len(pairs) > 1 else "", label])
            curves.series.append(drawing.series(variable, ", ".join(words), rows))
    return curves


@functools.lru_cache(maxsize=64)
def _with_output(formula: Formula, node: Node) -> Formula:
    return replace(formula, outputs=(Tensor(node),), listed=False, penalty=ZERO)


class _Drawing:
    def __init__(
        self,
        dataset: Dataset,
        sides: Sides,
        sizes: Sizes,
        x: np.ndarray,
        uncertainty: Uncertainty | None,
        effects: Posterior,
    ) -> None:
        self.dataset, self.sides, self.sizes = dataset, sides, sizes
        self.x, self.uncertainty, self.effects = x, uncertainty, effects
        self.links = links_in([sides.model])
        self.rows = np.flatnonzero(dataset.columns.get(WEIGHT, np.ones(dataset.rows)))
        self.ys, self.fitted = (self._values(node, dataset) for node in sides[:2])
        self.errors = None if sides.noise is None else abs(self._values(sides.noise, dataset))

    def _values(self, node: Node, dataset: Dataset) -> np.ndarray:
        own = replace(dataset, formula=_with_output(dataset.formula, node))
        return np.broadcast_to(values_by_row(own, self.sizes, self.x), dataset.rows)

    def _column(self, name: str) -> np.ndarray:
        return np.asarray(self.dataset.columns[name][self.rows], float)

    def variable_and_groups(self) -> tuple[str | None, list[str]]:
        """The model's column of most values; and the rest, if they divide the rows into curves."""
        dataset, keys = self.dataset, (k for link in self.links for k in keys_of(link.groups))
        indices = index_symbols(dataset.formula).union(arrays_in(keys))
        used = [name for name in arrays_in([self.sides.model]) if name in dataset.columns]
        if is_recurrent([self.sides.model]):
            return ROW, sorted(n for n in used if n in indices and not dataset.entry_shape(n))
        if any(dataset.entry_shape(n) or n in arrays_in([self.sides.response]) for n in used):
            return None, []
        counts = {n: len(np.unique(self._column(n))) for n in sorted(used) if n not in indices}
        if not counts:
            return None, []
        variable = max(counts, key=counts.__getitem__)
        groups = [name for name in sorted(used) if name != variable]
        if len(counts) > 1:
            settings = len(self.keys([name for name in groups if name in counts])[0])
            places = len(self.keys([*groups, variable])[0]) / len(self.keys(groups)[0])
            if settings > _MOST_SETTINGS or (settings > 1 and places < _LEAST_PLACES):
                return None, []
        return variable, groups

    def keys(self, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values of some columns, and which of them each row has."""
        if not names:
            return np.zeros((1, 0)), np.zeros(len(self.rows), int)
        keys, owners = np.unique(np.column_stack([*map(self._column, names)]), False, True, axis=0)
        return keys, owners.ravel()

    def labelled(self, names: list[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Each group's label and rows."""
        (keys, owners), levels = self.keys(names), every_level(self.dataset)
        told = [k for k in range(len(names)) if np.ptp(keys[:, k])]
        for number, key in enumerate(keys[:MOST_CURVES]):
            words = (_label(names[k], key[k], levels.get(names[k])) for k in told)
            yield ", ".join(words), self.rows[owners == number]

    def series(self, variable: str | None, label: str, rows: np.ndarray) -> Series:
        """The curve holds every other column as the group's first row has it."""
        fitted, errors = self.fitted[rows], None if self.errors is None else self.errors[rows]
        if variable is None:
            ends = np.array([fitted.min(), fitted.max()])
            return Series(label, fitted, self.ys[rows], fitted, errors, ends, ends)
        xs = np.arange(len(rows)) if variable == ROW else self.dataset.columns[variable][rows]
        xs = np.asarray(xs, float)
        if self.links:  # the model has values only where there are rows
            order = np.argsort(xs, kind="stable")
            band = self._band_of_rows and tuple(end[rows[order]] for end in self._band_of_rows)
            return Series(label, xs, self.ys[rows], fitted, errors, xs[order], fitted[order], band)
        grid = grid_over(xs)
        along = self.dataset.take(np.full(len(grid), rows[0]))
        along = replace(along, columns={**along.columns, variable: grid})
        curve = self._values(self.sides.model, along)
        return Series(label, xs, self.ys[rows], fitted, errors, grid, curve, self._band(along))

    @functools.cached_property
    def _band_of_rows(self) -> Any:
        return self._band(self.dataset)

    def _band(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray] | None:
        if self.uncertainty is None:
            return None
        own = replace(dataset, formula=_with_output(dataset.formula, self.sides.model))
        found = estimates_on(
            own, self.sizes, self.x[np.newaxis], self.uncertainty, LEVEL, self.effects
        )
        return found.lower[0], found.upper[0]


def _label(name: str, value: float, levels: list[Any] | None) -> str:
    return f"{name} = {value:.6g}" if levels is None else f"{name} = {levels[int(value)]}"
