"""What every solver does with its run: evaluate, keep within bounds, and record progress."""

import math
from typing import Any

import numpy as np

from symgd.solvers import state
from symgd.solvers.primitives import (
    address,
    anywhere,
    call,
    entries,
    fill,
    is_finite,
    larger,
    plus,
    routine,
    smaller,
    view,
    where,
)

_MODES = len(state.MODES)
_BOTTOMLESS = -1e200  # loss < this: it falls for ever
_LEAST_SCALE = 1e-6  # the scale of the loss >= this * |loss|, however little was gained


@routine
def take(run: Any, length: int) -> Any:
    """The address of some working memory, which is 0 when the run begins."""
    start = run.work + 8 * run.used
    run.used += length
    if run.many and not run.begun:  # a single problem's is new, and costs nothing until touched
        fill(view(start, (length,)), 0.0)
    return start


@routine
def ask(run: Any, request: int, x: int, v: int, out: int) -> None:
    """Call back into Python, which may stop the run."""
    run.go_on = 0
    call(run.callback, (request, x, v, out))
    if not run.go_on:
        run.status = state.STOPPED


@routine
def evaluate(run: Any, mode: int, x: Any, v: int, out: Any) -> None:
    """Fill `out` with a mode's result. A value includes the L1 term; no derivative does."""
    kernels, at, into = view(run.kernels, (2, _MODES), np.int64), address(x), address(out)
    fill(out, 0.0)
    if kernels[0, mode] == 0:
        ask(run, mode, at, v, into)
    else:
        rows, scale = (run.start, run.stop, run.order, run.problem), run.scale
        failed = call(int(kernels[0, mode]), (run.frame, at, v, into, *rows))
        for k in entries(0, len(out)):
            out[k] *= scale
        if run.penalty_frame:
            failed |= call(int(kernels[1, mode]), (run.penalty_frame, at, v, into, 0, 1, 0, 0))
        if failed:
            run.status = state.NO_MEMORY
    if run.constrained and mode != state.HVP and mode <= state.DIAGONAL:
        l1 = view(run.l1, (run.size,))
        for k in entries(0, len(x)):
            out[0] = plus(out[0], l1[k] * abs(x[k]))
    _count_evaluation(run)
    if run.status != state.RUNNING:
        out[0] = math.nan


@routine
def add_bare_gradient(run: Any, x: Any, out: Any) -> None:
    """Add the rows' value and gradient to `out` by the linked kernel: no scale, no penalty."""
    kernel = view(run.kernels, (_MODES,), np.int64)[state.GRADIENT]
    rows = run.start, run.stop, run.order, run.problem
    if call(int(kernel), (run.frame, address(x), 0, address(out), *rows)):
        run.status = state.NO_MEMORY
    _count_evaluation(run)


@routine
def _count_evaluation(run: Any) -> None:
    """Use up some of the allowance, and now and then let Python in."""
    run.allowance -= 1
    run.since_pause += 1
    if run.since_pause >= run.pause_every:
        run.since_pause = 0
        ask(run, state.PAUSE, 0, 0, 0)


@routine
def begin(run: Any, mode: int, x: Any, out: Any) -> bool:
    """Evaluate at the start, and return whether the solver can go on from there."""
    evaluate(run, mode, x, 0, out)
    if run.status == state.RUNNING and not is_finite(out, 1 + len(x)):
        run.status = state.BAD_START
    run.base = 0.0
    if run.by_slopes and run.status == state.RUNNING:
        run.base, out[0] = out[0] - run.slope_scale, run.slope_scale
    run.begun, run.first_loss = 1, out[0]
    _note(run, x, out[0])
    return bool(run.status == state.RUNNING)


@routine
def _note(run: Any, x: Any, loss: float) -> None:
    run.loss = loss
    if run.history:
        view(run.history, (state.HISTORY_LENGTH,))[run.recorded] = run.base + loss
        run.recorded += 1
        if run.recorded == state.HISTORY_LENGTH:
            ask(run, state.FLUSH_HISTORY, 0, 0, 0)
            run.recorded %= state.HISTORY_LENGTH
    if run.watched and run.status == state.RUNNING:
        ask(run, state.WATCH, address(x), 0, 0)


