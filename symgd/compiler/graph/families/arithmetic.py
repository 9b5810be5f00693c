"""Sums, products, quotients and powers of two numbers. `node.py` simplifies them."""

import math
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np

from symgd.compiler.graph.algebra import factors
from symgd.compiler.graph.build import FALSE, TRUE, both, call, either, le, ne, when
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.facts import ANY_SIGN, NONNEGATIVE, Sign, sign_of_product, sign_of_sum
from symgd.compiler.graph.linear import accumulate, times
from symgd.compiler.graph.node import HALF, ONE, TWO, Node, add, div, is_integer, mul, neg, power
from symgd.compiler.graph.operations import INTEGER, REAL, Operation, register
from symgd.compiler.graph.special import not_both_zero
from symgd.compiler.graph.walk import topological

_SUM, _PRODUCT, _POWER = 4, 5, 7  # how tightly each binds in text
_NEAREST = 4  # levels of arithmetic through which a wide range is looked for
_DEEPEST = 8  # levels looked through in a base, which keeps a tower of powers linear


@dataclass(frozen=True, eq=False, repr=False)
class Infix(Operation):
    """An operation that is written between its operands."""

    mark: str = ""
    strength: int = 0
    written: Callable[..., str] | None = None  # of a depth and the operands, if not by the mark

    def text(self, node: Node, depth: int, context: int) -> str:
        parts = (describe(arg, depth - 1, self.strength) for arg in node.args)
        text = self.written(depth, *node.args) if self.written else self.mark.join(parts)
        return f"({text})" if self.strength < context else text


def _written_sum(depth: int, *operands: Node) -> str:
    left, right = (describe(operand, depth - 1, _SUM) for operand in operands)
    left, right = (right, left) if left.startswith("-") else (left, right)
    return f"{left} - {right[1:]}" if right.startswith("-") else f"{left} + {right}"


def _written_quotient(depth: int, a: Node, b: Node) -> str:
    return f"{describe(a, depth - 1, _PRODUCT)}/{describe(b, depth - 1, _PRODUCT + 1)}"


class _Division(Infix):
    def push_forward(self, node: Node, sweep: Any) -> Any:
        """(da - (a/b)*db)/b, where b can be so large or small that 1/b**2 is no float.

        The second derivative of log(u) is then made of the ratios u'/u and u''/u.
        """
        a, b = node.args
        if b not in sweep.active or not _has_wide_range(b):
            return sweep.chain(node)
        above = dict(sweep.tangents.get(a, {}))
        for entry, value in sweep.tangents[b].items():
            accumulate(above, entry, times(-node, value))
        return {entry: times(1 / b, value) for entry, value in above.items()}


def _has_wide_range(node: Node, depth: int = _NEAREST) -> bool:
    """Whether a node is arithmetic on a power or on a function that is not a mere step."""
    operation = node.operation
    if operation.rational or operation.branches:
        return depth > 0 and any(_has_wide_range(arg, depth - 1) for arg in node.args)
    is_plain = operation.cheap or operation.exact or operation.binds or operation.symbol(node)
    return bool(node.args) and not is_plain


class _Power(Operation):
    def type_of(self, node: Node) -> str:
        return INTEGER if node.args[1] is TWO and node.args[0].type == INTEGER else REAL

    def partials(self, node: Node, active: Collection[Node]) -> Sequence[Node | None]:
        base, exponent = node.args
        if is_integer(exponent):
            return exponent * base ** (exponent - 1), None
        free = _is_free(base, active) if base in active else TRUE
        slope = HALF / node if exponent is HALF else exponent * base ** (exponent - 1)
        live = TRUE if exponent.op == "const" else not_both_zero(base, exponent)
        grows = either(ne(base, 0), le(exponent, 0))  # 0**b is 0 for all b > 0
        return when(both(live, free), slope), when(both(grows, free), node * call("log", base))

    def sign_of(self, node: Node, signs: Sequence[Sign]) -> Sign:
        """Even powers are not negative, and nor are fractional ones where they exist."""
        exponent = node.args[1]
        odd = exponent.op != "const" or (is_integer(exponent) and exponent.attr % 2)
        return (signs[0][0], 1) if signs[0][0] >= 0 else ANY_SIGN if odd else NONNEGATIVE

    def text(self, node: Node, depth: int, context: int) -> str:
        if node.args[1] is HALF:
            return f"sqrt({describe(node.args[0], depth - 1)})"
        text = "**".join(describe(arg, depth - 1, _POWER + 1) for arg in node.args)
        return f"({text})" if context > _POWER else text


def _is_free(base: Node, active: Collection[Node]) -> Node:
    """Where the data does not hold a base at 0 or infinity, as t = 0 holds 1 - exp(-k*t) and c/t.

    There the power is constant, although its own slope may be infinite.
    """

    def is_free(node: Node, depth: int) -> Node:
        parts = (part for part in factors(node) if not _is_positive_number(part))
        return reduce(both, (either(moves(part, depth), ne(part, 0)) for part in parts), TRUE)

    @cache
    def moves(node: Node, depth: int) -> Node:
        operation = node.operation
        if node not in active or not depth or operation.binds or operation.symbol(node):
            return TRUE if node in active else FALSE
        moved = reduce(either, (moves(arg, depth - 1) for arg in node.args))
        return both(moved, is_free(node, depth - 1)) if node not in factors(node) else moved

    return is_free(base, _DEEPEST)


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


_RATIONAL: Any = {"rational": True, "precise_limit": math.inf}
_RING: Any = {**_RATIONAL, "keeps_integers": True, "finite": True}
register(
    Infix(
        "add", "+", _SUM, _written_sum, arity=2, build=add, compute=operator.add, additive=True,
        precise=lambda mp, a, b: a + b, slopes=lambda a, b: (ONE, ONE), sign=sign_of_sum, **_RING,
    ),
    Infix(
        "neg", "-", _SUM, lambda depth, a: "-" + describe(a, depth, _PRODUCT), build=neg,
        compute=operator.neg, precise=lambda mp, a: -a, slopes=lambda a: -ONE, exact=True,
        sign=lambda a: (-a[1], -a[0]), spelling=lambda s, a: s("Mul", -1, a), **_RING,
    ),
    Infix(
        "mul", "*", _PRODUCT, arity=2, build=mul, compute=operator.mul, sympy="Mul",
        precise=lambda mp, a, b: a * b if a and b else mp.zero,  # 0 log 0
        slopes=lambda a, b: (b, a), sign=sign_of_product, **_RING,
    ),
    _Division(
        "div", "/", _PRODUCT, _written_quotient, arity=2, build=div, compute=np.divide,
        precise=lambda mp, a, b: a / b if b else a * mp.inf,
        slopes=lambda a, b: (1 / b, -(a / b * (1 / b))), sign=sign_of_product,
        finite=lambda a, b: all(map(_is_positive_number, factors(b))),
        spelling=lambda s, a, b: s.div(a, b), **_RATIONAL,
    ),
    _Power(
        "pow", arity=2, build=power, compute=np.power, precise=lambda mp, a, b: mp.power(a, b),
        sympy="Pow",
        precise_limit=math.inf, underflows=True, place=_norm_vanishes,
        finite=lambda base, k: (is_integer(k) and k.attr > 0) or _is_positive_number(base),
    ),
)  # fmt: skip
