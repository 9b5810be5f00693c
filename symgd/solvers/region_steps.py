"""Find a step that stays within the trust region and the bounds, and lowers the loss.

The radius follows the ratio of the actual to the predicted reduction (Nocedal and Wright, Numerical
Optimization, algorithm 4.1; Moré, The Levenberg-Marquardt Algorithm, 1978).
"""

import math
from typing import Any

import numpy as np

from symgd.solvers import primitives as p
from symgd.solvers import state, subproblem
from symgd.solvers.curvature import Curvature, can_solve
from symgd.solvers.objective import differs, evaluate, move, points_outside
from symgd.solvers.primitives import entries, routine, scaled_norm, view, where
from symgd.solvers.region import (
    GRADIENT,
    HELD,
    LEAST,
    MOST,
    NEWTON,
    POINT,
    SCALES,
    SLOPE,
    SPARE,
    STEP,
    TOUCHED,
)
from symgd.solvers.region_stopping import UNSEEN_REDUCTION, is_small
from symgd.solvers.subproblem import NO_MINIMUM

STUCK, SHORTENED, WHOLE = range(3)  # no step was found; one was; and it was Newton's own
_ACCEPTABLE, _POOR, _GOOD = 1e-4, 0.25, 0.75  # the ratio, to take a step, shrink and grow
_GROWTH, _MOST_GROWTH = 2.0, 4.0  # the next radius against the step's length
# Likewise after a poor step, a rise by more than the predicted reduction, and by more than |loss|.
_SHRINK, _SHRINK_MORE, _SHRINK_MOST = 0.5, 0.25, 0.1
_UNSEEN_RISE = 1e-13  # rise <= this * |loss|: it is rounding
# A step this small against the point should not fail, so the noise is measured: Newton's, another.
_SURE_NEWTON_STEP, _SURE_STEP = 1e-3, 1e-8
_NOISE_TRIALS, _NOISE_MARGIN = 4, 4.0
_JUMP = 1e-4  # noise >= this * |first loss|: it is a jump, not rounding
_TO_BOUNDARY = 0.9  # the share of the way to a bound that a first approach goes
_OVERSHOOT = 1 + 1e-12  # so that a step to a bound lands on it in spite of rounding
_PROJECTIONS = 6  # lengths to try along a path that the box bends: 1, 1/2, ... 1/16, the bound


@routine
def newton_step_in_box(run: Any, own: Any, curvature: Curvature, vectors: Any) -> int:
    """Newton's step for the variables that no bound blocks, and the kind of its model."""
    _hold_fixed(vectors)
    while True:
        kind = subproblem.newton_step(run, curvature, own.radius, vectors, vectors[NEWTON])
        unusable = kind == NO_MINIMUM and can_solve(curvature)
        if unusable or not _hold_blocked(run, vectors[NEWTON], vectors):
            return kind


@routine
def advance(run: Any, own: Any, curvature: Curvature, kind: int, vectors: Any, found: Any) -> int:
    """Try ever shorter steps until one lowers the loss. `found` receives its result."""
    x, step, scales, loss = view(run.x, (run.size,)), vectors[STEP], vectors[SCALES], run.loss
    first, measured, reach = True, run.by_slopes != 0, scaled_norm(scales, vectors[NEWTON])
    while run.status == state.RUNNING:
        whole = kind != NO_MINIMUM and reach <= (1 + subproblem.EDGE) * own.radius
        if whole or (first and not can_solve(curvature)):
            p.copy(vectors[NEWTON], step)
        else:
            _edge_step_in_box(run, own, curvature, vectors)
        length, first = scaled_norm(scales, step), False
        predicted, cut = _fit_into_box(run, curvature, x, vectors)
        if not (length > 0 and differs(x, vectors[POINT])):
            break
        evaluate(run, own.trial, vectors[POINT], 0, found)
        if run.by_slopes:
            found[0] = _loss_by_slopes(run, x, vectors, found)
        actual = loss - found[0] if p.is_finite(found, 1 + run.size) else -math.inf
        hidden = predicted <= max(UNSEEN_REDUCTION * abs(loss), own.noise)
        hidden &= actual >= -max(_UNSEEN_RISE * abs(loss), own.noise)
        if predicted > 0 and (actual > _ACCEPTABLE * predicted or (hidden and (whole or cut))):
            if actual > _GOOD * predicted or hidden:
                own.radius = max(_GROWTH * length, own.radius if own.radius < math.inf else 0.0)
            elif actual < _POOR * predicted:
                own.radius = _SHRINK * length
            if not (cut or whole):
                own.radius = min(own.radius, _MOST_GROWTH * length)
            return WHOLE if whole and not cut else SHORTENED
        if not measured and is_small(
            run, step, vectors, _SURE_NEWTON_STEP if whole else _SURE_STEP
        ):
            measured, own.noise = True, _rounding_noise(run, own, x, vectors[POINT], found)
        else:
            worse = _SHRINK_MORE if actual > -abs(loss) else _SHRINK_MOST
            own.radius = min(own.radius, length) * (_SHRINK if actual > -predicted else worse)
    return STUCK


