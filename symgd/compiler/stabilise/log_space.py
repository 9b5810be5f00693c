"""Any node as a `Scaled`: products become sums of exponents, and sums share one shift.

Each "frozen" node here is a shift or a switch that cancels out: 0 in its place gives the same
function, only without the protection.
"""

import math
from fractions import Fraction
from functools import reduce

from symgd.compiler.graph import build
from symgd.compiler.graph.algebra import terms
from symgd.compiler.graph.build import add_all, call, either, eq, le, lt, ne, reduction, select
from symgd.compiler.graph.families.powers import pairs
from symgd.compiler.graph.node import ONE, ZERO, Node, Number, const, is_integer
from symgd.compiler.graph.special import is_whole, unsigned
from symgd.compiler.stabilise.constants import exact, log_of, number
from symgd.compiler.stabilise.exponentials import exponent_of
from symgd.compiler.stabilise.intervals import interval
from symgd.compiler.stabilise.scaled import Scaled, choose, is_small, sign_of_logistic
from symgd.compiler.stabilise.signs import Fact, is_nonnegative, is_positive
from symgd.compiler.stabilise.views import Product, in_order, multiplicands, summands

# How fast a node can leave the range of floats. A sum is worth shifting only with a STEEP term.
FLAT, MILD, STEEP = range(3)
_STEEP_OPS = (
    "sigmoid", "logistic", "logistic_share", "cosh", "sech_squared", "gamma",
    "erfc", "erfcx", "erfc_hazard",
)  # fmt: skip
_MILD_OPS = ("expm1", "inverse_expm1", "sinh", "softplus", "det")


def _operands(node: Node) -> tuple[Node, ...]:
    if node.op in ("add", "neg", "mul", "div", "sum", "product"):
        return node.args
    return node.args[:1] if node.op == "pow" else node.args[1:] if node.op == "select" else ()


def _steepness(node: Node) -> int:
    inner = [steepness(part) for part in _operands(node)]
    if node.op in ("add", "sum"):
        return STEEP if STEEP in inner or interval(node) else FLAT
    if _is_shifted(node) or _is_squared_residual(node):
        return FLAT
    if node.op in ("mul", "div"):
        return min(sum(inner), STEEP) or (MILD if _is_long(node) else FLAT)
    if exponent_of(node) or node.operation.scaled:
        return STEEP
    if node.op == "monomial":
        return MILD if node.args[0] is ZERO else STEEP
    if node.op == "product" or (node.op == "pow" and not is_small(node.args[1])):
        return min(inner[0] + MILD, STEEP)
    if node.op == "const":
        return STEEP if (value := exact(node)) and not 1e-300 < abs(value) < 1e300 else FLAT
    return STEEP if node.op in _STEEP_OPS else MILD if node.op in _MILD_OPS else max([0, *inner])


def _is_long(node: Node) -> bool:
    """Whether the node is a product of so many factors that it could leave the floats."""
    return node.op in ("mul", "div") and node in multiplicands(node).powers


def _is_shifted(node: Node) -> bool:
    """Whether the node is a term of a sum from which the largest has been taken out."""
    if node.op not in ("exp", "monomial"):
        return False
    u, *operands = node.args
    is_ratio = bool(operands) and all(unsigned(k) is not k for _, k in pairs(operands))
    return is_ratio or any((-part).op == "frozen" for part in (u.args if u.op == "add" else [u]))


def _is_squared_residual(node: Node) -> bool:
    """Robust losses take logarithms of these, and a shift there would only cost time."""
    if node.op != "pow" or not is_integer(node.args[1]) or not 0 < node.args[1].attr <= 2:
        return False
    return not all(map(is_nonnegative, multiplicands(node).calls("add", "sum")))


steepness = Fact(_operands, _steepness)


def scaled(node: Node) -> Scaled:
    """The node as sign * weight * exp(exponent)."""
    return _scaled(node) if steepness(node) else Scaled(node)


def summand(node: Node) -> Scaled:
    """The same for a term of a sum, where a factor of 0 must be a weight to keep its slope."""
    if not scaled(node).singular:
        return scaled(node)
    coefficient, powers = multiplicands(node)
    parts = (_with_zero_as_weight(factor, powers[factor]) for factor in in_order(powers))
    return reduce(Scaled.__mul__, parts, Scaled(number(coefficient)))


