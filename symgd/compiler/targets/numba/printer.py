"""Python loops for numba."""

import math
from collections.abc import Sequence

from symgd.compiler.graph.node import Node
from symgd.compiler.graph.operations import Operation
from symgd.compiler.targets.source import templates
from symgd.compiler.targets.source.expressions import Code
from symgd.compiler.targets.source.module import indented, listed, needed
from symgd.compiler.targets.source.names import words_in
from symgd.compiler.targets.source.python import PythonModule, shape_text
from symgd.compiler.targets.source.statements import LoopPrinter


class NumbaPrinter(LoopPrinter):
    """The statements of one jitted function."""

    module: "NumbaModule"

    def loop(self, index: str, length: Code, body: list[str], start: str = "0") -> list[str]:
        ends = length.text if start == "0" else f"{start}, {length.text}"
        return [f"for {index} in range({ends}):", *indented(body)]

    def block(self, keyword: str, condition: str, body: list[str]) -> list[str]:
        return [f"{keyword} {condition}:", *indented(body)]

    def entry(self, name: str, shape: Sequence[Node], indices: Sequence[Node]) -> str:
        return f"{name}[{', '.join(self.whole(index).text for index in indices)}]"

    def fill(
        self, name: str, shape: Sequence[Node], layer: Sequence[Node], value: Code
    ) -> list[str]:
        return [f"{self.entry(name, shape, layer) if layer else name}.fill({value.text})"]

    def template(self, stem: str) -> str:
        return self.module.template(stem, f"{self.module.decorator}\n{templates.NUMBA[stem]}")

    def part(self, name: str, body: list[str]) -> list[str]:
        module, body = self.module, needed(self.module.definitions, body)
        used = words_in(body)
        visible = [*module.checked, "out", *self.buffers, module.row]
        arguments = [variable for variable in visible if variable in used]
        module.helpers.append(module.function(name, arguments, body))
        return listed(f"{name}(", arguments, ")")

    def allocations(self, arrays: dict[str, tuple[Node, ...]]) -> list[str]:
        """The statements that make arrays."""

        def lengths(shape: tuple[Node, ...]) -> str:
            return shape_text(self, shape) if shape[1:] else self.whole(*shape).text

        return [f"{name} = np.empty({lengths(shape)})" for name, shape in arrays.items()]


class NumbaModule(PythonModule):
    """Jitted functions.

    Attributes
    ----------
    checked : the variables that a function has at hand, and passes to its parts.
    definitions : the statement that gives each other symbol its value, from those.
    """

    language = "numba"
    decorator = '@njit(error_model="numpy")'
    checked: list[str]
    definitions: dict[str, str]

    def printer(self) -> NumbaPrinter:
        return NumbaPrinter(self)

    def native(self, operation: Operation) -> str:
        if not operation.libm:
            return ""
        if operation.numpy and "." not in operation.numpy:
            return f"np.{operation.numpy}"
        name = "gamma" if operation.libm == "tgamma" else operation.libm
        return f"math.{name}" if hasattr(math, name) else ""
