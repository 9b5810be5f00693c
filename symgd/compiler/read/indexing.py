"""NumPy's indexing: by numbers, slices, arrays of indices and new axes."""

from collections.abc import Sequence
from typing import NamedTuple

from symgd.compiler.graph.algebra import tidy_index
from symgd.compiler.graph.node import ONE, ZERO, Node
from symgd.compiler.read.tensor import ShapeError, Tensor, Tensors, tabulate
from symgd.errors import SymgdError


class Span(NamedTuple):
    """A slice, either end of which may be left out."""

    start: Node | None = None
    stop: Node | None = None


Index = Tensor | Span | None  # None is a new axis


def indexed(arrays: Tensors, array: Tensor, indices: Sequence[Index]) -> Tensor:
    """array[indices]."""
    count = sum(index is not None for index in indices)
    if count > array.rank:
        raise ShapeError(f"has {count} indices for {array.rank} axes")
    indices = [*indices, *[Span()] * (array.rank - count)]
    own, lengths, loose, starts = iter(array.axes), list[Node](), list[bool](), dict[int, Node]()
    for place, index in enumerate(indices):
        axis = None if index is None else next(own)
        if isinstance(index, Span) and axis:
            starts[place], length = _run(arrays, index, axis.attr[0])
        if not isinstance(index, Tensor):
            lengths.append(length if axis else ONE)
            loose.append(axis is None or axis in array.loose)
    picked, first = _picked(arrays, indices)
    lengths[first:first] = picked.shape
    loose[first:first] = [axis in picked.loose for axis in picked.axes]

    def entry(*at: Node) -> Node:
        shared, others = at[first : first + picked.rank], [*at[:first], *at[first + picked.rank :]]
        found: list[Node] = []
        for place, index in enumerate(indices):
            if isinstance(index, Tensor):
                node = arrays.at(index, *shared[len(shared) - index.rank :])
                found.append(_from_the_start(node, array.shape[len(found)]))
            elif index is None:
                others.pop(0)
            else:
                found.append(starts[place] + others.pop(0))
        return arrays.entry(array, *found)

    result = tabulate(lengths, entry)
    return result.loosened(k for k, flag in enumerate(loose) if flag and lengths[k] is ONE)


def _picked(arrays: Tensors, indices: Sequence[Index]) -> tuple[Tensor, int]:
    """An array of the shape that the arrays of indices share, and where its axes go.

    That is in their place if they are neighbours, and otherwise in front.
    """
    found = {place: index for place, index in enumerate(indices) if isinstance(index, Tensor)}
    if not found:
        return Tensor(ZERO), 0
    are_neighbours = max(found) - min(found) < len(found)
    return arrays.elementwise(lambda *_: ZERO, *found.values()), min(found) * are_neighbours


def _run(arrays: Tensors, span: Span, length: Node) -> tuple[Node, Node]:
    """The start of a slice, and its length."""
    start, stop = (
        default if end is None else arrays.scope.length(_from_the_start(end, length))
        for end, default in zip(span, (ZERO, length), strict=True)
    )
    if (count := tidy_index(stop - start)).axes:
        raise SymgdError(
            "the length of a slice cannot vary with an index. Write a sum over its entries, as in "
            "sum(v[j] for j in range(i))."
        )
    return start, count


def _from_the_start(index: Node, length: Node) -> Node:
    """A negative number counts from the end."""
    return length + index if index.op == "const" and index.attr < 0 else index
