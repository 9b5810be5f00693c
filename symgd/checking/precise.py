"""The formula as typed, in mpmath's arithmetic. It knows no derivative rule and no rewrite."""

import functools
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import mpmath
import numpy as np

from symgd.compiler.graph.build import COMPARISONS
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import Node
from symgd.compiler.read.tensor import Tensor

# Past this, an exponential or a wave would take mpmath longer than anyone waits.
_LARGEST_OPERAND = 1e15
_SLOW_WHEN_LARGE = ("gammainc", "gammaincc", "besselj", "bessely", "besseli", "besselk")
_ANY_OPERAND = (
    "add", "mul", "div", "neg", "log", "log1p", "abs", "sign", "max", "min", "hypot", "cbrt",
    "atan", "atan2", "asinh", "acosh", "xlogy",
)  # fmt: skip
_CONSTANTS = {"pi": "pi", "GoldenRatio": "phi", "EulerGamma": "euler", "Catalan": "catalan"}


@functools.cache
def context(digits: int) -> Any:
    """Arithmetic of our own, so that the user's mpmath settings stay as they are."""
    mp = mpmath.mp.clone()
    mp.dps = digits
    return mp


def _power(mp: Any, base: Any, exponent: Any) -> Any:
    if base and abs(exponent * mp.mag(base)) > _LARGEST_OPERAND:
        return mp.nan
    return mp.power(base, exponent)


def _sinc(mp: Any, order: Any, x: Any) -> Any:
    return mp.sinc(x) if order == 0 else mp.diff(mp.sinc, x, int(order))


_DEFINITIONS: dict[str, Callable[..., Any]] = {
    "add": lambda mp, a, b: a + b,
    "mul": lambda mp, a, b: a * b,
    "div": lambda mp, a, b: a / b if b else a * mp.inf,
    "neg": lambda mp, a: -a,
    "pow": _power,
    "abs": lambda mp, x: abs(x),
    "max": lambda mp, a, b: max(a, b),
    "min": lambda mp, a, b: min(a, b),
    "clip": lambda mp, index, length: max(min(index, length - 1), mp.zero),
    "mod": lambda mp, a, b: a - b * mp.floor(a / b),
    "cbrt": lambda mp, x: mp.sign(x) * mp.cbrt(abs(x)),
    "softplus": lambda mp, x: mp.log1p(mp.exp(x)),
    "sigmoid": lambda mp, x: 1 / (1 + mp.exp(-x)),
    "logaddexp": lambda mp, a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "xlogy": lambda mp, x, y: x * mp.log(y) if x or y else x,
    "erfcx": lambda mp, x: mp.exp(x * x) * mp.erfc(x),
    "sinc_derivative": _sinc,
    "loggamma": lambda mp, x: mp.re(mp.loggamma(x)),
    "polygamma": lambda mp, order, x: mp.psi(int(order), x) if x > -1e4 else mp.nan,
    "gammainc": lambda mp, s, x: mp.gammainc(s, 0, x, regularized=True),
    "gammaincc": lambda mp, s, x: mp.gammainc(s, x, mp.inf, regularized=True),
    "Ei": lambda mp, x: mp.ei(x),
    "lambertw": lambda mp, x, k: mp.lambertw(x, int(k)),
}


class Precise(Interpreter):
    """Values as arrays of mpmath numbers: NaN outside the domain, and where mpmath gives up."""

    def __init__(self, values: Mapping[str, Any], digits: int) -> None:
        self.mp = context(digits)
        super().__init__(values)

    def flat(self, outputs: Sequence[Tensor]) -> Any:
        """The outputs' entries, end to end."""
        return np.concatenate([np.ravel(self.spread(t.node, t.axes)) for t in outputs])

    def number(self, value: Any) -> Any:
        if isinstance(value, Fraction):
            return self.mp.mpf(value.numerator) / value.denominator
        return self.mp.mpf(value)

    def compute(self, node: Node) -> Any:
        if node.op == "named" and node.attr[0] in _CONSTANTS:
            return +getattr(self.mp, _CONSTANTS[node.attr[0]])
        return super().compute(node)

    def apply(self, node: Node, operands: list[Any]) -> Any:
        if node.op in ("and", "or", "not", "select", "when"):
            zero = [self.mp.zero] if node.op == "when" else []
            if node.op in ("select", "when"):
                return np.where(operands[0], *(np.asarray(x, object) for x in operands[1:] + zero))[
                    ()
                ]
            return super().apply(node, operands)
        if node.op in COMPARISONS:
            return np.asarray(np.frompyfunc(COMPARISONS[node.op], 2, 1)(*operands), dtype=bool)
        function = np.frompyfunc(functools.partial(self._entry, node), len(operands), 1)
        return function(*operands)

    def _entry(self, node: Node, *operands: Any) -> Any:
        mp = self.mp
        operands = tuple(map(mp.mpf, operands))
        limit = 1e3 if node.op in _SLOW_WHEN_LARGE else _LARGEST_OPERAND
        bounded = node.op not in (*_ANY_OPERAND, "pow")
        if any(mp.isnan(x) or (bounded and abs(x) > limit) for x in operands):
            return mp.nan
        if node.op == "mul" and not all(operands) and any(map(mp.isinf, operands)):
            return mp.zero  # 0 log 0
        try:
            if node.op == "user":
                return self._users(node.attr, operands)
            definition = _DEFINITIONS.get(node.op)
            value = definition(mp, *operands) if definition else getattr(mp, node.op)(*operands)
        except (ArithmeticError, ValueError, TypeError, mp.NoConvergence):
            return mp.nan
        return mp.nan if mp.im(value) else mp.re(value)

    def _users(self, user: Any, operands: tuple[Any, ...]) -> Any:
        if hasattr(user.function, "_imp_"):
            return self.mp.mpf(float(user.compute(*map(float, operands))))
        import sympy as sp

        value = user.function(*(sp.Float(x, self.mp.dps) for x in operands)).evalf(self.mp.dps)
        return self.mp.mpf(value._mpf_) if value.is_Float else self.mp.mpf(float(value))

    def of_matrices(self, op: str, stack: Any) -> Any:
        whole = op == "inverse"
        result = np.full(stack.shape if whole else stack.shape[:-2], self.mp.nan, dtype=object)
        for at in np.ndindex(stack.shape[:-2]):
            square = self.mp.matrix(stack[at].tolist())
            if all(map(self.mp.isfinite, square)) and (determinant := self.mp.det(square)):
                result[at] = (square**-1).tolist() if whole else determinant
            elif not whole and all(map(self.mp.isfinite, square)):
                result[at] = self.mp.zero
        return result[()]
