"""The two tails of the beta distribution, with their derivatives in both shapes.

In u = logit(x) the density is log-concave, so `quadrature` serves. A lower tail is taken up to
about the mean. Beyond that, the shapes swap and the upper tail is the lower one of 1 - x.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from symgd.compiler.graph.build import both, call, frozen, le, lt, ne, negate, select, when
from symgd.compiler.graph.facts import NONNEGATIVE
from symgd.compiler.graph.families.functions import Function
from symgd.compiler.graph.node import HALF, ONE, ZERO, Node
from symgd.compiler.graph.operations import Operation, register
from symgd.compiler.graph.quadrature import DEPTH, integral
from symgd.compiler.graph.tails import FAR_TAIL, Form, either_form

_NEWTON_STEPS = 2


def _falls(s: Node, x: Node, y: Node) -> tuple[Node, Node, Node]:
    """As u falls by s: the changes in log(x) and in log(y) = log(1 - x), and the fall of x."""
    in_log_x = -call("log1p", y * call("expm1", s))
    return in_log_x, -call("log1p", x * call("expm1", -s)), -x * call("expm1", in_log_x)


def _moment(i: Node, j: Node, k: Node, a: Node, b: Node, u: Node) -> Node:
    """The lower tail over the density in u, with those three changes as factors to these powers."""
    x, y = call("sigmoid", u), call("sigmoid", -u)

    def integrand(s: Node) -> Node:
        p, q, r = _falls(s, x, y)
        return p**i * q**j * r**k * call("exp", a * p + b * q)

    return integral(integrand, _length(a, b, x, y))


def _length(a: Node, b: Node, x: Node, y: Node) -> Node:
    """Where that exponent reaches -DEPTH. It is concave, so Newton's method never falls short."""
    slope = a * y - b * x
    s = 2 * DEPTH / (slope + call("hypot", slope, (2 * DEPTH * (a + b) * x * y) ** HALF))
    s = call("min", s, call("log1p", call("expm1", (DEPTH + b * s) / a) / y))
    for _ in range(_NEWTON_STEPS):
        p, q, r = _falls(s, x, y)
        s = s + (DEPTH + a * p + b * q) / (slope + (a + b) * r)
    return s


def _moment_slopes(i: Node, j: Node, k: Node, a: Node, b: Node, u: Node) -> tuple[Any, ...]:
    def moment(*orders: Node) -> Node:
        return call("beta_moment", *orders, a, b, u)

    in_u = i * moment(i - 1, j, k + 1) + j * moment(i, j - 1, k + 1)
    in_u += (a + b + k) * moment(i, j, k + 1) - k * call("tanh", u / 2) * moment(i, j, k)
    return None, None, None, moment(i + 1, j, k), moment(i, j + 1, k), in_u


def _spell_moment(speller: Any, i: Any, j: Any, k: Any, a: Any, b: Any, u: Any) -> Any:
    import sympy as sp

    s, x = sp.Dummy("s", positive=True), 1 / (1 + sp.exp(-u))
    q = -sp.log(1 - x + x * sp.exp(-s))
    factors = (q - s) ** i * q**j * (x - x * sp.exp(q - s)) ** k
    return sp.Integral(factors * sp.exp(a * (q - s) + b * q), (s, 0, sp.oo))


