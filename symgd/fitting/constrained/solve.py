"""One constrained problem, from one start or several."""

import math
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from symgd.errors import SymgdError
from symgd.fitting.constrained import uno
from symgd.fitting.constrained.nlp import Stated
from symgd.fitting.constrained.point import Point
from symgd.fitting.constrained.presolve import RowBounds
from symgd.fitting.constrained.search import Ending, Search, first_settings
from symgd.fitting.constrained.triplets import Triplets
from symgd.fitting.constrained.wording import message, row_names
from symgd.fitting.no_response import warn_if_no_response
from symgd.fitting.objective import Objective
from symgd.fitting.runs import DEGENERATE, SAME_LOSS, Runs
from symgd.fitting.space import Start
from symgd.solvers import state
from symgd.solvers.launch import Outcome

METHOD, REASON = "interior point", "there are constraints"
_SAME_ENTRY = 1e-5  # of its size: well above the default tol
_ROUNDED_ZERO = 1e-14  # of an entry's floor
_SCATTERED_STARTS = 8  # tried in place of a default start at which something is not finite
_STOPS = {"converged": state.CONVERGED, "interrupted": state.RUNNING}


@dataclass
class Solution:
    """The end of the best search.

    Attributes
    ----------
    minima : the distinct ones, each with its loss and how many starts reached it.
    multipliers : one entry for each constraint.
    normals : the gradients of the rows that hold the point.
    bending : what those rows add to the loss's Hessian in the Lagrangian.
    is_kinked : whether an abs, a max or a min is among what holds it.
    """

    run: Runs
    message: str
    minima: list[tuple[np.ndarray, float, int]]
    multipliers: list[Any]
    normals: Triplets
    bending: Triplets
    is_kinked: bool


@np.errstate(all="ignore")
def solve_constrained(objective: Objective, start: Start) -> Solution:
    """Search from each start, and keep the lowest minimum."""
    options = objective.options
    warn_if_no_response(objective)
    first = objective.first_point(start)
    nlp = Stated(objective, first)
    bounds, starts = RowBounds(nlp), [first]
    if options.starts is not None:
        rng = np.random.default_rng([options.seed, 1])
        starts = list(objective.space.further_starts(first, options.starts, rng))
    ends: list[tuple[Ending, Outcome]] = []
    try:
        for x in _usable(nlp, start, list(map(nlp.extended, starts))):
            if not objective.interruptions:
                ends.append(_search(nlp, x))
    finally:
        objective.progress.close()
    ending, outcome = min(ends, key=lambda end: _rank(end[0]))
    point, run = ending.verdict.point, Runs.begin(np.zeros(1, int), outcome.x[np.newaxis])
    run.record(0, outcome)
    run.point[0] = ending.verdict.kind
    run.named[0] = False if ending.verdict.named is None else ending.verdict.named
    run.status[0] = "interrupted" if objective.interruptions else ending.status
    multipliers = bounds.completed(point)
    holding, own = nlp.is_equality | (multipliers != 0), np.arange(len(point.x)) < nlp.size
    return Solution(
        run,
        message(nlp, ending, run.status[0], outcome.iterations),
        _distinct(nlp, [ending for ending, _ in ends if ending.status == "converged"]),
        _by_constraint(nlp, multipliers * (1 if ending.status == "converged" else np.nan)),
        point.jacobian.part(holding, own),
        nlp.bending(point.x, point.multipliers).part(own, own),
        bool(nlp.epigraph.kinks and point.firm()[0][sum(map(math.prod, nlp.shapes)) :].any()),
    )


def _usable(nlp: Stated, start: Start, starts: list[np.ndarray]) -> list[np.ndarray]:
    """The starts at which all is finite. Defaults that are not, as zeros often are, scatter."""
    objective, space = nlp.objective, nlp.objective.space
    if usable := [x for x in starts if not _not_finite(nlp, x).any()]:
        return usable
    first = starts[0][: nlp.size]
    is_default, rng = np.zeros(space.size, bool), np.random.default_rng(objective.options.seed)
    for name in start.defaults(space.shapes):
        is_default[space.spans[name]] = True
    for number in range(_SCATTERED_STARTS if is_default.any() else 0):
        x = space.scattered(first, space.natural_scale(), rng)
        x = nlp.extended(np.where(is_default, x if number % 2 else space.clip(abs(x)), first))
        if not _not_finite(nlp, x).any():
            return [x]
    if not (names := row_names(nlp, np.flatnonzero(_not_finite(nlp, starts[0])[:-1]))):
        raise objective.refuse_start(start, nlp.clip(starts[0])[: nlp.size])
    raise SymgdError(
        f"At the start, the value or the slope of the constraint {names[0]} "
        "is not finite. Give a start at which both are, or bounds; it need not be feasible."
    )


