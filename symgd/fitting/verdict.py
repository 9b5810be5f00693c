"""Judge a point by the Hessian there, whatever the solver that found it believes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from symgd.fitting.objective import Objective
from symgd.fitting.space import Space
from symgd.inference.covariance import invert_normal

MOST_JUDGED = 1000  # parameters; beyond this the Hessian's eigenvalues cost too much
_FLAT = 1e-13  # an eigenvalue of the Hessian scaled to a unit diagonal that is mere rounding


def free_entries(
    objective: Objective, space: Space, x: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """The entries that no bound and no L1 term holds."""
    slope = objective.slope(x, gradient)
    held = ((x <= space.lower) & (slope >= 0)) | ((x >= space.upper) & (slope <= 0))
    return ~(held | (space.lower == space.upper) | ((x == 0) & (objective.l1 > 0) & (slope == 0)))


class Curvature:
    """The Hessian of the free entries, scaled to a unit diagonal so that units do not matter."""

    def __init__(self, objective: Objective, space: Space, x: np.ndarray) -> None:
        out, size = objective.evaluator.run("hessian", x), len(x)
        self.x, self.loss = x, float(out[0] + objective.l1 @ abs(x))
        self.free = free_entries(objective, space, x, out[1 : 1 + size])
        hessian = np.nan_to_num(
            out[1 + size :].reshape(size, size)[self.free][:, self.free], posinf=0, neginf=0
        )
        self.diagonal = abs(hessian.diagonal())
        self.scales = np.sqrt(np.where(self.diagonal > 1e-300, self.diagonal, 1.0))
        self.values, self.vectors = np.linalg.eigh(hessian / self.scales / self.scales[:, None])
        self.flat = abs(self.values) <= _FLAT * len(self.values) * abs(self.values).max(initial=1)
        self.slope = objective.slope(x, out[1 : 1 + size])[self.free]
        self.pulls = self.vectors.T @ (self.slope / self.scales)

    def spread(self, coordinates: np.ndarray) -> np.ndarray:
        """A vector in the eigenvectors' coordinates, as a move of all the parameters."""
        move = np.zeros(len(self.x))
        move[self.free] = self.vectors @ coordinates / self.scales
        return move

    @property
    def newton_step(self) -> np.ndarray:
        """The step to where the gradient would vanish."""
        return self.spread(-self.pulls / np.where(self.flat, np.inf, self.values))

    def gain(self) -> float:
        """How far the loss is from its value at the nearest critical point."""
        return float(np.sum(self.pulls**2 / np.maximum(abs(self.values), _FLAT)) / 2)

    def vanishes(self, start: np.ndarray, first_loss: float, tol: float) -> bool:
        """Whether the gradient is 0, as far as the tolerance or rounding can tell."""
        gained, accuracy = max(first_loss - self.loss, 0), max(100 * tol, 1e-6)
        if self.gain() <= accuracy**2 * max(min(abs(self.loss), gained), 1e-3 * abs(self.loss)):
            return True
        # A loss whose minimum is 0 never gains little against itself, so the step must tell.
        step = np.linalg.norm(self.pulls / np.maximum(abs(self.values), _FLAT))
        size = np.linalg.norm(self.x[self.free] * self.scales)
        reach = size
        if self.kind() in ("minimum", "degenerate"):  # it may lie at 0
            reach = max(size, 0.1 * np.linalg.norm(start[self.free] * self.scales))
        near = step <= accuracy * reach and self.gain() <= accuracy * min(gained, 1)
        return bool(near or step <= 1e-14 * size)

    def kind(self) -> str:
        """What the eigenvalues make of a critical point."""
        negative = self.values < -1e-8 * abs(self.values).max(initial=1)
        if negative.any():
            return "maximum" if negative.all() else "saddle"
        return "degenerate" if (self.flat | (self.values < 0)).any() else "minimum"

    def loose_entries(self) -> np.ndarray:
        """The positions of the entries that can move without changing the loss."""
        return np.flatnonzero(self.free)[(abs(self.vectors[:, self.flat]) > 1e-6).any(axis=1)]


