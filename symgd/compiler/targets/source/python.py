"""What the numba and the NumPy files share: how arguments are converted, measured and checked."""

from symgd.compiler.graph.build import ROW_COUNT, ne, size
from symgd.compiler.graph.node import ZERO, Array, Node
from symgd.compiler.targets.source.expressions import Printer
from symgd.compiler.targets.source.file import File
from symgd.compiler.targets.source.guards import size_faults
from symgd.compiler.targets.source.header import Notation, header, paragraph
from symgd.compiler.targets.source.module import Module, indented, listed, needed
from symgd.compiler.targets.source.names import Names, is_safe_in_python, words_in
from symgd.compiler.targets.source.sizes import Fact, Sizes
from symgd.compiler.targets.source.subject import Routine, Subject, full_shape


class PythonModule(Module):
    """Functions in Python."""

    decorator: str

    def printer(self) -> Printer:
        """A printer for one function."""
        raise NotImplementedError

    def private_name(self, stem: str) -> str:
        return f"_{stem}"

    def function(self, name: str, arguments: list[str], body: list[str], summary: str = "") -> str:
        """The text of a function."""
        head = [*self.decorator.splitlines(), *listed(f"def {name}(", arguments, "):")]
        return "\n".join([*head, *indented([f'"""{summary}."""'] * bool(summary) + body)])

    def formula_helper(self, name: str, arguments: list[str], body: Node) -> str:
        printer = self.printer()
        printer.names = Names(arguments, is_safe_in_python)
        printer.begin([body])
        printer.lines.append(f"return {printer.real(body).text}")
        return self.function(name, [printer.names[a] for a in arguments], printer.lines)


