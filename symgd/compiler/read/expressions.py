"""The grammar of one expression."""

from collections.abc import Generator

from symgd import limits
from symgd.compiler.read.syntax import Program, Syntax
from symgd.compiler.read.tokens import (
    COMPARISON_SIGNS,
    KEYWORDS,
    PREFIX_STRENGTH,
    STRENGTH,
    Cursor,
    unquoted,
)

Parsing = Generator["Parsing", Syntax, Syntax]


class ExpressionParser(Cursor):
    """Precedence climbing. A rule yields the rule that it would call, so nesting uses no stack."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.result = Program(text)
        self.depths: dict[Syntax, int] = {}  # how many indices each comprehension nests

    def _piece(self, kind: str, text: str, children: list[Syntax], start: int) -> Syntax:
        self.result.pieces.append(Syntax(kind, text, children, start, self._last_end()))
        return self.result.pieces[-1]

    def _bind(self, binder: Syntax, pieces: list[Syntax]) -> None:
        """Make the binder's name stand for it, in some pieces."""
        if binder.text == "pi":
            raise self._error("pi is reserved, so choose another name", binder.start)
        for piece in pieces:
            if piece.kind == "name" and piece.text == binder.text:
                piece.kind, piece.children = "bound", [binder]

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
        if prefix := self._take(*PREFIX_STRENGTH):
            operand = yield self._expression(PREFIX_STRENGTH[prefix.kind])
            left = self._piece("prefix", prefix.kind, [operand], start)
        else:
            left = yield from self._postfixed()
        while STRENGTH.get(self.next.kind, 0) > weakest:
            left = yield from self._infix(left, start)
        return left

    def _infix(self, left: Syntax, start: int) -> Parsing:
        sign = self._expect(self.next.kind).kind
        if sign == "if":
            condition = yield self._expression(STRENGTH["if"])
            self._expect("else")
            return self._piece("if", "", [condition, left, (yield self._expression(0))], start)
        right_start = self.next.start
        right = yield self._expression(STRENGTH[sign] - (sign in ("**", "^")))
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
            left, right = right, (yield self._expression(STRENGTH[sign]))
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
                indices = yield from self._items("]")
                self._mark_new_axes(indices)
                piece = self._piece("index", "", [piece, *indices], start)
        return piece

    def _mark_new_axes(self, indices: list[Syntax]) -> None:
        """Beside a slice `None` is a new axis. Anywhere else it is a name."""
        if any(index.kind == "slice" for index in indices):
            for index in indices:
                if index.kind == "name" and self.text[index.start : index.end] == "None":
                    index.kind = "new axis"

    def _atom(self) -> Parsing:
        token = self._take("number", "name", "True", "False", "(", "[")
        if token is None:
            raise self._unexpected("a name, a number or '('")
        if token.kind == "name" and self._take("("):
            operands = yield from self._items(")", keywords=True)
            return self._piece("call", unquoted(token.text), operands, token.start)
        if token.kind not in ("(", "["):
            kind = "truth" if token.kind in KEYWORDS else token.kind
            return self._piece(kind, unquoted(token.text), [], token.start)
        items = yield from self._items(")" if token.kind == "(" else "]")
        if token.kind == "(" and len(items) == 1:
            return items[0]
        if len(items) == 1 and items[0].kind == "comprehension" and not items[0].text:
            items[0].text, items[0].start, items[0].end = "[", token.start, self._last_end()
            return items[0]
        return self._piece("list", "", items, token.start)

    def _items(
        self, closer: str, keywords: bool = False
    ) -> Generator[Parsing, Syntax, list[Syntax]]:
        items: list[Syntax] = []
        while not items or (self._take(",") and self.next.kind != closer):
            if keywords and self._follows("name", "="):
                name, _ = self._expect("name"), self._expect("=")
                value = yield self._expression(0)
                items.append(self._piece("keyword", name.text, [value], name.start))
            elif items and items[-1].kind == "keyword":
                raise self._error(f"put {items[-1].text}= after the operands", self.next.start)
            else:
                items.append((yield from self._item()))
        self._expect(closer)
        return items

    def _item(self) -> Parsing:
        start, begun = self.next.start, len(self.result.pieces)
        first = yield from self._unless(":")
        if self.next.text == "for":
            return (yield from self._comprehension(first, begun, start))
        if not self._take(":"):
            return first
        return self._piece("slice", "", [first, (yield from self._unless(",", "]"))], start)

    def _comprehension(self, term: Syntax, begun: int, start: int) -> Parsing:
        """The clauses that follow a term. Their pieces go before its own, as it depends on them."""
        pieces, clauses = self.result.pieces, list[Syntax]()
        held, pieces[begun:] = pieces[begun:], []
        scopes: list[tuple[Syntax, int]] = []
        while word := self._take_word("for") or self._take("if"):
            if word.kind == "if":
                clauses.append((yield self._expression(STRENGTH["if"])))
            else:
                clauses.append((yield from self._loop(word.start)))
                scopes.append((clauses[-1], len(pieces)))
        pieces += held
        depth = len(scopes) + max(self.depths.get(piece, 0) for piece in pieces[begun:])
        if depth > limits.AXES:
            raise self._error(f"it nests more than {limits.AXES} indices", start)
        for loop, first in reversed(scopes):
            self._bind(loop, pieces[first:])
        comprehension = self._piece("comprehension", "", [*clauses, term], start)
        self.depths[comprehension] = depth
        return comprehension

    def _loop(self, start: int) -> Parsing:
        name = self._take("name")
        if not (name and self._take_word("in")):
            raise self._error("write a loop as 'for i in range(n)'", start)
        if self._follows("name", "(") and self._take_word("range") and self._take("("):
            return self._piece("range", unquoted(name.text), (yield from self._items(")")), start)
        array = yield self._expression(STRENGTH["if"])
        return self._piece("each", unquoted(name.text), [array], start)

    def _unless(self, *kinds: str) -> Parsing:
        if self.next.kind in kinds:
            return self._piece("omitted", "", [], self.next.start)
        return (yield self._expression(0))
