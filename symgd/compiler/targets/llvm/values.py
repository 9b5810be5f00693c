"""The value of a node at one point of a nest: arithmetic, index arithmetic and memory access."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from symgd.compiler.graph.build import ROW_COUNT, call, load
from symgd.compiler.graph.families.reductions import Reduction
from symgd.compiler.graph.node import ONE, TWO, Array, Node, is_integer
from symgd.compiler.graph.walk import topological
from symgd.compiler.loops.expand import expand
from symgd.compiler.loops.form import BLOCK, FIRST_ROW, ROWS_BEFORE, Buffer, Constants
from symgd.compiler.loops.order import stride
from symgd.compiler.targets.llvm.elementwise import NATIVE, Elementwise, constant
from symgd.compiler.targets.llvm.externals import Externals
from symgd.compiler.targets.llvm.ir import Value, Writer, integer, lane_numbers, real, suffix
from symgd.compiler.targets.llvm.memory import Location, Memory

_FOLDED = load(Array("#total")), load(Array("#term"))
POINTERS = ("frame", "x", "v", "out", "scalars", "buffers", "ahead")
COUNTS = {BLOCK: "block", FIRST_ROW: "first", ROW_COUNT: "rows", ROWS_BEFORE: "before"}
ROWS_IN_BLOCK = Value("%count")


@dataclass(frozen=True)
class Lanes:
    """The axis that is spread over a vector. `mask` and `count` mark a partly filled one."""

    axis: Node | None = None
    width: int = 1
    mask: Value | None = None
    count: Value | None = None


@dataclass(frozen=True)
class Point:
    """Where the loops stand: each axis's index, or its first lane's, and its place in its tile."""

    indices: Mapping[Node, Value] = field(default_factory=dict)
    in_tile: Mapping[Node, int] = field(default_factory=dict)
    lanes: Lanes = Lanes()

    def first_lane(self) -> "Point":
        """The same point, as scalars."""
        return Point(self.indices, self.in_tile)


class Values:
    """Writes the instructions for nodes, each once for each point that it varies over."""

    def __init__(
        self, code: Writer, memory: Memory, externals: Externals, inline: bool = False
    ) -> None:
        self.code, self.memory = code, memory
        self.operations = Elementwise(code, externals, inline)
        self._known: dict[Any, Value] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed inside a loop is forgotten after it."""
        outside, self._known = self._known, dict(self._known)
        yield
        self._known = outside

    @staticmethod
    def _key(node: Node, point: Point) -> Any:
        if not node.axes:
            return node
        width = point.lanes.width if point.lanes.axis in node.axes else 1
        return node, width, *(point.indices[axis].name for axis in node.axes)

    def real(self, root: Node, point: Point) -> Value:
        """A number or a condition."""
        known = self._known

        def is_leaf(node: Node) -> bool:
            return node.op == "load" or self._key(node, point) in known

        for node in topological([root], is_leaf):
            key = self._key(node, point)
            if key not in known:
                known[key] = self._compute(node, point)
        return known[self._key(root, point)]

    def _compute(self, node: Node, point: Point) -> Value:
        code = self.code
        if node.op == "load":
            value = self.read(self.memory.of(node), point)
            if node.type == "truth":
                return code.binary("fcmp une", value, real(0))
            return value if value.element == "double" else code.cast("sitofp", value, "double")
        if node.op in ("axis", "size"):
            return code.cast("sitofp", self.whole(node, point), "double")
        if not node.args:
            return constant(node)
        return self.operations.apply(node, [self._known[self._key(a, point)] for a in node.args])

    def whole(self, node: Node, point: Point) -> Value:
        """An index or a length."""
        key = "whole", self._key(node, point)
        if key not in self._known:
            self._known[key] = self._compute_whole(node, point)
        return self._known[key]

    def _compute_whole(self, node: Node, point: Point) -> Value:
        code = self.code
        if is_integer(node):
            return integer(int(node.attr))
        if node.op == "size":
            slots = self.memory.signature.slots
            return Value(f"%{COUNTS[node]}") if node in COUNTS else self._frame(slots[node.attr])
        if node is point.lanes.axis:
            return code.binary("add", point.indices[node], lane_numbers(range(point.lanes.width)))
        if node.op == "axis":
            return point.indices[node]
        if node.op == "load" and node.type == "integer":
            value = self.read(self.memory.of(node), point)
            return value if value.element == "i64" else code.cast("sext", value, "i64")
        exact = all(arg.op != "const" or is_integer(arg) for arg in node.args)
        if node.op in ("add", "mul") and exact:
            return code.binary(f"{node.op} nsw", *(self.whole(arg, point) for arg in node.args))
        if node.op in ("min", "max"):
            return code.intrinsic(f"s{node.op}", *(self.whole(arg, point) for arg in node.args))
        if node.op == "neg":
            return code.binary("sub nsw", integer(0), self.whole(node.args[0], point))
        if node.op == "pow" and node.args[1] is TWO:
            return code.binary("mul nsw", *[self.whole(node.args[0], point)] * 2)
        return code.cast("fptosi", self.real(node, point), "i64")

    def _frame(self, slot: int, element: str = "i64") -> Value:
        return self.code.slot(Value("%frame", "ptr"), slot, element)

    def base(self, base: str | Array) -> Value:
        """The address that a location's offset counts from."""
        if isinstance(base, str):
            return Value(f"%{base}", "ptr")
        if isinstance(base, Constants):
            return self.code.module.table(base.name.replace("#", "table."), base.values)
        key = "base", base
        if key not in self._known:
            if base.by_row or isinstance(base, Buffer):
                slot = self.memory.table.setdefault(base, len(self.memory.table))
                self._known[key] = self.code.slot(Value("%buffers", "ptr"), slot, "ptr")
            else:
                self._known[key] = self._frame(self.memory.signature.slots[base.name], "ptr")
        return self._known[key]

    def address(self, location: Location, point: Point) -> Value:
        """The address of a location's first lane."""
        offset = self.whole(location.offset, point.first_lane())
        return self.code.offset(self.base(location.base), offset, location.element)

    def read(self, location: Location, point: Point) -> Value:
        """Load a location: as a scalar, a run of neighbours, or lane by lane."""
        code, lanes, element = self.code, point.lanes, location.element
        if lanes.axis is None or lanes.axis not in location.offset.axes:
            return code.load(self.address(location, point), element)
        empty = Value("zeroinitializer", element, lanes.width)
        if stride(location.offset, lanes.axis) is ONE:
            pointer, intrinsic = self.address(location, point), "load"
            if lanes.mask is None:
                return code.load(pointer, element, lanes.width)
        else:
            offsets = self.whole(location.offset, point)
            pointer, intrinsic = code.offset(self.base(location.base), offsets, element), "gather"
        mask = lanes.mask or code.widen(Value("true", "i1"), lanes.width)
        name = f"llvm.masked.{intrinsic}.{suffix(empty)}.{suffix(pointer)}"
        return code.call(name, [pointer, integer(4, "i32"), mask, empty], element, lanes.width)

    def write(
        self, location: Location, value: Value, point: Point, fold: Reduction | None = None
    ) -> None:
        """Store a value, or fold it into what is there."""
        code, lanes = self.code, point.lanes
        if value.element == "i1":
            value = code.cast("uitofp", value, "double")
        spread = lanes.axis is not None and lanes.axis in location.offset.axes
        if spread and lanes.axis and stride(location.offset, lanes.axis) is not ONE:
            self._scatter(location, code.widen(value, lanes.width), point, fold)
            return
        value = code.widen(value, lanes.width if spread else 1)
        if fold:
            value = self.combine(fold, self.read(location, point), value)
        pointer = self.address(location, point)
        if spread and lanes.mask:
            name = f"llvm.masked.store.{suffix(value)}.p0"
            code.call(name, [value, pointer, integer(4, "i32"), lanes.mask], "void")
        else:
            code.store(value, pointer)

    def _scatter(
        self, location: Location, value: Value, point: Point, fold: Reduction | None
    ) -> None:
        """One lane after another, since two may go to the same place."""
        code, base = self.code, self.base(location.base)
        values, offsets = code.spill(value), code.spill(self.whole(location.offset, point))
        with code.loop(integer(0), point.lanes.count or integer(value.width), integer(1)) as lane:
            pointer = code.offset(base, code.load(code.offset(offsets, lane), "i64"))
            entry = code.load(code.offset(values, lane), "double")
            if fold:
                entry = self.combine(fold, code.load(pointer, "double"), entry)
            code.store(entry, pointer)

    def combine(self, fold: Reduction, a: Value, b: Value) -> Value:
        """One step of a reduction."""
        (step,), done = (
            expand([call(fold.combine, *_FOLDED)], NATIVE),
            {_FOLDED[0]: a, _FOLDED[1]: b},
        )
        for node in topological([step]):
            if node not in done:
                operands = [done[arg] for arg in node.args]
                done[node] = self.operations.apply(node, operands) if operands else constant(node)
        return done[step]
