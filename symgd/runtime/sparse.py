"""Sparse Jacobians and Hessians, from the places that a derivative's terms go to."""

from typing import Any

import numpy as np
import scipy.sparse


class Pattern:
    """Which entries are stored, and how the kernel's values add up into them. Found once."""

    def __init__(self, places: np.ndarray, shape: tuple[int, int]) -> None:
        self.shape, places = shape, places.astype(np.int64) - 1
        used = np.flatnonzero(places >= 0)
        order = used[np.argsort(places[used], kind="stable")]
        stored, firsts = np.unique(places[order], return_index=True)
        kind = np.int32 if max(len(places), *shape) < 2**31 else np.int64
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
