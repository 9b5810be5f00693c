"""The calls in text by which a row sees other rows, and the order in which they are read."""

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING

from symgd.compiler.graph.node import ONE, Node
from symgd.compiler.graph.operations import CALLED
from symgd.compiler.read.across_rows import FOLDS, Previous, folded, groups_of, missing
from symgd.compiler.read.syntax import Program, Syntax
from symgd.compiler.read.tensor import Tensor
from symgd.errors import SymgdError

if TYPE_CHECKING:
    from symgd.compiler.read.text import TextReader

NAMES = ("prev", "missing", "count", "cumsum")
_KEYS = ("by", "order")
_USAGE = {
    "prev": "prev takes (what it carries, its value on the first row), as in prev(h, 1)",
    "missing": "missing takes one column",
    "count": "count takes no operand, and the groups: count(by=g), or count(by=all)",
    "cumsum": "cumsum takes one term and the order of the rows, as in cumsum(x, order=t)",
}


def sees_rows(piece: Syntax) -> bool:
    """Whether a piece is one of these calls. A reduction is one only if it is given a key."""
    if piece.kind != "call":
        return False
    has_key = any(child.kind == "keyword" and child.text in _KEYS for child in piece.children)
    is_fold = has_key and piece.text.lower() in FOLDS
    return is_fold or (piece.text in NAMES and piece.text not in CALLED)


def key_pieces(program: Program) -> list[Syntax]:
    """What follows each `by=`."""
    calls = (piece for piece in program.pieces if sees_rows(piece))
    keywords = (c for call in calls for c in call.children if c.kind == "keyword")
    return [keyword.children[0] for keyword in keywords if keyword.text == "by"]


def _is_all(piece: Syntax) -> bool:
    return piece.kind == "name" and piece.text == "all"


def is_prev(piece: Syntax) -> bool:
    """Whether a piece is a call of `prev`."""
    return piece.kind == "call" and piece.text == "prev"


class RowReader:
    """Reads those calls for a `TextReader`.

    Attributes
    ----------
    waiting : the pieces that name a later step inside `prev`, and so are read after all the steps.
    unread : the pieces that are only words, as `all` is after `by=`.
    """

    def __init__(self, reader: "TextReader") -> None:
        self.reader, program = reader, reader.program
        self.open: dict[Syntax, Previous] = {}
        self.unread = set(filter(_is_all, key_pieces(program)))
        self.waiting = _waiting(program) if any(map(is_prev, program.pieces)) else {}

    def call(self, piece: Syntax) -> Tensor:
        """The value of one call."""
        reader, name = self.reader, piece.text.lower()
        allowed = {"missing": (), "cumsum": _KEYS}.get(name, _KEYS[:1])
        keys = reader._keywords(piece, *allowed)
        operands = [child for child in piece.children if child.kind != "keyword"]
        needed = {"count": "by", "cumsum": "order"}.get(name)
        if len(operands) != {"prev": 2, "count": 0}.get(name, 1) or needed not in (None, *keys):
            raise SymgdError(f"{_USAGE.get(name, f'over rows, {name} takes one term')}.")
        if name == "missing":
            return reader.arrays.elementwise(
                partial(missing, reader.scope), reader._value(operands[0])
            )
        groups = self._groups(keys)
        if name == "prev":
            return self._previous(piece, *operands, groups=groups)
        if name == "count":
            return folded(reader.scope, "sum", Tensor(ONE), groups)
        return folded(reader.scope, name, reader._value(operands[0]), groups)

    def _groups(self, keys: dict[str, Syntax]) -> Node:
        by, value = keys.get("by"), self.reader._value
        listed = [] if by is None or _is_all(by) else by.children if by.kind == "list" else [by]
        return groups_of(
            list(map(value, listed)), value(keys["order"]) if "order" in keys else None
        )

    def _previous(self, piece: Syntax, *operands: Syntax, groups: Node) -> Tensor:
        reader, (carried, first) = self.reader, operands
        if carried in self.waiting:
            state = self.open[piece] = Previous(reader.arrays, reader._value(first), groups)
            return state.value
        term = reader._value(carried)
        outer = term.node.axes.difference(term.axes)
        state = Previous(reader.arrays, reader._value(first), groups, outer)
        state.carry(term)
        return state.value

    def close(self, piece: Syntax) -> Tensor:
        """Give an open call of `prev` what it carries, now that all steps are read."""
        self.open[piece].carry(self.reader._value(piece.children[0]))
        return self.open[piece].value


def _waiting(program: Program) -> dict[Syntax, None]:
    """The pieces that hold, inside `prev`, the name of a step that has not yet ended."""
    now = {program.pieces[-1], *(piece for piece in program.pieces if piece.kind == "step")}
    for piece in reversed(program.pieces):
        if piece in now:
            now.update(piece.children[is_prev(piece) :])
    left = Counter(piece.text for piece in program.pieces if piece.kind == "step")
    ended, early = set[str](), set[str]()
    waiting: dict[Syntax, None] = {}
    for piece in program.pieces:
        if piece.kind == "step":
            left[piece.text] -= 1
            ended.add(piece.text)
        elif piece.kind == "name" and left[piece.text] and piece in now:
            early.update({piece.text} - ended)
        elif piece.kind == "name" and left[piece.text]:
            _require_one_meaning(piece.text, piece.text in ended or left[piece.text] > 1)
            waiting[piece] = None
        elif any(child in waiting for child in piece.children[is_prev(piece) :]):
            waiting[piece] = None
    for piece in waiting:
        if piece.kind == "name" and piece.text in early:
            raise needs_itself(piece.text)
    return waiting


def _require_one_meaning(name: str, is_ambiguous: bool) -> None:
    if is_ambiguous:
        raise SymgdError(
            f"prev uses {name!r}, which is assigned more than once, so it is not clear which value "
            "of the row before is meant. Give each step a name of its own."
        )


def needs_itself(name: str) -> SymgdError:
    """The refusal of a step that is used before it has a value."""
    return SymgdError(
        f"The step {name!r} is needed on the same row before it has a value. Define it earlier; "
        f"or for its value on the row before, write prev({name}, first). If a column is meant, "
        "give the step another name."
    )
