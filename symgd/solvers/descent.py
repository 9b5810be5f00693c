"""Gradient descent, with momentum or Adam's scaling, on all rows or on shuffled batches."""

from typing import Any

import numpy as np

from symgd.solvers import lazy, objective, state
from symgd.solvers import primitives as p
from symgd.solvers.line_search import Iterate, Ray, search
from symgd.solvers.many import each_problem
from symgd.solvers.objective import end, evaluate, take
from symgd.solvers.primitives import address, copy, dot, entries, flushed, routine, view

SETTINGS = p.layout(
    rate=float,  # NaN for a line search
    schedule=int,  # the kernel of the learning rate as a formula in t, or 0
    schedule_frame=int,
    momentum=float,  # Adam's beta1
    nesterov=int,
    adaptive=int,  # whether to use Adam's scaling
    decay=float,  # Adam's beta2
    epsilon=float,
    batch=int,  # 0 for all rows
    seed=int,
    lazy=int,  # a record of `lazy.SETTINGS`, or 0 for dense steps
    # The progress.
    updates=int,
    random=int,  # the state of the shuffle's generator
    momentum_power=float,  # beta1 and beta2 to the power of `updates`
    decay_power=float,
    length=float,  # that the last line search found
    least=float,  # of the losses so far
    first_slope=float,
    idle=int,  # iterations since the loss last fell
)
_PATIENCE = 20  # idle >= this: the descent has come to rest
_ROUNDING = 1e-15  # |change| <= this * |loss|: the loss has not changed
_WOLFE = 0.7  # the line search's curvature condition
_DOWNHILL = 0.1  # -step.slope <= this * slope.slope: momentum leads astray, and is dropped
# loss - first loss > this * its range so far: the run has diverged. The first holds at any step,
# the second at the end, and the third at the end of a set count of steps.
_SOARED, _ENDED_HIGH, _COUNTED_HIGH = 1e12, 1e-2, 1e3
_MULTIPLIER, _INCREMENT = 6364136223846793005, 1442695040888963407  # Knuth's 64-bit generator


@routine
def entry(run_address: int) -> int:
    """The solver, as `forms` calls it."""
    return each_problem(_descend, run_address)


@routine
def _descend(run: Any) -> None:
    """w <- w - rate * gradient. With batches, an iteration is one pass over all rows."""
    own, n, best = p.record(run.settings, SETTINGS), run.size, view(run.x, (run.size,))
    vectors = view(take(run, 7 * n), (7, n))
    take(run, (-run.used - 1) % state.LINE)  # so that the gradient starts on a line, as x does
    outs = view(take(run, 2 * n + 2), (2, n + 1))
    x, out, memory = vectors[0], outs[0], vectors[2:5]
    here, ray = Iterate(x, out), Ray(memory[0], vectors[1], vectors[5:])
    if not run.begun:
        copy(best, x)
        if not objective.begin(run, state.GRADIENT, x, out):
            return
        _reset(run, own, here, ray)
    while objective.goes_on(run) and objective.may_step(run):
        previous = out[0]
        if own.batch:
            _epoch(run, own, x, memory, out)
            evaluate(run, state.VALUE, x, 0, out[:1])
        elif own.rate == own.rate:
            _update(run, own, x, out[1:], memory)
            evaluate(run, state.GRADIENT, x, 0, out)
        else:
            _searched_update(run, own, here, ray, Iterate(memory[1], outs[1]))
        objective.end_if_unbounded(run, out[0])
        if not p.is_finite(out, 1 if own.batch else len(out)) or _has_risen(
            run, own, out[0], _SOARED
        ):
            end(run, state.DIVERGED)
        if run.status == state.RUNNING:
            objective.count_step(run, x, out[0])
            _keep_best(run, own, here, best)
            _end_if_at_rest(run, own, here, ray, abs(out[0] - previous))
    if run.status != state.RUNNING:
        _finish(run, own, here, best)


@routine
def _slope_length(run: Any, own: Any, here: Iterate, ray: Ray) -> Any:
    if own.batch and not run.constrained:  # nothing will read the ray
        return np.sqrt(dot(here.out[1:], here.out[1:]))
    objective.project_gradient(run, here.x, here.out[1:], ray.slope, ray.box)
    return np.sqrt(dot(ray.slope, ray.slope))


@routine
def _reset(run: Any, own: Any, here: Iterate, ray: Ray) -> None:
    own.updates, own.idle, own.random, own.length = 0, 0, own.seed, 0.0
    own.momentum_power = own.decay_power = 1.0
    own.least, own.first_slope = here.out[0], _slope_length(run, own, here, ray)
    if own.first_slope == 0:
        end(run, state.CONVERGED)


@routine
def _keep_best(run: Any, own: Any, here: Iterate, best: Any) -> None:
    loss, least = here.out[0], own.least
    margin = run.tol * abs(least) if own.batch else 0.0
    own.idle = 0 if loss < least - margin else own.idle + 1
    if loss <= least + _ROUNDING * abs(least):
        own.least = min(least, loss)
        copy(here.x, best)


@routine
def _end_if_at_rest(run: Any, own: Any, here: Iterate, ray: Ray, change: float) -> None:
    if not own.batch:
        flat = _slope_length(run, own, here, ray) <= run.tol * own.first_slope
        if flat and change <= run.tol * max(abs(here.out[0]), abs(run.first_loss)):
            end(run, state.CONVERGED)
    if own.idle >= _PATIENCE and (own.batch > 0 or change <= _ROUNDING * abs(own.least)):
        end(run, state.STALLED)


@routine
def _has_risen(run: Any, own: Any, loss: float, factor: float) -> bool:
    span = abs(run.first_loss) + (run.first_loss - own.least)
    return bool(loss > run.first_loss + factor * (span if span > 0 else 1.0))


