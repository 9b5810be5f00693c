"""A parsed text: its pieces, and its steps."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

EQUATION = "d/dt"  # among the names that a statement of differential equations uses


@dataclass(eq=False)
class Syntax:
    """A piece of a formula.

    Its `kind` is "number", "name", "truth", "operator", "prefix", "compare", "if", "call",
    "index", "transpose", "list" or "step"; or one of these:

    - "slice", "omitted" (a missing end of one) and "new axis" (`None`), among an index's children;
    - "keyword", an operand such as `axis=0`, last among a call's children;
    - "comprehension", whose children are its clauses and then its term. A clause is a "range"
      with its limits or an "each" with its array, whose text is the name that it binds; or else a
      condition. The text of a comprehension is "[" if it was typed in square brackets;
    - "function", a definition, whose children are an "argument" for each name and then its body;
    - "variable", of an integral or a root; "infinity", in their limits; and "through", a step's
      name in their expression, whose children are that name and the variables;
    - "effect", a step with `~`, and "drawn", a use of its effect; `effects.py` reads both;
    - "rate", "initial" and "jump", the statements of differential equations, whose text is the
      state. `text_equations.py` adds "time", "system", "at" (a state or a step at a time) and
      "symbol" (a name that is no step's);
    - "bound", a name that stands for its one child: an argument, a clause, or a call's result.
    """

    kind: str
    text: str
    children: list["Syntax"]
    start: int
    end: int


class Step(NamedTuple):
    """A statement before the result: the name that it defines, its text, and the names it uses."""

    name: str
    text: str
    uses: list[str]


@dataclass
class Program:
    """A parsed text: its pieces with operands first, so the last is the result.

    Attributes
    ----------
    declarations : the steps that only declare arrays, each as text such as "y[n]".
    effects : what each "effect" piece declares.
    """

    text: str
    pieces: list[Syntax] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    declarations: list[str] = field(default_factory=list)
    effects: dict[Syntax, Any] = field(default_factory=dict)

    @cached_property
    def assigned(self) -> set[str]:
        """The names of the steps that have a value."""
        return {piece.text for piece in self.pieces if piece.kind == "step"}

    def quote(self, piece: Syntax) -> str:
        """The piece as the user typed it, shortened for a message."""
        typed = self.text[piece.start : piece.end]
        return repr(typed if len(typed) <= 60 else f"{typed[:40]} ... {typed[-15:]}")


def names_in(pieces: list[Syntax]) -> list[str]:
    """The symbols, steps and functions that some pieces refer to."""
    return [piece.text for piece in pieces if piece.kind in ("name", "call")]
