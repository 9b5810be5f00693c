"""The result of a fit."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symgd import pickles
from symgd.errors import import_extra
from symgd.inference import delta
from symgd.inference.digits import briefly
from symgd.inference.effects import Posterior, of_present_levels
from symgd.inference.estimate import Estimate, estimates
from symgd.inference.evidence import Evidence
from symgd.inference.predict import Fitted, values_by_row
from symgd.runtime.data.effect_levels import labels_of_levels
from symgd.runtime.data.points import split

if TYPE_CHECKING:
    from symgd.runtime.problem import Problem


@pickles.result
class History(NamedTuple):
    """The loss at each iterate, from the start on; the held-out loss and the points, if kept."""

    loss: np.ndarray
    validation: np.ndarray | None = None
    path: np.ndarray | None = None


@pickles.result
class Optimum(NamedTuple):
    """A local minimum, and how many of the starts reached it."""

    x: np.ndarray
    params: dict[str, Any]
    loss: float
    starts: int


@dataclass(eq=False, repr=False)
class Fit(pickles.Pickled):
    """The result of `Loss.fit` or `Function.minimize`.

    Attributes
    ----------
    x : ndarray
        The parameters, flat.
    loss : float
        The objective's value there.
    status : str
        "converged", or why not. `message` says what to do about it.
    method, reason : str
        The solver that gave the result, and why it was used.
    history : History
        `loss` at each iterate from the start on; `validation` and `path` where asked for.
    dropped : int
        How many rows were left out for missing values.
    optima : list
        The distinct minima that the starts reached, lowest first, each with `x`, `params`, `loss`
        and the count of `starts`.
    validation_loss : float or None
        The loss on held-out rows.
    chosen : dict
        The candidates that `tune` chose. `trials` pairs each combination with its held-out loss.
    """

    x: np.ndarray
    shapes: Mapping[str, tuple[int, ...]]
    loss: float
    status: str
    message: str
    method: str
    reason: str
    history: History
    dropped: int
    evidence: Evidence
    optima: list[Optimum] = field(default_factory=list)
    validation_loss: float | None = None
    chosen: dict[str, Any] = field(default_factory=dict)
    trials: list[tuple[dict[str, Any], Any]] = field(default_factory=list)

    @property
    def params(self) -> dict[str, Any]:
        """The parameters by name: floats, and arrays in their own shapes."""
        return split(self.x, self.shapes)

    @property
    def names(self) -> list[str]:
        """A name for each entry of `x`, with the labels of columns and levels."""
        return list(self.evidence.names)

    @property
    def converged(self) -> bool:
        """Whether the fit reached a minimum."""
        return self.status == "converged"

    @property
    def iterations(self) -> int:
        """The number of steps taken."""
        return len(self.history.loss) - 1

    @property
    def critical_point(self) -> str | None:
        """One of "minimum", "maximum", "saddle" or "degenerate"; None unless the gradient is 0."""
        kind: str | None = self.evidence.critical_point
        return kind

    @property
    def multipliers(self) -> list[Any]:
        """The Lagrange multiplier of each item of `subject_to`, in its shape; NaN off a minimum.

        It is the rate at which the loss falls as the right side grows.
        """
        return copy.deepcopy(list(self.evidence.multipliers))

    @property
    def problem(self) -> "Problem | None":
        """The bound data, for plots. It is private, and a loaded fit has none."""
        return self.evidence.problem

    @property
    def stderr(self) -> dict[str, Any]:
        """Standard errors by name: NaN for one that is not identifiable or is on a bound."""
        return split(self.evidence.errors(None).errors.copy(), self.shapes)

    @property
    def pvalues(self) -> dict[str, Any]:
        """Two-sided p-values by name, for each entry being 0: NaN for one that has no error."""
        return split(self._pvalues(None), self.shapes)

    def _pvalues(self, kind: str | None) -> np.ndarray:
        found = self.evidence.errors(kind)
        errors = np.where(np.array(found.notes) == "", found.errors, np.nan)
        return delta.pvalues(self.x, errors, found.t_freedom)

    @property
    def statistics(self) -> dict[str, float]:
        """Those that apply of rows, dof, chi2, reduced_chi2, r2, log_likelihood, aic and bic."""
        return dict(self.evidence.statistics)

    @property
    def effects(self) -> dict[str, np.ndarray]:
        """The most likely random effects by name, each with an entry for each of its levels."""
        return of_present_levels(self.evidence.extras, "effects")

    @property
    def effects_stderr(self) -> dict[str, np.ndarray]:
        """Their standard deviations given the data, with the parameters taken as known."""
        return of_present_levels(self.evidence.extras, "effects_stderr")

    @property
    def effects_levels(self) -> dict[str, list[Any]]:
        """The label of each of those entries; a tuple, for an effect with several indices."""
        levels = self.evidence.labels.levels
        return {
            name: list(compress(labels_of_levels(name, levels), ~np.isnan(values)))
            for name, values in self.evidence.extras.get("effects", {}).items()
        }

    def covariance(self, kind: str | None = None) -> np.ndarray:
        """Return the covariance of `x`.

        Parameters
        ----------
        kind : {"information", "least squares", "sandwich", "cluster"}, optional
            By default "cluster" if the fit has clusters, or else the one that suits the loss.

        Returns
        -------
        ndarray
        """
        return self.evidence.covariance(kind).covariance.copy()

    def correlation(self, kind: str | None = None) -> np.ndarray:
        """Return the correlation matrix of `x`, with NaN for an entry that has no error.

        Parameters
        ----------
        kind : str, optional
            As for `covariance`.

        Returns
        -------
        ndarray
        """
        found = self.evidence.covariance(kind)
        errors = np.where(found.errors > 0, found.errors, np.nan)
        matrix = np.clip(found.covariance / errors / errors[:, None], -1, 1)
        np.fill_diagonal(matrix, np.sign(errors))
        return np.asarray(matrix)

    def confidence_intervals(
        self,
        level: float = 0.95,
        kind: str | None = None,
        method: str = "wald",
        *,
        samples: int = 2000,
        seed: int = 0,
        progress: bool | None = None,
    ) -> dict[str, Any]:
        """Return an interval for each parameter.

        Parameters
        ----------
        level : float
        kind : str, optional
            As for `covariance`.
        method : {"wald", "profile", "bootstrap"}
            "wald" reaches a multiple of the standard error each way: from Student's t if the noise
            was estimated, else from the normal. "profile" moves each entry, and refits the others,
            until the loss has risen too far. "bootstrap" takes percentiles of the fits of
            resampled rows, or clusters.
        samples, seed : int
            For the bootstrap.
        progress : bool, optional
            As for `Loss.fit`.

        Returns
        -------
        dict
            (lower, upper) by name. An end that does not exist is infinite.

        Warns
        -----
        ConvergenceWarning
            If refits failed.
        """
        ends: Any
        if method == "wald":
            ends = self._interval(level, kind)
        else:
            from symgd.inference.intervals import by_refits

            ends = by_refits(self.evidence, method, level, kind, samples, seed, progress)
        lower, upper = (split(end, self.shapes) for end in ends)
        return {name: (lower[name], upper[name]) for name in lower}

    def _interval(self, level: float, kind: str | None) -> tuple[np.ndarray, np.ndarray]:
        found = self.evidence.errors(kind)
        width = delta.quantile(level, found.t_freedom) * found.errors
        return self.x - width, self.x + width

    def to_frame(self, kind: str | None = None) -> Any:
        """Return a pandas DataFrame of estimates, standard errors and 95% intervals, by `names`.

        Parameters
        ----------
        kind : str, optional
            As for `covariance`.
        """
        from symgd.inference.summary import columns_of

        pandas = import_extra("pandas", "pandas")
        return pandas.DataFrame(
            columns_of(self, kind)[0], pandas.Index(self.names, name="parameter")
        )

    def summary(self, kind: str | None = None) -> str:
        """Return the model, the verdict and a table of the estimates, as text.

        Parameters
        ----------
        kind : str, optional
            As for `covariance`.
        """
        from symgd.inference.summary import as_text

        return as_text(self, kind)

    def _repr_html_(self) -> str:
        from symgd.inference.summary import as_html

        return as_html(self)

    def __repr__(self) -> str:
        shown = [f"{name}={briefly(value)}" for name, value in list(self.params.items())[:8]]
        shown += ["..."] * (len(self.shapes) > 8)
        return f"<Fit {self.status}: loss={self.loss:.8g}, {', '.join(shown)}>"

    def predict(self, formula: Any, data: Any = None) -> np.ndarray:
        """Return a formula's value for each row, at the fitted parameters.

        Parameters
        ----------
        formula : str or SymPy expression
            It may use the named steps and the constants of the loss.
        data : mapping or DataFrame
            Columns and levels are matched to the fit's by name.

        Returns
        -------
        ndarray
            With a leading axis of rows, if any of the data varies by row.
        """
        return values_by_row(*self._fitted().bind(formula, data, "prediction"), self.x)

    def _fitted(self) -> Fitted:
        evidence, about = self.evidence, self.evidence.description
        context = (
            about["steps"],
            about["constants"],
            evidence.labels.columns,
            evidence.labels.levels,
        )
        settings = evidence.backend, evidence.accuracy
        return Fitted(
            self.shapes, evidence.names, *context, *settings, Posterior.of(evidence.extras)
        )

    def estimate(
        self, formula: Any, data: Any = None, level: float = 0.95, kind: str | None = None
    ) -> Estimate:
        """Return a formula in the parameters, with its error and interval by the delta method.

        Parameters
        ----------
        formula, data
            As for `predict`. Text may name entries as the summary does, such as ``a[north]``.
            With rows of data the intervals form a pointwise confidence band.
        level : float
        kind : str, optional
            As for `covariance`.

        Returns
        -------
        Estimate
            With `value`, `stderr`, `lower` and `upper`. The last three are NaN for a quantity that
            the data does not determine.
        """
        uncertainty, x = self.evidence.covariance(kind).uncertainty(), np.array([self.x], float)
        found = estimates(self._fitted(), x, uncertainty, formula, data, level)
        return Estimate(*(part[0] if part.ndim > 1 else float(part[0]) for part in found))

    def residuals(self) -> np.ndarray:
        """Return the residual of each row that was fitted, unweighted and not divided by `sigma`.

        For a likelihood that is stated with ``~``, it is the response less the density's mean.

        Returns
        -------
        ndarray
        """
        return self.evidence.residuals()

    def plot(self, ax: Any = None, kind: str | None = None) -> Any:
        """Draw the fit, and return the matplotlib axes.

        Parameters
        ----------
        ax : Axes, or several, optional
            A curve takes a pair, or one to leave out its residuals. Profiles take one each.
        kind : {"curve", "residuals", "profile", "correlation", "history"}, optional
            By default "curve" if the model was stated with ``~``, and otherwise "history": the
            loss against the iteration. The kind may also be given first.
        """
        from symgd.plot.fits import picture

        kind, ax = (ax, None) if isinstance(ax, str) and kind is None else (kind, ax)
        return picture(self, kind, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, with its formula and errors, as JSON that `load` reads.

        Parameters
        ----------
        path : str or path
        """
        from symgd.inference.storage import save

        save(self, path)

    def _saved(self) -> dict[str, Any]:
        """A pickled fit is a saved one: it carries its errors, and none of the data."""
        from symgd.inference.storage import to_document

        return to_document(self)

    def _restore(self, fields: dict[str, Any]) -> None:
        from symgd.inference.storage import from_document

        vars(self).update(vars(from_document(fields)))
