"""Where the parameters may go, and where they start."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from symgd.compiler.graph.build import in_order
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.indices import reads_data
from symgd.compiler.graph.node import Array, Node
from symgd.errors import SymgdError
from symgd.fitting.labels import apart, entry_names, positions_of
from symgd.fitting.options import Options
from symgd.runtime.data import points
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.points import Shapes
from symgd.runtime.data.sizes import Sizes, shapes_at
from symgd.runtime.problem import Problem
from symgd.solvers.methods import check_count


@dataclass(frozen=True)
class Start:
    """A start as the user gave it: flat, or by name and maybe in part, or random."""

    named: dict[str, np.ndarray]
    flat: np.ndarray | None = None
    random: bool = False
    entries: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, start: Any, params: tuple[Array, ...], stacks: bool = False) -> "Start":
        """Check a start's form. With `stacks`, values may have a leading axis of problems."""
        if isinstance(start, str) and start != "random":
            raise SymgdError(f"start must be an array, a mapping or 'random', not {start!r}.")
        if start is None or isinstance(start, str):
            return cls({}, random=start is not None)
        start = points.by_label(start, (param.name for param in params))
        if isinstance(start, Mapping):
            whole, entries = apart(start, params)
            return cls(points.named_point(whole, params, "start", stacks), entries=entries)
        flat = points.as_floats("start", start).copy()
        return cls({}, flat if stacks and flat.ndim == 2 else flat.reshape(-1))

    def sizes(self, problem: Problem, options: Options) -> Sizes:
        """Sizes, from the data and from any shapes that the start or the fixed values have."""
        start, params = self, problem.formula.params
        if start.flat is None and not start.named and is_listing(options.starts):
            start = Start.read(options.starts[0], params)
        named = points.named_point(apart(options.fixed, params)[0], params, "fixed") | start.named
        length = None if start.flat is None else len(start.flat)
        return problem.sizes(points.shapes_of(named), length)

    def defaults(self, shapes: Shapes) -> list[str]:
        """The parameters that take the default start."""
        given = self.flat is not None or self.random
        return [] if given else [name for name in shapes if name not in self.named]

    def stacked(self, params: tuple[Array, ...]) -> dict[str, np.ndarray]:
        """The values that differ by problem."""
        if self.flat is not None:
            return {"all parameters": self.flat} if self.flat.ndim == 2 else {}
        ranks = {param.name: len(param.shape) for param in params}
        return {name: value for name, value in self.named.items() if value.ndim > ranks[name]}

    def of_problem(self, params: tuple[Array, ...], number: int) -> "Start":
        """One problem's start."""
        own = {name: value[number] for name, value in self.stacked(params).items()}
        flat = self.flat if self.flat is None or self.flat.ndim == 1 else self.flat[number]
        return replace(self, named=self.named | own, flat=flat)


