"""The curvature B of a quadratic model: all that a trust region may ask of it.

Every form answers `multiply` and `quadratic_form`. One that `can_solve` also answers `factorise`,
and then `solve` and `inverse_form`. A sparse one lies in Python, which is asked for each of them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from symgd.solvers import factors, state
from symgd.solvers import primitives as p
from symgd.solvers.objective import ask, evaluate
from symgd.solvers.primitives import address, dot, entries, routine, view

# B is the Hessian or JᵀJ: a dense matrix, RᵀR for a triangle R, products alone, or a sparse matrix.
DENSE, FACTORED, PRODUCTS, SPARSE = range(4)
WELL_CONDITIONED = 1e-7  # the least relative pivot > this: the normal equations keep enough digits
_SHIFT = 1e-13  # of the diagonal, for each row: enough that rounding leaves JᵀJ positive definite
# What a singular system leaves of an equation is rounding if it is at most the first of these times
# the size of its terms, plus the second times √(curvature * loss).
UNSOLVED, UNSOLVED_FLOOR = 1e-7, 1e-13
FACTOR, _UPPER, _SPARE, _WHITENED = range(4)
SQUARES = 4


class Curvature(NamedTuple):
    """B at the run's point. `squares` is room for factors, and `lapack` is 0 if B is small."""

    form: int
    matrix: Any
    squares: Any
    lapack: int


@routine
def can_solve(curvature: Curvature) -> bool:
    """Whether B can be factored."""
    return curvature.form != PRODUCTS


@routine
def _answer(run: Any, curvature: Curvature, request: int, x: Any, v: int) -> Any:
    """The first number of a sparse curvature's answer, which lies in place of the squares."""
    ask(run, request, address(x), v, address(curvature.squares))
    return view(address(curvature.squares), (1,))[0]


@routine
def multiply(run: Any, curvature: Curvature, vector: Any, into: Any) -> None:
    """into <- B vector."""
    if curvature.form == PRODUCTS:
        evaluate(run, state.HVP, view(run.x, (run.size,)), address(vector), into)
        return
    if curvature.form == SPARSE:
        ask(run, state.MULTIPLY, address(vector), 0, address(into))
        return
    matrix = curvature.matrix
    p.fill(into, 0.0)
    for i in range(len(matrix)):
        if curvature.form == DENSE:
            into[i] = dot(matrix[i], vector)
        else:
            p.add_multiple(dot(matrix[i], vector), matrix[i], into)


@routine
def quadratic_form(run: Any, curvature: Curvature, vector: Any, spare: Any) -> Any:
    """vectorᵀ B vector. From a factor it is a sum of squares, in which nothing cancels."""
    if curvature.form != FACTORED:
        multiply(run, curvature, vector, spare)
        return dot(vector, spare)
    for i in range(len(vector)):
        spare[i] = dot(curvature.matrix[i], vector)
    return dot(spare, spare)


@routine
def factorise(run: Any, curvature: Curvature, shift: Any, spare: Any) -> Any:
    """Factor B + diag(shift), where an infinite shift holds its variable.

    Returns the least relative pivot: 0 if the sum is singular, and negative if it is indefinite.
    """
    if curvature.form == SPARSE:
        return _answer(run, curvature, state.FACTORISE, shift, 0)
    upper = curvature.squares[_UPPER]
    if curvature.form == DENSE:
        return factors.cholesky(curvature.lapack, curvature.matrix, shift, upper, spare)
    return factors.shift_factor(curvature.matrix, shift, upper, curvature.squares[_SPARE], spare)


@routine
def pivot(curvature: Curvature, k: int) -> Any:
    """The root of variable k's curvature once the earlier ones adapt; infinite if it is held."""
    return curvature.squares[_UPPER, k, k]


