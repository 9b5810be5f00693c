"""The scalar functions that formulas call. A new one is one entry here."""

from collections.abc import Callable, Collection, Sequence
from fractions import Fraction
from functools import partial
from math import inf
from typing import Any

from symgd.compiler.graph import differences, special, tails
from symgd.compiler.graph.build import PI, call, eq, le, lt, ne, select, when
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.facts import ANY_SIGN, EVEN, NONNEGATIVE, POSITIVE, RISING, sign_of_sum
from symgd.compiler.graph.linear import times
from symgd.compiler.graph.node import HALF, ONE, TWO, ZERO, Node, const, make
from symgd.compiler.graph.operations import Operation, register

_NEAREST = 5  # levels of arithmetic through which an overflow is looked for


class Function(Operation):
    """A function of numbers, entry by entry. It needs `slopes`, and `formula` or `numpy`."""


class _Callback(Function):
    """A function that only Python can compute. `node.attr` is its `UserFunction`."""

    def value(self, node: Node, run: Any) -> Any:
        return node.attr.compute(*run.operands(node))

    def precise_value(self, node: Node, run: Any) -> Any:
        return run.entrywise(node, node.attr.precise)

    def partials(self, node: Node, active: Collection[Node]) -> Sequence[Node | None]:
        return [node.attr.slope(node, k) if a in active else None for k, a in enumerate(node.args)]

    def label(self, node: Node) -> str:
        return str(node.attr.name)

    def spell(self, node: Node, speller: Any, *operands: Any) -> Any:
        return node.attr.spell(speller, *operands)


def is_routine(node: Node) -> bool:
    """Whether a node takes tens of instructions, not one or two."""
    if node.op == "pow":
        return node.args[1] not in (TWO, HALF)
    return isinstance(node.operation, Function) and not node.operation.cheap


def _known(name: str, slopes: Any, *synonyms: str, **columns: Any) -> Function:
    """A function that SymPy, NumPy, C and mpmath call by its name, unless the columns differ."""
    names: dict[str, Any] = {"sympy": name, "numpy": name, "libm": name}
    columns = names | {"precise": lambda mp, *args: getattr(mp, name)(*args)} | columns
    called = (columns["sympy"] or name, *synonyms)
    return Function(name, **{"slopes": slopes, "called": called} | columns)


def _arc(name: str, slopes: Any, **columns: Any) -> Function:
    return _known(name, slopes, f"arc{name[1:]}", numpy=f"arc{name[1:]}", **columns)


def _scipy(name: str, scipy: str, slopes: Any, **columns: Any) -> Function:
    return _known(name, slopes, **{"numpy": f"special.{scipy}", "libm": ""} | columns)


def _bessel(name: str, scipy: str, below: int, above: int) -> Function:
    """Its slope is half the neighbouring orders, with the signs given."""

    def slopes(order: Node, x: Node) -> tuple[None, Node]:
        return None, below * call(name, order - 1, x) / 2 + above * call(name, order + 1, x) / 2

    scaled = partial(tails.bessel, name) if below == above else None
    return _scipy(name, scipy, slopes, arity=2, precise_limit=1e3, scaled=scaled)


def _incomplete_gamma(name: str, sympy: str, side: int) -> Function:
    def precise(mp: Any, a: Any, x: Any) -> Any:
        limits = (0, x) if side > 0 else (x, mp.inf)
        return mp.gammainc(a, *limits, regularized=True) if a >= 0 and x >= 0 else mp.nan

    def slopes(a: Node, x: Node) -> tuple[Node, Node]:
        density = call("monomial", -x - call("loggamma", a), x, a - 1)
        return times(const(side), tails.gamma_shape_slope(a, x)), when(ne(x, inf), side * density)

    return Function(
        name, arity=2, numpy=f"special.{name}", precise=precise, precise_limit=1e3, slopes=slopes,
        sign=NONNEGATIVE, spelling=lambda s, a, x: s.div(s(sympy, a, x), s("gamma", a)),
        integrable=True, portable=partial(tails.gamma_by_quadrature, name),
        scaled=partial(tails.incomplete_gamma, name, "gammaincc" if side > 0 else "gammainc"),
    )  # fmt: skip


