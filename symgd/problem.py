"""A statement bound to data. Sizes that the data leaves open are settled by each point."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from symgd.data.dataset import WEIGHT, Dataset, Labels, by_name, read_dataset, without_missing
from symgd.data.index_check import check_indices
from symgd.data.points import Shapes
from symgd.data.sizes import Sizes, find_sizes
from symgd.data.values import is_dask
from symgd.engine.evaluator import Evaluator, evaluator_for
from symgd.engine.graphs import Graphs, graphs_of
from symgd.engine.hoist import hoisted
from symgd.read.formula import Formula, Statement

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
            self._evaluators[key] = self.bind(self.graphs, self.sizes(shapes, flat_length))
        return self._evaluators[key]

    def bind(self, graphs: Graphs, sizes: Sizes, hoist: bool = False) -> Evaluator:
        """Any graphs in the same symbols, on this data. `hoist` suits many evaluations."""
        dataset = self.dataset
        if hoist:
            graphs, dataset = hoisted(graphs, dataset, sizes, self.threads)
        return evaluator_for(graphs, dataset, sizes, self.reduction, self.threads)

    def with_constants(self, values: dict[str, Any]) -> "Problem":
        """The same problem with other, or further, constants."""
        constants = {name: np.asarray(value, float) for name, value in values.items()}
        return replace(
            self, dataset=replace(self.dataset, constants=self.dataset.constants | constants)
        )

    def counted_rows(self) -> int:
        """The rows whose weight is not 0."""
        weights = self.dataset.columns.get(WEIGHT)
        return self.dataset.rows if weights is None else int(np.count_nonzero(weights))

    def first_finding(self, search: Callable[[Dataset, int], Found | None]) -> Found | None:
        """The first thing found in a part of the rows. `search` also gets its first row's number."""
        return search(self.dataset, 0)


def bind_loss(
    statement: Statement,
    kind: str,
    reduction: str,
    data: Any,
    *,
    weights: Any = None,
    missing: str | None = "refuse",
    labels: Labels | None = None,
    threads: int | None = None,
) -> Problem:
    """Bind a loss to data, here or in Dask. With `missing=None` the caller will look for NaN."""
    if is_dask(data) or any(map(is_dask, [weights, *by_name(data).values()])):
        from symgd.cluster.problem import bind_collections

        return bind_collections(
            statement, kind, reduction, data, weights, missing or "refuse", labels, threads
        )
    dataset = read_dataset(statement, data, weights=weights, labels=labels)
    if missing is not None:
        dataset = without_missing(dataset, missing)
    return Problem(statement, kind, reduction, dataset, threads, unscanned=missing is None)
