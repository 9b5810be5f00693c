"""Convex kinks, restated smoothly: |e| becomes a new parameter t, with e <= t and -e <= t.

That is exact wherever a greater t can only harm: in sums and multiples that lead to the loss, or to
the lesser side of an inequality. The same goes for a maximum, and for a minimum under a minus sign.
"""

from collections.abc import Sequence

import numpy as np

from symgd.compiler.graph.build import extent, in_order, load, with_args
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import Array, Node
from symgd.compiler.graph.walk import arrays_in, dependents, topological
from symgd.compiler.read.tensor import Tensor

_CONVEX_WITH_SIGN = {"abs": 1, "max": 1, "maximum": 1, "min": -1}

Signed = tuple[Node, int]  # a node, and 1 if less of it is better or -1 if more is


class Epigraph:
    """Some roots, of which less is better, without their convex kinks.

    Attributes
    ----------
    roots : in terms of the new parameters.
    kinks : what each new parameter stands for.
    rows : what must be at most 0, for them to do so.
    """

    def __init__(self, roots: Sequence[Node], params: set[str], constants: Interpreter) -> None:
        self.params, self.constants = params, constants
        self.varying, self.roots = dependents(roots, params), list(roots)
        self.kinks: dict[Array, Tensor] = {}
        self.rows: list[Tensor] = []
        if any(node.op in _CONVEX_WITH_SIGN for node in self.varying):
            self.roots = self._restated(roots)

    def _restated(self, roots: Sequence[Node]) -> list[Node]:
        order, reached = topological(roots), {(root, 1) for root in roots}
        operands: dict[Signed, list[Signed]] = {}
        for key in ((node, sign) for node in reversed(order) for sign in (1, -1)):
            if key in reached and key[0] in self.varying:
                operands[key] = self._monotone_operands(*key)
                reached.update(operands[key])
        new: dict[Signed, Node] = {}
        for (node, sign), own in reversed(operands.items()):
            args = tuple(new.get(each, each[0]) for each in own) or node.args
            if self._is_convex_kink(node, sign):
                new[node, sign] = self._lifted(node, sign, args)
            elif args != node.args:
                new[node, sign] = with_args(node, args)
        return [new.get((root, 1), root) for root in roots]

    def _monotone_operands(self, node: Node, sign: int) -> list[Signed]:
        """The operands with their signs, if the node is a sum, a multiple or an extreme of them."""
        if node.op in ("add", "sum") or (node.op != "abs" and self._is_convex_kink(node, sign)):
            return [(arg, sign) for arg in node.args]
        fixed = [arg for arg in node.args if arg not in self.varying]
        if (node.op == "mul" and fixed) or (node.op == "div" and node.args[1] in fixed):
            return [(arg, sign * self._sign(fixed[0])) for arg in node.args]
        return [(node.args[0], -sign)] if node.op == "neg" else []

    def _sign(self, factor: Node) -> int:
        """0 if it has both signs, or varies by row."""
        if not self._is_same_in_all_rows(factor):
            return 0
        values = self.constants(factor)
        return 1 if np.all(values >= 0) else -1 if np.all(values <= 0) else 0

    def _is_same_in_all_rows(self, node: Node) -> bool:
        return all(n in self.params or n in self.constants.values for n in arrays_in([node]))

    def _is_convex_kink(self, node: Node, sign: int) -> bool:
        return _CONVEX_WITH_SIGN.get(node.op) == sign and self._is_same_in_all_rows(node)

    def _lifted(self, node: Node, sign: int, args: tuple[Node, ...]) -> Node:
        axes = in_order(node.axes)
        array = Array(f"#kink {len(self.kinks)}", tuple(map(extent, axes)))
        self.kinks[array], height = Tensor(node, axes), load(array, *axes)
        over = (*axes, *node.operation.bound_axes(node))
        pieces = (args[0], -args[0]) if node.op == "abs" else args
        self.rows += [Tensor(sign * (piece - height), over) for piece in pieces]
        return height
