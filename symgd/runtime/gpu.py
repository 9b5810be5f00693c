"""Run a formula's kernels on a GPU, through CuPy. The data stays there between calls."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from symgd.compiler.graph.node import Node
from symgd.compiler.loops.cost import fixed_cost, row_cost
from symgd.compiler.modes import Modes
from symgd.compiler.pipeline import kernel_code
from symgd.compiler.structure import sees_rows
from symgd.compiler.targets.cuda.kernel import CudaSource
from symgd.compiler.targets.cuda.phases import not_covered
from symgd.errors import SymgdError
from symgd.progress import announce_if_slow
from symgd.runtime.data.dataset import Dataset, shown
from symgd.runtime.data.device import DeviceColumn, cupy, room_for
from symgd.runtime.data.sizes import Sizes, size_value
from symgd.runtime.data.values import Table, is_sparse
from symgd.runtime.evaluator import Evaluator

OPTIONS = ("--std=c++17", "--fmad=false")  # the user's arithmetic is rounded as typed
# These four settle the order of the sums, so none may depend on the card.
_BLOCK_THREADS = 128
_MOST_THREADS = 2**17
_MOST_SCRATCH = 2**27  # numbers, or 1 GiB, in all threads' own arrays
_FAN_IN = 64  # partial sums that one thread adds


def bound_to_gpu(dataset: Dataset, is_local: bool) -> Dataset:
    """A problem's data, copied once for all that is then computed on it."""
    if not is_local:
        raise not_covered("data in Dask")
    if not dataset.columns:
        raise not_covered("a formula whose data has no rows")
    if dataset.formula.has_equations:
        raise not_covered("differential equations")
    if sees_rows(dataset.formula) or dataset.formula.effects:
        raise not_covered("rows that depend on each other")
    return on_gpu(dataset)


def on_gpu(dataset: Dataset) -> Dataset:
    """The data set with every column on the GPU. Those that are there already are not copied."""
    return replace(dataset, columns={n: _column(shown(n), v) for n, v in dataset.columns.items()})


def _column(name: str, value: Any) -> DeviceColumn:
    if isinstance(value, DeviceColumn):
        return value
    if is_sparse(value):
        raise not_covered(f"the sparse matrix {name!r}")
    with room_for(repr(name)):
        if not isinstance(value, Table):
            return DeviceColumn(cupy().asarray(value))
        by_columns = cupy().empty(value.shape[::-1], np.result_type(*value.columns))
        for k, column in enumerate(value.columns):
            by_columns[k].set(np.ascontiguousarray(column, by_columns.dtype))
        return DeviceColumn(by_columns.T)


class _Printed(NamedTuple):
    source: CudaSource
    length: Node
    row_cost: Node
    fixed_cost: Node


@functools.lru_cache(maxsize=128)
def _printed(modes: Modes, mode: str, sizes: tuple[Any, ...], types: tuple[Any, ...]) -> _Printed:
    """Sizes are constants of the source, so that short loops unroll and their arrays vanish."""
    result, measure = modes.result(mode), functools.partial(size_value, sizes=dict(sizes))
    loops, source = kernel_code(result, modes.signature, "cuda", measure=measure, types=dict(types))
    return _Printed(source, result.length, row_cost(loops), fixed_cost(loops))


class GpuEvaluator(Evaluator):
    """Solvers ask it for each result, as they do a cluster."""

    is_local, place = False, "on a GPU"

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._columns = {name: value.array for name, value in on_gpu(self.dataset).columns.items()}
        with room_for("the constants"):
            self._constants = {
                name: cupy().asarray(value) if value.ndim else np.float64(value)
                for name, value in self.dataset.constants.items()
            }

    def _kernel(self, mode: str) -> tuple["GpuKernel", Sizes]:
        sizes = {**self.sizes, "#all rows": self.rows, "#rows": self.rows}
        types = tuple((name, column.dtype) for name, column in self._columns.items())
        with announce_if_slow("compiling the formula"):
            return GpuKernel(_printed(self.program.modes, mode, tuple(sizes.items()), types)), sizes

    def _chunks(self, cost: float, fixed_cost: float, length: int) -> list[int]:
        return []  # the GPU shares out the rows itself

    def _in_chunks(self, mode: str, x: np.ndarray, v: np.ndarray | None) -> np.ndarray:
        return self.run_rows(mode, x, 0, self.rows, v)

    def run_rows(
        self, mode: str, x: np.ndarray, start: int, stop: int, v: np.ndarray | None = None
    ) -> np.ndarray:
        """A mode's bare result for a range of rows."""
        kernel, length, *_ = self.plan(mode)
        data = []
        for array in self.program.signature.data:
            if array.by_row:
                column = self._columns[array.name][start:stop]
                data += [column, *(np.int64(step // column.itemsize) for step in column.strides)]
            else:
                data.append(self._constants[array.name])
        return cast(GpuKernel, kernel).run(x, v, length, (start, stop - start, self.rows), data)


class GpuKernel:
    """One mode, compiled. It has the lengths and costs of a `Kernel`."""

    def __init__(self, printed: _Printed) -> None:
        self.cupy = cupy()
        self.source, self.length, self.row_cost, self.fixed_cost = printed
        module = self.cupy.RawModule(code=self.source.text, options=OPTIONS)
        try:
            self.functions = {n: module.get_function(n) for n in (*self.source.kernels, "fold")}
        except (ImportError, OSError, RuntimeError) as error:
            raise SymgdError(
                f"CuPy cannot compile for this GPU ({error}). Check its installation with "
                "cupy.show_config(), or use backend='auto'."
            ) from None

    def run(
        self, x: np.ndarray, v: Any, length: int, rows: tuple[int, int, int], data: list[Any]
    ) -> np.ndarray:
        """The result for some `rows`: the first, their number, and the number of all."""
        source, cupy = self.source, self.cupy
        threads = max(1, min(rows[1], _MOST_THREADS, _MOST_SCRATCH // max(source.room, 1)))
        with room_for("the formula's intermediate arrays"):
            memory, scratch = cupy.zeros(source.result + length), cupy.zeros(source.room * threads)
            at = cupy.asarray(x)
            direction = at if v is None else cupy.asarray(v)
        arguments = memory, scratch, at, direction, *map(np.int64, (*rows, threads)), *data
        for name in source.kernels:
            self._launch(name, threads if name == "rows" else 1, arguments)
            if name == "rows" and source.entries:
                self._fold(memory[source.totals :], scratch, threads)
        return np.asarray(memory[source.result :].get())

    def _fold(self, totals: Any, partials: Any, threads: int) -> None:
        """Add the threads' sums into the totals, in rounds of a fixed tree."""
        entries, count, width = self.source.entries, threads, 0
        while width != 1:
            width = -(-count // _FAN_IN)
            counts = np.array([entries, threads, count, width], np.int64)
            self._launch("fold", entries * width, (totals, partials, *counts))
            count = width

    def _launch(self, name: str, threads: int, arguments: tuple[Any, ...]) -> None:
        self.functions[name](
            (-(-threads // _BLOCK_THREADS),), (min(threads, _BLOCK_THREADS),), arguments
        )
