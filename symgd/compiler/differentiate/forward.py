"""Forward mode, along one direction or along every parameter entry at once.

For every entry at once, a node's tangent says what to add at which entries, as a gradient does.
Its cost follows the non-zeros, so no colouring is needed for a sparse Jacobian or Hessian.
"""

from collections.abc import Callable, Collection, Sequence

from symgd.compiler.differentiate.partials import Derivative, active_nodes, partials
from symgd.compiler.graph.build import ROW, extent, fresh_axis
from symgd.compiler.graph.linear import accumulate, times, total
from symgd.compiler.graph.node import ONE, ZERO, Node
from symgd.compiler.graph.walk import Memo, substitute, topological

Seed = Callable[[Node], Derivative]  # the tangent of an entry of a parameter


def directional(
    roots: Sequence[Node], names: Collection[str], direction: Callable[[Node], Node]
) -> list[Node]:
    """The derivative of each root along a direction, given as a node for each entry read."""
    tangents = Sweep(roots, names, lambda entry: {ONE: direction(entry)}).run()
    return [tangent.get(ONE, ZERO) for tangent in tangents]


def jacobian(roots: Sequence[Node], names: Collection[str], level: int = 0) -> list[Derivative]:
    """The derivative of each root in every entry of the named symbols.

    An entry's axes are those of the root, or new ones that run over the parameter. New ones start
    above `level` and above all in the graph, and a term is added once for each of their values.
    """
    return Sweep(roots, names, lambda entry: {entry: ONE}, level).run()


def free_level(roots: Sequence[Node]) -> int:
    """A level above that of every axis under the roots."""
    axes = {a for n in topological(roots) for a in n.operation.bound_axes(n) or n.axes}
    return 1 + max((a.attr[1] for a in axes if isinstance(a.attr[1], int)), default=0)


class Sweep:
    """What each operation's `push_forward` works on."""

    def __init__(self, roots: Sequence[Node], names: Collection[str], seed: Seed, level: int = 0):
        self.roots, self.names, self.seed = roots, names, seed
        self.active: dict[Node, None] = {}
        self.level = max(level, free_level(roots))
        self.tangents: dict[Node, Derivative] = {}
        self.memo: Memo = {}

    def run(self) -> list[Derivative]:
        """The tangents of the roots."""
        return self.extended(self.roots)

    def extended(self, roots: Sequence[Node]) -> list[Derivative]:
        """The tangents of any nodes whose axes are below the sweep's level."""
        order = active_nodes(roots, self.names)
        self.active.update(dict.fromkeys(order))
        for node in order:
            if node not in self.tangents:
                self.tangents[node] = node.operation.push_forward(node, self)
        return [self.tangents.get(root, {}) for root in roots]

    def in_symbols(
        self, roots: Sequence[Node], names: Collection[str], seed: Seed
    ) -> list[Derivative]:
        """The tangents in other symbols than the parameters."""
        return Sweep(roots, names, seed, self.level).run()

    def chain(self, node: Node) -> Derivative:
        """The chain rule, summed over the axes that the node binds."""
        bound = node.operation.bound_axes(node)
        result: Derivative = {}
        for operand, slope in partials(node, self.active):
            if slope is ONE and not result and not bound:
                result = dict(self.tangents[operand])
                continue
            for entry, value in self.tangents[operand].items():
                value = times(slope, value)
                for index in bound:
                    entry, value = self.close(entry, value, index)
                accumulate(result, entry, value)
        return result

    def close(self, entry: Node, value: Node, index: Node) -> tuple[Node, Node]:
        """Leave a sum: add its terms up, unless each goes to an entry of its own."""
        if index not in entry.axes:
            return entry, total(value, [index])
        if index is ROW:
            return entry, value
        position = next(k for k, arg in enumerate(entry.args) if index in arg.axes)
        renaming = {
            index: fresh_axis(extent(index), entry.axes | value.axes, self.level + position)
        }
        return substitute(entry, renaming, self.memo), substitute(value, renaming, self.memo)
