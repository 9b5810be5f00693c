"""A root between two limits, by Chandrupatla's method (1997), in the loop form.

It interpolates where the last three points allow, and otherwise halves the bracket. It ends at the
precision of floats, so a loss that holds a root is as smooth as any other.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from symgd.compiler.graph.build import both, call, either, in_order, le, load, lt, select
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import HALF, ONE, ZERO, Array, Node
from symgd.compiler.graph.operations import Statements
from symgd.compiler.graph.variables import at, continuum

_FAR = 1e150  # stands for an infinite limit, and still has a square
_RESOLUTION = 2.0**-52
_TINY = 1e-300
_MOST_TURNS, _USUAL_TURNS = 2500, 10  # halving alone crosses all floats in fewer
_LEFT_OVER = 1e-3  # of the larger value at a limit: with more left, the change of sign is a jump


class _Point(NamedTuple):
    x: Node
    value: Node

    def unless(self, condition: Node, other: "_Point") -> "_Point":
        """This point, or the other where the condition holds."""
        return _Point(*(select(condition, b, a) for a, b in zip(self, other, strict=True)))


def _size(node: Node) -> Node:
    return call("abs", node)


def _nearer(a: _Point, b: _Point) -> _Point:
    """The point whose value is nearer to 0."""
    return a.unless(lt(_size(b.value), _size(a.value)), b)


def _straddle(a: Node, b: Node) -> Node:
    return either(both(le(a, 0), le(0, b)), both(le(b, 0), le(0, a)))


def _interpolated(a: _Point, b: _Point, c: _Point) -> Node:
    """How far from a to b the inverse parabola through all three is 0, if it is monotone."""
    (xa, fa), (xb, fb), (xc, fc) = a, b, c
    xi, phi = (xa - xb) / (xc - xb), (fa - fb) / (fc - fb)
    parabola = fa / (fb - fa) * (fc / (fb - fc))
    parabola += (xc - xa) / (xb - xa) * (fa / (fc - fa)) * (fb / (fc - fb))
    return select(both(lt(phi**2, xi), lt((1 - phi) ** 2, 1 - xi)), parabola, HALF)


class Root:
    """The root that one node stands for."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        (self.node,) = nodes
        (self.index,), (self.body, *limits) = self.node.attr, self.node.args
        limits = [call("min", call("max", limit, -_FAR), _FAR) for limit in limits]
        self.ends = [_Point(limit, at(self.body, self.index, limit)) for limit in limits]

    def _checked(self, found: _Point, lo: Node, hi: Node) -> Node:
        """The root, or NaN, given the values at the limits."""
        vanishes = le(_size(found.value), _LEFT_OVER * call("max", _size(lo), _size(hi)))
        return select(both(_straddle(lo, hi), vanishes), found.x, math.nan)

    def write(self, code: Statements) -> list[Node]:
        """Write the search, and return the root."""
        lo, f_lo, hi, f_hi = code.compute([part for end in self.ends for part in end])
        turns = select(_straddle(f_lo, f_hi), _MOST_TURNS, ZERO)
        state = [code.keep(first, *self.node.axes) for first in (lo, f_lo, hi, f_hi, HALF, turns)]
        # `a` is the newest point and `b` the bracket's other end. `step` is a share of b - a.
        a, b, step, turns = _Point(*state[:2]), _Point(*state[2:4]), state[4], state[5]
        with code.while_any(lt(0, turns), _USUAL_TURNS):
            (x,) = code.compute([a.x + step * (b.x - a.x)])
            new = _Point(x, *code.compute([at(self.body, self.index, x)]))
            crosses = _straddle(new.value, a.value)
            far, dropped = b.unless(crosses, a), a.unless(crosses, b)
            best = _nearer(new, far)
            least_step = (_RESOLUTION * _size(best.x) + _TINY) / _size(far.x - x)
            goes_on = both(lt(least_step, HALF), lt(0, _size(best.value)))
            wanted = _interpolated(new, far, dropped)
            next_step = call("min", call("max", wanted, least_step), ONE - least_step)
            moved = (*new, *far, next_step, select(goes_on, turns - 1, ZERO))
            kept = [select(lt(0, turns), *pair) for pair in zip(moved, state, strict=True)]
            code.assign(dict(zip(state, code.compute(kept), strict=True)))
        return code.compute([self._checked(_nearer(a, b), f_lo, f_hi)])

    def bisected(self, run: Interpreter) -> Any:
        """The root in NumPy. Floats are ordered as their bits are, so 64 halvings find any."""
        axes = in_order(self.node.axes)
        a, b = (
            _ranked(np.array(run.spread(end.x, axes), float).view(np.int64)) for end in self.ends
        )
        side = np.sign(run.spread(self.ends[0].value, axes))
        for _ in range(64):
            middle = (a >> 1) + (b >> 1) + (a & b & 1)  # their mean, without overflow
            stays = np.sign(self._at(run, _ranked(middle).view(float))) * side > 0
            a, b = np.where(stays, middle, a), np.where(stays, b, middle)
        x = _ranked(np.where(side == 0, a, b)).view(float)
        found = _Point(self._trial(), at(self.body, self.index, self._trial()))
        checked = self._checked(found, *(end.value for end in self.ends))
        return run.given({self._trial().attr.name: x}).spread(checked, axes)

    def _trial(self) -> Node:
        return load(Array(f"#root {continuum(self.index).label}"), *in_order(self.node.axes))

    def _at(self, run: Interpreter, x: Any) -> Any:
        value = at(self.body, self.index, self._trial())
        return run.given({self._trial().attr.name: x}).spread(value, in_order(self.node.axes))[()]


def _ranked(bits: Any) -> Any:
    """The bits of floats as integers in the same order, and back."""
    return np.asarray(bits ^ ((bits >> 63) & np.int64(2**63 - 1)))
