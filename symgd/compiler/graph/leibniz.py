"""The derivative of an integral: under the sign, at its limits, and at jumps that move.

`inner` is a `differentiate.forward.Inner`, which differentiates what the integral holds.
"""

import math
from typing import Any

from symgd.compiler.graph.build import (
    FALSE,
    TRUE,
    both,
    call,
    indicator,
    lt,
    ne,
    negate,
    select,
    when,
)
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.linear import accumulate, split, times, unguarded
from symgd.compiler.graph.node import ONE, ZERO, Node, is_integer, make
from symgd.compiler.graph.pieces import is_finite
from symgd.compiler.graph.variables import at, gap, is_continuous, varying_parts, zeros
from symgd.compiler.graph.walk import replace
from symgd.errors import SymgdError

_JUMPS = ("lt", "le", "sign", "floor", "mod")  # a kink's slope holds one of these


def linearised(node: Node, inner: Any) -> dict[Node, Node]:
    """An integral's slope in each of its inputs."""
    (index,), (body, lo, hi) = node.attr, node.args
    moving = [end for end, slope in zip((lo, hi), inner.in_inputs([lo, hi]), strict=True) if slope]
    if any(_is_singular(body, index, end) for end in moving):
        slopes: dict[Node, Node] = inner.in_inputs([_between_fixed_limits(body, index, lo, hi)])[0]
        return slopes
    places = _moving_jumps(node, body, inner)
    of_body, of_lo, of_hi, *of_places = inner.in_inputs([body, lo, hi, *places])
    slopes = {source: _integral(slope, lo, hi, index) for source, slope in of_body.items()}

    def add(factor: Node, moves: dict[Node, Node]) -> None:
        for source, slope in moves.items():
            accumulate(slopes, source, times(factor, slope))

    def beside(place: Node, is_above: Node) -> Node:
        return _one_sided(body, index, place, is_above, inner)

    if of_lo:
        add(when(is_finite(lo), -beside(lo, negate(lt(hi, lo)))), of_lo)
    if of_hi:
        add(when(is_finite(hi), beside(hi, lt(hi, lo))), of_hi)
    for place, moves in zip(places, of_places, strict=True):
        # 1 if the jump lies between the limits, and -1 if those are reversed.
        passed = indicator(both(lt(lo, place), lt(place, hi)))
        passed -= indicator(both(lt(hi, place), lt(place, lo)))
        add(when(ne(passed, 0), passed * (beside(place, FALSE) - beside(place, TRUE))), moves)
    return slopes


def _integral(term: Node, lo: Node, hi: Node, index: Node) -> Node:
    """With the factors and the guard that do not vary taken outside."""
    guard, value = unguarded(term)
    outside, inside = split(value, index)
    if index in guard.axes:
        guard, inside = TRUE, when(guard, inside)
    return when(guard, outside * call("integral", inside, lo, hi, index))


def _is_singular(body: Node, index: Node, limit: Node) -> bool:
    """Whether the integrand divides by 0 at a limit, wherever that limit lies."""
    for part in varying_parts([body], index):
        exponent = part.args[-1]
        is_polynomial = is_integer(exponent) and exponent.attr > 0
        if part.op in ("div", "log", "log_abs") or (part.op == "pow" and not is_polynomial):
            operand = part.args[1 if part.op == "div" else 0]
            if index in operand.axes and at(operand, index, limit) is ZERO:
                return True
    return False


def _between_fixed_limits(body: Node, index: Node, lo: Node, hi: Node) -> Node:
    """The same integral, with limits that do not move. Leibniz's terms would be infinite."""
    v = make("variable", (index,))
    if hi.op == "const" and abs(hi.attr) == math.inf:
        return call("integral", at(body, index, lo + v), ZERO, hi, index)
    if lo.op == "const" and abs(lo.attr) == math.inf:
        return call("integral", at(body, index, hi + v), lo, ZERO, index)
    return (hi - lo) * call("integral", at(body, index, hi * v + lo * (1 - v)), ZERO, ONE, index)


def _moving_jumps(node: Node, body: Node, inner: Any) -> list[Node]:
    """The places of the integrand's jumps, where these depend on the parameters."""
    (index,) = node.attr
    jumps = [part for part in varying_parts([body], index) if part.op in _JUMPS]
    # Where a jump lies across an inner integral's range, it is that integral's affair.
    jumps = [part for part in jumps if not any(map(is_continuous, part.axes - node.axes - {index}))]
    gaps = [gap(jump) or ZERO for jump in jumps]
    places: dict[Node, None] = {}
    for jump, crossing, moves in zip(jumps, gaps, inner.in_inputs(gaps), strict=True):
        found = zeros(crossing, index) if moves else []
        if found is None or any(not place.axes <= node.axes for place in found):
            raise SymgdError(
                f"In {describe(node)}, the integrand or its slope jumps at {describe(jump)}. That "
                "place moves with the parameters and has no formula, so the derivative is not "
                "known. Split the integral there; find_root can give the place."
            )
        places |= dict.fromkeys(found)
    return list(places)


def _one_sided(body: Node, index: Node, place: Node, is_above: Node, inner: Any) -> Node:
    """The integrand at a place, with each branch that switches there as it is on one side."""
    sides = {}
    for part in varying_parts([body], index):
        crossing = gap(part) if part.op in ("lt", "le", "eq", "ne", "sign") else None
        if crossing is not None and place in (zeros(crossing, index) or ()):
            rises = lt(0, at(inner.in_variable(crossing), index, place))
            sign = select(is_above, ONE, -ONE) * select(rises, ONE, -ONE)
            sides[part] = {"sign": sign, "eq": FALSE, "ne": TRUE}.get(part.op) or lt(sign, 0)
    return at(replace([body], sides)[0], index, place)
