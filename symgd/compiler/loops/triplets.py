"""Lay the terms of a square matrix out as the values and the places of a sparse one."""

from collections.abc import Sequence
from typing import NamedTuple

from symgd.compiler.differentiate.forward import free_level
from symgd.compiler.differentiate.terms import Layout, Place, Term
from symgd.compiler.graph.build import ROW, axis, extent, in_order
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import replace
from symgd.compiler.loops.form import is_ragged
from symgd.compiler.loops.outputs import Result


class _Table(NamedTuple):
    """An array in which terms are added up: where each goes, and the matrix entry that is there."""

    indices: tuple[Node, ...]
    axes: tuple[Node, ...]
    places: tuple[Place, ...]


def triplets(terms: Sequence[Term], layout: Layout) -> tuple[Result, Result]:
    """Values, and for each 1 + its position in the dense matrix; or 0 for padding.

    Where one column picks the entries, as g does in a[g] and b[g, k], the rows are added up in a
    table by its levels. Any other term has a value for each row.
    """
    values, places = Result(), Result()
    # In an order of their own, so that matrices with the same entries can share a pattern.
    for term in sorted(terms, key=lambda term: _position(term.places, layout).digest):
        if table := _table_for(term, layout):
            tabled = Term((Place(0, table.indices),), term.value)
            values.dense([tabled], Layout([tuple(map(extent, table.axes))]))
            places.per_row([(_position(table.places, layout), table.axes)])
        else:
            values.triplets([term], [term.value])
            places.triplets([term], [_position(term.places, layout)])
    return values, places


def _position(places: Sequence[Place], layout: Layout) -> Node:
    return 1 + layout.position(places[0]) * layout.size + layout.position(places[1])


def _table_for(term: Term, layout: Layout) -> _Table | None:
    indices = [
        pair
        for place in term.places
        for pair in zip(place.indices, layout.shapes[place.block], strict=True)
    ]
    picked = [(index, length) for index, length in indices if ROW in index.axes]
    columns = {index.args[0] if index.op == "clip" else index for index, _ in picked}
    others = in_order({a for index, _ in indices if ROW not in index.axes for a in index.axes})
    if len(columns) != 1 or any(map(is_ragged, others)):
        return None
    (index, length), (column,) = picked[0], columns
    if not column.axes.isdisjoint(others) or not term.value.axes <= {*column.axes, *others}:
        return None
    level = axis(length, free_level([term.value, *(index for index, _ in indices)]))
    places = (Place(p.block, tuple(replace(p.indices, {column: level}))) for p in term.places)
    return _Table((index, *others), (level, *others), tuple(places))
