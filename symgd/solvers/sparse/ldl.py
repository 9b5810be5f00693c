"""The LDLᵀ factor of a sparse symmetric matrix, by qdldl: solves, determinant, selected inverse."""

from typing import Any

import numpy as np
import scipy.sparse

from symgd.solvers.sparse.takahashi import inverse_on_factor

ROUNDING_PIVOT = 1e-14  # |pivot| <= this * its diagonal entry: the column depends on earlier ones


class SparseFactor:
    """B + diag(shift) = (I + L) D (I + L)ᵀ, in an order that keeps L sparse.

    B is any SciPy sparse matrix, of which only the lower triangle is read. A variable whose shift
    is infinite is held: it is left out of the determinant, and its part of every solution and of
    the inverse is 0. The order ignores the values, so an indefinite matrix may lose digits unless
    it is quasi-definite. Nothing is raised for a bad matrix: ask `is_definite` or `is_regular`.
    Results are NaN where the latter is false.

    Attributes
    ----------
    pivots : D, by variable. They are 1 for held variables, and all NaN if one is 0 or not finite.
    relative_pivots : each over the size of its diagonal entry, so free of units.
    """

    def __init__(self, matrix: Any, shift: np.ndarray | float = 0.0) -> None:
        self._triangle: Any = None
        self._solver: Any = None
        self.update(matrix, shift)

    def update(self, matrix: Any, shift: np.ndarray | float = 0.0) -> "SparseFactor":
        """Factor another matrix in this one's place. With the same pattern, the order is kept."""
        matrix = _canonical(matrix)
        if self._triangle is None or not self._triangle.has_pattern_of(matrix):
            self._triangle, self._solver = _Triangle(matrix), None
        self._held = np.broadcast_to(np.isposinf(shift), matrix.shape[:1])
        upper = self._triangle.filled(matrix, shift, self._held)
        whole = abs(upper.data[upper.indptr[1:] - 1])
        self._inverse: tuple[np.ndarray, np.ndarray] | None = None
        self.pivots = np.full(len(whole), np.nan)
        if len(whole) and np.isfinite(upper.data).all() and self._factor(upper):
            self._lower, pivots, self._order = self._solver.factors()
            # qdldl stops at a pivot of 0 without a word, and leaves the later ones as they were.
            if pivots.all() and np.isfinite(pivots).all():
                self.pivots[self._order] = pivots
        with np.errstate(all="ignore"):
            self.relative_pivots = self.pivots / whole
        return self

    def _factor(self, upper: Any) -> bool:
        import qdldl

        try:
            if self._solver is None:
                self._solver = qdldl.Solver(upper, upper=True)
            else:
                self._solver.update(upper, upper=True)
        except RuntimeError:  # a pivot of 0
            return False
        return True

    @property
    def is_definite(self) -> bool:
        """Whether the matrix is positive definite, beyond rounding."""
        return bool((self.relative_pivots > ROUNDING_PIVOT).all())

    @property
    def is_regular(self) -> bool:
        """Whether no pivot is 0, within rounding. Their signs are then the matrix's inertia."""
        return bool((abs(self.relative_pivots) > ROUNDING_PIVOT).all())

    @property
    def work(self) -> float:
        """About how many operations the factor takes."""
        return float(np.square(np.diff(self._lower.indptr), dtype=float).sum())

    def root_times(self, vector: np.ndarray, transposed: bool = False) -> np.ndarray:
        """R or Rᵀ times a vector, where R Rᵀ is the matrix, which must be positive definite."""
        roots, result = np.sqrt(self.pivots), np.empty(len(vector))
        ordered = (vector if transposed else roots * vector)[self._order]
        result[self._order] = ordered + (self._lower.T if transposed else self._lower) @ ordered
        return np.where(self._held, 0.0, roots * result if transposed else result)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """The inverse times a vector, or times each column of a dense matrix."""
        right = np.asarray(right, float)
        if not right.size or not self.is_regular:
            return np.full(right.shape, np.nan)
        columns = np.where(self._held, 0.0, right.reshape(len(right), -1).T)
        return np.array([self._solver.solve(column) for column in columns]).T.reshape(right.shape)

    def logdet(self) -> float:
        """The logarithm of the determinant; NaN unless the matrix is positive definite."""
        return float(np.log(self.pivots).sum()) if self.is_definite else np.nan

    def inverse_diagonal(self) -> np.ndarray:
        """The diagonal of the inverse, for about twice the work of the factor."""
        diagonal = np.full(len(self.pivots), np.nan)
        if len(diagonal) and self.is_regular:
            diagonal[self._order] = self._selected()[0]
        return np.where(self._held, 0.0, diagonal)

    def selected_inverse(self) -> Any:
        """The inverse's entries where B stores one, as a CSR array with B's own `indices`.

        B's pattern must be symmetric, or its lower triangle alone.
        """
        triangle = self._triangle
        values = np.full(len(triangle.columns), np.nan)
        if len(values) and self.is_regular:
            values = np.concatenate(self._selected())[triangle.in_factor(self._lower, self._order)]
        if self._held.any():
            values[self._held[triangle.rows] | self._held[triangle.columns]] = 0.0
        parts = values, triangle.columns.copy(), triangle.starts.copy()
        return scipy.sparse.csr_array(parts, shape=triangle.upper.shape)

    def _selected(self) -> tuple[np.ndarray, np.ndarray]:
        if self._inverse is None:
            self._inverse = inverse_on_factor(self._lower, self.pivots[self._order])
        return self._inverse


