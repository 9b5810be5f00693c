"""Linear models for scikit-learn, with any loss of the score `s` and the target `y`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from symgd.errors import SymgdError, import_extra
from symgd.pickles import Pickled
from symgd.runtime.data.values import name_of
from symgd.scores import meaning
from symgd.scores.linear import Coefficients, LinearModel
from symgd.scores.loss import ScoreLoss, named_constants

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

__all__ = ["SymbolicClassifier", "SymbolicRegressor"]

_LOGISTIC, _MULTINOMIAL = "log(1 + exp(-y*s))", "logsumexp(s) - s[y]"
_CONSTANT = "constants__"
_INPUT = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class _Linear(Pickled, BaseEstimator):
    """What the two estimators share."""

    constants: Mapping[Any, float] | None
    l1: float
    l2: float
    fit_intercept: bool
    max_iter: int | None
    tol: float
    coef_: np.ndarray
    intercept_: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; with `deep`, also each constant, as ``constants__name``."""
        constants = self.constants if deep and isinstance(self.constants, Mapping) else {}
        nested = {_CONSTANT + name_of(key): value for key, value in constants.items()}
        return {**super().get_params(deep), **nested}

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``constants__name`` sets one constant, and keeps the others."""
        nested = [key for key in params if key.startswith(_CONSTANT)]
        changed = {key.removeprefix(_CONSTANT): params.pop(key) for key in nested}
        super().set_params(**params)
        if changed:
            self.constants = named_constants(self.constants) | changed
        return self

    def _solve(self, loss: ScoreLoss, X: Any, y: Any, start: Any, weights: Any) -> Coefficients:
        model = LinearModel(loss, self.l1, self.l2, self.fit_intercept)
        return model.fit(X, y, start, weights, max_iter=self.max_iter, tol=self.tol)

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_INPUT)
        return np.asarray(X @ self.coef_.T + self.intercept_)


def _checked_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.full(rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (rows,):
        raise SymgdError(f"sample_weight must have the shape ({rows},), not {weights.shape}.")
    if not weights.any():
        raise SymgdError("Every sample weight is zero, so no row counts. Give some row a weight.")
    return np.asarray(weights)


class SymbolicRegressor(RegressorMixin, _Linear):
    """Linear regression with any loss.

    It minimises ``mean(loss) + l1*sum(abs(coef_)) + l2/2*sum(coef_**2)``, where the score is
    ``s = X @ coef_ + intercept_`` and the mean is weighted by `sample_weight`.

    Parameters
    ----------
    loss : str or SymPy expression
        One row's loss, in `s` and `y`.
    constants : mapping, optional
        Values for the loss's other symbols.
    link : str or SymPy expression
        The prediction, as a formula in `s`. "auto" reads it from the loss: "s" for a loss of
        ``y - s``, and "exp(s)" for Poisson's.
    l1, l2 : float
    fit_intercept : bool
    max_iter : int, optional
    tol : float

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
    link_ : the formula that `predict` applies.
    n_iter_ : int
    """

    def __init__(
        self,
        loss: Any = "(y - s)**2",
        *,
        constants: Mapping[Any, float] | None = None,
        link: Any = "auto",
        l1: float = 0.0,
        l2: float = 0.0,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-8,
    ) -> None:
        self.loss, self.constants, self.link = loss, constants, link
        self.l1, self.l2, self.fit_intercept = l1, l2, fit_intercept
        self.max_iter, self.tol = max_iter, tol

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y, sample_weight : array of shape (n_samples,)
        """
        X, y = validate_data(self, X, y, y_numeric=True, **_INPUT)
        weights, loss = (
            _checked_weights(sample_weight, len(y)),
            ScoreLoss(self.loss, self.constants),
        )
        if loss.is_joint:
            raise SymgdError("A regressor has one score for each row, so s cannot be a vector.")
        link = meaning.implied_link(loss) if self.link == "auto" else self.link
        meaning.linked(link, np.zeros(1))  # a bad one is refused now, not at predict
        start = meaning.first_score(loss, y, weights) if self.fit_intercept else 0.0
        self.coef_, self.intercept_, self.n_iter_ = self._solve(loss, X, y, start, weights)
        self.link_ = link
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted target of each row: `link_` of its score."""
        scores = self._scores(X)
        return meaning.linked(self.link_, scores)


class SymbolicClassifier(ClassifierMixin, _Linear):
    """Linear classification with any loss.

    It minimises ``mean(loss) + l1*sum(abs(coef_)) + l2/2*sum(coef_**2)``, where the score is
    ``s = X @ coef_.T + intercept_`` and the mean is weighted by `sample_weight`.

    Parameters
    ----------
    loss : str or SymPy expression, optional
        One row's loss, in `s` and `y`. By default the logistic loss, which is multinomial for more
        than two classes. With a scalar `s`, `y` is 1 for the positive class, and more classes are
        fitted one against the rest. With a vector `s`, as in ``"logsumexp(s) - s[y]"``, `y` is the
        position of the class in `classes_`.
    constants : mapping, optional
        Values for the loss's other symbols.
    negative_label : {"auto", 0, -1}
        The `y` of the negative class. "auto" finds which the loss is written for, or refuses.
    l1, l2 : float
        `l2` is not 0 by default, as separable classes would have no best fit.
    fit_intercept : bool
    max_iter : int, optional
    tol : float

    Attributes
    ----------
    classes_ : ndarray
    coef_ : ndarray of shape (1, n_features) for two classes, or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    negative_label_ : 0 or -1; None for a vector `s`.
    n_iter_ : int
    """

    def __init__(
        self,
        loss: Any = None,
        *,
        constants: Mapping[Any, float] | None = None,
        negative_label: int | str = "auto",
        l1: float = 0.0,
        l2: float = 1e-4,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-8,
    ) -> None:
        self.loss, self.constants, self.negative_label = loss, constants, negative_label
        self.l1, self.l2, self.fit_intercept = l1, l2, fit_intercept
        self.max_iter, self.tol = max_iter, tol

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y, sample_weight : array of shape (n_samples,)
        """
        X, y = validate_data(self, X, y, **_INPUT)
        check_classification_targets(y)
        weights = _checked_weights(sample_weight, len(y))
        classes, codes = np.unique(y, return_inverse=True)
        if len(np.unique(codes if weights is None else codes[weights != 0])) < 2:
            raise SymgdError("The rows that count are of only one class. Give two or more.")
        loss = self._loss_for(len(classes))
        fit = self._fit_jointly if loss.is_joint else self._fit_each
        self.coef_, self.intercept_, self.n_iter_ = fit(loss, X, codes, len(classes), weights)
        self.classes_, self._loss = classes, loss
        return self

    def _loss_for(self, classes: int) -> ScoreLoss:
        default = _LOGISTIC if classes == 2 else _MULTINOMIAL
        return ScoreLoss(default if self.loss is None else self.loss, self.constants)

    def _fit_each(
        self, loss: ScoreLoss, X: Any, codes: np.ndarray, classes: int, weights: Any
    ) -> Coefficients:
        negative = meaning.negative_label(loss, self.negative_label)
        targets = (np.where(codes == k, 1.0, negative) for k in range(classes == 2, classes))
        fits = [self._solve(loss, X, y, 0.0, weights) for y in targets]
        coefs, intercepts, iterations = zip(*fits, strict=True)
        self.negative_label_: int | None = int(negative)
        return Coefficients(np.array(coefs), np.array(intercepts), max(iterations))

    def _fit_jointly(
        self, loss: ScoreLoss, X: Any, codes: np.ndarray, classes: int, weights: Any
    ) -> Coefficients:
        coef, intercept, iterations = self._solve(loss, X, codes, np.zeros(classes), weights)
        self.negative_label_ = None
        if classes == 2:
            return Coefficients(np.diff(coef, axis=0), np.diff(intercept), iterations)
        # Only differences between scores matter, so the loss may leave their level open.
        return Coefficients(coef, intercept - intercept.mean(), iterations)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the scores: of the second class if there are two, else of each class."""
        scores = self._scores(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        """Return the class with the highest score; of two, the second where the score is over 0."""
        scores = self.decision_function(X)
        chosen = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[chosen])

    def _has_probabilities(self) -> bool:
        loss = getattr(self, "_loss", None) or self._loss_for(2)
        if loss.is_joint:
            return meaning.is_softmax(loss)
        return meaning.has_probabilities(loss, meaning.negative_label(loss, self.negative_label))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the chances of the classes at which the loss would choose these scores.

        A loss that implies no chances, such as the hinge, has no such method.
        """
        scores = self._scores(X)
        if self.negative_label_ is None:
            both = np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores
            return np.asarray(softmax(both, axis=1))
        chances = meaning.probabilities(self._loss, self.negative_label_, scores)
        if len(self.classes_) == 2:
            return chances[:, 0]
        own = chances[..., 1]
        own = np.where(own.any(axis=1, keepdims=True), own, scores == scores.max(axis=1)[:, None])
        return np.asarray(own / own.sum(axis=1, keepdims=True))
