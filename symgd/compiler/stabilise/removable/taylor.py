"""The remainder of a function's Taylor series, as a polynomial, and where that is accurate.

The coefficients follow from the slopes in the table of operations, so every function has them.
"""

import functools
from collections.abc import Sequence
from itertools import takewhile

from symgd.compiler.graph.build import both, call, either, eq, load, lt, when, with_args
from symgd.compiler.graph.node import ONE, ZERO, Array, Node, as_float, const, make
from symgd.compiler.graph.special import polynomial
from symgd.compiler.stabilise.removable.identities import folded, is_finite, plus
from symgd.compiler.stabilise.removable.points import ROOT
from symgd.compiler.stabilise.signs import Fact
from symgd.compiler.stabilise.views import Product, multiplicands

STEP = load(Array("#step"))  # the variable of a series, as in exp(STEP) or sin(a + STEP)
REMAINDER = "remainder"
# The last terms of a polynomial are this much smaller than those that make its second derivative.
_TRUNCATION = 1e-11
_WIDEST = 1 / 64, 1 / 10, 1 / 4, 1 / 2, 1.0  # steps, where 1, 2, ... terms cancel
_NARROWINGS = 120


class NoSeriesError(Exception):
    """A function has no Taylor series at the point, or none that its slopes give."""


def remainder(function: Node, dropped: int, step: Node) -> Node:
    """The function of STEP, less its first `dropped` terms, over step**dropped."""
    coefficient(function, dropped)  # it may not exist
    return make(REMAINDER, (function, step), dropped)


_moves: Fact[bool] = Fact(
    lambda node: node.args, lambda node: node is STEP or any(map(_moves, node.args))
)


@functools.lru_cache(maxsize=8192)
def coefficient(node: Node, power: int) -> Node:
    """The coefficient of STEP**power, from f' = sum of slope * operand', term by term."""
    if not _moves(node):
        return ZERO if power else folded(node)
    if node is STEP:
        return ONE if power == 1 else ZERO
    if not power:
        value = folded(with_args(node, tuple(coefficient(arg, 0) for arg in node.args)))
        if not is_finite(value):
            raise NoSeriesError
        return value
    if node.op == "when":
        return when(coefficient(node.args[0], 0), coefficient(node.args[1], power))
    terms = [
        const(k) / power * coefficient(operand, k) * coefficient(slope, power - k)
        for operand, slope in _slopes(node)
        for k in range(1, power + 1)
        if coefficient(operand, k) is not ZERO
    ]
    return functools.reduce(plus, terms, ZERO)


@functools.lru_cache(maxsize=256)
def _slopes(node: Node) -> list[tuple[Node, Node]]:
    moving = set(filter(_moves, node.args))
    if node.operation.kink(node) and node.operation.piecewise and node.op != "select":
        raise NoSeriesError
    pairs = zip(node.args, node.operation.partials(node, moving), strict=False)
    slopes = [(arg, slope) for arg, slope in pairs if arg in moving and arg.type != "truth"]
    if any(slope is None for _, slope in slopes):
        raise NoSeriesError
    return [(arg, slope) for arg, slope in slopes if slope]


def truncated(node: Node, lost: int) -> tuple[Node, Node]:
    """A remainder as a polynomial, and the condition under which that is exact to rounding.

    `lost` is how many terms cancel in the formula as typed. The more they are, the further from
    the point that formula is still inaccurate, so the longer the polynomial must be.
    """
    function, step = node.args[0], multiplicands(node.args[1]).times()
    series = [coefficient(function, k) for k in range(max(degree(lost), node.attr + 1) + 1)]
    if all(c.op == "const" for c in series[1:]):
        count, radius = reach([as_float(c.attr) if k else 0.0 for k, c in enumerate(series)], lost)
        kept = series[node.attr : max(count, node.attr + 2)]
        return in_powers(step, kept), within(step, radius)
    size, scale = call("abs", step), 1 + call("abs", _centre(function))
    is_near = call("rarely", lt(size, widest(lost) * scale))
    return polynomial(step, series[node.attr :]), both(
        is_near, _converges(size, series[lost + 2 :])
    )


def degree(lost: int) -> int:
    """How far a series is taken at most."""
    return 6 + 4 * lost


def widest(lost: int) -> float:
    """Past this step, the formula as typed has ten digits even in its second derivative."""
    return _WIDEST[min(max(lost, 1), len(_WIDEST)) - 1]


def reach(series: Sequence[float], lost: int) -> tuple[int, float]:
    """How many terms to keep, and up to which step they suffice.

    The last two kept are held against those of the second derivative, as every other may be 0.
    """

    def suffice(count: int, x: float) -> bool:
        terms = [abs(c) * x**k for k, c in enumerate(series[lost + 2 : count])]
        return sum(terms[-2:]) <= _TRUNCATION * sum(terms[:-2]) and any(terms[:-2])

    radii = (widest(lost) * 2 ** (-k / 4) for k in range(_NARROWINGS))
    radius = next((x for x in radii if suffice(len(series), x)), widest(lost) / 2**10)
    counts = range(len(series) - 1, lost + 5, -1)
    return min(takewhile(lambda n: suffice(n, radius), counts), default=len(series)), radius


def in_powers(step: Node, series: Sequence[Node]) -> Node:
    """A polynomial with constant coefficients: in the square of the step, if it is even or odd."""
    if all(c is ZERO for c in series[1::2]):
        return call("polynomial", _square(step), *series[::2])
    if all(c is ZERO for c in series[::2]):
        return step * call("polynomial", _square(step), *series[1::2])
    return call("polynomial", step, *series)


def within(step: Node, radius: float) -> Node:
    """The condition that a step is small."""
    return call("rarely", lt(_square(step), radius**2))


def _square(node: Node) -> Node:
    """With each factor squared, where a square root among them can drop out."""
    scale, powers = multiplicands(node)
    if ROOT not in powers:
        return node**2
    return Product(scale**2, {factor: 2 * count for factor, count in powers.items()}).times()


def _centre(function: Node) -> Node:
    return coefficient(next(filter(_moves, function.args)), 0)


def _converges(size: Node, series: Sequence[Node]) -> Node:
    """The test of `reach`, for coefficients that are known only at run time."""
    first, last = (
        polynomial(size, [call("abs", c) for c in ends]) for ends in (series[:2], series[-2:])
    )
    return either(lt(last * size ** (len(series) - 2), _TRUNCATION * first), eq(size, 0))
