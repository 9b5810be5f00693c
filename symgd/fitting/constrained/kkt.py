"""The KKT system [H Jᵀ; J 0] of the active rows: Newton's step, and the curvature along them.

A small one is solved in a basis of J's null space, which copes with dependent rows and flat
directions. A large one has a sparse factor (Nocedal and Wright, Numerical Optimization, 16.2).
"""

from typing import Any

import numpy as np

from symgd.fitting.constrained.triplets import Triplets
from symgd.fitting.curvature import ROUNDING, UNDERFLOW

MOST_DENSE = 100  # entries for which the null space is the quicker way
_MOST_DENSE_IF_SINGULAR = 400
_DEPENDENT = 1e-11  # the sine of the angle between a row and the span of the others
_FLAT = 1e-11  # an eigenvalue, against the terms that it is the sum of
_SLOPING = 1e-11  # a slope along a flat direction, likewise
# Added to H and taken from the zero block, so that the factor needs no pivoting.
_SHIFTS, _DUAL_SHIFT = (1e-12, 1e-8, 1e-6, 1e-4, 1e-2, 1.0, 1e2, 1e4), 1e-9
_REFINEMENTS, _REFINED, _GOOD_ENOUGH = 30, 1e-10, 1e-4
_SAMPLED_DIRECTIONS = 3


def units_of(diagonal: np.ndarray, jacobian: Triplets) -> np.ndarray:
    """Units in which the Hessian's diagonal is 1. An entry without one goes by its rows."""
    known = diagonal > UNDERFLOW
    units = np.where(known, 1 / np.sqrt(np.where(known, diagonal, 1)), 0)
    if known.all():
        return units
    rows = _inverse(jacobian.scaled(np.ones(jacobian.shape[0]), units).row_maxima())
    by_rows = jacobian.scaled(rows, np.ones(len(units))).transposed().row_maxima()
    return np.where(known, units, _inverse(by_rows))


def _inverse(sizes: np.ndarray) -> np.ndarray:
    return np.asarray(1 / np.where(sizes > UNDERFLOW, sizes, 1))


class Tangent:
    """The moves that leave the rows as they are, by elimination of the `basic` entries.

    Attributes
    ----------
    independent : the rows that the others follow from.
    basis : a column for each entry that is not basic.
    """

    def __init__(self, jacobian: Triplets, units: np.ndarray) -> None:
        import scipy.linalg

        matrix, size = jacobian.dense(), len(units)
        self.independent, self.units = _independent_rows(matrix), units
        scaled, rank = matrix[self.independent] * units, len(self.independent)
        self.row_scales = _inverse(abs(scaled).max(axis=1, initial=0))
        self.q, triangle, order = np.eye(0), np.zeros((0, size)), np.arange(size)
        if rank:
            scaled *= self.row_scales[:, None]
            self.q, triangle, order = scipy.linalg.qr(scaled, mode="economic", pivoting=True)
        self.basic, self.r = order[:rank], triangle[:, :rank]
        self.r[np.diag_indices(rank)] += UNDERFLOW * (self.r.diagonal() == 0)
        basis = np.zeros((size, size - rank))
        basis[order[rank:]], basis[self.basic] = (
            np.eye(size - rank),
            -self._over(triangle[:, rank:]),
        )
        self.basis = np.where(abs(basis) > ROUNDING / 100, basis, 0) * units[:, None]

    def _over(self, right: np.ndarray, trans: int = 0) -> np.ndarray:
        import scipy.linalg

        if not right.size:
            return right
        return np.asarray(scipy.linalg.solve_triangular(self.r, right, trans, check_finite=False))

    def restoring(self, rows: np.ndarray) -> np.ndarray:
        """The move of the basic entries that brings the linearised rows to 0."""
        move = np.zeros(len(self.units))
        move[self.basic] = -self._over(self.q.T @ (self.row_scales * rows[self.independent]))
        return np.asarray(move * self.units)

    def balancing(self, slope: np.ndarray, count: int) -> np.ndarray:
        """The multipliers, of so many rows, that cancel a slope in the basic entries."""
        multipliers, basic = np.zeros(count), (slope * self.units)[self.basic]
        multipliers[self.independent] = -self.row_scales * (self.q @ self._over(basic, trans=1))
        return multipliers


def _independent_rows(matrix: np.ndarray) -> np.ndarray:
    import scipy.linalg

    if not matrix.size:
        return np.zeros(0, int)
    for axis in (1, 0, 1):  # to be rid of units
        matrix = matrix * _inverse(abs(matrix).max(axis=axis, keepdims=True))
    triangle, order = scipy.linalg.qr(matrix.T, mode="r", pivoting=True)
    return np.asarray(order[: np.count_nonzero(abs(triangle.diagonal()) > _DEPENDENT)])


