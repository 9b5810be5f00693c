"""Find the most likely random effects at given parameters, by Newton's method.

Groups that share no row are separate problems, so each has its own damping and step length, while
one pass over the rows and one sparse factor serve them all.
"""

from typing import NamedTuple

import numpy as np

from symgd.runtime.evaluator import Evaluator
from symgd.solvers.laplace.columns import ByColumns
from symgd.solvers.laplace.pattern import Pattern
from symgd.solvers.sparse.ldl import ROUNDING_PIVOT, SparseFactor

# Newton's decrement is the square of the step, measured in the effects' standard deviations.
_SOLVED = 1e-20  # the search ends under this,
_NOISY, _STAGNANT = 1e-8, 0.1  # or under this, once a step leaves more than this share of it
_SAFE = 1e-3  # the step is taken unseen, since rounding may hide its gain
_FAR = 1.0  # a warm start may be worse than none
_ARMIJO, _SHRINK = 1e-4, 0.25  # the least share of the predicted gain; the next length to try
_MOST_PASSES = 300
_SHIFT_GROWTH, _MOST_SHIFTS = 4.0, 40


class Expansion(NamedTuple):
    """The loss plus |z|²/2, about z. A group's loss is infinite if any of its numbers is."""

    z: np.ndarray
    losses: np.ndarray
    slope: np.ndarray
    entries: np.ndarray


class _Unsolved(Exception):
    pass


class InnerNewton:
    """One search."""

    def __init__(self, kernels: Evaluator | ByColumns, pattern: Pattern, x: np.ndarray) -> None:
        self.kernels, self.pattern, self.passes = kernels, pattern, 0
        self.point = np.zeros(kernels.size)
        self.point[: len(x)] = x
        self.effects = self.point[len(x) : len(x) + pattern.size]

    def solve(self, guess: np.ndarray | None) -> tuple[Expansion, SparseFactor] | None:
        """The minimum and the factor of its Hessian; None if there is none to be found."""
        try:
            return self._descend(self._start(guess))
        except _Unsolved:
            return None

    def _expand(self, z: np.ndarray) -> Expansion:
        if self.passes == _MOST_PASSES:
            raise _Unsolved
        pattern, size = self.pattern, self.pattern.size
        self.effects[:], self.passes = z, self.passes + 1
        out = self.kernels.run("inner", self.point)[1:]
        losses = pattern.by_group(out[:size] + z * z / 2)
        slope, entries = out[size : 2 * size] + z, out[2 * size :]
        entries[:size] = 2 * entries[:size] + 1
        if not np.isfinite(out).all():
            losses[~np.isfinite(losses + pattern.by_group(slope))] = np.inf
            losses[pattern.group[pattern.rows[~np.isfinite(entries)]]] = np.inf
        return Expansion(z, losses, slope, entries)

    def _start(self, guess: np.ndarray | None) -> Expansion:
        """Each group starts from the guess, or from its means if they are better."""
        zeros = np.zeros(self.pattern.size)
        here = self._expand(zeros if guess is None else guess)
        is_near = (here.slope**2 < _FAR * here.entries[: len(zeros)]).all()
        if guess is not None and not (is_near and np.isfinite(here.losses).all()):
            better = self._expand(zeros).losses < here.losses
            if better.any():
                here = self._expand(np.where(better[self.pattern.group], 0.0, guess))
        if not np.isfinite(here.losses).all():
            raise _Unsolved
        return here

    def _descend(self, here: Expansion) -> tuple[Expansion, SparseFactor]:
        pattern, last = self.pattern, np.inf
        while True:
            factor, bent = self._definite_factor(here.entries)
            step = -factor.solve(here.slope)
            decrements = pattern.by_group(-here.slope * step)
            worst, is_convex = decrements.max(), pattern.by_group(bent) == 0
            if is_convex.all() and (worst <= _SOLVED or _STAGNANT * last < worst <= _NOISY):
                return here, factor
            # On a saddle there is no slope to follow, but the loss falls where it bends down.
            step += bent & (decrements <= _SAFE)[pattern.group]
            here = self._search(here, step, decrements, is_convex & (decrements <= _SAFE))
            last = worst

    def _definite_factor(self, entries: np.ndarray) -> tuple[SparseFactor, np.ndarray]:
        """The factor, shifted in the groups that need it; and the effects that showed the need."""
        pattern = self.pattern
        shifts, bent = np.zeros(pattern.groups), np.zeros(pattern.size, bool)
        for _ in range(_MOST_SHIFTS):
            factor = pattern.triangle.factor(entries, shifts[pattern.group])
            if factor.is_definite:
                return factor, bent
            failed = ~(factor.relative_pivots > ROUNDING_PIVOT)
            groups, bent = pattern.group[failed], bent | failed
            shifts[groups] = np.maximum(_SHIFT_GROWTH * shifts[groups], 1)
            np.fmax.at(shifts, groups, 1 - 2 * entries[: pattern.size][failed])
        raise _Unsolved

    def _search(
        self, here: Expansion, step: np.ndarray, decrements: np.ndarray, safe: np.ndarray
    ) -> Expansion:
        """Shorten each group's step until it lowers that group's loss."""
        lengths = np.ones(self.pattern.groups)
        while True:
            trial = self._expand(here.z + lengths[self.pattern.group] * step)
            gains = trial.losses <= here.losses - _ARMIJO * lengths * decrements
            if (accepted := gains | (safe & np.isfinite(trial.losses))).all():
                return trial
            lengths[~accepted] *= _SHRINK
