"""The part of a Hessian's spectrum that a verdict needs, from products alone (Lanczos's method)."""

from collections.abc import Callable

import numpy as np

from symgd.fitting.curvature import NEGATIVE, ROUNDING, UNDERFLOW, Curvature

_MOST_STEPS, _LEAST_STEPS, _BASIS_ENTRIES = 400, 40, 2**24  # the basis takes 128 MB at most
_SLOPE_STEPS = 20  # from the gradient; they add the strong directions to Newton's step
_INVERSE_STEPS = 10  # with an inverse, from each of those two vectors
_CHECK_EVERY = 5
_EXHAUSTED = 1e-11  # of a vector: what is left of it outside the basis is rounding
_RESOLVED = 1e-9  # the residual of a flat direction that is known as well as a probe needs
_OVERLOOKED = 1e-3  # the chance that the random vector is too near a right angle to a direction

Product = Callable[[np.ndarray], np.ndarray]


def krylov_curvature(
    product: Product,
    diagonal: np.ndarray,
    free: np.ndarray,
    slope: np.ndarray,
    way: np.ndarray,
    inverse: Product | None,
) -> Curvature:
    """A stack of one, on a subspace that holds Newton's step and the least curvature.

    Of several flat directions it holds one, much like the `way` that the search has come. An
    `inverse` of the scaled matrix, suitably shifted, finds the least curvature in a few steps.
    """
    diagonal = np.where(free, abs(diagonal), 1.0)
    scales = np.sqrt(np.where(diagonal > UNDERFLOW, diagonal, 1.0))
    space = _Subspace(lambda v: np.where(free, product(v / scales) / scales, 0), len(free))
    random = np.random.default_rng(0).standard_normal(len(free)) * free
    # An entry whose whole row is 0 is known to be flat, and would only hide the other directions.
    moving = diagonal > UNDERFLOW
    if not moving.all():
        moving |= (space.product(random) != 0) | (slope != 0)
    first = _unit(random * moving) + _unit(way * scales * free * moving) / 2
    if inverse is None:
        space.extend(first, space.room, until_known=True)
        space.extend(slope / scales, _SLOPE_STEPS)
    else:
        for vector in (first, slope / scales):
            space.extend(vector, _INVERSE_STEPS, onward=lambda v: inverse(v) * moving)
    values, vectors = space.spectrum()
    flat = abs(values) <= ROUNDING * len(values)
    return Curvature(*(part[None] for part in (free, diagonal, scales, values, vectors, flat)))


class _Subspace:
    """An orthonormal basis, and the lower triangle of a symmetric matrix in that basis."""

    def __init__(self, product: Product, size: int) -> None:
        self.product, self.count = product, 0
        self.room = min(_MOST_STEPS, max(_BASIS_ENTRIES // size, _LEAST_STEPS))
        self.basis = np.empty((self.room + _SLOPE_STEPS, size))
        self.matrix = np.zeros((len(self.basis), len(self.basis)))

    def extend(
        self,
        vector: np.ndarray,
        steps: int,
        until_known: bool = False,
        onward: Product | None = None,
    ) -> None:
        """Add the Krylov space of a vector: under the matrix, or under `onward`."""
        for step in range(steps):
            basis, whole = self.basis[: self.count], np.linalg.norm(vector)
            for _ in range(2):  # the second pass takes out the rounding of the first
                vector = vector - (basis @ vector) @ basis
            rest = float(np.linalg.norm(vector))
            due = until_known and step > 0 and step % _CHECK_EVERY == 0
            if not rest > _EXHAUSTED * whole or (due and self._is_known(rest)):
                return
            self.basis[self.count], self.count = vector / rest, self.count + 1
            vector = np.nan_to_num(self.product(vector / rest), posinf=0, neginf=0)
            self.matrix[self.count - 1, : self.count] = self.basis[: self.count] @ vector
            vector = vector if onward is None else onward(self.basis[self.count - 1])

    def _is_known(self, rest: float) -> bool:
        """Whether the sign of the least eigenvalue is settled.

        Conjugate gradients cannot reduce a residual's part along a direction without positive
        curvature. So there is none, if they leave less than a random vector has along any.
        """
        values, vectors = np.linalg.eigh(self.matrix[: self.count, : self.count])
        if values[0] <= _RESOLVED:
            negative = values[0] < -NEGATIVE * abs(values).max()
            return bool(negative or rest * abs(vectors[-1, 0]) <= _RESOLVED)
        residual = rest * abs(vectors[-1] @ (vectors[0] / values))
        return bool(residual <= _OVERLOOKED / np.sqrt(self.basis.shape[1]))

    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """Ritz's values and vectors. An empty space has one flat vector, of zeros."""
        if not self.count:
            return np.zeros(1), np.zeros((self.basis.shape[1], 1))
        values, vectors = np.linalg.eigh(self.matrix[: self.count, : self.count])
        return values, self.basis[: self.count].T @ vectors


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (float(np.linalg.norm(vector)) or 1.0)
