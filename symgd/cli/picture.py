"""What `symgd fit --plot` draws."""

from pathlib import Path
from typing import Any

import numpy as np

from symgd import plot
from symgd.cli.results import Grouped, Single, flat_errors
from symgd.errors import SymgdError, import_extra

_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".eps")
_MOST_PANELS, _MOST_TICKS = 8, 40


def blank(path: Path) -> Any:
    """A figure for this file. It needs no display."""
    if path.suffix.lower() not in _FORMATS:
        raise SymgdError(f"--plot writes {', '.join(_FORMATS)}; not {path.name!r}.")
    return import_extra("matplotlib.figure", "plot").Figure(layout="constrained")


def draw(figure: Any, result: Single | Grouped, by: str) -> None:
    """Each group's estimates; or the data and the curve, if there is one; or the loss."""
    if isinstance(result, Grouped):
        _draw_groups(figure, result.fits, by)
    elif (response := _response(result)) is None:
        plot.history(result.fit, figure.subplots())
    else:
        _draw_response(figure.subplots(2, sharex=True, height_ratios=(3, 1)), result, *response)


def _residuals(result: Single, **columns: Any) -> np.ndarray:
    return result.fit.predict(result.loss.statement.formula, {**result.rows.data, **columns})


def _response(result: Single) -> tuple[str, float] | None:
    """The column y and the sign for which the residual is ±(y - something else)."""
    if result.loss.kind != "least squares" or not result.loss.statement.lower().is_scalar:
        return None
    residuals = _residuals(result)
    for name in _plain_columns(result):
        values = result.rows.data[name]
        shift = abs(values).max() + abs(residuals).max() or 1.0
        try:
            slopes = (_residuals(result, **{name: values + shift}) - residuals) / shift
        except SymgdError:  # it is an index
            continue
        for sign in (1.0, -1.0):
            if np.allclose(slopes, sign, rtol=1e-12, atol=0):
                return name, sign
    return None


def _plain_columns(result: Single) -> list[str]:
    return [name for name in result.rows.headers if isinstance(result.rows.data[name], np.ndarray)]


def _draw_response(axes: Any, result: Single, y: str, sign: float) -> None:
    data, headers = result.rows.data, result.rows.headers
    fitted = data[y] - sign * _residuals(result)
    others = [name for name in _plain_columns(result) if name != y]
    xs, label, line = fitted, "fitted value", (np.sort(fitted),) * 2
    if len(others) == 1 and len(headers) == 2:
        xs, label = data[others[0]], headers[others[0]][0]
        grid = np.linspace(xs.min(), xs.max(), 400)
        line = grid, -sign * _residuals(result, **{others[0]: grid, y: 0.0})
    plot._draw_curve(axes, (label, headers[y][0]), xs, data[y], fitted, line)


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