@routine
def _loss_by_slopes(run: Any, x: Any, vectors: Any, found: Any) -> Any:
    """The loss at the trial point by the trapezoid rule, unless the loss itself shows otherwise."""
    loss, gradient, seen = run.loss, found[1:], found[0] - run.base
    for k in entries(0, len(x)):
        slope = vectors[SLOPE, k] + (gradient[k] - vectors[GRADIENT, k]) / 2
        loss = p.plus(loss, slope * (vectors[POINT, k] - x[k]))
    return loss if abs(seen - loss) <= _UNSEEN_RISE * abs(found[0]) else seen


@routine
def _hold_fixed(vectors: Any) -> None:
    for k in entries(0, vectors.shape[1]):
        vectors[HELD, k] = where(vectors[LEAST, k] == vectors[MOST, k], math.inf, 0.0)


@routine
def _hold_blocked(run: Any, step: Any, vectors: Any) -> bool:
    """Hold each variable that sits on a bound and would cross it. Returns whether there was one."""
    x, any_new = view(run.x, (run.size,)), False
    for k in entries(0, len(x) if run.constrained else 0):
        blocked = points_outside(x[k], step[k], vectors[LEAST, k], vectors[MOST, k])
        any_new |= p.anywhere(blocked & (vectors[HELD, k] == 0))
        vectors[HELD, k] = where(blocked, math.inf, vectors[HELD, k])
    return any_new


@routine
def _edge_step_in_box(run: Any, own: Any, curvature: Curvature, vectors: Any) -> None:
    if not own.radius < math.inf:
        own.radius = np.sqrt(abs(run.loss)) or 1.0
    _hold_fixed(vectors)
    while True:
        subproblem.edge_step(run, curvature, own.radius, vectors, vectors[STEP])
        if not _hold_blocked(run, vectors[STEP], vectors):
            return


@routine
def _rounding_noise(run: Any, own: Any, x: Any, point: Any, found: Any) -> float:
    """How much the loss changes when only the last bits of the parameters do, with a margin."""
    noise = 0.0
    for trial in range(_NOISE_TRIALS):
        for k in entries(0, len(x)):
            point[k] = x[k] * (1 + 2.0**-52 * ((p.number(k) * (trial + 2) + trial) % 5 - 2))
        evaluate(run, own.trial, point, 0, found)
        noise = max(noise, abs(found[0] - run.loss)) if math.isfinite(found[0]) else noise
    return _NOISE_MARGIN * noise if noise < _JUMP * abs(run.first_loss) else 0.0


@routine
def _nearest_bound(run: Any, x: Any, vectors: Any) -> Any:
    """The share of the step at which it first meets the box, or 1.

    A bound is first approached and only then landed on, as a loss is often singular there.
    """
    step, l1, negated = vectors[STEP], view(run.l1, (run.size,)), -1.0
    for k in entries(0, len(x)):
        gap = where(step[k] < 0, vectors[LEAST, k], vectors[MOST, k]) - x[k]
        met = (step[k] != 0) & (gap / step[k] < 1)
        negated = p.greatest(negated, where(met, -gap / step[k] * _OVERSHOOT, -1.0))
        new, short = met & (l1[k] == 0) & (vectors[TOUCHED, k] < 1), x[k] + _TO_BOUNDARY * gap
        vectors[LEAST, k] = where(new & (step[k] < 0), short, vectors[LEAST, k])
        vectors[MOST, k] = where(new & (step[k] > 0), short, vectors[MOST, k])
        vectors[TOUCHED, k] += where(met, 1.0, 0.0)
    return abs(negated)


@routine
def _fit_into_box(run: Any, curvature: Curvature, x: Any, vectors: Any) -> tuple[Any, Any]:
    """Make the trial point. A step that leaves the box is bent along it, or shortened if better.

    Returns the predicted reduction, and whether the box changed the step.
    """
    step, point, box, moved = vectors[STEP], vectors[POINT], vectors[LEAST:], vectors[SPARE + 1]
    nearest = _nearest_bound(run, x, vectors) if run.constrained else 1.0
    best, best_length, length = -math.inf, 1.0, 1.0
    for trial in range(_PROJECTIONS if nearest < 1 else 1):
        move(x, step, length, box, point)
        for k in entries(0, len(x)):
            moved[k] = point[k] - x[k]
        predicted = subproblem.predicted_reduction(run, curvature, vectors, moved)
        if predicted > best:
            best, best_length = predicted, length
        length = length / 2 if trial + 2 < _PROJECTIONS and length > 2 * nearest else nearest
    if nearest < 1:
        move(x, step, best_length, box, point)
    return best, nearest < 1
