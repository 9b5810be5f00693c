"""The response that a fit explains, and its residuals, row by row."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symgd.compiler.graph.algebra import factors, terms
from symgd.compiler.graph.build import ROW, call, mul_all
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.indices import clip_indices
from symgd.compiler.graph.links.equations import groupings_in
from symgd.compiler.graph.node import ZERO, Node, const
from symgd.compiler.graph.rows import by_rows
from symgd.compiler.graph.walk import arrays_in
from symgd.compiler.read.formula import Formula
from symgd.errors import SymgdError
from symgd.inference.predict import values_by_row
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.problem import Problem

_ENTRIES_AT_ONCE = 2**18


class Response(NamedTuple):
    """What a row explains, in the units of its residual; and whether those differ by row."""

    node: Node
    is_weighted: bool = False


def response_of(problem: Problem) -> Response | None:
    """The one number in each row that is explained, if that is plain.

    It is the left of `~`, or else the only term of a residual that is data alone.
    """
    formula, demands = problem.formula, problem.formula.demands
    if not (formula.is_scalar and (demands.responses or problem.kind == "least squares")):
        return None
    side = (demands.responses or demands.residuals or formula.outputs)[0]
    if side.rank:
        return None
    is_stated = demands.responses and is_data(side.node, problem)
    found = Response(side.node) if is_stated else _data_term(side.node, problem)
    return None if found is None or groupings_in([found.node]) else found


def is_data(node: Node, problem: Problem) -> bool:
    """Whether a node reads a column, and nothing that is fitted."""
    names = arrays_in([node]).keys()
    return names.isdisjoint(problem.formula.unknowns) and bool(
        names & problem.dataset.columns.keys()
    )


def _data_term(residual: Node, problem: Problem) -> Response | None:
    """With the factors that it has, as in y/1000 - model and (y - model)/s."""
    powers, unknowns = factors(residual), problem.formula.unknowns
    fitted = [factor for factor in powers if not unknowns.isdisjoint(arrays_in([factor]))]
    if len(fitted) != 1 or powers.pop(fitted[0]) != 1:
        return None
    found = [(term, weight) for term, weight in terms(fitted[0]).items() if is_data(term, problem)]
    if len(found) != 1:
        return None
    (term, weight), scale = found[0], mul_all(f ** const(power) for f, power in powers.items())
    return Response(call("abs", const(weight) * scale) * term, is_data(scale, problem))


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
