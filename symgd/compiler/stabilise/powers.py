"""Powers and roots that leave the floats, in a formula whose value does not."""

from fractions import Fraction

from symgd.compiler.graph.build import call, frozen, lt, select
from symgd.compiler.graph.node import ONE, Node, const, is_integer
from symgd.compiler.stabilise.constants import number
from symgd.compiler.stabilise.gathering import (
    MOST_BASES,
    STEEP_POWER,
    as_monomial,
    divisor_of,
    far_reaching,
    gathered,
    has_power_sum,
    is_exponential,
    is_power_sum,
    leaves_range,
    steep_powers,
)
from symgd.compiler.stabilise.log_space import STEEP, steepness
from symgd.compiler.stabilise.monomials import sharing_ratio
from symgd.compiler.stabilise.rule import PRODUCTS, SUMS, rule
from symgd.compiler.stabilise.views import multiplicands, ratio, summands, total


def _as_power(node: Node) -> Node:
    """cbrt(u) as a power, with its sign outside."""
    if node.op != "cbrt":
        return node
    sign = select(frozen(lt(as_monomial(node.args[0], inside="root").weight, 0)), -1, 1)
    return sign * (sign * node.args[0]) ** Fraction(1, 3)


@rule("1 - a**j/(a**j + b**k) = b**k/(a**j + b**k)", *SUMS)
def other_share(node: Node) -> Node | None:
    terms = summands(node)
    if len(terms) != 2 or ONE not in terms:
        return None
    share = multiplicands(-total(terms, ONE) / number(terms[ONE]))
    for whole, count in share.calls("add").items():
        if count == -1 and is_power_sum(whole):
            for term, weight in summands(whole).items():
                if ratio(share.times((whole, 1)), term) == weight:
                    return number(terms[ONE]) * total(summands(whole), term) / whole
    return None


@rule("a**j + b**k = a**j*(1 + b**k/a**j), for the larger term a**j", *PRODUCTS)
def dominant_power(node: Node) -> Node | None:
    powers = multiplicands(node).powers
    for factor, count in powers.items():
        is_opened = (count < 0 or count > STEEP_POWER) and is_power_sum(factor, count < 0)
        if (
            is_opened
            or divisor_of(factor)
            or (factor.op == "pow" and has_power_sum(factor.args[0]))
        ):
            return gathered(node)
    # An inner product may have been gathered already.
    counts = [count for factor, count in powers.items() if factor.op == "monomial"]
    if counts and (counts[0] < 0 or len(far_reaching(powers)) > 1):
        return gathered(node)
    return None


@rule("log(a**j + b**k) = j*log(a) + log1p(b**k/a**j), for the larger term a**j", "log", "log1p")
def log_of_powers(node: Node) -> Node | None:
    y = node.args[0] if node.op == "log" else 1 + node.args[0]
    # A sum with exponentials in it is shifted later, as a mixture.
    if steepness(y) == STEEP or not has_power_sum(y):
        return None
    whole = as_monomial(y, inside="log")
    return call("log", whole.value()) if len(whole.powers) <= MOST_BASES else None


@rule("a**j/max(a**j, b**k) = min(1, a**j/b**k)", "monomial")
def share_of_lead(node: Node) -> Node | None:
    """It spares an exponential, and comes late as no further factor can join it."""
    return sharing_ratio(as_monomial(node))


@rule("(a*exp(u))**k = a**k*exp(k*u)", "pow", "cbrt")
def root_of_product(node: Node) -> Node | None:
    base, k = (*node.args, const(Fraction(1, 3)))[:2]
    return gathered(_as_power(node)) if not is_integer(k) and leaves_range(base, k) else None


@rule("a**j*exp(u)/b**k = monomial(u, a, j, b, -k)", *PRODUCTS)
def opposed_powers(node: Node) -> Node | None:
    powers = multiplicands(node).powers
    steep = [*steep_powers(node), *(factor for factor in powers if factor.op == "monomial")]
    if any(f.op in ("exp", "monomial") and count < 0 for f, count in powers.items()):
        return gathered(node)  # the reciprocal of what has been gathered
    if not steep or len(far_reaching(powers)) < 2:
        return None
    sides = {(powers[f] > 0) != (f.op == "pow" and _looks_negative(f.args[1])) for f in steep}
    is_plain = all(f.op == "pow" for f in steep) and not any(map(is_exponential, powers))
    shared = len({f.args[1] for f in steep if f.op == "pow"}) < len(steep)
    return gathered(node) if len(sides) == 2 or shared or not is_plain else None


def _looks_negative(k: Node) -> bool:
    terms = summands(k)
    return all(weight < 0 for term, weight in terms.items() if term is not ONE or len(terms) == 1)