@routine
def solve(run: Any, curvature: Curvature, vector: Any) -> None:
    """vector <- (B + diag(shift))⁻¹ vector, with 0 for held and dependent variables."""
    if curvature.form == SPARSE:
        ask(run, state.SUBSTITUTE, address(vector), 0, address(vector))
        return
    factors.solve_lower(curvature.squares[_UPPER], vector)
    factors.solve_upper(curvature.squares[_UPPER], vector)


@routine
def inverse_form(run: Any, curvature: Curvature, vector: Any) -> Any:
    """vectorᵀ (B + diag(shift))⁻¹ vector. The vector is overwritten."""
    if curvature.form == SPARSE:
        _answer(run, curvature, state.SUBSTITUTE, vector, 0)
        return dot(vector, view(address(curvature.squares), (run.size,)))
    factors.solve_lower(curvature.squares[_UPPER], vector)
    return dot(vector, vector)


@routine
def is_solved(run: Any, curvature: Curvature, held: Any, slope: Any, step: Any) -> bool:
    """Whether B step = -slope holds even in the rows that a singular factor passed over."""
    matrix, upper, loss = curvature.matrix, curvature.squares[_UPPER], run.loss
    if curvature.form == SPARSE:
        view(address(curvature.squares), (1,))[0] = loss
        return bool(_answer(run, curvature, state.CHECK_SOLVED, slope, address(step)) == 1)
    for i in range(len(step) if curvature.form == DENSE else 0):
        if upper[i, i] == math.inf and held[i] == 0:
            left, terms = slope[i] + dot(matrix[i], step), abs(slope[i])
            for j in entries(0, len(step)):
                terms = p.plus(terms, abs(matrix[i, j] * step[j]))
            if abs(left) > UNSOLVED * terms + UNSOLVED_FLOOR * np.sqrt(abs(matrix[i, i] * loss)):
                return False
    return True


@routine
def negative_bound(run: Any, curvature: Curvature, scales: Any) -> Any:
    """Gershgorin's bound on how far below 0 an eigenvalue of the scaled B can be."""
    if curvature.form == SPARSE:
        return _answer(run, curvature, state.GERSHGORIN, scales, 0)
    bound = 0.0
    for i in range(len(scales) if curvature.form == DENSE else 0):
        row = 0.0
        for j in entries(0, len(scales)):
            row = p.plus(row, abs(curvature.matrix[i, j]) / scales[i] / scales[j])
        bound = max(bound, row)
    return bound


@routine
def refined(run: Any, curvature: Curvature, shift: Any, spare: Any) -> Curvature:
    """A dense JᵀJ as J's factor R, to full accuracy; or as it is, if that fails.

    A slightly shifted Cholesky factor is good enough to precondition J, and the normal equations of
    the preconditioned J then correct it (shifted CholeskyQR).
    """
    _, normal, squares, lapack = curvature
    n, factor, upper, inverse = run.size, squares[FACTOR], squares[_UPPER], squares[_SPARE]
    out = view(address(squares[_WHITENED]), (1 + n + n * n,))
    gram = view(address(out) + 8 * (1 + n), (n, n))
    for k in range(n):
        shift[k] = _SHIFT * n * normal[k, k] if normal[k, k] > 0 else 1.0
    if factors.cholesky(lapack, normal, shift, factor, spare) <= 0:
        return curvature
    p.fill(shift, _SHIFT * n)
    for _ in range(2):
        factors.invert(factor, inverse)
        evaluate(run, state.WHITENED, view(run.x, (run.size,)), address(inverse), out)
        least = factors.cholesky(lapack, gram, shift, upper, spare)
        if least <= 0:
            return curvature
        factors.multiply_into(upper, factor)
        for k in range(n):
            least = min(least, p.square(upper[k, k]) if normal[k, k] > 0 else 1.0)
        if least > WELL_CONDITIONED:
            break
    for k in range(n):
        factor[k, k] = factor[k, k] if normal[k, k] > 0 else 0.0
    return Curvature(FACTORED, factor, squares, lapack)
