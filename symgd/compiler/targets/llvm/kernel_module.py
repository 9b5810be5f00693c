"""The LLVM module of one kernel: a function for each nest, and the entry that runs them.

The entry takes the rows in blocks that fit the first-level cache, so that however many nests read
a row, it comes from memory once.
"""

import mmap
from collections.abc import Iterator, Sequence
from functools import partial

from symgd.compiler.graph.build import ROW, add_all, mul_all
from symgd.compiler.graph.node import ONE, Array, Node, const
from symgd.compiler.loops.cost import visits
from symgd.compiler.loops.expand import expand
from symgd.compiler.loops.form import (
    BLOCK,
    Fill,
    Loops,
    Nest,
    Pass,
    Scan,
    Statement,
    is_ragged,
    nests_in,
)
from symgd.compiler.loops.lower import Target
from symgd.compiler.loops.signature import (
    DESCRIPTION,
    IN_PLACE,
    PROBLEM_STRIDE,
    STAGE_SLOT,
    Signature,
)
from symgd.compiler.targets.llvm import builtin, prefetch
from symgd.compiler.targets.llvm.control import write_scan, write_statements
from symgd.compiler.targets.llvm.elementwise import NATIVE
from symgd.compiler.targets.llvm.externals import Externals
from symgd.compiler.targets.llvm.ir import Module, Value, Writer, integer
from symgd.compiler.targets.llvm.memory import Memory
from symgd.compiler.targets.llvm.nest import NestWriter
from symgd.compiler.targets.llvm.processor import lanes
from symgd.compiler.targets.llvm.tiles import tiles_of, untiled
from symgd.compiler.targets.llvm.values import COUNTS, POINTERS, Point, Values

_BLOCK_DOUBLES = 2048
_MOST_ROWS = 512
_STACK_DOUBLES = 8192
_HUGE_BYTES = 1 << 24
_MOST_TILED = 8  # steps of a kernel with a scan; with more, tiles would not repay compiling them
_STEP_ARGUMENTS = ", ".join(
    [*(f"ptr %{name}" for name in POINTERS), *(f"i64 %{n}" for n in (*COUNTS.values(), "count"))]
)
_ENTRY = (
    "i32 @kernel(ptr %frame, ptr %x, ptr %v, ptr %out, i64 %start, i64 %stop, ptr %order, "
    "i64 %problem) nounwind noinline"
)


def _steps(body: Sequence[Statement]) -> Iterator[Nest | Scan]:
    """The statements that get functions of their own."""
    for statement in body:
        if isinstance(statement, Nest | Scan):
            yield statement
        elif not isinstance(statement, Fill):
            yield from _steps(statement.body)


