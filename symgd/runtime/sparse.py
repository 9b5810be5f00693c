"""Sparse Jacobians and Hessians, from the places that a derivative's terms go to."""

from typing import Any

import numpy as np
import scipy.sparse

from symgd.runtime.runner import Runner


class Pattern:
    """Which entries are stored, and how the kernel's values add up into them. Found once."""

    def __init__(self, runner: Runner, matrix: str, x: np.ndarray, shape: tuple[int, int]) -> None:
        self.runner, self.mode, self.shape = runner, f"sparse_values {matrix}", shape
        places = runner.run_rows(f"sparse_places {matrix}", x, 0, runner.rows).astype(np.int64) - 1
        used = np.flatnonzero(places >= 0)
        order = used[np.argsort(places[used], kind="stable")]
        stored, firsts = np.unique(places[order], return_index=True)
        kind = np.int32 if max(len(places), *shape) < 2**31 else np.int64
        self.columns = (stored % max(shape[1], 1)).astype(kind)
        self.starts = np.searchsorted(stored, np.arange(shape[0] + 1) * shape[1]).astype(kind)
        parts = np.ones(len(order)), order.astype(kind), np.append(firsts, len(order)).astype(kind)
        self.adder = scipy.sparse.csr_array(parts, shape=(len(stored), len(places)))

    def filled(self, x: np.ndarray, scale: float) -> Any:
        """The matrix at a point."""
        values = self.adder @ self.runner.run_rows(self.mode, x, 0, self.runner.rows)
        if scale != 1:
            values *= scale
        return scipy.sparse.csr_array((values, self.columns.copy(), self.starts.copy()), self.shape)
