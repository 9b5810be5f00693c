"""The line search of gradient descent and L-BFGS."""

import math
from typing import Any

from symgd.solvers import state
from symgd.solvers.objective import evaluate, is_finite, move
from symgd.solvers.pointers import routine

_MOST_TRIALS = 100
_ROUNDING = 1e-13


@routine
def search(run: Any, at: Any, step: Any, length: float, flatness: float, trial: Any) -> float:
    """Find a length that lowers the loss enough, and past which the slope has eased.

    `at` is (x, value and gradient, slope, box), and `trial` (point, value and gradient) receives
    the result. Where the loss is too flat to compare, the slope alone decides. Returns the length,
    or 0 if there is none.
    """
    x, out, _, box = at
    point, found = trial
    short, long = 0.0, math.inf
    for attempt in range(_MOST_TRIALS):
        move(x, step, length, box, point)
        evaluate(run, state.GRADIENT, point, 0, found)
        if run.status != state.RUNNING:
            return 0.0
        before, after = _slopes(at, step, trial)
        rise = found[0] - out[0] if is_finite(found, len(found)) else math.inf
        level = rise <= _ROUNDING * abs(out[0]) and -before <= 1e3 * _ROUNDING * abs(out[0])
        if before < 0 and (rise <= 1e-4 * before or (level and after <= -0.8 * before)):
            if after >= flatness * before or attempt >= 40 or (long < math.inf and attempt >= 8):
                return length
            short = length
        elif before == 0 and long < math.inf:
            return 0.0  # the step is lost in rounding
        elif before == 0:
            short = length
        else:
            long = length
        length = _next_length(short, long, length, before, rise)
    return 0.0


@routine
def _slopes(at: Any, step: Any, trial: Any) -> tuple[float, float]:
    """The slope along the move, at its start and at its end, where a bound may have stopped it."""
    x, out, slope, box = at
    point, found = trial
    before = after = 0.0
    for k in range(len(x)):
        moved = point[k] - x[k]
        before += slope[k] * moved
        if box[0, k] < point[k] < box[1, k]:
            after += (slope[k] + found[1 + k] - out[1 + k]) * moved
    return before, after


@routine
def _next_length(short: float, long: float, last: float, slope: float, rise: float) -> float:
    if long == math.inf:
        return 4 * last
    if short > 0:
        return (short + long) / 2
    least_of_parabola = -slope / (2 * (rise - slope)) if slope < 0 else 0.5
    return last * min(max(least_of_parabola, 0.01), 0.5)
