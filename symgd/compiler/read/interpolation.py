"""`interp`: straight lines through the points of a table, as a sum over its segments."""

import math

from symgd.compiler.graph.algebra import tidy_index
from symgd.compiler.graph.build import anywhere, both, fresh_axis, le, lt, select, sum_over
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.read.scope import Table
from symgd.compiler.read.tensor import ShapeError, Tensor, Tensors
from symgd.errors import SymgdError


def interpolate(arrays: Tensors, at: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """The table's value at each entry of `at`. It is level past the ends, as in NumPy."""
    if xs.rank != 1 or ys.rank != 1:
        raise ShapeError("needs two vectors for its table")
    arrays.scope.equal(*xs.shape, *ys.shape)
    if xs.shape[0] is ZERO:
        raise SymgdError("the table is empty.")
    last = tidy_index(xs.shape[0] - 1)

    def entry(x: Node) -> Node:
        k = fresh_axis(last, x.axes | xs.node.axes | ys.node.axes)
        places = ZERO, k, k + 1, last
        first_x, left, right, last_x = (arrays.at(xs, place) for place in places)
        first_y, start, end, last_y = (arrays.at(ys, place) for place in places)
        line = start + (x - left) * ((end - start) / (right - left))
        inside = sum_over(select(both(le(left, x), lt(x, right)), line, 0), k)
        beyond = select(le(last_x, x), last_y, math.nan)
        value = select(lt(x, first_x), first_y, select(lt(x, last_x), inside, beyond))
        arrays.scope.tables[Table(right, lt(right, left), start)] = None
        return select(anywhere(lt(right, left), k), math.nan, value)

    return arrays.elementwise(entry, at)
