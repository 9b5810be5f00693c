"""A plain NumPy interpreter of graphs, for work too small or too rare to compile.

It folds constants, finds the row behind a NaN and locates kinks. It holds every node whole, so it
is given samples of rows, never a whole data set.
"""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from symgd.compiler.graph.build import extent, in_order
from symgd.compiler.graph.node import Node, as_float
from symgd.compiler.graph.operations import numpy_function as numpy_function
from symgd.compiler.graph.walk import topological


class Interpreter:
    """Values of nodes, each an array with one dimension per free axis, in `in_order`.

    Parameters
    ----------
    values : the arrays and sizes by name. "#rows" is the number of rows.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self.done: dict[Node, Any] = {}

    def __call__(self, root: Node) -> Any:
        with np.errstate(all="ignore"):
            for node in topological([root], self.done.__contains__):
                if node not in self.done:
                    self.done[node] = self.compute(node)
        return self.done[root]

    def given(self, values: Mapping[str, Any]) -> Self:
        """An interpreter that knows all that this one does, and some further arrays."""
        other = copy.copy(self)
        other.values, other.done = {**self.values, **values}, dict(self.done)
        return other

    def spread(self, node: Node, axes: Iterable[Node]) -> Any:
        """A node's value with one full-length dimension for each of the axes."""
        axes = tuple(axes)
        return np.broadcast_to(self.aligned(node, axes), [int(self(extent(a))) for a in axes])

    def aligned(self, node: Node, axes: tuple[Node, ...]) -> Any:
        """A node's value arranged to broadcast over the axes."""
        value = self.done[node] if node in self.done else self(node)
        own = in_order(node.axes)
        if not own or own == axes:
            return value
        value = np.transpose(value, [own.index(a) for a in axes if a in own])
        return np.expand_dims(value, [k for k, a in enumerate(axes) if a not in own])

    def number(self, value: Any) -> Any:
        """A constant in this interpreter's arithmetic."""
        return np.float64(as_float(value))

    def compute(self, node: Node) -> Any:
        """The value of one node whose operands are done."""
        return node.operation.value(node, self)

    def operands(self, node: Node) -> list[Any]:
        """The values of an element-wise node's operands, ready to broadcast."""
        axes = in_order(node.axes)
        return [self.aligned(arg, axes) for arg in node.args]

    def in_place_of(self, node: Node, formula: Node | None) -> Any:
        """The value of a node, from a formula for it."""
        assert formula is not None, f"{node.op} does not say how it is computed"
        return self.spread(formula, in_order(node.axes))

    def entries(self, array: Any, indices: Iterable[Node], node: Node) -> Any:
        """The entries of an array that a node picks."""
        axes = in_order(node.axes)
        at = tuple(np.asarray(self.aligned(index, axes)).astype(np.intp) for index in indices)
        return np.asarray(array)[at]
