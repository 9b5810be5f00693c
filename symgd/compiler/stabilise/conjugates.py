"""A root less something near it, rationalised: the powers of the two cancel as polynomials."""

import math
from collections.abc import Iterator
from fractions import Fraction

from symgd.compiler.graph.algebra import from_factors
from symgd.compiler.graph.build import TRUE, add_all, both, call, lt
from symgd.compiler.graph.node import HALF, ONE, Node
from symgd.compiler.stabilise.constants import number
from symgd.compiler.stabilise.near import Context, Group, Near, is_better
from symgd.compiler.stabilise.polynomials import (
    Polynomial,
    Quotient,
    cancelling,
    expanded,
    inverse,
    node_of,
    size_of,
    times,
)
from symgd.compiler.stabilise.views import Product, Terms, in_order, multiplicands

IDENTITY = "sqrt(a**2 + d) - a = d/(sqrt(a**2 + d) + a), and likewise for other roots"
_MOST_ROOT = 4
_MOST_LEADERS = 2


def rationalise(terms: Terms) -> Group | None:
    """A term with a root, and all the others whose powers cancel some of its own, or else one."""
    for root in in_order(terms):
        others = [term for term in in_order(terms) if term is not root] * (_degree(root) > 1)
        partners = [term for term in others if _powers_cancel(terms, root, term)]
        for chosen in (partners, *([term] for term in partners)):
            group = {term: terms[term] for term in (root, *chosen)}
            if chosen and (forms := _forms(group)):
                return Group(group, forms)
    return None


def scaled_root(node: Node, context: Context) -> list[Near]:
    """The second form of c*(sqrt(1 + u/c) - 1), whose slope in a large c would cancel."""
    product = multiplicands(node)
    for root, count in product.calls("sqrt1pm1").items():
        (x,) = root.args
        powers = multiplicands(x).powers.items()
        opposed = (f for f, power in powers if power * product.powers.get(f, 0) < 0)
        if count == 1 and any(map(context.varies, opposed)):
            value = Product().times((product.without(root), 1), (x, 1)) / _root_sum(x, 2)
            return [Near(_is_small(x), value, (IDENTITY,))]
    return []


def as_root(node: Node) -> tuple[Node, Fraction]:
    """A factor as a base and a power."""
    if node.op == "hypot":
        return node.args[0] ** 2 + node.args[1] ** 2, Fraction(1, 2)
    if node.op == "cbrt":
        return node.args[0], Fraction(1, 3)
    power = node.args[1].attr if node.op == "pow" and node.args[1].op == "const" else None
    if isinstance(power, Fraction) and 1 < power.denominator <= _MOST_ROOT:
        return node.args[0], power
    return node, Fraction(1)


def _degree(*terms: Node) -> int:
    """The least power of the terms that holds no root."""
    factors = (pair for term in terms for pair in multiplicands(term).powers.items())
    return math.lcm(*((as_root(factor)[1] * count).denominator for factor, count in factors))


def _raised(term: Node, degree: int) -> Node:
    coefficient, powers = multiplicands(term)
    factors = []
    for factor, count in powers.items():
        base, power = as_root(factor)
        unsigned = base.op == "abs" and power * count * degree % 2 == 0
        factors.append((base.args[0] if unsigned else base, int(power * count * degree)))
    return Product(coefficient**degree).times(*factors)


def _difference_of_powers(a: Node, b: Node) -> Quotient | None:
    """a**n - b**n, for the n that removes their roots, if a part of it cancels."""
    degree = _degree(a, b)
    if not 1 < degree <= _MOST_ROOT:
        return None
    first, second = _raised(a, degree), _raised(b, degree)
    return cancelling({first: Fraction(1), second: Fraction(-1)}) if first is not second else None


def _powers_cancel(terms: Terms, root: Node, other: Node) -> bool:
    _, (a, b) = _common_factor({term: terms[term] for term in (root, other)})
    return _difference_of_powers(a, -b) is not None


def _common_factor(terms: Terms) -> tuple[Node, list[Node]]:
    """The factors that all the terms have, and each term without them."""
    views = [multiplicands(number(weight) * term) for term, weight in terms.items()]
    shared = {f: n for f, n in views[0].powers.items() if all(v.powers.get(f) == n for v in views)}
    return from_factors(shared), [view.without(*shared) for view in views]


def _forms(terms: Terms) -> list[Near]:
    """a - b = b*((1 + x)**(1/n) - 1) for x = (a**n - b**n)/b**n, with b*x in lowest terms."""
    shared, (a, *rests) = _common_factor(terms)
    b = -add_all(rests)
    found = _difference_of_powers(a, b)
    if found is None:
        return []
    degree, above = _degree(a, b), node_of(found.above)
    below = (from_factors(found.below), -1), (_raised(b, degree), -1)
    x, scale = Product().times((above, 1), *below), Product().times((b, 1), *below)
    size = call("abs", shared * scale) * size_of(found.above) / degree
    holds = both(is_better(size, terms), both(lt(0, a / b), _is_small(x)))
    leads = list(_by_leader(found, rests)) if degree == 2 and _degree(*rests) == 1 else []
    if not any(where is TRUE for where, _ in leads):
        leads.append((TRUE, scale * above))
    values = ((where, Product().times((shared, 1), (lead, 1))) for where, lead in leads)
    return [Near(both(holds, w), v / _root_sum(x, degree), (IDENTITY,)) for w, v in values]


def _by_leader(found: Quotient, rests: list[Node]) -> Iterator[tuple[Node, Node]]:
    """(a**2 - b**2)/b, divided through by a term of b, and where that term is the largest.

    The quotient then tends to a limit as the term grows, and only this form keeps its slope.
    """
    atoms = {base for monomial in found.above for base, _ in monomial}
    singles = [(term, expanded(-term, 0)) for term in rests]
    leaders = [pair for pair in singles if len(pair[1]) == 1 and _holds_any(pair[1], atoms)]
    for term, single in leaders[:_MOST_LEADERS]:
        ratio = Product().times((add_all(t for t in rests if t is not term), 1), (term, -1))
        value = found.over(node_of(times(found.above, inverse(single))))
        yield (_is_small(ratio), value / (1 + ratio)) if len(rests) > 1 else (TRUE, value)


def _holds_any(single: Polynomial, atoms: set[Node]) -> bool:
    return any(base in atoms for monomial in single for base, _ in monomial)


def _is_small(x: Node) -> Node:
    return lt(call("abs", x), HALF)


def _root_sum(x: Node, degree: int) -> Node:
    """x/((1 + x)**(1/n) - 1)."""
    root = (ONE + x) ** Fraction(1, degree)
    return add_all(root**k for k in range(degree))
