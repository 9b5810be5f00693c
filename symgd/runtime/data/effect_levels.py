"""The levels of random effects: which there are, and which of them each row has."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symgd.compiler.read.effects import Columns, Effects, standard_name
from symgd.errors import SymgdError, listing, suggestion
from symgd.runtime.data import categories, frames
from symgd.runtime.data.alignment import refuse_reordered, row_indices
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.levels import in_sorted_order
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.data.values import as_array

Levels = dict[str, list[Any]]


def _label_keys(effect: str, width: int) -> list[str]:
    """Where `Labels.levels` has the label of each level, for each of an effect's indices."""
    return [f"index {k} of {effect}" for k in range(width)]


def _by_index(effect: str, levels: Levels) -> list[list[Any]]:
    return [levels[key] for key in _label_keys(effect, len(levels)) if key in levels]


def labels_of_levels(effect: str, levels: Levels) -> list[Any]:
    """The label of each level of an effect; a tuple, if it has several indices."""
    labels = _by_index(effect, levels)
    return labels[0] if len(labels) == 1 else list(zip(*labels, strict=False))


def every_level(dataset: Dataset) -> Levels:
    """The labels that each column of positions stands for, those of random effects among them."""
    levels, every = dataset.labels.levels, dataset.formula.effects
    return levels | {n: labels_of_levels(e.names[0], levels) for e in every for n in e.level_names}


def read_levels(
    every: Sequence[Effects], given: Mapping[str, Any], fitted: Levels | None
) -> tuple[dict[str, Any], Levels]:
    """The values of the symbols that stand for the effects, and the labels of their levels.

    With the levels of a fit, whose standard effects are given, any other level gets the mean.
    """
    values: dict[str, Any] = {}
    labels: Levels = {}
    for effects in every:
        if given.keys() >= set(effects.level_names):  # a pickled objective has been read before
            continue
        _require_columns(effects, given, fitted is not None)
        if fitted is None:
            numbers, found = _own_levels(effects, given)
            standard = [np.zeros(len(found[0]))] * len(effects.names)
            for name in effects.names:
                labels.update(zip(_label_keys(name, len(found)), found, strict=True))
        else:
            known = _by_index(effects.names[0], fitted)
            if len(known) != len(effects.groupings[0]) or not _is_given(effects, given):
                raise SymgdError(f"The fit has no random effect {effects.title}.")
            numbers = [_among(known, columns, given) for columns in effects.groupings]
            standard = [np.append(given[standard_name(name)], 0) for name in effects.names]
        values.update(zip(effects.level_names, numbers, strict=True))
        values.update(zip(map(standard_name, effects.names), standard, strict=True))
    return values, labels


def _is_given(effects: Effects, given: Mapping[str, Any]) -> bool:
    return all(standard_name(name) in given for name in effects.names)


def with_own_levels(sizes: Sizes, dataset: Dataset) -> Sizes:
    """The sizes for other rows, which have other numbers of levels."""
    every = dataset.formula.effects
    return sizes | {e.count: len(dataset.constants[standard_name(e.names[0])]) for e in every}


def check_order(every: Sequence[Effects], given: Mapping[str, Any], by_row: Any) -> None:
    """Hold the pandas indices of the grouping columns against those of the others."""
    names = (name for effects in every for columns in effects.groupings for name in columns)
    refuse_reordered(row_indices({**by_row, **{n: given[n] for n in names if n in given}}))


def _require_columns(effects: Effects, given: Mapping[str, Any], is_fitted: bool) -> None:
    names = list(dict.fromkeys(name for columns in effects.groupings for name in columns))
    for name in (name for name in names if name not in given):
        advice = f" Pick a level there, as in {{{name!r}: label}}. A new label stands for its mean."
        raise SymgdError(
            f"The random effect {effects.title} needs the column {name!r}, which the data lacks."
            f"{suggestion(name, given)}{advice * is_fitted}"
        )
    shapes = {_plain(name, given).shape for name in names}
    if len(shapes - {()}) > 1 or any(len(shape) > 1 or 0 in shape for shape in shapes):
        raise SymgdError(
            f"The levels of {effects.title} need one label for each row, but the shape of "
            f"{listing(names)} is {' and '.join(map(str, sorted(shapes)))}."
        )


