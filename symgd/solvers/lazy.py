"""Steps of SGD that touch only the parameters which their batch reads.

An entry that a batch does not read may still drift: by its momentum, a ridge or an L1 term. Any
number of such steps have a closed form, so they are taken at once, just before it is next read.
"""

from typing import Any

import numpy as np

from symgd.solvers import objective, state
from symgd.solvers import primitives as p
from symgd.solvers.primitives import address, entries, flushed, routine, view, where

# An entry's mark is the step that it has reached, and in the low bits which ridge it has.
RIDGE_BITS = 4
RIDGES = 2**RIDGE_BITS
# What a run of idle steps does: a 2 by 2 matrix on an entry and its velocity, then the shrinking
# for an L1 weight of 1.
DRIFT_COLUMNS = 5

SETTINGS = p.layout(
    kernel=int,  # which lists the entries that a batch reads
    count=int,  # of those, at most
    positions=int,  # room for them as the kernel gives them, and then as indices
    indices=int,
    marks=int,  # by entry; 0 if nothing drifts
    every=int,  # the indices of all entries
    ridges=int,  # the penalty's distinct curvatures
    drifts=int,  # by ridge and by the number of idle steps, up to `window`
    window=int,
    now=int,  # the steps so far
    settled=int,  # the last step at which all entries were up to date
)


@routine
def step(run: Any, descent: Any, rate: float, x: Any, velocity: Any, out: Any) -> None:
    """One step on the run's rows. The gradient's part of `out` is 0 before and after."""
    own, gradient = p.record(descent.lazy, SETTINGS), out[1:]
    read = view(own.indices, (own.count,), np.uint64)
    _list_entries(run, own, x, read)
    if own.marks:
        _catch_up(run, own, read, x, velocity)
    objective.add_bare_gradient(run, x, out)
    if own.marks:
        _move_with_drift(run, descent, read, x, velocity, gradient)
        own.now += 1
        if own.now - own.settled == own.window:
            settle(run, own, x, velocity)
    else:
        _move(run, rate, read, x, gradient)


@routine
def settle(run: Any, own: Any, x: Any, velocity: Any) -> None:
    """Bring all entries up to date."""
    if own.settled < own.now:
        _catch_up(run, own, view(own.every, (len(x),), np.uint64), x, velocity)
        own.settled = own.now


@routine
def _list_entries(run: Any, own: Any, x: Any, read: Any) -> None:
    """They may repeat, so each loop over them must leave an entry alone on a second visit."""
    positions = view(own.positions, (own.count,))
    p.fill(positions, 0.0)
    rows = run.start, run.stop, run.order, run.problem
    if p.call(own.kernel, (run.frame, address(x), 0, own.positions, *rows)):
        run.status = state.NO_MEMORY
    for j in entries(0, len(read)):
        read[j] = np.int64(where((positions[j] >= 0) & (positions[j] < len(x)), positions[j], 0.0))


@routine
def _move(run: Any, rate: float, read: Any, x: Any, gradient: Any) -> None:
    scale = run.scale
    for j in entries(0, len(read)):
        k = read[j]
        x[k] -= rate * (gradient[k] * scale)
        gradient[k] = 0.0
    if run.constrained:
        for j in entries(0, len(read)):
            x[read[j]] = objective.proximal(run, read[j], x[read[j]], 0.0)


@routine
def _catch_up(run: Any, own: Any, read: Any, x: Any, velocity: Any) -> None:
    marks, now, constrained = view(own.marks, (len(x),), np.int64), own.now, run.constrained
    drifts = view(own.drifts, (RIDGES, own.window + 1, DRIFT_COLUMNS))
    for j in entries(0, len(read)):
        k = read[j]
        ridge, idle, speed = marks[k] & (RIDGES - 1), now - (marks[k] >> RIDGE_BITS), velocity[k]
        moved = drifts[ridge, idle, 0] * x[k] + drifts[ridge, idle, 1] * speed
        velocity[k] = flushed(drifts[ridge, idle, 2] * x[k] + drifts[ridge, idle, 3] * speed)
        x[k] = objective.proximal(run, k, moved, drifts[ridge, idle, 4]) if constrained else moved
        marks[k] = (now << RIDGE_BITS) + ridge


@routine
def _move_with_drift(
    run: Any, descent: Any, read: Any, x: Any, velocity: Any, gradient: Any
) -> None:
    own, scale, constrained = p.record(descent.lazy, SETTINGS), run.scale, run.constrained
    marks, ridges = view(own.marks, (len(x),), np.int64), view(own.ridges, (RIDGES,))
    rate, momentum, ahead, now = descent.rate, descent.momentum, descent.nesterov, own.now
    for j in entries(0, len(read)):
        k = read[j]
        ridge, is_due = marks[k] & (RIDGES - 1), marks[k] >> RIDGE_BITS == now
        push = rate * (gradient[k] * scale + ridges[ridge] * x[k])
        speed = flushed(momentum * velocity[k] - push)
        moved = x[k] + (momentum * speed - push if ahead else speed)
        moved = objective.proximal(run, k, moved, rate) if constrained else moved
        x[k], velocity[k] = where(is_due, moved, x[k]), where(is_due, speed, velocity[k])
        gradient[k], marks[k] = 0.0, ((now + 1) << RIDGE_BITS) + ridge
