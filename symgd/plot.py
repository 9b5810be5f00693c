"""Pictures of fits and formulas. Each function takes matplotlib axes, and returns them."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgd.api.function import Function
from symgd.api.losses import Loss
from symgd.compiler.read.formula import Statement
from symgd.errors import SymgdError, import_extra, listing
from symgd.inference.fit import Fit
from symgd.runtime.data.dataset import by_name
from symgd.runtime.data.points import as_floats
from symgd.runtime.data.values import name_of
from symgd.runtime.pointwise import at_one_point, pointwise

__all__ = ["curve", "history", "paths", "taylor"]

_CURVE_POINTS, _GRID_POINTS, _MOST_MARKED, _HIGHEST_ORDER = 400, 80, 60, 10
_PLAIN = {"parse_math": False}  # a $ in a user's name is not mathtext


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
    ax = _axes(ax)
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
    """Draw the data with the fitted curve, and the residuals under them.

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
    grid = np.linspace(np.nanmin(xs), np.nanmax(xs), _CURVE_POINTS)
    constants = {name: value for name, value in columns.items() if isinstance(value, numbers.Real)}
    try:
        line = grid, np.broadcast_to(fit.predict(model, {**constants, x: grid}), grid.shape)
    except SymgdError:  # it needs other columns
        line = None
    return _draw_curve(axes, (x, y), xs, ys, np.broadcast_to(fitted, ys.shape), line)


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


def _draw_curve(
    axes: Any, names: tuple[str, str], xs: Any, ys: Any, fitted: Any, line: Any
) -> tuple[Any, Any]:
    if axes is None:
        pyplot = import_extra("matplotlib.pyplot", "plot")
        axes = pyplot.subplots(2, sharex=True, height_ratios=(3, 1), layout="constrained")[1]
    if np.shape(axes) != (2,):
        raise SymgdError("axes must be two, for the curve and the residuals: plt.subplots(2)[1].")
    top, bottom = axes
    top.plot(xs, ys, ".", label="data")
    top.plot(*(line or (xs, fitted)), "-" if line else "x", label="fit")
    top.set_ylabel(names[1], **_PLAIN)
    top.legend(loc="best" if len(xs) < 10_000 else "upper right")
    bottom.plot(xs, ys - fitted, ".")
    bottom.axhline(0, color="0.4", linewidth=0.8)
    bottom.set_ylabel("residual")
    bottom.set_xlabel(names[0], **_PLAIN)
    return top, bottom


def paths(
    loss: Function | Loss,
    starts: Sequence[Any],
    data: Any = None,
    *,
    limits: Any = None,
    ax: Any = None,
    **options: Any,
) -> Any:
    """Draw the solver's steps from each start, over a loss of one or two parameters.

    Parameters
    ----------
    loss : Loss, or a function from `compile`
    starts : list
        Numbers, flat arrays or mappings.
    data : mapping or DataFrame, optional
    limits : (low, high), or one such pair for each parameter, optional
        By default, a little more than the paths cover.
    ax : Axes, optional
    **options
        As for `Loss.fit`, such as ``method=sg.GD(lr=0.1)``.

    Returns
    -------
    Axes
    """
    if isinstance(loss, Loss):
        binding = {name: options.pop(name) for name in ("weights", "missing") if name in options}
        loss, data = loss.bind(data, **binding), None
    if not isinstance(loss, Function) or not hasattr(starts, "__len__") or not len(starts):
        raise SymgdError("paths needs a Loss or a compiled function, and a list of starts.")
    fits = []
    for start in starts:
        fits.append(loss.minimize(start, data, **{**options, "path": True}))
        if (size := len(fits[-1].x)) > 2:
            raise SymgdError(f"paths draws one or two parameters, not {size}. Make the rest data.")
    trails: list[Any] = [fit.history.path for fit in fits]
    ranges = _around(np.vstack(trails)) if limits is None else _checked_limits(limits, size)
    function, ax = loss, _axes(ax)
    draw = _draw_profile if size == 1 else _draw_contours
    for trail in draw(ax, lambda at: function(at, data), ranges, trails):
        (line,) = ax.plot(*trail.T, ".-", linewidth=1, markersize=4)
        ax.plot(*trail[0], "o", color=line.get_color(), markerfacecolor="white")
        ax.plot(*trail[-1], "*", color=line.get_color(), markersize=12)
    names = [*fits[0].names, "loss"]
    ax.set_xlabel(names[0], **_PLAIN)
    ax.set_ylabel(names[1], **_PLAIN)
    return ax


