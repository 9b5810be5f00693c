"""Text to syntax. Text is only ever matched against this grammar; it is never evaluated.

Python's own parser will not do: it gives `^` the wrong precedence, reserves `lambda`, and runs out
of stack on a sum of a few thousand terms.
"""

import re
from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import NamedTuple

from symgd import limits
from symgd.errors import SymgdError

NAME = r"`[^`]+`|[^\W\d]\w*"
_NUMBER = r"(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_COUNTED = re.compile(rf"\#[^\n]*|({_NUMBER}|(?:{NAME})\(?|\*\*|//|[<>=!]=|[-+*/^@%<>&|])")
_TOKEN = re.compile(
    rf"""(?P<space>[^\S\n]+|\#[^\n]*|\\\r?\n)
    |(?P<number>{_NUMBER})
    |(?P<name>{NAME})
    |(?P<sign>\*\*|[<>=!]=|//|\.T\b|[-+*/^@%<>=&|~(),;:\[\]\n])
    |(?P<stray>.)""",
    re.VERBOSE,
)
_KEYWORDS = ("if", "else", "and", "or", "not", "True", "False")
_TYPOGRAPHY = str.maketrans("−–×·", "--**")
COMPARISON_SIGNS = ("<", "<=", ">", ">=", "==", "!=")
_STRENGTH = {
    "if": 1, "or": 2, "and": 3, **dict.fromkeys(COMPARISON_SIGNS, 5), "|": 6, "&": 7, "+": 8,
    "-": 8, "*": 9, "/": 9, "//": 9, "%": 9, "@": 9, "**": 11, "^": 11,
}  # fmt: skip
_PREFIX_STRENGTH = {"not": 4, "-": 10, "+": 10, "~": 10}
_HINTS = {
    "=": "; state a model with ~, or write an equation as one side minus the other",
    "~": "; only the last line may state a model with ~, and only once",
}


class Token(NamedTuple):
    """A word or sign. `kind` is "number", "name", "end", or the sign or keyword itself."""

    kind: str
    text: str
    start: int


@dataclass(eq=False)
class Syntax:
    """A piece of a formula.

    `kind` is "number", "name", "truth", "operator", "prefix", "compare", "if", "call", "index",
    "slice", "transpose", "list", "step" or "omitted" (a missing end of a slice).
    """

    kind: str
    text: str
    children: list["Syntax"]
    start: int
    end: int


@dataclass
class Program:
    """A parsed text: its pieces with operands first, so the last is the result."""

    text: str
    pieces: list[Syntax] = field(default_factory=list)

    def quote(self, piece: Syntax) -> str:
        """The piece as the user typed it, shortened for a message."""
        typed = self.text[piece.start : piece.end]
        return repr(typed if len(typed) <= 60 else f"{typed[:40]} ... {typed[-15:]}")


Parsing = Generator["Parsing", Syntax, Syntax]


def unquoted(name: str) -> str:
    """A name without its backticks."""
    return name.strip("`")


def parse(text: str) -> Program:
    """Parse named steps and the formula that follows them."""
    if len(text) > limits.TEXT_LENGTH:
        raise SymgdError(
            f"The formula has {len(text):,} characters; the limit is {limits.TEXT_LENGTH:,}. "
            "Use arrays and data in place of repeated terms."
        )
    if len(text) > limits.GRAPH_NODES // 2:  # a character is at most two operations
        check_operations(_typed_operations(text))
    return _Parser(text).program()


def check_operations(count: int) -> None:
    """Refuse a formula of so many operations, if that is too many."""
    if count > limits.GRAPH_NODES:
        raise SymgdError(
            f"The formula has more than {limits.GRAPH_NODES:,} operations, which is the limit. "
            "Use arrays and data in place of repeated terms."
        )


def _typed_operations(text: str) -> int:
    """The operators and calls, and the distinct names and numbers, without parsing.

    That is about the size of the graph, which would take a hundred times as long to build.
    """
    words = Counter(_COUNTED.findall(text.translate(_TYPOGRAPHY)))
    del words[""]
    typed = sum(n if w in _STRENGTH or w.endswith("(") else 1 for w, n in words.items())
    return typed + words["-"]  # a subtraction is a negation and a sum


