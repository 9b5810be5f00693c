"""Sparse Jacobians and Hessians, from the places that a derivative's terms go to."""

import hashlib
import weakref
from typing import Any

import numpy as np
import scipy.sparse


class Pattern:
    """Which entries are stored, and how the kernel's values add up into them. Found once."""

    def __init__(self, places: np.ndarray, shape: tuple[int, int]) -> None:
        self.shape = shape
        ordered, order = _sorted(places.astype(np.int64), shape[0] * shape[1])
        padding = np.searchsorted(ordered, 1)
        ordered, order = ordered[padding:] - 1, order[padding:]
        firsts = np.flatnonzero(np.diff(ordered, prepend=-1))
        stored, kind = ordered[firsts], np.int32 if max(len(places), *shape) < 2**31 else np.int64
        self.columns = (stored % max(shape[1], 1)).astype(kind)
        self.starts = np.searchsorted(stored, np.arange(shape[0] + 1) * shape[1]).astype(kind)
        parts = np.ones(len(order)), order.astype(kind), np.append(firsts, len(order)).astype(kind)
        self.adder = scipy.sparse.csr_array(parts, shape=(len(stored), len(places)))

    def filled(self, terms: np.ndarray, scale: float) -> Any:
        """The matrix, from the kernel's values at a point."""
        values = self.adder @ terms
        if scale != 1:
            values *= scale
        return scipy.sparse.csr_array((values, self.columns.copy(), self.starts.copy()), self.shape)


def _sorted(keys: np.ndarray, greatest: int) -> tuple[np.ndarray, np.ndarray]:
    """The keys in order, and a stable `argsort`. Sorting both as one integer is much faster."""
    bits = len(keys).bit_length()
    if greatest.bit_length() + bits > 63:
        order = np.argsort(keys, kind="stable")
        return keys[order], order
    packed = np.sort(keys << bits | np.arange(len(keys)))
    return packed >> bits, packed & (2**bits - 1)


class Curvatures:
    """An objective's "hessian", "normal" and "scores" matrices. Each pattern is found once."""

    def __init__(self, evaluator: Any) -> None:
        self.evaluator = weakref.proxy(evaluator)  # which holds this
        self._patterns: dict[str, tuple[list[Any], Pattern]] = {}
        self._by_places: dict[bytes, Pattern] = {}

    def pattern(self, name: str) -> Any:
        """A matrix with 1 wherever there can be an entry."""
        found = self._pattern(name)
        parts = np.ones(len(found.columns)), found.columns, found.starts
        return scipy.sparse.csr_array(parts, found.shape)

    def at(self, name: str, x: np.ndarray) -> Any:
        """The matrix at a point. An entry that is not finite, as at a cusp, counts as 0."""
        parts = self.evaluator.parts_of(name)
        values = [part.run_rows(f"triplet_values {name}", x, 0, part.rows) for part in parts]
        if name != "scores":
            values[0] *= self.evaluator.scale
        matrix = self._pattern(name).filled(np.concatenate(values), 1)
        if not np.isfinite(matrix.data).all():
            if any([part.guard() for part in parts]):  # noqa: C419 (every part must be asked)
                return self.at(name, x)
            np.nan_to_num(matrix.data, copy=False, posinf=0, neginf=0)
        matrix.has_canonical_format = True
        return matrix

    def _pattern(self, name: str) -> Pattern:
        parts, size = self.evaluator.parts_of(name), self.evaluator.size
        programs, x = [part.program for part in parts], np.zeros(size)
        if name not in self._patterns or self._patterns[name][0] != programs:
            places = [part.run_rows(f"triplet_places {name}", x, 0, part.rows) for part in parts]
            key = hashlib.sha256((every := np.concatenate(places)).data).digest()
            if key not in self._by_places:
                self._by_places[key] = Pattern(every, (size, size))
            self._patterns[name] = programs, self._by_places[key]
        return self._patterns[name][1]
