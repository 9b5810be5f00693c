"""The marginal loss and its derivatives at one point. `compiler/laplace.py` has the algebra."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from symgd.runtime.evaluator import Evaluator
from symgd.solvers.laplace.columns import ByColumns
from symgd.solvers.laplace.inverse import inverse_change
from symgd.solvers.laplace.newton import Expansion
from symgd.solvers.laplace.pattern import Pattern
from symgd.solvers.sparse.ldl import SparseFactor


class Laplace:
    """The parameters `x`, with their most likely standard effects `z`.

    The factor is good until the next search on the same pattern.

    Attributes
    ----------
    inverse : the entries of H⁻¹ on the pattern, which is the covariance of z given the data.
    tangents : dz/dx, with a row for each parameter, once the Hessian has been found.
    """

    def __init__(
        self,
        kernels: Evaluator | ByColumns,
        pattern: Pattern,
        x: np.ndarray,
        found: Expansion,
        factor: SparseFactor,
    ) -> None:
        self.kernels, self.pattern, self.factor = kernels, pattern, factor
        self.x, self.z, self.entries = x.copy(), found.z, found.entries
        self.inverse = pattern.triangle.inverse(factor)
        self.tangents: np.ndarray | None = None
        self._effects = slice(len(x), len(x) + pattern.size)
        self._point = np.concatenate([x, self.z, self.inverse, np.zeros(pattern.size)])
        slope = kernels.run("gradient", self._point)[1:][self._effects] + self.z
        self._point[-pattern.size :] = multipliers = factor.solve(slope)
        # The last term makes up for what the search has left undone.
        self.loss = found.losses.sum() + factor.logdet() / 2 - multipliers @ found.slope

    @cached_property
    def gradient(self) -> np.ndarray:
        """The gradient."""
        return self.kernels.run("gradient", self._point)[1 : 1 + len(self.x)]

    def _padded(self, *parts: np.ndarray) -> np.ndarray:
        """A direction in θ, z, S and λ, of which the last parts are 0 unless given."""
        direction = np.zeros(len(self._point))
        np.concatenate(parts, out=direction[: sum(map(len, parts))])
        return direction

    def tangent(self, v: np.ndarray) -> np.ndarray:
        """How z moves as the parameters move along v."""
        return -self.factor.solve(self.kernels.run("coupling", self._point, self._padded(v)))

    def _bend(self, v: np.ndarray, dz: np.ndarray, *rest: np.ndarray) -> list[np.ndarray]:
        """The changes of Ψ's gradient in θ, in z and in S."""
        out = self.kernels.run("hvp", self._point, self._padded(v, dz, *rest))
        out[self._effects] += dz
        return np.split(out, [self._effects.start, self._effects.stop])

    @cached_property
    def _along_entries(self) -> Callable[[np.ndarray], np.ndarray]:
        return inverse_change(self.pattern, self.entries, self.factor)

    def _inverse_change(self, in_inverse: np.ndarray) -> np.ndarray:
        """That of S. Ψ's gradient in S is H, with half of its diagonal."""
        change = in_inverse.copy()
        change[: self.pattern.size] *= 2
        return self._along_entries(change) if change.any() else change

    def hvp(self, v: np.ndarray) -> np.ndarray:
        """The Hessian times v: the gradient's change as z, then S, then λ follow the move."""
        moves = [v, self.tangent(v)]
        moves.append(self._inverse_change(self._bend(*moves)[2]))
        moves.append(self.factor.solve(self._bend(*moves)[1]))
        return self._bend(*moves)[0]

    def hessian(self) -> np.ndarray:
        """The Hessian, from two passes over the rows for each parameter."""
        size = len(self.x)
        units, hessian = np.eye(size), np.zeros((size, size))
        self.tangents = tangents = np.array([self.tangent(unit) for unit in units])
        changes = np.empty((size, len(self.entries)))
        for k, (unit, dz) in enumerate(zip(units, tangents, strict=True)):
            in_x, in_z, changes[k] = self._bend(unit, dz)
            traces = changes[: k + 1] @ self._inverse_change(changes[k])
            hessian[k, : k + 1] = in_x[: k + 1] + tangents[: k + 1] @ in_z + traces
        return np.asarray(hessian + np.tril(hessian, -1).T)

    def shares(self, v: np.ndarray) -> np.ndarray:
        """A number for each effect, whose sum over a group is the slope of its loss along v."""
        return self.kernels.run("shares", self._point, self._padded(v))
