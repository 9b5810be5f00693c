"""Text to syntax. Text is only ever matched against this grammar; it is never evaluated.

Python's own parser will not do: it gives `^` the wrong precedence, reserves `lambda`, and runs out
of stack on a sum of a few thousand terms.
"""

import re
from collections import Counter
from collections.abc import Generator
from itertools import count
from typing import NamedTuple

from symgd import limits
from symgd.compiler.read.syntax import EQUATION, Program, Step, Syntax, names_in
from symgd.errors import SymgdError

NAME = r"`[^`]+`|[^\W\d]\w*"
_NUMBER = r"(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_COUNTED = re.compile(rf"\#[^\n]*|({_NUMBER}|(?:{NAME})\(?|\*\*|//|[<>=!]=|[-+*/^@%<>&|])")
_TOKEN = re.compile(
    rf"""(?P<space>[^\S\n]+|\#[^\n]*|\\\r?\n)
    |(?P<number>{_NUMBER}(?:[jJ]\b)?)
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
        self.states = [name for k in range(len(self.tokens)) if (name := self._state_at(k))]
        self.depths: dict[Syntax, int] = {}  # how many indices each comprehension nests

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
        self.result.pieces.append(Syntax(kind, text, children, start, self._last_end()))
        return self.result.pieces[-1]

    def _last_end(self) -> int:
        last = self.tokens[self.position - 1]
        return last.start + len(last.text)

    def _take_word(self, word: str) -> Token | None:
        """Take a word that is a keyword in this place alone, and a name in any other."""
        return self._take("name") if self.next.text == word else None

    def _follows(self, *kinds: str) -> bool:
        ahead = self.tokens[self.position : self.position + len(kinds)]
        return tuple(token.kind for token in ahead) == kinds

    def _after(self, position: int, *kinds: str) -> int:
        """The position of the first token from here on that is of another kind."""
        while self.tokens[position].kind in kinds:
            position += 1
        return position

    def _bind(self, binder: Syntax, pieces: list[Syntax]) -> None:
        """Make the binder's name stand for it, in some pieces."""
        if binder.text == "pi":
            raise self._error("pi is reserved, so choose another name", binder.start)
        for piece in pieces:
            if piece.kind == "name" and piece.text == binder.text:
                piece.kind, piece.children = "bound", [binder]

    def program(self) -> Program:
        while True:
            self.position = self._after(self.position, ";")
            if not (self._equation() or self._step() or self._effect() or self._declaration()):
                break
            self._expect(";", "end")
        if self.next.kind == "end":
            hint = "; state a model with ~, as in y ~ a*t" * bool(self.result.pieces)
            raise self._error(f"it must end with an expression{hint}", self.next.start)
        if self.next.kind == "+" and self.result.steps:  # meant to continue the last step
            raise self._unexpected("the result")
        start, result = self.next.start, self._run()
        if self._take("~"):  # `relations.py` gives the pair its meaning
            self._piece("list", "~", [result, self._run()], start)
            if any(token.kind not in (";", "end") for token in self.tokens[self.position :]):
                self._expect(";")
                effect = "a step with ~ is a random effect, as in u[g] ~ normal(0, tau)"
                raise self._error(f"only the last line may state a model with ~; {effect}", start)
        while self._take(";"):
            pass
        self._expect("end")
        return self.result

    def _state_at(self, position: int) -> str:
        """The state, if a statement such as `dS/dt = ...` starts here."""
        if position and self.tokens[position - 1].kind != ";":
            return ""
        head = self.tokens[position : position + 4]
        if [token.kind for token in head] != ["name", "/", "name", "="]:
            return ""
        state, time = unquoted(head[0].text), unquoted(head[2].text)
        return state[1:] if state[0] == time[0] == "d" and time[1:] else ""

    def _equation(self) -> bool:
        """Parse `dS/dt = rate`, `S(time) = value` or `S(time) += amount`, if that comes next."""
        start, first = self.next.start, len(self.result.pieces)
        if state := self._state_at(self.position):
            time = Syntax("omitted", unquoted(self.tokens[self.position + 2].text)[1:], [], 0, 0)
            self.position += 4
            piece = self._piece("rate", state, [self._run(), time], start)
        elif sign := self._assignment():
            state = unquoted(self._expect("name").text)
            self._expect("(")
            time = self._run()
            self._expect(")")
            self.position += len(sign)
            value_start, value = self.next.start, self._run()
            value = self._piece("prefix", "-", [value], value_start) if sign == "-=" else value
            piece = self._piece("initial" if sign == "=" else "jump", state, [time, value], start)
        else:
            return False
        uses = [*names_in(self.result.pieces[first:]), *self.states, EQUATION]
        self.result.steps.append(Step(state, self.result.text[start : piece.end], uses))
        return True

    def _assignment(self) -> str:
        """The sign, if a state at a time comes next, and then "=", "+=" or "-="."""
        if not self._follows("name", "("):
            return ""
        position, depth = self.position + 2, 1
        while depth and self.tokens[position].kind != "end":
            depth += (self.tokens[position].kind == "(") - (self.tokens[position].kind == ")")
            position += 1
        kinds = [token.kind for token in self.tokens[position : position + 2]]
        sign = next((sign for sign in ("=", "+=", "-=") if kinds[: len(sign)] == [*sign]), "")
        if (name := unquoted(self.next.text)) in self.states or not sign:
            return sign
        if sign == "=" and self.tokens[self.position + 2].kind == "name":  # a function
            return ""
        raise self._error(f"{name} is no state, as there is no d{name}/dt = ...", self.next.start)

    def _step(self) -> bool:
        """Parse `name = value` or `name(u, v) = value`, if that comes next."""
        name, first = self.next, len(self.result.pieces)
        if self._follows("name", "="):
            self.position += 2
            step = self._piece("step", unquoted(name.text), [self._run()], name.start)
        elif self._follows("name", "(", "name") and self._is_definition():
            step = self._function()
        else:
            return False
        typed, uses = self.result.text[step.start : step.end], names_in(self.result.pieces[first:])
        self.result.steps.append(Step(step.text, typed, uses))
        return True

    def _effect(self) -> bool:
        """Parse `u[g] ~ density` or `[u[g], v[g]] ~ density`, if that is next and is not last."""
        sign = self._after(self.position, "name", "[", "]", ",")
        if (self.tokens[sign - 1].kind, self.tokens[sign].kind) != ("]", "~"):
            return False
        end = next(k for k in count(sign) if self.tokens[k].kind in (";", "end"))
        if self.tokens[self._after(end, ";")].kind == "end":
            return False
        start, first = self.next.start, len(self.result.pieces)
        left, entries = self._run(), self.result.pieces[first:]
        self._expect("~")
        step = self._piece("effect", "", [left, self._run()], start)
        typed, uses = self.result.text[start : step.end], names_in(self.result.pieces[first:])
        for entry in (entry for entry in entries if entry.kind == "index"):
            self.result.steps.append(Step(entry.children[0].text, typed, uses))
            typed = ""  # the first of a list stands for them all
        return True

    def _is_definition(self) -> bool:
        close = self._after(self.position + 2, "name", ",")
        return [token.kind for token in self.tokens[close : close + 2]] == [")", "="]

    def _function(self) -> Syntax:
        name, arguments = self._expect("name"), dict[str, Syntax]()
        while self._take("(", ",") and (token := self._take("name")):
            word = unquoted(token.text)
            if word in arguments or word == "pi":
                raise self._error(f"the name {word!r} is taken, so choose another", token.start)
            arguments[word] = self._piece("argument", word, [], token.start)
        self._expect(")")
        self._expect("=")
        first, body = len(self.result.pieces), self._run()
        for piece in self.result.pieces[first:]:
            if piece.kind == "name" and piece.text in arguments:
                self._bind(arguments[piece.text], [piece])
        return self._piece("function", unquoted(name.text), [*arguments.values(), body], name.start)

    def _declaration(self) -> bool:
        """Parse a step such as `y[n]` or `X[n, p], y[n]`, if that comes next."""
        position, found = self.position, []
        while self.tokens[position].kind == "name" and self.tokens[position + 1].kind == "[":
            close = self._after(position + 2, "name", "number", ":", ",")
            if self.tokens[close].kind != "]":
                return False
            found.append(self.tokens[position : close + 1])
            position = self._after(close + 1, ",")
        rest = self.tokens[self._after(position, ";")]
        if not found or self.tokens[position].kind != ";" or rest.kind == "end":
            return False
        if self.tokens[position].text == "\n" and self.result.text.startswith("- ", rest.start):
            self.position = self._after(position, ";")  # meant to continue an entry such as v[0]
            raise self._unexpected("the result")
        for words in found:
            typed = words[0].text + " ".join(word.text for word in words[1:])
            self.result.declarations.append(typed)
            self.result.steps.append(Step(unquoted(words[0].text), typed, []))
        self.position = position
        return True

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
                indices = yield from self._items("]")
                self._mark_new_axes(indices)
                piece = self._piece("index", "", [piece, *indices], start)
        return piece

    def _mark_new_axes(self, indices: list[Syntax]) -> None:
        """Beside a slice `None` is a new axis. Anywhere else it is a name."""
        if any(index.kind == "slice" for index in indices):
            for index in indices:
                if index.kind == "name" and self.result.text[index.start : index.end] == "None":
                    index.kind = "new axis"

    def _atom(self) -> Parsing:
        token = self._take("number", "name", "True", "False", "(", "[")
        if token is None:
            raise self._unexpected("a name, a number or '('")
        if token.kind == "name" and self._take("("):
            operands = yield from self._items(")", keywords=True)
            return self._piece("call", unquoted(token.text), operands, token.start)
        if token.kind not in ("(", "["):
            kind = "truth" if token.kind in _KEYWORDS else token.kind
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
                clauses.append((yield self._expression(_STRENGTH["if"])))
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
        array = yield self._expression(_STRENGTH["if"])
        return self._piece("each", unquoted(name.text), [array], start)

    def _unless(self, *kinds: str) -> Parsing:
        if self.next.kind in kinds:
            return self._piece("omitted", "", [], self.next.start)
        return (yield self._expression(0))
