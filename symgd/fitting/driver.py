"""Choose a solver, run it, judge where it stopped, and try again where need be.

Every step is taken for a stack of runs, so each of many problems is treated as it would be alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from symgd.errors import SymgdError
from symgd.fitting.dependence import is_linear
from symgd.fitting.head_start import head_start
from symgd.fitting.kinks import norms
from symgd.fitting.objective import Objective
from symgd.fitting.runs import (
    DEGENERATE,
    MINIMUM,
    PLATEAU,
    RUNAWAY,
    SAME_LOSS,
    SLOPING,
    UNJUDGED,
    Runs,
)
from symgd.fitting.smoothing import SMOOTHING, smoothed
from symgd.fitting.sparsity import AT_ONCE, IF_SLOW
from symgd.fitting.spreads import move_spreads
from symgd.fitting.status import statuses
from symgd.fitting.tightening import Tightening
from symgd.fitting.verdict import judge
from symgd.solvers import state
from symgd.solvers.methods import GD, LBFGS, LM, SGD, Adam, Method, Newton
from symgd.solvers.task import MOST_DENSE, MOST_FACTORED, Task

_DEFAULT_ITERATIONS = {GD: 10_000, SGD: 200, Adam: 200, LBFGS: 10_000, Newton: 1_000, LM: 2_000}
_RESCUE_ITERATIONS = 200  # of Newton after L-BFGS; each takes many Hessian products
_SLOW_ITERATIONS, _SLOW_FACTORED = 300, 200  # steps that are slow: of L-BFGS, and by sparse factors
_EXACT_FIT = 1e-20  # of the first loss: the residuals have lost ten digits, and are rounding
_LEAST_WIDTH = 1e-10  # a norm under this says nothing of its scale: the search has sat on its kink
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
        _Driver(objective, first_plan(objective)).run(runs)
    except KeyboardInterrupt as error:  # between the solver's runs
        objective.interruptions.append(error)
        runs.stop[:] = state.RUNNING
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
    if objective.problem.formula.effects and getattr(method, "batch_size", None):
        raise SymgdError(
            f"{type(method).__name__} takes batches of rows, which would cut the groups of the "
            "random effects. Use another method, or batch_size=None."
        )
    plan = Plan(_task(objective, method), reason)
    if space.size <= MOST_DENSE:
        return plan
    if options.method is None:
        return _sparse_plan(objective, AT_ONCE, "the Hessian is sparse enough to factor") or plan
    return Plan(_factored_as_asked(objective, plan.task), reason)


def _task(objective: Objective, method: Method) -> Task:
    options, space = objective.options, objective.space
    limit = _DEFAULT_ITERATIONS[type(method)] if options.max_iter is None else options.max_iter
    box = space.lower, space.upper, objective.l1
    radius = np.inf if is_linear(objective.graphs) else 1.0
    return Task(objective.evaluator, method, *box, limit, options.tol, options.seed, radius)


def _is_sparse(objective: Objective, method: Method, gradients: float) -> bool:
    """Whether a method's sparse factors cost no more. Rounded kinks add to the pattern."""
    if objective.is_shared:
        return False
    if objective.has_switches and (graphs := smoothed(objective.graphs)):
        rounded = objective.with_graphs(graphs, {SMOOTHING: 1.0})
        if not rounded.is_sparse_within("hessian", gradients):
            return False
    return objective.is_sparse_within("normal" if isinstance(method, LM) else "hessian", gradients)


def _sparse_plan(objective: Objective, gradients: float, reason: str) -> Plan | None:
    method = LM() if objective.graphs.residuals else Newton()
    if not _is_sparse(objective, method, gradients):
        return None
    return Plan(replace(_task(objective, method), is_sparse=True), reason)


def _factored_as_asked(objective: Objective, task: Task) -> Task:
    """A large task, with a sparse matrix if its method can use one and that is better."""
    method, size = task.method, objective.space.size
    if not isinstance(method, Newton | LM) or getattr(method, "matrix_free", None):
        return task
    must_factor = task.curvature != state.DIAGONAL
    if _is_sparse(objective, method, np.inf if must_factor else IF_SLOW):
        return replace(task, is_sparse=True)
    if must_factor and size > MOST_FACTORED:
        raise SymgdError(
            f"{type(method).__name__} would factor a matrix that is not sparse enough, which is "
            f"limited to {MOST_FACTORED:,} parameters, not {size:,}. Use method='auto' or "
            "'lbfgs', or sg.Newton(matrix_free=True)."
        )
    return task


