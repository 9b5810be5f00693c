"""One fit from one start: choose a solver, run it, judge the result, and try again if need be."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from symgd.compiler.graph.walk import dependents, topological
from symgd.compiler.graphs import Graphs
from symgd.errors import SymgdError
from symgd.fitting.head_start import head_start
from symgd.fitting.kinks import smoothed
from symgd.fitting.objective import Objective
from symgd.fitting.options import Options
from symgd.fitting.space import Space
from symgd.fitting.tightening import Tightening
from symgd.fitting.verdict import MOST_JUDGED, Judge, Verdict
from symgd.fitting.watcher import Watcher
from symgd.progress import Progress
from symgd.solvers import state
from symgd.solvers.launch import Outcome, launch
from symgd.solvers.methods import GD, LBFGS, LM, SGD, Adam, Method, Newton
from symgd.solvers.task import MOST_DENSE, Task

_DEFAULT_ITERATIONS = {GD: 10_000, SGD: 200, Adam: 200, LBFGS: 10_000, Newton: 1_000, LM: 2_000}
_MOST_ESCAPES = 5


@dataclass
class Attempt:
    """A finished run: `verdict` is None where the solver's own word must do."""

    outcome: Outcome
    method: Method
    reason: str
    judge: Judge
    verdict: Verdict | None = None
    kinked: bool = False

    @property
    def converged(self) -> bool:
        """Whether the run ended at a minimum."""
        if self.verdict is None:
            return self.outcome.status == state.CONVERGED
        return self.outcome.status in (state.CONVERGED, state.STALLED) and self.verdict.is_minimum


def choose_method(kind: str, size: int) -> tuple[Method, str]:
    """The method that "auto" stands for, and why."""
    if size <= MOST_DENSE and kind == "least squares":
        return LM(), "the loss is a sum of squares"
    if size <= MOST_DENSE:
        return Newton(), "there are few enough parameters to form the exact Hessian"
    return LBFGS(), "there are too many parameters to form a Hessian"


def task_for(objective: Objective, space: Space, method: Method, options: Options) -> Task:
    """A method's task, with the options' defaults filled in."""
    if isinstance(method, LM) and objective.problem.kind != "least squares":
        raise SymgdError("LM needs residuals. State the loss with LeastSquares, or use 'newton'.")
    limit = _DEFAULT_ITERATIONS[type(method)] if options.max_iter is None else options.max_iter
    radius = np.inf if _is_linear(objective.graphs) else 1.0
    return Task(
        objective.evaluator,
        method,
        space.lower,
        space.upper,
        objective.l1,
        limit,
        options.tol,
        options.seed,
        radius,
    )


def _is_linear(graphs: Graphs) -> bool:
    """Whether the residuals are linear in the parameters, so that the first full step is right."""
    roots = [residual.node for residual in graphs.residuals]
    varying = dependents(roots, {param.name for param in graphs.params})
    return bool(roots) and all(
        node.op in ("load", "add", "neg", "sum")
        or (node.op == "mul" and not varying.issuperset(node.args))
        or (node.op == "div" and node.args[1] not in varying)
        for node in topological(roots)
        if node in varying
    )


