"""Many independent fits of one loss."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from symgd.compiler.graphs import Graphs
from symgd.compiler.read.formula import Statement
from symgd.errors import SymgdError
from symgd.fitting.driver import first_point, sizes_for, warn
from symgd.fitting.grouping import grouped_problems, one_problem, stacked_problems
from symgd.fitting.kinks import smoothed
from symgd.fitting.labels import entry_names
from symgd.fitting.many_errors import standard_errors
from symgd.fitting.objective import Objective
from symgd.fitting.options import Options
from symgd.fitting.space import Space, Start
from symgd.fitting.strategy import choose_method, task_for
from symgd.fitting.tightening import next_guess, smoothed_task
from symgd.inference.fits import Fits
from symgd.progress import Progress
from symgd.runtime.data.missing import check_missing
from symgd.runtime.data.reading import read_dataset
from symgd.runtime.problem import Problem
from symgd.solvers import state
from symgd.solvers.batch import Batch, Problems
from symgd.solvers.interrupt import Interrupted
from symgd.solvers.methods import LBFGS, LM, Newton
from symgd.solvers.task import Task

_WORDS = {
    state.RUNNING: "interrupted",
    state.CONVERGED: "converged",
    state.LIMIT: "iteration limit",
    state.STALLED: "stalled",
    state.DIVERGED: "diverged",
    state.UNBOUNDED: "no minimum",
    state.BAD_START: "not finite at the start",
    state.STOPPED: "interrupted",
    state.NO_MEMORY: "out of memory",
}
_WIDTHS = 11  # tenfold tightenings of a kink


@dataclass
class ManyFits:
    """A loss and how to fit it, ready for data."""

    statement: Statement
    kind: str
    reduction: str
    start: Any
    missing: str
    options: Options

    def run(self, data: Any, by: Any, weights: Any, alone: bool = True) -> Fits:
        """Fit all problems. If they are `alone` and none can begin, refuse the start."""
        check_missing(self.missing)
        dataset = read_dataset(self.statement, data, weights=weights, stacks=by is None)
        if by is None:
            dataset, problems = stacked_problems(dataset, self.missing)
        else:
            problems = grouped_problems(dataset, by, self.missing)
        problem = Problem(self.statement, self.kind, self.reduction, dataset, self.options.threads)
        start = Start.read(self.start, problem.formula.params, stacks=True)
        work = _Work(problem, problems, start, self.options)
        fits = work.fit(by if isinstance(by, str) else "problem" if by is None else "group")
        if alone and np.all(fits.status[work.usable] == _WORDS[state.BAD_START]):
            raise work.objective.refuse_start(fits.x[work.example], work.defaults)
        return fits


def warn_of_failures(fits: Fits) -> Fits:
    """Say once how many of the fits failed."""
    failed = np.flatnonzero(~fits.converged & (fits.status != "steps done"))
    if len(failed):
        first = f"{fits.by} {fits.groups[failed[0]]}: {fits.status[failed[0]]}"
        warn(
            f"{len(failed):,} of {len(fits):,} fits did not converge (first: {first}). See .status."
        )
    return fits


class _Work:
    """One call's problems. An example among them stands for all in choosing how to solve."""

    def __init__(
        self, problem: Problem, problems: Problems, start: Start, options: Options
    ) -> None:
        self.problem, self.problems, self.options = problem, problems, options
        self.usable = problems.complete & (problems.weights > 0)
        if not self.usable.any():
            raise SymgdError("Every problem has a missing value or no weight. Try missing='drop'.")
        self.example = int(np.argmax(self.usable))
        example = replace(problem, dataset=one_problem(problem.dataset, problems, self.example))
        self.sizes = sizes_for(problem, start.of_problem(problem.formula.params, 0), options)
        self.objective = Objective(example, self.sizes, shared=True)
        self.space = Space(problem.formula.params, self.objective.shapes, options)
        self.defaults = start.defaults(self.objective.shapes)
        self.start = self._starts(start)
        self.scales = (
            1 / np.where(self.usable, problems.weights, 1)
            if problem.reduction == "mean"
            else np.ones(len(self.usable))
        )
        method = options.method or choose_method(problem.kind, self.space.size)[0]
        method = Newton() if options.method is None and isinstance(method, LBFGS) else method
        evaluator = problem.bind(self.objective.graphs, self.sizes, hoist=True)
        self.task = replace(
            task_for(self.objective, self.space, method, options), evaluator=evaluator
        )
        self.error: BaseException | None = None

    def _starts(self, start: Start) -> np.ndarray:
        count, params = len(self.usable), self.problem.formula.params
        for name, value in start.stacked(params).items():
            if len(value) != count:
                raise SymgdError(
                    f"The start of {name} has {len(value)} values for {count} problems."
                )
        first = first_point(
            self.objective,
            self.space,
            start.of_problem(params, self.example),
            self.defaults,
            self.options.seed,
        )
        x = np.tile(first, (count, 1))
        for name, value in start.stacked(params).items():
            x[:, self.space.spans.get(name, slice(None))] = value.reshape(count, -1)
        # A start that is not finite fails its own problem; one out of bounds is moved inside.
        return np.clip(x, self.space.lower, self.space.upper) if start.stacked(params) else x

    def _batch(self, task: Task) -> Batch:
        return Batch(task, self.problems, self.scales, self.options.threads)

    def _solve(self, task: Task, x: np.ndarray, chosen: np.ndarray | None = None) -> Any:
        batch = self._batch(task)
        batch.interrupts.error = self.error
        progress = Progress(self.options.progress if chosen is None else False, len(x), " fits")
        try:
            return batch.solve(x, progress, chosen)
        finally:
            self.error = batch.interrupts.error
            progress.close()

    def fit(self, by: str) -> Fits:
        x, objective = self.start.copy(), self.objective
        ends = self._ends(x)
        status = self._status(ends)
        loss = np.where(self.usable & (status != "interrupted"), ends.loss, np.nan)
        x[~self.usable] = np.nan
        good = status == "converged"
        errors = partial(
            standard_errors, objective, self._batch(self.task), x.copy(), loss.copy(), good
        )
        names, groups, steps = (
            entry_names(objective),
            self.problems.groups,
            ends.iterations.astype(int),
        )
        fits = Fits(x, objective.shapes, names, loss, steps, status, groups, by, errors)
        if self.error is not None:
            raise Interrupted(fits)
        return fits

    def _ends(self, x: np.ndarray) -> Any:
        """Move the points to their minima, and return how each run ended."""
        if not (isinstance(self.task.method, Newton | LM) and self.options.tol > 0):
            return self._solve(self.task, x)
        width = self.objective.kink_scale(x[self.example])
        if width and (graphs := smoothed(self.objective.graphs)):
            return self._tightened(x, graphs, width)
        ends = self._solve(self.task, x)
        unmoved = (ends.iterations == 0) & (ends.status == state.CONVERGED)
        # Curvature may have seemed to fade only against that at a poor start.
        self._try_again(
            self.task, x, x, ends, (ends.status == state.CONVERGED) & (ends.singular > 0)
        )
        if self.options.method is None and self.options.max_iter is None:
            gentle = replace(self.task, radius=0.1, relative=True)
            self._try_again(
                gentle, self.start, x, ends, ~_is_clean(ends) & (ends.status != state.BAD_START)
            )
        if unmoved.any() and isinstance(self.task.method, LM):  # its model cannot see a maximum
            seen = self._solve(
                replace(self.task, method=Newton()), x.copy(), np.flatnonzero(unmoved)
            )
            ends.singular[unmoved & (seen.singular > 0)] = True
        return ends

    def _status(self, ends: Any) -> np.ndarray:
        words = _WORDS | ({state.LIMIT: "steps done"} if self.options.tol == 0 else {})
        status = np.array([words[code] for code in sorted(words)], object)[ends.status.astype(int)]
        status[(ends.status == state.CONVERGED) & (ends.singular > 0)] = "degenerate"
        if stuck := self.objective.immovable(self.options.fixed):
            status[ends.status == state.CONVERGED] = f"plateau: {stuck[0]} has no slope"
        status[self.problems.weights == 0] = "no rows"
        status[~self.problems.complete] = "missing values"
        return status

    def _try_again(
        self, task: Task, origin: np.ndarray, x: np.ndarray, ends: Any, failed: np.ndarray
    ) -> None:
        """Run the failures once more from `origin`, and keep what ends cleanly and no higher."""
        if self.error is None and len(chosen := np.flatnonzero(failed & self.usable)):
            trial = origin.copy()
            again = self._solve(task, trial, chosen)
            again.iterations += ends.iterations
            with np.errstate(invalid="ignore"):
                better = _is_clean(again) & (again.loss <= ends.loss + 1e-9 * abs(ends.loss))
            x[better], ends[better] = trial[better], again[better]

    def _tightened(self, x: np.ndarray, graphs: Graphs, width: float) -> Any:
        """Follow each minimum as the kinks are sharpened, as a single fit does."""
        steps, before, newton = np.zeros(len(x)), x.copy(), replace(self.task, method=Newton())
        for stage in range(_WIDTHS):
            task = smoothed_task(newton, self.problem, self.sizes, graphs, width / 10**stage)
            x[:], before = next_guess(x, before, task) if stage > 1 else x, x.copy()
            ends = self._solve(task, x)
            steps += ends.iterations
            if stage == _WIDTHS // 2:
                halfway = ends.status
        # A stall at a width so narrow is within rounding of the kink.
        ends.status = np.where(ends.status == state.STALLED, halfway, ends.status)
        ends.iterations, ends.singular = steps, 0
        ends.loss = self._batch(self.task).evaluate(state.GRADIENT, x)[:, 0]
        return ends


def _is_clean(ends: Any) -> np.ndarray:
    return np.asarray((ends.status == state.CONVERGED) & (ends.singular == 0))
