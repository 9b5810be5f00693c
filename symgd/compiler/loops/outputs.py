"""Lay a derivative's terms out in one flat result."""

from collections.abc import Sequence
from dataclasses import dataclass

from symgd.compiler.differentiate.terms import FLAT, Layout, Place, Term
from symgd.compiler.graph.build import ROW, ROW_COUNT, in_order, load, mul_all
from symgd.compiler.graph.families.reductions import SUM, Reduction
from symgd.compiler.graph.node import ONE, ZERO, Array, Node
from symgd.compiler.loops.form import ALL_ROWS, FIRST_ROW, OUT, ROWS_BEFORE, capacity, flatten

_FLAT = Array(OUT, (ZERO,))  # no offset depends on a first length


@dataclass(frozen=True, eq=False)
class Output:
    """`place += value`, or with `replaces`, `place = value`; once for each value of the axes."""

    place: Node
    value: Node
    axes: frozenset[Node]
    replaces: bool = False
    fold: Reduction = SUM  # in place of the sum


class Result:
    """A flat result, built from parts that are laid end to end.

    It `is_crowded` if it holds the derivatives of a long graph that were taken column by column.
    """

    def __init__(self) -> None:
        self.outputs: list[Output] = []
        self.length, self.is_crowded = ZERO, False

    def dense(self, terms: Sequence[Term], *layouts: Layout) -> "Result":
        """Add an array, stored by rows, with one layout for each place of the terms."""
        lengths = [layout.size for layout in layouts]
        for term in terms:
            self.is_crowded |= any(place.block == FLAT for place in term.places)
            indices = [a.position(place) for a, place in zip(layouts, term.places, strict=True)]
            self._add(flatten(indices, lengths), term.value, term.axes)
        self.length = self.length + mul_all(lengths)
        return self

    def dense_by_row(self, terms: Sequence[Term], *layouts: Layout) -> "Result":
        """As `dense`, with one array for each row of the data."""
        row = Place(0, (FIRST_ROW + ROW,))
        placed = [Term((row, *term.places), term.value) for term in terms]
        return self.dense(placed, Layout([(ALL_ROWS,)]), *layouts)

    def per_row(
        self, values: Sequence[tuple[Node, tuple[Node, ...]]], of_batch: bool = False
    ) -> "Result":
        """Add, one after the other, each value at every point of its axes, which may hold `ROW`.

        There is room for all rows; or, `of_batch`, for just those that the kernel is given.
        """
        rows = (ROW_COUNT, ROWS_BEFORE + ROW) if of_batch else (ALL_ROWS, FIRST_ROW + ROW)
        for value, axes in values:
            position, entries = ZERO, ONE
            for axis in axes:
                room, index = rows if axis is ROW else (capacity(axis), axis)
                position, entries = position * room + index, entries * room
            self._add(position, value, frozenset(axes))
            self.length = self.length + entries
        return self

    def triplets(self, terms: Sequence[Term], values: Sequence[Node]) -> "Result":
        """Add one value for each point of each term, as a sparse matrix is built from."""
        return self.per_row([(v, in_order(t.axes)) for t, v in zip(terms, values, strict=True)])

    def _add(self, position: Node, value: Node, axes: frozenset[Node]) -> None:
        if value is not ZERO:
            self.outputs.append(Output(load(_FLAT, self.length + position), value, axes))
