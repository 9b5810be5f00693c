"""Tell a curved valley that is level from one that slopes, by its profile.

A straight line leaves such a valley, so one parameter is moved and the others are fitted again.
"""

import numpy as np

from symgd.fitting.objective import Objective
from symgd.fitting.probes import (
    BLOCKED,
    FALLS,
    GRADUAL,
    LEVEL,
    RISES,
    SINKS,
    note_escape,
    sure_change,
)
from symgd.fitting.site import Site

# Of the parameter's size. A loss that runs off as 1/x has risen a thousandfold at the last.
_INWARD = (1e-3, 0.1, 0.4, 0.7, 0.9, 0.99, 0.999)
_HOMEWARD = tuple(1 - 0.1**power for power in range(1, 9))  # of the way back to the start
_OUTWARD = (1e-3, 0.1, 0.5, 2, 8)
_OPPOSITE = -1e-3  # of a parameter that has run off: the valley often comes back from -∞


def profile(objective: Objective, site: Site, lead: np.ndarray) -> np.ndarray:
    """What the valley's floor does as the `lead` entry goes away from 0, and toward it."""
    outward = np.where(site.runs.x < 0, -site.size, site.size) * lead
    away = _follow(objective, site, outward, _OUTWARD)
    toward = _follow(objective, site, -outward, _INWARD)
    # A loss that runs off faster than that may have levelled out, but not where the search began.
    grown = (abs(site.runs.start) < (1 - _INWARD[-1]) * abs(outward)).any(axis=1)
    if (grown := grown & (toward == LEVEL)).any():
        back = -site.way * lead * grown[:, None]
        toward[grown] = _follow(objective, site, back, _HOMEWARD)[grown]
    if (running := (toward == RISES) & np.isin(away, (LEVEL, SINKS))).any():
        x = objective.space.clip(np.where(lead, _OPPOSITE * site.runs.x, site.runs.x))
        x[running] = objective.refit(x[running], site.runs.problem[running], lead[running])
        note_escape(site, x, sure_change(objective, site, x, running))
    return np.array([away, toward])


def _follow(
    objective: Objective, site: Site, move: np.ndarray, lengths: tuple[float, ...]
) -> np.ndarray:
    """Each refit begins where the last two predict."""
    runs, lead = site.runs, move != 0
    side, going = np.full(len(site), LEVEL), lead.any(axis=1)
    x, done = runs.x.copy(), 0.0
    tangent = site.curvature.weak_part(move)
    tangent *= ((move * move).sum(axis=1) / (tangent * move).sum(axis=1))[:, None]
    for length in lengths:
        wanted = runs.x + length * move
        guesses = x, x + (length - done) * np.nan_to_num(tangent)
        kept, guess = (objective.space.clip(np.where(lead, wanted, each)) for each in guesses)
        losses = [objective.value(each, runs.problem, going) for each in (kept, guess)]
        point = np.where((losses[1] <= losses[0])[:, None], guess, kept)
        point[going] = objective.refit(point[going], runs.problem[going], lead[going])
        change = sure_change(objective, site, point, going)
        note_escape(site, point, change)
        stopped = going & (((point != wanted) & lead).any(axis=1) | np.isnan(change))
        level, rises = side == LEVEL, change > 0
        # A level valley may end at a wall, as a² + b² = 1 does for a; a sloping one rises gently.
        wall = stopped | (rises & (change > GRADUAL * site.scale))
        side[level & rises] = RISES
        side[level & wall] = BLOCKED
        side[level & (change < 0)] = SINKS
        side[(side == SINKS) & (rises | stopped)] = FALLS
        tangent, x, done = (point - x) / (length - done), point, length
        if not (going := going & ~rises & ~stopped).any():
            break
    return np.where(lead.any(axis=1), side, BLOCKED)
