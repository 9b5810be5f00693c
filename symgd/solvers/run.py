"""A task as the records that a solver reads, and the running of it."""

import ctypes
import math
import threading
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from symgd.compiler.pipeline import graphs_of
from symgd.compiler.read.formula import Statement
from symgd.errors import SymgdError, listing
from symgd.runtime.data.groups import refuse_dependence
from symgd.runtime.data.reading import read_dataset
from symgd.runtime.evaluator import Evaluator
from symgd.solvers import descent, factors, lbfgs, state, trust_region
from symgd.solvers.forms import solver_for
from symgd.solvers.interrupt import Interrupts
from symgd.solvers.methods import GD, LBFGS, LM, SGD, Adam, Newton
from symgd.solvers.primitives import address, structure
from symgd.solvers.task import Task

CALLBACK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)


class _Effort(NamedTuple):
    """A solver's usual count of iterations, and its seconds of plain Python for each evaluation."""

    iterations: int
    fixed: float
    per_parameter: float


_EFFORTS = {
    descent: _Effort(50, 40e-6, 10e-9),
    lbfgs: _Effort(10, 250e-6, 80e-9),
    trust_region: _Effort(5, 300e-6, 40e-9),
}
_PER_FACTOR_ROW, _PER_SHUFFLED_ROW = 30e-6, 1e-6  # likewise in seconds


