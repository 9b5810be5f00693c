"""Roots of sums of squares, whose squares leave the floats long before they do."""

from collections.abc import Callable
from fractions import Fraction
from functools import reduce

from symgd.graph.algebra import terms
from symgd.graph.build import call, lt, ne, reduction, select
from symgd.graph.node import HALF, TWO, Node, const, is_integer
from symgd.stabilise.rule import rule
from symgd.stabilise.signs import Fact, is_nonnegative
from symgd.stabilise.views import exp, multiplicands, number, product


def _root_of_square(node: Node) -> Node | None:
    """u, if the node is u**2 and not a constant."""
    coefficient, powers = multiplicands(node)
    if coefficient < 0 or not powers or any(count % 2 for count in powers.values()):
        return None
    halves = {factor: count // 2 for factor, count in powers.items()}
    return number(coefficient) ** HALF * product(Fraction(1), halves)


def _parts(node: Node) -> tuple[Node, ...]:
    if node.op in ("add", "sum"):
        return node.args
    if node.op in ("mul", "div"):
        scale, rest = node.args if node.op == "mul" else node.args[::-1]
        if scale.op == "const" and scale.attr > 0:
            return (rest,)
    return ()


def _all_squares(node: Node) -> bool:
    parts = _parts(node)
    return all(map(_is_sum_of_squares, parts)) if parts else _root_of_square(node) is not None


_is_sum_of_squares = Fact(_parts, _all_squares)


def _of_length(node: Node, length: Callable[[Node], Node | None]) -> Node | None:
    """Odd powers of a root, as powers of the length."""
    base, exponent = node.args
    if is_integer(exponent) or not is_integer(2 * exponent) or not _is_sum_of_squares(base):
        return None
    result = length(base)
    return result and result ** (TWO * exponent)


def _hypot(squares: Node) -> Node | None:
    weights = terms(squares)
    sides = []
    for term in sorted(weights, key=lambda term: term.digest):
        side = _length(term) if term.op == "sum" else _root_of_square(term)
        if side is None:
            return None
        sides.append(const(weights[term]) ** HALF * side)
    if len(sides) == 1:
        return sides[0] if is_nonnegative(sides[0]) else call("abs", sides[0])
    return reduce(lambda a, b: call("hypot", a, b), sides)


def _length(squares: Node) -> Node | None:
    """The norm over axes. The plain sum tells whether the entries need a scale."""
    body, axes = squares, []
    while body.op == "sum":
        axes.append(body.attr[0])
        (body,) = body.args
    entry = _root_of_square(body) or _hypot(body)
    if entry is None:
        return None
    boost = select(lt(squares, 1e-250), 420, select(lt(1e250, squares), -420, 0))
    scale = exp(call("frozen", boost))
    rescaled = (entry * scale) ** 2
    for index in reversed(axes):
        rescaled = reduction("sum", rescaled, index)
    return select(ne(rescaled, 0), rescaled**HALF, 0) / scale


@rule("sqrt(sum(u**2)) = sqrt(sum((c*u)**2))/c, with slope 0 at u = 0", "pow")
def norm(node: Node) -> Node | None:
    return _of_length(node, _length) if node.args[0].op == "sum" else None


@rule("sqrt(a**2 + b**2) = hypot(a, b)", "pow")
def hypot(node: Node) -> Node | None:
    return _of_length(node, _hypot)
