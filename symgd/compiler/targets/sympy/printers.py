"""SymPy's text and LaTeX printers, made safe for any name and plain for vectors."""

import re
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter as _LatexPrinter
from sympy.printing.latex import greek_letters_set
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

_PLAIN_NAME = re.compile(r"([A-Za-z]+)(?:_?([0-9]+)|_([A-Za-z0-9]+))?")
_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
)


def _indices(entry: Any) -> list[Any]:
    """A vector's entry has one index."""
    if entry.parent.cols == 1:
        return [entry.i]
    return [entry.j] if entry.parent.rows == 1 else [entry.i, entry.j]


class _Operand(sp.Symbol):
    """Stands for a matrix inside an element-wise function. Its name is the printed matrix."""


def _applied(printer: Any, expr: Any, marked: str) -> str:
    """The function of an element-wise matrix, at that matrix; `marked` unless it is one call."""
    (variable,), body = expr.function.variables, expr.function.expr
    printed = printer._print(expr.expr)
    only_in_calls = all(
        isinstance(part, sp.Function) or variable not in part.args
        for part in sp.preorder_traversal(body)
    )
    if not (expr.expr.is_symbol or only_in_calls):
        printed = f"({printed})"
    applied = body.xreplace({variable: _Operand(printed)})
    return ("%s" if isinstance(applied, sp.Function) else marked) % str(printer._print(applied))


class TextPrinter(StrPrinter):
    """One line of text. Products of arrays are matrix products, except inside `each(...)`."""

    def derivative(self, function: Any, variables: list[Any]) -> str:
        """The left side of an equation."""
        if not variables:
            return str(self.doprint(function))
        below = " ".join(f"d{self.doprint(variable)}" for variable in variables)
        return f"{'d' if len(variables) == 1 else 'd2'}{self.doprint(function)}/{below}"

    def _print_Symbol(self, symbol: Any) -> str:
        name = str(symbol.name)
        is_plain = name.isidentifier() or re.fullmatch(r"\w+\(\w+\)", name)
        return name if is_plain else f"`{' '.join(name.split())}`"

    _print_MatrixSymbol = _print_Symbol

    def _print__Operand(self, symbol: Any) -> str:
        return str(symbol.name)

    def _print_Float(self, number: Any) -> str:
        return repr(float(number))

    def _print_Indexed(self, entry: Any) -> str:
        return f"{self._print(entry.base.label)}[{self.stringify(entry.indices, ', ')}]"

    def _print_MatrixElement(self, entry: Any) -> str:
        parent = self.parenthesize(entry.parent, PRECEDENCE["Atom"], strict=True)
        if entry.parent.shape == (1, 1) and entry.parent.is_MatMul:
            row, *rest = entry.parent.args
            if isinstance(row, sp.Transpose):
                return f"dot({self._print(row.arg)}, {self._print(sp.MatMul(*rest))})"
        if entry.parent.shape == (1, 1):
            return str(parent)
        return f"{parent}[{self.stringify(_indices(entry), ', ')}]"

    def _print_Entrywise(self, expr: Any) -> str:
        return _applied(self, expr, "each(%s)")

    def _print_DiagMatrix(self, expr: Any) -> str:
        return f"diag({self._print(expr.args[0])})"

    def _print_OneMatrix(self, expr: Any) -> str:
        return f"ones({self.stringify([n for n in expr.shape if n != 1], ', ')})"

    def _print_FunctionMatrix(self, expr: Any) -> str:
        indices = self.stringify(expr.lamda.variables, ", ")
        return f"matrix({indices} -> {self._print(expr.lamda.expr)})"


class LatexPrinter(_LatexPrinter):
    """LaTeX in which no name is read as a command."""

    @staticmethod
    def text(words: str) -> str:
        """Words in a formula."""
        return rf"\text{{{' '.join(words.split()).translate(_ESCAPES)}}}"

    def derivative(self, function: Any, variables: list[Any]) -> str:
        """The left side of an equation."""
        if not variables:
            return str(self.doprint(function))
        below = r"\,".join(rf"\partial {self.doprint(variable)}" for variable in variables)
        order = "" if len(variables) == 1 else "^2"
        return rf"\frac{{\partial{order} {self.doprint(function)}}}{{{below}}}"

    def _print_Symbol(self, symbol: Any, style: str = "plain") -> str:
        name = str(symbol.name)
        match = _PLAIN_NAME.fullmatch(name)
        if match is None:
            return self.text(name)
        stem, subscript = match[1], match[2] or match[3]
        if stem in greek_letters_set and stem != "omicron":
            stem = "\\" + stem
        elif len(stem) > 1:
            stem = rf"\mathit{{{stem}}}"
        return f"{stem}_{{{subscript}}}" if subscript else stem

    _print_MatrixSymbol = _print_Symbol

    def _print__Operand(self, symbol: Any) -> str:
        return f"{{{symbol.name}}}"

    def _print_MatrixElement(self, entry: Any) -> str:
        parent = self.parenthesize(entry.parent, PRECEDENCE["Atom"], strict=True)
        if entry.parent.shape == (1, 1):
            return str(parent)
        return f"{{{parent}}}_{{{','.join(map(self._print, _indices(entry)))}}}"

    def _print_Entrywise(self, expr: Any) -> str:
        return _applied(self, expr, r"\left[%s\right]_\circ")

    def _print_DiagMatrix(self, expr: Any) -> str:
        return rf"\operatorname{{diag}}\left({self._print(expr.args[0])}\right)"

    def _print_FunctionMatrix(self, expr: Any) -> str:
        indices = ",".join(map(self._print, expr.lamda.variables))
        return rf"\left[{self._print(expr.lamda.expr)}\right]_{{{indices}}}"
