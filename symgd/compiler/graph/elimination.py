"""Gauss-Jordan elimination, in the loop form and so for every target.

Inverses pivot by rows. Determinants pivot by rows and columns, which leaves the smallest pivot for
last, so that their derivatives never divide by it.
"""

import math
from typing import NamedTuple

from symgd.compiler.graph.build import (
    axis,
    both,
    call,
    eq,
    extent,
    indicator,
    le,
    ne,
    reduction,
    select,
    sum_over,
    when,
)
from symgd.compiler.graph.node import ONE, TWO, ZERO, Node, const
from symgd.compiler.graph.operations import Statements
from symgd.compiler.graph.walk import substitute

# In place of a zero pivot, as a share of the one before. It cancels out of every derivative.
NEARLY_ZERO = 2.0**-200
_OF_INVERSE = {"inverse", "logabsdet"}  # which need no more than pivoting by rows
_OF_ENTRIES = {"inverse", "adjugate", "leading_inverse", "half_adjugate"}
_OF_LAPACK = {"inverse", "logabsdet", "det", "adjugate"}
_LEAST_FOR_LAPACK = 64  # rows; under this, the loops take less time than the call
_UNREAD = const(math.nan)


class Eliminated(NamedTuple):
    """The functions of a matrix, read from buffers. Those that are matrices are at the `axes`."""

    axes: tuple[Node, Node]
    functions: dict[str, Node]

    def read(self, name: str, *entry: Node) -> Node:
        """A function's value, or one entry of it."""
        return substitute(self.functions[name], dict(zip(self.axes, entry, strict=False)))


def eliminate(code: Statements, square: Node, entries: Node) -> Eliminated:
    """Factor a matrix node once for all its readers: by LAPACK, if it is one large matrix."""
    (i, j), excess = square.attr, extent(square.attr[0]) - _LEAST_FOR_LAPACK
    wanted, is_small = code.readers(square), excess.op == "const" and excess.attr < 0
    if square.axes or is_small or not (code.delegates and wanted <= _OF_LAPACK):
        return Eliminated((i, j), _Table(code, square, entries).functions())
    routine = "adjugate" if "adjugate" in wanted else "invert" if "inverse" in wanted else "factor"
    entries, totals = code.stored(entries, i, j), code.reserve(which := axis(TWO))
    names = ("inverse", "adjugate") if routine == "adjugate" else ("inverse",)
    matrices = {name: code.reserve(i, j) for name in names}
    operands = [(totals, (which,)), *((each, (i, j)) for each in (entries, *matrices.values()))]
    with code.delegated(routine, operands, excess):
        found = _Table(code, square, entries).functions()
        for name in sorted(wanted.intersection(matrices)):
            code.assign({matrices[name]: found[name]})
        code.assign({totals: select(eq(which, 0), found.get("det", _UNREAD), found["logabsdet"])})
    det, logabsdet = (substitute(totals, {which: k}) for k in (ZERO, ONE))
    return Eliminated((i, j), matrices | {"det": det, "logabsdet": logabsdet})


