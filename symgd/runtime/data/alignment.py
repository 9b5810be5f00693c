"""Refuse pandas objects whose labels show that pairing them by position would be wrong."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from symgd.errors import SymgdError
from symgd.runtime.data.values import is_dask

_MODULUS = 2**64


class Fingerprint(NamedTuple):
    """Of an index: its length, a hash that ignores the order, and one that does not."""

    length: int
    labels: int
    order: int


def _index(value: Any) -> Any:
    """The index of a pandas Series or DataFrame, or None."""
    native = value.to_native() if hasattr(type(value), "to_native") else value
    return native.index if hasattr(native, "iloc") and not is_dask(native) else None


def fingerprint(index: Any) -> Fingerprint:
    """Σ h and Σ k·h, where h is the hash of the label at position k."""
    from pandas.util import hash_pandas_object

    index = index.astype(float) if index.dtype.kind in "iu" else index  # 1 is the label 1.0
    hashes = hash_pandas_object(index).to_numpy()
    positions = np.arange(len(hashes), dtype=np.uint64)
    return Fingerprint(len(hashes), int(hashes.sum()), int(positions @ hashes))


def joined(parts: Iterable[Fingerprint]) -> Fingerprint:
    """The fingerprint of an index from those of its pieces."""
    length = labels = order = 0
    for part in parts:
        order += part.order + length * part.labels
        length, labels = length + part.length, labels + part.labels
    return Fingerprint(length, labels % _MODULUS, order % _MODULUS)


def refuse_reordered(indices: Mapping[str, Any]) -> None:
    """Refuse two indices with the same labels in different orders. Each key says whose it is.

    Other labels, as in `y[1:]` beside `y[:-1]`, are taken as meant to be paired by position.
    """
    first = next(iter(indices.values()), None)
    if not all(index is first or index.equals(first) for index in indices.values()):
        compare_fingerprints({owner: fingerprint(index) for owner, index in indices.items()})


def compare_fingerprints(prints: Mapping[str, Fingerprint]) -> None:
    """As `refuse_reordered`, for indices that are not at hand."""
    owners: dict[tuple[int, int], str] = {}
    for owner, (length, labels, order) in prints.items():
        other = owners.setdefault((length, labels), owner)
        if order != prints[other].order:
            raise SymgdError(
                f"The same labels come in different orders in {other} and in {owner}, and values "
                "are paired by position. Put them in one order with .reindex() or .sort_index(), "
                "or pass .to_numpy() if the positions are right."
            )


def row_indices(columns: Mapping[str, Any]) -> dict[str, Any]:
    """The index of each value that has one, by the words for it."""
    found = {index_of(name): _index(value) for name, value in columns.items()}
    return {owner: index for owner, index in found.items() if index is not None}


def index_of(name: str) -> str:
    """A value's index, in a message."""
    return f"the index of {name!r}"


def check_alignment(
    columns: Mapping[str, Any], constants: Mapping[str, Any], headers: Mapping[str, list[str]]
) -> None:
    """Hold rows against rows, and constants against each other and the frames' columns as read."""
    refuse_reordered(row_indices(columns))
    refuse_reordered(vectors := row_indices(constants))
    for name, labels in headers.items():
        others = {owner: ix.map(str) for owner, ix in vectors.items() if owner != index_of(name)}
        if others:
            from pandas import Index

            refuse_reordered({**others, f"the columns of {name!r}": Index(labels)})
