"""The derivative of one node in each of its operands."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from symgd.compiler.graph import build
from symgd.compiler.graph.algebra import factors
from symgd.compiler.graph.build import CONDITIONS, TRUE, both, call, eq, indicator, ne, select, when
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import HALF, ONE, Array, Node, is_integer
from symgd.compiler.graph.operations import OPERATIONS
from symgd.compiler.graph.special import not_both_zero
from symgd.compiler.graph.walk import replace, topological
from symgd.errors import SymgdError

MATRIX_FUNCTIONS = ("det", "logabsdet", "inverse", "adjugate")


def active_nodes(roots: Sequence[Node], names: Collection[str]) -> list[Node]:
    """The nodes that have a derivative in the named symbols, operands first."""
    active: dict[Node, None] = {}
    for node in topological(roots):
        if node.op == "load":
            if node.attr.name in names:
                active[node] = None
        elif node.op not in (*CONDITIONS, "frozen") and any(arg in active for arg in node.args):
            active[node] = None
    return list(active)


def partials(node: Node, active: Collection[Node]) -> list[tuple[Node, Node]]:
    """(operand, derivative in it) for each active operand. A reduction's is that of one term."""
    slopes = _slopes(node, active)
    pairs = []
    for position, operand in enumerate(node.args):
        if operand in active:
            slope = slopes[position] if slopes else _sympy_slope(node, position)
            if slope is None:
                raise SymgdError(
                    f"{describe(node)} has no derivative in {describe(operand)}. "
                    "That operand must not depend on the parameters."
                )
            pairs.append((operand, slope))
    return pairs


def _slopes(node: Node, active: Collection[Node]) -> Sequence[Node | None]:
    """Our own rule for the node, or () where SymPy's serves."""
    match node.op, node.args:
        case "add" | "sum", _:
            return ONE, ONE
        case "neg", _:
            return (-ONE,)
        case "mul", (a, b):
            return b, a
        case "div", (_, b):
            return 1 / b, -(node * (1 / b))
        case "pow", (base, _):
            return _base_slope(node, active), when(
                both(_power_is_live(node), _moves(base, active)), node * call("log", base)
            )
        case "exp", (exponent,) if _can_overflow(exponent):
            return (when(ne(node, 0), node),)  # exp(-exp(x)) is flat where exp(x) is infinite
        case "select", (condition, _, _):
            return None, when(condition, ONE), when(build.negate(condition), ONE)
        case "when", (condition, _):
            return None, when(condition, ONE)
        case "product", (term,):
            return (_product_of_others(term, node.attr[0]),)
        case "maximum", (term,):
            tied = eq(term, node)
            return (when(tied, 1 / build.sum_over(indicator(tied), *node.attr)),)
    rule = OPERATIONS[node.op].slopes if node.op in OPERATIONS else None
    slopes = rule(*node.args) if rule else ()
    return (slopes,) if isinstance(slopes, Node) else slopes


def _can_overflow(node: Node, depth: int = 5) -> bool:
    """Whether an exponential is among the node's nearest terms and factors."""
    linear = depth > 0 and node.op in ("add", "neg", "mul", "div")
    return node.op == "exp" or (linear and any(_can_overflow(arg, depth - 1) for arg in node.args))


def _power_is_live(node: Node) -> Node:
    """0**b is 0 for all b > 0, although log(0) is not finite."""
    base, exponent = node.args
    return build.either(ne(base, 0), build.le(exponent, 0))


def _base_slope(node: Node, active: Collection[Node]) -> Node:
    base, exponent = node.args
    if is_integer(exponent):
        return exponent * base ** (exponent - 1)
    slope = HALF / node if exponent.attr == 0.5 else exponent * base ** (exponent - 1)
    live = TRUE if exponent.op == "const" else not_both_zero(base, exponent)
    return when(both(live, _moves(base, active)), slope)


def _moves(base: Node, active: Collection[Node]) -> Node:
    """Where a factor from the data is 0, as in sqrt(D*t) or (c/t)**h, the base is stuck."""
    live = TRUE
    for factor in factors(base) if base in active else ():
        if factor.op == "load" and factor not in active:
            live = both(live, ne(factor, 0))
    return live


def _product_of_others(term: Node, index: Node) -> Node:
    """The product of all terms but one, in linear time, with its own derivative right at zeros.

    Zeros are set aside and counted. Where one other term is 0, the product is proportional to that
    term; where more are, it and its derivative both vanish.
    """
    is_zero = eq(term, 0)
    safe = select(is_zero, ONE, term)
    other_zeros = build.sum_over(indicator(is_zero), index) - indicator(is_zero)
    the_zero = build.sum_over(when(is_zero, term), index) - when(is_zero, term)
    zeros = select(eq(other_zeros, 0), ONE, when(eq(other_zeros, 1), the_zero))
    return build.reduction("product", safe, index) / safe * zeros


def matrix_slope(node: Node, row: Node, column: Node) -> list[tuple[Node, Node]]:
    """The derivative of a matrix function in one entry of its matrix, as a sum of products.

    Each product is kept in two parts, so that sums over them can be taken one after the other.
    """
    square, *entry = node.args

    def inverse(i: Node, j: Node) -> Node:
        return call("inverse", square, i, j)

    if node.op == "det":
        return [(ONE, call("adjugate", square, column, row))]
    if node.op == "logabsdet":
        return [(ONE, inverse(column, row))]
    through = -call(node.op, square, entry[0], row), inverse(column, entry[1])
    return [through] if node.op == "inverse" else [through, (node, inverse(column, row))]


def _operand(position: int) -> Node:
    return build.load(Array(f"#{position}"))


def _sympy_slope(node: Node, position: int) -> Node | None:
    function = node.attr.function if node.op == "user" else OPERATIONS[node.op].sympy
    rule = _sympy_rule(function, len(node.args), position)
    if rule is None and node.op == "user":
        raise SymgdError(f"The function {node.attr.name} needs an fdiff that gives a formula.")
    return rule and replace([rule], {_operand(k): arg for k, arg in enumerate(node.args)})[0]


@functools.cache
def _sympy_rule(function: Any, arity: int, position: int) -> Node | None:
    """SymPy's `fdiff` of a function, as a graph in stand-in operands."""
    import sympy as sp
    from sympy.core.function import ArgumentIndexError

    from symgd.compiler.read.scope import Scope
    from symgd.compiler.read.symbolic import SympyReader

    function = getattr(sp, function) if isinstance(function, str) else function
    try:
        rule = sp.S(function(*(sp.Symbol(f"#{k}") for k in range(arity))).fdiff(position + 1))
    except ArgumentIndexError:
        return None
    return None if rule.has(sp.Derivative) else SympyReader(Scope()).formula(rule).node
