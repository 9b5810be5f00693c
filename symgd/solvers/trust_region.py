"""Trust-region Newton and Levenberg-Marquardt: one loop, which they give different models.

Lengths are measured with each parameter scaled by the root of its greatest curvature so far, so
the units of parameters and data change nothing.
"""

import math
from typing import Any

import numpy as np

from symgd.native.pointers import address, record, routine, view
from symgd.solvers import state
from symgd.solvers.factors import refine
from symgd.solvers.objective import (
    begin,
    copy,
    count_step,
    dot,
    end,
    evaluate,
    fall,
    is_finite,
    loss_scale,
    may_step,
    move,
    scaled_norm,
    steepest,
    take,
)
from symgd.solvers.subproblem import (
    ILL_CONDITIONED,
    NO_MINIMUM,
    REGULAR,
    SINGULAR,
    bounded_step,
    free_step,
    promise,
)

_SMALL_STEP = 1e-5  # against the point; a step must be this small to be the last
_UNSEEN_GAIN = 1e-10  # against the loss; below it, rounding may hide a gain
_RUNAWAY_STEPS = 10
# Rows of the table of vectors.
_SLOPE, _STEP, _FREE, _POINT, _SCALES, _PEAKS, _REACH, _TOUCHED, _BOX, _ROOM = (
    0,
    1,
    2,
    3,
    4,
    5,
    6,
    7,
    8,
    10,
)


@routine
def trust_region(run_address: int) -> int:
    """Minimise the model within a region, which grows or shrinks as the model proves right."""
    run = record(run_address, state.RUN)
    n = run.size
    side = 0 if run.curvature == state.DIAGONAL else n
    length = 1 + n + max(n, side * side)
    x, vectors = view(run.x, (n,), np.float64), view(take(run, 14 * n), (14, n), np.float64)
    outs = view(take(run, 2 * length), (2, length), np.float64)
    squares = view(take(run, 4 * side * side + n + 1), (4, side, side), np.float64)
    out, found, step, free = outs[0], outs[1], vectors[_STEP], vectors[_FREE]
    run.noise = 0.0
    if not begin(run, run.curvature, x, out):
        return 0
    radius, last_gain, last_rate, idle, runaway = -1.0, math.inf, 0.0, 0, 0
    while run.status == state.RUNNING:
        _prepare(run, x, out, vectors)
        matrix = view(address(out) + 8 + 8 * n, (side, side), np.float64)
        model = (x, vectors[_SLOPE], matrix, vectors[_SCALES], False)
        radius = radius if radius > 0 else _first_radius(run, x, vectors[_SCALES])
        kind = _free_step_in_box(run, model, radius, squares[1], vectors)
        refinable = kind != REGULAR and run.curvature == state.NORMAL and not run.penalty_frame
        if refinable and refine(run, x, matrix, squares, step):
            model = (x, vectors[_SLOPE], squares[0], vectors[_SCALES], True)
            kind = _free_step_in_box(run, model, radius, squares[1], vectors)
        gain = -dot(vectors[_SLOPE], free) / 2 if kind != NO_MINIMUM else math.inf
        run.singular = kind == SINGULAR or _has_flattened(run, out, vectors)
        run.ill_conditioned = kind == ILL_CONDITIONED
        small = _is_small(run, free, vectors, _SMALL_STEP)
        if dot(vectors[_SLOPE], vectors[_SLOPE]) == 0 and kind == NO_MINIMUM:
            run.singular = True
            end(run, state.CONVERGED)
        rate = gain / last_gain if 0 < last_gain < math.inf else 0.8
        # Without the residuals' curvature convergence is linear, and one good step may be luck.
        expected = max(rate, min(last_rate, 0.8)) if run.curvature == state.NORMAL else rate
        if run.tol > 0 and small and _has_converged(run, gain, expected, vectors):
            _finish(run, x, gain, vectors)
        if not may_step(run):
            break
        radius, moved, whole = _advance(run, (model, out, found), kind, radius, squares[1], vectors)
        if not moved or idle > 30:
            if run.tol > 0 and small and gain <= max(run.noise, 1e-12 * abs(out[0])):
                _finish(run, x, gain, vectors)
            end(run, state.STALLED)
        if run.status != state.RUNNING:
            break
        if moved:
            unseen = out[0] - found[0] <= 1e-14 * max(
                abs(out[0]), 1e-16 * min(abs(run.first_loss), 1)
            )
            outward = scaled_norm(vectors[_PEAKS], vectors[_POINT]) > scaled_norm(
                vectors[_PEAKS], x
            )
            running = unseen and outward and not _is_small(run, step, vectors, 1e-4)
            idle, runaway = idle + 1 if unseen else 0, runaway + 1 if running else 0
            run.noise = run.noise if found[0] > out[0] - 100 * run.noise else 0.0
            copy(vectors[_POINT], x)
            out, found = found, out
        last_gain, last_rate = gain if whole else math.inf, rate if last_gain < math.inf else 0.0
        count_step(run, x, out[0])
        if runaway >= _RUNAWAY_STEPS or out[0] < -1e200:
            end(run, state.UNBOUNDED)
    return 0


