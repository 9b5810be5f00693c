"""From one start to a verdict: run the solver, have its end judged, and try again where need be."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symgd.fitting.constrained import uno
from symgd.fitting.constrained.kkt import MOST_DENSE
from symgd.fitting.constrained.nlp import Elastic, Nlp, Stated
from symgd.fitting.constrained.point import Point
from symgd.fitting.constrained.verdict import Verdict, judge
from symgd.fitting.options import DEFAULT_TOL, Options
from symgd.fitting.runs import DEGENERATE, MINIMUM, PLATEAU, RUNAWAY, SADDLE, SLOPING, UNJUDGED

_ITERATIONS, _LATER_ITERATIONS = 1_000, 300  # of the solver's first run, and of each further try
_ROUGH = 1e-4  # a tolerance that leaves the last digits to the verdict, where the solver loses them
_MOST_ESCAPES = 5
_ORDINARY = 1e4  # a start within this factor of 1 is taken to be in fitting units
_FAR = 1e10  # times the start: where a feasible search that still falls has no minimum to find
_FURTHER_STARTS = 4  # for a feasible point, as the violation of curved rows has local minima
_AT_FAULT = 1e-6  # of the greatest violation
_NEARBY: dict[str, Any] = {"barrier": 1e-6, "push": 1e-6, "tol": 1e-10}  # to begin near the end
_STATUSES = {
    RUNAWAY: "no minimum",
    PLATEAU: "plateau",
    SADDLE: "saddle",
    UNJUDGED: "iteration limit",
}


@dataclass
class Ending:
    """How a search ended. `faults` are the rows that are not met."""

    status: str
    verdict: Verdict
    faults: np.ndarray


class _OutOfSteps(Exception):
    """The user's limit is reached."""


