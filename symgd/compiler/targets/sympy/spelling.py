"""SymPy's spelling of each element-wise operation."""

from collections.abc import Callable
from typing import Any

import sympy as sp

from symgd.compiler.graph.operations import OPERATIONS
from symgd.compiler.targets.sympy.forms import unevaluated
from symgd.compiler.targets.sympy.tidy import SHARE

# Reports show these under their own names. Everything else is spelt out even there.
NAMED_IN_REPORTS = ("sigmoid", "softplus", "log1p", "expm1", "hypot", "erfcx", "cbrt")
# SymPy would rewrite these: Abs and re for complex symbols, and erfc(-u) into 2 - erfc(u).
_KEPT_AS_TYPED = (sp.Abs, sp.re, sp.erfc)
_CONDITIONS = {
    "lt": sp.Lt, "le": sp.Le, "eq": sp.Eq, "ne": sp.Ne, "and": sp.And, "or": sp.Or, "not": sp.Not
}  # fmt: skip


class Speller:
    """Builds calls. Unless `evaluate`, SymPy is given no chance to look inside the operands."""

    def __init__(self, evaluate: bool) -> None:
        self.evaluate = evaluate

    def __call__(self, kind: Any, *operands: Any) -> Any:
        operands = tuple(map(sp.S, operands))
        if self.evaluate and kind in (sp.Max, sp.Min) and not all(x.is_Number for x in operands):
            return kind(*operands, evaluate=False)  # comparing expressions is slow
        if self.evaluate and not _is_spoilt_by_sympy(kind, operands):
            return kind(*operands)
        return unevaluated(kind, *operands)

    def add(self, *operands: Any) -> Any:
        """A sum."""
        return self(sp.Add, *operands) if len(operands) != 1 else operands[0]

    def mul(self, *operands: Any) -> Any:
        """A product."""
        return self(sp.Mul, *operands)

    def neg(self, x: Any) -> Any:
        """-x."""
        return self.mul(-1, x)

    def div(self, a: Any, b: Any) -> Any:
        """a / b."""
        return self.mul(a, self(sp.Pow, b, -1))

    def exp(self, x: Any) -> Any:
        """exp(x)."""
        return self(sp.exp, x)

    def log(self, x: Any) -> Any:
        """log(x)."""
        return self(sp.log, x)

    def square(self, x: Any) -> Any:
        """x**2."""
        return self(sp.Pow, x, 2)

    def branch(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        """A Piecewise, as one list of cases. A NaN at the end is what SymPy gives by default."""
        pair = sp.functions.elementary.piecewise.ExprCondPair
        rest = if_false.args if isinstance(if_false, sp.Piecewise) else [(if_false, sp.true)]
        cases = [(if_true, condition), *(case for case in rest if case[0] is not sp.nan)]
        return self(sp.Piecewise, *(self(pair, *case) for case in cases))

    def operation(self, op: str, *operands: Any) -> Any:
        """An operation of the graph, or None if only its `formula` says what it is."""
        if op in _SPELT_OUT:
            return _SPELT_OUT[op](self, *operands)
        if op in _CONDITIONS:
            return self(_CONDITIONS[op], *operands)
        name = OPERATIONS[op].sympy
        return self(getattr(sp, name), *operands) if name else None


def _is_spoilt_by_sympy(kind: Any, operands: tuple[Any, ...]) -> bool:
    """Whether SymPy's rewriting on construction would do harm."""
    if kind in _KEPT_AS_TYPED:
        return True
    constant = operands[0].as_coeff_Add()[0] if kind is sp.exp else sp.S.Zero
    if constant.is_Float and abs(constant) > 30:  # exp(950.0 - t) would be 3.8e412*exp(-t)
        return True
    # Functions tidy the signs of sums in their operand, and mistake sums of matrices for those.
    is_call = issubclass(kind, sp.Function) and kind is not sp.Piecewise
    return is_call and any(operand.has(sp.MatAdd) for operand in operands)


def _hazard(s: Speller, x: Any) -> Any:
    return s.div(s.mul(2 / sp.sqrt(sp.pi), s.exp(s.neg(s.square(x)))), s(sp.erfc, x))


def _erfcx(s: Speller, x: Any) -> Any:
    return s.mul(s.exp(s.square(x)), s(sp.erfc, x))


def _erfcx_derivative(s: Speller, order: Any, x: Any) -> Any:
    previous = _erfcx(s, x)
    current = s.add(s.mul(2, x, previous), -2 / sp.sqrt(sp.pi))
    for k in range(1, int(order)):
        previous, current = current, s.add(s.mul(2, x, current), s.mul(2 * k, previous))
    return current


def _sinc_derivative(s: Speller, order: Any, x: Any) -> Any:
    result = s(sp.sinc, x)
    for k in range(1, int(order) + 1):
        wave = s.mul((-1) ** (k // 2), s(sp.cos if k % 2 else sp.sin, x))
        result = s.div(s.add(wave, s.mul(-k, result)), x)
    return result


_SPELT_OUT: dict[str, Callable[..., Any]] = {
    "mul": Speller.mul,
    "div": Speller.div,
    "neg": Speller.neg,
    "pow": lambda s, base, exponent: s(sp.Pow, base, exponent),
    "select": Speller.branch,
    "when": lambda s, condition, value: s.branch(condition, value, sp.S.Zero),
    SHARE: lambda s, a, b: s(sp.Heaviside, s.add(a, s.neg(b)), sp.S.Half),
    "expm1": lambda s, x: s.add(s.exp(x), -1),
    "log1p": lambda s, x: s.log(s.add(1, x)),
    "cbrt": lambda s, x: s.mul(s(sp.sign, x), s(sp.Pow, s(sp.Abs, x), sp.Rational(1, 3))),
    "hypot": lambda s, a, b: s(sp.Pow, s.add(s.square(a), s.square(b)), sp.S.Half),
    "softplus": lambda s, x: s.log(s.add(1, s.exp(x))),
    "sigmoid": lambda s, x: s(sp.Pow, s.add(1, s.exp(s.neg(x))), -1),
    "log1mexp": lambda s, x: s.log(s.add(1, s.neg(s.exp(x)))),
    "logcosh": lambda s, x: s.log(s(sp.cosh, x)),
    "sech_squared": lambda s, x: s(sp.Pow, s(sp.cosh, x), -2),
    "log_abs": lambda s, x: s.log(s(sp.Abs, x)),
    "log1p_abs": lambda s, x: s.log(s(sp.Abs, s.add(1, x))),
    "sinc_derivative": _sinc_derivative,
    "erfcx": _erfcx,
    "erfcx_derivative": _erfcx_derivative,
    "log_erfc": lambda s, x: s.log(s(sp.erfc, x)),
    "erfc_hazard": _hazard,
    "erfc_hazard_excess": lambda s, x: s.add(_hazard(s, x), s.mul(-2, x)),
    # Ours is log|gamma|, which is the real part of SymPy's.
    "loggamma": lambda s, x: s(sp.re, s(sp.loggamma, x)),
    "gammainc": lambda s, a, x: s.div(s(sp.lowergamma, a, x), s(sp.gamma, a)),
    "gammaincc": lambda s, a, x: s.div(s(sp.uppergamma, a, x), s(sp.gamma, a)),
    "lambertw": lambda s, x, k: s(sp.LambertW, x, k) if k else s(sp.LambertW, x),
}