@routine
def _curvature(run: Any, out: Any, k: int) -> float:
    n = run.size
    return abs(float(out[1 + n + (k if run.curvature == state.DIAGONAL else k * n + k)]))


@routine
def _prepare(run: Any, x: Any, out: Any, vectors: Any) -> None:
    """Find the slope, the box and the scales at a new point."""
    n = len(x)
    steepest(run, x, out[1 : 1 + n], vectors[_SLOPE], vectors[_BOX : _BOX + 2])
    for k in range(1 + n, len(out)):
        out[k] = out[k] if math.isfinite(out[k]) else 0.0  # as at the cusp of |r|^1.5
    root = math.sqrt(abs(out[0])) if out[0] != 0 else 1.0
    for k in range(n):
        vectors[_PEAKS, k] = max(vectors[_PEAKS, k], math.sqrt(_curvature(run, out, k)))
        vectors[_REACH, k] = max(vectors[_REACH, k], abs(x[k]))
        scale = vectors[_PEAKS, k] or abs(out[1 + k]) / root or (root / abs(x[k]) if x[k] else 1.0)
        if run.relative and x[k] != 0:
            scale = root / max(abs(x[k]), 1e-3 * vectors[_REACH, k])
        vectors[_SCALES, k] = scale


@routine
def _first_radius(run: Any, x: Any, scales: Any) -> float:
    length = scaled_norm(scales, x)
    return max(run.radius * length, 1e-3 * math.sqrt(abs(run.loss))) if length > 0 else math.inf


@routine
def _has_flattened(run: Any, out: Any, vectors: Any) -> bool:
    """Whether a parameter has lost nearly all its curvature, as at the minimum of x^4."""
    flattened = False
    for k in range(run.size):
        flattened |= _curvature(run, out, k) < 1e-8 * vectors[_PEAKS, k] ** 2
    return flattened


@routine
def _is_small(run: Any, step: Any, vectors: Any, ratio: float) -> bool:
    extent = scaled_norm(vectors[_PEAKS], vectors[_REACH]) + math.sqrt(abs(run.loss))
    return bool(scaled_norm(vectors[_PEAKS], step) <= ratio * extent)


@routine
def _has_converged(run: Any, gain: float, rate: float, vectors: Any) -> bool:
    """Whether what is left to gain, after the step at hand, is within the tolerance."""
    scale = loss_scale(run, run.loss)
    if gain <= max(_UNSEEN_GAIN * scale, run.tol**2 * scale, run.noise):
        return bool(rate > 0.9 or gain * rate <= run.tol**2 * scale)
    # A loss whose minimum is 0 never gains little against itself.
    tiny = gain <= run.tol**2 * 1e-8 * fall(run, run.loss)
    x = view(run.x, (run.size,), np.float64)
    settled = True
    for k in range(run.size):
        limit = 1e-2 * run.tol * vectors[_REACH, k] if tiny else 1e-15 * abs(x[k])
        settled &= abs(vectors[_FREE, k]) <= limit
    return bool(
        gain < math.inf and (settled or (tiny and _is_small(run, vectors[_FREE], vectors, 1e-15)))
    )


@routine
def _finish(run: Any, x: Any, gain: float, vectors: Any) -> None:
    """Take the last step unevaluated: it is too small for the model to be wrong about."""
    box, inside = vectors[_BOX : _BOX + 2], True
    for k in range(len(x)):
        inside &= box[0, k] <= x[k] + vectors[_FREE, k] <= box[1, k]
    if gain > 0 and inside and run.iterations < run.max_iter and run.status == state.RUNNING:
        move(x, vectors[_FREE], 1.0, box, x)
        count_step(run, x, run.loss - min(gain, abs(run.loss)))
    end(run, state.CONVERGED)


@routine
def _hold_blocked(x: Any, step: Any, box: Any, held: Any) -> bool:
    """Hold each variable that sits on a bound and would cross it. Returns whether there was one."""
    any_new = False
    for k in range(len(x)):
        if (x[k] <= box[0, k] and step[k] < 0) or (x[k] >= box[1, k] and step[k] > 0):
            held[k], any_new = math.inf, True
    return any_new


@routine
def _hold_fixed(box: Any, held: Any) -> None:
    for k in range(len(held)):
        held[k] = math.inf if box[0, k] == box[1, k] else 0.0


@routine
def _free_step_in_box(run: Any, model: Any, radius: float, upper: Any, vectors: Any) -> int:
    box, room = vectors[_BOX : _BOX + 2], vectors[_ROOM:]
    _hold_fixed(box, room[0])
    while True:
        kind = free_step(run, model, radius, upper, room, vectors[_FREE])
        unusable = kind == NO_MINIMUM and len(upper) > 0
        if unusable or not _hold_blocked(model[0], vectors[_FREE], box, room[0]):
            return kind


