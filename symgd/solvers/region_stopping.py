"""When a trust-region run has arrived, or is getting nowhere."""

import math
from typing import Any

import numpy as np

from symgd.solvers import objective, state
from symgd.solvers.primitives import anywhere, entries, routine, scaled_norm, square, view
from symgd.solvers.region import LEAST, MOST, NEWTON, PEAKS, POINT, REACH, STEP

UNSEEN_REDUCTION = 1e-10  # predicted reduction <= this * |loss|: rounding may hide it
_STAGNANT = 0.9  # predicted reduction > this * the last one: more steps would add nothing
# For a loss whose minimum is 0: predicted reduction <= this * tol² * the total reduction,
_VANISHED = 1e-8
_SETTLED = 1e-2  # and each entry of the step <= this * tol * its parameter's greatest magnitude
_LAST_BITS = 1e-15  # step <= this * the point: it is rounding
_UNCHANGED = 1e-14  # actual reduction <= this * |loss|: it is rounding
_ZERO_LOSS = 1e-16  # |loss| <= this * the first loss, or 1: it is as good as 0
_STRIDE = 1e-4  # step > this * the point: it is long


@routine
def is_small(run: Any, step: Any, vectors: Any, ratio: float) -> bool:
    """Whether a step is at most a share of the point, each measured by the curvature."""
    extent = scaled_norm(vectors[PEAKS], vectors[REACH]) + np.sqrt(abs(run.loss))
    return bool(scaled_norm(vectors[PEAKS], step) <= ratio * extent)


@routine
def has_converged(run: Any, own: Any, predicted: float, rate: float, vectors: Any) -> bool:
    """Whether the reduction that is left after Newton's step is within the tolerance."""
    scale, tolerance = objective.loss_scale(run, run.loss), square(run.tol)
    if predicted <= max(UNSEEN_REDUCTION * scale, tolerance * scale, own.noise):
        return bool(rate > _STAGNANT or predicted * rate <= tolerance * scale)
    # A loss whose minimum is 0 never falls little against itself.
    tiny = predicted <= tolerance * _VANISHED * objective.total_reduction(run, run.loss)
    x, moving = view(run.x, (run.size,)), False
    for k in entries(0, run.size):
        limit = _SETTLED * run.tol * vectors[REACH, k] if tiny else _LAST_BITS * abs(x[k])
        moving |= anywhere(~(abs(vectors[NEWTON, k]) <= limit))
    settled = not moving or (tiny and is_small(run, vectors[NEWTON], vectors, _LAST_BITS))
    return bool(predicted < math.inf and settled)


@routine
def is_near_end(run: Any, predicted: float, rate: float) -> bool:
    """Whether the reduction that is left after this step will be small enough to end on."""
    scale = objective.loss_scale(run, run.loss)
    return bool(predicted * rate <= max(UNSEEN_REDUCTION, square(run.tol)) * scale)


@routine
def finish(run: Any, x: Any, predicted: float, vectors: Any) -> None:
    """Take the last step unevaluated: it is too small for the model to be wrong about."""
    outside = False
    for k in entries(0, len(x)):
        landing = x[k] + vectors[NEWTON, k]
        outside |= anywhere(~((vectors[LEAST, k] <= landing) & (landing <= vectors[MOST, k])))
    allowed = run.iterations < run.max_iter and run.status == state.RUNNING
    if predicted > 0 and allowed and not outside:
        objective.move(x, vectors[NEWTON], 1.0, vectors[LEAST:], x)
        objective.count_step(run, x, run.loss - min(predicted, abs(run.loss)))
    objective.end(run, state.CONVERGED)


@routine
def is_unseen(run: Any, before: float, after: float) -> bool:
    """Whether a step changed the loss by no more than rounding would."""
    size = max(abs(before), _ZERO_LOSS * min(abs(run.first_loss), 1.0))
    return bool(before - after <= _UNCHANGED * size)


@routine
def strides_outward(run: Any, x: Any, vectors: Any) -> bool:
    """Whether the step just found is a long one, away from the origin."""
    outward = scaled_norm(vectors[PEAKS], vectors[POINT]) > scaled_norm(vectors[PEAKS], x)
    return bool(outward and not is_small(run, vectors[STEP], vectors, _STRIDE))
