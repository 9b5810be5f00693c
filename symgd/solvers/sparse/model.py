"""An objective's sparse curvature: what it costs, and its answers to a trust region."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symgd.runtime.evaluator import Evaluator
from symgd.runtime.sparse import Curvatures
from symgd.solvers import state
from symgd.solvers.curvature import UNSOLVED, UNSOLVED_FLOOR
from symgd.solvers.sparse.fill import foreseen_work
from symgd.solvers.sparse.split import LEAST_FOR_STEPS, UNDERFLOW, Product, SplitFactor

_SHIFTS = (1e-11, 1e-8, 1e-5, 1e-3, 1e-2, 0.1, 1.1, 10, 1e3)  # of the diagonal
_LIKE = 1e-3  # of JᵀJ's entries: a change after which its old factor may serve as a preconditioner
# Steps of conjugate gradients, and the share of the energy that they may leave.
_BY_OLD_FACTOR, _BY_SHIFTED_FACTOR = (3, 1e-6), (200, 1e-14)
_OVERESTIMATE = 30  # by which the foreseen work may exceed the true one


class SparseModel:
    """What is kept of one evaluator from run to run: its patterns, and their analysis."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.curvatures, self.split = Curvatures(evaluator), SplitFactor()
        self._work: dict[str, tuple[float, bool]] = {}

    def is_within(self, name: str, most_work: float, most_tried: float) -> bool:
        """Whether a factor takes no more work than this. Where that is in doubt, one is tried."""
        # A residual's own curvature joins no entries that its gradient does not.
        known = self._work.get(name) or self._work.get("normal")
        work, is_exact = known or (math.inf, False)
        if not is_exact and work > most_work:
            pattern = self.curvatures.pattern(name)
            work = foreseen_work(pattern, most_work)
            if is_exact := most_work < work <= min(_OVERESTIMATE * most_work, most_tried):
                work = self.split.shifted(pattern, np.diff(pattern.indptr) + 1.0).work
            self._work[name] = work, is_exact
        return work <= most_work

    def inverse(self, name: str, x: np.ndarray, free: np.ndarray) -> Product:
        """The inverse of the scaled matrix, once it is shifted just enough to be definite."""
        matrix = self.curvatures.at(name, x)
        diagonal = abs(matrix.diagonal())
        scales = np.sqrt(np.where(diagonal > UNDERFLOW, diagonal, 1.0))
        for shift in _SHIFTS:
            factor = self.split.shifted(matrix, np.where(free, shift * scales**2, np.inf))
            if factor.is_definite:
                return lambda vector: factor.solve(vector * scales) * scales
        return lambda vector: self.product(name, x)(vector / scales) / scales * free

    def product(self, name: str, x: np.ndarray) -> Product:
        """The matrix times a vector, from a kernel."""
        mode = "hvp" if name == "hessian" else f"gram_product {name}"
        return lambda vector: self.curvatures.evaluator.run(mode, x, vector)


def model_of(evaluator: Evaluator) -> SparseModel:
    """The evaluator's one model."""
    if evaluator.sparse_model is None:
        evaluator.sparse_model = SparseModel(evaluator)
    model: SparseModel = evaluator.sparse_model
    return model