class PythonFile(PythonModule, File):
    """A Python module whose public functions all have the same arguments.

    Attributes
    ----------
    arguments : the names that the caller passes.
    checked : the same, and the sizes that follow from their shapes.
    """

    in_scalars = False

    def __init__(self, subject: Subject, name: str) -> None:
        super().__init__(subject, name, is_safe_in_python)
        self._measured = self._measure()
        self.sizes = Sizes(subject, [fact for facts in self._measured.values() for fact in facts])
        symbols = [*(a.name for a in subject.data), *(n.attr for n in self.sizes.arguments)]
        self.arguments = ["at", *(self.names[symbol] for symbol in symbols)]
        self.checked = [*self.arguments, *(self.names[n.attr] for n in self.sizes.derived)]

    def statements(self, routine: Routine) -> list[str]:
        """The body of a function, after its arguments are checked and unpacked."""
        raise NotImplementedError

    def imports(self, used: set[str]) -> list[str]:
        """The import statements, given the words that the code uses."""
        raise NotImplementedError

    def as_number(self, name: str) -> str:
        """An argument as one float."""
        raise NotImplementedError

    def _definitions(self) -> dict[str, str]:
        """The statement that takes each parameter out of the point."""
        printer, found = self.printer(), {}
        starts = [printer.whole(start).text for start in self.subject.modes.inputs.starts]
        params = self.subject.formula.params
        for param, start, stop in zip(params, starts, starts[1:], strict=False):
            value = f"at[{start}]"
            if param.shape:
                value = "at" if len(params) == 1 else f"at[{start}:{stop}]".replace("[0:", "[:")
            if len(param.shape) > 1:
                value += f".reshape({shape_text(printer, param.shape)})"
            found[self.names[param.name]] = f"{self.names[param.name]} = {value}"
        return found

    def text(self) -> str:
        routines, self.definitions = self.subject.routines(self.in_scalars), self._definitions()
        check = self._write_check()
        functions = [self._public(routine, check) for routine in routines]
        imports = "\n".join(self.imports(words_in([*self.helpers, *functions])))
        docstring = "\n".join(self._header(routines)).replace("\\", "\\\\").replace('"', '\\"')
        top = f'"""{docstring}\n"""\n\n{imports}'
        return "\n\n\n".join([top, *self.helpers, *functions]) + "\n"

    def _header(self, routines: list[Routine]) -> list[str]:
        lines = header(self.subject, self.names, self.name, self.sizes.arguments)
        notation = Notation(self.names)
        lines += ["", "The results:"]
        for routine in routines:
            shape = f"an array {notation.shape(routine.shape)}" if routine.shape else "a float"
            lines.append(f"    {routine.name:8}  {shape}")
        notes = "Wrong shapes raise ValueError."
        if derived := [self.names[n.attr] for n in self.sizes.derived]:
            notes = f"The shapes of the arguments give {', '.join(derived)}. {notes}"
        if self.index_test:
            notes += " An index that is not whole or not in range raises IndexError."
        if self.subject.is_unbound and self.subject.columns:
            notes += " An argument that is the same in every row may leave the axis of rows out."
        return lines + paragraph(notes)

    def _public(self, routine: Routine, check: list[str]) -> str:
        body = check + needed(self.definitions, self.statements(routine))
        return self.function(routine.name, self.arguments, body, f"Return {routine.summary}")

    def _broadcasts(self, array: Array) -> bool:
        return array.by_row and self.subject.is_unbound

    def _measure(self) -> dict[str, list[Fact]]:
        """For each argument, its lengths in the formula and a size for each actual one."""

        def actual(text: str) -> Node:
            self.names.alias(f"#{text}", text)
            return size(f"#{text}")

        found: dict[str, list[Fact]] = {}
        for array in self.subject.data:
            name = self.names[array.name]
            lengths = list(enumerate(full_shape(array)))[self._broadcasts(array) :]
            found[name] = [(length, actual(f"{name}.shape[{k}]")) for k, length in lengths]
        if counts := [
            f"len({self.names[a.name]})" for a in self.subject.data if self._broadcasts(a)
        ]:
            most = counts[0] if len(counts) == 1 else f"max({', '.join(counts)})"
            found[self.names[ROW_COUNT.attr]] = [(ROW_COUNT, actual(most))]
        return found | {"at": [(self.subject.modes.inputs.size, actual("len(at)"))]}

    def _write_check(self) -> list[str]:
        """Write the function that every public one starts with, and return its call."""
        printer = self.printer()
        body = ["at = np.asarray(at, np.float64).ravel()"]
        body += [line for array in self.subject.data for line in self._converted(array)]
        for name in (self.names[n.attr] for n in self.sizes.arguments):
            body += _refusal(f"{name} != int({name})", f"{name} must be a whole number")
            body.append(f"{name} = int({name})")
        for n, value in self.sizes.derived.items():
            body.append(f"{self.names[n.attr]} = {printer.whole(value).text}")
        body += self._shape_tests(printer)
        for array in filter(self._broadcasts, self.subject.data):
            name, shape = self.names[array.name], shape_text(printer, full_shape(array))
            body.append(f"{name} = np.broadcast_to({name}, {shape})")
        body += self._index_test()
        returned = f"return {', '.join(self.checked)}"
        body += [returned] if len(returned) <= 92 else listed("return (", self.checked, ")")
        summary = "Return the arguments as floats, and the sizes; or refuse them"
        self.helpers.append(self.function("_checked", self.arguments, body, summary))
        line = f"{', '.join(self.checked)} = _checked({', '.join(self.arguments)})"
        if len(line) <= 96:
            return [line]
        targets = listed("(", self.checked, ") = _checked(")
        return [*targets, *indented(listed("", self.arguments, "")), ")"]

    def _converted(self, array: Array) -> list[str]:
        name, rank = self.names[array.name], len(full_shape(array))
        if not rank:
            return [f"{name} = {self.as_number(name)}"]
        value = f"np.asarray({name}, np.float64)"
        if self._broadcasts(array) and rank <= 2:
            value = f"np.atleast_{rank}d({value})"
        message = f"{name} must have {rank} {'axis' if rank == 1 else 'axes'}"
        if not self._broadcasts(array) or rank <= 2:
            return [f"{name} = {value}", *_refusal(f"{name}.ndim != {rank}", message)]
        return [
            f"{name} = np.ascontiguousarray({value})",
            *_refusal(f"not {rank - 1} <= {name}.ndim <= {rank}", f"{message}, or one fewer"),
            f"{name} = {name}.reshape((-1,) + {name}.shape[-{rank - 1}:])",
        ]

    def _shape_tests(self, printer: Printer) -> list[str]:
        lines = []
        notation = Notation(self.names)
        for facts in self._measured.values():
            for length, actual in facts:
                if self.sizes.resolved(length - actual) is not ZERO:
                    message = f"{notation.whole(actual).text} must be {notation.whole(length).text}"
                    lines += _refusal(printer.code(ne(actual, length)).text, message)
        for fault in size_faults(self.subject, self.sizes):
            message = f"the sizes do not fit the formula, as {notation.code(fault).text}"
            lines += _refusal(printer.code(fault).text, message)
        return lines

    def _index_test(self) -> list[str]:
        if not self.index_test:
            return []
        body = needed(self.definitions, self.statements(self.index_test))
        arguments = [name for name in self.checked if name in words_in(body)]
        name = self.private_name(self.index_test.name)
        self.helpers.append(
            self.function(name, arguments, body, f"Return {self.index_test.summary}")
        )
        message = "an index is not a whole number within its array"
        return _refusal(f"{name}({', '.join(arguments)})", message, "IndexError")


def shape_text(printer: Printer, lengths: tuple[Node, ...]) -> str:
    """A shape as a tuple."""
    return f"({', '.join(printer.whole(n).text for n in lengths)}{',' * (len(lengths) == 1)})"


def _refusal(condition: str, message: str, error: str = "ValueError") -> list[str]:
    return [f"if {condition}:", f'    raise {error}("{message}")']
