"""A linear row in one entry, such as w >= 0, is a bound: cheaper, and never crossed on the way."""

import numpy as np

from symgd.fitting.constrained.nlp import Stated
from symgd.fitting.constrained.point import Point


class RowBounds:
    """Narrows a program's bounds by such rows. Those that contradict each other stay general."""

    def __init__(self, nlp: Stated) -> None:
        self.nlp, jacobian = nlp, nlp.jacobian(nlp.first)
        entries = (jacobian.values != 0) & nlp.is_linear[jacobian.rows]
        entries &= (np.bincount(jacobian.rows[entries], None, jacobian.shape[0]) == 1)[
            jacobian.rows
        ]
        self.rows, self.columns, self.slopes = (part[entries] for part in jacobian[:3])
        self.limits = 0 - nlp.rows(np.zeros(len(nlp.first)))[self.rows] / self.slopes
        lower, upper = self._narrowed()
        is_empty = ~(lower <= upper) | np.isposinf(lower) | np.isneginf(upper)
        nlp.lower = np.where(is_empty, nlp.lower, lower)
        nlp.upper = np.where(is_empty, nlp.upper, upper)
        nlp.is_general[self.rows] = is_empty[self.columns]

    def _narrowed(self) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self.nlp.lower.copy(), self.nlp.upper.copy()
        is_equality = self.nlp.is_equality[self.rows]
        below, above = is_equality | (self.slopes < 0), is_equality | (self.slopes > 0)
        np.maximum.at(lower, self.columns[below], self.limits[below])
        np.minimum.at(upper, self.columns[above], self.limits[above])
        return lower, upper

    def completed(self, point: Point) -> np.ndarray:
        """The multipliers, with those of the rows that hold an entry at a bound."""
        nlp, multipliers = self.nlp, point.multipliers.copy()
        x = point.holding(point.active, point.held).x
        forces = 0 - point.slope[self.columns] / self.slopes
        holds = (x[self.columns] == self.limits) & ~nlp.is_general[self.rows]
        holding = np.flatnonzero(holds & (nlp.is_equality[self.rows] | (forces > 0)))
        firsts = holding[np.unique(self.columns[holding], return_index=True)[1]]
        multipliers[self.rows[firsts]] = forces[firsts]
        return multipliers