class Space:
    """Bounds on the flat parameters. A fixed one has equal bounds, and so has one `cancelled`."""

    def __init__(self, dataset: Dataset, sizes: Sizes, options: Options) -> None:
        self.params = params = dataset.formula.params
        self.shapes = shapes = shapes_at(params, sizes)
        self.dataset, self.spans = dataset, points.spans(shapes)
        self.size = sum(math.prod(shape) for shape in shapes.values())
        self.lower, self.upper = np.full(self.size, -np.inf), np.full(self.size, np.inf)
        self.cancelled = np.zeros(self.size, bool)
        self._bound(*apart(options.bounds, params))
        for span in (self.spans[param.name] for param in params if param.sign):
            self.lower[span] = np.maximum(self.lower[span], 0)
        for entry, pair in dataset.formula.demands.bounds.items():
            self._narrow(entry, pair, sizes)
        self.require(self.lower <= self.upper, "has bounds that leave it no value")
        if options.fixed:
            self._fix(*apart(options.fixed, params))

    def _narrow(self, entry: Node, pair: tuple[float, float], sizes: Sizes) -> None:
        """Bound what a density takes bare."""
        flat = self.positions(entry, sizes)
        self.lower[flat] = np.maximum(self.lower[flat], pair[0])
        self.upper[flat] = np.minimum(self.upper[flat], pair[1])

    def positions(self, entry: Node, sizes: Sizes) -> np.ndarray:
        """Where a load of a parameter may read. An index from the data may pick any entry."""
        name, run = entry.attr.name, Interpreter(sizes)
        axes = in_order(entry.axes)
        at = tuple(
            slice(None) if reads_data(index) else np.asarray(run.aligned(index, axes), int)
            for index in entry.args
        )
        held = np.zeros(self.shapes[name], bool)
        held[at] = True
        return np.asarray(self.spans[name].start + np.flatnonzero(held))

    def _fix(self, whole: dict[Any, Any], entries: dict[str, Any]) -> None:
        fixed = points.named_point(whole, self.params, "fixed")
        values = points.fill(np.full(self.size, np.nan), fixed, self.shapes)
        self.put(values, entries, "fixed")
        outside = (values < self.lower) | (values > self.upper) | np.isinf(values)
        self.require(~outside, "is fixed outside its bounds")
        held = ~np.isnan(values)
        self.lower[held] = self.upper[held] = values[held]

    def _bound(self, whole: dict[Any, Any], entries: dict[str, Any]) -> None:
        for name, pair in (points.by_parameter(whole, self.params, "bounds") | entries).items():
            if not hasattr(pair, "__len__") or len(pair) != 2:
                raise SymgdError(
                    f"The bounds of {name!r} must be (lower, upper), with None for no bound."
                )
            for side, bound, none in zip(
                (self.lower, self.upper), pair, (-np.inf, np.inf), strict=True
            ):
                values = points.as_floats(f"a bound of {name}", none if bound is None else bound)
                if name in entries:
                    self.put(side, {name: values}, "bounds")
                else:
                    points.fill(side, {name: values}, self.shapes)

    def holding(self, entries: np.ndarray | int, x: np.ndarray) -> "Space":
        """This space, with some entries fixed where x has them."""
        held = copy.copy(self)
        held.lower, held.upper = self.lower.copy(), self.upper.copy()
        held.lower[entries] = held.upper[entries] = x[entries]
        return held

    def put(self, x: np.ndarray, entries: Mapping[str, Any], what: str) -> None:
        """Write values into a flat point, by the names that a summary prints."""
        positions = positions_of(entries, self.names, what) if entries else []
        for position, (name, value) in zip(positions, entries.items(), strict=True):
            if (number := points.as_floats(name, value)).ndim:
                raise SymgdError(
                    f"{what} must give {name!r} one number, not the shape {number.shape}."
                )
            x[position] = number

    def clip(self, x: np.ndarray) -> np.ndarray:
        """The nearest points within the bounds."""
        return np.asarray(np.minimum(np.maximum(x, self.lower), self.upper))

    @property
    def fixed(self) -> np.ndarray:
        """The entries that cannot move."""
        return np.asarray(self.lower == self.upper)

    def inside(self, x: np.ndarray) -> np.ndarray:
        """The entries that are on no bound."""
        return np.asarray((self.lower < x) & (x < self.upper))

    @cached_property
    def names(self) -> list[str]:
        """A name for each flat entry."""
        return entry_names(self.shapes, self.dataset)

    def require(self, holds: np.ndarray, failure: str) -> None:
        """Refuse, naming the first entry at which a condition fails."""
        if not holds.all():
            position = int(np.argmin(holds))
            bounds = f"from {self.lower[position]:g} to {self.upper[position]:g}"
            raise SymgdError(
                f"{self.names[position]!r} {failure} ({bounds}). Change one or the other."
            )

    def inner_zeros(self) -> np.ndarray:
        """Zeros, but inside any bound that 0 is on or beyond, as a loss is often singular there."""
        lower, upper = self.lower, self.upper
        if lower.max(initial=-1) < 0 < upper.min(initial=1):
            return np.zeros(self.size)
        with np.errstate(invalid="ignore"):
            half = (upper - lower) / 2
            above = lower + np.where(np.isfinite(half), half, np.maximum(abs(lower), 1))
            below = upper - np.where(np.isfinite(half), half, np.maximum(abs(upper), 1))
        return np.where(lower >= 0, above, np.where(upper <= 0, below, 0.0))

    def point(self, start: Start, rng: Callable[[], np.random.Generator]) -> np.ndarray:
        """A start as a flat point, with fixed values put in; refused if out of bounds."""
        x = self.inner_zeros() if start.flat is None else start.flat.copy()
        x = self.scattered(x, self.natural_scale(), rng()) if start.random else x
        self.put(points.fill(x, start.named, self.shapes), start.entries, "start")
        x = np.where(self.fixed, self.lower, x)
        self.require(np.isfinite(x), "has a start that is not finite; its bounds are")
        x = self.clip(x) if self.dataset.constraints else x  # whose start need not be feasible
        self.require((self.lower <= x) & (x <= self.upper), "starts outside its bounds")
        return x

    def natural_scale(self) -> np.ndarray:
        """Small enough that a sum over an array's entries stays near 1."""
        spread = {
            n: np.array(math.sqrt(len(s) / max(sum(s), 1)) if s else 1.0)
            for n, s in self.shapes.items()
        }
        return points.fill(np.empty(self.size), spread, self.shapes)

    def scattered(self, x: np.ndarray, spread: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random point near x: uniform between two bounds, and reflected off a single one."""
        lower, upper = self.lower, self.upper
        moved = x + spread * rng.standard_normal(self.size)
        with np.errstate(invalid="ignore"):
            moved = np.where(
                moved < lower, 2 * lower - moved, np.where(moved > upper, 2 * upper - moved, moved)
            )
            between = lower + (upper - lower) * rng.random(self.size)
        return np.where(np.isfinite(between), between, moved)

    def further_starts(
        self, x: np.ndarray, starts: Any, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """The points that `starts` lists; or x and random ones about it, from near to far."""
        if is_listing(starts):
            for start in (Start.read(start, self.params) for start in starts):
                if start.flat is not None and len(start.flat) != self.size:
                    raise SymgdError(
                        f"Each of the starts needs {self.size} entries, not {len(start.flat)}."
                    )
                yield self.point(start, lambda: rng)
            return
        check_count("starts", starts)
        yield x
        spread = np.where(x == 0, self.natural_scale(), abs(x))
        for number in range(1, int(starts)):
            yield self.scattered(x, spread * (1, 3, 0.3, 10)[number % 4], rng)


def is_listing(starts: Any) -> bool:
    """Whether `starts` lists the starts themselves, and is not their count."""
    return hasattr(starts, "__len__") and not isinstance(starts, str | Mapping) and len(starts) > 0


def break_symmetry(
    space: Space, x: np.ndarray, gradient: np.ndarray, defaults: list[str], rng: np.random.Generator
) -> np.ndarray:
    """Scatter the parameters that their default start would trap.

    An array with no gradient at all is a hidden layer or a factor, whose entries would stay equal
    for ever. A scalar with none is trapped only if nothing else can move first.
    """
    stuck = not gradient[space.lower < space.upper].any()
    moved = space.scattered(x, space.natural_scale(), rng)
    x = x.copy()
    for name in defaults:
        span = space.spans[name]
        if (stuck or span.stop - span.start > 1) and not gradient[span].any():
            x[span] = moved[span]
    return x