def _extreme(pick: Any, beats: Callable[[Node, Node], Node], side: int) -> Function:
    """max or min. At a tie each operand gets half of the slope."""

    def share(larger: Node, smaller: Node) -> Node:
        return when(le(smaller, larger), select(eq(smaller, larger), HALF, ONE))

    name = pick.__name__
    return Function(
        name, arity=2, keeps_integers=True, sympy=name.title(), numpy=f"{name}imum",
        formula=lambda a, b: select(beats(a, b), a, select(ne(a, a), a, b)),
        precise=lambda mp, a, b: pick(a, b), slopes=lambda a, b: (share(a, b), share(b, a))[::side],
        sign=lambda a, b: (pick(a[0], b[0]), pick(a[1], b[1])), curvature=(side, RISING),
        switch=lambda a, b: a - b, place=lambda a, b: f"{describe(a)} = {describe(b)}", **_STEP,
    )  # fmt: skip


def _exactly(name: str, operand: Node, value: Node) -> Callable[[Node], Node]:
    return lambda x: value if x is operand else make(name, (x,))


def _abs(x: Node) -> Node:
    return ZERO if x is ZERO else make("abs", x.args if x.op == "neg" else (x,))


def _can_overflow(node: Node, depth: int = _NEAREST) -> bool:
    through = node.args if depth and (node.operation.rational or node.op == "held") else ()
    return node.operation.overflows or any(_can_overflow(arg, depth - 1) for arg in through)


def _exp_slope(x: Node) -> Node:
    """exp(-exp(x)) is flat where exp(x) is infinite."""
    value = call("exp", x)
    return when(ne(value, 0), value) if _can_overflow(x) else value


def _hypot_slopes(a: Node, b: Node) -> tuple[Node, Node]:
    length = call("hypot", a, b)
    return when(ne(length, 0), a / length), when(ne(length, 0), b / length)


def _origin(a: Node, b: Node) -> str:
    return f"{describe(a)} = {describe(b)} = 0" * ("const" not in (a.op, b.op))


def _atan2_slopes(y: Node, x: Node) -> tuple[Node, Node]:
    length = call("hypot", x, y)
    return x / length / length, -y / length / length


def _lambertw_slopes(x: Node, k: Node) -> tuple[Node, None]:
    return call("exp", -call("lambertw", x, k)) / (1 + call("lambertw", x, k)), None


def _whole(x: Node) -> str:
    return f"{describe(x)} is a whole number"


def bell(x: Node) -> Node:
    """The slope of erf."""
    return 2 / PI**HALF * call("exp", -(x**2))


def next_order(name: str) -> Callable[[Node, Node], tuple[None, Node]]:
    """The slopes of a family of derivatives, whose first operand is the order."""
    return lambda order, x: (None, call(name, order + 1, x))


def _same(sign: Any) -> Any:
    return sign