class _Parser:
    """Precedence climbing. A rule yields the rule that it would call, so nesting uses no stack."""

    def __init__(self, text: str) -> None:
        self.result = Program(text)
        self.tokens = self._tokenise(text)
        self.position = 0

    def _tokenise(self, text: str) -> list[Token]:
        tokens: list[Token] = []
        depth = 0
        for match in _TOKEN.finditer(text):
            kind, word = match.lastgroup or "", match.group()
            if kind == "stray":
                kind, word = "sign", word.translate(_TYPOGRAPHY)
                if word == match.group():
                    raise self._error(f"{word!r} has no meaning in a formula", match.start())
            depth += (word in ("(", "[")) - (word in (")", "]"))
            if kind == "space" or (word == "\n" and depth > 0):
                continue
            if kind == "sign" or word in _KEYWORDS:
                kind = ";" if word == "\n" else word
            tokens.append(Token(kind, word, match.start()))
        return [*tokens, Token("end", "", len(text)), Token("end", "", len(text))]

    def _error(self, problem: str, offset: int) -> SymgdError:
        near = self.result.text[max(0, offset - 25) : offset + 25]
        return SymgdError(
            f"The text is not a formula: {problem}, at character {offset + 1} (near {near!r})."
        )

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    def _take(self, *kinds: str) -> Token | None:
        if self.next.kind not in kinds:
            return None
        self.position += 1
        return self.tokens[self.position - 1]

    def _expect(self, *kinds: str) -> Token:
        token = self._take(*kinds)
        if token is None:
            raise self._unexpected("an operator" if "end" in kinds else repr(kinds[0]))
        return token

    def _unexpected(self, wanted: str) -> SymgdError:
        found = repr(self.next.text) if self.next.text else "the end"
        hint = _HINTS.get(self.next.kind, "")
        if self.next.kind in _STRENGTH and self.tokens[self.position - 1].text == "\n":
            hint = "; put brackets round an expression that runs over several lines"
        if self.next.kind in ("name", "number", "("):
            hint = "; write products with *, and put `backticks` round a name with spaces"
        return self._error(f"expected {wanted} but found {found}{hint}", self.next.start)

    def _piece(self, kind: str, text: str, children: list[Syntax], start: int) -> Syntax:
        last = self.tokens[self.position - 1]
        self.result.pieces.append(Syntax(kind, text, children, start, last.start + len(last.text)))
        return self.result.pieces[-1]

    def program(self) -> Program:
        while True:
            while self._take(";"):
                pass
            name = self.next
            if name.kind != "name" or self.tokens[self.position + 1].kind != "=":
                break
            self.position += 2
            self._piece("step", unquoted(name.text), [self._run()], name.start)
            self._expect(";", "end")
        if self.next.kind == "end":
            hint = "; state a model with ~, as in y ~ a*t" * bool(self.result.pieces)
            raise self._error(f"it must end with an expression{hint}", self.next.start)
        if self.next.kind == "+" and self.result.pieces:  # meant to continue the last step
            raise self._unexpected("the result")
        start, result = self.next.start, self._run()
        if self._take("~"):  # `relations.py` gives the pair its meaning
            self._piece("list", "~", [result, self._run()], start)
            if any(token.kind not in (";", "end") for token in self.tokens[self.position :]):
                self._expect(";")
                raise self._error("only the last line may state a model with ~", start)
        while self._take(";"):
            pass
        self._expect("end")
        return self.result

    def _run(self) -> Syntax:
        stack = [self._expression(0)]
        result = None
        while stack:
            try:
                stack.append(stack[-1].send(result))  # type: ignore[arg-type]
                result = None
            except StopIteration as finished:
                stack.pop()
                result = finished.value
            if len(stack) > limits.NESTING:
                raise self._error(
                    f"it nests more than {limits.NESTING:,} deep; use named steps", self.next.start
                )
        assert result is not None
        return result

    def _expression(self, weakest: int) -> Parsing:
        start = self.next.start
        if prefix := self._take(*_PREFIX_STRENGTH):
            operand = yield self._expression(_PREFIX_STRENGTH[prefix.kind])
            left = self._piece("prefix", prefix.kind, [operand], start)
        else:
            left = yield from self._postfixed()
        while _STRENGTH.get(self.next.kind, 0) > weakest:
            left = yield from self._infix(left, start)
        return left

    def _infix(self, left: Syntax, start: int) -> Parsing:
        sign = self._expect(self.next.kind).kind
        if sign == "if":
            condition = yield self._expression(_STRENGTH["if"])
            self._expect("else")
            return self._piece("if", "", [condition, left, (yield self._expression(0))], start)
        right_start = self.next.start
        right = yield self._expression(_STRENGTH[sign] - (sign in ("**", "^")))
        if sign not in COMPARISON_SIGNS:
            return self._piece("operator", sign, [left, right], start)
        for side, place in ((left, start), (right, right_start)):
            if side.kind == "operator" and side.text in ("&", "|") and side.start == place:
                raise self._error(
                    f"{side.text} binds more tightly than {sign}; put brackets round each "
                    "comparison, or write 'and' and 'or'",
                    place,
                )
        chain = self._piece("compare", sign, [left, right], start)
        while further := self._take(*COMPARISON_SIGNS):
            left, right = right, (yield self._expression(_STRENGTH[sign]))
            link = self._piece("compare", further.kind, [left, right], left.start)
            chain = self._piece("operator", "and", [chain, link], start)
        return chain

    def _postfixed(self) -> Parsing:
        start = self.next.start
        piece = yield from self._atom()
        while suffix := self._take(".T", "["):
            if suffix.kind == ".T":
                piece = self._piece("transpose", "", [piece], start)
            else:
                piece = self._piece("index", "", [piece, *(yield from self._items("]"))], start)
        return piece

    def _atom(self) -> Parsing:
        token = self._take("number", "name", "True", "False", "(", "[")
        if token is None:
            raise self._unexpected("a name, a number or '('")
        if token.kind == "name" and self._take("("):
            return self._piece("call", token.text, (yield from self._items(")")), token.start)
        if token.kind not in ("(", "["):
            kind = "truth" if token.kind in _KEYWORDS else token.kind
            return self._piece(kind, unquoted(token.text), [], token.start)
        items = yield from self._items(")" if token.kind == "(" else "]")
        if token.kind == "(" and len(items) == 1:
            return items[0]
        return self._piece("list", "", items, token.start)

    def _items(self, closer: str) -> Generator[Parsing, Syntax, list[Syntax]]:
        items = [(yield from self._item())]
        while self._take(",") and self.next.kind != closer:
            items.append((yield from self._item()))
        self._expect(closer)
        return items

    def _item(self) -> Parsing:
        start = self.next.start
        first = yield from self._unless(":")
        if not self._take(":"):
            return first
        return self._piece("slice", "", [first, (yield from self._unless(",", "]"))], start)

    def _unless(self, *kinds: str) -> Parsing:
        if self.next.kind in kinds:
            return self._piece("omitted", "", [], self.next.start)
        return (yield self._expression(0))
