"""Sums whose terms are near because they share a part, which is then cancelled exactly.

f(a) - f(b) for unrelated a and b is left alone: rounding a does as much to it as rounding f(a).
"""

import itertools
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial, reduce
from typing import NamedTuple

from symgd.compiler.graph import differences as rules
from symgd.compiler.graph.build import add_all, both, call, either, eq, le, mul_all
from symgd.compiler.graph.node import HALF, ONE, ZERO, Node, const
from symgd.compiler.stabilise import complements, conjugates, offsets, polynomials
from symgd.compiler.stabilise.constants import number
from symgd.compiler.stabilise.exponentials import exponent_of
from symgd.compiler.stabilise.intervals import interval
from symgd.compiler.stabilise.near import GAIN, Context, Group, Near, Search, branch, is_better
from symgd.compiler.stabilise.polynomials import cancelled, cancelling, node_of, quotient, size_of
from symgd.compiler.stabilise.signs import is_nonnegative
from symgd.compiler.stabilise.views import (
    Factors,
    Product,
    Terms,
    in_order,
    multiplicands,
    summands,
    total,
)

MULTIPLIED_OUT = "(a + d)*b - a*b = d*b, and 1/a - 1/(a + d) = d/(a*(a + d))"
DIFFERENCE_RULE = "f(a + d) - f(a) = the difference rule of f"
_MOST_PAIRED = 12  # terms of a sum among which pairs are sought
_MOST_CHANGED = 3  # factors in which two terms differ
_MOST_NESTING = 4


def of_sum(node: Node, context: Context) -> list[Near]:
    """The second forms of a sum, if some of its terms share a part."""
    terms = summands(node)
    groups = _groups(terms, _MOST_NESTING)
    if not groups:
        return []
    rest, forms = total(_left_out(terms, groups)), [f for group in groups for f in group.forms]
    if len(groups) == 1:
        return [form._replace(value=rest + form.value) for form in forms]
    holds = reduce(either, (form.holds for form in forms))
    identities = tuple(identity for form in forms for identity in form.identities)
    return [Near(holds, rest + _branches(groups), identities)]


def of_log(node: Node, context: Context) -> list[Near]:
    """The second form of the logarithm of a ratio of sums that share a part."""
    powers = multiplicands(node.args[0]).powers if node.op == "log" else {}
    sums = [count for factor, count in powers.items() if factor.op == "add"]
    if not sums or not min(sums) < 0 < max(sums):
        return []
    terms = {node.args[0]: Fraction(1), ONE: Fraction(-1)}
    found = _expanded_form(terms)
    return [found._replace(value=call("log1p", found.value))] if found else []


def _groups(terms: Terms, nesting: int) -> list[Group]:
    finders: list[Callable[[Terms], Group | None]] = [_multiplied_out]
    if len(terms) <= _MOST_PAIRED:
        finders += [conjugates.rationalise, *[partial(_paired, nesting=nesting)] * (nesting > 0)]
    groups: list[Group] = []
    for find in finders:
        while _can_cancel(rest := _left_out(terms, groups)) and (found := find(rest)):
            groups.append(found)
    return groups


def _left_out(terms: Terms, groups: list[Group]) -> Terms:
    return {t: w for t, w in terms.items() if not any(t in group.terms for group in groups)}


def _branches(groups: list[Group]) -> Node:
    return add_all(
        reduce(lambda typed, form: branch(form.holds, form.value, typed), forms[::-1], total(terms))
        for terms, forms in groups
    )


def _can_cancel(terms: Terms) -> bool:
    one_sided = len({weight > 0 for weight in terms.values()}) < 2
    return len(terms) > 1 and not (one_sided and all(map(is_nonnegative, terms)))


# Polynomials and fractions.


def _multiplied_out(terms: Terms) -> Group | None:
    numerators = quotient(terms).numerators
    gone = cancelled(numerators.values())
    chosen = {term: terms[term] for term in terms if not gone.isdisjoint(numerators[term])}
    found = _expanded_form(chosen) if chosen and not _interpolates(chosen) else None
    return found and Group(chosen, [found])


def _expanded_form(terms: Terms) -> Near | None:
    found = cancelling(terms)
    if found is None:
        return None
    holds = is_better(call("abs", found.over(size_of(found.above))), terms)
    return Near(holds, found.over(node_of(found.above)), (MULTIPLIED_OUT,))


def _interpolates(terms: Terms) -> bool:
    """Whether the sum is b + (a - b)*w, which is exact enough unless the level a is nearly 0."""
    if len(terms) != 2:
        return False
    return any(
        level.op == "load" and count == 1 and ONE not in (inner := summands(f)) and level in inner
        for level, step in itertools.permutations(terms)
        for f, count in multiplicands(step)[1].items()
        if f.op == "add"
    )


# Functions, by the table's difference rules and their chain and product rules.


class Change(NamedTuple):
    """A difference, and where it is so small beside an operand that the operand rounds it."""

    value: Node
    is_small: Node


def _paired(terms: Terms, nesting: int) -> Group | None:
    for first, second in itertools.combinations(in_order(terms), 2):
        pair = {term: terms[term] for term in (first, second)}
        weight, after = multiplicands(number(terms[first]) * first)
        for other, before in _spellings(number(terms[second]) * second):
            change = weight == -other and _of_products(after, before, nesting, len(terms) == 2)
            if not change:
                continue
            value = number(weight) * change.value
            defined = reduce(both, (eq(node, node) for node in (first, second, value)))
            holds = both(defined, either(change.is_small, is_better(call("abs", value), pair)))
            return Group(pair, [Near(holds, value, (DIFFERENCE_RULE,))])
    return None


