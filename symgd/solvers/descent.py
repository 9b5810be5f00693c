"""Gradient descent, with momentum or Adam's scaling, on all rows or on shuffled batches."""

import math
from typing import Any

import numpy as np

from symgd.solvers import state
from symgd.solvers.line_search import search
from symgd.solvers.objective import (
    begin,
    copy,
    count_step,
    dot,
    end,
    evaluate,
    is_finite,
    may_step,
    steepest,
    take,
)
from symgd.solvers.pointers import address, call, record, routine, view

_PATIENCE = 20  # iterations without a gain, after which the descent has come to rest


@routine
def descend(run_address: int) -> int:
    """w <- w - rate * gradient. With batches, an iteration is one pass over all rows."""
    run = record(run_address, state.RUN)
    n = run.size
    best = view(run.x, (n,), np.float64)
    vectors = view(take(run, 7 * n), (7, n), np.float64)
    outs = view(take(run, 2 * n + 2), (2, n + 1), np.float64)
    x, slope, memory, box, out = vectors[0], vectors[1], vectors[2:5], vectors[5:], outs[0]
    copy(best, x)
    if not begin(run, state.GRADIENT, x, out):
        return 0
    steepest(run, x, out[1:], slope, box)
    least, first_slope, idle, steps = out[0], math.sqrt(dot(slope, slope)), 0, 0
    if first_slope == 0:
        end(run, state.CONVERGED)
    while may_step(run):
        previous = out[0]
        if run.batch:
            steps = _epoch(run, x, memory, outs[1], steps)
            evaluate(run, state.VALUE, x, 0, out[:1])
        elif run.rate == run.rate:
            _update(run, x, out[1:], memory, run.iterations)
            evaluate(run, state.GRADIENT, x, 0, out)
        else:
            _searched_update(run, (x, out, slope, box), memory, outs[1])
        if run.status != state.RUNNING or not _is_sane(run, out, least):
            break
        count_step(run, x, out[0])
        gain = run.tol * abs(least) if run.batch else 0.0
        idle = 0 if out[0] < least - gain else idle + 1
        if out[0] <= least + 1e-15 * abs(least):
            least = min(least, out[0])
            copy(x, best)
        if not run.batch:
            steepest(run, x, out[1:], slope, box)
            steady = abs(out[0] - previous) <= run.tol * max(abs(out[0]), abs(run.first_loss))
            if steady and math.sqrt(dot(slope, slope)) <= run.tol * first_slope:
                end(run, state.CONVERGED)
        if idle >= _PATIENCE and (run.batch or abs(out[0] - previous) <= 1e-15 * abs(least)):
            end(run, state.STALLED)
    _finish(run, x, best, out[0], least)
    return 0


@routine
def _is_sane(run: Any, out: Any, least: float) -> bool:
    if out[0] < -1e200:
        end(run, state.UNBOUNDED)
    elif not is_finite(out, len(out)) or _has_soared(run, out[0], least, 1e12):
        end(run, state.DIVERGED)
    return bool(run.status == state.RUNNING)


@routine
def _has_soared(run: Any, loss: float, least: float, factor: float) -> bool:
    span = abs(run.first_loss) + (run.first_loss - least)
    return bool(loss > run.first_loss + factor * (span if span > 0 else 1.0))


@routine
def _finish(run: Any, x: Any, best: Any, loss: float, least: float) -> None:
    """Leave the best point; or the last, if that converged or a count of steps was asked for."""
    ended = run.status == state.LIMIT or run.status == state.STALLED
    if ended and _has_soared(run, loss, least, 1e3 if run.tol == 0 else 1e-2):
        run.status = state.DIVERGED
    if run.status == state.CONVERGED or (run.status == state.LIMIT and run.tol == 0):
        copy(x, best)
    else:
        run.loss = least


@routine
def _rate(run: Any, step: int) -> float:
    if not run.schedule:
        return float(run.rate)
    cell = view(run.work + 8 * run.used, (2,), np.float64)
    cell[0], cell[1] = step, 0.0
    call(run.schedule, (run.schedule_frame, address(cell), 0, address(cell) + 8, 0, 1, 0, 0))
    return float(cell[1])


