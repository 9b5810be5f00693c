"""Small sizes, sample data, and points inside a formula's domain."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, product
from typing import Any

import numpy as np

from symgd.compiler.graph.build import ROW_COUNT
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.indices import clip_indices, index_range, indexed_lengths
from symgd.compiler.graph.node import Array, Node
from symgd.compiler.graph.walk import topological
from symgd.compiler.read.formula import Formula
from symgd.compiler.structure import key_symbols, sees_rows
from symgd.errors import SymgdError, listing
from symgd.runtime.precise import Precise

# The value of every symbol and size, by name.
Sample = dict[str, Any]
_LONGEST_AXIS = 12
_MOST_WORK = 3_000
_TRIES = 600
_GROUPS, _ROWS = 2, 5  # where rows see each other
TAILS = (40.0, -40.0, 750.0, -750.0)


class Sampler:
    """Draws samples that keep what the user gave.

    Attributes
    ----------
    outputs : the formula's outputs, safe to evaluate in branches that are not taken.
    is_exact : whether the user gave all sizes and data, and they are used whole.
    notes : what was assumed, in words.
    """

    def __init__(self, formula: Formula, given: Sample, rng: np.random.Generator) -> None:
        self.formula, self.rng = formula, rng
        self.notes: list[str] = []
        self.outputs = formula.outputs_from(clip_indices(formula.roots))
        self.arrays = formula.arrays
        self.order = topological(formula.roots)
        self.stated = _stated_sizes(formula, given)
        self.sizes = self._fitting_sizes(self.stated)
        self.is_cut = False
        if self._work() > _MOST_WORK and max(self.stated.values(), default=0) > _LONGEST_AXIS:
            self.is_cut = True
            self.sizes = self._fitting_sizes(
                {n: v for n, v in self.stated.items() if v <= _LONGEST_AXIS}
            )
            self.notes.append("Long arrays were cut to their first entries.")
        self.indices = self._index_limits()
        self.given = {n: self._fitted(n, value) for n, value in given.items() if n in self.arrays}
        missing = [name for name in formula.data if name not in given]
        if missing:
            self.notes.append(f"Sample values stood in for {listing(missing)}.")
        self.is_exact = not missing and self.stated == self.sizes
        self.last: Sample | None = None

    def inside(self) -> Sample:
        """A sample at which the formula is finite."""
        best, fewest = self._draw(0), np.inf
        for attempt in range(_TRIES):
            sample = self._candidate(attempt, best)
            faults = self._faults(sample)
            if faults == 0:
                self.last = sample
                return sample
            if faults <= fewest:
                best, fewest = sample, faults
        raise SymgdError(
            "Found no point at which the formula is finite. Give one in data, with a value for "
            f"each of {listing(self.arrays)}."
        )

    def tails(self, samples: Sequence[Sample]) -> Iterator[Sample]:
        """Samples far out: along every parameter at once, and along one at a time."""
        params = self.formula.params
        for k, far in enumerate(TAILS):
            sample, alone = samples[k % len(samples)], params[self.rng.integers(len(params))]
            for moved in dict.fromkeys([params, (alone,)]):
                yield sample | {p.name: self._far(p, far, sample[p.name]) for p in moved}

    def _far(self, param: Array, far: float, near: Any) -> Any:
        value = far * self.rng.uniform(0.95, 1.05, np.shape(near))
        if np.ndim(near):
            value = np.where(self.rng.random(np.shape(near)) < 0.5, value, near)
        return np.abs(value) if param.sign else value

    def _candidate(self, attempt: int, best: Sample) -> Sample:
        """Fresh draws first; then small moves from a known point, or changes to the best so far."""
        if attempt < 30:
            return self._draw(attempt)
        if self.last is not None and attempt < 60:
            scale = 0.7 ** (attempt - 25)
            return self.last | {
                p.name: self._near(self.last[p.name], scale) for p in self.formula.params
            }
        fresh = self._draw(attempt)
        share = self.rng.choice([0.2, 0.5, 1])
        return {n: fresh[n] if self.rng.random() < share else best[n] for n in fresh}

    def _near(self, value: Any, scale: float) -> Any:
        return value * (1 + scale * self.rng.standard_normal(np.shape(value)))

    def _draw(self, attempt: int) -> Sample:
        sample: Sample = dict(self.sizes)
        for name, array in self.arrays.items():
            if name not in self.given:
                sample[name] = self._random(array, attempt)
            elif name in self.formula.data:
                sample[name] = self.given[name]
            else:  # a hair away from the user's point, which may lie on a kink
                hair = 1e-7 * self.rng.standard_normal(self._shape(array))
                sample[name] = (at := self.given[name]) + hair * np.where(at, at, 1)
        return sample

    def _random(self, array: Array, attempt: int) -> Any:
        shape, rng = self._shape(array), self.rng
        if array.name in self.indices:
            return rng.integers(self.indices[array.name], size=shape).astype(float)
        if array.name in key_symbols(self.formula):
            return rng.integers(_GROUPS, size=shape).astype(float)
        value = rng.uniform(0.15, 0.95, shape)
        if attempt % 3 == 0:
            value = value * 2 * rng.choice([-1, 1], shape)
        if attempt >= 3 and attempt % 3 == 2:
            value = value * 10 ** rng.uniform(-1, 1.5)
        if attempt >= 60:
            value = value * rng.choice([-1, 1, 1]) * 10 ** (rng.uniform(-1, 1) * attempt / 60)
        if len(shape) == 2 and shape[0] == shape[1] and attempt % 3 == 1:
            value = value / 2 + np.eye(shape[0])  # a positive determinant
        if attempt % 2 and self.formula.demands.requirements and array.name in self.formula.data:
            value = np.floor(np.abs(value) + 0.5)  # a density may take only counts
        return np.abs(value) if array.sign else value

    def _faults(self, sample: Sample) -> float:
        """0 if the formula is finite; else a count of its parts that are not."""
        plain = Interpreter(sample)
        if all(np.isfinite(plain(output.node)).all() for output in self.outputs):
            return 0
        values = [np.asarray(value, dtype=float) for value in plain.done.values()]
        if any(np.isinf(value).any() for value in values):  # overflow alone is no fault
            precise = Precise(sample, 30)
            if all(map(precise.mp.isfinite, precise.flat(self.outputs))):
                return 0
        return 1 + sum(np.mean(~np.isfinite(value)) for value in values if value.size)

    def _shape(self, array: Array) -> tuple[int, ...]:
        lengths = Interpreter(self.sizes)
        return tuple(int(lengths(length)) for length in array.shape)

    def _work(self) -> float:
        lengths = Interpreter(self.sizes)
        return sum(
            np.prod([lengths(a.attr[0]) for a in node.axes]) for node in self.order if node.axes
        )

    def _fitted(self, name: str, value: Any) -> Any:
        shape = self._shape(self.arrays[name])
        if self.is_cut and value.ndim == len(shape):
            value = value[tuple(map(slice, shape))]
            value = value % self.indices[name] if name in self.indices else value
        if value.shape != shape:
            raise SymgdError(
                f"{name!r} has the shape {value.shape}, but the formula needs {shape}. "
                "To check one row's loss, give one row of the data."
            )
        last = self.indices.get(name, 0) - 1
        if name in self.indices and np.any(value != np.clip(np.floor(value), 0, last)):
            raise SymgdError(
                f"{name!r} is an index, so it must hold whole numbers from 0 to {last}."
            )
        return value

    def _entries(self) -> list[tuple[Node, Node]]:
        """Each index with its length, but for those that a branch may keep in range."""
        roots = [output.node for output in self.outputs]
        pairs = [pair for node in topological(roots) for pair in indexed_lengths(node)]
        return [*pairs, *self.formula.entries]

    def _index_limits(self) -> dict[str, int]:
        """For each symbol that serves as an index, the number of values that it may take."""
        limits: dict[str, int] = {}
        lengths = Interpreter(self.sizes)
        for index, length in self._entries():
            outermost = topological([index], lambda node: node.op == "load")
            for name in (node.attr.name for node in outermost if node.op == "load"):
                limits[name] = min(limits.get(name, 2**31), int(lengths(length)))
        return limits

    def _fitting_sizes(self, stated: Mapping[str, int]) -> dict[str, int]:
        """The stated sizes, and small ones for the rest at which all shapes and indices fit."""
        lengths = [length for array in self.arrays.values() for length in array.shape]
        lengths += [a.attr[0] for node in self.order for a in node.axes]
        lengths += [length for output in self.outputs for length in output.shape]
        names = [n.attr for n in topological([*lengths, *self.formula.roots]) if n.op == "size"]
        if sees_rows(self.formula):
            stated = {ROW_COUNT.attr: _ROWS, **stated}
        free = [name for name in sorted(names) if name not in stated]
        ranges = [(b, n) for i, n in self._entries() if (b := index_range(i)) is not None]
        equal = [(a, b) for a, b in self.formula.equalities if a.op != "size" or a.attr in names]
        for chosen in _small_sizes(len(free)):
            sizes = {**dict(zip(free, chosen, strict=True)), **stated}
            at = Interpreter(sizes)
            if (
                all(at(length) >= 1 for length in set(lengths))
                and all(at(a) == at(b) for a, b in equal)
                and all(at(least) >= 0 and at(most) < at(n) for (least, most), n in ranges)
            ):
                return sizes
        raise SymgdError(
            "The shapes and indices do not fit together at the sizes that were given or tried. "
            f"Give arrays that fit, or these sizes, in data: {listing(sorted(names))}."
        )


def _small_sizes(count: int) -> Iterator[tuple[int, ...]]:
    """Unequal sizes first, as equal ones hide a missing transpose."""
    unequal = tuple((3, 4, 2, 5)[k % 4] for k in range(count))
    equal = ((size,) * count for size in (3, 4, 5, 6, 8, 12, 20, 50, 200, 1000))
    mixed = islice(product((3, 4, 2, 5, 6, 7, 8, 9, 12, 50), repeat=count), 2_000)
    return chain([unequal], equal, mixed) if count else iter([()])


def _stated_sizes(formula: Formula, given: Mapping[str, Any]) -> dict[str, int]:
    """The sizes that are given by name or by the shape of an array."""
    arrays = formula.arrays
    stated = {name: int(value) for name, value in given.items() if name not in arrays}
    for old, new in formula.equalities:
        if old.op == new.op == "size" and old.attr in stated:
            stated.setdefault(new.attr, stated.pop(old.attr))
    for name in (name for name in arrays if name in given):
        for length, actual in zip(arrays[name].shape, np.shape(given[name]), strict=False):
            if length.op == "size":
                stated.setdefault(length.attr, actual)
    return stated
