"""SymPy's LaTeX printer, made safe for any name and plain for vectors."""

import re
from typing import Any

from sympy.printing.latex import LatexPrinter as _LatexPrinter
from sympy.printing.latex import greek_letters_set
from sympy.printing.precedence import PRECEDENCE

from symgd.compiler.targets.sympy.forms import entry_indices

_PLAIN_NAME = re.compile(r"([A-Za-z]+)(?:_?([0-9]+)|_([A-Za-z0-9]+))?")
_ESCAPES = str.maketrans(
    {sign: "\\" + sign for sign in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
)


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

    def _print_MatrixElement(self, entry: Any) -> str:
        parent = self.parenthesize(entry.parent, PRECEDENCE["Atom"], strict=True)
        if entry.parent.shape == (1, 1):
            return str(parent)
        return f"{{{parent}}}_{{{','.join(map(self._print, entry_indices(entry)))}}}"

    def _print_DiagMatrix(self, expr: Any) -> str:
        return rf"\operatorname{{diag}}\left({self._print(expr.args[0])}\right)"

    def _print_FunctionMatrix(self, expr: Any) -> str:
        indices = ",".join(map(self._print, expr.lamda.variables))
        return rf"\left[{self._print(expr.lamda.expr)}\right]_{{{indices}}}"
