"""Read a row's loss as a response that is set against a model, for pictures."""

from typing import NamedTuple

from symgd.compiler.graph.algebra import from_terms, terms
from symgd.compiler.graph.build import load
from symgd.compiler.graph.node import Array, Node
from symgd.compiler.graph.walk import arrays_in, dependents, replace, topological
from symgd.compiler.read.noise import SIGMA
from symgd.runtime.problem import Problem

_MOST_TRIED = 20  # differences in a loss, from the outermost in


class Sides(NamedTuple):
    """One number each, for a row. `noise` is the response's standard deviation, if it is given."""

    response: Node
    model: Node
    noise: Node | None = None


def sides_of(problem: Problem) -> Sides | None:
    """The two sides of `~`, or of the one difference through which the loss reads its data."""
    formula = problem.formula
    if problem.kind == "function" or not formula.is_scalar:
        return None
    demands, noise = formula.demands, load(Array(SIGMA)) if SIGMA in formula.data else None
    root = (demands.residuals or formula.outputs)[0]
    if root.rank:
        return None
    if demands.responses:
        response = demands.responses[0].node
        return Sides(response, from_terms(terms(response - root.node)), noise)
    if problem.kind != "least squares":
        return _within(root.node, problem)
    residual = root.node
    if residual.op == "div" and noise is None and _is_data(residual.args[1], problem):
        residual, noise = residual.args
    found = _as_difference(residual, problem)
    return found and found._replace(noise=noise)


def _is_data(node: Node, problem: Problem) -> bool:
    names = arrays_in([node]).keys()
    is_fitted = any(param.name in names for param in problem.formula.params)
    return not is_fitted and not names.isdisjoint(problem.dataset.columns)


def _as_difference(node: Node, problem: Problem) -> Sides | None:
    """The response is the only term that is data alone."""
    parts = terms(node)
    found = [term for term in parts if _is_data(term, problem)]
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