_STEP: Any = {"finite": True, "exact": True, "piecewise": True, "cheap": True, "precise_limit": inf}
_OURS: Any = {"sympy": "", "reported": True}  # SymPy has it only as its definition
# fmt: off
register(
    _Callback("user"),
    _known("exp", _exp_slope, build=_exactly("exp", ZERO, ONE), sign=POSITIVE, finite=True,
           overflows=True, underflows=True, curvature=(1, RISING), difference=differences.exp),
    _known("log", lambda x: 1 / x, build=_exactly("log", ONE, ZERO), curvature=(-1, RISING),
           precise_limit=inf, difference=differences.log),
    _known("expm1", lambda x: call("exp", x), definition=lambda x: call("exp", x) - 1, sign=_same,
           finite=True, curvature=(1, RISING), **_OURS),
    _known("log1p", lambda x: 1 / (1 + x), definition=lambda x: call("log", 1 + x), sign=_same,
           curvature=(-1, RISING), precise_limit=inf, **_OURS),
    _known("cbrt", lambda x: 1 / (3 * call("cbrt", x) ** 2), sign=_same, precise_limit=inf,
           definition=lambda x: call("sign", x) * call("abs", x) ** Fraction(1, 3),
           precise=lambda mp, x: mp.sign(x) * mp.cbrt(abs(x)), **_OURS),
    _known("hypot", _hypot_slopes, arity=2, libm="", formula=special.hypot, precise_limit=inf,
           definition=lambda a, b: (a**2 + b**2) ** HALF, finite=True, curvature=(1, EVEN),
           sign=lambda a, b: (max(0, sign_of_sum(a, b)[0]), 1), place=_origin, **_OURS),
    # Circles and hyperbolas.
    _known("sin", lambda x: call("cos", x), build=_exactly("sin", ZERO, ZERO), finite=True,
           difference=differences.wave("cos", "sin"), parity=-1),
    _known("cos", lambda x: -call("sin", x), build=_exactly("cos", ZERO, ONE), finite=True,
           difference=differences.wave("sin", "sin", -1), parity=1),
    _known("tan", lambda x: 1 + call("tan", x) ** 2,
           difference=differences.tangent("sin", "cos"), parity=-1),
    _arc("asin", lambda x: ((1 - x) * (1 + x)) ** -0.5, integrable=True, parity=-1),
    _arc("acos", lambda x: -(((1 - x) * (1 + x)) ** -0.5), sign=NONNEGATIVE, integrable=True),
    _arc("atan", lambda x: 1 / (1 + x**2), sign=_same, finite=True, precise_limit=inf,
         difference=differences.atan, parity=-1),
    _known("acot", lambda x: -1 / (1 + x**2), numpy="", libm="", finite=True, precise_limit=inf,
           formula=lambda x: select(eq(x, 0), PI / 2, call("atan", 1 / x)), switch=lambda x: x),
    _arc("atan2", _atan2_slopes, arity=2, precise_limit=inf),
    _known("sinh", lambda x: call("cosh", x), sign=_same, finite=True,
           difference=differences.wave("cosh", "sinh"), parity=-1),
    _known("cosh", lambda x: call("sinh", x), sign=POSITIVE, finite=True, curvature=(1, EVEN),
           difference=differences.wave("sinh", "sinh"), parity=1),
    _known("tanh", lambda x: call("sech_squared", x), sign=_same, finite=True,
           difference=differences.tangent("sinh", "cosh"), parity=-1),
    _arc("asinh", lambda x: 1 / call("hypot", x, 1), sign=_same, finite=True, precise_limit=inf,
         integrable=True, parity=-1),
    _arc("acosh", lambda x: (x - 1) ** -0.5 * (x + 1) ** -0.5, precise_limit=inf, integrable=True),
    _arc("atanh", lambda x: 1 / ((1 - x) * (1 + x)), integrable=True, parity=-1),
    # Kinks and jumps.
    _known("abs", lambda x: call("sign", x), "abs", sympy="Abs", libm="fabs", build=_abs,
           precise=lambda mp, x: abs(x), sign=NONNEGATIVE, curvature=(1, EVEN),
           switch=lambda x: x, **_STEP),
    _known("sign", lambda x: ZERO, libm="", formula=special.sign, switch=lambda x: x, **_STEP),
    _known("floor", lambda x: ZERO, switch=lambda x: call("sin", PI * x), place=_whole, **_STEP),
    _extreme(max, lambda a, b: lt(b, a), 1),
    _extreme(min, lt, -1),
    _known("mod", lambda a, b: (ONE, -call("floor", (a - call("mod", a, b)) / b + HALF)), arity=2,
           sympy="Mod", libm="", formula=special.modulo, place=lambda a, b: _whole(a / b),
           precise=lambda mp, a, b: a - b * mp.floor(a / b),
           switch=lambda a, b: call("sin", PI * (a / b))),
    # The error function and the gamma family. "loggamma" is log|gamma|, the real part of SymPy's.
    _known("erf", bell, numpy="special.erf", sign=_same, finite=True, integrable=True, parity=-1),
    _known("erfc", lambda x: -bell(x), numpy="special.erfc", sign=POSITIVE, finite=True,
           underflows=True, integrable=True),
    _scipy("gamma", "gamma", lambda x: call("gamma", x) * call("polygamma", 0, x), libm="tgamma",
           sign=lambda x: POSITIVE if x[0] >= 0 else ANY_SIGN, integrable=True),
    _known("loggamma", lambda x: call("polygamma", 0, x), "lgamma", "gammaln", libm="lgamma",
           numpy="special.gammaln", precise=lambda mp, x: mp.re(mp.loggamma(x)),
           spelling=lambda s, x: s("re", s("loggamma", x)), integrable=True),
    Function("polygamma", arity=2, sympy="polygamma", formula=special.polygamma,
             precise=lambda mp, order, x: mp.psi(int(order), x) if x > -1e4 else mp.nan,
             slopes=next_order("polygamma"), integrable=True),
    # Through SciPy's compiled routines.
    _incomplete_gamma("gammainc", "lowergamma", 1),
    _incomplete_gamma("gammaincc", "uppergamma", -1),
    _bessel("besselj", "jv", 1, -1),
    _bessel("bessely", "yv", 1, -1),
    _bessel("besseli", "iv", 1, 1),
    _bessel("besselk", "kv", -1, -1),
    _scipy("Ei", "expi", lambda x: call("exp", x) / x, precise=lambda mp, x: mp.ei(x),
           integrable=True, scaled=tails.exponential_integral),
    _scipy("lambertw", "lambertw", _lambertw_slopes, arity=2, sympy="LambertW",
           precise=lambda mp, x, k: mp.lambertw(x, int(k)),
           spelling=lambda s, x, k: s("LambertW", x, k) if k else s("LambertW", x)),
)
