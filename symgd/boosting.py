"""A formula as the objective of XGBoost or LightGBM."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from symgd.api.losses import Loss
from symgd.errors import ConvergenceWarning, SymgdError, import_extra
from symgd.pickles import Pickled
from symgd.runtime.data.points import as_floats
from symgd.scores import boosters, meaning
from symgd.scores.loss import ScoreLoss
from symgd.scores.steps import Targets, by_chunk, require_finite, tree_targets

__all__ = ["Objective"]

_METRIC = "metric"  # XGBoost's estimators name a metric after its function


class Objective(Pickled):
    """A loss of the score `s` and the target `y`, for boosted trees.

    Pass it as ``objective=`` to either library's estimators, as ``obj=`` to ``xgboost.train``, or
    as ``params["objective"]`` to ``lightgbm.train``. Neither library asks a custom objective for
    its starting score or its metric; `fit` and `train` set those as well.

    Parameters
    ----------
    formula : str or SymPy expression
        One row's loss. If it is written for labels ±1, labels 0 and 1 are recoded for it.
    constants : mapping, optional
        Values for the formula's other symbols.
    newton : bool
        Whether to use the exact curvature in rounds where every row's is positive and Newton's
        steps lower the loss. Other rounds use that of reweighted least squares, whose steps cannot
        run away.

    Examples
    --------
    >>> Objective("(y - s)**2 / 2")([1.0, 2.0], [0.0, 0.0])
    (array([-1., -2.]), array([1., 1.]))
    """

    def __init__(
        self, formula: Any, constants: Mapping[Any, float] | None = None, *, newton: bool = True
    ) -> None:
        self._loss, self._newton = ScoreLoss(formula, constants), newton
        if self._loss.is_joint:
            raise SymgdError("An Objective has one score for each row, so s cannot be a vector.")

    def __repr__(self) -> str:
        constants = f", {self._loss.constants}" if self._loss.constants else ""
        newton = "" if self._newton else ", newton=False"
        return f"Objective({self._loss.statement.text()!r}{constants}{newton})"

    # LightGBM counts these parameters, and XGBoost looks for the name of the last.
    def __call__(self, y: Any, s: Any, sample_weight: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's weighted gradient and curvature.

        Parameters
        ----------
        y, s : array
            The targets and the scores; or the scores and a DMatrix or Dataset.
        sample_weight : array, optional
        """
        return tree_targets(self._loss, *self._rows(y, s, sample_weight), self._newton)

    def metric(self, y: Any, s: Any, sample_weight: Any = None) -> Any:
        """Return the weighted mean loss.

        This is the ``eval_metric`` of XGBoost's estimators, the ``custom_metric`` of
        ``xgboost.train`` and the ``feval`` of ``lightgbm.train``.

        Parameters
        ----------
        y, s : array
            The targets and the scores; or the scores and a DMatrix or Dataset.
        sample_weight : array, optional

        Returns
        -------
        float, or the tuple that the library of the DMatrix or Dataset expects
        """
        scores, (targets, _), weights = self._rows(y, s, sample_weight)
        losses = self._loss(scores, targets)
        losses = losses if weights is None else np.where(weights > 0, losses, 0)
        require_finite(losses[None], scores, targets)
        mean = float(np.average(losses, weights=weights))
        forms = {"xgboost": (_METRIC, mean), "lightgbm": (_METRIC, mean, False), None: mean}
        return forms[boosters.library_of(s)]

    def lightgbm_metric(self, y: Any, s: Any, sample_weight: Any = None) -> tuple[str, float, bool]:
        """Return `metric` in the form for the ``eval_metric`` of LightGBM's estimators."""
        return _METRIC, self.metric(y, s, sample_weight), False

    def start(self, y: Any, sample_weight: Any = None) -> float:
        """Return the one score that has the least loss over all rows.

        Parameters
        ----------
        y : array
        sample_weight : array, optional
        """
        _, (targets, _), weights = self._rows(y, np.zeros(len(y)), sample_weight)
        data = {**self._loss.constants, "y": targets}
        guess = meaning.first_score(self._loss, targets, weights)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            fit = Loss(self._loss.formula, "s").fit(data, [guess], weights=weights)
        if not fit.converged:
            raise SymgdError(
                f"No single score is best for these targets ({fit.status}). Check the loss's sign, "
                "and that the targets are of more than one class."
            )
        return float(fit.x[0])

    def fit(self, model: Any, X: Any, y: Any, sample_weight: Any = None, **options: Any) -> Any:
        """Fit a copy of an estimator with this objective, its starting score and its metric.

        Parameters
        ----------
        model : an estimator of XGBoost or LightGBM
            A starting score, offsets or a metric that are set already are kept.
        X, y, sample_weight, **options
            As for the estimator's own `fit`.

        Returns
        -------
        The fitted copy. Its predictions include the starting score.
        """
        library = boosters.library_of(model)
        if library is None or not hasattr(model, "fit"):
            raise SymgdError(f"fit takes an estimator, such as XGBRegressor(), not {model!r:.60}.")
        copy = import_extra("sklearn.base", "sklearn").clone(model)
        fit = boosters.fit_xgboost if library == "xgboost" else boosters.fit_lightgbm
        return fit(self, copy, X, y, {**options, "sample_weight": sample_weight})

    def train(
        self, params: Mapping[str, Any], data: Any, num_boost_round: int = 100, **options: Any
    ) -> Any:
        """Call ``xgboost.train`` or ``lightgbm.train`` with this objective, its start and metric.

        Parameters
        ----------
        params : mapping
            The booster's parameters, without an objective.
        data : DMatrix or Dataset
            Its type chooses the library.
        num_boost_round, **options
            As for that library's `train`.

        Returns
        -------
        Booster
            Its predictions are scores, and include the starting score.
        """
        library = boosters.library_of(data)
        if library is None or not hasattr(data, "get_label"):
            raise SymgdError(f"train takes a DMatrix or a Dataset, not a {type(data).__name__}.")
        if "objective" in params:
            raise SymgdError("params names an objective of its own. Remove it.")
        train = boosters.train_xgboost if library == "xgboost" else boosters.train_lightgbm
        return train(self, dict(params), data, {**options, "num_boost_round": num_boost_round})

    def _rows(self, y: Any, s: Any, weights: Any) -> tuple[np.ndarray, Targets, np.ndarray | None]:
        """The scores, the targets and the weights, from the arguments of either API."""
        if boosters.library_of(s):
            y, s, weights = s.get_label(), y, boosters.weights_of(s)
        y, s = as_floats("y", y), as_floats("s", s)
        if not (s.ndim and y.size == s.size == len(s)):
            raise SymgdError(
                f"An Objective needs one score and one target for each row, but the scores have "
                f"the shape {s.shape} and the targets {y.shape}. For several classes or targets, "
                "fit a model for each."
            )
        return s.ravel(), self._coded(y.ravel()), _checked_weights(weights, len(s))

    def _coded(self, y: np.ndarray) -> Targets:
        """Classifiers hand over labels 0 and 1, and a loss of y*s would learn nothing from 0."""
        if np.isnan(least := float(y.min(initial=1))):
            raise SymgdError(f"y is NaN in row {np.argmax(np.isnan(y))}. Leave that row out.")
        if least not in (0, -1) or not by_chunk(partial(_are_labels, least), y).all():
            return Targets(y)
        if least == 0 and meaning.ignores(self._loss, 0) and meaning.suits(self._loss, -1):
            return Targets(2 * y - 1, (-1, 1))
        if least == -1 and meaning.is_unbounded(self._loss, -1):
            raise SymgdError("The loss has no floor where y = -1. Give it labels 0 and 1.")
        return Targets(y, (least, 1))


def _are_labels(negative: float, y: np.ndarray) -> bool:
    return bool(((y == negative) | (y == 1)).all())


def _checked_weights(weights: Any, rows: int) -> np.ndarray | None:
    if weights is None and rows:
        return None
    values = np.ones(rows) if weights is None else as_floats("sample_weight", weights)
    if values.shape != (rows,) or not (rows and values.min() >= 0 and 0 < values.max() < np.inf):
        raise SymgdError(
            f"sample_weight needs a finite number for each of the {rows} rows: none negative, and "
            "not all 0."
        )
    return values
