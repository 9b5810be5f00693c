"""The nodes of a formula as Laurent series in the distance t from one point."""

import contextlib
from collections.abc import Collection
from typing import NamedTuple

from symgd.compiler.graph.build import call, le, lt, with_args
from symgd.compiler.graph.node import HALF, ZERO, Node, is_integer
from symgd.compiler.stabilise.removable.identities import folded, is_zero, plus
from symgd.compiler.stabilise.removable.points import ROOT, Point
from symgd.compiler.stabilise.removable.quotients import VALID, Quotients, moves
from symgd.compiler.stabilise.removable.taylor import NoSeriesError
from symgd.compiler.stabilise.signs import Fact

MOST_ORDER = 12  # of a zero or a pole


class Series(NamedTuple):
    """A node as unit*t**order + logs*log|t|. The unit is finite at t = 0.

    Attributes
    ----------
    cancels : whether the node itself cancels a pole or a logarithm of its operands.
    """

    unit: Node
    order: int = 0
    cancels: bool = False
    logs: Node = ZERO


class Expansion(Quotients):
    """The nodes of a region of a graph about one point.

    All others count as symbols. That is true even of those that depend on the point, since an
    identity in the symbols holds for any values of them.
    """

    def __init__(self, point: Point, region: Collection[Node], graph: Collection[Node]) -> None:
        super().__init__(point.variable)
        self.point, self._region, self._graph = point, region, graph
        self.series = Fact(self._parts, self._series)

    def regular(self, node: Node) -> Node | None:
        """The node in t, if it is finite at the point."""
        series = self.series(node)
        return series.unit if series and not series.order and series.logs is ZERO else None

    def is_zero_at_point(self, node: Node) -> bool:
        """Whether a node of the formula depends on t, and is 0 at t = 0."""
        with contextlib.suppress(NoSeriesError):
            return (unit := self.regular(node)) is not None and moves(unit) and self.vanishes(unit)
        return False

    def leading(self, series: Series) -> Series:
        """The same series, with a unit that is not 0 at the point."""
        unit, order = series.unit, series.order
        while self.vanishes(unit):
            if order >= MOST_ORDER or unit is ZERO:
                raise NoSeriesError
            unit, order = self.quotient(unit), order + 1
        return Series(unit, order)

    def _parts(self, node: Node) -> tuple[Node, ...]:
        if node in self.point.given or (node in self._graph and node not in self._region):
            return ()
        return (self.point.respelled[node],) if node in self.point.respelled else node.args

    def _series(self, node: Node) -> Series | None:
        parts = [self.series(part) for part in self._parts(node)]
        if not parts or node in self.point.respelled:
            return parts[0] if parts else Series(self.point.given.get(node) or folded(node))
        operands = [part for part in parts if part]
        if len(operands) == len(parts):
            with contextlib.suppress(NoSeriesError):
                has_logs = any(operand.logs is not ZERO for operand in operands)
                return _with_logs(node, operands) if has_logs else self._combined(node, operands)
        return None

    def _combined(self, node: Node, operands: list[Series]) -> Series:
        a, b = operands[0], operands[-1]
        match node.op:
            case "add":
                order = min(a.order, b.order)
                units = (part.unit * self.t ** (part.order - order) for part in operands)
                if a.order != b.order:  # nothing meets the higher pole
                    return Series(plus(*units), order)
                return self._reduced(plus(*units), order)
            case "mul":
                if any(not part.order and not moves(part.unit) for part in operands):
                    return Series(a.unit * b.unit, a.order + b.order)
                return self._reduced(a.unit * b.unit, a.order + b.order)
            case "div":
                b = self.leading(b) if moves(b.unit) else b
                return self._reduced(a.unit / b.unit, a.order - b.order)
            case "neg" | "sum":
                return self._reduced(with_args(node, (a.unit,)), a.order)
            case "pow":
                return self._exponential(a, b) if b.order else self._power(a, b.unit)
            case "abs" if self.t is ROOT and moves(a.unit):
                a = self.leading(a)
                return self._reduced(folded(call("abs", a.unit)), a.order)
            case "log" if moves(a.unit) and (a := self.leading(a)).order:
                inside = le(0, a.unit * self.t ** (a.order % 2))
                value = self.marked(VALID, inside, call("log", call("abs", a.unit)))
                return Series(value, logs=ZERO + a.order)
        if any(operand.order for operand in operands):
            raise NoSeriesError
        return Series(self._function(node, [operand.unit for operand in operands]))

    def _function(self, node: Node, operands: list[Node]) -> Node:
        """An inverse cosine at 1, and an angle at 0, are respelled in functions that are smooth."""
        u, is_cosine = operands[0], node.op == "acos"
        if node.op in ("acos", "acosh") and self.t is ROOT and moves(u) and self.vanishes(u - 1):
            half = self._power(Series((1 - u if is_cosine else u - 1) / 2), HALF)
            return 2 * call("asin" if is_cosine else "asinh", half.unit)
        if node.op == "atan2" and moves(u) and self.vanishes(u):
            return self.marked(VALID, lt(0, operands[1]), call("atan", u / operands[1]))
        return with_args(node, tuple(operands))

    def _exponential(self, base: Series, exponent: Series) -> Series:
        """A power whose exponent has a pole, as (1 + t)**(1/t)."""
        inner = self._reduced(exponent.unit * call("log", base.unit), exponent.order)
        if base.order or inner.order:
            raise NoSeriesError
        return Series(call("exp", inner.unit), cancels=True)

    def _power(self, base: Series, k: Node) -> Series:
        if k.op == "const" and moves(base.unit) and not (is_integer(k) and k.attr > 0):
            base = self.leading(base)
        order = base.order * k
        if base.order and not (is_integer(order) and (is_integer(k) or self.t is ROOT)):
            raise NoSeriesError
        return self._reduced(folded(base.unit**k), int(order.attr))

    def _reduced(self, unit: Node, order: int) -> Series:
        """unit*t**order, with as much of a pole cancelled as the unit's zero allows."""
        if abs(order) > MOST_ORDER:
            raise NoSeriesError
        if order >= 0:
            return Series(unit * self.t**order)
        first = order
        while order < 0 and self.vanishes(unit):
            unit, order = self.quotient(unit), order + 1
        return Series(unit, order, order > first)


def _with_logs(node: Node, operands: list[Series]) -> Series:
    """Logarithms of t cancel in sums, as in log(t) - log(1 - exp(-t))."""
    a, b = operands[0], operands[-1]
    units = tuple(operand.unit for operand in operands)
    if a.order or b.order:
        raise NoSeriesError
    if node.op == "add":
        logs = plus(a.logs, b.logs)
        cancels = is_zero(logs)
        return Series(plus(*units), 0, cancels, ZERO if cancels else logs)
    factor = a if a.logs is ZERO else b
    is_scaled = node.op == "mul" or (node.op == "div" and factor is b)
    if node.op != "neg" and not (is_scaled and factor.logs is ZERO and not moves(factor.unit)):
        raise NoSeriesError
    scaled = tuple(each.unit if each.logs is ZERO else each.logs for each in operands)
    return Series(with_args(node, units), logs=with_args(node, scaled))
