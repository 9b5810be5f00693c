"""Find the parameters that cancel out of a sum across rows, as an intercept does in Cox's model.

Their slopes and curvatures are rounding rather than 0, so a solver follows them far away.
"""

import numpy as np

from symgd.compiler.graph.links.equations import STEPS, links_in
from symgd.fitting.objective import Objective
from symgd.fitting.runs import Runs

_MOST_TRIED = 16  # entries, of those that have moved furthest
_NUDGE = 1e-2  # off the start, where a factor of 0 may hide the effect of another entry
_UNCHANGED = 1e-10  # of the loss: the rounding that a column of large numbers leaves


def cancelled(objective: Objective, run: Runs) -> list[str]:
    """The entries that a single run has moved, although near its start they change nothing."""
    if all(link.kind in STEPS for link in links_in(objective.problem.formula.roots)):
        return []
    space, start, way = objective.space, run.start[0], run.x[0] - run.start[0]
    size, moved = np.maximum(abs(start), 1), np.flatnonzero(way)
    point = space.clip(start + _NUDGE * size * np.random.default_rng(0).uniform(size=len(start)))

    def loss_after(entry: int, step: float) -> float:
        x = point.copy()
        x[entry] += step
        return float(objective.value(x[None], run.problem)[0])

    def changes_nothing(entry: int) -> bool:
        losses = [loss_after(entry, side * size[entry]) for side in (-1, 0, 1)]
        return bool(np.ptp(losses) <= _UNCHANGED * abs(losses[1]) < np.inf)

    furthest = moved[np.argsort(-abs(way[moved]))[:_MOST_TRIED]]
    with np.errstate(all="ignore"):
        return [space.names[k] for k in sorted(furthest) if changes_nothing(k)]
