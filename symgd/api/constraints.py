"""The way from `subject_to` to a fit."""

import functools
from dataclasses import replace
from typing import Any

from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.read.constraints import Constraint, read_constraints
from symgd.compiler.read.declarations import Declaration
from symgd.compiler.read.formula import Formula, Statement
from symgd.errors import SymgdError, listing
from symgd.fitting.constrained import uno
from symgd.fitting.labels import entry_names
from symgd.fitting.options import Options
from symgd.fitting.space import Start
from symgd.inference.entry_names import by_position
from symgd.inference.predict import with_steps
from symgd.runtime.data.alignment import check_alignment
from symgd.runtime.data.dataset import Constraints, Dataset
from symgd.runtime.data.groups import refuse_dependence
from symgd.runtime.data.reading import read_dataset
from symgd.runtime.data.sizes import shapes_at
from symgd.runtime.data.support import check_support
from symgd.runtime.problem import Problem
from symgd.solvers.methods import name_of_method


def constrained(problem: Problem, start: Start, options: Options) -> Problem:
    """The problem with its constraints, and with the constants that only they use."""
    stated, dataset = read_constraints(options.subject_to), problem.dataset
    if not stated:
        return problem
    _check(options)
    formulas = _formulas(stated, problem, start, options)
    try:
        own = _bound(problem, formulas)
    except SymgdError as error:
        raise _blamed(error, stated, problem, start, options) from None
    formula = _with_params_of(dataset.formula, own.formula)
    constraints, constants = Constraints(stated, own), own.constants | dataset.constants
    given = {name: dataset.given.get(name) for name in constants}
    check_alignment({}, given, own.labels.columns | dataset.labels.columns)
    dataset = replace(dataset, formula=formula, constants=constants, constraints=constraints)
    return replace(problem, dataset=dataset)


def _check(options: Options) -> None:
    if options.method is not None:
        raise SymgdError(
            f"The method {name_of_method(options.method)!r} cannot keep to constraints. Leave "
            "method out, for an interior-point method; or use bounds= or a penalty."
        )
    if options.tol == 0:
        raise SymgdError(
            "With tol=0 nothing is tested, so the constraints might not be met. Leave tol out."
        )
    uno.library()


def _formulas(
    stated: tuple[Constraint, ...], problem: Problem, start: Start, options: Options
) -> tuple[Any, ...]:
    """Text may name entries as the summary does, as in a[north]."""
    formulas, dataset = [f for each in stated for f in each.formulas()], problem.dataset
    if dataset.labels.levels or dataset.labels.columns:
        shapes = shapes_at(dataset.formula.params, start.sizes(problem, options))
        formulas = by_position(formulas, shapes, entry_names(shapes, dataset), dataset.given)
    return tuple(f.as_immutable() if hasattr(f, "as_immutable") else f for f in formulas)


def _bound(problem: Problem, formulas: tuple[Any, ...]) -> Dataset:
    dataset = problem.dataset
    statement = _statement(problem.statement, dataset.formula, formulas)
    if varying := sorted(
        (statement.open_names | statement.symbol_names()) & dataset.columns.keys()
    ):
        raise SymgdError(
            f"It uses {listing(varying)}, which varies by row, and a constraint sees only the "
            "parameters and the constants. To constrain every row, give the data a copy of the "
            "column under another name, which the constraint reads as one vector."
        )
    own = read_dataset(statement, {**dataset.given, **dataset.constants})
    refuse_dependence(own.formula.roots, "A constraint has no rows", "State it in the parameters.")
    check_support(own)
    return replace(own, given={n: v for n, v in own.given.items() if n not in dataset.columns})


@functools.lru_cache(maxsize=64)
def _statement(of_loss: Statement, lowered: Formula, formulas: tuple[Any, ...]) -> Statement:
    """The parameters have the numbers of axes that they have in the loss."""
    held = arrays_in(lowered.roots)
    params = [
        Declaration(each.name, ("",) * len(param.shape))
        if each.lengths is None and each.symbol is None and param.name in held
        else each
        for each, param in zip(of_loss.declared, lowered.params, strict=True)
    ]
    items = with_steps(formulas, of_loss.steps())
    return Statement(items, params, backend=of_loss.backend, accuracy=of_loss.accuracy)


def _blamed(
    error: SymgdError,
    stated: tuple[Constraint, ...],
    problem: Problem,
    start: Start,
    options: Options,
) -> SymgdError:
    """The error of the first constraint that fails alone, if one does."""
    for constraint in stated:
        try:
            _bound(problem, _formulas((constraint,), problem, start, options))
        except SymgdError as own:
            if str(own)[:25] == str(error)[:25]:
                return SymgdError(f"The constraint {constraint.text[:200]!r} is refused. {own}")
    return SymgdError(f"The constraints are refused. {error}")


@functools.lru_cache(maxsize=64)
def _with_params_of(loss: Formula, constraints: Formula) -> Formula:
    """Only the constraints tell the shape of a parameter that the loss does not hold."""
    held = arrays_in(loss.roots)
    pairs = zip(loss.params, constraints.params, strict=True)
    params = tuple(own if own.name in held else other for own, other in pairs)
    return loss if params == loss.params else replace(loss, params=params)
