"""The entries of an inverse that lie on the pattern of its factor (Takahashi and others, 1973).

With A = (I + L) D (I + L)ᵀ and Z = A⁻¹, from the last column to the first, and with i and k running
over the rows of L's column j:

    Z[i, j] = -Σ Z[i, k] L[k, j]        Z[j, j] = 1/D[j] - Σ Z[k, j] L[k, j]
"""

from typing import Any

import numpy as np

from symgd.solvers.sparse.loops import Code, compiled


def inverse_on_factor(lower: Any, pivots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse's diagonal, and its entries in the order of those of `lower`, a CSC matrix."""
    diagonal, below, work = 1 / pivots, np.empty(len(lower.data)), np.zeros((2, len(pivots)))
    _recurrence(len(pivots), lower.indptr, lower.indices, lower.data, diagonal, below, *work)
    return diagonal, below


@compiled("niifffff")
def _recurrence(code: Code, *arguments: Any) -> None:
    size, starts, rows, lower, diagonal, below, column, product = arguments
    get, put, builder, first = code.get, code.put, code.builder, code.word(0)

    def subtract(array: Any, k: Any, a: Any, b: Any) -> None:
        put(array, k, builder.fsub(get(array, k), builder.fmul(a, b)))

    total = builder.alloca(code.real)
    with code.counting_down(size, first) as j:
        # `column` is L's column j written out; `product` becomes Z's, on the same rows.
        with code.entries(starts, rows, j) as (place, k):
            put(column, k, get(lower, place))
            put(product, k, code.real(0))
        with code.entries(starts, rows, j) as (_, k):
            weight = get(column, k)
            put(total, first, get(product, k))
            subtract(total, first, get(diagonal, k), weight)
            with code.entries(starts, rows, k) as (place, i):
                subtract(product, i, get(below, place), weight)
                subtract(total, first, get(below, place), get(column, i))
            put(product, k, get(total, first))
        with code.entries(starts, rows, j) as (place, k):
            put(below, place, get(product, k))
            subtract(diagonal, j, get(product, k), get(column, k))
            put(column, k, code.real(0))
