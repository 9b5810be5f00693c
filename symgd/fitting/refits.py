"""Fit again from near an estimate: with one entry held, or with the rows weighted anew."""

import copy
from contextlib import suppress
from dataclasses import replace

import numpy as np

from symgd.compiler.graph.rows import WEIGHT
from symgd.errors import SymgdError
from symgd.fitting.driver import solve
from symgd.fitting.many import SharedObjective
from symgd.fitting.objective import Objective
from symgd.fitting.options import DEFAULT_TOL, Options
from symgd.fitting.runs import Runs
from symgd.fitting.space import Start
from symgd.fitting.status import BAD_START
from symgd.fitting.watcher import Watcher
from symgd.progress import Progress
from symgd.runtime.data.effect_groups import repeated
from symgd.runtime.data.effect_levels import with_own_levels
from symgd.runtime.data.groups import refuse_dependence
from symgd.runtime.problem import Problem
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


def _solved_alone(objective: Objective, start: np.ndarray) -> Runs:
    """One run. Its loss is infinite if no point meets the constraints."""
    first = np.zeros(1, int), start[np.newaxis].copy()
    if not objective.problem.dataset.constraints:
        return _solved(objective, *first)
    from symgd.fitting.constrained.solve import solve_constrained

    run = Runs.begin(*first)
    run.status[0] = BAD_START
    with suppress(SymgdError):  # the start is not finite
        run = solve_constrained(objective, Start({}, start)).run
    if objective.interruptions:
        raise objective.interruptions[0]
    run.loss[run.status == "infeasible"] = np.inf
    return run


def is_stackable(problem: Problem) -> bool:
    """Whether samples of its rows can be fitted together."""
    return not (problem.formula.effects or problem.dataset.constraints)


def reweighted(objective: Objective, weights: np.ndarray, x: np.ndarray) -> Runs:
    """A run from x for each row of weights. An entry that no weighted row touches is `named`."""
    if not is_stackable(objective.problem):
        return _one_by_one(objective, weights, x)
    problem, numbers = objective.problem, np.arange(len(weights))
    columns = {**problem.dataset.columns, WEIGHT: weights}
    dataset = replace(problem.dataset, columns=columns, stacked=frozenset({WEIGHT}))
    problems = Problems(numbers, weights.sum(axis=1), np.count_nonzero(weights, 1), numbers >= 0)
    each = SharedObjective(
        replace(problem, dataset=dataset), objective.sizes, _plain(objective.options), problems
    )
    each.space = objective.space
    runs = _solved(each, numbers, np.tile(x, (len(numbers), 1)))
    if each.has_switches:  # no Hessian has judged an end on a kink
        runs.named |= ~each.reached(numbers) & ~each.space.fixed & (each.l1 == 0)
    return runs


def _one_by_one(objective: Objective, weights: np.ndarray, x: np.ndarray) -> Runs:
    runs = Runs.begin(np.zeros(len(weights), int), np.tile(x, (len(weights), 1)))
    for number, own in enumerate(weights):
        sample = _sample(objective.problem, own)
        sizes = with_own_levels(objective.sizes, sample.dataset)
        each = Objective(sample, sizes, _plain(objective.options))
        each.space = objective.space
        runs[[number]] = _solved_alone(each, x)
    return runs


def _sample(problem: Problem, weights: np.ndarray) -> Problem:
    """With random effects, two copies of a group are not one of weight 2."""
    dataset = problem.dataset
    if not problem.formula.effects:
        return replace(
            problem, dataset=replace(dataset, columns=dataset.columns | {WEIGHT: weights})
        )
    copies = "With random effects, the bootstrap copies groups, which must not see each other"
    refuse_dependence(problem.formula.roots, copies, "Use method='profile'.")
    own = dataset.columns.get(WEIGHT, 1)
    times = np.rint(weights / np.where(own == 0, 1, own)).astype(int)
    return replace(problem, dataset=repeated(dataset, times))


def holding(objective: Objective, entry: int, start: np.ndarray) -> Runs:
    """A run with one entry held where the start has it."""
    held = copy.copy(objective)
    held.options, held.interruptions = _plain(objective.options), []
    held.watcher, held.progress = Watcher(None, held.sizes, held.options), Progress(False, None, "")
    held.space = objective.space.holding(entry, start)
    return _solved_alone(held, start)
