"""Forward mode, along one direction or along every parameter entry at once.

For every entry at once, a node's tangent says what to add at which entries, as a gradient does.
Its cost follows the non-zeros, so no colouring is needed for a sparse Jacobian or Hessian.
"""

from collections.abc import Callable, Collection, Sequence

from symgd.compiler.differentiate.linear import plus, times, total
from symgd.compiler.differentiate.partials import (
    MATRIX_FUNCTIONS,
    active_nodes,
    matrix_slope,
    partials,
)
from symgd.compiler.differentiate.reverse import Derivative
from symgd.compiler.graph.build import ROW, axes_for, extent, fresh_axis
from symgd.compiler.graph.node import BINDERS, ONE, REDUCTIONS, ZERO, Node
from symgd.compiler.graph.walk import Renaming, substitute, topological


def directional(
    roots: Sequence[Node], names: Collection[str], direction: Callable[[Node], Node]
) -> list[Node]:
    """The derivative of each root along a direction, given as a node for each entry read."""
    tangents = _Sweep(roots, names, lambda entry: {ONE: direction(entry)}).run()
    return [tangent.get(ONE, ZERO) for tangent in tangents]


def jacobian(roots: Sequence[Node], names: Collection[str], level: int = 0) -> list[Derivative]:
    """The derivative of each root in every entry of the named symbols.

    An entry's axes are those of the root, or new ones that run over the parameter. New ones start
    above `level` and above all in the graph, and a term is added once for each of their values.
    """
    return _Sweep(roots, names, lambda entry: {entry: ONE}, level).run()


def free_level(roots: Sequence[Node]) -> int:
    """A level above that of every axis under the roots."""
    axes = {a for n in topological(roots) for a in (n.attr if n.op in BINDERS else n.axes)}
    return 1 + max((a.attr[1] for a in axes if isinstance(a.attr[1], int)), default=0)


class _Sweep:
    def __init__(
        self,
        roots: Sequence[Node],
        names: Collection[str],
        seed: Callable[[Node], Derivative],
        level: int = 0,
    ) -> None:
        self.roots, self.seed = roots, seed
        self.order = active_nodes(roots, names)
        self.active = set(self.order)
        self.level = max(level, free_level(roots))
        self.tangents: dict[Node, Derivative] = {}
        self.memo: dict[tuple[Node, Renaming], Node] = {}

    def run(self) -> list[Derivative]:
        for node in self.order:
            self.tangents[node] = self._tangent(node)
        return [self.tangents.get(root, {}) for root in self.roots]

    def _tangent(self, node: Node) -> Derivative:
        if node.op == "load":
            return self.seed(node)
        if node.op == "matrix":
            return self.tangents[node.args[0]]
        if node.op in MATRIX_FUNCTIONS:
            return self._of_matrix(node)
        result: Derivative = {}
        for operand, slope in partials(node, self.active):
            if slope is ONE and not result and node.op not in REDUCTIONS:
                result = dict(self.tangents[operand])
                continue
            for entry, value in self.tangents[operand].items():
                value = times(slope, value)
                if node.op in REDUCTIONS:
                    entry, value = self._close(entry, value, node.attr[0])
                _accumulate(result, entry, value)
        return result

    def _close(self, entry: Node, value: Node, index: Node) -> tuple[Node, Node]:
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

    def _of_matrix(self, node: Node) -> Derivative:
        square = node.args[0]
        result: Derivative = {}
        for entry, value in self.tangents[square].items():
            taken = node.axes | entry.axes | value.axes
            row, column = axes_for(map(extent, square.attr), taken)
            renaming = dict(zip(square.attr, (row, column), strict=True))
            entry, value = (substitute(part, renaming, self.memo) for part in (entry, value))
            for first, second in matrix_slope(node, row, column):
                term = self._close(entry, times(times(value, first), second), row)
                _accumulate(result, *self._close(*term, column))
        return result


def _accumulate(tangent: Derivative, entry: Node, value: Node) -> None:
    value = plus(tangent.get(entry, ZERO), value)
    if value is ZERO:
        tangent.pop(entry, None)
    else:
        tangent[entry] = value