@routine
def _step_within(run: Any, model: Any, radius: float, upper: Any, vectors: Any) -> None:
    box, room, step = vectors[_BOX : _BOX + 2], vectors[_ROOM:], vectors[_STEP]
    _hold_fixed(box, room[0])
    while True:
        if len(upper):
            bounded_step(model, radius, upper, room, step)
        else:
            free_step(run, model, radius, upper, room, step)
        if not _hold_blocked(model[0], step, box, room[0]):
            return


@routine
def _advance(
    run: Any, here: Any, kind: int, radius: float, upper: Any, vectors: Any
) -> tuple[float, bool, bool]:
    """Try ever shorter steps until one lowers the loss.

    Returns the next radius, whether there was such a step, and whether it was the model's own.
    """
    model, out, found = here
    step, scales, loss = vectors[_STEP], vectors[_SCALES], out[0]
    first, measured = True, False
    while run.status == state.RUNNING:
        reach = scaled_norm(scales, vectors[_FREE])
        whole = kind != NO_MINIMUM and reach <= 1.1 * radius
        if whole or (first and len(upper) == 0):
            copy(vectors[_FREE], step)
        else:
            radius = radius if radius < math.inf else math.sqrt(abs(loss)) or 1.0
            _step_within(run, model, radius, upper, vectors)
        length, first = scaled_norm(scales, step), False
        promised, cut = _fit_into_box(run, model, vectors)
        if not (length > 0 and _differs(model[0], vectors[_POINT])):
            break
        evaluate(run, run.curvature, vectors[_POINT], 0, found)
        gained = loss - found[0] if is_finite(found, 1 + run.size) else -math.inf
        hidden = promised <= max(_UNSEEN_GAIN * abs(loss), run.noise)
        hidden &= gained >= -max(1e-13 * abs(loss), run.noise)
        if promised > 0 and (gained > 1e-4 * promised or (hidden and (whole or cut))):
            if gained > 0.75 * promised or hidden:
                radius = max(2 * length, radius if radius < math.inf else 0.0)
            elif gained < 0.25 * promised:
                radius = 0.5 * length
            return (
                min(radius, 4 * length) if not (cut or whole) else radius,
                True,
                whole and not cut,
            )
        if not measured and _is_small(run, step, vectors, 1e-3 if whole else 1e-8):
            measured, run.noise = True, _rounding_noise(run, model[0], loss, vectors[_POINT], found)
            continue
        radius = min(radius, length) * (
            0.5 if gained > -promised else 0.25 if gained > -abs(loss) else 0.1
        )
    return radius, False, False


@routine
def _rounding_noise(run: Any, x: Any, loss: float, point: Any, found: Any) -> float:
    """How much the loss changes when only the last bits of the parameters do, with a margin."""
    noise = 0.0
    for trial in range(4):
        for k in range(len(x)):
            point[k] = x[k] * (1 + 2.0**-52 * ((k * (trial + 2) + trial) % 5 - 2))
        evaluate(run, run.curvature, point, 0, found)
        noise = max(noise, abs(found[0] - loss)) if math.isfinite(found[0]) else noise
    return 4 * noise if noise < 1e-4 * abs(run.first_loss) else 0.0  # more is a jump, not rounding


@routine
def _differs(x: Any, point: Any) -> bool:
    differs = False
    for k in range(len(x)):
        differs |= x[k] != point[k]
    return differs


@routine
def _fit_into_box(run: Any, model: Any, vectors: Any) -> tuple[float, bool]:
    """Make the trial point. A step that leaves the box is bent along it, or shortened if better.

    A bound is first approached and only then landed on, as a loss is often singular there.
    Returns the gain that the model promises, and whether the box changed the step.
    """
    x, step, point, box = model[0], vectors[_STEP], vectors[_POINT], vectors[_BOX : _BOX + 2]
    moved, spare, l1 = vectors[_ROOM + 1], vectors[_ROOM + 2], view(run.l1, x.shape, np.float64)
    nearest = 1.0
    for k in range(len(x) if run.constrained else 0):
        edge = box[0, k] if step[k] < 0 else box[1, k]
        if step[k] != 0 and (edge - x[k]) / step[k] < 1:
            nearest = min(nearest, (edge - x[k]) / step[k] * (1 + 1e-12))
            if l1[k] == 0 and vectors[_TOUCHED, k] < 1:
                box[int(step[k] > 0), k] = x[k] + 0.9 * (edge - x[k])
            vectors[_TOUCHED, k] += 1
    best, best_length, length = -math.inf, 1.0, 1.0
    for _ in range(6 if nearest < 1 else 1):
        move(x, step, length, box, point)
        for k in range(len(x)):
            moved[k] = point[k] - x[k]
        promised = promise(run, model, moved, spare)
        if promised > best:
            best, best_length = promised, length
        length = length / 2 if length > 1 / 16 and length > 2 * nearest else nearest
    move(x, step, best_length, box, point)
    return best, nearest < 1
