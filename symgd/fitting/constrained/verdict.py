"""Judge where the solver ended, in terms that are free of units.

An interior point never touches a constraint. So Newton's method is run on the rows and bounds that
seem active, which are corrected as it goes. The point is a minimum if that settles where every row
is met and every multiplier has its sign, and the Lagrangian curves upward along the active rows.
Where it is flat or curves downward, feasible points along those directions decide.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from symgd.fitting.constrained.kkt import System
from symgd.fitting.constrained.nlp import Nlp
from symgd.fitting.constrained.point import Point
from symgd.fitting.constrained.uno import Estimate
from symgd.fitting.runs import DEGENERATE, MINIMUM, RUNAWAY, SADDLE, SLOPING

_STEPS, _STEPS_IF_LARGE, _LARGE = 120, 40, 400  # enough for a minimum as flat as x⁸
_NEAR_ZERO = 0.1  # of `tol`: the accuracy of an entry that is 0, against its floor
_ACCEPTABLE = 1e-6  # a last step, against the entries, where rounding allows no less
_SAME_FORCES = 1e-6  # a change of the multipliers that leaves the Hessian as good as it was
_CANCELLING = 1e5  # times the gradient: forces of the rows that mostly cancel each other
_CLEARLY = 1e3  # times its slack: the multiplier of a constraint that surely holds the point
_GAP = 10  # times `tol`, of what the loss changes over the size of the entries
_QUICK = 5  # steps; Newton's method takes more only if curvature vanishes at the end
_DRIFT = 20  # steps outward, with little loss of pace, which show that there is no minimum
_MOST_PROBED, _MIXTURES = 4, 4
_SHORTEST_PROBE, _MOST_RUNGS = 1e-3, 8
_INVOLVED = 1e-6  # of a direction's greatest entry
_TO_BOUNDARY = 0.99  # of the way to a bound at which the slope is not finite


@dataclass
class Verdict:
    """What a point is, as a code of `runs`.

    Attributes
    ----------
    named : the entries that a flat direction moves.
    escape : a feasible point with a lower loss, if one was found.
    """

    kind: int
    point: Point
    named: np.ndarray | None = None
    escape: np.ndarray | None = None

    @property
    def is_minimum(self) -> bool:
        """Whether the search has converged."""
        return self.kind in (MINIMUM, DEGENERATE)


def judge(nlp: Nlp, estimate: Estimate, floor: np.ndarray, tol: float) -> Verdict:
    """The verdict, on the point as Newton's method leaves it; or on the first, if that fails."""
    point = _held_by(nlp, estimate, floor, 1.0)
    for entry in _entries(point):
        newton = _Newton(entry, tol)
        is_settled = newton.settle(_QUICK if len(floor) > _LARGE else _STEPS)
        if not is_settled and newton.changes > 1 and (found := _by_gap(nlp, estimate, floor, tol)):
            return found
        is_settled = is_settled or (len(floor) > _LARGE and newton.settle(_STEPS_IF_LARGE))
        if is_settled and not _has_climbed(point, newton.point):
            return _second_order(newton)
    if newton.has_drifted or newton.point.loss == -np.inf:
        return Verdict(RUNAWAY, point.restored() or newton.point)
    return Verdict(SLOPING, point.restored() or point)


def _held_by(nlp: Nlp, estimate: Estimate, floor: np.ndarray, ratio: float) -> Point:
    """The solver's point, with what has a multiplier of so many times its slack."""
    active = nlp.is_general & (nlp.is_equality | (estimate.row_ratios > ratio))
    held = np.where(estimate.bound_ratios > ratio, np.sign(estimate.pushes), 0).astype(int)
    return Point(nlp, estimate.x, estimate.multipliers * active, active, held, floor)


def _by_gap(nlp: Nlp, estimate: Estimate, floor: np.ndarray, tol: float) -> Verdict | None:
    """Judge the interior point as it is, where many constraints barely touch and none settles.

    It is a minimum if its multipliers have their signs, if all that it could gain by reaching the
    constraints or by Newton's step is within the tolerance, and if it curves upward.
    """
    multipliers = np.where(
        nlp.is_equality, estimate.multipliers, np.maximum(estimate.multipliers, 0)
    )
    if (inner := _held_by(nlp, estimate, floor, np.inf).restored()) is None:
        return None
    point = replace(_held_by(nlp, estimate, floor, _CLEARLY), x=inner.x, multipliers=multipliers)
    pushes, free, system = estimate.pushes, point.free, point.system()
    slacks = np.select([pushes < 0, pushes > 0], [point.x - nlp.lower, nlp.upper - point.x])
    slope = point.slope + pushes
    move, _ = system.step(slope[free], 0 * point.rows[point.active], point.terms[free])
    gap = abs(multipliers) @ abs(point.rows) + abs(pushes) @ slacks + abs(slope[free] @ move)
    is_balanced = abs(slope) <= _ACCEPTABLE * (point.terms + abs(pushes))
    if not (
        gap <= _GAP * tol * (abs(point.gradient) @ point.reach)
        and is_balanced[point.held != 0].all()
    ):
        return None
    directions, is_flat = system.doubtful()
    if len(directions) and (point.hessian.values.any() or not is_flat.all()):
        return None
    return _minimum(
        replace(_held_by(nlp, estimate, floor, 1.0), x=point.x), point.spread(directions)
    )


