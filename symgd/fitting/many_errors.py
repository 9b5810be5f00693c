"""Standard errors of many fits, from one matrix for each."""

from dataclasses import replace

import numpy as np

from symgd.errors import SymgdError
from symgd.fitting.inference import DATA_CHANGED, refuse_kinks
from symgd.fitting.objective import Objective
from symgd.inference import covariance
from symgd.solvers import state
from symgd.solvers.batch import Batch


def standard_errors(
    objective: Objective, batch: Batch, x: np.ndarray, loss: np.ndarray, good: np.ndarray
) -> np.ndarray:
    """The default kind of errors; NaN but for the `good` fits."""
    refuse_kinks(objective, x[np.argmax(good)])
    size, kind, task = x.shape[1], objective.problem.kind, batch.task
    out = batch.evaluate(state.NORMAL if kind == "least squares" else state.HESSIAN, x)
    matrices = out[:, 1 + size :].reshape(-1, size, size)
    slack = 1e-12 * abs(matrices[good]).max(initial=0)
    if not np.allclose(out[good, 0], loss[good], rtol=1e-6, atol=slack):
        raise SymgdError(DATA_CHANGED)
    free = (task.lower < x) & (x < task.upper)
    unpenalised = replace(task, evaluator=task.evaluator.without_penalty())
    sums = Batch(unpenalised, batch.problems, np.ones(len(x)), batch.threads)
    with np.errstate(all="ignore"):
        inverse, loose, rank = covariance.invert(matrices / batch.scales[:, None, None], free)
        if kind == "loss":
            inverse = inverse @ sums.evaluate(state.SCORES, x).reshape(inverse.shape) @ inverse
        elif kind == "least squares":
            freedom = batch.problems.counted * objective.residuals_in_a_row - rank
            variance = covariance.residual_variance(sums.evaluate(state.NORMAL, x)[:, 0], freedom)
            inverse *= variance[:, None, None]
        errors = np.sqrt(np.diagonal(inverse, axis1=1, axis2=2))
    return np.where(good[:, None] & (~loose | (task.lower == task.upper)), errors, np.nan)
