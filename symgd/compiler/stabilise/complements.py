"""A function minus the constant that it tends to, which rounding would leave without digits."""

import functools
from collections.abc import Callable
from fractions import Fraction

from symgd.compiler.graph.build import TRUE, add_all, call, select
from symgd.compiler.graph.node import HALF, ONE, TWO, Node
from symgd.compiler.stabilise.constants import number
from symgd.compiler.stabilise.near import Context, Near, is_better
from symgd.compiler.stabilise.rule import SUMS, Rule, rule
from symgd.compiler.stabilise.scaled import is_small, one_plus
from symgd.compiler.stabilise.signs import is_nonnegative
from symgd.compiler.stabilise.views import Terms, in_order, multiplicands, oriented, summands, total

Excess = Callable[[Node], Node | None]
MIXTURE = "1 - w*sigmoid(u) - (1 - w)*sigmoid(v) = w*sigmoid(-u) + (1 - w)*sigmoid(-v)"
_MOST_BRANCHES = 3  # within one another, in which a function is looked for


def _complement(identity: str, limit: Fraction | int, excess: Excess) -> Rule:
    """A rule for a*f - a*limit inside a sum. `excess(f)` is f - limit, or None for another f."""

    def apply(node: Node) -> Node | None:
        terms = summands(node)
        for term, function, scale, weight in _pairs(node):
            found = excess(function) if terms[scale] == -limit * weight else None
            if found is None:
                continue
            result = number(weight) * scale * found
            rest = {other: terms[other] for other in terms if other not in (term, scale)}
            if _vanish_with(rest, function.args[-1]) or _cannot_cancel(total(rest), result):
                return total(rest) + result
        return None

    return Rule(identity, SUMS, apply)


@functools.lru_cache(maxsize=4)
def _pairs(node: Node) -> list[tuple[Node, Node, Node, Fraction]]:
    """Each (term, f, a, c) where the term, with its coefficient, is c*a*f, and a is a term too."""
    terms, pairs = summands(node), []
    by_factors = {frozenset(multiplicands(term).powers.items()): term for term in terms}
    for factors, term in sorted(by_factors.items(), key=lambda item: item[1].digest):
        for factor, count in sorted(factors, key=lambda pair: pair[0].digest):
            scale = by_factors.get(factors - {(factor, count)})
            if scale is not None and factor.op != "load":
                ratio = multiplicands(term).coefficient / multiplicands(scale).coefficient
                pairs.append((term, factor**count, scale, terms[term] * ratio))
    return pairs


def _cannot_cancel(a: Node, b: Node) -> bool:
    """Otherwise the constant may belong with another term, as in 1 - q + q*exp(u)."""
    return any(is_nonnegative(sign * a) and is_nonnegative(sign * b) for sign in (1, -1))


def _vanish_with(terms: Terms, u: Node) -> bool:
    """Whether every term has a factor of u, as in exp(u) - 1 - u."""
    own = {factor for factor, count in multiplicands(u).powers.items() if count > 0}
    return all(any(multiplicands(term).powers.get(f, 0) > 0 for f in own) for term in terms)


def _of(op: str, excess: Callable[[Node], Node]) -> Excess:
    return lambda node: excess(oriented(node.args[0])) if node.op == op else None


def _tanh_squared(node: Node) -> Node | None:
    if node.op != "pow" or node.args[1] is not TWO or node.args[0].op != "tanh":
        return None
    return -call("sech_squared", node.args[0].args[0])


def _root(node: Node) -> Node | None:
    if node.op != "pow" or node.args[1].attr != 0.5:
        return None
    terms = summands(node.args[0])
    return call("sqrt1pm1", total(terms, ONE)) if terms.get(ONE) == 1 else None


def _compound(node: Node) -> Node | None:
    if node.op != "pow" or is_small(node.args[1]):
        return None
    u = one_plus(node.args[0])
    return u and call("pow1pm1", u, node.args[1])


_OTHER_TAILS = {"gammainc": "gammaincc", "betainc": "betaincc"}
_OTHER_TAILS |= {upper: lower for lower, upper in _OTHER_TAILS.items()}


