"""Adaptive quadrature, in the loop form and so for every target.

Each point of the integrals' axes, such as each row, walks through its own halves in panels, which
it halves or doubles as their errors ask. It needs no list of panels, and so no heap. The errors are
first held against the sum so far; if the whole sum proves smaller, the walk is made again.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from symgd.compiler.graph.build import (
    axis,
    both,
    call,
    either,
    in_order,
    indicator,
    le,
    load,
    lt,
    ne,
    negate,
    select,
    sum_over,
    when,
)
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import ONE, ZERO, Array, Node, const
from symgd.compiler.graph.operations import Statements
from symgd.compiler.graph.pieces import Half, ends_of_pieces, half_of, is_finite, samples
from symgd.compiler.graph.quadrature import table_entry
from symgd.compiler.graph.variables import at, continuum, picked
from symgd.compiler.graph.walk import substitute

_ORDER = 24  # of the Clenshaw-Curtis rule, whose every other point gives the error
_FIRST_WIDTH, _LEAST_WIDTH = 0.5, 2.0**-45
_TURNS = (100, 1000, 8000)  # in each walk, after which it takes any panel
_SHARES = (1 / 8, 1 / 128, 1 / 4096)  # in each walk, of the tolerance for one panel
_EASY = 1e-4  # of its share: a panel with a smaller error is followed by a wider one
_CANCELLED = 1e-4  # a sum below this part of its terms' size is held to that size
_ROUNDING = 2.0**-46  # of that size, which no sum can beat
_USUAL_TURNS = 8  # for estimates of cost
_MOST_INTERPRETED = 100_000  # points at once
_FIRST_PANELS, _REFINEMENT = 8, 4  # the interpreter's panels in a half, and their growth


class Sums(NamedTuple):
    """An integral, its estimated error, and the integral of its integrand's size."""

    value: Node
    error: Node
    size: Node

    def plus(self, other: "Sums") -> "Sums":
        return Sums(*map(Node.__add__, self, other))

    def tolerance(self, accuracy: float) -> Node:
        floor = max(accuracy * _CANCELLED, _ROUNDING)
        return accuracy * call("abs", self.value) + floor * self.size + np.finfo(float).tiny

    def checked(self, accuracy: float, lo: Node, hi: Node) -> Node:
        """The integral from lo to hi, or NaN if its error is too large."""
        signed = select(lt(hi, lo), -self.value, self.value)
        return select(le(self.error, self.tolerance(accuracy)), signed, math.nan)


def _clenshaw_curtis(order: int) -> Any:
    """The weights on [0, 1] that integrate each Chebyshev polynomial exactly."""
    degrees = np.arange(order + 1)
    moments = [0 if degree % 2 else 1 / (1 - degree**2) for degree in degrees]
    return np.linalg.solve(np.cos(np.outer(degrees, degrees) * np.pi / order), moments)


