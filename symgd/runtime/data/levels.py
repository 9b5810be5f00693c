"""Columns that are used as indices, and the levels of those that hold labels."""

from collections.abc import Mapping, Sequence
from typing import Any

from symgd.compiler.read.formula import Formula
from symgd.compiler.structure import index_symbols
from symgd.errors import SymgdError


def only_picks_effects(formula: Formula, name: str) -> bool:
    """Whether a symbol only indexes parameters, or groups rows, so that any numbering will do."""
    params = {param.name for param in formula.params}
    return name in index_symbols(formula) and all(
        node.op == "groups" or (node.op == "load" and node.attr.name in params)
        for node in formula.nodes
        if any(arg.op == "load" and arg.attr.name == name for arg in node.args)
    )


def kindred_indices(formula: Formula) -> list[list[str]]:
    """Groups of symbols that index the same thing, as in a[home] - a[away]."""
    groups: list[set[Any]] = []
    for node in formula.nodes:
        for position, index in enumerate(node.args if node.op == "load" else ()):
            if index.op == "load":
                group = {index.attr.name, (node.attr.name, position)}
                joined = group.union(*(other for other in groups if other & group))
                groups = [*(other for other in groups if not other & group), joined]
    return [sorted(name for name in group if isinstance(name, str)) for group in groups]


def shared_levels(formula: Formula, own: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
    """From each labelled symbol's own levels, those that it shares with its kin."""
    for name in own:
        if not only_picks_effects(formula, name):
            raise SymgdError(
                f"{name!r} holds labels, which can only pick entries of a parameter, but the "
                "formula also uses it as a number or to index data. Give it as numbers from 0."
            )
    levels = {}
    for group in (group for group in kindred_indices(formula) if own.keys() & group):
        if numeric := [name for name in group if name not in own]:
            raise SymgdError(
                f"{numeric[0]!r} holds numbers, but indexes the same parameter as a column of "
                "labels. Give both as labels, or both as numbers."
            )
        every = {level for name in group for level in own[name]}
        widest = max((own[name] for name in group), key=len)
        shared = list(widest) if len(widest) == len(every) else in_sorted_order(every)
        levels.update(dict.fromkeys(group, shared))
    return levels


def in_sorted_order(levels: set[Any]) -> list[Any]:
    """Levels in order, with any numbers before the text."""
    return sorted(levels, key=lambda level: (isinstance(level, str), level))
