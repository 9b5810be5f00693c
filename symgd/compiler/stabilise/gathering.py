"""Which factors of a product can leave the floats, and the product as one `Monomial`."""

from collections.abc import Mapping
from fractions import Fraction

from symgd.compiler.graph.build import add_all
from symgd.compiler.graph.families.powers import pairs
from symgd.compiler.graph.node import ONE, Node, const
from symgd.compiler.stabilise.constants import number
from symgd.compiler.stabilise.exponentials import exp, exponent_of
from symgd.compiler.stabilise.log_space import STEEP, scaled, steepness
from symgd.compiler.stabilise.monomials import Monomial, of_many, of_two
from symgd.compiler.stabilise.quotients import is_ordinary_gamma
from symgd.compiler.stabilise.views import multiplicands, summands

STEEP_POWER = 16  # a constant power up to this is a few products, and needs 1e19 to overflow
MOST_BASES = 6  # a Hessian takes an exponential for each pair
_DEEPEST = 3  # levels of roots and sums that are opened
_EXPONENTIAL = ("exp", "cosh", "sinh", "expm1", "inverse_expm1", "erfc", "gamma")


def _is_steep(factor: Node, count: int) -> bool:
    """Whether a factor is a power whose exponent is large, or unknown."""
    if factor.op == "pow" and not exponent_of(factor):
        k = factor.args[1]
        return k.op != "const" or abs(k.attr * count) > STEEP_POWER
    return abs(count) > STEEP_POWER and factor.op not in ("exp", "pow", "const")


def steep_powers(node: Node) -> list[Node]:
    """The factors of a product that are such powers."""
    return [f for f, count in multiplicands(node).powers.items() if _is_steep(f, count)]


def _terms(node: Node) -> Mapping[Node, Fraction]:
    """The terms of a sum, or of the body of a sum over an axis."""
    terms = summands(node.args[0] if node.op == "sum" else node)
    return terms if node.op in ("add", "sum") and node not in terms else {}


def is_power_sum(node: Node, of_any_sign: bool = False, depth: int = _DEEPEST) -> bool:
    """Whether a sum has a steep power in a term. 1 - b**k has a root only while b**k is small."""
    return depth > 0 and any(
        (weight > 0 or of_any_sign)
        and (steep_powers(term) or (term.op == "sum" and is_power_sum(term, False, depth - 1)))
        for term, weight in _terms(node).items()
    )


def has_power_sum(node: Node) -> bool:
    """Whether a factor of a product is such a sum."""
    return any(is_power_sum(f, count < 0) for f, count in multiplicands(node).powers.items())


def is_exponential(factor: Node) -> bool:
    """Whether a factor is a function that grows or decays at least exponentially."""
    if factor.op == "gamma":
        return not is_ordinary_gamma(factor)
    return bool(factor.op in _EXPONENTIAL or factor.operation.scaled or exponent_of(factor))


def divisor_of(factor: Node) -> Node | None:
    """c + d*exp(u), if the factor is its logistic function and has a steep power in it."""
    if factor.op != "logistic":
        return None
    c, d, u = factor.args
    divisor = c + d * exp(u)
    return divisor if is_power_sum(divisor, True) else None


def as_monomial(node: Node, depth: int = _DEEPEST, inside: str = "") -> Monomial:
    """A product as a `Monomial`. It may be `inside` a "root" or a "log"."""
    coefficient, powers = multiplicands(node)
    result = Monomial(number(coefficient))
    for factor in sorted(powers, key=lambda factor: factor.digest):
        count = powers[factor]
        part = _of_factor(factor, count, depth, inside) if depth else None
        if part is not None:
            result *= part ** const(count)
        elif _is_steep(factor, count):
            result *= Monomial(powers={factor: const(count)})
        else:
            result *= Monomial(factor**count)
    return result


def _of_factor(factor: Node, count: int, depth: int, inside: str) -> Monomial | None:
    """None for a factor of ordinary size."""
    if divisor := divisor_of(factor):
        return _of_sum(divisor, -count, depth, inside) ** -ONE
    if (count < 0 or inside or count > STEEP_POWER) and is_power_sum(factor, count < 0):
        return _of_sum(factor, count, depth, inside)
    if factor.op == "monomial":
        return Monomial(ONE, factor.args[0], dict(pairs(factor.args[1:])))
    if u := exponent_of(factor):
        return Monomial(ONE, u)
    if factor.op == "pow":
        base, k = factor.args
        if has_power_sum(base) or leaves_range(base, k):
            return as_monomial(base, depth - 1, "root") ** k
        return Monomial(powers={base: k}) if _is_steep(factor, count) else None
    if is_exponential(factor) or (inside == "root" and _is_whole_in_logs(factor)):
        form = scaled(factor)
        return Monomial(form.signed_weight, form.exponent)
    return None


def _of_sum(node: Node, count: int, depth: int, inside: str) -> Monomial:
    """Where a sum of 0 is a pole, its weights may be bases: they then help to pick its lead."""
    terms = _terms(node)
    order = sorted(terms, key=lambda term: (term is not ONE, term.digest))
    parts = [
        Monomial(number(terms[t])) * as_monomial(t, depth - 1, "root" if t.op == "sum" else "")
        for t in order
    ]
    is_pole = count < 0 or inside == "log"
    parts = [part.absorbing(lambda _: is_pole) for part in parts]
    if node.op == "add" and len(parts) == 2:
        return of_two(parts[0], parts[1], may_vanish=count > 0)
    return of_many(parts, *node.operation.bound_axes(node))


def _is_whole_in_logs(factor: Node) -> bool:
    """Whether a factor can leave the floats as a whole, as a sum with an ordinary term cannot."""
    if factor.op in ("add", "sum"):
        return bool(terms := _terms(factor)) and all(steepness(term) == STEEP for term in terms)
    return factor.op in ("product", "det") or (factor.op != "select" and steepness(factor) == STEEP)


def leaves_range(base: Node, k: Node) -> bool:
    """Whether the base of a power can leave the floats. Only a root may take a logarithm of 0."""
    is_root = abs(k.attr) < 1 if k.op == "const" else (-k if k.op == "neg" else k).op == "div"
    coefficient, factors = multiplicands(base)
    return any(
        (_is_steep(f, count) and is_root)
        or f.op in ("monomial", "sinh")
        or (f.op in ("expm1", "inverse_expm1") and coefficient > 0)  # 1 - exp(u) stays in range
        or (f.op != "pow" and _is_whole_in_logs(f) and (is_root or not scaled(f).singular))
        or bool(exponent_of(f))
        for f, count in factors.items()
    )


def gathered(node: Node) -> Node | None:
    """The product with one exponential. A sum of powers above the line is multiplied out."""
    product = multiplicands(node)
    above = [f for f, n in product.calls("add").items() if n == 1 and is_power_sum(f, True)][:1]
    rest = as_monomial(product.times(*((factor, -1) for factor in above)))
    if len(rest.powers) > MOST_BASES:
        return None
    if not above:
        return rest.value()
    terms, bare = _terms(*above), Monomial(ONE, rest.exponent, rest.powers)
    order = sorted(terms, key=lambda term: term.digest)
    return rest.weight * add_all(number(terms[t]) * (as_monomial(t) * bare).value() for t in order)


def far_reaching(powers: Mapping[Node, int]) -> list[Node]:
    """The factors that `gathered` would join."""
    return [
        f
        for f, count in powers.items()
        if f.op == "monomial" or _is_steep(f, count) or is_exponential(f) or is_power_sum(f, True)
    ]
