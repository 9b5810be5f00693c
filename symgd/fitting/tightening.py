"""Minimise a kinked loss: round the kinks off, and follow the minimum as they are sharpened.

No Hessian can judge a kink. So the verdict is given on the loss with its kinks rounded narrowly,
and the end is held against the true loss.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from symgd.compiler.graphs import Graphs
from symgd.fitting.curvature import ROUNDING, UNDERFLOW
from symgd.fitting.kinks import norms
from symgd.fitting.objective import Objective
from symgd.fitting.runs import MINIMUM, PLATEAU, RUNAWAY, SAME_LOSS, SLOPING, UNJUDGED, Runs
from symgd.fitting.smoothing import SMOOTHING
from symgd.fitting.verdict import judge
from symgd.solvers import state
from symgd.solvers.methods import LM, Newton
from symgd.solvers.task import Task

_LAST_WIDTH = 1e-11  # of the distance to the kinks; any narrower is lost in a residual's rounding
_LEAST_DISTANCE = 1e-4  # of the first width: an exact fit lies on all its kinks, and must still end
_JUDGED_STAGE, _ACCURACY = 4, 1e-4  # there the loss is all but the true one, and still well scaled
_SURE_STAGES = 7  # a stall after this many tenfold tightenings is within rounding of the kink
_MOST_STAGES = 36  # for a problem that is far smaller than the one that set the first width
_LOOSEST_TOL = 1e-7  # each stage must be accurate for the next one's guess to be
_SWAMPED = 1e-5  # of the loss: rounding the kinks off changes less only beside huge values
_PROBE, _SURE_FALL = 1e-3, 1e-8  # a move, of an entry; and a fall that it shows, of the first loss
_MOST_RESTARTS, _MOST_PROBED = 5, 50  # these bound the cost of a loss that is not convex
_STUCK_GAP = 0.9  # of the gap at ten times the width, of which a tenth or less should be left
_ZERO = 1e-8  # of the greatest entry: what the last width leaves of a norm that is 0


@dataclass
class Tightening:
    """`solve` runs a solver on a rounded objective, and has its end judged if it is told to.

    Histories hold the true loss, as known after each width.
    """

    objective: Objective
    graphs: Graphs
    solve: Callable[[Objective, Task, Runs, bool], None]

    def run(self, task: Task, runs: Runs, width: float) -> None:
        """Take runs that have not begun to their ends, from a first width."""
        runs.first_loss[:] = runs.loss[:] = self.objective.value(runs.x, runs.problem)
        task = replace(task, tol=min(task.tol, _LOOSEST_TOL))
        felt = abs(self._rounded(width).value(runs.x, runs.problem) - runs.loss)
        swamped = (felt < _SWAMPED * abs(runs.loss)) & isinstance(task.method, Newton | LM)
        for chosen, slope_scale in ((~swamped, None), (swamped, width)):
            for part in runs.parts(chosen):
                self._search(replace(task, slope_scale=slope_scale), part, width)
        if norms(self.objective.graphs):
            self._snap_to_zero(runs)

    def _rounded(self, width: float) -> Objective:
        rounded = self.objective.with_graphs(self.graphs, {SMOOTHING: width})
        rounded.accuracy = max(rounded.accuracy, _ACCURACY)
        return rounded

    def _search(self, task: Task, runs: Runs, width: float) -> None:
        """A loss that is not convex may be led astray by wide rounding, or rest on top of a kink.

        Then this begins again, from the lowest point seen and with narrower rounding.
        """
        pending = np.ones(len(runs), bool)
        is_free = self.objective.options.max_iter is None and isinstance(task.method, Newton | LM)
        for restart in range(_MOST_RESTARTS):
            for part in runs.parts(pending):
                followed, astray = self._follow(task, part, width / 100**restart)
                astray |= (part.stop == state.LIMIT) & (is_free and restart == 0)
                ended = part.at_rest
                moved = part.passing(ended, self._step_lower)
                pending[pending] = moved | astray | (part.converged & ~followed)
        runs.stop[pending], runs.point[pending] = state.STALLED, UNJUDGED

    def _follow(self, task: Task, runs: Runs, first: float) -> tuple[np.ndarray, np.ndarray]:
        """Tighten to the end. Returns whether that is the lowest point seen, and who went astray.

        Such a search has made use of the rounding itself, so its gap to the true loss stays.
        """
        objective, going = self.objective, np.ones(len(runs), bool)
        x, before, loss, gap = runs.x.copy(), runs.x.copy(), runs.loss.copy(), runs.loss.copy()
        judged, astray = Runs.begin(runs.problem, runs.x), np.zeros(len(runs), bool)
        for stage in range(1, _MOST_STAGES + 1):
            width = first / 10 ** (stage - 1)
            # The minimum moves in proportion to the width, which predicts it at a tenth of that.
            guess, before = x + (stage > 2) * (x - before) / 10, x.copy()
            guess = np.where(x * guess > 0, objective.space.clip(guess), x)
            last_gap = gap.copy()
            for part in runs.parts(going):
                loss[going], gap[going], x[going] = self._stage(
                    task, part, guess[going], width, stage
                )
            if stage == _JUDGED_STAGE:
                judged = runs[np.arange(len(runs))]
            going &= runs.at_rest
            if 1 < stage < _JUDGED_STAGE:
                astray |= going & (gap > _STUCK_GAP * last_gap) & (loss > runs.loss + gap / 2)
                going &= ~astray
            if going.any() and self._is_narrow(width, first, x[going][0], runs.problem[going][0]):
                scale = np.maximum(abs(loss), _LEAST_DISTANCE * abs(runs.first_loss))
                going &= gap > SAME_LOSS * scale
            if not going.any():
                break
        self._conclude(runs, judged)
        return loss <= runs.loss + SAME_LOSS * abs(runs.first_loss) + gap, astray

    def _is_narrow(self, width: float, first: float, x: np.ndarray, problem: int) -> bool:
        if width / 10 >= _LAST_WIDTH * first:
            return False
        distance = self.objective.kink_distance(x, problem)
        return bool(width / 10 < _LAST_WIDTH * max(distance, _LEAST_DISTANCE * first))

    def _stage(
        self, task: Task, runs: Runs, guess: np.ndarray, width: float, stage: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Solve at one width. Returns the true loss, its gap to the rounded one, and the point.

        `runs` keep their lowest.
        """
        best, runs.x[:], rounded = runs[np.arange(len(runs))], guess, self._rounded(width)
        # A loss that hides its changes cannot be probed, so its solver's test of the slope must do.
        judges = stage == _JUDGED_STAGE and task.slope_scale is None
        self.solve(rounded, replace(task, evaluator=rounded.evaluator), runs, judges)
        if stage == _SURE_STAGES - 1 and task.slope_scale is None:
            # Far from any kink, the rounded loss can be noisier than the solver's tolerance.
            for part in runs.parts(runs.stop == state.STALLED, rounded.most_matrices):
                judge(rounded, part, second_order=False)
                part.stop[part.converged] = state.CONVERGED
        x, loss = runs.x.copy(), self.objective.value(runs.x, runs.problem)
        gap, worse = abs(runs.loss - loss), ~(loss <= best.loss + ROUNDING * abs(best.loss))
        runs.x[worse], runs.first_loss[:] = best.x[worse], best.first_loss
        runs.loss[:] = np.where(worse, best.loss, loss)
        if stage >= _SURE_STAGES:
            runs.stop[runs.at_rest & (best.stop == state.CONVERGED)] = state.CONVERGED
        for number in np.flatnonzero(runs.trace):
            history = runs.trace[number].history
            history[best.iterations[number] + 1 :] = best.loss[number]
            history[0], history[-1] = runs.first_loss[number], runs.loss[number]
        return loss, gap, x

    def _conclude(self, runs: Runs, judged: Runs) -> None:
        """Rounding makes a hinge fall for ever; but pieces of polynomials reach their floor."""
        failures = [SLOPING, PLATEAU] + [RUNAWAY] * (not self.objective.is_polynomial)
        failed = np.isin(judged.point, failures)
        runs.point[:] = np.where(runs.stop == state.CONVERGED, MINIMUM, UNJUDGED)
        runs.point[failed], runs.named[failed] = judged.point[failed], judged.named[failed]
        runs.escape[:] = judged.escape

    def _step_lower(self, runs: Runs) -> np.ndarray:
        """Move to any escape or short step that lowers the true loss; return where one does."""
        floor = runs.loss - _SURE_FALL * abs(runs.first_loss) - UNDERFLOW
        moved, escape = np.zeros(len(runs), bool), runs.escape.copy()
        wanted = np.isfinite(escape[:, 0])
        for point in itertools.chain([escape], _neighbours(runs.x.copy())):
            loss = self.objective.value(point, runs.problem, wanted)
            lower = loss < floor
            runs.x[lower], runs.loss[lower] = self.objective.space.clip(point[lower]), loss[lower]
            moved |= lower
            wanted = ~moved & runs.converged
        return moved

    def _snap_to_zero(self, runs: Runs) -> None:
        """Make exact the zeros that a norm's kink leaves, unless that raises the loss."""
        size = np.maximum(abs(runs.x), abs(runs.start)).max(axis=1, keepdims=True)
        for tiny in (abs(runs.x) <= _ZERO * size, np.ones(runs.x.shape, bool)):
            x = self.objective.space.clip(np.where(tiny, 0, runs.x))
            loss = self.objective.value(x, runs.problem, runs.converged & tiny.any(axis=1))
            lower = loss <= runs.loss + ROUNDING / 100 * abs(runs.loss)
            runs.x[lower], runs.loss[lower] = x[lower], loss[lower]


def _neighbours(x: np.ndarray) -> Iterator[np.ndarray]:
    """The points a short way along each of the first parameters."""
    for entry, sign in itertools.product(range(min(x.shape[1], _MOST_PROBED)), (1, -1)):
        point = x.copy()
        point[:, entry] += sign * _PROBE * np.where(x[:, entry] == 0, 1, abs(x[:, entry]))
        yield point