@routine
def _update(run: Any, x: Any, gradient: Any, memory: Any, step: int) -> None:
    """One step at the set rate."""
    rate, momentum, velocity, square = _rate(run, step), run.momentum, memory[0], memory[1]
    if run.adaptive:
        decay, epsilon = run.decay, run.epsilon
        rate /= 1 - momentum ** float(step + 1)
        unbias = 1 / math.sqrt(1 - decay ** float(step + 1))
        for k in range(len(x)):
            velocity[k] = _flushed(momentum * velocity[k] + (1 - momentum) * gradient[k])
            square[k] = _flushed(decay * square[k] + (1 - decay) * gradient[k] ** 2)
            memory[2, k] = rate / (math.sqrt(square[k]) * unbias + epsilon)
            x[k] -= memory[2, k] * velocity[k]
    else:
        ahead = run.nesterov
        for k in range(len(x)):
            velocity[k] = _flushed(momentum * velocity[k] - rate * gradient[k])
            x[k] += momentum * velocity[k] - rate * gradient[k] if ahead else velocity[k]
    if run.constrained:
        _constrain(run, x, memory[2], rate / (1 - momentum))


@routine
def _flushed(value: float) -> float:
    """A running mean that decays to nothing would pass through subnormals, which are slow."""
    return 0.0 if abs(value) < 1e-300 else value


@routine
def _constrain(run: Any, x: Any, rates: Any, rate: float) -> None:
    """Shrink toward 0 by the L1 term's share of the step, then move into the bounds."""
    lower, upper = view(run.lower, x.shape, np.float64), view(run.upper, x.shape, np.float64)
    l1 = view(run.l1, x.shape, np.float64)
    for k in range(len(x)):
        shrunk = max(abs(x[k]) - l1[k] * (rates[k] if run.adaptive else rate), 0.0)
        x[k] = min(max(math.copysign(shrunk, x[k]) + 0.0, lower[k]), upper[k])


@routine
def _searched_update(run: Any, at: Any, memory: Any, found: Any) -> None:
    """One step of a length that a line search finds, starting from the last one's."""
    x, out, slope, _ = at
    step, point = memory[0], memory[1]
    for k in range(len(x)):
        step[k] = run.momentum * step[k] - slope[k]
    if dot(step, slope) >= -0.1 * dot(slope, slope):
        for k in range(len(x)):
            step[k] = -slope[k]
    guess = run.radius if run.radius > 0 else 1 / max(math.sqrt(dot(step, step)), 1e-300)
    run.radius = search(run, at, step, guess, 0.7, (point, found))
    if run.radius == 0:
        end(run, state.STALLED)
    else:
        copy(point, x)
        copy(found, out)


@routine
def _epoch(run: Any, x: Any, memory: Any, out: Any, steps: int) -> int:
    """A step for each batch of the shuffled rows. Returns the count of steps so far."""
    start, stop, scale, kept = run.start, run.stop, run.scale, run.order
    rows = view(run.work + 8 * (run.used + 2), (stop - start,), np.int64)
    if steps == 0:
        for k in range(len(rows)):
            rows[k] = view(kept, (stop,), np.int64)[start + k] if kept else start + k
    _shuffle(run, rows)
    run.order, run.start = address(rows), 0
    while run.start < len(rows) and run.status == state.RUNNING:
        run.stop = min(run.start + run.batch, len(rows))
        run.scale = scale * len(rows) / (run.stop - run.start)
        evaluate(run, state.GRADIENT, x, 0, out)
        _update(run, x, out[1:], memory, steps)
        run.start, steps = run.stop, steps + 1
    run.start, run.stop, run.scale, run.order = start, stop, scale, kept
    return steps


@routine
def _shuffle(run: Any, rows: Any) -> None:
    """Fisher and Yates's shuffle, on the high bits of Knuth's 64-bit linear generator."""
    for k in range(len(rows) - 1, 0, -1):
        bits = np.uint64(run.seed) * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        run.seed = bits
        other = int(float(bits >> np.uint64(11)) * 2.0**-53 * (k + 1))
        rows[k], rows[other] = rows[other], rows[k]
