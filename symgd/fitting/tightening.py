"""Minimise a kinked loss: round the kinks off, and follow the minimum as they are sharpened."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from symgd.compiler.graphs import Graphs
from symgd.fitting.curvature import ROUNDING, UNDERFLOW
from symgd.fitting.kinks import SMOOTHING
from symgd.fitting.objective import Objective
from symgd.fitting.runs import SAME_LOSS, Runs
from symgd.solvers import state
from symgd.solvers.task import Task

_LAST_WIDTH = 1e-11  # of the distance to the kinks; any narrower is lost in a residual's rounding
_LEAST_DISTANCE = 1e-4  # of the first width: an exact fit lies on all its kinks, and must still end
_SURE_STAGES = 7  # a stall after this many tenfold tightenings is within rounding of the kink
_LOOSEST_TOL = 1e-7  # each stage must be accurate for the next one's guess to be
_PROBE, _SURE_FALL = 1e-3, 1e-8  # a move, of an entry; and a fall that it shows, of the first loss
_MOST_RESTARTS, _MOST_PROBED = 5, 50  # these bound the cost of a loss that is not convex


@dataclass
class Tightening:
    """`advance` runs a solver. Histories hold the true loss, as known after each width."""

    objective: Objective
    graphs: Graphs
    advance: Callable[[Task, Runs], None]

    def run(self, task: Task, runs: Runs) -> None:
        """Take runs that have not begun to their ends.

        A loss that is not convex may be led astray by wide rounding, or rest on top of a kink. Then
        this begins again, from the lowest point seen and with narrower rounding.
        """
        width, pending = self.objective.kink_scale(runs.x[0]) or 1.0, np.ones(len(runs), bool)
        runs.first_loss[:] = runs.loss[:] = self.objective.value(runs.x, runs.problem)
        task = replace(task, tol=min(task.tol, _LOOSEST_TOL))
        for restart in range(_MOST_RESTARTS):
            for part in runs.parts(pending):
                followed = self._follow(task, part, width / 100**restart)
                ended = part.stop == state.CONVERGED
                pending[pending] = part.passing(ended, self._step_lower) | (ended & ~followed)
        runs.stop[pending] = state.STALLED

    def _follow(self, task: Task, runs: Runs, first: float) -> np.ndarray:
        """Tighten to the end, and return whether that end is the lowest point seen."""
        objective, going = self.objective, np.ones(len(runs), bool)
        x, before, loss = runs.x.copy(), runs.x.copy(), runs.loss.copy()
        for stage in itertools.count(1):
            width = first / 10 ** (stage - 1)
            rounded = objective.problem.with_constants({SMOOTHING: width})
            task = replace(task, evaluator=rounded.bind(self.graphs, objective.sizes))
            # The minimum moves in proportion to the width, which predicts it at a tenth of that.
            guess, before = x + (stage > 2) * (x - before) / 10, x.copy()
            guess = np.where(x * guess > 0, objective.space.clip(guess), x)
            for part in runs.parts(going):
                loss[going], x[going] = self._stage(task, part, guess[going], stage)
            if not (going := runs.at_rest).any():
                break
            leader = np.argmax(going)
            distance = objective.kink_distance(x[leader], runs.problem[leader])
            if width / 10 < _LAST_WIDTH * np.clip(distance, _LEAST_DISTANCE * first, first):
                break
        return np.asarray(loss <= runs.loss + SAME_LOSS * abs(runs.first_loss))

    def _stage(
        self, task: Task, runs: Runs, guess: np.ndarray, stage: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Solve at one width, and return the true loss and the point. `runs` keep their lowest."""
        best, runs.x[:] = runs[np.arange(len(runs))], guess
        self.advance(task, runs)
        x, loss = runs.x.copy(), self.objective.value(runs.x, runs.problem)
        worse = ~(loss <= best.loss + ROUNDING * abs(best.loss))
        runs.x[worse], runs.first_loss[:] = best.x[worse], best.first_loss
        runs.loss[:] = np.where(worse, best.loss, loss)
        if stage >= _SURE_STAGES:
            runs.stop[runs.at_rest & (best.stop == state.CONVERGED)] = state.CONVERGED
        for number in np.flatnonzero(runs.trace):
            history = runs.trace[number].history
            history[best.iterations[number] + 1 :] = best.loss[number]
            history[0], history[-1] = runs.first_loss[number], runs.loss[number]
        return loss, x

    def _step_lower(self, runs: Runs) -> np.ndarray:
        """Move to a lower loss a short way along one parameter, and return whether there is one."""
        floor = runs.loss - _SURE_FALL * abs(runs.first_loss) - UNDERFLOW
        moved = np.zeros(len(runs), bool)
        for entry, sign in itertools.product(range(min(runs.x.shape[1], _MOST_PROBED)), (1, -1)):
            point, value = runs.x.copy(), runs.x[:, entry]
            point[:, entry] += sign * _PROBE * np.where(value == 0, 1, abs(value))
            loss = self.objective.value(point, runs.problem, ~moved)
            lower = loss < floor
            runs.x[lower], runs.loss[lower] = self.objective.space.clip(point[lower]), loss[lower]
            moved |= lower
        return moved
