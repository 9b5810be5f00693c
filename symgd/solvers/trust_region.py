"""Trust-region Newton and Levenberg-Marquardt: one loop, which they give different models.

Lengths are measured with each parameter scaled by the root of its greatest curvature so far, so
the units of parameters and data change nothing.
"""

import math
from typing import Any

import numpy as np

from symgd.solvers import state
from symgd.solvers.factors import refine
from symgd.solvers.objective import (
    begin,
    copy,
    count_step,
    dot,
    end,
    may_step,
    scaled_norm,
    steepest,
    take,
)
from symgd.solvers.pointers import address, record, routine, view
from symgd.solvers.region_steps import advance, free_step_in_box
from symgd.solvers.region_stopping import (
    finish,
    has_converged,
    is_small,
    is_unseen,
    strides_outward,
)
from symgd.solvers.region_vectors import (
    BOX,
    FREE,
    PEAKS,
    POINT,
    REACH,
    SCALES,
    SLOPE,
    STEP,
    VECTORS,
)
from symgd.solvers.subproblem import (
    ILL_CONDITIONED,
    NO_MINIMUM,
    REGULAR,
    SINGULAR,
)

_SMALL_STEP = 1e-5  # against the point; a step must be this small to be the last
_RUNAWAY_STEPS, _IDLE_STEPS = 10, 30


@routine
def trust_region(run_address: int) -> int:
    """Minimise the model within a region, which grows or shrinks as the model proves right."""
    run = record(run_address, state.RUN)
    n = run.size
    side = 0 if run.curvature == state.DIAGONAL else n
    length = 1 + n + max(n, side * side)
    x = view(run.x, (n,), np.float64)
    vectors = view(take(run, VECTORS * n), (VECTORS, n), np.float64)
    outs = view(take(run, 2 * length), (2, length), np.float64)
    squares = view(take(run, 4 * side * side + n + 1), (4, side, side), np.float64)
    out, found, free = outs[0], outs[1], vectors[FREE]
    run.noise = 0.0
    if not begin(run, run.curvature, x, out):
        return 0
    radius, last_gain, last_rate, idle, runaway = -1.0, math.inf, 0.0, 0, 0
    while run.status == state.RUNNING:
        _prepare(run, x, out, vectors)
        radius = radius if radius > 0 else _first_radius(run, x, vectors[SCALES])
        matrix = view(address(out) + 8 + 8 * n, (side, side), np.float64)
        model = (x, vectors[SLOPE], matrix, vectors[SCALES], False)
        kind = free_step_in_box(run, model, radius, squares[1], vectors)
        refinable = kind != REGULAR and run.curvature == state.NORMAL and not run.penalty_frame
        if refinable and refine(run, x, matrix, squares, vectors[STEP]):
            model = (x, vectors[SLOPE], squares[0], vectors[SCALES], True)
            kind = free_step_in_box(run, model, radius, squares[1], vectors)
        gain = -dot(vectors[SLOPE], free) / 2 if kind != NO_MINIMUM else math.inf
        _note_curvature(run, kind, out, vectors)
        small = is_small(run, free, vectors, _SMALL_STEP)
        rate = gain / last_gain if 0 < last_gain < math.inf else 0.8
        # Without the residuals' curvature convergence is linear, and one good step may be luck.
        expected = max(rate, min(last_rate, 0.8)) if run.curvature == state.NORMAL else rate
        if run.tol > 0 and small and has_converged(run, gain, expected, vectors):
            finish(run, x, gain, vectors)
        if not may_step(run):
            break
        radius, moved, whole = advance(run, (model, out, found), kind, radius, squares[1], vectors)
        if not moved or idle > _IDLE_STEPS:
            if run.tol > 0 and small and gain <= max(run.noise, 1e-12 * abs(out[0])):
                finish(run, x, gain, vectors)
            end(run, state.STALLED)
        if run.status != state.RUNNING:
            break
        if moved:
            unseen = is_unseen(run, out[0], found[0])
            idle = idle + 1 if unseen else 0
            runaway = runaway + 1 if unseen and strides_outward(run, x, vectors) else 0
            run.noise = run.noise if found[0] > out[0] - 100 * run.noise else 0.0
            copy(vectors[POINT], x)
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
    steepest(run, x, out[1 : 1 + n], vectors[SLOPE], vectors[BOX : BOX + 2])
    for k in range(1 + n, len(out)):
        out[k] = out[k] if math.isfinite(out[k]) else 0.0  # as at the cusp of |r|^1.5
    root = math.sqrt(abs(out[0])) if out[0] != 0 else 1.0
    for k in range(n):
        vectors[PEAKS, k] = max(vectors[PEAKS, k], math.sqrt(_curvature(run, out, k)))
        vectors[REACH, k] = max(vectors[REACH, k], abs(x[k]))
        scale = vectors[PEAKS, k] or abs(out[1 + k]) / root or (root / abs(x[k]) if x[k] else 1.0)
        if run.relative and x[k] != 0:
            scale = root / max(abs(x[k]), 1e-3 * vectors[REACH, k])
        vectors[SCALES, k] = scale


@routine
def _first_radius(run: Any, x: Any, scales: Any) -> float:
    length = scaled_norm(scales, x)
    return max(run.radius * length, 1e-3 * math.sqrt(abs(run.loss))) if length > 0 else math.inf


@routine
def _has_flattened(run: Any, out: Any, vectors: Any) -> bool:
    """Whether a parameter has lost nearly all its curvature, as at the minimum of x^4."""
    flattened = False
    for k in range(run.size):
        flattened |= _curvature(run, out, k) < 1e-8 * vectors[PEAKS, k] ** 2
    return flattened


@routine
def _note_curvature(run: Any, kind: int, out: Any, vectors: Any) -> None:
    """Tell the caller where curvature is missing. With no slope either, only it can go on."""
    run.singular = kind == SINGULAR or _has_flattened(run, out, vectors)
    run.ill_conditioned = kind == ILL_CONDITIONED
    if kind == NO_MINIMUM and dot(vectors[SLOPE], vectors[SLOPE]) == 0:
        run.singular = True
        end(run, state.CONVERGED)
