"""What is known of a node's sign, wherever the node is not NaN."""

import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

from symgd.compiler.graph.node import REDUCTIONS, Node, is_integer
from symgd.compiler.graph.operations import OPERATIONS

T = TypeVar("T")
UNKNOWN, NONNEGATIVE, POSITIVE = range(3)
_BY_NAME = {"": UNKNOWN, "nonnegative": NONNEGATIVE, "positive": POSITIVE}
_SAME_SIGN = ("tanh", "sinh", "asinh", "atan", "erf", "expm1", "log1p", "cbrt", "sqrt1pm1")


class Fact(Generic[T]):
    """A property that follows from the same property of other nodes, found once for each node.

    `derive` may ask for the property of each of `needs(node)`, which is then already known, so
    depth costs no stack. A value must not hold its own node, or neither would be freed.
    """

    def __init__(self, needs: Callable[[Node], tuple[Node, ...]], derive: Callable[[Node], T]):
        self.needs, self.derive = needs, derive
        self.known: weakref.WeakKeyDictionary[Node, T] = weakref.WeakKeyDictionary()

    def __call__(self, root: Node) -> T:
        stack = [(root, False)]
        while stack:
            node, ready = stack.pop()
            if ready:
                self.known[node] = self.derive(node)
            elif node not in self.known:
                stack.append((node, True))
                stack.extend((part, False) for part in self.needs(node))
        return self.known[root]


def _derive(node: Node) -> int:
    match node.op, [_sign(arg) for arg in node.args]:
        case "const", _:
            return POSITIVE if node.attr > 0 else NONNEGATIVE if node.attr == 0 else UNKNOWN
        case "named", _:
            return POSITIVE if node.attr[1] > 0 else UNKNOWN
        case "axis" | "size", _:
            return NONNEGATIVE if node.op == "axis" else UNKNOWN
        case "load", _:
            return _BY_NAME[node.attr.sign]
        case "add" | "hypot", signs if min(signs):
            return max(signs)
        case "mul" | "div" | "min", signs:
            return min(signs)
        case "max", signs:
            return max(signs)
        case "select", signs:
            return min(signs[1:])
        case "pow", (base, _):
            return base or _sign_of_power(node.args[1])
        case "gamma", (operand,):
            return POSITIVE if operand else UNKNOWN
        case "logistic", (c, d, _) if min(c, d):
            return POSITIVE
        case op, (inner,) if op in _SAME_SIGN or op in REDUCTIONS:
            return inner
    return _BY_NAME[OPERATIONS[node.op].sign] if node.op in OPERATIONS else UNKNOWN


def _sign_of_power(exponent: Node) -> int:
    """Even powers are not negative, and nor are fractional ones where they exist."""
    odd = is_integer(exponent) and exponent.attr % 2
    return NONNEGATIVE if exponent.op == "const" and not odd else UNKNOWN


_sign = Fact(lambda node: node.args, _derive)


def is_positive(node: Node) -> bool:
    """Whether the node is above 0, in exact arithmetic."""
    return _sign(node) == POSITIVE


def is_nonnegative(node: Node) -> bool:
    """Whether the node is never below 0."""
    return _sign(node) != UNKNOWN
