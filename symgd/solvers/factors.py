"""Triangular factors of a damped model: U with UᵀU = B + diag(damping).

A variable that is held, or whose column depends on earlier ones, gets an infinite diagonal, so that
every solve leaves it where it is.
"""

import math
from typing import Any

import numpy as np

from symgd.solvers import state
from symgd.solvers.objective import evaluate
from symgd.solvers.pointers import address, routine, view

_DEPENDENT = 1e-14  # a pivot this small against its diagonal entry is rounding
_DEPENDENT_COLUMN = 1e-13  # likewise for a factor's diagonal against its column's length
_SHIFT = 1e-13
WELL_CONDITIONED = 1e-7


@routine
def _subtract_from(first: Any, factor: float, source: Any, into: Any) -> None:
    """into[first:] -= factor * source[first:]. An unsigned index needs no test for sign."""
    for k in range(first, np.uint64(len(into))):
        into[k] -= factor * source[k]


@routine
def cholesky(matrix: Any, damping: Any, upper: Any) -> float:
    """Factor a symmetric matrix. Returns the least relative pivot: negative if it is indefinite."""
    n, least = len(matrix), 1.0
    for i in range(n):
        row = upper[i]
        for j in range(n):
            row[j] = matrix[i, j] if j >= i and damping[i] < math.inf else 0.0
        if damping[i] == math.inf:
            row[i] = math.inf
            continue
        row[i] += damping[i]
        whole = abs(row[i])
        for k in range(i):
            _subtract_from(np.uint64(i), upper[k, i], upper[k], row)
        if not row[i] >= -1e3 * _DEPENDENT * whole:
            return -1.0
        root = math.sqrt(row[i]) if row[i] > _DEPENDENT * whole else math.inf
        least = min(least, row[i] / whole if root < math.inf else 0.0)
        for j in range(i + 1, n):
            row[j] /= root
        row[i] = root
    return least


@routine
def damp_factor(factor: Any, damping: Any, upper: Any, spare: Any) -> float:
    """As `cholesky`, for B = RᵀR given as R: by rotations, which lose no digits."""
    n, least = len(factor), 1.0
    for i in range(n):
        for j in range(n):
            upper[i, j] = factor[i, j]
    for i in range(n):
        column = 0.0
        for k in range(i + 1):
            column += factor[k, i] ** 2
        held = damping[i] == math.inf
        if not held and upper[i, i] ** 2 + damping[i] <= _DEPENDENT_COLUMN**2 * column:
            held, least = True, 0.0
        for j in range(n):
            spare[j] = upper[i, j] if held and j > i else 0.0
            upper[i, j] = 0.0 if held else upper[i, j]
        if held:
            upper[i, i] = math.inf
        else:
            spare[i] = math.sqrt(damping[i])
        _rotate_in(upper, spare, i)
    return least


@routine
def _rotate_in(upper: Any, row: Any, first: int) -> None:
    for k in range(first, len(row)):
        if row[k] != 0:
            length = math.hypot(upper[k, k], row[k])
            cosine, sine = upper[k, k] / length, row[k] / length
            for j in range(k, len(row)):
                top = upper[k, j]
                upper[k, j], row[j] = cosine * top + sine * row[j], cosine * row[j] - sine * top


@routine
def solve_lower(upper: Any, vector: Any) -> None:
    """vector <- U⁻ᵀ vector."""
    for i in range(len(vector)):
        vector[i] /= upper[i, i]
        _subtract_from(np.uint64(i + 1), vector[i], upper[i], vector)


@routine
def solve_upper(upper: Any, vector: Any) -> None:
    """vector <- U⁻¹ vector."""
    n = len(vector)
    for back in range(n):
        i = n - 1 - back
        total = vector[i]
        for j in range(i + 1, n):
            total -= upper[i, j] * vector[j]
        vector[i] = total / upper[i, i]


@routine
def refine(run: Any, x: Any, normal: Any, squares: Any, spare: Any) -> bool:
    """Find J's factor R to full accuracy, in squares[0]. Returns whether that worked.

    A slightly shifted Cholesky factor is good enough to precondition J, and the normal equations of
    the preconditioned J then correct it (shifted CholeskyQR).
    """
    n = len(x)
    factor, upper, inverse = squares[0], squares[1], squares[2]
    out = view(address(squares[3]), (1 + n + n * n,), np.float64)
    gram = view(address(out) + 8 * (1 + n), (n, n), np.float64)
    for k in range(n):
        spare[k] = _SHIFT * n * normal[k, k] if normal[k, k] > 0 else 1.0
    if cholesky(normal, spare, factor) <= 0:
        return False
    for _ in range(2):
        _invert(factor, inverse, spare)
        evaluate(run, state.WHITENED, x, address(inverse), out)
        for k in range(n):
            spare[k] = _SHIFT * n
        least = cholesky(gram, spare, upper)
        if least <= 0:
            return False
        _multiply_into(upper, factor)
        for k in range(n):
            least = min(least, upper[k, k] ** 2 if normal[k, k] > 0 else 1.0)
        if least > WELL_CONDITIONED:
            break
    for k in range(n):
        factor[k, k] = factor[k, k] if normal[k, k] > 0 else 0.0
    return True


@routine
def _invert(upper: Any, inverse: Any, column: Any) -> None:
    for j in range(len(upper)):
        for i in range(len(upper)):
            column[i] = i == j
        solve_upper(upper, column)
        for i in range(len(upper)):
            inverse[i, j] = column[i]


@routine
def _multiply_into(left: Any, right: Any) -> None:
    """right <- left right, for upper triangles."""
    for i in range(len(left)):
        for j in range(i, len(left)):
            right[i, j] *= left[i, i]
        for k in range(i + 1, len(left)):
            _subtract_from(np.uint64(k), -left[i, k], right[k], right[i])
