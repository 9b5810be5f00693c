"""L-BFGS. Bounds and L1 terms are met by taking each step in the box that `steepest` gives."""

import math
from typing import Any

import numpy as np

from symgd.solvers import state
from symgd.solvers.line_search import search
from symgd.solvers.objective import (
    add_multiple,
    begin,
    copy,
    count_step,
    dot,
    end,
    fall,
    loss_scale,
    may_step,
    steepest,
    take,
)
from symgd.solvers.pointers import record, routine, view


@routine
def lbfgs(run_address: int) -> int:
    """Descend along the slope as bent by the last few steps."""
    run = record(run_address, state.RUN)
    n, memory = run.size, run.memory
    x, scales = view(run.x, (n,), np.float64), view(run.scales, (n,), np.float64)
    vectors = view(take(run, 5 * n), (5, n), np.float64)
    outs = view(take(run, 2 * n + 2), (2, n + 1), np.float64)
    pairs = view(take(run, 2 * memory * n), (memory, 2, n), np.float64)
    weights = view(take(run, 2 * memory), (2, memory), np.float64)
    slope, step, point, box, out = vectors[0], vectors[1], vectors[2], vectors[3:], outs[0]
    if not begin(run, state.GRADIENT, x, out):
        return 0
    count, stretch = 0, 1.0
    while run.status == state.RUNNING:
        steepest(run, x, out[1:], slope, box)
        _direction(slope, scales, stretch, pairs, weights, count, step)
        if run.constrained:
            _keep_inside(x, box, step)
        promised = -dot(slope, step) / 2
        if promised == 0 or (count and _is_negligible(run, promised, out[0])):
            end(run, state.CONVERGED)
        if not may_step(run):
            break
        found = (
            promised > 0 and search(run, (x, out, slope, box), step, 1.0, 0.9, (point, outs[1])) > 0
        )
        if found:
            pair = pairs[count % memory]
            stretch, count = _remember(
                (x, out, box), (point, outs[1]), scales, pair, weights[0], count, stretch
            )
            copy(point, x)
            copy(outs[1], out)
        elif count:
            count = 0  # try once more, without the memory
            continue
        else:
            end(run, state.STALLED)
        if run.status == state.RUNNING:
            count_step(run, x, out[0])
        if out[0] < -1e200:
            end(run, state.UNBOUNDED)
    return 0


@routine
def _is_negligible(run: Any, gain: float, loss: float) -> bool:
    """A loss whose minimum is 0 is measured against where it began."""
    return bool(gain <= run.tol**2 * max(loss_scale(run, loss), 1e-12 * fall(run, loss)))


@routine
def _direction(
    slope: Any, scales: Any, stretch: float, pairs: Any, weights: Any, count: int, step: Any
) -> None:
    """The two-loop recursion. `weights` holds each pair's 1/(s.y), and room for its coefficient."""
    memory = len(pairs)
    oldest = max(count - memory, 0)
    for k in range(len(step)):
        step[k] = -slope[k]
    for age in range(count - oldest):
        slot = (count - 1 - age) % memory
        weights[1, slot] = weights[0, slot] * dot(pairs[slot, 0], step)
        add_multiple(-weights[1, slot], pairs[slot, 1], step)
    for k in range(len(step)):
        step[k] *= stretch * scales[k]
    for number in range(oldest, count):
        slot = number % memory
        factor = weights[1, slot] - weights[0, slot] * dot(pairs[slot, 1], step)
        add_multiple(factor, pairs[slot, 0], step)


@routine
def _keep_inside(x: Any, box: Any, step: Any) -> None:
    for k in range(len(x)):
        if (x[k] <= box[0, k] and step[k] < 0) or (x[k] >= box[1, k] and step[k] > 0):
            step[k] = 0.0


@routine
def _remember(
    old: Any, new: Any, scales: Any, pair: Any, inverses: Any, count: int, stretch: float
) -> tuple[float, int]:
    """Store a step and its change of gradient, unless it shows no positive curvature."""
    (x, out, box), (point, found) = old, new
    curvature = change = 0.0
    for k in range(len(x)):
        bend = found[1 + k] - out[1 + k] if box[0, k] < box[1, k] else 0.0
        curvature += (point[k] - x[k]) * bend
        change += scales[k] * bend**2
    if not (curvature > 0 and math.isfinite(curvature / change + 1 / curvature)):
        return stretch, count
    for k in range(len(x)):
        pair[0, k] = point[k] - x[k]
        pair[1, k] = found[1 + k] - out[1 + k] if box[0, k] < box[1, k] else 0.0
    inverses[count % len(inverses)] = 1 / curvature
    return curvature / change, count + 1
