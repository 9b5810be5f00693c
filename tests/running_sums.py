"""A new kind of node, whole in one file. docs/architecture.md shows it."""

import numpy as np

from symgd.compiler.graph.build import extent, fresh_axis, in_order, le, sum_over, when
from symgd.compiler.graph.node import ONE, make
from symgd.compiler.graph.operations import Operation
from symgd.compiler.read.tensor import tabulate


class RunningSum(Operation):
    """The sum of a term over a bound axis, as far as the index that is its second operand."""

    def of_array(self, arrays, vector):
        def entry(last):
            k = fresh_axis(extent(last), [last])
            return make(self.name, (arrays.at(vector, k), last), (k,))

        return tabulate(vector.shape, entry)

    def value(self, node, run):
        term, last = node.args
        others = in_order(term.axes.difference(node.attr))
        sums = np.cumsum(run.spread(term, others + node.attr), axis=-1)
        return run.entries(sums, (*others, last), node)


CUMSUM = RunningSum(
    "cumsum",
    called=("cumsum",),
    rank=1,
    binds=True,
    formula=lambda term, last, k: sum_over(when(le(k, last), term), k),
    slopes=lambda term, last, k: (when(le(k, last), ONE), None),
    sign=lambda term, last: term,
)
