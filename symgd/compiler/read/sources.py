"""The items of a formula, each made ready for its reader."""

import numbers
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import Node, const
from symgd.compiler.read.declarations import is_sympy
from symgd.compiler.read.effects import with_effects
from symgd.compiler.read.inline import inlined
from symgd.compiler.read.parser import parse
from symgd.compiler.read.syntax import Program, Syntax
from symgd.compiler.read.variables import with_variables
from symgd.errors import SymgdError


def items_of(formula: Any) -> list[Any] | None:
    """The entries of a formula given as a list or as an explicit matrix."""
    explicit = is_sympy(formula) and (
        hasattr(formula, "tolist") or type(formula).__name__ == "Tuple"
    )
    if not (explicit or isinstance(formula, list | tuple)):
        return None
    items = list(formula)
    if not items:
        raise SymgdError("The formula is an empty list. Give at least one expression.")
    return items


def source_of(item: Any) -> Any:
    """Text as a `Program`, a number as a node, and a SymPy expression as it is."""
    if isinstance(item, str):
        return _with_equations(with_effects(inlined(with_variables(parse(item)))))
    if is_sympy(item) and hasattr(item, "args"):
        return item
    if isinstance(item, numbers.Real):
        return const(Fraction(item) if isinstance(item, numbers.Rational) else float(item))
    raise SymgdError(
        f"A formula is text, a SymPy expression or a list of them, not a {type(item).__name__}."
    )


def names_under(roots: Iterable[Syntax]) -> set[str]:
    """The names that some pieces use, but for those in initial values."""
    stack, seen = list(roots), set[Syntax]()
    while stack:
        if (piece := stack.pop()) not in seen and piece.kind != "initial":
            seen.add(piece)
            stack += piece.children
    return {piece.text for piece in seen if piece.kind == "name"}


def _with_equations(program: Program) -> Program:
    if not any(piece.kind == "rate" for piece in program.pieces):
        return program
    from symgd.compiler.read.text_equations import with_equations

    return with_equations(program)


def text_of(source: Any) -> str:
    """A source as the user would recognise it."""
    if isinstance(source, Program):
        return source.text.strip()
    if isinstance(source, Node):
        return describe(source)
    from symgd.compiler.read.symbolic import brief

    return brief(source, most=50_000)
