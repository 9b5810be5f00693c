"""Find the nests that are plain products of two matrices, which BLAS can take."""

from symgd.compiler.graph.build import ROW, extent, mul_all
from symgd.compiler.graph.node import Node
from symgd.compiler.loops.form import Delegated, Nest, Operand, Statement

_LEAST_WORK = 200**3  # multiplications; under this all fits the cache, and tiles are as fast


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
