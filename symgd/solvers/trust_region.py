"""Trust-region Newton and Levenberg-Marquardt: one loop, which they give different curvatures.

Lengths are measured with each parameter scaled by the root of its greatest curvature so far, so
the units of parameters and data change nothing. Levenberg-Marquardt takes its last point's model
from the exact Hessian, since JᵀJ cannot tell a minimum from a saddle.
"""

import math
from typing import Any

import numpy as np

from symgd.solvers import certificate, objective, state
from symgd.solvers import primitives as p
from symgd.solvers import region_stopping as stopping
from symgd.solvers.curvature import DENSE, FACTORED, PRODUCTS, SPARSE, SQUARES, Curvature, refined
from symgd.solvers.many import each_problem
from symgd.solvers.objective import end, take
from symgd.solvers.primitives import dot, entries, larger, routine, view, where
from symgd.solvers.region import (
    GRADIENT,
    LEAST,
    NEWTON,
    ORIGIN,
    PEAKS,
    POINT,
    REACH,
    SCALES,
    SETTINGS,
    SLOPE,
    SPARE,
    VECTORS,
)
from symgd.solvers.region_steps import STUCK, WHOLE, advance, newton_step_in_box
from symgd.solvers.subproblem import NO_MINIMUM, REGULAR
from symgd.solvers.weak_pivots import remeasured

# The fields that no run changes, by record. The solver can be compiled for given values of them.
FIXED = (
    (state.RUN, ("size", "constrained", "by_slopes", "history", "watched")),
    (SETTINGS, ("mode", "lapack", "sparse")),
)
_SMALL_STEP = 1e-5  # step <= this * the point: it may be the last
_RUNAWAY_STEPS, _IDLE_STEPS = 10, 30  # in a row, after which there is no minimum, or no progress
_UNKNOWN_RATE = 0.8  # of one predicted reduction to the last, until two Newton steps show it
_ROUNDING = 1e-12  # predicted reduction <= this * |loss|: a run that is stuck has converged
_NOISE_OUTGROWN = 100  # actual reduction >= this * noise: the noise is forgotten
_LEAST_RADIUS = 1e-3  # the first radius >= this * √|loss|
_LEAST_MAGNITUDE = 1e-3  # in a relative region, |x| counts as >= this * its greatest so far
_FLATTENED = 1e-8  # curvature < this * its greatest so far: it is lost, as at the minimum of x^4


@routine
def entry(run_address: int) -> int:
    """The solver, as `forms` calls it."""
    return each_problem(_minimise, run_address)


@routine
def _minimise(run: Any) -> None:
    """Minimise the model within a region, which grows or shrinks as the model proves right."""
    own, n, x = p.record(run.settings, SETTINGS), run.size, view(run.x, (run.size,))
    form = PRODUCTS if own.mode == state.DIAGONAL else SPARSE if own.sparse else DENSE
    side = n if form == DENSE else 0
    length = 1 + n + max(n, side * side)
    vectors = view(take(run, VECTORS * n), (VECTORS, n))
    outs = view(take(run, 2 * length), (2, length))
    squares = view(take(run, SQUARES * side * side + n + 1), (SQUARES, side, side))
    if not run.begun:
        _reset(run, own, x, vectors)
        objective.begin(run, own.mode, x, outs[0])
    while objective.goes_on(run):
        out = outs[own.current]
        if form == SPARSE:
            objective.ask(run, state.ASSEMBLE, run.x, 0, p.address(out) + 8 * (1 + n))
        _prepare(run, own, side, out, vectors)
        matrix = view(p.address(out) + 8 * (1 + n), (side, side))
        curvature = Curvature(form, matrix, squares, own.lapack)
        kind = newton_step_in_box(run, own, curvature, vectors)
        if kind != REGULAR and own.model != own.mode:  # the Hessian is no better than JᵀJ
            own.model = own.trial = own.mode
            objective.evaluate(run, own.mode, x, 0, out)
            continue
        if kind != REGULAR and form == DENSE and own.mode == state.NORMAL:
            curvature = refined(run, curvature, vectors[SPARE], vectors[SPARE + 1])
        elif kind != REGULAR and form == DENSE:
            curvature = remeasured(run, own, curvature, vectors)
            run.singular |= own.blurred  # its factor may hide a saddle
        elif kind == NO_MINIMUM and form == SPARSE and own.mode == state.HESSIAN:
            # One damping for all would hold thousands of parameters back for the worst of them.
            curvature = Curvature(PRODUCTS, matrix, squares, own.lapack)
        if curvature.form != form:
            kind = newton_step_in_box(run, own, curvature, vectors)
        own.steady = kind == REGULAR and certificate.note_pivots(curvature, vectors)
        _note_curvature(run, kind, vectors[SLOPE])
        _iterate(run, own, curvature, kind, vectors, outs[1 - own.current])


@routine
def _reset(run: Any, own: Any, x: Any, vectors: Any) -> None:
    own.current = own.idle = own.runaway = own.blurred = 0
    own.radius, own.noise, own.last_predicted, own.last_rate = 0.0, 0.0, math.inf, 0.0
    own.model = own.trial = own.mode
    own.may_switch = own.last_mode != own.mode
    p.copy(x, vectors[ORIGIN])


