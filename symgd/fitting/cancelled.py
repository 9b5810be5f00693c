"""Find the entries that cancel out of a loss, as an intercept does in Cox's model.

Their slopes and curvatures are rounding rather than 0. A solver would follow those far away, and
could take them for a minimum, so such entries are held where they start.
"""

from collections.abc import Callable

import numpy as np

from symgd.fitting.curvature import ROUNDING
from symgd.fitting.dependence import may_cancel
from symgd.fitting.objective import Objective
from symgd.fitting.runs import DEGENERATE, PLATEAU, Runs
from symgd.solvers.methods import GD, SGD, Adam
from symgd.solvers.task import MOST_DENSE

_SLIGHT = 1e-6  # of the loss: the slope of a suspect, times its size
_MOST_TRIED = 32  # suspects, the flattest first
_NUDGE = 1e-2  # off the point, where a factor of 0 may hide the effect of another entry
_STEPS = 10.0 ** np.arange(-4, 25)  # of an entry's size, out to where it swamps the other terms
_STRIDES = (-1e-2, 1e-2)  # of a step: a slope is tried on both, as noise may match it on one
_EXPLAINED = 1e-2  # the share by which it may miss
_PLAIN = 1e-2  # of the loss: a change that ends the walk
_GROWTH = 1e3  # of the noise along the walk; noise from any other source stays level


def without_cancelled(
    objective: Objective, x: np.ndarray, problems: np.ndarray, search: Callable[[], Runs]
) -> Runs:
    """Search with the entries held that cancel at each problem's start, if they do at its end.

    The problems share their bounds. One in which some other entry cancels has not converged.
    """
    space, method = objective.space, objective.options.method
    is_exposed = space.size <= MOST_DENSE and not isinstance(method, GD | SGD | Adam)
    if not (is_exposed and may_cancel(objective.graphs)) or objective.immovable:
        return search()
    found = _cancelled(objective, x, problems, _suspects(objective, x, problems))
    if (held := np.asarray(found.all(axis=0))).any():
        objective.space = without = space.holding(held, x[0])
        without.cancelled, runs = held, search()
        objective.space, ends = space, runs[runs.converged]
        if (
            _cancelled(objective, ends.x, ends.problem, np.tile(held, (len(ends), 1))) == held
        ).all():
            objective.space = without
            runs.point[runs.converged], runs.named[runs.converged] = DEGENERATE, ends.named | held
            return _refuse_others(runs, found & ~held)
    return _refuse_others(search(), found & ~held)


def _refuse_others(runs: Runs, loose: np.ndarray) -> Runs:
    unnamed = runs.converged & (loose & ~runs.named).any(axis=1)
    runs.point[unnamed], runs.status[unnamed] = PLATEAU, "plateau"
    return runs


@np.errstate(all="ignore")
def _suspects(objective: Objective, x: np.ndarray, problems: np.ndarray) -> np.ndarray:
    """The entries that may move, and have next to no slope."""
    loss, gradient, _ = objective.evaluate("gradient", x, problems)
    slopes = abs(gradient) * np.maximum(abs(x), 1) / abs(loss[:, None])
    suspects = (slopes <= _SLIGHT) & ~objective.space.fixed & (objective.l1 == 0)
    suspects[:, np.argsort(np.where(suspects, slopes, np.inf).min(axis=0))[_MOST_TRIED:]] = False
    return np.asarray(suspects)


@np.errstate(all="ignore")
def _cancelled(
    objective: Objective, x: np.ndarray, problems: np.ndarray, suspects: np.ndarray
) -> np.ndarray:
    """Which of the suspects change the loss only by its rounding."""
    space, size, found = objective.space, np.maximum(abs(x), 1), suspects.copy()
    for entry in np.flatnonzero(suspects.any(axis=0)):
        near = space.clip(x + _NUDGE * size * np.random.default_rng(0).uniform(size=space.size))
        sign = 1 if space.upper[entry] >= -space.lower[entry] else -1
        own, move = suspects[:, entry], sign * size * (np.arange(space.size) == entry)
        found[own, entry] = _is_rounding(objective, near[own], move[own], problems[own])
    return found


def _is_rounding(
    objective: Objective, x: np.ndarray, move: np.ndarray, problems: np.ndarray
) -> np.ndarray:
    """Whether ever longer moves change the loss ever more, and nowhere as its slope says.

    So an entry in tiny units is not mistaken, and nor is one on a plateau.
    """

    def after(step: float) -> tuple[np.ndarray, np.ndarray]:
        point = objective.space.clip(x + step * move)
        loss, gradient, _ = objective.evaluate("gradient", point, problems)
        return loss, (gradient * move).sum(axis=1)

    first, least, most = after(0)[0], *np.full((2, len(x)), np.nan)
    going, is_smooth = after(_STEPS[-1])[0] != first, np.zeros(len(x), bool)
    for step in _STEPS:
        loss, slope = after(step)
        change = abs(loss / first - 1)
        going &= change <= _PLAIN
        if (seen := going & (change > ROUNDING)).any():
            sides = [(step * stride, *after(step * (1 + stride))) for stride in _STRIDES]
            ratios = np.array([2 * (end - loss) / ((slope + far) * h) for h, end, far in sides])
            is_smooth |= seen & (abs(ratios - 1) < _EXPLAINED).all(axis=0)
            least[seen], most[seen] = np.fmin(least, change)[seen], np.fmax(most, change)[seen]
        if not (going := going & ~is_smooth).any():
            break
    return np.asarray(~is_smooth & (most > _GROWTH * least))
