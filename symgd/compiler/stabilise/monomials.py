"""A product as a weight times powers and one exponential, and a sum by its dominant term.

Unlike a `Scaled`, this keeps each power's base, so a base of 0 keeps its derivatives. Powers of one
base are merged before any is computed, which leaves nothing to overflow or to cancel.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import reduce

from symgd.compiler.graph.build import (
    add_all,
    both,
    call,
    eq,
    frozen,
    is_frozen,
    le,
    lt,
    mul_all,
    reduction,
    select,
)
from symgd.compiler.graph.families.powers import log_of_size
from symgd.compiler.graph.node import ONE, ZERO, Node, const, is_integer
from symgd.compiler.graph.special import on_each_side, sign_of_power
from symgd.compiler.stabilise.constants import exact, log_of, number
from symgd.compiler.stabilise.exponentials import LARGE
from symgd.compiler.stabilise.log_space import shift_of
from symgd.compiler.stabilise.scaled import is_small
from symgd.compiler.stabilise.signs import is_nonnegative
from symgd.compiler.stabilise.views import Product, multiplicands, summands, total

_MOST_SWITCHES = 6  # nested in one exponent, through which like terms are still cancelled


@dataclass(frozen=True)
class Monomial:
    """weight * exp(exponent) * b**k for each base b and its power k."""

    weight: Node = ONE
    exponent: Node = ZERO
    powers: Mapping[Node, Node] = field(default_factory=dict)

    def __mul__(self, other: "Monomial") -> "Monomial":
        powers = dict(self.powers)
        for base, k in other.powers.items():
            powers[base] = _plus(powers.get(base, ZERO), k)
        powers = {base: k for base, k in powers.items() if k is not ZERO}
        return Monomial(self.weight * other.weight, _plus(self.exponent, other.exponent), powers)

    def __pow__(self, k: Node) -> "Monomial":
        if k is ONE:
            return self
        if is_small(k) and is_integer(k):
            return replace(self._stretched(k), weight=self.weight**k)
        # The signs are raised together, as two negative factors have a root between them.
        sign = mul_all(sign_of_power(*pair) for pair in self._pairs())
        positive = replace(self, powers={_size(b): each for b, each in self.powers.items()})
        result, weight = positive._stretched(k), _times_sign(self.weight, sign)
        result = replace(result, weight=sign * sign)  # 1, or NaN where a power has no value
        if is_small(k):
            return result * Monomial(weight**k)
        if (value := exact(weight)) and value > 0:
            return result * Monomial(ONE, k * log_of(value))
        return result * Monomial(powers={weight: k})

    def _stretched(self, k: Node) -> "Monomial":
        def stretch(node: Node) -> Node:
            return on_each_side(node, lambda side: _product(side, k))

        powers = {base: stretch(each) for base, each in self.powers.items()}
        return Monomial(ONE, stretch(self.exponent), powers)

    def _pairs(self) -> list[tuple[Node, Node]]:
        return sorted(self.powers.items(), key=lambda pair: pair[0].digest)

    def _operands(self) -> list[Node]:
        return [self.exponent, *(part for pair in self._pairs() for part in pair)]

    def absorbing(self, is_chosen: Callable[[Node], bool]) -> "Monomial":
        """The same value, with some factors of the weight as bases."""
        coefficient, factors = multiplicands(self.weight)
        chosen = {factor: const(count) for factor, count in factors.items() if is_chosen(factor)}
        rest = {factor: count for factor, count in factors.items() if factor not in chosen}
        size = Fraction(1) if 1 / LARGE < abs(coefficient) < LARGE else abs(coefficient)
        moved = Monomial(Product(coefficient / size, rest).times(), log_of(size), chosen)
        return replace(self, weight=ONE) * moved

    def log_size(self) -> Node:
        """The logarithm of the absolute value, leaving out a weight that is not constant."""
        return log_of_size(*self._operands()) + log_of(abs(exact(self.weight) or Fraction(1)))

    def value(self) -> Node:
        """The value itself, with one exponential."""
        merged = self.absorbing(self.powers.__contains__)
        return merged.weight * call("monomial", *merged._operands())


def _size(base: Node) -> Node:
    """Not `abs`, whose slope at 0 is 0."""
    return base if is_nonnegative(base) else select(frozen(lt(base, 0)), -base, base)


def _times_sign(weight: Node, sign: Node) -> Node:
    """A branch, through which a logarithm still sees a weight of 1 + u."""
    return weight if sign is ONE else select(frozen(lt(sign, 0)), -weight, weight)


def _product(a: Node, b: Node) -> Node:
    """a*b, in which p*(1/p) is 1."""
    if ZERO in (a, b) or "const" in (a.op, b.op):
        return total(summands(a * b))
    return multiplicands(a).times((b, 1))


def _is_switch(node: Node) -> bool:
    return node.op == "select" and is_frozen(node.args[0])


def _plus(a: Node, b: Node, depth: int = _MOST_SWITCHES) -> Node:
    """a + b, with like terms cancelled on each side of their switches, before rounding can."""
    switch = next(filter(_is_switch, (a, b)), None)
    if ZERO in (a, b) or not depth:
        return a + b
    if switch is None:
        return total(summands(a + b))
    condition = switch.args[0]
    sides = (_plus(_on(a, condition, k), _on(b, condition, k), depth - 1) for k in (1, 2))
    return select(condition, *sides)


def _on(node: Node, condition: Node, side: int) -> Node:
    return node.args[side] if node.op == "select" and node.args[0] is condition else node


def _choose(condition: Node, a: Monomial, b: Monomial) -> Monomial:
    """A branch, without the weights."""
    powers = {
        base: select(condition, a.powers.get(base, ZERO), b.powers.get(base, ZERO))
        for base in {**a.powers, **b.powers}
    }
    return Monomial(ONE, select(condition, a.exponent, b.exponent), powers)


def sharing_ratio(whole: Monomial) -> Node | None:
    """A monomial that is 1 on one side of its switch, by the ratio that `of_two` computes."""
    parts = [whole.exponent, *whole.powers.values()]
    condition = next((part.args[0] for part in parts if _is_switch(part)), None)
    if condition is None:
        return None
    first, second = (
        Monomial(ONE, _on(whole.exponent, condition, side))
        * Monomial(powers={base: _on(k, condition, side) for base, k in whole.powers.items()})
        for side in (1, 2)
    )
    if first == Monomial():
        return select(condition, ONE, _choose(condition, second**-ONE, second).value())
    if second == Monomial():
        return select(condition, _choose(condition, first, first**-ONE).value(), ONE)
    return None


def of_two(a: Monomial, b: Monomial, may_vanish: bool) -> Monomial:
    """A sum as its larger term times 1 + the ratio of the other.

    The larger term's share is then exactly 1, so the slopes do not cancel where it saturates.
    """
    ratio = replace(b, weight=ONE) * replace(a, weight=ONE) ** -ONE
    first, second = exact(a.weight), exact(b.weight)
    odds = number(second / first) if first and second else ONE
    is_first = frozen(le(replace(ratio, weight=odds).log_size(), 0))
    small = _choose(is_first, ratio, ratio**-ONE).value()
    if may_vanish and a.powers and b.powers:  # two zeros have no ratio
        tied = both(eq(a.log_size(), b.log_size()), eq(call("abs", a.log_size()), math.inf))
        small = select(frozen(tied), 0, small)
    lead = select(is_first, a.weight, b.weight)
    if first and second:
        weight = lead * (1 + select(is_first, odds, 1 / odds) * small)
    else:
        weight = lead + select(is_first, b.weight, a.weight) * small
    return replace(_choose(is_first, a, b), weight=weight)


def of_many(parts: list[Monomial], index: Node | None = None) -> Monomial:
    """A sum, also over an axis, with the size of its largest term taken out."""
    largest = reduce(lambda a, b: call("max", a, b), (part.log_size() for part in parts))
    shift = shift_of(reduction("maximum", largest, index) if index else largest)
    weight = add_all(
        part.weight * call("monomial", part.exponent - shift, *part._operands()[1:])
        for part in parts
    )
    return Monomial(reduction("sum", weight, index) if index else weight, shift)
