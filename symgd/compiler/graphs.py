"""A function or a loss as stable graphs with safe indices, before any data."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from symgd.compiler.graph.build import ROW, load
from symgd.compiler.graph.node import ONE, Array, Node
from symgd.compiler.graph.rows import WEIGHT, by_rows, over_non_zeros
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.modes import Modes
from symgd.compiler.read.tensor import Tensor
from symgd.errors import SymgdError, listing


@dataclass(frozen=True)
class Graphs:
    """A function or a loss, ready to differentiate.

    Attributes
    ----------
    outputs : the function's value, or one row's loss.
    residuals : for least squares, what that loss is the sum of squares of.
    """

    params: tuple[Array, ...]
    outputs: tuple[Tensor, ...]
    residuals: tuple[Tensor, ...]
    penalty: Node

    @property
    def roots(self) -> list[Node]:
        """The nodes of the outputs, the residuals and the penalty."""
        return [*(tensor.node for tensor in (*self.outputs, *self.residuals)), self.penalty]

    def with_roots(self, roots: Sequence[Node]) -> "Graphs":
        """The same graphs after a rewrite of `roots`."""
        old = (*self.outputs, *self.residuals)
        new = tuple(Tensor(node, tensor.axes) for node, tensor in zip(roots, old, strict=False))
        return Graphs(self.params, new[: len(self.outputs)], new[len(self.outputs) :], roots[-1])

    @functools.lru_cache(maxsize=128)  # noqa: B019 (equal graphs are meant to share their modes)
    def over_rows(self, columns: frozenset[str], sparse: frozenset[str], summed: bool) -> Modes:
        """The kernels' formulas, given the names of the columns and of the sparse ones."""
        if varying := sorted(columns.intersection(arrays_in([self.penalty]))):
            raise SymgdError(
                f"The penalty is added once, so it cannot use {listing(varying)}, which varies by "
                "row. Give one value, or move that part into the formula."
            )
        lifted = self.with_roots(over_non_zeros(by_rows(self.roots, columns), sparse))
        weight = load(Array(WEIGHT, by_row=True), ROW) if WEIGHT in columns else ONE
        return Modes(self.params, lifted.outputs, summed, lifted.residuals, weight)
