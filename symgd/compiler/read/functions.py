"""The element-wise functions that a formula may call, by the names that users know."""

import contextlib
import inspect
import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce

from symgd.compiler.graph.build import as_number, call, eq, indicator, le, lt, mul_all, ne, select
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.families.functions import Function
from symgd.compiler.graph.node import HALF, ONE, ZERO, Node, const, is_integer, power
from symgd.compiler.graph.operations import CALLED
from symgd.compiler.graph.special import sign_of_power
from symgd.errors import SymgdError

MOST_POLYGAMMA_ORDER = 20
_MOST_BINOMIAL_FACTORS = 8
_FOLDED = ("sqrt", "log", "sin", "cos", "tan")  # they bring any number into the range of floats
RELATIONS: dict[str, Callable[[Node, Node], Node]] = {
    "<": lt,
    "<=": le,
    ">": lambda a, b: lt(b, a),
    ">=": lambda a, b: le(b, a),
    "==": eq,
    "!=": ne,
}


def _log(x: Node, base: Node | None = None) -> Node:
    return call("log", x) if base is None else call("log", x) / call("log", base)


def _factorial(x: Node) -> Node:
    return call("gamma", x + 1)


def _binomial(n: Node, k: Node) -> Node:
    if is_integer(n) and n.attr < 0:  # where the poles of the gammas cancel
        return sign_of_power(-ONE, k) * _binomial(k - n - 1, k)
    if is_integer(k) and 0 <= k.attr <= _MOST_BINOMIAL_FACTORS:
        return mul_all((n - j) / (j + 1) for j in range(int(k.attr)))
    return _factorial(n) / (_factorial(k) * _factorial(n - k))


def _beta(a: Node, b: Node) -> Node:
    return call("gamma", a) * call("gamma", b) / call("gamma", a + b)


def _beta_interval(a: Node, b: Node, start: Node, end: Node) -> Node:
    if end is ONE:
        return call("betaincc", a, b, start)
    return call("betainc", a, b, end) - (ZERO if start is ZERO else call("betainc", a, b, start))


def _betainc(a: Node, b: Node, x: Node, end: Node | None = None) -> Node:
    """SciPy's; or with four operands SymPy's, which is not regularised."""
    return call("betainc", a, b, x) if end is None else _beta(a, b) * _beta_interval(a, b, x, end)


def _uppergamma(a: Node, x: Node) -> Node:
    if a is ZERO:
        return -call("Ei", -x) + call("domain", x)
    if a.op == "const" and a.attr < 0:
        return call("gamma_tail", 0, a, x)
    return call("gamma", a) * call("gammaincc", a, x)


def _heaviside(x: Node, at_zero: Node = HALF) -> Node:
    return select(eq(x, 0), at_zero, (call("sign", x) + 1) / 2)


def _polygamma(order: Node, x: Node) -> Node:
    if not (is_integer(order) and 0 <= order.attr <= MOST_POLYGAMMA_ORDER):
        raise SymgdError(
            f"The order of polygamma must be a whole number from 0 to {MOST_POLYGAMMA_ORDER}, "
            f"not {describe(order)}."
        )
    return call("polygamma", order, x)


def _lambertw(x: Node, branch: Node = ZERO) -> Node:
    if branch not in (ZERO, -ONE):
        raise SymgdError(f"LambertW is real on the branches 0 and -1, not {describe(branch)}.")
    return call("lambertw", x, branch)


def _chained(op: str) -> Callable[..., Node]:
    return lambda first, *rest: reduce(lambda a, b: call(op, a, b), rest, first)


def _reciprocal(op: str) -> Callable[..., Node]:
    return lambda x: 1 / call(op, x)


def _of_reciprocal(op: str) -> Callable[..., Node]:
    return lambda x: call(op, 1 / x)


def _of_complex(op: str) -> Callable[..., Node]:
    """`complex_numbers.py` takes it out again, once it is known what is complex."""
    return lambda z: call(op, z)


_RECIPROCALS = {
    "cot": "tan", "sec": "cos", "csc": "sin", "coth": "tanh", "sech": "cosh", "csch": "sinh"
}  # fmt: skip
_SYNONYMS = {
    "max": "Max", "min": "Min", "maximum": "Max", "minimum": "Min", "ln": "log", "ceil": "ceiling",
    "Sqrt": "sqrt", "pow": "Pow", "real": "re", "imag": "im", "conj": "conjugate", "angle": "arg",
}  # fmt: skip

