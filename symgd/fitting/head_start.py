"""Fit a sample of many rows first. That counts as one step, and saves most of the others."""

from dataclasses import replace

import numpy as np

from symgd.fitting.objective import Objective
from symgd.fitting.runs import Runs
from symgd.progress import Progress
from symgd.runtime.data.values import is_sparse
from symgd.solvers import state
from symgd.solvers.launch import Outcome, launch
from symgd.solvers.task import Task

_FEWEST_ROWS = 60_000  # with fewer, the whole fit is over in a few milliseconds
_SAMPLE_ROWS, _ROWS_A_PARAMETER = 4000, 200  # at the least, for the sample's minimum to be near
_STRIDES = 7, 61  # a denser sample saves nothing, and a sparser one saves no more
_TOL, _MOST_STEPS = 1e-3, 50  # sampling error is above that tolerance; a hard fit is given up


def head_start(objective: Objective, task: Task, runs: Runs) -> None:
    """Take that one step, unless the rows are too few or it does not help."""
    dataset, size = objective.problem.dataset, objective.space.size
    if dataset.rows < _FEWEST_ROWS or objective.is_shared or objective.watcher.is_active:
        return
    if objective.problem.is_linked or dataset.formula.effects:  # a sample is another model
        return
    # Odd, so that rows which alternate between two kinds are sampled from both.
    every = min(dataset.rows // max(_ROWS_A_PARAMETER * size, _SAMPLE_ROWS), _STRIDES[1]) | 1
    if every < _STRIDES[0] or any(map(is_sparse, dataset.columns.values())):
        return
    sample = objective.problem.sample(task.evaluator, every)
    sampled = replace(task, evaluator=sample, tol=_TOL, max_iter=_MOST_STEPS, is_rough=True)
    for number, start in enumerate(runs.start):
        rough = launch(sampled, start, None, Progress(False, None, ""))
        if rough.error:
            raise rough.error
        if rough.status == state.CONVERGED and not rough.singular:
            first = task.evaluator.run("value", start)[0] + task.l1 @ abs(start)
            if rough.loss < first < np.inf:
                history = np.array([first, rough.loss])
                runs.record(number, Outcome(rough.x, rough.loss, state.RUNNING, history))
