"""A SymPy formula with steps, `where=[Eq(...), ...]`, as the text that says the same.

A step may name later ones, and a fit keeps its steps to predict with. Text already does both.
"""

from collections.abc import Collection, Iterator
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from symgd.compiler.graph.links.knots import depth_first
from symgd.compiler.read.builders import Previous, PreviousMatrix
from symgd.compiler.read.user_functions import definition, is_untabled
from symgd.compiler.targets.sympy.notation import TextPrinter, quoted
from symgd.errors import SymgdError

_USAGE = "Eq(h, ...) for a step, Eq(S(t).diff(t), ...) for a rate, or Eq(S(0), ...) for a start"


def with_where(formula: Any, where: Any) -> str:
    """The steps, each after those that it needs on the same row, and then the formula."""
    steps = list(where) if isinstance(where, list | tuple) else [where]
    for step in steps:
        if not (isinstance(step, sp.Eq) and (_is_name(step.lhs) or _state_of(step.lhs))):
            raise SymgdError(f"where= takes a list of {_USAGE}; not {str(step)[:80]}.")
    rates = [step for step in steps if isinstance(step.lhs, sp.Derivative)]
    named = {step.lhs: step for step in steps if _is_name(step.lhs)}
    if len(named) < sum(_is_name(step.lhs) for step in steps):
        raise SymgdError("where= defines one symbol twice. Give each step a symbol of its own.")
    needs = {step: [named[n] for n in _on_this_row(step.rhs) if n in named] for step in steps}
    in_time = set(depth_first(rates, needs, set()))
    writer, states = _Writer(), [rate.lhs.expr for rate in rates]
    lines = [
        _Writer(states * (step in in_time), writer.arrays).step(step)
        for step in depth_first(steps, needs, set())
    ]
    result = writer.formula(formula)
    declared = [_declaration(array) for array in writer.arrays if array not in named]
    return "\n".join([*declared, *lines, result])


def names_used(formula: Any) -> set[str]:
    """The names of an expression's symbols and unspecified functions."""
    return {each.name for each in formula.atoms(sp.Symbol, sp.MatrixSymbol, AppliedUndef)}


def _is_name(side: Any) -> bool:
    return isinstance(side, sp.Symbol | sp.MatrixSymbol)


def _state_of(side: Any) -> bool:
    is_rate = isinstance(side, sp.Derivative) and side.expr.args == side.variables
    state = side.expr if is_rate else side
    return isinstance(state, AppliedUndef) and len(state.args) == 1


def _on_this_row(expr: Any) -> Iterator[Any]:
    stack = [expr]
    while stack:
        yield (top := stack.pop())
        stack += top.args[isinstance(top, Previous | PreviousMatrix) :]


def _declaration(array: Any) -> str:
    shape = list(array.shape)
    if 1 in shape:
        shape.remove(1)
    lengths = (str(n) if str(n).isidentifier() or str(n).isdigit() else ":" for n in shape)
    return f"{quoted(array.name)}[{', '.join(lengths)}]"


class _Writer(TextPrinter):
    """Prints what users write, where `TextPrinter` prints what derivatives come to.

    Parameters
    ----------
    states : those of differential equations, such as S(t), if they are to be bare names.
    arrays : gathers the matrix symbols.
    """

    def __init__(self, states: Collection[Any] = (), arrays: dict[Any, None] | None = None) -> None:
        super().__init__()
        self.states, self.arrays = states, {} if arrays is None else arrays

    def formula(self, formula: Any) -> str:
        if isinstance(formula, list | tuple | sp.MatrixBase):
            return f"[{', '.join(map(self.formula, formula))}]"
        return formula if isinstance(formula, str) else str(self.doprint(formula))

    def step(self, step: Any) -> str:
        is_rate = isinstance(step.lhs, sp.Derivative)
        left = f"d{step.lhs.expr.name}/dt" if is_rate else self.doprint(step.lhs)
        return f"{left} = {self.doprint(step.rhs)}"

    def _print_Symbol(self, symbol: Any) -> str:
        if any(state.args == (symbol,) for state in self.states):
            return "t"
        if self.states and symbol.name == "t":
            raise SymgdError("In a rate, the name t is kept for the time. Rename that symbol.")
        return super()._print_Symbol(symbol)

    def _print_Dummy(self, symbol: Any) -> str:
        return quoted(f"{symbol.name}_{symbol.dummy_index}")

    def _print_Idx(self, index: Any) -> str:
        return str(self._print(index.label))

    def _print_MatrixSymbol(self, array: Any) -> str:
        self.arrays[array] = None
        return quoted(array.name)

    def _print_ImaginaryUnit(self, _: Any) -> str:
        return "1j"

    def _print_Infinity(self, _: Any) -> str:
        return "inf"

    def _print_NegativeInfinity(self, _: Any) -> str:
        return "-inf"

    def _print_NumberSymbol(self, number: Any) -> str:
        return repr(float(number))

    def _print_MatrixBase(self, matrix: Any) -> str:
        if matrix.shape == (1, 1):
            return f"({self._print(matrix[0])})"
        rows = [matrix] if 1 in matrix.shape else matrix.tolist()
        text = ", ".join(f"[{self.stringify(row, ', ')}]" for row in rows)
        return text if 1 in matrix.shape else f"[{text}]"

    def _print_ZeroMatrix(self, matrix: Any) -> str:
        return f"(0*{self._print(sp.OneMatrix(*matrix.shape))})"

    def _print_MatPow(self, power: Any) -> str:
        if not (power.exp.is_Integer and 0 < abs(power.exp) <= 64):
            raise SymgdError(f"With where=, write the matrix power {power} as a product.")
        base = f"({self._print(power.base)})"
        return f"({'@'.join([base if power.exp > 0 else f'inv{base}'] * abs(int(power.exp)))})"

    def _print_ElementwiseApplyFunction(self, matrix: Any) -> str:
        inner = sp.Symbol("#entry")
        body = str(self._print(matrix.function(inner)))
        return f"({body.replace(quoted(inner.name), f'({self._print(matrix.expr)})')})"

    def _print_Previous(self, call: Any) -> str:
        by = f", by=[{self.stringify(call.args[2:], ', ')}]" if call.args[2:] else ""
        return f"prev({self.stringify(call.args[:2], ', ')}{by})"

    _print_PreviousMatrix = _print_Previous

    def _print_Function(self, call: Any) -> str:
        if call in self.states:
            return quoted(call.name)
        if not isinstance(call, AppliedUndef) and is_untabled(call):
            if (formula := definition(call)) is None:
                raise SymgdError(f"With where=, the function {call.func} needs a formula.")
            return f"({self._print(formula)})"
        return super()._print_Function(call)
