"""Find a step that stays within the trust region and the bounds, and lowers the loss."""

import math
from typing import Any

import numpy as np

from symgd.solvers import state
from symgd.solvers.objective import (
    copy,
    evaluate,
    is_finite,
    move,
    scaled_norm,
)
from symgd.solvers.pointers import routine, view
from symgd.solvers.region_stopping import (
    UNSEEN_GAIN,
    is_small,
)
from symgd.solvers.region_vectors import (
    BOX,
    FREE,
    POINT,
    ROOM,
    SCALES,
    STEP,
    TOUCHED,
)
from symgd.solvers.subproblem import (
    NO_MINIMUM,
    bounded_step,
    free_step,
    promise,
)


@routine
def free_step_in_box(run: Any, model: Any, radius: float, upper: Any, vectors: Any) -> int:
    box, room = vectors[BOX : BOX + 2], vectors[ROOM:]
    _hold_fixed(box, room[0])
    while True:
        kind = free_step(run, model, radius, upper, room, vectors[FREE])
        unusable = kind == NO_MINIMUM and len(upper) > 0
        if unusable or not _hold_blocked(model[0], vectors[FREE], box, room[0]):
            return kind


@routine
def advance(
    run: Any, here: Any, kind: int, radius: float, upper: Any, vectors: Any
) -> tuple[float, bool, bool]:
    """Try ever shorter steps until one lowers the loss.

    Returns the next radius, whether there was such a step, and whether it was the model's own.
    """
    model, out, found = here
    step, scales, loss = vectors[STEP], vectors[SCALES], out[0]
    first, measured = True, False
    while run.status == state.RUNNING:
        reach = scaled_norm(scales, vectors[FREE])
        whole = kind != NO_MINIMUM and reach <= 1.1 * radius
        if whole or (first and len(upper) == 0):
            copy(vectors[FREE], step)
        else:
            radius = radius if radius < math.inf else math.sqrt(abs(loss)) or 1.0
            _step_within(run, model, radius, upper, vectors)
        length, first = scaled_norm(scales, step), False
        promised, cut = _fit_into_box(run, model, vectors)
        if not (length > 0 and _differs(model[0], vectors[POINT])):
            break
        evaluate(run, run.curvature, vectors[POINT], 0, found)
        gained = loss - found[0] if is_finite(found, 1 + run.size) else -math.inf
        hidden = promised <= max(UNSEEN_GAIN * abs(loss), run.noise)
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
        if not measured and is_small(run, step, vectors, 1e-3 if whole else 1e-8):
            measured, run.noise = True, _rounding_noise(run, model[0], loss, vectors[POINT], found)
            continue
        radius = min(radius, length) * (
            0.5 if gained > -promised else 0.25 if gained > -abs(loss) else 0.1
        )
    return radius, False, False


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
def _step_within(run: Any, model: Any, radius: float, upper: Any, vectors: Any) -> None:
    box, room, step = vectors[BOX : BOX + 2], vectors[ROOM:], vectors[STEP]
    _hold_fixed(box, room[0])
    while True:
        if len(upper):
            bounded_step(model, radius, upper, room, step)
        else:
            free_step(run, model, radius, upper, room, step)
        if not _hold_blocked(model[0], step, box, room[0]):
            return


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
    x, step, point, box = model[0], vectors[STEP], vectors[POINT], vectors[BOX : BOX + 2]
    moved, spare, l1 = vectors[ROOM + 1], vectors[ROOM + 2], view(run.l1, x.shape, np.float64)
    nearest = 1.0
    for k in range(len(x) if run.constrained else 0):
        edge = box[0, k] if step[k] < 0 else box[1, k]
        if step[k] != 0 and (edge - x[k]) / step[k] < 1:
            nearest = min(nearest, (edge - x[k]) / step[k] * (1 + 1e-12))
            if l1[k] == 0 and vectors[TOUCHED, k] < 1:
                box[int(step[k] > 0), k] = x[k] + 0.9 * (edge - x[k])
            vectors[TOUCHED, k] += 1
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
