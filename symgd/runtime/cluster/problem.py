"""A loss bound to chunks. The solvers drive it as they do data in memory."""

import functools
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import dask
import numpy as np

from symgd.compiler.graph.node import ZERO
from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.graphs import Graphs
from symgd.compiler.read.formula import Statement
from symgd.compiler.structure import index_symbols
from symgd.errors import SymgdError
from symgd.runtime.cluster.chunks import Chunks, chunk_dataset, read_collections
from symgd.runtime.data.dataset import Dataset, Labels
from symgd.runtime.data.groups import refuse_dependence
from symgd.runtime.data.index_check import check_indices
from symgd.runtime.data.missing import lacking_rows, without_missing
from symgd.runtime.data.points import Shapes
from symgd.runtime.data.reading import check_weights
from symgd.runtime.data.sizes import Sizes, find_sizes
from symgd.runtime.data.support import check_support
from symgd.runtime.evaluator import Evaluator, scale_for, total_weight
from symgd.runtime.problem import Found, Problem

_FAN_IN = 16  # results that one task adds up


class Survey(NamedTuple):
    """What one pass over the rows tells."""

    rows: int
    counted: int
    weight: float
    greatest: dict[str, float]


class _Recipe(NamedTuple):
    """How a worker makes a data set of a chunk: from an outline without columns."""

    outline: Dataset
    drops: bool
    every: int

    def dataset(self, first: int, blocks: Mapping[str, Any]) -> Dataset | None:
        dataset = chunk_dataset(self.outline, first, blocks)
        if self.every > 1:
            dataset = dataset.take(slice(None, None, self.every))
        if self.drops and (found := lacking_rows(dataset)):
            lacking = np.concatenate(list(found.values()))
            dataset = dataset.take(np.setdiff1d(np.arange(dataset.rows), lacking))
        return dataset if dataset.rows else None


@functools.lru_cache(maxsize=32)
def _unpacked(parcel: bytes) -> Any:
    """Each worker unpacks a job once, and so keeps its graphs and compiled kernels."""
    return pickle.loads(parcel)


def _on_chunk(parcel: bytes, arguments: tuple[Any, ...], first: int, blocks: dict[str, Any]) -> Any:
    recipe, work = _unpacked(parcel)
    dataset = recipe.dataset(first, blocks)
    try:
        return None if dataset is None else work(*arguments, dataset)
    except SymgdError as refusal:  # returned, as a raised one would fill the workers' logs
        return refusal


def _added(*parts: Any) -> Any:
    arrays = [part for part in parts if isinstance(part, np.ndarray)]
    refusal = next((part for part in parts if isinstance(part, SymgdError)), None)
    with np.errstate(all="ignore"):
        return refusal or (functools.reduce(np.add, arrays) if arrays else None)


def _raised(result: Any) -> Any:
    if isinstance(result, SymgdError):
        raise result
    return result


@dataclass(eq=False, kw_only=True)
class ClusterProblem(Problem):
    """A problem whose `dataset` is an outline: it has the constants and the shapes only."""

    chunks: Chunks
    drops: bool
    survey: Survey
    every: int = 1
    is_local = False

    def parcel(self, work: Callable[..., Any]) -> bytes:
        """A function of a chunk's data set, packed for the workers."""
        return pickle.dumps(
            (_Recipe(replace(self.dataset, columns={}), self.drops, self.every), work)
        )

    def tasks(self, parcel: bytes, *arguments: Any) -> list[Any]:
        """A delayed result for each chunk."""
        shared = [dask.delayed(value, traverse=False) for value in (parcel, arguments)]
        return [
            dask.delayed(_on_chunk)(*shared, first, blocks) for first, blocks in self.chunks.parts
        ]

    def findings(self, search: Callable[[Dataset], Any]) -> list[Any]:
        """What a search finds in each chunk, where it finds anything."""
        results = dask.compute(*self.tasks(self.parcel(search)))
        return [_raised(result) for result in results if result is not None]

    def first_finding(self, search: Callable[[Dataset], Found | None]) -> Found | None:
        """The first thing found in a chunk."""
        return next(iter(self.findings(search)), None)

    def sizes(self, shapes: Shapes | None = None, flat_length: int | None = None) -> Sizes:
        """Every size, with all indices checked against them."""
        sizes = find_sizes(self.dataset, shapes, flat_length, self.survey.greatest)
        check = functools.partial(check_indices, sizes=sizes)
        if self.survey.greatest:
            self.findings(check)
        else:
            check(self.dataset)
        return sizes

    def bind(self, graphs: Graphs, sizes: Sizes, hoist: bool = False) -> Evaluator:
        """Any graphs in the same symbols, on the chunks."""
        scale = scale_for(str(self.reduction), self.survey.weight)
        return ChunkedRows(self, graphs, sizes, scale)

    def counted_rows(self) -> int:
        """The rows whose weight is not 0."""
        return self.survey.counted

    def sample(self, evaluator: Evaluator, every: int) -> Evaluator:
        """The same objective, estimated from every so many rows of each chunk."""
        sampled = replace(self, every=every)
        return ChunkedRows(sampled, evaluator.graphs, evaluator.sizes, evaluator.scale * every)


