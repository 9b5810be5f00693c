"""A sparse factor that knows what its matrix leaves undetermined, or all but so.

The variables that make the matrix nearly singular are set apart, and the rest are factored. Each of
the former has a direction in which the rest adapt to it. The curvature among those directions is
measured by products, which keep twice the digits that the matrix has.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from symgd.solvers.sparse.ldl import SparseFactor

UNDERFLOW = 1e-300  # a diagonal entry that is 0, or has too few digits to scale by
# Scaled eigenvalues at which a factor still gives a few digits; and about six, or else four.
LEAST_FOR_STEPS, _LEAST_FOR_ERRORS = 1e-12, (1e-9, 1e-11)
_MOST_ROUNDS = 12  # of setting variables apart; two or three are usual
_MOST_UNSCREENED, _SAMPLES = 8, 2  # directions; more are first tried in a few random sums
_MOST_DIRECTIONS, _MOST_ENTRIES = 1000, 2**24  # that are kept singly: 128 MB
# In scaled entries, an eigenvalue is rounding under the first plus the second * √(the greatest).
_NO_CURVATURE, _BESIDE_CURVATURE = 1e-24, 1e-14
_INVOLVED = 1e-7  # of a direction's greatest entry: more than its error

Product = Callable[[np.ndarray], np.ndarray]


class SplitFactor:
    """A symmetric matrix over its free variables. `update` makes it, and fills these in.

    Attributes
    ----------
    sparse : the factor of the variables that are not held, idle or weak.
    idle, weak : the free variables whose row is 0, and those that were set apart.
    scales : the roots of the diagonal, or else 1.
    directions, values, flat : columns, orthonormal once scaled; the curvature along each; and
        whether that is no more than rounding. Many flat directions are represented by a few.
    """

    def __init__(self) -> None:
        self._sparse: SparseFactor | None = None
        self.weak, self._is_crowded = np.zeros(1, bool), False

    @property
    def sparse(self) -> SparseFactor:
        """The last factor that was made."""
        assert self._sparse is not None
        return self._sparse

    def shifted(self, matrix: Any, shift: np.ndarray) -> SparseFactor:
        """A plain factor in this one's place, which reuses its analysis of the pattern."""
        old = self._sparse
        self._sparse = SparseFactor(matrix, shift) if old is None else old.update(matrix, shift)
        return self._sparse

    @np.errstate(all="ignore")
    def update(self, matrix: Any, free: np.ndarray, product: Product, least: float) -> bool:
        """Factor so that no scaled eigenvalue under `least` is left in the sparse part.

        Returns False if there is negative curvature beyond that.
        """
        diagonal = matrix.diagonal()
        self.idle = free & (abs(diagonal) <= UNDERFLOW)
        self.scales = np.sqrt(np.where(diagonal > UNDERFLOW, diagonal, 1.0))
        self._active = active = free & ~self.idle
        if (diagonal[active] < 0).any() or (
            self.idle.any() and (abs(matrix) @ free)[self.idle].max() > UNDERFLOW
        ):
            return False
        # A gauge stays the same from one point to the next.
        self.weak = self.weak & active & (not self._is_crowded)
        if not self._is_sound(matrix, least):
            self.weak = np.zeros_like(active)
            if not self._factor(matrix, least).is_definite or not self._set_apart(matrix, least):
                return False
        self._measure(matrix, product)
        return bool((self.values >= -least).all())

    def resolve(self, matrix: Any, free: np.ndarray, product: Product) -> bool:
        """As `update`, for an inverse with enough digits to give standard errors."""
        for least in _LEAST_FOR_ERRORS:
            if not self.update(matrix, free, product, least):
                return False
            if self.is_resolved:
                break
        return True

    def _factor(self, matrix: Any, shift: float) -> SparseFactor:
        return self.shifted(matrix, np.where(self.kept, shift * self.scales**2, np.inf))

    def _is_sound(self, matrix: Any, least: float) -> bool:
        """Whether a step of inverse iteration shows no eigenvalue under `least`."""
        if not (self._factor(matrix, 0.0).relative_pivots > least).all():
            return False
        start = np.random.default_rng(0).uniform(-1, 1, len(self.scales))
        image = self.sparse.solve(start * self.scales) * self.scales
        return bool((start * image).sum() >= least * (image * image).sum())

    def _set_apart(self, matrix: Any, least: float) -> bool:
        """Shifted down, there is a negative pivot for each eigenvalue under the shift."""
        for _ in range(_MOST_ROUNDS):
            pivots = self._factor(matrix, -least).pivots
            if (pivots > 0).all():
                return self._factor(matrix, 0.0).is_definite
            self.weak |= pivots < 0
        return False

    def _measure(self, matrix: Any, product: Product) -> None:
        """Of many weak variables, those that random sums show to be flat stay in such sums."""
        size, single = len(self.scales), self.weak
        starts, self._is_crowded = np.zeros((size, 0)), False
        if self.weak.sum() > _MOST_UNSCREENED:
            rng, shape = np.random.default_rng(0), (size, _SAMPLES)
            sums = rng.uniform(1, 2, shape) * rng.choice([-1, 1], shape) * self.weak[:, None]
            single = self._measure_from(sums, matrix, product)
            self._is_crowded = single.sum() > min(_MOST_DIRECTIONS, _MOST_ENTRIES // size)
            if self._is_crowded or self.flat.all():
                return
            starts = sums * ~single[:, None]
            if (self.weak & ~single).sum() > _SAMPLES:
                self._measure_from(starts, matrix, product)
                self._is_crowded = not self.flat.all()
            else:
                starts, single = starts[:, :0], self.weak
        if not self._is_crowded:
            units = np.arange(size)[:, None] == np.flatnonzero(single)
            self._measure_from(np.hstack([starts, units]), matrix, product)

    def _measure_from(self, starts: np.ndarray, matrix: Any, product: Product) -> np.ndarray:
        """Rayleigh and Ritz's method, on moves of the weak variables to which the rest adapt.

        Returns the weak variables on which some move leaves a force.
        """
        self.directions, self.values, self.flat = starts, np.zeros(0), np.zeros(0, bool)
        if not starts.size:
            return self.weak
        scales, active = self.scales[:, None], self._active[:, None]
        moves = starts / scales - self.sparse.solve(matrix @ (starts / scales))
        moves = np.linalg.qr(moves * scales)[0] / scales * active
        for _ in range(2):  # each round takes out what the matrix's rounding left in them
            images = np.transpose([product(move) for move in moves.T.copy()])
            images = np.nan_to_num(images, posinf=0, neginf=0) * active
            moves -= (corrections := self.sparse.solve(images))
        gram = moves.T @ images
        self.values, turn = np.linalg.eigh((gram + gram.T) / 2)
        self.directions = moves @ turn
        rounding = _NO_CURVATURE + _BESIDE_CURVATURE * np.sqrt(abs(self.values).max())
        self.flat = self.values <= rounding
        forces = abs(images - matrix @ corrections).max(axis=1)
        return np.asarray(self.weak & (forces > _NO_CURVATURE * abs(moves * scales**2).max(axis=1)))

    @property
    def kept(self) -> np.ndarray:
        """The variables of the sparse part."""
        return np.asarray(self._active & ~self.weak)

    @property
    def weak_root(self) -> np.ndarray:
        """U, where the inverse is that of the sparse part plus U Uᵀ."""
        kept = ~self.flat & (not self._is_crowded)
        return np.asarray(self.directions[:, kept] / np.sqrt(self.values[kept]))

    @property
    def is_resolved(self) -> bool:
        """Whether every direction is either known to be flat or has its curvature measured."""
        return not self._is_crowded or bool(self.flat.all())

    @property
    def rank(self) -> int:
        """The number of directions that are not flat."""
        return int(self.kept.sum()) + self.weak_root.shape[1]

    @property
    def undetermined(self) -> np.ndarray:
        """The variables that a flat direction moves."""
        moves = abs(self.directions[:, self.flat]) * self.scales[:, None]
        moved = (moves > _INVOLVED * moves.max(axis=0, initial=0)).any(axis=1)
        return np.asarray(moved | self.idle)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """A solution, in which flat directions count for nothing."""
        root = self.weak_root
        return np.asarray(self.sparse.solve(vector) + root @ (vector @ root))

    def inverse_diagonal(self) -> np.ndarray:
        """The diagonal of an inverse. It is the only one for variables that are determined."""
        return np.asarray(self.sparse.inverse_diagonal() + (self.weak_root**2).sum(axis=1))
