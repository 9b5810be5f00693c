"""The logistic family.

Every 1/(c + d*exp(u)) first becomes one primitive, `logistic(c, d, u)`. It takes in an exp(u) from
above the line, and then becomes a sigmoid where c and d are positive constants.
"""

from fractions import Fraction

from symgd.compiler.graph.build import call, select
from symgd.compiler.graph.node import ONE, ZERO, Node, is_integer
from symgd.compiler.graph.special import LOG_TWO
from symgd.compiler.stabilise.constants import exact, log_of, number
from symgd.compiler.stabilise.exponentials import exp, exponent_of, exponential
from symgd.compiler.stabilise.polynomials import shared_gap
from symgd.compiler.stabilise.rule import PRODUCTS, SUMS, rule
from symgd.compiler.stabilise.views import multiplicands, ratio, summands, total


def _exponential_terms(node: Node) -> tuple[Node, list[tuple[Node, Node]]]:
    """A sum as c and each (d, u) of c + d*exp(u) + ..."""
    terms = summands(node)
    found = {term: parts for term in terms if (parts := exponential(term))}
    pairs = [(number(terms[term]) * d, u) for term, (d, u) in found.items()]
    return total(terms, *found), pairs


@rule("1/(c + d*exp(u)) = logistic(c, d, u)", *PRODUCTS)
def reciprocal(node: Node) -> Node | None:
    product = multiplicands(node)
    changes = []
    for factor, count in product.calls("add").items():
        c, pairs = _exponential_terms(factor) if count < 0 else (ZERO, [])
        if c is not ZERO and len(pairs) == 1:
            changes += [(factor, -count), (call("logistic", c, *pairs[0]), -count)]
    return product.times(*changes) if changes else None


@rule("exp(a)/(c*exp(a) + d*exp(b)) = logistic(c, d, b - a)", *PRODUCTS)
def share_of_two(node: Node) -> Node | None:
    product = multiplicands(node)
    for above, rise in product.calls("exp").items():
        for below, fall in product.calls("add").items():
            rest, pairs = _exponential_terms(below)
            if rest is not ZERO or len(pairs) != 2 or (rise, fall) != (1, -1):
                continue
            for (c, a), (d, b) in (pairs, pairs[::-1]):
                if ratio(above.args[0], a) == 1:
                    # Both shares of one pair then have the same score, up to its sign.
                    share = call(
                        "logistic", c, d, _gap(b, a) if a.digest < b.digest else -_gap(a, b)
                    )
                    return product.times((above, -1), (below, 1), (share, 1))
    return None


def _gap(a: Node, b: Node) -> Node:
    return shared_gap(a, b) or a - b


@rule("exp(u)*logistic(c, d, u) = logistic(d, c, -u)", *PRODUCTS)
def absorb_exponential(node: Node) -> Node | None:
    product = multiplicands(node)
    exponents = {f: u for f in product.calls("exp", "pow") if (u := exponent_of(f))}
    for above, exponent in exponents.items():
        for factor in product.calls("logistic", "sigmoid"):
            c, d, u = factor.args if factor.op == "logistic" else (ONE, ONE, -factor.args[0])
            count, rest = _multiple(product.powers[above] * exponent, u)
            if 0 < count <= product.powers[factor]:
                flipped = call("logistic", d, c, -u)
                changes = (above, -product.powers[above]), (factor, -count), (flipped, count)
                return product.times(*changes, (exp(rest), 1))
    return None


def _multiple(whole: Node, part: Node) -> tuple[int, Node]:
    """(k, rest) for whole = k*part + rest, with k a whole number: 0 if there is none."""
    count = ratio(whole, part)
    if count is not None:
        return (int(count) if count.denominator == 1 else 0), ZERO
    outer, inner = summands(whole), summands(part)
    if inner and all(outer.get(term) == weight for term, weight in inner.items()):
        return 1, total(outer, *inner)
    return 0, ZERO


@rule("logistic(c, d, u) = sigmoid(-u - log(d/c))/c, for constants of one sign", "logistic")
def to_sigmoid(node: Node) -> Node | None:
    c, d = map(exact, node.args[:2])
    if not (c and d and d / c > 0):
        return None
    return call("sigmoid", -(node.args[2] + log_of(d / c))) / node.args[0]


@rule("1/(exp(u) - 1) = inverse_expm1(u)", "logistic")
def to_inverse_expm1(node: Node) -> Node | None:
    c, d, u = node.args
    return call("inverse_expm1", u) / d if c is -d else None


@rule("(1 + exp(u))**k = exp(k*softplus(u))", "pow")
def power_of_logistic(node: Node) -> Node | None:
    base, k = node.args
    if is_integer(k):
        return None
    rest, pairs = _exponential_terms(base)
    c, d = (exact(rest), exact(pairs[0][0])) if len(pairs) == 1 else (None, None)
    if not (c and d and min(c, d) > 0):
        return None
    return exp(k * (call("softplus", pairs[0][1] + log_of(d / c)) + log_of(c)))


@rule("sigmoid(u)**k = exp(-k*softplus(-u))", "pow")
def power_of_sigmoid(node: Node) -> Node | None:
    base, k = node.args
    if base.op != "select":
        return _power_of_sigmoid(base, k)
    a, b = (_power_of_sigmoid(side, k) for side in base.args[1:])
    return a and b and exp(select(base.args[0], *a.args, *b.args))


def _power_of_sigmoid(base: Node, k: Node) -> Node | None:
    scale, powers = multiplicands(base)
    if is_integer(k) or scale < 0 or [(f.op, n) for f, n in powers.items()] != [("sigmoid", 1)]:
        return None
    (sigmoid,) = powers
    return exp(k * (log_of(scale) - call("softplus", -sigmoid.args[0])))


@rule("max(a, b) + softplus(-abs(a - b)) = logaddexp(a, b)", *SUMS)
def remove_false_kink(node: Node) -> Node | None:
    terms = summands(node)
    for soft in (term for term in terms if term.op == "softplus"):
        scale, powers = multiplicands(soft.args[0])
        if scale > 0 or [(factor.op, count) for factor, count in powers.items()] != [("abs", 1)]:
            continue
        gap = number(-scale) * next(iter(powers)).args[0]
        for kink in terms:
            smooth = _smoothed(kink, terms[kink] / terms[soft], gap)
            if smooth is not None:
                return total(terms, soft, kink) + number(terms[soft]) * smooth
    return None


def _smoothed(kink: Node, weight: Fraction, gap: Node) -> Node | None:
    """weight*kink + softplus(-abs(gap)), if the two kinks cancel."""
    if kink.op not in ("max", "min", "abs"):
        return None
    a, b = (kink.args[0], -kink.args[0]) if kink.op == "abs" else kink.args
    a, b = number(weight) * a, number(weight) * b
    if (weight > 0) == (kink.op == "min") or ratio(a - b, gap) not in (1, -1):
        return None
    if ZERO in (a, b):
        return call("softplus", a + b)
    return call("logcosh", a) + LOG_TWO if kink.op == "abs" else call("logaddexp", a, b)