@dataclass
class _NearTail:
    """The tail on x's side of the mean, as the lower tail of these operands.

    Its first shape is stepped up by one (DLMF 8.17.20), so that the integrand falls quickly.
    """

    is_upper: Node
    a: Node
    b: Node
    x: Node
    log_x: Node
    log_y: Node

    @classmethod
    def of(cls, a: Node, b: Node, x: Node) -> "_NearTail":
        upper = frozen(lt(a + 1, x * (a + b + 2)))
        log_x, log_y = call("log", x), call("log1p", -x)
        sides = zip((b, a, 1 - x, log_y, log_x), (a, b, x, log_x, log_y), strict=True)
        return cls(upper, *(select(upper, *pair) for pair in sides))

    def moment(self, i: int = 0, j: int = 0) -> Node:
        return call("beta_moment", i, j, 0, self.a + 1, self.b, self.log_x - self.log_y)

    def form(self) -> Form:
        """Its weight and its exponent."""
        a, b = self.a, self.b
        constant = call("loggamma", a + b) - call("loggamma", a + 1) - call("loggamma", b)
        return 1 + self.x * (a + b) * self.moment(), a * self.log_x + b * self.log_y + constant

    def slopes(self) -> tuple[Node, Node]:
        """In its two shapes."""
        (weight, exponent), total = self.form(), self.a + self.b

        def slope(logarithm: Node, shape: Node, moment: Node) -> Node:
            rate = logarithm + call("polygamma", 0, total) - call("polygamma", 0, shape)
            own = self.x * (self.moment() + total * moment)
            return call("exp", exponent) * (rate * weight + own)

        in_a = slope(self.log_x, self.a + 1, self.moment(i=1))
        return in_a, slope(self.log_y, self.b, self.moment(j=1))


def _slopes(side: int, a: Node, b: Node, x: Node) -> tuple[Node, Node, Node]:
    tail, inside = _NearTail.of(a, b, x), both(ne(x, 0), ne(x, 1))
    first, second = tail.slopes()
    constant = call("loggamma", a + b) - call("loggamma", a) - call("loggamma", b)
    return (
        when(inside, side * select(tail.is_upper, -second, first)),
        when(inside, side * select(tail.is_upper, -first, second)),
        side * call("monomial", constant, x, a - 1, 1 - x, b - 1),
    )


def _is_near(side: int, tail: _NearTail) -> Node:
    return negate(tail.is_upper) if side > 0 else tail.is_upper


def _scaled(name: str, other: str, side: int, a: Node, b: Node, x: Node) -> Form:
    """Near 1, its logarithm comes from the other tail."""
    value, tail = call(name, a, b, x), _NearTail.of(a, b, x)
    far = both(both(lt(value, FAR_TAIL), _is_near(side, tail)), both(lt(0, x), lt(x, 1)))
    near_one = ONE, call("log1p", -call(other, a, b, x))
    return either_form(far, tail.form(), either_form(lt(HALF, value), near_one, (value, ZERO)))


def _portable(side: int, a: Node, b: Node, x: Node) -> Node:
    tail = _NearTail.of(a, b, x)
    weight, exponent = tail.form()
    near = select(both(ne(x, 0), ne(x, 1)), weight * call("exp", exponent), 0)
    return select(both(le(0, a), le(0, b)), select(_is_near(side, tail), near, 1 - near), math.nan)


def _precise(side: int, mp: Any, a: Any, b: Any, x: Any) -> Any:
    if not (a > 0 and b > 0 and 0 <= x <= 1):
        return mp.nan
    operands = (a, b, 0, x) if side > 0 else (b, a, 0, mp.fsub(1, x, exact=True))
    return mp.betainc(*operands, regularized=True)


def _spell(side: int, speller: Any, a: Any, b: Any, x: Any) -> Any:
    return speller("betainc_regularized", a, b, *((0, x) if side > 0 else (x, 1)))


def _tail(name: str, other: str, side: int) -> Function:
    return Function(
        name, arity=3, numpy=f"special.{name}", sign=NONNEGATIVE, precise_limit=1e3,
        precise=partial(_precise, side), slopes=partial(_slopes, side),
        portable=partial(_portable, side), scaled=partial(_scaled, name, other, side),
        spelling=partial(_spell, side),
    )  # fmt: skip


register(
    _tail("betainc", "betaincc", 1),
    _tail("betaincc", "betainc", -1),
    Operation(
        "beta_moment", arity=6, formula=_moment, slopes=_moment_slopes, spelling=_spell_moment,
        inlined=True,
    ),
)  # fmt: skip
