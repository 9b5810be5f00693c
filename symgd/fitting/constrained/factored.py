"""A large KKT system, by a sparse factor, whose inertia tells how H curves along the rows."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from symgd.fitting.constrained.triplets import FLAT, Triplets
from symgd.fitting.curvature import ROUNDING, UNDERFLOW
from symgd.solvers.sparse.ldl import SparseFactor

# Added to H and taken from the zero block, so that the factor needs no pivoting. The inertia is
# that of a minimum if H + shift + JᵀJ/(dual shift) is positive definite.
_SHIFTS = (ROUNDING, 1e-10, 1e-8, 1e-6, 1e-4, 1e-2, 1.0, 1e2, 1e4)
_DUAL_SHIFTS = (1e-9, 1e-12)
_OFF_ROWS = 1e-8  # a change of the rows, by a move of length 1, that is more than rounding
_EQUILIBRATIONS = 3
_REFINEMENTS, _REFINED, _GOOD_ENOUGH = 12, 1e-8, 1e-4
_SAMPLED_DIRECTIONS, _INVERSE_ITERATIONS = 3, 40


class Factored:
    """The methods are those of `NullSpace`.

    Attributes
    ----------
    shift : the least that gives the inertia of a minimum.
    """

    def __init__(self, hessian: Triplets, jacobian: Triplets) -> None:
        count, self.size = jacobian.shape
        below = Triplets(jacobian.rows + self.size, *jacobian[1:3], (self.size + count,) * 2)
        whole = hessian.plus(below).plus(below.transposed())
        self.is_primal = np.arange(self.size + count) < self.size
        self.units = _equilibrated(whole, self.is_primal, abs(hessian.values).max(initial=0))
        self.hessian = hessian.scaled(self.units, self.units)
        whole = whole.scaled(self.units, self.units)
        self.matrix = scipy.sparse.csr_array((whole.values, whole[:2]), whole.shape)
        self.shift = next((shift for shift in _SHIFTS if self._is_convex_with(shift)), _SHIFTS[-1])
        self.is_convex = self.shift == _SHIFTS[0]

    def _is_convex_with(self, shift: float) -> bool:
        for dual in _DUAL_SHIFTS:
            self.factor = SparseFactor(self.matrix, np.where(self.is_primal, shift, -dual))
            if self.factor.is_regular and np.count_nonzero(self.factor.pivots > 0) == self.size:
                return True
        return False

    def step(self, slope: np.ndarray, rows: np.ndarray, terms: np.ndarray) -> tuple[Any, Any]:
        """The changes of the point and of the multipliers."""
        right = -self.units * np.append(slope, rows)
        solution = self._refined(right) if self.is_convex else None
        if solution is None:
            solution = self._pivoted(_SHIFTS[0])(right)
        solution *= self.units
        return solution[: self.size], solution[self.size :]

    def _refined(self, right: np.ndarray) -> np.ndarray | None:
        """None if refinement is slow, as the nearly dependent rows of a very fine grid make it."""
        solution, shift = self.factor.solve(right), self.shift * self.is_primal
        for _ in range(_REFINEMENTS):
            correction = self.factor.solve(right - self.matrix @ solution - shift * solution)
            solution += correction
            change, size = (abs(each[: self.size]).max() for each in (correction, solution))
            if not change > _REFINED * size:
                break
        return solution if change <= _GOOD_ENOUGH * size else None

    def _pivoted(self, shift: float) -> Any:
        """What solves the system with next to no dual shift, or gives NaN if it is singular."""
        from scipy.sparse.linalg import splu

        diagonal = scipy.sparse.diags_array(np.where(self.is_primal, shift, -(ROUNDING**1.5)))
        try:
            return splu((self.matrix + diagonal).tocsc()).solve
        except RuntimeError:
            return lambda right: right * np.nan

    @cached_property
    def _exact_inverse(self) -> Any:
        return self._pivoted(self.shift)

    def doubtful(self) -> tuple[np.ndarray, np.ndarray]:
        """A few such directions, from inverse iteration."""
        rng, moves, flat = np.random.default_rng(0), [], []
        for _ in range(_SAMPLED_DIRECTIONS):
            move = rng.standard_normal(len(self.units))
            if self.is_convex and self._curvature(self._weakest(self.factor.solve, move, 2)) > 1:
                break
            move = self._weakest(self._exact_inverse, move, _INVERSE_ITERATIONS)
            if (curvature := self._curvature(move)) > 1:
                break
            moves.append(move * self.units[: self.size])
            flat.append(curvature >= -1)
        return np.reshape(moves, (len(moves), self.size)), np.array(flat, bool)

    def _weakest(self, solve: Any, move: np.ndarray, count: int) -> np.ndarray:
        for _ in range(count):
            move = solve(move * self.is_primal)
            move /= np.linalg.norm(move[: self.size])
        return move[: self.size]

    def _curvature(self, move: np.ndarray) -> float:
        """Along a move of length 1, in units of the most that counts as flat.

        A move off the rows, which is all that there is at a vertex, counts as curving upward.
        """
        off = (self.matrix @ np.append(move, np.zeros(len(self.units) - self.size)))[self.size :]
        if off @ off > _OFF_ROWS**2:
            return np.inf
        terms = abs(move) @ self.hessian.magnitudes().times(abs(move))
        return float(move @ self.hessian.times(move) / (FLAT * terms + ROUNDING / 10))


def _equilibrated(matrix: Triplets, is_primal: np.ndarray, greatest: float) -> np.ndarray:
    """Units that bring H to the size of 1 as a whole, and then each row of the system (Ruiz)."""
    unit = 1 / np.sqrt(greatest) if greatest > UNDERFLOW else 1.0
    units = np.where(is_primal, unit, 1.0)
    sizes = matrix.scaled(np.ones(len(units)), units).row_maxima()
    units /= np.where(is_primal | (sizes < UNDERFLOW), 1, sizes)
    for _ in range(_EQUILIBRATIONS):
        sizes = matrix.scaled(units, units).row_maxima()
        units /= np.sqrt(np.where(sizes > UNDERFLOW, sizes, 1))
    return units
