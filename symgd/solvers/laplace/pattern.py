"""Where the Hessian in the random effects has entries, and what is computed on that pattern."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
import scipy.sparse

from symgd import limits
from symgd.compiler.laplace import Slot, pair_name, standard_arrays
from symgd.errors import SymgdError
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.effect_groups import components
from symgd.runtime.data.groups import Dependence
from symgd.runtime.data.points import spans
from symgd.solvers.sparse.ldl import SparseFactor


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
    rows, columns : those of the entries.
    pairs : the columns that tell where each two slots meet among the entries.
    group : for each effect, the number of its group: all the effects that rows link it with.
    leading : effects that meet each other only within a level, so their block inverts sparsely.
    blocks : where effects are `mixed`, each meets all of its group. Row j of this table has each
        effect's entry with the j-th of its group, or -1.
    """

    def __init__(self, slots: Sequence[Slot], dataset: Dataset, mixed: Dependence | None) -> None:
        self.spans = spans(
            {a.name: dataset.constants[a.name].shape for a in standard_arrays(slots)}
        )
        self.size = size = max(span.stop for span in self.spans.values())
        at = [
            self.spans[slot.array.name].start + dataset.columns[slot.level].astype(np.int64)
            for slot in slots
        ]
        self.pairs: dict[str, np.ndarray] = {}
        self.leading = np.zeros(size, bool)
        if mixed:
            self.group = components(size + mixed.count, [size + mixed.units, *at])[:size]
            self.blocks = self._fill_blocks(mixed.reason)
        else:
            self.group = components(size, at)
            for span in _leading(slots, self.spans):
                self.leading[span] = True
            pairs = np.array([*combinations(range(len(at)), 2)], int).reshape(-1, 2)
            places = self._store(*np.array(at)[pairs.T]).astype(float)
            self.pairs = {pair_name(*pair): p for pair, p in zip(pairs, places, strict=True)}
        self.groups = int(self.group.max()) + 1

    def _store(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Make the pattern that of these pairs of effects, and return their places in it."""
        size, above, places = self.size, np.minimum(first, second), np.maximum(first, second)
        apart = above < places
        keys, numbers = np.unique((places * size + above)[apart], return_inverse=True)
        places[apart] = size + numbers
        self.rows, self.columns = (np.append(np.arange(size), k) for k in np.divmod(keys, size))
        return np.asarray(places)

    def _fill_blocks(self, reason: str) -> np.ndarray:
        counts, order = np.bincount(self.group), np.argsort(self.group, kind="stable")
        if counts.max() > limits.MIXED_EFFECTS:
            raise SymgdError(
                f"{counts.max():,} random effects reach each other, as {reason}; the limit is "
                f"{limits.MIXED_EFFECTS}. Group the rows with by=, so that they share them."
            )
        members, effects = np.nonzero(np.arange(counts.max())[:, None] < counts[self.group])
        partners = order[(np.cumsum(counts) - counts)[self.group[effects]] + members]
        blocks = np.full((counts.max(), self.size), -1)
        blocks[members, effects] = self._store(effects, partners)
        return blocks

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """The sum for each group, of a value for each effect."""
        return np.bincount(self.group, values, self.groups)

    @cached_property
    def triangle(self) -> Triangle:
        """The Hessian's."""
        return Triangle(self.rows, self.columns, self.size)

    @cached_property
    def doubled(self) -> Triangle:
        """That of [[H, A], [A, H]], with the entries of H, H, A, and A's above its diagonal."""
        size, rows, columns = self.size, self.rows, self.columns
        every_row = np.concatenate([rows, size + rows, size + rows, size + columns[size:]])
        every_column = np.concatenate([columns, size + columns, columns, rows[size:]])
        return Triangle(every_row, every_column, 2 * size)


def _leading(slots: Sequence[Slot], places: dict[str, slice]) -> list[slice]:
    """The most numerous effects that have one grouping."""
    alone = [slot for slot in slots if sum(slot.array == other.array for other in slots) == 1]
    by_level: dict[str, list[slice]] = {}
    for slot in alone:
        by_level.setdefault(slot.level, []).append(places[slot.array.name])
    return max(by_level.values(), key=lambda some: sum(s.stop - s.start for s in some), default=[])