def _with_zero_as_weight(factor: Node, count: int) -> Scaled:
    if factor.op == "logistic_share":
        d, u = factor.args
        return (Scaled(d) * scaled(call("logistic", d, ONE, -u))) ** const(count)
    whole = scaled(factor) ** const(count)
    base, k = (factor.args[0], count * factor.args[1]) if factor.op == "pow" else (factor, count)
    if not whole.singular or steepness(base):
        return whole
    at_zero = build.both(eq(base, 0), either(eq(k, 1), le(2, k)))
    return choose(at_zero, Scaled(select(eq(k, 1), base, select(eq(k, 2), base**2, 0))), whole)


def _terms(node: Node) -> dict[Node, Number]:
    """Only the brackets round steep terms are opened, so that 1 - q keeps its digits.

    A long sum is taken a pair at a time: a running total may be under a logarithm at every step.
    """
    if node in summands(node):
        return terms(node, lambda n: n is not node)
    return terms(node, lambda n: steepness(n) != STEEP or (n is not node and bool(interval(n))))


def _needs(node: Node) -> tuple[Node, ...]:
    parts = tuple(_terms(node)) if node.op == "add" else _operands(node)
    return tuple(filter(steepness, parts))


def _derive(node: Node) -> Scaled:
    match node.op, node.args:
        case "neg", (a,):
            return -scaled(a)
        case "mul" | "div", (a, b):
            joined = scaled(a) * scaled(b) if node.op == "mul" else scaled(a) / scaled(b)
            return _share(node) or (joined.unweighted() if _is_long(joined.weight) else joined)
        case "pow", (base, k):
            return scaled(base) ** k
        case "select", (condition, a, b):
            return choose(condition, scaled(a), scaled(b))
        case "add", _:
            return _of_interval(node) or _of_sum(node)
        case "sum", (body,):
            return _over_axis(summand(body), node.attr[0])
        case "product", (body,):
            flat, index = scaled(body).unweighted(), node.attr[0]
            exponent = reduction("sum", flat.exponent, index)
            return Scaled(ONE, exponent, reduction("product", flat.sign, index), flat.singular)
        case "const", _:
            return Scaled(const(1 if node.attr > 0 else -1), log_of(abs(Fraction(node.attr))))
        case "logistic", (c, d, u):
            return _share(node) or Scaled() / _mixture([Scaled(c), Scaled(d, u)])
        case "logistic_share", (d, u):
            return scaled(d * call("logistic", d, ONE, -u))
        case "monomial", (u, *operands):
            powers = (Scaled(base) ** k for base, k in pairs(operands))
            return reduce(Scaled.__mul__, powers, Scaled(ONE, u))
    if node.operation.scaled:
        return Scaled(*node.operation.scaled(*node.args))
    return _of_function(node.op, node.args[0])


_scaled = Fact(_needs, _derive)


def _of_function(op: str, u: Node) -> Scaled:
    match op:
        case "exp":
            return Scaled(ONE, u)
        case "sigmoid":
            return Scaled(ONE, -call("softplus", -u))
        case "softplus":
            return Scaled(ONE, call("log_softplus", u))
        case "cosh":
            return Scaled(ONE, call("logcosh", u))
        case "sech_squared":
            return Scaled(ONE, -2 * call("logcosh", u))
        case "erfc":
            return Scaled(const(2), call("log_half_erfc", u))
        case "erfcx":
            return Scaled(ONE, call("log_erfcx", u))
        case "erfc_hazard":
            return Scaled(const(2 / math.sqrt(math.pi)), -call("log_erfcx", u))
        case "gamma":
            return Scaled(ONE, call("loggamma", u), _sign_of_gamma(u), not is_positive(u))
        case "det":
            return Scaled(ONE, call("logabsdet", u), _sign_of_determinant(u), True)
        case "sinh":
            return _of_function("expm1", 2 * u) * Scaled(const(0.5), -u)
        case "inverse_expm1":
            return Scaled() / _of_function("expm1", u)
    assert op == "expm1"
    above = _switch(lt(0, u))  # there, expm1(u) = -exp(u)*expm1(-u)
    flip = 1 - 2 * above
    return Scaled(flip * call("expm1", flip * u), call("times_or_zero", above, u))


def _sign_of_gamma(x: Node) -> Node:
    """The sign of gamma(x). At a pole it is 1, so that 1/gamma is 0 and not below."""
    if is_nonnegative(x):
        return ONE
    return select(either(le(0, x), either(is_whole(x), is_whole(call("floor", x) / 2))), 1, -1)


