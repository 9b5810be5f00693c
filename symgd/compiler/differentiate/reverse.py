"""Reverse mode: the derivative of one scalar in every parameter, for the cost of the scalar."""

from collections.abc import Callable, Collection, Iterable, Iterator

from symgd.compiler.differentiate.linear import plus, times, total
from symgd.compiler.differentiate.partials import (
    MATRIX_FUNCTIONS,
    active_nodes,
    matrix_slope,
    partials,
)
from symgd.compiler.graph.build import axes_for, extent
from symgd.compiler.graph.node import ONE, ZERO, Node
from symgd.compiler.graph.walk import substitute

# For each entry of a parameter that is read, such as w[i + 1], what to add to the gradient there.
Derivative = dict[Node, Node]
Partials = Callable[[Node, Collection[Node]], list[tuple[Node, Node]]]


def gradient(
    root: Node, names: Collection[str], per: Iterable[Node] = (), rules: Partials = partials
) -> Derivative:
    """Differentiate a scalar in the named symbols.

    Parameters
    ----------
    per : free axes of the root that are not summed over, as the rows are for one row's gradient.
        The graph must bind none of them.
    rules : the derivative of one node in its operands.
    """
    kept = frozenset(per)
    order = active_nodes([root], names)
    active = set(order)
    adjoints = {root: ONE}
    result: Derivative = {}
    for node in reversed(order):
        adjoint = adjoints.pop(node, ZERO)
        if adjoint is ZERO:
            continue
        if node.op == "load":
            result[node] = adjoint
            continue
        for operand, share in _shares(node, adjoint, active, kept, rules):
            adjoints[operand] = plus(adjoints.get(operand, ZERO), share)
    return dict(reversed(result.items()))


def _shares(
    node: Node, adjoint: Node, active: set[Node], kept: frozenset[Node], rules: Partials
) -> Iterator[tuple[Node, Node]]:
    """What a node passes on to each operand: summed over the axes that the operand lacks."""
    if node.op == "matrix":
        body = node.args[0]
        yield body, total(adjoint, node.axes.union(node.attr) - body.axes - kept)
    elif node.op in MATRIX_FUNCTIONS:
        yield node.args[0], _matrix_share(node, adjoint, kept)
    else:
        for operand, slope in rules(node, active):
            yield operand, total(times(adjoint, slope), node.axes - operand.axes - kept)


def _matrix_share(node: Node, adjoint: Node, kept: frozenset[Node]) -> Node:
    square = node.args[0]
    entry = axes_for(map(extent, square.attr), node.axes)
    summed = node.axes - square.axes - kept
    share = ZERO
    for first, second in matrix_slope(node, *entry):
        partial = total(times(adjoint, first), summed - second.axes)
        share = plus(share, total(times(partial, second), summed & second.axes))
    return substitute(share, dict(zip(entry, square.attr, strict=True)))
