"""Sums whose terms cancel to second order or beyond at a point, as in x - sin(x) or a deviance.

No divisor points to these, and most sums have none. So each is first tried on a few plain numbers,
which costs far less than an expansion.
"""

import math
from collections.abc import Iterator

import numpy as np

from symgd.compiler.graph.families.functions import Function
from symgd.compiler.graph.node import ONE, ZERO, Node, as_float, is_integer
from symgd.compiler.graph.walk import topological
from symgd.compiler.stabilise.removable.identities import formula_of, function_of
from symgd.compiler.stabilise.removable.points import Point, Users, solutions, users_among
from symgd.compiler.stabilise.views import summands

_LARGEST_SUM = 60  # nodes
_STEP = 2.0**-9  # from the point, where the sum is tried
_LEAST_GROWTH = 3.5  # when the step doubles: a simple zero has 2, and a double one 4
_MOST_LEFT = 0.1  # of the size of the terms


def flat_zeros(node: Node, users: Users) -> Iterator[Point]:
    """The points at which a whole sum seems to have such a zero."""
    is_whole = not users[node] or any(user.op not in ("add", "neg") for user in users[node])
    if node.op != "add" or not is_whole or not (parts := _parts(node)):
        return
    centres = [centre for part in parts for centre in _centres(part)]
    inside = users_among(parts) if centres else {}
    for operand, centre in centres:
        for point in solutions(operand, centre, inside):
            if _is_flat(node, point):
                yield point


def _is_opaque(node: Node) -> bool:
    return not (node.operation.rational or node.op == "pow" or isinstance(node.operation, Function))


def _parts(root: Node) -> list[Node]:
    """The nodes of a sum down to its symbols, unless they are too many."""
    found, stack = {root: None}, [root]
    while stack and len(found) <= _LARGEST_SUM:
        node = stack.pop()
        fresh = {} if _is_opaque(node) else {arg: None for arg in node.args if arg not in found}
        found |= fresh
        stack += fresh
    return [] if stack else list(found)


def _centres(node: Node) -> list[tuple[Node, Node]]:
    """A function's operands, each with the value about which its series is usually written."""
    if node.op == "pow":
        base, k = node.args
        return [] if is_integer(k) else [(base, ONE), (k, ZERO)]
    if not isinstance(node.operation, Function) or node.operation.piecewise:
        return []
    centre = ONE if node.op in ("log", "xlogy", "gamma", "loggamma") else ZERO
    return [(node.args[-1], centre)]


def _is_flat(root: Node, point: Point) -> bool:
    ((moved, spelled),) = point.given.items()
    with np.errstate(all="ignore"):
        centre = _value(spelled, {point.variable: 0.0})
        near, far = ({moved: centre + step} for step in (_STEP, 2 * _STEP))
        value = abs(_value(root, near))
        size = sum(abs(as_float(w) * _value(term, near)) for term, w in summands(root).items())
        return 0 < value < _MOST_LEFT * size and abs(_value(root, far)) > _LEAST_GROWTH * value


def _value(root: Node, known: dict[Node, float]) -> float:
    """A node's value, with an arbitrary number between 0 and 1 for each symbol not `known`."""
    for node in topological([root], lambda node: node in known or _is_opaque(node)):
        if node in known:
            continue
        if node.op in ("const", "named"):
            known[node] = as_float(node.attr if node.op == "const" else node.attr[1])
        elif _is_opaque(node):
            known[node] = 0.25 + node.digest % 1009 / 2018
        elif function := function_of(node):
            known[node] = float(function(*(np.float64(known[arg]) for arg in node.args)))
        else:
            known[node] = _value(formula, known) if (formula := formula_of(node)) else math.nan
    return known[root]
