"""End a fit exactly on a spread of 0 where that is best, and only then.

The marginal loss is even in a standard deviation, so a search nears 0 without landing there. And
at 0 its correlations have no effect, though with other values the loss may fall as it grows again.
"""

from collections.abc import Iterator

import numpy as np

from symgd.fitting.curvature import ROUNDING
from symgd.fitting.objective import Objective
from symgd.fitting.runs import Runs

_ONLY = np.zeros(1, int)  # the number of the problem


def move_spreads(objective: Objective, runs: Runs) -> np.ndarray:
    """Move each run that is at rest to a point that is as low, if need be; and return which."""
    moved, spreads = np.zeros(len(runs), bool), dict(_spreads(objective))
    for number in np.flatnonzero(runs.at_rest):
        x, ceiling = runs.x[number], runs.loss[number] + ROUNDING * abs(runs.loss[number])
        for spread in (spread for spread in spreads if x[spread] > 0):
            trial = np.where(np.arange(len(x)) == spread, 0, x)
            if objective.value(trial[np.newaxis], _ONLY)[0] <= ceiling:
                x[:], moved[number] = trial, True
        vanished = {spread: partners for spread, partners in spreads.items() if x[spread] == 0}
        for trial in map(objective.space.clip, _other_correlations(x, vanished)):
            if not moved[number] and _leads_down(objective, trial, list(vanished), ceiling):
                moved[number] = not np.array_equal(x, trial)
                x[:] = trial
    return moved


def _spreads(objective: Objective) -> Iterator[tuple[int, list[int]]]:
    """The position of each spread that may be 0, and those of its correlations."""
    space, sizes = objective.space, objective.sizes
    for entry, partners in objective.problem.formula.demands.spreads.items():
        others = [int(k) for each in partners for k in space.positions(each, sizes)]
        for spread in space.positions(entry, sizes).tolist():
            if space.lower[spread] == 0 < space.upper[spread]:
                yield spread, others


def _other_correlations(x: np.ndarray, vanished: dict[int, list[int]]) -> Iterator[np.ndarray]:
    """Those of each spread with the other sign; and for two spreads, theirs at either end."""
    for partners in filter(None, vanished.values()):
        mirrored = x.copy()
        mirrored[partners] *= -1
        yield mirrored
    idle = [k for partners in vanished.values() for k in partners]
    for shared in sorted({k for k in idle if idle.count(k) > 1}):
        for end in (-1, 1):
            extreme = x.copy()
            extreme[idle], extreme[shared] = 0, end
            yield extreme


def _leads_down(objective: Objective, x: np.ndarray, vanished: list[int], ceiling: float) -> bool:
    """Whether the loss is as low here, and falls as one spread grows, or as two grow together."""
    loss, gradient, hessian = (
        part[0] for part in objective.expand("hessian", x[np.newaxis], _ONLY)
    )
    block = hessian[np.ix_(vanished, vanished)]
    roots = np.sqrt(abs(block.diagonal()))
    falls = (gradient[vanished] < 0).any() or (block < -np.outer(roots, roots)).any()
    return bool(loss <= ceiling and falls)
