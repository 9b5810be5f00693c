"""A statement bound to data. Sizes that the data leaves open are settled by each point."""

from typing import Any

from symgd.data.dataset import Dataset
from symgd.data.index_check import check_indices
from symgd.data.points import Shapes
from symgd.data.sizes import Sizes, find_sizes
from symgd.engine.evaluator import Evaluator, evaluator_for
from symgd.engine.graphs import Graphs, graphs_of
from symgd.read.formula import Statement


class Problem:
    """Data in this process."""

    def __init__(
        self,
        statement: Statement,
        kind: str,
        reduction: str | None,
        dataset: Dataset,
        threads: int | None = None,
    ) -> None:
        self.statement, self.kind, self.reduction = statement, kind, reduction
        self.dataset, self.threads = dataset, threads
        self.formula = dataset.formula
        self.graphs = graphs_of(self.formula, kind)
        self._evaluators: dict[Any, Evaluator] = {}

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

    def bind(self, graphs: Graphs, sizes: Sizes) -> Evaluator:
        """Any graphs in the same symbols, on this data."""
        return evaluator_for(graphs, self.dataset, sizes, self.reduction, self.threads)


LocalProblem = Problem
