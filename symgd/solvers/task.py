"""What a solver is to do, and the record in which it reads that."""

import ctypes
import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgd.compiler.graphs import graphs_of
from symgd.compiler.read.formula import Statement
from symgd.errors import SymgdError, listing
from symgd.progress import announce_if_slow
from symgd.runtime.data.reading import read_dataset
from symgd.runtime.evaluator import Evaluator, evaluator_for
from symgd.runtime.frame import address_of
from symgd.runtime.runner import Runner
from symgd.solvers import routines, state
from symgd.solvers.methods import GD, LBFGS, LM, SGD, Adam, Method, Newton

MOST_DENSE = 500  # parameters for which a Hessian is formed and factored
CALLBACK = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
_ROUTINES = {
    **dict.fromkeys((GD, SGD, Adam), ("descent", "descend")),
    **dict.fromkeys((Newton, LM), ("trust_region", "trust_region")),
    LBFGS: ("lbfgs", "lbfgs"),
}


@functools.cache
def solver_address(module: str, name: str) -> int:
    """A solver's machine code, compiled if this installation has not yet."""
    with announce_if_slow("compiling the solver, once for this installation"):
        return routines.address(f"symgd.solvers.{module}", name)


@dataclass(frozen=True)
class Task:
    """What a solver is to do, apart from where it starts.

    Attributes
    ----------
    l1 : each entry's weight in an L1 term that the evaluator leaves out.
    radius, relative : a trust region's first size against the start's, and its kind of scaling.
    """

    evaluator: Evaluator
    method: Method
    lower: np.ndarray
    upper: np.ndarray
    l1: np.ndarray
    max_iter: int
    tol: float
    seed: int = 0
    radius: float = 1.0
    relative: bool = False

    @property
    def is_linear(self) -> bool:
        """Whether the residuals are linear, so that the first step needs no limit."""
        return self.radius == np.inf

    @property
    def solver(self) -> int:
        """The address of the method's solver."""
        return solver_address(*_ROUTINES[type(self.method)])

    @property
    def curvature(self) -> int:
        """The mode that each step evaluates."""
        if not isinstance(self.method, Newton | LM):
            return state.GRADIENT
        if isinstance(self.method, LM):
            return state.NORMAL
        free = self.method.matrix_free
        return (
            state.DIAGONAL
            if free or (free is None and len(self.l1) > MOST_DENSE)
            else state.HESSIAN
        )


class Record:
    """A solver's record for a task, with all the memory that it points to."""

    def __init__(self, task: Task, rows: int) -> None:
        self.task, self.array = task, np.zeros(1, state.RUN)
        self.fields, self.address = self.array[0], address_of(self.array)
        self.kernels = np.zeros((2, len(state.MODES)), np.int64)
        self._held: dict[str, Any] = {}
        evaluator, size = task.evaluator, len(task.l1)
        bounded = (
            task.lower.max(initial=-np.inf) > -np.inf or task.upper.min(initial=np.inf) < np.inf
        )
        self.set(size=size, stop=rows, scale=evaluator.scale, tol=task.tol, seed=task.seed)
        self.set(max_iter=task.max_iter, constrained=bounded or task.l1.any(), pause_every=2**62)
        self.point_at(kernels=self.kernels, lower=task.lower, upper=task.upper, l1=task.l1)
        if isinstance(evaluator.main, Runner):
            self.set(frame=evaluator.main.frame.address)
        if evaluator.penalty is not None:
            self.set(penalty_frame=evaluator.penalty.frame.address)
        extra = self._configure(task.method, size, rows)
        self.point_at(work=np.empty(state.WORK_VECTORS * (size + 1) + extra))

    def set(self, **values: Any) -> None:
        """Write fields."""
        for name, value in values.items():
            self.fields[name] = value

    def point_at(self, **arrays: np.ndarray) -> None:
        """Write the addresses of arrays, and keep those alive."""
        self._held.update(arrays)
        self.set(**{name: address_of(array) for name, array in arrays.items()})

    def call_back(self, callback: Any) -> None:
        """Give the solver a way into Python."""
        self._held["callback"] = callback
        self.set(callback=ctypes.cast(callback, ctypes.c_void_p).value)

    def link(self, mode: int) -> None:
        """Let the solver call a mode's kernels itself."""
        for row, part in enumerate((self.task.evaluator.main, self.task.evaluator.penalty)):
            if part is not None:
                self.kernels[row, mode] = part.program.kernel(state.MODES[mode]).address

    def _configure(self, method: Method, size: int, rows: int) -> int:
        """Write a method's settings, and return the working memory it needs besides vectors."""
        if isinstance(method, LBFGS):
            self.set(memory=method.memory)
            return 2 * int(method.memory) * (size + 1)
        if isinstance(method, Newton | LM):
            task = self.task
            self.set(curvature=task.curvature, radius=task.radius, relative=task.relative)
            return 0 if task.curvature == state.DIAGONAL else state.WORK_SQUARES * size * size
        self._set_rate(method.lr)
        if isinstance(method, Adam):
            self.set(
                adaptive=True, momentum=method.beta1, decay=method.beta2, epsilon=method.epsilon
            )
        else:
            self.set(momentum=method.momentum, nesterov=method.nesterov)
        if isinstance(method, GD) or method.batch_size is None or method.batch_size >= rows:
            return 0
        main = self.task.evaluator.main
        if not isinstance(main, Runner):
            raise SymgdError(
                f"{type(method).__name__} takes shuffled batches of rows, which Dask data cannot "
                "give. Use another method, or batch_size=None."
            )
        self.set(batch=method.batch_size)
        self.link(state.GRADIENT)
        return rows

    def _set_rate(self, rate: Any) -> None:
        if rate is None or not (isinstance(rate, str) or hasattr(rate, "args")):
            self.set(rate=math.nan if rate is None else rate)
            return
        runner = self._held["schedule"] = _schedule(rate)
        self.set(schedule=runner.plan("value").kernel.address, schedule_frame=runner.frame.address)


def _schedule(formula: Any) -> Runner:
    """A learning rate as a compiled function of t."""
    statement = Statement(formula, "t", scalar=True)
    if others := statement.lower().data:
        raise SymgdError(f"The learning rate may hold only t and numbers, not {listing(others)}.")
    dataset = read_dataset(statement, None)
    runner = evaluator_for(graphs_of(dataset.formula), dataset, {}, None).main
    assert isinstance(runner, Runner)
    first = runner.run("value", np.zeros(1))[0]
    if not 0 <= first < math.inf:
        raise SymgdError(f"The learning rate {formula} is {first} at the first step, where t = 0.")
    return runner
