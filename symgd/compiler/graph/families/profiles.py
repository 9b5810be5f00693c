"""The relatives of the error function: erfi, Dawson's integral, erfinv and the Voigt profile."""

import math
from functools import partial
from typing import Any

from symgd.compiler.graph.build import PI, call, eq, lt, select
from symgd.compiler.graph.facts import NONNEGATIVE
from symgd.compiler.graph.faddeeva import dawson_derivative, voigt
from symgd.compiler.graph.families.functions import Function, bell, next_order
from symgd.compiler.graph.node import HALF, ZERO, Node
from symgd.compiler.graph.operations import Operation, register
from symgd.compiler.graph.special import ROOT_PI

VOIGT_PARTS = ("voigt_absorption", "voigt_dispersion")
_ERFI_OVERFLOW = 27
_WINITZKI = 0.147  # the constant of his approximation to erfinv, which is good to 0.2%
_HALLEY_STEPS = 3


def _erfi(x: Node) -> Node:
    """The exponential is taken in halves, as it overflows before the product does."""
    half = call("exp", x**2 / 2)
    value = 2 / ROOT_PI * call("dawsn", x) * half * half
    return select(lt(_ERFI_OVERFLOW, call("abs", x)), x * math.inf, value)


def _erfinv(y: Node) -> Node:
    """Halley's method, on erfc where the operand is near 1."""
    size = call("abs", y)
    spread = -select(lt(size, HALF), call("log1p", -(y**2)), call("log", (1 - size) * (1 + size)))
    middle = 2 / (math.pi * _WINITZKI) - spread / 2
    x = (spread / _WINITZKI / ((middle**2 + spread / _WINITZKI) ** HALF + middle)) ** HALF
    for _ in range(_HALLEY_STEPS):
        excess = select(lt(size, HALF), call("erf", x) - size, (1 - size) - call("erfc", x))
        step = excess / bell(x)
        x = x - step / (1 + x * step)
    return call("sign", y) * select(eq(size, 1), math.inf, x)


def _dawson_by_erfi(order: Node, x: Node) -> Node:
    previous, current = ZERO, PI**HALF / 2 * call("exp", -(x**2)) * call("erfi", x)
    for k in range(int(order.attr)):
        previous, current = current, int(k == 0) - 2 * x * current - 2 * k * previous
    return current


def _precise_voigt(part: int, mp: Any, order: Any, x: Any, sigma: Any, gamma: Any) -> Any:
    if not (sigma >= 0 and gamma >= 0) or not (sigma or gamma or x):
        return mp.nan
    count, pole = int(order), mp.mpc(x, gamma)
    if not sigma:
        value = 1j / mp.pi * (-1) ** count * mp.factorial(count) / pole ** (count + 1)
        return (value.real, value.imag)[part]
    with mp.extraprec(20 + 2 * (count + 2) * max(mp.mag(pole / sigma), 0)):  # for the recurrence
        z = pole / (sigma * mp.sqrt(2))
        value = _faddeeva_recurrence(count, z, mp.exp(-(z**2)) * mp.erfc(-1j * z), 1j, mp)
        value /= mp.sqrt(mp.pi) * (sigma * mp.sqrt(2)) ** (count + 1)
    return +(value.real, value.imag)[part]


def _faddeeva_recurrence(order: int, z: Any, value: Any, unit: Any, library: Any) -> Any:
    """A derivative of w from its value, in mpmath or SymPy."""
    previous = 0
    for k in range(order):
        source = 2 * unit / library.sqrt(library.pi) if k == 0 else -2 * k * previous
        previous, value = value, source - 2 * z * value
    return value


def _spell_voigt(part: int, s: Any, order: Any, x: Any, sigma: Any, gamma: Any) -> Any:
    import sympy as sp

    width = sp.sqrt(2) * sigma
    z = (x + sp.I * gamma) / width
    value = _faddeeva_recurrence(int(order), z, sp.exp(-(z**2)) * s("erfc", -sp.I * z), sp.I, sp)
    taken = (sp.re, sp.im)[part](value, evaluate=False)
    return taken / (sp.sqrt(sp.pi) * width ** (order + 1))


def _voigt_slopes(part: int, order: Node, x: Node, sigma: Node, gamma: Node) -> tuple[Any, ...]:
    """The two parts make one analytic function of x + i*gamma, which diffuses as sigma grows."""
    own, other = VOIGT_PARTS[part], VOIGT_PARTS[1 - part]
    return (
        None,
        call(own, order + 1, x, sigma, gamma),
        sigma * call(own, order + 2, x, sigma, gamma),
        (2 * part - 1) * call(other, order + 1, x, sigma, gamma),
    )


def _voigt_part(part: int) -> Operation:
    return Operation(
        VOIGT_PARTS[part],
        arity=4,
        formula=partial(voigt, part),
        slopes=partial(_voigt_slopes, part),
        precise=partial(_precise_voigt, part),
        spelling=partial(_spell_voigt, part),
        reported=True,
    )


def _same(sign: Any) -> Any:
    return sign


# fmt: off
register(
    Function("erfi", called=("erfi",), sympy="erfi", numpy="special.erfi", formula=_erfi,
             slopes=lambda x: 2 / PI**HALF * call("exp", x**2), precise=lambda mp, x: mp.erfi(x),
             sign=_same, finite=True, overflows=True),
    Function("dawsn", called=("dawsn",), numpy="special.dawsn", sign=_same, finite=True,
             formula=lambda x: dawson_derivative(ZERO, x), reported=True,
             definition=lambda x: _dawson_by_erfi(ZERO, x),
             slopes=lambda x: call("dawson_derivative", 1, x)),
    Operation("dawson_derivative", arity=2, formula=dawson_derivative, definition=_dawson_by_erfi,
              slopes=next_order("dawson_derivative")),
    Function("erfinv", called=("erfinv",), sympy="erfinv", numpy="special.erfinv", sign=_same,
             formula=_erfinv, slopes=lambda y: PI**HALF / 2 * call("exp", call("erfinv", y) ** 2),
             precise=lambda mp, y: mp.erfinv(y) if abs(y) <= 1 else mp.nan),
    Function("voigt_profile", arity=3, called=("voigt_profile",), sign=NONNEGATIVE, reported=True,
             formula=lambda x, sigma, gamma: voigt(0, ZERO, x, sigma, gamma),
             slopes=lambda *operands: _voigt_slopes(0, ZERO, *operands)[1:],
             precise=lambda mp, *operands: _precise_voigt(0, mp, 0, *operands),
             spelling=lambda s, *operands: _spell_voigt(0, s, 0, *operands)),
    _voigt_part(0),
    _voigt_part(1),
)
