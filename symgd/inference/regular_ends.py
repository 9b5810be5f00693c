"""Solve for the ends of smooth profiles directly, all at once, by Newton's method.

At an end the loss has a given value, and its gradient lies along the entry that is held (Venzon and
Moolgavkar, Applied Statistics 37, 1988). Each step goes to that point of the quadratic model, so
the refit and the search for the end share their few Hessians. An end counts only if the steps
shrank steadily to a minimum over the other entries; any other is left to a search.
"""

import contextlib
from dataclasses import dataclass

import numpy as np

from symgd.fitting.objective import Objective
from symgd.progress import Progress
from symgd.solvers.task import MOST_DENSE

_LAST_STEP = 1e-3  # in standard errors; the step after it would be about its square
_WORK_AT_ONCE = 10**8  # rows times entries of Hessians, between two moves of the bar
_SHRINKAGE = 0.7  # the most that a step may be of the one before
_LEAST_CURVATURE = 1e-9  # an eigenvalue of a Hessian with a unit diagonal, that rounding spares


def regular_ends(
    objective: Objective,
    x: np.ndarray,
    sides: np.ndarray,
    unit: float,
    target: float,
    bar: Progress,
) -> np.ndarray:
    """For each (entry, sign), the entry where the loss has risen by `unit` target²; or NaN."""
    ends, free = np.full(len(sides), np.nan), objective.space.inside(x)
    is_smooth = not (objective.has_switches or objective.problem.dataset.constraints)
    if not is_smooth or objective.space.size > MOST_DENSE or not free.any():
        return ends
    with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
        newton = _Newton(objective, x, free.nonzero()[0], unit)
        loss, _, hessian = newton.expand(x[np.newaxis])
        if _is_positive(hessian)[0]:
            (chosen,) = free[sides[:, 0]].nonzero()
            work = objective.problem.dataset.rows * len(x) ** 2
            step = max(1, min(objective.most_matrices, _WORK_AT_ONCE // work))
            for first in range(0, len(chosen), step):
                bar.show(first)
                part = chosen[first : first + step]
                ends[part] = newton.ends(sides[part], loss[0], hessian[0], target)
    return ends


@dataclass
class _Newton:
    """Steps in the `free` entries. The others stay on their bounds."""

    objective: Objective
    estimate: np.ndarray
    free: np.ndarray
    unit: float

    def expand(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The losses, their whole gradients, and their Hessians in the free entries."""
        loss, gradient, hessian = self.objective.expand("hessian", x, np.zeros(len(x), int))
        if len(self.free) < x.shape[1]:
            hessian = hessian[:, self.free[:, None], self.free]
        return loss, gradient, hessian

    def ends(self, sides: np.ndarray, least: float, first: np.ndarray, target: float) -> np.ndarray:
        """Begin at the ends of the Wald intervals, from the `first` Hessian."""
        free, each, (entries, signs) = self.free, np.arange(len(sides)), sides.T
        held, rise, metric = (
            free.searchsorted(entries),
            self.unit * target**2,
            first / self.unit / 2,
        )
        columns, x = np.linalg.inv(first)[held], np.empty((len(sides), len(self.estimate)))
        x[:] = self.estimate
        x[:, free] += columns * (signs * np.sqrt(2 * rise / columns[each, held]))[:, None]
        rights = np.zeros((len(sides), len(free), 2))
        rights[each, held, 1] = 1
        steady, before = each >= 0, np.full(len(sides), target**2)
        while True:
            loss, gradient, hessian = self.expand(x)
            rights[..., 0] = slope = gradient[:, free]
            newton, columns = np.linalg.solve(hessian, rights).transpose(2, 0, 1)
            room = np.vecdot(slope, newton) + 2 * (least + rise - loss)
            step = columns * (signs * np.sqrt(room / columns[each, held]))[:, None] - newton
            square = np.vecdot(step @ metric, step)
            going = square > _LAST_STEP**2
            steady &= square <= np.maximum(_SHRINKAGE**2 * before, _LAST_STEP**2)
            x[:, free], before = x[:, free] + np.where(steady[:, None], step, 0), square
            if not (going & steady).any():
                break
        hessian[each, held], hessian[each, :, held] = 0, 0
        hessian[each, held, held] = 1
        ends = x[each, entries]
        found = steady & (signs * (ends - self.estimate[entries]) > 0) & _is_positive(hessian)
        return np.where(found & self._fits_bounds(x, gradient), ends, np.nan)

    def _fits_bounds(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Whether the free entries are still inside, and the others still pressed outward."""
        lower, upper = self.objective.space.lower, self.objective.space.upper
        may_fall, may_rise = x > lower, x < upper
        fits = may_fall & may_rise
        if len(self.free) < x.shape[1]:
            pressed = ((gradient > 0) | ~may_rise) & ((gradient < 0) | ~may_fall)
            fits |= pressed & (x == self.estimate)
        return np.asarray(fits.all(axis=1))


def _is_positive(hessians: np.ndarray) -> np.ndarray:
    scales = hessians.diagonal(0, 1, 2) ** -0.5
    scaled = hessians * scales[:, None] * scales[..., None]
    least = np.linalg.eigvalsh(np.where(np.isfinite(scaled), scaled, 0))[:, 0]
    return np.asarray(least > _LEAST_CURVATURE)
