"""The formula as typed, in mpmath's arithmetic. It knows no derivative rule and no rewrite."""

import functools
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import mpmath
import numpy as np

from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.operations import Operation
from symgd.compiler.graph.walk import topological
from symgd.compiler.read.tensor import Tensor


@functools.cache
def context(digits: int) -> Any:
    """Arithmetic of our own, so that the user's mpmath settings stay as they are."""
    mp = mpmath.mp.clone()
    mp.dps = digits
    return mp


class Precise(Interpreter):
    """Values as arrays of mpmath numbers: NaN outside the domain, and where mpmath gives up."""

    reach: Any = Operation.precise_limit  # in place of that limit, where no other is stated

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
        return node.operation.precise_value(node, self)

    def in_floats(self, node: Node) -> Any:
        """A node that would take too long in this arithmetic, with only a double's digits."""
        names = {part.operation.symbol(part) for part in topological([node])}
        floats = {k: np.asarray(v, float) if k in names else v for k, v in self.values.items()}
        return np.frompyfunc(self.mp.mpf, 1, 1)(Interpreter(floats)(node))

    def entrywise(self, node: Node, function: Callable[..., Any]) -> Any:
        """A function of mpmath's context and of one entry of each operand, at all entries."""
        mp, limit = self.mp, node.operation.precise_limit
        limit = self.reach if limit == Operation.precise_limit and node.op != "user" else limit

        def entry(*given: Any) -> Any:
            operands = [mp.mpf(x) for x in given]
            if any(mp.isnan(x) or abs(x) > limit for x in operands):
                return mp.nan
            if (
                node.op == "pow"
                and operands[0]
                and abs(operands[1] * mp.mag(operands[0])) > self.reach
            ):
                return mp.nan
            try:
                value = function(mp, *operands)
            except (ArithmeticError, ValueError, TypeError, mp.NoConvergence):
                return mp.nan
            return mp.nan if mp.im(value) else mp.re(value)

        return np.frompyfunc(entry, len(node.args), 1)(*self.operands(node))