def _other_tail(node: Node) -> Node | None:
    other = _OTHER_TAILS.get(node.op)
    return -call(other, *node.args) if other else None


def _logistic(node: Node) -> Node | None:
    if node.op != "logistic" or node.args[0] is not ONE:
        return None
    _, d, u = node.args
    return -call("logistic_share", d, u)


_TABLE: list[tuple[str, Fraction | int, Excess]] = [
    ("1 - sigmoid(u) = sigmoid(-u)", 1, _of("sigmoid", lambda u: -call("sigmoid", -u))),
    ("2*sigmoid(u) - 1 = tanh(u/2)", HALF.attr, _of("sigmoid", lambda u: call("tanh", u / 2) / 2)),
    ("1 - logistic(1, d, u) = logistic_share(d, u)", 1, _logistic),
    ("1 + tanh(u) = 2*sigmoid(2*u)", -1, _of("tanh", lambda u: 2 * call("sigmoid", 2 * u))),
    ("1 - tanh(u) = 2*sigmoid(-2*u)", 1, _of("tanh", lambda u: -2 * call("sigmoid", -2 * u))),
    ("1 - tanh(u)**2 = sech_squared(u)", 1, _tanh_squared),
    ("1 + erf(u) = erfc(-u)", -1, _of("erf", lambda u: call("erfc", -u))),
    ("1 - erf(u) = erfc(u)", 1, _of("erf", lambda u: -call("erfc", u))),
    ("2 - erfc(u) = erfc(-u)", 2, _of("erfc", lambda u: -call("erfc", -u))),
    ("1 - erfc(u) = erf(u)", 1, _of("erfc", lambda u: -call("erf", u))),
    ("1 - gammainc(a, x) = gammaincc(a, x), and likewise for betainc", 1, _other_tail),
    ("exp(u) - 1 = expm1(u)", 1, _of("exp", lambda u: call("expm1", u))),
    ("1 + expm1(u) = exp(u)", -1, _of("expm1", lambda u: call("exp", u))),
    ("1 - cos(u) = 2*sin(u/2)**2", 1, _of("cos", lambda u: -2 * call("sin", u / 2) ** 2)),
    ("cosh(u) - 1 = 2*sinh(u/2)**2", 1, _of("cosh", lambda u: 2 * call("sinh", u / 2) ** 2)),
    ("sqrt(1 + u) - 1 = sqrt1pm1(u)", 1, _root),
    ("(1 + u)**k - 1 = pow1pm1(u, k)", 1, _compound),
]
RULES = [_complement(*row) for row in _TABLE]


@rule("1 - (p if c else q) = (1 - p if c else 1 - q), where that is a complement", *SUMS)
def of_branch(node: Node) -> Node | None:
    return _in_branches(node, _MOST_BRANCHES)


def _in_branches(node: Node, depth: int) -> Node | None:
    terms = summands(node)
    branches = [term for term in terms if term.op == "select"]
    if not depth or len(terms) != 2 or ONE not in terms or not branches:
        return None
    condition, *sides = branches[0].args
    sums = [total(terms, *branches) + number(terms[branches[0]]) * side for side in sides]
    a, b = found = [_complemented(side) or _in_branches(side, depth - 1) for side in sums]
    return select(condition, a or sums[0], b or sums[1]) if any(found) else None


def _complemented(node: Node) -> Node | None:
    return next(filter(None, (each.apply(node) for each in RULES)), None)


def of_mixture(node: Node, context: Context) -> list[Near]:
    """Where the mixture is far from 1, only the typed form keeps the slope in a weight."""
    terms, parts = summands(node), []
    for term in in_order(terms.keys() - {ONE}) if ONE in terms else ():
        product = multiplicands(term)
        found = product.calls("sigmoid")
        if list(found.values()) != [1]:
            return []
        parts.append((number(terms[term]) * product.without(*found), *next(iter(found)).args))
    if not parts or summands(add_all(weight for weight, _ in parts)) != {ONE: -terms[ONE]}:
        return []
    value = -add_all(weight * call("sigmoid", -u) for weight, u in parts)
    has_slope = any(context.varies(weight) for weight, _ in parts)
    return [Near(is_better(call("abs", value), terms) if has_slope else TRUE, value, (MIXTURE,))]