def _spellings(term: Node) -> Iterator[Product]:
    """A term, and then with each odd or even function's operand negated, as SymPy may have it."""
    product = multiplicands(term)
    yield product
    for factor in in_order(product.powers):
        if parity := factor.operation.parity:
            count, mirrored = product.powers[factor], call(factor.op, -factor.args[0])
            yield multiplicands(product.times((factor, -count), (parity * mirrored, count)))


def _of_products(after: Factors, before: Factors, nesting: int, alone: bool) -> Change | None:
    """The product rule: the factors that differ change one at a time."""
    shared = {f: n for f, n in after.items() if before.get(f) == n}
    new, old = ([(f, v[f]) for f in in_order(v) if f not in shared] for v in (after, before))
    if not 0 < len(new) == len(old) <= _MOST_CHANGED:
        return None
    for matched in itertools.permutations(old):
        changes = list(_of_factors(new, matched, nesting, alone))
        if len(changes) == len(new):
            value = add_all(
                change.value * mul_all(f**n for f, n in (*new[:k], *matched[k + 1 :]))
                for k, change in enumerate(changes)
            )
            is_small = reduce(both, (change.is_small for change in changes))
            return Change(Product(powers=shared).times() * value, is_small)
    return None


def _of_factors(
    new: list[tuple[Node, int]], old: tuple[tuple[Node, int], ...], nesting: int, alone: bool
) -> Iterator[Change]:
    """The change of each factor, up to the first that has none."""
    for (after, count), (before, other_count) in zip(new, old, strict=True):
        change = _of_factor(after, before, nesting, alone) if count == other_count else None
        if change is None:
            return
        yield change._replace(value=_of_whole_power(after, before, change.value, count))


def _of_whole_power(after: Node, before: Node, gap: Node, count: int) -> Node:
    if count < 0:
        return -_of_whole_power(after, before, gap, -count) / after**-count / before**-count
    if count > polynomials.MOST_DEGREE:
        return rules.power(before, gap, const(count))
    return gap * add_all(after**k * before ** (count - 1 - k) for k in range(count))


def _of_factor(after: Node, before: Node, nesting: int, alone: bool) -> Change | None:
    if "add" in (after.op, before.op):
        gap = _gap(after, before, nesting - 1)
        return Change(gap, _is_lost(gap, before)) if gap else None
    after, before = _plain(after), _plain(before)
    if after.op != before.op or len(after.args) != len(before.args):
        return None
    moved = [k for k, arg in enumerate(after.args) if arg is not before.args[k]]
    if len(moved) != 1 or not _has_rule(after, moved[0], alone):
        return None
    (position,) = moved
    if len(summands(after.args[position])) < len(summands(before.args[position])):
        change = _of_factor(before, after, nesting, alone)  # the shorter operand is the exact one
        return change and change._replace(value=-change.value)
    gap = _gap(after.args[position], before.args[position], nesting - 1)
    if gap is None or (interval(after - before) and len(summands(gap)) > 1):
        return None
    return Change(_difference(before, position, gap), _is_lost(gap, before.args[position]))


def _plain(node: Node) -> Node:
    """One operation for the spellings that have a rule in common."""
    if node.op in ("log", "log1p"):
        operand = node.args[0] if node.op == "log" else 1 + node.args[0]
        terms = summands(operand)
        u = exponent_of(total(terms, ONE)) if terms.get(ONE) == 1 else None
        return call("softplus", u) if u else call("log", operand)
    if node.op == "hypot":
        return conjugates.as_root(node)[0] ** HALF
    return call("exp", *node.args) if node.op == "expm1" else node


def _has_rule(node: Node, position: int, alone: bool) -> bool:
    """Quadrature is costly and only for tiny steps, which further terms of the sum would swamp."""
    if node.op == "pow":
        return True
    smooth = node.operation.integrable and alone
    return position == len(node.args) - 1 and bool(node.operation.difference or smooth)


def _difference(node: Node, position: int, gap: Node) -> Node:
    """How much a function changes when one operand grows by a gap."""
    *fixed, a = node.args
    if node.op == "pow" and position == 0:
        return rules.power(fixed[0], gap, a)
    if node.op == "pow":
        return node * call("expm1", gap * call("log", fixed[0]))
    if node.operation.difference:
        return node.operation.difference(a, gap)

    def slope(x: Node) -> Node:
        return node.operation.partials(call(node.op, *fixed, x), [x])[-1] or ZERO

    return rules.by_quadrature(slope, a, gap)


def _is_lost(gap: Node, operand: Node) -> Node:
    return le(GAIN * call("abs", gap), call("abs", operand))


def _gap(after: Node, before: Node, nesting: int) -> Node | None:
    """after - before, if they share a part that is not a mere number."""
    new, old = summands(after), summands(before)
    terms = {t: Fraction(w) for t in {**new, **old} if (w := new.get(t, 0) - old.get(t, 0))}
    groups = _groups(terms, nesting)
    if not groups and all(term in terms or term is ONE for term in new):
        return None
    return total(_left_out(terms, groups)) + _branches(groups)


SEARCH = Search(
    (complements.MIXTURE, offsets.IDENTITY, MULTIPLIED_OUT, conjugates.IDENTITY, DIFFERENCE_RULE),
    (
        complements.of_mixture,
        offsets.own_score,
        offsets.own_share,
        of_sum,
        of_log,
        conjugates.scaled_root,
    ),
)
