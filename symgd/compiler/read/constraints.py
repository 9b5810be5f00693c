"""`subject_to`: relations in text or SymPy, each as formulas that must be 0, or at most 0."""

import functools
import numbers
from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

from symgd.compiler.read.declarations import is_sympy
from symgd.compiler.read.parser import parse
from symgd.compiler.read.syntax import Program, Syntax
from symgd.errors import SymgdError

_FORMS = "Write ==, <= or >= between two sides, as in 'sum(w) == 1' or '0 <= x*y <= 2'."
_REVERSED = {"<=": ">=", ">=": "<="}


class Comparison(NamedTuple):
    """Two sides, in text or SymPy, and "==", "<=" or ">=" between them."""

    left: Any
    sign: str
    right: Any


class Constraint(NamedTuple):
    """One item of `subject_to`.

    Attributes
    ----------
    text : as the user would recognise it.
    steps : the text's own named steps.
    is_range : whether the comparisons are the two limits of what both have on the left.
    """

    text: str
    steps: tuple[str, ...]
    comparisons: tuple[Comparison, ...]
    is_range: bool = False

    def formulas(self) -> list[Any]:
        """For each comparison, what must be 0 or at most 0."""
        sides = [
            (c.right, c.left) if c.sign == ">=" else (c.left, c.right) for c in self.comparisons
        ]
        return [self._difference(*pair) for pair in sides]

    def _difference(self, lesser: Any, greater: Any) -> Any:
        if isinstance(lesser, str):
            return "\n".join([*self.steps, f"({lesser}) - ({greater})"])
        try:
            return lesser - greater
        except (TypeError, ValueError):
            raise SymgdError(
                f"The two sides of the constraint {self.text!r} differ in shape. Give both one "
                "shape, or write it as text, where a number is held against each entry."
            ) from None


def read_constraints(subject_to: Any) -> tuple[Constraint, ...]:
    """Read one relation, or a list of them."""
    if isinstance(subject_to, Set | Mapping):
        raise SymgdError(f"subject_to needs a list of relations, in order. {_FORMS}")
    is_one = isinstance(subject_to, str) or is_sympy(subject_to)
    items = list(subject_to) if hasattr(subject_to, "__iter__") and not is_one else [subject_to]
    return tuple(_as_range(_read(item)) for item in items)


def _read(item: Any) -> Constraint:
    if isinstance(item, str):
        return _from_text(item)
    if is_sympy(item):
        from symgd.compiler.read.symbolic import brief

        text = brief(item, most=50_000)
        return Constraint(text, (), tuple(_from_sympy(item, text)))
    if isinstance(item, numbers.Integral) and item in (True, False):
        raise SymgdError(
            f"A constraint is just {item}, as Python's == compares SymPy expressions at once. "
            "Write sympy.Eq(left, right), or text."
        )
    raise SymgdError(
        f"A constraint is text or a SymPy relation, not a {type(item).__name__}. {_FORMS}"
    )


@functools.lru_cache(maxsize=256)
def _from_text(text: str) -> Constraint:
    try:
        program = parse(text)
    except SymgdError as error:
        raise SymgdError(f"Cannot read the constraint {text[:200]!r}. {_FORMS} {error}") from None
    steps = tuple(step.text for step in program.steps)
    return Constraint(text.strip(), steps, tuple(_comparisons(program)))


def _comparisons(program: Program) -> Iterator[Comparison]:
    def typed(piece: Syntax) -> str:
        return program.text[piece.start : piece.end]

    waiting = [program.pieces[-1]]
    while waiting:
        piece = waiting.pop()
        if piece.kind == "operator" and piece.text in ("and", "&"):
            waiting += piece.children[::-1]
        elif piece.kind == "compare" and piece.text != "!=":
            left, right = map(typed, piece.children)
            yield Comparison(left, _closed(piece.text), right)
        else:
            raise SymgdError(f"{program.quote(piece)} is not a constraint. {_FORMS}")


def _from_sympy(relation: Any, text: str) -> Iterator[Comparison]:
    import sympy as sp

    if isinstance(relation, sp.And):
        for part in relation.args:
            yield from _from_sympy(part, text)
    elif relation is sp.true or relation is sp.false:  # as the symbols' assumptions decided
        yield Comparison(sp.Integer(-1 if relation else 1), "<=", sp.Integer(0))
    elif isinstance(relation, sp.Rel) and relation.rel_op != "!=":
        yield Comparison(relation.lhs, _closed(relation.rel_op), relation.rhs)
    else:
        raise SymgdError(f"{text[:200]!r} is not a constraint. Use Eq, <= or >=, or And of those.")


def _closed(sign: str) -> str:
    """A strict inequality has no minimum on its edge, so it is given the edge."""
    return f"{sign[0]}="


def _as_range(constraint: Constraint) -> Constraint:
    """Two inequalities that share a side, and limit it both ways, have one multiplier."""
    if len(constraint.comparisons) != 2 or any(c.sign == "==" for c in constraint.comparisons):
        return constraint
    firsts, seconds = (
        (each, Comparison(each.right, _REVERSED[each.sign], each.left))
        for each in constraint.comparisons
    )
    for first in firsts[::-1]:
        for second in seconds:
            if first.left == second.left and first.sign != second.sign:
                return constraint._replace(comparisons=(first, second), is_range=True)
    return constraint
