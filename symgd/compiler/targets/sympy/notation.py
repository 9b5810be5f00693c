"""SymPy as text in symgd's own notation, which reads back with the same meaning."""

import re
from typing import Any

import sympy as sp
from sympy.printing.precedence import PRECEDENCE, precedence
from sympy.printing.str import StrPrinter

from symgd.compiler.targets.sympy.forms import Entrywise, Operand, entry_indices

_ATOM, _PRODUCT = PRECEDENCE["Atom"], PRECEDENCE["Mul"]
_CALLS = (sp.Inverse, sp.DiagMatrix, sp.OneMatrix, sp.Identity, sp.Determinant, sp.Trace, sp.Sum)
_OPEN_SIZE = re.compile(r"(len|rows|cols|dim(\d+))\((.+)\)")


class TextPrinter(StrPrinter):
    """One line of text. A row or a column is a vector, which needs no transposing."""

    printmethod = "_notation"  # so that no class prints itself in SymPy's notation

    def derivative(self, function: Any, variables: list[Any]) -> str:
        """The left side of an equation."""
        if not variables:
            return str(self.doprint(function))
        below = " ".join(f"d{self.doprint(variable)}" for variable in variables)
        return f"{'d' if len(variables) == 1 else 'd2'}{self.doprint(function)}/{below}"

    def parenthesize(self, item: Any, level: int, strict: bool = False) -> str:
        text, strength = str(self._print(item)), _strength(item)
        return f"({text})" if strength < level or (strength == level and not strict) else text

    def _print_Symbol(self, symbol: Any) -> str:
        name = str(symbol.name)
        if not (size := _OPEN_SIZE.fullmatch(name)) or not symbol.is_integer:
            return quoted(name)
        place = int(size[2] or size[1] == "cols")
        return f"len({quoted(size[3])}{'.T' if size[1] == 'cols' else '[0]' * place})"

    _print_MatrixSymbol = _print_Symbol

    def _print_Integral(self, integral: Any) -> str:
        text = str(self._print(integral.function))
        for limits in integral.limits:
            text = f"integral({text}, {self.stringify(limits, ', ')})"
        return text

    def _print_FindRoot(self, root: Any) -> str:
        return f"find_root({self.stringify(root.args, ', ')})"

    def _print_Operand(self, operand: Any) -> str:
        return str(self._print(operand.args[0]))

    def _print_Float(self, number: Any) -> str:
        return repr(float(number))

    def _print_Exp1(self, _: Any) -> str:
        return "exp(1)"

    def _print_Indexed(self, entry: Any) -> str:
        return f"{self._print(entry.base.label)}[{self.stringify(entry.indices, ', ')}]"

    def _print_MatrixElement(self, entry: Any) -> str:
        parent = self.parenthesize(entry.parent, _ATOM, strict=True)
        if entry.parent.shape == (1, 1) and entry.parent.is_MatMul:
            row, *rest = entry.parent.args
            if isinstance(row, sp.Transpose):
                return f"dot({self._print(row.arg)}, {self._print(sp.MatMul(*rest))})"
        if entry.parent.shape == (1, 1):
            return parent
        return f"{parent}[{self.stringify(entry_indices(entry), ', ')}]"

    def _print_MatAdd(self, total: Any) -> str:
        first, *rest = sorted(map(self._print, total.args), key=lambda text: text.startswith("-"))
        return str(first + "".join(f" - {t[1:]}" if t[0] == "-" else f" + {t}" for t in rest))

    def _print_MatMul(self, product: Any) -> str:
        scale = sp.Mul(*(arg for arg in product.args if not arg.is_Matrix))
        sign = "-" * scale.could_extract_minus_sign()
        above, below = sp.fraction(-scale if sign else scale)
        text = self._chain([arg for arg in product.args if arg.is_Matrix])
        text = text if above == 1 else f"{self.parenthesize(above, _PRODUCT, strict=True)}*{text}"
        return sign + (text if below == 1 else f"{text}/{self.parenthesize(below, _PRODUCT)}")

    def _chain(self, matrices: list[Any]) -> str:
        """A product of matrices. A column that meets a row makes an outer product."""
        for k, matrix in enumerate(matrices[:-1], 1):
            if matrix.cols == 1:
                left, right = self._chain(matrices[:k]), self._chain(matrices[k:])
                is_outer = matrices[0].rows != 1 and matrices[-1].cols != 1
                return f"outer({left}, {right})" if is_outer else f"({left})*({right})"
        return "@".join(self.parenthesize(matrix, _PRODUCT) for matrix in matrices)

    def _print_HadamardProduct(self, product: Any) -> str:
        return "*".join(self.parenthesize(arg, _PRODUCT) for arg in product.args)

    def _print_Transpose(self, matrix: Any) -> str:
        return self.parenthesize(matrix.arg, _ATOM, strict=True) + ".T" * (1 not in matrix.shape)

    def _print_Entrywise(self, matrix: Any) -> str:
        return str(self._print(matrix.applied()))

    def _print_Inverse(self, matrix: Any) -> str:
        return f"inv({self._print(matrix.arg)})"

    def _print_Determinant(self, number: Any) -> str:
        return f"det({self._print(number.arg)})"

    def _print_Trace(self, number: Any) -> str:
        return f"trace({self._print(number.arg)})"

    def _print_DiagMatrix(self, matrix: Any) -> str:
        return f"diag({self._print(matrix.args[0])})"

    def _print_Identity(self, matrix: Any) -> str:
        return f"eye({self._print(matrix.rows)})"

    def _print_OneMatrix(self, matrix: Any) -> str:
        sides = [f"ones({self._print(length)})" for length in matrix.shape if length != 1]
        return f"outer({', '.join(sides)})" if len(sides) == 2 else "".join(sides) or "1"

    def _print_FunctionMatrix(self, matrix: Any) -> str:
        text = str(self._print(matrix.lamda.expr))
        for index, length in reversed(list(zip(matrix.lamda.variables, matrix.shape, strict=True))):
            text = f"[{text} for {self._print(index)} in range({self._print(length)})]"
        return text

    def _over(self, name: str, term: Any, *limits: Any) -> str:
        loops = (
            f" for {self._print(index)} in range({f'{self._print(first)}, ' * (first != 0)}"
            f"{self._print(last + 1)})"
            for index, first, last in reversed(limits)
        )
        return f"{name}({self._print(term)}{''.join(loops)})"

    def _print_Sum(self, total: Any) -> str:
        return self._over("sum", *total.args)

    def _print_Product(self, product: Any) -> str:
        return self._over("prod", *product.args)

    def _print_Function(self, call: Any) -> str:
        if call.args and type(call.args[-1]) is sp.Tuple:  # limits, and no case of a Piecewise
            return self._over(call.func.__name__, *call.args)
        return str(super()._print_Function(call))


def quoted(name: str) -> str:
    """A name as text has it."""
    return name if name.isidentifier() else f"`{' '.join(name.split())}`"


def _strength(item: Any) -> int:
    """How tightly the printed form binds."""
    if isinstance(item, Entrywise):
        return _strength(item.applied())
    if isinstance(item, Operand):
        return _strength(item.args[0])
    if isinstance(item, sp.MatMul | sp.HadamardProduct):
        return int(_PRODUCT)
    is_call = isinstance(item, (*_CALLS, sp.Product, sp.Function, sp.Transpose))
    return int(_ATOM if is_call else precedence(item))
