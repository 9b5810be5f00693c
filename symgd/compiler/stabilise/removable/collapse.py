"""A series that is a function of one step, such as q*R or r/l, as one polynomial in that step.

It then costs a few products, whatever the formula was. The coefficients are found at each sample
of the other symbols, and must be the same at all.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from symgd.compiler.graph.build import in_order, with_args
from symgd.compiler.graph.node import Node, as_float, const, is_integer
from symgd.compiler.stabilise.removable.identities import aligned, shape_over
from symgd.compiler.stabilise.removable.quotients import EXACT, MARKS, moves, moving_parts
from symgd.compiler.stabilise.removable.taylor import (
    REMAINDER,
    STEP,
    NoSeriesError,
    coefficient,
    degree,
    reach,
    widest,
)
from symgd.compiler.stabilise.views import multiplicands

_AGREEMENT, _NOISE = 1e-13, 1e-14  # of a term, relative to the largest
_LEADING = 7  # terms among which the largest is sought


class Collapsed(NamedTuple):
    """A unit over its value at the point, as a polynomial that holds up to a radius."""

    step: Node
    series: list[Node]
    radius: float


def collapsed(unit: Node, t: Node, lost: int) -> Collapsed | None:
    """The polynomial, if there is one. `lost` is as for `taylor.truncated`."""
    first = next((node for node in moving_parts(unit) if node.op == REMAINDER), None)
    if first is None:
        return None
    scale = multiplicands(first.args[1]).times((t, -1))
    scale = const(1) if moves(scale) else scale
    try:
        with np.errstate(all="ignore"):
            table = _Arithmetic(unit, t, scale, degree(lost) + 1 - lost).table
            series = _common(table / table[0], widest(lost))
    except NoSeriesError:
        return None
    count, radius = reach([0.0] * lost + series, lost)
    return Collapsed(t * scale, [const(c) for c in series[: count - lost]], radius)


def _common(table: Any, radius: float) -> list[float]:
    """The coefficients on which all samples agree, with 0 for those that are only rounding."""
    table = table[:, np.isfinite(table).all(axis=0)]
    if not table.size:
        raise NoSeriesError
    series, powers = np.median(table, axis=1), np.arange(len(table))
    allowed = abs(series[:_LEADING]).max() / radius ** np.maximum(powers - 3, 0)
    if np.any(abs(table.T - series) > _AGREEMENT * allowed):
        raise NoSeriesError
    return [float(c) for c in series * (abs(series) > _NOISE * allowed)]


class _Arithmetic:
    """Truncated series, as arrays with a row for each power and a column for each sample."""

    def __init__(self, root: Node, t: Node, scale: Node, length: int) -> None:
        self.axes, self.length = in_order(root.axes), length
        self.shape = shape_over(self.axes)
        self.known = {t: np.roll(self._constant(1 / scale), 1, axis=0)}
        for node in moving_parts(root):
            if node is not t:
                self.known[node] = self._apply(node)
        self.table = self.known[root]

    def _of(self, node: Node) -> Any:
        return self.known[node] if moves(node) else self._constant(node)

    def _constant(self, node: Node) -> Any:
        if (
            not node.axes.issubset(self.axes)
            or not (samples := aligned(node, self.axes)).resolved.any()
        ):
            raise NoSeriesError
        values = np.broadcast_to(samples.value, self.shape).ravel()
        return np.vstack([values, np.zeros((self.length - 1, values.size))])

    def _apply(self, node: Node) -> Any:
        a, b = node.args[0], node.args[-1]
        if node.op in MARKS:
            if node.op != EXACT:
                raise NoSeriesError
            return self._of(node.args[1])
        if node.op == REMAINDER:
            return self._composed(a, self._of(b), node.attr)
        match node.op:
            case "add":
                return self._of(a) + self._of(b)
            case "neg":
                return -self._of(a)
            case "mul":
                return self._product(self._of(a), self._of(b))
            case "div":
                return self._ratio(self._of(a), self._of(b))
            case "pow" if is_integer(b) and 0 < b.attr < self.length:
                return functools.reduce(self._product, [self._of(a)] * int(b.attr))
        return self._function(node)

    def _product(self, a: Any, b: Any) -> Any:
        return np.array([(a[: k + 1] * b[k::-1]).sum(axis=0) for k in range(self.length)])

    def _ratio(self, a: Any, b: Any) -> Any:
        result = np.zeros_like(a)
        for k in range(self.length):
            result[k] = (a[k] - (result[:k] * b[k:0:-1]).sum(axis=0)) / b[0]
        return result

    def _function(self, node: Node) -> Any:
        """Of one operand, which is one constant at the point."""
        operand, *others = filter(moves, node.args)
        if others or node.operation.binds or operand not in self.known:
            raise NoSeriesError
        step = self.known[operand].copy()
        centres = np.unique(step[0][np.isfinite(step[0])])
        if len(centres) != 1:
            raise NoSeriesError
        step[0], shifted = 0, STEP + float(centres[0])
        function = with_args(node, tuple(shifted if arg is operand else arg for arg in node.args))
        return self._composed(function, step, 0)

    def _composed(self, function: Node, step: Any, dropped: int) -> Any:
        """By Horner's rule."""
        result = np.zeros_like(step)
        for power in reversed(range(dropped, dropped + self.length)):
            if (c := coefficient(function, power)).op != "const":
                raise NoSeriesError
            result = self._product(result, step)
            result[0] += as_float(c.attr)
        return result
