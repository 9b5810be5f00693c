"""Products outside a logarithm in which one factor overflows while another underflows."""

import math
from collections.abc import Hashable, Iterable
from fractions import Fraction

from symgd.compiler.graph.build import call, eq, select
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import ONE, Node, as_float, const
from symgd.compiler.graph.special import ROOT_PI
from symgd.compiler.stabilise.exponentials import exp, exponential
from symgd.compiler.stabilise.log_space import STEEP, steepness, summand
from symgd.compiler.stabilise.rule import PRODUCTS, rule
from symgd.compiler.stabilise.scaled import Scaled, is_small
from symgd.compiler.stabilise.signs import is_positive
from symgd.compiler.stabilise.views import Product, multiplicands, ratio, summands, total

_GROWING = ("exp", "expm1", "sinh", "cosh")
_DECAYING = ("sigmoid", "logistic", "inverse_expm1", "sech_squared")
_ORDINARY_GAMMA = 30  # a few gammas of constants up to this cannot overflow, and stay exact


def _in_log_space(node: Node, chosen: Iterable[Node]) -> Node:
    """The product, with the chosen factors under one exponential."""
    coefficient, powers = multiplicands(node)
    rest, joined = dict(powers), Scaled()
    for factor in sorted(set(chosen), key=lambda factor: factor.digest):
        count = rest.pop(factor)
        part = _scaled_factor(factor) ** const(abs(count))
        joined = joined * part if count > 0 else joined / part
    return Product(coefficient, rest).times() * joined.value()


def _scaled_factor(factor: Node) -> Scaled:
    """A power of 0 stays out of the exponent, where its derivative would be 0 times infinity."""
    if factor.op != "pow" or is_positive(factor.args[0]) or steepness(factor.args[0]):
        return summand(factor)
    base, k = factor.args
    at_zero = eq(base, 0)
    return Scaled(select(at_zero, factor, ONE)) * Scaled(select(at_zero, ONE, base)) ** k


@rule("exp(a)/sum(exp(u)) = exp(a - m)/sum(exp(u - m)), with m = max(u)", *PRODUCTS)
def softmax(node: Node) -> Node | None:
    product = multiplicands(node)
    steep = [factor for factor in product.powers if steepness(factor) == STEEP]
    sums = [f for f, count in product.calls("add", "sum").items() if count < 0 and f in steep]
    rises = any(product.powers[factor] > 0 for factor in steep)
    if not sums or not (rises or any(map(_has_exponentials, sums))):
        return None
    return _in_log_space(node, steep)


def _has_exponentials(node: Node) -> bool:
    return any(map(exponential, summands(node.args[0] if node.op == "sum" else node)))


@rule("exp(u**2)*erfc(u) = erfcx(u), and exp(-u**2)/erfc(u) = sqrt(pi)/2*erfc_hazard(u)", *PRODUCTS)
def scaled_erfc(node: Node) -> Node | None:
    product = multiplicands(node)
    for tail, count in product.calls("erfc").items():
        (u,) = tail.args
        for bell, power in product.calls("exp").items():
            rest = _less(power * bell.args[0], count * u**2)
            if rest is not None:
                joined = call("erfcx", u) if count > 0 else ROOT_PI / 2 * call("erfc_hazard", u)
                changes = (tail, -count), (bell, -power), (joined, abs(count))
                return product.times(*changes, (exp(rest), 1))
    return None


def _less(whole: Node, part: Node) -> Node | None:
    """whole - part, if part is one of its terms, up to the rounding of constants like sqrt(2)."""
    wanted_scale, wanted = _monomial(part)
    terms = summands(whole)
    for term, weight in terms.items():
        scale, found = _monomial(term)
        if found == wanted and math.isclose(as_float(weight) * scale, wanted_scale, rel_tol=1e-15):
            return total(terms, term)
    scale, found = _monomial(whole)
    same = found == wanted and math.isclose(scale, wanted_scale, rel_tol=1e-15)
    return const(0) if same else None


