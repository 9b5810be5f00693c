"""Many independent problems that share a loss. Kernels and solvers loop over them in one call."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from symgd.errors import SymgdError
from symgd.fitting.cancelled import without_cancelled
from symgd.fitting.driver import first_plan, solve
from symgd.fitting.finite_start import finite_start
from symgd.fitting.grouping import one_problem, with_problems
from symgd.fitting.no_response import warn_if_no_response
from symgd.fitting.objective import Objective
from symgd.fitting.options import Options
from symgd.fitting.runs import MINIMUM, UNJUDGED, Runs
from symgd.fitting.space import Start
from symgd.progress import Progress
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.problem import Problem
from symgd.solvers import state
from symgd.solvers.batch import Batch, Problems
from symgd.solvers.task import Task


class SharedObjective(Objective):
    """The objective of each of `problems`. Those that are `usable` have all values and a weight."""

    is_shared = True

    def __init__(
        self, problem: Problem, sizes: Sizes, options: Options, problems: Problems
    ) -> None:
        self.problems, self.usable = problems, problems.complete & (problems.weights > 0)
        if not self.usable.any():
            raise SymgdError("Every problem has a missing value or no weight. Try missing='drop'.")
        self.example = int(np.argmax(self.usable))
        averaged = self.usable & (problem.reduction == "mean")
        self.scales = 1 / np.where(averaged, problems.weights, 1)
        if problem.is_linked:
            problem = replace(problem, dataset=with_problems(problem.dataset, problems))
        super().__init__(problem, sizes, options)

    def alone(self, number: int) -> Problem:
        return replace(
            self.problem, dataset=one_problem(self.problem.dataset, self.problems, number)
        )

    def counts(self, problems: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.scales[problems], self.problems.counted[problems]

    def by_problem(self, values: np.ndarray, filler: Any) -> np.ndarray:
        """The values of the usable problems, among all."""
        if len(values) == len(self.usable):
            return values.copy()
        spread = np.full((len(self.usable), *values.shape[1:]), filler, values.dtype)
        spread[self.usable] = values
        return spread

    @cached_property
    def progress(self) -> Progress:
        return Progress(self.options.progress, int(self.usable.sum()), " fits")

    def minimise(self, task: Task, runs: Runs, limits: np.ndarray) -> None:
        batch = Batch(task, self.problems, self.scales, self.options.threads)
        ends = batch.solve(runs.x, runs.problem, self.progress, limits=limits)
        self.interruptions += filter(None, [batch.interrupts.error])
        steep = (ends["status"] == state.BAD_START) & np.isfinite(ends["first_loss"])
        runs.stop[:] = np.where(ends["status"] == state.STOPPED, state.RUNNING, ends["status"])
        runs.loss[:] = np.where(runs.stop == state.RUNNING, np.nan, ends["loss"])
        runs.singular[:] = ends["singular"]
        runs.point[:] = np.where(ends["certified"], MINIMUM, UNJUDGED)
        runs.iterations += ends["iterations"].astype(int)
        np.copyto(runs.first_loss, ends["first_loss"], where=np.isnan(runs.first_loss))
        if steep.any() and not self.interruptions and task.evaluator.guard():
            for part in runs.parts(steep):
                self.minimise(task, part, limits[steep])

    def _minimise_within(
        self, task: Task, x: np.ndarray, problems: np.ndarray, boxes: np.ndarray
    ) -> np.ndarray:
        batch = Batch(task, self.problems, self.scales, self.options.threads)
        batch.solve(x, problems, Progress(False, None, ""), boxes=boxes)
        batch.interrupts.check()
        return x

    def run(
        self, mode: str, x: np.ndarray, problems: np.ndarray, v: Any = None, bare: bool = False
    ) -> np.ndarray:
        task, scales = replace(first_plan(self).task, l1=np.zeros_like(self.l1)), self.scales
        if bare:
            task, scales = replace(task, evaluator=task.evaluator.bare()), scales**0
        batch = Batch(task, self.problems, scales, self.options.threads)
        return batch.evaluate(state.MODES.index(mode), x, problems, v)


def solve_many(objective: SharedObjective, start: Start) -> Runs:
    """A run for each usable problem."""
    space, count = objective.space, len(objective.usable)
    stacked = start.stacked(space.params)
    for name, value in stacked.items():
        if len(value) != count:
            raise SymgdError(f"The start of {name} has {len(value)} values for {count} problems.")
    warn_if_no_response(objective)
    (numbers,) = objective.usable.nonzero()
    example = start.of_problem(space.params, objective.example)
    first = finite_start(objective, example, objective.first_point(example))
    x = np.tile(first, (len(numbers), 1))
    for name, value in stacked.items():
        x[:, space.spans.get(name, slice(None))] = value.reshape(count, -1)[numbers]
    # A start that is not finite fails its own problem; one out of bounds is moved inside.
    x = space.clip(x) if stacked else x
    return without_cancelled(
        objective, x, numbers, lambda: solve(objective, numbers, objective.space.clip(x))
    )
