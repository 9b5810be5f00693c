"""Gauss-Jordan elimination with partial pivoting, in the loop form and so for every target."""

import math
from typing import NamedTuple

from symgd.compiler.graph.build import call, eq, extent, indicator, le, ne, reduction, select
from symgd.compiler.graph.node import ONE, ZERO, Node, const
from symgd.compiler.graph.operations import Statements
from symgd.compiler.graph.walk import substitute

# In place of a zero pivot. The adjugate is a polynomial, so it is then still right.
_NEARLY_ZERO = const(2.0**-300)


class Eliminated(NamedTuple):
    """What elimination leaves in buffers. `solved` is the inverse, at the two `axes`."""

    axes: tuple[Node, Node]
    solved: Node
    pivots: Node  # their product, with the sign of the swaps
    log_pivots: Node

    def det(self) -> Node:
        return select(self._is_regular(), self.pivots, ZERO)

    def logabsdet(self) -> Node:
        return self.log_pivots

    def inverse(self, *entry: Node) -> Node:
        return select(self._is_regular(), self._at(entry), const(math.nan))

    def adjugate(self, *entry: Node) -> Node:
        return self.pivots * self._at(entry)

    def _is_regular(self) -> Node:
        return ne(self.log_pivots, -math.inf)

    def _at(self, entry: tuple[Node, ...]) -> Node:
        return substitute(self.solved, dict(zip(self.axes, entry, strict=True)))


def eliminate(code: Statements, square: Node, entries: Node) -> Eliminated:
    """Write the elimination of a matrix node, at each point of its free axes."""
    (i, j), outer = square.attr, square.axes
    work, solved = (code.keep(start, *outer, i, j) for start in (entries, indicator(eq(i, j))))
    pivots, log_pivots = code.keep(ONE, *outer), code.keep(ZERO, *outer)
    with code.in_order(extent(i)) as k:
        column = substitute(work, {j: k})
        size = select(le(k, i), call("abs", column), -ONE)
        largest = code.keep(reduction("maximum", size, i))
        best = code.keep(reduction("maximum", select(eq(size, largest), i, k), i))
        found = code.keep(substitute(column, {i: best}))
        pivot = select(eq(found, 0), _NEARLY_ZERO, found)
        factor = code.keep(select(eq(i, best), substitute(column, {i: k}), column))
        for matrix in (work, solved):
            # Swap rows k and `best`, and take a multiple of the first from the others.
            leading = code.keep(substitute(matrix, {i: best}) / pivot)
            swapped = select(eq(i, best), code.keep(substitute(matrix, {i: k})), matrix)
            code.assign({matrix: select(eq(i, k), leading, swapped - factor * leading)})
        signed, logarithm = select(eq(best, k), pivot, -pivot), call("log", call("abs", found))
        code.assign({pivots: pivots * signed, log_pivots: log_pivots + logarithm})
    return Eliminated((i, j), solved, pivots, log_pivots)