def _monomial(node: Node) -> tuple[float, dict[Hashable, Fraction]]:
    """A product as a number and powers, whatever constants or signs were spread over its sums."""
    coefficient, powers = multiplicands(node)
    scale, found = as_float(coefficient), dict[Hashable, Fraction]()
    for factor, whole in powers.items():
        count = Fraction(whole)
        if factor.op == "pow" and is_small(factor.args[1]):
            factor, count = factor.args[0], count * Fraction(factor.args[1].attr)
        terms = summands(factor)
        lead = terms[min(terms, key=lambda term: term.digest)] if terms else Fraction(1)
        if factor.op in ("const", "named") and (value := float(Interpreter({})(factor))):
            scale *= abs(value) ** float(count)
        elif lead > 0 or count.denominator == 1:
            key = frozenset((term, weight / lead) for term, weight in terms.items())
            scale *= as_float(lead**count)
            found[key] = found.get(key, 0) + count
        else:
            found[factor] = count
    return scale, found


@rule("exp(a)*erfc(u)/erfc(v) = exp(a + log(erfc(u)) - log(erfc(v)))", *PRODUCTS)
def normal_tails(node: Node) -> Node | None:
    product = multiplicands(node)
    tails, others = product.calls("erfc"), product.calls("exp")
    opposed = len({count > 0 for count in tails.values()}) == 2
    return _in_log_space(node, tails | others) if opposed or (tails and others) else None


@rule("gamma(a)*b**k/gamma(c) = ±exp(loggamma(a) + k*log|b| - loggamma(c))", *PRODUCTS)
def gamma_ratio(node: Node) -> Node | None:
    product = multiplicands(node)
    if node.op == "div" and node.args[1].op == "gamma" and node.args[1] not in product.powers:
        return product.times()  # the gammas cancel
    gammas = [f for f in product.calls("gamma") if not is_ordinary_gamma(f)]
    others = [f for f in product.calls("exp", "pow") if f.op == "exp" or not is_small(f.args[1])]
    opposed = len({product.powers[gamma] > 0 for gamma in gammas}) == 2
    joined = any(map(_holds_gammas, others)) and len(others) > 1
    if opposed or joined or (gammas and others):
        return _in_log_space(node, gammas + others)
    return None


def is_ordinary_gamma(gamma: Node) -> bool:
    """Whether it is that of a small constant."""
    return gamma.args[0].op == "const" and abs(gamma.args[0].attr) <= _ORDINARY_GAMMA


def _holds_gammas(factor: Node) -> bool:
    """Whether the factor is an inner ratio of gammas that has been rewritten."""
    return factor.op == "exp" and any(t.op == "loggamma" for t in summands(factor.args[0]))


@rule("1/cosh(u)**2 = sech_squared(u)", *PRODUCTS)
def sech_squared(node: Node) -> Node | None:
    product = multiplicands(node)
    for cosh, count in product.calls("cosh").items():
        if count == -2:
            return product.times((cosh, 2), (call("sech_squared", *cosh.args), 1))
    return None


@rule("sinh(u)/cosh(u) = tanh(u)", *PRODUCTS)
def tanh(node: Node) -> Node | None:
    product = multiplicands(node)
    for sinh, count in product.calls("sinh").items():
        if product.powers.get(cosh := call("cosh", *sinh.args)) == -count:
            return product.times((sinh, -count), (cosh, count), (call("tanh", *sinh.args), count))
    return None


@rule("f(u)/g(c*u) = exp(log(f(u)) - log(g(c*u))), where f and g grow exponentially", *PRODUCTS)
def exponential_growth(node: Node) -> Node | None:
    product = multiplicands(node)
    found = product.calls(*_GROWING, *_DECAYING)
    rising = [f for f in found if (f.op in _GROWING) == (found[f] > 0)]
    for falling in (f for f in found if f not in rising):
        opposed = [f for f in rising if ratio(f.args[-1], falling.args[-1]) is not None]
        # Alone, 1/cosh(u) has the right value, but its derivative would be 0 times infinity.
        if opposed or falling.op in ("cosh", "sinh", "expm1"):
            return _in_log_space(node, [falling, *opposed])
    return None


RULES = [softmax, scaled_erfc, normal_tails, gamma_ratio, sech_squared, tanh, exponential_growth]
