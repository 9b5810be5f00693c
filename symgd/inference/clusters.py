"""The middle of the sandwich for rows that are independent only between clusters."""

import numpy as np

from symgd.compiler.graph.rows import WEIGHT
from symgd.compiler.read.noise import CLUSTER
from symgd.fitting.grouping import grouped
from symgd.fitting.many import SharedObjective
from symgd.fitting.objective import Objective
from symgd.fitting.options import Options
from symgd.runtime.data.dataset import Dataset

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
    clusters = grouped(problem.dataset, problem.dataset.columns[CLUSTER], "refuse")
    each = SharedObjective(problem, objective.sizes, Options(threads=problem.threads), clusters)
    numbers, total = np.flatnonzero(each.usable), np.zeros_like(root)
    step = max(1, _ENTRIES_AT_ONCE // len(x))
    for chosen in np.split(numbers, range(step, len(numbers), step)):
        scores = each.run("gradient", np.tile(x, (len(chosen), 1)), chosen, bare=True)[:, 1:]
        scores = np.where(root.any(axis=1), scores, 0) @ root  # a fixed entry's may not be finite
        total += scores.T @ scores
    count, rows = len(numbers), problem.counted_rows() * max(objective.residuals_in_a_row, 1)
    if count < 2 or rows <= rank:
        return total * np.nan
    return total * (count / (count - 1) * (rows - 1) / (rows - rank))