# Functions that are formulas in those of the table, or that check or complete their operands.
_COMPOSED: dict[str, Callable[..., Node]] = {
    **{name: _reciprocal(op) for name, op in _RECIPROCALS.items()},
    **{f"a{name}": _of_reciprocal(f"a{op}") for name, op in _RECIPROCALS.items() if op != "tan"},
    "log": _log,
    "log2": lambda x: _log(x, const(2)),
    "log10": lambda x: _log(x, const(10)),
    "exp2": lambda x: power(const(2), x),
    "sqrt": lambda x: x**HALF,
    "root": lambda x, n: x ** (1 / n),
    "Pow": power,
    "Rational": lambda p, q: p / q,
    "Max": _chained("max"),
    "Min": _chained("min"),
    "relu": lambda x: call("max", x, 0),
    "clip": lambda x, lower, upper: call("min", call("max", x, lower), upper),
    "Heaviside": _heaviside,
    "KroneckerDelta": lambda i, j: indicator(eq(i, j)),
    "ceiling": lambda x: -call("floor", -x),
    "frac": lambda x: x - call("floor", x),
    **{name: _of_complex(name) for name in ("re", "im", "conjugate", "arg")},
    "sinc": lambda x: call("sinc_derivative", 0, x),
    "normal_cdf": lambda x: call("erfc", -x / const(2) ** HALF) / 2,
    "factorial": _factorial,
    "binomial": _binomial,
    "beta": _beta,
    "polygamma": _polygamma,
    "digamma": lambda x: call("polygamma", 0, x),
    "trigamma": lambda x: call("polygamma", 1, x),
    "gammainc": lambda a, x: call("gammainc", a, x),
    "gammaincc": lambda a, x: call("gammaincc", a, x),
    "betainc": _betainc,
    "betaincc": lambda a, b, x: call("betaincc", a, b, x),
    "betainc_regularized": _beta_interval,
    "lowergamma": lambda s, x: call("gamma", s) * call("gammainc", s, x),
    "uppergamma": _uppergamma,
    "LambertW": _lambertw,
}
_COMPOSED.update({synonym: _COMPOSED[name] for synonym, name in _SYNONYMS.items()})


def function_names() -> set[str]:
    """The names of all element-wise functions."""
    return {*_COMPOSED, *(name for name, entry in CALLED.items() if isinstance(entry, Function))}


def is_function(name: str) -> bool:
    """Whether a name is among those."""
    return name in _COMPOSED or isinstance(CALLED.get(name), Function)


def apply_function(name: str, *operands: Node) -> Node:
    """Call an element-wise function by its name."""
    args = [as_number(operand) for operand in operands]
    if name in _COMPOSED:
        with contextlib.suppress(TypeError):
            return _fold_beyond_floats(_COMPOSED[name](*args))
        wanted = ", ".join(inspect.signature(_COMPOSED[name]).parameters)
    elif len(args) == (entry := CALLED[name]).arity:
        return _fold_beyond_floats(call(entry.name, *args))
    else:
        wanted = "x" if entry.arity == 1 else ", ".join("abcdefgh"[: entry.arity])
    raise SymgdError(f"{name} takes ({wanted}), not {len(operands)} operands.")


def _fold_beyond_floats(node: Node) -> Node:
    """Compute a function of an exact number now, if rounding that number first would spoil it."""
    operand = node.args[0] if node.args else node
    exact = operand.op == "const" and isinstance(operand.attr, Fraction) and operand is not ZERO
    name = "sqrt" if node.op == "pow" and node.args[1] is HALF else node.op
    if not exact or name not in _FOLDED or 1e-300 < abs(operand.attr) <= 2**53:
        return node
    import mpmath

    with mpmath.workprec(128 + abs(operand.attr.numerator).bit_length()):
        x = mpmath.mpf(operand.attr.numerator) / operand.attr.denominator
        value = getattr(mpmath, name)(x)
        real = isinstance(value, mpmath.mpf) and math.isfinite(value)
        return const(float(value)) if real else node


def raise_to(base: Node, exponent: Node) -> Node:
    """base ** exponent, as typed."""
    return apply_function("Pow", base, exponent)