class Answers:
    """A method for each request of `state` in one run. `curvature` there says what each means."""

    def __init__(self, evaluator: Evaluator, name: str) -> None:
        self.model, self.name = model_of(evaluator), name
        self.split, self.x = self.model.split, np.zeros(0)
        self.matrix: Any = None
        self._solve: Callable[[np.ndarray], np.ndarray] = self.split.solve
        # What was last factored, its least pivot, and whether the matrix has changed since.
        self._entries, self._shift, self._least, self._is_stale = self.x, self.x, -1.0, False
        self.by_request: dict[int, Callable[[Any, Any, np.ndarray], None]] = {
            state.ASSEMBLE: self._assemble,
            state.MULTIPLY: self._multiply,
            state.FACTORISE: self._factorise,
            state.SUBSTITUTE: self._substitute,
            state.CHECK_SOLVED: self._check_solved,
            state.GERSHGORIN: self._gershgorin,
        }

    def _assemble(self, x: np.ndarray, _: Any, diagonal: np.ndarray) -> None:
        if not np.array_equal(x, self.x):
            self.x, self.matrix = x.copy(), self.model.curvatures.at(self.name, x)
        diagonal[:] = self.matrix.diagonal()

    def _multiply(self, vector: np.ndarray, _: Any, out: np.ndarray) -> None:
        out[:] = self.matrix @ vector

    def _factorise(self, shift: np.ndarray, _: Any, out: np.ndarray) -> None:
        entries, old = self.matrix.data, self._entries
        is_alike = old.shape == entries.shape and np.array_equal(shift, self._shift)
        change = abs(entries - old).sum() / abs(old).sum() if is_alike else math.inf
        is_plain = self.name == "normal" and self._least == 1 and not self.split.weak.any()
        self._is_stale = is_plain and 0 < change < _LIKE
        if change != 0 and not self._is_stale:
            self._refactor(shift.copy())
        out[0] = self._least

    def _refactor(self, shift: np.ndarray) -> None:
        self._entries, self._is_stale = np.zeros(0), False  # in case of Ctrl-C
        self._shift, self._least = shift, self._least_pivot(shift)
        self._entries = self.matrix.data

    def _least_pivot(self, shift: np.ndarray) -> float:
        """Only its sign matters here, so it is 1 for a regular matrix without damping."""
        split, free = self.split, shift < np.inf
        if shift[free].any():
            factor = split.shifted(self.matrix, shift)
            self._solve = factor.solve
            return 0.5 if factor.is_definite else -1.0
        self._solve, product = split.solve, self.model.product(self.name, self.x)
        if not split.update(self.matrix, free, product, LEAST_FOR_STEPS):
            return -1.0
        if split.is_resolved:
            return float(split.rank == free.sum())
        # There are too many weak directions to measure singly, but products still resolve them.
        factor = split.shifted(self.matrix, shift + LEAST_FOR_STEPS * split.scales**2)
        self._solve = lambda vector: _refined(product, factor.solve, vector, *_BY_SHIFTED_FACTOR)[0]
        return 0.5 if factor.is_definite else -1.0

    def _substitute(self, vector: np.ndarray, _: Any, out: np.ndarray) -> None:
        if self._is_stale:
            solution, is_solved = _refined(self.matrix.dot, self._solve, vector, *_BY_OLD_FACTOR)
            if is_solved:
                out[:] = solution
                return
            self._refactor(self._shift)
        out[:] = self._solve(vector) if self._least >= 0 else 0.0

    def _check_solved(self, slope: np.ndarray, step: np.ndarray, out: np.ndarray) -> None:
        left, terms = slope + self.matrix @ step, abs(slope) + abs(self.matrix) @ abs(step)
        floor = UNSOLVED_FLOOR * np.sqrt(abs(self.matrix.diagonal() * out[0]))
        passed_over = self.split.weak | self.split.idle
        out[0] = (abs(left) <= UNSOLVED * terms + floor)[passed_over].all()

    def _gershgorin(self, scales: np.ndarray, _: Any, out: np.ndarray) -> None:
        out[0] = (abs(self.matrix) @ (1 / scales) / scales).max()


def _refined(
    product: Product, near_inverse: Product, vector: np.ndarray, steps: int, share: float
) -> tuple[np.ndarray, bool]:
    """Preconditioned conjugate gradients; and whether they left only that share of the energy."""
    solution, left, direction = np.zeros_like(vector), vector.copy(), near_inverse(vector)
    first = energy = (left * direction).sum()
    for _ in range(steps):
        image = product(direction)
        if not (along := (direction * image).sum()) > 0:
            break
        solution += energy / along * direction
        left -= energy / along * image
        correction, before = near_inverse(left), energy
        if (energy := (left * correction).sum()) <= share * first:
            return solution + correction, True
        direction = correction + energy / before * direction
    return solution, False
