"""What `symgd fit --plot` draws."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from symgd.cli.columns import Rows
from symgd.cli.results import Grouped, Single, flat_errors
from symgd.errors import SymgdError, import_extra
from symgd.inference.curves import FITTED, Curves, has_curves
from symgd.plot import many
from symgd.plot.fits import curves_for, history
from symgd.plot.rows import curves_and_residuals

_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps")
_MOST_PANELS, _MOST_TICKS = 8, 40


def blank(path: Path) -> Any:
    """A figure for this file. It needs no display."""
    if path.suffix.lower() not in _FORMATS:
        raise SymgdError(f"--plot writes {', '.join(_FORMATS)}; not {path.name!r}.")
    return import_extra("matplotlib.figure", "plot").Figure(layout="constrained")


def draw(figure: Any, result: Single | Grouped, by: str) -> None:
    """The data and the curves, if there are any; or else each group's estimates, or the loss."""
    fit = result.fit
    if isinstance(result, Single):
        if has_curves(fit.problem):
            _draw_curves(figure, curves_for(fit), result.rows)
        else:
            history(fit, figure.subplots())
    elif many.has_curves_by_problem(fit) and (found := many.curves_for(fit, by)).variable != FITTED:
        _draw_curves(figure, found, result.rows)
    else:
        _draw_groups(figure, fit, by)


def _draw_curves(figure: Any, curves: Curves, rows: Rows) -> None:
    """The axes are named by the table's headers."""
    x, y = (rows.headers.get(name, [name])[0] for name in (curves.variable, curves.response))
    axes = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    curves_and_residuals(replace(curves, variable=x, response=y), axes)


def _draw_groups(figure: Any, fits: Any, by: str) -> None:
    count, names = len(fits.groups), fits.names[:_MOST_PANELS]
    errors = flat_errors(fits)
    estimates = np.where(np.asarray(fits.converged)[:, None], fits.x, np.nan)
    figure.set_figheight(1.5 + 1.6 * len(names))
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for k, (ax, name) in enumerate(zip(panels, names, strict=True)):
        ax.errorbar(range(count), estimates[:, k], errors[:, k], fmt="o", markersize=4)
        ax.set_ylabel(name, parse_math=False)
    ticks = range(0, count, -(-count // _MOST_TICKS))
    labels = [f"{fits.groups[k]!s:.25}" for k in ticks]
    panels[-1].set_xticks(ticks, labels, rotation=90, parse_math=False)
    panels[-1].set_xlabel(by, parse_math=False)
    panels[0].set_title("Estimates ± one standard error")
