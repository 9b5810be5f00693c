"""Cholesky's factor of a small matrix of formulas, in a form that holds where it is singular.

Factors that the terms share are cancelled, so [[s**2, r*s*t], [r*s*t, t**2]] gives
[[s], [r*t, t*sqrt(1 - r**2)]], which is smooth at s = 0; and L @ L.T gives L.
"""

from collections import Counter
from collections.abc import Sequence

from symgd.compiler.graph.algebra import factors, from_factors, from_terms, terms
from symgd.compiler.graph.build import add_all
from symgd.compiler.graph.node import HALF, ONE, ZERO, Node, const

Matrix = Sequence[Sequence[Node]]
# The share of a variance that is added to a pivot which can cancel. The root then has a finite
# slope at a correlation of 1, and its second derivatives keep seven digits there.
NUGGET = 1e-9


def cholesky(matrix: Matrix) -> Matrix:
    """The rows of L up to its diagonal, where L @ L.T is the matrix. Columns may have any sign."""
    rows: list[list[Node]] = []
    for given in matrix:
        row: list[Node] = []
        for above, entry in zip(rows, given, strict=False):
            known = add_all(a * b for a, b in zip(row, above, strict=False))
            row.append(_quotient(entry - known, above[-1]))
        variance = given[len(rows)]
        rows.append([*row, _root(variance - add_all(entry**2 for entry in row), variance)])
    return rows


def _monomials(node: Node) -> dict[Node, Node]:
    """The terms with their coefficients, merged however their products were bracketed."""
    found: dict[Node, Node] = {}
    for term, weight in terms(node).items():
        powers = factors(term)
        numbers = {base: powers.pop(base) for base in list(powers) if base.op == "const"}
        key = from_factors(powers)
        found[key] = found.get(key, ZERO) + const(weight) * from_factors(numbers)
    return {key: weight for key, weight in found.items() if weight is not ZERO}


def shared_factors(node: Node) -> Counter[Node]:
    """What divides every term, with its power."""
    each = [+Counter(factors(monomial)) for monomial in _monomials(node)] or [Counter()]
    return Counter({base: min(powers[base] for powers in each) for base in each[0]}) + Counter()


def _divided(node: Node, divisor: Node) -> Node:
    """The quotient, term by term."""
    parts = (w * from_factors(factors(m / divisor)) for m, w in _monomials(node).items())
    return from_terms(terms(add_all(parts)))


def _quotient(node: Node, divisor: Node) -> Node:
    shared = from_factors(shared_factors(node))
    rest = _divided(node, shared)
    return ZERO if ZERO in (rest, divisor) else from_factors(factors(shared * rest / divisor))


def _root(pivot: Node, variance: Node) -> Node:
    outside = from_factors({base: power // 2 for base, power in shared_factors(pivot).items()})
    if any(weight.attr < 0 for weight in _monomials(pivot).values()):
        pivot = pivot + NUGGET * variance
    inside = _divided(pivot, outside**2)
    return outside * (inside if inside in (ZERO, ONE) else inside**HALF)
