"""A square matrix, and the functions of one: determinants, and entries of inverses."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from symgd.compiler.graph.build import axes_for, call, extent, in_order
from symgd.compiler.graph.elimination import NEARLY_ZERO, eliminate
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.linear import accumulate, plus, times, total
from symgd.compiler.graph.node import ONE, ZERO, Node
from symgd.compiler.graph.operations import MATRIX, Operation, register
from symgd.compiler.graph.walk import substitute

# A sum of products. Each is kept in two parts, so that sums over them go one after the other.
Products = list[tuple[Node, Node]]


class Matrix(Operation):
    """Its operand at each value of a row axis and a column axis."""

    def value(self, node: Node, run: Interpreter) -> Any:
        return run.spread(node.args[0], in_order(node.axes) + node.attr)

    def pull_back(self, node: Node, adjoint: Node, sweep: Any) -> None:
        (body,) = node.args
        sweep.give(body, total(adjoint, node.axes.union(node.attr) - body.axes - sweep.kept))

    def push_forward(self, node: Node, sweep: Any) -> Any:
        return sweep.tangents[node.args[0]]

    def spell(self, node: Node, speller: Any, *operands: Any) -> Any:
        return speller.matrix(*operands)


def _from_elimination(code: Any, node: Node, eliminated: Any, *entry: Node) -> Any:
    return eliminated.read(node.op, *entry)


@dataclass(frozen=True, eq=False, repr=False)
class MatrixFunction(Operation):
    """A function of a `Matrix`. Where that gives a matrix, two more operands pick an entry.

    `compute` takes a stack of matrices, and `precise` one of mpmath's with its determinant.
    `numpy` is a whole call, with {} for the stack.
    """

    slope: Callable[..., Products] = list  # in the entry at a row and column, given before operands
    lower: Callable[..., Any] | None = field(default=_from_elimination, kw_only=True)
    rank: int = field(default=2, kw_only=True)

    def of_array(self, arrays: Any, array: Any) -> Any:
        return arrays.of_square(self.name, array)

    def indexed_lengths(self, node: Node) -> list[tuple[Node, Node]]:
        return [(index, extent(node.args[0].attr[0])) for index in node.args[1:]]

    def value(self, node: Node, run: Interpreter) -> Any:
        assert self.compute is not None
        return self._picked(self.compute(run(node.args[0])), node, run)

    def precise_value(self, node: Node, run: Any) -> Any:
        if self.precise is None:
            return super().precise_value(node, run)
        mp, stack = run.mp, run(node.args[0])
        result = np.full(stack.shape if node.args[1:] else stack.shape[:-2], mp.nan, dtype=object)
        for at in np.ndindex(stack.shape[:-2]):
            square = mp.matrix(stack[at].tolist())
            if all(map(mp.isfinite, square)):
                result[at] = self.precise(mp, square, mp.mpf(mp.det(square)))
        return self._picked(result[()], node, run)

    def _picked(self, result: Any, node: Node, run: Interpreter) -> Any:
        square, *entry = node.args
        return run.entries(result, (*in_order(square.axes), *entry), node) if entry else result

    def pull_back(self, node: Node, adjoint: Node, sweep: Any) -> None:
        square = node.args[0]
        entry = axes_for(map(extent, square.attr), node.axes)
        summed = node.axes - square.axes - sweep.kept
        share = ZERO
        for first, second in self.slope(*entry, *node.args):
            inner = total(times(adjoint, first), summed - second.axes)
            share = plus(share, total(times(inner, second), summed & second.axes))
        sweep.give(square, substitute(share, dict(zip(entry, square.attr, strict=True))))

    def push_forward(self, node: Node, sweep: Any) -> Any:
        square = node.args[0]
        result: dict[Node, Node] = {}
        for entry, value in sweep.tangents[square].items():
            row, column = axes_for(map(extent, square.attr), node.axes | entry.axes | value.axes)
            renaming = dict(zip(square.attr, (row, column), strict=True))
            entry, value = (substitute(part, renaming, sweep.memo) for part in (entry, value))
            for first, second in self.slope(row, column, *node.args):
                term = sweep.close(entry, times(times(value, first), second), row)
                accumulate(result, *sweep.close(*term, column))
        return result


def _by_singular_values(weigh: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    """A function that is like the inverse, with weights for the reciprocal singular values."""

    def compute(stack: Any) -> Any:
        usable = np.isfinite(stack).all(axis=(-2, -1), keepdims=True)
        left, values, right = np.linalg.svd(np.where(usable, stack, 0))
        weights = weigh(values, np.sign(np.linalg.det(left @ right))[..., None])
        return np.where(usable, (right.mT * weights[..., None, :]) @ left.mT, np.nan)

    return compute


def _others(values: Any, sign: Any) -> Any:
    """The adjugate's weights: for each value, the product of the others."""
    return sign * np.where(np.eye(values.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)


def _lifted(values: Any) -> tuple[Any, Any]:
    """The values with a stand-in for a zero in the last place but one; and which are not last."""
    places, largest = np.arange(values.shape[-1])[::-1], values[..., :1]
    least = NEARLY_ZERO * np.where(largest > 0, largest, 1)
    return np.where(places == 1, np.maximum(values, least), values), places > 0


def _leading_weights(values: Any, sign: Any) -> Any:
    values, is_leading = _lifted(values)
    return np.where(is_leading & (values > 0), 1 / values, 0)


def _half_weights(values: Any, sign: Any) -> Any:
    values, is_leading = _lifted(values)
    return _others(values, sign) / np.where(is_leading, 2, 1)


def _inverse_slope(name: str) -> Callable[..., Products]:
    return lambda r, c, square, i, j: [(-call(name, square, i, r), call(name, square, c, j))]


def _adjugate_slope(row: Node, column: Node, square: Node, i: Node, j: Node) -> Products:
    """The textbook's det(A) (inv[i, j] inv[c, r] - inv[i, r] inv[c, j]) cancels as A nears
    singularity. The square of the last pivot's part of the inverse drops out of it exactly, and
    what remains is products of B, the inverse without that part, and adj(A) - det(A) B/2.
    """
    return [
        (sign * call(first, square, i, a), call(second, square, column, b))
        for first, second in permutations(("half_adjugate", "leading_inverse"))
        for sign, a, b in ((1, j, row), (-1, row, j))
    ]


def _half_adjugate_slope(row: Node, column: Node, square: Node, i: Node, j: Node) -> Products:
    ((first, second),) = _inverse_slope("leading_inverse")(row, column, square, i, j)
    return [
        *_adjugate_slope(row, column, square, i, j),
        (-call("leading_inverse", square, i, j) / 2, call("adjugate", square, column, row)),
        (-call("det", square) / 2 * first, second),
    ]


def _det_times_inverse(square: Node, *at: Node) -> Node:
    return call("det", square) * call("inverse", square, *at)


register(
    Matrix(
        "matrix", type=MATRIX, binds=True, lower=eliminate, finite=True, exact=True,
        transparent=True,
    ),
    MatrixFunction(
        "det", lambda row, column, square: [(ONE, call("adjugate", square, column, row))],
        called=("det",), compute=np.linalg.det, precise=lambda mp, square, det: det, finite=True,
        numpy="linalg.det({})", spelling=lambda s, square: s.checked("Determinant", square),
    ),
    MatrixFunction(
        "logabsdet", lambda row, column, square: [(ONE, call("inverse", square, column, row))],
        compute=lambda stack: np.linalg.slogdet(stack)[1], numpy="linalg.slogdet({})[1]",
        definition=lambda square: call("log_abs", call("det", square)),
    ),
    MatrixFunction(
        "inverse", _inverse_slope("inverse"), arity=3, called=("inv", "Inverse"),
        compute=_by_singular_values(lambda values, sign: 1 / values),
        precise=lambda mp, square, det: (square**-1).tolist() if det else mp.nan,
        spelling=lambda s, square, *at: s.element(s.checked("Inverse", square), *at),
    ),
    MatrixFunction(
        "adjugate", _adjugate_slope, arity=3, compute=_by_singular_values(_others),
        textbook=_det_times_inverse,
    ),
    # The two parts of the adjugate's slope. Any pair that stands in that relation gives the same.
    MatrixFunction(
        "leading_inverse", _inverse_slope("leading_inverse"), arity=3,
        compute=_by_singular_values(_leading_weights), textbook=partial(call, "inverse"),
    ),
    MatrixFunction(
        "half_adjugate", _half_adjugate_slope, arity=3, compute=_by_singular_values(_half_weights),
        textbook=lambda square, *at: _det_times_inverse(square, *at) / 2,
    ),
)  # fmt: skip
