"""The kernels of one formula, which share a frame."""

import functools
from collections.abc import Sequence

from symgd.compiler.graph.build import ROW_COUNT
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.loops.signature import Signature
from symgd.compiler.modes import Modes
from symgd.compiler.structure import lengths_in, size_names
from symgd.progress import announce_if_slow
from symgd.runtime import loader
from symgd.runtime.kernel import Kernel


class Program:
    """Compiles each mode on first use. A mode is a method of `Modes`, with its arguments."""

    def __init__(self, modes: Modes) -> None:
        self.modes = modes
        self.signature = signature_of(modes)
        self._kernels: dict[str, Kernel] = {}

    def kernel(self, mode: str) -> Kernel:
        """The kernel of a mode."""
        if mode not in self._kernels:
            with loader.lock, announce_if_slow("compiling the formula"):
                if mode not in self._kernels:
                    method, *words = mode.split()
                    self._kernels[mode] = Kernel(
                        getattr(self.modes, method)(*words), self.signature
                    )
        return self._kernels[mode]


@functools.lru_cache(maxsize=128)
def program_for(modes: Modes) -> Program:
    """One program for equal formulas, however often they are stated or bound."""
    return Program(modes)


def signature_of(modes: Modes) -> Signature:
    """The sizes and symbols that a formula's kernels read."""
    tensors = (*modes.outputs, *modes.residuals)
    roots: Sequence[Node] = [*(n for t in tensors for n in (t.node, *t.axes)), modes.weight]
    lengths = [*lengths_in(list(roots)), *(n for param in modes.params for n in param.shape)]
    # The length of a sparse row is read from columns of its own.
    arrays = arrays_in([*roots, *lengths])
    sizes = frozenset().union(*map(size_names, lengths)) - {ROW_COUNT.attr}
    params = {param.name for param in modes.params}
    data = tuple(arrays[name] for name in sorted(arrays) if name not in params)
    return Signature(modes.params, tuple(sorted(sizes)), data)
