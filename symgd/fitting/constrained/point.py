"""A point of a nonlinear program, with the rows and the bounds that are taken to hold it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symgd.fitting.constrained.kkt import System, kkt_system
from symgd.fitting.constrained.nlp import Nlp
from symgd.fitting.constrained.triplets import Triplets

# A row is met if a change of the entries by this share could account for its violation.
_FEASIBLE, _FEASIBLE_IF_LARGE, _LARGE = 1e-12, 1e-14, 100.0
_ROUNDED_LOSS = 1e-12  # of the loss and its terms
_LOOSE = 1e-9  # a multiplier that balances under this share of any slope holds nothing
_RESTORING_STEPS = 12


@dataclass(frozen=True, eq=False)
class Point:
    """A point, and what is worked out there.

    Attributes
    ----------
    active : the general rows that are taken as equalities. The others' multipliers are 0.
    held : -1 for an entry that is held at its lower bound, 1 at its upper, and otherwise 0.
    floor : a size for each entry, against which one that is near 0 is measured.
    """

    nlp: Nlp
    x: np.ndarray
    multipliers: np.ndarray
    active: np.ndarray
    held: np.ndarray
    floor: np.ndarray

    @cached_property
    def _loss(self) -> tuple[float, np.ndarray]:
        return self.nlp.loss(self.x)

    @property
    def loss(self) -> float:
        """The loss."""
        return self._loss[0]

    @property
    def gradient(self) -> np.ndarray:
        """The loss's gradient."""
        return self._loss[1]

    @cached_property
    def rows(self) -> np.ndarray:
        """c(x)."""
        return self.nlp.rows(self.x)

    @cached_property
    def jacobian(self) -> Triplets:
        """The rows' Jacobian."""
        return self.nlp.jacobian(self.x)

    @cached_property
    def hessian(self) -> Triplets:
        """The Lagrangian's Hessian."""
        return self.nlp.hessian(self.x, self.multipliers)

    @cached_property
    def free(self) -> np.ndarray:
        """The entries that may move."""
        return np.asarray((self.held == 0) & (self.nlp.lower < self.nlp.upper))

    @cached_property
    def reach(self) -> np.ndarray:
        """The size of each entry."""
        return np.asarray(abs(self.x) + self.floor)

    @cached_property
    def margins(self) -> np.ndarray:
        """How far from 0 rounding may leave each row."""
        slopes = np.nan_to_num(abs(self.jacobian.values), posinf=0)
        play = np.maximum(
            _FEASIBLE * np.minimum(self.reach, _LARGE), _FEASIBLE_IF_LARGE * self.reach
        )
        return self.jacobian._replace(values=slopes).times(play)

    @cached_property
    def broken(self) -> np.ndarray:
        """The rows that are not met."""
        return np.asarray(~(self.nlp.violations(self.rows) <= self.margins))

    @property
    def is_feasible(self) -> bool:
        """Whether every row is met."""
        return not self.broken.any()

    @cached_property
    def slope(self) -> np.ndarray:
        """The Lagrangian's gradient."""
        return np.asarray(self.gradient + self.jacobian.transposed().times(self.multipliers))

    def forces(self, multipliers: np.ndarray) -> np.ndarray:
        """The size of what some multipliers add to each slope, before any of it cancels."""
        return self.jacobian.magnitudes().transposed().times(abs(multipliers))

    @cached_property
    def terms(self) -> np.ndarray:
        """The size of the terms that cancel in `slope`, which its rounding is a share of."""
        forces = self.forces(self.multipliers)
        sizes = abs(self.gradient) + forces + self.hessian.magnitudes().times(self.reach)
        return np.asarray(np.nan_to_num(sizes, posinf=0))

    @cached_property
    def rounding(self) -> float:
        """A change of the loss that says nothing."""
        sizes = np.nan_to_num(abs(self.gradient), posinf=0) + _ROUNDED_LOSS * self.terms
        play = abs(self.multipliers) @ self.margins
        return float(_ROUNDED_LOSS * (abs(self.loss) + sizes @ self.reach) + play)

    @property
    def unusable(self) -> np.ndarray:
        """The free entries in which a slope that matters is not finite."""
        slopes = self.gradient + self.jacobian.transposed().times(self.active.astype(float))
        return np.asarray(self.free & ~np.isfinite(slopes))

    @property
    def is_finite(self) -> bool:
        """Whether a step can be taken from here."""
        return bool(
            np.isfinite(self.rows).all() and np.isfinite(self.loss) and not self.unusable.any()
        )

    def firm(self) -> tuple[np.ndarray, np.ndarray]:
        """The active rows and the held entries whose multipliers are more than rounding."""
        shares = np.divide(1, self.terms, np.zeros(len(self.x)), where=self.terms > 0)
        forces = self.jacobian.scaled(self.multipliers, shares).row_maxima()
        rows = self.active & (self.nlp.is_equality | ~(forces <= _LOOSE))
        return rows, (self.held != 0) & ~(abs(self.slope) <= _LOOSE * self.terms)

    def holding(self, active: np.ndarray, held: np.ndarray) -> "Point":
        """The point with other rows and bounds to hold it, and moved onto those bounds."""
        x = np.select([held < 0, held > 0], [self.nlp.lower, self.nlp.upper], self.x)
        multipliers = np.where(active, self.multipliers, 0.0)
        return replace(self, x=x, multipliers=multipliers, active=active, held=held)

    def system(self, hessian: Triplets | None = None) -> System:
        """The KKT system in the free entries and the active rows."""
        hessian, free = self.hessian if hessian is None else hessian, self.free
        return kkt_system(hessian.part(free, free), self.jacobian.part(self.active, free))

    def spread(self, moves: np.ndarray) -> np.ndarray:
        """Moves of the free entries, as moves of all."""
        whole = np.zeros((*moves.shape[:-1], len(self.x)))
        whole[..., self.free] = moves
        return whole

    def moved(self, move: np.ndarray) -> "Point":
        """Another point, which the bounds that the move crosses hold as well."""
        x, nlp = self.x + move, self.nlp
        held = np.select([x < nlp.lower, x > nlp.upper], [-1, 1], self.held)
        return replace(self, x=nlp.clip(x), held=held)

    def restored(self) -> "Point | None":
        """A feasible point nearby, by Newton's shortest steps on the rows; if one is found."""
        point = self
        for _ in range(_RESTORING_STEPS):
            if point.is_feasible:
                return point
            point = point.holding(point.active | point.broken, point.held)
            if not point.is_finite:
                return None
            metric = Triplets.diagonal_of(1 / point.reach**2)
            zeros = np.zeros(point.free.sum())
            move = point.system(metric).step(zeros, point.rows[point.active], zeros)[0]
            point = point.moved(point.spread(move))
        return None
