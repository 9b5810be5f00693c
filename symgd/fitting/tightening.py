"""Minimise a kinked loss: round the kinks off, and follow the minimum as they are sharpened."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from symgd.compiler.graphs import Graphs
from symgd.fitting.kinks import SMOOTHING
from symgd.fitting.objective import Objective
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.problem import Problem
from symgd.solvers import state
from symgd.solvers.launch import Outcome
from symgd.solvers.task import Task

_LAST_WIDTH = 1e-11  # against the distance to the kinks
_SURE_STAGES = 7  # a stall at a width narrower than this many tenths is within rounding of the kink
_MOST_RESTARTS, _MOST_PROBED = 5, 50
Launcher = Callable[[Task, np.ndarray, Outcome], Outcome]


def next_guess(x: np.ndarray, before: np.ndarray, task: Task) -> np.ndarray:
    """The minimum moves in proportion to the width, which predicts it at a tenth of that."""
    guess = x + (x - before) / 10
    return np.where(x * guess > 0, np.clip(guess, task.lower, task.upper), x)


def smoothed_task(task: Task, problem: Problem, sizes: Sizes, graphs: Graphs, width: float) -> Task:
    """The task with its kinks rounded off to a width."""
    evaluator = problem.with_constants({SMOOTHING: width}).bind(graphs, sizes)
    return replace(task, evaluator=evaluator, tol=min(task.tol, 1e-7))


class Tightening:
    """One fit of a kinked loss. Its history holds the true loss, as known after each width."""

    def __init__(self, objective: Objective, graphs: Graphs, task: Task, launch: Launcher) -> None:
        self.objective, self.graphs, self.task, self.launch = objective, graphs, task, launch

    def run(self, total: Outcome) -> Outcome:
        """Go on from a run that has not begun.

        A loss that is not convex may be led astray by wide rounding, or rest on top of a kink. Then
        this begins again, from the lowest point seen and with narrower rounding.
        """
        width = self.objective.kink_scale(total.x) or 1.0
        for _ in range(_MOST_RESTARTS):
            total, followed = self._follow(total, width)
            lower = self._lower_neighbour(total) if total.status == state.CONVERGED else None
            if total.status != state.CONVERGED or (followed and lower is None):
                return total
            if lower is not None:
                total.x, total.loss = lower, self.objective.value(lower)
            width /= 100
        total.status = state.STALLED
        return total

    def _follow(self, total: Outcome, width: float) -> tuple[Outcome, bool]:
        """Tighten to the end. Also returns whether that end is the lowest point seen."""
        path, first = [total.x], width
        while True:
            guess = path[-1] if len(path) < 3 else next_guess(path[-1], path[-2], self.task)
            task = smoothed_task(
                self.task, self.objective.problem, self.objective.sizes, self.graphs, width
            )
            stage = self.launch(task, guess, total)
            path.append(stage.x)
            loss = self.objective.value(stage.x)
            total = self._merged(total, stage, loss, len(path) > _SURE_STAGES)
            width /= 10
            reach = max(min(first, self.objective.kink_distance(path[-1])), 1e-4 * first)
            if total.status not in (state.CONVERGED, state.STALLED) or width < _LAST_WIDTH * reach:
                return total, loss <= total.loss + 1e-9 * abs(total.history[0])

    @staticmethod
    def _merged(total: Outcome, stage: Outcome, loss: float, is_narrow: bool) -> Outcome:
        stage.history[len(total.history) :] = total.loss
        if not loss <= total.loss + 1e-13 * abs(total.loss):
            stage.x, loss = total.x, total.loss
        stage.loss = stage.history[-1] = loss
        if is_narrow and stage.status == state.STALLED and total.status == state.CONVERGED:
            stage.status = state.CONVERGED
        return stage

    def _lower_neighbour(self, end: Outcome) -> np.ndarray | None:
        """A point with a lower loss, a short way along one parameter."""
        floor = end.loss - 1e-8 * abs(end.history[0]) - 1e-300
        for position in range(min(len(end.x), _MOST_PROBED)):
            for sign in (1, -1):
                point = end.x.copy()
                point[position] += sign * 1e-3 * (abs(end.x[position]) or 1)
                point = np.clip(point, self.task.lower, self.task.upper)
                if self.objective.value(point) < floor:
                    return point
        return None
