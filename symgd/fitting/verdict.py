"""Judge each point by the Hessian there, whatever the solver that found it believes.

Where curvature is missing, the loss itself is probed. Each probe is made of all the doubtful points
at once, so thousands of them cost as few calls as one.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from symgd.fitting.curvature import ROUNDING, UNDERFLOW, Curvature, is_positive_definite
from symgd.fitting.objective import Objective
from symgd.fitting.runs import (
    DEGENERATE,
    MAXIMUM,
    MINIMUM,
    PLATEAU,
    RUNAWAY,
    SADDLE,
    SAME_LOSS,
    SLOPING,
    Runs,
)
from symgd.fitting.stack import Stack

MOST_JUDGED = 1000  # parameters; beyond this the Hessian's eigenvalues cost too much
EXACT_FIT = 1e-20  # of the first loss: the residuals have lost ten digits, and are rounding
_NEGATIVE = 1e-8  # of the greatest eigenvalue: less can come from being a tolerance off the point
_FADING = 1e-6  # an eigenvalue small enough to be no more than the distance from a curved valley
_STEADY = 0.9  # of its curvature, kept by a regular minimum over a Newton step; x⁴ keeps 4/9
_SLACK, _BEST_ACCURACY = 100, 1e-6  # a first-order solver is held to 100 tol, and no closer
_LEAST_GAIN = 1e-3  # of the loss: what counts as gained by a run that began at the answer
_RAY = (2.0, 1e2, 1e4, 1e8)  # multiples of the way from the start, out to where any well has ended
_LONG_STEP = 1e-3  # of an entry; at a true minimum the Newton step is far shorter
_STEPS = (1e-4, 1e-3, 1e-2, 0.1, 1)  # of the point's size; x³ shows above rounding from the first
_SURE_FALL = 1e-11  # of the loss: a hundred times its rounding
_SURE_RISE = 1e3  # times the change that counts as level, so that no doubt is left
_ELSEWHERE = (0.0, 1e-3, 0.1, 1e3)  # multiples of an idle entry, to leave a plateau on either side
_MOST_PROBED = 8  # flat directions or idle entries, which bounds the cost of a verdict


@dataclass
class _Expansion(Stack):
    """The objective to second order, about the points of `runs`."""

    runs: Runs
    loss: np.ndarray
    slope: np.ndarray
    curvature: Curvature

    @property
    def gained(self) -> np.ndarray:
        return np.asarray(np.maximum(self.runs.first_loss - self.loss, 0))

    @property
    def newton_step(self) -> np.ndarray:
        return -self.curvature.solve(self.slope)


def judge(objective: Objective, runs: Runs, trusted: np.ndarray) -> None:
    """Give each run its verdict. Where `trusted`, a second-order solver saw the gradient vanish."""
    clear = trusted & ~runs.singular
    if clear.any():
        clear &= is_positive_definite(objective.expand("hessian", runs.x, runs.problem)[2])
    runs.point[clear] = MINIMUM
    for part in runs.parts(~clear):
        with np.errstate(all="ignore"):
            _Judge(objective).judge(part, trusted[~clear])


def falls_outward(objective: Objective, runs: Runs) -> np.ndarray:
    """Whether the loss never rises along the ray from the start through the point."""
    way, loss = runs.x - runs.start, runs.loss
    with np.errstate(all="ignore"):
        far = runs.start + _RAY[-1] * way
        falling = (objective.space.clip(far) == far).all(axis=1) & (loss < runs.first_loss)
        for stretch in _RAY:
            before, loss = loss, objective.value(runs.start + stretch * way, runs.problem, falling)
            falling &= np.maximum(loss, -1 / UNDERFLOW) <= np.maximum(before, -1 / UNDERFLOW)
    return np.asarray(falling & way.any(axis=1) & (loss < runs.loss))


class _Judge:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.accuracy = (
            objective,
            max(_SLACK * objective.options.tol, _BEST_ACCURACY),
        )

    def judge(self, runs: Runs, trusted: np.ndarray) -> None:
        here = self._expand(runs, runs.x)
        values, free = here.curvature.values, here.curvature.free
        negative = (values < -_NEGATIVE * abs(values).max(axis=1, keepdims=True, initial=1)).sum(1)
        doubtful = (negative == 0) & (runs.singular | ~trusted)
        runs.point[:] = np.where(negative == free.sum(axis=1), MAXIMUM, SADDLE)
        runs.point[negative == 0] = MINIMUM
        runs.point[doubtful & (here.curvature.flat | (values < 0)).any(axis=1)] = DEGENERATE
        sloping = ~(trusted | self._is_stationary(here, negative == 0))
        runs.point[sloping] = SLOPING
        for part in here.parts(~sloping & (negative > 0)):
            least = part.curvature.direction(np.eye(1, free.shape[1]))
            self._find_escape(part, [least])
        runaway = runs.passing(sloping | doubtful, partial(falls_outward, self.objective))
        runs.point[runaway] = RUNAWAY
        for part in here.parts(doubtful & ~sloping & ~runaway):
            self._look_around(part)

    def _expand(self, runs: Runs, x: np.ndarray) -> _Expansion:
        loss, gradient, hessians = self.objective.expand("hessian", x, runs.problem)
        slope, free = self.objective.descent(x, gradient)
        curvature = Curvature.of(hessians, free)
        values = abs(curvature.values)  # their error grows with the greatest of them
        greatest = free.sum(axis=1, keepdims=True) * values.max(axis=1, keepdims=True)
        curvature.flat |= values <= ROUNDING * greatest
        self.objective.sharpen(curvature, x, runs.problem, loss)
        return _Expansion(runs, loss, slope, curvature)

    def _is_stationary(self, here: _Expansion, convex: np.ndarray) -> np.ndarray:
        """Whether the reduction that Newton predicts is 0, as far as the tolerance can tell."""
        norm, accuracy, magnitude = here.curvature.norm, self.accuracy, abs(here.loss)
        step = here.curvature.solve_absolute(here.slope)
        predicted = (here.slope * step).sum(axis=1) / 2
        scale = np.maximum(np.minimum(magnitude, here.gained), _LEAST_GAIN * magnitude)
        # A loss whose minimum is 0 never gains little against itself, so the step must tell. The
        # minimum may also lie at 0, so the start lends it a size.
        length, size = norm(step), norm(here.runs.x)
        reach = np.maximum(size, convex * norm(here.runs.start) / 10)
        near = (length <= accuracy * reach) & (predicted <= accuracy * np.minimum(here.gained, 1))
        unseen = length <= ROUNDING / 10 * size
        return np.asarray((predicted <= accuracy**2 * scale) | near | unseen)

    def _look_around(self, here: _Expansion) -> None:
        """Where curvature is missing or fading, only the loss itself can tell what the point is."""
        runaway = self._runs_off(here)
        suspect = here.passing(~runaway, self._is_fading) | (here.runs.point == DEGENERATE)
        has_flats = here.curvature.flat.any(axis=1)
        suspect &= ~runaway & ~here.passing(~runaway & has_flats, self._has_full_rank)
        runaway |= here.passing(suspect & has_flats, self._has_left_for_good)
        here.runs.point[runaway] = RUNAWAY
        for part in here.parts(suspect & ~runaway):
            curvature, runs = part.curvature, part.runs
            flats = _first_few(curvature.flat)
            directions = [*map(curvature.direction, [*flats, sum(flats, 0 * runs.x)])]
            saddle = self._find_escape(part, [*directions, part.newton_step, runs.x - runs.start])
            runs.point[:], runs.named[:] = DEGENERATE, curvature.undetermined
            runs.point[saddle] = SADDLE
            runs.point[part.passing(~saddle, self._is_on_plateau)] = PLATEAU

    def _runs_off(self, here: _Expansion) -> np.ndarray:
        """Whether long steps still gain a little, as when some of the rows can be separated."""
        x, start, step = here.runs.x, here.runs.start, here.newton_step
        outward = (abs(step) > _LONG_STEP * abs(x)) & (step * x > 0) & (abs(x) > abs(start))
        stretch = np.where(outward, x / step, 0).max(axis=1, keepdims=True) / _LONG_STEP
        far = x + np.where(outward, stretch * step, 0)
        loss = self.objective.value(far, here.runs.problem, outward.any(axis=1))
        return np.asarray(loss <= here.loss + ROUNDING * abs(here.loss))

    def _is_fading(self, here: _Expansion) -> np.ndarray:
        """Whether the Hessian changes over the last step. Directions that fade are marked flat."""
        now, point = here.curvature, self.objective.space.clip(here.runs.x + here.newton_step)
        closer = self._expand(here.runs, point).curvature
        comparable = (closer.free == now.free).all(axis=1)
        changed = abs(closer.values - now.values) > abs(now.values) / 2
        now.flat |= comparable[:, None] & changed & (abs(now.values) < _FADING)
        fading = now.flat | (closer.diagonal < _STEADY * now.diagonal)
        return np.asarray(comparable & fading.any(axis=1))

    def _has_full_rank(self, here: _Expansion) -> np.ndarray:
        """An ill-conditioned Jacobian can determine what its square, the Hessian, seems not to."""
        objective, runs = self.objective, here.runs
        if not objective.is_sum_of_squares:
            return np.zeros(len(here), bool)
        normal = objective.expand("normal", runs.x, runs.problem)[2]
        flat = objective.gauss_newton(normal, here.curvature.free, runs).flat
        return np.asarray(~flat.any(axis=1) & (here.loss > EXACT_FIT * runs.first_loss))

    def _has_left_for_good(self, here: _Expansion) -> np.ndarray:
        """Whether a direction is flat only because the parameters have gone so far along it.

        Where they are just not identifiable, the loss is as flat on the way back to the start.
        """
        runs, value = here.runs, self.objective.value
        away = here.curvature.flat_part(runs.x - runs.start)
        level = SAME_LOSS * abs(here.loss) + 10 * ROUNDING * here.gained
        smooth = np.full(len(here), not self.objective.has_switches)
        flat_beyond = value(runs.x + 10 * away, runs.problem, smooth) <= here.loss + level
        rise = value(runs.x - away, runs.problem, flat_beyond) - here.loss
        return np.asarray(rise > _SURE_RISE * level)

    def _find_escape(self, here: _Expansion, directions: list[np.ndarray]) -> np.ndarray:
        """Step each way while the loss does not rise. Note the lowest point; return if it fell."""
        runs = here.runs
        size = np.where(runs.x == 0, 1, np.maximum(abs(runs.x), abs(runs.start)))
        margin = _SURE_FALL * abs(here.loss) + ROUNDING * here.gained
        least = here.loss - margin
        for direction in (sign * direction for direction in directions for sign in (1, -1)):
            unit = direction / (abs(direction) / size).max(axis=1, keepdims=True)
            going = direction.any(axis=1)
            for length in _STEPS:
                point = self.objective.space.clip(runs.x + length * unit)
                loss = self.objective.value(point, runs.problem, going)
                lower, going = loss < least, loss <= here.loss + margin
                runs.escape[lower], least[lower] = point[lower], loss[lower]
        return ~np.isnan(runs.escape[:, 0])

    def _is_on_plateau(self, here: _Expansion) -> np.ndarray:
        """Whether an entry with no curvature here changes the loss elsewhere. If so, name it."""
        runs, found = here.runs, np.zeros(len(here), bool)
        idle = (here.curvature.diagonal <= UNDERFLOW) & (here.loss != 0)[:, None]
        for entry in () if self.objective.has_switches else _first_few(idle):
            for other in (runs.start, *(factor * runs.x for factor in _ELSEWHERE)):
                moved, untried = np.where(entry, other, runs.x), entry.any(axis=1) & ~found
                change = self.objective.value(moved, runs.problem, untried) - here.loss
                matters = abs(change) > SAME_LOSS * abs(here.loss)
                runs.named[matters], found = entry[matters], found | matters
        return found


def _first_few(mask: np.ndarray) -> list[np.ndarray]:
    """Masks of each row's first true entry, of its second, and so on."""
    order = np.cumsum(mask, axis=1) * mask
    return [order == place for place in range(1, min(order.max(), _MOST_PROBED) + 1)]
