"""When a trust-region run has arrived, or is getting nowhere."""

import math
from typing import Any

import numpy as np

from symgd.solvers import state
from symgd.solvers.objective import (
    count_step,
    end,
    fall,
    loss_scale,
    move,
    scaled_norm,
)
from symgd.solvers.pointers import routine, view
from symgd.solvers.region_vectors import (
    BOX,
    FREE,
    PEAKS,
    POINT,
    REACH,
    STEP,
)

UNSEEN_GAIN = 1e-10  # against the loss; below it, rounding may hide a gain


@routine
def is_small(run: Any, step: Any, vectors: Any, ratio: float) -> bool:
    extent = scaled_norm(vectors[PEAKS], vectors[REACH]) + math.sqrt(abs(run.loss))
    return bool(scaled_norm(vectors[PEAKS], step) <= ratio * extent)


@routine
def has_converged(run: Any, gain: float, rate: float, vectors: Any) -> bool:
    """Whether what is left to gain, after the step at hand, is within the tolerance."""
    scale = loss_scale(run, run.loss)
    if gain <= max(UNSEEN_GAIN * scale, run.tol**2 * scale, run.noise):
        return bool(rate > 0.9 or gain * rate <= run.tol**2 * scale)
    # A loss whose minimum is 0 never gains little against itself.
    tiny = gain <= run.tol**2 * 1e-8 * fall(run, run.loss)
    x = view(run.x, (run.size,), np.float64)
    settled = True
    for k in range(run.size):
        limit = 1e-2 * run.tol * vectors[REACH, k] if tiny else 1e-15 * abs(x[k])
        settled &= abs(vectors[FREE, k]) <= limit
    return bool(
        gain < math.inf and (settled or (tiny and is_small(run, vectors[FREE], vectors, 1e-15)))
    )


@routine
def finish(run: Any, x: Any, gain: float, vectors: Any) -> None:
    """Take the last step unevaluated: it is too small for the model to be wrong about."""
    box, inside = vectors[BOX : BOX + 2], True
    for k in range(len(x)):
        inside &= box[0, k] <= x[k] + vectors[FREE, k] <= box[1, k]
    if gain > 0 and inside and run.iterations < run.max_iter and run.status == state.RUNNING:
        move(x, vectors[FREE], 1.0, box, x)
        count_step(run, x, run.loss - min(gain, abs(run.loss)))
    end(run, state.CONVERGED)


@routine
def is_unseen(run: Any, before: float, after: float) -> bool:
    """Whether a step changed the loss by no more than rounding would."""
    return bool(before - after <= 1e-14 * max(abs(before), 1e-16 * min(abs(run.first_loss), 1)))


@routine
def strides_outward(run: Any, x: Any, vectors: Any) -> bool:
    """Whether the step just found is a long one, away from the origin."""
    outward = scaled_norm(vectors[PEAKS], vectors[POINT]) > scaled_norm(vectors[PEAKS], x)
    return outward and not is_small(run, vectors[STEP], vectors, 1e-4)
