"""Where each search for a minimum stands. A single fit from a single start is a stack of one."""

from dataclasses import dataclass

import numpy as np

from symgd.fitting.stack import Stack
from symgd.solvers import state
from symgd.solvers.launch import Outcome

# What a point is.
UNJUDGED, MINIMUM, DEGENERATE, PLATEAU, SADDLE, MAXIMUM, SLOPING, RUNAWAY = range(8)
CRITICAL_POINTS = {MINIMUM: "minimum", SADDLE: "saddle", MAXIMUM: "maximum"}
CRITICAL_POINTS |= dict.fromkeys((DEGENERATE, PLATEAU), "degenerate")
# By the solver's stop, and by that and the verdict. The solver's word alone is never enough.
_AT_REST = np.isin(range(state.NO_MEMORY + 1), (state.CONVERGED, state.STALLED))
_CONVERGED = np.outer(_AT_REST, np.isin(range(RUNAWAY + 1), (MINIMUM, DEGENERATE)))
SAME_LOSS = 1e-9  # losses that differ by less than this share are equal, as far as a fit can tell
_UNMOVED = 1e-7  # of the loss: a gain so small that rounding may have hidden most of the way


@dataclass
class Runs(Stack):
    """Searches, each of one problem from one start.

    Attributes
    ----------
    stop : why the solver stopped, as a code of `state`; RUNNING if it was not let finish.
    singular : whether it found curvature missing, or nearly so, in some direction.
    plan : the driver's `Plan` that led here.
    trace : an `Outcome` with the history of the search, where one is kept.
    point : the verdict on `x`.
    named : the entries that the verdict is about: not identifiable, or on a plateau.
    escape : a point nearby with a lower loss, to which no gradient leads; NaN if none is known.
    escape_gain : the change of the loss from `x` to there.
    status : how the search ended, in a word.
    """

    problem: np.ndarray
    start: np.ndarray
    x: np.ndarray
    first_loss: np.ndarray
    loss: np.ndarray
    iterations: np.ndarray
    stop: np.ndarray
    singular: np.ndarray
    plan: np.ndarray
    trace: np.ndarray
    point: np.ndarray
    named: np.ndarray
    escape: np.ndarray
    escape_gain: np.ndarray
    status: np.ndarray

    @classmethod
    def begin(cls, problem: np.ndarray, start: np.ndarray) -> "Runs":
        """Searches that have taken no step."""
        first_loss, loss, gain = np.full((3, len(start)), np.nan)
        iterations, stop, point = np.zeros((3, len(start)), int)
        plan, trace, status = np.empty((3, len(start)), object)
        singular, named = np.zeros(len(start), bool), np.zeros(start.shape, bool)
        progress = start.copy(), first_loss, loss, iterations, stop, singular, plan, trace
        verdict = point, named, np.full(start.shape, np.nan), gain
        return cls(problem, start, *progress, *verdict, status)

    @property
    def at_rest(self) -> np.ndarray:
        """Whether the solver stopped because it could get no lower."""
        return _AT_REST.take(self.stop)

    @property
    def converged(self) -> np.ndarray:
        """Whether the search ended at a minimum."""
        return np.asarray(_CONVERGED[self.stop, self.point])

    @property
    def is_unmoved(self) -> np.ndarray:
        """Whether the loss has hardly changed, against its size."""
        with np.errstate(invalid="ignore"):
            return np.asarray(self.first_loss - self.loss < _UNMOVED * abs(self.loss))

    def forget_verdict(self) -> None:
        """Make ready for the search to go on."""
        self.stop[:], self.point[:], self.named[:] = state.RUNNING, UNJUDGED, False
        self.escape[:], self.escape_gain[:] = np.nan, np.nan

    def record(self, number: int, outcome: Outcome) -> None:
        """Add a solver's run to one search."""
        if self.trace[number] is not None:
            outcome = outcome.after(self.trace[number])
        self.trace[number], self.x[number], self.loss[number] = outcome, outcome.x, outcome.loss
        self.first_loss[number], self.iterations[number] = outcome.history[0], outcome.iterations
        self.stop[number] = state.RUNNING if outcome.error else outcome.status
        self.singular[number] = outcome.singular
        self.point[number] = MINIMUM if outcome.certified else UNJUDGED
