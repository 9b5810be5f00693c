"""A nonlinear program: a loss, and rows c(x) that must be 0 or at most 0, within bounds."""

import functools
from dataclasses import replace
from functools import cached_property

import numpy as np

from symgd.compiler.graph.build import mul_all
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import ZERO
from symgd.compiler.graphs import Graphs
from symgd.compiler.pipeline import graphs_of
from symgd.compiler.read.tensor import Tensor
from symgd.fitting.constrained.derivatives import Derivative, Rows, hessian_parts
from symgd.fitting.constrained.epigraph import Epigraph
from symgd.fitting.constrained.triplets import Triplets
from symgd.fitting.dependence import is_linear_in
from symgd.fitting.kinks import switches
from symgd.fitting.objective import Objective
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.index_check import check_indices
from symgd.runtime.data.points import spans, split
from symgd.runtime.data.sizes import shapes_at, size_value
from symgd.runtime.evaluator import Evaluator


class Nlp:
    """What the solver and the verdict see of a problem.

    Attributes
    ----------
    lower, upper : the bounds, which are equal for an entry that is fixed.
    blocks : the entries of each array, which are taken to share a unit.
    is_equality, is_linear : by row.
    is_general : the rows that the bounds do not already stand for.
    has_kinks : whether derivatives may miss a way downhill.
    """

    lower: np.ndarray
    upper: np.ndarray
    blocks: list[slice]
    is_equality: np.ndarray
    is_linear: np.ndarray
    is_general: np.ndarray
    has_kinks: bool

    def loss(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and its gradient."""
        raise NotImplementedError

    def rows(self, x: np.ndarray) -> np.ndarray:
        """c(x)."""
        raise NotImplementedError

    def jacobian(self, x: np.ndarray) -> Triplets:
        """The rows' Jacobian."""
        raise NotImplementedError

    def hessian(self, x: np.ndarray, multipliers: np.ndarray, weight: float = 1.0) -> Triplets:
        """The Hessian of weight*loss + multipliers·c, with the entries of the two kept apart."""
        raise NotImplementedError

    def clip(self, x: np.ndarray) -> np.ndarray:
        """The nearest point within the bounds."""
        return np.asarray(np.minimum(np.maximum(x, self.lower), self.upper))

    def violations(self, rows: np.ndarray) -> np.ndarray:
        """By how much each row is broken."""
        return np.where(self.is_equality, abs(rows), np.maximum(rows, 0))

    def block_maxima(self, values: np.ndarray) -> np.ndarray:
        """For each entry, the greatest magnitude in its array."""
        maxima = np.empty(len(values))
        for block in self.blocks:
            maxima[block] = abs(values[block]).max(initial=0)
        return maxima


class Stated(Nlp):
    """The user's problem, computed by kernels that are chosen at a first point.

    A point is the parameters, and then those of the `epigraph`, whose rows come last too.

    Attributes
    ----------
    size : the number of the user's entries.
    shapes : of each comparison's rows.
    stated_bounds : the bounds before any row was made one.
    """

    def __init__(self, objective: Objective, x: np.ndarray) -> None:
        problem, sizes, space = objective.problem, objective.sizes, objective.space
        self.objective, self.size = objective, space.size
        self.constraints, dataset = problem.dataset.constraints, problem.dataset.of_constraints()
        check_indices(dataset, sizes)
        graphs = graphs_of(dataset.formula)
        self.shapes = [tuple(size_value(n, sizes) for n in t.shape) for t in graphs.outputs]
        equal = [c.sign == "==" for each in self.constraints.stated for c in each.comparisons]
        loss, graphs = self._smooth(problem.graphs, graphs, equal)
        self.has_kinks = bool(switches(loss)) or _has_kinks(graphs)
        self.blocks = list(spans(shapes_at(graphs.params, sizes)).values())
        self.first = x = self.extended(x)
        no_bound = np.full(len(x) - self.size, np.inf)
        self.lower, self.upper = np.append(space.lower, -no_bound), np.append(space.upper, no_bound)
        self.stated_bounds = self.lower, self.upper
        self._loss = objective.evaluator
        if loss != objective.graphs:
            self._loss = problem.bind(loss, sizes, hoist=True)
        self._loss.adapt("gradient", x)
        self._last: tuple[np.ndarray, np.ndarray] = np.zeros(0), np.zeros(0)
        self._bind_rows(graphs, dataset, equal + [False] * len(self.epigraph.rows))

    def _smooth(self, loss: Graphs, rows: Graphs, equal: list[bool]) -> tuple[Graphs, Graphs]:
        """The graphs of the loss and of the rows, by way of their epigraph."""
        objective, lesser = self.objective, [k for k, is_equal in enumerate(equal) if not is_equal]
        roots = [loss.outputs[0].node, loss.penalty, *(rows.outputs[k].node for k in lesser)]
        constants = Interpreter({**objective.problem.dataset.constants, **objective.sizes})
        self.epigraph = epigraph = Epigraph(roots, set(objective.shapes), constants)
        (value, penalty, *smooth), outputs = epigraph.roots, list(rows.outputs)
        for k, node in zip(lesser, smooth, strict=True):
            outputs[k] = Tensor(node, outputs[k].axes)
        return (
            Graphs((*loss.params, *epigraph.kinks), (Tensor(value),), loss.residuals, penalty),
            Graphs((*rows.params, *epigraph.kinks), (*outputs, *epigraph.rows), (), ZERO),
        )

    def _bind_rows(self, graphs: Graphs, dataset: Dataset, equal: list[bool]) -> None:
        sizes, constants = self.objective.sizes, self.objective.problem.dataset.constants
        counts = [size_value(mul_all(output.shape), sizes) for output in graphs.outputs]
        self.is_equality = np.repeat(equal, counts)
        self.is_linear, self.is_general = (
            np.repeat(_linear(graphs), counts),
            np.ones(sum(counts), bool),
        )
        evaluator = Evaluator(graphs, replace(dataset, constants=constants), sizes)
        self._rows = Rows(evaluator, self.is_equality, self.first)

    def extended(self, x: np.ndarray) -> np.ndarray:
        """The user's entries of a point, followed by the values of the kinks there."""
        x, epigraph = x[: self.size], self.epigraph
        run = Interpreter({**epigraph.constants.values, **split(x, self.objective.shapes)})
        return np.concatenate(
            [x, *(run.spread(t.node, t.axes).ravel() for t in epigraph.kinks.values())]
        )

    def loss(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The last result is kept, as the solver asks for the two parts one by one."""
        if not np.array_equal(x, self._last[0]):
            self._last = x.copy(), self._loss.run("gradient", x)
        return float(self._last[1][0]), self._last[1][1:]

    def rows(self, x: np.ndarray) -> np.ndarray:
        return self._rows.values(x)

    def jacobian(self, x: np.ndarray) -> Triplets:
        return self._rows.jacobian(x)

    def hessian(self, x: np.ndarray, multipliers: np.ndarray, weight: float = 1.0) -> Triplets:
        of_loss = functools.reduce(Triplets.plus, (part(x) for part in self._loss_hessians))
        return _finite(of_loss._replace(values=weight * of_loss.values)).plus(
            self.bending(x, multipliers)
        )

    def bending(self, x: np.ndarray, multipliers: np.ndarray) -> Triplets:
        """The Hessian of multipliers·c."""
        return _finite(self._rows.hessian(x, multipliers))

    @cached_property
    def _loss_hessians(self) -> list[Derivative]:
        return hessian_parts(self._loss, self.first)


def _finite(hessian: Triplets) -> Triplets:
    """An entry that is not finite, as at a cusp, counts as 0."""
    return hessian._replace(values=np.where(np.isfinite(hessian.values), hessian.values, 0.0))


@functools.lru_cache(maxsize=64)
def _linear(graphs: Graphs) -> list[bool]:
    names = {param.name for param in graphs.params}
    return [is_linear_in([output.node], names) for output in graphs.outputs]


@functools.lru_cache(maxsize=64)
def _has_kinks(graphs: Graphs) -> bool:
    return any(switches(replace(graphs, outputs=(output,))) for output in graphs.outputs)


class Elastic(Nlp):
    """The least violation of another's rows: min ½|r|² where c(x)/scale - r keeps to their limits.

    A point is x and then r. Every row is general, so that each can be found at fault.
    """

    def __init__(self, inner: Stated, scales: np.ndarray) -> None:
        self.inner, self.factors, self.size = inner, 1 / scales, len(inner.lower)
        count, (lower, upper) = len(scales), inner.stated_bounds
        self.lower = np.append(lower, np.full(count, -np.inf))
        self.upper = np.append(upper, np.full(count, np.inf))
        self.blocks = [*inner.blocks, slice(self.size, None)]
        self.is_equality, self.is_linear = inner.is_equality, inner.is_linear
        self.has_kinks = inner.has_kinks
        self.is_general, self._own = np.ones(count, bool), self.size + np.arange(count)

    def extended(self, x: np.ndarray) -> np.ndarray:
        """A feasible point for one of the inner problem."""
        rows = self.factors * self.inner.rows(x)
        return np.append(x, np.where(self.is_equality, rows, np.maximum(rows, 0)))

    def loss(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        gaps = x[self.size :]
        return float(gaps @ gaps / 2), np.append(np.zeros(self.size), gaps)

    def rows(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.factors * self.inner.rows(x[: self.size]) - x[self.size :])

    def jacobian(self, x: np.ndarray) -> Triplets:
        count = len(self._own)
        own = Triplets(self._own - self.size, self._own, -np.ones(count), (count, len(x)))
        return self.inner.jacobian(x[: self.size]).scaled(self.factors, np.ones(len(x))).plus(own)

    def hessian(self, x: np.ndarray, multipliers: np.ndarray, weight: float = 1.0) -> Triplets:
        own = Triplets(self._own, self._own, np.full(len(self._own), weight), (len(x), len(x)))
        return self.inner.bending(x[: self.size], self.factors * multipliers).plus(own)
