"""A function minus the constant that it tends to, which rounding would leave without digits."""

import functools
from collections.abc import Callable
from fractions import Fraction

from symgd.compiler.graph.build import call
from symgd.compiler.graph.node import HALF, ONE, TWO, Node
from symgd.compiler.stabilise.constants import number
from symgd.compiler.stabilise.rule import SUMS, Rule
from symgd.compiler.stabilise.scaled import is_small, one_plus
from symgd.compiler.stabilise.signs import is_nonnegative
from symgd.compiler.stabilise.views import Terms, multiplicands, oriented, summands, total

Excess = Callable[[Node], Node | None]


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
    ("exp(u) - 1 = expm1(u)", 1, _of("exp", lambda u: call("expm1", u))),
    ("1 + expm1(u) = exp(u)", -1, _of("expm1", lambda u: call("exp", u))),
    ("1 - cos(u) = 2*sin(u/2)**2", 1, _of("cos", lambda u: -2 * call("sin", u / 2) ** 2)),
    ("cosh(u) - 1 = 2*sinh(u/2)**2", 1, _of("cosh", lambda u: 2 * call("sinh", u / 2) ** 2)),
    ("sqrt(1 + u) - 1 = sqrt1pm1(u)", 1, _root),
    ("(1 + u)**k - 1 = pow1pm1(u, k)", 1, _compound),
]
RULES = [_complement(*row) for row in _TABLE]
