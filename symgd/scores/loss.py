"""A user's loss of `s` and `y`, checked, and evaluated row by row."""

import functools
import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from symgd import pickles
from symgd.compiler.read.formula import Statement
from symgd.errors import SymgdError, listing, suggestion
from symgd.runtime.data.groups import refuse_dependence
from symgd.runtime.data.values import name_of
from symgd.runtime.pointwise import pointwise


@functools.lru_cache(maxsize=64)
def _remembered(formula: Any) -> Statement:
    return Statement(formula, None, per_row=True, scalar=True, kind="loss")


def statement_of(formula: Any) -> Statement:
    """A formula in which every symbol is data. It is read once, however many clones ask."""
    if not isinstance(formula, str) and not hasattr(formula, "free_symbols"):
        raise SymgdError(f"A formula is text or a SymPy expression, not {formula!r:.60}.")
    return _remembered(formula)


class ScoreLoss:
    """A loss with the values of its constants.

    Attributes
    ----------
    is_joint : whether `s` is a vector, with a score for each class.
    """

    def __init__(self, formula: Any, constants: Mapping[Any, float] | None) -> None:
        self.formula, self.statement = formula, statement_of(formula)
        symbols = self.statement.lower().data
        refuse_dependence(
            self.statement.lower().roots, "This loss is taken row by row", "Fit it with sg.Loss."
        )
        if absent := [name for name in ("s", "y") if name not in symbols]:
            raise SymgdError(
                f"The loss lacks {listing(absent)}. Write it in the score s and the target y, "
                "as in '(y - s)**2'."
            )
        self.is_joint = bool(symbols["s"].shape)
        self.constants = _checked_constants(constants, [n for n in symbols if n not in ("s", "y")])

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {"formula": self.formula, "constants": self.constants}
        return pickles.reduced("ScoreLoss", fields, through="Loss")

    def __setstate__(self, released: dict[str, Any]) -> None:
        ScoreLoss.__init__(self, released["formula"], released["constants"])

    def derivatives(self, order: int, s: Any, y: Any) -> np.ndarray:
        """The loss and its derivatives in `s` up to `order`, along a new leading axis."""
        s, y = np.broadcast_arrays(s, y)
        data = {**self.constants, "s": s.ravel(), "y": y.ravel()}
        return pointwise(self.statement, "s", order, data).reshape(order + 1, *s.shape)

    def __call__(self, s: Any, y: Any) -> np.ndarray:
        return np.asarray(self.derivatives(0, s, y)[0])


def named_constants(constants: Any) -> dict[str, Any]:
    """A copy of the constants, with names for keys."""
    if not isinstance(constants, Mapping | None):
        raise SymgdError(f"constants must map names to numbers, not be {constants!r:.60}.")
    return {name_of(key): value for key, value in (constants or {}).items()}


def _checked_constants(constants: Any, needed: list[str]) -> dict[str, float]:
    named = named_constants(constants)
    for name, value in named.items():
        if name not in needed:
            raise SymgdError(
                f"constants names {name!r}, which is no constant of the loss."
                f"{suggestion(name, needed) or ' Remove it.'}"
            )
        if not (isinstance(value, numbers.Real) and math.isfinite(value)):
            raise SymgdError(f"The constant {name!r} must be a finite number, not {value!r:.60}.")
    if absent := [name for name in needed if name not in named]:
        raise SymgdError(
            f"The loss uses {listing(absent)} beside s and y. Give each a value, as in "
            f"constants={{{absent[0]!r}: 1.0}}."
        )
    return {name: float(value) for name, value in named.items()}
