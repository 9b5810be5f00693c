"""The claimed derivatives at the very point that the user gave, where rounding is no excuse.

The truth is taken just beside the point, so it is a limit where the formula as typed is 0/0. What
differs from side to side, as at a kink, is not judged.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from symgd.checking.accuracy import Probe, floats
from symgd.checking.sampling import Sample
from symgd.checking.subject import MOST_DENSE
from symgd.runtime.precise import Precise, context

_TOLERANCE = 1e-6
_MOST_ENTRIES = 4
_BESIDE, _NEARER, _STEP = 1e-30, 1e-40, 1e-60  # each relative to the entry that it moves
_DIGITS, _MORE_DIGITS = 400, 450
_JOLT, _JOLT_AT_ZERO = 1e-12, 1e-15  # an error that so small a move of the inputs explains is fair
_SETTLED, _VANISHING = 1e-9, 1e-14  # the sides agree, relatively or on a limit of 0
_ROUNDED_ZERO, _NEGLIGIBLE = 1e-12, 1e-290


class _Jet:
    """The value and the derivatives along a few directions, end to end."""

    def __init__(self, probe: Probe) -> None:
        self.probe, self.subject, size = probe, probe.subject, probe.point.size
        self.unit = np.where(probe.point, np.abs(probe.point), 1)
        names = self.subject.entry_names(probe.sample)
        entries = probe.entries()[:_MOST_ENTRIES] if size <= MOST_DENSE else []
        self.directions = {names[k]: np.eye(1, size, k)[0] for k in entries}
        if len(entries) < size:
            self.directions["a random direction"] = probe.direction
        has_hessian = self.subject.formula.is_scalar and not self.subject.written
        self.pairs = list(combinations_with_replacement(self.directions, 2)) * has_hessian

    def claims(self) -> Iterator[tuple[int, str, float]]:
        """The order, the name and the claimed number of each entry."""
        probe, along = self.probe, self.directions
        of = [f" of output {k}" * (len(probe.weights) > 1) for k in range(len(probe.weights))]
        for output, value in zip(of, self.subject.value(probe.sample), strict=True):
            yield 0, f"the value{output}", value
        for name, direction in along.items():
            for output, row in zip(of, probe.jacobian, strict=True):
                yield 1, f"the derivative{output} in {name}", _dot(row, direction)
        products = {a: self._hessian_times(along[a]) for a in along if self.pairs}
        for a, b in self.pairs:
            name = a if a == b else f"{a} and {b}"
            yield 2, f"the second derivative in {name}", _dot(products[a], along[b])

    def _hessian_times(self, direction: Any) -> Any:
        if direction.size > MOST_DENSE:
            return self.subject.hvp(self.probe.sample, direction)
        return _dot(
            self.subject.compiled.hessian(*self.subject.arguments(self.probe.sample)), direction
        )

    def true(self, sample: Sample, offset: Any, digits: int = _DIGITS) -> Any:
        """The same entries by central differences, at a relative offset from a sample."""
        mp, along = context(digits), self.directions
        centre = self.subject.point(sample).astype(object) + mp.one * (self.unit * offset)
        steps = {name: mp.mpf(_STEP) * self.unit[v != 0].min() for name, v in along.items()}

        def sides(*names: str) -> list[Any]:
            move = sum(steps[name] * along[name].astype(object) for name in names)
            moved = (self.subject.moved(sample, centre + side * move) for side in (1, -1))
            return [Precise(point, digits).flat(self.probe.outputs) for point in moved]

        value = Precise(self.subject.moved(sample, centre), digits).flat(self.probe.outputs)
        ends = {name: sides(name) for name in along}
        bends = {name: sum(ends[name]) - 2 * value for name in along}
        first = [(ends[name][0] - ends[name][1]) / (2 * steps[name]) for name in along]
        second = [
            (bends[a] if a == b else (sum(sides(a, b)) - 2 * value - bends[a] - bends[b]) / 2)
            / (steps[a] * steps[b])
            for a, b in self.pairs
        ]
        return floats(np.hstack([value, *first, *second]))

    def around(self, side: Any) -> Any:
        """The entries on each side that lies in the domain: first far, and then nearer."""
        sample = self.probe.sample
        found: list[Any] = []
        mixed = [side * (-1) ** np.arange(side.size), np.abs(side)] * (side.size > 1)
        for offset in (sign * way for way in (side, *mixed) for sign in (1, -1)):
            if np.isfinite((far := self.true(sample, _BESIDE * offset))[0]):
                nearer = [] if found else [self.true(sample, _NEARER * offset, _MORE_DIGITS)]
                found += [far, *nearer]
        return np.array(found)

    def jolted(self, side: Any) -> Any:
        """The entries after the inputs have moved by some roundings. Whole data stays."""
        sample, rng = dict(self.probe.sample), self.probe.rng
        for name in self.subject.formula.data:
            noise = _JOLT * rng.standard_normal(np.shape(sample[name]))
            sample[name] = sample[name] * np.where(sample[name] % 1, 1 + noise, 1)
        return self.true(sample, side * np.where(self.probe.point, _JOLT, _JOLT_AT_ZERO))


def fault_at(probe: Probe) -> str:
    """What is wrong at the probe's own point, or nothing."""
    if probe.is_rough or not np.isfinite(probe.point).all():
        return ""
    jet, rng = _Jet(probe), probe.rng
    orders, names, claimed = map(np.array, zip(*jet.claims(), strict=True))
    side = rng.uniform(0.5, 1, probe.point.size) * rng.choice([-1, 1], probe.point.size)
    if np.allclose(claimed, jet.true(probe.sample, _BESIDE * side), _TOLERANCE, _NEGLIGIBLE):
        return ""
    if not len(around := jet.around(side)):
        return ""
    true, spread = around[1], np.ptp(around, axis=0)
    is_zero = np.abs(true) <= spread
    settled = spread <= _SETTLED * np.abs(true) + _VANISHING * is_zero
    # A formula may state another value at the point than around it.
    stated = floats(probe.true(digits=_DIGITS))
    settled[orders == 0] &= np.isnan(stated) | np.isclose(
        stated, true[orders == 0], atol=_VANISHING
    )
    judged = settled & (orders <= orders[~settled].min(initial=2))
    moves = np.fmax.reduce([spread, *(abs(jet.jolted(sign * side) - true) for sign in (1, -1))])
    rounded_zero = is_zero * _ROUNDED_ZERO * (1 + np.abs(true[settled]).max(initial=0))
    slack = _TOLERANCE * np.abs(true) + 10 * moves + rounded_zero + _NEGLIGIBLE
    wrong = np.flatnonzero(judged & ~(np.abs(claimed - true) <= slack))[:4]
    true = np.where(is_zero, 0, true)
    faults = "; ".join(f"{names[k]} is {claimed[k]:.10g}, not {true[k]:.10g}" for k in wrong)
    return faults and f"{faults}, at the given point {probe.where()}"


def _dot(array: Any, direction: Any) -> Any:
    """A product that leaves out the entries it does not need, which may be NaN."""
    return array[..., direction != 0] @ direction[direction != 0]
