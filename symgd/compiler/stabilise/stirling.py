"""Logarithms of gammas that cancel when something in them is large.

Each is written by Stirling's series about the large part of its operand, and each logarithm beside
it is expanded likewise. All that grows then cancels as polynomials do, in every derivative too.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from symgd.compiler.graph.build import add_all, both, call, le, lt
from symgd.compiler.graph.node import ONE, ZERO, Node, as_float, const
from symgd.compiler.graph.special import polynomial
from symgd.compiler.stabilise.constants import exact, log_of, number
from symgd.compiler.stabilise.exponentials import exp
from symgd.compiler.stabilise.near import GAIN, Context, Near, Search
from symgd.compiler.stabilise.polynomials import (
    UNIT,
    Monomial,
    Polynomial,
    TooLarge,
    atom,
    cancelled,
    collapsed,
    constant,
    expanded,
    inverse,
    node_of,
    plus,
    quotient,
    split,
    times,
)
from symgd.compiler.stabilise.signs import Fact
from symgd.compiler.stabilise.views import Product, multiplicands, summands

IDENTITY = "loggamma(a + d) - loggamma(a) = d*log(a) + ..., by Stirling's series for a large a"
_LEAST_LARGE = 32  # from here the series below are exact to rounding
_LEAST_LARGE_NUMBER = 10_000  # a smaller constant costs a loggamma under five digits
_LOGGAMMA_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188)
_DIGAMMA_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132)
_GAMMAS = ("gamma", "loggamma", "polygamma")
_LOGARITHMS = ("log", "log1p", "xlogy", "loggamma", "polygamma")
_MOST_NESTING, _MOST_GAMMAS, _MOST_FORMS = 6, 32, 2
Large = Mapping[Node, int]  # atoms that are large (1), or whose reciprocals are (-1)

_holds_gamma: Fact[bool] = Fact(
    lambda node: node.args, lambda node: node.op in _GAMMAS or any(map(_holds_gamma, node.args))
)


class Part(NamedTuple):
    """weight*function, where that is a logarithm, a loggamma, a digamma or 1."""

    weight: Node
    function: Node = ONE

    @property
    def gamma_operand(self) -> Node | None:
        """x, of loggamma(x), log(gamma(x)) or digamma(x)."""
        inner = self.function.args[0] if self.function.op == "log" else self.function
        known = inner.op in ("gamma" if self.function.op == "log" else "loggamma",)
        is_digamma = self.function.op == "polygamma" and self.function.args[0] is ZERO
        return inner.args[-1] if known or is_digamma else None


def _parts_of_sum(node: Node, weight: Node, nesting: int) -> Iterator[Part]:
    for term, share in summands(node).items():
        coefficient, powers = multiplicands(term)
        found = [f for f, count in powers.items() if count == 1 and _carries_logarithm(f)]
        if len(found) != 1 or not nesting:
            yield Part(weight * (number(share) * term))
            continue
        (factor,) = found
        times_factor = weight * Product(share * coefficient, powers).without(factor)
        match factor.op, factor.args:
            case "add", _:
                yield from _parts_of_sum(factor, times_factor, nesting - 1)
            case "xlogy", (x, y):
                yield from _parts_of_log(y, times_factor * x, nesting - 1)
            case "log" | "log1p", (y,):
                y = y if factor.op == "log" else 1 + y
                yield from _parts_of_log(y, times_factor, nesting - 1)
            case _:
                yield Part(times_factor, factor)


def _carries_logarithm(node: Node) -> bool:
    if node.op != "add":
        return node.op in _LOGARITHMS
    return any(f.op in _LOGARITHMS for term in summands(node) for f in multiplicands(term)[1])


def _parts_of_log(node: Node, weight: Node, nesting: int) -> Iterator[Part]:
    coefficient, powers = multiplicands(node)
    if coefficient <= 0 or not nesting:
        yield Part(weight, call("log", node))
        return
    yield Part(weight * log_of(coefficient))
    for factor, count in powers.items():
        if factor.op == "exp":
            yield from _parts_of_sum(factor.args[0], count * weight, nesting - 1)
        elif factor.op == "pow":
            yield from _parts_of_log(factor.args[0], count * weight * factor.args[1], nesting - 1)
        elif factor.op == "named":
            yield Part(count * weight * log_of(Fraction(factor.attr[1])))
        else:
            yield Part(count * weight, call("log", factor))


def _linear(node: Node) -> Polynomial:
    """Powers of brackets stay closed, as a squared residual would lose digits if opened."""
    return expanded(node, 1)


class Sides(NamedTuple):
    """A sum as the terms of the highest degree in what is large, and the rest."""

    degree: Fraction | int
    leading: Polynomial
    rest: Polynomial

    @property
    def ratio(self) -> Polynomial:
        """rest/leading, as one term."""
        return times(collapsed(self.rest), inverse(collapsed(self.leading)))


class Unsuited(Exception):
    """What was supposed to be large would put an operand below 0."""


@dataclass
class Expansion:
    """Parts of a sum as polynomials in logarithms and small remainders, and where that is valid."""

    large: Large
    conditions: list[Node] = field(default_factory=list)

    def degree(self, monomial: Monomial) -> Fraction | int:
        return sum(count * self.large.get(base, 0) for base, count in monomial)

    def sides(self, whole: Polynomial) -> Sides:
        if not whole:
            raise Unsuited
        top = max(map(self.degree, whole))
        leading = {m: weight for m, weight in whole.items() if self.degree(m) == top}
        return Sides(top, leading, {m: weight for m, weight in whole.items() if m not in leading})

    def grows(self, part: Part) -> bool:
        """Whether the part is a gamma function of something large."""
        return any(self.degree(monomial) > 0 for monomial in self.operand(part))

    def operand(self, part: Part) -> Polynomial:
        """That of a gamma function, with a number that is near a large one measured from it."""
        whole = _linear(part.gamma_operand or ZERO)
        for base in self.large:
            if (size := exact(base)) and abs(whole.get(UNIT, 0) - size) < size / GAIN:
                return plus(whole, constant(-size), atom(base))
        return whole

    def growth(self, part: Part) -> Polynomial:
        """The leading terms of a part that grows."""
        leading = self.sides(self.operand(part)).leading
        logarithm = self._log(leading)
        if part.function.op != "polygamma":
            logarithm = times(leading, plus(logarithm, constant(-1)))
        return times(_linear(part.weight), logarithm)

    def whole(self, part: Part) -> Polynomial | None:
        """A part, exactly; or None if there is nothing large under its function."""
        if self.grows(part):
            function = self._digamma if part.function.op == "polygamma" else self._loggamma
            return times(_linear(part.weight), function(self.sides(self.operand(part))))
        if part.function.op != "log":
            return None
        found = quotient(summands(part.function.args[0]), 1)
        brackets = [(found.above, 1), *((_linear(f), -count) for f, count in found.below.items())]
        if not any(self.degree(monomial) for whole, _ in brackets for monomial in whole):
            return None
        logs = (times(constant(n), self._log_of_sum(self.sides(whole))) for whole, n in brackets)
        return times(_linear(part.weight), plus(*logs))

    def _log(self, leading: Polynomial) -> Polynomial:
        factor, bracket = split(leading)
        ((monomial, weight),) = factor.items()
        if all(share < 0 for share in bracket.values()):
            raise Unsuited
        logs = [times(constant(count), self._log_of_atom(base)) for base, count in monomial]
        rest = self._log_of_atom(node_of(bracket)) if len(bracket) > 1 else {}
        return plus(constant(as_float(log_of(weight).attr)), rest, *logs)

    def _log_of_atom(self, base: Node) -> Polynomial:
        if base.op == "exp":
            return _linear(base.args[0])
        self.conditions.append(le(0, base))
        return atom(call("log", base))

    def _remainder(self, sides: Sides) -> Polynomial:
        """(log1p(x) - x)/x², of the ratio x. It is NaN unless x is small."""
        return atom(call("log1p_remainder", 0, node_of(sides.ratio)))

    def _log_of_sum(self, sides: Sides) -> Polynomial:
        x = sides.ratio
        return plus(self._log(sides.leading), x, times(x, x, self._remainder(sides)) if x else {})

    def _reciprocal(self, sides: Sides) -> Node:
        """Of the whole operand, in a form whose slopes do not cancel if that is 1/c + d."""
        reciprocal = node_of(inverse(collapsed(sides.leading))) / (1 + node_of(sides.ratio))
        self.conditions.append(lt(reciprocal, 1 / _LEAST_LARGE))
        return reciprocal

    def _loggamma(self, sides: Sides) -> Polynomial:
        """(a + d - 1/2)*log(a + d) - a - d + ..., where a*log1p(d/a) has cancelled the last d."""
        a, x, w = sides.leading, sides.ratio, self._reciprocal(sides)
        excess = plus(sides.rest, constant(-0.5))
        small = times(collapsed(excess), x)
        second = plus(times(collapsed(sides.rest), x), times(small, x))
        return plus(
            times(plus(a, excess), self._log(a)),
            times(constant(-1), a),
            constant(math.log(2 * math.pi) / 2),
            small,
            times(second, self._remainder(sides)) if x else {},
            atom(w * polynomial(w**2, _LOGGAMMA_SERIES)),
        )

    def _digamma(self, sides: Sides) -> Polynomial:
        w = self._reciprocal(sides)
        tail = w / 2 + w**2 * polynomial(w**2, _DIGAMMA_SERIES)
        return plus(self._log_of_sum(sides), times(constant(-1), atom(tail)))


def _candidates(parts: list[Part]) -> list[Large]:
    """What might be large: each atom of an operand, and all that two operands share."""
    operands = [_linear(x) for part in parts if (x := part.gamma_operand)]
    shared = [a.keys() & b.keys() for k, a in enumerate(operands) for b in operands[:k]]
    found = {_directions(monomials) for monomials in shared}
    found |= {frozenset([pair]) for operand in operands for pair in _directions(operand.keys())}
    numbers = (operand.get(UNIT, Fraction(0)) for operand in operands)
    found |= {frozenset([(const(n), 1)]) for n in numbers if n > _LEAST_LARGE_NUMBER}
    found.discard(frozenset())
    ordered = sorted(found, key=lambda pairs: (len(pairs), sorted((b.digest, n) for b, n in pairs)))
    return list(map(dict, ordered))


def _directions(monomials: Iterable[Monomial]) -> frozenset[tuple[Node, int]]:
    return frozenset((b, 1 if count > 0 else -1) for m in monomials for b, count in m)


def _growing(parts: list[Part], large: Large) -> frozenset[Part]:
    """The gamma functions that grow, if their growth cancels among them or against the rest."""
    expansion = Expansion(large)
    growing = [part for part in parts if expansion.grows(part)]
    try:
        left = plus(*map(expansion.growth, growing))
        if left and not left.keys().isdisjoint(plus(*(_whole(expansion, p) for p in parts))):
            return frozenset()
    except (TooLarge, Unsuited):
        return frozenset()
    return frozenset(growing)


def _whole(expansion: Expansion, part: Part) -> Polynomial:
    found = expansion.whole(part)
    return _unexpanded(part) if found is None else found


def _unexpanded(part: Part) -> Polynomial:
    return times(_linear(part.weight), constant(1) if part.function is ONE else atom(part.function))


def _suppositions(parts: list[Part], context: Context) -> list[Large]:
    """Those that make the most gammas cancel. Data counts as large only if no parameter can."""
    if sum(part.gamma_operand is not None for part in parts) > _MOST_GAMMAS:
        return []
    found = [(large, grown) for large in _candidates(parts) if (grown := _growing(parts, large))]
    found = [pair for pair in found if all(map(context.varies, pair[0]))] or found
    kept: dict[tuple[frozenset[Part], frozenset[Part]], Large] = {}
    for large, growing in found:
        if not any(growing < others for _, others in found):
            kept.setdefault((growing, _logs_of_sums(parts, large)), large)
    return [kept[key] for key in sorted(kept, key=lambda key: (-len(key[0]), -len(key[1])))]


def _logs_of_sums(parts: list[Part], large: Large) -> frozenset[Part]:
    """The logarithms that a supposition expands. The more there are, the less can cancel."""
    degree, logs = Expansion(large).degree, (part for part in parts if part.function.op == "log")
    return frozenset(p for p in logs if len(set(map(degree, _linear(p.function.args[0])))) > 1)


def _expand(parts: list[Part], large: Large, context: Context) -> Near:
    """Parts that neither hold the large value nor cancel stay as they are."""
    expansion, has_slope = Expansion(large), any(map(context.varies, large))
    series = [
        expansion.whole(part)
        if has_slope or part.gamma_operand or not context.varies(part.function)
        else None
        for part in parts
    ]
    wholes = [_unexpanded(p) if e is None else e for p, e in zip(parts, series, strict=True)]
    gone = cancelled(wholes) - {UNIT}
    changed, value = [], ZERO
    for part, found, whole in zip(parts, series, wholes, strict=True):
        if found is None and gone.isdisjoint(whole):
            value += part.weight * part.function
        else:
            changed.append(whole)
        if found is None and part.function.op == "log" and not gone.isdisjoint(whole):
            expansion.conditions.append(le(0, part.function.args[0]))
    value += _by_function(plus(*changed))
    conditions = sorted(set(expansion.conditions), key=lambda condition: condition.digest)
    return Near(reduce(both, conditions, lt(call("abs", value), math.inf)), value, (IDENTITY,))


def _by_function(whole: Polynomial) -> Node:
    """The polynomial with each logarithm or remainder once, times the sum of its weights."""
    groups: dict[Monomial, dict[Monomial, Fraction]] = defaultdict(dict)
    for monomial, weight in whole.items():
        key = frozenset(pair for pair in monomial if pair[0].op in ("log", "log1p_remainder"))
        groups[key or monomial][monomial] = weight
    return add_all(sorted(map(node_of, groups.values()), key=lambda node: node.digest))


def _forms(parts: list[Part], context: Context) -> list[Near]:
    parts = [part for part in parts if part.weight is not ZERO]
    try:
        return [
            _expand(parts, large, context) for large in _suppositions(parts, context)[:_MOST_FORMS]
        ]
    except (TooLarge, Unsuited):
        return []


def second_forms(node: Node, context: Context) -> list[Near]:
    """Of a sum of logarithms, or else of a product, through its logarithm."""
    if not (node.operation.rational or node.op == "log") or not _holds_gamma(node):
        return []
    forms = _forms(list(_parts_of_sum(node, ONE, _MOST_NESTING)), context)
    coefficient, powers = multiplicands(node)
    if forms or len(powers) < 2:
        return forms
    atoms = {
        base
        for part in _parts_of_log(Product(powers=powers).times(), ONE, _MOST_NESTING)
        for monomial in _linear(part.gamma_operand or ONE)
        for base, _ in monomial
    }
    inside = {f: n for f, n in powers.items() if _belongs(f, atoms)}
    outside = Product(coefficient, powers).without(*inside)
    forms = _forms(list(_parts_of_log(Product(powers=inside).times(), ONE, _MOST_NESTING)), context)
    return [form._replace(value=outside * exp(form.value)) for form in forms]


def _belongs(factor: Node, atoms: set[Node]) -> bool:
    """Whether a factor goes under the logarithm. An amplitude, of any sign, does not."""
    inner = (base for monomial in _linear(factor) for base, _ in monomial)
    return factor.op in ("gamma", "exp", "pow") or not atoms.isdisjoint(inner)


SEARCH = Search((IDENTITY,), (second_forms,), _GAMMAS, nested=False)