def _canonical(matrix: Any) -> Any:
    """A CSR matrix with sorted, distinct columns in each row. The argument is left as it is."""
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


class _Triangle:
    """A pattern's triangle as qdldl takes it, with a whole diagonal. Found once."""

    def __init__(self, matrix: Any) -> None:
        size = matrix.shape[0]
        self.starts, self.columns = matrix.indptr.copy(), matrix.indices.copy()
        self.rows = np.repeat(np.arange(size), np.diff(self.starts))
        self._below = np.flatnonzero(self.columns < self.rows)
        self._on = np.flatnonzero(self.columns == self.rows)
        # Each row ends with its diagonal entry, so there are as many of those before it as rows.
        self._targets = np.arange(len(self._below)) + self.rows[self._below]
        self._ends = np.cumsum(np.bincount(self.rows[self._below], minlength=size) + 1) - 1
        indices = np.empty(len(self._below) + size, np.int64)
        indices[self._targets], indices[self._ends] = self.columns[self._below], np.arange(size)
        parts = np.zeros(len(indices)), indices, np.append(0, self._ends + 1)
        self.upper = scipy.sparse.csc_matrix(parts, shape=matrix.shape)
        self._in_factor: np.ndarray | None = None

    def has_pattern_of(self, matrix: Any) -> bool:
        same_rows = np.array_equal(self.starts, matrix.indptr)
        return same_rows and np.array_equal(self.columns, matrix.indices)

    def filled(self, matrix: Any, shift: np.ndarray | float, held: np.ndarray) -> Any:
        """The shifted triangle, in which a held variable is cut off from the others."""
        below, diagonal = matrix.data[self._below], np.zeros(len(held))
        diagonal[self.rows[self._on]] = matrix.data[self._on]
        if held.any():
            below[held[self.rows[self._below]] | held[self.columns[self._below]]] = 0
        self.upper.data[self._targets] = below
        self.upper.data[self._ends] = np.where(held, 1.0, diagonal + np.where(held, 0.0, shift))
        return self.upper

    def in_factor(self, lower: Any, order: np.ndarray) -> np.ndarray:
        """Each entry's place among the factor's pivots, followed by the entries of L."""
        if self._in_factor is None:
            size, rank = len(order), np.argsort(order)
            i, j = rank[self.rows], rank[self.columns]
            stored = np.repeat(np.arange(size) * size, np.diff(lower.indptr)) + lower.indices
            places = np.searchsorted(stored, np.minimum(i, j) * size + np.maximum(i, j))
            self._in_factor = np.where(i == j, i, size + places)
        return self._in_factor
