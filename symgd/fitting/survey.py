"""Find out what a point is where its quadratic model cannot be trusted.

A minimum is a point from which the loss surely rises in every direction, or stays level both ways.
If it rises on one side only, the parameters have run off, or began on a plateau.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from symgd.fitting.curvature import WEAK
from symgd.fitting.objective import Objective
from symgd.fitting.probes import (
    BLOCKED,
    FIRM,
    GRADUAL,
    LEVEL,
    RISES,
    SINKS,
    UNTRIED,
    both_sides,
    note_escape,
    rounding,
    scan,
)
from symgd.fitting.runs import DEGENERATE, MAXIMUM, MINIMUM, PLATEAU, RUNAWAY, SADDLE, SLOPING
from symgd.fitting.sharpening import Weak
from symgd.fitting.site import Site
from symgd.fitting.valleys import profile

_MOST_PROBED = 3  # eigenvectors, entries or valleys tried singly; all the others are tried in sums
_MOST_SUSPECTS = 16  # likewise, of those whose curvature is weak or has faded
_FADED = 1e6  # times the margin: a long move of an entry whose curvature has faded changes no more
_SLACK = 4  # times the reduction that Newton predicts: a fall that is only the solver's tolerance
_NUDGE, _ASLEEP = 1e-2, 1e-200  # of each entry's size; and a slope there that has underflowed
_SCAN = np.outer(2.0 ** np.arange(-6, 21), (1, -1)).ravel()  # of an entry's size, to find a well
_TRAVELLED = 1e-6  # of an entry's size: a search that moved no more began at its answer
_INVOLVED = 1e-3  # of the greatest entry of a direction, each against its size


def survey(objective: Objective, site: Site) -> None:
    """Give each run its verdict, and note any lower point as its escape."""
    _Survey(objective, site).conclude()


class _Survey:
    """Attributes are masks of the runs for which some probe has found that."""

    def __init__(self, objective: Objective, site: Site) -> None:
        self.objective, self.site, self.runs = objective, site, site.runs
        self.soft, self.level, self.curved, self.runaway, self.plateau = np.zeros(
            (5, len(site)), bool
        )
        self.scanned, self.stiff = np.zeros(len(site), bool), np.zeros(site.runs.x.shape, bool)
        self.step = -site.curvature.solve(site.slope)
        predicted = abs((site.slope * self.step).sum(axis=1)) * (site.negative == 0)
        slack = _SLACK * np.minimum(predicted, objective.accuracy**2 * site.scale)
        noise = rounding(objective, site, site.runs.x)
        # An exact fit can fall no further, whatever the rounding of its residuals bends.
        self.exact = objective.is_floor(site.loss * (abs(site.loss) > site.margin))
        site.margin[:] = np.fmax(site.margin + slack, noise)
        self.noisy = noise > GRADUAL * site.scale
        travelled = (abs(site.way) > _TRAVELLED * site.size).any(axis=1)
        self.blind = travelled & (noise > GRADUAL * (abs(site.loss) + site.gained))
        self.random = np.random.default_rng(0).standard_normal(len(site.runs.x[0]))

    def conclude(self) -> None:
        site, runs, curvature = self.site, self.runs, self.site.curvature
        self._look_for_plateau()
        for direction, is_weak in self._directions():
            open_case = ~(self.runaway | self.plateau)
            if (direction := direction * open_case[:, None]).any():
                self._read(both_sides(self.objective, site, direction), direction, is_weak)
        fell, negative = np.isfinite(runs.escape_gain), site.negative * ~self.exact
        self.curved &= ~(fell | self.runaway | self.plateau) & (negative == 0)
        self._follow_valleys()
        runs.point[:] = np.where(self.soft | site.idle.any(axis=1), DEGENERATE, MINIMUM)
        runs.point[np.isfinite(runs.escape_gain)] = SLOPING
        # On a bound, negative curvature may lie wholly outside.
        runs.point[fell | ((negative > 0) & ~site.loose.any(axis=1))] = SADDLE
        directions = np.minimum(curvature.free.sum(axis=1), curvature.values.shape[1])
        runs.point[(runs.point == SADDLE) & (negative == directions)] = MAXIMUM
        runs.point[self.plateau] = PLATEAU
        # A loss that is lost in its own rounding looks level, whatever it does.
        runs.point[(self.plateau & self.noisy) | self.blind] = SLOPING
        runs.point[self.runaway] = RUNAWAY
        flat = runs.point == DEGENERATE
        runs.named[flat] = (curvature.undetermined | site.idle)[flat] & self.level[flat, None]

    def _directions(self) -> Iterator[tuple[np.ndarray, bool]]:
        """Those in doubt, and whether each lies among the weak eigenvectors."""
        site, curvature = self.site, self.site.curvature
        weak, count = abs(curvature.values) <= WEAK, curvature.values.shape[1]
        travel = np.where(site.way == 0, site.size, np.minimum(abs(site.way), site.size))
        felt = np.where(curvature.free & ~site.idle, curvature.diagonal * travel**2, np.inf)
        faded, onward = felt <= _FADED * site.margin[:, None], np.where(site.way < 0, -1.0, 1.0)
        yield curvature.direction((curvature.values < -WEAK) * self.random[:count]), False
        yield curvature.weak_part(site.way), True
        yield site.way * faded, False
        yield site.way * site.idle, False
        awake = self.downhill != 0
        idle = np.where(site.idle, -travel / site.size * (site.way != 0) - awake, np.inf)
        for entry in (*_least_few(felt, faded), *_least_few(idle, awake)):
            yield entry * onward, False
        # Idle entries have had their turn, and must not crowd out the other flat directions.
        covered = curvature.flat & ((curvature.vectors**2 * site.idle[..., None]).sum(axis=1) > 0.5)
        for chosen in _least_few(np.where(covered, np.inf, curvature.values), weak):
            yield curvature.direction(chosen & weak), True
            yield curvature.direction(chosen & ~weak), False
        several = weak.sum(axis=1, keepdims=True) > 1
        yield curvature.direction(weak * several * self.random[:count]), True
        # Where the curvature is 0, terms of higher order may fall only if entries move together.
        inward = np.where(site.runs.x >= self.objective.space.upper, -1.0, 1.0) * site.size
        for group in (site.idle, site.loose):
            yield inward * group * (group.sum(axis=1, keepdims=True) > 1), False
        # On bounds, a mixture of eigenvectors points outside in some entries, whatever its sign.
        concave = site.loose & site.concave
        for group in (concave, concave & (concave.cumsum(axis=1) == 1)):
            yield np.sign(inward) * group / curvature.scales, False
        yield self.downhill, False
        yield self.step, False

    def _read(self, sides: np.ndarray, direction: np.ndarray, is_weak: bool) -> None:
        """Draw the conclusions from what the loss does on the two sides of a straight line."""
        site = self.site
        self.soft |= ~np.isin(sides, (UNTRIED, FIRM)).all(axis=0)
        reach = abs(direction) / site.size
        moved = reach > _INVOLVED * reach.max(axis=1, keepdims=True)
        level = (sides == LEVEL).any(axis=0) & np.isin(sides, (LEVEL, BLOCKED)).all(axis=0)
        # Several entries can be on a plateau together, though each has an effect alone.
        unscanned = level & ~self.scanned & (moved & ~site.idle).any(axis=1) & ~self.level_is_exact
        self.scanned |= unscanned
        self._find_plateau(scan(self.objective, site, direction, unscanned), moved)
        self.level |= level | (is_weak & (sides == BLOCKED).all(axis=0))
        walled = np.isin(sides, (RISES, BLOCKED)).all(axis=0)
        self.curved |= is_weak & walled
        if not is_weak:
            self.stiff |= moved & (walled & (moved.sum(axis=1) == 1))[:, None] & ~site.idle
        # Curvature that the loss does not show is the tail of something far away.
        shown = abs(site.curvature.along(direction)) <= WEAK * site.curvature.norm(direction) ** 2
        self._find_plateau((sides == LEVEL).all(axis=0) & ~shown & ~self.level_is_exact, moved)
        open_sides = (sides == SINKS) if self.level_is_exact else np.isin(sides, (LEVEL, SINKS))
        self._find_runaway(open_sides & (sides[::-1] == RISES), direction, moved)

    @property
    def level_is_exact(self) -> np.bool_:
        """Along a line, pieces of polynomials cannot level off without being constant."""
        return np.bool_(self.objective.is_polynomial)

    def _find_runaway(self, sides: np.ndarray, direction: np.ndarray, moved: np.ndarray) -> None:
        """`sides` are open, while the opposite ones rise."""
        site = self.site
        came = np.sign((site.way * direction * moved / site.size**2).sum(axis=1))
        self.runaway |= (sides[0] & (came > 0)) | (sides[1] & (came < 0))
        stayed = sides.any(axis=0) & ~self.runaway & np.isnan(self.runs.escape_gain)
        self._find_plateau(stayed, moved)

    def _find_plateau(self, found: np.ndarray, entries: np.ndarray) -> None:
        self.runs.named[found] = entries[found]
        self.plateau |= found

    def _follow_valleys(self) -> None:
        for part in self.site.parts(curved := self.curved.copy()) if self.curved.any() else ():
            weak = abs(part.curvature.values) <= WEAK
            share = (part.curvature.vectors**2 * weak[:, None, :]).sum(axis=2)
            # A valley along which one entry has no curvature, and leans on another that has none.
            leaning = self.stiff[curved]
            leaning &= (leaning | part.idle).sum(axis=1, keepdims=True) > 1
            share, count = np.maximum(share, leaning), weak.sum(axis=1) + leaning.sum(axis=1)
            # The entry that moves most against its size is the one that the valley runs along.
            pace = np.sqrt(share) / part.curvature.scales / part.size * (share > _INVOLVED**2)
            growth = np.where(abs(part.runs.x) > abs(part.runs.start), 1, _INVOLVED)
            order = np.where(pace > 0, -pace * growth, np.inf)
            level, runaway = np.zeros(part.runs.x.shape, bool), np.zeros(len(part), bool)
            for place, lead in enumerate(_least_few(order)):
                lead &= ((count > place) & ~runaway)[:, None]
                if lead.any():
                    away, toward = profile(self.objective, part, lead)
                    runaway |= np.isin(away, (LEVEL, SINKS)) & (toward == RISES)
                    level |= ((away != RISES) & (toward != RISES))[:, None] & lead
            self._mark_flat(part, weak, level)
            self.level[curved] |= level.any(axis=1)
            self.runaway[curved] |= runaway

    def _mark_flat(self, site: Site, weak: np.ndarray, level: np.ndarray) -> None:
        """Beside the valleys of `level` entries, a weak direction is flat unless proved curved."""
        curvature, runs = site.curvature, site.runs
        along = ((abs(curvature.vectors) > _INVOLVED) & level[..., None]).any(axis=1)
        apart = weak & ~along & ~curvature.flat & level.any(axis=1, keepdims=True)
        points = Weak(curvature, runs.x, runs.problem, site.loss)
        product, count = partial(self.objective.run, "hvp"), weak.shape[1]
        for k in np.flatnonzero(apart.any(axis=0))[:_MOST_SUSPECTS].tolist():
            apart[:, k] &= ~points.is_curved(product, np.eye(1, count, k))
        curvature.flat |= (weak & along) | apart

    def _look_for_plateau(self) -> None:
        """Find the entries that the data lets into the formula, but whose slope has underflowed."""
        site, objective, runs = self.site, self.objective, self.runs
        self.downhill = np.zeros_like(runs.x)
        if not site.idle.any():
            return
        nudge = _NUDGE * site.size * self.random * site.curvature.free
        nudge = np.where(objective.space.clip(runs.x + nudge) == runs.x + nudge, nudge, -nudge)
        near = objective.space.clip(runs.x + nudge)
        slope = objective.evaluate("gradient", near, runs.problem)[1]
        self.downhill = -np.sign(np.nan_to_num(slope)) * abs(nudge) * site.idle
        asleep = site.idle & (abs(slope) < _ASLEEP)
        if not asleep.any() or not (asleep := asleep & objective.reached(runs.problem)).any():
            return
        found = asleep.any(axis=1)
        for x in (runs.start, *(runs.x + length * site.size * asleep for length in _SCAN)):
            x = objective.space.clip(np.where(asleep, x, runs.x))
            change = objective.value(x, runs.problem, found) - site.loss
            note_escape(site, x, change * (abs(change) > site.margin))
        if objective.has_switches:  # a branch can be truly constant, as a hinge's is
            whole = (asleep == site.curvature.free).all(axis=1) & ~objective.is_floor(site.loss)
            found &= whole | np.isfinite(runs.escape_gain)
        self._find_plateau(found & ~(self.level_is_exact & (not objective.has_switches)), asleep)


def _least_few(values: np.ndarray, suspect: Any = False) -> Iterator[np.ndarray]:
    """Masks of each row's least finite entry, its second least and so on; further, if `suspect`."""
    order = np.argsort(values, axis=1, kind="stable")[:, :_MOST_SUSPECTS]
    for place, k in enumerate(order.T):
        wanted = (values < np.inf) & (suspect | (place < _MOST_PROBED))
        if (chosen := (np.arange(values.shape[1]) == k[:, None]) & wanted).any():
            yield chosen
