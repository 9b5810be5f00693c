"""Draw rows with their curves, and their residuals."""

from typing import Any

import numpy as np

from symgd.errors import import_extra
from symgd.inference.curves import FITTED, LEVEL, Curves, Series, is_logarithmic
from symgd.plot import axes
from symgd.plot.axes import PLAIN

_MOST_BARS, _MANY_ROWS = 2000, 200  # beyond these, bars are left out and marks are made small
_MOST_BANDS, _MOST_NAMED = 10, 20  # series
_MOST_FOR_BEST_PLACE = 10_000  # rows, around which a legend can find a place quickly


def curves_and_residuals(curves: Curves, given: Any) -> Any:
    """On a pair of axes. A single axes gets the curves alone."""
    if hasattr(given, "set_xlabel"):
        _draw_curves(curves, given)
        _set_variable(curves, given)
        return given
    top, bottom = axes.pair(given)
    _draw_curves(curves, top)
    _set_scale(curves, top)
    return top, residuals(curves, bottom)


def residuals(curves: Curves, ax: Any) -> Any:
    """The response less the model."""
    for series, colour in zip(curves.series, _colours(curves), strict=False):
        _draw_rows(ax, curves, series, series.ys - series.fitted, colour)
    ax.axhline(0, color="0.4", linewidth=0.8)
    ax.set_ylabel("residual")
    _set_variable(curves, ax)
    return ax


def _draw_curves(curves: Curves, ax: Any) -> None:
    is_single, named = len(curves.series) == 1, []
    for series, colour in zip(curves.series, _colours(curves), strict=False):
        marks = _draw_rows(ax, curves, series, series.ys, colour)
        colour = "C1" if is_single else colour
        if series.grid is None:
            (line,) = ax.plot(series.xs, series.fitted, "x", color=colour, zorder=3)
        else:
            (line,) = ax.plot(series.grid, series.curve, color=colour, zorder=3)
        named += [(marks, "data"), (line, "fit")] if is_single else [(line, series.label)]
        if series.band and np.isfinite(series.band).any() and len(curves.series) <= _MOST_BANDS:
            band = ax.fill_between(series.grid, *series.band, color=colour, alpha=0.25, linewidth=0)
            named += [(band, f"{LEVEL:.0%} confidence band")] * is_single
    ax.set_ylabel(curves.response, **PLAIN)
    if curves.groups > len(curves.series):
        ax.set_title(f"{len(curves.series)} of {curves.groups:,} groups")
    elif is_single and curves.series[0].label:
        ax.set_title(curves.series[0].label, **PLAIN)
    if len(curves.series) <= _MOST_NAMED:
        _legend(ax, named, _count(curves))


def _legend(ax: Any, named: list[tuple[Any, str]], rows: int) -> None:
    place = "best" if rows < _MOST_FOR_BEST_PLACE else "upper right"
    handles, labels = zip(*named, strict=True)
    legend = ax.legend(handles, labels, loc=place, ncols=1 + len(named) // 8, fontsize="small")
    for text in legend.get_texts():
        text.set(**PLAIN)


def _draw_rows(ax: Any, curves: Curves, series: Series, heights: np.ndarray, colour: Any) -> Any:
    rows = _count(curves)
    errors = series.errors if rows <= _MOST_BARS else None
    size, width = (2, 0.4) if rows > _MANY_ROWS else (4, 1)
    style = {"fmt": "o", "color": colour, "markersize": size, "elinewidth": width}
    return ax.errorbar(series.xs, heights, errors, **style)


def _count(curves: Curves) -> int:
    return sum(len(series.xs) for series in curves.series)


def _colours(curves: Curves) -> list[Any]:
    if (count := len(curves.series)) <= _MOST_BANDS:
        return [f"C{k}" for k in range(count)]
    return list(import_extra("matplotlib", "plot").colormaps["turbo"](np.linspace(0, 1, count)))


def _set_variable(curves: Curves, ax: Any) -> None:
    ax.set_xlabel(curves.variable, **PLAIN)
    _set_scale(curves, ax)


def _set_scale(curves: Curves, ax: Any) -> None:
    xs = np.concatenate([series.xs for series in curves.series])
    if curves.variable == FITTED or not is_logarithmic(xs):
        return
    if (xs > 0).all():
        ax.set_xscale("log")
    else:  # a control of 0 keeps its place
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(xs[xs > 0].min())), linscale=0.5)
        ax.autoscale_view()
