"""Many independent fits of one loss."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symgd.data import points
from symgd.data.missing import check_missing
from symgd.data.reading import read_dataset
from symgd.data.sizes import Sizes, size_value
from symgd.errors import SymgdError
from symgd.fitting import covariance
from symgd.fitting.batch import Batch, Problems
from symgd.fitting.driver import first_point, warn
from symgd.fitting.fits import Fits
from symgd.fitting.grouping import grouped_problems, one_problem, stacked_problems
from symgd.fitting.inference import DATA_CHANGED, refuse_kinks
from symgd.fitting.interrupt import Interrupted
from symgd.fitting.kinks import smoothed
from symgd.fitting.labels import entry_names
from symgd.fitting.methods import LBFGS, LM, Newton
from symgd.fitting.objective import Objective
from symgd.fitting.options import Options
from symgd.fitting.space import Space, Start
from symgd.fitting.strategy import choose_method, task_for
from symgd.fitting.task import Task
from symgd.fitting.tightening import next_guess, smoothed_task
from symgd.graph.build import mul_all
from symgd.problem import Problem
from symgd.progress import Progress
from symgd.read.formula import Statement
from symgd.solvers import state

_STATUS, _LOSS, _ITERATIONS, _SINGULAR = range(len(state.RESULT_FIELDS))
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
        work = _Work(
            problem,
            problems,
            Start.read(self.start, problem.formula.params, stacks=True),
            self.options,
        )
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
        self.sizes = self._sizes(start)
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

    def _sizes(self, start: Start) -> Sizes:
        params = self.problem.formula.params
        named = (
            points.named_point(self.options.fixed or {}, params, "fixed")
            | start.of_problem(params, 0).named
        )
        return self.problem.sizes(
            points.shapes_of(named), None if start.flat is None else start.flat.shape[-1]
        )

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

    def _solve(self, task: Task, x: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
        batch = Batch(task, self.problems, self.scales, self.options.threads)
        batch.interrupts.error = self.error
        progress = Progress(self.options.progress if chosen is None else False, len(x), " fits")
        try:
            return batch.solve(x, progress, chosen)
        finally:
            self.error = batch.interrupts.error
            progress.close()

    def fit(self, by: str) -> Fits:
        x = self.start.copy()
        second_order = isinstance(self.task.method, Newton | LM) and self.options.tol > 0
        width = self.objective.kink_scale(x[self.example]) if second_order else None
        graphs = smoothed(self.objective.graphs) if width else None
        results = self._tightened(x, graphs, width or 1.0) if graphs else self._solve(self.task, x)
        if second_order and not graphs:
            self._try_again(x, results)
        status = self._status(results)
        x[~self.usable], results[~self.usable, _LOSS] = np.nan, np.nan
        final, loss = x.copy(), np.where(status == "interrupted", np.nan, results[:, _LOSS])
        errors = lambda: self._errors(final, loss.copy(), status == "converged")  # noqa: E731
        fits = Fits(
            x,
            self.objective.shapes,
            entry_names(self.objective),
            loss.copy(),
            results[:, _ITERATIONS].astype(int),
            status.copy(),
            self.problems.groups,
            by,
            errors,
        )
        if self.error is not None:
            raise Interrupted(fits)
        return fits

    def _status(self, results: np.ndarray) -> np.ndarray:
        words = _WORDS | ({state.LIMIT: "steps done"} if self.options.tol == 0 else {})
        status = np.array([words[code] for code in sorted(words)], object)[
            results[:, _STATUS].astype(int)
        ]
        status[(results[:, _STATUS] == state.CONVERGED) & (results[:, _SINGULAR] > 0)] = (
            "degenerate"
        )
        status[self.problems.weights == 0] = "no rows"
        status[~self.problems.complete] = "missing values"
        return status

    def _try_again(self, x: np.ndarray, results: np.ndarray) -> None:
        """Look afresh at an end that seemed singular; then start the failures again, gently."""
        unmoved = np.flatnonzero(
            (results[:, _ITERATIONS] == 0) & (results[:, _STATUS] == state.CONVERGED)
        )
        if len(unmoved) and isinstance(self.task.method, LM):  # its model cannot see a maximum
            seen = self._solve(replace(self.task, method=Newton()), x.copy(), unmoved)
            results[unmoved, _STATUS] = np.where(
                seen[unmoved, _SINGULAR], state.STALLED, state.CONVERGED
            )
        ways: list[tuple[Task, np.ndarray, tuple[int, ...]]] = [(self.task, x, (state.CONVERGED,))]
        if self.options.method is None and self.options.max_iter is None:
            gentle = replace(self.task, radius=0.1, relative=True)
            ways.append(
                (gentle, self.start, (state.CONVERGED, state.LIMIT, state.STALLED, state.UNBOUNDED))
            )
        for task, origin, codes in ways:
            failed = (results[:, _STATUS] != state.CONVERGED) | (results[:, _SINGULAR] > 0)
            chosen = np.flatnonzero(failed & self.usable & np.isin(results[:, _STATUS], codes))
            if len(chosen) and self.error is None:
                trial = origin.copy()
                again = self._solve(task, trial, chosen)
                again[:, _ITERATIONS] += results[:, _ITERATIONS]
                no_worse = again[:, _LOSS] <= results[:, _LOSS] + 1e-9 * abs(results[:, _LOSS])
                better = (
                    (again[:, _STATUS] == state.CONVERGED)
                    & (again[:, _SINGULAR] == 0)
                    & no_worse
                    & ~np.isin(np.arange(len(x)), unmoved)
                )
                x[better], results[better] = trial[better], again[better]

    def _tightened(self, x: np.ndarray, graphs: Any, width: float) -> np.ndarray:
        """Follow each minimum as the kinks are sharpened, as a single fit does."""
        steps, before = np.zeros(len(x)), x.copy()
        for stage in range(_WIDTHS):
            task = smoothed_task(
                replace(self.task, method=Newton()),
                self.problem,
                self.sizes,
                graphs,
                width / 10**stage,
            )
            x[:], before = next_guess(x, before, task) if stage > 1 else x, x.copy()
            results = self._solve(task, x)
            steps += results[:, _ITERATIONS]
            if stage == _WIDTHS // 2:
                codes = results[:, _STATUS].copy()
        # A stall at a width so narrow is within rounding of the kink.
        results[:, _STATUS] = np.where(
            results[:, _STATUS] == state.STALLED, codes, results[:, _STATUS]
        )
        results[:, _ITERATIONS], results[:, _SINGULAR] = steps, 0
        results[:, _LOSS] = self._evaluate(state.GRADIENT, x, self.scales)[:, 0]
        return results

    def _evaluate(
        self, mode: int, x: np.ndarray, scales: np.ndarray, penalised: bool = True
    ) -> np.ndarray:
        evaluator = self.task.evaluator if penalised else self.task.evaluator.without_penalty()
        return Batch(
            replace(self.task, evaluator=evaluator), self.problems, scales, self.options.threads
        ).evaluate(mode, x)

    def _errors(self, x: np.ndarray, loss: np.ndarray, good: np.ndarray) -> np.ndarray:
        refuse_kinks(self.objective, self.start[self.example])
        size, kind, ones = x.shape[1], self.problem.kind, np.ones(len(x))
        out = self._evaluate(
            state.NORMAL if kind == "least squares" else state.HESSIAN, x, self.scales
        )
        if not np.allclose(
            out[good, 0],
            loss[good],
            rtol=1e-6,
            atol=1e-12 * abs(out[good, 1 + size :]).max(initial=0),
        ):
            raise SymgdError(DATA_CHANGED)
        free = (self.space.lower < x) & (x < self.space.upper)
        with np.errstate(all="ignore"):
            inverse, loose, rank = covariance.invert(
                out[:, 1 + size :].reshape(-1, size, size) / self.scales[:, None, None], free
            )
            if kind == "loss":
                inverse = (
                    inverse
                    @ self._evaluate(state.SCORES, x, ones, False).reshape(inverse.shape)
                    @ inverse
                )
            elif kind == "least squares":
                residuals = sum(
                    size_value(mul_all(r.shape), self.sizes) for r in self.problem.graphs.residuals
                )
                squares = self._evaluate(state.NORMAL, x, ones, False)[:, 0]
                inverse *= covariance.residual_variance(
                    squares, self.problems.counted * residuals - rank
                )[:, None, None]
            errors = np.sqrt(np.diagonal(inverse, axis1=1, axis2=2))
        return np.where(
            good[:, None] & (~loose | (self.space.lower == self.space.upper)), errors, np.nan
        )
