"""Ask the loss itself what lies along a line, and believe no change that rounding could make.

Each probe is made of all the doubtful points at once, so thousands cost as few calls as one.
"""

from collections.abc import Iterator

import numpy as np

from symgd.fitting.curvature import WEAK
from symgd.fitting.objective import Objective
from symgd.fitting.site import Site

# What the loss does on one side. BLOCKED is by a bound or the edge of the domain; a side that is
# FIRM rises as the curvature predicts; one that SINKS falls, and never rises again.
UNTRIED, FIRM, RISES, BLOCKED, LEVEL, FALLS, SINKS = range(7)
GRADUAL = 1e-4  # of the loss: a first rise this small is a slope, and a greater one may be a wall
# Of the leading entry's size. They are close where that entry nears 0, as e⁻ˣ is felt only there.
_RUNGS = (1e-6, 1e-4, 1e-3, 1e-2, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1.01, 1.5, 3, 10, 100)
_HOMEWARD = (0.5, 0.9, 1 - 1e-3, 1 - 1e-5, 1)  # of the way back to the start
# Each is half as long again as the last; or a tenth, where the loss has few terms.
_SCAN, _FINE_SCAN = (np.outer(np.geomspace(1e-3, 100, n), (1, -1)).ravel() for n in (29, 121))
_FEW_TERMS = 10_000  # rows times parameters
_MOST_HOMES, _FAR = 2, 0.01  # entries whose starts are scanned too; and their travel, of their size
_SPOT_CHECKS = (0.37, -0.83, 7.1, -7.1)  # a loss that is level at these is level all along
_FIRM_RISE, _AS_PREDICTED = 30, 1.5  # times the margin; and the factor by which it may be off
_BENT = 1e-3  # of a move: a bound that takes off more has bent the line
_SLIGHT = 1e-3  # of a move: an entry's part in it, or a departure from a ray, that does not count
_RUN_OFF = 1e6  # times its start: more than an entry drifts along a level line
_JITTERS = (1e-15, -3e-13, 1e-11, -1e-9)  # of each entry, to meet roundings of every coarseness
_SMOOTH_JITTER, _LAST_BITS = 1e-10, 1e-15  # of the loss, that one may change; and of the entry
_SURE = 10  # times the noise that a few trials show


def rounding(objective: Objective, site: Site, x: np.ndarray) -> np.ndarray:
    """The least change of the loss near x that is not noise.

    That is measured, as a loss may be a small difference of huge terms: it is what the gradient
    leaves unexplained when the last digits of x change.
    """
    problems, noise = site.runs.problem, np.zeros(len(x))
    loss, gradient, _ = objective.evaluate("gradient", x, problems)
    smooth = np.sqrt(_SMOOTH_JITTER * abs(site.loss[:, None]) / site.curvature.diagonal)
    most = np.fmax(smooth, _LAST_BITS * abs(x))
    pattern = np.cos(np.arange(x.shape[1])) * site.curvature.free
    for jitter in _JITTERS:
        near = objective.space.clip(x + np.clip(jitter * x, -most, most) * pattern)
        other, slope, _ = objective.evaluate("gradient", near, problems)
        explained = ((gradient + slope) / 2 + objective.l1 * np.sign(x)) * (near - x)
        # No curvature limits the jitter of an idle entry, so the trapezoid rule may err there.
        unsure = (abs((slope - gradient) * (near - x)) * site.idle).sum(axis=1)
        noise = np.fmax(noise, abs(other - loss - explained.sum(axis=1)) - unsure)
    return _SURE * noise