@cache
def _rule() -> dict[str, Any]:
    """Each point's place in [0, 1], its weight, and its weight in the error."""
    weights, coarse = _clenshaw_curtis(_ORDER), np.zeros(_ORDER + 1)
    coarse[::2] = _clenshaw_curtis(_ORDER // 2)
    places = np.sin(np.arange(_ORDER + 1) * np.pi / (2 * _ORDER)) ** 2
    return {"#place": places, "#weight in rule": weights, "#weight in error": weights - coarse}


def _panel(term: Node, in_tail: Node, point: Node, rule: Sequence[Node], width: Node) -> Sums:
    """The rule's sums. A tail that is not finite is left out, at the cost of the last value."""
    _, weight, weight_in_error = rule
    is_lost = both(in_tail, negate(is_finite(term)))
    term = select(is_lost, ZERO, term)
    is_next_lost = substitute(is_lost, {point: call("min", point + 1, _ORDER)})
    edge = sum_over(select(is_next_lost, call("abs", term), ZERO), point)
    value, error, size = (
        width * sum_over(each, point)
        for each in (weight * term, weight_in_error * term, weight * call("abs", term))
    )
    return Sums(value, call("abs", error) + edge, size)


def _axis(index: Node, length: int, name: str) -> Node:
    return axis(const(length), f"{name}#{continuum(index).label}")


class Integrals:
    """Integrals over one range, which share their panels and so the work of their integrands."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        (self.index,), (_, lo, hi) = nodes[0].attr, nodes[0].args
        self.bodies, self.limits, self.axes = [n.args[0] for n in nodes], (lo, hi), nodes[0].axes
        self.accuracy = continuum(self.index).accuracy
        self.point = _axis(self.index, _ORDER + 1, "point")
        self.ends = ends_of_pieces(self.bodies, self.index, lo, hi)

    def on_equal_panels(self, count: int) -> tuple[Node, Node, Node]:
        """The first integral's terms, whether its error is too large, and its value."""
        half, panel = self._half(), _axis(self.index, count, "panel")
        rule = [load(Array(name), self.point) for name in _rule()]
        (term, *_), in_tail = self._samples(half_of(self.ends, half), (panel + rule[0]) / count)
        parts = _panel(term, in_tail, self.point, rule, const(1 / count))
        sums = Sums(*(sum_over(part, half, panel) for part in parts))
        is_rough = lt(sums.tolerance(self.accuracy), sums.error)
        return term, is_rough, sums.checked(self.accuracy, *self.limits)

    def _half(self) -> Node:
        return _axis(self.index, 2 * len(self.ends) - 2, "half")

    def where_not_finite(self, run: Interpreter) -> str:
        """The middle of a piece at which the integrand is not finite, in words; or nothing."""
        half = half_of(self.ends, self._half())
        place = half.end + half.reach
        fails = both(ne(half.reach, 0), negate(is_finite(at(self.bodies[0], self.index, place))))
        places = run.spread(place, in_order(fails.axes))[run(fails)]
        return "".join(f"{continuum(self.index).variable} = {u:g}" for u in places[:1])

    def _samples(self, half: Half, x: Node) -> tuple[list[Node], Node]:
        return samples(self.bodies, self.index, self.limits, half, x)

    def write(self, code: Statements) -> list[Node]:
        """Write the walks, and return each integral."""

        def variable(first: float = 0) -> Node:
            return code.keep(const(first), *self.axes)

        ends = code.compute(self.ends)
        rule = code.compute([table_entry(table, self.point) for table in _rule().values()])
        state = _Walk(variable(), variable(), variable(), variable(), variable(_FIRST_WIDTH))
        totals = [Sums(variable(), variable(), variable()) for _ in self.bodies]
        earlier = [variable() for _ in self.bodies]  # the tolerances that the last walk found
        with code.while_any(state.goes_on(), _USUAL_TURNS):
            half = Half(*code.compute(half_of(ends, state.half)))
            terms, in_tail = self._samples(half, state.x + state.width * rule[0])
            in_tail, *terms = code.compute([in_tail, *terms])
            panels = [_panel(term, in_tail, self.point, rule, state.width) for term in terms]
            changes = self._turn(state, ends, totals, earlier, panels)
            code.assign(dict(zip(changes, code.compute(list(changes.values())), strict=True)))
        return code.compute([total.checked(self.accuracy, *self.limits) for total in totals])

    def _turn(
        self,
        state: "_Walk",
        ends: list[Node],
        totals: list[Sums],
        earlier: list[Node],
        panels: list[Sums],
    ) -> dict[Node, Node]:
        """The new value of each variable, once a panel is taken or refused. NaN is taken."""
        sums = [total.plus(panel) for total, panel in zip(totals, panels, strict=True)]
        tolerances = [each.tolerance(self.accuracy) for each in sums]
        share = picked(list(map(const, _SHARES)), state.walk)
        ratios = [
            panel.error / (share * call("max", old, new))
            for panel, old, new in zip(panels, earlier, tolerances, strict=True)
        ]
        is_spent = le(picked(list(map(const, _TURNS)), state.walk), state.turn)
        is_rough = both(_any(lt(1, ratio) for ratio in ratios), lt(_LEAST_WIDTH, state.width))
        takes = both(state.goes_on(), either(is_spent, negate(is_rough)))
        widens = either(is_spent, negate(_any(lt(_EASY, ratio) for ratio in ratios)))
        moved = state.moved(takes, widens)
        is_over = both(takes, moved.is_past(ends))
        fails = _any(lt(new, each.error) for new, each in zip(tolerances, sums, strict=True))
        again = both(both(is_over, fails), lt(state.walk, len(_TURNS) - 1))
        anew = _Walk(select(again, state.walk + 1, len(_TURNS)), ZERO, ZERO, ZERO, moved.width)
        changes = {old: select(is_over, a, b) for old, a, b in zip(state, anew, moved, strict=True)}
        for total, new_sums, old, new in zip(totals, sums, earlier, tolerances, strict=True):
            changes[old] = select(again, new, old)
            for part, new_part in zip(total, new_sums, strict=True):
                changes[part] = select(again, ZERO, select(takes, new_part, part))
        return changes


def interpreted(node: Node, run: Interpreter) -> Any:
    """An integral in NumPy, on ever more panels of equal width."""
    run, count = run.given(_rule()), _FIRST_PANELS
    while True:
        term, is_rough, value = _on_equal_panels(node, count)
        if not np.any(run(is_rough)) or _REFINEMENT * np.size(run(term)) > _MOST_INTERPRETED:
            return run.in_place_of(node, value)
        count *= _REFINEMENT


@lru_cache(maxsize=256)
def _on_equal_panels(node: Node, count: int) -> tuple[Node, Node, Node]:
    return Integrals([node]).on_equal_panels(count)


class _Walk(NamedTuple):
    """Where a walk stands: which one it is, its turns so far, and its panel."""

    walk: Node
    turn: Node
    half: Node
    x: Node
    width: Node

    def goes_on(self) -> Node:
        return lt(self.walk, len(_TURNS))

    def moved(self, takes: Node, widens: Node) -> "_Walk":
        """Widths are sums of powers of 2, so a half ends at exactly 1."""
        x = select(takes, self.x + self.width, self.x)
        width = self.width * select(takes, select(widens, 2, ONE), 0.5)
        ends = le(1, x)
        width = select(ends, _FIRST_WIDTH, call("min", width, 1 - x))
        return _Walk(
            self.walk, self.turn + 1, self.half + indicator(ends), when(negate(ends), x), width
        )

    def is_past(self, ends: list[Node]) -> Node:
        """Whether the half lies in a piece that starts at the upper limit."""
        start = picked(ends, call("floor", self.half / 2))
        return both(lt(0, self.half), negate(lt(start, ends[-1])))


def _any(conditions: Iterable[Node]) -> Node:
    return reduce(either, conditions)
