"""Losses over data, stated for one row."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from symgd.api.function import Function
from symgd.api.model import Model, restated, with_where
from symgd.compiler.read.formula import Statement
from symgd.errors import SymgdError
from symgd.pickles import Pickled
from symgd.runtime.binding import bind_loss
from symgd.runtime.problem import Problem
from symgd.runtime.threads import checked_threads

if TYPE_CHECKING:
    from symgd.inference.fit import Fit
    from symgd.inference.fits import Fits

_OF_DATA = ("weights", "missing", "sigma")  # the options that say how the data is read


class Loss(Model, Pickled):
    """A loss that is the mean, or the sum, of a formula over rows.

    Parameters
    ----------
    formula : str or SymPy expression
        One row's loss.
    params : symbol, list of symbols or names, or str
        What is fitted, such as ``"a k"`` or ``"W[4,p] b[4]"``. Other symbols are data.
    penalty : str or SymPy expression, optional
        A formula in the parameters and constants, added once.
    reduction : {"mean", "sum"}
    backend : {"auto", "numba", "cuda"}
        By default kernels are LLVM vector code. With "numba" they are generated Python, compiled
        by `numba.njit`. With "cuda" they run on an NVIDIA GPU.
    accuracy : float
        The relative error that integrals and differential equations may have.
    where : list of SymPy equations, optional
        Named steps, such as ``Eq(h, omega + beta*prev(h, 1))``, and differential equations.

    Examples
    --------
    >>> Loss("log(cosh(y - a))", "a").fit({"y": [1.0, 2.0, 3.0]}).params
    {'a': 2.0}
    """

    _kind: ClassVar[str] = "loss"

    def __init__(
        self,
        formula: Any,
        params: Any,
        penalty: Any = None,
        reduction: str = "mean",
        *,
        backend: str = "auto",
        accuracy: float = 1e-8,
        where: Any = None,
    ) -> None:
        if reduction not in ("mean", "sum"):
            raise SymgdError(f"reduction must be 'mean' or 'sum', not {reduction!r}.")
        scalar = self._kind != "least squares"
        statement = Statement(
            with_where(formula, where),
            [] if params is None else params,
            penalty,
            per_row=True,
            scalar=scalar,
            backend=backend,
            accuracy=accuracy,
            kind=self._kind,
        )
        super().__init__(statement, self._kind, reduction)

    def _saved(self) -> dict[str, Any]:
        return {**vars(self), "statement": self._saved_statement()}

    def _restore(self, fields: dict[str, Any]) -> None:
        arguments = restated(fields.pop("statement"))
        vars(self).update(fields)
        Loss.__init__(self, **arguments, reduction=fields["reduction"])

    def _bind(self, data: Any, **settings: Any) -> Problem:
        return bind_loss(self.statement, self.kind, str(self.reduction), data, **settings)

    def bind(
        self,
        data: Any = None,
        weights: Any = None,
        *,
        missing: str = "refuse",
        threads: int | None = None,
    ) -> Function:
        """Return the objective on this data, as a compiled function of the parameters.

        Parameters
        ----------
        data : mapping or DataFrame
            A value with as many axes as its symbol is a constant; one more leading axis makes it
            vary by row. Arrays are read in place, not copied.
        weights : array or str, optional
            A weight for each row, or the name of a column of them.
        missing : {"refuse", "drop"}
            What to do with a row that lacks a value.
        threads : int, optional
            By default, one for each core that this process may use.

        Returns
        -------
        Function
        """
        problem = self._bind(
            data, weights=weights, missing=missing, threads=checked_threads(threads)
        )
        return Function(self.statement, problem)

    def fit(
        self,
        data: Any = None,
        start: Any = None,
        *,
        weights: Any = None,
        sigma: Any = None,
        cluster: Any = None,
        missing: str = "refuse",
        **options: Any,
    ) -> "Fit":
        """Minimise the loss on data.

        Parameters
        ----------
        data, weights, missing
            As for `bind`.
        sigma : float, array or str, optional
            For least squares, the known standard deviation of each row, or the name of a column
            of them. The residuals are divided by it, and the standard errors are absolute.
        cluster : array or str, optional
            A label for each row, or the name of a column of them. The default standard errors
            then allow the rows of a cluster to depend on each other.
        start : array, mapping or "random", optional
            A mapping may be partial. The default is zeros, moved inside any bounds, and scattered
            where zeros would trap the solver.
        method : str, GD, SGD, Adam, LBFGS, Newton or LM
            By default "auto", which chooses from the formula and the sizes.
        max_iter : int, optional
        tol : float
            The relative accuracy, 1e-8 by default. With 0, exactly `max_iter` steps are taken.
        bounds : mapping
            ``{"sigma": (0, None)}``.
        fixed : mapping
            ``{"c": 1.0}``. In an array, NaN leaves an entry free. Here, in `bounds` and in
            `start`, a key may also name one entry as the summary does, such as ``"a[north]"``.
        subject_to : str, SymPy relation, or a list of them, optional
            Constraints, such as ``["sum(w) == 1", "0 <= x*y <= 2"]``. They may use the named
            steps and the constants. The start need not meet them.
        validation : mapping, DataFrame or float, optional
            Held-out data, or the share of rows to hold out. The fit stops once the loss on it has
            not improved for `patience` iterations (10 by default).
        tune : mapping, optional
            Candidates for "lr" and for constants, such as ``{"lam": [0.1, 1]}``, to choose among
            by the held-out loss.
        starts : int or list, optional
            How many seeded starts to run, or the starts themselves.
        seed : int
        threads : int, optional
        progress : bool, optional
            Whether to show a bar. By default one appears on long fits, if someone is watching.
        path : bool
            Whether to keep each iterate, in ``history.path``.

        Returns
        -------
        Fit

        Warns
        -----
        ConvergenceWarning
            If the fit stops short of a minimum.
        """
        from symgd.api.fitting import fit
        from symgd.api.noise import noisy, with_noisy_validation
        from symgd.fitting.options import read_options
        from symgd.fitting.tuning import with_tuned_constants

        column = weights if isinstance(weights, str) else None
        checked = replace(
            read_options(options, taken=(*_OF_DATA, "cluster")), weights=column, missing=missing
        )
        # A missing label, unlike a missing number, would never show in the loss.
        scan = None if missing == "refuse" and cluster is None else missing
        if checked.tune:  # a constant that is tuned needs no value of its own
            data = with_tuned_constants(data, checked.tune)
        statement, data = noisy(self.statement, data, weights, sigma, cluster)
        problem = bind_loss(
            statement, self.kind, str(self.reduction), data, weights=weights, missing=scan
        )
        return fit(problem, start, with_noisy_validation(checked, sigma, cluster))

    def fit_many(
        self,
        data: Any,
        start: Any = None,
        by: Any = None,
        *,
        weights: Any = None,
        sigma: Any = None,
        missing: str = "refuse",
        **options: Any,
    ) -> "Fits":
        """Run many independent fits, in compiled code and across threads.

        Parameters
        ----------
        data : mapping or DataFrame
            Without `by`, values with two extra leading axes (problem, row) vary by problem.
        start : array or mapping, optional
            One for all, or with a leading axis of problems.
        by : str or array, optional
            The column whose values name the groups.
        weights, sigma, missing, **options
            As for `fit`, less `subject_to`, `validation`, `tune`, `starts` and `path`. A problem
            with a missing value fails alone, unless those rows are dropped.

        Returns
        -------
        Fits
            With `x`, `params`, `stderr`, `statistics`, `loss`, `converged` and `status` by problem.
        """
        from symgd.api.fitting import fit_many
        from symgd.api.noise import noisy
        from symgd.fitting.options import read_options

        if options.get("subject_to") is not None:
            raise SymgdError("fit_many takes no constraints. Use bounds=, or call fit for each.")
        without = ("subject_to", "validation", "patience", "tune", "starts", "path")
        checked = read_options(options, without, ("by", *_OF_DATA))
        statement, data = noisy(self.statement, data, weights, sigma)
        return fit_many(
            Model(statement, self.kind, self.reduction),
            data,
            start,
            by,
            weights,
            replace(checked, missing=missing),
        )


class LeastSquares(Loss):
    """A loss that is the mean, or the sum, over rows of squared residuals.

    Parameters
    ----------
    formula : str, SymPy expression, or a list of them
        One row's residual, or residuals. Text may end in ``y ~ model``, for ``y - model``.
    params, penalty, reduction, backend, accuracy, where
        As for `Loss`.
    """

    _kind = "least squares"


class Likelihood(Loss):
    """A loss that is minus the mean, or the sum, over rows of a log-density.

    Parameters
    ----------
    formula : str or SymPy expression
        One row's log-density. Text may end in ``y ~ normal(m, s)``, or another density. A step
        ``u[g] ~ normal(mean, sd)`` is a random effect, which is integrated out.
    params, penalty, reduction, backend, accuracy, where
        As for `Loss`.
    """

    _kind = "likelihood"
