"""A formula in; one stand-alone source file out, with its value and derivatives."""

from symgd.compiler.read.formula import Formula
from symgd.compiler.targets.export.c import CFile
from symgd.compiler.targets.export.jitted import NumbaFile
from symgd.compiler.targets.export.subject import Subject
from symgd.compiler.targets.export.vectorised import NumpyFile
from symgd.errors import SymgdError, suggestion

_FILES = {"numba": NumbaFile, "numpy": NumpyFile, "c": CFile}


def source(
    formula: Formula,
    kind: str,
    reduction: str | None,
    language: str,
    name: str,
    columns: frozenset[str] | None,
) -> str:
    """Write a function or a loss, and its derivatives, as source code.

    Parameters
    ----------
    kind : "function", "loss", "least squares" or "likelihood".
    reduction : "mean" or "sum" for a loss.
    language : "numba", "numpy" or "c".
    name : the prefix of the C functions.
    columns : the symbols that vary by row, or None if the loss has no data yet.
    """
    if not isinstance(language, str) or language.lower() not in _FILES:
        raise SymgdError(
            f"The language must be 'numba', 'numpy' or 'c', not {language!r}."
            f"{suggestion(str(language), _FILES)}"
        )
    if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
        raise SymgdError(
            f"The name {name!r} cannot begin a function's name. Use ASCII letters, digits and "
            "underscores, with no digit first."
        )
    return _FILES[language.lower()](Subject(formula, kind, reduction, columns), name).text()
