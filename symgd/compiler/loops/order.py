"""The order of a nest's loops, chosen so that memory is walked in the order in which it lies."""

from collections.abc import Sequence

from symgd.compiler.graph.build import ROW, extent, in_order
from symgd.compiler.graph.node import ONE, ZERO, Node
from symgd.compiler.loops.form import Nest, is_ragged

_SHORT_AXIS = 4  # an axis with fewer points fills no vector
_GATHER_COST = 8  # instructions, for a vector whose lanes are read one by one


def stride(offset: Node, axis: Node) -> Node | None:
    """How far an offset moves with each step along an axis, or None if that is irregular."""
    if axis not in offset.axes:
        return ZERO
    if offset is axis:
        return ONE
    if offset.op not in ("add", "mul", "neg"):
        return None
    strides = [stride(arg, axis) for arg in offset.args]
    match offset.op, strides:
        case "neg", [Node() as a]:
            return -a
        case "add", [Node() as a, Node() as b]:
            return a + b
        case "mul", [Node() as a, Node() as b] if ZERO in (a, b):
            return a * offset.args[1] + offset.args[0] * b
    return None


def contiguous_axis(
    axes: frozenset[Node], offsets: Sequence[Node], written: frozenset[Node], cost: float
) -> Node | None:
    """The axis along which the fewest offsets jump about.

    Parameters
    ----------
    written : the axes of the first result.
    cost : the instructions at one point. If gathering would take more, there is no such axis.
    """

    def jumps(axis: Node) -> int:
        return sum(stride(offset, axis) not in (ZERO, ONE) for offset in offsets)

    def is_short(axis: Node) -> bool:
        return extent(axis).op == "const" and extent(axis).attr < _SHORT_AXIS

    ragged = any(map(is_ragged, axes))
    candidates = [axis for axis in in_order(axes) if not (ragged and axis is ROW)]
    # Among equals, an axis that is written along needs no sum across lanes; and rows are many.
    best = min(
        candidates,
        key=lambda a: (jumps(a) + 2 * is_short(a), a is not ROW, a not in written),
        default=None,
    )
    return best if best is not None and _GATHER_COST * jumps(best) <= cost else None


def loop_order(nest: Nest, vectors: bool) -> tuple[Node, ...]:
    """The contiguous axis goes innermost; but in vectors, a product's sum does."""
    vector = nest.vector
    if not (vectors and nest.is_product):
        return tuple(sorted(nest.order, key=lambda axis: (axis is vector, is_ragged(axis))))
    written = nest.writes[0].place.axes
    outer = [axis for axis in nest.order if axis in written and axis is not vector]
    summed = [axis for axis in nest.order if axis not in written and axis is not vector]
    if vector is None:
        return (*outer, *summed)
    if vector not in written or not summed:
        return (*outer, *summed, vector)
    # A tile of results then stays in registers while the summed axes run.
    return (*outer[:-1], vector, *outer[-1:], *summed)
