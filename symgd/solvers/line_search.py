"""The line search of gradient descent and L-BFGS, for the weak Wolfe conditions.

With φ(t) the loss along the move, and t = 1 at the trial point, these are Armijo's condition and
the curvature condition (Nocedal and Wright, Numerical Optimization, section 3.1).
"""

import math
from typing import Any, NamedTuple

from symgd.solvers import state
from symgd.solvers.objective import evaluate, move
from symgd.solvers.primitives import entries, is_finite, plus, routine, where

_ARMIJO = 1e-4  # φ(1) - φ(0) <= this * φ'(0)
# Where rounding hides the change of the loss, Hager and Zhang's approximate condition stands in.
_APPROXIMATE_ARMIJO = 0.8  # φ'(1) <= -this * φ'(0)
_ROUNDING = 1e-13  # it does so if φ(1) - φ(0) <= this * |φ(0)|,
_FLAT = 1e-10  # and -φ'(0) <= this * |φ(0)|
_MOST_TRIALS = 100
# After so many trials, Armijo's condition alone will do: while growing, and within a bracket.
_GROWING_TRIALS, _BRACKETED_TRIALS = 40, 8
_GROWTH, _LEAST_CUT, _MOST_CUT = 4.0, 0.01, 0.5  # the next length against the last


class Iterate(NamedTuple):
    """A point, and its loss followed by its gradient."""

    x: Any
    out: Any


class Ray(NamedTuple):
    """A direction, with the projected gradient and the box at its origin."""

    step: Any
    slope: Any
    box: Any


@routine
def search(run: Any, here: Iterate, ray: Ray, length: Any, wolfe: float, trial: Iterate) -> Any:
    """Find a length that meets Armijo's condition and φ'(1) >= wolfe * φ'(0), or else 0.

    `trial` receives the point that it leads to.
    """
    short, long, loss = 0.0, math.inf, here.out[0]
    for attempt in range(_MOST_TRIALS):
        move(here.x, ray.step, length, ray.box, trial.x)
        evaluate(run, state.GRADIENT, trial.x, 0, trial.out)
        if run.status != state.RUNNING:
            return 0.0
        before, after = _slopes(here, ray, trial)
        rise = trial.out[0] - loss if is_finite(trial.out, len(trial.out)) else math.inf
        level = rise <= _ROUNDING * abs(loss) and -before <= _FLAT * abs(loss)
        approximate = level and after <= -_APPROXIMATE_ARMIJO * before
        if before < 0 and (rise <= _ARMIJO * before or approximate):
            enough = _BRACKETED_TRIALS if long < math.inf else _GROWING_TRIALS
            if after >= wolfe * before or attempt >= enough:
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
def _slopes(here: Iterate, ray: Ray, trial: Iterate) -> tuple[Any, Any]:
    """φ'(0) and φ'(1). The latter leaves out the entries that a bound has stopped."""
    old, new, point = here.out[1:], trial.out[1:], trial.x
    before = after = 0.0
    for k in entries(0, len(point)):
        moved = point[k] - here.x[k]
        inside = (ray.box[0, k] < point[k]) & (point[k] < ray.box[1, k])
        before = plus(before, ray.slope[k] * moved)
        after = plus(after, where(inside, (ray.slope[k] + new[k] - old[k]) * moved, 0.0))
    return before, after


@routine
def _next_length(short: float, long: float, last: float, slope: float, rise: float) -> float:
    if long == math.inf:
        return _GROWTH * last
    if short > 0:
        return (short + long) / 2
    least_of_parabola = -slope / (2 * (rise - slope)) if slope < 0 else _MOST_CUT
    return last * min(max(least_of_parabola, _LEAST_CUT), _MOST_CUT)
