"""Elementary functions without branches or gathers, so that they run in every lane at once.

One call of the C library would stop a loop from vectorising. Each function here is a graph in
arithmetic, fused multiply-adds and shifts of the bits. Its polynomial is a Chebyshev fit made with
mpmath, on the range that its comment gives.

Without FMA in the processor, `_fma` rounds twice. The steps that need the exact product split their
factors instead, in halves whose products are exact (Veltkamp and Dekker).
"""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

from symgd.compiler.graph.build import both, call, either, eq, le, lt, negate, select
from symgd.compiler.graph.node import HALF, Node, Operand, make, wrap
from symgd.compiler.graph.special import ERFCX, seldom
from symgd.compiler.targets.llvm.processor import has_avx512, has_fma

# fmt: off
# (e^r - 1 - r)/r^2 and (e^r - 1 - r - r^2/2)/r^3, for |r| <= log(2)/2
_EXP = (
    0.5000000000000001, 0.16666666666666669, 0.04166666666662404, 0.008333333333330055,
    0.0013888888917258759, 0.00019841269863088255, 2.4801521225986432e-05, 2.7557268406190795e-06,
    2.7620121717381933e-07, 2.51004110820149e-08,
)
_EXPM1 = (
    0.16666666666666666, 0.04166666666666667, 0.008333333333333333, 0.0013888888888883737,
    0.00019841269841266407, 2.480158732558584e-05, 2.755731923998249e-06, 2.7557273594799413e-07,
    2.505207797012878e-08, 2.0914707069612355e-09, 1.6084341282207346e-10,
)
# (e^r - 1 - r)/r^2, for |r| <= log(2)/32
_EXP_SHORT = (
    0.5, 0.1666666666530169, 0.04166666666496045, 0.008333449701253456, 0.0013889034348599464,
)
# 2^(j/16) as rounded, and the logarithm of the true value over that
_SIXTEENTHS = (
    1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,
    1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927,
    1.4142135623730951, 1.4768261459394993, 1.5422108254079407, 1.6104903319492543,
    1.681792830507429, 1.7562521603732995, 1.8340080864093424, 1.9152065613971474,
)
_SIXTEENTHS_LOW = (
    0.0, 8.1893e-17, -2.7939e-17, 7.8266e-17, 3.3485e-17, 3.7509e-17,
    1.9573e-17, 5.6865e-17, -6.8358e-17, -2.3591e-17, 5.1548e-17, 1.5341e-17,
    4.8752e-17, 1.6855e-17, 1.7901e-17, -5.5451e-17,
)
# (2 atanh(s) - 2s)/s^3 and (2 atanh(s) - 2s - 2s^3/3)/s^5, in s^2, for |s| <= 0.1716
_LOG = (
    0.666666666666667, 0.3999999999989924, 0.2857142862609589, 0.2222221111514416,
    0.18182890556695602, 0.1533167403016786, 0.1461703754879165,
)
_LOG_TAIL = (
    0.4, 0.2857142857142937, 0.22222222221654733, 0.1818181833565416, 0.15384594934597917,
    0.13334806212100603, 0.11706195689881364, 0.11723603622905411,
)
# (sin(r) - r)/r^3 and (cos(r) - 1 + r^2/2)/r^4, in r^2, for |r| <= pi/4
_SIN = (
    -0.16666666666666666, 0.008333333333333331, -0.0001984126984126506, 2.755731921933466e-06,
    -2.505210623088241e-08, 1.6058531370931902e-10, -7.586682497157786e-13,
)
_COS = (
    0.041666666666666664, -0.0013888888888887395, 2.480158729876295e-05, -2.755731727031051e-07,
    2.087614597263508e-09, -1.1382611119025631e-11,
)
# (tanh(x) - x)/x^3 in x^2, for |x| <= 0.625
_TANH = (
    -0.3333333333333333, 0.13333333333333042, -0.05396825396789695, 0.021869488519006514,
    -0.00886323510320174, 0.0035921217506579223, -0.0014557754081266857, 0.0005896606379730939,
    -0.0002375905855450392, 9.25710329469395e-05, -3.120095644254521e-05, 6.4850929100689534e-06,
)
# erf(x)/x in x^2, for |x| <= 1
_ERF = (
    1.1283791670955126, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777,
    0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-05,
    1.6447424703317362e-06, -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10,
)
# loggamma(2 + z)/z, for |z| <= 1/2
_LOGGAMMA = (
    0.42278433509846713, 0.3224670334241132, -0.06735230105319563, 0.02058080842778338,
    -0.007385551028935545, 0.002890510330865901, -0.0011927539009983087, 0.0005096695196526673,
    -0.00022315497746292723, 9.945761692157133e-05, -4.4923727564247656e-05, 2.050601970174762e-05,
    -9.45628851510172e-06, 4.3828545383846665e-06, -1.9743106888421067e-06, 9.242852225162277e-07,
    -5.811277768921246e-07, 2.7475390051909663e-07,
)
_STIRLING = (
    1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400,
)
# fmt: on
_LOG_TWO, _LOG_TWO_LOW = math.log(2), 2.3190468138462996e-17
_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
# Adding this rounds to a whole number, and leaves that number's biased exponent in the low bits.
_ROUNDER = 1.5 * 2**52 + 1023
_SIXTEENTHS_ROUNDER = 1.5 * 2**48  # likewise to sixteenths, whose count ends in the low bits
_LEAST_NORMAL = 2.0**-1022
_ALL_BUT_TOP_EXPONENT_BIT = -(2 - 2.0**-52)
_SPLITTER = 2.0**27 + 1


