"""A plain NumPy interpreter of graphs, for work too small or too rare to compile.

It folds constants, finds the row behind a NaN and locates kinks. It holds every node whole, so it
is given samples of rows, never a whole data set.
"""

import functools
import importlib
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from symgd.compiler.graph.build import COMPARISONS, extent, in_order
from symgd.compiler.graph.node import Node, as_float
from symgd.compiler.graph.operations import OPERATIONS
from symgd.compiler.graph.walk import topological

_STRUCTURE: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "div": np.divide,
    "neg": operator.neg,
    "pow": np.power,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "select": np.where,
    "when": lambda condition, value: np.where(condition, value, 0.0),
    **COMPARISONS,
}
_REDUCERS: dict[str, Callable[..., Any]] = {
    "sum": np.sum,
    "product": np.prod,
    "maximum": functools.partial(np.max, initial=-np.inf),
}


def numpy_function(name: str) -> Callable[..., Any]:
    """The NumPy or SciPy function that an entry of the table names."""
    module, _, attribute = name.rpartition(".")
    function: Callable[..., Any] = getattr(
        importlib.import_module(f"scipy.{module}") if module else np, attribute
    )
    if attribute == "lambertw":  # SciPy's is complex, and takes its branch as an integer
        return lambda x, k: _real(function(x, np.asarray(k).astype(int), 1e-15))
    return function


def _real(values: Any) -> Any:
    return np.where(values.imag == 0, values.real, np.nan)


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
        axes = in_order(node.axes)
        if not node.args and node.op != "load":
            return self._leaf(node)
        if node.op in _REDUCERS:
            return _REDUCERS[node.op](self.spread(node.args[0], axes + node.attr), axis=-1)
        if node.op == "matrix":
            return self.spread(node.args[0], axes + node.attr)
        if node.args and node.args[0].op == "matrix":
            return self._of_matrix(node, axes)
        operands = [self.aligned(arg, axes) for arg in node.args]
        if node.op == "load":
            return self._load(node, operands)
        return self.apply(node, operands)

    def apply(self, node: Node, operands: list[Any]) -> Any:
        """One element-wise operation."""
        if node.op in _STRUCTURE:
            return _STRUCTURE[node.op](*operands)
        if node.op == "user":
            return node.attr.compute(*operands)
        operation = OPERATIONS[node.op]
        if operation.numpy:
            return numpy_function(operation.numpy)(*operands)
        assert operation.formula is not None
        return self.spread(operation.formula(*node.args), in_order(node.axes))

    def of_matrices(self, op: str, stack: Any) -> Any:
        """A matrix function of each matrix in a stack."""
        if op == "det":
            return np.linalg.det(stack)
        if op == "logabsdet":
            return np.linalg.slogdet(stack)[1]
        usable = np.isfinite(stack).all(axis=(-2, -1), keepdims=True)
        left, values, right = np.linalg.svd(np.where(usable, stack, 0))
        weights = 1 / values
        if op == "adjugate":
            others = np.where(np.eye(values.shape[-1], dtype=bool), 1, values[..., None, :])
            weights = others.prod(axis=-1) * np.sign(np.linalg.det(left @ right))[..., None]
        return np.where(usable, (right.mT * weights[..., None, :]) @ left.mT, np.nan)

    def _leaf(self, node: Node) -> Any:
        if node.op == "axis":
            return np.arange(int(self(extent(node)))) * self.number(1)
        if node.op == "truth":
            return np.bool_(node.attr)
        if node.op == "size":
            return self.number(self.values[node.attr])
        return self.number(node.attr[1] if node.op == "named" else node.attr)

    def _load(self, node: Node, indices: list[Any]) -> Any:
        array = np.asarray(self.values[node.attr.name])
        entries = array[tuple(np.asarray(index).astype(np.intp) for index in indices)]
        return entries * self.number(1)

    def _of_matrix(self, node: Node, axes: tuple[Node, ...]) -> Any:
        square, *entry = node.args
        result = self.of_matrices(node.op, self.done[square])
        if not entry:
            return result
        indices = (self.aligned(index, axes) for index in (*in_order(square.axes), *entry))
        return result[tuple(np.asarray(index).astype(np.intp) for index in indices)]


def constant_value(node: Node) -> float | None:
    """The value of a node made of constants alone, or None for any other."""
    if node.op == "const":
        return as_float(node.attr)
    leaves = (part.op for part in topological([node]) if not part.args or part.op == "load")
    closed = all(op in ("const", "named", "truth") for op in leaves)
    return float(Interpreter({})(node)) if closed else None
