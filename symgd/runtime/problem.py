"""A statement bound to data. Sizes that the data leaves open are settled by each point."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np

from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.graphs import Graphs
from symgd.compiler.pipeline import graphs_of
from symgd.compiler.read.formula import Formula, Statement
from symgd.compiler.structure import sees_rows
from symgd.runtime.by_row import ByRow
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.device import count_nonzero
from symgd.runtime.data.effect_groups import joined_by_effects
from symgd.runtime.data.groups import Dependence, dependence_of
from symgd.runtime.data.index_check import IndexWatch, check_indices
from symgd.runtime.data.missing import without_missing
from symgd.runtime.data.points import Shapes
from symgd.runtime.data.sizes import Sizes, find_sizes
from symgd.runtime.evaluator import Evaluator, scale_for, total_weight
from symgd.runtime.hoist import hoisted
from symgd.runtime.parts import is_worth_sorting

Found = TypeVar("Found")


@dataclass(eq=False)
class Problem:
    """A function or a loss with data that is in this process.

    Attributes
    ----------
    kind : "function", "loss", "least squares" or "likelihood".
    reduction : "mean" or "sum"; None for a function.
    unscanned : whether the data has yet to be searched for missing values.
    """

    statement: Statement
    kind: str
    reduction: str | None
    dataset: Dataset
    threads: int | None = None
    unscanned: bool = False
    _evaluators: dict[Any, Evaluator] = field(default_factory=dict, init=False)
    is_local: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.dataset.backend == "cuda":
            from symgd.runtime.gpu import bound_to_gpu

            self.dataset = bound_to_gpu(self.dataset, self.is_local)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_evaluators": {}}

    @property
    def formula(self) -> Formula:
        """The graph as read, with the ranks that the data settled."""
        return self.dataset.formula

    @property
    def graphs(self) -> Graphs:
        """The graphs that get compiled."""
        return graphs_of(self.formula, self.kind)

    def sizes(self, shapes: Shapes | None = None, flat_length: int | None = None) -> Sizes:
        """Every size, with all indices checked against them."""
        sizes = find_sizes(self.dataset, shapes, flat_length)
        check_indices(self.dataset, sizes)
        return sizes

    def evaluator(self, shapes: Shapes | None = None, flat_length: int | None = None) -> Evaluator:
        """The formula as stated, for points of these shapes or this length."""
        key = tuple((shapes or {}).items()), flat_length
        if key not in self._evaluators:
            evaluator = self.bind(self.graphs, self.sizes(shapes, flat_length))
            evaluator.takes_limits = True
            self._evaluators[key] = evaluator
        if self.is_local and self.reduction:  # a function's data comes anew with each call
            self.indices.check(self._evaluators[key].sizes)
        return self._evaluators[key]

    @cached_property
    def indices(self) -> IndexWatch:
        """The data that serves as indices."""
        return IndexWatch(self.dataset)

    @property
    def is_linked(self) -> bool:
        """Whether a row sees other rows."""
        return sees_rows(self.formula)

    @cached_property
    def dependence(self) -> Dependence | None:
        """How the rows depend on each other; None if each stands alone."""
        linked = dependence_of(self.graphs.roots, self.dataset, {}) if self.is_linked else None
        if not self.formula.effects:
            return linked
        self.scan()
        return joined_by_effects(self.dataset, linked)

    def bind(self, graphs: Graphs, sizes: Sizes, hoist: bool = False) -> Evaluator:
        """Any graphs in the same symbols, on this data. `hoist` suits many evaluations."""
        dataset, stated = self.dataset, graphs
        if self.reduction is None and dataset.columns and self.is_linked:
            return ByRow(graphs, dataset, sizes)
        scale = scale_for(self.reduction, total_weight(dataset)) if self.reduction else None
        if self.formula.effects:
            from symgd.solvers.laplace.marginal import Marginal

            self.scan()
            return Marginal(graphs, dataset, sizes, scale or 1.0, self.threads, copies=hoist)
        if hoist:
            if is_worth_sorting(dataset) and self.dependence and self.dependence.order is not None:
                dataset = dataset.take(self.dependence.order)
            graphs, dataset = hoisted(graphs, dataset, sizes, self.threads)
        evaluator = Evaluator(graphs, dataset, sizes, scale, self.threads)
        evaluator.stated = stated
        return evaluator

    def with_constants(self, values: dict[str, Any]) -> "Problem":
        """The same problem with other, or further, constants."""
        constants = {name: np.asarray(value, float) for name, value in values.items()}
        return replace(
            self, dataset=replace(self.dataset, constants=self.dataset.constants | constants)
        )

    def counted_rows(self) -> int:
        """The rows whose weight is not 0."""
        weights = self.dataset.columns.get(WEIGHT)
        return self.dataset.rows if weights is None else count_nonzero(weights)

    def findings(self, search: Callable[[Dataset], Any]) -> list[Any]:
        """What a search finds in each chunk of the rows. Here they are one chunk."""
        return [search(self.dataset)]

    def first_finding(self, search: Callable[[Dataset], Found | None]) -> Found | None:
        """The first thing that a search finds, wherever the rows are."""
        return search(self.dataset)

    def scan(self) -> None:
        """Refuse any missing value, if that has not been done."""
        if self.unscanned:
            self.first_finding(_refuse_missing)
            self.unscanned = False

    def sample(self, evaluator: Evaluator, every: int) -> Evaluator:
        """The same objective, estimated from every so many rows."""
        dataset = evaluator.dataset.take(slice(None, None, every))
        scale = evaluator.scale * evaluator.dataset.rows / dataset.rows
        return Evaluator(evaluator.graphs, dataset, evaluator.sizes, scale, self.threads)


def _refuse_missing(dataset: Dataset) -> None:
    without_missing(dataset, "refuse")
