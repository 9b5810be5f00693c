"""Nodes multiplied out, so that what cancels between terms can be cancelled exactly.

A polynomial here may have negative powers. Its atoms are whatever is not arithmetic, and an
exponential is split, so that exp(2*u) is the square of exp(u). Work is bounded for each node.
"""

import functools
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

from symgd.compiler.graph.algebra import from_factors
from symgd.compiler.graph.build import add_all, call
from symgd.compiler.graph.node import Node
from symgd.compiler.stabilise.constants import number
from symgd.compiler.stabilise.exponentials import exp
from symgd.compiler.stabilise.views import Factors, Product, Terms, multiplicands, summands, total

Monomial = frozenset[tuple[Node, Fraction | int]]
Polynomial = Mapping[Monomial, Fraction]
UNIT: Monomial = frozenset()
MOST_PRODUCTS = 200  # of two monomials, in one multiplication
MOST_DEPTH, MOST_DEGREE, MOST_DENOMINATORS = 4, 6, 3
_ROUNDING = Fraction(1, 2**50)  # decimal constants that agree this far were meant to cancel


class TooLarge(Exception):
    """A product has too many terms to multiply out."""


def constant(value: Fraction | float) -> Polynomial:
    """A number."""
    return {UNIT: Fraction(value)} if value else {}


def atom(node: Node, count: int = 1) -> Polynomial:
    """A power of a node that is not opened."""
    if node.op != "exp":
        return {frozenset([(node, count)]): Fraction(1)}
    parts = summands(node.args[0]).items()
    return {frozenset((exp(term), weight * count) for term, weight in parts): Fraction(1)}


def plus(*parts: Polynomial) -> Polynomial:
    """A sum."""
    found: dict[Monomial, Fraction] = {}
    for part in parts:
        for monomial, weight in part.items():
            before = found.pop(monomial, None)
            if before is None:
                found[monomial] = weight
            elif abs(before + weight) > _ROUNDING * abs(weight):
                found[monomial] = before + weight
    return found


def times(first: Polynomial, *others: Polynomial) -> Polynomial:
    """A product."""
    for other in others:
        if len(first) * len(other) > MOST_PRODUCTS:
            raise TooLarge
        rows = ({_joined(a, b): p * q for b, q in other.items()} for a, p in first.items())
        first = plus(*rows)
    return first


def _joined(a: Monomial, b: Monomial) -> Monomial:
    if not (a and b):
        return a or b
    powers = dict(a)
    for base, count in b:
        powers[base] = powers.get(base, 0) + count
    return frozenset(pair for pair in powers.items() if pair[1])


def inverse(single: Polynomial) -> Polynomial:
    """The reciprocal of one term."""
    ((monomial, weight),) = single.items()
    return {frozenset((base, -count) for base, count in monomial): 1 / weight}


@functools.lru_cache(maxsize=256)
def expanded(node: Node, degree: int = MOST_DEGREE, depth: int = MOST_DEPTH) -> Polynomial:
    """The node with its brackets opened, up to that power of each and that depth."""
    terms = summands(node).items()
    return plus(*(_expanded_term(term, weight, degree, depth) for term, weight in terms))


def _expanded_term(term: Node, weight: Fraction, degree: int, depth: int) -> Polynomial:
    coefficient, powers = multiplicands(term)
    factors = []
    for factor, count in powers.items():
        inner = _as_sum(factor) if depth and 0 < count <= degree else None
        factors += [expanded(inner, degree, depth - 1)] * count if inner else [atom(factor, count)]
    try:
        return times(constant(weight * coefficient), *factors)
    except TooLarge:
        return times(constant(weight), atom(term))


def _as_sum(node: Node) -> Node | None:
    if node.op == "expm1":
        return exp(node.args[0]) - 1
    return node if node.op == "add" and node not in summands(node) else None


def cancelled(parts: Iterable[Polynomial]) -> set[Monomial]:
    """The monomials that are in some part, and not in their sum."""
    parts = list(parts)
    return set().union(*parts).difference(plus(*parts))


