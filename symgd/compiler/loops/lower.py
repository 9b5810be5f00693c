"""Write a schedule as statements. Loop order, buffers and first values are all settled here."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import product, starmap
from typing import Any, NamedTuple

from symgd.compiler.graph.build import (
    ROW,
    call,
    eq,
    extent,
    in_order,
    indicator,
    load,
    lt,
    mul_all,
    negate,
)
from symgd.compiler.graph.families.reductions import SUM, Reduction
from symgd.compiler.graph.node import ZERO, Array, Node, const, make
from symgd.compiler.graph.operations import OPERATIONS
from symgd.compiler.graph.walk import topological
from symgd.compiler.loops.bounds import bounded
from symgd.compiler.loops.cost import instructions
from symgd.compiler.loops.form import (
    Buffer,
    Delegated,
    Fill,
    For,
    If,
    Loops,
    Nest,
    Operand,
    Pass,
    Scan,
    Statement,
    While,
    Write,
    capacity,
    offset,
)
from symgd.compiler.loops.order import contiguous_axis, loop_order
from symgd.compiler.loops.outputs import Output
from symgd.compiler.loops.passes import Stage, passes
from symgd.compiler.loops.procedures import with_procedures
from symgd.compiler.loops.products import delegated, guard_on_factor
from symgd.compiler.loops.schedule import Group, Job, lowers_itself, schedule

_MOST_REPEATED = 3  # products and sums that scalar code computes again, to spare an array
_BRANCH_COST = 8  # instructions, for a choice that scalar code makes by a branch on the data
_ROOM_FOR_RARE = 4  # times the longest nest

Rewrite = Callable[[Sequence[Node]], list[Node]]


@dataclass(frozen=True)
class Target:
    """All that the loop form needs to know of what will print it.

    Attributes
    ----------
    expand : rewrites expressions in the operations that the target has.
    vectors : whether it works on blocks of rows, in vectors; or else on one row at a time.
    delegates : whether it can call BLAS and LAPACK.
    longest_function, longest_nest : compilers take more than linear time, so a function of more
        operations than the first is cut into nests of at most the second.
    is_file : whether the code stands alone, with no runtime to number its groups.
    """

    expand: Rewrite
    vectors: bool = False
    longest_function: int = 1000
    longest_nest: int = 200
    delegates: bool = False
    is_file: bool = False


def lower(stages: Sequence[Sequence[Output]], target: Target, unset: Array | None = None) -> Loops:
    """The statements that write each list of outputs in turn.

    `unset` is the result, if it holds nothing at first; otherwise the outputs add to what it holds.
    """
    lowering = _Lowering(target)
    if unset is not None:
        first, is_whole = _as_assignments(stages[0], unset)
        lowering.body += [] if is_whole else [Fill(unset, 0.0)]
        stages = [first, *stages[1:]]
    plan = [
        stage for outputs in stages for stage in passes(outputs, lowering.buffer, target.is_file)
    ]
    plan = [replace(stage, outputs=_expanded(stage.outputs, target)) for stage in plan]
    nodes = lowering.nodes = topological(output.value for stage in plan for output in stage.outputs)
    is_cut = len(nodes) > target.longest_function
    # A rare branch is skipped only inside one nest.
    longest = target.longest_nest * (_ROOM_FOR_RARE if any(n.op == "rarely" for n in nodes) else 1)
    for stage in plan:
        lowering.add(stage, longest if is_cut else None)
    has_solves = "solve" in OPERATIONS and any(node.op == "solve" for node in lowering.nodes)
    return Loops(bounded(lowering.body), lowering.buffers, is_cut, has_solves)


def _expanded(outputs: Sequence[Output], target: Target) -> list[Output]:
    roots = [node for output in outputs for node in (output.place, output.value)]
    nodes = target.expand(with_procedures(_with_solves(roots)))
    return [replace(o, place=nodes[2 * k], value=nodes[2 * k + 1]) for k, o in enumerate(outputs)]


def _with_solves(roots: list[Node]) -> list[Node]:
    """The operation is in the table only once a formula has had differential equations."""
    if "state" not in OPERATIONS or not any(node.op == "state" for node in topological(roots)):
        return roots
    from symgd.compiler.loops.equations.solve import gathered

    return gathered(roots)


def _as_assignments(outputs: Sequence[Output], result: Array) -> tuple[list[Output], bool]:
    """An entry that is written once needs no adding to. Also says whether all entries are so."""
    if all(not o.axes and all(i.op == "const" for i in o.place.args) for o in outputs):
        counts = Counter(output.place for output in outputs)
        changed = [replace(output, replaces=counts[output.place] == 1) for output in outputs]
        size = mul_all(result.shape)
        if size.op == "const" and len(counts) == len(outputs) > size.attr / 2:
            # The few zeros cost less to write than the whole array does to clear.
            grid = product(*(range(int(length.attr)) for length in result.shape))
            entries = (load(result, *map(const, index)) for index in grid)
            changed += [Output(at, ZERO, at.axes, True) for at in entries if at not in counts]
        return changed, size is const(sum(o.replaces for o in changed))
    indices = outputs[0].place.args
    visits_each_once = len(set(indices)) == len(indices) and set(indices) == outputs[0].axes
    if len(outputs) == 1 and visits_each_once and tuple(map(extent, indices)) == result.shape:
        return [replace(outputs[0], replaces=True)], True
    return list(outputs), False


class _Item(NamedTuple):
    """A write whose place, if it has none, is a new buffer over the `kept` axes."""

    value: Node
    kept: frozenset[Node]
    fold: Reduction | None = None
    place: Node | None = None


class _Lowering:
    """Builds the statements. It is also the `Statements` that an operation lowers itself with."""

    def __init__(self, target: Target) -> None:
        self.target, self.nodes, self.delegates = target, list[Node](), target.delegates
        self.in_blocks = target.vectors  # whether nests run over the rows
        self.body: list[Statement] = []
        self.buffers: list[Buffer] = []
        self._before_pass = self.body
        self._homes: dict[Node, Any] = {}  # how each node that was computed earlier is read

    def add(self, stage: Stage, longest_nest: int | None) -> None:
        """Append the statements of one pass, and those around it."""
        self._homes, plan = {}, schedule(stage.outputs, longest_nest)
        self.body += stage.fills
        self._groups(plan.before)
        if plan.rows:
            with self._inside(Pass([], stage.backwards)):
                self._groups(plan.rows)
        self._groups(plan.after)
        self.body += stage.ranks
        for table in stage.running:
            table.write(self)

    def keep(self, value: Node, *axes: Node) -> Node:
        """Compute an expression, or a reduction of one, into a buffer with any further axes."""
        (value,), kept = self.target.expand([value]), value.axes.union(axes)
        fold = value.operation if isinstance(value.operation, Reduction) else None
        item = _Item(value.args[0] if fold else value, kept, fold)
        return self._nest(kept.union(value.operation.bound_axes(value)), [item])[0]

    def compute(self, values: Sequence[Node]) -> list[Node]:
        """Compute any expressions, with their sums and what they share, each into a buffer."""
        places = [self._place(_Item(value, value.axes), None) for value in values]
        self.write([Output(at, v, v.axes, True) for at, v in zip(places, values, strict=True)])
        return places

    def write(self, outputs: Sequence[Output]) -> None:
        """The same, into places that are given."""
        outside, self._homes = self._homes, {}
        longest = self.target.longest_nest if self.target.vectors else None
        outputs = _expanded(outputs, self.target)
        self.nodes += topological(output.value for output in outputs)
        for groups in schedule(outputs, longest):
            self._groups(groups)
        self._homes = outside

    def assign(self, values: Mapping[Node, Node]) -> None:
        """Change entries of buffers, at every point of their axes."""
        pairs = zip(values, self.target.expand(list(values.values())), strict=True)
        items = [_Item(value, place.axes, None, place) for place, value in pairs]
        self._nest(items[0].kept, items)

    def readers(self, node: Node) -> set[str]:
        """The names of the operations that have a node as an operand."""
        return {reader.op for reader in self.nodes if node in reader.args}

    @contextmanager
    def in_order(self, length: Node) -> Iterator[Node]:
        """A loop around the statements made meanwhile. Yields its counter."""
        counter = self.buffer((), "integer")
        with self._inside(For(counter, length, [])):
            yield load(counter)

    def table(self, shape: tuple[Node, ...]) -> Buffer:
        """Memory that is 0 when the pass begins, and lasts from row to row."""
        return self.preset(self.buffer(shape), 0.0)

    def preset(self, buffer: Buffer, value: float) -> Buffer:
        """Give a buffer a value before the pass, and outside any loop."""
        self._before_pass.append(Fill(buffer, value))
        return buffer

    @contextmanager
    def row_by_row(self, backwards: bool) -> Iterator[None]:
        """Run the statements made meanwhile for one row after another, as scalar code does all."""
        self.in_blocks, delegates, self.delegates = False, self.delegates, False
        with self._inside(Scan([], backwards)) if self.target.vectors else nullcontext():
            yield
        self.in_blocks, self.delegates = self.target.vectors, delegates

    def for_each_row(self, value: Node) -> Node:
        """Inside that, keep what a buffer holds, to be read after the loop."""
        if not self.target.vectors:
            return value
        axes = *in_order(value.axes - {ROW}), ROW
        self.assign({(place := load(self.buffer(tuple(map(capacity, axes))), *axes)): value})
        return place

    @contextmanager
    def while_any(self, condition: Node, turns: int = 1) -> Iterator[None]:
        """A loop around the statements made meanwhile, while a condition holds anywhere."""
        flag = self.buffer((), "real")
        self._raise_flag(flag, condition)
        with self._inside(While(flag, const(turns), [])):
            yield
            self._raise_flag(flag, condition)

    @contextmanager
    def if_any(self, condition: Node) -> Iterator[None]:
        """A branch around the statements made meanwhile, taken if a condition holds anywhere."""
        flag = self.buffer((), "real")
        self._raise_flag(flag, condition)
        with self._inside(If(flag, [])):
            yield

    def reserve(self, *axes: Node) -> Node:
        """A buffer over some axes, which holds nothing yet."""
        return load(self.buffer(tuple(map(capacity, axes)), "real"), *axes)

    def stored(self, value: Node, *axes: Node) -> Node:
        """As `keep`, but an array that is all in memory already is not copied."""
        is_whole = value.axes == set(axes) and Operand.can_be(value)
        return value if is_whole else self.keep(value, *axes)

    def delegated(
        self, routine: str, operands: Sequence[tuple[Node, Sequence[Node]]], excess: Node
    ) -> AbstractContextManager[None]:
        """Offer the work of the statements made meanwhile to a routine, on whole arrays."""
        return self._inside(Delegated([], routine, tuple(starmap(Operand.of, operands)), excess))

    def _raise_flag(self, flag: Buffer, condition: Node) -> None:
        """Count the points where a condition holds: of the rows, those of the block at hand."""
        (count,) = self.target.expand([indicator(condition)])
        self.body.append(Fill(flag, 0.0))
        self._nest(count.axes, [_Item(count, frozenset(), SUM, load(flag))])

    @contextmanager
    def _inside(self, loop: For | While | If | Scan | Pass | Delegated) -> Iterator[None]:
        outside, self.body = self.body, loop.body
        yield
        self.body = outside
        outside.append(loop)

    def _groups(self, groups: Sequence[Group]) -> None:
        for group in groups:
            first = next(iter(group.jobs))
            if isinstance(first, Node) and lowers_itself(first):
                self._homes[first] = self._reading([first])[first]
            else:
                self._group(group)

    def _group(self, group: Group) -> None:
        places = [job.place for job in group.jobs if isinstance(job, Output)]
        read = self._reading([*group.jobs.values(), *places])
        items: dict[Job, _Item] = {}
        for job, point in group.jobs.items():
            value = read[point]
            if isinstance(job, Output):
                place = read[job.place]
                items[job] = _Item(value, place.axes, None if job.replaces else job.fold, place)
            elif isinstance(job.operation, Reduction):
                items[job] = _Item(value, job.axes, job.operation)
            elif self._is_worth_keeping(value) and not (job.operation.rank and value.op == "load"):
                items[job] = _Item(value, job.axes)
            else:
                self._homes[job] = value
        for job, item in list(items.items()):
            may_tile = self.in_blocks and item.fold is SUM
            if may_tile and isinstance(job, Node) and (factors := guard_on_factor(item.value)):
                self._homes[job] = self._guarded_product(items.pop(job), *factors)
        places = self._nest(group.axes, list(items.values())) if items else []
        self._homes |= {j: at for j, at in zip(items, places, strict=True) if isinstance(j, Node)}

    def _guarded_product(self, item: _Item, guarded: Node, other: Node) -> Node:
        """A plain product; but as stated in a block where the guard's 0s might meet inf or NaN."""
        axes, broken, sound = item.value.axes, self.buffer(()), self.buffer(())
        plain = item._replace(value=self.keep(guarded) * other)
        self._raise_flag(broken, negate(lt(call("abs", other), math.inf)))
        self._raise_flag(sound, eq(load(broken), 0))
        with self._inside(If(sound, [])):
            (place,) = self._nest(axes, [plain])
        with self._inside(If(broken, [])):
            self.body += [Fill(place.attr, 0.0)] if ROW in item.kept else []
            self._nest(axes, [item._replace(place=place)])
        return place

    def _reading(self, roots: Sequence[Node]) -> dict[Node, Any]:
        """The nodes under some roots, as expressions that load what was computed earlier."""
        done: dict[Node, Any] = {}
        for node in topological(roots, self._homes.__contains__):
            if node in self._homes:
                done[node] = self._homes[node]
            elif node.operation.lower:
                done[node] = node.operation.lower(self, node, *map(done.get, node.args))
            else:
                operands = tuple([done[arg] for arg in node.args])
                done[node] = node if operands == node.args else make(node.op, operands, node.attr)
        return done

    def _is_worth_keeping(self, value: Node) -> bool:
        """Scalar code repeats index arithmetic instead; and a few products, to spare an array."""
        if self.target.vectors or value.type == "integer" or not value.axes - {ROW}:
            return self.target.vectors or value.type != "integer"
        parts = topological([value], lambda part: part.op == "load")
        work = [
            p.op for p in parts if p.args and p.op not in ("load", "neg") and p.type != "integer"
        ]
        return len(work) > _MOST_REPEATED or any(op not in ("add", "mul") for op in work)

    def _nest(self, axes: frozenset[Node], items: Sequence[_Item]) -> list[Node]:
        """Append a nest, and return the place of each item."""
        loops = axes if self.in_blocks else axes - {ROW}
        vector = self._vector_axis(loops, items) if loops else None
        writes = [Write(i.place or self._place(i, vector), i.value, i.fold) for i in items]
        nest = Nest(in_order(loops), writes, vector)
        nest = replace(nest, order=loop_order(nest, self.target.vectors))
        writes = [
            write if item.place else self._started(write, nest, ROW in axes - item.kept)
            for write, item in zip(writes, items, strict=True)
        ]
        nest = replace(nest, writes=writes)
        self.body.append(delegated(nest) if self.delegates and not items[0].place else nest)
        return [write.place for write in writes]

    def _vector_axis(self, axes: frozenset[Node], items: Sequence[_Item]) -> Node | None:
        places = [item.place for item in items if item.place]
        roots = [*(item.value for item in items), *(i for place in places for i in place.args)]
        entries = [*(node for node in topological(roots) if node.op == "load"), *places]
        cost = instructions(roots) if self.target.vectors else math.inf
        if len(axes) > 1:  # among arrays of two layouts, the choice is to gather or to branch
            cost += _BRANCH_COST * sum(n.op in ("select", "when") for n in topological(roots))
        return contiguous_axis(axes, list(map(offset, entries)), items[0].kept, cost)

    def _place(self, item: _Item, vector: Node | None) -> Node:
        """A new buffer, contiguous along the axis that it is written along, or else the rows."""
        kept = item.kept if self.in_blocks else item.kept - {ROW}
        axes = sorted(in_order(kept), key=lambda axis: (axis is vector, axis is ROW))
        kind = "truth" if item.value.type == "truth" else "real"
        return load(self.buffer(tuple(map(capacity, axes)), kind), *axes)

    def buffer(self, shape: tuple[Node, ...], kind: str = "real") -> Buffer:
        """New memory."""
        self.buffers.append(Buffer(f"#buffer {len(self.buffers)}", shape, type=kind))
        return self.buffers[-1]

    def _started(self, write: Write, nest: Nest, over_rows: bool) -> Write:
        """Give a fold its first value: inside the nest, if each place is visited in one run."""
        if write.fold is None:
            return write
        if not over_rows and write.place.axes.issuperset(nest.order[: nest.depth(write)]):
            return replace(write, fresh=True)
        body = self._before_pass if over_rows else self.body
        body.append(Fill(write.place.attr, write.fold.neutral))
        return write
