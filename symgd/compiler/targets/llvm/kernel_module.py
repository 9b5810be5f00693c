"""The LLVM module of one kernel: a function for each step, and the entry that runs them.

The entry takes the rows in blocks that fit the first-level cache, so that however many steps read
a row, it comes from memory once.
"""

from symgd.compiler.graph.build import ROW, add_all, in_order, mul_all
from symgd.compiler.graph.node import ONE, ZERO, Array, Node, const
from symgd.compiler.loops.form import BLOCK, Factorise, Nest, Schedule, Step, capacity, is_ragged
from symgd.compiler.loops.signature import (
    DESCRIPTION,
    IN_PLACE,
    PROBLEM_STRIDE,
    STAGE_SLOT,
    Signature,
)
from symgd.compiler.targets.llvm import builtin, prefetch
from symgd.compiler.targets.llvm.externals import Externals
from symgd.compiler.targets.llvm.ir import Module, Value, Writer, integer, real
from symgd.compiler.targets.llvm.memory import Memory
from symgd.compiler.targets.llvm.nest import NEUTRAL, NestWriter, overwrites
from symgd.compiler.targets.llvm.plan import plan_nest
from symgd.compiler.targets.llvm.values import COUNTS, POINTERS, ROWS_IN_BLOCK, Point, Values

_BLOCK_DOUBLES = 2048
_MOST_ROWS = 512
_STACK_DOUBLES = 8192
_STEP_ARGUMENTS = ", ".join(
    [*(f"ptr %{name}" for name in POINTERS), *(f"i64 %{n}" for n in (*COUNTS.values(), "count"))]
)
_ENTRY = (
    "i32 @kernel(ptr %frame, ptr %x, ptr %v, ptr %out, i64 %start, i64 %stop, ptr %order, "
    "i64 %problem) nounwind noinline"
)
FACTORISE = "symgd.factorise"


