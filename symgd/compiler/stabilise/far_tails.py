"""Special functions far out in their tails, in a formula whose value is still a float."""

import math
from collections.abc import Mapping

from symgd.compiler.graph.build import both, call, frozen, is_frozen, le, lt, mul_all, select
from symgd.compiler.graph.node import HALF, ONE, ZERO, Node
from symgd.compiler.stabilise.constants import exact, log_of, number
from symgd.compiler.stabilise.exponentials import LARGE
from symgd.compiler.stabilise.gathering import (
    far_reaching,
    gathered,
)
from symgd.compiler.stabilise.log_space import scaled, steepness
from symgd.compiler.stabilise.near import Context, Near, Search
from symgd.compiler.stabilise.rule import PRODUCTS, SUMS, rule
from symgd.compiler.stabilise.signs import is_positive
from symgd.compiler.stabilise.views import Product, multiplicands, summands

_LARGE_SCALE = 1e8  # past this, a product can be a normal float while a factor has few digits
_FAR_EXPONENT = 600
_FAR_LAMBERT = 100
_ROUNDING = 4e-15


@rule("gamma(a)*gammainc(a, x)/gamma(a) = gammainc(a, x)", *PRODUCTS)
def regularise(node: Node) -> Node | None:
    """SymPy turns the gamma of a number into a number, which then cancels only to rounding."""
    product = multiplicands(node)
    for tail in product.calls("gammainc", "gammaincc"):
        a, whole = exact(tail.args[0]), call("gamma", tail.args[0])
        if a and a > 0 and (count := product.powers.get(whole)):
            size, gamma = abs(product.coefficient), count * math.lgamma(a)
            if abs(log_of(size).attr + gamma) < _ROUNDING * (1 + abs(gamma)):
                return Product(product.coefficient / size, product.powers).times((whole, -count))
        return product.times()
    return None


def _continued(node: Node, context: Context) -> list[Near]:
    """The upper tail goes on to shapes that are not positive, and the regularised one does not."""
    product = multiplicands(node)
    swaps: list[tuple[Node, int]] = []
    shapes = set()
    for tail, count in product.calls("gammaincc").items():
        a, whole = tail.args[0], call("gamma", tail.args[0])
        if product.powers.get(whole) == count and not is_positive(a):
            swaps += [(tail, -count), (whole, -count), (call("gamma_tail", 0, *tail.args), count)]
            shapes.add(a)
    if len(shapes) != 1:
        return []
    return [Near(call("rarely", le(shapes.pop(), 0)), product.times(*swaps), (_CONTINUED,))]


_CONTINUED = "gamma(a)*gammaincc(a, x) = gamma_tail(0, a, x), for a <= 0"
CONTINUATION = Search((_CONTINUED,), (_continued,), ("gammaincc",))


@rule("gammainc(a, x) - gammainc(a, y) = gammaincc(a, y) - gammaincc(a, x)", *SUMS)
def gamma_interval(node: Node) -> Node | None:
    """The probability of an interval, in the tail in which both ends are small."""
    products = [multiplicands(number(weight) * term) for term, weight in summands(node).items()]
    found = [product.calls("gammainc", "gammaincc") for product in products]
    if [list(tails.values()) for tails in found] != [[1], [1]]:
        return None
    (first,), (second,) = found
    scale, other = products[0].times((first, -1)), products[1].times((second, -1))
    if scale is not -other or first.op != second.op or first.args[0] is not second.args[0]:
        return None
    (a, x), (_, y) = first.args, second.args
    upper = frozen(both(lt(a, x), lt(a, y)))
    ends = [select(upper, -call("gammaincc", a, z), call("gammainc", a, z)) for z in (x, y)]
    return (scale if first.op == "gammainc" else other) * (ends[0] - ends[1])


@rule("f(u)*exp(a) = w*exp(s + a), for f(u) = w*exp(s) in the table", *PRODUCTS)
def scaled_function(node: Node) -> Node | None:
    coefficient, powers = multiplicands(node)
    counts = [count for factor, count in powers.items() if factor.operation.scaled]
    if abs(coefficient) >= LARGE and (counts or any(factor.op == "erfc" for factor in powers)):
        return gathered(node)
    if counts and (counts[0] < 0 or len(far_reaching(powers)) > 1):
        return gathered(node)
    return None


@rule("LambertW(exp(t)) = lambertw_of_log(t), for large t", "lambertw")
def lambertw_of_exponential(node: Node) -> Node | None:
    y, branch = node.args
    if not steepness(y):
        return None
    t = scaled(y if branch is ZERO else -y).log()
    far = lt(_FAR_LAMBERT, t) if branch is ZERO else lt(t, -_FAR_LAMBERT)
    far = frozen(both(far, lt(call("abs", t), math.inf)))
    return select(far, call("lambertw_of_log", t), node)


@rule("c*f(u) = (c*f(u/2))*f(u/2), where f(u) = exp(-|u|) would underflow", *PRODUCTS)
def halve_tail(node: Node) -> Node | None:
    """A constant is known to be large. Of unknown scales, only that of 1/expm1 is suspected."""
    coefficient, powers = product = multiplicands(node)
    is_large = abs(coefficient) > _LARGE_SCALE
    # An inner product may have been halved already.
    done = {f.args[1]: f for f in product.calls("select") if _is_switch_of(f, powers)}
    tails = product.calls("inverse_expm1", *("exp", "sigmoid") * is_large)
    halves = {f: _halves(f) for f in tails if powers[f] > 0} | {f: (f, done[f]) for f in done}
    rest = {f: n for f, n in powers.items() if f not in halves and f not in done.values()}
    if not halves or not (rest or is_large):
        return None
    # One half goes first and one last, so that no partial product has both, nor has its adjoint.
    result = mul_all(first ** powers[f] for f, (first, _) in halves.items())
    result *= number(coefficient)
    for factor in sorted(rest, key=lambda factor: factor.digest):
        result *= factor ** max(rest[factor], 0)
    result /= Product(powers={f: -n for f, n in rest.items() if n < 0}).times()
    return result * mul_all(last ** powers[f] for f, (_, last) in halves.items())


def _is_switch_of(factor: Node, powers: Mapping[Node, int]) -> bool:
    """Whether a factor is the second half of another."""
    condition, half, otherwise = factor.args
    is_halved = half.op in ("inverse_expm1", "exp", "sigmoid") and is_frozen(condition)
    return is_halved and otherwise is ONE and powers.get(half) == powers[factor] > 0


def _halves(tail: Node) -> tuple[Node, Node]:
    """Two factors of a function. Those of f(u) and f(-u) share their operand, and so its cost."""
    (u,) = tail.args
    far = frozen(lt(_FAR_EXPONENT, call("abs", u)))
    half = call(tail.op, u * select(far, HALF, 1))
    is_bose = tail.op == "inverse_expm1"  # which tends to -1 on the other side
    return half, select(frozen(lt(_FAR_EXPONENT, u)) if is_bose else far, half, 1)
