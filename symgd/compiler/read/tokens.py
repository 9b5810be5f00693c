"""The words and signs of a text, and a cursor that moves through them."""

import re
from collections import Counter
from typing import NamedTuple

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
KEYWORDS = ("if", "else", "and", "or", "not", "True", "False")
_TYPOGRAPHY = str.maketrans("−–×·", "--**")
COMPARISON_SIGNS = ("<", "<=", ">", ">=", "==", "!=")
STRENGTH = {
    "if": 1, "or": 2, "and": 3, **dict.fromkeys(COMPARISON_SIGNS, 5), "|": 6, "&": 7, "+": 8,
    "-": 8, "*": 9, "/": 9, "//": 9, "%": 9, "@": 9, "**": 11, "^": 11,
}  # fmt: skip
PREFIX_STRENGTH = {"not": 4, "-": 10, "+": 10, "~": 10}
_HINTS = {
    "=": "; state a model with ~, or write an equation as one side minus the other",
    "~": "; only the last line may state a model with ~, and only once",
    "|": "; write abs(x) for |x|",
    ":": "; a slice takes no step, so write [v[i] for i in range(0, n, 2)]",
    ".": "; call a function by its plain name, as in exp(x) or sum(A)",
    "'": "; write a transpose as A.T, a rate as dx/dt, and a label without quotes, as in a[north]",
}


class Token(NamedTuple):
    """A word or sign. `kind` is "number", "name", "end", or the sign or keyword itself."""

    kind: str
    text: str
    start: int


def unquoted(name: str) -> str:
    """A name without its backticks."""
    return name.strip("`")


def typed_operations(text: str) -> int:
    """The operators and calls, and the distinct names and numbers, without parsing.

    That is about the size of the graph, which would take a hundred times as long to build.
    """
    words = Counter(_COUNTED.findall(text.translate(_TYPOGRAPHY)))
    del words[""]
    typed = sum(n if w in STRENGTH or w.endswith("(") else 1 for w, n in words.items())
    return typed + words["-"]  # a subtraction is a negation and a sum


class Cursor:
    """A position among the tokens of a text."""

    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0
        self.tokens = self._tokenise(text)

    def _tokenise(self, text: str) -> list[Token]:
        tokens: list[Token] = []
        depth = 0
        for match in _TOKEN.finditer(text):
            kind, word = match.lastgroup or "", match.group()
            if kind == "stray":
                kind, word = "sign", word.translate(_TYPOGRAPHY)
                if word == match.group():
                    problem = f"{word!r} has no meaning in a formula{_HINTS.get(word, '')}"
                    raise self._error(problem, match.start())
            depth += (word in ("(", "[")) - (word in (")", "]"))
            if kind == "space" or (word == "\n" and depth > 0):
                continue
            if kind == "sign" or word in KEYWORDS:
                kind = ";" if word == "\n" else word
            tokens.append(Token(kind, word, match.start()))
        return [*tokens, Token("end", "", len(text)), Token("end", "", len(text))]

    def _error(self, problem: str, offset: int) -> SymgdError:
        near = self.text[max(0, offset - 25) : offset + 25]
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
        if self.next.kind in STRENGTH and self.tokens[self.position - 1].text == "\n":
            hint = "; put brackets round an expression that runs over several lines"
        if self.next.kind in ("name", "number", "("):
            hint = "; write products with *, and put `backticks` round a name with spaces"
        return self._error(f"expected {wanted} but found {found}{hint}", self.next.start)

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
