"""The points at which a formula may be 0/0, or have a kink that is only in its spelling."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import islice

from symgd.compiler.graph.build import load
from symgd.compiler.graph.families.functions import Function
from symgd.compiler.graph.node import HALF, ONE, ZERO, Array, Node, is_integer
from symgd.compiler.stabilise.constants import number
from symgd.compiler.stabilise.signs import is_positive
from symgd.compiler.stabilise.views import Product, multiplicands, ratio, summands, total

# The distance from the point: of either sign, or a root or a magnitude, which is never negative.
OFFSET, ROOT = load(Array("#offset")), load(Array("#root", sign="nonnegative"))
_DEEPEST, _MOST_ZEROS = 8, 48  # levels of a divisor that are searched, and equations tried in it
_ARITHMETIC = ("add", "neg", "mul", "div", "pow")
Users = Mapping[Node, list[Node]]


@dataclass(frozen=True, eq=False)
class Point:
    """A change of variable, to a distance that is 0 at the point.

    Attributes
    ----------
    variable : OFFSET or ROOT.
    distance : the variable, in the formula's own symbols.
    square : for ROOT, its square, in a spelling that is smooth.
    given : some nodes of the formula, in the variable.
    respelled : other nodes, in the variable and in nodes of the formula.
    """

    variable: Node
    distance: Node
    given: Mapping[Node, Node]
    square: Node | None = None
    respelled: Mapping[Node, Node] = field(default_factory=dict)


def must_not_vanish(nodes: Sequence[Node]) -> list[Node]:
    """The divisors that may be 0; and what is under logarithms, if there are two to cancel."""
    logarithms = [node.args[0] for node in nodes if node.op == "log"]
    compound = [u for u in logarithms if len(logarithms) > 1 and u.op != "load"]
    found = dict.fromkeys([*filter(None, map(_divisor, nodes)), *compound])
    return [node for node in found if node.op != "const" and not is_positive(node)]


def _divisor(node: Node) -> Node | None:
    is_inverse = node.op == "pow" and node.args[1].op == "const" and node.args[1].attr < 0
    return node.args[0] if is_inverse else node.args[1] if node.op == "div" else None


def users_among(nodes: Sequence[Node]) -> Users:
    """For each of some nodes, those of them that have it as an operand."""
    users: dict[Node, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        for arg in filter(users.__contains__, node.args):
            users[arg].append(node)
    return users


def solutions(root: Node, value: Node, users: Users) -> Iterator[Point]:
    """Points at which a node may have a value, the outermost first.

    Nothing can cancel the zero of a node that the formula uses only once.
    """
    for node, at in dict.fromkeys(islice(_solutions(root, value, _DEEPEST), _MOST_ZEROS)):
        if len(users.get(node, ())) > 1 and node.op not in ("const", "named"):
            yield Point(OFFSET, _difference(node, at), {node: at + OFFSET})


def infinities(nodes: Sequence[Node], users: Users) -> Iterator[tuple[Node, Point]]:
    """Each n that multiplies a function of 1/n, as in (1 + r/n)**n, with the point 1/n = 0.

    Where n is in a gamma function too, Stirling's series takes care of the whole.
    """
    for node in nodes:
        if len(users[node]) < 2 or node.op in ("const", "named"):
            continue
        growing = _reached([node], users, _grows_with)
        inverses = [user for n in growing for user in users[n][:_MOST_ZEROS] if _divisor(user) is n]
        if not inverses or any("gamma" in user.op for n in growing for user in users[n]):
            continue
        small = _above(inverses, users, _ARITHMETIC)
        functions = [u for n in small for u in users[n][:_MOST_ZEROS] if _is_function(u)]
        scaled = _above(functions, users, _ARITHMETIC)
        if any(_has_factor_among(each, growing) for each in scaled):
            yield node, Point(OFFSET, 1 / node, {}, respelled={node: 1 / OFFSET})


def _grows_with(user: Node, node: Node) -> bool:
    return user.op in _ARITHMETIC and not _is_function(user) and _divisor(user) is not node


def _is_function(node: Node) -> bool:
    return (
        not is_integer(node.args[1]) if node.op == "pow" else isinstance(node.operation, Function)
    )


def _has_factor_among(node: Node, factors: list[Node]) -> bool:
    """An exponent counts, since it multiplies a logarithm."""
    own = {"mul": node.args, "pow": node.args[1:], "div": node.args[:1]}.get(node.op, ())
    return any(arg in factors for arg in own)


def _difference(node: Node, at: Node) -> Node:
    """In (1 + r) - 1 the constants cancel first."""
    return total(summands(node - at)) if at is not ZERO and at in summands(node) else node - at


def _solutions(node: Node, value: Node, depth: int) -> Iterator[tuple[Node, Node]]:
    """Pairs of a part of the node and a value, at which the node may equal the given value."""
    yield node, value
    if depth and node.args and not node.operation.symbol(node):
        for part, target in _inverted(node, value):
            if part.op != "const":
                yield from _solutions(part, target, depth - 1)


def _inverted(node: Node, value: Node) -> list[tuple[Node, Node]]:
    """Equations in the operands that may solve node = value. The expansion tests each."""
    a, b = node.args[0], node.args[-1]
    if node.op == "neg":
        return [(a, -value)]
    if node.op == "add":
        both_vanish = [(a, ZERO)] if value is ZERO and a.op != "const" else []
        return [(a, value - b), (b, value - a), *both_vanish]
    if node.op == "mul":
        return [(a, _quotient(value, b)), (b, _quotient(value, a))]
    if node.op == "div":
        return [
            (a, _quotient(value, 1 / b)),
            *([] if value is ZERO else [(b, _quotient(a, value))]),
        ]
    if node.op == "pow":
        return _inverted_power(a, b, value)
    if node.op == "sum":
        return [(a, ZERO)] if value is ZERO else []
    if not isinstance(node.operation, Function):
        return []
    alike = [(b, value.args[-1])] if value.op == node.op else []
    return [*alike, (b, ONE if node.op == "log" else ZERO)]


def _quotient(a: Node, b: Node) -> Node:
    return a if a is ZERO else multiplicands(a).times((b, -1))


def _inverted_power(base: Node, exponent: Node, value: Node) -> list[tuple[Node, Node]]:
    if value is ZERO:
        return [(base, ZERO)]
    root = _root_of(value, exponent)
    roots = [root, -root] if root and is_integer(exponent / 2) else [root] if root else []
    same_base = [(exponent, value.args[1])] if value.op == "pow" and value.args[0] is base else []
    return [*((base, each) for each in roots or [ONE]), *same_base, (exponent, ZERO)]


def _root_of(value: Node, exponent: Node) -> Node | None:
    """A base that gives the value, if one can be read off."""
    if value is ONE or (value.op == "pow" and value.args[1] is exponent):
        return value.args[0] if value.args else ONE
    if exponent is HALF:
        return value**2
    scale, powers = multiplicands(value)
    if not is_integer(exponent) or scale <= 0 or any(n % exponent.attr for n in powers.values()):
        return None
    size = number(Fraction(float(scale) ** float(1 / exponent.attr)))
    return size * Product(powers={f: n // int(exponent.attr) for f, n in powers.items()}).times()


def kink(node: Node, users: Users) -> Point | None:
    """The point at which a magnitude, a square root or an inverse cosine is 0."""
    if node.op == "abs":
        (u,) = node.args
        return Point(ROOT, node, {node: ROOT}, u**2, _even_powers(u, users))
    if node.op == "hypot":
        square = node.args[0] ** 2 + node.args[1] ** 2
        return Point(ROOT, node, {node: ROOT}, square, _multiples(square, users))
    if node.op in ("acos", "acosh"):
        (w,), side = node.args, -1 if node.op == "acos" else 1
        square = total(summands(side * (w - 1)))
        given = {w: 1 + side * ROOT**2}
        return Point(ROOT, square**HALF, given, square, _multiples(square, users))
    if node.op == "pow" and is_integer(2 * node.args[1]) and not is_integer(node.args[1]):
        square = node.args[0]
        if not is_positive(square) and square.op != "const":
            return Point(ROOT, square**HALF, {square: ROOT**2}, square, _multiples(square, users))
    return None


def _above(nodes: list[Node], users: Users, ops: tuple[str, ...]) -> list[Node]:
    """The nearest nodes that are built on these by some operations."""
    return _reached(nodes, users, lambda user, _: user.op in ops)


def _reached(nodes: list[Node], users: Users, follows: Callable[[Node, Node], bool]) -> list[Node]:
    """The nodes and their nearest users, along each step that `follows(user, operand)`."""
    found = level = dict.fromkeys(nodes)
    for _ in range(_DEEPEST):
        above = (u for n in level for u in users.get(n, ())[:_MOST_ZEROS] if follows(u, n))
        level = dict.fromkeys(user for user in above if user not in found)
        found = found | level
        if not level or len(found) >= _MOST_ZEROS:
            break
    return list(found)


def _even_powers(u: Node, users: Users) -> dict[Node, Node]:
    """Beside abs(x - y), both (y - x)**2 and ((x - y)/l)**2 are in its square."""
    found = {}
    for node in _above([u, *summands(u)], users, _ARITHMETIC):
        if node.op == "pow" and is_integer(node.args[1] / 2):
            view = multiplicands(node.args[0])
            for factor, count in view.powers.items():
                if multiple := ratio(factor, u):
                    swapped = (factor, -count), (number(multiple) * ROOT, count)
                    found[node] = view.times(*swapped) ** node.args[1]
    return found


def _multiples(square: Node, users: Users) -> dict[Node, Node]:
    """The sums that hold a multiple of the square, over whose terms SymPy spreads a constant."""
    own, found = summands(square), {}
    parts = [term for term in own if term is not ONE]
    for node in _above(parts[:1], users, ("add", "neg", "mul", "div")):
        terms = summands(node)
        shares = {terms.get(term, 0) / own[term] for term in own}
        if node.op == "add" and len(shares) == 1 and (share := shares.pop()):
            found[node] = total(terms, *own) + number(share) * ROOT**2
    return found
