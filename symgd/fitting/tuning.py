"""Held-out rows, and the candidates that are judged by them."""

import itertools
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np

from symgd.errors import SymgdError, suggestion
from symgd.fitting.objective import Objective
from symgd.fitting.options import Options
from symgd.runtime.binding import bind_loss
from symgd.runtime.data import points
from symgd.runtime.data.dataset import by_name
from symgd.runtime.data.effect_groups import refuse_shared_levels
from symgd.runtime.data.sizes import Sizes, shapes_at
from symgd.runtime.problem import Problem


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
        weights=options.weights if options.weights in by_name(options.validation) else None,
        missing=options.missing,
        labels=dataset.labels,
        threads=problem.threads,
    )
    refuse_shared_levels(dataset, held_out.dataset)
    held_out.sizes(shapes_at(problem.formula.params, sizes))
    return problem, held_out


def _split(problem: Problem, share: float, seed: int) -> tuple[Problem, Problem]:
    if dependence := problem.dependence:
        dependence.require_several("validation holds out whole groups", "Give the held-out data.")
    rows, what = (dependence.count, "groups") if dependence else (problem.dataset.rows, "rows")
    count = round(share * rows) if 0 < share < 1 else 0
    if not 0 < count < rows or not problem.is_local:
        raise SymgdError(
            f"Cannot hold out the share {share} of these {rows} {what}. Give a share between 0 "
            "and 1 of data in memory, or the held-out data itself."
        )
    problem.scan()
    order, is_held = np.arange(rows, dtype=np.min_scalar_type(rows)), np.zeros(rows, bool)
    np.random.default_rng(seed).shuffle(order)
    is_held[order[:count]] = True
    is_held = is_held[dependence.units] if dependence else is_held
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


def candidates(
    problem: Problem, sizes: Sizes, options: Options
) -> Iterator[tuple[Objective, dict[str, Any]]]:
    """The objective for each combination of the values to tune. None needs a new kernel."""
    tune, (problem, held_out) = by_name(options.tune), _hold_out(problem, options, sizes)
    _check_tunable(tune, problem, held_out, options)
    for values in itertools.product(*tune.values()):
        choice = dict(zip(tune, values, strict=True))
        constants = {name: value for name, value in choice.items() if name != "lr"}
        if "lr" in choice:
            options = replace(options, method=replace(cast(Any, options.method), lr=choice["lr"]))
        if constants and held_out:
            problem, held_out = (each.with_constants(constants) for each in (problem, held_out))
        yield Objective(problem, sizes, options, held_out), choice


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
