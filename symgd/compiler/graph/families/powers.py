"""A product of powers and an exponential as one operation, whose factors cannot overflow apart."""

import math
from collections.abc import Collection, Sequence

from symgd.compiler.graph.build import (
    add_all,
    call,
    eq,
    mul_all,
    select,
    when,
)
from symgd.compiler.graph.facts import ANY_SIGN, Sign
from symgd.compiler.graph.families.functions import Function
from symgd.compiler.graph.linear import unguarded
from symgd.compiler.graph.node import ONE, ZERO, Node, make
from symgd.compiler.graph.operations import register
from symgd.compiler.graph.special import on_each_side, sign_of_power, unsigned


def pairs(operands: Sequence[Node]) -> list[tuple[Node, Node]]:
    """Operands b1, k1, b2, k2, ... as (base, power)."""
    return list(zip(operands[::2], operands[1::2], strict=True))


def log_of_size(u: Node, *operands: Node) -> Node:
    """The logarithm of a monomial's absolute value, where 0**0 is 1."""
    return u + add_all(_log_of_power(base, k) for base, k in pairs(operands))


def _log_abs(base: Node) -> Node:
    base = unsigned(base)
    is_one_plus = base.op == "add" and base.args[0] is ONE
    return call("log1p_abs", base.args[1]) if is_one_plus else call("log_abs", base)


def _log_of_power(base: Node, k: Node) -> Node:
    size = _log_abs(base)

    def times(k: Node) -> Node:
        if k.op == "neg":  # so that a ratio and its reciprocal share their products
            return -times(-k)
        return k * size if k.op == "const" else call("times_or_zero", k, size)

    return on_each_side(k, times)


def _build(u: Node, *operands: Node) -> Node:
    kept = [part for pair in pairs(operands) if pair[1] is not ZERO for part in pair]
    return make("monomial", (u, *kept)) if kept else call("exp", u)


def _formula(u: Node, *operands: Node) -> Node:
    sign = mul_all(sign_of_power(base, k) for base, k in pairs(operands))
    return sign * call("exp", log_of_size(u, *operands))


def _textbook(u: Node, *operands: Node) -> Node:
    return call("exp", u) * mul_all(base**k for base, k in pairs(operands))


class _Monomial(Function):
    """exp(u) * b1**k1 * b2**k2 * ..., of the operands u, b1, k1, b2, k2, ...

    Its slope in a base lowers that power by one, as a power's does. So it is right at and near a
    base of 0, where the slope of exp(k*log(b)) is 0 times infinity.
    """

    def partials(self, node: Node, active: Collection[Node]) -> Sequence[Node | None]:
        slopes = [node]
        for place, (base, k) in enumerate(pairs(node.args[1:]), 1):
            lowered = list(node.args)
            lowered[2 * place] = on_each_side(k, lambda side: side if side is ZERO else side - 1)
            slopes += [when(_moves(base, k, active), k * _build(*lowered)), node * _rate(base)]
        return slopes

    def sign_of(self, node: Node, signs: Sequence[Sign]) -> Sign:
        least = min(sign[0] for sign in signs[1::2])
        return ANY_SIGN if least < 0 else (least, 1)


def _moves(base: Node, k: Node, active: Collection[Node]) -> Node:
    """Where the slope in a base applies: where that of a plain power does."""
    power = make("pow", (base, unsigned(k)))
    return unguarded(power.operation.partials(power, active)[0] or ZERO)[0]


def _rate(base: Node) -> Node:
    """log(base), but 0 where a base of 0 or infinity leaves its power nothing to change."""
    size = _log_abs(base)
    return select(eq(call("abs", size), math.inf), 0, size) + call("domain", base)


register(
    _Monomial(
        "monomial", arity=3, build=_build, formula=_formula, textbook=_textbook, inlined=True,
        underflows=True,
    )
)  # fmt: skip
