"""Sums and products with their brackets removed, at a bounded cost for each node.

Rules look at every node, so a view of a whole long chain would make the pass quadratic. A node too
large to view stands for itself. Coefficients are exact, so that 0.3/0.3 is 1.
"""

import functools
import math
from collections.abc import Callable, Mapping
from fractions import Fraction

from symgd.compiler.graph.algebra import from_factors
from symgd.compiler.graph.build import add_all, call
from symgd.compiler.graph.node import ONE, ZERO, Node, as_float, const, is_integer

MOST_STEPS = 48
MOST_POWER = 64
Terms = Mapping[Node, Fraction]
Factors = Mapping[Node, int]


def exact(node: Node) -> Fraction | None:
    """The value of a finite constant."""
    finite = node.op == "const" and (isinstance(node.attr, Fraction) or math.isfinite(node.attr))
    return Fraction(node.attr) if finite else None


def number(value: Fraction) -> Node:
    """A constant: a float again if it came from floats."""
    rounded = as_float(value)
    long = max(abs(value.numerator), value.denominator) > 2**32
    return const(rounded if long and 1e-300 < abs(rounded) < math.inf else value)


def log_of(value: Fraction) -> Node:
    """The logarithm of a positive constant, even of one beyond the range of floats."""
    if Fraction(1, 2) < value < 2:
        return const(math.log1p(value - 1))
    if 1e-300 < value < 1e300:
        return const(math.log(value))
    import mpmath

    with mpmath.workprec(100):
        return const(float(mpmath.log(mpmath.mpf(value.numerator) / value.denominator)))


def _flatten(root: Node, parts: Callable[[Node], list[tuple[Node, Fraction | int]]]) -> dict:
    found: dict[Node, Fraction | int] = {}
    stack: list[tuple[Node, Fraction | int]] = [(root, 1)]
    for _ in range(MOST_STEPS):
        node, weight = stack.pop()
        inner = parts(node)
        stack.extend((part, weight * share) for part, share in inner)
        if not inner:
            found[node] = found.get(node, 0) + weight
        if not stack:
            return found
    return {root: 1}


def _summands(node: Node) -> list[tuple[Node, Fraction | int]]:
    if node.op == "add":
        return [(arg, 1) for arg in node.args]
    if node.op == "neg":
        return [(node.args[0], -1)]
    if node.op == "mul" and (scale := exact(node.args[0])):
        return [(node.args[1], scale)]
    if node.op == "div" and (scale := exact(node.args[1])):
        return [(node.args[0], 1 / scale)]
    return []


@functools.lru_cache(maxsize=64)
def summands(node: Node) -> Terms:
    """The node as {term: coefficient}. `ONE` holds the constant part."""
    found: dict[Node, Fraction] = {}
    for term, weight in _flatten(node, _summands).items():
        value = exact(term)
        key, share = (term, Fraction(weight)) if value is None else (ONE, weight * value)
        found[key] = found.get(key, 0) + share
    return {term: weight for term, weight in found.items() if weight}


def _multiplicands(node: Node) -> list[tuple[Node, Fraction | int]]:
    if node.op == "mul":
        return [(arg, 1) for arg in node.args]
    if node.op == "div" and node.args[1] is not ZERO:
        return [(node.args[0], 1), (node.args[1], -1)]
    if node.op == "neg":
        return [(node.args[0], 1), (-ONE, 1)]
    if node.op == "pow" and is_integer(node.args[1]) and abs(node.args[1].attr) <= MOST_POWER:
        return [(node.args[0], int(node.args[1].attr))]
    return []


@functools.lru_cache(maxsize=64)
def multiplicands(node: Node) -> tuple[Fraction, Factors]:
    """The node as a coefficient and {factor: whole power}."""
    coefficient, powers = Fraction(1), {}
    for factor, count in _flatten(node, _multiplicands).items():
        value = exact(factor)
        if value and abs(count) <= MOST_POWER:
            coefficient *= value**count
        elif count:
            powers[factor] = count
    return coefficient, powers


def total(terms: Terms) -> Node:
    """The inverse of `summands`, in an order that depends on the terms alone."""
    order = sorted(terms, key=lambda term: (term is ONE, term.digest))
    return add_all(number(terms[term]) * term for term in order)


def product(coefficient: Fraction, powers: Factors, *more: tuple[Node, int]) -> Node:
    """The inverse of `multiplicands`, times more factors. Adding (f, -powers[f]) removes f."""
    merged = dict(powers)
    for factor, count in more:
        scale, inner = (Fraction(1), {factor: 1}) if factor in powers else multiplicands(factor)
        coefficient *= scale**count
        for part, times in inner.items():
            merged[part] = merged.get(part, 0) + times * count
    return number(coefficient) * from_factors(merged)


def without(terms: Terms, *removed: Node) -> dict[Node, Fraction]:
    """The other terms."""
    return {term: weight for term, weight in terms.items() if term not in removed}


def with_op(powers: Factors, *ops: str) -> list[Node]:
    """The factors that are one of these operations, in an order that depends on them alone."""
    return sorted((factor for factor in powers if factor.op in ops), key=lambda f: f.digest)


def ratio(a: Node, b: Node) -> Fraction | None:
    """a/b if that is a constant, however signs and constants were spread over sums."""
    first, second = summands(a), summands(b)
    if first.keys() == second.keys():
        found = {first[term] / second[term] for term in first}
        return found.pop() if len(found) == 1 else None
    (scale_a, powers_a), (scale_b, powers_b) = multiplicands(a), multiplicands(b)
    return scale_a / scale_b if powers_a == powers_b else None


def oriented(node: Node) -> Node:
    """-a - b as -(a + b), which undoes SymPy's spreading of a sign over a score."""
    terms = summands(node)
    if node.op != "add" or len(terms) < 2 or any(weight > 0 for weight in terms.values()):
        return node
    return -_negated(node)


def _negated(node: Node) -> Node:
    """Recursion is safe here: the sum fitted in a view."""
    return add_all(map(_negated, node.args)) if node.op == "add" else -node


def exponential(node: Node) -> tuple[Node, Node] | None:
    """The node as (d, u) for d*exp(u)."""
    coefficient, powers = multiplicands(node)
    found = [(factor, u) for factor in powers if (u := exponent_of(factor))]
    if len(found) != 1 or powers[found[0][0]] != 1:
        return None
    factor, u = found[0]
    return product(coefficient, powers, (factor, -1)), u


def exponent_of(node: Node) -> Node | None:
    """u, if the node is exp(u), or a power of a constant, such as 10**v, that equals it."""
    if node.op == "pow" and node.args[1].op != "const" and (exact(node.args[0]) or 0) > 0:
        return log_of(Fraction(node.args[0].attr)) * oriented(node.args[1])
    return oriented(node.args[0]) if node.op == "exp" else None


def exp(node: Node) -> Node:
    """e to a power."""
    return call("exp", node)
