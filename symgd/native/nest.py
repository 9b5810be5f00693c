"""The loops of one nest, with its running sums held in registers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from symgd.graph.build import ROW, extent
from symgd.graph.node import Node
from symgd.loops.form import Nest, Output, Write
from symgd.native.ir import Value, integer, lane_numbers, real
from symgd.native.plan import Plan
from symgd.native.values import ROWS_IN_BLOCK, Lanes, Point, Values, combine

NEUTRAL = {"sum": 0.0, "product": 1.0, "maximum": -math.inf}


@dataclass
class _Accumulator:
    """The registers that gather one write at one point of the outer loops.

    They are keyed by (place in the tile of a summed axis, register within the vector).
    """

    point: Point
    reset_at: int
    registers: dict[tuple[int, int], Value] = field(default_factory=dict)


def level_of(write: Write, plan: Plan) -> int:
    """How many loops must be entered before the place of a write is known."""
    return max((k + 1 for k, axis in enumerate(plan.order) if axis in write.kept), default=0)


def overwrites(write: Write, nest: Nest, plan: Plan) -> bool:
    """Whether each place is written once, so that its buffer needs no clearing."""
    if isinstance(write.target, Output) or ROW in nest.axes - write.kept:
        return False
    return write.kept.issuperset(plan.order[: level_of(write, plan)])


class NestWriter:
    """Writes the body of a nest's function, for vector registers of `lanes` doubles."""

    def __init__(self, nest: Nest, plan: Plan, values: Values, lanes: int) -> None:
        self.nest, self.plan, self.values, self.code = nest, plan, values, values.code
        self.lanes = lanes if plan.vector is not None else 1
        self.accumulators: dict[Write, dict[tuple[int, ...], _Accumulator]] = {}
        self.levels = {write: level_of(write, plan) for write in nest.writes}
        values.computed_here = nest.stored

    def write(self) -> None:
        """Write all the loops."""
        if self.plan.order:
            targets = [self.values.memory.of_target(write.target) for write in self.nest.writes]
            for location in [*map(self.values.memory.of, self._reads()), *targets]:
                self.values.base(location.base)
        self._level(0, [Point()])

    def _reads(self) -> list[Node]:
        return [node for node in self.plan.reads if node.op != "matrix"]

    def _level(self, level: int, points: list[Point]) -> None:
        """All that happens inside the first `level` loops, for one tile of points."""
        if level == len(self.plan.order):
            for write in self.nest.writes:
                for point in points:
                    self._do(write, point)
            return
        self._read_ahead(points)
        opened = [write for write in self.nest.writes if self.levels[write] == level]
        for write in opened:
            self.code.do("")
            reset_at = len(self.code.lines) - 1
            self.accumulators[write] = {
                self._tile_of(write, point): _Accumulator(point, reset_at) for point in points
            }
        axis = self.plan.order[level]
        for inner in self._loops(axis, points):
            self._level(level + 1, inner)
        for write in opened:
            self._flush(write, list(self.accumulators.pop(write).values()))

    def _read_ahead(self, points: list[Point]) -> None:
        """Load now what the inner loops do not vary: LLVM cannot know that no store touches it."""
        for point in points:
            for node in self._reads():
                if node.axes.issubset(point.indices):
                    self.values.real(node, point)

    def _loops(self, axis: Node, points: list[Point]) -> Iterator[list[Point]]:
        """Open the loops over one axis, one for each step size, and yield the points in each."""
        code, is_vector = self.code, axis is self.plan.vector
        length = ROWS_IN_BLOCK if axis is ROW else self.values.whole(extent(axis), points[0])
        steps = self._vector_steps() if is_vector else self.plan.tiles.get(axis, (1,))
        start = integer(0)
        for step in steps:
            left_over = code.binary("srem", code.binary("sub", length, start), integer(step))
            stop = code.binary("sub", length, left_over)
            with code.loop(start, stop, integer(step)) as index, self.values.scope():
                if is_vector:
                    yield [_moved(point, axis, index, 0, Lanes(axis, step)) for point in points]
                else:
                    tile = [code.binary("add nsw", index, integer(k)) for k in range(step)]
                    yield [_moved(p, axis, at, k) for p in points for k, at in enumerate(tile)]
            start = stop
        if is_vector:
            with code.loop(start, length, integer(self.lanes)) as index, self.values.scope():
                yield [
                    _moved(p, axis, index, 0, self._partial(axis, index, length)) for p in points
                ]

    def _vector_steps(self) -> tuple[int, ...]:
        """The widths that run without a mask. A large body is written once, masked."""
        if not self.plan.is_small:
            return ()
        return (self.lanes * self.plan.registers,)

    def _partial(self, axis: Node, index: Value, length: Value) -> Lanes:
        count = self.code.intrinsic(
            "smin", self.code.binary("sub", length, index), integer(self.lanes)
        )
        mask = self.code.binary("icmp slt", lane_numbers(range(self.lanes)), count)
        return Lanes(axis, self.lanes, mask, count)

    def _tile_of(self, write: Write, point: Point) -> tuple[int, ...]:
        return tuple(point.in_tile[axis] for axis in self.plan.order[: self.levels[write]])

    def _do(self, write: Write, point: Point) -> None:
        if write in self.accumulators:
            self._accumulate(write, point)
            return
        value, vector = self.values.real(write.value, point), self.plan.vector
        assert vector is None or vector in write.kept
        self._put(write, value, point)

    def _put(self, write: Write, value: Value, point: Point) -> None:
        op = "store" if overwrites(write, self.nest, self.plan) else write.op
        self.values.write(self.values.memory.of_target(write.target), value, point, op)

    def _accumulate(self, write: Write, point: Point) -> None:
        code, accumulator = self.code, self.accumulators[write][self._tile_of(write, point)]
        split = sum(point.in_tile[axis] for axis in self.plan.order[self.levels[write] :])
        # Many sums at once would not fit the registers, so each then makes do with one.
        apart = self.plan.vector in write.kept or len(self.nest.writes) == 1
        operands = [code.widen(value, point.lanes.width) for value in self._terms(write, point)]
        for number in range(point.lanes.width // self.lanes):
            register = self._register(write, accumulator, (split, number if apart else 0))
            total = code.load(register, "double", self.lanes)
            pieces = [self._piece(operand, number) for operand in operands]
            if len(pieces) == 2:
                code.store(code.intrinsic("fmuladd", *pieces, total), register)
            else:
                code.store(combine(code, write.op, total, pieces[0]), register)

    def _terms(self, write: Write, point: Point) -> list[Value]:
        """The value to fold in, or the two factors of it, with the unused lanes made neutral."""
        values, node, vector = self.values, write.value, self.plan.vector
        mask = point.lanes.mask if vector not in write.kept else None
        fused = write.op == "sum" and node.op == "mul" and not values.is_read(node)
        zeroed = fused and all(values.is_read(arg) and vector in arg.axes for arg in node.args)
        if fused and (mask is None or zeroed):
            return [values.real(arg, point) for arg in node.args]
        value = values.real(node, point)
        return [value if mask is None else self.code.select(mask, value, real(NEUTRAL[write.op]))]

    def _piece(self, value: Value, number: int) -> Value:
        if value.width == self.lanes:
            return value
        return self.code.shuffle(
            value, value, range(number * self.lanes, (number + 1) * self.lanes)
        )

    def _register(self, write: Write, accumulator: _Accumulator, key: tuple[int, int]) -> Value:
        if key not in accumulator.registers:
            register = accumulator.registers[key] = self.code.variable("double", self.lanes)
            neutral = self.code.widen(real(NEUTRAL[write.op]), self.lanes)
            self.code.lines[accumulator.reset_at] += f"store {neutral}, {register}\n"
        return accumulator.registers[key]

    def _flush(self, write: Write, accumulators: list[_Accumulator]) -> None:
        """Write out what the inner loops gathered."""
        fold = partial(combine, self.code, write.op)
        for accumulator in accumulators:
            columns: dict[int, list[Value]] = {}
            for (_, number), register in accumulator.registers.items():
                columns.setdefault(number, []).append(
                    self.code.load(register, "double", self.lanes)
                )
            totals = [reduce(fold, column) for column in columns.values()]
            if self.plan.vector not in write.kept:
                self._put(write, self._across(write.op, reduce(fold, totals)), accumulator.point)
            else:
                self._put(write, self._joined(totals), accumulator.point)

    def _across(self, op: str, value: Value) -> Value:
        """Reduce over the lanes, by halves."""
        code = self.code
        while value.width > 2:
            half = value.width // 2
            lower = code.shuffle(value, value, range(half))
            value = combine(code, op, lower, code.shuffle(value, value, range(half, 2 * half)))
        if value.width == 1:
            return value
        return combine(
            code, op, *(code.emit(f"extractelement {value}, i32 {k}", "double") for k in (0, 1))
        )

    def _joined(self, pieces: list[Value]) -> Value:
        """Registers laid end to end as one vector."""
        joined = pieces[0]
        for piece in pieces[1:]:
            padded = self.code.shuffle(piece, piece, [k % piece.width for k in range(joined.width)])
            joined = self.code.shuffle(joined, padded, range(joined.width + piece.width))
        return joined


def _moved(
    point: Point, axis: Node, index: Value, in_tile: int, lanes: Lanes | None = None
) -> Point:
    return replace(
        point,
        indices={**point.indices, axis: index},
        in_tile={**point.in_tile, axis: in_tile},
        lanes=lanes or point.lanes,
    )
