"""C99."""

import re
from collections.abc import Sequence
from functools import cached_property

from symgd.compiler.graph.algebra import tidy_index
from symgd.compiler.graph.build import add_all, axis, extent, mul_all
from symgd.compiler.graph.node import TWO, ZERO, Node, make
from symgd.compiler.graph.operations import OPERATIONS, Operation
from symgd.compiler.loops.expand import expand
from symgd.compiler.loops.form import flatten
from symgd.compiler.targets.source import templates
from symgd.compiler.targets.source.expressions import (
    AND,
    ATOM,
    BRANCH,
    NOT,
    OR,
    PREFIX,
    PRODUCT,
    Code,
    called,
    infix,
)
from symgd.compiler.targets.source.file import File
from symgd.compiler.targets.source.guards import size_faults
from symgd.compiler.targets.source.header import Notation, header, paragraph
from symgd.compiler.targets.source.module import MARKERS, Module, indented, listed, needed
from symgd.compiler.targets.source.names import Names, is_safe_in_c, words_in
from symgd.compiler.targets.source.sizes import Sizes
from symgd.compiler.targets.source.statements import LoopPrinter
from symgd.compiler.targets.source.subject import Routine, Subject, full_shape
from symgd.compiler.targets.source.usual import usual_path

_TYPES = {"real": "double", "whole": "ptrdiff_t", "truth": "int"}
_MOST_STACK_DOUBLES = 2048


class CPrinter(LoopPrinter):
    """The statements of one C function."""

    infinity, nan, truths, end = "INFINITY", "NAN", ("0", "1"), ";"
    table = "static const double NAME[] = {", "};"
    module: "CFile"
    returns = False  # whether one number is returned, not written to `out`
    shortens = True  # whether the length of the point goes by its name

    def mentions(self, node: Node) -> Sequence[Node]:
        return node.args[:1] * 2 if node.op == "pow" and node.args[1] is TWO else node.args

    def is_cheap(self, node: Node, code: Code) -> bool:
        """An angle is read once: `out` might alias it, and sin and cos would not be one call."""
        if node.op == "load" and node.args:
            return not all(make(name, (node,)) in self.uses for name in ("sin", "cos"))
        return super().is_cheap(node, code)

    def define(self, name: str, code: Code) -> str:
        return f"const {_TYPES[code.kind]} {name} = {code.text};"

    def variable(self, name: str, value: Code) -> str:
        return f"double {name} = {value.text};"

    def result(self, value: Code) -> str:
        return super().result(value) if self.returns else f"out[0] = {value.text};"

    def cast(self, code: Code, kind: str) -> Code:
        return Code(f"({_TYPES[kind]}){code.within(PREFIX)}", PREFIX, kind)

    def whole(self, node: Node) -> Code:
        if self.shortens and node.op == "add" and node is self.module.subject.modes.inputs.size:
            return Code(self.module.point_length, ATOM, "whole")
        return super().whole(node)

    def named(self, name: str, value: float) -> Code:
        return self.number(value)

    def root(self, base: Code) -> Code:
        return called("sqrt", base)

    def power(self, base: Code, exponent: Code, node: Node) -> Code:
        return infix(base, "*", base, PRODUCT) if node is TWO else called("pow", base, exponent)

    def branch(self, condition: Code, if_true: Code, if_false: Code) -> Code:
        return Code(f"{condition.within(OR)} ? {if_true.within(OR)} : {if_false.text}", BRANCH)

    def logic(self, op: str, operands: list[Code]) -> Code:
        if op == "not":
            return Code(f"!{operands[0].within(ATOM)}", NOT, "truth")
        sign, strength = (" && ", AND) if op == "and" else (" || ", OR)
        texts = (code.text if code.strength == strength else code.within(NOT) for code in operands)
        return Code(sign.join(texts), strength, "truth")

    def loop(self, index: str, length: Code, body: list[str], start: str = "0") -> list[str]:
        opening = f"for (ptrdiff_t {index} = {start}; {index} < {length.text}; {index}++) {{"
        return [opening, *indented(body), "}"]

    def block(self, keyword: str, condition: str, body: list[str]) -> list[str]:
        return [f"{keyword} ({condition}) {{", *indented(body), "}"]

    def entry(self, name: str, shape: Sequence[Node], indices: Sequence[Node]) -> str:
        return f"{name}[{self.whole(flatten(indices, shape)).text}]"

    def template(self, stem: str) -> str:
        return self.module.template(stem, templates.C[stem])

    def part(self, name: str, body: list[str]) -> list[str]:
        file, body = self.module, needed(self.module.definitions, body)
        memory = {array: f"double *{array}" for array in ("out", file.kept, *self.buffers)}
        visible = {**file.arguments, **memory, file.row: f"ptrdiff_t {file.row}"}
        used = words_in(body)
        arguments = {key: text for key, text in visible.items() if key in used}
        file.helpers.append(_function(f"static void {name}", list(arguments.values()), body))
        return listed(f"{name}(", arguments, ");")

    def layer(self, name: str, shape: Sequence[Node], layer: Sequence[Node]) -> str:
        return f"&{self.entry(name, shape, [*layer, ZERO])}"

    def fill(
        self, name: str, shape: Sequence[Node], layer: Sequence[Node], value: Code
    ) -> list[str]:
        if not shape:
            return [self.result(value)]
        flat = axis(mul_all(shape[len(layer) :]), "flat")
        self.axes[flat] = index = next(self.names.indices())
        entry = self.entry(name, (*layer, extent(flat)), (*layer, flat))
        return self.loop(index, self.whole(extent(flat)), [f"{entry} = {value.text};"])

    def refusal(self, condition: str, shape: Sequence[Node]) -> list[str]:
        """Leave with a result of NaN."""
        leave = [] if self.returns else ["return;"]
        return [
            f"if ({condition}) {{",
            *indented([*self.fill("out", shape, (), Code("NAN")), *leave]),
            "}",
        ]

    def with_memory(self, body: list[str], shape: Sequence[Node]) -> list[str]:
        """Put small arrays of fixed length on the stack, and the rest in one block of the heap."""
        lines, heap, room = [], {}, _MOST_STACK_DOUBLES
        for name, lengths in self.buffers.items():
            length = mul_all(lengths)
            if length.op == "const" and 0 < length.attr <= room:
                lines.append(f"double {name}[{length.attr}] = {{0}};")
                room -= length.attr
            else:
                heap[name] = length
        if not heap:
            return lines + body
        first, *others = heap
        total = self.whole(tidy_index(add_all(heap.values()) + 1))  # calloc(0) may give NULL
        lines.append(f"double *{first} = calloc({total.text}, sizeof(double));")
        lines += self.refusal(f"!{first}", shape)
        for before, name in zip(heap, others, strict=False):
            lines.append(f"double *{name} = {before} + {self.whole(heap[before]).within(PRODUCT)};")
        if not self.returns:
            return [*lines, *body, f"free({first});"]
        name = next(self.temporaries)
        result = self.define(name, Code(body[-1].removeprefix("return ").removesuffix(";")))
        return [*lines, *body[:-1], result, f"free({first});", f"return {name};"]


