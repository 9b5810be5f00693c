"""Prove a clear minimum from what a trust-region run has computed anyway.

Where the Hessian is positive definite and hardly changes over Newton's step, there is a minimum
within that step (Kantorovich's theorem). The pivots of its factor stand for the Hessian here. What
this cannot prove is left to the verdict, so a refusal costs only time.
"""

import math
from typing import Any

import numpy as np

from symgd.solvers.curvature import Curvature, pivot
from symgd.solvers.primitives import anywhere, entries, routine, square, view
from symgd.solvers.region import GRADIENT, LEAST, MOST, NEWTON, ORIGIN, PEAKS, PIVOTS

_STEADY = 0.1  # |change of a pivot| <= this * the pivot; over a step on x³ it changes by 0.4
_ROUNDING = 1e-13  # of the loss: a change that it may hide
_RESOLVED = 0.05  # what is still uncertain of an entry <= this * the way that it has come


@routine
def note_pivots(curvature: Curvature, vectors: Any) -> bool:
    """Keep the pivots of the factor just made, and return whether they are like the last ones."""
    steady = True
    for k in range(len(curvature.matrix)):
        now, before = pivot(curvature, k), vectors[PIVOTS, k]
        steady &= bool(now == before or abs(now - before) <= _STEADY * min(now, before))
        vectors[PIVOTS, k] = now
    return steady


@routine
def is_resolved(run: Any, noise: float, vectors: Any) -> bool:
    """Whether rounding leaves no doubt about any entry.

    A free one must be pinned down by its curvature, or its slope may have vanished only by
    rounding. One on a bound must be pressed against it, or it may sit on a maximum.
    """
    shape, doubtful = (run.size,), False
    x, l1 = view(run.x, shape), view(run.l1, shape)
    lower, upper = view(run.lower, shape), view(run.upper, shape)
    blur = np.sqrt(max(_ROUNDING * max(abs(run.loss), abs(run.first_loss)), noise))
    for k in entries(0, len(x)):
        uncertain = blur / vectors[PIVOTS, k] + abs(vectors[NEWTON, k])
        pinned = uncertain < _RESOLVED * abs(x[k] - vectors[ORIGIN, k])
        force = abs(vectors[GRADIENT, k]) - l1[k]
        pressed = square(force) > square(blur * vectors[PEAKS, k])
        held = (vectors[LEAST, k] == vectors[MOST, k]) & (pressed | (lower[k] == upper[k]))
        doubtful |= anywhere(~(held | (pinned & (vectors[PIVOTS, k] < math.inf))))
    return not doubtful