def _entries(point: Point) -> Iterator[Point]:
    """Dependent rows may have huge multipliers that cancel. Zeros then lead to plainer ones."""
    forces = point.forces(point.multipliers)[point.nlp.lower < point.nlp.upper]
    if forces.max(initial=0) > _CANCELLING * abs(point.gradient).max():
        yield replace(point, multipliers=0 * point.multipliers)
    yield point


def _has_climbed(first: Point, last: Point) -> bool:
    """Newton's method is drawn to any stationary point, even one far above where it began."""
    if last.loss <= first.loss or (abs(last.x - first.x) <= _SHORTEST_PROBE * last.reach).all():
        return False
    lower = first.restored()
    return lower is not None and lower.loss + lower.rounding < last.loss - last.rounding


@dataclass
class _Newton:
    """Newton's method on the KKT conditions of an active set."""

    point: Point
    tol: float
    moves: list[np.ndarray] = field(default_factory=list)
    changes: int = 0  # of the active set
    system: System = field(init=False)

    def __post_init__(self) -> None:
        self._enter(self.point.x, self.point.holding(self.point.active, self.point.held))

    def settle(self, steps: int) -> bool:
        """Whether so many steps come to rest, with no reason left to change the active set."""
        for _ in range(steps):
            if not (before := self.point).is_finite:
                return False
            is_at_rest = self._step() and self.point.is_finite and not self._release(before)
            if is_at_rest and (self.point.is_feasible or not self.moves[-1].any()):
                return self.point.is_feasible
            self.changes += not _is_held_alike(before, self.point)
        return False

    def _enter(self, last: np.ndarray, point: Point) -> None:
        """Move to a point, but stop short of any bound where the loss falls steeply inward."""
        outward = np.nan_to_num(point.slope * point.held, nan=np.inf, posinf=np.inf)
        if (barred := (point.held != 0) & np.isposinf(outward)).any():
            x = np.where(barred, last + _TO_BOUNDARY * (point.x - last), point.x)
            point = replace(point, x=x, held=np.where(barred, 0, point.held))
        self.point = point

    def _step(self) -> bool:
        """Take a step, and return whether it was too short to matter."""
        point, active = self.point, self.point.active
        changes = np.zeros(len(active))
        if not self._may_keep_system():
            self.system = point.system()
        move, changes[active] = self.system.step(
            point.slope[point.free], point.rows[active], point.terms[point.free]
        )
        move = point.spread(move)
        is_short = self._is_short(move)
        if (abs(move) > point.reach).any() and (share := _share_to_first_limit(point, move)) < 1:
            move, changes = share * move, 0 * changes
        self.moves.append(move)
        self._enter(point.x, replace(point.moved(move), multipliers=point.multipliers + changes))
        new = self.point.broken & ~active & point.nlp.is_general
        if new.any():
            self.point = self.point.holding(active | new, self.point.held)
        forces = point.forces(changes)
        is_balanced = (forces <= _SAME_FORCES * point.terms)[point.free].all()
        is_same = _is_held_alike(point, self.point)
        return bool(is_short and is_same and (is_balanced or len(self.moves) > 1))

    def _may_keep_system(self) -> bool:
        """After one tiny step, a large factor is still good enough to confirm it."""
        is_second = len(self.moves) == 1 and not self.changes and len(self.point.x) > _LARGE
        return is_second and bool((abs(self.moves[0]) <= _SHORTEST_PROBE * self.point.reach).all())

    def _is_short(self, move: np.ndarray) -> bool:
        """Within the tolerance; or no shorter than the last, against it, and lost in rounding."""
        point, sizes = self.point, abs(move) / self.point.reach
        if (abs(move) <= self.tol * (abs(point.x) + _NEAR_ZERO * point.floor)).all():
            return True
        if len(self.moves) < 2:
            return False
        last = self.moves[-1] / point.reach
        turns = (move / point.reach) @ last <= 0 and sizes.max() > abs(last).max() / 2
        is_level = abs(point.slope[point.free] @ move[point.free]) <= point.rounding
        is_late = len(self.moves) >= _STEPS - 2
        is_acceptable = sizes.max() <= _ACCEPTABLE
        return bool(
            ((turns or is_late) and is_acceptable) or (turns and is_level and sizes.max() < 1)
        )

    def _release(self, before: Point) -> bool:
        """Let go of the rows and bounds that pull the wrong way. Returns whether there were any."""
        point = self.point
        vars(point).setdefault("hessian", before.hessian)  # it only sizes the rounding
        rows, bounds = point.firm()
        is_slack = point.rows < -point.margins
        wrong = (
            point.active & ~point.nlp.is_equality & ((rows & (point.multipliers < 0)) | is_slack)
        )
        pulled = bounds & (point.slope * point.held > 0)
        if wrong.any() or pulled.any():
            self.point = point.holding(point.active & ~wrong, np.where(pulled, 0, point.held))
        return self.point is not point

    @property
    def has_drifted(self) -> bool:
        """Whether the last steps all led outward and downhill, and hardly slowed."""
        if len(self.moves) < _DRIFT:
            return False
        moves, point = np.array(self.moves[-_DRIFT:]), self.point
        lead = moves[:, np.argmax(abs(moves.sum(axis=0)) / point.reach)]
        is_steady = abs(lead.sum()) >= abs(lead).sum() * 0.99 and abs(lead[-1]) > abs(lead[0]) / 4
        is_far = (abs(moves.sum(axis=0)) > _SHORTEST_PROBE * point.reach).any()
        earlier = point.nlp.loss(point.x - moves.sum(axis=0))[0]
        return bool(is_steady and is_far and point.loss <= earlier + point.rounding)


