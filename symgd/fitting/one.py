"""One problem, from one start or several."""

from functools import partial

import numpy as np

from symgd.errors import listing
from symgd.fitting.cancelled import without_cancelled
from symgd.fitting.curvature import ROUNDING
from symgd.fitting.dependence import absent
from symgd.fitting.driver import solve
from symgd.fitting.finite_start import finite_start
from symgd.fitting.no_response import warn_if_no_response
from symgd.fitting.objective import Objective
from symgd.fitting.runs import SAME_LOSS, Runs
from symgd.fitting.space import Start
from symgd.fitting.status import warn
from symgd.solvers import state

_SAME_ENTRY, _SAME_ZERO = 1e-5, 1e-7  # of an entry and of the largest: well above the default tol
_BETWEEN = np.array([[0.382], [0.5], [0.9]])  # uneven, so that periodic minima are not all hit

Minimum = tuple[np.ndarray, float, int]  # a point, its loss, and how many starts reached it


def solve_one(objective: Objective, start: Start) -> tuple[Runs, list[Minimum]]:
    """The best run of all the starts, and the distinct minima."""
    options = objective.options
    if names := absent(objective.problem.graphs):
        warn(f"The formula does not hold {listing(names)}, so the fit cannot move that.")
    warn_if_no_response(objective)
    runs = _from_each_start(objective, first := objective.first_point(start))
    if (runs.stop == state.BAD_START).all():  # the search for a better one costs a pass or more
        inner = finite_start(objective, start, first)
        runs = runs if inner is first else _from_each_start(objective, inner)
    if (runs.stop == state.BAD_START).all():
        raise objective.refuse_start(start, runs.x[0])
    converged = runs.converged
    if len(runs) == 1:
        return runs, [(runs.x[0].copy(), float(runs.loss[0]), 1)] if converged[0] else []
    # A lower loss that is no minimum is often a singularity, such as a mixture's spike on one row.
    cut_short = ~runs.at_rest & (options.max_iter is not None or objective.watcher.is_active)
    losses = runs.loss - SAME_LOSS * abs(runs.loss) * converged
    best = np.lexsort([losses, ~(converged | cut_short), runs.stop == state.BAD_START])[:1]
    return runs[best], _distinct_minima(objective, runs[converged])


def _from_each_start(objective: Objective, first: np.ndarray) -> Runs:
    search = partial(_search, objective, first)
    return without_cancelled(objective, first[np.newaxis], np.zeros(1, int), search)


def _search(objective: Objective, first: np.ndarray) -> Runs:
    options, starts = objective.options, [first]
    if options.starts is not None:
        rng = np.random.default_rng([options.seed, 1])
        starts = list(objective.space.further_starts(first, options.starts, rng))
    return solve(objective, np.zeros(len(starts), int), np.array(starts))


def _distinct_minima(objective: Objective, runs: Runs) -> list[Minimum]:
    """Lowest first. Two are one if they are close, or no ridge parts them."""
    minima: list[Minimum] = []
    for k in np.argsort(runs.loss, kind="stable"):
        for place, (x, loss, count) in enumerate(minima):
            level = loss + SAME_LOSS * abs(loss) + ROUNDING / 10 * abs(runs.first_loss[k] - loss)
            between = x + _BETWEEN * (runs.x[k] - x)
            if np.allclose(runs.x[k], x, _SAME_ENTRY, _SAME_ZERO * abs(x).max()) or (
                runs.loss[k] <= level and all(objective.value(between, np.zeros(3, int)) <= level)
            ):
                minima[place] = x, loss, count + 1
                break
        else:
            minima.append((runs.x[k], float(runs.loss[k]), 1))
    return minima
