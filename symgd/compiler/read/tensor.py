"""Array notation lowered to entries: an array is the formula of its general entry."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import cast

from symgd.compiler.graph import build
from symgd.compiler.graph.algebra import tidy_index
from symgd.compiler.graph.build import axes_for, call, extent, fresh_axis, reduction, select
from symgd.compiler.graph.families.lists import choose
from symgd.compiler.graph.families.reductions import Reduction
from symgd.compiler.graph.indices import indexed_lengths
from symgd.compiler.graph.node import ONE, ZERO, Array, Node, const
from symgd.compiler.graph.operations import OPERATIONS
from symgd.compiler.graph.walk import topological
from symgd.compiler.read.scope import Scope
from symgd.errors import SymgdError

_MOST_UNROLLED = 8  # entries of a literal; in a loop, every turn would compute them all


class ShapeError(SymgdError):
    """An operand has the wrong number of axes."""


@dataclass(frozen=True)
class Tensor:
    """An array whose entry at `axes` is `node`. A scalar has no axes.

    The `loose` axes are those that `None` made: they have one entry, and stretch to any length.
    """

    node: Node
    axes: tuple[Node, ...] = ()
    loose: frozenset[Node] = frozenset()

    @property
    def shape(self) -> tuple[Node, ...]:
        """The length of each axis."""
        return tuple(extent(index) for index in self.axes)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.axes)

    def squeezed(self) -> "Tensor":
        """The same entries without the axes of length 1 that SymPy's matrices carry."""
        kept = tuple(a for a in self.axes if extent(a) is not ONE or a in self.node.axes)
        return Tensor(self.node, kept)

    def transposed(self) -> "Tensor":
        """The axes in reverse order."""
        return Tensor(self.node, self.axes[::-1], self.loose)

    def loosened(self, places: Iterable[int]) -> "Tensor":
        """The same array, with the axes at some places loose."""
        return Tensor(self.node, self.axes, frozenset(self.axes[place] for place in places))


def tabulate(shape: Sequence[Node], entry: Callable[..., Node]) -> Tensor:
    """The array of this shape whose entries a function of the indices gives."""
    axes = axes_for(shape)
    return Tensor(entry(*(ZERO if extent(a) is ONE else a for a in axes)), axes)


def whole(array: Array) -> Tensor:
    """All of a symbol."""
    return tabulate(array.shape, lambda *indices: build.load(array, *indices))


