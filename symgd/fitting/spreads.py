"""End a fit exactly on a spread of 0 where that is best, and only then.

The marginal loss is even in a standard deviation, so a search nears 0 without landing there. And
at 0 its correlations have no effect, though one of the other sign may lead downhill again.
"""

from collections.abc import Iterator

import numpy as np

from symgd.fitting.curvature import ROUNDING
from symgd.fitting.objective import Objective
from symgd.fitting.runs import Runs


def move_spreads(objective: Objective, runs: Runs) -> np.ndarray:
    """Move each run that is at rest to a point that is as low, if need be; and return which."""
    moved = np.zeros(len(runs), bool)
    for number in np.flatnonzero(runs.at_rest):
        x, loss = runs.x[number], runs.loss[number]
        for spread, partners in _spreads(objective):
            if _move(objective, x, loss + ROUNDING * abs(loss), spread, partners):
                moved[number] = True
    return moved


def _spreads(objective: Objective) -> Iterator[tuple[int, np.ndarray]]:
    """The position of each spread that may be 0, and those of its correlations."""
    space, sizes = objective.space, objective.sizes
    for entry, partners in objective.problem.formula.demands.spreads.items():
        others = np.array([k for each in partners for k in space.positions(each, sizes)], int)
        for spread in space.positions(entry, sizes):
            if space.lower[spread] == 0 < space.upper[spread]:
                yield spread, others


def _move(
    objective: Objective, x: np.ndarray, ceiling: float, spread: int, partners: np.ndarray
) -> bool:
    trial = x.copy()
    if x[spread] > 0:
        trial[spread] = 0
    else:
        trial[partners] *= -1
    if np.array_equal(trial := objective.space.clip(trial), x):
        return False
    loss, gradient, _ = objective.evaluate("gradient", trial[np.newaxis], np.zeros(1, int))
    if is_better := bool(loss[0] <= ceiling and (x[spread] > 0 or gradient[0, spread] < 0)):
        x[:] = trial
    return is_better
