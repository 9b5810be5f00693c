"""The curvature of an objective at each of a stack of points, as a dense spectrum from LAPACK."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from symgd.fitting.stack import Stack

ROUNDING = 1e-13  # in an entry of a matrix with a unit diagonal: what a long sum can gather
UNDERFLOW = 1e-300  # a diagonal entry that is 0, or has too few digits to scale by
NEGATIVE = 1e-8  # of the greatest eigenvalue: less can come from being a tolerance off the point
WEAK = 1e-6  # an eigenvalue small enough to be no more than the distance from a curved valley
_WELL_CONDITIONED = 1e-6  # a least eigenvalue at which inverting JᵀJ still leaves ten digits
_INVOLVED = 1e-6  # an entry of a unit eigenvector that is more than its error


@dataclass
class Curvature(Stack):
    """Symmetric matrices over the `free` entries, scaled to a unit diagonal to be rid of units.

    An entry that is not free stands apart with the eigenvalue 1, and never moves.

    Attributes
    ----------
    diagonal, scales : the magnitudes of the diagonal, and their roots or else 1.
    values, vectors : the spectrum of the scaled matrix, or a part of it; least first.
    flat : which eigenvalues are no more than rounding.
    """

    free: np.ndarray
    diagonal: np.ndarray
    scales: np.ndarray
    values: np.ndarray
    vectors: np.ndarray
    flat: np.ndarray

    @classmethod
    def of(cls, matrices: np.ndarray, free: np.ndarray) -> "Curvature":
        """The curvature of Hessians. An entry that is not finite, as at a cusp, counts as 0."""
        matrices = np.where(outer(free), _finite(matrices), _diagonal_matrices(~free))
        diagonal = abs(matrices.diagonal(axis1=1, axis2=2))
        scales = np.sqrt(np.where(diagonal > UNDERFLOW, diagonal, 1.0))
        values, vectors = np.linalg.eigh(_finite(matrices / outer(scales)))
        flat = abs(values) <= ROUNDING * free.sum(axis=1, keepdims=True)
        return cls(free, diagonal, scales, values, vectors, flat)

    @property
    def is_ill_conditioned(self) -> np.ndarray:
        """Whether a matrix JᵀJ needs `refine`."""
        return np.asarray(self.values.min(axis=1) <= _WELL_CONDITIONED)

    def refine(self, whitened: Callable[[np.ndarray], np.ndarray]) -> None:
        """Take the spectrum of JᵀJ from the singular values of J, which keep twice the digits.

        `whitened(V)` gives (J V)ᵀ(J V). With V near the inverse of J's factor, that is well
        conditioned and corrects the factor (shifted CholeskyQR, by eigenvectors).
        """
        idle = self.diagonal <= UNDERFLOW
        apart = (~self.free | idle)[..., None]
        values = self.values + ((self.vectors * idle[..., None]) ** 2).sum(axis=1)
        vectors, basis = self.vectors, np.eye(idle.shape[1])
        factor = basis
        for _ in range(2):
            if values.min() > _WELL_CONDITIONED:
                break
            roots = np.sqrt(np.maximum(values, ROUNDING))[:, None, :]
            factor, basis = (vectors * roots).mT @ factor, basis @ (vectors / roots)
            gram = whitened(np.where(apart, 0, basis / self.scales[..., None]))
            values, vectors = np.linalg.eigh(_finite(gram + basis.mT @ (apart * basis)))
        factor = (vectors * np.sqrt(np.maximum(values, 0))[:, None, :]).mT @ factor
        _, singular, rows = np.linalg.svd(factor * ~idle[:, None, :])
        singular, rows = singular[:, ::-1], rows[:, ::-1]
        self.values, self.vectors, self.flat = singular**2, rows.mT, singular <= ROUNDING

    @property
    def rank(self) -> np.ndarray:
        """The number of directions of the free entries that are not flat."""
        return np.asarray(self.free.sum(axis=1) - self.flat.sum(axis=1))

    @property
    def undetermined(self) -> np.ndarray:
        """The entries that a flat direction moves."""
        return np.asarray(((abs(self.vectors) > _INVOLVED) & self.flat[:, None, :]).any(axis=2))

    def norm(self, move: np.ndarray) -> np.ndarray:
        """The length of a move, in the scaled entries."""
        return np.asarray(np.sqrt(((move * self.scales * self.free) ** 2).sum(axis=1)))

    def along(self, move: np.ndarray) -> np.ndarray:
        """moveᵀ H move. The diagonal stands in for what a part of the spectrum leaves out."""
        weights = self.weights(move) ** 2
        known = (weights * np.where(self.flat, 0, self.values)).sum(axis=1)
        if self.values.shape == self.free.shape:
            return np.asarray(known)
        whole = (move**2 * self.diagonal * self.free).sum(axis=1)
        return np.asarray(known + np.maximum(whole - weights.sum(axis=1), 0))

    def direction(self, weights: np.ndarray) -> np.ndarray:
        """A combination of the eigenvectors, as a move of the parameters."""
        return np.where(self.free, (self.vectors @ weights[..., None])[..., 0] / self.scales, 0)

    def weights(self, move: np.ndarray) -> np.ndarray:
        """A move as a combination of the eigenvectors."""
        return self._projected(move * self.scales)

    def components(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient's slope along each eigenvector."""
        return self._projected(gradient / self.scales)

    def _projected(self, scaled: np.ndarray) -> np.ndarray:
        return np.asarray((np.where(self.free, scaled, 0)[:, None, :] @ self.vectors)[:, 0])

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """H⁺g, which leaves the flat directions alone."""
        values = np.where(self.flat, np.inf, self.values)
        return self.direction(self.components(gradient) / values)

    def solve_absolute(self, gradient: np.ndarray) -> np.ndarray:
        """|H|⁻¹g, which is long if g has any part along a flat direction."""
        values = np.maximum(abs(self.values), ROUNDING)
        return self.direction(self.components(gradient) / values)

    def weak_part(self, move: np.ndarray) -> np.ndarray:
        """The projection of a move on the flat directions, or if there are none on the weak."""
        chosen = np.where(self.flat.any(axis=1, keepdims=True), self.flat, abs(self.values) <= WEAK)
        return self.direction(self.weights(move) * chosen)

    def inverse_root(self) -> np.ndarray:
        """R with R Rᵀ = H⁺, and rows of zeros for the entries that are not free."""
        roots = np.sqrt(np.where(self.flat, np.inf, self.values))[:, None, :]
        return np.asarray(self.vectors / roots * (self.free / self.scales)[..., None])


def outer(vectors: np.ndarray) -> np.ndarray:
    """Each vector's outer product with itself."""
    return np.asarray(vectors[..., :, None] * vectors[..., None, :])


def _diagonal_matrices(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors[..., None] & np.eye(vectors.shape[1], dtype=bool))


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0.0)
