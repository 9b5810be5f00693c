"""The one table of element-wise functions. Adding a function is one entry and one test.

Arithmetic, conditions, branches, reductions and matrix functions are structure, not entries.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from symgd.compiler.graph import special
from symgd.compiler.graph.build import PI, call, eq, le, lt, ne, negate, select, when
from symgd.compiler.graph.node import HALF, ONE, ZERO, Node

Slopes = Callable[..., Node | Sequence[Node | None]]


@dataclass(frozen=True)
class Operation:
    """All that symgd knows of one function.

    Attributes
    ----------
    sympy : SymPy's name for it. Its `fdiff` is the derivative rule unless `slopes` is given.
    numpy : its name in NumPy, or "special.<name>" in SciPy.
    libm : its name in C99's math.h.
    formula : its definition in simpler operations, used where a target has no name for it.
    slopes : its partial derivatives, where SymPy has none or an unsafe one; None marks an operand
        that must not depend on the parameters.
    sign : "positive" or "nonnegative", where that holds for all operands in its domain.
    switch : for a function with a kink or a jump, an expression that changes sign there.
    """

    sympy: str = ""
    numpy: str = ""
    libm: str = ""
    formula: Callable[..., Node] | None = None
    slopes: Slopes | None = None
    sign: str = ""
    switch: Callable[..., Node] | None = None
    arity: int = 1


def _standard(
    name: str, numpy: str = "", slopes: Slopes | None = None, sign: str = ""
) -> Operation:
    """A function that SymPy and C call by the same name."""
    return Operation(name, numpy or name, name, slopes=slopes, sign=sign)


def _bessel(name: str, scipy: str) -> Operation:
    return Operation(name, f"special.{scipy}", arity=2)


def _share(larger: Node, smaller: Node) -> Node:
    """The slope of max in one operand. At a tie each operand gets half."""
    return when(le(smaller, larger), select(eq(smaller, larger), HALF, ONE))


def _hypot_slopes(a: Node, b: Node) -> tuple[Node, Node]:
    length = call("hypot", a, b)
    return when(ne(length, 0), a / length), when(ne(length, 0), b / length)


def _atan2_slopes(y: Node, x: Node) -> tuple[Node, Node]:
    length = call("hypot", x, y)
    return x / length / length, -y / length / length


def _xlogy_slopes(x: Node, y: Node) -> tuple[Node, Node]:
    return call("log", y), when(special.not_both_zero(x, y), x / y)


def _times_or_zero_slopes(a: Node, b: Node) -> tuple[Node, Node]:
    return b, when(negate(special.zero_times_infinity(a, b)), a)


def _next_order(name: str) -> Slopes:
    return lambda order, x: (None, call(name, order + 1, x))


def _gamma_integrand(shape: Node, x: Node) -> Node:
    return call("exp", call("xlogy", shape - 1, x) - x)


def _bell(x: Node) -> Node:
    return 2 / PI**HALF * call("exp", -(x**2))


def _flat(x: Node) -> Node:
    return ZERO


def _at_integers(x: Node) -> Node:
    return call("sin", PI * x)


OPERATIONS: dict[str, Operation] = {
    "exp": _standard("exp", slopes=lambda x: call("exp", x), sign="positive"),
    "log": _standard("log", slopes=lambda x: 1 / x),
    "expm1": Operation("", "expm1", "expm1", slopes=lambda x: call("exp", x)),
    "log1p": Operation("", "log1p", "log1p", slopes=lambda x: 1 / (1 + x)),
    "sin": _standard("sin"),
    "cos": _standard("cos"),
    "tan": _standard("tan"),
    "asin": _standard("asin", "arcsin", lambda x: ((1 - x) * (1 + x)) ** -0.5),
    "acos": _standard("acos", "arccos", lambda x: -(((1 - x) * (1 + x)) ** -0.5), "nonnegative"),
    "atan": _standard("atan", "arctan"),
    "atan2": Operation("atan2", "arctan2", "atan2", slopes=_atan2_slopes, arity=2),
    "sinh": _standard("sinh"),
    "cosh": _standard("cosh", sign="positive"),
    "tanh": _standard("tanh", slopes=lambda x: call("sech_squared", x)),
    "asinh": _standard("asinh", "arcsinh", lambda x: 1 / call("hypot", x, 1)),
    "acosh": _standard("acosh", "arccosh", lambda x: (x - 1) ** -0.5 * (x + 1) ** -0.5),
    "atanh": _standard("atanh", "arctanh", lambda x: 1 / ((1 - x) * (1 + x))),
    "cbrt": Operation("", "cbrt", "cbrt", slopes=lambda x: 1 / (3 * call("cbrt", x) ** 2)),
    "hypot": Operation(
        numpy="hypot", formula=special.hypot, slopes=_hypot_slopes, sign="nonnegative", arity=2
    ),
    # Kinks and jumps.
    "abs": Operation(
        "Abs", "abs", "fabs", None, lambda x: call("sign", x), "nonnegative", lambda x: x
    ),
    "sign": Operation("sign", "sign", formula=special.sign, slopes=_flat, switch=lambda x: x),
    "floor": Operation("floor", "floor", "floor", slopes=_flat, switch=_at_integers),
    "max": Operation(
        "Max",
        "maximum",
        formula=lambda a, b: select(lt(b, a), a, select(ne(a, a), a, b)),
        slopes=lambda a, b: (_share(a, b), _share(b, a)),
        switch=lambda a, b: a - b,
        arity=2,
    ),
    "min": Operation(
        "Min",
        "minimum",
        formula=lambda a, b: select(lt(a, b), a, select(ne(a, a), a, b)),
        slopes=lambda a, b: (_share(b, a), _share(a, b)),
        switch=lambda a, b: a - b,
        arity=2,
    ),
    "mod": Operation(
        "Mod",
        "mod",
        formula=special.modulo,
        slopes=lambda a, b: (ONE, -call("floor", (a - call("mod", a, b)) / b + HALF)),
        switch=lambda a, b: _at_integers(a / b),
        arity=2,
    ),
    # Stable primitives, which the stabilising pass rewrites into.
    "softplus": Operation(
        formula=special.softplus, slopes=lambda x: call("sigmoid", x), sign="positive"
    ),
    "sigmoid": Operation(
        formula=special.sigmoid,
        slopes=lambda x: call("sigmoid", x) * call("sigmoid", -x),
        sign="positive",
    ),
    "logaddexp": Operation(formula=special.logaddexp, slopes=special.logaddexp_slopes, arity=2),
    "log1mexp": Operation(formula=special.log1mexp, slopes=lambda x: -call("inverse_expm1", -x)),
    "inverse_expm1": Operation(
        formula=lambda x: 1 / call("expm1", x),
        slopes=lambda x: call("inverse_expm1", x) * call("inverse_expm1", -x),
    ),
    "log1mexp_exp": Operation(formula=special.log1mexp_exp, slopes=special.log1mexp_exp_slope),
    "pow1pm1": Operation(formula=special.pow1pm1, slopes=special.pow1pm1_slopes, arity=2),
    "log_softplus": Operation(formula=special.log_softplus, slopes=special.log_softplus_slope),
    "logistic": Operation(formula=special.logistic, slopes=special.logistic_slopes, arity=3),
    "logistic_share": Operation(
        formula=lambda d, u: call("times_or_zero", d, call("logistic", d, 1, -u)),
        slopes=special.logistic_share_slopes,
        arity=2,
    ),
    "scaled_exp": Operation(
        formula=special.scaled_exp,
        slopes=lambda d, u: (call("exp", u), call("scaled_exp", d, u)),
        arity=2,
    ),
    "log1p_scaled_exp": Operation(
        formula=special.log1p_scaled_exp, slopes=special.log1p_scaled_exp_slopes, arity=2
    ),
    "log_abs": Operation(formula=lambda x: call("log", call("abs", x)), slopes=lambda x: 1 / x),
    "log1p_abs": Operation(
        formula=lambda x: call("log1p", select(lt(x, -1), -2 - x, x)), slopes=lambda x: 1 / (1 + x)
    ),
    "sqrt1pm1": Operation(formula=special.sqrt1pm1, slopes=lambda x: HALF / (1 + x) ** HALF),
    "times_or_zero": Operation(
        formula=lambda a, b: select(special.zero_times_infinity(a, b), 0, a * b),
        slopes=_times_or_zero_slopes,
        arity=2,
    ),
    "domain": Operation(formula=lambda x: select(le(0, x), 0, math.nan), slopes=_flat),
    "logcosh": Operation(
        formula=special.logcosh, slopes=lambda x: call("tanh", x), sign="nonnegative"
    ),
    "sech_squared": Operation(
        formula=special.sech_squared,
        slopes=lambda x: -2 * call("tanh", x) * call("sech_squared", x),
        sign="positive",
    ),
    "xlogy": Operation(formula=special.xlogy, slopes=_xlogy_slopes, arity=2),
    "sinc_derivative": Operation(
        formula=special.sinc_derivative, slopes=_next_order("sinc_derivative"), arity=2
    ),
    # The error function and its tails.
    "erf": Operation("erf", "special.erf", "erf", slopes=_bell),
    "erfc": Operation("erfc", "special.erfc", "erfc", slopes=lambda x: -_bell(x), sign="positive"),
    "erfcx": Operation(
        numpy="special.erfcx",
        formula=special.erfcx,
        slopes=lambda x: call("erfcx_derivative", 1, x),
        sign="positive",
    ),
    "erfcx_derivative": Operation(
        formula=special.erfcx_derivative, slopes=_next_order("erfcx_derivative"), arity=2
    ),
    "log_erfc": Operation(formula=special.log_erfc, slopes=lambda x: -call("erfc_hazard", x)),
    "log_half_erfc": Operation(
        formula=special.log_half_erfc, slopes=lambda x: -call("erfc_hazard", x)
    ),
    "log_erfcx": Operation(
        formula=special.log_erfcx, slopes=lambda x: -call("erfc_hazard_excess", x)
    ),
    "erfc_hazard": Operation(
        formula=special.erfc_hazard,
        slopes=lambda x: call("erfc_hazard", x) * call("erfc_hazard_excess", x),
        sign="positive",
    ),
    "erfc_hazard_excess": Operation(
        formula=special.erfc_hazard_excess,
        slopes=lambda x: call("erfc_hazard", x) * call("erfc_hazard_excess", x) - 2,
        sign="positive",
    ),
    # The gamma family. "loggamma" is log|gamma|.
    "gamma": Operation("gamma", "special.gamma", "tgamma"),
    "loggamma": Operation(
        "loggamma", "special.gammaln", "lgamma", slopes=lambda x: call("polygamma", 0, x)
    ),
    "polygamma": Operation(
        "polygamma", formula=special.polygamma, slopes=_next_order("polygamma"), arity=2
    ),
    "gammainc": Operation(
        numpy="special.gammainc",
        slopes=lambda s, x: (None, _gamma_integrand(s, x) / call("gamma", s)),
        sign="nonnegative",
        arity=2,
    ),
    "gammaincc": Operation(
        numpy="special.gammaincc",
        slopes=lambda s, x: (None, -_gamma_integrand(s, x) / call("gamma", s)),
        sign="nonnegative",
        arity=2,
    ),
    # Through SciPy's compiled routines.
    "besselj": _bessel("besselj", "jv"),
    "bessely": _bessel("bessely", "yv"),
    "besseli": _bessel("besseli", "iv"),
    "besselk": _bessel("besselk", "kv"),
    "Ei": Operation("Ei", "special.expi"),
    "lambertw": Operation(
        "LambertW",
        "special.lambertw",
        slopes=lambda x, k: (
            call("exp", -call("lambertw", x, k)) / (1 + call("lambertw", x, k)),
            None,
        ),
        arity=2,
    ),
    # Identities that only tell later stages something.
    "frozen": Operation(formula=lambda x: x, slopes=_flat),  # a shift that cancels out
    "clip": Operation(  # an index kept inside an array even where its branch is not taken
        formula=lambda index, length: call("max", call("min", index, length - 1), 0),
        slopes=lambda index, length: (None, None),
        arity=2,
    ),
    # Parts of the formulas above. They appear after differentiation only.
    "seldom": Operation(formula=select, arity=3),
    "fmod": Operation(numpy="fmod", libm="fmod", arity=2),
    "log1p_unit": Operation(numpy="log1p", libm="log1p"),  # for 0 <= x <= 1
    "erfcx_positive": Operation(numpy="special.erfcx", formula=special.erfcx_positive),
}
