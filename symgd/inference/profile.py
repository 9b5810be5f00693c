"""Profile intervals: the values of each entry at which a refit of the others is still good."""

import math
from contextlib import closing
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symgd.errors import SymgdError, listing
from symgd.fitting.refits import holding
from symgd.fitting.status import warn
from symgd.inference.covariance import Covariance
from symgd.inference.crossing import CLOSE, Point, crossing, guess
from symgd.inference.delta import quantile
from symgd.inference.regular_ends import regular_ends
from symgd.inference.unchanged import rounding_noise
from symgd.progress import Progress

if TYPE_CHECKING:
    from symgd.inference.computed import Computed

MOST_PROFILED = 1_000  # entries that are free
_BLIND_STEP = 0.05  # of an entry, or of 1: the first step where no standard error suggests one
_LOWER = 1e-3  # a fall of the deviance that shows the fit to have missed the least loss
_UNKNOWN = 1e6  # the height of a refit that tells nothing, which is beyond any end
_SETTLED = ("converged", "no minimum", "plateau")  # the last two have reached the loss's limit


class Side(NamedTuple):
    """An entry, and the direction in which it is moved."""

    entry: int
    sign: int


class Profile:
    """The rise of a fit's deviance, as each entry is moved and the others are refitted.

    Attributes
    ----------
    unit : the rise of the loss at one standard error, where the height is 1.
    freedom : that of an estimated noise; else infinite.
    """

    def __init__(self, evidence: "Computed", kind: str) -> None:
        _refuse_if_meaningless(evidence, kind)
        self.evidence, self.kind, self.space = evidence, kind, evidence.objective.space
        self.origin, self.least = Point(0.0, 0.0, evidence.run.x[0]), float(evidence.run.loss[0])
        self.unit, self.freedom = self._deviance_unit()

    @cached_property
    def _covariance(self) -> Covariance | None:
        try:
            return self.evidence.covariance(self.kind)
        except SymgdError:  # a kink leaves no Hessian, and is no obstacle to a profile
            return None

    def _deviance_unit(self) -> tuple[float, float]:
        evidence, objective, run = self.evidence, self.evidence.objective, self.evidence.run
        scale = float(objective.evaluator.scale)
        if evidence.kind != "least squares" or evidence.has_sigma:
            return scale if evidence.has_sigma else scale / 2, math.inf
        squares, found = self.least / scale, self._covariance
        if not objective.is_sum_of_squares:
            squares = objective.run("gradient", run.x, run.problem, bare=True)[0, 0]
        freedom = found.freedom if found else evidence.statistics.get("dof")
        if not (freedom and squares):
            raise SymgdError(
                "The fit leaves no scatter from which to estimate the noise, so it has no profile. "
                "Give the noise as sigma=."
            )
        return float(scale * squares / freedom), float(freedom)

    def target(self, level: float) -> float:
        """The height at the ends of an interval."""
        return float(quantile(level, self.freedom))

    def ends(self, entries: np.ndarray, level: float, progress: bool | None) -> np.ndarray:
        """The lower and upper ends for some entries."""
        target, objective, x = self.target(level), self.evidence.objective, self.origin.x
        sides = np.array([(entry, sign) for sign in (-1, 1) for entry in entries.tolist()])
        with closing(Progress(progress, len(sides), " ends")) as bar:
            ends = regular_ends(objective, x, sides.reshape(-1, 2), self.unit, target, bar)
            (irregular,) = np.isnan(ends).nonzero()
            for done, number in enumerate(irregular, len(ends) - len(irregular)):
                bar.show(done)
                ends[number] = self._searched(Side(*sides[number].tolist()), target)
            bar.show(len(ends))
        if len(irregular) and len(failed := np.unique(sides[np.isnan(ends), 0])):
            warn(
                f"Refits failed near an end of the profile of "
                f"{listing([self.evidence.names[k] for k in failed])}, so that end is NaN. Add "
                "bounds, or use method='bootstrap'."
            )
        return ends.reshape(2, -1)

    def _searched(self, side: Side, target: float) -> float:
        refit, room = partial(self._refit, side, target), self.room(side)
        distance = room and crossing(refit, self.origin, self.tangent(side), target, room)
        return self.value(side, distance)

    def along(self, side: Side, distances: np.ndarray) -> list[Point]:
        """The refits at growing distances."""
        points = [self.tangent(side), self.origin]
        for distance in distances.tolist():
            start = guess(distance, points[-1], points[-2])
            points.append(self._refit(side, 0, distance, start, points[-1]))
        return points[2:]

    def room(self, side: Side) -> float:
        """The distance to the bound."""
        bound = self.space.upper if side.sign > 0 else self.space.lower
        return abs(bound.item(side.entry) - self.origin.x.item(side.entry))

    def value(self, side: Side, distance: float) -> float:
        """The entry at a distance from the estimate."""
        entry, sign = side
        if distance >= self.room(side):
            return float((self.space.upper if sign > 0 else self.space.lower)[entry])
        return float(self.origin.x.item(entry) + sign * distance)

    def error(self, entry: int) -> float:
        """The standard error, or 0 if there is none."""
        return float(np.nan_to_num(self._covariance.errors[entry])) if self._covariance else 0.0

    def tangent(self, side: Side) -> Point:
        """Where the height would be 1 if the loss were quadratic."""
        (entry, sign), x, found = side, self.origin.x, self._covariance
        if not (found and (error := self.error(entry))):
            return Point(_BLIND_STEP * max(abs(x.item(entry)), 1), 1.0, x)
        return Point(error, 1.0, x + np.nan_to_num(found.covariance[entry]) * (sign / error))

    def _refit(
        self, side: Side, target: float, distance: float, start: np.ndarray, inside: Point
    ) -> Point:
        """The lowest of the refits from a start, from a point inside, and from the estimate.

        A point below the target is inside the interval, whether it is a minimum or not. One above
        may only be in a poorer valley, and so may one that is about to be taken for the end.
        """
        best = self._settled(side, distance, start)
        if math.isinf(best.height) and self.space.dataset.constraints:
            return best  # that search has tried other starts already
        if best.height >= target - CLOSE and not np.array_equal(start, inside.x):
            best = _lower(best, self._settled(side, distance, inside.x))
        if abs(best.height - target) <= CLOSE and inside.distance:
            best = _lower(best, self._settled(side, distance, self.origin.x))
        return best

    def _settled(self, side: Side, distance: float, start: np.ndarray) -> Point:
        x = self.space.clip(start)
        x[side.entry] = self.value(side, distance)
        point, status = self._held_at(side, distance, x)
        if status != "iteration limit":
            return point
        further, _ = self._held_at(side, distance, point.x)  # a valley without end has a limit too
        return further._replace(settled=point.height - further.height < CLOSE)

    def _held_at(self, side: Side, distance: float, x: np.ndarray) -> tuple[Point, str]:
        run = holding(self.evidence.objective, side.entry, x)
        loss, status = float(run.loss[0]), run.status[0]
        if self.space.dataset.constraints and status != "converged" and math.isfinite(loss):
            return Point(distance, _UNKNOWN, x, False), status  # it may break them
        return Point(distance, self._height(loss, side, x), run.x[0], status in _SETTLED), status

    def _height(self, loss: float, side: Side, x: np.ndarray) -> float:
        rise, objective = (loss - self.least) / self.unit, self.evidence.objective
        if rise < -_LOWER and self.least - loss > rounding_noise(objective, self.evidence.run)[0]:
            raise SymgdError(
                f"The loss is lower with {self.evidence.names[side.entry]} = {x[side.entry]:.7g}, "
                "so this fit is not its least, and has no profile. Fit again from there, or with "
                "starts=20."
            )
        return math.sqrt(max(rise, 0)) if rise == rise else math.inf


def _lower(*points: Point) -> Point:
    return min(points, key=lambda point: point.height - CLOSE * point.settled)


def _refuse_if_meaningless(evidence: "Computed", kind: str) -> None:
    if kind in ("sandwich", "cluster"):
        raise SymgdError(
            f"A profile takes the loss for a true likelihood, which {kind} errors do not. Use "
            "method='bootstrap'; or kind='information', if the loss is minus a log-likelihood."
        )
    if evidence.objective.l1.any():
        raise SymgdError("An L1 penalty leaves a profile no meaning. Use method='bootstrap'.")
    if (count := np.count_nonzero(~evidence.objective.space.fixed)) > MOST_PROFILED:
        raise SymgdError(
            f"Profiles are limited to {MOST_PROFILED:,} parameters, not {count:,}. Use the "
            "default intervals, or method='bootstrap'."
        )
