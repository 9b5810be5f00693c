"""A default start inside a density's domain, where zeros are outside it, as in poisson(a*x)."""

from collections.abc import Iterator

import numpy as np

from symgd.fitting.objective import Objective
from symgd.fitting.space import Start

_SHIFTS = (0.5, 1e-2, 1e-5)  # small ones keep a probability below 1
_MOST_ALONE = 8  # parameters that are also moved singly, as an intercept must be


def finite_start(objective: Objective, start: Start, x: np.ndarray) -> np.ndarray:
    """The point; or with some defaults raised, if a stated density needs that to be finite."""
    relation, problems = objective.problem.statement.relation, np.array([objective.example])
    if not (relation and relation.density and (defaults := start.defaults(objective.shapes))):
        return x
    for point in _candidates(objective, defaults, x):
        if np.isfinite(objective.run("gradient", point[np.newaxis], problems)).all():
            return point
    return x


def _candidates(objective: Objective, defaults: list[str], x: np.ndarray) -> Iterator[np.ndarray]:
    space = objective.space
    alone = [[name] for name in defaults[:_MOST_ALONE] if len(defaults) > 1]
    yield x
    for names in [defaults, *alone]:
        is_moved = np.zeros(space.size, bool)
        for name in names:
            is_moved[space.spans[name]] = True
        yield from (space.clip(np.where(is_moved & (x == 0), shift, x)) for shift in _SHIFTS)