def split(polynomial: Polynomial) -> tuple[Polynomial, Polynomial]:
    """A polynomial as the term that divides all its terms, and the quotient."""
    monomials = [dict(monomial) for monomial in _in_order(polynomial)]
    common = {}
    for base in monomials[0]:
        counts = [monomial.get(base, 0) for monomial in monomials]
        if min(counts) > 0 or max(counts) < 0:
            common[base] = min(counts) if counts[0] > 0 else max(counts)
    lead = abs(polynomial[frozenset(monomials[0].items())])
    # A factor that is no power of 2 would round the other coefficients.
    exact = all((weight / lead).denominator.bit_count() == 1 for weight in polynomial.values())
    factor = {frozenset(common.items()): lead if exact else Fraction(1)}
    return factor, times(polynomial, inverse(factor))


def collapsed(polynomial: Polynomial) -> Polynomial:
    """The same as one term, with a bracket among its factors."""
    if len(polynomial) < 2:
        return polynomial
    factor, rest = split(polynomial)
    return times(factor, atom(add_all(_terms(rest))))


def node_of(polynomial: Polynomial) -> Node:
    """The inverse of `expanded`, with what the terms share taken out."""
    return add_all(_terms(collapsed(polynomial)))


def shared_gap(a: Node, b: Node) -> Node | None:
    """a - b, if the two have a term to cancel or a factor to take out, as a/T and b/T have."""
    parts = expanded(a, 0), expanded(-b, 0)
    gap = plus(*parts)
    has_factor = all(parts) and len(gap) > 1 and UNIT not in split(gap)[0]
    return node_of(gap) if has_factor or cancelled(parts) else None


def size_of(polynomial: Polynomial) -> Node:
    """The sum of the terms' magnitudes, in proportion to which `node_of` rounds."""
    return add_all(call("abs", term) for term in _terms(polynomial))


def _in_order(polynomial: Polynomial) -> list[Monomial]:
    return sorted(polynomial, key=lambda m: (not m, sorted((f.digest, n) for f, n in m)))


def _terms(polynomial: Polynomial) -> list[Node]:
    return [number(polynomial[m]) * _monomial(m) for m in _in_order(polynomial)]


def _monomial(monomial: Monomial) -> Node:
    exponent = {base.args[0]: Fraction(count) for base, count in monomial if base.op == "exp"}
    powers = {base: int(count) for base, count in monomial if base.op != "exp"}
    return from_factors(powers) * exp(total(exponent))


class Quotient(NamedTuple):
    """A sum over one denominator: the numerator that each term brings, and the brackets below."""

    numerators: Mapping[Node, Polynomial]
    below: Factors

    @property
    def above(self) -> Polynomial:
        """The whole numerator."""
        return plus(*self.numerators.values())

    def over(self, node: Node) -> Node:
        """A node divided by the denominator."""
        return node / from_factors(self.below)


def quotient(terms: Terms, degree: int = MOST_DEGREE) -> Quotient:
    """Put terms over the least common multiple of their brackets, unless those are many."""
    views = {term: _with_brackets_below(term) for term in terms}
    below: dict[Node, int] = {}
    for _, powers in views.values():
        for factor, count in powers.items():
            if count < 0 and _as_sum(factor):
                below[factor] = max(below.get(factor, 0), -count)
    below = below if len(below) <= MOST_DENOMINATORS else {}
    numerators = {}
    for term, view in views.items():
        raised = view.times(*below.items()) if below else term
        numerators[term] = times(expanded(raised, degree), constant(terms[term]))
    return Quotient(numerators, below)


def cancelling(terms: Terms) -> Quotient | None:
    """The `quotient`, if a part of its numerator cancels."""
    found = quotient(terms)
    return found if cancelled(found.numerators.values()) else None


def _with_brackets_below(term: Node) -> Product:
    coefficient, powers = multiplicands(term)
    found: dict[Node, int] = {}
    for factor, count in powers.items():
        if factor.op == "inverse_expm1":
            factor, count = call("expm1", *factor.args), -count
        found[factor] = found.get(factor, 0) + count
    return Product(coefficient, found)
