"""What all generated source shares: its names, and helpers that are written on demand."""

import inspect
from collections.abc import Callable, Iterable, Sequence

from symgd.compiler.graph.build import ROW_COUNT, load
from symgd.compiler.graph.node import Array, Node
from symgd.compiler.graph.operations import OPERATIONS, Operation
from symgd.compiler.graph.walk import rewrite
from symgd.compiler.loops.expand import expand
from symgd.compiler.targets.source.expressions import Code, called
from symgd.compiler.targets.source.names import Names, words_in
from symgd.errors import SymgdError

MARKERS = ("frozen", "seldom", "rarely", "polynomial")  # they mean something only to the compiler


class Module:
    """The functions of one piece of source.

    Attributes
    ----------
    helpers : the text of each function that the public ones call, callees first.
    row, kept : the names of the row's number, and of the variables that a function's parts share.
    """

    language: str

    def __init__(self, names: Names) -> None:
        self.names = names
        self.names.alias(ROW_COUNT.attr, self.names.fresh("rows"))
        self.row, self.kept = self.names.fresh("row"), self.names.fresh("kept")
        self.helpers: list[str] = []
        self._helper_names: dict[str, str] = {}

    def private_name(self, stem: str) -> str:
        """Take a name for a function that is not for the user to call."""
        raise NotImplementedError

    def native(self, operation: Operation) -> str:
        """The language's own name for a function, or nothing."""
        raise NotImplementedError

    def formula_helper(self, name: str, arguments: list[str], body: Node) -> str:
        """The text of a function of numbers, whose body reads them as symbols."""
        raise NotImplementedError

    @staticmethod
    def lowered(roots: Sequence[Node]) -> list[Node]:
        """Graphs as they are printed."""

        def lower(node: Node) -> Node | None:
            if node.op == "const":
                return expand([node], ())[0]  # refuses one that no float can hold
            operation = node.operation  # a helper takes only numbers
            inline = node.op in MARKERS or operation.rank or operation.inlined
            return operation.rewritten(node, operation.formula) if inline else None

        return rewrite(roots, lower)

    def helper(self, stem: str, write: Callable[[str], str]) -> str:
        """The name of a helper, which is written, given that name, when it is first used."""
        if stem not in self._helper_names:
            name = self._helper_names[stem] = self.private_name(stem)
            text = write(name)
            self.helpers.append(text)
        return self._helper_names[stem]

    def template(self, stem: str, text: str) -> str:
        """The name of a helper whose text is at hand, with NAME in place of that name."""
        return self.helper(stem, lambda name: text.replace("NAME", name))

    def call(self, node: Node, operands: list[Code]) -> Code:
        """An operation of the table: the language's own function, or one from its formula."""
        operation = OPERATIONS.get(node.op, Operation())
        if native := self.native(operation):
            return called(native, *operands)
        if (formula := operation.formula) is None:
            return self.external(node, operands)
        arguments = list(inspect.signature(formula).parameters)[: len(operands)]
        # The order of a derivative shapes the formula itself, so each order is its own helper.
        order = node.args[: arguments[0] == "order"]
        arguments = arguments[len(order) :]

        def write(name: str) -> str:
            body = formula(*order, *(load(Array(argument)) for argument in arguments))
            return self.formula_helper(name, arguments, self.lowered([body])[0])

        stem = node.op + "".join(f"_{part.attr}" for part in order)
        return called(self.helper(stem, write), *operands[len(order) :])

    def external(self, node: Node, operands: list[Code]) -> Code:
        """A function that the language lacks, and that has no formula."""
        if node.op == "user":
            raise SymgdError(
                f"The function {node.attr.name} is computed by Python code of its own, which "
                "cannot be exported. Give it a formula (_eval_rewrite or doit)."
            )
        raise SymgdError(
            f"{self.language} has no function {OPERATIONS[node.op].sympy or node.op}, which the "
            "formula or its derivatives need. Export to 'numpy', which takes it from SciPy."
        )


def needed(definitions: dict[str, str], body: list[str]) -> list[str]:
    """The body, after those of the definitions that it uses, directly or not."""
    used, kept = words_in(body), []
    for name in reversed(definitions):
        if name in used:
            kept.append(definitions[name])
            used |= words_in(kept[-1:])
    return [*reversed(kept), *body]


def indented(lines: Iterable[str]) -> list[str]:
    """One level deeper."""
    return [f"    {line}" if line else "" for line in lines]


def listed(opening: str, items: Iterable[str], closing: str) -> list[str]:
    """A bracketed list: on one line if it fits, else filled into several."""
    items = list(items)
    if len(line := opening + ", ".join(items) + closing) <= 96:
        return [line]
    lines = [opening]
    for item in items:
        if len(lines) == 1 or len(lines[-1]) + len(item) > 92:
            lines.append("   ")
        lines[-1] += f" {item},"
    return [*lines[:-1], lines[-1][:-1] + closing]
