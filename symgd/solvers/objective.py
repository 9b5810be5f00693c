"""What every solver does with its run: evaluate, keep within bounds, and record progress."""

import math
from typing import Any

import numpy as np

from symgd.solvers import state
from symgd.solvers.pointers import address, call, routine, summing_routine, view

_MODES = len(state.MODES)


@routine
def take(run: Any, length: int) -> int:
    """The address of some working memory, set to 0."""
    start = run.work + 8 * run.used
    run.used += length
    numbers = view(start, (length,), np.float64)
    for k in range(length):
        numbers[k] = 0.0
    return int(start)


@routine
def ask(run: Any, request: int, x: int, v: int, out: int) -> None:
    """Call back into Python, which may stop the run."""
    if run.callback:
        run.go_on = False
        call(run.callback, (request, x, v, out))
        if not run.go_on:
            run.status = state.STOPPED


@routine
def evaluate(run: Any, mode: int, x: Any, v: int, out: Any) -> None:
    """Fill `out` with a mode's result. A value includes the L1 term; no derivative does."""
    kernels = view(run.kernels, (2, _MODES), np.int64)
    for k in range(len(out)):
        out[k] = 0.0
    if kernels[0, mode] == 0:
        ask(run, mode, address(x), v, address(out))
    else:
        at, rows = address(x), (run.start, run.stop, run.order, run.problem)
        failed = call(kernels[0, mode], (run.frame, at, v, address(out), *rows))
        for k in range(len(out)):
            out[k] *= run.scale
        if run.penalty_frame:
            failed |= call(kernels[1, mode], (run.penalty_frame, at, v, address(out), 0, 1, 0, 0))
        if failed:
            run.status = state.NO_MEMORY
    if run.constrained and mode != state.HVP and mode != state.SCORES:
        l1 = view(run.l1, x.shape, np.float64)
        for k in range(len(x)):
            out[0] += l1[k] * abs(x[k])
    run.since_pause += 1
    if run.since_pause >= run.pause_every:
        run.since_pause = 0
        ask(run, state.PAUSE, 0, 0, 0)
    if run.status != state.RUNNING:
        out[0] = math.nan


@routine
def is_finite(out: Any, count: int) -> bool:
    """Whether the first entries are all finite."""
    total = 0.0
    for k in range(count):
        total += 0.0 * out[k]
    return total == 0.0


@routine
def begin(run: Any, mode: int, x: Any, out: Any) -> bool:
    """Evaluate at the start, and return whether the solver can go on from there."""
    evaluate(run, mode, x, 0, out)
    run.first_loss = out[0]
    if run.status == state.RUNNING and not is_finite(out, min(len(out), 1 + len(x))):
        run.status = state.BAD_START
    note(run, x, out[0])
    return bool(run.status == state.RUNNING)


@routine
def note(run: Any, x: Any, loss: float) -> None:
    """Record a point's loss."""
    run.loss = loss
    if run.history:
        view(run.history, (state.HISTORY_LENGTH,), np.float64)[run.recorded] = loss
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
    note(run, x, loss)


@routine
def may_step(run: Any) -> bool:
    """Whether the run goes on."""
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
def loss_scale(run: Any, loss: float) -> float:
    """What a change of the loss is small against. A large constant in the loss does not count."""
    gained = run.first_loss - loss
    return max(min(abs(loss), gained), 1e-6 * abs(loss))


@routine
def fall(run: Any, loss: float) -> float:
    """How far the loss has come down, but at most 1: a dreadful start must not excuse the end."""
    return float(min(run.first_loss - loss, 1.0))


@routine
def steepest(run: Any, x: Any, gradient: Any, slope: Any, box: Any) -> None:
    """The slope of the whole objective that can be descended, and the box in which it holds.

    An L1 term is linear while no entry changes sign, so it becomes a slope and a bound at 0. An
    entry that its bound holds gets a box of one point, and the slope 0.
    """
    lower, upper = view(run.lower, x.shape, np.float64), view(run.upper, x.shape, np.float64)
    l1 = view(run.l1, x.shape, np.float64)
    for k in range(len(x)):
        g, least, most = gradient[k], lower[k], upper[k]
        if l1[k] > 0:
            if x[k] > 0 or (x[k] == 0 and g < -l1[k]):
                g, least = g + l1[k], max(least, 0.0)
            elif x[k] < 0 or g > l1[k]:
                g, most = g - l1[k], min(most, 0.0)
            else:
                least = most = 0.0
        if least == most or (x[k] <= least and g > 0) or (x[k] >= most and g < 0):
            g, least, most = 0.0, x[k], x[k]
        slope[k], box[0, k], box[1, k] = g, least, most


@routine
def move(x: Any, step: Any, length: float, box: Any, into: Any) -> None:
    """x + length * step, kept in the box."""
    for k in range(len(x)):
        into[k] = min(max(x[k] + length * step[k], box[0, k]), box[1, k])


@routine
def copy(source: Any, into: Any) -> None:
    """into[:] = source, which numba would do through a temporary."""
    for k in range(len(into)):
        into[k] = source[k]


@summing_routine
def dot(a: Any, b: Any) -> float:
    """The dot product, over the length of `a`."""
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@summing_routine
def add_multiple(factor: float, source: Any, into: Any) -> None:
    """into += factor * source."""
    for k in range(len(into)):
        into[k] += factor * source[k]


@summing_routine
def scaled_norm(scales: Any, vector: Any) -> float:
    """The length of a vector whose entries are multiplied by scales."""
    total = 0.0
    for k in range(len(vector)):
        total += (scales[k] * vector[k]) ** 2
    return math.sqrt(total)
