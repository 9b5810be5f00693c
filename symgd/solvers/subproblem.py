"""The step that minimises the model slope.step + stepᵀ B step / 2 within |D step| <= radius."""

import math
from typing import Any

import numpy as np

from symgd.solvers import curvature as b
from symgd.solvers import primitives as p
from symgd.solvers.curvature import Curvature
from symgd.solvers.primitives import dot, entries, plus, routine, scaled_norm, square
from symgd.solvers.region import HELD, SCALES, SLOPE, SPARE

NO_MINIMUM, SINGULAR, ILL_CONDITIONED, REGULAR = range(4)
EDGE = 0.1  # |length - radius| <= this * radius: the step is on the edge (Moré's sigma)
_MOST_DAMPINGS = 40
_NARROW = 1e-3  # high - low <= this * high: the damping is found. It also bounds a cut of `high`.
_SAFETY = 1.01  # on Gershgorin's bound, so that the highest damping leaves B positive definite
# Conjugate gradients cut the squared residual by a factor between these (the forcing term).
_LOOSEST, _TIGHTEST = 1e-2, 1e-12
_SWEEPS = 10  # their most iterations, for each parameter


@routine
def predicted_reduction(run: Any, curvature: Curvature, vectors: Any, step: Any) -> Any:
    """How far the model says that a step lowers the loss."""
    return -dot(vectors[SLOPE], step) - b.quadratic_form(run, curvature, step, vectors[SPARE]) / 2


@routine
def _damped_step(run: Any, curvature: Curvature, damping: float, vectors: Any, step: Any) -> Any:
    """Solve (B + damping D²) step = -slope. Returns the least pivot, negative for no solution."""
    for k in entries(0, len(step)):
        vectors[SPARE, k] = vectors[HELD, k] + damping * square(vectors[SCALES, k])
        step[k] = -vectors[SLOPE, k]
    least = b.factorise(run, curvature, vectors[SPARE], vectors[SPARE + 1])
    if least >= 0:
        b.solve(run, curvature, step)
    return least


@routine
def newton_step(run: Any, curvature: Curvature, radius: float, vectors: Any, step: Any) -> int:
    """The step to the model's own minimum, and whether there is one."""
    if not b.can_solve(curvature):
        return _conjugate_gradients(run, curvature, radius, vectors, step)
    least = _damped_step(run, curvature, 0.0, vectors, step)
    if least > 0:
        return REGULAR if least > b.WELL_CONDITIONED else ILL_CONDITIONED
    # A direction without curvature is harmless only if it has no slope either.
    harmless = least == 0 and b.is_solved(run, curvature, vectors[HELD], vectors[SLOPE], step)
    return SINGULAR if harmless else NO_MINIMUM


@routine
def edge_step(run: Any, curvature: Curvature, radius: float, vectors: Any, step: Any) -> None:
    """Find the damping at which the step is about as long as the radius (Moré and Sorensen)."""
    if not b.can_solve(curvature):
        _conjugate_gradients(run, curvature, radius, vectors, step)
        return
    scales, spare, steepness = vectors[SCALES], vectors[SPARE], 0.0
    for k in entries(0, len(step)):
        steepness = plus(steepness, square(vectors[SLOPE, k] / scales[k]))
    low, high = (
        0.0,
        np.sqrt(steepness) / radius + _SAFETY * b.negative_bound(run, curvature, scales),
    )
    damping = min(high, _NARROW * np.sqrt(steepness) / radius)
    for _ in range(_MOST_DAMPINGS):
        guess = -1.0
        if _damped_step(run, curvature, damping, vectors, step) <= 0:
            low = damping
        else:
            length = scaled_norm(scales, step)
            if abs(length - radius) <= EDGE * radius:
                return
            low, high = (damping, high) if length > radius else (low, damping)
            for k in entries(0, len(step)):
                spare[k] = square(scales[k]) * step[k] / length
            guess = damping + (length - radius) / radius / b.inverse_form(run, curvature, spare)
        damping = guess if low < guess < high else max(np.sqrt(low * high), _NARROW * high)
        if high - low <= _NARROW * high:
            break
    if _damped_step(run, curvature, high, vectors, step) < 0:
        p.fill(step, 0.0)


@routine
def _conjugate_gradients(
    run: Any, curvature: Curvature, radius: float, vectors: Any, step: Any
) -> int:
    """Steihaug's method. It stops at the region's edge, and then reports no minimum inside."""
    residual, direction, product = vectors[SPARE], vectors[SPARE + 1], vectors[SPARE + 2]
    scales, previous, goal = vectors[SCALES], 1.0, 0.0
    for k in entries(0, len(step)):
        step[k], residual[k], direction[k] = 0.0, -vectors[SLOPE, k], 0.0
    for iteration in range(_SWEEPS * (len(step) + 1)):
        size = 0.0
        for k in entries(0, len(step)):
            residual[k] = p.where(vectors[HELD, k] == 0, residual[k], 0.0)
            size = plus(size, square(residual[k] / scales[k]))
        if iteration == 0:
            goal = size * max(min(_LOOSEST, np.sqrt(size / abs(run.loss))), _TIGHTEST)
        if not size > goal:
            break
        for k in entries(0, len(step)):
            direction[k] = residual[k] / square(scales[k]) + size / previous * direction[k]
        b.multiply(run, curvature, direction, product)
        along, edge = dot(direction, product), _distance_to_edge(scales, step, direction, radius)
        if not (along > 0 and size / along < edge):
            p.add_multiple(edge if edge < math.inf else 1.0, direction, step)
            return NO_MINIMUM
        p.add_multiple(size / along, direction, step)
        p.add_multiple(-size / along, product, residual)
        previous = size
    return REGULAR


@routine
def _distance_to_edge(scales: Any, step: Any, direction: Any, radius: float) -> Any:
    along = stride = taken = 0.0
    for k in entries(0, len(step)):
        there, onward = scales[k] * step[k], scales[k] * direction[k]
        along, stride = plus(along, there * onward), plus(stride, square(onward))
        taken = plus(taken, square(there))
    return (np.sqrt(square(along) + stride * max(square(radius) - taken, 0.0)) - along) / stride
