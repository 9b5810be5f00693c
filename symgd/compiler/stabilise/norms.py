"""Roots of sums of squares, whose squares leave the floats long before they do."""

from symgd.compiler.graph.build import add_all, call, frozen, lt, ne, select, sum_over
from symgd.compiler.graph.node import HALF, TWO, Node, is_integer
from symgd.compiler.stabilise.constants import number
from symgd.compiler.stabilise.rule import rule
from symgd.compiler.stabilise.signs import Fact, is_nonnegative
from symgd.compiler.stabilise.views import Product, multiplicands, summands

# Each u with the axes that u**2 is summed over.
Sides = list[tuple[Node, tuple[Node, ...]]]
_BOOST = 2.0**600


def _sides(squares: Node, axes: tuple[Node, ...] = ()) -> Sides | None:
    """The node as a sum of squares, none of them a constant. It recurses once for each axis."""
    sides: Sides = []
    for term, weight in sorted(summands(squares).items(), key=lambda item: item[0].digest):
        found = _sides(term.args[0], axes + term.attr) if term.op == "sum" else _square(term, axes)
        if found is None or weight < 0:
            return None
        sides += [(number(weight) ** HALF * side, over) for side, over in found]
    return sides or None


def _square(node: Node, axes: tuple[Node, ...]) -> Sides | None:
    coefficient, powers = multiplicands(node)
    if coefficient < 0 or not powers or any(count % 2 for count in powers.values()):
        return None
    halves = {factor: count // 2 for factor, count in powers.items()}
    return [(number(coefficient) ** HALF * Product(powers=halves).times(), axes)]


_all_squares: Fact[bool] = Fact(
    lambda node: node.args if node.op == "add" else (),
    lambda node: all(map(_all_squares, node.args)) if node.op == "add" else bool(_sides(node)),
)


def _is_root(node: Node) -> bool:
    """Whether the node is an odd power of a square root."""
    return is_integer(2 * node.args[1]) and not is_integer(node.args[1])


def _root(squares: Node) -> Node:
    return select(ne(squares, 0), squares**HALF, 0)


def squares_under(node: Node) -> Node | None:
    """If the node is a Euclidean norm as these rules leave it, the sum of squares in its root."""
    if node.op == "hypot" and all(side.op != "const" for side in node.args):
        return node.args[0] ** 2 + node.args[1] ** 2
    if node.op == "select" and node.args[1].op == "pow":
        squares = node.args[1].args[0]
        return squares if node.args[1].args[1] is HALF and node is _root(squares) else None
    return None


def unscaled(node: Node) -> Node | None:
    """Take a norm's scale to be 1, as a rewrite."""
    chosen = node.op == "select" and node.args[1].op == "const"
    return node.args[2] if chosen and node.args[1].attr in (_BOOST, 1 / _BOOST) else None


@rule("sqrt(a**2 + b**2) = hypot(a, b)", "pow")
def hypot(node: Node) -> Node | None:
    """Never nested: an inner hypot at its origin would lose the curvature of the outer one."""
    sides = _sides(node.args[0]) if _is_root(node) else None
    if sides is None or len(sides) > 2 or any(axes for _, axes in sides):
        return None
    a, *others = (side for side, _ in sides)
    length = call("hypot", a, *others) if others else a if is_nonnegative(a) else call("abs", a)
    return length ** (TWO * node.args[1])


@rule("sqrt(sum(u**2)) = sqrt(sum((c*u)**2))/c, with slope 0 at u = 0", "pow")
def norm(node: Node) -> Node | None:
    """The scale c is 1 unless the entries need another."""
    squares, exponent = node.args
    if not _is_root(node):
        return None
    sides = _sides(squares)
    if sides is None:  # a sum too long to view still gets its slope at the origin
        return _root(squares) ** (TWO * exponent) if _all_squares(squares) else None
    size = add_all(sum_over(call("abs", side), *axes) for side, axes in sides)
    tiny, huge = frozen(lt(size, 1e-100)), frozen(lt(1e100, size))
    scale = select(tiny, _BOOST, select(huge, 1 / _BOOST, 1))
    rescaled = add_all(sum_over((side * scale) ** 2, *axes) for side, axes in sides)
    length = _root(rescaled) * select(tiny, 1 / _BOOST, select(huge, _BOOST, 1))
    return length ** (TWO * exponent)