class KernelModule:
    """Builds the module. `cost` is about how many instructions one row takes, in the sizes."""

    def __init__(self, schedule: Schedule, signature: Signature, lanes: int) -> None:
        self.schedule, self.signature, self.lanes = schedule, signature, lanes
        self.module, self.externals, self.memory = Module(), Externals(), Memory(signature)
        self.table: dict[Node | Array, int] = {}
        self.plans = {s: plan_nest(s, self.memory) for s in schedule.steps if isinstance(s, Nest)}
        reads = (node for plan in self.plans.values() for node in plan.reads if node.op == "load")
        self.streamed = [*{n.attr: None for n in reads if n.attr.by_row and n.attr.shape}][:1]
        self.names = {step: f"step{number}" for number, step in enumerate(schedule.steps)}
        for step in schedule.steps:
            self._write_step(step)
        self.columns = [key for key in self.table if isinstance(key, Array)]
        self.code = Writer(self.module)
        self.values = self._values(self.code)
        self.values.reads_buffers = False
        self._write_entry()
        builtin.write_entry(self.module)

    def cost(self, per_row: bool) -> Node:
        """About how many instructions one row takes, or the steps outside the rows."""
        return add_all(
            plan.cost * _points_per_row(nest)
            for nest, plan in self.plans.items()
            if (ROW in nest.axes) == per_row
        )

    def _values(self, code: Writer, inline: bool = False) -> Values:
        return Values(code, self.memory, self.table, self.externals, inline)

    def _write_step(self, step: Step) -> None:
        code = Writer(self.module)
        if isinstance(step, Factorise):
            self._write_factorise(
                self._values(code), step.matrix, Point(), in_order(step.matrix.axes)
            )
        else:
            plan = self.plans[step]
            NestWriter(
                step,
                plan,
                self._values(code, plan.is_small),
                self.lanes,
                bool(self.streamed) and ROW in step.axes,
            ).write()
        code.do("ret void")
        name = self.names[step]
        code.finish(name, f"internal void @{name}({_STEP_ARGUMENTS}) nounwind noinline")

    def _write_factorise(
        self, values: Values, square: Node, point: Point, axes: tuple[Node, ...]
    ) -> None:
        if not axes:
            side = values.whole(capacity(square.attr[0]), point)
            record = values.address(self.memory.in_matrix(square, ZERO), point)
            values.code.call(FACTORISE, [record, side], "i64")
            return
        length = ROWS_IN_BLOCK if axes[0] is ROW else values.whole(axes[0].attr[0], point)
        with values.code.loop(integer(0), length, integer(1)) as index, values.scope():
            self._write_factorise(
                values, square, Point({**point.indices, axes[0]: index}), axes[1:]
            )

    def _whole(self, node: Node) -> Value:
        return self.values.whole(node, Point())

    def _write_entry(self) -> None:
        code = self.code
        code.prologue.append(f"%buffers = alloca ptr, i64 {len(self.table) + 1}")
        code.prologue.append("%ahead = alloca i64, i64 2")
        code.do("%rows = sub i64 %stop, %start")
        code.do(f"%block = add {self._block_length()}, 0")
        heap, staging = self._allocate()
        outside = "i64 %start, i64 %rows, i64 0"
        self._run(self.schedule.before, outside)
        for step in self.schedule.rows:
            self._clear(step, summed_over_rows=True)
        if self.schedule.rows:
            stride = self._prefetch_stride()
            with (
                code.loop(Value("%start"), Value("%stop"), Value("%block")) as first,
                self.values.scope(),
            ):
                count = code.intrinsic(
                    "smin", code.binary("sub", Value("%stop"), first), Value("%block")
                )
                for column in self.columns:
                    self._point_at_block(column, first, count, staging[column])
                self._aim_at_next_block(stride)
                self._run(self.schedule.rows, f"{first}, i64 %rows, {count}")
        self._run(self.schedule.after, outside)
        with code.only_if(code.binary("icmp ne", heap, Value("null", "ptr"))):
            code.call("free", [heap], "void")
        code.do("ret i32 0")
        code.finish("kernel", _ENTRY)

    def _block_length(self) -> Value:
        """Whole vectors of rows. A matrix product needs more, to repay writing its results."""
        code = self.code
        buffers = (
            self.memory.length(node, ONE) for node in self.memory.buffers if ROW in node.axes
        )
        per_row = add_all([ONE, *buffers, *(mul_all(column.shape) for column in self.columns)])
        products = any(
            ROW in n.axes and len(n.axes) > 2 and not any(map(is_ragged, n.axes))
            for n in self.plans
        )
        unit = integer(4 * self.lanes)
        fitting = code.binary("sdiv", integer(_BLOCK_DOUBLES), self._whole(per_row))
        rows = code.intrinsic("smin", fitting, integer(_MOST_ROWS))
        rows = code.intrinsic("smax", rows, integer(64) if products else unit)
        return code.binary("sub", rows, code.binary("srem", rows, unit))

    def _prefetch_stride(self) -> Value:
        """The bytes from one request to the next, such that a block's requests cover a block."""
        requests = add_all(
            const(prefetch.requests_per_point(plan, self.lanes)) * _points_per_row(nest)
            for nest, plan in self.plans.items()
            if ROW in nest.axes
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
        lengths: dict[str | Node | Array, Node] = {"scalars": const(len(self.memory.scalars))}
        lengths |= {node: self.memory.length(node) for node in self.memory.buffers}
        lengths |= {column: BLOCK * mul_all(column.shape) for column in self.columns}
        starts, total = {}, integer(0)
        for key, length in lengths.items():
            starts[key] = total
            padded = code.binary(
                "and", code.binary("add", self._whole(length), integer(7)), integer(-8)
            )
            total = code.binary("add", total, padded)
        heap, base = self._reserve(total)
        places = {key: code.offset(base, start) for key, start in starts.items()}
        code.do(f"%scalars = getelementptr i8, {places['scalars']}, i64 0")
        for node in self.memory.buffers:
            self._set_address(node, places[node])
        return heap, {column: places[column] for column in self.columns}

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
            slack = code.binary("sub", integer(0), code.cast("ptrtoint", block, "i64"))
            code.store(code.offset(block, code.binary("and", slack, integer(63)), "i8"), base)
        return code.load(heap, "ptr"), code.load(base, "ptr")

    def _set_address(self, key: Node | Array, address: Value) -> None:
        slot = integer(self.table[key])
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

    def _run(self, steps: list[Step], counts: str) -> None:
        pointers = ", ".join(f"ptr %{name}" for name in POINTERS)
        for step in steps:
            self._clear(step, summed_over_rows=False)
            self.code.do(f"call void @{self.names[step]}({pointers}, i64 %block, {counts})")

    def _clear(self, step: Step, summed_over_rows: bool) -> None:
        """Fill the buffers that a step adds to: once for sums over rows, else before each run."""
        for write in step.writes if isinstance(step, Nest) else ():
            assert isinstance(step, Nest)
            target = write.target
            if not isinstance(target, Node) or overwrites(write, step, self.plans[step]):
                continue
            if (ROW in step.axes - write.kept) != summed_over_rows:
                continue
            if target in self.memory.scalars:
                self.values.write(self.memory.of(target), real(NEUTRAL[write.op]), Point())
                continue
            base, length = self.values.base(target), self._whole(self.memory.length(target))
            with self.code.loop(integer(0), length, integer(1)) as index:
                self.code.store(real(NEUTRAL[write.op]), self.code.offset(base, index))


def _points_per_row(nest: Nest) -> Node:
    return mul_all(capacity(axis) for axis in in_order(nest.axes - {ROW}))
