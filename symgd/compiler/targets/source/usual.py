"""The path that a routine takes at an ordinary point, with no series, no scaling and no guard.

Scalar code would compute both sides of each such branch. One test at the start spares it that.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from symgd.compiler.graph.build import (
    FALSE,
    TRUE,
    call,
    either,
    indicator,
    is_frozen,
    negate,
    with_args,
)
from symgd.compiler.graph.node import HALF, ZERO, Node
from symgd.compiler.graph.walk import rewrite, topological
from symgd.compiler.targets.source.subject import Routine

_MOST_LEFT = 0.8  # of the operations; a smaller saving does not repay a second function


class Usual(NamedTuple):
    """A shorter routine, one that tells where it will not do, and the whole one for there."""

    routine: Routine
    test: Routine
    rare: Routine


def usual_path(routine: Routine) -> Usual | None:
    """The routine for points where every rare condition fails, if that is much shorter."""
    roots = [term.value for term in routine.terms]
    order, done = topological(roots), dict[Node, Node]()
    looped: set[Node] = set()  # testing these would take loops of its own
    broken: dict[Node, Node] = {}  # for each condition that is assumed, where it is not so
    for node in order:
        done[node] = with_args(node, tuple(done[arg] for arg in node.args))
        if node.axes or node.operation.lower or not looped.isdisjoint(node.args):
            looped.add(node)
        elif (assumed := _assumed(node)) and done[node].op != "truth":
            broken[node] = negate(done[node]) if assumed is TRUE else done[node]
            done[node] = assumed
    values = _by_half_angles([done[root] for root in roots])
    is_rare = reduce(either, (broken[n] for n in _taken(roots, done) if n in broken), FALSE)
    if is_rare is FALSE or len(topological([*values, is_rare])) > _MOST_LEFT * len(order):
        return None
    name, where = routine.name, "near a special point, where the plain form would lose digits"
    return Usual(
        routine.rewritten(lambda _: values),
        Routine.scalar(f"{name}_needs_care", f"1 {where}", indicator(is_rare)),
        replace(routine, name=f"{name}_with_care", summary=f"{routine.summary} at any point"),
    )


def _assumed(node: Node) -> Node | None:
    """A condition's value at nearly every point, if it has one."""
    if is_frozen(node):
        (number,) = node.args[0].args
        is_by_sign = number.op == "select" and ZERO in number.args[0].args
        return None if is_by_sign else FALSE
    if node.op in ("eq", "ne") and any(map(_is_extreme, node.args)):
        return FALSE if node.op == "eq" else TRUE
    return None


def _is_extreme(node: Node) -> bool:
    return node.op == "const" and abs(node.attr) in (0, math.inf)


def _taken(roots: Sequence[Node], done: dict[Node, Node]) -> list[Node]:
    """The nodes that lie outside every branch that is not taken."""
    seen, stack = dict[Node, None](), list(roots)
    while stack:
        if (node := stack.pop()) not in seen:
            seen[node], operands = None, node.args
            if node.operation.branches and done[operands[0]].op == "truth":
                operands = operands[:2] if done[operands[0]] is TRUE else operands[::2]
            stack += operands
    return list(seen)


def _by_half_angles(roots: Sequence[Node]) -> list[Node]:
    """Take sin(t) and cos(t) from those of t/2, where the stable form of 1 - cos(t) needs these.

    The cosine then errs by a rounding, as it does already if t was itself computed.
    """
    halves = {node.args[0] for node in topological(roots) if node.op == "sin"}

    def doubled(node: Node) -> Node | None:
        if node.op not in ("sin", "cos") or node.args[0].op == "load":
            return None
        if (half := HALF * node.args[0]) not in halves:
            return None
        sine = call("sin", half)
        return 2 * (sine * call("cos", half)) if node.op == "sin" else 1 - 2 * sine**2

    return rewrite(roots, doubled)
