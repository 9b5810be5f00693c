"""The inverse, adjugate and determinant of a small matrix, by Gauss-Jordan elimination."""

import math
from typing import Any

import numpy as np

from symgd.solvers.primitives import routine, view

_NEARLY_ZERO = 2.0**-300


@routine
def factorise(record: int, side: int) -> int:
    """Fill a matrix's record, which `Memory` describes.

    A zero pivot is taken as tiny. The adjugate is a polynomial, so it is then still right.
    """
    squares = view(record, (3, side, side), np.float64)
    results = view(record + 24 * side * side, (2,), np.float64)
    work, inverse, adjugate = squares[0], squares[1], squares[2]
    for i in range(side):
        for j in range(side):
            inverse[i, j] = i == j
    determinant, logarithm, singular = 1.0, 0.0, False
    for k in range(side):
        determinant *= _bring_up_pivot(work, inverse, k)
        logarithm += math.log(abs(work[k, k]))
        if work[k, k] == 0:
            work[k, k], singular = _NEARLY_ZERO, True
        determinant *= work[k, k]
        _eliminate(work, inverse, k)
    for i in range(side):
        for j in range(side):
            adjugate[i, j] = determinant * inverse[i, j]
            inverse[i, j] = math.nan if singular else inverse[i, j]
    results[0], results[1] = 0.0 if singular else determinant, logarithm
    return 0


@routine
def _bring_up_pivot(work: Any, inverse: Any, k: int) -> float:
    """Swap the largest entry of a column onto the diagonal, and return the sign of the swap."""
    best = k
    for i in range(k + 1, len(work)):
        best = i if abs(work[i, k]) > abs(work[best, k]) else best
    for j in range(len(work)):
        work[k, j], work[best, j] = work[best, j], work[k, j]
        inverse[k, j], inverse[best, j] = inverse[best, j], inverse[k, j]
    return 1.0 if best == k else -1.0


@routine
def _eliminate(work: Any, inverse: Any, k: int) -> None:
    pivot = work[k, k]
    for j in range(len(work)):
        work[k, j] /= pivot
        inverse[k, j] /= pivot
    for i in range(len(work)):
        factor = work[i, k]
        if i != k:
            for j in range(len(work)):
                work[i, j] -= factor * work[k, j]
                inverse[i, j] -= factor * inverse[k, j]
