"""The Faddeeva function w(z), behind the Voigt profile and Dawson's integral.

For Im z >= 0, w(z) is i/pi times the integral of exp(-t^2)/(z - t). The trapezoidal rule takes
that to rounding once the pole's residue is added (Matta and Reichel, 1971). The grid here is moved
to put Re z midway between two points, so no term is large. Each term of the real part is positive,
which keeps the digits of both the Gaussian core and the Lorentzian wings.
"""

import math

from symgd.compiler.graph.build import PI, add_all, both, call, either, eq, lt, select
from symgd.compiler.graph.node import HALF, ONE, ZERO, Node, const
from symgd.compiler.graph.special import ROOT_PI, polynomial

Pair = tuple[Node, Node]

_STEP = HALF  # the rule's error is exp(-(pi/step)^2)
_POINTS = 13  # on each side of 0, past which exp(-t^2) is below rounding
_FREQUENCY = 4 * math.pi  # 2 pi/step
_NEAR_X, _NEAR_Y = 30, _FREQUENCY / 2  # the residue counts only for z inside these
_SERIES_RADIUS, _SERIES_TERMS = 0.5, 14


def product(a: Pair, b: Pair) -> Pair:
    """Of two complex numbers."""
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _times_i(z: Pair, count: int) -> Pair:
    for _ in range(count % 4):
        z = -z[1], z[0]
    return z


def faddeeva(order: int, x: Node, y: Node, width: Node) -> Pair:
    """A derivative in x of w((x + iy)/width)/width, for y >= 0. The width may be 0."""
    near = both(lt(call("abs", x), _NEAR_X * width), lt(y, _NEAR_Y * width))
    unit = select(near, width, call("abs", x) + y)
    inverse = 1 / unit
    x, y, ratio = x * inverse, y * inverse, select(near, 1, width * inverse)
    shift = select(near, x - _STEP * (call("floor", x / _STEP) + HALF), _STEP / 2)
    rule, residue = _trapezoid(order, x, y, ratio, shift), _residue(order, x, y)
    parts = [a + select(near, b, 0) for a, b in zip(rule, residue, strict=True)]
    for _ in range(order + 1):
        parts = [part * inverse for part in parts]
    real, imaginary = (select(eq(unit, math.inf), 0, part) for part in parts)
    return real, imaginary


def _trapezoid(order: int, x: Node, y: Node, ratio: Node, shift: Node) -> Pair:
    """The rule at the points t = shift + k*step, for the pole (x + iy)/ratio."""
    middle = call("exp", -(shift**2))
    terms = [_term(order, x - ratio * shift, y, middle)]
    for side in (1, -1):
        growth, weight = call("exp", -side * 2 * _STEP * shift), middle
        for k in range(1, _POINTS + 1):
            weight = weight * growth
            distance = x - ratio * (shift + side * k * _STEP)
            terms.append(_term(order, distance, y, math.exp(-(k**2) / 4) * weight))
    scale = (-1) ** order * math.factorial(order) * _STEP / PI
    real, imaginary = (scale * add_all(part) for part in zip(*terms, strict=True))
    return -imaginary, real


def _term(order: int, x: Node, y: Node, weight: Node) -> Pair:
    """weight/(x + iy)^(order + 1)."""
    size = 1 / (x**2 + y**2)
    inverse = (1 / x, ZERO) if y is ZERO else (x * size, -(y * size))
    term = weight, ZERO
    for _ in range(order + 1):
        term = product(term, inverse)
    return term


def _residue(order: int, x: Node, y: Node) -> Pair:
    """A derivative of 2 exp(-z^2) s(z), where s is a logistic function of y, by Leibniz's rule."""
    size, angle = 2 * call("exp", (y - x) * (y + x)), 2 * x * y
    gaussians = [(ZERO, ZERO), (size * call("cos", angle), -size * call("sin", angle))]
    for k in range(order):
        (a, b), (c, d) = product((x, y), gaussians[-1]), gaussians[-2]
        gaussians.append((-2 * (a + k * c), -2 * (b + k * d)))
    share, powers, terms = 1 / (1 + call("exp", _FREQUENCY * y)), [0, 1], []
    for k in range(order + 1):
        factor = math.comb(order, k) * _FREQUENCY**k * polynomial(share, powers)
        terms.append(product((factor, ZERO), _times_i(gaussians[order - k + 1], k)))
        slope = [n * c for n, c in enumerate(powers)]  # the slope of s is s(1 - s)
        powers = [a - b for a, b in zip([*slope, 0], [0, *slope], strict=True)]
    real, imaginary = (add_all(part) for part in zip(*terms, strict=True))
    return real, imaginary


def voigt(part: int, order: Node, x: Node, sigma: Node, gamma: Node) -> Node:
    """A derivative in x of the Voigt profile (part 0), or of its dispersion (part 1)."""
    value = faddeeva(int(order.attr), x, gamma, math.sqrt(2) * sigma)[part] / ROOT_PI
    if order is ZERO and not part:
        value = select(eq(call("abs", x) + sigma + gamma, 0), math.inf, value)
    return select(either(lt(sigma, 0), lt(gamma, 0)), math.nan, value)


def dawson_derivative(order: Node, x: Node) -> Node:
    """A derivative of Dawson's integral. Near 0 the rule would cancel, and the series serves."""
    count = int(order.attr)
    series = [
        (-4) ** k * math.factorial(k) / math.factorial(2 * k + 1 - count)
        for k in range(count // 2, count // 2 + _SERIES_TERMS)
    ]
    near = x ** const(1 - count % 2) * polynomial(x**2, series)
    far = ROOT_PI / 2 * faddeeva(count, x, ZERO, ONE)[1]
    return select(lt(call("abs", x), _SERIES_RADIUS), near, far)
