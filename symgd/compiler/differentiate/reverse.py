"""Reverse mode: the derivative of one scalar in every parameter, for the cost of the scalar."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from symgd.compiler.differentiate import forward
from symgd.compiler.differentiate.partials import Derivative, active_nodes, partials
from symgd.compiler.graph.linear import plus, times, total
from symgd.compiler.graph.node import ONE, ZERO, Node

Partials = Callable[[Node, Collection[Node]], list[tuple[Node, Node]]]


def gradient(
    root: Node,
    names: Collection[str],
    per: Iterable[Node] = (),
    rules: Partials = partials,
    sums_rows_later: bool = False,
) -> Derivative:
    """Differentiate a scalar in the named symbols.

    Parameters
    ----------
    per : free axes of the root that are not summed over, as the rows are for one row's gradient.
        The graph must bind none of them.
    rules : the derivative of one node in its operands.
    sums_rows_later : whether a row that other rows see may take their shares of the gradient too.
    """
    order = active_nodes([root], names)
    sweep = Sweep(root, names, set(order), frozenset(per), rules, {root: ONE}, sums_rows_later)
    for node in reversed(order):
        adjoint = sweep.adjoints.pop(node, ZERO)
        if adjoint is not ZERO:
            node.operation.pull_back(node, adjoint, sweep)
    return dict(reversed(sweep.entries.items()))


@dataclass
class Sweep:
    """What each operation's `pull_back` works on. The `kept` axes are never summed over."""

    root: Node
    names: Collection[str]
    active: set[Node]
    kept: frozenset[Node]
    rules: Partials
    adjoints: dict[Node, Node]
    sums_rows_later: bool
    entries: Derivative = field(default_factory=dict)

    def give(self, operand: Node, share: Node) -> None:
        """Add to an operand's adjoint."""
        self.adjoints[operand] = plus(self.adjoints.get(operand, ZERO), share)

    def reach(self, entry: Node, share: Node) -> None:
        """Add to the gradient at an entry of a parameter."""
        self.entries[entry] = plus(self.entries.get(entry, ZERO), share)

    def tangent_of(self, node: Node) -> Derivative:
        """A node's derivative in every entry, by forward mode."""
        return self._forward.extended([node])[0]

    @cached_property
    def _forward(self) -> forward.Sweep:
        return forward.Sweep([self.root], self.names, lambda entry: {entry: ONE})

    def in_symbols(self, root: Node, names: Collection[str]) -> Derivative:
        """The gradient of another scalar, in other symbols. Its rows are not summed over."""
        return gradient(root, names, root.axes, self.rules)

    def through(self, node: Node, adjoint: Node) -> None:
        """The chain rule for a node that gives its slopes in its inputs, not in its operands."""
        inner = forward.Inner(node, self.active, forward.free_level([node, *self.kept]))
        for source, slope in node.operation.linearised(node, inner).items():  # type: ignore[attr-defined]
            share = total(times(adjoint, slope), node.axes - source.axes - self.kept)
            if source.op in ("load", "linked"):  # whose indices may have been renamed
                source.operation.pull_back(source, share, self)
            else:
                self.give(source, share)

    def chain(self, node: Node, adjoint: Node) -> None:
        """The chain rule: each operand's share is summed over the axes that it lacks."""
        for operand, slope in self.rules(node, self.active):
            self.give(operand, total(times(adjoint, slope), node.axes - operand.axes - self.kept))
