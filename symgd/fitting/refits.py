"""Fit again from near an estimate: with one entry held, or with the rows weighted anew."""

import copy
from dataclasses import replace

import numpy as np

from symgd.compiler.graph.rows import WEIGHT
from symgd.fitting.driver import solve
from symgd.fitting.many import SharedObjective
from symgd.fitting.objective import Objective
from symgd.fitting.options import DEFAULT_TOL, Options
from symgd.fitting.runs import Runs
from symgd.fitting.watcher import Watcher
from symgd.progress import Progress
from symgd.runtime.data.effect_groups import repeated
from symgd.runtime.data.effect_levels import with_own_levels
from symgd.runtime.data.groups import refuse_dependence
from symgd.solvers.batch import Problems


def _plain(options: Options) -> Options:
    """The options that define the problem, without those that shaped the first search."""
    return replace(
        options,
        method=None,
        max_iter=None,
        tol=min(options.tol or DEFAULT_TOL, DEFAULT_TOL),
        validation=None,
        tune=None,
        starts=None,
        progress=False,
        path=False,
    )


def _solved(objective: Objective, problems: np.ndarray, starts: np.ndarray) -> Runs:
    runs = solve(objective, problems, starts)
    if objective.interruptions:
        raise objective.interruptions[0]
    return runs


def reweighted(objective: Objective, weights: np.ndarray, x: np.ndarray) -> Runs:
    """A run from x for each row of weights. An entry that no weighted row touches is `named`."""
    problem, numbers = objective.problem, np.arange(len(weights))
    columns = {**problem.dataset.columns, WEIGHT: weights}
    dataset = replace(problem.dataset, columns=columns, stacked=frozenset({WEIGHT}))
    problems = Problems(numbers, weights.sum(axis=1), np.count_nonzero(weights, 1), numbers >= 0)
    each = SharedObjective(
        replace(problem, dataset=dataset), objective.sizes, _plain(objective.options), problems
    )
    runs = _solved(each, numbers, np.tile(x, (len(numbers), 1)))
    if each.has_switches:  # no Hessian has judged an end on a kink
        runs.named |= ~each.reached(numbers) & ~each.space.fixed & (each.l1 == 0)
    return runs


def regrouped(objective: Objective, weights: np.ndarray, x: np.ndarray) -> Runs:
    """As `reweighted`, for random effects: there two copies of a group are not one of weight 2."""
    problem, options = objective.problem, _plain(objective.options)
    own = problem.dataset.columns.get(WEIGHT, 1)
    times = np.rint(weights / np.where(own == 0, 1, own)).astype(int)
    copies = "With random effects, the bootstrap copies groups, which must not see each other"
    refuse_dependence(problem.formula.roots, copies, "Use method='profile'.")
    runs = Runs.begin(np.zeros(len(times), int), np.tile(x, (len(times), 1)))
    for number, counts in enumerate(times):
        sample = replace(problem, dataset=repeated(problem.dataset, counts))
        each = Objective(sample, with_own_levels(objective.sizes, sample.dataset), options)
        runs[[number]] = _solved(each, np.zeros(1, int), x[np.newaxis].copy())
    return runs


def holding(objective: Objective, entry: int, start: np.ndarray) -> Runs:
    """A run with one entry held where the start has it."""
    held = copy.copy(objective)
    held.options, held.interruptions = _plain(objective.options), []
    held.watcher, held.progress = Watcher(None, held.sizes, held.options), Progress(False, None, "")
    held.space = space = copy.copy(objective.space)
    space.lower, space.upper = space.lower.copy(), space.upper.copy()
    space.lower[entry] = space.upper[entry] = start[entry]
    return _solved(held, np.zeros(1, int), start[np.newaxis].copy())
