"""The functions that keep digits, which the stabilising pass rewrites into, and their parts."""

import math
from typing import Any

from symgd.compiler.graph import differences, quadrature, special, tails
from symgd.compiler.graph.build import call, le, lt, negate, select, when
from symgd.compiler.graph.facts import ANY_SIGN, EVEN, FALLING, NONNEGATIVE, POSITIVE, RISING
from symgd.compiler.graph.families.functions import Function, bell, next_order
from symgd.compiler.graph.node import HALF, ONE, ZERO, Node, make
from symgd.compiler.graph.operations import INTEGER, Operation, register


def _made(name: str, slopes: Any, formula: Any = None, **columns: Any) -> Function:
    """A function that is its formula: by default, that of its name in `special`."""
    formula = formula or getattr(special, name)
    arity = formula.__code__.co_argcount
    return Function(name, arity=arity, formula=formula, slopes=slopes, **columns)


def _erfcx(x: Node) -> Node:
    return call("exp", x**2) * call("erfc", x)


def _log1p_remainder(order: Node, x: Node) -> Node:
    """Leibniz's rule, on x**2 times the function."""
    previous, current = ZERO, (call("log1p", x) - x) / x**2
    for k in range(1, int(order.attr) + 1):
        whole = -x / (1 + x) if k == 1 else -math.factorial(k - 1) * (-1 - x) ** -k
        lower = 2 * k * x * current + k * (k - 1) * previous
        previous, current = current, (whole - lower) / x**2
    return current


def _precise_log1p_remainder(mp: Any, k: Any, x: Any) -> Any:
    return (-1) ** int(k + 1) * mp.factorial(k) / (k + 2) * mp.hyp2f1(k + 1, k + 2, k + 3, -x)


