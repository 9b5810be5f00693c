"""Effects that pass from row to row, as in a frailty model, whose Hessian has dense blocks.

It is then found a column at a time. Groups are independent, so each pass serves all of them.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from symgd.compiler.graph.walk import arrays_in, topological
from symgd.compiler.graphs import Graphs
from symgd.compiler.laplace import Slot
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.groups import Dependence, dependence_of
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.evaluator import Evaluator
from symgd.solvers.laplace.pattern import Pattern


def mixing(
    graphs: Graphs, slots: Sequence[Slot], dataset: Dataset, sizes: Sizes
) -> Dependence | None:
    """How rows depend on each other where they see an effect that they do not share."""

    def mixes(links: Dependence | None, read: set[str]) -> bool:
        return bool(links and not all(links.lies_within(dataset.columns[name]) for name in read))

    levels = dataset.columns.keys() & {slot.level for slot in slots}
    nodes = (node for node in topological(graphs.roots) if node.op == "links")
    found = [
        node
        for node in nodes
        if mixes(dependence_of([node], dataset, sizes), levels & arrays_in([node]).keys())
    ]
    return dependence_of(found, dataset, sizes)


class ByColumns:
    """The results of `LaplaceModes`, added up from those of `ColumnModes`."""

    def __init__(self, kernels: Evaluator, pattern: Pattern) -> None:
        self.kernels, self.pattern = kernels, pattern
        self._head = kernels.size - 3 * pattern.size - 1  # the length of θ and z
        self.size = self._head + len(pattern.rows) + pattern.size

    def run(self, mode: str, x: np.ndarray, v: np.ndarray | None = None) -> np.ndarray:
        """A mode's result, at a point and along a direction that are made of θ, z, S and λ."""
        points, size = self._probes(x, 1.0), self.pattern.size
        moves = self._probes(np.zeros(len(x)) if v is None else v, 0.0)
        results = (self.kernels.run(mode, *pair) for pair in zip(points, moves, strict=True))
        if mode == "coupling":
            return next(results)
        if mode in ("gradient", "shares"):
            return np.asarray(sum(results))
        head = 1 + 2 * size if mode == "inner" else self._head
        total = np.zeros(head + len(self.pattern.rows))
        for number, (out, places) in enumerate(zip(results, self.pattern.blocks, strict=True)):
            if mode == "hvp" or not number:
                total[:head] += out[:head]
            total[head + places[places >= 0]] += out[head : head + size][places >= 0]
        return total

    def _probes(self, x: np.ndarray, unit: float) -> Iterator[np.ndarray]:
        """The point for each column. The first has the loss itself, and λ."""
        head, inverse, multipliers = np.split(x, [self._head, -self.pattern.size])
        own = np.arange(self.pattern.size)
        for number, places in enumerate(self.pattern.blocks):
            column, is_first = np.where(places >= 0, inverse[places], 0), float(not number)
            picks = unit * (places == own)
            yield np.concatenate([head, column, picks, [unit * is_first], is_first * multipliers])
