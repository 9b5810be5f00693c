"""Cut rows that see each other into parts of whole groups, for threads to share.

The groups of each part are numbered from 0, so that a kernel's tables are no larger than one part
needs. The parts depend on the data alone.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from symgd.compiler.loops.signature import Signature
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.groups import Dependence
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.frame import Frame

_LEAST_ROWS, _MOST_PARTS = 4096, 128


class Parts:
    """`cuts` are the parts' limits, counted in `order` if there is one."""

    def __init__(
        self, dependence: Dependence, signature: Signature, dataset: Dataset, sizes: Sizes
    ) -> None:
        self.signature, self.dataset, self.sizes = signature, dataset, sizes
        self.order, starts = dependence.order, dependence.starts
        evenly = np.arange(0, dataset.rows, max(_LEAST_ROWS, dataset.rows // _MOST_PARTS))
        self.cuts = np.union1d(starts[np.searchsorted(starts, evenly)], [dataset.rows])

    def nearest(self, bounds: list[int]) -> list[int]:
        """Some limits of chunks, each moved to that of a part."""
        return list(map(int, np.unique(self.cuts[np.searchsorted(self.cuts, bounds)])))

    def between(self, start: int, stop: int) -> list[int]:
        """The limits of one chunk's parts."""
        return list(map(int, self.cuts[(start <= self.cuts) & (self.cuts <= stop)]))

    @cached_property
    def frame(self) -> Frame:
        """The frame for a kernel that is given one part at a time."""
        numbers, counts = np.empty(self.dataset.rows, np.intp), np.diff(self.cuts)
        rows = slice(None) if self.order is None else self.order
        numbers[rows] = np.repeat(np.arange(1, len(counts) + 1), counts)
        return Frame(self.signature, replace(self.dataset, problems=numbers), self.sizes)


def is_worth_sorting(dataset: Dataset) -> bool:
    """Whether many evaluations would repay a copy in which each group's rows are together."""
    is_one_table = dataset.problems is None and not dataset.stacked
    return dataset.rows > _LEAST_ROWS and is_one_table and not dataset.is_on_disk
