"""A function or an objective at fixed data and sizes."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from symgd.compiler.graph.node import ZERO
from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.graphs import Graphs
from symgd.compiler.modes import Modes
from symgd.compiler.read.tensor import Tensor
from symgd.errors import SymgdError
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.sizes import Sizes, shapes_at, size_value
from symgd.runtime.data.values import is_sparse
from symgd.runtime.program import Program, program_for
from symgd.runtime.runner import Runner


class Rows(Protocol):
    """Whatever adds a program's kernels up over rows: here, or on a cluster."""

    program: Program
    rows: int

    def run(self, mode: str, x: np.ndarray, v: np.ndarray | None = None) -> np.ndarray:
        """A mode's result for all rows."""


class Evaluator:
    """scale * (the main part) + the penalty.

    Attributes
    ----------
    run : `run(mode, x, v=None)` gives a mode's result.
    size : the length of a flat point.
    shapes : each parameter's shape, by name.
    value_shape, outputs : the shape of the value, and its number of entries.
    """

    def __init__(
        self, main: Rows, graphs: Graphs, dataset: Dataset, sizes: Sizes, scale: float = 1.0
    ) -> None:
        self.main, self.graphs, self.dataset, self.sizes, self.scale = (
            main,
            graphs,
            dataset,
            sizes,
            scale,
        )
        self.shapes = shapes_at(graphs.params, sizes)
        self.size: int = size_value(main.program.signature.layout.size, sizes)
        self.is_scalar = main.program.modes.summed or dataset.formula.is_scalar
        shape = () if self.is_scalar else dataset.formula.shape
        self.value_shape = tuple(size_value(length, sizes) for length in shape)
        self.outputs = math.prod(self.value_shape)
        self.penalty = None
        if graphs.penalty is not ZERO:
            program = program_for(Modes(graphs.params, (Tensor(graphs.penalty),)), dataset.backend)
            self.penalty = Runner(program, replace(dataset, columns={}, rows=1), sizes)
        self._patterns: dict[Any, Any] = {}
        # A function of its own, as a bound method would tie the data into a cycle that lives on.
        whole = scale == 1 and self.penalty is None
        self.run = main.run if whole else partial(_run_parts, main, scale, self.penalty)

    def without_penalty(self) -> "Evaluator":
        """The main part alone."""
        return Evaluator(
            self.main, replace(self.graphs, penalty=ZERO), self.dataset, self.sizes, self.scale
        )

    def sparse(self, matrix: str, x: np.ndarray, shape: tuple[int, int]) -> Any:
        """The "jacobian" or the "hessian" as a SciPy sparse array."""
        from symgd.runtime.sparse import Pattern

        result = None
        for part, scale in ((self.main, self.scale), (self.penalty, 1.0)):
            if part is None:
                continue
            if not isinstance(part, Runner):
                raise SymgdError("sparse=True needs the data in this process, not in Dask.")
            if (matrix, part) not in self._patterns:
                self._patterns[matrix, part] = Pattern(part, matrix, x, shape)
            term = self._patterns[matrix, part].filled(x, scale)
            result = term if result is None else result + term
        return result


def _run_parts(
    main: Rows, scale: float, penalty: Runner | None, mode: str, x: np.ndarray, v: Any = None
) -> np.ndarray:
    out = main.run(mode, x, v)
    out *= scale
    if penalty is not None:
        with np.errstate(all="ignore"):
            out += penalty.run(mode, x, v)
    return out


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


def modes_over(graphs: Graphs, dataset: Dataset, summed: bool) -> Modes:
    """The kernels' formulas for data in which these symbols vary by row."""
    sparse = frozenset(name for name, value in dataset.columns.items() if is_sparse(value))
    return graphs.over_rows(frozenset(dataset.columns), sparse, summed)


def evaluator_for(
    graphs: Graphs,
    dataset: Dataset,
    sizes: Sizes,
    reduction: str | None,
    threads: int | None = None,
) -> Evaluator:
    """Bind graphs to data in this process. With no `reduction` they are a function, not a loss."""
    program = program_for(
        modes_over(graphs, dataset, summed=reduction is not None), dataset.backend
    )
    scale = scale_for(reduction, total_weight(dataset)) if reduction else 1.0
    return Evaluator(Runner(program, dataset, sizes, threads), graphs, dataset, sizes, scale)


def each_row(
    graphs: Graphs, dataset: Dataset, sizes: Sizes, x: np.ndarray, threads: int | None = None
) -> np.ndarray:
    """Each output's value in every row, flat, one output after the other."""
    program = program_for(modes_over(graphs, dataset, summed=False), dataset.backend)
    return Runner(program, dataset, sizes, threads).run("each_row", x)
