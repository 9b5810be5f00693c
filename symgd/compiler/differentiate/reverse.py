"""Reverse mode: the derivative of one scalar in every parameter, for the cost of the scalar."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from symgd.compiler.differentiate.partials import active_nodes, partials
from symgd.compiler.graph.linear import plus, times, total
from symgd.compiler.graph.node import ONE, ZERO, Node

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
    order = active_nodes([root], names)
    sweep = Sweep(set(order), frozenset(per), rules, {root: ONE})
    for node in reversed(order):
        adjoint = sweep.adjoints.pop(node, ZERO)
        if adjoint is not ZERO:
            node.operation.pull_back(node, adjoint, sweep)
    return dict(reversed(sweep.entries.items()))


@dataclass
class Sweep:
    """What each operation's `pull_back` works on. The `kept` axes are never summed over."""

    active: set[Node]
    kept: frozenset[Node]
    rules: Partials
    adjoints: dict[Node, Node]
    entries: Derivative = field(default_factory=dict)

    def give(self, operand: Node, share: Node) -> None:
        """Add to an operand's adjoint."""
        self.adjoints[operand] = plus(self.adjoints.get(operand, ZERO), share)

    def chain(self, node: Node, adjoint: Node) -> None:
        """The chain rule: each operand's share is summed over the axes that it lacks."""
        for operand, slope in self.rules(node, self.active):
            self.give(operand, total(times(adjoint, slope), node.axes - operand.axes - self.kept))
