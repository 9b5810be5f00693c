"""Identifiers: the user's own where they are legal and safe, and ours clear of theirs."""

import itertools
import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator

from symgd.compiler.graph.operations import OPERATIONS

_C_WORDS = """at out auto break case char const continue default do double else enum extern float
    for goto if inline int long register restrict return short signed sizeof static struct switch
    typedef union unsigned void volatile while asm typeof bool true false nullptr constexpr alignas
    alignof static_assert thread_local typeof_unqual linux unix i386 errno math_errhandling
    ptrdiff_t size_t calloc free isnan pow sqrt y0 y1 yn j0 j1 jn"""
_PYTHON_WORDS = "at out np math special njit len range int float max abs ValueError IndexError"
_C_RESERVED = {*_C_WORDS.split(), *(operation.libm for operation in OPERATIONS.values())}
_PYTHON_RESERVED = {*_PYTHON_WORDS.split(), *keyword.kwlist}


def is_safe_in_c(name: str) -> bool:
    """Whether a variable may have this name. Those that look like macros may not."""
    macro = re.fullmatch(r"[A-Z]{3,}[0-9]*|[A-Z]+_\w*[A-Z]\w*(?<!_)|M_[0-9]\w*(?<!_)", name)
    return bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and not (macro or name in _C_RESERVED)


def is_safe_in_python(name: str) -> bool:
    """Whether a variable may have this name. Python itself would merge µ and μ."""
    plain = name.isidentifier() and unicodedata.is_normalized("NFKC", name)
    return plain and bool(re.fullmatch(r"[^\W_]\w*", name)) and name not in _PYTHON_RESERVED


class Names:
    """The identifiers of one file. `names[symbol]` is that of a symbol or a size."""

    def __init__(self, symbols: Iterable[str], is_safe: Callable[[str], bool]) -> None:
        symbols = list(symbols)
        self._is_safe = is_safe
        self._chosen = {symbol: symbol for symbol in symbols if is_safe(symbol)}
        self._taken = set(self._chosen)
        for symbol in symbols:
            if symbol not in self._chosen:
                stem = _spelt_out(symbol)
                self._chosen[symbol] = self.fresh(stem if is_safe(stem) else stem + "_")

    def __getitem__(self, symbol: str) -> str:
        return self._chosen[symbol]

    def alias(self, symbol: str, text: str) -> None:
        """Have a size of our own printed as this text."""
        self._chosen[symbol] = text

    def fresh(self, stem: str) -> str:
        """Take a name that nothing else in the file has."""
        numbered = (f"{stem.rstrip('_')}_{k}_" for k in itertools.count(2))
        name = next(self.unused(itertools.chain([stem, stem + "_"], numbered)))
        self._taken.add(name)
        return name

    def unused(self, candidates: Iterable[str]) -> Iterator[str]:
        """Names for the locals of one function."""
        return (name for name in candidates if name not in self._taken)

    def numbered(self, stem: str) -> Iterator[str]:
        """Names such as t1, t2, ..."""
        return self.unused(f"{stem}{k}" for k in itertools.count(1))

    def indices(self) -> Iterator[str]:
        """Names for indices."""
        return itertools.chain(self.unused("ijklm"), self.numbered("i"))


def _spelt_out(symbol: str) -> str:
    """ASCII letters, digits and underscores, with Greek letters by name."""
    letters = "".join(map(_letter, unicodedata.normalize("NFKD", symbol)))
    stem = "_".join(re.findall(r"[A-Za-z0-9]+", letters))[:40] or "symbol"
    return stem if stem[0].isalpha() else f"x{stem}"


def _letter(character: str) -> str:
    words = unicodedata.name(character, "").split()
    if words[:1] == ["GREEK"] and "LETTER" in words:
        return words[-1].title() if "CAPITAL" in words else words[-1].lower()
    return "" if unicodedata.combining(character) else character


def words_in(lines: Iterable[str]) -> set[str]:
    """The identifiers that some code uses."""
    return set(re.findall(r"(?<![\w.])[^\W\d]\w*", "\n".join(lines)))
