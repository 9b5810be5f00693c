"""Derivatives of whole formulas, over the flat order of their parameters and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

from symgd.compiler.differentiate import forward, reverse
from symgd.compiler.differentiate.crowding import carries_many, crowded_roots
from symgd.compiler.graph.algebra import tidy_index
from symgd.compiler.graph.build import ROW, axis, eq, indicator, load, mul_all, sum_over
from symgd.compiler.graph.linear import times
from symgd.compiler.graph.node import ZERO, Array, Node
from symgd.compiler.graph.walk import topological
from symgd.compiler.read.tensor import Tensor

FLAT = -1  # the block of a place whose one index counts through all blocks


@dataclass(frozen=True)
class Place:
    """An entry of a flat vector that is made of blocks: of a parameter, or of an output."""

    block: int
    indices: tuple[Node, ...]

    @property
    def axes(self) -> frozenset[Node]:
        """The axes that the entry varies with."""
        return frozenset().union(*(index.axes for index in self.indices))


@dataclass(frozen=True)
class Term:
    """`result[places] += value`, done once for each value of the axes of the places."""

    places: tuple[Place, ...]
    value: Node

    @property
    def axes(self) -> frozenset[Node]:
        """The axes that the term runs over."""
        return self.value.axes.union(*(place.axes for place in self.places))


class Layout:
    """Arrays laid end to end in one flat vector, matrices by rows."""

    def __init__(self, shapes: Sequence[tuple[Node, ...]]) -> None:
        self.shapes = shapes
        self.starts = [ZERO]
        for shape in shapes:
            end = self.starts[-1] + mul_all(shape)
            self.starts.append(end if end.op == "const" else tidy_index(end))
        self.size = self.starts[-1]

    def position(self, place: Place) -> Node:
        """Where an entry lies in the flat vector."""
        if place.block == FLAT:
            return place.indices[0]
        offset = ZERO
        for index, length in zip(place.indices, self.shapes[place.block], strict=True):
            offset = offset * length + index
        return self.starts[place.block] + offset


class Calculus:
    """The derivatives in one list of parameters.

    If it is `compact`, forward mode uses a loop over all entries where a term for each would make
    a huge graph. Zeros are then computed too, so that is for dense results.
    """

    def __init__(self, params: Sequence[Array], compact: bool = False) -> None:
        self.params, self.compact = params, compact
        self.names = {param.name: block for block, param in enumerate(params)}
        self.layout = Layout([param.shape for param in params])

    def place(self, entry: Node) -> Place:
        """The place of an entry of a parameter."""
        return Place(self.names[entry.attr.name], entry.args)

    def gradient(self, root: Node, per_row: bool = False, summed: bool = False) -> list[Term]:
        """The gradient of a scalar, or of each row of it, where those may be `summed` later."""
        derivative = reverse.gradient(root, self.names, [ROW] * per_row, sums_rows_later=summed)
        return [Term((self.place(entry),), value) for entry, value in derivative.items()]

    def hessian(self, root: Node, mirrored: bool = True, per_row: bool = False) -> list[Term]:
        """The Hessian. Unless `mirrored`, the blocks below the diagonal are derived as well."""
        terms, derived = [], self.derivatives_of(self.gradient(root, per_row, summed=True))
        mirrored &= all(term.places[1].block != FLAT for term in derived)
        for term in derived:
            row, column = term.places
            if not mirrored or row.block <= column.block:
                terms.append(term)
            if mirrored and row.block < column.block:
                terms.append(Term((column, row), term.value))
        return terms

    def derivatives_of(self, terms: Sequence[Term]) -> list[Term]:
        """Each term's derivative in every parameter, which becomes its last place."""
        roots = [term.value for term in terms]
        if self.compact and carries_many(roots, self.names, self.layout.size):
            return self._by_columns(terms)
        crowded = crowded_roots(roots, self.names) if self.compact else set()
        by_columns = self._by_columns([term for term in terms if term.value in crowded])
        return self._by_entries([term for term in terms if term.value not in crowded]) + by_columns

    def _by_columns(self, terms: Sequence[Term]) -> list[Term]:
        """Products with each column of the identity, as one graph over an axis."""
        level = forward.free_level([n for t in terms for n in (t.value, *t.axes)])
        column = axis(self.layout.size, level)
        slopes = forward.directional(
            [term.value for term in terms],
            self.names,
            lambda entry: indicator(eq(self.layout.position(self.place(entry)), column)),
        )
        places = ((*term.places, Place(FLAT, (column,))) for term in terms)
        return list(map(Term, places, slopes))

    def _by_entries(self, terms: Sequence[Term]) -> list[Term]:
        level = forward.free_level([i for t in terms for p in t.places for i in p.indices])
        tangents = forward.jacobian([term.value for term in terms], self.names, level)
        return [
            Term((*term.places, self.place(entry)), value)
            for term, tangent in zip(terms, tangents, strict=True)
            for entry, value in tangent.items()
        ]

    def jacobian(self, outputs: Sequence[Tensor], inputs: int = 0) -> list[Term]:
        """The Jacobian: in reverse where there are fewer outputs than `inputs` or parameters."""
        if len(outputs) > max(inputs, len(self.params)) + 1 or any(
            output.rank for output in outputs
        ):
            return self.derivatives_of(values(outputs))
        return [
            Term((Place(block, ()), *term.places), term.value)
            for block, output in enumerate(outputs)
            for term in self.gradient(output.node, per_row=True)
        ]

    def along(self, terms: Sequence[Term], direction: Array, *at: Node) -> list[Term]:
        """Each term's derivative along a flat vector: a column `at` of it, if it is a matrix."""
        slopes = forward.directional(
            [term.value for term in terms],
            self.names,
            lambda entry: load(direction, self.layout.position(self.place(entry)), *at),
        )
        return [Term(term.places, slope) for term, slope in zip(terms, slopes, strict=True)]

    def picks_by_row(self, root: Node) -> bool:
        """Whether the row decides which entries of a parameter are read, as in a[g]."""
        loads = (node for node in topological([root]) if node.op == "load")
        return any(node.attr.name in self.names and ROW in node.axes for node in loads)


def values(outputs: Sequence[Tensor]) -> list[Term]:
    """The outputs themselves."""
    return [Term((Place(block, t.axes),), t.node) for block, t in enumerate(outputs)]


def weighted_sum(outputs: Sequence[Tensor], weights: Array) -> Node:
    """The dot product of the flat outputs with a vector."""
    layout = Layout([output.shape for output in outputs])
    result = ZERO
    for term, output in zip(values(outputs), outputs, strict=True):
        weight = load(weights, layout.position(term.places[0]))
        result = result + sum_over(times(weight, output.node), *output.axes)
    return result
