"""The loop form as statements, for the languages that have loops. Rows are taken one at a time."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from symgd.compiler.differentiate.terms import Term
from symgd.compiler.graph.build import CONDITIONS, ROW, axes_for, call, extent, in_order, load
from symgd.compiler.graph.node import ONE, TWO, ZERO, Array, Node, const
from symgd.compiler.graph.walk import topological
from symgd.compiler.loops.form import MATRIX_READS, Factorise, Nest, Output, Step, Write
from symgd.compiler.loops.schedule import schedule
from symgd.compiler.targets.export.expressions import ATOM, COMPARISON, Code, Printer, called
from symgd.compiler.targets.export.file import File
from symgd.compiler.targets.export.subject import Routine, full_shape, split_scale

OUT = "#out"
# Compilers take more than linear time in a function's length, so long ones are cut into parts.
_MOST_UNCUT_NODES = 1000
_LONGEST_NEST = 200
_LINES_IN_PART = 60
_MOST_REPEATED = 3
_NEUTRAL = {"sum": 0.0, "product": 1.0, "maximum": -math.inf}
_MATRIX_PARTS = ("", "_inverse", "_adjugate", "_det")


class LoopPrinter(Printer):
    """Writes the body of one function.

    Attributes
    ----------
    buffers : the shape of each array of working memory, by name.
    fills_out : whether every entry of the result is assigned, so that it needs no zeros first.
    """

    end = ""

    def __init__(self, file: File) -> None:
        super().__init__(file.names)
        self.file = file
        self.buffers: dict[str, tuple[Node, ...]] = {}
        self.fills_out = False
        self.axes: dict[Node, str] = {ROW: file.row}
        self._homes: dict[Node, str] = {}
        self._stacks: dict[tuple[Node, ...], str] = {}
        self._layers: dict[Node, tuple[Node]] = {}
        self._slots = itertools.count()
        self._matrices = (n for n in self.names.numbered("matrix") if self._is_free_stem(n))
        self._assigned: set[Output] = set()
        self._is_cut, self._operator, self._stem = False, "+=", ""

    def loop(self, index: str, length: Code, body: list[str]) -> list[str]:
        """A loop from 0."""
        raise NotImplementedError

    def entry(self, name: str, shape: Sequence[Node], indices: Sequence[Node]) -> str:
        """An entry of an array."""
        raise NotImplementedError

    def subarray(self, name: str, shape: Sequence[Node], indices: Sequence[Node]) -> str:
        """The part of an array at some leading indices."""
        raise NotImplementedError

    def part(self, name: str, body: list[str]) -> list[str]:
        """Make some statements a function of the file, and return its call."""
        raise NotImplementedError

    def result(self, value: Code) -> str:
        """The statement that gives a function's one number."""
        return f"return {value.text}{self.end}"

    def variable(self, name: str, value: Code) -> str:
        """The statement that introduces a variable that will change."""
        return self.define(name, value)

    def stored_condition(self, place: str) -> Code:
        """A condition that is in memory, as 0.0 or 1.0."""
        return Code(f"{place} != 0.0", COMPARISON, "truth")

    def template(self, stem: str) -> str:
        """The name of the helper "clip" or "factorise"."""
        raise NotImplementedError

    def body(self, routine: Routine) -> list[str]:
        """The statements of a function, but for its arguments and its memory."""
        stages = self._stages(routine)
        roots = [output.value for _, outputs in stages for output in outputs]
        self._is_cut, self._stem = len(topological(roots)) > _MOST_UNCUT_NODES, routine.name
        self._find_assignments(stages[0][1], routine.shape)
        lines = []
        for self._operator, outputs in stages:
            lines += self._stage(outputs, returns=not routine.shape)
        if slots := next(self._slots):
            self.buffers[self.file.kept] = (const(slots),)
        self.forget()
        return lines

    def forget(self) -> None:
        """Leave the scope of all that has been named."""
        self.known, self._homes = {}, {}
        self.begin([])

    def _stages(self, routine: Routine) -> list[tuple[str, list[Output]]]:
        """Arrays are summed over rows in the result itself, which is then divided."""
        out = Array(OUT, routine.shape)

        def outputs(terms: Sequence[Term]) -> list[Output]:
            kept = [
                t for t in self.file.lowered_terms(terms) if t.value is not ZERO or not t.places
            ]
            return [_output(load(out, *routine.indices(term)), term) for term in kept]

        main = outputs(routine.terms)
        if routine.divisor is ONE or not any(output.axes for output in main):
            return [("+=", outputs(routine.summands))]
        axes = axes_for(out.shape)
        division = Output(load(out, *axes), routine.divisor, frozenset(axes))
        return [("+=", main), ("/=", [division]), ("+=", outputs(routine.penalty))]

    def _find_assignments(self, outputs: list[Output], shape: tuple[Node, ...]) -> None:
        """An entry that is written once needs no adding to."""
        if all(not o.axes and all(i.op == "const" for i in o.position.args) for o in outputs):
            counts = Counter(output.position for output in outputs)
            self._assigned = {output for output in outputs if counts[output.position] == 1}
            self.fills_out = math.prod(shape, start=ONE) is const(len(self._assigned))
        elif len(outputs) == 1 and _covers(outputs[0], shape):
            self._assigned, self.fills_out = set(outputs), True

    def _stage(self, outputs: list[Output], returns: bool) -> list[str]:
        self.forget()
        plan = schedule(outputs, _LONGEST_NEST if self._is_cut else None)
        last = [(plan.after or plan.before).pop()] if returns else []
        lines = self._in_parts(map(self._step, plan.before))
        writes = [write for step in plan.rows if isinstance(step, Nest) for write in step.writes]
        lines += self._in_parts(self._starts([w]) for w in writes if ROW not in w.kept)
        if rows := self._in_parts(map(self._step, plan.rows)):
            lines += self.loop(self.file.row, self.whole(extent(ROW)), rows)
        lines += self._in_parts(map(self._step, plan.after))
        return lines + [line for step in last for line in self._step(step)]

    def _in_parts(self, pieces: Iterable[list[str]]) -> list[str]:
        """The pieces in order; or, in a function that is cut, calls of parts that hold them."""
        groups: list[list[str]] = [[]]
        for piece in pieces:
            if self._is_cut and len(groups[-1]) > _LINES_IN_PART:
                groups.append([])
            groups[-1] += piece
        if not self._is_cut:
            return groups[0]
        lines = []
        for group in filter(None, groups):
            name = self.file.private_name(f"{self._stem}_{len(self.file.helpers) + 1}")
            lines += self.part(name, group)
        return lines

    def _step(self, step: Step) -> list[str]:
        if isinstance(step, Factorise):
            return self._over(step.matrix.axes, lambda: self._factorise(step.matrix))
        writes = [
            w for w in step.writes if w.target is not w.value or self._is_worth_keeping(w.value)
        ]
        if not writes:
            return []
        starts = self._starts([w for w in writes if ROW not in step.axes - w.kept])
        return starts + self._over(step.axes, lambda: self._writes(writes), _loop_order(writes))

    def _is_worth_keeping(self, node: Node) -> bool:
        """Index arithmetic is repeated instead; so are a few products, to spare an array."""
        if self.is_integral(node) or not _own_axes(node):
            return not self.is_integral(node)
        parts = topological([node], lambda part: part.op == "load" or self.is_at_hand(part))
        work = [
            p for p in parts if p.args and p.op not in ("load", "neg") and not self.is_at_hand(p)
        ]
        return len(work) > _MOST_REPEATED or any(part.op not in ("add", "mul") for part in work)

    def _over(
        self, axes: frozenset[Node], write: Callable[[], None], order: Sequence[Node] = ()
    ) -> list[str]:
        """The statements that `write` prints, in loops over all the axes but the rows."""
        loops = [a for a in dict.fromkeys([*order, *in_order(axes)]) if a in axes and a is not ROW]
        self.begin([])
        lengths = [self.whole(extent(axis)) for axis in loops]
        self.axes.update(zip(loops, self.names.indices(), strict=False))
        self.lines = []
        write()
        lines = self.lines
        for axis, length in zip(reversed(loops), reversed(lengths), strict=True):
            lines = self.loop(self.axes[axis], length, lines)
        return lines

    def _starts(self, writes: Sequence[Write]) -> list[str]:
        """Set the totals that these writes fold into to their neutral values."""
        lines = []
        for write in writes:
            if isinstance(total := write.target, Node) and write.op != "store":
                neutral = self.number(_NEUTRAL[write.op])
                lines += self._over(total.axes, partial(self._store, total, neutral, True))
        return lines

    def _writes(self, writes: Sequence[Write]) -> None:
        nest = Nest(frozenset(), list(writes))
        self.begin(nest.roots, nest.stored)
        for write in writes:
            value, target = self.real(write.value), write.target
            if isinstance(target, Output):
                self._add_to_result(target, value)
            elif write.op == "store":
                self._store(target, value, False)
            elif write.op == "maximum":
                larger = self.file.call(
                    call("max", target, write.value), [self.code(target), value]
                )
                self.lines.append(f"{self.code(target).text} = {larger.text}{self.end}")
            else:
                self._update(self.code(target).text, "+=" if write.op == "sum" else "*=", value)

    def _add_to_result(self, output: Output, value: Code) -> None:
        if not output.position.args:
            self.lines.append(self.result(value))
        else:
            operator = "=" if output in self._assigned else self._operator
            self._update(self.read(output.position).text, operator, value)

    def _update(self, place: str, operator: str, value: Code) -> None:
        if operator == "+=" and value.positive:
            operator, value = "-=", value.positive
        self.lines.append(f"{place} {operator} {value.text}{self.end}")

    def _store(self, node: Node, value: Code, changes: bool) -> None:
        """Keep a value for later nests: in an array, a slot that all parts share, or a variable."""
        if node.op == "matrix":
            name, shape = next(self._matrices), _buffer_shape(node)
            self._homes[node] = name
            self.buffers |= {
                name + part: (*shape, *map(extent, node.attr)) for part in _MATRIX_PARTS
            }
            self.buffers[name + _MATRIX_PARTS[-1]] = (*shape, TWO)
            self._update(self._in_buffer(name, node, *node.attr), "=", value)
            return
        if _own_axes(node):
            name = self._homes[node] = self._new_buffer(node)
            self._update(self._in_buffer(name, node), "=", value)
            self.done[node] = self.read(node)
            return
        if self._is_cut:
            name = f"{self.file.kept}[{next(self._slots)}]"
            self._update(name, "=", value)
            self.known[node] = self._from_memory(name, node)
        else:
            name = next(self.temporaries)
            self.lines.append((self.variable if changes else self.define)(name, value))
            self.known[node] = Code(name, ATOM, value.kind)
        self.done[node] = self.known[node]

    def _new_buffer(self, node: Node) -> str:
        """In a function that is cut, arrays of one shape are one stack, for its parts to share."""
        shape = _buffer_shape(node)
        if not self._is_cut:
            self.buffers[name := next(self.temporaries)] = shape
            return name
        name = self._stacks[shape] = self._stacks.get(shape) or next(self.temporaries)
        height = self.buffers.get(name, (ZERO,))[0]
        self._layers[node], self.buffers[name] = (height,), (height + 1, *shape)
        return name

    def _from_memory(self, place: str, node: Node) -> Code:
        return self.stored_condition(place) if node.op in CONDITIONS else Code(place)

    def _in_buffer(self, name: str, node: Node, *more: Node) -> str:
        return self.entry(
            name, self.buffers[name], [*self._layers.get(node, ()), *_own_axes(node), *more]
        )

    def _is_free_stem(self, stem: str) -> bool:
        return len(list(self.names.unused(stem + part for part in _MATRIX_PARTS))) == 4

    def _factorise(self, square: Node) -> None:
        names = [self._homes[square] + part for part in _MATRIX_PARTS]
        arrays = [Code(self.subarray(n, self.buffers[n], _own_axes(square))) for n in names]
        side = self.whole(extent(square.attr[0]))
        self.lines.append(called(self.template("factorise"), *arrays, side).text + self.end)

    def is_read(self, node: Node) -> bool:
        return node in self._homes or super().is_read(node)

    def is_at_hand(self, node: Node) -> bool:
        return node in self._homes or super().is_at_hand(node)

    def index(self, axis: Node) -> str:
        return self.axes[axis]

    def read(self, node: Node) -> Code:
        if node in self._homes:
            return self._from_memory(self._in_buffer(self._homes[node], node), node)
        if node.op == "load":
            name = "out" if node.attr.name == OUT else self.names[node.attr.name]
            return Code(self.entry(name, full_shape(node.attr), node.args) if node.args else name)
        square, *entry = node.args
        part = MATRIX_READS.index(node.op)
        name = self._homes[square] + _MATRIX_PARTS[min(part + 1, 3)]
        return Code(self._in_buffer(name, square, *(entry or [const(part - 2)])))

    def function(self, node: Node, operands: list[Code]) -> Code:
        if node.op == "clip":
            index, length = self.code(node.args[0]), self.whole(node.args[1])
            return called(self.template("clip"), index, length, kind="whole")
        return self.file.call(node, operands)


def _own_axes(node: Node) -> tuple[Node, ...]:
    return in_order(node.axes - {ROW})


def _buffer_shape(node: Node) -> tuple[Node, ...]:
    return tuple(map(extent, _own_axes(node)))


def _loop_order(writes: Sequence[Write]) -> list[Node]:
    """The axes of the first result as it is laid out, so that memory is walked in order."""
    target = writes[0].target
    if isinstance(target, Output):
        return [node for node in topological([target.position]) if node.op == "axis"]
    return list(in_order(target.axes))


def _covers(output: Output, shape: tuple[Node, ...]) -> bool:
    """Whether an output visits each entry of the result exactly once."""
    indices = output.position.args
    distinct = len(set(indices)) == len(indices) and set(indices) == output.axes
    return distinct and tuple(map(extent, indices)) == shape


def _output(position: Node, term: Term) -> Output:
    """An array that is a sum is added up in the result itself, to spare it a buffer."""
    factor, total = split_scale(term.value)
    if not term.axes or total.op != "sum" or total.attr[0] in term.axes:
        return Output(position, term.value, term.axes)
    return Output(position, factor * total.args[0], term.axes.union(total.attr))