def _around(points: np.ndarray) -> np.ndarray:
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.15 * (high - low), np.maximum(abs(low), 1))
    return np.column_stack([low - margin, high + margin])


def _checked_limits(limits: Any, size: int) -> np.ndarray:
    ranges = as_floats("limits", limits)
    if ranges.shape in ((2,), (size, 2)):
        ranges = np.broadcast_to(ranges, (size, 2))
        if np.isfinite(ranges).all() and (ranges[:, 0] < ranges[:, 1]).all():
            return ranges
    raise SymgdError("limits must be (low, high), or such a pair for each parameter.")


def _draw_profile(
    ax: Any, value: Callable[[Any], float], ranges: np.ndarray, trails: list[np.ndarray]
) -> list[np.ndarray]:
    grid = np.linspace(ranges[0, 0], ranges[0, 1], _CURVE_POINTS)
    heights = np.array([value([at]) for at in grid])
    ax.plot(grid, heights, color="0.6")
    ax.set(xlim=ranges[0], ylim=_around(heights[np.isfinite(heights), None])[0])
    return [np.column_stack([trail, [value(at) for at in trail]]) for trail in trails]


def _draw_contours(
    ax: Any, value: Callable[[Any], float], ranges: np.ndarray, trails: list[np.ndarray]
) -> list[np.ndarray]:
    across, up = (np.linspace(low, high, _GRID_POINTS) for low, high in ranges)
    heights = np.ma.masked_invalid([[value([u, v]) for u in across] for v in up])
    # Levels at quantiles, denser at the bottom, show a narrow valley as well as its walls.
    levels = np.unique(np.quantile(heights.compressed(), np.linspace(0.07, 0.98, 14) ** 2))
    ax.contour(across, up, heights, levels, colors="0.7", linewidths=0.7, linestyles="solid")
    ax.set(xlim=ranges[0], ylim=ranges[1])
    return trails


def taylor(
    formula: Any,
    wrt: Any,
    at: float = 0.0,
    orders: Sequence[int] = (1, 2, 3),
    data: Any = None,
    *,
    limits: Any = None,
    ax: Any = None,
) -> Any:
    """Draw a function of one variable beside its Taylor polynomials.

    Parameters
    ----------
    formula : str or SymPy expression
    wrt : str or symbol
    at : float
        The point of expansion.
    orders : list of int
    data : mapping, optional
        Numbers for the other symbols.
    limits : (low, high), optional
        By default, 3 to each side of `at`.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    orders = np.atleast_1d(orders).tolist()
    if not orders or not all(type(k) is int and 0 <= k <= _HIGHEST_ORDER for k in orders):
        raise SymgdError(f"orders must list whole numbers from 0 to {_HIGHEST_ORDER}.")
    statement, name = Statement(formula, None, per_row=True, scalar=True), name_of(wrt)
    values = {**by_name(data), name: at}
    if name not in statement.lower().data or any(map(np.ndim, values.values())):
        raise SymgdError(f"taylor needs a formula in {name!r}, with one number for each symbol.")
    slopes = at_one_point(statement, name, max(orders), values)
    if not np.isfinite(slopes).all():
        order = np.argmin(np.isfinite(slopes))
        raise SymgdError(f"The derivative of order {order} is not finite at {at:g}. Move at.")
    ends = (at - 3, at + 3) if limits is None else _checked_limits(limits, 1)[0]
    grid = np.linspace(ends[0], ends[1], _CURVE_POINTS)
    heights = pointwise(statement, name, 0, {**values, name: grid})[0]
    ax, terms = _axes(ax), slopes / [math.factorial(k) for k in range(len(slopes))]
    ax.plot(grid, heights, color="black", linewidth=2, label="function")
    for order in orders:
        ax.plot(grid, np.polyval(terms[order::-1], grid - at), "--", label=f"order {order}")
    ax.plot(at, slopes[0], "o", color="black")
    # The polynomials soon leave the function far behind, so it alone sets the height.
    ax.set(xlim=ends, ylim=_around(np.append(heights[np.isfinite(heights)], slopes[0])[:, None])[0])
    ax.set_title(f"{statement.text():.70}", **_PLAIN)
    ax.set_xlabel(name, **_PLAIN)
    ax.legend()
    return ax


def _axes(ax: Any) -> Any:
    if ax is None:
        return import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    if not hasattr(ax, "set_xlabel"):
        raise SymgdError(f"ax must be matplotlib axes, not a {type(ax).__name__}.")
    return ax
