"""Which names in a text are vectors, and which are matrices."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, combinations, islice

from symgd.compiler.read.parser import Program, Syntax
from symgd.compiler.read.text import array_functions

_MOST_PIECES_TRIED = 50_000


def rank_candidates(
    programs: Iterable[Program], known: Mapping[str, int], capitals_are_matrices: bool
) -> Iterator[dict[str, int]]:
    """Yield readings of the names, the likeliest first, until the caller finds one that fits.

    An operand of `@` or `dot` may be a vector or a matrix, and only the rest of the formula tells.
    """
    programs = list(programs)
    ranks: dict[str, int] = {}
    doubtful: dict[str, None] = {}
    for program in programs:
        _gather(program, ranks, doubtful)
    open_names = [name for name in doubtful if name not in known and ranks[name] == 1]
    if capitals_are_matrices:
        ranks.update({name: 2 for name in open_names if name[0].isupper()})
    ranks.update(known)
    flips = chain.from_iterable(combinations(open_names, k) for k in range(len(open_names) + 1))
    pieces = sum(len(program.pieces) for program in programs)
    for flipped in islice(flips, 2 + _MOST_PIECES_TRIED // max(pieces, 100)):
        yield ranks | {name: 3 - ranks[name] for name in flipped}


def _gather(program: Program, ranks: dict[str, int], doubtful: dict[str, None]) -> None:
    sole_names: dict[Syntax, set[str]] = {}
    steps: dict[str, set[str]] = {}
    arrays: list[tuple[Syntax, int, bool]] = []
    for piece in program.pieces:
        names = set().union(*(sole_names[child] for child in piece.children))
        if piece.kind == "name" and piece.text != "pi":
            names = steps.get(piece.text, {piece.text})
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


def array_operands(piece: Syntax) -> list[tuple[Syntax, int, bool]]:
    """The operands that must be arrays, each with its least rank and whether it may have more."""
    if piece.kind == "index":
        return [(piece.children[0], len(piece.children) - 1, False)]
    if (piece.kind, piece.text) in (("operator", "@"), ("call", "dot")):
        return [(child, 1, True) for child in piece.children]
    if piece.kind == "call" and len(piece.children) == 1:
        rank = 1 if piece.text in ("max", "min") else array_functions().get(piece.text)
        return [(piece.children[0], rank, piece.text == "diag")] if rank else []
    return []