@dataclass
class Verdict:
    """What a point is.

    Attributes
    ----------
    kind : "minimum", "maximum", "saddle" or "degenerate"; None if the gradient does not vanish.
    lower : a point nearby with a lower loss, where the gradient could not have led to one.
    runaway : whether the loss goes on falling as the parameters grow.
    plateau : an entry that the loss depends on, but not here.
    loose : the entries that the data does not determine.
    """

    kind: str | None
    lower: np.ndarray | None = None
    runaway: bool = False
    plateau: int | None = None
    loose: tuple[int, ...] = ()

    @property
    def is_minimum(self) -> bool:
        """Whether the fit may be called converged."""
        return self.kind in ("minimum", "degenerate") and self.plateau is None


class Judge:
    """Judges the end of a run that began at `start`."""

    def __init__(
        self, objective: Objective, space: Space, start: np.ndarray, first_loss: float, tol: float
    ) -> None:
        self.objective, self.space = objective, space
        self.start, self.first_loss, self.tol = start, first_loss, tol

    def verdict(self, x: np.ndarray, trusted: bool, doubtful: bool) -> Verdict:
        """Judge x.

        Parameters
        ----------
        trusted : whether a second-order solver has shown that the gradient vanishes.
        doubtful : whether that solver found curvature missing; always so for the others.
        """
        with np.errstate(all="ignore"):
            here = Curvature(self.objective, self.space, x)
            if not (trusted or here.vanishes(self.start, self.first_loss, self.tol)):
                return Verdict(None, runaway=self.falls_outward(x, here.loss))
            kind = here.kind()
            if kind in ("saddle", "maximum"):
                return Verdict(
                    kind, self._lower_along(here, [here.spread(np.eye(len(here.values))[0])])
                )
            return self._look_around(here, kind) if doubtful else Verdict("minimum")

    def _value(self, x: np.ndarray) -> float:
        return self.objective.value(np.clip(x, self.space.lower, self.space.upper))

    def falls_outward(self, x: np.ndarray, loss: float) -> bool:
        """Whether the loss never rises along the ray from the start through x."""
        if np.array_equal(x, self.start) or not loss < self.first_loss:
            return False
        with np.errstate(all="ignore"):
            ray = [self.start + stretch * (x - self.start) for stretch in (2.0, 1e2, 1e4, 1e8)]
            inside = np.all((self.space.lower <= ray[-1]) & (ray[-1] <= self.space.upper))
            losses = [loss, *map(self._value, ray)] if inside else [0, 1]
        return bool(np.all(np.diff(np.maximum(losses, -1e300)) <= 0) and losses[-1] < loss)

    def _look_around(self, here: Curvature, kind: str) -> Verdict:
        """Where curvature is missing or fading, only the loss itself can tell what the point is."""
        if self.falls_outward(here.x, here.loss) or self._runs_off(here):
            return Verdict(None, runaway=True)
        fading = self._is_fading(here)
        if (kind == "minimum" and not fading) or self._has_full_rank(here):
            return Verdict(kind)
        if self._has_left_for_good(here):
            return Verdict(None, runaway=True)
        flats = [here.spread(row) for row in np.eye(len(here.values))[here.flat][:8]]
        directions = [*flats, sum(flats, 0 * here.x), here.newton_step, here.x - self.start]
        lower = self._lower_along(here, [d for d in directions if d.any()])
        if lower is not None:
            return Verdict("saddle", lower)
        return Verdict(
            "degenerate", plateau=self._plateau(here), loose=tuple(here.loose_entries().tolist())
        )

    def _has_full_rank(self, here: Curvature) -> bool:
        """An ill-conditioned Jacobian can determine what its square, the Hessian, seems not to."""
        evaluator, size = self.objective.evaluator, len(here.x)
        if not (here.flat.any() and evaluator.graphs.residuals and evaluator.penalty is None):
            return False

        def matrix(mode: str, v: np.ndarray | None = None) -> np.ndarray:
            return evaluator.run(mode, here.x, v)[1 + size :].reshape(size, size)

        rank = invert_normal(matrix("normal"), here.free, partial(matrix, "whitened"))[2]
        return bool(rank == here.free.sum()) and here.loss > 1e-20 * self.first_loss

    def _runs_off(self, here: Curvature) -> bool:
        """Whether long steps still gain a little, as when some of the rows can be separated."""
        step, size = here.newton_step, np.maximum(abs(here.x), abs(self.start))
        outward = (abs(step) > 1e-3 * size) & (step * here.x > 0) & (abs(here.x) > abs(self.start))
        if not outward.any() or here.gain() == 0:
            return False
        stretch = 1e3 * np.max(size[outward] / abs(step[outward]))
        far = here.x + np.where(outward, stretch * step, 0)
        return self._value(far) <= here.loss + 1e-13 * abs(here.loss)

    def _has_left_for_good(self, here: Curvature) -> bool:
        """Whether a direction is flat only because the parameters have gone so far along it.

        Where they are just not identifiable, the loss is as flat on the way back to the start.
        """
        if self.objective.has_switches or not here.flat.any():
            return False
        travel = here.vectors.T @ ((here.x - self.start)[here.free] * here.scales)
        away = here.spread(np.where(here.flat, travel, 0))
        rounding = 1e-9 * abs(here.loss) + 1e-12 * (self.first_loss - here.loss)
        flat_beyond = self._value(here.x + 10 * away) <= here.loss + rounding
        return flat_beyond and self._value(here.x - away) > here.loss + 1e3 * rounding

    def _is_fading(self, here: Curvature) -> bool:
        """At a regular minimum the Hessian hardly changes over the last step; at x^4's it does."""
        closer = Curvature(
            self.objective,
            self.space,
            np.clip(here.x + here.newton_step, self.space.lower, self.space.upper),
        )
        if not np.array_equal(closer.free, here.free):
            return False
        # Along a curved valley of minima, the curvature that is left comes from not being on it.
        here.flat |= (abs(here.values) < 1e-6) & (
            abs(closer.values - here.values) > abs(here.values) / 2
        )
        return bool(here.flat.any() or np.any(closer.diagonal < 0.9 * here.diagonal))

    def _lower_along(self, here: Curvature, directions: list[np.ndarray]) -> np.ndarray | None:
        """The lowest point found by stepping each way, as far as the loss keeps falling."""
        size = np.where(here.x == 0, 1, np.maximum(abs(here.x), abs(self.start)))
        floor = here.loss - 1e-11 * abs(here.loss) - 1e-13 * max(self.first_loss - here.loss, 0)
        best, least = None, floor
        for direction in (sign * d / np.max(abs(d) / size) for d in directions for sign in (1, -1)):
            for length in (1e-4, 1e-3, 1e-2, 0.1, 1):
                point = np.clip(here.x + length * direction, self.space.lower, self.space.upper)
                loss = self._value(point)
                if loss < least:
                    best, least = point, loss
                elif not loss <= 2 * here.loss - floor:
                    break
        return best

    def _plateau(self, here: Curvature) -> int | None:
        """An entry with no slope and no curvature here that does change the loss elsewhere."""
        if here.loss == 0 or self.objective.has_switches:
            return None
        for position in np.flatnonzero(here.free)[here.diagonal <= 1e-300][:8].tolist():
            value = here.x[position]
            for other in (self.start[position], 0.0, 1e-3 * value, 0.1 * value, 1e3 * value):
                moved = here.x.copy()
                moved[position] = other
                if abs(self._value(moved) - here.loss) > 1e-9 * abs(here.loss):
                    return int(position)
        return None