def _spell_sinc(s: Any, order: Any, x: Any) -> Any:
    result = s("sinc", x)
    for k in range(1, int(order) + 1):
        wave = s("Mul", (-1) ** (k // 2), s("cos" if k % 2 else "sin", x))
        result = s.div(s("Add", wave, s("Mul", -k, result)), x)
    return result


def _hazard_slope(x: Node) -> Node:
    return call("erfc_hazard", x) * call("erfc_hazard_excess", x)


def _lambertw_of_log(t: Node) -> Node:
    size = call("exp", t)
    return select(lt(0, t), call("lambertw", size, 0), call("lambertw", -size, -1))


def _gamma_moment_slopes(in_shape: Node, in_x: Node, *rest: Node) -> tuple[Node | None, ...]:
    orders = (in_shape + 1, in_x), (in_shape, in_x + 1)
    return None, None, None, *(call("gamma_moment", *pair, *rest) for pair in orders)


def _gamma_tail_slopes(order: Node, a: Node, x: Node) -> tuple[Node | None, ...]:
    density = call("log", x) ** order * call("exp", (a - 1) * call("log", x) - x)
    return None, call("gamma_tail", order + 1, a, x), when(lt(x, math.inf), -density)


def _polynomial(x: Node, *coefficients: Node) -> Node:
    """With constant coefficients, the first of which is the value at 0."""
    if len(coefficients) < 3:
        return special.polynomial(x, coefficients)
    return make("polynomial", (x, *coefficients))


def _polynomial_slope(x: Node, *coefficients: Node) -> Node:
    return _polynomial(x, *[power * c for power, c in enumerate(coefficients)][1:])


_SOFT: Any = {"sign": POSITIVE, "finite": True, "underflows": True}
# fmt: off
register(
    # Exponentials and logarithms.
    _made("softplus", lambda x: call("sigmoid", x), called=("softplus",), reported=True,
          definition=lambda x: call("log1p", call("exp", x)), curvature=(1, RISING),
          difference=differences.softplus, **_SOFT),
    _made("sigmoid", lambda x: call("sigmoid", x) * call("sigmoid", -x), reported=True,
          called=("sigmoid", "expit"), definition=lambda x: 1 / (1 + call("exp", -x)),
          difference=differences.sigmoid, **_SOFT),
    _made("logaddexp", special.logaddexp_slopes, called=("logaddexp",), curvature=(1, RISING),
          textbook=lambda a, b: call("log", call("exp", a) + call("exp", b)), finite=True),
    _made("log1mexp", lambda x: -call("inverse_expm1", -x), curvature=(-1, FALLING),
          definition=lambda x: call("log", 1 - call("exp", x))),
    _made("inverse_expm1", lambda x: call("inverse_expm1", x) * call("inverse_expm1", -x),
          lambda x: 1 / call("expm1", x), textbook=lambda x: 1 / call("expm1", x)),
    _made("log1mexp_exp", special.log1mexp_exp_slope),
    _made("pow1pm1", special.pow1pm1_slopes),
    _made("log_softplus", special.log_softplus_slope,
          textbook=lambda x: call("log", call("softplus", x))),
    _made("logistic", special.logistic_slopes,
          textbook=lambda c, d, u: 1 / (c + d * call("exp", u)),
          sign=lambda c, d, u: POSITIVE if min(c[0], d[0]) >= 0 else ANY_SIGN),
    _made("logistic_share", special.logistic_share_slopes,
          lambda d, u: call("times_or_zero", d, call("logistic", d, 1, -u)),
          textbook=lambda d, u: d / (d + call("exp", -u))),
    _made("scaled_exp", lambda d, u: (call("exp", u), call("scaled_exp", d, u)),
          textbook=lambda d, u: d * call("exp", u)),
    _made("log1p_scaled_exp",
          lambda d, u: (call("logistic", d, 1, -u), call("logistic_share", d, u)),
          textbook=lambda d, u: call("log1p_abs", d * call("exp", u))),
    _made("log_abs", lambda x: 1 / x, lambda x: call("log", call("abs", x))),
    _made("log1p_abs", lambda x: 1 / (1 + x), lambda x: call("log1p", select(lt(x, -1), -2 - x, x)),
          definition=lambda x: call("log_abs", 1 + x)),
    _made("log1p_remainder", next_order("log1p_remainder"), differences.log1p_remainder,
          definition=_log1p_remainder, precise=_precise_log1p_remainder),
    _made("sqrt1pm1", lambda x: HALF / (1 + x) ** HALF, textbook=lambda x: (1 + x) ** HALF - 1,
          sign=lambda x: x),
    _made("times_or_zero", lambda a, b: (b, when(negate(special.zero_times_infinity(a, b)), a)),
          lambda a, b: select(special.zero_times_infinity(a, b), 0, a * b),
          textbook=lambda a, b: a * b),
    _made("xlogy", lambda x, y: (call("log", y), when(special.not_both_zero(x, y), x / y)),
          called=("xlogy",), textbook=lambda x, y: x * call("log", y)),
    _made("logcosh", lambda x: call("tanh", x), definition=lambda x: call("log", call("cosh", x)),
          sign=NONNEGATIVE, finite=True, curvature=(1, EVEN)),
    _made("sech_squared", lambda x: -2 * call("tanh", x) * call("sech_squared", x),
          definition=lambda x: call("cosh", x) ** -2, **_SOFT),
    _made("sinc_derivative", next_order("sinc_derivative"), spelling=_spell_sinc,
          precise=lambda mp, order, x: mp.diff(mp.sinc, x, int(order)) if order else mp.sinc(x)),
    # The tails of the error function.
    _made("erfcx", lambda x: call("erfcx_derivative", 1, x), called=("erfcx",), definition=_erfcx,
          numpy="special.erfcx", sign=POSITIVE, reported=True),
    _made("erfcx_derivative", next_order("erfcx_derivative"),
          definition=lambda order, x: special.erfcx_recurrence(order, x, _erfcx(x), bell(ZERO))),
    _made("log_erfc", lambda x: -call("erfc_hazard", x), finite=True, curvature=(-1, FALLING),
          definition=lambda x: call("log", call("erfc", x))),
    _made("log_half_erfc", lambda x: -call("erfc_hazard", x),
          textbook=lambda x: call("log_erfc", x) - call("log", 2)),
    _made("log_erfcx", lambda x: -call("erfc_hazard_excess", x),
          textbook=lambda x: call("log_erfc", x) + x**2),
    _made("erfc_hazard", _hazard_slope, definition=lambda x: bell(x) / call("erfc", x),
          sign=POSITIVE, finite=True),
    _made("erfc_hazard_excess", lambda x: _hazard_slope(x) - 2, sign=POSITIVE,
          definition=lambda x: call("erfc_hazard", x) - 2 * x),
    # The tails of other special functions.
    _made("lambertw_of_log", lambda t: 1 / (1 + 1 / call("lambertw_of_log", t)),
          tails.lambertw_of_log, definition=_lambertw_of_log),
    _made("gamma_moment", _gamma_moment_slopes, quadrature.gamma_moment, inlined=True,
          spelling=quadrature.spell_gamma_moment),
    _made("gamma_tail", _gamma_tail_slopes, quadrature.gamma_tail, inlined=True,
          spelling=quadrature.spell_gamma_tail),
    # A truncated series. Its slope is another, which costs less than that of Horner's rule.
    Operation("polynomial", build=_polynomial, slopes=_polynomial_slope, finite=True,
              formula=lambda x, *coefficients: special.polynomial(x, coefficients)),
    # Marks for later stages: 0 inside a domain, a shift that cancels out, and an index that is kept
    # inside its array even where its branch is not taken.
    _made("domain", lambda x: ZERO, lambda x: select(le(0, x), 0, math.nan), cheap=True,
          textbook=lambda x: ZERO),
    _made("frozen", None, lambda x: x, textbook=lambda x: ZERO, inert=True, exact=True, cheap=True,
          transparent=True),
    # A value that the data holds constant where a condition is met.
    Operation("held", arity=2, formula=lambda x, still: x, textbook=lambda x, still: x,
              slopes=lambda x, still: (when(negate(still), ONE), None), exact=True, cheap=True,
              transparent=True, finite=True),
    _made("clip", None, lambda index, length: call("max", call("min", index, length - 1), 0),
          precise=lambda mp, index, length: max(min(index, length - 1), mp.zero), type=INTEGER,
          textbook=lambda index, length: index, exact=True, cheap=True, transparent=True),
    # Parts of the formulas above. They appear after differentiation only.
    _made("seldom", None, select, exact=True),
    _made("erfcx_positive", None, numpy="special.erfcx"),
    Function("fmod", arity=2, numpy="fmod", libm="fmod"),
    Function("log1p_unit", numpy="log1p", libm="log1p"),  # for 0 <= x <= 1
)
