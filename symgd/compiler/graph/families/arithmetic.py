"""Sums, products, quotients and powers of two numbers. `node.py` simplifies them."""

import math
import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgd.compiler.graph.algebra import factors
from symgd.compiler.graph.build import TRUE, both, call, either, le, ne, when
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import HALF, ONE, TWO, Node, add, div, is_integer, mul, neg, power
from symgd.compiler.graph.operations import (
    ANY_SIGN,
    INTEGER,
    NONNEGATIVE,
    REAL,
    Operation,
    Sign,
    register,
)
from symgd.compiler.graph.special import not_both_zero
from symgd.compiler.graph.walk import topological

_SUM, _PRODUCT, _POWER = 4, 5, 7  # how tightly each binds in text


@dataclass(frozen=True, eq=False, repr=False)
class Infix(Operation):
    """An operation that is written between its operands."""

    mark: str = ""
    strength: int = 0

    def text(self, node: Node, depth: int, context: int) -> str:
        text = self.unbracketed(node, depth)
        return f"({text})" if self.strength < context else text

    def unbracketed(self, node: Node, depth: int) -> str:
        """The operands, with the mark."""
        return self.mark.join(describe(arg, depth - 1, self.strength) for arg in node.args)


class _Addition(Infix):
    def unbracketed(self, node: Node, depth: int) -> str:
        left, right = (describe(arg, depth - 1, _SUM) for arg in node.args)
        left, right = (right, left) if left.startswith("-") else (left, right)
        return f"{left} - {right[1:]}" if right.startswith("-") else f"{left} + {right}"


class _Negation(Infix):
    def unbracketed(self, node: Node, depth: int) -> str:
        return "-" + describe(node.args[0], depth, _PRODUCT)


class _Division(Infix):
    def unbracketed(self, node: Node, depth: int) -> str:
        a, b = node.args
        return f"{describe(a, depth - 1, _PRODUCT)}/{describe(b, depth - 1, _PRODUCT + 1)}"

    def is_finite(self, node: Node) -> bool:
        return all(map(_is_positive_number, factors(node.args[1])))


class _Power(Operation):
    def type_of(self, node: Node) -> str:
        return INTEGER if node.args[1] is TWO and node.args[0].type == INTEGER else REAL

    def partials(self, node: Node, active: Collection[Node]) -> Sequence[Node | None]:
        base, exponent = node.args
        in_exponent = None
        if exponent in active:
            live = either(ne(base, 0), le(exponent, 0))  # 0**b is 0 for all b > 0
            in_exponent = when(both(live, _moves(base, active)), node * call("log", base))
        if is_integer(exponent):
            return exponent * base ** (exponent - 1), None
        slope = HALF / node if exponent is HALF else exponent * base ** (exponent - 1)
        live = TRUE if exponent.op == "const" else not_both_zero(base, exponent)
        return when(both(live, _moves(base, active)), slope), in_exponent

    def sign_of(self, node: Node, signs: Sequence[Sign]) -> Sign:
        """Even powers are not negative, and nor are fractional ones where they exist."""
        exponent = node.args[1]
        odd = exponent.op != "const" or (is_integer(exponent) and exponent.attr % 2)
        return (signs[0][0], 1) if signs[0][0] >= 0 else ANY_SIGN if odd else NONNEGATIVE

    def is_finite(self, node: Node) -> bool:
        base, exponent = node.args
        return (is_integer(exponent) and exponent.attr > 0) or _is_positive_number(base)

    def text(self, node: Node, depth: int, context: int) -> str:
        if node.args[1] is HALF:
            return f"sqrt({describe(node.args[0], depth - 1)})"
        text = "**".join(describe(arg, depth - 1, _POWER + 1) for arg in node.args)
        return f"({text})" if context > _POWER else text


def _moves(base: Node, active: Collection[Node]) -> Node:
    """Where a factor from the data is 0, as in sqrt(D*t) or (c/t)**h, the base is stuck."""
    live = TRUE
    for factor in factors(base) if base in active else ():
        if factor.op == "load" and factor not in active:
            live = both(live, ne(factor, 0))
    return live


def _is_positive_number(node: Node) -> bool:
    while node.op == "pow" and node.args[1].op == "const":
        node = node.args[0]
    return node.op == "named" or (node.op == "const" and node.attr > 0)


def _norm_vanishes(base: Node, exponent: Node) -> str:
    """A root of a sum of squares has a kink where they all vanish."""
    if exponent.op != "const" or not 0 < exponent.attr <= 0.5:
        return ""

    def is_leaf(node: Node) -> bool:
        scaled = node.op == "mul" and node.args[0].op == "const"
        return node.op not in ("add", "sum") and not scaled

    order = topological([base], is_leaf)
    if any(node.op == "add" and node.args[0].op == "const" for node in order):
        return ""
    leaves = (node for node in order if is_leaf(node) and node.op != "const")
    squares = all(n.op == "pow" and n.args[1].op == "const" and n.args[1].attr > 1 for n in leaves)
    return f"{describe(base)} = 0" * squares


def sign_of_sum(a: Sign, b: Sign) -> Sign:
    """Terms of one sign keep it, and strictly if one of them does."""
    lows, highs = (a[0], b[0]), (a[1], b[1])
    return -1 if -1 in lows else max(lows), 1 if 1 in highs else min(highs)


def _sign_of_product(a: Sign, b: Sign) -> Sign:
    ends = [x * y for x in a for y in b]
    return min(ends), max(ends)


def _precise_power(mp: Any, base: Any, exponent: Any) -> Any:
    too_slow = base and abs(exponent * mp.mag(base)) > Operation.precise_limit
    return mp.nan if too_slow else mp.power(base, exponent)


_RATIONAL: Any = {"rational": True, "precise_limit": math.inf}
_RING: Any = {**_RATIONAL, "keeps_integers": True, "finite": True}
register(
    _Addition(
        "add", strength=_SUM, build=add, compute=operator.add, precise=lambda mp, a, b: a + b,
        slopes=lambda a, b: (ONE, ONE), sign=sign_of_sum, additive=True, **_RING,
    ),
    _Negation(
        "neg", strength=_SUM, build=neg, compute=operator.neg, precise=lambda mp, a: -a,
        slopes=lambda a: -ONE, sign=lambda a: (-a[1], -a[0]), exact=True,
        spelling=lambda s, a: s("Mul", -1, a), **_RING,
    ),
    Infix(
        "mul", "*", _PRODUCT, build=mul, compute=operator.mul, sympy="Mul",
        precise=lambda mp, a, b: a * b if a and b else mp.zero,  # 0 log 0
        slopes=lambda a, b: (b, a), sign=_sign_of_product, **_RING,
    ),
    _Division(
        "div", strength=_PRODUCT, build=div, compute=np.divide,
        precise=lambda mp, a, b: a / b if b else a * mp.inf,
        slopes=lambda a, b: (1 / b, -(a / b * (1 / b))), sign=_sign_of_product,
        spelling=lambda s, a, b: s.div(a, b), **_RATIONAL,
    ),
    _Power(
        "pow", build=power, compute=np.power, precise=_precise_power, precise_limit=math.inf,
        underflows=True, place=_norm_vanishes, sympy="Pow",
    ),
)  # fmt: skip
