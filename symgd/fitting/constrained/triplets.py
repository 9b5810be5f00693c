"""Sparse matrices as lists of entries, which cost far less to make and to cut than SciPy's."""

from typing import NamedTuple

import numpy as np

FLAT = 1e-11  # a curvature, against the terms that it is the sum of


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
