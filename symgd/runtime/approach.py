"""A result at a point where doubles give none: its value or its limit, in mpmath's arithmetic.

The point is approached along several paths. There is a limit only if all those that stay inside
the formula's domain settle on one finite number, so poles and jumps stay as they are.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from symgd.compiler.graph.build import in_order
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.operations import REAL, TRUTH
from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.graph.walk import arrays_in, dependents, topological
from symgd.compiler.loops.outputs import Result
from symgd.compiler.modes import Modes
from symgd.runtime.data.sizes import size_value
from symgd.runtime.precise import Precise, context

_DIGITS = 500  # at the nearest distance, enough for the Hessian of a 0/0 of the fifth order
_FEWER_DIGITS = 400  # to see whether rounding still shows
_DISTANCES = (1e-20, 1e-40, 1e-60)  # along the first path, which finds the limit
_SIDE_DISTANCES = (1e-20, 1e-40)  # along the others, which confirm it
_BENT_DISTANCES = (1e-8, 1e-16)  # where some entries move by a higher power of the distance
_ORDERS = (1, 2, 5)  # those powers. They find poles that no straight path meets, as of x**2/y.
_SETTLED = 1e-13  # two values that differ by less, relatively, are one
_CLOSING = 0.3  # from one distance to the next, the gap to a limit shrinks to less than this share
_STEADY = 1e3  # a fall that slows by more than this is on its way to a tiny number, not to 0


class _Near(Precise):
    """Arithmetic in which nothing passes through infinity, where mpmath would make up a value."""

    reach = context(_DIGITS).mpf("1e1000")

    def compute(self, node: Node) -> Any:
        value = super().compute(node)
        if node.type != REAL or node.op == "const":
            return value
        return np.frompyfunc(lambda x: self.mp.nan if self.mp.isinf(x) else x, 1, 1)(value)

    def result(self, result: Result) -> Any:
        """The flat result."""
        out = np.full(size_value(result.length, self.values), self.mp.zero, dtype=object)
        for output in result.outputs:
            axes = in_order(output.axes)
            places = np.ravel(self.spread(output.place.args[0], axes)).astype(np.intp)
            # A place is out of range only in a branch that is not taken, which adds 0.
            np.add.at(out, places.clip(0, len(out) - 1), np.ravel(self.spread(output.value, axes)))
        return out


class _Point:
    """One row's data and the parameters, end to end in `entries`."""

    def __init__(self, values: Mapping[str, Any], modes: Modes) -> None:
        roots = [*(output.node for output in modes.outputs), modes.weight]
        arrays = [a for a in arrays_in(roots).values() if a.type == REAL and a.name != WEIGHT]
        self.values, self.names = values, [array.name for array in arrays]
        sizes = [np.size(values[name]) for name in self.names]
        self.cuts = np.cumsum(sizes)[:-1]
        self.entries = np.hstack([[], *(np.ravel(values[name]) for name in self.names)])
        self.is_data = np.repeat([name not in modes.calculus.names for name in self.names], sizes)
        self.is_signed = np.repeat([bool(array.sign) for array in arrays], sizes)
        # The data's choice of a branch or of an index does not move with it.
        nodes, plain = topological(roots), Interpreter(values)
        choices = [node for node in nodes if node.type == TRUTH]
        choices += [index for node in nodes if node.op == "load" for index in node.args]
        moving = dependents(roots, modes.calculus.names)
        self.fixed = {node: plain(node) for node in choices if node not in moving and node.args}
        self.has_value = all(np.isfinite(plain(root)).all() for root in roots)

    def at(self, entries: Any, digits: int = _DIGITS) -> _Near:
        """The values of nodes at other entries."""
        parts = zip(self.names, np.split(entries, self.cuts), strict=False)
        moved = {name: part.reshape(np.shape(self.values[name])) for name, part in parts}
        near = _Near({**self.values, **moved}, digits)
        near.done.update(self.fixed)
        return near

    def exact(self, result: Result) -> Any:
        """The result at the point itself, where more digits would not change it."""
        return _same(*(near.result(result) for near in self._here)).astype(float)

    @functools.cached_property
    def _here(self) -> list[_Near]:
        return [self.at(self.entries, digits) for digits in (_FEWER_DIGITS, _DIGITS)]

    def movers(self) -> Iterator[Any]:
        """What to move: the data at 0 or infinity; failing that the parameters too; then all."""
        edge, last = self.is_data & ((self.entries == 0) | np.isinf(self.entries)), 0
        for moves in (edge, edge | ~self.is_data, np.ones_like(edge)):
            if moves.sum() > last:
                last = moves.sum()
                yield moves

    def paths(self, moves: Any) -> Iterator["_Path"]:
        """Ways to the point: from above and below, from mixed sides, and bent."""
        rng, is_zero = np.random.default_rng(0), moves & (self.entries == 0)
        sizes, ones = rng.uniform(0.5, 1, len(moves)) * moves, np.ones(len(moves), int)
        odd = np.cumsum(is_zero if is_zero.sum() > 1 else moves) % 2
        yield from (_Path(self, side * sizes, ones) for side in (1, -1))
        if moves.sum() > 1:
            yield _Path(self, np.where(is_zero, sizes, -sizes), ones)
            yield _Path(self, np.where(odd, sizes, -sizes), ones)
            for order, fast in itertools.product(_ORDERS[1:], (odd, 1 - odd)):
                yield _Path(self, sizes, np.where(fast, order, 1))
            for _ in range(2):
                sides = rng.choice([-1, 1], len(moves))
                yield _Path(self, sides * sizes, rng.choice(_ORDERS, len(moves)))


