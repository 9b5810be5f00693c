"""A program together with its data."""

from typing import Any, NamedTuple

import numpy as np

from symgd import limits
from symgd.errors import SymgdError
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.sizes import Sizes, size_value
from symgd.runtime.frame import Frame, address_of
from symgd.runtime.kernel import Kernel
from symgd.runtime.program import Program
from symgd.runtime.threads import run_tasks, thread_count

_CHUNK_COST = 1_500_000  # instructions: enough to repay waking a thread
_FINE_CHUNKS, _MOST_CHUNKS = 32, 4096
_LONGEST_CHUNK_COST = 300_000_000  # short enough for Ctrl-C to be seen soon
_ROW_ALIGNMENT = 32
_DISJOINT_MODES = ("each_row",)  # each row writes places of its own


class Plan(NamedTuple):
    """How a mode runs on this data. The chunks depend on sizes alone, never on the threads."""

    kernel: Kernel
    length: int
    cost: float
    bounds: list[int]

    @property
    def is_one_call(self) -> bool:
        """Whether all rows are one chunk."""
        return len(self.bounds) == 2


class Runner:
    """Runs a program's kernels over all rows.

    Rows are cut into fixed chunks whose results are added in order, so any number of threads gives
    the same bits.
    """

    def __init__(
        self, program: Program, dataset: Dataset, sizes: Sizes, threads: int | None = None
    ) -> None:
        self.program, self.dataset, self.threads = program, dataset, threads
        self.frame = Frame(program.signature, dataset, sizes)
        self.rows = dataset.rows
        self.plans: dict[str, Plan] = {}

    def plan(self, mode: str) -> Plan:
        """The kernel of a mode, compiled if need be, and its chunks."""
        if mode not in self.plans:
            kernel, sizes = self.program.kernel(mode), self.frame.sizes
            length = size_value(kernel.length, sizes)
            if length > limits.DENSE_ENTRIES:
                raise SymgdError(
                    f"The result would have {length:,} entries; the limit is "
                    f"{limits.DENSE_ENTRIES:,}. Use sparse=True or products such as hvp."
                )
            cost = float(size_value(kernel.row_cost, sizes)) * self.rows
            fixed = float(size_value(kernel.fixed_cost, sizes))
            own = 0 if mode in _DISJOINT_MODES else length
            self.plans[mode] = Plan(kernel, length, cost + fixed, self._chunks(cost, fixed, own))
        return self.plans[mode]

    def _chunks(self, cost: float, fixed_cost: float, length: int) -> list[int]:
        """Each chunk repeats the fixed work and has a result of its own, which must stay cheap."""
        affordable = cost / (_CHUNK_COST + 10 * fixed_cost + 100 * length)
        count = min(affordable, max(_FINE_CHUNKS, cost / _LONGEST_CHUNK_COST), _MOST_CHUNKS)
        count = 2 * int(min(count, max(2, 2**24 / max(length, 1))) / 2) or 1
        step = -(-self.rows // (count * _ROW_ALIGNMENT)) * _ROW_ALIGNMENT
        return [*range(0, self.rows, step), self.rows]

    def run(self, mode: str, x: np.ndarray, v: np.ndarray | None = None) -> np.ndarray:
        """A mode's result. `x` and `v` are contiguous float64 arrays of the right length."""
        kernel, length, _, bounds = self.plans.get(mode) or self.plan(mode)
        if len(bounds) == 2:
            out = np.zeros(length)
            if kernel.on_arrays(self.frame.words, x, x if v is None else v, out):
                raise out_of_memory()
            return out
        shared = mode in _DISJOINT_MODES
        parts = np.zeros((1 if shared else len(bounds) - 1, length))
        leading = self.frame.address, address_of(x), address_of(x if v is None else v)
        first, step = address_of(parts), 0 if shared else parts.strides[0]

        def task(k: int, _held: Any = (self, x, v, parts)) -> None:
            if kernel.on_addresses(*leading, first + k * step, bounds[k], bounds[k + 1], 0, 0):
                raise out_of_memory()

        run_tasks(task, len(bounds) - 1, thread_count(self.threads))
        with np.errstate(all="ignore"):
            return parts[0] if shared else np.add.reduce(parts, axis=0)

    def run_rows(self, mode: str, x: np.ndarray, start: int, stop: int) -> np.ndarray:
        """A mode's result for a range of rows alone."""
        kernel, length, *_ = self.plan(mode)
        out = np.zeros(length)
        at = address_of(x)
        if kernel.on_addresses(self.frame.address, at, at, address_of(out), start, stop, 0, 0):
            raise out_of_memory()
        return out


def out_of_memory() -> SymgdError:
    """The error for a kernel that could not get its working memory."""
    return SymgdError(
        "There is not enough memory for the formula's intermediate arrays at these sizes."
    )