class KernelModule:
    """Prints a kernel's loop form into `module`."""

    # LLVM's time grows faster than linearly in the length of a block, so long nests are always cut.
    target = Target(
        partial(expand, native=NATIVE), True, longest_function=0, longest_nest=300, delegates=True
    )

    def __init__(self, loops: Loops, signature: Signature, length: Node) -> None:
        self.signature, self.lanes = signature, lanes()
        self.module, self.externals = Module(), Externals()
        self.memory = Memory(signature, loops.buffers)
        self.arrays = [buffer for buffer in loops.buffers if buffer.shape]
        steps = list(dict.fromkeys(_steps(loops.body)))  # one may be run in several places
        self.is_stepwise = len(steps) > _MOST_TILED and any(
            isinstance(step, Scan) for step in steps
        )
        self.tiles = {
            n: (untiled if self.is_stepwise else tiles_of)(n) for n in nests_in(loops.body)
        }
        reads = (node.attr for nest in self.tiles for node in nest.reads)
        self.streamed = [*{array: None for array in reads if array.by_row and array.shape}][:1]
        self.names: dict[Statement, str] = {
            step: f"step{number}" for number, step in enumerate(steps)
        }
        for step in steps:
            if isinstance(step, Scan):
                self._write_scan(step)
            else:
                self._write_nest(step)
        self.columns = [array for array in self.memory.table if array.by_row]
        self.code = Writer(self.module)
        self.values = Values(self.code, self.memory, self.externals)
        self._write_entry(loops.body)
        builtin.write_entry(self.module)

    def _write_nest(self, nest: Nest) -> None:
        code, tiles, name = Writer(self.module), self.tiles[nest], self.names[nest]
        values = Values(code, self.memory, self.externals, tiles.is_small)
        prefetches = bool(self.streamed) and ROW in nest.order
        NestWriter(nest, tiles, values, self.lanes, prefetches).write(Point())
        code.do("ret void")
        code.finish(name, f"internal void @{name}({_STEP_ARGUMENTS}) nounwind noinline")

    def _write_scan(self, scan: Scan) -> None:
        code, name = Writer(self.module), self.names[scan]
        write_scan(scan, Values(code, self.memory, self.externals, True), self.lanes)
        code.do("ret void")
        arguments = _STEP_ARGUMENTS.replace("%scalars", "%shared")
        code.finish(name, f"internal void @{name}({arguments}) nounwind noinline")

    def _whole(self, node: Node) -> Value:
        return self.values.whole(node, Point())

    def _write_entry(self, body: Sequence[Statement]) -> None:
        code = self.code
        slots = len(self.memory.table.keys() | self.arrays)  # only a routine may use some arrays
        code.prologue.append(f"%buffers = alloca ptr, i64 {slots + 1}")
        code.prologue.append("%ahead = alloca i64, i64 2")
        code.do("%rows = sub i64 %stop, %start")
        code.do(f"%block = add {self._block_length()}, 0")
        heap, self.staging = self._allocate()
        self._run(body, Value("%start"), integer(0))
        with code.only_if(code.binary("icmp ne", heap, Value("null", "ptr"))):
            code.call("free", [heap], "void")
        code.do("ret i32 0")
        code.finish("kernel", _ENTRY)

    def _run(self, body: Sequence[Statement], first: Value, count: Value) -> None:
        """Write statements, for the block of `count` rows from `first`."""
        pointers = ", ".join(f"ptr %{name}" for name in POINTERS)
        before = self.code.binary("sub", first, Value("%start"))

        def call(step: Statement) -> None:
            if isinstance(step, Pass):
                self._pass(step)
            else:
                counts = f"i64 %block, {first}, i64 %rows, {before}, {count}"
                self.code.do(f"call void @{self.names[step]}({pointers}, {counts})")

        write_statements(body, self.values, call)

    def _pass(self, over: Pass) -> None:
        code, start, stop, block = self.code, Value("%start"), Value("%stop"), Value("%block")
        stride = self._prefetch_stride(over.body)
        with code.loop(start, stop, block) as first, self.values.scope():
            count = code.intrinsic("smin", code.binary("sub", stop, first), block)
            if over.backwards:  # the block's mirror image
                end = code.binary("sub", stop, code.binary("sub", first, start))
                first = code.binary("sub", end, count)
            for column in self.columns:
                self._point_at_block(column, first, count, self.staging[column])
            self._aim_at_next_block(stride)
            self._run(over.body, first, count)

    def _block_length(self) -> Value:
        """Whole vectors of rows. A matrix product or many steps need more, to repay their start."""
        code = self.code
        shapes = [array.shape for array in self.arrays if BLOCK in array.shape]
        shapes += [column.shape for column in self.columns]
        per_row = add_all([ONE, *(mul_all(n for n in shape if n is not BLOCK) for shape in shapes)])
        needs_more = self.is_stepwise or any(
            ROW in nest.order and len(nest.order) > 2 and not any(map(is_ragged, nest.order))
            for nest in self.tiles
        )
        unit = integer(4 * self.lanes)
        fitting = code.binary("sdiv", integer(_BLOCK_DOUBLES), self._whole(per_row))
        rows = code.intrinsic("smin", fitting, integer(_MOST_ROWS))
        rows = code.intrinsic("smax", rows, integer(64) if needs_more else unit)
        return code.binary("sub", rows, code.binary("srem", rows, unit))

    def _prefetch_stride(self, body: Sequence[Statement]) -> Value:
        """The bytes from one request to the next, such that a block's requests cover a block."""
        requests = add_all(
            const(prefetch.requests_per_point(self.tiles[nest], self.lanes)) * points
            for nest, points in visits(body)
        )
        row_bytes = add_all(8 * mul_all(column.shape) for column in self.streamed)
        stride = self.code.cast(
            "fptosi", self.values.real(row_bytes / (requests + 1e-9) + 1, Point()), "i64"
        )
        return self.code.intrinsic("smin", stride, integer(prefetch.LINE_BYTES))

    def _aim_at_next_block(self, stride: Value) -> None:
        for column in self.streamed:
            block = self.values.base(column)
            prefetch.aim(
                self.code,
                self.code.offset(block, self._whole(BLOCK * mul_all(column.shape))),
                stride,
            )

    def _allocate(self) -> tuple[Value, dict[Array, Value]]:
        """Lay all buffers out in one piece of memory: the stack if they fit, else the heap."""
        code = self.code
        runs = [(const(len(self.memory.variables)), 1)]
        runs += [(length, len(arrays)) for length, arrays in self.memory.alike.items()]
        runs += [(BLOCK * mul_all(column.shape), 1) for column in self.columns]
        starts, steps = [integer(0)], []
        for length, count in runs:
            padded = code.binary("add", self._whole(length), integer(7))
            steps.append(code.binary("and", padded, integer(-8)))
            starts.append(
                code.binary("add", starts[-1], code.binary("mul", steps[-1], integer(count)))
            )
        heap, base = self._reserve(starts.pop())
        places = [code.offset(base, start) for start in starts]
        code.do(f"%scalars = getelementptr i8, {places[0]}, i64 0")
        for arrays, place, step in zip(
            self.memory.alike.values(), places[1:], steps[1:], strict=False
        ):
            slots = code.offset(Value("%buffers", "ptr"), integer(self.memory.table[arrays[0]]))
            with code.loop(integer(0), integer(len(arrays)), integer(1)) as k:
                code.store(code.offset(place, code.binary("mul", step, k)), code.offset(slots, k))
        return heap, dict(zip(self.columns, places[1 + len(self.memory.alike) :], strict=True))

    def _reserve(self, doubles: Value) -> tuple[Value, Value]:
        code = self.code
        code.prologue.append(f"%stack = alloca double, i64 {_STACK_DOUBLES}, align 64")
        heap, base = code.spill(Value("null", "ptr")), code.spill(Value("%stack", "ptr"))
        with code.only_if(code.binary("icmp sgt", doubles, integer(_STACK_DOUBLES))):
            count = code.binary("add", code.binary("mul", doubles, integer(8)), integer(64))
            block = code.call("malloc", [count], "ptr")
            with code.only_if(code.binary("icmp eq", block, Value("null", "ptr")), rarely=True):
                code.do("ret i32 1")
                code.label(code.fresh("unreached"))
            code.store(block, heap)
            if hasattr(mmap, "MADV_HUGEPAGE"):
                self._ask_for_huge_pages(block, count)
            slack = code.binary("sub", integer(0), code.cast("ptrtoint", block, "i64"))
            code.store(code.offset(block, code.binary("and", slack, integer(63)), "i8"), base)
        return code.load(heap, "ptr"), code.load(base, "ptr")

    def _ask_for_huge_pages(self, block: Value, count: Value) -> None:
        """A large block is new to the process, and small pages take longer than filling it."""
        code = self.code
        with code.only_if(code.binary("icmp sgt", count, integer(_HUGE_BYTES))):
            page = code.binary("and", code.cast("ptrtoint", block, "i64"), integer(-mmap.PAGESIZE))
            code.call("madvise", [page, count, integer(mmap.MADV_HUGEPAGE, "i32")], "i32")

    def _set_address(self, array: Array, address: Value) -> None:
        slot = integer(self.memory.table.setdefault(array, len(self.memory.table)))
        self.code.store(address, self.code.offset(Value("%buffers", "ptr"), slot))

    def _point_at_block(self, column: Array, first: Value, count: Value, staging: Value) -> None:
        """Read a column in place if it is plain float64; otherwise have this block copied out."""
        code, frame, slot = self.code, Value("%frame", "ptr"), self.signature.slots[column.name]
        null, order, problem = Value("null", "ptr"), Value("%order", "ptr"), Value("%problem")
        in_place = code.slot(frame, slot + IN_PLACE, "ptr")
        shift = code.binary("mul", problem, code.slot(frame, slot + PROBLEM_STRIDE))
        skipped = code.binary("mul", first, self._whole(mul_all(column.shape)))
        self._set_address(column, code.offset(code.offset(in_place, shift, "i8"), skipped))
        staged = code.binary(
            "or", code.binary("icmp eq", in_place, null), code.binary("icmp ne", order, null)
        )
        with code.only_if(staged):
            description = code.slot(frame, slot + DESCRIPTION, "ptr")
            arguments = ", ".join(map(str, (description, problem, first, count, order, staging)))
            code.do(f"call void {code.slot(frame, STAGE_SLOT, 'ptr').name}({arguments})")
            self._set_address(column, staging)
