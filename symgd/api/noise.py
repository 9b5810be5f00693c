"""Read the arguments `sigma` and `cluster`, which become further data of the loss."""

import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from symgd.compiler.read.formula import Statement
from symgd.compiler.read.noise import CLUSTER, SIGMA, with_noise
from symgd.errors import SymgdError, suggestion
from symgd.fitting.grouping import group_numbers
from symgd.fitting.options import Options
from symgd.runtime.binding import uses_dask
from symgd.runtime.data.dataset import by_name
from symgd.runtime.data.values import name_of


def noisy(
    statement: Statement, data: Any, weights: Any, sigma: Any, cluster: Any = None
) -> tuple[Statement, Any]:
    """The statement and its data, with a symbol for each of the two that was given."""
    added = {}
    if sigma is not None:
        _check_sigma(statement, weights)
        added[SIGMA] = _column("sigma", sigma, data)
        if isinstance(sigma, complex) or "complex" in str(getattr(added[SIGMA], "dtype", "")):
            raise SymgdError(
                "sigma= must be real, and holds for both parts of a complex residual. To weigh "
                "them apart, list them, as in [re(z - m)/s1, im(z - m)/s2]."
            )
    if cluster is not None:
        if uses_dask(data, weights, sigma, cluster):
            raise SymgdError(
                "cluster= needs the data in this process, as Dask's chunks may cut a cluster. "
                "Compute the data first."
            )
        if _lists_columns(cluster, data):
            raise SymgdError("cluster= takes one column. Join several into one label for each row.")
        added[CLUSTER] = _numbered(_column("cluster", cluster, data))
    if not added:
        return statement, data
    return with_noise(statement, tuple(added)), {**by_name(data), **added}


def with_noisy_validation(options: Options, sigma: Any, cluster: Any) -> Options:
    """Held-out data needs standard deviations of its own. Its clusters do not matter."""
    held_out = options.validation
    if held_out is None or isinstance(held_out, numbers.Real):
        return options
    added: dict[str, Any] = {} if cluster is None else {CLUSTER: 0}
    if _is_name(sigma) and name_of(sigma) in by_name(held_out):
        added[SIGMA] = _column("sigma", sigma, held_out)
    elif not (sigma is None or isinstance(sigma, numbers.Real)):
        raise SymgdError(
            "Held-out data needs its own sigma. Give sigma= as one number, or as the name of a "
            "column that both the data and the held-out data have."
        )
    return replace(options, validation={**by_name(held_out), **added}) if added else options


def _check_sigma(statement: Statement, weights: Any) -> None:
    if statement.kind != "least squares":
        raise SymgdError(
            "sigma= is for LeastSquares. In a Likelihood, put the standard deviation in the "
            "density, as in y ~ normal(m, s)."
        )
    if weights is not None:
        raise SymgdError(
            "sigma= and weights= both say how precise each row is. Give sigma for known standard "
            "deviations, or weights for inverse variances that are known up to a factor."
        )


def _is_name(value: Any) -> bool:
    return isinstance(value, str) or getattr(type(value), "is_Symbol", False)


def _lists_columns(value: Any, data: Any) -> bool:
    is_list = isinstance(value, list | tuple) and all(map(_is_name, value))
    return is_list and len(value) == len(by_name(data).keys() & map(name_of, value)) > 0


def _column(option: str, value: Any, data: Any) -> Any:
    if not _is_name(value):
        return value
    name, given = name_of(value), by_name(data)
    if name not in given:
        raise SymgdError(f"The data has no column {name!r} for {option}=.{suggestion(name, given)}")
    return given[name]


def _numbered(labels: Any) -> Any:
    """A number for each label. A pandas Series keeps its index, to be held against the others."""
    keys = group_numbers(labels)[0]
    if keys.ndim != 1:
        raise SymgdError(
            f"cluster= needs one label for each row, or the name of a column; this has the shape "
            f"{keys.shape}."
        )
    if len(present := keys[keys == keys]) and np.all(present == present[0]):
        raise SymgdError("All rows are in one cluster. Cluster-robust errors need many.")
    return type(labels)(keys, labels.index) if hasattr(labels, "iloc") else keys
