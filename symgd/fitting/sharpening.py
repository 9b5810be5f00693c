"""Recover the least eigenvalues of Hessians, which rounding in their entries has blurred.

A product H v cancels within each row of the data before it squares, so along a weak direction it
keeps twice the digits that the matrix has. No solve with the matrix can give them back.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from symgd.fitting.curvature import ROUNDING, Curvature
from symgd.fitting.stack import Stack

_WEAK = (1e-6, 1e-12, 1e-18)  # each round finds the eigenvalues under one of these, to 1e-13 of it
_PROBE = 1e-8  # of the loss: its rise over the move across which a curvature must hold
_STEADY = 1e-2  # the share by which it may change there
_LEAST_MOVE = 1e-12  # of the point, so that even an exact fit is probed elsewhere
_MULTIPLES = (0.7071, -1.3183)  # of a direction: each rounds in its own way
_MOST_UNSCREENED = 8  # flat directions; if more are flat together, they are not measured singly

Product = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # of x, problems and v


@dataclass
class Weak(Stack):
    """Curvatures, with the points that they belong to."""

    curvature: Curvature
    x: np.ndarray
    problem: np.ndarray
    loss: np.ndarray

    @np.errstate(all="ignore")
    def sharpen(self, product: Product) -> None:
        """Correct the weak part of each spectrum, and unmark what only seemed flat."""
        wanted = abs(self.curvature.values[:, 0]) <= _WEAK[0]
        crowded = wanted & (self.curvature.flat.sum(axis=1) > _MOST_UNSCREENED)
        for part in self.parts(crowded):
            wanted[crowded] = part.is_curved(product, part.curvature.flat * 1.0)
        for part in self.parts(wanted):
            for threshold in _WEAK:
                counts = (part.curvature.values <= threshold).sum(axis=1)
                for count in set(counts.tolist()) - {0}:
                    for alike in part.parts(counts == count):
                        alike._measure(product, count)
            part._unmark(product)

    def _times(self, product: Product, x: np.ndarray, scaled: np.ndarray) -> np.ndarray:
        """The scaled Hessians at x, times a vector each."""
        free, scales = self.curvature.free, self.curvature.scales
        return np.where(free, product(x, self.problem, free * scaled / scales) / scales, 0)

    def _measure(self, product: Product, count: int) -> None:
        """Rayleigh and Ritz's method on the first eigenvectors, made conjugate to the others."""
        values, vectors = self.curvature.values, self.curvature.vectors
        weak, strong = vectors[..., :count], vectors[..., count:]
        columns = [self._times(product, self.x, weak[..., k]) for k in range(count)]
        images = np.stack(columns, axis=2)
        coupling = strong.mT @ images
        shares = coupling / values[:, count:, None]
        gram = weak.mT @ images - coupling.mT @ shares
        known = np.isfinite(gram).all(axis=(1, 2))
        values[known, :count], turn = np.linalg.eigh((gram + gram.mT)[known] / 2)
        weak[known] = (weak - strong @ shares)[known] @ turn

    def _unmark(self, product: Product) -> None:
        flat, values = self.curvature.flat, self.curvature.values
        for k in np.flatnonzero(flat.any(axis=0)).tolist():
            suspect = flat[:, k] & (values[:, k] > ROUNDING**2)
            for part in self.parts(suspect):
                part.curvature.flat[:, k] = ~part.is_curved(product, np.eye(1, flat.shape[1], k))

    def is_curved(self, product: Product, weights: np.ndarray) -> np.ndarray:
        """Whether the curvature along a sum of eigenvectors holds over a short move each way.

        Rounding does not, and nor does the distance from a curved valley or a vanishing tail.
        """
        scaled, scales = (
            (self.curvature.vectors @ weights[..., None])[..., 0],
            self.curvature.scales,
        )

        def along(x: np.ndarray, multiple: float) -> np.ndarray:
            return np.asarray(
                (self._times(product, x, multiple * scaled) * scaled).sum(1) / multiple
            )

        here = along(self.x, 1.0)
        curved = here > ROUNDING**2
        least = _LEAST_MOVE * abs(self.x * scales * scaled).sum(axis=1)
        length = np.where(curved, np.maximum(np.sqrt(_PROBE * abs(self.loss) / here), least), 0)
        move = length[:, None] * self.curvature.free * scaled / scales
        for multiple in _MULTIPLES:
            curved &= abs(along(self.x + multiple * move, multiple) - here) < _STEADY * here
        return np.asarray(curved)
