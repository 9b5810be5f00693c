"""Let a formula name entries as the summary does, such as a[north]."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from symgd.compiler.read.parser import parse
from symgd.errors import SymgdError, listing
from symgd.runtime.data.points import Shapes, spans

_OPENING = re.compile(r"(?<![\w`.])(\w+|`[^`]+`)\[")
_WHOLE_NUMBER = re.compile(r"-?[0-9]+")
_BINDERS = ("step", "argument", "range", "each")


def by_position(formula: Any, shapes: Shapes, names: list[str], taken: Collection[str]) -> Any:
    """The formula with each label of an entry replaced by its position.

    A word is no label if the text gives it a meaning, or if it is `taken` by data.
    """
    if isinstance(formula, list | tuple):
        return [by_position(item, shapes, names, taken) for item in formula]
    if not isinstance(formula, str):
        return formula
    text = _replaced(formula, shapes, names, taken)
    if text == formula:
        return text
    own = {piece.text for piece in parse(text).pieces if piece.kind in _BINDERS}
    return _replaced(formula, shapes, names, {*taken, *own})


def _replaced(text: str, shapes: Shapes, names: list[str], taken: Collection[str]) -> str:
    parts, done = [], 0
    for opening in _OPENING.finditer(text):
        name, start = opening[1].strip("`"), opening.end()
        if start <= done or not shapes.get(name):
            continue
        entries = names[spans(shapes)[name]]
        labels = [entry[len(name) + 1 : -1] for entry in entries]
        typed = _label_at(text, start, labels)
        if typed.strip() not in taken and (k := _place(typed, labels, name, entries)) is not None:
            at = np.unravel_index(k, shapes[name])
            parts += [text[done:start], ", ".join(map(str, at))]
            done = start + len(typed)
    return "".join([*parts, text[done:]])


def _label_at(text: str, start: int, labels: list[str]) -> str:
    """What stands in the brackets. A label may hold brackets itself, as (0, 1] does."""
    exact = (label for label in labels if text.startswith(f"{label}]", start))
    return max(exact, key=len, default=text[start:].partition("]")[0])


def _place(typed: str, labels: list[str], name: str, entries: list[str]) -> int | None:
    """Spaces matter only where they tell labels apart."""
    if typed in labels:
        return labels.index(typed)
    word, words = typed.replace(" ", ""), [label.replace(" ", "") for label in labels]
    if words.count(word) == 1:
        return words.index(word)
    are_numbers = words != [*map(str, range(len(words)))] and any(
        map(_WHOLE_NUMBER.fullmatch, words)
    )
    if word in words or (are_numbers and _WHOLE_NUMBER.fullmatch(word)):
        raise SymgdError(
            f"There is no {name}[{typed}]. The entries of {name!r} are {listing(entries)}."
        )
    return None
