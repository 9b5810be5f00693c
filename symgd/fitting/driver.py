"""From a problem and options to a `Fit`: the start, each candidate, and many starts."""

import inspect
import os
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from symgd.errors import ConvergenceWarning, listing
from symgd.fitting.objective import Objective, scanned
from symgd.fitting.options import Options
from symgd.fitting.results import fit_from
from symgd.fitting.space import Space, Start, break_symmetry, is_listing
from symgd.fitting.strategy import Attempt, Strategy
from symgd.fitting.tuning import candidates, hold_out
from symgd.fitting.watcher import Watcher
from symgd.inference.fit import Fit
from symgd.runtime.data import points
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.evaluator import Evaluator
from symgd.runtime.problem import Problem
from symgd.solvers import state
from symgd.solvers.interrupt import Interrupted

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def warn(message: str) -> None:
    """Warn from the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)


def fit_problem(problem: Problem, start: Any, options: Options) -> Fit:
    """Fit, and warn or raise as the result demands."""
    if options.threads is not None:
        problem = replace(problem, threads=options.threads)
    given = Start.read(start, problem.formula.params)
    problem = scanned(problem)
    sizes = sizes_for(problem, given, options)
    problem, held_out = hold_out(problem, options, sizes)
    fits = [
        _fit_once(candidate, held, given, settings, sizes, choice)
        for candidate, held, settings, choice in candidates(problem, held_out, options)
    ]
    fit = fits[0]
    if options.tune:
        trials = [(fit.chosen, fit.validation_loss) for fit in fits]
        fit = min(fits, key=lambda fit: np.nan_to_num(fit.validation_loss or 0.0, nan=np.inf))
        fit.trials = trials
    if not fit.converged and fit.status not in ("stopped early", "steps done"):
        warn(fit.message)
    return fit


def sizes_for(problem: Problem, start: Start, options: Options) -> Sizes:
    """Sizes, from the data and from any shapes that the start or the fixed values have."""
    params = problem.formula.params
    if start.flat is None and not start.named and is_listing(options.starts):
        start = Start.read(options.starts[0], params)
    named = points.named_point(options.fixed or {}, params, "fixed") | start.named
    return problem.sizes(points.shapes_of(named), None if start.flat is None else len(start.flat))


def _fit_once(
    problem: Problem,
    held_out: Problem | None,
    start: Start,
    options: Options,
    sizes: Sizes,
    choice: dict[str, Any],
) -> Fit:
    objective = Objective(problem, sizes)
    if objective.absent:
        warn(f"The formula does not hold {listing(objective.absent)}, so the fit cannot move that.")
    space = Space(problem.formula.params, objective.shapes, options)
    patience = options.patience if options.tol > 0 else 2**62
    watcher = Watcher(_without_penalty(held_out, sizes), patience, options.path)
    strategy, attempts = Strategy(objective, space, options, watcher), list[Attempt]()
    defaults = start.defaults(objective.shapes)
    first = first_point(objective, space, start, defaults, options.seed)
    starts = (
        [first]
        if options.starts is None
        else space.further_starts(first, options.starts, np.random.default_rng([options.seed, 1]))
    )
    try:
        for x in starts:
            attempts.append(strategy.run(x))
            if attempts[-1].outcome.error:
                break
    except KeyboardInterrupt as error:  # between the solver's runs
        attempts.append(strategy.interrupted(first, error))
    usable = [attempt for attempt in attempts if attempt.outcome.status != state.BAD_START]
    if not usable:
        raise objective.refuse_start(attempts[0].outcome.x, defaults)
    fit = fit_from(usable, objective, space, options, watcher)
    fit.chosen = choice
    if attempts[-1].outcome.error:
        raise Interrupted(fit)
    return fit


def first_point(
    objective: Objective, space: Space, start: Start, defaults: list[str], seed: int
) -> np.ndarray:
    """The start, with the entries that took the default freed from any trap."""
    x = space.point(start, lambda: np.random.default_rng(seed))
    defaults = [
        name for name in defaults if name not in objective.absent and objective.may_be_trapped(name)
    ]
    if not defaults:
        return x
    gradient = objective.evaluator.run("gradient", x)[1:]
    return break_symmetry(space, x, gradient, defaults, np.random.default_rng(seed))


def _without_penalty(problem: Problem | None, sizes: Sizes) -> Evaluator | None:
    return None if problem is None else problem.bind(problem.graphs, sizes).without_penalty()