@routine
def _iterate(run: Any, own: Any, curvature: Curvature, kind: int, vectors: Any, found: Any) -> None:
    """End the run if Newton's step shows that it has arrived, and otherwise take a step."""
    x, loss = view(run.x, (run.size,)), run.loss
    predicted = -dot(vectors[SLOPE], vectors[NEWTON]) / 2 if kind != NO_MINIMUM else math.inf
    may_end = run.tol > 0 and stopping.is_small(run, vectors[NEWTON], vectors, _SMALL_STEP)
    rate = predicted / own.last_predicted if 0 < own.last_predicted < math.inf else _UNKNOWN_RATE
    # Without the residuals' curvature convergence is linear, and one good step may be luck.
    expected = max(rate, min(own.last_rate, _UNKNOWN_RATE)) if own.model == state.NORMAL else rate
    if own.model != own.mode:  # with it, convergence is quadratic from here on
        expected = p.square(rate)
        may_end &= bool(own.steady or own.idle > 0)
    if may_end and stopping.has_converged(run, own, predicted, expected, vectors):
        _finish(run, own, curvature, predicted, vectors)
    if not objective.may_step(run):
        return
    may_switch = own.may_switch and kind == REGULAR and curvature.form == DENSE
    if may_switch and (may_end or stopping.is_near_end(run, predicted, rate)):
        own.trial, own.may_switch = own.last_mode, 0
    step = advance(run, own, curvature, kind, vectors, found)
    if step == STUCK or own.idle > _IDLE_STEPS:
        if may_end and predicted <= max(own.noise, _ROUNDING * abs(loss)):
            _finish(run, own, curvature, predicted, vectors)
        end(run, state.STALLED)
    if run.status != state.RUNNING:
        return
    if step != STUCK:
        loss = found[0]
        _accept(run, own, x, loss, vectors)
    own.last_rate = rate if own.last_predicted < math.inf else 0.0
    own.last_predicted = predicted if step == WHOLE else math.inf
    objective.count_step(run, x, loss)
    objective.end_if_unbounded(run, loss)
    if own.runaway >= _RUNAWAY_STEPS:
        end(run, state.UNBOUNDED)


@routine
def _finish(run: Any, own: Any, curvature: Curvature, predicted: float, vectors: Any) -> None:
    exact = curvature.form in (DENSE, FACTORED) and own.model == own.last_mode
    if exact and own.steady and own.last_predicted < math.inf and not run.singular:
        run.certified = certificate.is_resolved(run, own.noise, vectors)
    stopping.finish(run, view(run.x, (run.size,)), predicted, vectors)


@routine
def _accept(run: Any, own: Any, x: Any, loss: float, vectors: Any) -> None:
    unseen = stopping.is_unseen(run, run.loss, loss)
    own.idle = own.idle + 1 if unseen else 0
    own.runaway = own.runaway + 1 if unseen and stopping.strides_outward(run, x, vectors) else 0
    own.noise = own.noise if loss > run.loss - _NOISE_OUTGROWN * own.noise else 0.0
    own.current, own.model = 1 - own.current, own.trial
    p.copy(vectors[POINT], x)


@routine
def _prepare(run: Any, own: Any, side: int, out: Any, vectors: Any) -> None:
    """Find the slope, the box, the scales and the first radius at a new point."""
    n, x, flattened = run.size, view(run.x, (run.size,)), False
    gradient, root = out[1:], np.sqrt(abs(out[0])) if out[0] != 0 else 1.0
    objective.project_gradient(run, x, gradient, vectors[SLOPE], vectors[LEAST:])
    for k in entries(1 + n, len(out)):
        out[k] = where(abs(out[k]) < math.inf, out[k], 0.0)  # as at the cusp of |r|^1.5
    diagonal = vectors[SPARE] if side else out[1 + n :]
    for k in range(side):
        diagonal[k] = out[1 + n + k * (n + 1)]
    for k in entries(0, n):
        peak = vectors[PEAKS, k] = larger(vectors[PEAKS, k], np.sqrt(abs(diagonal[k])))
        reach = vectors[REACH, k] = larger(vectors[REACH, k], abs(x[k]))
        flattened |= p.anywhere(abs(diagonal[k]) < _FLATTENED * p.square(peak))
        by_slope, by_size = abs(gradient[k]) / root, where(x[k] != 0, root / abs(x[k]), 1.0)
        scale = where(peak != 0, peak, where(by_slope != 0, by_slope, by_size))
        if own.relative:
            scale = where(x[k] != 0, root / larger(abs(x[k]), _LEAST_MAGNITUDE * reach), scale)
        vectors[SCALES, k], vectors[GRADIENT, k] = scale, gradient[k]
    run.singular = flattened
    if not own.radius > 0:
        length = p.scaled_norm(vectors[SCALES], x)
        least = _LEAST_RADIUS * np.sqrt(abs(run.loss))
        own.radius = max(own.first_radius * length, least) if length > 0 else math.inf


@routine
def _note_curvature(run: Any, kind: int, slope: Any) -> None:
    """Tell the caller where curvature is missing. With no slope either, only it can go on."""
    run.singular |= NO_MINIMUM < kind < REGULAR
    if kind == NO_MINIMUM and dot(slope, slope) == 0:
        run.singular = 1
        end(run, state.CONVERGED)