def _not_finite(nlp: Stated, x: np.ndarray) -> np.ndarray:
    """For each row and then the loss, where the solver would begin."""
    x = uno.inside(nlp, x, first_settings(nlp, x))
    (loss, gradient), free = nlp.loss(x), nlp.lower < nlp.upper
    rows = nlp.rows(x) + nlp.jacobian(x).times(free.astype(float))
    return ~np.isfinite(np.append(rows, loss + gradient[free].sum()))


def _search(nlp: Stated, start: np.ndarray) -> tuple[Ending, Outcome]:
    """Held-out losses are noted but stop nothing, as an iterate need not be feasible."""
    objective, losses = nlp.objective, list[float]()
    note = objective.watcher.begin() or (lambda x: True)

    def watch(x: np.ndarray) -> None:
        losses.append(nlp.loss(x)[0])
        note(x[: nlp.size])
        objective.progress.show(len(losses) - 1, losses[-1])

    search = Search(nlp, start, objective.options, watch)
    watch(start)
    try:
        ending = search.run()
    except KeyboardInterrupt as error:
        objective.interruptions.append(error)
        ending = search.ending("interrupted")
    x = _estimate(nlp, ending.verdict.point)
    loss, stop = nlp.loss(nlp.extended(x))[0], _STOPS.get(ending.status, state.STALLED)
    note(x)
    # The verdict's last digits count as part of the last step.
    outcome = Outcome(x, loss, stop, np.array([*losses[:-1], loss]))
    objective.watcher.conclude(outcome, tol=0)
    del outcome.seen[-2:-1]
    return ending, outcome


def _estimate(nlp: Stated, point: Point) -> np.ndarray:
    """The user's entries, without the rounding that is left where the rows of |w| hold w at 0."""
    is_zero = (abs(point.x) < _ROUNDED_ZERO * point.floor) & bool(nlp.epigraph.kinks)
    return nlp.clip(np.where(is_zero, 0.0, point.x))[: nlp.size]


def _rank(ending: Ending) -> tuple[Any, ...]:
    point = ending.verdict.point
    violation = point.nlp.violations(point.rows)[point.broken].sum()
    return ending.status != "converged", *np.nan_to_num([violation, point.loss], nan=np.inf)


def _distinct(nlp: Stated, endings: list[Ending]) -> list[tuple[np.ndarray, float, int]]:
    """Lowest first. Two are one if they are close, or are level and both in flat valleys."""
    firsts: list[Ending] = []
    counts: list[int] = []
    for ending in sorted(endings, key=_rank):
        same = (k for k, first in enumerate(firsts) if _is_same(first, ending, nlp.size))
        if (place := next(same, None)) is None:
            firsts.append(ending)
            counts.append(1)
        else:
            counts[place] += 1
    points = (first.verdict.point for first in firsts)
    return [(_estimate(nlp, point), point.loss, n) for point, n in zip(points, counts, strict=True)]


def _is_same(first: Ending, second: Ending, size: int) -> bool:
    a, b = first.verdict.point, second.verdict.point
    is_level = abs(a.loss - b.loss) <= SAME_LOSS * abs(a.loss) + a.rounding + b.rounding
    is_flat = first.verdict.kind == second.verdict.kind == DEGENERATE
    return bool((abs(a.x - b.x) <= _SAME_ENTRY * a.reach)[:size].all() or (is_level and is_flat))


def _by_constraint(nlp: Stated, multipliers: np.ndarray) -> list[Any]:
    """Each comparison's is that of its left side less its right. A range has their sum."""
    ends = np.cumsum(list(map(math.prod, nlp.shapes)))
    parts = zip(np.split(multipliers, ends)[:-1], nlp.shapes, strict=True)
    found: list[Any] = []
    for constraint in nlp.constraints.stated:
        own = zip(constraint.comparisons, islice(parts, len(constraint.comparisons)), strict=True)
        values = [(0 - v if c.sign == ">=" else v).reshape(shape) for c, (v, shape) in own]
        if constraint.is_range and values[0].shape == values[1].shape:
            values = [values[0] + values[1]]
        plain = [value if value.ndim else float(value) for value in values]
        found.append(plain[0] if len(plain) == 1 else tuple(plain))
    return found