class Strategy:
    """Fits one objective, from any start."""

    def __init__(
        self, objective: Objective, space: Space, options: Options, watcher: Watcher
    ) -> None:
        self.objective, self.space, self.options, self.watcher = objective, space, options, watcher
        self.automatic = options.method is None
        self.method, self.reason = choose_method(objective.problem.kind, space.size)
        if options.method is not None:
            self.method, self.reason = options.method, "it was asked for"
        self.task = task_for(objective, space, self.method, options)
        self.progress = Progress(False, None, "")
        self._latest: Outcome | None = None

    def run(self, start: np.ndarray) -> Attempt:
        """Fit from a start."""
        self.progress = Progress(self.options.progress, self.options.max_iter, " steps")
        try:
            second_order = not isinstance(self.method, GD | SGD | Adam)
            if second_order and self.options.tol > 0 and self.objective.kink_scale(start):
                return self._kinked(start)
            attempt = self._attempt(self.task, start, self.reason, self._head_start(start))
            return self._persist(attempt, start) if self.automatic else attempt
        finally:
            self.progress.close()

    def interrupted(self, start: np.ndarray, error: BaseException) -> Attempt:
        """The latest run's end, or the start, for a fit that Ctrl-C caught between runs."""
        outcome = self._latest or Outcome(start, np.nan, state.RUNNING, np.array([np.nan]))
        judge = Judge(self.objective, self.space, start, outcome.history[0], self.task.tol)
        return Attempt(
            replace(outcome, status=state.STOPPED, error=error), self.method, self.reason, judge
        )

    def _launch(self, task: Task, x: np.ndarray, earlier: Outcome | None = None) -> Outcome:
        if earlier is not None and self.options.max_iter is not None:
            task = replace(task, max_iter=max(task.max_iter - earlier.iterations, 0))
        outcome = launch(task, x, self.watcher.begin(), self.progress)
        self.watcher.conclude(outcome, task.tol)
        self._latest = outcome if earlier is None else outcome.after(earlier)
        return self._latest

    def _attempt(
        self, task: Task, start: np.ndarray, reason: str, earlier: Outcome | None = None
    ) -> Attempt:
        outcome = self._launch(task, start if earlier is None else earlier.x, earlier)
        judge = Judge(self.objective, self.space, start, outcome.history[0], task.tol)
        attempt = Attempt(outcome, task.method, reason, judge)
        while self._needs_verdict(task, outcome):
            trusted = outcome.status == state.CONVERGED and isinstance(task.method, Newton | LM)
            attempt.verdict = judge.verdict(outcome.x, trusted, outcome.singular or not trusted)
            early = attempt.verdict.kind is None and not attempt.verdict.runaway
            if not (early and outcome.status == state.CONVERGED and outcome.iterations):
                break
            # A first-order test was met too soon, as happens when the parameters' scales differ.
            steps = outcome.iterations
            left = replace(task, max_iter=task.max_iter - steps * (self.options.max_iter is None))
            outcome = attempt.outcome = self._launch(left, outcome.x, outcome)
            attempt.verdict = None
            if outcome.iterations == steps and outcome.status == state.CONVERGED:
                outcome.status = state.STALLED
        return attempt

    def _needs_verdict(self, task: Task, outcome: Outcome) -> bool:
        """Newton has seen the Hessian already; so, all but, has LM once it has moved."""
        if outcome.status not in (state.CONVERGED, state.STALLED) or self.space.size > MOST_JUDGED:
            return False
        if (
            outcome.status == state.STALLED
            or outcome.singular
            or task.curvature in (state.GRADIENT, state.DIAGONAL)
        ):
            return not self.objective.kink_scale(outcome.x)
        return (
            isinstance(task.method, LM)
            and not task.is_linear
            and (outcome.iterations < 2 or self.objective.is_cheap("normal"))
        )

    def _head_start(self, start: np.ndarray) -> Outcome | None:
        plain = self.automatic and self.options.max_iter is None and self.options.tol > 0
        if not plain or self.task.is_linear or self.watcher.is_active:
            return None
        return head_start(self.objective.problem, self.task, start)

    def _persist(self, attempt: Attempt, start: np.ndarray) -> Attempt:
        """Step off saddles, then try other ways, until one converges no higher than the rest."""
        attempt = self._escaped(attempt, start)
        if self._is_final(attempt):
            return attempt
        for task, earlier, reason in self._other_ways(attempt):
            other = self._escaped(self._attempt(task, start, reason, earlier), start)
            if other.outcome.error:
                attempt.outcome.error, attempt.outcome.status = other.outcome.error, state.STOPPED
            margin = 1e-9 * abs(attempt.outcome.loss) * (1 if other.converged else -1)
            if other.outcome.loss <= attempt.outcome.loss + margin:
                attempt = other
            if self._is_final(attempt):
                break
        return attempt

    def _is_final(self, attempt: Attempt) -> bool:
        status = attempt.outcome.status
        limited = self.options.max_iter is not None or self.options.tol == 0
        if status in (state.BAD_START, state.STOPPED) or (status == state.LIMIT and limited):
            return True
        # A singular end of a nonlinear least-squares fit is often a dead end, not its answer.
        suspect = (
            attempt.outcome.singular and isinstance(self.method, LM) and not self.task.is_linear
        )
        if attempt.converged:
            return not suspect or attempt.outcome.loss <= 1e-20 * attempt.outcome.history[0]
        return status == state.UNBOUNDED and not isinstance(self.method, LM)

    def _escaped(self, attempt: Attempt, start: np.ndarray) -> Attempt:
        for _ in range(_MOST_ESCAPES):
            if attempt.verdict is None or attempt.verdict.lower is None:
                break
            earlier = replace(attempt.outcome, x=attempt.verdict.lower)
            attempt = self._attempt(
                replace(self.task, method=attempt.method), start, attempt.reason, earlier
            )
        return attempt

    def _other_ways(self, first: Attempt) -> Iterator[tuple[Task, Outcome | None, str]]:
        """Each is a task, the run that it continues if any, and the reason for it."""
        task, failed = self.task, f"{self.reason}; the first try stopped short, so "
        if isinstance(self.method, LBFGS):
            yield (
                replace(task, method=Newton(), max_iter=min(task.max_iter, 200)),
                first.outcome,
                failed + "Newton went on",
            )
            return
        yield replace(task, radius=0.1, relative=True), None, failed + "steps were kept relative"
        yield replace(task, radius=0.01), None, failed + "it began again with short steps"
        yield replace(task, method=Newton(), radius=1.0), first.outcome, failed + "Newton went on"

    def _kinked(self, start: np.ndarray) -> Attempt:
        objective, graphs = self.objective, smoothed(self.objective.graphs)
        if graphs is None:
            return replace(self._attempt(self.task, start, self.reason), kinked=True)
        method, reason = self.method, self.reason
        if self.automatic:
            method = Newton() if isinstance(method, LM) else method
            reason = "the loss has kinks, which were smoothed and then tightened"
        loss = objective.value(start)
        outcome = Outcome(start, loss, state.RUNNING, np.array([loss]))
        self.watcher.note_start(outcome)
        outcome = Tightening(
            objective, graphs, replace(self.task, method=method), self._launch
        ).run(outcome)
        judge = Judge(objective, self.space, start, loss, self.task.tol)
        return Attempt(outcome, method, reason, judge, kinked=True)