class _Table:
    """The matrix, beside the identity that becomes its inverse. What nothing reads is not kept."""

    def __init__(self, code: Statements, square: Node, entries: Node) -> None:
        self.code, (self.i, self.j), self.outer = code, square.attr, square.axes
        self.wanted = code.readers(square)
        self.work = code.keep(entries, *self.outer, *square.attr)
        self.solved = self._buffer(indicator(eq(self.i, self.j)), _OF_ENTRIES, *square.attr)
        self.log_pivots = self._buffer(ZERO, _OF_INVERSE)

    def _buffer(self, start: Node, readers: set[str], *axes: Node) -> Node:
        """A buffer, or `_UNREAD` if none of its readers is wanted."""
        return self.code.keep(start, *self.outer, *axes) if readers & self.wanted else _UNREAD

    def _assign(self, values: dict[Node, Node]) -> None:
        if kept := {buffer: value for buffer, value in values.items() if buffer is not _UNREAD}:
            self.code.assign(kept)

    def functions(self) -> dict[str, Node]:
        """Write the elimination, at each point of the matrix's free axes."""
        return self.by_rows() if self.wanted <= _OF_INVERSE else self.by_rows_and_columns()

    def by_rows(self) -> dict[str, Node]:
        i = self.i
        with self.code.in_order(extent(i)) as k:
            column = substitute(self.work, {self.j: k})
            row = self._greatest(select(le(k, i), call("abs", column), -ONE), i, k)
            found = self.code.keep(substitute(column, {i: row}))
            self._clear(row, k, select(eq(found, 0), NEARLY_ZERO, found), found)
        return _of_inverse(self.solved, self.log_pivots)

    def by_rows_and_columns(self) -> dict[str, Node]:
        code, i, j = self.code, self.i, self.j
        left = code.keep(ONE, *self.outer, i)  # 1 for the rows and columns without a pivot
        # The product of the pivots, the stand-in for the newest, and the product with that.
        exact, pivot = (code.keep(ONE, *self.outer) for _ in range(2))
        nearly = self._buffer(ONE, {"half_adjugate"})
        with code.in_order(extent(i) - 1) as _:
            is_left = both(eq(left, 1), eq(substitute(left, {i: j}), 1))
            size = select(is_left, call("abs", self.work), -ONE)
            row = self._greatest(code.keep(reduction("maximum", size, j)), i, ZERO)
            column = self._greatest(substitute(size, {i: row}), j, ZERO)
            found = code.keep(substitute(self.work, {i: row, j: column}))
            stand_in = code.keep(
                select(eq(found, 0), select(eq(exact, 0), 1, NEARLY_ZERO) * pivot, found)
            )
            self._clear(row, column, stand_in, found)
            signed = code.keep(select(eq(row, column), exact, -exact))
            self._assign({exact: signed * found, nearly: signed * stand_in, pivot: stand_in})
            code.assign({left: select(eq(i, column), ZERO, left)})
        return self._with_last_pivot(eq(left, 1), exact, nearly)

    def _with_last_pivot(self, is_last: Node, exact: Node, nearly: Node) -> dict[str, Node]:
        """The inverse is that of the leading block, plus a matrix of rank one over that pivot."""
        keep, i, j = self.code.keep, self.i, self.j
        column = keep(sum_over(when(substitute(is_last, {i: j}), self.work), j))
        pivot = keep(reduction("product", select(is_last, column, ONE), i))
        row = self._buffer(sum_over(when(is_last, self.solved), i), _OF_ENTRIES, j)
        rank_one = select(is_last, ONE, -column) * row
        leading = select(is_last, ZERO, self.solved)
        log_pivots = self._buffer(self.log_pivots + call("log", call("abs", pivot)), _OF_INVERSE)
        return _of_inverse(leading + rank_one / pivot, log_pivots) | {
            "det": exact * pivot,
            "adjugate": exact * (pivot * leading + rank_one),
            "leading_inverse": leading,
            "half_adjugate": nearly * (pivot / 2 * leading + rank_one),
        }

    def _greatest(self, size: Node, index: Node, default: Node) -> Node:
        """Where along an axis a size is greatest."""
        largest = self.code.keep(reduction("maximum", size, index))
        return self.code.keep(
            reduction("maximum", select(eq(size, largest), index, default), index)
        )

    def _clear(self, row: Node, k: Node, pivot: Node, found: Node) -> None:
        """Swap a row with row k, and take multiples of it from the others to clear column k."""
        code, i = self.code, self.i
        column = substitute(self.work, {self.j: k})
        factor = code.keep(select(eq(i, row), substitute(column, {i: k}), column))
        for matrix in (m for m in (self.work, self.solved) if m is not _UNREAD):
            leading = code.keep(substitute(matrix, {i: row}) / pivot)
            swapped = select(eq(i, row), code.keep(substitute(matrix, {i: k})), matrix)
            code.assign({matrix: select(eq(i, k), leading, swapped - factor * leading)})
        self._assign({self.log_pivots: self.log_pivots + call("log", call("abs", found))})


def _of_inverse(inverse: Node, log_pivots: Node) -> dict[str, Node]:
    is_regular = ne(log_pivots, -math.inf)
    return {"inverse": select(is_regular, inverse, const(math.nan)), "logabsdet": log_pivots}