class _Driver:
    def __init__(self, objective: Objective, plan: Plan) -> None:
        self.objective, self.options, self.plan = objective, objective.options, plan
        self.task, self.automatic = plan.task, self.options.method is None
        self.is_limited = self.options.max_iter is not None or self.options.tol == 0

    def run(self, runs: Runs) -> None:
        runs.plan.fill(self.plan)
        objective, is_descent = self.objective, isinstance(self.task.method, GD | SGD | Adam)
        may_round = not is_descent and self.options.tol > 0
        if may_round and (width := objective.kink_scale(runs.x[0])) and smoothed(objective.graphs):
            self._run_kinked(runs, width)
            return
        if self.automatic and not (self.is_limited or self.task.is_linear):
            head_start(objective, self.task, runs)
        is_large = self.task.is_sparse or isinstance(self.task.method, LBFGS)
        if self.automatic and is_large and not self.is_limited:
            self._attempt_in_turns(runs)
        else:
            self._attempt(self.plan, runs)
        if (runs.point == MINIMUM).all():
            return
        if may_round and norms(objective.graphs):
            for part in runs.parts(~runs.converged & ~self._is_ended(runs)):
                self._try_on_kink(part)
        if self.task.curvature != state.GRADIENT or self.automatic:
            for part in runs.parts(~runs.converged & runs.is_unmoved & ~self._is_ended(runs)):
                self._try_by_slopes(part)
        for part in runs.parts(~self._is_final(runs)) if self.automatic else ():
            self._persist(part)

    def _advance(self, plan: Plan, runs: Runs, resumed: bool = False) -> None:
        """Run the solver on from where each run is. A limit that the user set is for all tries."""
        counts_all = resumed or self.options.max_iter is not None
        limits = np.maximum(plan.task.max_iter - counts_all * runs.iterations, 0)
        runs.plan.fill(plan)
        runs.forget_verdict()
        if not self.objective.interruptions:
            self.objective.minimise(plan.task, runs, limits)

    def _attempt(self, plan: Plan, runs: Runs) -> None:
        """Run to a verdict. With "auto", go on from any lower point that the verdict found."""
        self._settle(plan, runs)
        for _ in range(_MOST_ESCAPES if self.automatic else 0):
            if not np.count_nonzero(escaping := np.isfinite(runs.escape_gain)):
                break
            for part in runs.parts(escaping):
                part.x[:] = part.escape
                task = replace(plan.task, radius=self.task.radius, relative=False)
                self._settle(Plan(task, plan.reason), part)

    def _attempt_in_turns(self, runs: Runs) -> None:
        """L-BFGS and a sparse factor each take over where the other proves slow."""
        plan, objective = self.plan, self.objective
        steps = _SLOW_FACTORED if self.task.is_sparse else _SLOW_ITERATIONS
        self._attempt(_limited(plan, steps), runs)
        if not self.task.is_sparse:
            for part in runs.parts(runs.stop == state.LIMIT):
                reason = "L-BFGS was slow, and the Hessian is sparse enough to factor"
                if factored := _sparse_plan(objective, IF_SLOW, reason):
                    self._attempt(_limited(factored, _SLOW_FACTORED), part)
        for part in runs.parts(runs.stop == state.LIMIT):
            was_factored = part.plan[0].task.is_sparse
            reason = "steps from a sparse factor were slow" if was_factored else plan.reason
            self._attempt(Plan(_task(objective, LBFGS()), reason), part)

    def _settle(self, plan: Plan, runs: Runs) -> None:
        self._advance(plan, runs)
        for _ in range(_MOST_ESCAPES if self.objective.problem.formula.effects else 0):
            if not (moved := move_spreads(self.objective, runs)).any():
                break
            for part in runs.parts(moved):
                self._advance(plan, part, resumed=True)
        # A first-order test is met too soon where the parameters' scales differ, so go on.
        while self._judge(plan.task, runs) and plan.task.curvature == state.GRADIENT:
            if not (early := runs.point == SLOPING).any():
                break
            early &= (runs.stop == state.CONVERGED) & (runs.iterations > 0)
            for part in runs.parts(early & np.isnan(runs.escape_gain)):
                steps = part.iterations.copy()
                self._advance(plan, part, resumed=True)
                part.stop[(part.iterations == steps) & part.at_rest] = state.STALLED

    def _judge(self, task: Task, runs: Runs) -> bool:
        """Judge the runs that the solver has not certified, and return whether there were any."""
        objective, doubtful = self.objective, runs.point == UNJUDGED
        if not doubtful.any() or not (doubtful := doubtful & runs.at_rest).any():
            return False
        if isinstance(task.method, GD | SGD | Adam) and objective.kink_scale(runs.x[0]):
            doubtful &= runs.stop == state.CONVERGED  # elsewhere no Hessian describes the loss
        for part in runs.parts(doubtful, objective.most_matrices):
            judge(objective, part, isinstance(task.method, Newton | LM))
        return bool(doubtful.any())

    def _is_ended(self, runs: Runs) -> np.ndarray:
        """Whether something other than the loss has put an end to a run."""
        ends = [state.BAD_START, state.STOPPED, state.RUNNING, state.NO_MEMORY]
        return np.isin(runs.stop, ends + [state.LIMIT] * self.is_limited)

    def _is_final(self, runs: Runs) -> np.ndarray:
        final, is_lm = runs.converged, isinstance(self.task.method, LM)
        if is_lm and not (self.task.is_linear or self.task.is_sparse):
            # A flat end of a small nonlinear least-squares fit is often a dead end, not its answer.
            final &= (runs.point == MINIMUM) | (runs.loss <= _EXACT_FIT * runs.first_loss)
        return np.asarray(
            final | self._is_ended(runs) | ((runs.stop == state.UNBOUNDED) & (not is_lm))
        )

    def _persist(self, runs: Runs) -> None:
        """Try other plans, until one converges no higher than the rest."""
        first = runs[np.arange(len(runs))]
        for plan, goes_on in self._other_plans():
            pending = ~self._is_final(runs)
            for best in runs.parts(pending):
                other = first[pending] if goes_on else Runs.begin(best.problem, best.start)
                self._attempt(plan, other)
                _keep_better(best, other)

    def _other_plans(self) -> Iterator[tuple[Plan, bool]]:
        """Each comes with whether it goes on from the first try's end, or begins again."""
        task, failed = self.task, f"{self.plan.reason}; the first try stopped short, so "
        newton = replace(task, method=Newton(), radius=1.0)
        if isinstance(task.method, LBFGS) or task.is_sparse:
            newton = replace(task, method=Newton(), max_iter=min(task.max_iter, _RESCUE_ITERATIONS))
            newton = _factored_as_asked(self.objective, newton)
        else:
            relative = replace(task, radius=0.1, relative=True)
            yield Plan(relative, failed + "steps were kept relative"), False
            yield (
                Plan(replace(task, radius=0.01), failed + "it began again with short steps"),
                False,
            )
        yield Plan(newton, failed + "Newton went on"), True

    def _try_by_slopes(self, runs: Runs) -> None:
        """A huge term can hide the changes of the loss, though not its slope."""
        method = Newton() if self.task.curvature == state.GRADIENT else self.task.method
        task = replace(self.task, method=method, slope_scale=0.0)
        reason = f"{self.plan.reason}; rounding hid the changes of the loss, so slopes led the way"
        for part in runs.parts(runs.point != RUNAWAY):
            other = Runs.begin(part.problem, part.start)
            self._advance(Plan(task, reason), other)
            part[other.converged] = other[other.converged]

    def _try_on_kink(self, runs: Runs) -> None:
        """A search that fails beside a Euclidean norm has most often met its kink."""
        objective, other = self.objective, Runs.begin(runs.problem, runs.start)
        width = max(objective.kink_distance(x[0], runs.problem[0]) for x in (runs.start, runs.x))
        self._run_kinked(other, width if width > _LEAST_WIDTH else 1.0)
        if (_keep_better(runs, other) & other.converged).any():
            objective.note_kink(width or 1.0)

    def _run_kinked(self, runs: Runs, width: float) -> None:
        task, reason, graphs = self.task, self.plan.reason, smoothed(self.objective.graphs)
        assert graphs is not None
        if self.automatic:
            task = replace(task, method=Newton()) if isinstance(task.method, LM) else task
            reason = "the loss has kinks, which were smoothed and then tightened"

        def search(rounded: Objective, task: Task, part: Runs, judged: bool) -> None:
            driver = _Driver(rounded, Plan(task, reason))
            (driver._settle if judged else driver._advance)(driver.plan, part)

        Tightening(self.objective, graphs, search).run(task, runs, width)


def _limited(plan: Plan, steps: int) -> Plan:
    return Plan(replace(plan.task, max_iter=steps), plan.reason)


def _keep_better(best: Runs, other: Runs) -> np.ndarray:
    """Take the other runs where they are lower, or converged and as low; and return where."""
    # Further along a valley that was seen to slope, it only seems level.
    same_valley = np.isin(best.point, (RUNAWAY, PLATEAU)) & (other.point == DEGENERATE)
    margin = SAME_LOSS * abs(best.loss) * np.where(other.converged & ~same_valley, 1, -1)
    better = other.loss <= best.loss + margin
    best[better] = other[better]
    best.stop[other.stop == state.RUNNING] = state.RUNNING
    return np.asarray(better)