def _plain(name: str, given: Mapping[str, Any]) -> np.ndarray:
    return as_array(name, frames.series_values(given[name]))


def _own_levels(
    effects: Effects, given: Mapping[str, Any]
) -> tuple[list[np.ndarray], list[list[Any]]]:
    """Each grouping's column of positions; and by index, the labels of the levels."""
    kindred = list(zip(*effects.groupings, strict=True))
    for name in (name for names in kindred for name in names if not _plain(name, given).ndim):
        raise SymgdError(f"{name!r} is one value, but {effects.title} needs one for each row.")
    codes, labels = zip(*(_coded(names, given) for names in kindred), strict=True)
    numbers, firsts = _combined(codes)
    if not len(firsts):
        raise SymgdError(f"Every row lacks its level of {effects.title}.")
    found = [
        [own[k] for k in code[firsts].astype(int).tolist()]
        for code, own in zip(codes, labels, strict=True)
    ]
    return np.split(numbers, len(effects.groupings)), found


def _coded(names: Columns, given: Mapping[str, Any]) -> tuple[np.ndarray, list[Any]]:
    """Some columns end to end, as positions among the labels that they share; NaN if missing."""
    plain = [_plain(name, given) for name in names]
    is_declared = any(categories.declared_order(given[name]) for name in names)
    if not is_declared and all(column.dtype.kind in "biuf" for column in plain):
        joined = np.concatenate(plain)
        if joined.dtype.kind == "i" and 0 <= joined.min() <= joined.max() <= len(joined):
            is_present = np.bincount(joined) > 0  # which saves a sort
            return (np.cumsum(is_present) - 1.0)[joined], np.flatnonzero(is_present).tolist()
        labels, codes = np.unique(joined, return_inverse=True)
        return np.where(joined != joined, np.nan, codes), labels.tolist()
    own = [categories.levels_of(name, given[name]) for name in names]
    every, widest = {label for some in own for label in some}, max(own, key=len)
    shared = widest if len(widest) == len(every) else in_sorted_order(every)
    return np.concatenate([categories.encode(n, given[n], shared) for n in names]), shared


def _combined(codes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """A position for each combination that is present, in order; and a row that has each."""
    present = np.flatnonzero(~np.isnan(sum(codes)))
    ranks = codes[0][present].astype(np.int64)
    for code in codes[1:]:
        keys = ranks * len(code) + code[present].astype(np.int64)
        ranks = np.unique(keys, return_inverse=True)[1]
    rows = np.empty(ranks.max(initial=-1) + 1, np.int64)
    rows[ranks] = present
    if len(present) == len(codes[0]):
        return ranks, rows
    numbers = np.full(len(codes[0]), np.nan)
    numbers[present] = ranks
    return numbers, rows


def _among(known: list[list[Any]], columns: Columns, given: Mapping[str, Any]) -> np.ndarray:
    """Each row's position among a fit's levels, or one past their end; NaN if it is missing."""
    count, codes = len(known[0]), []
    shape = np.broadcast_shapes(*(_plain(name, given).shape for name in columns))
    for name, labels in zip(columns, known, strict=True):
        distinct = {label: k for k, label in enumerate(dict.fromkeys(labels))}
        own = categories.encode(name, given[name], list(distinct), other=len(distinct))
        codes.append(np.append([distinct[label] for label in labels], np.broadcast_to(own, shape)))
    ranks = _combined(codes)[0].astype(float)
    positions = np.full(len(ranks) + 1, float(count))
    positions[ranks[:count].astype(int)], positions[-1] = np.arange(count), np.nan
    return np.asarray(positions[np.nan_to_num(ranks[count:], nan=-1).astype(int)].reshape(shape))
