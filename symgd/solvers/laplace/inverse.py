"""The derivative of the selected inverse S of H, as H moves along A: the entries of -S A S."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from symgd.solvers.laplace.pattern import Pattern
from symgd.solvers.sparse.ldl import SparseFactor

_VANISHING = 2.0**-100  # a step whose square is lost in rounding, and yet cannot underflow
_LEAST_WORK = 10**5  # multiplications of a factor, under which SciPy's overhead would exceed them
_DENSE_SPEED = 30  # how many times faster than a sparse factor dense products are
_MOST_DENSE = 2**25  # entries of a matrix with a row for each effect: 270 MB


def inverse_change(
    pattern: Pattern, entries: np.ndarray, factor: SparseFactor
) -> Callable[[np.ndarray], np.ndarray]:
    """The map from the entries of A to those of the derivative, by the cheaper of two ways."""
    rest = np.count_nonzero(~pattern.leading)
    is_filled = factor.work >= max(_LEAST_WORK, rest**3 / _DENSE_SPEED)
    if is_filled and 0 < rest * pattern.size <= _MOST_DENSE:
        return _Schur(pattern, entries).change
    return partial(_by_doubling, pattern, entries)


def _by_doubling(pattern: Pattern, entries: np.ndarray, change: np.ndarray) -> np.ndarray:
    """The inverse of [[H, εA], [εA, H]] has ε times the derivative in its corner.

    As with a complex step, nothing cancels, so ε can be too small to leave an error.
    """
    step, doubled = _VANISHING / abs(change).max(), pattern.doubled
    parts = [entries, entries, step * change, step * change[pattern.size :]]
    inverse = doubled.inverse(doubled.factor(np.concatenate(parts)))
    return np.asarray(inverse[2 * len(entries) : 3 * len(entries)] / step)


class _Schur:
    """For crossed effects: eliminate the leading ones, and invert what is left as a dense matrix.

    Then S = P + T Σ Tᵀ. P inverts the leading block, the sparse T = (I - P H)[:, rest] has unit
    rows for the rest, and Σ inverts Tᵀ H T.
    """

    def __init__(self, pattern: Pattern, entries: np.ndarray) -> None:
        self.pattern, (rest,) = pattern, np.nonzero(~pattern.leading)
        rows, columns, leading = pattern.rows, pattern.columns, pattern.leading
        self.is_leading = leading[rows] & leading[columns]
        block = self._matrix(entries, self.is_leading)
        self.p = SparseFactor(block, np.where(leading, 0, np.inf)).selected_inverse()
        whole = self._matrix(entries)
        self.t = (
            scipy.sparse.eye_array(pattern.size, format="csr")[:, rest] - self.p @ whole[:, rest]
        )
        self.sigma = np.linalg.inv((self.t.T @ (whole @ self.t)).toarray())
        self.spread = self.t @ self.sigma
        # Any other entry has an effect among the rest, which picks a column of T Σ.
        other, own = np.where(leading[columns], [columns, rows], [rows, columns])
        self.places = other, np.searchsorted(rest, own).clip(max=len(rest) - 1)

    def _matrix(self, entries: np.ndarray, chosen: Any = slice(None)) -> Any:
        rows, columns, values = (
            a[chosen] for a in (self.pattern.rows, self.pattern.columns, entries)
        )
        below = rows != columns
        at = np.append(rows, columns[below]), np.append(columns, rows[below])
        return scipy.sparse.csr_array(
            (np.append(values, values[below]), at), (self.pattern.size,) * 2
        )

    def change(self, entries: np.ndarray) -> np.ndarray:
        a = self._matrix(entries)
        moved = a @ self.t
        t_change = -(self.p @ moved)
        sigma_change = -self.sigma @ (self.t.T @ moved).toarray() @ self.sigma
        spread_change = t_change @ self.sigma + self.t @ sigma_change
        change = spread_change[self.places]
        if self.is_leading.any():
            i, j = self.pattern.rows[self.is_leading], self.pattern.columns[self.is_leading]
            products = self.t[j].multiply(spread_change[i]) + t_change[j].multiply(self.spread[i])
            change[self.is_leading] = products.sum(axis=1) - (self.p @ a @ self.p)[i, j]
        return np.asarray(change)
