"""Choose a solver, run it, judge where it stopped, and try again where need be.

Every step is taken for a stack of runs, so each of many problems is treated as it would be alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from symgd.errors import SymgdError
from symgd.fitting.dependence import is_linear
from symgd.fitting.head_start import head_start
from symgd.fitting.kinks import smoothed
from symgd.fitting.objective import Objective
from symgd.fitting.runs import SAME_LOSS, SLOPING, UNJUDGED, Runs
from symgd.fitting.status import statuses
from symgd.fitting.tightening import Tightening
from symgd.fitting.verdict import EXACT_FIT, MOST_JUDGED, judge
from symgd.solvers import state
from symgd.solvers.methods import GD, LBFGS, LM, SGD, Adam, Method, Newton
from symgd.solvers.task import MOST_DENSE, Task

_DEFAULT_ITERATIONS = {GD: 10_000, SGD: 200, Adam: 200, LBFGS: 10_000, Newton: 1_000, LM: 2_000}
_RESCUE_ITERATIONS = 200  # of Newton after L-BFGS; each takes many Hessian products
_MOST_ESCAPES = 5  # saddles stepped off in a row; a loss with more seldom has a minimum beyond them


@dataclass(frozen=True)
class Plan:
    """A task for a solver, and the reason for it."""

    task: Task
    reason: str


def solve(objective: Objective, problems: np.ndarray, starts: np.ndarray) -> Runs:
    """Search each of these problems from its start."""
    runs = Runs.begin(problems, starts)
    try:
        _Driver(objective).run(runs)
    except KeyboardInterrupt as error:  # between the solver's runs
        objective.error, runs.stop[:] = error, state.RUNNING
    finally:
        objective.progress.close()
    runs.status = statuses(objective, runs)
    return runs


def first_plan(objective: Objective) -> Plan:
    """The method that was asked for, or that "auto" stands for, with the defaults filled in."""
    options, space, squares = objective.options, objective.space, bool(objective.graphs.residuals)
    method: Method
    if options.method is not None:
        method, reason = options.method, "it was asked for"
    elif space.size > MOST_DENSE:  # L-BFGS is scaled from Python, for one problem at a time
        method = Newton() if objective.is_shared else LBFGS()
        reason = "there are too many parameters to form a Hessian"
    elif squares:
        method, reason = LM(), "the loss is a sum of squares"
    else:
        method, reason = Newton(), "there are few enough parameters to form the exact Hessian"
    if isinstance(method, LM) and not squares:
        raise SymgdError("LM needs residuals. State the loss with LeastSquares, or use 'newton'.")
    limit = _DEFAULT_ITERATIONS[type(method)] if options.max_iter is None else options.max_iter
    box = space.lower, space.upper, objective.l1
    radius = np.inf if is_linear(objective.graphs) else 1.0
    task = Task(objective.evaluator, method, *box, limit, options.tol, options.seed, radius)
    return Plan(task, reason)


class _Driver:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.options = objective, objective.options
        self.plan = first_plan(objective)
        self.task, self.automatic = self.plan.task, self.options.method is None
        self.is_limited = self.options.max_iter is not None or self.options.tol == 0

    def run(self, runs: Runs) -> None:
        runs.plan.fill(self.plan)
        second_order = not isinstance(self.task.method, GD | SGD | Adam)
        if second_order and self.options.tol > 0 and self.objective.kink_scale(runs.x[0]):
            self._run_kinked(runs)
            return
        if self.automatic and not (self.is_limited or self.task.is_linear):
            head_start(self.objective, self.task, runs)
        self._attempt(self.plan, runs)
        for part in runs.parts(~self._is_final(runs)) if self.automatic else ():
            self._persist(part)

    def _advance(self, plan: Plan, runs: Runs, resumed: bool = False) -> None:
        """Run the solver on from where each run is. A limit that the user set is for all tries."""
        counts_all = resumed or self.options.max_iter is not None
        limits = np.maximum(plan.task.max_iter - counts_all * runs.iterations, 0)
        runs.plan.fill(plan)
        runs.stop[:], runs.point[:] = state.RUNNING, UNJUDGED
        runs.named[:], runs.escape[:] = False, np.nan
        if self.objective.error is None:
            self.objective.minimise(plan.task, runs, limits)

    def _attempt(self, plan: Plan, runs: Runs) -> None:
        """Run to a verdict. With "auto", go on from any lower point that the verdict found."""
        self._settle(plan, runs)
        for _ in range(_MOST_ESCAPES if self.automatic else 0):
            if not np.count_nonzero(escaping := np.isfinite(runs.escape[:, 0])):
                break
            for part in runs.parts(escaping):
                part.x[:] = part.escape
                self._settle(Plan(replace(self.task, method=plan.task.method), plan.reason), part)

    def _settle(self, plan: Plan, runs: Runs) -> None:
        self._advance(plan, runs)
        # A first-order test is met too soon where the parameters' scales differ, so go on.
        while self._judge(plan.task, runs) and (sloping := runs.point == SLOPING).any():
            early = sloping & (runs.stop == state.CONVERGED) & (runs.iterations > 0)
            for part in runs.parts(early):
                steps = part.iterations.copy()
                self._advance(plan, part, resumed=True)
                part.stop[(part.iterations == steps) & part.at_rest] = state.STALLED

    def _judge(self, task: Task, runs: Runs) -> bool:
        """Judge the runs that the solver has left in doubt, and return whether there were any."""
        objective = self.objective
        # Newton has seen the Hessian already; so, all but, has LM once it has moved.
        doubtful = runs.singular | (runs.stop == state.STALLED)
        if task.curvature in (state.GRADIENT, state.DIAGONAL):
            doubtful[:] = True
        elif isinstance(task.method, LM) and not task.is_linear:
            doubtful |= (runs.iterations < 2) | objective.is_cheap("normal")
        if objective.space.size > MOST_JUDGED or not doubtful.any():
            return False
        doubtful &= runs.at_rest & (runs.point == UNJUDGED)
        if not doubtful.any() or objective.kink_scale(runs.x[0]):
            return False
        for part in runs.parts(doubtful, objective.most_matrices):
            trusted = (part.stop == state.CONVERGED) & isinstance(task.method, Newton | LM)
            judge(objective, part, trusted)
        return True

    def _is_final(self, runs: Runs) -> np.ndarray:
        final, is_lm = runs.converged, isinstance(self.task.method, LM)
        if is_lm and not self.task.is_linear:
            # A singular end of a nonlinear least-squares fit is often a dead end, not its answer.
            final &= ~runs.singular | (runs.loss <= EXACT_FIT * runs.first_loss)
        if not final.all():
            ends = [state.BAD_START, state.STOPPED, state.RUNNING, state.NO_MEMORY]
            ends += [state.LIMIT] * self.is_limited + [state.UNBOUNDED] * (not is_lm)
            final |= np.isin(runs.stop, ends)
        return final

    def _persist(self, runs: Runs) -> None:
        """Try other plans, until one converges no higher than the rest."""
        first = runs[np.arange(len(runs))]
        for plan, goes_on in self._other_plans():
            pending = ~self._is_final(runs)
            for best in runs.parts(pending):
                other = first[pending] if goes_on else Runs.begin(best.problem, best.start)
                self._attempt(plan, other)
                margin = SAME_LOSS * abs(best.loss) * np.where(other.converged, 1, -1)
                better = other.loss <= best.loss + margin
                best[better] = other[better]
                best.stop[other.stop == state.RUNNING] = state.RUNNING

    def _other_plans(self) -> Iterator[tuple[Plan, bool]]:
        """Each comes with whether it goes on from the first try's end, or begins again."""
        task, failed = self.task, f"{self.plan.reason}; the first try stopped short, so "
        newton = replace(task, method=Newton(), radius=1.0)
        if isinstance(task.method, LBFGS):
            newton = replace(task, method=Newton(), max_iter=min(task.max_iter, _RESCUE_ITERATIONS))
        else:
            relative = replace(task, radius=0.1, relative=True)
            yield Plan(relative, failed + "steps were kept relative"), False
            yield (
                Plan(replace(task, radius=0.01), failed + "it began again with short steps"),
                False,
            )
        yield Plan(newton, failed + "Newton went on"), True

    def _run_kinked(self, runs: Runs) -> None:
        """No Hessian can judge a kink, so the solver's word on the smoothed loss must do."""
        task, reason = self.task, self.plan.reason
        if graphs := smoothed(self.objective.graphs):
            if self.automatic:
                task = replace(task, method=Newton()) if isinstance(task.method, LM) else task
                reason = "the loss has kinks, which were smoothed and then tightened"
            Tightening(
                self.objective, graphs, lambda task, part: self._advance(Plan(task, reason), part)
            ).run(task, runs)
        else:
            self._advance(self.plan, runs)
        runs.singular[:] = False
