"""Pictures of a fit."""

import numbers
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from symgd.compiler.graph.links.equations import links_in
from symgd.compiler.read.noise import SIGMA
from symgd.errors import SymgdError, listing, suggestion
from symgd.inference.curves import LEVEL, Curves, Series, curves_of, grid_over, has_curves
from symgd.inference.effects import Posterior
from symgd.inference.fit import Fit
from symgd.plot import parameters, rows
from symgd.plot.axes import one, pair
from symgd.runtime.data.dataset import by_name
from symgd.runtime.data.points import as_floats
from symgd.runtime.data.values import name_of

_MOST_MARKED = 60


def picture(fit: Fit, kind: str | None, ax: Any) -> Any:
    """What `Fit.plot` draws."""
    if kind is None:
        is_stated = fit.problem is not None and fit.problem.statement.relation is not None
        kind = "curve" if is_stated and has_curves(fit.problem) else "history"
    kinds = {
        "history": history,
        "curve": lambda fit, ax: rows.curves_and_residuals(curves_for(fit), ax),
        "residuals": _residuals,
        "profile": parameters.profiles,
        "correlation": parameters.correlation,
    }
    if not (isinstance(kind, str) and kind in kinds):
        raise SymgdError(
            f"There is no plot {kind!r}.{suggestion(str(kind), kinds)} Use {listing(kinds)}."
        )
    return kinds[kind](fit, ax)


def curves_for(fit: Fit, with_bands: bool = True) -> Curves:
    """The curves that the fit's own formula states."""
    objective, uncertainty = fit.evidence.with_data("a picture of the rows").objective, None
    with suppress(SymgdError):  # a fit that has no errors is drawn without a band
        uncertainty = fit.evidence.covariance(None).uncertainty() if with_bands else None
    effects = Posterior.of(fit.evidence.extras)
    return curves_of(objective.problem, objective.sizes, fit.x, uncertainty, effects)


def _residuals(fit: Fit, ax: Any) -> Any:
    """Where no model can be told from the response, they are drawn by row."""
    if has_curves(fit.problem):
        return rows.residuals(curves_for(fit, with_bands=False), one(ax))
    values = np.atleast_1d(fit.residuals())
    places = np.arange(len(values))
    series = [Series("", places, each, 0 * each) for each in values.reshape(len(values), -1).T]
    return rows.residuals(Curves("row", "", series), one(ax))


def history(fit: Fit, ax: Any = None) -> Any:
    """Draw the loss against the iteration on a log axis, with any held-out loss.

    A loss that goes below 0 is drawn as its height above the least value reached.

    Parameters
    ----------
    fit : Fit
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    ax = one(ax)
    both = {"training": fit.history.loss, "validation": fit.history.validation}
    curves = {label: losses for label, losses in both.items() if losses is not None}
    every = np.concatenate(list(curves.values()))
    floor = every[np.isfinite(every)].min(initial=0)
    on_log_axis = bool((every > floor).any())
    for label, losses in curves.items():
        heights = np.where(losses > floor, losses - floor, np.nan) if on_log_axis else losses
        ax.plot(heights, marker="." if len(losses) <= _MOST_MARKED else None, label=label)
    shifted = f"loss above its least, {floor:.6g}"
    ax.set(xlabel="iteration", ylabel=shifted if floor and on_log_axis else "loss")
    ax.set_yscale("log" if on_log_axis else "linear")
    ax.xaxis.get_major_locator().set_params(integer=True)
    if len(curves) > 1:
        ax.legend()
    return ax


def curve(fit: Fit, model: Any, x: Any, y: Any, data: Any = None, axes: Any = None) -> Any:
    """Draw the data with the fitted curve and its band, and the residuals under them.

    Parameters
    ----------
    fit : Fit
    model : str or SymPy expression
        What predicts `y`, as for `Fit.predict`. If it needs other columns than `x`, the fitted
        values are drawn as points.
    x, y : str or symbol
        The columns to draw.
    data : mapping or DataFrame, optional
        By default, the rows that were fitted.
    axes : pair of Axes, optional

    Returns
    -------
    pair of Axes
    """
    columns, x, y = _columns_for(fit, data), name_of(x), name_of(y)
    xs, ys = (_column(columns, name) for name in (x, y))
    if len(xs) != len(ys):
        raise SymgdError(f"{x!r} has {len(xs)} rows and {y!r} has {len(ys)}. Make them equal.")
    fitted = fit.predict(model, columns)
    if fitted.shape not in ((), ys.shape):
        raise SymgdError(f"The model must give one number for each of the {len(ys)} rows.")
    series = Series("", xs, ys, np.broadcast_to(fitted, ys.shape))
    if data is None and SIGMA in columns:
        series.errors = np.broadcast_to(as_floats("sigma", columns[SIGMA]), ys.shape)
    constants = {name: value for name, value in columns.items() if isinstance(value, numbers.Real)}
    with suppress(SymgdError):  # it needs other columns or rows, or the fit has no errors
        _add_line(series, fit, model, x, constants)
    return rows.curves_and_residuals(Curves(x, y, [series]), pair(axes))


def _add_line(series: Series, fit: Fit, model: Any, x: str, constants: dict[str, Any]) -> None:
    grid = grid_over(series.xs)
    along, spread = constants | {x: grid}, partial(np.broadcast_to, shape=grid.shape)
    if not links_in(fit._fitted().bind(model, along)[0].formula.roots):
        series.grid, series.curve = grid, spread(fit.predict(model, along))
        band = fit.estimate(model, along, LEVEL)
        series.band = spread(band.lower), spread(band.upper)


def _columns_for(fit: Fit, data: Any) -> dict[str, Any]:
    if data is not None:
        return dict(by_name(data))
    if fit.problem is None or fit.dropped:
        raise SymgdError("This fit was loaded, or it dropped rows. Pass the rows to draw as data=.")
    return dict(fit.problem.dataset.given)


def _column(columns: dict[str, Any], name: str) -> np.ndarray:
    if name not in columns:
        raise SymgdError(f"The data has no column {name!r}. It has {listing(columns)}.")
    values = as_floats(name, columns[name])
    if not values.ndim or values.size != len(values):
        raise SymgdError(f"{name!r} must have one number for each row to be drawn.")
    return values.ravel()
