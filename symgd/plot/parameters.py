"""Draw what is known of the parameters: their profiles and their correlations."""

from typing import Any

import numpy as np

from symgd.errors import SymgdError
from symgd.inference.curves import LEVEL
from symgd.inference.fit import Fit
from symgd.inference.intervals import profile_of
from symgd.inference.profile import Profile, Side
from symgd.plot import axes
from symgd.plot.axes import PLAIN

_MOST_PANELS, _IN_A_ROW, _PANEL = 12, 3, (2.9, 2.5)  # the last in inches
_POINTS, _BEYOND, _OPEN_REACH = 20, 1.25, 5.0  # on a side; its length, against an end or Wald's
_MOST_NAMED, _MOST_NUMBERED = 40, 12  # parameters


def profiles(fit: Fit, given: Any) -> Any:
    """A panel for each of the first entries that are not fixed."""
    profile = profile_of(fit.evidence)
    entries = np.flatnonzero(~profile.space.fixed)
    if not len(entries):
        raise SymgdError("Every parameter is fixed, so there is no profile to draw.")
    panels = _panels(min(len(entries), _MOST_PANELS)) if given is None else np.ravel(given)
    panels, entries = panels[: len(entries)], entries[: len(panels)]
    ends = profile.ends(entries, LEVEL, None).T
    for ax, entry, own in zip(map(axes.one, panels), entries.tolist(), ends, strict=True):
        _draw_profile(ax, profile, entry, own)
        ax.set_xlabel(fit.names[entry], **PLAIN)
    panels[0].set_ylabel("rise in deviance")
    panels[0].legend(loc="upper center", fontsize="small")
    return panels


def _panels(count: int) -> np.ndarray:
    rows = -(-count // _IN_A_ROW)
    columns = -(-count // rows)
    size = _PANEL[0] * columns, _PANEL[1] * rows
    panels = axes.subplots(rows, columns, sharey=True, squeeze=False, figsize=size).ravel()
    for spare in panels[count:]:
        spare.remove()
    return np.asarray(panels[:count])


def _draw_profile(ax: Any, profile: Profile, entry: int, ends: np.ndarray) -> None:
    centre, target = profile.origin.x[entry], profile.target(LEVEL)
    points = [(centre, 0.0)]
    for side, end in zip((Side(entry, -1), Side(entry, 1)), ends, strict=True):
        open_reach = _OPEN_REACH * target * profile.tangent(side).distance
        reach = _BEYOND * abs(end - centre) if np.isfinite(end) else open_reach
        distances = np.unique(np.linspace(0, min(reach, profile.room(side)), _POINTS + 1))[1:]
        points += [
            (point.x[entry], point.height**2 if point.settled else np.nan)
            for point in profile.along(side, distances)
        ]
    values, rises = np.array(sorted(points)).T
    ax.plot(values, rises, label="profile")
    if error := profile.error(entry):
        ax.plot(values, ((values - centre) / error) ** 2, ":", color="0.4", label="Wald")
    ax.axhline(target**2, color="C1", linewidth=1, label=f"{LEVEL:.0%}")
    ax.vlines(ends[np.isfinite(ends)], 0, target**2, color="C1", linewidth=1)
    ax.set_ylim(0, 2 * target**2)
    ax.locator_params(axis="x", nbins=4)


def correlation(fit: Fit, given: Any) -> Any:
    """The matrix, in colours."""
    matrix, names, ax = fit.correlation(), fit.names, axes.one(given)
    image = ax.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="correlation")
    if len(names) <= _MOST_NAMED:
        ax.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 5), **PLAIN)
        ax.set_yticks(range(len(names)), names, **PLAIN)
    for row, column in np.argwhere(np.isfinite(matrix)) if len(names) <= _MOST_NUMBERED else ():
        value = matrix[row, column]
        colour = "white" if abs(value) > 0.6 else "black"
        ax.text(column, row, f"{value:.2f}", color=colour, ha="center", va="center", size="small")
    return ax
