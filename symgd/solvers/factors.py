"""Triangular factors of a shifted matrix: U with UᵀU = B + diag(shift).

A variable that is held (its shift is infinite), or whose column depends on earlier ones, gets an
infinite diagonal, so that every solve leaves it where it is.
"""

import ctypes
import functools
import math
from typing import Any

import numpy as np

from symgd.solvers import primitives as p
from symgd.solvers.primitives import entries, plus, routine, square, view, where

LEAST_FOR_LAPACK = 32  # rows; under this, the loop is as fast and SciPy need not be imported
_DEPENDENT = 1e-14  # pivot <= this * its diagonal entry: it is rounding
_INDEFINITE = -1e-11  # pivot < this * its diagonal entry: it is negative beyond rounding
_DEPENDENT_COLUMN = 1e-13  # a factor's diagonal <= this * its column's length: it is rounding
_TRIANGLE = ord("L")  # Fortran's lower triangle is our upper one


@functools.cache
def lapack_cholesky() -> int:
    """The address of dpotf2. The bits of the blocked dpotrf depend on the number of threads."""
    from scipy.linalg import cython_lapack

    capsule, api = cython_lapack.__pyx_capi__["dpotf2"], ctypes.pythonapi
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(pointer(("PyCapsule_GetPointer", api))(capsule, name(capsule)))


@routine
def cholesky(lapack: int, matrix: Any, shift: Any, upper: Any, spare: Any) -> Any:
    """Factor a symmetric matrix. Returns the least relative pivot: negative if it is indefinite."""
    least = _by_lapack(lapack, matrix, shift, upper, spare) if lapack else 0.0
    return least if least != 0 else _passing_over_dependents(matrix, shift, upper)


@routine
def _copy_row(matrix: Any, shift: Any, i: int, row: Any) -> None:
    """A row of the shifted upper triangle. A held variable is cut off from the others."""
    p.fill(row, 0.0)
    if shift[i] < math.inf:
        for j in entries(i, len(row)):
            row[j] = where(shift[j] < math.inf, matrix[i, j], 0.0)
    row[i] += shift[i]


@routine
def _by_lapack(lapack: int, matrix: Any, shift: Any, upper: Any, spare: Any) -> Any:
    """As `cholesky`, but 0 at a dependent column, which LAPACK cannot pass over."""
    n, least, at = len(matrix), 1.0, p.address(spare)
    for i in range(n):
        _copy_row(matrix, shift, i, upper[i])
        upper[i, i] = upper[i, i] if shift[i] < math.inf else 1.0
    integers = view(at, (2,), np.int32)
    integers[0], view(at + 8, (1,), np.uint8)[0] = n, _TRIANGLE
    p.call(lapack, (at + 8, at, p.address(upper), at, at + 4))
    for i in range(n):
        whole = abs(matrix[i, i] + shift[i])
        if i + 1 == integers[1]:  # where LAPACK stopped, and left the pivot
            return 0.0 if upper[i, i] >= _INDEFINITE * whole else -1.0
        if shift[i] == math.inf:
            upper[i, i] = math.inf
        elif square(upper[i, i]) > _DEPENDENT * whole:
            least = min(least, square(upper[i, i]) / whole)
        else:
            return 0.0
    return least


@routine
def _passing_over_dependents(matrix: Any, shift: Any, upper: Any) -> Any:
    n, least = len(matrix), 1.0
    for i in range(n):
        row = upper[i]
        _copy_row(matrix, shift, i, row)
        if shift[i] == math.inf:
            continue
        whole = abs(row[i])
        p.subtract_rows(upper[:, i], upper, (0, i), i, row)
        if not row[i] >= _INDEFINITE * whole:
            return -1.0
        root = np.sqrt(row[i]) if row[i] > _DEPENDENT * whole else math.inf
        least = min(least, row[i] / whole if root < math.inf else 0.0)
        for j in entries(i + 1, n):
            row[j] /= root
        row[i] = root
    return least


@routine
def shift_factor(factor: Any, shift: Any, upper: Any, below: Any, spare: Any) -> float:
    """As `cholesky`, for B = RᵀR given as R, and losing no digits: the QR of [R; √shift].

    `below` holds the rows that are still to be taken in: those of the shift and of held variables.
    """
    n, least = len(factor), 1.0
    for i in range(n):
        p.copy(factor[i], upper[i])
        p.fill(below[i], 0.0)
        below[i, i] = np.sqrt(shift[i])
        column = tail = 0.0
        for k in entries(0, i + 1):
            column, tail = plus(column, square(factor[k, i])), plus(tail, square(below[k, i]))
        dependent = square(upper[i, i]) + tail <= square(_DEPENDENT_COLUMN) * column
        if dependent or shift[i] == math.inf:
            least = 0.0 if shift[i] < math.inf else least
            p.copy(upper[i], below[i])
            p.fill(upper[i], 0.0)
            upper[i, i] = math.inf
        elif tail > 0:
            _reflect(upper[i], below, i, np.sqrt(square(upper[i, i]) + tail), spare)
    return least


@routine
def _reflect(row: Any, below: Any, i: int, length: float, weights: Any) -> None:
    """Householder's reflection, which takes column i of `below` into row i of the factor."""
    head = row[i] + length
    for j in entries(i + 1, len(row)):
        weights[j] = -head * row[j]
    p.subtract_rows(below[:, i], below, (0, i + 1), i + 1, weights)
    for j in entries(i + 1, len(row)):
        weights[j] = -weights[j] / length / head
        row[j] = head * weights[j] - row[j]
    p.subtract_outer(below[:, i], weights, i + 1, below)
    row[i] = length


@routine
def solve_lower(upper: Any, vector: Any) -> None:
    """vector <- U⁻ᵀ vector."""
    for i in range(len(vector)):
        vector[i] = solved = vector[i] / upper[i, i]
        for j in entries(i + 1, len(vector)):
            vector[j] -= solved * upper[i, j]


@routine
def solve_upper(upper: Any, vector: Any) -> None:
    """vector <- U⁻¹ vector."""
    for i in range(len(vector) - 1, -1, -1):
        total = vector[i]
        for j in entries(i + 1, len(vector)):
            total = plus(total, -upper[i, j] * vector[j])
        vector[i] = total / upper[i, i]


@routine
def invert(upper: Any, inverse: Any) -> None:
    """inverse <- U⁻¹."""
    n = len(upper)
    for i in range(n - 1, -1, -1):
        p.fill(inverse[i], 0.0)
        inverse[i, i] = 1.0
        p.subtract_rows(upper[i], inverse, (i + 1, n), i, inverse[i])
        for j in entries(i, n):
            inverse[i, j] /= upper[i, i]


@routine
def multiply_into(left: Any, right: Any) -> None:
    """right <- left right, for upper triangles."""
    n = len(left)
    for i in range(n):
        for j in entries(i, n):
            right[i, j] *= -left[i, i]
        p.subtract_rows(left[i], right, (i + 1, n), i, right[i])
        for j in entries(i, n):
            right[i, j] = -right[i, j]