class Run:
    """A solver with its records for a task, and all the memory that they point to.

    Attributes
    ----------
    fields, settings : the `state.RUN` record, and the solver's own.
    cost : the solver's seconds for each evaluation, as plain Python.
    """

    def __init__(self, task: Task, rows: int) -> None:
        evaluator, size, module = task.evaluator, len(task.l1), _module_of(task)
        self.task, self.solver = task, solver_for(module, evaluator.dataset.backend == "numba")
        self.kernels, self._held = np.zeros((2, len(state.MODES)), np.int64), list[Any]()
        self.cost = _EFFORTS[module].fixed + _EFFORTS[module].per_parameter * size
        self._evaluations = 1  # for each iteration
        bounded = (
            task.lower.max(initial=-np.inf) > -np.inf or task.upper.min(initial=np.inf) < np.inf
        )
        self.settings = structure(module.SETTINGS)()
        self.fields = structure(state.RUN)(
            kernels=address(self.kernels),
            frame=evaluator.frame.address if evaluator.is_local else 0,
            penalty_frame=0 if evaluator.penalty is None else evaluator.penalty.frame.address,
            stop=rows,
            scale=evaluator.scale,
            size=size,
            lower=address(task.lower),
            upper=address(task.upper),
            l1=address(task.l1),
            constrained=bool(bounded or task.l1.any()),
            settings=ctypes.addressof(self.settings),
            max_iter=int(task.max_iter),
            tol=task.tol,
            by_slopes=task.slope_scale is not None,
            slope_scale=task.slope_scale or 0.0,
        )
        extra = self._configure(size, rows)
        work = self.hold(np.zeros(state.WORK_VECTORS * (size + 1) + extra + state.LINE))
        self.fields.work = work + -work % (8 * state.LINE)

    def hold(self, array: np.ndarray | None) -> int:
        """The address of an array, which is kept alive; or 0."""
        self._held.append(array)
        return 0 if array is None else int(address(array))

    def link(self, mode: int) -> None:
        """Let the solver call a mode's kernels itself."""
        for row, part in enumerate((self.task.evaluator, self.task.evaluator.penalty)):
            if part is not None:
                self.kernels[row, mode] = part.program.kernel(self.task.kernel(mode)).address

    @property
    def foreseen_evaluations(self) -> int:
        """About how many evaluations one problem takes."""
        usual = _EFFORTS[self.solver.module].iterations if self.task.tol else state.NEVER
        return 1 + min(self.task.max_iter, usual) * self._evaluations

    def prepare(self, evaluations: float) -> None:
        """Compile the solver, if that is worth while before so many evaluations."""
        if self.solver.is_due(evaluations * self.cost):
            self.solver.compile()

    def complete(self, answer: Any, interrupts: Interrupts, specialised: Any = None) -> None:
        """Run to the end. `answer(request, x, v, out)` is the solver's way into Python."""
        callback = CALLBACK(answer)
        self.fields.callback = ctypes.cast(callback, ctypes.c_void_p).value
        while not self.solver.advance(self.fields, self.cost, specialised):
            try:
                interrupts.may_raise = threading.current_thread() is threading.main_thread()
                interrupts.check()
                self.prepare(0)
                interrupts.may_raise = False
            except BaseException as error:
                interrupts.keep(error)
                self.fields.pause_every = 1  # at which the run stops, as for any other error

    def _configure(self, size: int, rows: int) -> int:
        """Write the method's settings, and return the working memory it needs besides vectors."""
        task, method, own = self.task, self.task.method, self.settings
        if isinstance(method, LBFGS):
            own.memory, own.scales = int(method.memory), self.hold(np.ones(size))
            return 2 * int(method.memory) * (size + 1)
        if not isinstance(method, Newton | LM):
            return self._configure_descent(method, rows)
        own.mode, own.first_radius, own.relative = task.curvature, task.radius, task.relative
        own.last_mode, own.sparse = task.last_curvature, task.is_sparse
        if own.mode == state.DIAGONAL or own.sparse:
            return 0
        own.lapack = factors.lapack_cholesky() if size >= factors.LEAST_FOR_LAPACK else 0
        self.cost += _PER_FACTOR_ROW * size
        return state.WORK_SQUARES * size * size

    def _configure_descent(self, method: GD | SGD | Adam, rows: int) -> int:
        own, rate = self.settings, method.lr
        if isinstance(rate, str) or hasattr(rate, "args"):
            self._held.append(schedule := _schedule(rate, self.task.evaluator.dataset.backend))
            own.schedule = schedule.plan("value").kernel.address
            own.schedule_frame = schedule.frame.address
        else:
            own.rate = math.nan if rate is None else rate
        if isinstance(method, Adam):
            own.adaptive, own.epsilon = True, method.epsilon
            own.momentum, own.decay = method.beta1, method.beta2
        else:
            own.momentum, own.nesterov = method.momentum, bool(method.nesterov)
        if isinstance(method, GD) or method.batch_size is None or method.batch_size >= rows:
            return 0
        if not self.task.evaluator.is_local:
            raise SymgdError(
                f"{type(method).__name__} takes shuffled batches of rows, which data "
                f"{self.task.evaluator.place} cannot give. Use another method, or batch_size=None."
            )
        refuse_dependence(
            self.task.evaluator.graphs.roots,
            f"{type(method).__name__} takes shuffled batches of rows",
            "Use another method, or batch_size=None.",
        )
        own.batch, own.seed = int(method.batch_size), int(self.task.seed)
        self._evaluations = -(-rows // own.batch)
        self.cost += _PER_SHUFFLED_ROW * own.batch
        self.link(state.GRADIENT)
        if isinstance(method, SGD):
            self._configure_lazy_steps()
        return rows

    def _configure_lazy_steps(self) -> None:
        from symgd.solvers.lazy_plan import lazy_settings

        task = self.task
        if record := lazy_settings(task.evaluator, self.settings, bool(task.l1.any()), self.hold):
            self._held.append(record)
            self.settings.lazy = ctypes.addressof(record)


def _module_of(task: Task) -> ModuleType:
    if isinstance(task.method, Newton | LM):
        return trust_region
    return lbfgs if isinstance(task.method, LBFGS) else descent


def _schedule(formula: Any, backend: str) -> Evaluator:
    """A learning rate as a compiled function of t."""
    statement = Statement(formula, "t", scalar=True, backend=backend)
    if others := statement.lower().data:
        raise SymgdError(f"The learning rate may hold only t and numbers, not {listing(others)}.")
    dataset = read_dataset(statement, None)
    schedule = Evaluator(graphs_of(dataset.formula), dataset, {})
    first = schedule.run("value", np.zeros(1))[0]
    if not 0 <= first < math.inf:
        raise SymgdError(f"The learning rate {formula} is {first} at the first step, where t = 0.")
    return schedule
