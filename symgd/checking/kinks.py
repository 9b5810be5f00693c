"""Where a formula may have no derivative."""

from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.operations import TRUTH
from symgd.compiler.graph.variables import holds_variable
from symgd.compiler.graph.walk import dependents, topological
from symgd.compiler.read.formula import Formula

_MOST_LISTED = 20


def kinks(formula: Formula) -> tuple[str, ...]:
    """Each kink or jump in the parameters, in words."""
    names = [param.name for param in formula.params]
    active = dependents(formula.roots, names)
    order = topological(formula.roots)
    found = list(dict.fromkeys(kink for node in order if node in active and (kink := _kink(node))))
    if len(found) > _MOST_LISTED:
        found[_MOST_LISTED:] = [f"and {len(found) - _MOST_LISTED} more"]
    return tuple(found)


def _kink(node: Node) -> str:
    place = "" if holds_variable(node) else node.operation.kink(node)  # an integral smooths it
    return place and f"{'the branch on ' * (node.type == TRUTH)}{describe(node)}, where {place}"
