"""The value of a node at one point of a nest: arithmetic, index arithmetic and memory access."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from symgd.compiler.graph.build import CONDITIONS, ROW_COUNT
from symgd.compiler.graph.node import ONE, TWO, Array, Node, is_integer
from symgd.compiler.graph.walk import topological
from symgd.compiler.loops.form import BLOCK, FIRST_ROW, MATRIX_READS
from symgd.compiler.targets.llvm.elementwise import Elementwise, constant
from symgd.compiler.targets.llvm.externals import Externals
from symgd.compiler.targets.llvm.ir import Value, Writer, integer, lane_numbers, real, suffix
from symgd.compiler.targets.llvm.memory import Location, Memory, stride

POINTERS = ("frame", "x", "v", "out", "scalars", "buffers", "ahead")
COUNTS = {BLOCK: "block", FIRST_ROW: "first", ROW_COUNT: "rows"}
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
    """Writes the instructions for nodes, each once for each point that it varies over.

    Parameters
    ----------
    table : for each buffer and each column's block, its slot in the table of addresses.
    """

    def __init__(
        self,
        code: Writer,
        memory: Memory,
        table: dict[Node | Array, int],
        externals: Externals,
        inline: bool = False,
    ) -> None:
        self.code, self.memory, self.table = code, memory, table
        self.operations = Elementwise(code, externals, inline)
        self.computed_here: set[Node] = set()
        self.reads_buffers = True  # the entry works on sizes before any buffer exists
        self._known: dict[Any, Value] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed inside a loop is forgotten after it."""
        outside, self._known = self._known, dict(self._known)
        yield
        self._known = outside

    def is_read(self, node: Node) -> bool:
        """Whether the node comes from memory."""
        buffered = self.memory.holds(node) and node not in self.computed_here
        return (buffered and self.reads_buffers) or node.op == "load" or node.op in MATRIX_READS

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
            return self.is_read(node) or self._key(node, point) in known

        for node in topological([root], is_leaf):
            key = self._key(node, point)
            if key not in known:
                known[key] = self._compute(node, point)
        return known[self._key(root, point)]

    def _compute(self, node: Node, point: Point) -> Value:
        code = self.code
        if self.is_read(node):
            value = self.read(self.memory.of(node), point)
            if node.op in CONDITIONS:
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
        if node.op == "load" and node.attr.int32:
            return code.cast("sext", self.read(self.memory.of(node), point), "i64")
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

    def base(self, base: str | Array | Node) -> Value:
        """The address that a location's offset counts from."""
        if isinstance(base, str):
            return Value(f"%{base}", "ptr")
        key = "base", base
        if key not in self._known:
            if isinstance(base, Array) and not base.by_row:
                self._known[key] = self._frame(self.memory.signature.slots[base.name], "ptr")
            else:
                slot = self.table.setdefault(base, len(self.table))
                self._known[key] = self.code.slot(Value("%buffers", "ptr"), slot, "ptr")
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

    def write(self, location: Location, value: Value, point: Point, op: str = "store") -> None:
        """Store a value, or fold it into what is there by "sum", "product" or "maximum"."""
        code, lanes = self.code, point.lanes
        if value.element == "i1":
            value = code.cast("uitofp", value, "double")
        spread = lanes.axis is not None and lanes.axis in location.offset.axes
        if spread and lanes.axis and stride(location.offset, lanes.axis) is not ONE:
            self._scatter(location, code.widen(value, lanes.width), point, op)
            return
        value = code.widen(value, lanes.width if spread else 1)
        if op != "store":
            value = combine(code, op, self.read(location, point), value)
        pointer = self.address(location, point)
        if spread and lanes.mask:
            name = f"llvm.masked.store.{suffix(value)}.p0"
            code.call(name, [value, pointer, integer(4, "i32"), lanes.mask], "void")
        else:
            code.store(value, pointer)

    def _scatter(self, location: Location, value: Value, point: Point, op: str) -> None:
        """One lane after another, since two may go to the same place."""
        code, base = self.code, self.base(location.base)
        values, offsets = code.spill(value), code.spill(self.whole(location.offset, point))
        with code.loop(integer(0), point.lanes.count or integer(value.width), integer(1)) as lane:
            pointer = code.offset(base, code.load(code.offset(offsets, lane), "i64"))
            entry = code.load(code.offset(values, lane), "double")
            if op != "store":
                entry = combine(code, op, code.load(pointer, "double"), entry)
            code.store(entry, pointer)


def combine(code: Writer, op: str, a: Value, b: Value) -> Value:
    """One step of a reduction. A maximum keeps NaN."""
    if op == "maximum":
        keep = code.binary("or", code.binary("fcmp ogt", a, b), code.binary("fcmp uno", a, a))
        return code.select(keep, a, b)
    return code.binary("fadd" if op == "sum" else "fmul", a, b)
