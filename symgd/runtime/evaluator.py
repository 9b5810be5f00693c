"""A function or an objective at fixed data and sizes."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from symgd import limits
from symgd.compiler.graph.build import ROW_COUNT
from symgd.compiler.graph.node import ZERO
from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.graphs import Graphs
from symgd.compiler.read.tensor import Tensor
from symgd.compiler.rolling import rolled
from symgd.errors import SymgdError
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.groups import dependence_of
from symgd.runtime.data.index_check import IndexWatch
from symgd.runtime.data.sizes import Sizes, shapes_at, size_value
from symgd.runtime.data.values import is_sparse
from symgd.runtime.frame import Frame, address_of
from symgd.runtime.kernel import NO_MEMORY, Kernel
from symgd.runtime.parts import Parts
from symgd.runtime.program import program_for
from symgd.runtime.threads import run_tasks, thread_count

_CHUNK_COST = 1_500_000  # instructions: enough to repay waking a thread
_FINE_CHUNKS, _MOST_CHUNKS = 32, 4096
_LONGEST_CHUNK_COST = 300_000_000  # short enough for Ctrl-C to be seen soon
_ROW_ALIGNMENT = 32
_DISJOINT_MODES = ("each_row", "each_jacobian")  # each row writes places of its own
# The modes whose results begin with the value.
_WITH_VALUE = ("value", "gradient", "hessian", "diagonal", "normal", "whitened", "inner")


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


class Evaluator:
    """`scale` times a sum over rows, plus the penalty. With no scale, the graphs are a function.

    Rows are cut into fixed chunks whose results are added in order, so any number of threads gives
    the same bits.

    Attributes
    ----------
    size, shapes : the length of a flat point, and each parameter's shape by name.
    is_local : whether the rows are in this process, so that there is a `frame` for the kernels.
    takes_limits : whether rows that are not finite are computed again, in high precision.
    sparse_model : where solvers keep their analysis of the sparse curvature, once there is one.
    stated : the graphs before any part of them was computed ahead.
    place : where the rows are, for a message.
    """

    is_local = True
    sparse_model: Any = None
    place = "in this process"

    def __new__(cls, *args: Any, **_: Any) -> "Evaluator":
        """Rows that are meant for a GPU get its evaluator, whoever binds them."""
        if cls is Evaluator and args and args[1].backend == "cuda" and args[1].columns:
            from symgd.runtime.gpu import GpuEvaluator

            return super().__new__(GpuEvaluator)
        return super().__new__(cls)

    def __init__(
        self,
        graphs: Graphs,
        dataset: Dataset,
        sizes: Sizes,
        scale: float | None = None,
        threads: int | None = None,
    ) -> None:
        self.graphs, self.dataset, self.sizes, self.threads = graphs, dataset, sizes, threads
        sparse = frozenset(name for name, value in dataset.columns.items() if is_sparse(value))
        modes = rolled(graphs.over_rows(frozenset(dataset.columns), sparse, scale is not None))
        self.program, self.rows = program_for(modes, dataset.backend), dataset.rows
        if self.is_local:
            self.frame = Frame(modes.signature, dataset, sizes)
        self.shapes = shapes_at(graphs.params, sizes)
        self.size = sum(map(math.prod, self.shapes.values()))
        self.is_scalar = modes.summed or dataset.formula.is_scalar
        self.scale, self.penalty = 1.0 if scale is None else scale, None
        if graphs.penalty is not ZERO:
            alone = Graphs(graphs.params, (Tensor(graphs.penalty),), (), ZERO)
            self.penalty = Evaluator(alone, replace(dataset, columns={}, rows=1), sizes)
        self.plans: dict[str, Plan] = {}
        self._is_bare = self.scale == 1 and self.penalty is None
        self._patterns: dict[str, Any] = {}
        self.stated, self.takes_limits, self._is_guarded = graphs, False, False

    @cached_property
    def value_shape(self) -> tuple[int, ...]:
        """The shape of the value."""
        shape = () if self.is_scalar else self.dataset.formula.shape
        return tuple(size_value(length, self.sizes) for length in shape)

    @cached_property
    def outputs(self) -> int:
        """The value's number of entries."""
        return math.prod(self.value_shape)

    def bare(self) -> Self:
        """The sum over rows, with no scale and no penalty."""
        other = copy.copy(self)
        other.scale, other.penalty, other._is_bare = 1.0, None, True
        return other

    def plan(self, mode: str) -> Plan:
        """The kernel of a mode, compiled if need be, and its chunks."""
        if mode not in self.plans:
            kernel, sizes = self._kernel(mode)
            length = size_value(kernel.length, sizes)
            if length > limits.DENSE_ENTRIES:
                raise SymgdError(
                    f"The result would have {length:,} entries; the limit is "
                    f"{limits.DENSE_ENTRIES:,}. Use sparse=True or products such as hvp."
                )
            cost = float(size_value(kernel.row_cost, sizes)) * self.rows
            fixed = float(size_value(kernel.fixed_cost, sizes))
            own = 0 if mode in _DISJOINT_MODES else length
            bounds = self._chunks(cost, fixed, own)
            if self.program.signature.groups:
                is_whole = len(bounds) == 2 or mode in _DISJOINT_MODES
                bounds = [0, self.rows] if is_whole else self._parts.nearest(bounds)
                self._check_memory(kernel, mode, is_cut=len(bounds) > 2)
            elif self.dataset.formula.has_equations:
                bounds = self._for_solves(kernel, mode, bounds)
            self.plans[mode] = Plan(kernel, length, cost + fixed, bounds)
        return self.plans[mode]

    @cached_property
    def _parts(self) -> Parts:
        dependence = dependence_of(self.graphs.roots, self.dataset, self.sizes)
        assert dependence is not None, "only rows that see each other have parts"
        return Parts(dependence, self.program.signature, self.dataset, self.sizes)

    def _for_solves(self, kernel: Kernel, mode: str, bounds: list[int]) -> list[int]:
        """The chunks for differential equations, unless their sensitivities are too many."""
        if (needed := size_value(kernel.memory, self.frame.sizes)) > limits.SOLVE_ENTRIES:
            raise SymgdError(
                f"The {mode} kernel would need {needed:,} numbers for the states and their "
                f"sensitivities; the limit is {limits.SOLVE_ENTRIES:,}. Use fewer states, or fewer "
                "parameters in the equations."
            )
        is_ordered = len(bounds) == 2 and self._order_by_solve(mode) is not None
        return [0, self.rows // 2, self.rows] if is_ordered else bounds  # only chunks take an order

    def _order_by_solve(self, mode: str) -> np.ndarray | None:
        """Where the order of rows is free, one that spares solves of differential equations."""
        is_free = mode not in _DISJOINT_MODES and not self.program.signature.groups
        return self._solves_together if is_free and self.dataset.formula.has_equations else None

    @cached_property
    def _solves_together(self) -> np.ndarray | None:
        from symgd.runtime.data.solves import order_by_solve

        return order_by_solve(self.graphs.roots, self.dataset)

    def _check_memory(self, kernel: Kernel, mode: str, is_cut: bool) -> None:
        """What later passes need is kept for all of a call's rows. Many fits each have few."""
        frame, rows = self.frame, self.rows
        if is_cut:
            frame, rows = self._parts.frame, int(np.diff(self._parts.cuts).max())
        kept = size_value(kernel.memory, {**frame.sizes, ROW_COUNT.attr: rows})
        if self.dataset.problems is None and kept > limits.KEPT_ENTRIES:
            raise SymgdError(
                f"As rows see other rows, the {mode} kernel would keep {kept:,} numbers; the limit "
                f"is {limits.KEPT_ENTRIES:,}. Use fewer rows, or method='lbfgs' and no errors."
            )

    def _kernel(self, mode: str) -> tuple[Any, Sizes]:
        return self.program.kernel(mode), self.frame.sizes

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
            trouble = kernel.on_arrays(self.frame.words, x, x if v is None else v, out)
            if trouble == NO_MEMORY:
                raise out_of_memory()
        else:
            out = self._in_chunks(mode, x, v)
            trouble = not np.isfinite(out).all()
        if trouble:
            if _may_need_guards(mode, out) and self.guard():
                return self.run(mode, x, v)
            out = self._with_limits(mode, x, v, out)
        return out if self._is_bare else self._completed(out, mode, x, v)

    def guard(self) -> bool:
        """Change to kernels that allow for 0 and infinity in the data. Says whether they differ."""
        if self._is_guarded:
            return False
        plain = self.program
        self.program = program_for(plain.modes.guarded(), plain.backend)
        self.plans, self._patterns, self._is_guarded = {}, {}, True
        return self.program is not plain

    def adapt(self, mode: str, x: np.ndarray) -> bool:
        """Take up guards or limits if a solver needs them to start at x. Says whether it does."""
        if self.takes_limits:
            return False
        program = self.program
        if np.isfinite(self.run(mode, x)).all():
            return self.program is not program
        self.takes_limits = not program.modes.iterates
        self.takes_limits = bool(np.isfinite(self.run(mode, x)).all())
        return self.takes_limits or self.program is not program

    def _with_limits(self, mode: str, x: np.ndarray, v: Any, out: np.ndarray) -> np.ndarray:
        if not self.takes_limits or self.program.signature.groups:  # no row can be taken alone
            return out
        from symgd.runtime.recompute import recomputed

        return recomputed(self, mode, x, v, out)

    def _completed(self, out: np.ndarray, mode: str, x: np.ndarray, v: Any) -> np.ndarray:
        out *= self.scale
        if self.penalty is not None:
            with np.errstate(all="ignore"):
                out += self.penalty.run(mode, x, v)
        return out

    def _in_chunks(self, mode: str, x: np.ndarray, v: np.ndarray | None) -> np.ndarray:
        kernel, length, _, bounds = self.plans[mode]
        shared = mode in _DISJOINT_MODES
        parts = np.zeros((1 if shared else len(bounds) - 1, length))
        groups = self._parts if self.program.signature.groups else None
        leading = (groups or self).frame.address, address_of(x), address_of(x if v is None else v)
        first, step = address_of(parts), 0 if shared else parts.strides[0]

        order = groups.order if groups else self._order_by_solve(mode)
        rest = 0 if order is None else address_of(order), 0

        def task(k: int, _held: Any = (self, x, v, parts)) -> None:
            ends = bounds[k : k + 2]
            for start, stop in pairwise(groups.between(*ends) if groups else ends):
                if kernel.on_addresses(*leading, first + k * step, start, stop, *rest):
                    raise out_of_memory()

        run_tasks(task, len(bounds) - 1, thread_count(self.threads))
        with np.errstate(all="ignore"):
            return parts[0] if shared else np.add.reduce(parts, axis=0)

    def run_rows(
        self, mode: str, x: np.ndarray, start: int, stop: int, v: np.ndarray | None = None
    ) -> np.ndarray:
        """A mode's bare result for a range of rows."""
        kernel, length, *_ = self.plan(mode)
        out = np.zeros(length)
        arrays = map(address_of, (x, x if v is None else v, out))
        if kernel.on_addresses(self.frame.address, *arrays, start, stop, 0, 0):
            raise out_of_memory()
        return out

    def parts_of(self, matrix: str) -> list["Evaluator"]:
        """Those whose triplets make up a matrix of `Modes.square`. A penalty has no scores."""
        return [self] if self.penalty is None or matrix == "scores" else [self, self.penalty]

    def count_triplets(self, matrix: str) -> int:
        """How many values such a matrix is added up from. This compiles nothing."""
        parts = self.parts_of(matrix)
        lengths = (part.program.modes.triplet_values(matrix).length for part in parts)
        return sum(size_value(n, part.frame.sizes) for n, part in zip(lengths, parts, strict=True))

    def sparse(self, matrix: str, x: np.ndarray, shape: tuple[int, int]) -> Any:
        """The "jacobian" or the "hessian" as a SciPy sparse array."""
        from symgd.runtime.sparse import Pattern

        if not self.is_local:
            raise SymgdError(f"sparse=True needs the data in this process, not {self.place}.")
        values = self.run_rows(mode := f"sparse_values {matrix}", x, 0, self.rows)
        if not np.isfinite(values).all():
            if self.guard():
                return self.sparse(matrix, x, shape)
            values = self._with_limits(mode, x, None, values) if self.rows == 1 else values
        digest = IndexWatch(self.dataset).digest()  # indices may be changed in place
        if matrix not in self._patterns or self._patterns[matrix][0] != digest:
            places = self.run_rows(f"sparse_places {matrix}", x, 0, self.rows)
            self._patterns[matrix] = digest, Pattern(places, shape)
        result = self._patterns[matrix][1].filled(values, self.scale)
        return result if self.penalty is None else result + self.penalty.sparse(matrix, x, shape)


def _may_need_guards(mode: str, out: np.ndarray) -> bool:
    """Guards mend derivatives only, so a point with no value costs nothing more."""
    return math.isfinite(out[0]) if mode in _WITH_VALUE else mode != "each_row"


def out_of_memory() -> SymgdError:
    """The error for a kernel that could not get its working memory."""
    return SymgdError(
        "There is not enough memory for the formula's intermediate arrays at these sizes."
    )


def total_weight(dataset: Dataset) -> float:
    """The sum of the weights, or the number of rows."""
    if WEIGHT not in dataset.columns:
        return float(dataset.rows)
    return float(np.sum(dataset.columns[WEIGHT], dtype=float))


def scale_for(reduction: str, weight: float) -> float:
    """What the sum over rows is multiplied by."""
    if weight == 0:
        raise SymgdError("The weights are all 0, so no row counts. Give some row a weight.")
    return 1 / weight if reduction == "mean" else 1.0


def each_row(
    graphs: Graphs,
    dataset: Dataset,
    sizes: Sizes,
    x: np.ndarray,
    threads: int | None = None,
    takes_limits: bool = False,
) -> np.ndarray:
    """Each output's value in every row, flat, one output after the other."""
    evaluator = Evaluator(graphs, dataset, sizes, threads=threads)
    evaluator.takes_limits = takes_limits
    return evaluator.run("each_row", x)
