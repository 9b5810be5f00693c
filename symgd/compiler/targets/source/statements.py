"""The loop form as statements, for the languages that have loops."""

from collections import Counter
from collections.abc import Sequence

from symgd.compiler.graph.build import ROW, call, extent
from symgd.compiler.graph.node import ZERO, Array, Node
from symgd.compiler.loops.form import (
    OUT,
    Buffer,
    Constants,
    Delegated,
    Fill,
    For,
    If,
    Loops,
    Nest,
    Pass,
    Rank,
    Statement,
    While,
    Write,
    nests_in,
)
from symgd.compiler.targets.source.expressions import ATOM, COMPARISON, Code, Printer, called
from symgd.compiler.targets.source.module import Module, listed
from symgd.compiler.targets.source.subject import full_shape

_LINES_IN_PART = 60
_IN_PLACE = {"add": "+=", "mul": "*="}
_KINDS = {"real": "real", "integer": "whole", "truth": "truth"}


class LoopPrinter(Printer):
    """Writes the body of one function.

    Attributes
    ----------
    buffers : the shape of each array of working memory, by name.
    """

    end = ""
    table = "NAME = np.array([", "])"  # what stands around constants

    def __init__(self, module: Module) -> None:
        super().__init__(module.names)
        self.module = module
        self.buffers: dict[str, tuple[Node, ...]] = {}
        self.axes: dict[Node, str] = {ROW: module.row}
        self._variables: dict[Array, str] = {}
        self._arrays: dict[Array, tuple[str, tuple[Node, ...]]] = {}  # the name; a layer, if any
        self._stacks: dict[tuple[Node, ...], str] = {(): module.kept}
        self._writes: Counter[Array] = Counter()
        self._is_cut, self._stem = False, ""

    def loop(self, index: str, length: Code, body: list[str], start: str = "0") -> list[str]:
        """A loop up to a length."""
        raise NotImplementedError

    def block(self, keyword: str, condition: str, body: list[str]) -> list[str]:
        """Statements under "while" or "if"."""
        raise NotImplementedError

    def entry(self, name: str, shape: Sequence[Node], indices: Sequence[Node]) -> str:
        """An entry of an array."""
        raise NotImplementedError

    def layer(self, name: str, shape: Sequence[Node], layer: Sequence[Node]) -> str:
        """One layer of an array, to pass to a helper."""
        return self.entry(name, shape, layer)

    def fill(
        self, name: str, shape: Sequence[Node], layer: Sequence[Node], value: Code
    ) -> list[str]:
        """Set every entry of an array, or of one layer of it."""
        raise NotImplementedError

    def part(self, name: str, body: list[str]) -> list[str]:
        """Make some statements a function of the module, and return its call."""
        raise NotImplementedError

    def template(self, stem: str) -> str:
        """The name of a helper that is no formula."""
        raise NotImplementedError

    def over_rows(self, body: list[str], backwards: bool) -> list[str]:
        """A pass over the rows."""
        return self.row_loop(self.whole(extent(ROW)), body, backwards)

    def row_loop(self, count: Code, body: list[str], backwards: bool) -> list[str]:
        """A loop over so many rows."""
        if not backwards:
            return self.loop(self.module.row, count, body)
        step = next(self.temporaries)
        row = self.define(self.module.row, Code(f"{count.text} - 1 - {step}", ATOM, "whole"))
        return self.loop(step, count, [row, *body])

    def delegated(self, statement: Delegated) -> list[str]:
        """A call of a routine, and the statements for when it declines."""
        raise NotImplementedError

    def result(self, value: Code) -> str:
        """The statement that gives a function's one number."""
        return f"return {value.text}{self.end}"

    def variable(self, name: str, value: Code) -> str:
        """The statement that introduces a variable that will change."""
        return self.define(name, value)

    def in_memory(self, buffer: Buffer) -> str:
        """Name a buffer that the caller will declare, even if it is one number."""
        name = next(self.temporaries)
        self._arrays[buffer], self.buffers[name] = (name, ()), buffer.shape
        return name

    def body(self, loops: Loops, name: str, returns: bool = False) -> list[str]:
        """The statements of a function, but for its arguments and its memory."""
        self._is_cut, self._stem = loops.is_cut, name
        self._writes = Counter(w.place.attr for nest in nests_in(loops.body) for w in nest.writes)
        last = len(loops.body) - returns
        lines = self._in_parts(loops.body[:last]) + self._statements(loops.body[last:])
        self.begin([])
        return lines

    def _in_parts(self, body: Sequence[Statement]) -> list[str]:
        """The statements; or, in a function that is cut, calls of parts that hold them."""
        if not self._is_cut:
            return self._statements(body)
        lines, part = list[str](), list[str]()
        for statement in body:
            printed = self._statements([statement])
            if isinstance(statement, Pass):
                lines, part = lines + self._part(part) + printed, []
            elif len(part := part + printed) > _LINES_IN_PART:
                lines, part = lines + self._part(part), []
        return lines + self._part(part)

    def _part(self, body: list[str]) -> list[str]:
        stem = f"{self._stem}_{len(self.module.helpers) + 1}"
        return self.part(self.module.private_name(stem), body) if body else []

    def _statements(self, body: Sequence[Statement]) -> list[str]:
        lines = []
        for statement in body:
            self.begin([])
            match statement:
                case Nest():
                    lines += self._nest(statement)
                case Fill(array, value) if array.shape:
                    lines += self.fill(*self._array(array), self.number(value))
                case Fill(array, value):
                    lines.append(self._set(array, (), self.number(value), changes=True))
                case Rank(array, room):
                    operands = (
                        *map(self._whole_array, (array, room)),
                        self.whole(*array.shape).text,
                    )
                    lines.append(f"{self.template('rank')}({', '.join(operands)}){self.end}")
                case For(counter, length, inner):
                    turns, name = self.whole(length), next(self.temporaries)
                    self._variables[counter] = name
                    lines += self.loop(name, turns, self._statements(inner))
                case While(flag, _, inner) | If(flag, inner):
                    keyword, raised = type(statement).__name__.lower(), self._place(flag, ())
                    lines += self.block(keyword, f"{raised} != 0.0", self._statements(inner))
                case Delegated():
                    lines += self.delegated(statement)
                case Pass(inner, backwards):
                    lines += self.over_rows(self._in_parts(inner), backwards)
        return lines

    def _whole_array(self, array: Array) -> str:
        name, shape, layer = self._array(array)
        return self.layer(name, shape, layer) if layer else name

    def _nest(self, nest: Nest) -> list[str]:
        self.axes.update(zip(nest.order, self.names.indices(), strict=False))
        spans = [tuple(map(self.whole, nest.span(axis))) for axis in nest.order]
        starts: list[list[str]] = [[] for _ in nest.order]
        for write in nest.writes:
            if write.fold and write.fresh:
                place, neutral = write.place, self.number(write.fold.neutral)
                starts[nest.depth(write)].append(self._set(place.attr, place.args, neutral, True))
        self.lines = []
        self.begin(nest.roots, filter(None, map(_stored, nest.writes)))
        for write in nest.writes:
            self._write(write)
        lines = self.lines
        for axis, span, start in reversed(list(zip(nest.order, spans, starts, strict=True))):
            lines = start + self.loop(self.axes[axis], span[1], lines, span[0].text)
        return lines

    def _write(self, write: Write) -> None:
        place, value = write.place, self.real(write.value)
        if write.fold is None:
            changes = self._writes[place.attr] > 1
            self.lines.append(self._set(place.attr, place.args, value, changes))
            if _stored(write):
                self.done[write.value] = self.read(place)
            return
        total, sign = self.read(place), _IN_PLACE.get(write.fold.combine, "=")
        if sign == "=":
            value = self.module.call(call(write.fold.combine, place, write.value), [total, value])
        elif sign == "+=" and value.positive:
            sign, value = "-=", value.positive
        self.lines.append(f"{total.text} {sign} {value.text}{self.end}")

    def _set(self, array: Array, indices: Sequence[Node], value: Code, changes: bool) -> str:
        """An assignment, which introduces a variable if it is the first."""
        if array.name == OUT and not indices:
            return self.result(value)
        if not (indices or self._is_cut or array in self._variables or array in self._arrays):
            name = self._variables[array] = next(self.temporaries)
            return (self.variable if changes else self.define)(name, value)
        return f"{self._place(array, indices)} = {value.text}{self.end}"

    def _array(self, array: Array) -> tuple[str, tuple[Node, ...], tuple[Node, ...]]:
        """An array's name, its shape and its layer.

        In a function that is cut, buffers of one shape are layers of one, for its parts to share.
        """
        if isinstance(array, Constants):
            text = "\n".join(listed(self.table[0], map(repr, array.values), self.table[1]))
            return self.module.template(array.name.removeprefix("#"), text), array.shape, ()
        if not isinstance(array, Buffer):
            return "out" if array.name == OUT else self.names[array.name], full_shape(array), ()
        if array not in self._arrays and self._is_cut:
            name = self._stacks[array.shape] = self._stacks.get(array.shape) or next(
                self.temporaries
            )
            height = self.buffers.get(name, (ZERO,))[0]
            self._arrays[array], self.buffers[name] = (name, (height,)), (height + 1, *array.shape)
        elif array not in self._arrays:
            name = next(self.temporaries)
            self._arrays[array], self.buffers[name] = (name, ()), array.shape
        name, layer = self._arrays[array]
        return name, self.buffers[name], layer

    def _place(self, array: Array, indices: Sequence[Node]) -> str:
        if array in self._variables:
            return self._variables[array]
        name, shape, layer = self._array(array)
        return self.entry(name, shape, [*layer, *indices]) if shape else name

    def index(self, axis: Node) -> str:
        return self.axes[axis]

    def read(self, node: Node) -> Code:
        place = self._place(node.attr, node.args)
        if node.type == "truth" and node.attr not in self._variables:  # memory holds 0.0 or 1.0
            return Code(f"{place} != 0.0", COMPARISON, "truth")
        return Code(place, ATOM, _KINDS[node.type])

    def function(self, node: Node, operands: list[Code]) -> Code:
        if node.op == "clip":
            index, length = self.code(node.args[0]), self.whole(node.args[1])
            return called(self.template("clip"), index, length, kind="whole")
        return self.module.call(node, operands)


def _stored(write: Write) -> Node | None:
    """A value that the rest of its nest can read from the buffer that keeps it."""
    is_kept = write.fold is None and isinstance(write.place.attr, Buffer)
    return write.value if is_kept and write.value.args and write.value.op != "load" else None
