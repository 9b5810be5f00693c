"""The functions of whole arrays that text may call."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from symgd.compiler.graph.build import call, eq, extent, indicator
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import HALF, ONE, Node, const, is_integer
from symgd.compiler.graph.operations import CALLED
from symgd.compiler.read.comprehensions import Comprehension
from symgd.compiler.read.interpolation import interpolate
from symgd.compiler.read.tensor import ShapeError, Tensor, Tensors, tabulate
from symgd.errors import SymgdError

# Gives a reduction of the table, by its name, of a function of each entry.
Fold = Callable[[str, Callable[[Node], Node]], Node]

REDUCTIONS: dict[str, Callable[[Fold], Node]] = {
    "sum": lambda fold: fold("sum", lambda x: x),
    "prod": lambda fold: fold("product", lambda x: x),
    "max": lambda fold: fold("maximum", lambda x: x),
    "min": lambda fold: -fold("maximum", lambda x: -x),
    "mean": lambda fold: fold("sum", lambda x: x) / fold("sum", lambda x: ONE),
    "norm": lambda fold: fold("sum", lambda x: call("squared_modulus", x)) ** HALF,
    "norm1": lambda fold: fold("sum", lambda x: call("abs", x)),
    "logsumexp": lambda fold: call("log", fold("sum", lambda x: call("exp", x))),
}
# The least rank of each operand.
_OPERANDS = {
    **dict.fromkeys((*REDUCTIONS, "softmax", "diag", "len"), (1,)),
    **dict.fromkeys(("trace", "Trace", "logdet"), (2,)),
    **{"eye": (0,), "ones": (0,), "cross": (1, 1), "solve": (2, 1), "interp": (0, 1, 1)},
}
_IN_WORDS = {
    (0,): "one length",
    (1, 1): "two vectors",
    (2, 1): "two arrays",
    (0, 1, 1): "(x, xs, ys)",
}


def array_functions() -> dict[str, tuple[int, ...]]:
    """The least rank of each operand of each function of arrays, by its name."""
    return _OPERANDS | {name: (entry.rank,) for name, entry in CALLED.items() if entry.rank}


def over_indices(name: str, terms: Comprehension, all_entries: bool) -> Tensor:
    """A reduction of a comprehension. Terms that are arrays give an array, unless `all_entries`."""
    node = REDUCTIONS[name](lambda op, function: terms.reduced(op, function, all_entries).node)
    return Tensor(node) if all_entries else replace(terms.term, node=node)


def of_arrays(
    arrays: Tensors, name: str, operands: Sequence[Tensor], axis: Sequence[Node] | None
) -> Tensor:
    """Call a function of arrays. A reduction runs along the `axis`, or else over all entries."""
    if len(operands) != len(ranks := array_functions()[name]):
        hint = (
            " Any axis is given by name, as in axis=0." if name in (*REDUCTIONS, "softmax") else ""
        )
        raise SymgdError(f"{name} takes {_IN_WORDS.get(ranks, 'one array')}.{hint}")
    array = operands[0]
    if name in REDUCTIONS:
        return _reduced(arrays, name, array, _axes_at(array, axis))
    match name:
        case "len":
            return Tensor(extent(_axes_at(array, None)[0]))
        case "softmax":
            powers = replace(array, node=call("exp", array.node))
            total = arrays.reduce("sum", powers, _axes_at(array, axis))
            return replace(array, node=powers.node / total.node)
        case "trace" | "Trace":
            return arrays.trace(array)
        case "logdet":
            return Tensor(call("log", arrays.of_square("det", array).node))
        case "diag":
            return arrays.diagonal_matrix(array) if array.rank == 1 else arrays.diagonal(array)
        case "eye":
            return tabulate([_length(arrays, array)] * 2, lambda i, j: indicator(eq(i, j)))
        case "ones":
            return tabulate([_length(arrays, array)], lambda i: ONE)
        case "solve":
            return arrays.matmul(arrays.of_square("inverse", array), operands[1])
        case "interp":
            return interpolate(arrays, *operands)
        case "cross":
            return _cross(arrays, *operands)
    result: Tensor = CALLED[name].of_array(arrays, array)
    return result


def _axes_at(array: Tensor, places: Sequence[Node] | None) -> tuple[Node, ...]:
    if not array.rank:
        raise ShapeError("needs an array")
    for place in places or ():
        if not is_integer(place):
            raise SymgdError(f"axis must be a whole number, not {describe(place)}.")
        if not -array.rank <= place.attr < array.rank:
            raise ShapeError(f"has no axis {place.attr}, as its array has {array.rank}")
    axes = tuple(array.axes[int(place.attr)] for place in places) if places else array.axes
    if len(set(axes)) < len(axes):
        raise SymgdError("axis names one axis twice.")
    return axes


def _reduced(arrays: Tensors, name: str, array: Tensor, along: Sequence[Node]) -> Tensor:
    def fold(op: str, function: Callable[[Node], Node]) -> Node:
        return arrays.reduce(op, replace(array, node=function(array.node)), along).node

    kept = tuple(axis for axis in array.axes if axis not in along)
    return Tensor(REDUCTIONS[name](fold), kept, array.loose.intersection(kept))


def _length(arrays: Tensors, given: Tensor) -> Node:
    if given.rank:
        raise ShapeError("needs one number")
    if (length := arrays.scope.length(given.node)).axes:
        raise SymgdError("the length of an array cannot vary with an index.")
    return length


def _cross(arrays: Tensors, u: Tensor, v: Tensor) -> Tensor:
    """The cross product along the last axes."""
    for operand in (u, v):
        arrays.scope.equal(extent(_axes_at(operand, None)[-1]), const(3))

    def component(array: Tensor, k: int) -> Tensor:
        node = arrays.at(array, *array.axes[:-1], const(k % 3))
        return Tensor(node, array.axes[:-1], array.loose)

    def entry(k: int) -> Tensor:
        parts = component(u, k + 1), component(v, k + 2), component(u, k + 2), component(v, k + 1)
        return arrays.elementwise(lambda a, b, c, d: a * b - c * d, *parts)

    stacked = arrays.stack([entry(k) for k in range(3)])
    return Tensor(stacked.node, (*stacked.axes[1:], stacked.axes[0]))
