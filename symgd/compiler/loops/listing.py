"""The loop form as a few lines of text."""

import itertools
import re
from collections.abc import Iterator, Sequence

from symgd.compiler.graph.build import ROW, axis, extent
from symgd.compiler.graph.describe import describe
from symgd.compiler.graph.node import ZERO, Node
from symgd.compiler.graph.walk import substitute
from symgd.compiler.loops.form import (
    OUT,
    Delegated,
    Fill,
    For,
    If,
    Loops,
    Nest,
    Pass,
    Scan,
    Statement,
    While,
)

_MOST_LINES = 40
_DEPTH = 3  # of an expression, past which it is cut off


def list_loops(loops: Loops) -> str:
    """The first statements, with buffers called t0, t1 and so on."""
    lines = list(itertools.islice(_lines(loops.body, "  "), _MOST_LINES + 1))
    lines[_MOST_LINES:] = ["  ... and more"] * (len(lines) > _MOST_LINES)
    return re.sub(r"#buffer (?=\d)", "t", "\n".join(lines)).replace(OUT, "out")


def _lines(body: Sequence[Statement], indent: str) -> Iterator[str]:
    for statement in body:
        match statement:
            case Pass(inner, backwards):
                way = "backwards " * backwards
                yield f"{indent}for each block of rows, in one pass {way}over the data:"
                yield from _lines(inner, indent + "  ")
            case Scan(inner):
                yield f"{indent}for one row after another:"
                yield from _lines(inner, indent + "  ")
            case For(counter, length, inner):
                yield f"{indent}for {counter.name} < {describe(length)}, in order:"
                yield from _lines(inner, indent + "  ")
            case While(flag, _, inner) | If(flag, inner):
                yield f"{indent}{type(statement).__name__.lower()} {flag.name}:"
                yield from _lines(inner, indent + "  ")
            case Delegated(inner, routine):
                yield f"{indent}{routine} by BLAS and LAPACK if large, or else:"
                yield from _lines(inner, indent + "  ")
            case Fill(array, value):
                yield f"{indent}{array.name} = {value:g}"
            case Nest():
                yield from _nest(statement, indent)


def _nest(nest: Nest, indent: str) -> Iterator[str]:
    # Axes of different lengths may share a letter, so each loop is given its own.
    named = [index for index in nest.order if index is not ROW]
    letters = {index: axis(extent(index), level) for level, index in enumerate(named)}

    def text(node: Node) -> str:
        return describe(substitute(node, letters), _DEPTH)

    def span(index: Node) -> str:
        start, stop = nest.span(index)
        return f"{text(start)} <= " * (start is not ZERO) + f"{text(index)} < {text(stop)}"

    loops = ["row" if index is ROW else span(index) for index in nest.order]
    if loops:
        yield f"{indent}for {', '.join(loops)}:"
    for write in nest.writes:
        value = text(write.value)
        if write.fold:
            value = f"{write.fold.name} of {value}" + " and itself" * (not write.fresh)
        yield f"{indent}{'  ' * bool(loops)}{text(write.place)} = {value}"