class Search:
    """One search, whose iterates are all shown to `watch`."""

    def __init__(self, nlp: Stated, start: np.ndarray, options: Options, watch: uno.Watch) -> None:
        self.nlp, self.start, self.options, self.watch = nlp, start, options, watch
        self.last, self.steps, self.first = start, 0, first_settings(nlp, start)
        self.inside = uno.inside(nlp, start, self.first)

    def run(self) -> Ending:
        """Search until a verdict stands."""
        try:
            return self._persist()
        except _OutOfSteps:
            return self.ending("iteration limit")

    def ending(self, status: str) -> Ending:
        """The end of a search that was cut short."""
        point = self._bare(self.nlp, self.last)
        return Ending(status, Verdict(UNJUDGED, point), point.broken)

    def _persist(self) -> Ending:
        nlp, first = self.nlp, self.first
        plain = uno.Settings(np.ones(len(self.start)), _LATER_ITERATIONS)
        best = self._attempt(nlp, self.start, first)
        if best.is_minimum:
            return _concluded(best)
        is_far = self._is_far(best.point.x)
        feasible = best.point if best.point.is_feasible and not is_far else self._least_violation()
        if isinstance(feasible, Ending):
            return feasible
        again = replace(plain, tol=_ROUGH, estimates_multipliers=not first.estimates_multipliers)
        tries = [
            (feasible.x, self._nearby(nlp, feasible.x)),
            (feasible.x, replace(plain, relaxation=DEFAULT_TOL)),
            (self.start, again),
        ]
        for x, settings in tries:
            if best.kind == RUNAWAY and best.point.is_feasible:
                break
            other = self._attempt(nlp, x, settings)
            if _is_better(other, best):
                best = other
            if best.is_minimum:
                break
        return _concluded(best if best.point.is_feasible else Verdict(SLOPING, feasible))

    def _attempt(self, nlp: Nlp, x: np.ndarray, settings: uno.Settings) -> Verdict:
        """Run to a verdict, and go on from any lower point that it found."""
        verdict = self._judged_run(nlp, x, settings)
        for _ in range(_MOST_ESCAPES):
            if verdict.escape is None:
                break
            verdict = self._judged_run(nlp, verdict.escape, replace(settings, **_NEARBY))
        return verdict

    def _judged_run(self, nlp: Nlp, x: np.ndarray, settings: uno.Settings) -> Verdict:
        limit = self.options.max_iter
        if limit is not None:
            if limit <= self.steps:
                raise _OutOfSteps
            settings = replace(settings, max_iter=limit - self.steps)
        estimate = uno.run(nlp, x, settings, self._see)
        if estimate.is_cut_short and limit is not None:
            raise _OutOfSteps
        floor = self._floor(nlp, estimate.x)
        verdict = judge(nlp, estimate, floor, min(self.options.tol, DEFAULT_TOL))
        if verdict.named is not None and nlp is self.nlp:
            verdict = self._of_flat_point(verdict.point, verdict.named[: self.nlp.size])
        if self._has_run_away(verdict):
            return Verdict(RUNAWAY, verdict.point)
        is_cut_short = estimate.is_cut_short and verdict.kind == SLOPING
        is_cut_short &= not nlp.has_kinks  # more steps do not help at a kink
        return replace(verdict, kind=UNJUDGED) if is_cut_short else verdict

    def _of_flat_point(self, point: Point, named: np.ndarray) -> Verdict:
        """Only the user's entries count. One whose every term has underflowed is on a plateau."""
        objective, lost = self.nlp.objective, named & (point.terms[: len(named)] == 0)
        is_least = objective.is_polynomial or objective.is_floor(np.array(point.loss))
        if (
            lost.any()
            and not is_least
            and (lost := lost & objective.reached(np.zeros(1, int))[0]).any()
        ):
            return Verdict(PLATEAU, point, lost)
        return Verdict(DEGENERATE, point, named) if named.any() else Verdict(MINIMUM, point)

    def _has_run_away(self, verdict: Verdict) -> bool:
        """Whether the loss has fallen, and it or the point is out of all proportion."""
        point = verdict.point
        if point.nlp is not self.nlp or verdict.kind == MINIMUM:
            return False
        first = self.nlp.loss(self.inside)[0]
        is_deep = not verdict.is_minimum and point.loss < -_FAR * (1 + abs(first))
        return is_deep or (self._is_far(point.x) and point.loss < first)

    def _see(self, x: np.ndarray) -> None:
        self.last, self.steps = x[: len(self.start)], self.steps + 1
        self.watch(self.last)

    def _is_far(self, x: np.ndarray) -> bool:
        return bool(abs(x[: len(self.start)]).max() > _FAR * (1 + abs(self.start).max()))

    def _floor(self, nlp: Nlp, x: np.ndarray) -> np.ndarray:
        """The size of each entry's array, here or at the start; and 1 at most."""
        start = np.append(self.start, np.ones(len(x) - len(self.start)))
        sizes = nlp.block_maxima(np.maximum(abs(x), abs(start)))
        return np.where((sizes > 0) & (sizes < 1), sizes, 1.0)

    def _bare(self, nlp: Nlp, x: np.ndarray) -> Point:
        """A point that only the equalities hold."""
        active, held = nlp.is_equality & nlp.is_general, np.zeros(len(x), int)
        return Point(nlp, x, np.zeros(len(active)), active, held, self._floor(nlp, x))

    def _nearby(self, nlp: Nlp, x: np.ndarray) -> uno.Settings:
        """Settings in the units of a point that is thought to be near the end."""
        return replace(uno.Settings(self._bare(nlp, x).reach, _LATER_ITERATIONS), **_NEARBY)

    def _least_violation(self) -> Point | Ending:
        """A feasible point; or, if none is found, the ending at the least violation."""
        nlp, start, ends = self.nlp, self.inside, []
        elastic = Elastic(nlp, _row_sizes(nlp, start, self.first.units))
        units = np.append(self.first.units, np.ones(len(nlp.is_linear)))
        settings = uno.Settings(units, _ITERATIONS)
        rng = np.random.default_rng([self.options.seed, 2])
        count = 1 if nlp.is_linear.all() else 1 + _FURTHER_STARTS
        for x in nlp.objective.space.further_starts(start[: nlp.size], count, rng):
            x = nlp.extended(x)
            ends.append(self._attempt(elastic, elastic.extended(x), settings))
            reached = self._bare(nlp, nlp.clip(ends[-1].point.x[: len(x)])).restored()
            if reached is not None and not self._is_far(reached.x):
                return reached
        least = min(
            ends, key=lambda end: (end.kind == SLOPING, np.nan_to_num(end.point.loss, nan=np.inf))
        )
        x, gaps = np.split(least.point.x, [len(start)])
        point = self._bare(nlp, x)
        faults = point.broken & ~(abs(gaps) < _AT_FAULT * abs(gaps).max())
        status = "infeasible" if least.is_minimum or least.kind == RUNAWAY else "stalled"
        return Ending(status, Verdict(UNJUDGED, point), faults if faults.any() else point.broken)


def first_settings(nlp: Nlp, start: np.ndarray) -> uno.Settings:
    """Entries are measured in 1, unless the start says that they are far from that."""
    sizes = nlp.block_maxima(start)
    is_extreme = (sizes > _ORDINARY) | ((sizes < 1 / _ORDINARY) & (sizes > 0))
    units, is_small = np.where(is_extreme, sizes, 1.0), len(sizes) <= MOST_DENSE
    return uno.Settings(units, _ITERATIONS, estimates_multipliers=is_small)


def _row_sizes(nlp: Nlp, x: np.ndarray, units: np.ndarray) -> np.ndarray:
    """What to measure each row's violation in. A curved one may have no slope at the start."""
    slopes = nlp.jacobian(x).scaled(np.ones(len(nlp.is_linear)), units).row_maxima()
    sizes = np.where(nlp.is_linear & (slopes > 0), slopes, np.fmax(slopes, abs(nlp.rows(x))))
    return np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1.0)


def _is_better(other: Verdict, best: Verdict) -> bool:
    """Feasible before all. A minimum is preferred unless a clearly lower point is known."""
    if not (other.point.is_feasible and best.point.is_feasible):
        return other.point.is_feasible
    margin = np.sqrt(DEFAULT_TOL) * abs(best.point.loss) + best.point.rounding
    return not other.point.loss > best.point.loss + margin * other.is_minimum


def _concluded(verdict: Verdict) -> Ending:
    status = "converged" if verdict.is_minimum else _STATUSES.get(verdict.kind, "stalled")
    return Ending(status, verdict, verdict.point.broken)
