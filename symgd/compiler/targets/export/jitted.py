"""Python loops for numba."""

import math
from collections.abc import Sequence

from symgd.compiler.graph.node import Node
from symgd.compiler.graph.operations import Operation
from symgd.compiler.targets.export import templates
from symgd.compiler.targets.export.expressions import Code
from symgd.compiler.targets.export.file import indented, listed, needed
from symgd.compiler.targets.export.names import words_in
from symgd.compiler.targets.export.nests import LoopPrinter
from symgd.compiler.targets.export.python import PythonFile, shape_text
from symgd.compiler.targets.export.subject import Routine


class NumbaPrinter(LoopPrinter):
    """The statements of one jitted function."""

    file: "NumbaFile"

    def loop(self, index: str, length: Code, body: list[str]) -> list[str]:
        return [f"for {index} in range({length.text}):", *indented(body)]

    def entry(self, name: str, shape: Sequence[Node], indices: Sequence[Node]) -> str:
        return f"{name}[{', '.join(self.whole(index).text for index in indices)}]"

    def subarray(self, name: str, shape: Sequence[Node], indices: Sequence[Node]) -> str:
        return self.entry(name, shape, indices) if indices else name

    def template(self, stem: str) -> str:
        return self.file.template(stem, f"{self.file.decorator}\n{templates.NUMBA[stem]}")

    def part(self, name: str, body: list[str]) -> list[str]:
        file, body = self.file, needed(self.file.definitions, body)
        used = words_in(body)
        visible = [*file.checked, "out", file.kept, *self.buffers, file.row]
        arguments = [variable for variable in visible if variable in used]
        file.helpers.append(file.function(name, arguments, body))
        return listed(f"{name}(", arguments, ")")

    def allocation(self, name: str, shape: tuple[Node, ...], function: str = "empty") -> str:
        """The statement that makes an array."""
        lengths = self.whole(shape[0]).text if len(shape) == 1 else shape_text(self, shape)
        return f"{name} = np.{function}({lengths})"


class NumbaFile(PythonFile):
    """A module of functions that other jitted functions can call."""

    language = "numba"
    decorator = '@njit(error_model="numpy")'

    def printer(self) -> NumbaPrinter:
        return NumbaPrinter(self)

    def imports(self, used: set[str]) -> list[str]:
        standard = ["import math", ""] * ("math" in used)
        return [*standard, "import numpy as np", "from numba import njit"]

    def as_number(self, name: str) -> str:
        return f"float({name})"

    def native(self, operation: Operation) -> str:
        if not operation.libm:
            return ""
        if operation.numpy and "." not in operation.numpy:
            return f"np.{operation.numpy}"
        name = "gamma" if operation.libm == "tgamma" else operation.libm
        return f"math.{name}" if hasattr(math, name) else ""

    def statements(self, routine: Routine) -> list[str]:
        printer = self.printer()
        body = printer.body(routine)
        memory = [printer.allocation(name, shape) for name, shape in printer.buffers.items()]
        if not routine.shape:
            return memory + body
        out = printer.allocation("out", routine.shape, "empty" if printer.fills_out else "zeros")
        return [out, *memory, *body, "return out"]
