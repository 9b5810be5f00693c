"""Functions that are defined as formulas in simpler ones, chosen to lose no digits.

They are expanded after differentiation, so the `abs` and branches in them are no kinks.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from symgd.compiler.graph.build import PI, add_all, both, call, either, eq, le, lt, ne, select, when
from symgd.compiler.graph.facts import ANY_SIGN
from symgd.compiler.graph.node import HALF, ONE, Node, Operand, const, wrap

LOG_TWO = math.log(2)
ROOT_PI = math.sqrt(math.pi)
_BERNOULLI = [
    Fraction(*pair)
    for pair in [(1, 6), (-1, 30), (1, 42), (-1, 30), (5, 66), (-691, 2730), (7, 6), (-3617, 510)]
]
# Chebyshev fit of (1 + 2x) erfcx(x) in t = (x - 4)/(x + 4), for all x >= 0.
ERFCX = (
    1.2329951186255526, -0.1396211168405625, 0.015379652102610162,
    0.0680970542546862, -0.10103906603585294, 0.09373283499865172,
    -0.06633036582050367, 0.0371675155318432, -0.01619773397992426,
    0.005031970032548695, -0.0007577737141838885, -0.00019925700412184815,
    0.0001506231178516207, -2.439811794207995e-05, -1.1225140354449658e-05,
    5.707239573693257e-06, 2.980596055322769e-07, -8.218020654813044e-07,
    7.111912428010423e-08, 1.0683442926744586e-07, -1.6357383982124768e-08,
    -1.2544825403855518e-08, 1.5712153638319064e-09, 9.655408225482863e-10,
)  # fmt: skip


def polynomial(x: Node, coefficients: Sequence[Operand]) -> Node:
    """Horner's rule, the constant coefficient first."""
    total = wrap(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def seldom(condition: Node, rare: Operand, usual: Operand) -> Node:
    """A branch whose first side is costly and rare, so that kernels skip it when they can."""
    return call("seldom", condition, rare, usual)


def _decay(x: Node) -> Node:
    return call("exp", -call("abs", x))


def softplus(x: Node) -> Node:
    """log(1 + e^x)."""
    return select(lt(0, x), x, 0) + call("log1p_unit", _decay(x))


def sigmoid(x: Node) -> Node:
    """1 / (1 + e^-x)."""
    return select(lt(x, 0), _decay(x), 1) * (1 / (1 + _decay(x)))


def log_softplus(x: Node) -> Node:
    """log(log(1 + e^x))."""
    return select(lt(x, -37), x, call("log", call("softplus", x)))


def log_softplus_slope(x: Node) -> Node:
    """sigmoid(x)/softplus(x), by its series where both underflow or its own slope would cancel."""
    series = polynomial(call("exp", x), [1, -1 / 2, 5 / 12, -3 / 8])
    return select(lt(x, -10), series, call("sigmoid", x) / call("softplus", x))


def logistic(c: Node, d: Node, u: Node) -> Node:
    """1 / (c + d e^u), with the exponential and the divisor of logistic(d, c, -u)."""
    below, above = select(le(u, 0), 1, _decay(u)), select(le(-u, 0), 1, _decay(u))
    return select(both(eq(d, 0), lt(0, u)), 1 / c, below / (c * below + d * above))


def logistic_slopes(c: Node, d: Node, u: Node) -> tuple[Node, Node, Node]:
    """In c, d and u. The mirrored function is e^u times this one."""
    value, mirrored = call("logistic", c, d, u), call("logistic", d, c, -u)
    return -(value**2), -(value * mirrored), -(value * call("times_or_zero", d, mirrored))


def scaled_exp(d: Node, u: Node) -> Node:
    """d e^u, with the exponential of `logistic`."""
    return call("times_or_zero", d, select(lt(0, u), 1 / _decay(u), _decay(u)))


def log1p_scaled_exp(d: Node, u: Node) -> Node:
    """log|1 + d e^u|."""
    excess = call("scaled_exp", d, u)
    huge = both(ne(d, 0), either(lt(700, u), eq(call("abs", excess), math.inf)))
    return seldom(huge, u + call("log_abs", d + call("exp", -u)), call("log1p_abs", excess))


def logistic_share_slopes(d: Node, u: Node) -> tuple[Node, Node]:
    """Of d e^u / (1 + d e^u), in d and u."""
    rest = call("logistic", 1, d, u)
    return rest * call("logistic", d, 1, -u), rest * call("logistic_share", d, u)


def logaddexp(a: Node, b: Node) -> Node:
    """log(e^a + e^b), also where both are infinite."""
    return call("max", a, b) + call("log1p_unit", _decay(_gap(a, b)))


def _gap(a: Node, b: Node) -> Node:
    return select(eq(a, b), 0, a - b)


def logaddexp_slopes(a: Node, b: Node) -> tuple[Node, Node]:
    """The share of each term in e^a + e^b."""
    gap = select(both(eq(a, b), eq(call("abs", a), math.inf)), 0, a - b)
    return call("sigmoid", gap), call("sigmoid", -gap)


def log1mexp(x: Node) -> Node:
    """log(1 - e^x), for x <= 0."""
    return select(lt(-LOG_TWO, x), call("log", -call("expm1", x)), call("log1p", -call("exp", x)))


def log1mexp_exp(x: Node) -> Node:
    """log(1 - exp(-e^x)), the logarithm of the complementary log-log probability."""
    return select(lt(x, -37), x, call("log1mexp", -call("exp", x)))


def log1mexp_exp_slope(x: Node) -> Node:
    """m/(e^m - 1) at m = e^x: a series where its own slope would cancel, 0 where it underflows."""
    m = call("exp", x)
    series = polynomial(m, [1, -1 / 2, 1 / 12, 0, -1 / 720])
    return select(lt(x, -6), series, select(lt(7, x), 0, m * call("inverse_expm1", m)))


def pow1pm1(x: Node, k: Node) -> Node:
    """(1 + x)^k - 1."""
    return seldom(le(x, -1), (1 + x) ** k - 1, call("expm1", k * call("log1p", x)))


def pow1pm1_slopes(x: Node, k: Node) -> tuple[Node, Node]:
    """In x and k. At x = -1 they are those of a power of 0."""
    near = lt(call("abs", x), HALF)

    def power(exponent: Node) -> Node:
        return select(near, call("exp", exponent * call("log1p", x)), (1 + x) ** exponent)

    in_x = when(not_both_zero(1 + x, k), k * power(k - 1))
    return in_x, when(either(ne(x, -1), le(k, 0)), power(k) * call("log1p", x))


def logcosh(x: Node) -> Node:
    """log(cosh(x))."""
    magnitude = call("abs", x)
    excess = call("expm1", call("min", magnitude, 20))
    near = call("log1p", excess**2 / (2 * excess + 2))
    return select(lt(magnitude, 20), near, magnitude - LOG_TWO)


def sech_squared(x: Node) -> Node:
    """1 - tanh(x)^2, which that difference would round to 0 in the tails."""
    return 4 * _decay(2 * x) / (1 + _decay(2 * x)) ** 2


def xlogy(x: Node, y: Node) -> Node:
    """x log(y), and 0 where x and y both are."""
    return select(both(eq(x, 0), eq(y, 0)), 0, x * call("log", y))


def zero_times_infinity(a: Node, b: Node) -> Node:
    """The condition under which `times_or_zero` differs from a product."""
    return both(eq(a, 0), eq(call("abs", b), math.inf))


def hypot(a: Node, b: Node) -> Node:
    """sqrt(a^2 + b^2), rescaled by a power of two where the squares would leave the floats."""
    size = call("abs", a) + call("abs", b)
    huge, tiny = lt(1e150, size), lt(size, 1e-150)
    scale = select(huge, 2.0**-600, select(tiny, 2.0**600, 1))
    root = ((a * scale) ** 2 + (b * scale) ** 2) ** HALF
    return root * select(huge, 2.0**600, select(tiny, 2.0**-600, 1))


def sqrt1pm1(x: Node) -> Node:
    """sqrt(1 + x) - 1."""
    root = (1 + x) ** HALF
    return select(lt(x, 1), x / (root + 1), root - 1)


def not_both_zero(a: Node, b: Node) -> Node:
    """The condition under which a rule with a pole at (0, 0) applies."""
    return either(ne(a, 0), ne(b, 0))


def sign(x: Node) -> Node:
    """-1, 0 or 1, and NaN for NaN."""
    return select(lt(0, x), 1, select(lt(x, 0), -1, x))


def is_whole(x: Node) -> Node:
    """The condition that a number is whole."""
    return eq(call("floor", x), x)


def on_each_side(x: Node, function: Callable[[Node], Node]) -> Node:
    """A function of a branch as a branch of its values, which often do not vary with the row."""
    if x.op != "select":
        return function(x)
    return select(x.args[0], *(on_each_side(side, function) for side in x.args[1:]))


def unsigned(x: Node) -> Node:
    """A node of the same absolute value, without a branch that only picks its sign."""
    while x.op == "select" and x.args[1] is -x.args[2]:
        x = x.args[2] if x.args[1].op == "neg" else x.args[1]
    return x


def negative_power_sign(k: Node) -> Node:
    """The sign of a negative number to the power k, or NaN if there is no such power."""

    def sign(k: Node) -> Node:
        if k.op == "const":
            return const({0: 1, 1: -1}.get(k.attr % 2, math.nan))
        k = -k if k.op == "neg" else k
        return select(is_whole(k / 2), 1, select(is_whole(k), -1, math.nan))

    return on_each_side(k, sign)


def sign_of_power(base: Node, k: Node) -> Node:
    """The sign of base**k, which is 1 for a base of 0."""
    never = base.operation.sign_of(base, [ANY_SIGN] * len(base.args))[0] >= 0
    return ONE if never else select(lt(base, 0), negative_power_sign(k), 1)


def modulo(a: Node, b: Node) -> Node:
    """The remainder with the sign of b, as in Python and SymPy."""
    rest = call("fmod", a, b)
    return select(lt(rest * call("sign", b), 0), rest + b, rest)


def erfcx_positive(x: Node) -> Node:
    """e^(x^2) erfc(x), for x >= 0."""
    t = 1 - 8 / (x + 4)
    even, odd = polynomial(t**2, ERFCX[::2]), polynomial(t**2, ERFCX[1::2])
    return HALF * (even + t * odd) / (x + HALF)


def erfcx(x: Node) -> Node:
    """e^(x^2) erfc(x)."""
    return seldom(lt(x, 0), 2 * call("exp", x**2) - _upper_tail(x), _upper_tail(x))


def _gaussian(x: Node) -> Node:
    return call("exp", -(x**2))


def _upper_tail(x: Node) -> Node:
    return call("erfcx_positive", call("abs", x))


def log_erfc(x: Node) -> Node:
    """log(erfc(x)), as one logarithm of 1 + something wherever the result is near 0."""
    lower = call("log", select(lt(x, 0), 2 - _upper_tail(x) * _gaussian(x), _upper_tail(x)))
    away = lower - select(lt(x, 0), 0, x**2)
    return select(lt(call("abs", x), 1e-3), _log_erfc_series(x), away)


def log_half_erfc(x: Node) -> Node:
    """log(erfc(x)/2), the logarithm of a normal probability, which tends to 0 on the left."""
    tail = _upper_tail(x) / 2
    rest = tail * _gaussian(x)
    argument = select(lt(x, 0), 1 - rest, tail)
    # On the left, what rounding took from 1 - rest is put back, so that one logarithm serves.
    return call("log", argument) - select(lt(x, 0), (argument - 1 + rest) / argument, x**2)


def log_erfcx(x: Node) -> Node:
    """log(erfcx(x))."""
    return select(lt(x, 1), x**2 + call("log_erfc", x), call("log", _upper_tail(x)))


def _log_erfc_series(x: Node) -> Node:
    pi = math.pi
    series = [1, 1 / ROOT_PI, (4 - pi) / (3 * pi), 2 * (3 - pi) / (3 * pi * ROOT_PI)]
    return -2 / ROOT_PI * x * polynomial(x, [*series, (96 - 40 * pi + 3 * pi**2) / (30 * pi**2)])


def erfc_hazard(x: Node) -> Node:
    """2 e^(-x^2) / (sqrt(pi) erfc(x)): minus the slope of log(erfc(x))."""
    below = select(lt(x, 0), 2 - _upper_tail(x) * _gaussian(x), _upper_tail(x))
    return 2 / ROOT_PI * select(lt(x, 0), _gaussian(x), 1) / below


def erfc_hazard_excess(x: Node) -> Node:
    """erfc_hazard(x) - 2x, which that difference would lose in the upper tail."""
    far = -call("erfcx_derivative", 1, x) / call("erfcx", x)
    return seldom(lt(8, x), far, call("erfc_hazard", x) - 2 * x)


def erfcx_recurrence(order: Node, x: Node, value: Node, slope_of_erf: Operand) -> Node:
    """A derivative of erfcx, from its value and the slope of erf at 0."""
    previous, current = value, 2 * x * value - slope_of_erf
    for k in range(1, int(order.attr)):
        previous, current = current, 2 * x * current + 2 * k * previous
    return current


def erfcx_derivative(order: Node, x: Node) -> Node:
    """A derivative of erfcx: by recurrence, and by the asymptotic series where that cancels."""
    count, near = int(order.attr), erfcx_recurrence(order, x, call("erfcx", x), 2 / ROOT_PI)
    series = [
        (-1) ** (k + count) * math.factorial(2 * k + count) / (math.factorial(k) * 4**k * ROOT_PI)
        for k in range(20)
    ]
    return select(lt(8, x), polynomial(1 / x**2, series) / x ** (count + 1), near)


def sinc_derivative(order: Node, x: Node) -> Node:
    """A derivative of sin(x)/x: by recurrence, and by its Taylor series near 0."""
    count = int(order.attr)
    waves = [call("sin", x), call("cos", x), -call("sin", x), -call("cos", x)]
    far = waves[0] / x
    for k in range(1, count + 1):
        far = (waves[k % 4] - k * far) / x
    first = (count + 1) // 2
    series = [
        (-1) ** k / ((2 * k + 1) * math.factorial(2 * k - count)) for k in range(first, first + 10)
    ]
    return select(lt(call("abs", x), 1), x ** (count % 2) * polynomial(x**2, series), far)


def polygamma(order: Node, x: Node) -> Node:
    """A derivative of loggamma, reflected for x <= 0."""
    count = int(order.attr)
    positive = _polygamma_positive(count, select(le(x, 0), 1 - x, x))
    reflected = (-1) ** count * positive - PI ** (count + 1) * _cot_derivative(count, x)
    return seldom(le(x, 0), reflected, positive)


def _polygamma_positive(count: int, x: Node) -> Node:
    """Step up by the recurrence until the asymptotic series is exact to rounding."""
    steps = 10 + 2 * count
    z = x + steps
    series = [
        float(number * Fraction(math.factorial(2 * k + count - 1), math.factorial(2 * k)))
        for k, number in enumerate(_BERNOULLI, 1)
    ]
    inverse = 1 / z
    tail = HALF * math.factorial(count) + inverse * polynomial(inverse**2, series)
    if count == 0:
        return call("log", z) - inverse * tail - _harmonic(x, steps)
    skipped = add_all((1 / (x + k)) ** (count + 1) for k in reversed(range(steps)))
    far = inverse**count * (math.factorial(count - 1) + inverse * tail)
    return (-1) ** (count + 1) * (far + math.factorial(count) * skipped)


def _harmonic(x: Node, steps: int) -> Node:
    """The sum of 1/(x + k) for an even count of steps, with one division for them all."""
    x = call("min", x, 1e25)  # beyond this the sum is below rounding, and its parts overflow
    outer = x * (x + (steps - 1))
    above, below = ONE, outer
    for k in range(1, steps // 2):
        pair = outer + k * (steps - 1 - k)
        above, below = above * pair + below, below * pair
    return (2 * x + (steps - 1)) * above / below


def _cot_derivative(count: int, x: Node) -> Node:
    """A derivative of cot at pi x, as a polynomial in cot: cot' = -(1 + cot^2)."""
    coefficients = [0, 1]
    for _ in range(count):
        slope = [k * c for k, c in enumerate(coefficients)][1:]
        coefficients = [-a - b for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    fraction = x - call("floor", x + HALF)
    return polynomial(1 / call("tan", PI * fraction), [const(c) for c in coefficients])
