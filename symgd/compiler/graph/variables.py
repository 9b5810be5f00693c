"""The variable of an integral or a root, and the places where an expression in it is zero.

The variable is bound as an index is, by an axis. That axis's extent is a `Continuum`, not a length,
and `substitute` gives the variable a value.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from symgd.compiler.graph.build import axis, call, extent, le, select
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import ONE, ZERO, Node, is_integer, make
from symgd.compiler.graph.operations import Operation, register
from symgd.compiler.graph.walk import substitute, topological

_INVERSES = {"exp": "log", "log": "exp", "expm1": "log1p", "log1p": "expm1", "sinh": "asinh"}
_MOST_ZEROS = 8


class Continuum(NamedTuple):
    """What a variable runs over. `label` tells apart variables that have one name."""

    variable: str
    label: str
    accuracy: float


class _Extent(Operation):
    def value(self, node: Node, run: Interpreter) -> Any:
        return run.number(1)  # walks of the whole graph give the variable the one value 0

    def spell(self, node: Node, speller: Any, *operands: Any) -> Any:
        return speller.number(1)


class _Variable(Operation):
    def text(self, node: Node, depth: int, context: int) -> str:
        return continuum(node.args[0]).variable


def _variable(index: Node) -> Node:
    return make("variable", (index,)) if index.op == "axis" and is_continuous(index) else index


register(
    _Extent("continuum", finite=True, exact=True),
    _Variable(
        "variable", build=_variable, compute=lambda index: index, inert=True, finite=True,
        exact=True, spelling=lambda s, index: index,
    ),
)  # fmt: skip


def new_variable(over: Continuum) -> Node:
    """A variable, whose one operand is its axis."""
    return _variable(axis(make("continuum", attr=over)))


def is_continuous(index: Node) -> bool:
    """Whether an axis is a variable's."""
    return extent(index).op == "continuum"


def continuum(index: Node) -> Continuum:
    """What a variable's axis runs over."""
    over: Continuum = extent(index).attr
    return over


def holds_variable(node: Node) -> bool:
    """Whether a node depends on a variable that it does not bind."""
    return any(map(is_continuous, node.axes))


def at(node: Node, index: Node, value: Node) -> Node:
    """A node, with a value for the variable of an axis."""
    return substitute(node, {index: value})


def varying_parts(roots: Iterable[Node], index: Node) -> list[Node]:
    """What depends on a variable, but for conditions that only pick between equal forms."""
    parts = topological(roots, lambda node: index not in node.axes or node.op == "frozen")
    return [node for node in parts if index in node.axes and node is not index]


def slopes_of_lines(roots: Iterable[Node], index: Node) -> dict[Node, Node]:
    """The slope of each part that is a straight line in a variable."""
    slopes: dict[Node, Node] = {}
    for node in varying_parts(roots, index):
        inner = [slopes.get(arg) if index in arg.axes else ZERO for arg in node.args]
        match node.op, inner:
            case "variable", _:
                slopes[node] = ONE
            case "neg", [Node() as a]:
                slopes[node] = -a
            case "add", [Node() as a, Node() as b]:
                slopes[node] = a + b
            case "mul", [Node() as a, Node() as b] if ZERO in (a, b):
                slopes[node] = a * node.args[1] + node.args[0] * b
            case "div", [Node() as a, Node() as b] if b is ZERO:
                slopes[node] = a / node.args[1]
    return slopes


def gap(node: Node) -> Node | None:
    """What changes sign at a comparison, a kink or a jump."""
    if node.op in ("lt", "le", "eq", "ne"):
        return node.args[0] - node.args[1]
    return node.operation.switch(*node.args) if node.operation.switch else None


def zeros(node: Node, index: Node) -> list[Node] | None:
    """All the values of a variable at which a node is 0, or None if they are not known.

    Each is an expression in the other symbols, which is not finite where that zero does not exist.
    """
    lines, found, equations = slopes_of_lines([node], index), dict[Node, None](), [(node, ZERO)]
    while equations:
        left, right = equations.pop()
        if left.op == "variable":
            found[right] = None
        elif index not in left.axes:
            continue
        elif (simpler := _undone(left, right, index)) is not None:
            equations += simpler
        elif left in lines:
            found[(right - at(left, index, ZERO)) / lines[left]] = None
        else:
            return None
        if len(found) + len(equations) > _MOST_ZEROS:
            return None
    return list(found)


def _undone(left: Node, right: Node, index: Node) -> list[tuple[Node, Node]] | None:
    """Equations for the operands of `left`, which together have the solutions of left = right."""
    inner = [arg for arg in left.args if index in arg.axes]
    if left.op == "mul" and right is ZERO:
        return [(arg, ZERO) for arg in inner]
    if left.op == "div" and right is ZERO:
        return [(left.args[0], ZERO)]
    if len(inner) != 1:
        return None
    is_first = inner[0] is left.args[0]
    other = left.args[-1 if is_first else 0]
    values = _solved(left.op, right, other, is_first)
    return None if values is None else [(inner[0], value) for value in dict.fromkeys(values)]


def _solved(op: str, value: Node, other: Node, is_first: bool) -> list[Node] | None:
    """The operands at which an operation has a value, given its other operand."""
    if op in _INVERSES:
        return [] if op == "exp" and value is ZERO else [call(_INVERSES[op], value)]
    magnitude = select(le(0, value), value, math.nan)
    match op:
        case "neg":
            return [-value]
        case "add":
            return [value - other]
        case "mul":
            return [value / other]
        case "div":
            return [value * other if is_first else other / value]
        case "abs":
            return [magnitude, -magnitude]
        case "pow" if not is_first:
            return [] if value is ZERO else [call("log", value) / call("log", other)]
        case "pow" if value is ZERO:
            return [ZERO]
        case "pow" if is_integer(other) and other.attr % 2:
            return [call("sign", value) * call("abs", value) ** (1 / other)]
        case "pow":
            root = magnitude ** (1 / other)
            return [root, -root] if is_integer(other) else [root]
    return None


def picked(options: list[Node], position: Node) -> Node:
    """The option at a position, or the last."""
    chosen = options[-1]
    for k in reversed(range(len(options) - 1)):
        chosen = select(le(position, k), options[k], chosen)
    return chosen
