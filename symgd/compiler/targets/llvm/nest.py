"""The loops of one nest, with its running sums held in registers."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from symgd.compiler.graph import walk
from symgd.compiler.graph.build import FALSE, ROW
from symgd.compiler.graph.families.reductions import SUM, Reduction
from symgd.compiler.graph.node import ONE, TWO, Node
from symgd.compiler.graph.walk import topological
from symgd.compiler.loops.form import Nest, Write, capacity, offset
from symgd.compiler.loops.order import stride
from symgd.compiler.targets.llvm.ir import Value, integer, lane_numbers, real
from symgd.compiler.targets.llvm.prefetch import Cursor, requests_per_point
from symgd.compiler.targets.llvm.tiles import Tiles
from symgd.compiler.targets.llvm.values import ROWS_IN_BLOCK, Lanes, Point, Values


@dataclass
class _Accumulator:
    """The registers that gather one write at one point of the outer loops.

    They are keyed by (place in the tile of a summed axis, register within the vector).
    """

    point: Point
    reset_at: int
    registers: dict[tuple[int, int], Value] = field(default_factory=dict)


class NestWriter:
    """Writes the body of a nest's function, for vector registers of `lanes` doubles."""

    def __init__(
        self, nest: Nest, tiles: Tiles, values: Values, lanes: int, prefetches: bool
    ) -> None:
        self.nest, self.tiles, self.values, self.code = nest, tiles, values, values.code
        self.lanes = lanes if nest.vector is not None else 1
        self.accumulators: dict[Write, dict[tuple[int, ...], _Accumulator]] = {}
        self.levels = {write: nest.depth(write) for write in nest.writes}
        self.reads = nest.reads
        self.cursor = Cursor(self.code, requests_per_point(tiles, lanes)) if prefetches else None

    def write(self, point: Point) -> None:
        """Write all the loops, inside any that stand at a point."""
        if self.nest.order:
            self.read_sizes_and_addresses()
        self._level(0, [point])
        if self.cursor:
            self.cursor.put_back()

    def read_sizes_and_addresses(self) -> None:
        """Load what no loop changes."""
        entries = [*self.reads, *(write.place for write in self.nest.writes)]
        locations = list(map(self.values.memory.of, entries))
        for location in locations:
            self.values.base(location.base)
        lengths = map(capacity, self.nest.order)
        for node in topological([*(at.offset for at in locations), *lengths]):
            if node.op == "size":
                self.values.whole(node, Point())

    def _level(self, level: int, points: list[Point]) -> None:
        """All that happens inside the first `level` loops, for one tile of points."""
        if level == len(self.nest.order):
            if self.cursor:
                self.cursor.advance(len(points) * points[0].lanes.width)
            self._body(points)
            return
        self._read_ahead(points)
        opened = [write for write in self.nest.writes if self.levels[write] == level]
        for write in opened:
            self.code.do("")
            reset_at = len(self.code.lines) - 1
            self.accumulators[write] = {
                self._tile_of(write, point): _Accumulator(point, reset_at) for point in points
            }
        axis = self.nest.order[level]
        for inner in self._loops(axis, points):
            self._level(level + 1, inner)
        for write in opened:
            self._flush(write, list(self.accumulators.pop(write).values()))

    def _body(self, points: list[Point]) -> None:
        """The writes. Where no lane meets a rare condition, they go without what that guards."""
        code, values = self.code, [write.value for write in self.nest.writes]
        rare = [node for node in topological(values) if node.op == "rarely"]
        is_tail = points[0].lanes.mask is not None and self.tiles.is_small
        if not rare or is_tail:
            self._writes(values, points)
            return
        met = (code.in_any_lane(self.values.real(c, point)) for c in rare for point in points)
        is_met = reduce(partial(code.binary, "or"), met)
        with self.values.scope(), code.only_if(is_met):
            self._writes(values, points)
        with self.values.scope(), code.only_if(code.binary("xor", is_met, Value("true", "i1"))):
            self._writes(walk.replace(values, dict.fromkeys(rare, FALSE)), points)

    def _writes(self, values: list[Node], points: list[Point]) -> None:
        for write, value in zip(self.nest.writes, values, strict=True):
            for point in points:
                self._do(write, value, point)

    def _read_ahead(self, points: list[Point]) -> None:
        """Load now what the inner loops do not vary: LLVM cannot know that no store touches it."""
        for point in points:
            for node in self.reads:
                if node.axes.issubset(point.indices):
                    self.values.real(node, point)

    def _loops(self, axis: Node, points: list[Point]) -> Iterator[list[Point]]:
        """Open the loops over one axis, one for each step size, and yield the points in each."""
        code, is_vector = self.code, axis is self.nest.vector
        first, end = self.nest.span(axis)
        length = ROWS_IN_BLOCK if axis is ROW else self.values.whole(end, points[0])
        steps = self.tiles.steps.get(axis, (1,))
        steps = tuple(step * self.lanes for step in steps) if is_vector else steps
        start, left = self.values.whole(first, points[0]), math.inf
        for step in steps:
            left_over = code.binary("srem", code.binary("sub", length, start), integer(step))
            stop = code.binary("sub", length, left_over)
            with self._run_of(start, stop, step, once=left <= 2 * step) as index:
                if is_vector:
                    yield [_moved(point, axis, index, 0, Lanes(axis, step)) for point in points]
                else:
                    tile = [code.binary("add nsw", index, integer(k)) for k in range(step)]
                    yield [_moved(p, axis, at, k) for p in points for k, at in enumerate(tile)]
            start, left = stop, step
        if is_vector:
            with self._run_of(start, length, self.lanes, once=left <= self.lanes) as index:
                lanes = self._partial(axis, index, length)
                yield [_moved(point, axis, index, 0, lanes) for point in points]

    @contextmanager
    def _run_of(self, start: Value, stop: Value, step: int, once: bool) -> Iterator[Value]:
        """A loop; or a plain branch, for a remainder that one step covers."""
        with self.values.scope():
            if once:
                with self.code.only_if(self.code.binary("icmp slt", start, stop)):
                    yield start
            else:
                with self.code.loop(start, stop, integer(step)) as index:
                    yield index

    def _partial(self, axis: Node, index: Value, length: Value) -> Lanes:
        count = self.code.intrinsic(
            "smin", self.code.binary("sub", length, index), integer(self.lanes)
        )
        mask = self.code.binary("icmp slt", lane_numbers(range(self.lanes)), count)
        return Lanes(axis, self.lanes, mask, count)

    def _tile_of(self, write: Write, point: Point) -> tuple[int, ...]:
        return tuple(point.in_tile[axis] for axis in self.nest.order[: self.levels[write]])

    def _do(self, write: Write, node: Node, point: Point) -> None:
        if write in self.accumulators:
            self._accumulate(write, node, point)
            return
        value, vector = self.values.real(node, point), self.nest.vector
        assert vector is None or vector in write.place.axes
        self._put(write, value, point)

    def _put(self, write: Write, value: Value, point: Point) -> None:
        fold = None if write.fresh else write.fold
        self.values.write(self.values.memory.of(write.place), value, point, fold)

    def _accumulate(self, write: Write, node: Node, point: Point) -> None:
        code, accumulator = self.code, self.accumulators[write][self._tile_of(write, point)]
        split = sum(point.in_tile[axis] for axis in self.nest.order[self.levels[write] :])
        # Many sums at once would not fit the registers, so each then makes do with one.
        apart = self.nest.vector in write.place.axes or len(self.nest.writes) == 1
        operands = [code.widen(term, point.lanes.width) for term in self._terms(write, node, point)]
        for number in range(point.lanes.width // self.lanes):
            register = self._register(write, accumulator, (split, number if apart else 0))
            total = code.load(register, "double", self.lanes)
            pieces = [self._piece(operand, number) for operand in operands]
            if len(pieces) == 2:
                code.store(code.intrinsic("fmuladd", *pieces, total), register)
            else:
                code.store(self.values.combine(_fold(write), total, pieces[0]), register)

    def _terms(self, write: Write, node: Node, point: Point) -> list[Value]:
        """The value to fold in, or the two factors of it, with the unused lanes made neutral."""
        values, vector = self.values, self.nest.vector
        mask = point.lanes.mask if vector not in write.place.axes else None
        is_square = node.op == "pow" and node.args[1] is TWO
        fused = write.fold is SUM and (node.op == "mul" or is_square)
        factors = node.args[:1] * 2 if is_square else node.args
        zeroed = fused and all(arg.op == "load" and vector in arg.axes for arg in factors)
        if fused and (mask is None or zeroed):
            return [values.real(arg, point) for arg in factors]
        value = values.real(node, point)
        return [
            value if mask is None else self.code.select(mask, value, real(_fold(write).neutral))
        ]

    def _piece(self, value: Value, number: int) -> Value:
        if value.width == self.lanes:
            return value
        return self.code.shuffle(
            value, value, range(number * self.lanes, (number + 1) * self.lanes)
        )

    def _register(self, write: Write, accumulator: _Accumulator, key: tuple[int, int]) -> Value:
        if key not in accumulator.registers:
            register = accumulator.registers[key] = self.code.variable("double", self.lanes)
            neutral = self.code.widen(real(_fold(write).neutral), self.lanes)
            self.code.lines[accumulator.reset_at] += f"store {neutral}, {register}\n"
        return accumulator.registers[key]

    def _flush(self, write: Write, accumulators: list[_Accumulator]) -> None:
        """Write out what the inner loops gathered."""
        fold = partial(self.values.combine, _fold(write))
        totals = [self._totals(write, accumulator) for accumulator in accumulators]
        points = [accumulator.point for accumulator in accumulators]
        if self.nest.vector in write.place.axes:
            for point, registers in zip(points, totals, strict=True):
                self._put(write, self.code.joined(registers), point)
            return
        sums = [reduce(fold, registers) for registers in totals]
        if self.lanes > 1 and (tiled := self._tiled_by_four(write, points)):
            apart = len(points) // 4  # as the outer axes of a tile vary the slowest
            for k in range(apart):
                first = replace(points[k], lanes=Lanes(tiled, 4))
                self._put(write, self._across_four(_fold(write), sums[k::apart]), first)
            return
        for point, total in zip(points, sums, strict=True):
            self._put(write, self._across(_fold(write), total), point)

    def _tiled_by_four(self, write: Write, points: list[Point]) -> Node | None:
        """An axis along which a tile's sums can be finished, and stored, four at a time."""
        for axis in self.nest.order[: self.levels[write]]:
            places = [point.in_tile[axis] for point in points]
            is_run = len(points) == 4 or stride(offset(write.place), axis) is ONE
            if is_run and places == sorted([0, 1, 2, 3] * (len(points) // 4)):
                return axis
        return None

    def _totals(self, write: Write, accumulator: _Accumulator) -> list[Value]:
        """One value for each register of the vector, with the parts of a split sum folded."""
        columns: dict[int, list[Value]] = {}
        for (_, number), register in accumulator.registers.items():
            columns.setdefault(number, []).append(self.code.load(register, "double", self.lanes))
        return [
            reduce(partial(self.values.combine, _fold(write)), parts) for parts in columns.values()
        ]

    def _across_four(self, fold: Reduction, values: list[Value]) -> Value:
        """Reduce four vectors into the lanes of one, with a third of the shuffles."""

        def merged(a: Value, b: Value, first: list[int], second: list[int]) -> Value:
            return self.values.combine(
                fold, *(self.code.shuffle(a, b, at) for at in (first, second))
            )

        a, b, c, d = (self._halved(fold, value, 4) for value in values)
        pairs = (merged(*pair, [0, 4, 2, 6], [1, 5, 3, 7]) for pair in ((a, b), (c, d)))
        return merged(next(pairs), next(pairs), [0, 1, 6, 7], [2, 3, 4, 5])

    def _halved(self, fold: Reduction, value: Value, width: int) -> Value:
        while value.width > width:
            half = value.width // 2
            lower = self.code.shuffle(value, value, range(half))
            value = self.values.combine(
                fold, lower, self.code.shuffle(value, value, range(half, 2 * half))
            )
        return value

    def _across(self, fold: Reduction, value: Value) -> Value:
        """Reduce over the lanes, by halves."""
        code, value = self.code, self._halved(fold, value, 2)
        if value.width == 1:
            return value
        return self.values.combine(
            fold, *(code.emit(f"extractelement {value}, i32 {k}", "double") for k in (0, 1))
        )


def _fold(write: Write) -> Reduction:
    assert write.fold, "a plain write has a place of its own at every point"
    return write.fold


def _moved(
    point: Point, axis: Node, index: Value, in_tile: int, lanes: Lanes | None = None
) -> Point:
    return replace(
        point,
        indices={**point.indices, axis: index},
        in_tile={**point.in_tile, axis: in_tile},
        lanes=lanes or point.lanes,
    )
