"""Notice a model that was given to least squares in place of its residual."""

from collections.abc import Collection, Sequence

from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.graph.walk import replace, topological
from symgd.errors import listing
from symgd.fitting.objective import Objective
from symgd.fitting.status import warn


def warn_if_no_response(objective: Objective) -> None:
    """Warn if parameters of 0, which the fit may choose, leave no residual whatever the data."""
    problem, space = objective.problem, objective.space
    formula, has_rows = problem.formula, problem.dataset.columns.keys() - {WEIGHT}
    is_plain = formula.penalty is ZERO and not problem.statement.relation
    if problem.kind != "least squares" or not (has_rows and is_plain):
        return
    may_be_zero = (space.lower <= 0) & (space.upper >= 0)
    free = [name for name, span in space.spans.items() if may_be_zero[span].all()]
    if names := _vanishing([output.node for output in formula.outputs], free):
        warn(
            f"The residual is 0 for any data where {listing(names)} is 0, so the formula seems to "
            "be a model with no response, which is fitted to zero. Name the response, as in "
            "'y ~ a*exp(-k*t)'."
        )


def _vanishing(roots: Sequence[Node], free: Collection[str]) -> list[str]:
    """Free parameters whose being 0 makes all the roots 0, or none."""
    order = topological(roots)
    loads = [node for node in order if node.op == "load" and node.attr.name in free]
    causes = {ZERO: set[str]()} | {node: {node.attr.name} for node in loads}
    for node in order:
        parts = [causes.get(arg) for arg in node.args[node.operation.branches :]]
        found = [part for part in parts if part is not None]
        if found and (node.op == "mul" or (node.op == "div" and parts[0] is not None)):
            causes[node] = found[0]
        elif node.op in ("add", "neg", "sum", "select") and found == parts:
            causes[node] = set().union(*found)
    if all(root in causes for root in roots):
        return sorted(set().union(*(causes[root] for root in roots)))
    folds = all(root is ZERO for root in replace(roots, dict.fromkeys(loads, ZERO)))
    return sorted({node.attr.name for node in loads}) if folds else []  # as 1 - exp(-k*t) does