def _sign_of_determinant(square: Node) -> Node:
    """The sign of a determinant, read from the sign of the zero if it underflows."""
    value = call("det", square)
    underflowed = build.both(lt(1 / value, 0), lt(-math.inf, call("logabsdet", square)))
    return select(either(lt(value, 0), underflowed), -1, 1)


def _switch(condition: Node) -> Node:
    return call("frozen", build.indicator(condition))


def _share(node: Node) -> Scaled | None:
    """c/(c + d*exp(u)) as 1/(1 + (d/c)*exp(u)), whose logarithm keeps its digits near 0."""
    product = multiplicands(node)
    found = product.calls("logistic")
    if list(found.values()) != [1]:
        return None
    (logistic,) = found
    c, d, u = logistic.args
    rest = product.times((logistic, -1), (c, -1))
    if rest.op != "const":
        return None
    odds = Product().times((d, 1), (c, -1))
    exponent = -call("log1p_scaled_exp", odds, u)
    if is_nonnegative(odds):
        return Scaled(rest, exponent, ONE, not is_positive(c))
    return Scaled(rest, exponent, sign_of_logistic(odds, u), True)


def _of_sum(node: Node) -> Scaled:
    weights = _terms(node)
    order = sorted(weights, key=lambda term: term.digest)
    steep = [Scaled(const(weights[t])) * summand(t) for t in order if steepness(t) == STEEP]
    rest = add_all(const(weights[t]) * t for t in order if steepness(t) != STEEP)
    if not steep or rest is ZERO:
        return _mixture(steep) if steep else Scaled(rest)
    if rest.op == "const" and is_positive(rest) and all(map(_is_exponential, steep)):
        excess = (_mixture(steep) / Scaled(rest)).log()
        return Scaled(rest, call("softplus", excess))
    return _mixture([Scaled(rest), *steep])


def _is_exponential(part: Scaled) -> bool:
    """Whether a term is just an exponential, so that its logarithm is finite and costs nothing."""
    constant = part.weight.op == "const" and part.weight.attr > 0
    return constant and part.sign is ONE and not part.singular


def _mixture(parts: list[Scaled]) -> Scaled:
    """A sum, with the largest exponent taken out."""
    if len(parts) == 1:
        return parts[0]
    if len(parts) == 2 and all(map(_is_exponential, parts)):
        return Scaled(ONE, call("logaddexp", *(part.log() for part in parts)))
    shift = shift_of(reduce(lambda a, b: call("max", a, b), map(counted, parts)))
    return Scaled(add_all(shifted(part, shift) for part in parts), shift)


def _over_axis(body: Scaled, index: Node) -> Scaled:
    shift = shift_of(reduction("maximum", counted(body), index))
    return Scaled(reduction("sum", shifted(body, shift), index), shift)


def counted(part: Scaled) -> Node:
    """A term of weight 0 must not set the shift, or all the others could underflow."""
    if is_positive(part.weight) or is_positive(-part.weight):
        return part.exponent
    return select(ne(part.weight, 0), part.exponent, -math.inf)


def shift_of(largest: Node) -> Node:
    """What to take out of the exponents of a sum, given the largest."""
    return call("frozen", select(lt(call("abs", largest), math.inf), largest, 0))


def shifted(part: Scaled, shift: Node) -> Node:
    """A term of a sum, with a shift taken out of its exponent."""
    size = call("exp", part.exponent - shift)
    if counted(part) is part.exponent:
        return part.signed_weight * size
    return call("times_or_zero", part.signed_weight, size)


def _finite(end: Node) -> Node:
    """An open end of an interval as a distant constant, whose slope is 0 and not 0*inf."""
    is_open = ne(_switch(eq(call("abs", end), math.inf)), 0)
    return select(is_open, 1e100 * call("sign", end), end)


def _of_interval(node: Node) -> Scaled | None:
    """The probability of an interval, mirrored into the tail in which both ends are small."""
    found = interval(node)
    if found is None:
        return None
    scale, tail, a, b = found
    flip = found.flip
    ends = [_of_function(tail, flip * _finite(a)), -_of_function(tail, flip * _finite(b))]
    tails = Scaled(number(scale) * flip) * _mixture(ends)
    if not any(term.op == "erf" for term in summands(node)):
        return tails
    middle = number(scale) * flip * (call("erf", flip * b) - call("erf", flip * a))
    return choose(ne(_switch(found.is_central), 0), Scaled(middle), tails)
