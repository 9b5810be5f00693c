"""A problem made ready for solvers: its L1 terms set apart, and its data-only parts computed."""

import functools
import math
from functools import cached_property
from typing import Any

import numpy as np

from symgd.compiler.differentiate.reverse import gradient
from symgd.compiler.graph.build import CONDITIONS, mul_all
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.graph.walk import arrays_in, topological
from symgd.compiler.graphs import Graphs
from symgd.errors import SymgdError
from symgd.fitting.kinks import Probe, kink_scale, switches
from symgd.fitting.l1 import split_l1
from symgd.fitting.not_finite import find_culprit
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.points import Shapes, split
from symgd.runtime.data.sizes import Sizes, shapes_at, size_value
from symgd.runtime.data.values import name_of
from symgd.runtime.evaluator import evaluator_for
from symgd.runtime.problem import Problem
from symgd.runtime.runner import Runner

_CHEAP_COST = 3e7  # instructions; below this, a few more Hessians go unnoticed
# What can turn NaN into a number, and so hide a missing value.
_HIDES_NAN = (*CONDITIONS, "clip", "pow", "user", "hypot", "times_or_zero")


class Objective:
    """What is minimised: `evaluator`, plus `l1` times the parameters' magnitudes.

    If it is `shared` by many problems, L1 weights that come from rows are not set apart.
    """

    def __init__(self, problem: Problem, sizes: Sizes, shared: bool = False) -> None:
        self.problem, self.sizes, self.graphs = problem, sizes, problem.graphs
        self.dataset = problem.dataset
        self.shapes = shapes_at(self.graphs.params, sizes)
        self.l1 = np.zeros(sum(math.prod(shape) for shape in self.shapes.values()))
        if not len(self.l1):
            raise SymgdError("The parameters have no entries, so there is nothing to fit.")
        parts = split_l1(self.graphs)
        if parts and not (shared and parts[1].outputs[0].node is not ZERO):
            weights = problem.bind(parts[1], sizes).run("gradient", self.l1)[1:]
            if np.all((weights >= 0) & (weights < np.inf)):
                self.graphs, self.l1 = parts[0], weights
        self.evaluator = problem.bind(self.graphs, sizes, hoist=True)
        self.has_switches = bool(switches(self.graphs))
        self._kinks: list[float | None] = []

    def value(self, x: np.ndarray) -> float:
        """The whole objective."""
        return float(self.evaluator.run("gradient", x)[0] + self.l1 @ abs(x))

    def slope(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The subgradient of least length, from the gradient without the L1 terms."""
        at_zero = np.sign(gradient) * np.maximum(abs(gradient) - self.l1, 0)
        return np.where(x == 0, at_zero, gradient + self.l1 * np.sign(x))

    def kink_scale(self, x: np.ndarray) -> float | None:
        """The typical distance to a kink from the first point asked about; None if smooth."""
        if not self._kinks:
            search = functools.partial(_kinks_in, self.graphs, self.sizes, self.shapes, x)
            self._kinks.append(self.problem.first_finding(search) if self.has_switches else None)
        return self._kinks[0]

    def kink_distance(self, x: np.ndarray) -> float:
        """The typical distance from x to the kinks."""
        search = functools.partial(_distance_in, self.graphs, self.sizes, self.shapes, x)
        return self.problem.first_finding(search) or 0.0

    def is_cheap(self, mode: str) -> bool:
        """Whether a Hessian or two more would hardly be noticed, going by a mode already in use."""
        main = self.evaluator.main
        return isinstance(main, Runner) and main.plan(mode).cost < _CHEAP_COST

    @cached_property
    def absent(self) -> list[str]:
        """The parameters that the formula does not hold."""
        present = arrays_in(self.problem.graphs.roots)
        return [name for name in self.shapes if name not in present]

    @property
    def residuals_in_a_row(self) -> int:
        """How many residuals each row has."""
        return sum(size_value(mul_all(r.shape), self.sizes) for r in self.graphs.residuals)

    def immovable(self, fixed: Any) -> list[str]:
        """The parameters, not fixed, that the formula holds only in conditions and steps."""
        if not self.has_switches:
            return []
        graphs = self.problem.graphs
        moving = {
            entry.attr.name
            for entry in gradient(graphs.outputs[0].node + graphs.penalty, self.shapes)
        }
        return [
            n for n in self.shapes if n not in {*moving, *self.absent, *map(name_of, fixed or ())}
        ]

    def may_be_trapped(self, name: str) -> bool:
        """Whether a parameter is multiplied by another, so that zeros can stop both from moving."""
        return name in _multiplied(self.problem.graphs)

    def refuse_start(self, x: np.ndarray, defaults: list[str]) -> SymgdError:
        """The error for a start at which the loss or its gradient is not finite."""
        self.problem.scan()
        search = functools.partial(
            _culprit_in, self.problem.graphs, self.sizes, self.shapes, x, self.problem.reduction
        )
        culprit = (
            self.problem.first_finding(search)
            or "The loss is not finite at the start: its sum overflows."
        )
        zeros = f" ({', '.join(defaults[:8])} took the default)" if defaults else ""
        return SymgdError(
            f"{culprit} Give a start at which it is finite{zeros}, or bounds; or check the data."
        )


def _kinks_in(
    graphs: Graphs, sizes: Sizes, shapes: Shapes, x: np.ndarray, dataset: Dataset
) -> float | None:
    return kink_scale(dataset, graphs, sizes, shapes, x)


def _distance_in(
    graphs: Graphs, sizes: Sizes, shapes: Shapes, x: np.ndarray, dataset: Dataset
) -> float:
    return Probe(dataset, graphs, sizes, shapes, x).distance(switches(graphs)[0])


def _culprit_in(
    graphs: Graphs,
    sizes: Sizes,
    shapes: Shapes,
    x: np.ndarray,
    reduction: str | None,
    dataset: Dataset,
) -> str | None:
    evaluator = evaluator_for(graphs, dataset, sizes, reduction and "sum")
    return find_culprit(evaluator, x, split(x, shapes))


@functools.lru_cache(maxsize=64)
def _multiplied(graphs: Graphs) -> frozenset[str]:
    names, found = {param.name for param in graphs.params}, set[str]()
    uses: dict[Node, frozenset[str]] = {}
    for node in topological([graphs.outputs[0].node]):
        own = {node.attr.name} & names if node.op == "load" else set()
        uses[node] = frozenset(own).union(*(uses[arg] for arg in node.args))
        if node.op == "mul" and all(uses[arg] for arg in node.args):
            found |= uses[node]
    return frozenset(found)


def scanned(problem: Problem) -> Problem:
    """Look for missing values now, unless any would show as a loss that is not finite.

    Where they would, the search can wait until that happens, which saves a pass over the data.
    """
    if problem.unscanned and (
        WEIGHT in problem.dataset.columns
        or _may_hide_nan(problem.graphs, frozenset(problem.dataset.columns))
    ):
        problem.scan()
    return problem


@functools.lru_cache(maxsize=64)
def _may_hide_nan(graphs: Graphs, columns: frozenset[str]) -> bool:
    nodes = topological([graphs.outputs[0].node])
    hiding = (
        n for n in nodes if n.op in _HIDES_NAN and not (n.op == "pow" and n.args[1].op == "const")
    )
    return any(hiding) or not columns <= arrays_in(nodes).keys()
