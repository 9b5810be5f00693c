"""Products of exponentials, whose factors can overflow apart."""

from fractions import Fraction

from symgd.compiler.graph.build import add_all, call
from symgd.compiler.graph.node import Node, is_integer
from symgd.compiler.stabilise.constants import exact, log_of, number
from symgd.compiler.stabilise.rule import PRODUCTS, SUMS, rule
from symgd.compiler.stabilise.signs import is_nonnegative
from symgd.compiler.stabilise.views import Product, multiplicands, oriented, ratio, summands

# Smaller constants stay outside, as moving one into the exponent costs a few digits.
LARGE = 1e40


def exponential(node: Node) -> tuple[Node, Node] | None:
    """The node as (d, u) for d*exp(u)."""
    product = multiplicands(node)
    found = [(factor, u) for factor in product.powers if (u := exponent_of(factor))]
    if len(found) != 1 or product.powers[found[0][0]] != 1:
        return None
    factor, u = found[0]
    return product.times((factor, -1)), u


def exponent_of(node: Node) -> Node | None:
    """u, if the node is exp(u), or a power of a constant, such as 10**v, that equals it."""
    if node.op == "pow" and node.args[1].op != "const" and (exact(node.args[0]) or 0) > 0:
        return log_of(Fraction(node.args[0].attr)) * oriented(node.args[1])
    return oriented(node.args[0]) if node.op == "exp" else None


def exp(node: Node) -> Node:
    """e to a power."""
    return call("exp", node)


@rule("exp(u)**k = exp(k*u)", "pow")
def power_of_exponential(node: Node) -> Node | None:
    base, exponent = node.args
    return exp(exponent * base.args[0]) if base.op == "exp" else None


@rule("exp(a)*exp(b)/exp(c) = exp(a + b - c)", *PRODUCTS)
def merge_exponentials(node: Node) -> Node | None:
    product = multiplicands(node)
    found = product.calls("exp")
    if list(found.values()) in ([], [1]):
        return None
    merged = exp(add_all(count * oriented(factor.args[0]) for factor, count in found.items()))
    return product.times(*((factor, -count) for factor, count in found.items()), (merged, 1))


@rule("c*exp(u) = exp(u + log(c)), for a huge or tiny constant c", *PRODUCTS)
def absorb_constant(node: Node) -> Node | None:
    product = multiplicands(node)
    size = abs(product.coefficient)
    factor, count = next(iter(product.calls("exp").items()), (node, 0))
    if not count or 1 / LARGE < size < LARGE:
        return None
    shifted = exp(count * factor.args[0] + log_of(size))
    return Product(product.coefficient / size, product.powers).times((factor, -count), (shifted, 1))


@rule("exp(u) + exp(-u) = 2*cosh(u), and exp(u) - exp(-u) = 2*sinh(u)", *SUMS)
def hyperbolic(node: Node) -> Node | None:
    terms = summands(node)
    if [term.op for term in terms] != ["exp", "exp"]:
        return None
    first, second = sorted(terms, key=lambda term: (term.args[0].op == "neg", term.digest))
    if abs(terms[first]) != abs(terms[second]) or ratio(*first.args, *second.args) != -1:
        return None
    op = "cosh" if terms[first] == terms[second] else "sinh"
    return number(2 * terms[first]) * call(op, *first.args)


@rule("sqrt(u)**2 = u, for u >= 0", "pow")
def square_of_root(node: Node) -> Node | None:
    root, count = node.args
    if root.op != "pow" or not is_integer(count) or root.args[1].op != "const":
        return None
    base, fraction = root.args
    if is_integer(fraction) or not is_integer(fraction * count):
        return None
    return base ** (fraction * count) + (0 if is_nonnegative(base) else call("domain", base))