class _Path:
    """Each entry is off the point by its factor times a power of the distance."""

    def __init__(self, point: _Point, factors: Any, orders: Any) -> None:
        self.point, self.orders, is_zero = point, orders, point.entries == 0
        self.factors = np.where(is_zero & point.is_signed, abs(factors), factors)
        self.distances = _SIDE_DISTANCES if orders.max() == 1 else _BENT_DISTANCES
        # A time of 0 is the end of the data's range, as is the far side of a value such as
        # exp(-1/0). There the formula may blow up, as long as it does not jump.
        self.may_diverge = point.has_value or any(is_zero & point.is_data & (self.factors < 0))
        self._at: dict[float, _Near] = {}

    def along(self, result: Result, distances: Sequence[float] = ()) -> list[Any]:
        """The result at each distance."""
        for distance in (d for d in distances or self.distances if d not in self._at):
            steps = self.factors.astype(object) * context(_DIGITS).mpf(distance) ** self.orders
            self._at[distance] = self.point.at(_moved(self.point.entries.astype(object), steps))
        return [self._at[distance].result(result) for distance in distances or self.distances]

    def counts(self, value: Result) -> bool:
        """Whether the path lies inside the domain."""
        (near,) = self.along(value, self.distances[-1:])
        if np.all(near != near):
            return False
        return not (self.may_diverge and any(_diverges(*self.along(value))))


def limit_of(results: Sequence[Result], values: Mapping[str, Any], modes: Modes) -> Any:
    """The last result's value or limit, entry by entry, with NaN where there is neither.

    The first result is the formula's value. Those before the last must be finite in every entry.
    """
    point, value = _Point(values, modes), results[0]
    nothing = np.full(size_value(results[-1].length, values), np.nan)
    if np.isinf(found := point.exact(value)).all():
        return nothing
    if not np.isnan(found).any() and not np.isnan(found := point.exact(results[-1])).any():
        return found
    for moves in point.movers():
        paths = (path for path in point.paths(moves) if path.counts(value))
        if (first := next(paths, None)) is None:
            continue
        if np.isnan(_limit(value, first, [])).all():
            break
        others = list(paths)
        if all(np.isfinite(_limit(result, first, others)).all() for result in results[:-1]):
            found = _limit(results[-1], first, others)
            if not np.isnan(found).any() or not np.all(point.is_data[moves]):
                return found
    return found if len(results) == 1 else nothing


def _limit(result: Result, first: _Path, others: Sequence[_Path]) -> Any:
    found = _settled(*first.along(result, _DISTANCES))
    for path in others:
        found = _confirmed(found, *path.along(result))
    return found.astype(float)


def _entrywise(function: Any) -> Any:
    return np.frompyfunc(function, function.__code__.co_argcount, 1)


@_entrywise
def _moved(entry: float, step: Any) -> Any:
    if np.isinf(entry):
        return np.sign(entry) / abs(step) if step else entry
    return entry + entry * step if entry else step


@_entrywise
def _same(rough: Any, fine: Any) -> Any:
    return fine if abs(fine - rough) <= _SETTLED * abs(fine) else np.nan


@_entrywise
def _diverges(far: Any, near: Any) -> bool:
    return bool(abs(near) > 1 and _CLOSING * abs(near) > abs(far))


@_entrywise
def _settled(far: Any, middle: Any, near: Any) -> Any:
    """What three values, ever nearer to the point, tend to."""
    if abs(near - middle) <= _SETTLED * abs(near) and (near or not far):
        return near
    falls = abs(middle) < _CLOSING * abs(far) and abs(near * far) <= _STEADY * middle**2
    return 0.0 if falls else np.nan


@_entrywise
def _confirmed(limit: Any, far: Any, near: Any) -> Any:
    gap = abs(near - limit)
    return limit if gap <= _SETTLED * abs(limit) or gap < _CLOSING * abs(far - limit) else np.nan
