"""Read the values of `symgd fit`'s options, such as a=1,w=[2,3] and k=0:."""

import argparse
import math
import re
from collections.abc import Callable
from typing import Any

from symgd.compiler.read.tokens import NAME, unquoted

_PAIR = re.compile(rf"\s*({NAME})(\[[^\]]+\])?\s*=\s*(\[[^\]]*\]|[^\s,;=]+)[\s,;]*")
_NAMED_DELIMITERS = {"tab": "\t", r"\t": "\t", "space": " "}


class Merge(argparse.Action):
    """Adds the pairs of a repeated option to those before it."""

    def __call__(self, parser: Any, options: Any, pairs: Any, flag: str | None = None) -> None:
        merged = dict(getattr(options, self.dest))
        for name, value in pairs:
            if name in merged:
                raise argparse.ArgumentError(self, f"{name!r} is given twice")
            merged[name] = value
        setattr(options, self.dest, merged)


def _pairs(text: str, read: Callable[[str], Any], example: str) -> list[tuple[str, Any]]:
    try:
        if _PAIR.sub("", text) or not text:
            raise ValueError
        return [(unquoted(name) + entry, read(value)) for name, entry, value in _PAIR.findall(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"cannot read {text!r}; write it as {example}") from None


def _number(text: str) -> float:
    if math.isnan(value := float(text)):
        raise ValueError
    return value


def _value(text: str) -> Any:
    return list(map(_number, text[1:-1].split(","))) if text.startswith("[") else _number(text)


def _interval(text: str) -> tuple[float | None, float | None]:
    low, high = (_number(end) if end else None for end in text.split(":"))
    return low, high


def values(text: str) -> list[tuple[str, Any]]:
    """Numbers and vectors by name."""
    return _pairs(text, _value, "a=1,k=0.1,w=[1,2], with decimal points")


def bounds(text: str) -> list[tuple[str, Any]]:
    """Intervals by name."""
    return _pairs(text, _interval, "a=0:10,k=0: (LOW:HIGH, either of which may be left out)")


def column(text: str) -> list[tuple[str, str]]:
    """A symbol and its headers."""
    name, _, headers = text.partition("=")
    if not headers.strip():
        raise argparse.ArgumentTypeError("write it as x=age,height or as 'y=Mass (kg)'")
    return [(unquoted(name.strip()), headers)]


def row(text: str) -> int:
    """A row's number."""
    if not re.fullmatch("[1-9][0-9]{0,11}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a row's number; they count from 1")
    return int(text)


def rows(text: str) -> list[range]:
    """Rows such as 2,30-32."""
    spans = [sorted(map(row, part.split("-", 1))) for part in text.split(",")]
    return [range(span[0], span[-1] + 1) for span in spans]


def delimiter(text: str) -> str:
    """One character, or its name."""
    character = _NAMED_DELIMITERS.get(text, text)
    if len(character) != 1 or not character.isascii() or character in '"\r\n':
        raise argparse.ArgumentTypeError("give one character, or the word tab or space")
    return character