def sure_change(objective: Objective, site: Site, x: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The change of the loss from the site to x: 0 unless sure, and NaN if not finite or wanted."""
    change = objective.value(x, site.runs.problem, wanted) - site.loss
    change[change == np.inf] = np.nan
    change[abs(change) <= site.margin] = 0
    if (seen := np.isfinite(change) & (change != 0)).any():
        noise = rounding(objective, site[seen], x[seen])
        change[seen] *= abs(change[seen]) > noise
    return change


def note_escape(site: Site, x: np.ndarray, change: np.ndarray) -> None:
    """Keep the points that are the lowest yet seen."""
    runs = site.runs
    lower = (change < 0) & ~(change >= runs.escape_gain)
    runs.escape[lower], runs.escape_gain[lower] = x[lower], change[lower]


def both_sides(objective: Objective, site: Site, direction: np.ndarray) -> np.ndarray:
    """What the loss does along a direction, and against it."""
    move = direction / (abs(direction) / site.size).max(axis=1, keepdims=True)
    sides, going = np.full((2, len(site)), UNTRIED), np.isfinite(move).all(axis=1)
    curvature, weight = site.curvature.along(move), site.curvature.norm(move) ** 2
    length = np.sqrt(2 * _FIRM_RISE * site.margin / abs(curvature))[:, None]
    firm = _is_as_predicted(objective, site, length * move, np.sign(curvature), going)
    # An entry at 0 has no size to go by, but a curvature that the loss bears out gives it one.
    move = np.where(firm[:, None] & (length > 1), length * move, move)
    # So long a line along a weak direction rises only as it has strayed from the valley's floor.
    strayed = (length[:, 0] > 1) & (curvature <= WEAK * weight)
    firm &= (curvature > 0) & ~strayed
    level = going & ~firm
    for spot in (*_SPOT_CHECKS, _way_back(site, move)[:, None]):
        x = site.runs.x + spot * move
        level &= (objective.space.clip(x) == x).all(axis=1)
        level &= abs(objective.value(x, site.runs.problem, level) - site.loss) <= site.margin
    sides[:, firm], sides[:, level] = FIRM, LEVEL
    if (going := going & ~firm & ~level).any():
        for side, sign in zip(sides, (1, -1), strict=True):
            side[going] = _walk(objective, site, sign * move, going)[going]
    return sides


def scan(objective: Objective, site: Site, move: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Whether a line that seemed level meets a well, which is then noted as the escape."""
    if not wanted.any():
        return np.zeros(len(site), bool)
    move = move / (abs(move) / site.size).max(axis=1, keepdims=True)
    if objective.problem.dataset.rows * objective.space.size > _FEW_TERMS:
        return _meets_well(objective, site, site.runs.x, move, _SCAN, wanted)
    found = _meets_well(objective, site, site.runs.x, move, _FINE_SCAN, wanted)
    # The trials thin out with distance, so they are made again where each entry set out.
    for home, step, is_far in _homes(site, move):
        found |= _meets_well(objective, site, home, step, _FINE_SCAN, wanted & ~found & is_far)
    return found


def _homes(site: Site, move: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Where a line meets the starts of the entries that travelled most, and a long move there."""
    share = abs(move) * site.curvature.scales
    travel = abs(site.way) / site.size * (share > _SLIGHT * share.max(axis=1, keepdims=True))
    for entry in np.argsort(-travel, axis=1)[:, :_MOST_HOMES].T:
        home = site.runs.x - _at(site.way / move, entry)[:, None] * move
        step = _at(_start_or_one(site) / move, entry)[:, None] * move
        yield home, step, _at(travel, entry) > _FAR


def _meets_well(
    objective: Objective,
    site: Site,
    centre: np.ndarray,
    move: np.ndarray,
    lengths: np.ndarray,
    wanted: np.ndarray,
) -> np.ndarray:
    found = np.zeros(len(site), bool)
    for length in lengths if wanted.any() else ():
        x = objective.space.clip(np.where(wanted[:, None], centre + length * move, site.runs.x))
        change = sure_change(objective, site, x, wanted)
        note_escape(site, x, change)
        found |= change < 0
    return found


def _is_as_predicted(
    objective: Objective, site: Site, step: np.ndarray, sign: np.ndarray, going: np.ndarray
) -> np.ndarray:
    """Whether the loss changes both ways as the curvature says, by an amount that is sure."""
    change, borne_out = sign * _FIRM_RISE * site.margin, going & np.isfinite(step).all(axis=1)
    for x in (site.runs.x + step, site.runs.x - step):
        ratio = (objective.value(x, site.runs.problem, borne_out) - site.loss) / change
        borne_out &= (ratio > 1 / _AS_PREDICTED) & (ratio < _AS_PREDICTED)
    return np.asarray(borne_out)


def _lead(site: Site, move: np.ndarray) -> np.ndarray:
    """The entry that moves most against its size."""
    return np.asarray(np.nan_to_num(abs(move) / site.size).argmax(axis=1))


def _at(values: np.ndarray, entry: np.ndarray) -> np.ndarray:
    """Each run's value at its own entry."""
    return np.asarray(values[np.arange(len(values)), entry])


def _start_or_one(site: Site) -> np.ndarray:
    """A start of 0 tells nothing of an entry's units."""
    return np.where(site.runs.start == 0, 1, site.runs.start)


def _way_back(site: Site, move: np.ndarray) -> np.ndarray:
    """The multiple of a move that takes its leading entry back to the start."""
    return np.nan_to_num(_at(-site.way / move, _lead(site, move)))


def _lengths(objective: Objective, site: Site, move: np.ndarray) -> np.ndarray:
    """The rungs of a walk, with the last point before a bound and some on the way to the start.

    However far the parameters have run, the loss had a slope near where they set out.
    """
    space, x = objective.space, site.runs.x
    room = (np.where(move > 0, space.upper, space.lower) - x) / move
    room = np.where(abs(move) > _BENT * site.size, room, np.inf).min(axis=1)
    own = np.column_stack([room, np.outer(_way_back(site, move), _HOMEWARD)])
    own = np.where((own > _RUNGS[0]) & (own < _RUNGS[-1]), own, _RUNGS[-1])
    lengths = np.sort(np.hstack([np.tile(_RUNGS, (len(x), 1)), own]))
    return lengths[:, np.diff(lengths, prepend=0).any(axis=0)]


def _may_be_scale(site: Site, move: np.ndarray, lead: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """Whether a move may only rescale some parameters, so that the loss can jump where they are 0.

    Close to 0, or from very far out, any rise there looks like a jump. Close to 0, several entries
    must therefore be on one ray.
    """
    x, rates = site.runs.x, move / site.runs.x
    along = abs(rates / _at(rates, lead)[:, None] - 1) < _SLIGHT
    is_ray = (along | ~moved).all(axis=1) & (moved.sum(axis=1) > 1)
    is_near = abs(x) < _RUN_OFF * abs(_start_or_one(site))
    return np.asarray(_at(is_near, lead) & (_at(site.size == abs(x), lead) | is_ray))


def _walk(objective: Objective, site: Site, move: np.ndarray, going: np.ndarray) -> np.ndarray:
    """Take ever longer steps until the loss rises."""
    x, size, going = site.runs.x, site.size, going.copy()
    side, least = np.full(len(site), LEVEL), np.zeros(len(site))
    lead, moved = _lead(site, move), abs(move) > _SLIGHT * size
    point, may_be_scale = x, _may_be_scale(site, move, lead, moved)
    for length in _lengths(objective, site, move).T:
        straight = x + length[:, None] * move
        before, point = point, objective.space.clip(straight)
        change = sure_change(objective, site, point, going)
        note_escape(site, point, change)
        bent = (abs(point - straight) > _BENT * length[:, None] * size).any(axis=1)
        # A loss that ignores the scale of its parameters is level until they change sign.
        crossed = ((before * point <= 0) & moved).any(axis=1)
        flipped = may_be_scale & crossed & _at(point * x <= 0, lead)
        wall = bent | (flipped & (change > GRADUAL * site.scale))
        ended = going & ~(change <= least + site.margin)
        # Far out, a loss that is not finite has overflowed; near by, it has left its domain.
        lost = np.isnan(change)
        side[going & (change < 0) & (side == LEVEL)] = SINKS
        side[(side == SINKS) & going & (bent | (ended & ~lost))] = FALLS
        level = going & (side == LEVEL)
        side[level & ended & ~lost] = RISES
        side[level & (wall | (lost & (length < 1)))] = BLOCKED
        side[going & (side == BLOCKED) & (change < 0)] = FALLS
        least, going = np.fmin(least, change), going & ~ended
        if not going.any():
            break
    return side
