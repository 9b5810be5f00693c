"""How each run ended, in a word and in a sentence."""

import inspect
import os
import warnings
from functools import partial

import numpy as np

from symgd.errors import ConvergenceWarning, listing
from symgd.fitting.objective import Objective
from symgd.fitting.runs import MAXIMUM, PLATEAU, RUNAWAY, SADDLE, UNJUDGED, Runs
from symgd.fitting.verdict import falls_outward
from symgd.solvers import state
from symgd.solvers.methods import GD, SGD, Adam

BAD_START = "not finite at the start"
AS_ASKED = ("converged", "steps done", "stopped early")  # these give no warning
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_BY_STOP = {
    state.RUNNING: "interrupted",
    state.STOPPED: "stopped early",
    state.LIMIT: "iteration limit",
    state.DIVERGED: "diverged",
    state.UNBOUNDED: "no minimum",
    state.BAD_START: BAD_START,
    state.NO_MEMORY: "out of memory",
}
_BY_POINT = {RUNAWAY: "no minimum", PLATEAU: "plateau", SADDLE: "saddle", MAXIMUM: "maximum"}
_NOT_LEAST = (
    "Stopped at a {status}, where the gradient vanishes but the loss is not least. "
    "Start from another point, or use start='random'."
)
_CANCELLED = (
    " The fit did not move {names}, which cancels out of the loss, as an intercept does in a "
    "choice model. Remove it, or hold it with fixed={{{first!r}: 0}}."
)
MESSAGES = {
    "converged": "Converged in {steps}.",
    "interrupted": "Interrupted after {steps}. Resume with start=fit.x.",
    "stopped early": "Stopped after {steps}, as the held-out loss had not improved for {patience}. "
    "This is the point where it was least.",
    "diverged": "Diverged after {steps}: the loss grew or left its domain. This is the best point "
    "seen. Lower the learning rate lr, scale the data, or use a line search or 'auto'.",
    "steps done": "Ran the {steps} asked for; with tol=0 convergence is not tested.",
    "no minimum": "The loss has no minimum: it goes on falling as the parameters grow without "
    "bound. The best model may be a limit of this one, or a classifier's classes may be separable. "
    "Add a penalty or bounds, or check the formula's sign and the start.",
    "plateau": "Stopped on a plateau: {names} has no effect on the loss here. Give a start nearer "
    "the answer, or try starts=20.",
    "saddle": _NOT_LEAST,
    "maximum": _NOT_LEAST,
    "iteration limit": "Stopped at the limit of {steps}, before converging. Raise max_iter, or "
    "give a better start.",
    "stalled": "Stalled after {steps}: the loss stopped falling short of a minimum. The loss may "
    "be discontinuous, singular at the edge of its domain, or lost in its own rounding: add "
    "bounds, or try another start.",
}
_DESCENT_MESSAGES = MESSAGES | {
    "iteration limit": "Stopped at the limit of {steps}, before converging. Raise max_iter, or use "
    "method='auto', which needs far fewer.",
    "stalled": "Stalled after {steps}: the loss stopped falling short of a minimum. The learning "
    "rate may be too small to move it, or too large to let it settle.",
}


def statuses(objective: Objective, runs: Runs) -> np.ndarray:
    """Each run's status."""
    status, failed = np.empty(len(runs), object), ~runs.converged
    status.fill("plateau" if objective.immovable else "converged")
    if failed.any():
        runs, tested = runs if failed.all() else runs[failed], objective.options.tol > 0
        short = (runs.stop == state.STALLED) | ((runs.stop == state.LIMIT) & tested)
        unjudged = short & (runs.point == UNJUDGED)
        point = runs.point * runs.at_rest
        point[runs.passing(unjudged, partial(falls_outward, objective))] = RUNAWAY
        by_stop = _BY_STOP if tested else _BY_STOP | {state.LIMIT: "steps done"}
        ends = zip(point.tolist(), runs.stop.tolist(), strict=True)
        status[failed] = [
            _BY_POINT.get(kind) or by_stop.get(stop, "stalled") for kind, stop in ends
        ]
    return status


def message(objective: Objective, run: Runs) -> str:
    """What the status of a single run means, and what to do about it."""
    status = run.status[0]
    if status == "plateau" and run.converged[0]:
        return (
            f"The loss changes with {listing(objective.immovable)} only in jumps, which have no "
            "slope. Smooth the step, with a sigmoid say, or try values one by one with fixed=."
        )
    names, count = [objective.space.names[k] for k in run.named[0].nonzero()[0]], run.iterations[0]
    is_descent = isinstance(run.plan[0].task.method, GD | SGD | Adam)
    words = (_DESCENT_MESSAGES if is_descent else MESSAGES)[status]
    if status == "converged" and names:
        words += " The data does not determine {names}: not identifiable."
    if status == "no minimum":
        growth = abs(run.x[0] - run.start[0]) / np.maximum(abs(run.start[0]), 1)
        names = [objective.space.names[int(np.argmax(growth))]]
        words += " The parameter that has gone furthest is {names}."
    steps, patience = f"{count} iteration{'s' * int(count != 1)}", objective.options.patience
    words = words.format(status=status, steps=steps, patience=patience, names=listing(names))
    held = [objective.space.names[k] for k in np.flatnonzero(objective.space.cancelled)]
    return words + _CANCELLED.format(names=listing(held), first=held[0]) if held else words


def warn(words: str) -> None:
    """Warn from the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(words, ConvergenceWarning, stacklevel=level)
