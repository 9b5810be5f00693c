"""The delta method: the errors of any function of the estimates, for one fit or many."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symgd.errors import SymgdError
from symgd.fitting.stack import Stack

_CANCELLED = 1e-6  # of its terms: a slope along a flat direction that is only that one's error


@dataclass
class Uncertainty(Stack):
    """What is known of each fit's estimates.

    Attributes
    ----------
    root : R, where R Rᵀ is the covariance. It keeps twice the digits that the covariance has.
    flat : columns that are directions in which the loss does not change, or 0.
    undetermined : the free entries that the data does not settle.
    on_bound : the entries that a bound holds.
    freedom : for Student's t; infinite where no noise was estimated.
    """

    root: np.ndarray
    flat: np.ndarray
    undetermined: np.ndarray
    on_bound: np.ndarray
    freedom: np.ndarray

    @np.errstate(all="ignore")
    def errors(self, jacobians: np.ndarray) -> np.ndarray:
        """The standard error of each function, from its gradient: a row of its fit's Jacobian.

        A function may be determined although its entries are not, as a + b is in (a + b)*x.
        """

        def reads(entries: np.ndarray) -> np.ndarray:
            return np.asarray(((jacobians != 0) & entries[:, None, :]).any(axis=2))

        moves = self.undetermined | self.root.any(axis=2)
        slopes = np.where(moves[:, None, :], jacobians, 0)
        errors = np.linalg.norm(slopes @ self.root, axis=2)
        unknown = (abs(slopes @ self.flat) > _CANCELLED * (abs(slopes) @ abs(self.flat))).any(
            axis=2
        )
        unknown |= reads(self.undetermined & ~self.flat.any(axis=2))
        return np.where(unknown | (reads(self.on_bound) & (errors == 0)), np.nan, errors)


def check_level(level: float) -> None:
    """Refuse what is no level of confidence."""
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise SymgdError(f"level must be between 0 and 1, as 0.95 is; not {level!r}.")


def quantile(level: float, freedom: Any) -> Any:
    """How many standard errors an interval reaches each way."""
    from scipy import special

    check_level(level)
    tail = (1 + float(level)) / 2
    return np.where(np.isinf(freedom), special.ndtri(tail), special.stdtrit(freedom, tail))


@np.errstate(all="ignore")
def pvalues(x: np.ndarray, errors: np.ndarray, freedom: float) -> np.ndarray:
    """Two-sided, for each entry being 0."""
    from scipy import special

    below = -abs(x / errors)
    return np.asarray(
        2 * (special.ndtr(below) if np.isinf(freedom) else special.stdtr(freedom, below))
    )
