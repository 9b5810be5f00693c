"""Cut an integral into halves of pieces, each a smooth integral over [0, 1].

The range is cut wherever the integrand may have a kink, a jump, a peak or a singularity. Each half
of a piece is then measured from its own end, by the logarithm of the distance. So a feature of any
width is seen, powers at an end become exponentials, and an infinite end is no special case.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from symgd.compiler.graph import differences
from symgd.compiler.graph.build import TRUE, both, call, either, eq, le, lt, select, with_args
from symgd.compiler.graph.node import HALF, ONE, ZERO, Node, const
from symgd.compiler.graph.variables import at, gap, picked, slopes_of_lines, varying_parts, zeros

_MOST_CUTS = 8
_DEPTH = 690  # a half runs from its whole length to exp(-_DEPTH) of it
_STRETCH = 0.5  # the depth grows from 0 as _STRETCH*expm1(_RATE*x)
_RATE = math.log1p(_DEPTH / _STRETCH)
_TAIL = 3  # the depth past which an integrand may overflow, or be 0/0, without harm
# A zero in an operand of these is no feature of the integrand.
_LINEAR = ("add", "neg", "mul", "select", "when", "sum", "frozen", "variable")


def is_finite(node: Node) -> Node:
    """The condition that a number is neither infinite nor NaN."""
    return lt(call("abs", node), math.inf)


def ends_of_pieces(bodies: Sequence[Node], index: Node, lo: Node, hi: Node) -> list[Node]:
    """The lower limit, the cuts in order, and the upper limit, which also stands for idle cuts."""
    axes = bodies[0].axes.union(lo.axes, hi.axes) - {index}
    places = [p for p in _features(bodies, index) if p.axes <= axes and p not in (lo, hi)]
    if not any(end.op == "const" and abs(end.attr) < math.inf for end in (lo, hi)):
        places = places or [ZERO]  # a piece needs one finite end
    lower, upper = _in_order(lo, hi)
    cuts: list[Node] = []
    for place in places[:_MOST_CUTS]:
        place = select(is_finite(place), place, ZERO)
        cut = select(both(lt(lower, place), lt(place, upper)), place, upper)
        for position, earlier in enumerate(cuts):  # an insertion sort, done by the kernel
            cuts[position], cut = _in_order(earlier, cut)
        cuts.append(cut)
    return [lower, *cuts, upper]


def _in_order(a: Node, b: Node) -> tuple[Node, Node]:
    return select(lt(b, a), b, a), select(lt(b, a), a, b)


def _features(bodies: Sequence[Node], index: Node) -> list[Node]:
    """Where a branch switches, and then where the operand of any other function is 0."""
    parts = varying_parts(bodies, index)
    operands = (arg for node in parts if node.op not in _LINEAR for arg in node.args)
    vanishing = [*filter(None, map(gap, parts)), *operands]
    places = (zeros(node, index) or () for node in dict.fromkeys(vanishing) if index in node.axes)
    return list(dict.fromkeys(place for some in places for place in some))


class Half(NamedTuple):
    """The points `end + reach*exp(rate*depth)`, for depths from 0. The rate is 1 or -1."""

    end: Node
    reach: Node
    rate: Node


def half_of(ends: list[Node], number: Node) -> Half:
    """Of the pieces' halves, the one of this number.

    Both halves of an infinite piece are measured from its finite end: one covers the distances up
    to 1, and the far one those beyond.
    """
    piece = call("floor", number / 2)
    left, right, is_first = picked(ends[:-1], piece), picked(ends[1:], piece), eq(number, 2 * piece)
    is_from_minus_inf, is_to_inf = eq(left, -math.inf), eq(right, math.inf)
    from_right = select(is_from_minus_inf, ONE, select(either(is_to_inf, is_first), ZERO, ONE))
    length = select(either(is_from_minus_inf, is_to_inf), ONE, HALF * right - HALF * left)
    length = select(eq(left, right), ZERO, length)
    is_far = either(both(is_from_minus_inf, is_first), both(is_to_inf, lt(2 * piece, number)))
    end = select(eq(from_right, 1), right, left)
    return Half(end, (1 - 2 * from_right) * length, select(is_far, ONE, -ONE))


def samples(
    bodies: Sequence[Node], index: Node, limits: Sequence[Node], half: Half, x: Node
) -> tuple[list[Node], Node]:
    """The integrands of a half at x in [0, 1], and whether x is in its tail.

    At x = 1 they are NaN, as whatever lies beyond is left out too.
    """
    growth = _STRETCH * call("exp", _RATE * x)
    offset = half.reach * call("exp", half.rate * (growth - _STRETCH))
    weight = select(lt(x, 1), _RATE * growth, math.nan)
    values = _near(bodies, index, limits, half.end, offset)
    terms = [select(eq(half.reach, 0), ZERO, v * call("abs", offset) * weight) for v in values]
    return terms, le(const(_TAIL), growth)


def _near(
    bodies: Sequence[Node], index: Node, limits: Sequence[Node], end: Node, offset: Node
) -> list[Node]:
    """The bodies at end + offset, where a sum that cancels at the end keeps the offset's digits."""
    parts, lines = varying_parts(bodies, index), slopes_of_lines(bodies, index)
    sums = [node for node in parts if node.op == "add" and node not in lines]
    cancels = any(at(node, index, limit) is ZERO for node in sums for limit in limits)
    # Each part at the end, at end + offset, and the difference of those without cancellation.
    starts, values, changes = dict[Node, Node](), dict[Node, Node](), dict[Node, Node]()
    for node in parts:
        if node.op in ("variable", "frozen") or offset.axes & {*node.operation.bound_axes(node)}:
            starts[node], values[node] = at(node, index, end), at(node, index, end + offset)
        else:
            starts[node], values[node] = (
                with_args(node, tuple(known.get(arg, arg) for arg in node.args))
                for known in (starts, values)
            )
        if node in lines:
            changes[node] = lines[node] * offset
        elif cancels and node.type == "real":
            changes[node] = _change(node, starts, values, changes)
        if node.op == "add" and node in changes:
            is_small = TRUE if node in lines else eq(starts[node], 0)
            values[node] = select(is_small, starts[node] + changes[node], values[node])
    return [values[body] for body in bodies]


def _change(
    node: Node, starts: dict[Node, Node], values: dict[Node, Node], changes: dict[Node, Node]
) -> Node:
    """How far a node has moved from the end, from how far its operands have."""
    a, b = (starts.get(arg, arg) for arg in (node.args[0], node.args[-1]))
    moves = [changes.get(arg, ZERO) for arg in node.args]
    da, db, rule = moves[0], moves[-1], node.operation.difference
    if node.op in ("add", "neg"):
        return -da if node.op == "neg" else reduce(Node.__add__, moves)
    plain = values[node] - starts[node]
    if node.op == "mul":
        exact = da * b + (a + da) * db
    elif node.op == "div":
        exact = (da - starts[node] * db) / (b + db)
    elif node.op == "pow" and db is ZERO:
        exact = differences.power(a, da, b)
    elif rule and len(moves) == 1:
        exact = rule(a, da)
    else:
        return plain
    return select(is_finite(exact), exact, plain)
