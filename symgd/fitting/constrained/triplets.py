"""Sparse derivatives as lists of entries, whose places stay the same from point to point."""

import copy
from typing import NamedTuple

import numpy as np

from symgd.compiler.graph.build import extent, in_order
from symgd.compiler.graph.evaluate import Interpreter
from symgd.runtime.evaluator import Evaluator
from symgd.runtime.sparse import Pattern


class Triplets(NamedTuple):
    """A matrix, which is the sum of its entries."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def diagonal_of(cls, values: np.ndarray) -> "Triplets":
        """A diagonal matrix."""
        places = np.arange(len(values))
        return cls(places, places, values, (len(values), len(values)))

    def plus(self, other: "Triplets") -> "Triplets":
        """The sum, in the shape of the other."""
        rows, columns, values = map(np.concatenate, zip(self[:3], other[:3], strict=True))
        return Triplets(rows, columns, values, other.shape)

    def magnitudes(self) -> "Triplets":
        """The entries without their signs."""
        return self._replace(values=abs(self.values))

    def scaled(self, left: np.ndarray, right: np.ndarray) -> "Triplets":
        """With a factor for each row, and one for each column."""
        return self._replace(values=self.values * left[self.rows] * right[self.columns])

    def part(self, rows: np.ndarray, columns: np.ndarray) -> "Triplets":
        """The rows and the columns of two masks."""
        kept = rows[self.rows] & columns[self.columns]
        new_rows, new_columns = np.cumsum(rows) - 1, np.cumsum(columns) - 1
        places = new_rows[self.rows[kept]], new_columns[self.columns[kept]]
        return Triplets(*places, self.values[kept], (int(rows.sum()), int(columns.sum())))

    def transposed(self) -> "Triplets":
        """The transpose."""
        return Triplets(self.columns, self.rows, self.values, (self.shape[1], self.shape[0]))

    def times(self, vector: np.ndarray) -> np.ndarray:
        """The product with a vector, whose zeros cancel even an infinite entry."""
        factors = vector[self.columns]
        products = np.where(factors == 0, 0.0, self.values * factors)
        return np.bincount(self.rows, products, self.shape[0]).astype(float, copy=False)

    def diagonal(self) -> np.ndarray:
        """The diagonal."""
        on = self.rows == self.columns
        return np.bincount(self.rows[on], self.values[on], self.shape[0]).astype(float, copy=False)

    def row_maxima(self) -> np.ndarray:
        """The greatest magnitude in each row."""
        maxima = np.zeros(self.shape[0])
        np.maximum.at(maxima, self.rows, abs(self.values))
        return maxima

    def dense(self) -> np.ndarray:
        """As an array."""
        places, size = self.rows * self.shape[1] + self.columns, self.shape[0] * self.shape[1]
        return np.bincount(places, self.values, size).astype(float, copy=False).reshape(self.shape)


class SparseDerivative:
    """The "jacobian" or the "hessian" of an evaluator, without its penalty, from a first point."""

    def __init__(self, evaluator: Evaluator, matrix: str, height: int, x: np.ndarray) -> None:
        self.evaluator = evaluator = copy.copy(evaluator)  # whose kernels no other use can change
        evaluator.plans, self.mode = dict(evaluator.plans), f"sparse_values {matrix}"
        self.is_empty = not evaluator.program.modes.entries(matrix)
        if not np.isfinite(self._terms(x)).all():
            evaluator.guard()
        self.pattern = Pattern(self._places(matrix, x), (height, evaluator.size))
        self.rows = np.repeat(np.arange(height), np.diff(self.pattern.starts))
        self.columns = self.pattern.columns.astype(np.intp)

    def __call__(self, x: np.ndarray) -> Triplets:
        values = self.evaluator.scale * (self.pattern.adder @ self._terms(x))
        return Triplets(self.rows, self.columns, values, self.pattern.shape)

    def _terms(self, x: np.ndarray) -> np.ndarray:
        rows = self.evaluator.rows
        return np.zeros(0) if self.is_empty else self.evaluator.run_rows(self.mode, x, 0, rows)

    def _places(self, matrix: str, x: np.ndarray) -> np.ndarray:
        """They are needed once, so unless they come from the rows no kernel is compiled."""
        evaluator, modes = self.evaluator, self.evaluator.program.modes
        terms = modes.entries(matrix)
        is_ragged = any(extent(axis).axes for term in terms for axis in term.axes)
        if terms and (evaluator.dataset.columns or is_ragged):
            return evaluator.run_rows(f"sparse_places {matrix}", x, 0, evaluator.rows)
        run = Interpreter({**evaluator.dataset.constants, **evaluator.sizes})
        pairs = zip(terms, modes.places(matrix), strict=True)
        return np.concatenate([[], *(run.spread(p, in_order(t.axes)).ravel() for t, p in pairs)])
