"""`params` and `wrt`: which symbols, in what order, and with what shapes."""

import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

from symgd.compiler.read.tokens import NAME, unquoted
from symgd.errors import SymgdError
from symgd.libraries import libraries_of

_DECLARATION = re.compile(rf"({NAME})(?:\s*\[([^\]]*)\])?[\s,]*")
_LENGTH = re.compile(rf"[0-9]{{1,15}}|{NAME}|:?")


@dataclass(frozen=True)
class Declaration:
    """One parameter.

    Attributes
    ----------
    lengths : as declared in text, each digits, a size's name or "" for open; None if undeclared.
    symbol : the SymPy object, where one was given.
    """

    name: str
    lengths: tuple[str, ...] | None = None
    symbol: Any = None


def is_sympy(value: Any) -> bool:
    """Whether a value is one of SymPy's, without importing SymPy to ask."""
    return "sympy" in libraries_of(value)


def declarations(params: Any) -> list[Declaration]:
    """Read a symbol, a list of symbols or names, or text such as "W[4,p] b[4] c"."""
    found = _from_text(params) if isinstance(params, str) else _from_objects(params)
    if not found:
        raise SymgdError("No parameters were named. Name at least one, as in 'a b' or [a, b].")
    seen: set[str] = set()
    for declaration in found:
        if declaration.name in seen:
            raise SymgdError(f"The parameter {declaration.name!r} is named twice. Name it once.")
        seen.add(declaration.name)
    return found


def _from_objects(params: Any) -> list[Declaration]:
    if isinstance(params, Set | Mapping):
        raise SymgdError("The parameters need an order: give a list, not a set or a dict.")
    single = _is_symbol(params) or (
        getattr(params, "is_MatrixExpr", False) and not hasattr(params, "tolist")
    )
    items = [params] if single or not _is_listing(params) else list(params)
    return [_from_item(item) for item in items]


def _is_listing(params: Any) -> bool:
    return isinstance(params, Iterable) or hasattr(params, "tolist")


def _is_symbol(value: Any) -> bool:
    kinds = {kind.__name__ for kind in type(value).__mro__}
    return is_sympy(value) and bool(kinds & {"Symbol", "MatrixSymbol", "IndexedBase"})


def _from_item(item: Any) -> Declaration:
    if isinstance(item, Declaration):
        return item
    if isinstance(item, str):
        return _from_text(item)[0] if _DECLARATION.fullmatch(item) else Declaration(item)
    if not _is_symbol(item):
        raise SymgdError(
            f"{item!r} cannot be a parameter. Give symbols, whole vectors or matrices, or names."
        )
    return Declaration(str(item.name), symbol=item)


def _from_text(text: str) -> list[Declaration]:
    text = text.strip()
    found, position = [], 0
    while position < len(text):
        match = _DECLARATION.match(text, position)
        lengths = (
            None if not match or match[2] is None else [n.strip() for n in match[2].split(",")]
        )
        if match is None or not all(map(_LENGTH.fullmatch, lengths or ())):
            raise SymgdError(
                f"Cannot read the parameters at {text[position : position + 30]!r}. Write names "
                "with shapes, as in 'W[4,p] b[4] c', and `backticks` round any other name."
            )
        shape = None if lengths is None else tuple(unquoted(n).strip(":") for n in lengths)
        found.append(Declaration(unquoted(match[1]), shape))
        position = match.end()
    return found
