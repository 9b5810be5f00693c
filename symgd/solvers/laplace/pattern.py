"""Where the Hessian in the random effects has entries, and what is computed on that pattern."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, combinations
from typing import Any

import numpy as np
import scipy.sparse

from symgd.compiler.laplace import Slot, pair_name, standard_arrays
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.effect_groups import components
from symgd.solvers.sparse.ldl import SparseFactor

_VANISHING = 2.0**-100  # of H: a step whose square is lost in rounding, and yet cannot underflow


class Triangle:
    """The lower triangle of a symmetric matrix, whose entries come in an order of our own."""

    def __init__(self, rows: np.ndarray, columns: np.ndarray, size: int) -> None:
        self._order = np.argsort(rows * size + columns)
        starts = np.append(0, np.cumsum(np.bincount(rows, minlength=size)))
        parts = np.zeros(len(rows)), columns[self._order], starts
        self._matrix = scipy.sparse.csr_array(parts, shape=(size, size))
        self._factor: SparseFactor | None = None

    def factor(self, entries: np.ndarray, shift: np.ndarray | float = 0.0) -> SparseFactor:
        """The factor of the matrix with these entries. It takes the last one's place."""
        self._matrix.data = entries[self._order]
        if self._factor is None:
            self._factor = SparseFactor(self._matrix, shift)
            return self._factor
        return self._factor.update(self._matrix, shift)

    def inverse(self, factor: SparseFactor) -> np.ndarray:
        """The entries of a factor's inverse that lie on the pattern."""
        entries = np.empty(len(self._order))
        entries[self._order] = factor.selected_inverse().data
        return entries


class Pattern:
    """The pairs of effects that share a row. The diagonal's entries come first.

    Attributes
    ----------
    spans : where each array of standard effects lies in z, by name.
    positions : for each slot, where in z each row reads it.
    pairs : the columns that tell where each two slots meet among the entries.
    group : for each effect, the number of its group: all the effects that rows link it with.
    """

    def __init__(self, slots: Sequence[Slot], dataset: Dataset) -> None:
        names = [array.name for array in standard_arrays(slots)]
        ends = [0, *accumulate(len(dataset.constants[name]) for name in names)]
        self.spans = {name: slice(*ends[k : k + 2]) for k, name in enumerate(names)}
        self.size = size = ends[-1]
        self.positions = [
            self.spans[slot.array.name].start + dataset.columns[slot.level].astype(np.int64)
            for slot in slots
        ]
        pairs = list(combinations(range(len(slots)), 2))
        self.rows, self.columns, places = self._meetings(pairs)
        self.pairs = {pair_name(*pair): place for pair, place in zip(pairs, places, strict=True)}
        self.group = components(size, self.positions)
        self.groups = int(self.group.max()) + 1

    def _meetings(self, pairs: list[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray, Any]:
        size, at = self.size, self.positions
        above = np.array([np.minimum(at[j], at[k]) for j, k in pairs], np.int64)
        below = np.array([np.maximum(at[j], at[k]) for j, k in pairs], np.int64)
        apart = above < below
        keys, places = np.unique((below * size + above)[apart], return_inverse=True)
        below[apart] = size + places
        rows, columns = (np.append(np.arange(size), part) for part in np.divmod(keys, size))
        return rows, columns, below.astype(float)

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """The sum for each group, of a value for each effect."""
        return np.bincount(self.group, values, self.groups)

    @cached_property
    def triangle(self) -> Triangle:
        """The Hessian's."""
        return Triangle(self.rows, self.columns, self.size)

    @cached_property
    def _doubled(self) -> Triangle:
        """That of [[H, A], [A, H]], with the entries of H, H, A, and A's above its diagonal."""
        size, rows, columns = self.size, self.rows, self.columns
        every_row = np.concatenate([rows, size + rows, size + rows, size + columns[size:]])
        every_column = np.concatenate([columns, size + columns, columns, rows[size:]])
        return Triangle(every_row, every_column, 2 * size)

    def inverse_change(self, entries: np.ndarray, change: np.ndarray) -> np.ndarray:
        """The derivative of the selected inverse of H along A, which is -H⁻¹ A H⁻¹.

        The inverse of [[H, εA], [εA, H]] has ε times that in its corner. As with a complex step,
        nothing cancels, so ε can be too small to leave an error.
        """
        if not change.any():
            return np.zeros(len(change))
        step = _VANISHING / abs(change).max()
        parts = [entries, entries, step * change, step * change[self.size :]]
        inverse = self._doubled.inverse(self._doubled.factor(np.concatenate(parts)))
        return np.asarray(inverse[2 * len(entries) : 3 * len(entries)] / step)
