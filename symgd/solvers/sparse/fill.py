"""Foresee the work of a factor. qdldl cannot be asked, nor stopped once it has begun.

Work is the sum of the squared lengths of the factor's columns, which is about its operations. Two
cheap orders stand in for qdldl's minimum degree: one suits groups and hierarchies, and the other
chains, meshes and maps.
"""

import math
from typing import Any

import numpy as np

from symgd.solvers.sparse.loops import Code, compiled

_HUB = 10  # degree > this * √size: minimum degree leaves such a variable to the last
_LITTLE_FILL = 2  # entries of the factor for each of the matrix, past which a first count gives up
_MOST_COUNTED = 30_000_000  # and those of a second
_OVER_ENVELOPE = 0.01  # the least share of an envelope's work that a better order leaves


def foreseen_work(pattern: Any, enough: float) -> float:
    """A rough estimate for a symmetric CSR pattern. Under `enough`, no better one is sought."""
    work = _work_by_degree(pattern, _LITTLE_FILL * pattern.nnz)
    if work > enough:
        work = min(work, _work_by_front(pattern))
    return min(work, _work_by_degree(pattern, _MOST_COUNTED)) if work > enough else work


def _work_by_degree(pattern: Any, most_entries: int) -> float:
    """Exactly that of eliminating in order of degree; infinite past so many entries."""
    size = pattern.shape[0]
    order = np.argsort(np.diff(pattern.indptr), kind="stable")
    rank, counts = np.zeros((2, size), np.int64)
    rank[order], (parents, marks) = np.arange(size), np.full((2, size), size, np.int64)
    room = np.array([most_entries], np.int64)
    _count_columns(size, pattern.indptr, pattern.indices, order, rank, parents, marks, counts, room)
    return float(np.square(counts, dtype=float).sum()) if room[0] >= 0 else math.inf


@compiled("niiiiiiii")
def _count_columns(code: Code, *arguments: Any) -> None:
    """Row k of the factor is the union of the paths up the elimination tree from its entries."""
    size, starts, columns, order, rank, parents, marks, counts, room = arguments
    get, put, builder, zero, one = code.get, code.put, code.builder, code.word(0), code.word(1)

    def less(a: Any, b: Any) -> Any:
        return builder.icmp_signed("<", a, b)

    def has_room(k: Any) -> Any:
        return builder.and_(less(k, size), builder.not_(less(get(room, zero), zero)))

    def is_new(i: Any) -> Any:
        return builder.and_(less(i, k), builder.icmp_signed("!=", get(marks, i), k))

    with code.repeated(zero, has_room) as row:
        k = row[0]
        with (
            code.entries(starts, columns, get(order, k)) as (_, neighbour),
            code.repeated(get(rank, neighbour), is_new) as path,
        ):
            i = path[0]
            path[0] = builder.select(less(get(parents, i), k), get(parents, i), k)
            put(parents, i, path[0])
            put(marks, i, k)
            put(counts, i, builder.add(get(counts, i), one))
            put(room, zero, builder.sub(get(room, zero), one))
        row[0] = builder.add(k, one)


def _work_by_front(pattern: Any) -> float:
    """The widest front of a breadth-first sweep is a separator, and its dense block dominates."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    size = pattern.shape[0]
    is_hub = np.diff(pattern.indptr) > _HUB * math.sqrt(size)
    rest = pattern[~is_hub][:, ~is_hub] if is_hub.any() else pattern
    if not rest.nnz:
        return float(is_hub.sum()) ** 2 * size
    rank = np.argsort(reverse_cuthill_mckee(rest, symmetric_mode=True))
    first, filled = rank.copy(), np.diff(rest.indptr) > 0
    first[filled] = np.minimum.reduceat(rank[rest.indices], rest.indptr[:-1][filled])
    entering = np.bincount(np.minimum(first, rank), minlength=len(rank))
    fronts = np.cumsum(entering - 1.0) + is_hub.sum()
    return float(max(fronts.max() ** 3, _OVER_ENVELOPE * np.square(fronts).sum()))
