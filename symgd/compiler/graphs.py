"""The graphs that get compiled: stabilised, with safe indices, and spread over the rows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from symgd.compiler.graph.build import ROW, add_all, load, sum_over
from symgd.compiler.graph.indices import clip_indices
from symgd.compiler.graph.node import ONE, Array, Node
from symgd.compiler.graph.rows import WEIGHT, by_rows, over_non_zeros
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.modes import Modes
from symgd.compiler.read.formula import Formula
from symgd.compiler.read.tensor import Tensor
from symgd.compiler.stabilise import stabilise
from symgd.errors import SymgdError, listing


@functools.lru_cache(maxsize=64)
def stabilised(formula: Formula) -> tuple[list[Node], list[str]]:
    """The formula's roots in stable form, and the identities that were used."""
    return stabilise(formula.roots)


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


@functools.lru_cache(maxsize=64)
def graphs_of(formula: Formula, kind: str = "function") -> Graphs:
    """`kind` is "function", "loss", "likelihood" or "least squares"."""
    *roots, penalty = clip_indices(stabilised(formula)[0], {p.name for p in formula.params})
    outputs = tuple(Tensor(node, t.axes) for node, t in zip(roots, formula.outputs, strict=True))
    if kind == "least squares":
        squares = add_all(sum_over(residual.node**2, *residual.axes) for residual in outputs)
        return Graphs(formula.params, (Tensor(squares),), outputs, penalty)
    outputs = (Tensor(-roots[0]),) if kind == "likelihood" else outputs
    return Graphs(formula.params, outputs, (), penalty)


@functools.lru_cache(maxsize=128)
def lifted_modes(
    graphs: Graphs, columns: frozenset[str], sparse: frozenset[str], summed: bool
) -> Modes:
    """The kernels' formulas, from the names of the columns and of the sparse ones among them."""
    if varying := sorted(columns.intersection(arrays_in([graphs.penalty]))):
        raise SymgdError(
            f"The penalty is added once, so it cannot use {listing(varying)}, which varies by row. "
            "Give one value, or move that part into the formula."
        )
    lifted = graphs.with_roots(over_non_zeros(by_rows(graphs.roots, columns), sparse))
    weight = load(Array(WEIGHT, by_row=True), ROW) if WEIGHT in columns else ONE
    return Modes(graphs.params, lifted.outputs, summed, lifted.residuals, weight)
