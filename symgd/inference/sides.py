"""Read a row's loss as a response that is set against a model, for pictures."""

from collections.abc import Iterable
from typing import NamedTuple

from symgd.compiler.graph.algebra import from_terms, terms
from symgd.compiler.graph.build import load, mul_all
from symgd.compiler.graph.node import Array, Node, const, is_integer
from symgd.compiler.graph.walk import arrays_in, dependents, replace, substitute, topological
from symgd.compiler.read.noise import SIGMA
from symgd.compiler.read.tensor import Tensor
from symgd.inference.response import is_data
from symgd.runtime.problem import Problem

_MOST_TRIED = 20  # differences in a loss, from the outermost in
_MOST_ENTRIES = 10  # of a vector of responses


class Sides(NamedTuple):
    """One number each, for a row. `noise` is the response's standard deviation, if it is given."""

    response: Node
    model: Node
    noise: Node | None = None


def sides_of(problem: Problem) -> list[Sides]:
    """The two sides of each `~`, or of the one difference through which the loss reads its data.

    A short vector of responses has a pair for each entry, and a complex one for each part.
    """
    formula, demands = problem.formula, problem.formula.demands
    if problem.kind == "function":
        return []
    noise = load(Array(SIGMA)) if SIGMA in formula.data else None
    roots = demands.residuals or formula.outputs
    if demands.responses:
        responses, residuals = _entries(demands.responses), _entries(roots)
        if len(responses) != len(residuals):
            return []
        pairs = zip(responses, residuals, strict=True)
        return [Sides(y, from_terms(terms(y - residual)), noise) for y, residual in pairs]
    if not formula.is_scalar:
        return []
    root, is_residual = roots[0].node, problem.kind == "least squares"
    found = _of_residual(root, noise, problem) if is_residual else _within(root, problem)
    return [found] if found else []


def _entries(tensors: Iterable[Tensor]) -> list[Node]:
    """Those of numbers and of short vectors, end to end; or none, if any is larger."""
    found: list[Node] = []
    for tensor in tensors:
        count = mul_all(tensor.shape)
        if tensor.rank > 1 or not is_integer(count) or count.attr > _MOST_ENTRIES:
            return []
        for k in range(int(count.attr)):
            found.append(substitute(tensor.node, dict.fromkeys(tensor.axes, const(k))))
    return found


def _of_residual(residual: Node, noise: Node | None, problem: Problem) -> Sides | None:
    """A column that divides it is the noise."""
    if residual.op == "div" and noise is None and is_data(residual.args[1], problem):
        residual, noise = residual.args
    found = _as_difference(residual, problem)
    return found and found._replace(noise=noise)


def _as_difference(node: Node, problem: Problem) -> Sides | None:
    """The response is the only term that is data alone."""
    parts = terms(node)
    found = [term for term in parts if is_data(term, problem)]
    if len(found) != 1 or len(parts) == 1:
        return None
    factor = -parts.pop(found[0])
    return Sides(found[0], from_terms({term: weight / factor for term, weight in parts.items()}))


def _within(loss: Node, problem: Problem) -> Sides | None:
    """As in abs(y - model). A model of no column would make any shifted column a response."""
    columns = problem.dataset.columns.keys()
    by_row = dependents([loss], columns)
    sums = [n for n in reversed(topological([loss])) if n.op == "add" and n in by_row]
    for node in sums[:_MOST_TRIED]:
        found = None if node.axes else _as_difference(node, problem)
        if found and columns & arrays_in([found.model]).keys():
            rest = replace([loss], {node: load(Array("#residual"))})
            if columns.isdisjoint(arrays_in(rest)):
                return found
    return None