def _fma(a: Operand, b: Operand, c: Operand) -> Node:
    return call("fma", a, b, c)


def _halves(x: Any) -> tuple[Any, Any]:
    """A number or a node as the sum of two with 26 bits each."""
    high = _SPLITTER * x - (_SPLITTER * x - x)
    return high, x - high


def _less_multiple(x: Node, k: Node, period: float) -> Node:
    """x - k period, with the product exact, for a whole k of up to 26 bits."""
    for part in (period,) if has_fma() else _halves(period):
        x = _fma(k, -part, x)
    return x


def _error_of_square(x: Node) -> Node:
    """The exact square less the rounded one."""
    if has_fma():
        return _fma(x, x, -(x**2))
    high, low = _halves(x)
    return ((high**2 - x**2) + 2 * high * low) + low**2


def _floor_of_halves(x: Node) -> Node:
    """The floor of a multiple of 1/2. Older processors have no instruction for a floor either."""
    return call("floor", x) if has_fma() else ((x - 0.25) + _ROUNDER) - _ROUNDER


def _libm(name: str, *operands: Node) -> Node:
    return make("libm", operands, name)


def _horner(x: Node, coefficients: Sequence[Operand]) -> Node:
    total = wrap(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(total, x, coefficient)
    return total


def _polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """Even and odd powers apart, which halves the chain of dependent instructions."""
    return _fma(_horner(x**2, coefficients[1::2]), x, _horner(x**2, coefficients[::2]))


def _clamp(x: Node, least: float, greatest: float) -> Node:
    """NaN passes through."""
    x = select(lt(x, least), least, x)
    return select(lt(greatest, x), greatest, x)


def _power_of_two(rounded: Node) -> Node:
    return call("shift_left", rounded)


def exp(x: Node, low: Node | None = None) -> Node:
    """e^(x + low), as 2^k e^r. The scaling is in two steps, to reach subnormals and infinity."""
    if has_avx512():
        return _exp_by_table(x, low)
    x = _clamp(x, -746, 710)
    rounded = _fma(x, 1 / _LOG_TWO, _ROUNDER)
    k = rounded - _ROUNDER
    r = _fma(k, -_LOG_TWO_LOW, _less_multiple(x, k, _LOG_TWO))
    r = r if low is None else r + low
    near_one = 1 + _fma(r**2, _polynomial(r, _EXP), r)
    half = _fma(k, 0.5, _ROUNDER)
    return near_one * _power_of_two(half) * _power_of_two(rounded - (half - _ROUNDER))


def _exp_by_table(x: Node, low: Node | None) -> Node:
    """With k in sixteenths, r is small enough for half the polynomial (Tang, 1989)."""
    rounded = _fma(x, 1 / _LOG_TWO, _SIXTEENTHS_ROUNDER)
    k = rounded - _SIXTEENTHS_ROUNDER
    entry, lost = (make("look_up", (rounded,), table) for table in (_SIXTEENTHS, _SIXTEENTHS_LOW))
    rest = _fma(k, -_LOG_TWO_LOW, lost if low is None else lost + low)
    # For a huge x, r is meaningless and k decides. Without its top exponent bit, |r| < 2.
    r = call("and_bits", _less_multiple(x, k, _LOG_TWO) + rest, _ALL_BUT_TOP_EXPONENT_BIT)
    return call("scale", _fma(entry * r, _horner(r, (1, *_EXP_SHORT)), entry), k)


def expm1(x: Node) -> Node:
    """e^x - 1, as (2^k - 1) + 2^k r + 2^k (e^r - 1 - r)."""
    inside = _clamp(x, -40, 700)
    rounded = _fma(inside, 1 / _LOG_TWO, _ROUNDER)
    k, scale = rounded - _ROUNDER, _power_of_two(rounded)
    r = _less_multiple(inside, k, _LOG_TWO)
    tail = r**2 * _fma(r, _polynomial(r, _EXPM1), 0.5)
    tail = _fma(-_LOG_TWO_LOW * k, 1 + r + tail, tail)
    usual = select(eq(x, 0), x, _fma(scale, tail, _fma(scale, r, scale - 1)))
    return seldom(lt(700, x), call("exp", x), usual)


def _bits(x: float) -> int:
    return int(struct.unpack("q", struct.pack("d", x))[0])


def _split(x: Node) -> tuple[Node, Node]:
    """A positive normal x as (k, f), with x = 2^k (1 + f) and 1 + f within sqrt(2) of 1."""
    (nudge,) = struct.unpack("d", struct.pack("q", _bits(1.0) - _bits(math.sqrt(0.5))))
    exponent = call("shift_right", call("add_bits", x, nudge))
    k = call("add_bits", exponent, 2.0**52) - (2**52 + 1023)
    return k, call("add_bits", call("subtract_bits", x, _power_of_two(exponent)), 1.0) - 1


def _log_of_parts(k: Node, f: Node, low: Operand = 0) -> Node:
    """k log(2) + log(1 + f) + low, through log(1 + f) = 2 atanh(s) with s = f/(2 + f)."""
    s = f / (2 + f)
    half_square = HALF * f**2
    small = _fma(s, _fma(s**2, _polynomial(s**2, _LOG), half_square), _LOG_TWO_LOW * k + low)
    return _fma(k, _LOG_TWO, f + (small - half_square))


def _is_unusual(x: Node) -> Node:
    return negate(both(le(_LEAST_NORMAL, x), lt(x, math.inf)))


def log(x: Node) -> Node:
    """The natural logarithm."""
    k, f = _split(x * 2**54)
    rare = select(lt(x, 0), math.nan, select(lt(x, 1), _log_of_parts(k - 54, f), x))
    return seldom(_is_unusual(x), select(eq(x, 0), -math.inf, rare), _log_of_parts(*_split(x)))


def log1p(x: Node) -> Node:
    """log(1 + x), corrected for the rounding of 1 + x."""
    u = 1 + x
    usual = select(eq(x, 0), x, _log_of_parts(*_split(u), (x - (u - 1)) / u))
    return seldom(_is_unusual(u), call("log", u), usual)


def log1p_unit(x: Node) -> Node:
    """log(1 + x) for 0 <= x <= 1, which needs no exponent bits and one division only."""
    upper = lt(math.sqrt(2) - 1, x)
    return _log_of_parts(select(upper, 1, 0), select(upper, _fma(x, 0.5, -0.5), x))


def tanh(x: Node) -> Node:
    """The hyperbolic tangent."""
    a = call("abs", x)
    near = _fma(a * a**2, _polynomial(a**2, _TANH), a)
    return call("copysign", select(lt(a, 0.625), near, 1 - 2 / (call("exp", 2 * a) + 1)), x)


def _wave(x: Node, quarter_turns: int) -> Node:
    """sin(x + quarter_turns pi/2), for |x| up to a million."""
    k = _fma(x, 2 / math.pi, _ROUNDER) - _ROUNDER
    r = x
    for part in _HALF_PI:
        r = _less_multiple(r, k, part)
    z = r**2
    sine = _fma(r * z, _horner(z, _SIN), r)
    cosine = _fma(z, _fma(z, _horner(z, _COS), -0.5), 1)
    half_turns = HALF * (k + quarter_turns)
    whole = _floor_of_halves(half_turns)
    wave = select(eq(whole, half_turns), sine, cosine)
    return select(eq(_floor_of_halves(HALF * whole), HALF * whole), wave, -wave)


def sin(x: Node) -> Node:
    """The sine."""
    return seldom(lt(1e6, call("abs", x)), _libm("sin", x), select(eq(x, 0), x, _wave(x, 0)))


def cos(x: Node) -> Node:
    """The cosine."""
    return seldom(lt(1e6, call("abs", x)), _libm("cos", x), _wave(x, 1))


def _two_sum(large: Node, small: Node) -> tuple[Node, Node]:
    """The sum and its rounding error."""
    total = large + small
    return total, (large - total) + small


def _long_log(x: Node) -> tuple[Node, Node]:
    """log(x) as two doubles, since a power multiplies its error by the exponent."""
    k, f = _split(x)
    below, below_low = _two_sum(wrap(2), f)
    s = f / below
    s_low = (_fma(-s, below, f) - s * below_low) / below
    tail = s * s**2 * _fma(s**2, _polynomial(s**2, _LOG_TAIL), 2 / 3)
    octaves = _LOG_TWO * k
    high, low = _two_sum(octaves, 2 * s)
    low = low + _fma(k, _LOG_TWO_LOW, _fma(k, _LOG_TWO, -octaves))
    return _two_sum(high, _fma(2 * s_low, 1 + s**2, low) + tail)


def power(x: Node, y: Node) -> Node:
    """x^y. Without FMA, the C library's is faster than splitting every product."""
    if not has_fma():
        return _libm("pow", x, y)
    high, low = _long_log(x)
    product = y * high
    error = select(lt(call("abs", product), 750), _fma(y, low, _fma(y, high, -product)), 0)
    unusual = either(_is_unusual(x), negate(lt(call("abs", y), math.inf)))
    return seldom(unusual, _libm("pow", x, y), exp(product, error))


def erfcx_positive(x: Node) -> Node:
    """e^(x^2) erfc(x), for x >= 0. The last steps are in order, where the terms are largest."""
    bounded = select(lt(1e300, x), 1e300, x)
    t = (bounded - 4) / (bounded + 4)
    return _horner(t, [*ERFCX[:4], _polynomial(t, ERFCX[4:])]) * HALF / (x + HALF)


def _erfc_of_magnitude(x: Node) -> Node:
    a = _clamp(call("abs", x), 0, 28)
    return erfcx_positive(a) * exp(-(a**2), -_error_of_square(a))


def erfc(x: Node) -> Node:
    """The complementary error function."""
    return select(lt(x, 0), 2 - _erfc_of_magnitude(x), _erfc_of_magnitude(x))


def erf(x: Node) -> Node:
    """The error function."""
    far = call("copysign", 1 - _erfc_of_magnitude(x), x)
    return select(lt(call("abs", x), 1), x * _polynomial(x**2, _ERF), far)


def loggamma(x: Node) -> Node:
    """log|gamma(x)|: by Stirling's series, or by the recurrence from near 2, where it is 0."""
    nearest = (x + _ROUNDER) - _ROUNDER
    z = x - nearest
    steps = select(eq(nearest, 0), x * (x + 1), select(eq(nearest, 1), x, 1))
    for k in range(2, 8):
        steps = steps * select(lt(k, nearest), z + k, 1)
    large = le(8, x)
    logarithm = call("log", select(large, x, steps))
    small = _fma(z, _polynomial(z, _LOGGAMMA), select(lt(nearest, 2), -logarithm, logarithm))
    series = _fma(1 / x, _polynomial((1 / x) ** 2, _STIRLING), math.log(2 * math.pi) / 2 - 0.5)
    usual = select(large, _fma(x - HALF, logarithm - 1, series), small)
    return seldom(_is_unusual(x), _libm("lgamma", x), usual)


def hypot(x: Node, y: Node) -> Node:
    """sqrt(x^2 + y^2)."""
    square = _fma(x, x, y**2)
    safe = either(both(lt(1e-280, square), lt(square, 1e280)), both(eq(x, 0), eq(y, 0)))
    return seldom(negate(safe), _libm("hypot", x, y), square**HALF)


VECTOR_MATH: dict[str, Callable[..., Node]] = {
    function.__name__: function
    for function in (exp, expm1, log, log1p, log1p_unit, tanh, sin, cos, erf, erfc, loggamma, hypot)
} | {"pow": power, "erfcx_positive": erfcx_positive}
