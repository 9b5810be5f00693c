"""Sparse derivatives from kernels, with places that stay the same from point to point."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from symgd.compiler.graph.build import extent, in_order
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import arrays_in, topological
from symgd.compiler.loops.form import Constants
from symgd.compiler.modes import Modes
from symgd.fitting.constrained.triplets import Triplets
from symgd.runtime.evaluator import Evaluator

_MOST_DENSE = 100  # parameters whose Hessian is best summed over the rows as a full matrix

Shape = tuple[int, int]
Derivative = Callable[[np.ndarray], Triplets]


class Rows:
    """The rows c(x) and their derivatives. One kernel gives all, as three take long to compile.

    A row whose limit is infinite, as in w <= [1, inf], stands as the constant -1.
    """

    def __init__(self, evaluator: Evaluator, is_equality: np.ndarray, x: np.ndarray) -> None:
        self.evaluator, self.count = evaluator, (count := len(is_equality))
        self._x, self._multipliers = x, np.ones(count)
        if not np.isfinite(self._run(x)).all() and evaluator.guard():
            self._run(x)
        self._slopes = _pattern(evaluator, "jacobian", (count, len(x)), x)
        self._curvatures = _pattern(evaluator, "weighted_hessian", (len(x), len(x)), x)
        self._is_void = np.zeros(count, bool)
        has_slopes = np.isfinite(self.jacobian(x).row_maxima())
        self._is_void = np.isneginf(self.values(x)) & has_slopes & ~is_equality

    def _run(self, x: np.ndarray) -> np.ndarray:
        self._out = self.evaluator.run_rows("constraints", x, 0, 1, self._multipliers)
        self._x = x.copy()
        return self._out

    def _at(self, x: np.ndarray) -> np.ndarray:
        return self._out if np.array_equal(x, self._x) else self._run(x)

    def values(self, x: np.ndarray) -> np.ndarray:
        """c(x)."""
        return np.where(self._is_void, -1.0, self._at(x)[: self.count])

    def jacobian(self, x: np.ndarray) -> Triplets:
        """Its Jacobian."""
        jacobian = self._slopes.filled(self._at(x)[self.count :][: len(self._slopes.targets)])
        if self._is_void.any():
            jacobian.values[self._is_void[jacobian.rows]] = 0
        return jacobian

    def hessian(self, x: np.ndarray, multipliers: np.ndarray) -> Triplets:
        """The Hessian of multipliers·c."""
        self._multipliers[:] = multipliers
        out = self._run(x) if len(self._curvatures.targets) else np.zeros(0)
        return self._curvatures.filled(out[self.count + len(self._slopes.targets) :])


def hessian_parts(loss: Evaluator, x: np.ndarray) -> list[Derivative]:
    """What adds up to the Hessian of a loss."""
    size = len(x)
    has_no_terms = not loss.is_local or loss.dataset.formula.effects
    if has_no_terms or (loss.dataset.columns and size <= _MOST_DENSE):
        places = np.divmod(np.arange(size**2), size)
        return [lambda x: Triplets(*places, loss.run("hessian", x)[1 + size :], (size, size))]
    return [_sparse_hessian(part, x) for part in (loss, loss.penalty) if part]


def _sparse_hessian(evaluator: Evaluator, x: np.ndarray) -> Derivative:
    """Without the penalty. One that is only a list of constants needs no kernel."""
    evaluator, mode = copy.copy(evaluator), "sparse_values hessian"  # no other use can guard it
    evaluator.plans, modes = dict(evaluator.plans), evaluator.program.modes
    values = [term.value for term in modes.curvatures]
    constants = evaluator.dataset.constants | evaluator.sizes
    is_plain = not any(node.operation.bound_axes(node) for node in topological(values))
    if (
        is_plain
        and arrays_in(values).keys() <= constants.keys()
        and _is_regular(evaluator, "hessian")
    ):
        terms = evaluator.scale * _spread(modes, "hessian", values, constants)
        fixed = _pattern(evaluator, "hessian", (len(x), len(x)), x).filled(terms)
        return lambda x: fixed
    if not np.isfinite(evaluator.run_rows(mode, x, 0, evaluator.rows)).all():
        evaluator.guard()
    pattern = _pattern(evaluator, "hessian", (len(x), len(x)), x)
    return lambda x: pattern.filled(
        evaluator.scale * evaluator.run_rows(mode, x, 0, evaluator.rows)
    )


class _Pattern(NamedTuple):
    """For each of a kernel's values, 1 + the entry that it adds to; and those entries' places."""

    targets: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    shape: Shape

    @classmethod
    def of(cls, places: np.ndarray, shape: Shape) -> "_Pattern":
        """From places that count from 1, with 0 for padding."""
        stored, targets = np.unique(np.append(0, places).astype(np.int64), return_inverse=True)
        rows, columns = np.divmod(stored[1:] - 1, shape[1])
        return cls(targets[1:], rows, columns, shape)

    def filled(self, terms: np.ndarray) -> Triplets:
        sums = np.bincount(self.targets, terms, len(self.rows) + 1)[1:].astype(float, copy=False)
        return Triplets(self.rows, self.columns, sums, self.shape)


def _pattern(evaluator: Evaluator, matrix: str, shape: Shape, x: np.ndarray) -> _Pattern:
    """Places are needed once, so where they can be interpreted no kernel is compiled."""
    modes, sizes = evaluator.program.modes, evaluator.sizes
    if not _is_regular(evaluator, matrix):
        return _Pattern.of(
            evaluator.run_rows(f"sparse_places {matrix}", x, 0, evaluator.rows), shape
        )
    if not arrays_in(places := modes.places(matrix)):
        return _pattern_by_sizes(modes, matrix, shape, tuple(sizes.items()))
    return _Pattern.of(_spread(modes, matrix, places, evaluator.dataset.constants | sizes), shape)


@functools.lru_cache(maxsize=6)  # those of the last two problems
def _pattern_by_sizes(modes: Modes, matrix: str, shape: Shape, sizes: Any) -> _Pattern:
    return _Pattern.of(_spread(modes, matrix, modes.places(matrix), dict(sizes)), shape)


def _is_regular(evaluator: Evaluator, matrix: str) -> bool:
    """Whether each term runs over a box, with no rows of data."""
    terms = evaluator.program.modes.entries(matrix)
    is_ragged = any(extent(axis).axes for term in terms for axis in term.axes)
    return not (
        is_ragged or (terms and (evaluator.dataset.columns or evaluator.program.modes.summed))
    )


def _spread(modes: Modes, matrix: str, nodes: Sequence[Node], values: Any) -> np.ndarray:
    """A node for each term, at each of the term's points, in the order that kernels have."""
    tables = (array for array in arrays_in(nodes).values() if isinstance(array, Constants))
    run = Interpreter(values | {table.name: table.values for table in tables})
    pairs = zip(modes.entries(matrix), nodes, strict=True)
    return np.concatenate([[], *(run.spread(node, in_order(t.axes)).ravel() for t, node in pairs)])
