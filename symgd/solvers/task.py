"""What a solver is to do."""

from dataclasses import dataclass

import numpy as np

from symgd.runtime.evaluator import Evaluator
from symgd.solvers import state
from symgd.solvers.methods import LM, Method, Newton

MOST_DENSE = 500  # parameters for which a Hessian is formed and factored, unless one is asked for
MOST_FACTORED = 5000  # and then; the solver's square matrices take over a gigabyte


@dataclass(frozen=True)
class Task:
    """What a solver is to do, apart from where it starts.

    Attributes
    ----------
    l1 : each entry's weight in an L1 term that the evaluator leaves out.
    radius, relative : a trust region's first size against the start's, and its kind of scaling.
    slope_scale : if given, it takes changes of the loss from gradients, as rounding hides them,
        and goes on as if the first loss were this.
    is_rough : whether the end is only a start for more, so that it needs no proof.
    is_sparse : whether Newton or LM factors a sparse matrix.
    """

    evaluator: Evaluator
    method: Method
    lower: np.ndarray
    upper: np.ndarray
    l1: np.ndarray
    max_iter: int
    tol: float
    seed: int = 0
    radius: float = 1.0
    relative: bool = False
    slope_scale: float | None = None
    is_rough: bool = False
    is_sparse: bool = False

    @property
    def is_linear(self) -> bool:
        """Whether the residuals are linear, so that the first step needs no limit."""
        return self.radius == np.inf

    @property
    def curvature(self) -> int:
        """The mode that each step evaluates."""
        if not isinstance(self.method, Newton | LM):
            return state.GRADIENT
        if isinstance(self.method, LM):
            return state.NORMAL
        free = self.method.matrix_free
        is_large = len(self.l1) > MOST_DENSE and not self.is_sparse
        return state.DIAGONAL if free or (free is None and is_large) else state.HESSIAN

    @property
    def last_curvature(self) -> int:
        """The mode that the last step evaluates. Of linear residuals, 2 JᵀJ is the Hessian."""
        inexact = isinstance(self.method, LM) and not (self.is_linear or self.is_rough)
        return state.HESSIAN if inexact and self.tol > 0 and not self.is_sparse else self.curvature

    def kernel(self, mode: int) -> str:
        """The kernel that answers for a mode. A sparse matrix is assembled apart."""
        is_apart = self.is_sparse and mode in (state.HESSIAN, state.NORMAL)
        return state.MODES[state.GRADIENT if is_apart else mode]
