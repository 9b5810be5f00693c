"""The middle of the sandwich for rows that are independent only between clusters."""

from typing import Any, cast

import numpy as np

from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.read.noise import CLUSTER
from symgd.errors import SymgdError
from symgd.fitting.grouping import grouped
from symgd.fitting.many import SharedObjective
from symgd.fitting.objective import Objective
from symgd.fitting.options import Options
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.problem import Problem

_ENTRIES_AT_ONCE = 2**21  # of the clusters' gradients: 16 MB


def count_clusters(dataset: Dataset) -> int | None:
    """How many clusters have a row that counts; None if the rows are not clustered."""
    if CLUSTER not in dataset.columns:
        return None
    keys, weights = dataset.columns[CLUSTER], dataset.columns.get(WEIGHT)
    return len(np.unique(keys if weights is None else keys[weights != 0]))


def cluster_scores(objective: Objective, x: np.ndarray, root: np.ndarray, rank: int) -> np.ndarray:
    """Rᵀ (Σ g gᵀ) R for each cluster's gradient g, times G/(G - 1) · (n - 1)/(n - rank)."""
    problem = objective.problem
    total, count = _summed_scores(objective, x, root, whole_clusters(problem))
    rows = problem.counted_rows() * max(objective.residuals_in_a_row, 1)
    if count < 2 or rows <= rank:
        return total * np.nan
    return total * (count / (count - 1) * (rows - 1) / (rows - rank))


def unit_scores(objective: Objective, x: np.ndarray, root: np.ndarray) -> np.ndarray:
    """The same with no factor, for each unit of rows that depend on each other."""
    dependence = objective.problem.dependence
    assert dependence is not None
    if objective.is_shared or dependence.count <= np.count_nonzero(root.any(axis=0)):
        whose = "fit_many has none" if objective.is_shared else f"there are {dependence.count}"
        raise SymgdError(
            f"Sandwich errors need more independent groups of rows than parameters, but "
            f"{dependence.reason}, and {whose}. State the model as a Likelihood or as "
            "LeastSquares, and use its own errors."
        )
    return _summed_scores(objective, x, root, dependence.units)[0]


def whole_clusters(problem: Problem) -> np.ndarray:
    """Each row's cluster. Rows that depend on each other must be in the same one."""
    clusters, dependence = problem.dataset.columns[CLUSTER], problem.dependence
    if dependence and not dependence.lies_within(clusters):
        raise SymgdError(
            f"Clusters must be independent, but {dependence.reason}, across them. Cluster by "
            "whole groups."
        )
    return np.asarray(clusters)


def _summed_scores(
    objective: Objective, x: np.ndarray, root: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, int]:
    problem = objective.problem
    if problem.formula.effects:
        scores = cast(Any, objective.evaluator).scores(x, root, labels)
        return scores.T @ scores, count_clusters(problem.dataset) or len(scores)
    clusters = grouped(problem.dataset, labels, "refuse")
    each = SharedObjective(problem, objective.sizes, Options(threads=problem.threads), clusters)
    numbers, total = np.flatnonzero(each.usable), np.zeros_like(root)
    step = max(1, _ENTRIES_AT_ONCE // len(x))
    for chosen in np.split(numbers, range(step, len(numbers), step)):
        scores = each.run("gradient", np.tile(x, (len(chosen), 1)), chosen, bare=True)[:, 1:]
        scores = np.where(root.any(axis=1), scores, 0) @ root  # a fixed entry's may not be finite
        total += scores.T @ scores
    return total, len(numbers)
