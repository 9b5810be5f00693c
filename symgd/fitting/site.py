"""The points under judgement, with the quadratic model of the loss about each."""

from dataclasses import dataclass

import numpy as np

from symgd.fitting.curvature import NEGATIVE, ROUNDING, UNDERFLOW, Curvature
from symgd.fitting.lanczos import krylov_curvature
from symgd.fitting.objective import Objective
from symgd.fitting.runs import Runs
from symgd.fitting.stack import Stack

_SURE = 100  # times the rounding of the loss: a change that rounding cannot overturn
_DUST = (
    1e-30  # of its natural size: an entry that has converged to 0 and tells nothing of its units
)
_ZERO_LOSS = 1e-3  # of what was gained, up to 1: the size of a loss whose minimum is 0
_LEAST_GAIN = 1e-3  # of the loss: what counts as gained by a run that began at the answer
STEADY = 0.1  # the share by which a gradient may miss the model's prediction


def sure_margin(loss: np.ndarray, first_loss: np.ndarray) -> np.ndarray:
    """The least change of the loss that is sure."""
    gained = np.minimum(np.maximum(first_loss - loss, 0), 1)
    return np.asarray(_SURE * ROUNDING * (abs(loss) + _ZERO_LOSS * gained))


def negligible_gain(objective: Objective, loss: np.ndarray, first_loss: np.ndarray) -> np.ndarray:
    """A predicted reduction that the tolerance cannot tell from 0."""
    scale = np.maximum(np.minimum(abs(loss), first_loss - loss), _LEAST_GAIN * abs(loss))
    return np.asarray(objective.accuracy**2 * scale)


@dataclass
class Site(Stack):
    """The objective to second order, about the points of `runs`.

    Attributes
    ----------
    gradient, slope : that of the smooth part, and the subgradient of least length.
    loose : entries on a bound, or at an L1 term's 0, that no slope presses there. They count as
        free, since such a point may as well be a maximum.
    concave : entries whose own curvature is negative.
    margin : the least change of the loss that is sure.
    """

    runs: Runs
    loss: np.ndarray
    gradient: np.ndarray
    slope: np.ndarray
    loose: np.ndarray
    concave: np.ndarray
    margin: np.ndarray
    curvature: Curvature

    @classmethod
    def about(cls, objective: Objective, runs: Runs) -> "Site":
        """From the Hessian; or past `MOST_SPECTRAL` parameters, for one run, from its products."""
        x, size = runs.x, runs.x.shape[1]
        if objective.has_spectrum:
            loss, gradient, hessians = objective.expand("hessian", x, runs.problem)
            diagonal = hessians.diagonal(axis1=1, axis2=2)
        else:
            loss, gradient, diagonal = objective.evaluate("diagonal", x, runs.problem)
            diagonal = np.nan_to_num(diagonal, posinf=0, neginf=0)
        margin = sure_margin(loss, runs.first_loss)
        slope, free = objective.descent(x, gradient)
        loose = ~free
        if loose.any():
            force = abs(gradient) - objective.l1
            loose &= (force**2 <= margin[:, None] * abs(diagonal)) & ~objective.space.fixed
            free = free | loose
        if objective.has_spectrum:
            curvature = Curvature.of(hessians, free)
            values = abs(curvature.values)  # their error grows with the greatest of them
            curvature.flat |= values <= ROUNDING * size * values.max(axis=1, keepdims=True)
            objective.sharpen(curvature, x, runs.problem, loss)
        else:

            def product(v: np.ndarray) -> np.ndarray:
                return np.asarray(objective.run("hvp", x, runs.problem, v[None])[0])

            way, inverse = x[0] - runs.start[0], None
            if objective.judges_by_factor(runs):
                from symgd.solvers.sparse.model import model_of

                inverse = model_of(objective.evaluator).inverse(
                    objective.exact_matrix, x[0], free[0]
                )
            curvature = krylov_curvature(product, diagonal[0], free[0], slope[0], way, inverse)
        return cls(runs, loss, gradient, slope, loose, diagonal < 0, margin, curvature)

    @property
    def gained(self) -> np.ndarray:
        """How far the search has brought the loss down."""
        return np.asarray(np.maximum(self.runs.first_loss - self.loss, 0))

    @property
    def scale(self) -> np.ndarray:
        """What a change of the loss is small against."""
        return np.asarray(abs(self.loss) + np.minimum(self.gained, 1))

    @property
    def way(self) -> np.ndarray:
        """The move from the start to the point."""
        return np.asarray(self.runs.x - self.runs.start)

    @property
    def size(self) -> np.ndarray:
        """A long move of each entry: its magnitude, or its start's if it has come near 0."""
        x, start = abs(self.runs.x), abs(self.runs.start)
        size = np.where(x >= start / 10, x, start)
        natural = np.sqrt(self.scale[:, None] / self.curvature.diagonal)
        natural = np.where((natural > 0) & (natural < 1), natural, 1)
        return np.where(size > _DUST * natural, size, natural)

    @property
    def idle(self) -> np.ndarray:
        """The free entries that have no curvature of their own."""
        return np.asarray(self.curvature.diagonal <= UNDERFLOW)

    @property
    def negative(self) -> np.ndarray:
        """The number of directions of negative curvature."""
        values = self.curvature.values
        greatest = abs(values).max(axis=1, keepdims=True, initial=1)
        return np.asarray((values < -NEGATIVE * greatest).sum(axis=1))
