"""The KKT system [H Jᵀ; J 0] of the active rows: Newton's step, and the curvature along them.

A small one is solved in a basis of J's null space, which copes with dependent rows and flat
directions. A large one has a sparse factor (Nocedal and Wright, Numerical Optimization, 16.2).
"""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from symgd.fitting.constrained.triplets import FLAT, Triplets
from symgd.fitting.curvature import ROUNDING, UNDERFLOW

if TYPE_CHECKING:
    from symgd.fitting.constrained.factored import Factored

MOST_DENSE = 100  # entries for which the null space is the quicker way
_MOST_DENSE_IF_SINGULAR = 400
_DEPENDENT = 1e-11  # the sine of the angle between a row and the span of the others
_SLOPING = 1e-11  # a slope along a flat direction, against the terms that it is the sum of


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
        weak = self.values <= FLAT
        return self.directions.T[weak], self.values[weak] >= -FLAT


System: TypeAlias = "NullSpace | Factored"


def kkt_system(hessian: Triplets, jacobian: Triplets) -> System:
    """The system, in the form that suits its size."""
    size = hessian.shape[0]
    if size > MOST_DENSE:
        from symgd.fitting.constrained.factored import Factored

        factored = Factored(hessian, jacobian)
        if factored.is_convex or size > _MOST_DENSE_IF_SINGULAR:
            return factored
    return NullSpace(hessian, jacobian)
