"""The pieces of SymPy from which each operation spells itself, without importing SymPy."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from symgd.compiler.graph.node import Number
from symgd.compiler.read.builders import FindRoot
from symgd.compiler.read.symbolic_matrices import Maximum
from symgd.compiler.targets.sympy import forms
from symgd.errors import SymgdError

# SymPy would rewrite these: Abs and re for complex symbols, and erfc(-u) into 2 - erfc(u).
_KEPT_AS_TYPED = (sp.Abs, sp.re, sp.erfc)


def number(value: Number) -> Any:
    """A constant, with every digit of a float."""
    if isinstance(value, Fraction | int):
        return sp.Rational(value.numerator, value.denominator)
    if (16 * value).is_integer() and abs(value) < 2**20:  # the graph holds 1/2 as a float
        return sp.Rational(value)
    # Code printers show only as many digits as the Float claims.
    return sp.Float(value, 15 if float(f"{value:.15g}") == value else 17)


@dataclass
class Speller:
    """Builds calls, of a SymPy class or its name, for one node of a `ScalarWriter`."""

    evaluate: bool  # whether SymPy is given the chance to look inside the operands
    writer: Any = None
    branching: bool = False  # whether there is a branch under the node
    number, element = staticmethod(number), MatrixElement

    def __call__(self, kind: Any, *operands: Any) -> Any:
        kind = getattr(sp, kind) if isinstance(kind, str) else kind
        operands = tuple(map(sp.S, operands))
        if self.evaluate and kind in (sp.Max, sp.Min) and not all(x.is_Number for x in operands):
            return kind(*operands, evaluate=False)  # comparing expressions is slow
        if self.evaluate and not _is_spoilt_by_sympy(kind, operands):
            return kind(*operands)
        return forms.unevaluated(kind, *operands)

    def checked(self, name: str, *operands: Any) -> Any:
        """A call that always goes through SymPy's constructor."""
        return getattr(sp, name)(*operands)

    def named(self, name: str, value: float) -> Any:
        """A constant, under its name if SymPy has that."""
        known = getattr(sp.S, name.replace("pi", "Pi"), None)
        return known if isinstance(known, sp.NumberSymbol) else sp.Float(value)

    def div(self, a: Any, b: Any) -> Any:
        """a / b."""
        return self(sp.Mul, a, self(sp.Pow, b, -1))

    def branch(self, condition: Any, if_true: Any, if_false: Any = sp.S.Zero) -> Any:
        """A Piecewise, as one list of cases. A NaN at the end is what SymPy gives by default."""
        pair = sp.functions.elementary.piecewise.ExprCondPair
        rest = if_false.args if isinstance(if_false, sp.Piecewise) else [(if_false, sp.true)]
        cases = [(if_true, condition), *(case for case in rest if case[0] is not sp.nan)]
        return self(sp.Piecewise, *(self(pair, *case) for case in cases))

    def over(self, name: str, term: Any, limits: Any) -> Any:
        """A Sum or a Product."""
        if self.branching:
            return forms.unevaluated(getattr(forms, name), term, limits)
        return self(name, term, limits)

    def implicit(self, name: str, body: Any, variable: Any, lo: Any, hi: Any) -> Any:
        """An integral or a root."""
        if name == "find_root":
            return FindRoot(body, variable, lo, hi)
        return forms.unevaluated(sp.Integral, body, sp.Tuple(variable, lo, hi))

    def state(self, name: str, *operands: Any) -> Any:
        """A state of differential equations, or a sensitivity of one, at a time."""
        if not self.writer.for_report:
            raise SymgdError(
                f"The state {name} has no formula, so SymPy cannot hold its derivatives. For their "
                "values, use sg.compile."
            )
        return self(sp.Function(name), *operands)

    def maximum(self, term: Any, limits: Any) -> Any:
        """The greatest term."""
        if self.writer.for_report:
            return sp.Function("max")(term, limits)
        return Maximum(self.matrix(term, limits, (sp.Dummy(), 0, 0)))

    def matrix(self, entry: Any, rows: Any, columns: Any) -> Any:
        """A matrix, from its general entry and the limits of its indices."""
        general = sp.Lambda((rows[0], columns[0]), entry)
        return forms.FunctionMatrix(rows[2] + 1, columns[2] + 1, general)


def _is_spoilt_by_sympy(kind: Any, operands: tuple[Any, ...]) -> bool:
    """Whether SymPy's rewriting on construction would do harm."""
    if kind in _KEPT_AS_TYPED:
        return True
    constant = operands[0].as_coeff_Add()[0] if kind is sp.exp else sp.S.Zero
    if constant.is_Float and abs(constant) > 30:  # exp(950.0 - t) would be 3.8e412*exp(-t)
        return True
    # Functions tidy the signs of sums in their operand, and mistake sums of matrices for those.
    is_call = issubclass(kind, sp.Function) and kind is not sp.Piecewise
    return is_call and any(operand.has(sp.MatAdd) for operand in operands)
