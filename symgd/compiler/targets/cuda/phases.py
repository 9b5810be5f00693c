"""Divide a loop form among a GPU's threads: who runs each statement, and who owns each buffer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from symgd.compiler.graph.node import Array
from symgd.compiler.graph.walk import topological
from symgd.compiler.loops.form import (
    FIRST_ROW,
    OUT,
    Buffer,
    Fill,
    For,
    If,
    Loops,
    Nest,
    Pass,
    Statement,
    While,
    Write,
    nests_in,
)
from symgd.errors import SymgdError


class Phases(NamedTuple):
    """One thread runs `before`, many share out `rows`, and one runs `after`.

    Attributes
    ----------
    shared : the buffers that `before` and `after` write.
    totals : the sums over rows. Each thread has a copy of its own, and the copies are then added.
    scatters : whether rows add to the result itself, which then is one more such sum.
    """

    before: list[Statement]
    rows: Pass
    after: list[Statement]
    shared: list[Buffer]
    totals: list[Buffer]
    scatters: bool


def not_covered(what: str) -> SymgdError:
    """The error for a job that has no kernels on a GPU."""
    return SymgdError(
        f"The CUDA back end computes sums over independent rows, and does not cover {what}. "
        "Use backend='auto', with the data in NumPy arrays."
    )


def phases_of(loops: Loops) -> Phases:
    """Refuse any form but one pass over rows that need nothing of each other."""
    body = loops.body
    place = next((k for k, statement in enumerate(body) if type(statement) is Pass), len(body))
    before, after = body[:place], body[place + 1 :]
    rows = next((statement for statement in body if type(statement) is Pass), Pass([]))
    outside, inside = dict.fromkeys(_written([*before, *after])), set(_written(rows.body))
    buffers = [array for array in outside if isinstance(array, Buffer)]
    totals = [buffer for buffer in buffers if buffer in inside]
    writes = [write for nest in nests_in(rows.body) for write in nest.writes]
    if any(w.place.attr in totals and not (w.fold and w.fold.combine == "add") for w in writes):
        raise not_covered("rows that depend on each other")
    return Phases(
        [s for s in before if not (isinstance(s, Fill) and s.array in totals)],  # 0 already
        rows,
        after,
        [buffer for buffer in buffers if buffer not in inside],
        totals,
        any(map(_scatters, writes)),
    )


def _written(body: Sequence[Statement]) -> Iterator[Array]:
    """The arrays that statements write. A second pass or a scan among them is refused."""
    for statement in body:
        if isinstance(statement, Nest):
            yield from (write.place.attr for write in statement.writes)
        elif isinstance(statement, Fill):
            yield statement.array
        elif isinstance(statement, For | While | If):
            yield from _written(statement.body)
        else:
            raise not_covered("rows that depend on each other")


def _scatters(write: Write) -> bool:
    """Whether a row writes to a place in the result that other rows may write to."""
    return write.place.attr.name == OUT and FIRST_ROW not in topological([write.place])
