"""The step that minimises a quadratic model within a trust region.

A model is (x, slope, matrix, scales, is_factor). Its matrix is the Hessian or the normal matrix, or
the triangular factor of that; or it is empty, and products with the Hessian stand in for it.
`room` holds spare vectors, of which the first marks held variables with infinity.
"""

import math
from typing import Any

from symgd.solvers import state
from symgd.solvers.factors import WELL_CONDITIONED, cholesky, damp_factor, solve_lower, solve_upper
from symgd.solvers.objective import add_multiple, dot, evaluate, scaled_norm
from symgd.solvers.pointers import address, routine

NO_MINIMUM, SINGULAR, ILL_CONDITIONED, REGULAR = range(4)


@routine
def promise(run: Any, model: Any, step: Any, spare: Any) -> float:
    """How far the model says that a step lowers the loss."""
    x, slope, matrix, _, is_factor = model
    bend = 0.0
    if len(matrix) == 0:
        evaluate(run, state.HVP, x, address(step), spare)
        bend = dot(step, spare)
    for i in range(len(matrix)):
        product = dot(matrix[i], step)
        bend += product * (product if is_factor else step[i])
    return -dot(slope, step) - bend / 2


@routine
def _damped(model: Any, damping: float, upper: Any, room: Any, step: Any) -> float:
    """Solve (B + damping D²) step = -slope. Returns the least pivot, negative for no solution."""
    _, slope, matrix, scales, is_factor = model
    for k in range(len(step)):
        room[1, k] = room[0, k] + damping * scales[k] ** 2
        step[k] = -slope[k]
    if is_factor:
        least = damp_factor(matrix, room[1], upper, room[2])
    else:
        least = cholesky(matrix, room[1], upper)
    if least >= 0:
        solve_lower(upper, step)
        solve_upper(upper, step)
    return least


@routine
def free_step(run: Any, model: Any, radius: float, upper: Any, room: Any, step: Any) -> int:
    """The step to the model's own minimum, and whether there is one."""
    _, slope, matrix, _, is_factor = model
    if len(matrix) == 0:
        return _conjugate_gradients(run, model, radius, room, step)
    least = _damped(model, 0.0, upper, room, step)
    if least != 0:
        return REGULAR if least > WELL_CONDITIONED else ILL_CONDITIONED if least > 0 else NO_MINIMUM
    # A direction without curvature is harmless only if it has no slope either.
    for i in range(len(step)):
        if upper[i, i] == math.inf and room[0, i] == 0 and not is_factor:
            left, parts = slope[i] + dot(matrix[i], step), abs(slope[i])
            for j in range(len(step)):
                parts += abs(matrix[i, j] * step[j])
            if abs(left) > 1e-7 * parts + 1e-13 * math.sqrt(abs(matrix[i, i] * run.loss)):
                return NO_MINIMUM
    return SINGULAR


@routine
def bounded_step(model: Any, radius: float, upper: Any, room: Any, step: Any) -> None:
    """Find the damping at which the step is about as long as the radius (Moré and Sorensen)."""
    _, slope, matrix, scales, is_factor = model
    pull = bend = 0.0
    for i in range(len(step)):
        pull += (slope[i] / scales[i]) ** 2
        row = 0.0
        for j in range(0 if is_factor else len(step)):
            row += abs(matrix[i, j]) / scales[i] / scales[j]
        bend = max(bend, row)
    low, high = 0.0, math.sqrt(pull) / radius + 1.01 * bend
    damping = min(high, 1e-3 * math.sqrt(pull) / radius)
    for _ in range(40):
        guess = -1.0
        if _damped(model, damping, upper, room, step) <= 0:
            low = damping
        else:
            length = scaled_norm(scales, step)
            if abs(length - radius) <= 0.1 * radius:
                return
            low, high = (damping, high) if length > radius else (low, damping)
            for k in range(len(step)):
                room[2, k] = scales[k] ** 2 * step[k] / length
            solve_lower(upper, room[2])
            guess = damping + (length - radius) / radius / dot(room[2], room[2])
        damping = guess if low < guess < high else max(math.sqrt(low * high), 1e-3 * high)
        if high - low <= 1e-3 * high:
            break
    if _damped(model, high, upper, room, step) < 0:
        for k in range(len(step)):
            step[k] = 0.0


@routine
def _conjugate_gradients(run: Any, model: Any, radius: float, room: Any, step: Any) -> int:
    """Steihaug's method. It stops at the region's edge, and then reports no minimum inside."""
    x, slope, _, scales, _ = model
    residual, direction, product = room[1], room[2], room[3]
    for k in range(len(step)):
        step[k], residual[k], direction[k] = 0.0, -slope[k], 0.0
    previous, goal = 1.0, 0.0
    for iteration in range(10 * len(step) + 10):
        size = 0.0
        for k in range(len(step)):
            residual[k] = residual[k] if room[0, k] == 0 else 0.0
            size += (residual[k] / scales[k]) ** 2
        if iteration == 0:
            goal = size * max(min(1e-2, math.sqrt(size / abs(run.loss))), 1e-12)
        if not size > goal:
            break
        for k in range(len(step)):
            direction[k] = residual[k] / scales[k] ** 2 + size / previous * direction[k]
        evaluate(run, state.HVP, x, address(direction), product)
        bend, edge = dot(direction, product), _distance_to_edge(scales, step, direction, radius)
        if not (bend > 0 and size / bend < edge):
            add_multiple(edge if edge < math.inf else 1.0, direction, step)
            return NO_MINIMUM
        add_multiple(size / bend, direction, step)
        add_multiple(-size / bend, product, residual)
        previous = size
    return REGULAR


@routine
def _distance_to_edge(scales: Any, step: Any, direction: Any, radius: float) -> float:
    along = 0.0
    for k in range(len(step)):
        along += scales[k] ** 2 * step[k] * direction[k]
    square = scaled_norm(scales, direction) ** 2
    room = max(radius**2 - scaled_norm(scales, step) ** 2, 0.0)
    return (math.sqrt(along**2 + square * room) - along) / square
