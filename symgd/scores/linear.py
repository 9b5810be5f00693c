"""Fit a score that is linear in the features, under any loss of `s` and `y`."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from symgd.api.losses import Loss
from symgd.errors import SymgdError
from symgd.scores.loss import ScoreLoss


class Coefficients(NamedTuple):
    """A fitted score, or one for each class."""

    coef: np.ndarray
    intercept: Any
    iterations: int


@dataclass(frozen=True)
class LinearModel:
    """mean loss + l1 Σ|coef| + l2/2 Σcoef². The trailing underscores keep clear of users' names."""

    loss: ScoreLoss
    l1: float
    l2: float
    fit_intercept: bool

    def __post_init__(self) -> None:
        for name, value in (("l1", self.l1), ("l2", self.l2)):
            if not (isinstance(value, numbers.Real) and 0 <= value < math.inf):
                raise SymgdError(f"{name} must be a finite number, 0 or more; not {value!r}.")
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise SymgdError(f"fit_intercept must be True or False, not {self.fit_intercept!r}.")

    def fit(
        self, X: Any, y: np.ndarray, start: Any, weights: np.ndarray | None, **options: Any
    ) -> Coefficients:
        """Fit from coefficients of 0 and the intercept `start`, which has the shape of a score."""
        data = {**self.loss.constants, "X_": X, "y": y, "l1_": self.l1, "l2_": self.l2}
        point = {"coef_": np.zeros((*np.shape(start), X.shape[1])), "intercept_": start}
        fixed = None if self.fit_intercept else {"intercept_": np.zeros(np.shape(start))}
        fit = self._stated().fit(data, point, weights=weights, fixed=fixed, **options)
        found = Coefficients(fit.params["coef_"], fit.params["intercept_"], fit.iterations)
        if self.l1 or self.l2 or self.loss.is_joint or not fit.converged:
            return found
        X = X if weights is None or weights.all() else X[weights > 0]
        is_open = X.shape[0] <= X.shape[1] or fit.critical_point == "degenerate"
        return self._shortest(X, found) if is_open else found

    def _shortest(self, X: Any, found: Coefficients) -> Coefficients:
        """Of the coefficients that give these scores, those of least norm, as l2 → 0 would pick."""
        X = X.astype(float)
        means = np.asarray(X.mean(axis=0)).ravel() * self.fit_intercept
        centred = LinearOperator(
            X.shape, lambda c: X @ c - means @ c, lambda r: X.T @ r - means * r.sum(), dtype=float
        )
        scores = centred @ found.coef
        coef = lsqr(centred, scores, atol=1e-15, btol=1e-15, iter_lim=20 * min(X.shape))[0]
        if abs(centred @ coef - scores).max() > 1e-10 * abs(scores).max():
            return found  # too ill-conditioned to do better
        return found._replace(coef=coef, intercept=found.intercept + means @ (found.coef - coef))

    def _stated(self) -> Loss:
        joint = self.loss.is_joint
        params = (
            "coef_[classes_,features_] intercept_[classes_]"
            if joint
            else "coef_[features_] intercept_"
        )
        terms = {"l1_*sum(abs(coef_))": self.l1, "l2_/2*sum(coef_**2)": self.l2}
        penalty = " + ".join(term for term, weight in terms.items() if weight)
        return Loss(self._with_linear_score(), params, penalty or None)

    def _with_linear_score(self) -> Any:
        formula = self.loss.formula
        if isinstance(formula, str):
            return f"s = coef_ @ X_ + intercept_\n{formula}"
        if self.loss.is_joint:
            raise SymgdError("Give a loss of a vector s as text, such as 'logsumexp(s) - s[y]'.")
        import sympy

        from symgd.compiler.read.builders import dot, vector

        size = sympy.Symbol("features_", integer=True)
        score = dot(vector("coef_", size), vector("X_", size)) + sympy.Symbol("intercept_")
        return formula.xreplace({self.loss.statement.lower().originals["s"]: score})
