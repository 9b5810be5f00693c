"""The way from the arguments of `fit`, `minimize` and `fit_many` to their results."""

from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symgd.errors import SymgdError
from symgd.fitting.covariances import start_from_factors
from symgd.fitting.grouping import divide
from symgd.fitting.many import SharedObjective, solve_many
from symgd.fitting.not_finite import scanned
from symgd.fitting.objective import Objective
from symgd.fitting.one import Minimum, solve_one
from symgd.fitting.options import Options
from symgd.fitting.runs import DEGENERATE
from symgd.fitting.space import Start
from symgd.fitting.status import AS_ASKED, message, warn
from symgd.fitting.tuning import candidates
from symgd.inference.computed import Computed, context_of
from symgd.inference.covariance import uncertainty_of_many
from symgd.inference.fit import Fit, History, Optimum
from symgd.inference.fits import Fits
from symgd.inference.smoothness import refuse_kinked_effects
from symgd.inference.statistics import statistics_of_many
from symgd.runtime.binding import uses_dask
from symgd.runtime.data.points import split
from symgd.runtime.problem import Problem
from symgd.solvers import state
from symgd.solvers.interrupt import Interrupted
from symgd.solvers.methods import name_of_method

if TYPE_CHECKING:
    from symgd.api.model import Model


def fit(problem: Problem, start: Any, options: Options) -> Fit:
    """Fit each candidate that there is to tune, and warn if the best one stopped short."""
    if options.threads is not None:
        problem = replace(problem, threads=options.threads)
    start, problem = Start.read(start, problem.formula.params), scanned(problem)
    options = _with_symmetry(problem, options)
    if options.subject_to is not None:
        from symgd.api.constraints import constrained

        problem = constrained(problem, start, options)
    sizes = start.sizes(problem, options)
    fits = [_fit_once(each, start, choice) for each, choice in candidates(problem, sizes, options)]
    best = fits[0]
    if options.tune:
        met = [fit for fit in fits if fit.converged or not problem.dataset.constraints] or fits
        best = min(met, key=lambda fit: np.nan_to_num(fit.validation_loss or 0.0, nan=np.inf))
        best.trials = [(fit.chosen, fit.validation_loss) for fit in fits]
    if best.status not in AS_ASKED:
        warn(best.message)
    return best


def _with_symmetry(problem: Problem, options: Options) -> Options:
    """A parameter that is the covariance of random effects is constrained to be symmetric."""
    formula, own = problem.formula, options.subject_to
    ties = [tie for effects in formula.effects for tie in effects.mirrored(formula.demands.params)]
    if not ties:
        return options
    stated = [] if own is None else list(own) if isinstance(own, list | tuple) else [own]
    return replace(options, subject_to=[*stated, *ties])


class _Solved(NamedTuple):
    evidence: Computed
    minima: list[Minimum]
    message: str
    method: str
    reason: str


def _solve(objective: Objective, start: Start) -> _Solved:
    run, minima = solve_one(objective, start)
    words, plan = message(objective, run), run.plan[0]
    return _Solved(
        Computed(objective, run), minima, words, name_of_method(plan.task.method), plan.reason
    )


def _solve_constrained(objective: Objective, start: Start) -> _Solved:
    from symgd.fitting.constrained.solve import METHOD, REASON, solve_constrained
    from symgd.inference.constrained import Constrained

    found = solve_constrained(objective, start)
    return _Solved(Constrained(objective, found), found.minima, found.message, METHOD, REASON)


def _fit_once(objective: Objective, start: Start, choice: dict[str, Any]) -> Fit:
    if objective.problem.formula.effects:
        refuse_kinked_effects(objective, start)
        start = start_from_factors(objective, start)
    solve = _solve_constrained if objective.problem.dataset.constraints else _solve
    evidence, minima, words, method, reason = solve(objective, start)
    run, shapes = evidence.run, objective.shapes
    trace, dropped = run.trace[0], objective.problem.dataset.dropped
    result = Fit(
        x=run.x[0].copy(),
        shapes=dict(shapes),
        loss=float(run.loss[0]),
        status=run.status[0],
        message=words + f" {dropped} rows with missing values were dropped." * bool(dropped),
        method=method,
        reason=reason,
        history=History(trace.history, *objective.watcher.noted(trace))
        if trace
        else History(run.loss.copy()),
        dropped=dropped,
        evidence=evidence,
        optima=[Optimum(x, split(x, shapes), loss, count) for x, loss, count in minima],
        validation_loss=objective.watcher.held_out_loss(run.x[0]),
        chosen=choice,
    )
    if objective.interruptions:
        raise Interrupted(result)
    return result


def fit_many(
    model: "Model", data: Any, start: Any, by: Any, weights: Any, options: Options
) -> Fits:
    """Fit all the problems, wherever their data lies, and say once how many failed."""
    if model.statement.has_effects:
        raise SymgdError(
            "fit_many does not take random effects, as each problem would need a search of its "
            "own for them. Call fit for each problem."
        )
    if uses_dask(data):
        from symgd.fitting.many_in_dask import fit_groups, group_order

        options = replace(options, threads=options.threads or 1, progress=False)
        each = partial(_fit_all, model, start, by, weights, options, whole=False)
        parts = fit_groups(each, model.statement, data, start, by, weights)
        fits = Fits.joined(parts, group_order(data, by))
    else:
        fits = _fit_all(model, start, by, weights, options, data, whole=True)
    if len(failed := np.flatnonzero(~fits.converged & (fits.status != "steps done"))):
        first = f"{fits.by} {fits.groups[failed[0]]}: {fits.status[failed[0]]}"
        warn(
            f"{len(failed):,} of {len(fits):,} fits did not converge (first: {first}). See .status."
        )
    return fits


def _fit_all(
    model: "Model", start: Any, by: Any, weights: Any, options: Options, data: Any, whole: bool
) -> Fits:
    """If these are the `whole` of the problems and none can begin, the start is refused."""
    dataset, problems = divide(model.statement, data, by, weights, options.missing)
    problem = Problem(model.statement, model.kind, model.reduction, dataset, options.threads)
    start = Start.read(start, problem.formula.params, stacks=True)
    sizes = start.of_problem(problem.formula.params, 0).sizes(problem, options)
    objective = SharedObjective(problem, sizes, options, problems)
    runs = solve_many(objective, start)
    if whole and (runs.stop == state.BAD_START).all():
        raise objective.refuse_start(start, runs.x[0])
    # A single fit says in its message that it is not identifiable. Here only the status can.
    good = runs.converged & (not objective.immovable)
    flat = good & (runs.point == DEGENERATE)
    runs.status[flat] = "degenerate"
    status = objective.by_problem(runs.status, "no rows")
    status[~problems.complete] = "missing values"
    uncertainty = cache(partial(uncertainty_of_many, objective, runs, good & ~flat))
    fits = Fits(
        objective.by_problem(runs.x, np.nan),
        objective.shapes,
        objective.space.names,
        objective.by_problem(runs.loss, np.nan),
        objective.by_problem(runs.iterations, 0),
        status,
        problems.groups,
        by if isinstance(by, str) else "problem" if by is None else "group",
        lambda: uncertainty()[0],
        lambda: uncertainty()[1],
        partial(statistics_of_many, objective, runs, good, good & ~flat),
        context_of(problem),
        objective,
    )
    if objective.interruptions:
        raise Interrupted(fits)
    return fits if whole else fits.detached()
