"""Functions of complex numbers, each as a real and an imaginary part.

Branches are the principal ones, as in NumPy. Quotients, logarithms and powers do not square a
modulus, which could overflow.
"""

from collections.abc import Callable
from functools import reduce

from symgd.compiler.graph.build import PI, both, call, either, eq, lt, ne, select
from symgd.compiler.graph.faddeeva import Pair, product
from symgd.compiler.graph.families.profiles import VOIGT_PARTS
from symgd.compiler.graph.node import HALF, ONE, TWO, ZERO, Node, is_integer

_MOST_MULTIPLIED_POWER = 1024


def _product(a: Pair, b: Pair) -> Pair | Node:
    are_conjugate = a[0] is b[0] and a[1] is -b[1] and a[1] is not ZERO
    return squared_modulus(a) if are_conjugate else product(a, b)


def _quotient(a: Pair, b: Pair) -> Pair:
    if b[1] is ZERO:
        return a[0] / b[0], a[1] / b[0]
    if b[0] is ZERO:
        return a[1] / b[1], -a[0] / b[1]
    size = call("hypot", *b)
    real, imaginary = product(a, (b[0] / size, -b[1] / size))
    return real / size, imaginary / size


def modulus(z: Pair) -> Node:
    """The absolute value."""
    return call("abs", z[1]) if z[0] is ZERO else call("hypot", *z)


def squared_modulus(z: Pair) -> Node:
    """Its square, which is smooth at 0, where a perfect fit puts it."""
    return z[0] ** 2 + z[1] ** 2


def argument(z: Pair) -> Node:
    """The angle, from -pi to pi."""
    if z[0] is ZERO:
        return call("sign", z[1]) * PI / 2
    return select(lt(z[0], 0), PI, 0) if z[1] is ZERO else call("atan2", z[1], z[0])


def polar(size: Node, angle: Node) -> Pair:
    """The number of this modulus and argument."""
    if angle.op == "neg":  # so that the parts of conjugates cancel
        return size * call("cos", -angle), -size * call("sin", -angle)
    return size * call("cos", angle), size * call("sin", angle)


def _exp(z: Pair) -> Pair:
    return polar(call("exp", z[0]), z[1])


def _expm1(z: Pair) -> Pair:
    real = call("expm1", z[0]) * call("cos", z[1]) - 2 * call("sin", z[1] / 2) ** 2
    return real, _exp(z)[1]


def _log(z: Pair) -> Pair:
    return call("log", modulus(z)), argument(z)


def _log1p(z: Pair) -> Pair:
    small = call("log1p", z[0] * (2 + z[0]) + z[1] ** 2) / 2
    real, imaginary = _log((1 + z[0], z[1]))
    return select(lt(modulus(z), HALF), small, real), imaginary


def _power(z: Pair, exponent: Pair) -> Pair:
    count = exponent[0]
    if exponent[1] is not ZERO:
        return _exp(product(exponent, _log(z)))
    if not is_integer(count) or abs(count.attr) > _MOST_MULTIPLIED_POWER:
        return polar(modulus(z) ** count, count * argument(z))
    squares = [z if count.attr > 0 else _quotient((ONE, ZERO), z)]
    digits = f"{abs(int(count.attr)):b}"[::-1]
    for _ in digits[1:]:
        real, imaginary = squares[-1]
        squares.append((real**2 - imaginary**2, TWO * (real * imaginary)))
    chosen = (square for square, digit in zip(squares, digits, strict=True) if digit == "1")
    return reduce(product, chosen, (ONE, ZERO))


def _sinh(z: Pair) -> Pair:
    return call("sinh", z[0]) * call("cos", z[1]), call("cosh", z[0]) * call("sin", z[1])


def _cosh(z: Pair) -> Pair:
    return call("cosh", z[0]) * call("cos", z[1]), call("sinh", z[0]) * call("sin", z[1])


def _tanh(z: Pair) -> Pair:
    """In functions that stay finite, however large the real part."""
    tangent, secant, cosine = call("tanh", z[0]), call("sech_squared", z[0]), call("cos", z[1])
    below = tangent**2 + secant * cosine**2
    return tangent / below, secant * call("sin", z[1]) * cosine / below


def _turned(z: Pair) -> Pair:
    return -z[1], z[0]


def _circular(odd: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """sin(z) is -i sinh(iz), and so for tan."""
    return lambda z: _negated(_turned(odd(_turned(z))))


def _negated(z: Pair) -> Pair:
    return -z[0], -z[1]


def _erfcx(z: Pair) -> Pair:
    """The Faddeeva function of iz, reflected where that lies below the real axis."""
    is_left = lt(z[0], 0)
    x, y = (select(is_left, -part, part) for part in _turned(z))
    w = [PI**HALF * call(part, 0, x, HALF**HALF, y) for part in VOIGT_PARTS]
    mirror = _exp(product(z, z))
    real, imaginary = (select(is_left, 2 * a - b, b) for a, b in zip(mirror, w, strict=True))
    return real, imaginary


def _erfc(z: Pair) -> Pair:
    return product(_exp(_negated(product(z, z))), _erfcx(z))


# Of the operands as pairs. A rule that gives one node gives a real number or a condition.
RULES: dict[str, Callable[..., Pair | Node]] = {
    "imaginary": lambda x: (ZERO, x[0]),
    "re": lambda z: z[0],
    "im": lambda z: z[1],
    "conjugate": lambda z: (z[0], -z[1]),
    "arg": argument,
    "abs": modulus,
    "squared_modulus": squared_modulus,
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "neg": _negated,
    "mul": _product,
    "div": _quotient,
    "pow": _power,
    "eq": lambda a, b: both(eq(a[0], b[0]), eq(a[1], b[1])),
    "ne": lambda a, b: either(ne(a[0], b[0]), ne(a[1], b[1])),
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _circular(_sinh),
    "cos": lambda z: _cosh(_turned(z)),
    "tan": _circular(_tanh),
    "erfc": _erfc,
    "erfcx": _erfcx,
}