class Tensors:
    """Operations on arrays. Lengths that must agree are reported to the scope."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def entry(self, tensor: Tensor, *indices: Node) -> Node:
        """One entry of an array."""
        for index, own in zip(indices, tensor.axes, strict=True):
            if not _is_checked_by_a_load(tensor.node, own):
                self.scope.inside(index, extent(own))
        return self.at(tensor, *indices)

    def elementwise(self, function: Callable[..., Node], *operands: Tensor) -> Tensor:
        """Apply a function entry by entry, with shapes lined up from the right as in NumPy."""
        rank = max(operand.rank for operand in operands)
        if not rank:
            return Tensor(function(*(operand.node for operand in operands)))
        widest_first = sorted(operands, key=lambda operand: -operand.rank)
        lengths = [self._common_length(widest_first, back) for back in range(-1, -rank - 1, -1)]
        return tabulate(
            [length or ONE for length in reversed(lengths)],
            lambda *at: function(*(self.at(t, *at[len(at) - t.rank :]) for t in operands)),
        ).loosened(-1 - k for k, length in enumerate(lengths) if length is None)

    def _common_length(self, operands: Sequence[Tensor], back: int) -> Node | None:
        """The length that operands share at a place from the end, or None if all are loose."""
        axes = ((t.axes[back], t.loose) for t in operands if t.rank >= -back)
        lengths = [extent(index) for index, loose in axes if index not in loose]
        for length in lengths[1:]:
            self.scope.equal(length, lengths[0])
        return lengths[0] if lengths else None

    def matmul(self, left: Tensor, right: Tensor) -> Tensor:
        """The product of vectors and matrices, as NumPy's `@`."""
        if not (1 <= left.rank <= 2 and 1 <= right.rank <= 2):
            raise ShapeError("needs a vector or a matrix on each side")
        self.scope.equal(left.shape[-1], right.shape[0])

        def entry(*at: Node) -> Node:
            rows, columns = at[: left.rank - 1], at[left.rank - 1 :]
            taken = {*at, *self._outer_axes(left), *self._outer_axes(right)}
            k = ZERO if left.shape[-1] is ONE else fresh_axis(left.shape[-1], taken)
            term = self.at(left, *rows, k) * self.at(right, k, *columns)
            return term if k is ZERO else self.fold("sum", term, k)

        outer = [(left, index) for index in left.axes[:-1]] + [(right, i) for i in right.axes[1:]]
        product = tabulate([extent(index) for _, index in outer], entry)
        return product.loosened(k for k, (side, index) in enumerate(outer) if index in side.loose)

    def reduce(self, op: str, tensor: Tensor, along: Sequence[Node] | None = None) -> Tensor:
        """The sum, product or maximum along some of the axes, or of all entries."""
        if not tensor.rank:
            raise ShapeError("needs an array")
        along = tensor.axes if along is None else along
        kept = tuple(index for index in tensor.axes if index not in along)
        node = reduce(partial(self.fold, op), reversed(along), tensor.node)
        return Tensor(node, kept, tensor.loose.intersection(kept))

    def fold(self, op: str, term: Node, index: Node) -> Node:
        """A reduction over one axis. Over a short literal, it is written out term by term."""
        length = extent(index)
        if not (length.op == "const" and 0 < length.attr <= _MOST_UNROLLED and _picks(term, index)):
            return reduction(op, term, index)
        terms = (self.scope.substitute(term, {index: const(k)}) for k in range(int(length.attr)))
        return reduce(partial(call, cast(Reduction, OPERATIONS[op]).combine), terms)

    def trace(self, tensor: Tensor) -> Tensor:
        """The sum of the diagonal."""
        return self.reduce("sum", self.diagonal(tensor))

    def diagonal(self, tensor: Tensor) -> Tensor:
        """The diagonal of a square matrix."""
        return tabulate([self._side(tensor)], lambda i: self.at(tensor, i, i))

    def diagonal_matrix(self, vector: Tensor) -> Tensor:
        """The square matrix with a vector on its diagonal."""
        return tabulate(
            vector.shape * 2, lambda i, j: select(build.eq(i, j), self.at(vector, i), 0)
        )

    def of_square(self, op: str, tensor: Tensor) -> Tensor:
        """A function of a square matrix: a number such as "det", or a matrix such as "inverse"."""
        row, column = axes_for([self._side(tensor)] * 2, self._outer_axes(tensor))
        square = build.matrix(self.at(tensor, row, column), row, column)
        shape = tensor.shape[: OPERATIONS[op].arity - 1]
        return tabulate(shape, lambda *entry: call(op, square, *entry))

    def part(self, tensor: Tensor, spans: Sequence[Node | tuple[Node, Node]]) -> Tensor:
        """Index the leading axes, each by one index or by a span (start, stop)."""
        spans = [*spans, *((ZERO, length) for length in tensor.shape[len(spans) :])]

        def entry(*at: Node) -> Node:
            offsets = iter(at)
            indices = (s if isinstance(s, Node) else s[0] + next(offsets) for s in spans)
            return self.entry(tensor, *indices)

        return tabulate([tidy_index(s[1] - s[0]) for s in spans if isinstance(s, tuple)], entry)

    def stack(self, items: Sequence[Tensor]) -> Tensor:
        """An array from the list of its entries or rows."""
        if any(item.rank != items[0].rank for item in items):
            raise ShapeError("mixes entries of different shapes")
        for item in items:
            for a, b in zip(item.shape, items[0].shape, strict=True):
                self.scope.equal(a, b)
        return tabulate(
            (const(len(items)), *items[0].shape),
            lambda i, *at: choose(i, [self.at(item, *at) for item in items]),
        )

    def at(self, tensor: Tensor, *indices: Node) -> Node:
        """One entry of an array, at indices that are known to be in range."""
        return self.scope.substitute(tensor.node, dict(zip(tensor.axes, indices, strict=True)))

    def _side(self, tensor: Tensor) -> Node:
        if tensor.rank != 2:
            raise ShapeError("needs a square matrix")
        self.scope.equal(*tensor.shape)
        return tensor.shape[0]

    @staticmethod
    def _outer_axes(tensor: Tensor) -> frozenset[Node]:
        return tensor.node.axes.difference(tensor.axes)


def _is_checked_by_a_load(entry: Node, index: Node) -> bool:
    """Whether an axis indexes a symbol of its own length, whose check also heeds branches."""
    parts = topological([entry], lambda node: index not in node.axes or node.op == "select")
    return any((index, extent(index)) in indexed_lengths(node) for node in parts)


def _picks(entry: Node, index: Node) -> bool:
    """Whether an axis chooses among the entries of a literal."""
    parts = topological([entry], lambda node: index not in node.axes)
    return any(n.op == "lt" and n.args[0] is index and n.args[1].op == "const" for n in parts)