def _is_held_alike(first: Point, second: Point) -> bool:
    return np.array_equal(first.active, second.active) and np.array_equal(first.held, second.held)


def _share_to_first_limit(point: Point, move: np.ndarray) -> float:
    """How much of a move just crosses the first bound, or linearised row, that is in its way."""
    nlp, rates = point.nlp, point.jacobian.times(move)
    rows = nlp.is_general & ~point.active & (rates > 0)
    room = np.where(move > 0, nlp.upper - point.x, point.x - nlp.lower)[move != 0]
    shares = np.append(
        (2 * point.margins - point.rows)[rows] / rates[rows], room / abs(move[move != 0])
    )
    return max(float(shares.min(initial=1.0)), 0.0) * (1 + _ACCEPTABLE) + 1e-30


def _second_order(newton: _Newton) -> Verdict:
    """Rows and bounds that hold nothing are let go, as the loss may fall away from them."""
    point, system = newton.point, newton.system
    rows, bounds = point.firm()
    loose = point
    if (rows != point.active).any() or (bounds != (point.held != 0)).any():
        loose = point.holding(rows, point.held * bounds)
        system = loose.system() if loose.is_finite else system
        loose = loose if loose.is_finite else point
    directions, is_flat = system.doubtful()
    directions = loose.spread(directions)
    probed = list(_probed(directions))
    if len(newton.moves) > _QUICK:  # as at an inflection, which it nears from above
        probed.append(np.sum(newton.moves[-_QUICK:], axis=0))
    if point.nlp.has_kinks:  # on a ridge the slope is given as 0
        noise = np.random.default_rng(0).standard_normal((_MIXTURES, len(point.x)))
        probed += list(noise * point.reach * loose.free)
    for direction in probed:
        if (lower := _lowest_along(loose, direction)) is not None:
            return Verdict(SADDLE, point, escape=lower)
    if not is_flat.all() and loose is point:
        return Verdict(SADDLE, point)
    if loose is not point:  # the directions that no constraint stands in the way of
        directions, is_flat = newton.system.doubtful()
        directions = point.spread(directions)
    return _minimum(point, directions[is_flat])


def _minimum(point: Point, flat: np.ndarray) -> Verdict:
    if not len(flat):
        return Verdict(MINIMUM, point)
    sizes = abs(flat) / point.reach
    named = (sizes > _INVOLVED * sizes.max(axis=1, keepdims=True)).any(axis=0)
    return Verdict(DEGENERATE, point, named)


def _probed(directions: np.ndarray) -> Iterator[np.ndarray]:
    """The weakest directions, and mixtures of all, as x*y*z falls along none alone."""
    yield from directions[:_MOST_PROBED]
    if len(directions) > 1:
        unit = directions / abs(directions).max(axis=1, keepdims=True)
        yield from np.random.default_rng(0).standard_normal((_MIXTURES, len(unit))) @ unit


def _lowest_along(point: Point, direction: np.ndarray) -> np.ndarray | None:
    """The lowest of some feasible points on either side, if that is lower than this one."""
    if not (np.isfinite(direction).all() and direction.any()):
        return None
    shortest = _SHORTEST_PROBE / (abs(direction) / point.reach).max()
    longest = 1 / (abs(direction) / (abs(point.x) + 1)).max()
    rungs = min(_MOST_RUNGS, 1 + int(np.log10(longest / shortest)))
    lowest, level = None, point.loss - point.rounding
    for sign in (1, -1):
        for length in np.geomspace(shortest, longest, rungs):
            probe = point.moved(sign * length * direction).restored()
            if probe is None or not probe.loss <= point.loss + probe.rounding:
                break
            if probe.loss + probe.rounding < level:
                lowest, level = probe.x, probe.loss
    return lowest
