"""Products of exponentials, whose factors can overflow apart."""

from fractions import Fraction

from symgd.compiler.graph.build import add_all, call
from symgd.compiler.graph.node import Node, is_integer
from symgd.compiler.stabilise.rule import PRODUCTS, SUMS, rule
from symgd.compiler.stabilise.signs import is_nonnegative
from symgd.compiler.stabilise.views import (
    exp,
    log_of,
    multiplicands,
    number,
    oriented,
    product,
    ratio,
    summands,
    with_op,
)

# Smaller constants stay outside, as moving one into the exponent costs a few digits.
LARGE = 1e40


@rule("exp(u)**k = exp(k*u)", "pow")
def power_of_exponential(node: Node) -> Node | None:
    base, exponent = node.args
    return exp(exponent * base.args[0]) if base.op == "exp" else None


@rule("exp(a)*exp(b)/exp(c) = exp(a + b - c)", *PRODUCTS)
def merge_exponentials(node: Node) -> Node | None:
    coefficient, powers = multiplicands(node)
    found = with_op(powers, "exp")
    if [powers[factor] for factor in found] in ([], [1]):
        return None
    merged = exp(add_all(powers[factor] * oriented(factor.args[0]) for factor in found))
    rest = {factor: count for factor, count in powers.items() if factor not in found}
    return product(coefficient, rest, (merged, 1))


@rule("c*exp(u) = exp(u + log(c)), for a huge or tiny constant c", *PRODUCTS)
def absorb_constant(node: Node) -> Node | None:
    coefficient, powers = multiplicands(node)
    found = with_op(powers, "exp")
    if not found or 1 / LARGE < abs(coefficient) < LARGE:
        return None
    shifted = exp(powers[found[0]] * found[0].args[0] + log_of(abs(coefficient)))
    sign = Fraction(1 if coefficient > 0 else -1)
    return product(sign, powers, (found[0], -powers[found[0]]), (shifted, 1))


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
