"""Pictures of formulas, and of the steps that solvers take on them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symgd.api.function import Function
from symgd.api.losses import Loss
from symgd.compiler.read.formula import Statement
from symgd.errors import SymgdError
from symgd.plot.axes import PLAIN, one
from symgd.runtime.data.dataset import by_name
from symgd.runtime.data.points import as_floats
from symgd.runtime.data.values import name_of
from symgd.runtime.pointwise import at_one_point, pointwise

_CURVE_POINTS, _GRID_POINTS, _HIGHEST_ORDER = 400, 80, 10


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
    function, ax = loss, one(ax)
    draw = _draw_profile if size == 1 else _draw_contours
    for trail in draw(ax, lambda at: function(at, data), ranges, trails):
        (line,) = ax.plot(*trail.T, ".-", linewidth=1, markersize=4)
        ax.plot(*trail[0], "o", color=line.get_color(), markerfacecolor="white")
        ax.plot(*trail[-1], "*", color=line.get_color(), markersize=12)
    names = [*fits[0].names, "loss"]
    ax.set_xlabel(names[0], **PLAIN)
    ax.set_ylabel(names[1], **PLAIN)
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
    ax, terms = one(ax), slopes / [math.factorial(k) for k in range(len(slopes))]
    ax.plot(grid, heights, color="black", linewidth=2, label="function")
    for order in orders:
        ax.plot(grid, np.polyval(terms[order::-1], grid - at), "--", label=f"order {order}")
    ax.plot(at, slopes[0], "o", color="black")
    # The polynomials soon leave the function far behind, so it alone sets the height.
    ax.set(xlim=ends, ylim=_around(np.append(heights[np.isfinite(heights)], slopes[0])[:, None])[0])
    ax.set_title(f"{statement.text():.70}", **PLAIN)
    ax.set_xlabel(name, **PLAIN)
    ax.legend()
    return ax