class NullSpace:
    """The system, by the spectrum of the reduced Hessian."""

    def __init__(self, hessian: Triplets, jacobian: Triplets) -> None:
        self.hessian, magnitudes = hessian.dense(), hessian.magnitudes().dense()
        self.tangent = Tangent(jacobian, units_of(magnitudes.diagonal(), jacobian))
        basis = self.tangent.basis
        basis = basis * np.sqrt(_inverse((abs(basis) * (magnitudes @ abs(basis))).sum(axis=0)))
        reduced = np.nan_to_num(basis.T @ self.hessian @ basis, posinf=0, neginf=0)
        self.values, vectors = np.linalg.eigh(reduced)
        self.directions = basis @ vectors

    def step(self, slope: np.ndarray, rows: np.ndarray, terms: np.ndarray) -> tuple[Any, Any]:
        """The changes of the point and of the multipliers. `terms` is what the slope sums.

        The step is very long down a flat direction that slopes, and leaves any other alone.
        """
        move = self.tangent.restoring(rows)
        slopes = (slope + self.hessian @ move) @ self.directions
        sloping = abs(slopes) > _SLOPING * (terms @ abs(self.directions))
        is_lost = abs(self.values) <= ROUNDING * len(self.values)
        values = np.where(is_lost, np.where(sloping, ROUNDING, np.inf), self.values)
        move -= self.directions @ (slopes / values)
        return move, self.tangent.balancing(slope + self.hessian @ move, len(rows))

    def doubtful(self) -> tuple[np.ndarray, np.ndarray]:
        """The directions that do not curve upward, as rows; and which of them are flat."""
        weak = self.values <= _FLAT
        return self.directions.T[weak], self.values[weak] >= -_FLAT


class Factored:
    """The system, by a factor with the least shift of H that gives it the inertia of a minimum."""

    def __init__(self, hessian: Triplets, jacobian: Triplets) -> None:
        import scipy.sparse

        from symgd.solvers.sparse.ldl import SparseFactor

        (count, size), self.size = jacobian.shape, jacobian.shape[1]
        units = units_of(hessian.magnitudes().diagonal(), jacobian)
        rows = _inverse(jacobian.scaled(np.ones(count), units).row_maxima())
        below = Triplets(jacobian.rows + size, *jacobian[1:3], (size + count, size + count))
        self.units, self.hessian = np.append(units, rows), hessian.scaled(units, units)
        whole = hessian.plus(below).plus(below.transposed()).scaled(self.units, self.units)
        self.matrix = scipy.sparse.csr_array((whole.values, whole[:2]), whole.shape)
        self.is_primal = np.arange(size + count) < size
        for self.shift in _SHIFTS:
            self.factor = SparseFactor(
                self.matrix, np.where(self.is_primal, self.shift, -_DUAL_SHIFT)
            )
            if self.factor.is_regular and np.count_nonzero(self.factor.pivots > 0) == size:
                break

    def step(self, slope: np.ndarray, rows: np.ndarray, terms: np.ndarray) -> tuple[Any, Any]:
        """As `NullSpace.step`, by iterative refinement."""
        right = -self.units * np.append(slope, rows)
        solution, shift = self.factor.solve(right), self.shift * self.is_primal
        for _ in range(_REFINEMENTS):
            correction = self.factor.solve(right - self.matrix @ solution - shift * solution)
            solution += correction
            change, size = (abs(each[: self.size]).max() for each in (correction, solution))
            if not change > _REFINED * size:
                break
        if change > _GOOD_ENOUGH * size:
            solution = self._pivoted(right, shift)
        solution *= self.units
        return solution[: self.size], solution[self.size :]

    def _pivoted(self, right: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Refinement is slow where the rows are nearly dependent, as on a very fine grid."""
        import scipy.sparse.linalg

        diagonal = scipy.sparse.diags_array(np.where(self.is_primal, shift, -ROUNDING / 100))
        try:
            return np.asarray(
                scipy.sparse.linalg.splu((self.matrix + diagonal).tocsc()).solve(right)
            )
        except RuntimeError:  # it is singular
            return np.full(len(right), np.nan)

    def doubtful(self) -> tuple[np.ndarray, np.ndarray]:
        """As `NullSpace.doubtful`, for a few directions from inverse iteration."""
        rng, found = np.random.default_rng(0), []
        for _ in range(_SAMPLED_DIRECTIONS):
            move = rng.standard_normal(len(self.units))
            for _ in range(2 if self.shift == _SHIFTS[0] else _REFINEMENTS):
                move = self.factor.solve(move * self.is_primal)
                move /= np.linalg.norm(move[: self.size])
            move = move[: self.size]
            value = move @ self.hessian.times(move)
            off_rows = np.linalg.norm(
                (self.matrix @ np.append(move, 0 * self.units[self.size :]))[self.size :]
            )
            if self.shift == _SHIFTS[0] and value + off_rows**2 / _DUAL_SHIFT > _FLAT:
                break
            found.append((move * self.units[: self.size], abs(value) <= _FLAT))
        directions = np.array([move for move, _ in found]).reshape(len(found), self.size)
        return directions, np.array([is_flat for _, is_flat in found], bool)


def kkt_system(hessian: Triplets, jacobian: Triplets) -> NullSpace | Factored:
    """The system, in the form that suits its size."""
    size = hessian.shape[0]
    if size > MOST_DENSE:
        factored = Factored(hessian, jacobian)
        if factored.shift == _SHIFTS[0] or size > _MOST_DENSE_IF_SINGULAR:
            return factored
    return NullSpace(hessian, jacobian)