@routine
def count_step(run: Any, x: Any, loss: float) -> None:
    """Record one iteration."""
    run.iterations += 1
    _note(run, x, loss)


@routine
def goes_on(run: Any) -> bool:
    """Whether to begin an iteration. A solver that returns here still running can be resumed."""
    return bool(run.status == state.RUNNING and run.allowance > 0)


@routine
def may_step(run: Any) -> bool:
    """Whether the run has a step left."""
    if run.status == state.RUNNING and run.iterations >= run.max_iter:
        run.status = state.LIMIT
    return bool(run.status == state.RUNNING)


@routine
def end(run: Any, status: int) -> None:
    """Give the run its verdict. With a tolerance of 0, being at rest does not end it."""
    at_rest = status == state.CONVERGED or status == state.STALLED
    if run.status == state.RUNNING and not (at_rest and run.tol == 0):
        run.status = status


@routine
def end_if_unbounded(run: Any, loss: float) -> None:
    """End a run whose loss is on its way to -inf."""
    if loss < _BOTTOMLESS:
        end(run, state.UNBOUNDED)


@routine
def loss_scale(run: Any, loss: float) -> Any:
    """What a change of the loss is small against. A large constant in the loss does not count."""
    return max(min(abs(loss), run.first_loss - loss), _LEAST_SCALE * abs(loss))


@routine
def total_reduction(run: Any, loss: float) -> Any:
    """How far the loss has come down, but at most 1: a dreadful start must not excuse the end."""
    return min(run.first_loss - loss, 1.0)


@routine
def project_gradient(run: Any, x: Any, gradient: Any, slope: Any, box: Any) -> None:
    """The slope of the whole objective that can be descended, and the box in which it holds.

    An L1 term is linear while no entry changes sign, so it becomes a slope and a bound at 0 (the
    pseudo-gradient and orthant of OWL-QN). An entry that its bound holds gets a box of one point,
    and the slope 0.
    """
    if not run.constrained:
        for k in entries(0, len(x)):
            slope[k], box[0, k], box[1, k] = gradient[k], -math.inf, math.inf
        return
    shape = (run.size,)
    lower, upper, l1 = view(run.lower, shape), view(run.upper, shape), view(run.l1, shape)
    for k in entries(0, len(x)):
        g, at, weight = gradient[k], x[k], l1[k]
        positive = (weight > 0) & ((at > 0) | ((at == 0) & (g < -weight)))
        negative = (weight > 0) & ((at < 0) | ((at == 0) & (g > weight)))
        least = where((weight == 0) | negative, lower[k], larger(lower[k], 0.0))
        most = where((weight == 0) | positive, upper[k], smaller(upper[k], 0.0))
        g = where(positive, g + weight, where(negative, g - weight, g))
        held = (least >= most) | points_outside(at, -g, least, most)
        slope[k] = where(held, 0.0, g)
        box[0, k], box[1, k] = where(held, at, least), where(held, at, most)


@routine
def points_outside(x: Any, direction: Any, least: Any, most: Any) -> Any:
    """Whether an entry sits on a bound that a direction would take it across."""
    return ((x <= least) & (direction < 0)) | ((x >= most) & (direction > 0))


@routine
def move(x: Any, step: Any, length: float, box: Any, into: Any) -> None:
    """x + length * step, kept in the box."""
    for k in entries(0, len(x)):
        into[k] = smaller(larger(x[k] + length * step[k], box[0, k]), box[1, k])


@routine
def proximal(run: Any, k: Any, value: Any, rate: Any) -> Any:
    """Shrink entry k's value toward 0 by the L1 term's share of a step, then into its bounds."""
    shape = (run.size,)
    shrunk = larger(abs(value) - view(run.l1, shape)[k] * rate, 0.0)
    signed = where(value < 0, 0.0 - shrunk, shrunk)
    return smaller(larger(signed, view(run.lower, shape)[k]), view(run.upper, shape)[k])


@routine
def differs(x: Any, point: Any) -> bool:
    """Whether two points differ at all."""
    found = False
    for k in entries(0, len(x)):
        found |= anywhere(x[k] != point[k])
    return found
