"""Logarithms. Each rule holds for x*log(y) as it does for log(y), with 0*log(0) = 0."""

import math
from collections.abc import Callable

from symgd.compiler.graph.build import call, eq, frozen, select
from symgd.compiler.graph.node import ONE, Node
from symgd.compiler.stabilise.constants import exact, log_of
from symgd.compiler.stabilise.exponentials import exponential
from symgd.compiler.stabilise.gathering import steep_powers
from symgd.compiler.stabilise.log_space import STEEP, scaled, steepness, summand
from symgd.compiler.stabilise.rule import Rule, rule
from symgd.compiler.stabilise.scaled import log, one_plus, sign_of_logistic, times
from symgd.compiler.stabilise.signs import is_nonnegative, is_positive
from symgd.compiler.stabilise.views import Product, multiplicands, ratio, summands

Logarithm = Callable[[Node], Node | None]


@rule("x*log(y) = xlogy(x, y), which is 0 at x = y = 0", "mul")
def zero_log_zero(node: Node) -> Node | None:
    coefficient, powers = product = multiplicands(node)
    found = product.calls("log", "log1p", "xlogy")
    if list(found.values()) != [1]:
        return None
    x, y = _operands(*found)
    above = {f: n for f, n in powers.items() if n > 0 and f not in found and not is_positive(f)}
    if not above or is_positive(y):
        return None
    rest = Product(coefficient, {f: n for f, n in powers.items() if f not in above | found})
    return rest.times((call("xlogy", Product(powers=above).times((x, 1)), y), 1))


def _operands(node: Node) -> tuple[Node, Node]:
    """(x, y) for x*log(y)."""
    if node.op == "xlogy":
        return node.args[0], node.args[1]
    return ONE, 1 + node.args[0] if node.op == "log1p" else node.args[0]


def _of_logarithm(identity: str) -> Callable[[Logarithm], Rule]:
    """Make a rule of a function that is given y, and returns log(y)."""

    def lift(logarithm: Logarithm) -> Rule:
        def apply(node: Node) -> Node | None:
            x, y = _operands(node)
            result = logarithm(y)
            return result and times(x, result, not is_positive(y) or scaled(y).singular)

        return Rule(identity, ("log", "log1p", "xlogy"), apply)

    return lift


@_of_logarithm("log(1 + exp(u)) = softplus(u)")
def softplus(y: Node) -> Node | None:
    u = one_plus(y)
    if u is None or steepness(u) != STEEP:
        return None
    part = scaled(u)
    weight = exact(part.signed_weight)
    if not weight or weight < 0 or part.singular:
        return None
    return call("softplus", part.exponent + log_of(weight))


@_of_logarithm("log(sigmoid(u)) = -softplus(-u)")
def log_sigmoid(y: Node) -> Node | None:
    return -call("softplus", -y.args[0]) if y.op == "sigmoid" else None


@_of_logarithm("log(1 - exp(u)) = log1mexp(u)")
def log_one_minus_exp(y: Node) -> Node | None:
    if y.op != "select":
        return _log_of_expm1(y)
    condition, *sides = y.args
    a, b = found = list(map(_log_of_expm1, sides))
    if not any(found):
        return None
    return select(condition, a or scaled(sides[0]).log(), b or scaled(sides[1]).log())


def _log_of_expm1(y: Node) -> Node | None:
    terms = summands(y)
    if len(terms) != 1:
        return None
    ((term, weight),) = terms.items()
    if term.op != "expm1":
        return None
    (u,) = term.args
    return log_of(abs(weight)) + (_log1mexp(u) if weight < 0 else u + _log1mexp(-u))


def _log1mexp(u: Node) -> Node:
    d, inner = exponential(-u) or (u, u)
    weight = exact(d)
    if weight and weight > 0:
        return call("log1mexp_exp", inner + log_of(weight))
    if steep_powers(u):  # such as the power in a Weibull distribution function
        size = scaled(-u).log()  # where it is infinite, so are its slopes, but the result is flat
        return select(frozen(eq(size, math.inf)), 0, call("log1mexp_exp", size))
    return call("log1mexp", u)


@_of_logarithm("log(1 + d*exp(u)) = log1p_scaled_exp(d, u)")
def log_one_plus_scaled(y: Node) -> Node | None:
    u = one_plus(y)
    if u is None or steepness(u) != STEEP:
        return None
    part = summand(u)
    if part.singular:
        return None
    d = part.signed_weight
    result = call("log1p_scaled_exp", d, part.exponent)
    if is_nonnegative(d):
        return result
    return result + call("domain", sign_of_logistic(d, part.exponent))


@_of_logarithm("log(erfc(u)) = log_erfc(u)")
def log_erfc(y: Node) -> Node | None:
    return call("log_erfc", y.args[0]) if y.op == "erfc" else None


@_of_logarithm("log(sum(w*exp(u))) = m + log(sum(w*exp(u - m))), with m = max(u)")
def log_of_sum(y: Node) -> Node | None:
    return scaled(y).log() if y.op in ("add", "sum") and steepness(y) else None


@_of_logarithm("log(a*b**k*exp(u)) = log|a| + k*log|b| + u, where the product is not negative")
def log_of_product(y: Node) -> Node | None:
    return scaled(y).log() if steepness(y) else None


@_of_logarithm("log(a/(a + b)) = -log1p(b/a)")
def log_of_share(y: Node) -> Node | None:
    product = multiplicands(y)
    for whole, count in product.calls("add").items():
        part = product.times((whole, -count)) ** -count
        for a, b in (whole.args, whole.args[::-1]):
            if abs(count) == 1 and ratio(a, part) == 1:
                return count * call("log1p", b / a)
    return None


@_of_logarithm("log(1 + u) = log1p(u)")
def log_one_plus(y: Node) -> Node | None:
    return log(y) if one_plus(y) else None


RULES = [
    softplus,
    log_sigmoid,
    log_one_minus_exp,
    log_one_plus_scaled,
    log_erfc,
    log_of_sum,
    log_of_product,
    log_one_plus,
    log_of_share,
]
