"""Forward mode, along one direction or along every parameter entry at once.

For every entry at once, a node's tangent says what to add at which entries, as a gradient does.
Its cost follows the non-zeros, so no colouring is needed for a sparse Jacobian or Hessian.
"""

from collections.abc import Callable, Collection, Sequence

from symgd.compiler.differentiate.partials import Derivative, active_nodes, partials
from symgd.compiler.graph.build import ROW, extent, fresh_axis, in_order
from symgd.compiler.graph.linear import accumulate, times, total
from symgd.compiler.graph.node import ONE, ZERO, Node, make
from symgd.compiler.graph.operations import REAL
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

    def through(self, node: Node) -> Derivative:
        """The chain rule for a node that gives its slopes in its inputs, not in its operands."""
        result: Derivative = {}
        inner = Inner(node, self.active, self.level)
        for source, slope in node.operation.linearised(node, inner).items():  # type: ignore[attr-defined]
            is_entry = source.op in ("load", "linked")  # whose indices may have been renamed
            tangent = (
                source.operation.push_forward(source, self) if is_entry else self.tangents[source]
            )
            for entry, value in tangent.items():
                value = times(slope, value)
                for index in in_order(source.axes - node.axes):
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


class Inner:
    """Derivatives inside a node that binds a variable, in the inputs that move it.

    The inputs are entries of parameters and of links, the variables of nodes around it, and the
    results of sums and the like, which are so not differentiated again at each of its values.
    """

    def __init__(self, node: Node, active: Collection[Node], level: int) -> None:
        (self.index,), self.level = node.attr, level
        parts = topological(node.args, lambda part: self.index not in part.axes)
        varying = (part for part in parts if self.index in part.axes)
        bound = {self.index}.union(*(part.operation.bound_axes(part) for part in varying))

        def is_input(part: Node) -> bool:
            is_result = part.operation.binds and part.type == REAL and bound.isdisjoint(part.axes)
            return part in active and (is_result or part.op in ("load", "variable", "linked"))

        self.inputs = set(filter(is_input, topological(node.args, is_input)))
        self.names = {part.attr.name for part in self.inputs if part.op == "load"}

    def in_inputs(self, roots: Sequence[Node]) -> list[Derivative]:
        """Each root's slope in each input."""
        return self._run(roots, self.inputs, self.names)

    def in_variable(self, root: Node) -> Node:
        """The slope in the variable."""
        variable = make("variable", (self.index,))
        return self._run([root], {variable}, set())[0].get(variable, ZERO)

    def _run(self, roots: Sequence[Node], inputs: set[Node], names: set[str]) -> list[Derivative]:
        sweep = Sweep(roots, (), lambda entry: {entry: ONE}, self.level)
        for node in topological(roots, inputs.__contains__):
            if node in inputs or (node.op == "load" and node.attr.name in names):
                sweep.active[node], sweep.tangents[node] = None, {node: ONE}
            elif node.op != "load" and node.operation.is_moved(node, sweep.active):
                sweep.active[node] = None
                sweep.tangents[node] = node.operation.push_forward(node, sweep)
        return [sweep.tangents.get(root, {}) for root in roots]
