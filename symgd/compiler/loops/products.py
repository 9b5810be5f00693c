"""Find the products of two matrices: plain ones, which BLAS can take, and those under a guard."""

from symgd.compiler.graph.build import ROW, extent, mul_all, when
from symgd.compiler.graph.node import Node
from symgd.compiler.loops.form import Delegated, Nest, Operand, Statement, is_ragged

_LEAST_WORK = 200**3  # multiplications; under this all fits the cache, and tiles are as fast
_LEAST_SIDE = 8  # a product with a shorter axis would not repay the passes that move its guard


def delegated(nest: Nest) -> Statement:
    """A nest that fills a new buffer, offered to BLAS if it is a product that may be large."""
    if len(nest.order) != 3 or ROW in nest.order or not nest.is_product:
        return nest
    (write,) = nest.writes
    entries = [*write.value.args, write.place]
    is_plain = write.value.op == "mul" and all(map(_is_whole_matrix, entries))
    if not is_plain or len({entry.axes for entry in entries}) != 3:
        return nest
    left, right, out = (entry.axes for entry in entries)
    (i,), (k,), (j,) = left & out, left & right, right & out
    operands = tuple(map(Operand.of, entries, [(i, k), (k, j), (i, j)]))
    excess = mul_all(map(extent, nest.order)) - _LEAST_WORK
    is_small = excess.op == "const" and excess.attr < 0
    return nest if is_small else Delegated([nest], "multiply", operands, excess)


def _is_whole_matrix(entry: Node) -> bool:
    return len(entry.axes) == 2 and Operand.can_be(entry)


def guard_on_factor(value: Node) -> tuple[Node, Node] | None:
    """`when(c, a*b)` in a matrix product as `when(c, a)` and `b`, if c varies only as a does.

    Their product is the same wherever b is finite, and can be tiled.
    """
    if value.op != "when" or value.args[1].op != "mul" or len(value.axes) != 3:
        return None
    (guard, product), lengths = value.args, map(extent, value.axes)
    is_small = any(n.op == "const" and n.attr < _LEAST_SIDE for n in lengths)
    if is_small or ROW not in guard.axes or any(map(is_ragged, value.axes)):
        return None
    for a, b in (product.args, product.args[::-1]):
        if len(a.axes | guard.axes) == len(b.axes) == 2 and b.op == "load":
            return when(guard, a), b
    return None
