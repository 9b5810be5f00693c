"""A stand-alone file of jitted functions."""

from symgd.compiler.targets.numba.printer import NumbaModule
from symgd.compiler.targets.source.python import PythonFile
from symgd.compiler.targets.source.subject import Routine


class NumbaFile(PythonFile, NumbaModule):
    """A module of functions that other jitted functions can call."""

    in_scalars = True

    def imports(self, used: set[str]) -> list[str]:
        standard = ["import math", ""] * ("math" in used)
        return [*standard, "import numpy as np", "from numba import njit"]

    def as_number(self, name: str) -> str:
        return f"float({name})"

    def statements(self, routine: Routine) -> list[str]:
        printer = self.printer()
        body = printer.body(self.loops(routine), routine.name, returns=not routine.shape)
        if not routine.shape:
            return printer.allocations(printer.buffers) + body
        return [
            *printer.allocations({"out": routine.shape, **printer.buffers}),
            *body,
            "return out",
        ]
