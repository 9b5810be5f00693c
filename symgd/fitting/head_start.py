"""Fit a sample of many rows first. That counts as one step, and saves most of the others."""

from dataclasses import replace

import numpy as np

from symgd.progress import Progress
from symgd.runtime.data.values import is_sparse
from symgd.runtime.problem import Problem
from symgd.solvers import state
from symgd.solvers.launch import Outcome, launch
from symgd.solvers.task import Task

_FEWEST_ROWS = 60_000
_SAMPLE_ROWS, _ROWS_A_PARAMETER = 4000, 200  # at the least


def head_start(problem: Problem, task: Task, start: np.ndarray) -> Outcome | None:
    """A run that has taken that one step; None if the rows are too few, or it did not help."""
    rows = problem.dataset.rows
    # Odd, so that rows which alternate between two kinds are sampled from both.
    every = min(rows // max(_ROWS_A_PARAMETER * len(start), _SAMPLE_ROWS), 61) | 1
    if rows < _FEWEST_ROWS or every < 7 or any(map(is_sparse, problem.dataset.columns.values())):
        return None
    sampled = replace(task, evaluator=problem.sample(task.evaluator, every), tol=1e-3, max_iter=50)
    rough = launch(sampled, start, None, Progress(False, None, ""))
    if rough.error:
        raise rough.error
    if rough.status != state.CONVERGED or rough.singular:
        return None
    first = task.evaluator.run("value", start)[0] + task.l1 @ abs(start)
    if not rough.loss < first < np.inf:
        return None
    return Outcome(rough.x, rough.loss, state.RUNNING, np.array([first, rough.loss]))
