"""The response that a fit explains, and its residuals, row by row."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from symgd.compiler.graph.algebra import terms
from symgd.compiler.graph.build import ROW
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.indices import clip_indices
from symgd.compiler.graph.links.equations import groupings_in
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.graph.rows import by_rows
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.read.formula import Formula
from symgd.errors import SymgdError
from symgd.inference.predict import values_by_row
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.problem import Problem

_ENTRIES_AT_ONCE = 2**18


def response_of(problem: Problem) -> Node | None:
    """The one number in each row that is explained, if that is plain.

    It is the left of `~`, or else the only term of a residual that is data alone.
    """
    formula, columns = problem.formula, problem.dataset.columns
    demands, params = formula.demands, {param.name for param in formula.params}
    if not formula.is_scalar:
        return None
    if demands.responses:
        candidates = [side.node for side in demands.responses if not side.rank]
    elif problem.kind == "least squares":
        candidates = list(terms((demands.residuals or formula.outputs)[0].node))
    else:
        return None
    uses = {node: arrays_in([node]).keys() for node in candidates}
    found = [node for node, names in uses.items() if names & columns.keys() and not names & params]
    return found[0] if len(found) == 1 and not groupings_in(found) else None


def residuals(problem: Problem, sizes: Sizes, x: np.ndarray) -> np.ndarray:
    """Each row's residuals in the units of its response."""
    if not (problem.kind == "least squares" or problem.formula.demands.residuals):
        raise SymgdError(
            "Residuals need LeastSquares, or a Likelihood that is stated with ~. Here, give your "
            "own formula for them to predict."
        )
    if not problem.is_local:
        raise SymgdError(
            "Residuals are one for each row, so they need data in memory. Map predict over the "
            "chunks."
        )
    dataset = replace(problem.dataset, formula=_as_residuals(problem.formula))
    return values_by_row(dataset, sizes, x)


@functools.lru_cache(maxsize=64)
def _as_residuals(formula: Formula) -> Formula:
    outputs = tuple(formula.demands.residuals or formula.outputs)
    return replace(formula, outputs=outputs, penalty=ZERO)


def in_blocks(
    nodes: Sequence[Node], sizes: Sizes, dataset: Dataset
) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """Numbers that depend on the data alone, for a range of rows at a time."""
    needed = {n: v for n, v in dataset.columns.items() if n in arrays_in(nodes)}
    lifted, own = by_rows(clip_indices(nodes), needed), replace(dataset, columns=needed)
    for rows in row_ranges(own):
        run = Interpreter({**sizes, **own.values_at(rows), "#rows": rows.stop - rows.start})
        yield rows, [np.asarray(run.spread(node, (ROW,)), float) for node in lifted]


def row_ranges(dataset: Dataset) -> Iterator[slice]:
    """Ranges of rows whose values take little memory."""
    width = sum(int(np.prod(column.shape[1:])) for column in dataset.columns.values())
    step = max(1, _ENTRIES_AT_ONCE // max(width, 1))
    return (slice(k, min(k + step, dataset.rows)) for k in range(0, dataset.rows, step))