class ChunkedRows(Evaluator):
    """Adds the kernels' results up over Dask's chunks, in a fixed order."""

    is_local, place = False, "in Dask"

    def __init__(self, problem: ClusterProblem, graphs: Graphs, sizes: Sizes, scale: float) -> None:
        super().__init__(graphs, problem.dataset, sizes, scale)
        self.problem, graphs = problem, replace(graphs, penalty=ZERO)
        # Dask already runs a task on each core.
        self.parcel = problem.parcel(functools.partial(_run, graphs, sizes, problem.threads or 1))

    def run(self, mode: str, x: np.ndarray, v: np.ndarray | None = None) -> np.ndarray:
        """A mode's result for all rows: one round."""
        parts = self.problem.tasks(self.parcel, mode, x.copy(), None if v is None else v.copy())
        while len(parts) > 1:
            parts = [
                dask.delayed(_added)(*parts[k : k + _FAN_IN]) for k in range(0, len(parts), _FAN_IN)
            ]
        out = np.array(_raised(parts[0].compute(optimize_graph=False)))
        return self._completed(out, mode, x, v)


def _run(
    graphs: Graphs,
    sizes: Sizes,
    threads: int,
    mode: str,
    x: np.ndarray,
    v: np.ndarray | None,
    dataset: Dataset,
) -> np.ndarray:
    x, v = np.ascontiguousarray(x), None if v is None else np.ascontiguousarray(v)
    return Evaluator(graphs, dataset, sizes, 1.0, threads).run(mode, x, v)


def _surveyed(scan: bool, dataset: Dataset) -> Survey:
    if scan:
        without_missing(dataset, "refuse")
    weights = dataset.columns.get(WEIGHT)
    if weights is not None:
        check_weights(weights, dataset.first_row)
    indices = index_symbols(dataset.formula).intersection(dataset.columns)
    greatest = {name: float(dataset.columns[name].max()) for name in indices}
    counted = dataset.rows if weights is None else int(np.count_nonzero(weights))
    return Survey(dataset.rows, counted, total_weight(dataset), greatest)


def bind_collections(
    statement: Statement,
    kind: str,
    reduction: str,
    data: Any,
    weights: Any,
    missing: str | None,
    labels: Labels | None,
    threads: int | None,
) -> ClusterProblem:
    """Align the chunks and survey them. With `missing=None` the caller will look for NaN."""
    outline, chunks = read_collections(statement, data, weights, labels)
    refuse_dependence(
        outline.formula.roots,
        "Dask's chunks are computed apart",
        "Compute the data first, or fit each group by itself with fit_many(by=...).",
    )
    if missing is not None:
        without_missing(replace(outline, columns={}), missing)
    survey = Survey(outline.rows, outline.rows, outline.rows, {})
    problem = ClusterProblem(
        statement,
        kind,
        reduction,
        outline,
        threads,
        missing is None,
        chunks=chunks,
        drops=missing == "drop",
        survey=survey,
    )
    if outline.formula.demands.requirements:
        replace(problem, drops=False).findings(check_support)
    if missing is None and WEIGHT not in outline.columns and not index_symbols(outline.formula):
        return problem
    parts = problem.findings(functools.partial(_surveyed, missing != "drop"))
    if not parts:
        raise SymgdError("Every row lacks a value, so there is nothing to fit.")
    rows, counted, weight = (sum(part[k] for part in parts) for k in range(3))
    greatest = {name: max(part.greatest[name] for part in parts) for name in parts[0].greatest}
    outline = replace(outline, rows=rows, dropped=outline.rows - rows)
    return replace(
        problem, dataset=outline, unscanned=False, survey=Survey(rows, counted, weight, greatest)
    )
