"""A factor of a Hessian whose entries have lost its least curvatures to rounding.

With a column such as Unix times, a pivot of Cholesky's method is a difference of near values. It is
also the curvature vᵀ H v along a known direction v, and the product H v keeps twice the digits,
since its kernel cancels within each row of the data before it squares.
"""

import math
from typing import Any

import numpy as np

from symgd.solvers import factors, state
from symgd.solvers import primitives as p
from symgd.solvers.curvature import FACTOR, FACTORED, WELL_CONDITIONED, Curvature
from symgd.solvers.objective import evaluate
from symgd.solvers.primitives import dot, entries, routine, square, view, where
from symgd.solvers.region import LEAST, MOST, SLOPE, SPARE

# Against the squared length of v, in entries that are scaled by the diagonal:
_BLURRED = 1e-11  # pivot < this: the matrix itself is too coarse for Newton's method
_NO_CURVATURE = 1e-26  # pivot < this: it is rounding even in a product
_NO_SLOPE = 1e-26  # slope² < this * |loss|: likewise
_OTHER_BITS = 0.7071  # a multiple of v rounds differently,
_REPEATED = 1e-2  # and must give the same pivot to this share


@routine
def remeasured(run: Any, own: Any, curvature: Curvature, vectors: Any) -> Curvature:
    """A dense Hessian as a factor, if there is a slope along a direction that it blurs.

    The trust region cannot damp so slight a curvature, so negative pivots count by magnitude.
    """
    _, matrix, squares, lapack = curvature
    n, upper, needed = run.size, squares[FACTOR], False
    row, direction = vectors[SPARE], vectors[SPARE + 1]
    for i in range(n):
        p.fill(upper[i], 0.0)
        upper[i, i] = 1.0
    for i in range(n):
        p.copy(matrix[i], row)
        _clear_held(vectors, row)
        p.subtract_rows(upper[:, i], upper, (0, i), i, row)
        if vectors[LEAST, i] == vectors[MOST, i] or (row[i] == 0 and matrix[i, i] == 0):
            if vectors[SLOPE, i] != 0:
                return curvature
            row[i] = 0.0
        elif abs(row[i]) <= WELL_CONDITIONED * abs(matrix[i, i]):
            length = _find_direction(matrix, upper, i, direction)
            sloping = square(dot(vectors[SLOPE], direction)) > _NO_SLOPE * length * abs(run.loss)
            if sloping or needed or own.blurred:
                _measure(run, upper, i, length, vectors)
            elif abs(row[i]) < _BLURRED * length:
                row[i] = 0.0
            if row[i] == 0 and sloping:
                return curvature
            needed |= 0 < abs(row[i]) < _BLURRED * length
        elif row[i] < 0 and not needed:
            return curvature
        upper[i, i] = np.sqrt(abs(row[i])) if row[i] != 0 else math.inf
        for j in entries(i + 1, n):
            upper[i, j] = row[j] / upper[i, i]
    for i in range(n):
        upper[i, i] = upper[i, i] if upper[i, i] < math.inf else 0.0
    own.blurred = bool(needed)
    return Curvature(FACTORED, upper, squares, lapack) if needed else curvature


@routine
def _clear_held(vectors: Any, row: Any) -> None:
    for k in entries(0, len(row)):
        row[k] = where(vectors[LEAST, k] == vectors[MOST, k], 0.0, row[k])


@routine
def _find_direction(matrix: Any, upper: Any, i: int, direction: Any) -> Any:
    """Find pivot i's v, while the rows from i on are the identity's. Returns its squared length."""
    p.fill(direction, 0.0)
    direction[i], length = 1.0, 0.0
    factors.solve_upper(upper, direction)
    for k in range(i + 1):
        length += abs(matrix[k, k]) * square(direction[k])
    return length


@routine
def _measure(run: Any, upper: Any, i: int, length: float, vectors: Any) -> None:
    """Find row i of the Schur complement from H v, with a pivot of 0 if that is rounding."""
    row, direction, other = vectors[SPARE], vectors[SPARE + 1], vectors[SPARE + 2]
    x = view(run.x, (run.size,))
    for k in entries(0, len(other)):
        other[k] = _OTHER_BITS * direction[k]
    evaluate(run, state.HVP, x, p.address(other), row)
    again = dot(other, row) / square(_OTHER_BITS)
    evaluate(run, state.HVP, x, p.address(direction), row)
    pivot = dot(direction, row)
    is_real = abs(again - pivot) < _REPEATED * abs(pivot)
    _clear_held(vectors, row)
    factors.solve_lower(upper, row)
    for k in range(i):  # what rounding left in v of the earlier directions
        upper[k, i] += row[k]
        pivot -= square(row[k])
    row[i] = pivot if is_real and abs(pivot) > _NO_CURVATURE * length else 0.0
