"""Find where one side of a profile rises to a given height.

The height is the root of the rise in the deviance, which is nearly linear in the distance from the
estimate (Bates and Watts, Nonlinear Regression Analysis, section 6.1). So the distance is
interpolated as a function of the height, within a bracket that bisection keeps shrinking.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

CLOSE = 1e-4  # a miss of the height, from which one more interpolation is good to 1e-6 or better
_GROWTH, _FAST_GROWTH = 3.0, 10.0  # of the distance in one step: near the estimate, and far off
_NEAR, _FARTHEST = 10.0, 1e9  # distances, in first steps
# A factor of distance, and the rise over it, that mean no end; and those that do so at an overflow.
_FLAT, _LEVEL = (1e3, 1e-7), (2.0, 1e-3)
# Of the distance: a bracket that holds the edge of what is possible, and one that holds a jump.
_EDGE_WIDTH, _JUMP_WIDTH = 1e-7, 1e-13
_STALE = 8  # a point outside is tried again once a start is this many times nearer than its own
_MOST_POINTS, _MOST_FAILURES = 300, 10


class Point(NamedTuple):
    """A refit. One that is not `settled` at a minimum only bounds the profile from above."""

    distance: float
    height: float
    x: np.ndarray
    settled: bool = True


# Takes a distance, a guess at the point there, and the farthest point that is inside.
Refit = Callable[[float, np.ndarray, Point], Point]


def crossing(refit: Refit, origin: Point, tangent: Point, target: float, room: float) -> float:
    """The distance of the end; NaN if the refits failed there.

    `tangent` is the point where the height is foreseen to be 1, and a bound lies `room` away.
    """
    inside, seen, first = [origin], [origin], tangent.distance * target
    outside, leap, distance = None, 0.0, min(first, room)
    while len(seen) < _MOST_POINTS and _failures(seen, target) < _MOST_FAILURES:
        low = inside[-1]
        # Only points inside may guide, as one outside may lie in the wrong valley.
        point = refit(distance, guess(distance, low, inside[-2] if inside[1:] else tangent), low)
        is_gaining = abs(point.height - target) < abs(seen[-1].height - target) / 2
        seen.append(point)
        estimate = _interpolated(seen, tangent, target)
        if abs(point.height - target) <= CLOSE and is_gaining:
            close = abs(estimate - distance) <= abs(distance - seen[-2].distance)
            return min(estimate if close else distance, room) if point.settled else math.nan
        if point.height < target:
            inside.append(low := point)
            outside = None if outside and outside.distance <= distance else outside
        elif not point.settled and low.distance > _NEAR * first and _is_flat(inside, *_LEVEL):
            return room  # far out on a level profile, only overflow stands in the way
        else:
            outside, leap = point, distance - low.distance
        if outside is None:
            if distance >= room or distance > _FARTHEST * first or _is_flat(inside, *_FLAT):
                return room
            most = distance * (_GROWTH if distance < _NEAR * first else _FAST_GROWTH)
            distance = min(estimate if is_gaining and distance < estimate < most else most, room)
        elif is_gaining and low.distance < estimate < outside.distance:
            distance = estimate
        elif (width := outside.distance - low.distance) < leap / _STALE:
            distance = outside.distance  # from so far off, it may have found the wrong valley
        elif math.isinf(outside.height) and width < _EDGE_WIDTH * max(distance, first):
            return low.distance
        elif width < _JUMP_WIDTH * max(distance, first):
            return low.distance if outside.settled and low.settled else math.nan
        elif math.isinf(outside.height) and low is origin:
            distance = _EDGE_WIDTH * first / 2  # the estimate itself is often on the edge
        else:
            distance = low.distance + width / 2
    return math.nan


def guess(distance: float, near: Point, other: Point) -> np.ndarray:
    """The point at a distance, on the line through two."""
    gap = other.distance - near.distance
    return near.x + ((distance - near.distance) / gap if gap else 0) * (other.x - near.x)


def _failures(seen: list[Point], target: float) -> int:
    return sum(not point.settled and target <= point.height < math.inf for point in seen)


def _interpolated(seen: list[Point], tangent: Point, target: float) -> float:
    """The distance at the target, by Newton's polynomial through the last few points."""
    points = seen[-3:]
    heights, table = [p.height for p in points], [p.distance for p in points]
    is_hermite = len(seen) <= 3  # the estimate counts twice, as the slope there is known
    if is_hermite:
        heights.insert(0, 0.0)
        table.insert(0, 0.0)
    for order in range(1, len(table)):
        for k in range(len(table) - 1, order - 1, -1):
            if is_hermite and k == order == 1:
                table[k] = tangent.distance
            elif gap := heights[k] - heights[k - order]:
                table[k] = (table[k] - table[k - 1]) / gap
            else:
                return math.nan
    value = 0.0
    for height, coefficient in zip(heights[::-1], table[::-1], strict=True):
        value = value * (target - height) + coefficient
    return value


def _is_flat(inside: list[Point], span: float, rise: float) -> bool:
    """Whether the profile has stopped rising, over the last such factor of distance."""
    last = inside[-1]
    earlier = [point for point in inside[1:] if point.distance * span <= last.distance]
    return bool(earlier) and abs(last.height**2 - earlier[-1].height ** 2) < rise
