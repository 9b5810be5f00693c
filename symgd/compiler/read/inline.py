"""Write out each call of a function of one's own, so that later stages meet no such function.

Equal pieces of the copies are one object, so `g(u) = f(2*u) + f(2*u)` is no longer than f twice.
"""

import functools
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from symgd import limits
from symgd.compiler.read.definitions import DEFINITIONS
from symgd.compiler.read.parser import parse
from symgd.compiler.read.syntax import Program, Syntax
from symgd.errors import SymgdError


class _Function(NamedTuple):
    """A definition. Its `body` calls no other, and has operands first."""

    arguments: list[Syntax]
    body: list[Syntax]
    result: Syntax
    is_built_in: bool


def inlined(program: Program) -> Program:
    """The program without its functions, and with their bodies in place of their calls."""
    defined = {piece.text for piece in program.pieces if piece.kind == "function"}
    calls = {piece.text for piece in program.pieces if piece.kind == "call"}
    if not defined and calls.isdisjoint(_built_in()):
        return program
    return replace(program, pieces=_Inliner(program, _built_in()).pieces())


def defined_names() -> list[str]:
    """The names of the built-in definitions."""
    return list(_built_in())


def in_order(
    program: Program, call: Syntax, operands: list[Syntax], names: list[str]
) -> list[Syntax]:
    """A call's operand for each of the names, given by place or by name."""
    given = {
        name: each for name, each in zip(names, operands, strict=False) if each.kind != "keyword"
    }
    given |= {each.text: each.children[0] for each in operands if each.kind == "keyword"}
    if len(operands) != len(names) or given.keys() != set(names):
        raise SymgdError(f"In {program.quote(call)}: {call.text} takes ({', '.join(names)}).")
    return [given[name] for name in names]


@functools.cache
def _built_in() -> dict[str, _Function]:
    inliner = _Inliner(parse(f"{DEFINITIONS}\n0"), {})
    inliner.pieces()
    return {name: f._replace(is_built_in=True) for name, f in inliner.functions.items()}


class _Inliner:
    def __init__(self, program: Program, functions: Mapping[str, _Function]) -> None:
        self.program, self.functions = program, dict(functions)
        self.new: dict[Syntax, Syntax] = {}  # what each piece as typed has become
        self.copies: dict[Hashable, Syntax] = {}
        self.main: list[Syntax] = []
        self.out = self.main  # or the body of the function that is being defined
        self.written = 0

    def pieces(self) -> list[Syntax]:
        """The pieces of the whole text."""
        self._refuse_circles()
        free: list[Syntax] = []
        for piece in self.program.pieces:
            if piece.kind == "argument" and self.out is self.main:
                self.out, self.copies = [], {}
            if piece.kind == "name" and self.out is not self.main:
                # It is read where the function is defined, and so means what it means there.
                free.append(piece)
                self.main.append(piece)
            elif piece.kind != "argument":
                self._take(piece)
        last = self.program.pieces[-1]
        if last.kind == "call":  # it may have become any earlier piece, and the result comes last
            self.main.append(replace(last, kind="bound", children=[self.new[last]]))
        elif self.new[last] is not self.main[-1]:
            self.main.append(replace(self.new[last]))
        unused = set(free).difference(child for piece in self.main for child in piece.children)
        return [piece for piece in self.main if piece not in unused]

    def _refuse_circles(self) -> None:
        """A function may call only those above it."""
        below = {piece.text for piece in self.program.pieces if piece.kind == "function"}
        for piece in self.program.pieces:
            if piece.kind == "function":
                if piece.text not in below:
                    raise SymgdError(f"The function {piece.text!r} is defined twice. Rename one.")
                below.remove(piece.text)
            elif piece.kind == "call" and piece.text in below:
                raise SymgdError(
                    f"{self.program.quote(piece)} comes before the definition of {piece.text!r} "
                    "has ended. Define a function before it is used; it cannot call itself."
                )

    def _take(self, piece: Syntax) -> None:
        children = [self.new.get(child, child) for child in piece.children]
        if piece.kind == "function":
            self.functions[piece.text] = _Function(children[:-1], self.out, children[-1], False)
            self.out, self.copies = self.main, {}
        elif piece.kind == "bound" and children[0].kind == "argument":
            self.new[piece] = children[0]
        elif piece.kind == "call" and piece.text in self.functions:
            self.new[piece] = self._call(piece, self.functions[piece.text], children)
        else:
            self.new[piece] = self._once(piece, children, piece)

    def _call(self, call: Syntax, function: _Function, operands: list[Syntax]) -> Syntax:
        self.written += len(function.body)
        if self.written > limits.INLINED:
            raise SymgdError(
                f"Written out, the calls of functions have more than {limits.INLINED:,} "
                "operations, which is the limit. Use arrays and sums in place of repeated calls."
            )
        names = [argument.text for argument in function.arguments]
        operands = in_order(self.program, call, operands, names)
        copied = dict(zip(function.arguments, operands, strict=True))
        for piece in function.body:
            children = [copied.get(child, child) for child in piece.children]
            copied[piece] = self._once(piece, children, call if function.is_built_in else piece)
        return copied.get(function.result, function.result)

    def _once(self, piece: Syntax, children: Iterable[Syntax], place: Syntax) -> Syntax:
        """The piece with other children, to be quoted as the text at `place`."""
        children = list(children)
        # A name may be assigned again, and each loop has an index of its own.
        is_unique = piece.kind in ("name", "step", "range", "each", "jump")
        key = (piece if is_unique else (piece.kind, piece.text), *children)
        if key not in self.copies:
            self.copies[key] = Syntax(piece.kind, piece.text, children, place.start, place.end)
            self.out.append(self.copies[key])
        return self.copies[key]
