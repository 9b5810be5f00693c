"""Pictures of many fits."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from symgd.errors import SymgdError, listing
from symgd.inference.curves import MOST_CURVES, Curves, curves_of, has_curves
from symgd.inference.delta import Uncertainty
from symgd.inference.fits import Fits
from symgd.plot import axes, rows


def picture(fits: Fits, kind: str, ax: Any, groups: Any) -> Any:
    """What `Fits.plot` draws."""
    if kind not in ("curve", "residuals"):
        raise SymgdError(f"Many fits have the plots 'curve' and 'residuals', not {kind!r}.")
    curves = curves_for(fits, fits.by, groups)
    if kind == "residuals":
        return rows.residuals(curves, axes.one(ax))
    return rows.curves_and_residuals(curves, ax)


def has_curves_by_problem(fits: Fits) -> bool:
    """Whether the fits hold their rows, and a model of them."""
    return fits._objective is not None and has_curves(fits._objective.problem)


def curves_for(fits: Fits, by: str, groups: Any = None) -> Curves:
    """The curves of these groups, or of the first ones that had rows to fit."""
    if (objective := fits._objective) is None:
        raise SymgdError(
            "These fits were stored, or made in Dask, so they hold no rows to draw. Fit the "
            "groups that you want to see in memory."
        )
    wanted = _numbers(fits, groups)
    if not len(numbers := wanted[objective.usable[wanted]][:MOST_CURVES]):
        raise SymgdError("None of these groups was fitted. See .status.")
    parts = []
    for number in numbers.tolist():
        problem, x = objective.alone(number), fits.x[number]
        parts.append(part := curves_of(problem, objective.sizes, x, _uncertainty(fits, number)))
        failure = "" if fits.converged[number] else f" ({fits.status[number]})"
        for series in part.series:
            own = f"{by} = {fits.groups[number]}{failure}"
            series.label = f"{own}, {series.label}" if series.label else own
    # A group too small to show the variable that the others have cannot share their axis.
    variable = max((p.variable for p in parts), key=[p.variable for p in parts].count)
    alike = [series for part in parts if part.variable == variable for series in part.series]
    count = sum(part.groups for part in parts) + len(wanted) - len(parts)
    return replace(parts[0], variable=variable, series=alike[:MOST_CURVES], groups=count)


def _numbers(fits: Fits, groups: Any) -> np.ndarray:
    if groups is None:
        return np.arange(len(fits))
    numbers = []
    for group in [groups] if np.ndim(groups) == 0 else groups:
        if not len(found := np.flatnonzero(fits.groups == group)):
            raise SymgdError(f"There is no group {group!r}. There are {listing(fits.groups)}.")
        numbers.append(found[0])
    return np.array(numbers, int)


def _uncertainty(fits: Fits, number: int) -> Uncertainty | None:
    with suppress(SymgdError):  # fits that have no errors are drawn without bands
        return Uncertainty(**fits._known("_uncertainty"))[[number]]
    return None