class CModule(Module):
    """Functions in C, or in a language that extends it."""

    def native(self, operation: Operation) -> str:
        return operation.libm

    @staticmethod
    def lowered(roots: Sequence[Node]) -> list[Node]:
        return expand(roots, OPERATIONS.keys() - MARKERS)

    def formula_helper(self, name: str, arguments: list[str], body: Node) -> str:
        printer = CPrinter(self)
        printer.names = Names(arguments, is_safe_in_c)
        printer.begin([body])
        printer.lines.append(f"return {printer.real(body).text};")
        declared = {printer.names[a]: f"double {printer.names[a]}" for a in arguments}
        return _with_unused(f"static double {name}", declared, printer.lines)


class CFile(File, CModule):
    """A C file whose public functions all have the same arguments."""

    language = "C"
    longest_function = 4000

    def __init__(self, subject: Subject, name: str) -> None:
        super().__init__(subject, name, is_safe_in_c)
        self.sizes = Sizes(subject)
        self.point_length = self.names.fresh("len_at")
        self.arguments = {"at": "const double *at"}
        for array in subject.data:
            symbol = self.names[array.name]
            self.arguments[symbol] = ("const double *" if full_shape(array) else "double ") + symbol
        for size in self.sizes.arguments:
            self.arguments[self.names[size.attr]] = f"ptrdiff_t {self.names[size.attr]}"

    @cached_property
    def definitions(self) -> dict[str, str]:
        """The statement that defines each derived size and each parameter."""
        printer, found = CPrinter(self), {}
        printer.shortens = False
        for size, value in self.sizes.derived.items():
            name = self.names[size.attr]
            found[name] = printer.define(name, printer.whole(value))
        starts = self.subject.modes.inputs.starts
        found[self.point_length] = printer.define(self.point_length, printer.whole(starts[-1]))
        for param, start in zip(self.subject.formula.params, starts, strict=False):
            name, offset = self.names[param.name], printer.whole(start).text
            place = "at" if start is ZERO else f"&at[{offset}]"
            array, scalar = f"*{name} = {place}", f"{name} = at[{offset}]"
            found[name] = f"const double {array if param.shape else scalar};"
        return found

    def private_name(self, stem: str) -> str:
        return self.names.fresh(f"{self.name}_{stem}")

    def text(self) -> str:
        routines = self.subject.routines(in_scalars=True)
        test = self._write_test()
        functions = [self._public(routine, test) for routine in routines]
        used = words_in([*self.helpers, *functions])
        libraries = ["math", "stddef", *["stdlib"] * ("calloc" in used)]
        includes = "\n".join(f"#include <{library}.h>" for library in libraries)
        comment = _comment(self._header(routines, bool(test) or "calloc" in used))
        return "\n\n".join([comment, includes, *self.helpers, *functions]) + "\n"

    def _header(self, routines: list[Routine], may_refuse: bool) -> list[str]:
        lines = header(self.subject, self.names, self.name, self.sizes.arguments)
        notation = Notation(self.names)
        for size, value in self.sizes.derived.items():
            lines.append(f"    ({self.names[size.attr]} is {notation.whole(value).text}.)")
        lines += ["", "Each function overwrites `out`, which must not overlap the other arguments:"]
        for routine in routines:
            shape = f"an array {notation.shape(routine.shape)}" if routine.shape else "a number"
            lines.append(f"    {f'{self.name}_{routine.name}':{len(self.name) + 9}}  {shape}")
        notes = "All arrays are stored by rows. Build without -ffast-math, which undoes the stable"
        notes += " forms, and link with -lm."
        if self.subject.is_unbound:
            notes += " The formula's data vary by row, and the penalty's are constants."
        if may_refuse:
            notes += " If a size or an index is out of range, or memory runs out, `out` is all NaN."
        return lines + paragraph(notes)

    def _write_test(self) -> str:
        """Write what tests sizes and indices, and return the condition for a refusal."""
        printer = CPrinter(self)
        # A negative size leaves the length of `out` itself undefined.
        faults = size_faults(self.subject, self.sizes)
        faults = [f for f in faults if not (f.args[0].op == "size" and f.args[1] is ZERO)]
        conditions = [printer.code(fault).text for fault in faults]
        if self.index_test:
            conditions.append(f"{self._private(self.index_test, returns=True)} != 0.0")
        return " || ".join(conditions)

    def _private(self, routine: Routine, returns: bool = False) -> str:
        """Write a static function, which returns its number or writes `out`; and give its call."""
        printer = CPrinter(self)
        printer.returns = returns
        body = printer.body(self.loops(routine), routine.name, returns)
        body = needed(self.definitions, printer.with_memory(body, routine.shape))
        used, name = words_in(body), self.private_name(routine.name)
        arguments = {key: text for key, text in self._with_out.items() if key in used}
        head, verb = ("static double", "Returns") if returns else ("static void", "Writes")
        function = _function(f"{head} {name}", list(arguments.values()), body)
        self.helpers.append(f"/* {verb} {routine.summary}. */\n{function}")
        return f"{name}({', '.join(arguments)})"

    @property
    def _with_out(self) -> dict[str, str]:
        return {"at": "", "out": "double *out"} | self.arguments

    def _public(self, routine: Routine, test: str) -> str:
        printer = CPrinter(self)
        body = printer.refusal(test, routine.shape) if test else []
        if usual := usual_path(routine):
            leave = [f"{self._private(usual.rare)};", "return;"]
            body += printer.block("if", f"{self._private(usual.test, returns=True)} != 0.0", leave)
            routine = usual.routine
        body += printer.with_memory(printer.body(self.loops(routine), routine.name), routine.shape)
        body = needed(self.definitions, body)
        return _with_unused(f"void {self.name}_{routine.name}", self._with_out, body)


def _function(head: str, arguments: list[str], body: list[str]) -> str:
    return "\n".join([*listed(f"{head}(", arguments or ["void"], ")"), "{", *indented(body), "}"])


def _with_unused(head: str, arguments: dict[str, str], body: list[str]) -> str:
    used = words_in(body)
    unused = [f"(void){name};" for name in arguments if name not in used]
    return _function(head, list(arguments.values()), unused + body)


def _comment(lines: list[str]) -> str:
    """No text can close the comment, open another or form a trigraph."""
    text = "\n".join(f" * {line}".rstrip() for line in lines)
    text = re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)
    return f"/*{text[2:].encode('ascii', 'backslashreplace').decode()}\n */"