@routine
def _finish(run: Any, own: Any, here: Iterate, best: Any) -> None:
    """Leave the best point; or the last, if that converged or a count of steps was asked for."""
    ended = run.status == state.LIMIT or run.status == state.STALLED
    if ended and _has_risen(run, own, here.out[0], _COUNTED_HIGH if run.tol == 0 else _ENDED_HIGH):
        run.status = state.DIVERGED
    if run.status == state.CONVERGED or (run.status == state.LIMIT and run.tol == 0):
        copy(here.x, best)
    else:
        run.loss = own.least


@routine
def _rate(run: Any, own: Any) -> Any:
    if not own.schedule:
        return own.rate
    cell = view(run.work + 8 * run.used, (2,))
    cell[0], cell[1] = own.updates, 0.0
    p.call(own.schedule, (own.schedule_frame, address(cell), 0, address(cell) + 8, 0, 1, 0, 0))
    return cell[1]


@routine
def _update(run: Any, own: Any, x: Any, gradient: Any, memory: Any) -> None:
    """One step at the set rate. `memory` holds the velocity, and Adam's mean square and rates."""
    rate, momentum, velocity = _rate(run, own), own.momentum, memory[0]
    own.updates += 1
    if own.adaptive:
        decay, epsilon, mean_square, rates = own.decay, own.epsilon, memory[1], memory[2]
        own.momentum_power = flushed(own.momentum_power * momentum)
        own.decay_power = flushed(own.decay_power * decay)
        rate, unbias = rate / (1 - own.momentum_power), 1 / np.sqrt(1 - own.decay_power)
        for k in entries(0, len(x)):
            velocity[k] = flushed(momentum * velocity[k] + (1 - momentum) * gradient[k])
            mean_square[k] = flushed(decay * mean_square[k] + (1 - decay) * p.square(gradient[k]))
            rates[k] = rate / (np.sqrt(mean_square[k]) * unbias + epsilon)
            x[k] -= rates[k] * velocity[k]
    else:
        ahead = own.nesterov
        for k in entries(0, len(x)):
            velocity[k] = flushed(momentum * velocity[k] - rate * gradient[k])
            x[k] += momentum * velocity[k] - rate * gradient[k] if ahead else velocity[k]
    if run.constrained:
        if not own.adaptive:
            p.fill(memory[2], rate / (1 - momentum))
        for k in entries(0, len(x)):
            x[k] = objective.proximal(run, k, x[k], memory[2, k])


@routine
def _searched_update(run: Any, own: Any, here: Iterate, ray: Ray, trial: Iterate) -> None:
    """One step of a length that a line search finds, starting from the last one's."""
    step, slope = ray.step, ray.slope
    for k in entries(0, len(step)):
        step[k] = own.momentum * step[k] - slope[k]
    if -dot(step, slope) <= _DOWNHILL * dot(slope, slope):
        for k in entries(0, len(step)):
            step[k] = -slope[k]
    guess = own.length if own.length > 0 else 1 / max(np.sqrt(dot(step, step)), p.TINY)
    own.length = search(run, here, ray, guess, _WOLFE, trial)
    if own.length == 0:
        end(run, state.STALLED)
    else:
        copy(trial.x, here.x)
        copy(trial.out, here.out)


@routine
def _epoch(run: Any, own: Any, x: Any, memory: Any, out: Any) -> None:
    """A step for each batch of the shuffled rows."""
    start, stop, scale, kept = run.start, run.stop, run.scale, run.order
    rows = view(run.work + 8 * (run.used + 2), (stop - start,), np.int64)
    if own.updates == 0:
        for k in range(len(rows)):
            rows[k] = view(kept, (stop,), np.int64)[start + k] if kept else start + k
    _shuffle(own, rows)
    run.order, run.start = address(rows), 0
    p.fill(out, 0.0)
    # Momentum against a bound has no closed form, and a problem may bring bounds of its own.
    is_lazy = own.lazy != 0 and not (own.momentum > 0 and run.constrained)
    is_plain = not (own.adaptive or own.momentum > 0 or run.penalty_frame or run.constrained)
    while run.start < len(rows) and run.status == state.RUNNING:
        run.stop = min(run.start + own.batch, len(rows))
        run.scale = scale * len(rows) / (run.stop - run.start)
        if is_lazy:
            lazy.step(run, own, _rate(run, own), x, memory[0], out)
            own.updates += 1
        elif is_plain:
            _plain_step(run, own, x, out)
        else:
            evaluate(run, state.GRADIENT, x, 0, out)
            _update(run, own, x, out[1:], memory)
        run.start = run.stop
    if is_lazy:
        lazy.settle(run, p.record(own.lazy, lazy.SETTINGS), x, memory[0])
    run.start, run.stop, run.scale, run.order = start, stop, scale, kept


@routine
def _plain_step(run: Any, own: Any, x: Any, out: Any) -> None:
    """One pass over the parameters scales the gradient, steps, and clears it for the next batch."""
    objective.add_bare_gradient(run, x, out)
    rate, scale, gradient = _rate(run, own), run.scale, out[1:]
    own.updates += 1
    for k in entries(0, len(x)):
        x[k] -= rate * (gradient[k] * scale)
        gradient[k] = 0.0


@routine
def _shuffle(own: Any, rows: Any) -> None:
    """Fisher and Yates's shuffle, on the generator's high 53 bits. The record wraps at 64."""
    for k in range(len(rows) - 1, 0, -1):
        own.random = own.random * _MULTIPLIER + _INCREMENT
        other = int(((own.random >> 11) & (2**53 - 1)) * 2.0**-53 * (k + 1))
        rows[k], rows[other] = rows[other], rows[k]
