"""Which names in a text are vectors, and which are matrices."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice

from symgd.compiler.read.array_functions import array_functions
from symgd.compiler.read.syntax import Program, Syntax
from symgd.compiler.read.text_rows import is_prev, sees_rows

_MOST_PIECES_TRIED = 50_000
_SEVERAL = {"`", "``"}  # no names, and more than one: what holds these says nothing of any name


def rank_candidates(
    programs: Iterable[Program], known: Mapping[str, int], capitals_are_matrices: bool
) -> Iterator[dict[str, int]]:
    """Yield readings of the names, the likeliest first, until the caller finds one that fits.

    An operand of `@` or `dot` may be a vector or a matrix, and only the rest of the formula tells.
    Failing those, a name that is indexed may have one more axis than it has indices.
    """
    programs = list(programs)
    ranks: dict[str, int] = {}
    doubtful: dict[str, None] = {}
    for program in programs:
        _gather(program, ranks, doubtful)
    open_names = [name for name in doubtful if name not in known and ranks[name] == 1]
    others = [name for name in ranks if name not in known and name not in open_names]
    if capitals_are_matrices:
        ranks.update({name: 2 for name in open_names if name[0].isupper()})
    ranks.update(known)
    changed = {name: 3 - ranks[name] for name in open_names} | {n: ranks[n] + 1 for n in others}
    wider = (some for some in _subsets(list(changed)) if not set(some).isdisjoint(others))
    tries = 2 + _MOST_PIECES_TRIED // max(sum(len(program.pieces) for program in programs), 100)
    for some in islice(chain(_subsets(open_names), wider if others else ()), tries):
        yield ranks | {name: changed[name] for name in some}


def _subsets(names: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return chain.from_iterable(combinations(names, k) for k in range(len(names) + 1))


def _gather(program: Program, ranks: dict[str, int], doubtful: dict[str, None]) -> None:
    sole_names: dict[Syntax, set[str]] = {}
    steps: dict[str, set[str]] = {}
    arrays: list[tuple[Syntax, int, bool]] = []
    for piece in program.pieces:
        names = set().union(*(sole_names[child] for child in piece.children))
        if piece.kind == "name" and piece.text != "pi":
            names = steps.get(piece.text, {piece.text})
        elif piece.kind in ("range", "keyword"):
            names = set()
        elif (names and _makes_an_array(piece)) or piece.kind == "at":
            names = _SEVERAL
        elif piece.kind == "initial" or (is_prev(piece) and piece.children[1:]):
            names = sole_names[piece.children[1]] or _SEVERAL
        sole_names[piece] = set(islice(names, 2))
        if piece.kind == "step":
            steps[piece.text] = sole_names[piece]
        arrays.extend(array_operands(piece))
    for operand, rank, is_doubtful in arrays:
        # Whatever array an expression in one name is, that name is an array too: sum(w**2).
        if len(sole_names[operand]) == 1:
            (name,) = sole_names[operand]
            while operand.kind == "transpose":
                operand = operand.children[0]
            direct = operand.kind == "name" and operand.text == name
            ranks[name] = max(ranks.get(name, 0), rank if direct else 1)
            if is_doubtful or not direct:
                doubtful[name] = None


def _makes_an_array(piece: Syntax) -> bool:
    """Whether the piece is an array even if all the names in it are numbers."""
    of_a_length = piece.kind == "call" and array_functions().get(piece.text) == (0,)
    return of_a_length or piece.kind in ("list", "comprehension")


def array_operands(piece: Syntax) -> list[tuple[Syntax, int, bool]]:
    """The operands that must be arrays, each with its least rank and whether it may have more."""
    if piece.kind == "index":
        count = sum(index.kind != "new axis" for index in piece.children[1:])
        return [(piece.children[0], count, False)]
    if piece.kind == "each":
        return [(piece.children[0], 1, False)]
    if (piece.kind, piece.text) in (("operator", "@"), ("call", "dot")):
        return [(child, 1, True) for child in piece.children]
    if piece.kind != "call" or sees_rows(piece):
        return []
    operands = [child for child in piece.children if child.kind != "keyword"]
    ranks = array_functions().get(piece.text, ())
    if len(operands) != len(ranks):
        return []
    axes = [c.children[0] for c in piece.children if (c.kind, c.text) == ("keyword", "axis")]
    if any(axis.kind == "list" or axis.text == "1" for axis in axes):
        ranks = (2,)
    is_doubtful = piece.text in ("diag", "solve") or bool(axes)
    return [(each, rank, is_doubtful) for each, rank in zip(operands, ranks, strict=False) if rank]
