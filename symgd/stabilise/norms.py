"""Roots of sums of squares, whose squares leave the floats long before they do."""

from fractions import Fraction

from symgd.graph.build import call, lt, ne, select, sum_over
from symgd.graph.node import HALF, TWO, Node, is_integer
from symgd.stabilise.rule import rule
from symgd.stabilise.signs import Fact, is_nonnegative, is_positive
from symgd.stabilise.views import exp, multiplicands, number, product


def _is_weighted(node: Node) -> bool:
    """Whether the node is something times or over a positive constant."""
    if node.op not in ("mul", "div"):
        return False
    scale = node.args[0 if node.op == "mul" else 1]
    return scale.op == "const" and is_positive(scale)


def _parts(node: Node) -> tuple[Node, ...]:
    if node.op in ("add", "sum"):
        return node.args
    return (node.args[1 if node.op == "mul" else 0],) if _is_weighted(node) else ()


def _find_side(node: Node) -> Node | None:
    sides = [side for part in _parts(node) if (side := _side(part))]
    if len(sides) < len(_parts(node)):
        return None
    if node.op == "add":
        return call("hypot", *sorted(sides, key=lambda side: side.digest))
    if node.op == "sum":
        return _length(node)
    if node.op == "mul" and sides:
        return node.args[0] ** HALF * sides[0]
    return sides[0] / node.args[1] ** HALF if sides else _root_of_square(node)


# A u for which the node is u**2, if the node is made of squares that are not constants.
_side = Fact(_parts, _find_side)


def _root_of_square(node: Node) -> Node | None:
    coefficient, powers = multiplicands(node)
    if coefficient < 0 or not powers or any(count % 2 for count in powers.values()):
        return None
    halves = {factor: count // 2 for factor, count in powers.items()}
    return number(coefficient) ** HALF * product(Fraction(1), halves)


def _length(squares: Node) -> Node | None:
    """The norm over axes. The entries get a scale other than 1 only where they need it."""
    body, axes = squares, []
    while body.op == "sum":
        axes.append(body.attr[0])
        (body,) = body.args
    entry = _side(body)
    if entry is None:
        return None
    size = sum_over(call("abs", entry), *axes)
    scale = exp(call("frozen", select(lt(size, 1e-100), 420, select(lt(1e100, size), -420, 0))))
    rescaled = sum_over((entry * scale) ** 2, *axes)
    return select(ne(rescaled, 0), rescaled**HALF, 0) / scale


def _odd_power_of_root(node: Node) -> Node | None:
    base, exponent = node.args
    side = _side(base) if is_integer(2 * exponent) and not is_integer(exponent) else None
    return side and (side if is_nonnegative(side) else call("abs", side)) ** (TWO * exponent)


@rule("sqrt(sum(u**2)) = sqrt(sum((c*u)**2))/c, with slope 0 at u = 0", "pow")
def norm(node: Node) -> Node | None:
    return _odd_power_of_root(node) if node.args[0].op == "sum" else None


@rule("sqrt(a**2 + b**2) = hypot(a, b)", "pow")
def hypot(node: Node) -> Node | None:
    return _odd_power_of_root(node)
