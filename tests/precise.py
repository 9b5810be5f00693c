"""A formula as typed, in mpmath with so many digits that no spelling loses any that matter."""

import itertools

import mpmath
import numpy as np

DIGITS = 560  # 1 - sigmoid(1000) cancels 435 of them, and a second difference 60 more
STEP = mpmath.mpf(2) ** -100

_FUNCTIONS = (
    "exp log sqrt sin cos sinh cosh tanh erf erfc gamma loggamma factorial binomial beta pi "
    "besseli besselk tan atan atanh asinh acos besselj digamma"
)
NAMES = {name: getattr(mpmath, name) for name in _FUNCTIONS.split()} | {
    "Ei": mpmath.ei,
    "LambertW": mpmath.lambertw,
    "lowergamma": lambda a, x: mpmath.gammainc(a, 0, x),
    "uppergamma": mpmath.gammainc,
    "Max": max,
    "Min": min,
    "Abs": abs,
    "Piecewise": lambda *pairs: next(value for value, holds in pairs if holds),
    "prod": mpmath.fprod,
}


def derivatives(function, at, digits=DIGITS):
    """The value, gradient and Hessian of a function of a list, by central differences."""
    with mpmath.workdps(digits):
        point = [mpmath.mpf(x) for x in at]
        steps = [STEP * (min(abs(x), 1) or 1) for x in point]

        def moved(*moves):
            shifted = list(point)
            for k, sign in moves:
                shifted[k] += sign * steps[k]
            return function(shifted)

        value, size = moved(), len(at)
        gradient, hessian = np.zeros(size), np.zeros((size, size))
        bends = []
        for k in range(size):
            up, down = moved((k, 1)), moved((k, -1))
            gradient[k] = (up - down) / (2 * steps[k])
            bends.append(up + down - 2 * value)
            hessian[k, k] = bends[k] / steps[k] ** 2
        for j, k in itertools.combinations(range(size), 2):
            bend = moved((j, 1), (k, 1)) + moved((j, -1), (k, -1)) - 2 * value
            hessian[j, k] = hessian[k, j] = (bend - bends[j] - bends[k]) / (2 * steps[j] * steps[k])
        return float(value), gradient, hessian


def of_text(text, at, data=None, digits=DIGITS):
    """The value, gradient and Hessian of a text in the names of `at`."""
    code = compile(text, "<formula>", "eval")
    constants = {name: mpmath.mpf(value) for name, value in (data or {}).items()}
    return derivatives(
        lambda point: eval(code, NAMES | constants | dict(zip(at, point, strict=True))),
        list(at.values()),
        digits,
    )
