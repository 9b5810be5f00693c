"""The kernels of one formula, which share a frame."""

import functools

from symgd.compiler.graph.collector import uncollected
from symgd.compiler.modes import Modes
from symgd.progress import announce_if_slow
from symgd.runtime import loader
from symgd.runtime.kernel import Kernel


class Program:
    """Compiles each mode on first use."""

    def __init__(self, modes: Modes, backend: str) -> None:
        self.modes, self.signature, self.backend = modes, modes.signature, backend
        self._kernels: dict[str, Kernel] = {}

    def kernel(self, mode: str) -> Kernel:
        """The kernel of a mode."""
        if mode not in self._kernels:
            with loader.lock, announce_if_slow("compiling the formula"), uncollected():
                if mode not in self._kernels:
                    result = self.modes.result(mode)
                    self._kernels[mode] = Kernel(result, self.signature, self.backend)
        return self._kernels[mode]


@functools.lru_cache(maxsize=128)
def program_for(modes: Modes, backend: str) -> Program:
    """One program for equal formulas, however often they are stated or bound."""
    return Program(modes, "auto" if backend == "cuda" else backend)  # for what has no rows
