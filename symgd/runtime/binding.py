"""Bind a loss to data, wherever that lies."""

from typing import Any

from symgd.compiler.read.formula import Statement
from symgd.errors import SymgdError
from symgd.runtime.data.dataset import Labels, by_name
from symgd.runtime.data.missing import without_missing
from symgd.runtime.data.reading import read_dataset
from symgd.runtime.data.support import check_support
from symgd.runtime.data.values import is_dask
from symgd.runtime.problem import Problem


def uses_dask(data: Any, *others: Any) -> bool:
    """Whether any of the data is a Dask collection."""
    return is_dask(data) or any(map(is_dask, [*others, *by_name(data).values()]))


def bind_loss(
    statement: Statement,
    kind: str,
    reduction: str,
    data: Any,
    *,
    weights: Any = None,
    missing: str | None = "refuse",
    labels: Labels | None = None,
    threads: int | None = None,
) -> Problem:
    """Bind a loss to data, here or in Dask. With `missing=None` the caller will look for NaN."""
    if uses_dask(data, weights):
        if statement.has_effects:
            raise SymgdError(
                "Random effects need the data in this process, as Dask's chunks may cut a group. "
                "Compute the data first."
            )
        from symgd.runtime.cluster.problem import bind_collections

        return bind_collections(statement, kind, reduction, data, weights, missing, labels, threads)
    dataset = read_dataset(statement, data, weights=weights, labels=labels)
    check_support(dataset)
    if dataset.formula.has_equations:
        from symgd.runtime.data.solves import warn_of_a_solve_per_row, warn_of_doses_by_row

        warn_of_a_solve_per_row(dataset)
        warn_of_doses_by_row(dataset)
    if missing is not None:
        dataset = without_missing(dataset, missing)
    return Problem(statement, kind, reduction, dataset, threads, unscanned=missing is None)
