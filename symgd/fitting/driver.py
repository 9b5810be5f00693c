"""From a problem and options to a `Fit`: the start, held-out data, candidates and many starts."""

import inspect
import itertools
import numbers
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symgd.binding import bind_loss
from symgd.data import points
from symgd.data.dataset import by_name
from symgd.data.sizes import Sizes, shapes_at
from symgd.engine.evaluator import Evaluator
from symgd.errors import ConvergenceWarning, SymgdError, listing, suggestion
from symgd.fitting.fit import Fit
from symgd.fitting.interrupt import Interrupted
from symgd.fitting.objective import Objective, scanned
from symgd.fitting.options import Options
from symgd.fitting.results import fit_from
from symgd.fitting.space import Space, Start, break_symmetry
from symgd.fitting.strategy import Attempt, Strategy
from symgd.fitting.watcher import Watcher
from symgd.problem import Problem
from symgd.solvers import state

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
    problem, held_out = _hold_out(problem, options, sizes)
    fits = [
        _fit_once(candidate, held, given, settings, sizes, choice)
        for candidate, held, settings, choice in _candidates(problem, held_out, options)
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
    if (
        hasattr(options.starts, "__len__")
        and len(options.starts)
        and not isinstance(options.starts, str | Mapping)
    ):
        start = (
            start
            if start.named or start.flat is not None
            else Start.read(options.starts[0], params)
        )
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


def _hold_out(problem: Problem, options: Options, sizes: Sizes) -> tuple[Problem, Problem | None]:
    """The rows to fit, and those to judge by."""
    if options.validation is None:
        return problem, None
    if problem.reduction is None:
        raise SymgdError("validation needs a loss over rows. State it with Loss.")
    if isinstance(options.validation, numbers.Real):
        return _split(problem, float(options.validation), options.seed)
    dataset = problem.dataset
    shared = {**{n: v for n, v in sizes.items() if n in dataset.given}, **dataset.constants}
    held_out = bind_loss(
        problem.statement,
        problem.kind,
        problem.reduction,
        {**shared, **by_name(options.validation)},
        missing="drop" if dataset.dropped else "refuse",
        labels=dataset.labels,
        threads=problem.threads,
    )
    held_out.sizes(shapes_at(problem.formula.params, sizes))
    return problem, held_out


def _split(problem: Problem, share: float, seed: int) -> tuple[Problem, Problem]:
    rows = problem.dataset.rows
    count = round(share * rows) if 0 < share < 1 else 0
    if not 0 < count < rows or not problem.is_local:
        raise SymgdError(
            f"Cannot hold out the share {share} of these {rows} rows. Give a share between 0 and 1 "
            "of data in memory, or the held-out data itself."
        )
    problem.scan()
    order, is_held = np.arange(rows, dtype=np.min_scalar_type(rows)), np.zeros(rows, bool)
    np.random.default_rng(seed).shuffle(order)
    is_held[order[:count]] = True
    kept, held = (
        replace(problem, dataset=problem.dataset.only(chosen)) for chosen in (~is_held, is_held)
    )
    return kept, held


def with_tuned_constants(data: Any, tune: Any) -> dict[str, Any]:
    """The data, with its first candidate for each tuned constant that it lacks."""
    lists = {
        n: v for n, v in by_name(tune).items() if n != "lr" and hasattr(v, "__len__") and len(v)
    }
    return {**{name: next(iter(values)) for name, values in lists.items()}, **by_name(data)}


def _candidates(
    problem: Problem, held_out: Problem | None, options: Options
) -> Iterator[tuple[Problem, Problem | None, Options, dict[str, Any]]]:
    """Each combination of the values to tune, put in place. None of them needs a new kernel."""
    tune = by_name(options.tune)
    _check_tunable(tune, problem, held_out, options)
    for values in itertools.product(*tune.values()):
        choice = dict(zip(tune, values, strict=True))
        constants = {name: value for name, value in choice.items() if name != "lr"}
        method: Any = options.method
        settings = (
            replace(options, method=replace(method, lr=choice["lr"])) if "lr" in choice else options
        )
        if not constants:
            yield problem, held_out, settings, choice
        elif held_out is not None:
            yield (
                problem.with_constants(constants),
                held_out.with_constants(constants),
                settings,
                choice,
            )


def _check_tunable(
    tune: Mapping[str, Any], problem: Problem, held_out: Problem | None, options: Options
) -> None:
    if tune and held_out is None:
        raise SymgdError("tune chooses by the held-out loss, so it needs validation= as well.")
    constants = problem.dataset.constants
    for name, values in tune.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise SymgdError(f"tune needs a list of candidates for {name!r}.")
        if name == "lr" and not hasattr(options.method, "lr"):
            raise SymgdError("Tuning 'lr' needs a method that has one: 'gd', 'sgd' or 'adam'.")
        if name != "lr" and name not in constants:
            raise SymgdError(
                f"tune names {name!r}, which is not 'lr' or a constant of the formula."
                f"{suggestion(name, constants)}"
            )
        if name != "lr" and any(
            points.as_floats(name, v).shape != constants[name].shape for v in values
        ):
            raise SymgdError(
                f"Each candidate for {name!r} must have the shape {constants[name].shape}."
            )
