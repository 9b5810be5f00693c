"""Run a solver once, and answer its calls."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symgd.progress import Progress
from symgd.runtime.evaluator import Evaluator, out_of_memory
from symgd.solvers import state
from symgd.solvers.interrupt import Interrupts
from symgd.solvers.methods import LBFGS
from symgd.solvers.primitives import view
from symgd.solvers.run import Run
from symgd.solvers.task import Task

_PAUSE_SECONDS = 0.05
_TICK = 1e-6  # seconds that an interval counts as at least, since a coarse clock may show none
_PAUSE_COST = 1e8  # instructions before the first pause, which then times the rest
_FIRST_PAUSE = 16  # and the most evaluations before it
_PAUSE_GROWTH = 8  # from one interval to the next, at most
_LEAST_CURVATURE = 1e-300  # whose inverse is safely finite


@dataclass
class Outcome:
    """Where a solver stopped, and why.

    `error` is what interrupted it, if anything did; `seen` what a watcher noted of each iterate.
    """

    x: np.ndarray
    loss: float
    status: int
    history: np.ndarray
    singular: bool = False
    certified: bool = False
    error: BaseException | None = None
    seen: list[Any] = field(default_factory=list)

    @property
    def iterations(self) -> int:
        """The number of steps."""
        return len(self.history) - 1

    def after(self, earlier: "Outcome") -> "Outcome":
        """This outcome as the continuation of another."""
        self.history = np.concatenate([earlier.history, self.history[1:]])
        self.seen = earlier.seen + self.seen[1:]
        return self


def inverse_curvatures(evaluator: Evaluator, x: np.ndarray) -> np.ndarray:
    """A diagonal guess at the inverse Hessian, which frees L-BFGS from the parameters' units."""
    out = np.nan_to_num(evaluator.run("diagonal", x), posinf=0, neginf=0)
    curvatures = abs(out[1 + len(x) :])
    if not curvatures.all():
        with np.errstate(all="ignore"):
            by_slope = np.nan_to_num(out[1 : 1 + len(x)] ** 2 / abs(out[0]), posinf=0)
        curvatures = np.where(curvatures > 0, curvatures, by_slope)
    usable = curvatures > _LEAST_CURVATURE
    return 1 / np.where(usable, curvatures, np.median(curvatures[usable]) if usable.any() else 1)


Watcher = Callable[[np.ndarray], bool]


class _Launch:
    """One run. Python is called for kernels that need threads, and now and then to stay alert."""

    def __init__(
        self, task: Task, x: np.ndarray, watch: Watcher | None, progress: Progress
    ) -> None:
        self.task, self.evaluator, self.watch, self.progress = task, task.evaluator, watch, progress
        self.sparse = _sparse_answers(task)
        self.x, self.history = x.copy(), list[np.ndarray]()
        self.buffer = np.empty(state.HISTORY_LENGTH)
        self.interrupts = Interrupts()
        self.run = Run(task, task.evaluator.rows)
        self.fields = fields = self.run.fields
        fields.x, fields.history = self.run.hold(self.x), self.run.hold(self.buffer)
        fields.watched, fields.pause_every = watch is not None, _FIRST_PAUSE
        if isinstance(task.method, LBFGS):
            self.run.settings.scales = self.run.hold(inverse_curvatures(task.evaluator, x))
        for mode in {task.curvature, task.last_curvature}:
            self._link_if_small(mode)
        self.run.prepare(self.run.foreseen_evaluations)
        self.paused = time.monotonic()

    def outcome(self) -> Outcome:
        fields = self.fields
        with self.interrupts.deferred():
            self.run.complete(self._answer, self.interrupts)
        self._flush()
        error = self.interrupts.error
        if fields.status == state.NO_MEMORY:
            raise out_of_memory()
        if error is not None and not isinstance(error, KeyboardInterrupt):
            raise error
        status = state.STOPPED if error else fields.status
        return Outcome(
            self.x,
            float(fields.base + fields.loss),
            status,
            np.concatenate(self.history),
            bool(fields.singular),
            bool(fields.certified),
            error,
        )

    def _link_if_small(self, mode: int) -> None:
        evaluator = self.evaluator
        is_plain = evaluator.is_local and not evaluator.takes_limits
        if is_plain and (plan := evaluator.plan(self.task.kernel(mode))).is_one_call:
            self.run.link(mode)
            factoring = len(self.x) ** 3 if mode in (state.HESSIAN, state.NORMAL) else 1
            affordable = int(_PAUSE_COST // (plan.cost + factoring))
            self.fields.pause_every = max(1, min(self.fields.pause_every, affordable))

    def _answer(self, request: int, x: int, v: int, out: int) -> None:
        """The solver stops unless this gets to its last line."""
        try:
            if request == state.FLUSH_HISTORY:  # even after Ctrl-C, as the solver clears the buffer
                self._flush()
            self.interrupts.may_raise = True
            self.interrupts.check()
            go_on = request != state.WATCH or not self.watch or self.watch(_view(x, len(self.x)))
            if request == state.PAUSE:
                self._pause()
            elif request < len(state.MODES):
                self._evaluate(request, x, v, out)
            elif request in self.sparse:
                with np.errstate(all="ignore"):
                    self.sparse[request](*(_view(at or x, len(self.x)) for at in (x, v, out)))
            self.interrupts.may_raise = False
        except BaseException as error:
            self.interrupts.keep(error)
        else:
            self.fields.go_on = bool(go_on)

    def _evaluate(self, mode: int, x: int, v: int, out: int) -> None:
        size = len(self.x)
        direction = _view(v, size * size if mode == state.WHITENED else size) if v else None
        result = self.evaluator.run(self.task.kernel(mode), _view(x, size), direction)
        _view(out, len(result))[:] = result
        self._link_if_small(mode)
        self._show()

    def _pause(self) -> None:
        now, every = time.monotonic(), self.fields.pause_every
        fitting = every * _PAUSE_SECONDS / max(now - self.paused, _TICK)
        self.fields.pause_every = max(1, min(int(fitting), _PAUSE_GROWTH * every))
        self.paused = now
        self._show()

    def _show(self) -> None:
        self.progress.show(self.fields.iterations, float(self.fields.base + self.fields.loss))

    def _flush(self) -> None:
        self.history.append(self.buffer[: self.fields.recorded].copy())
        self.fields.recorded = 0


def _sparse_answers(task: Task) -> dict[int, Callable[..., None]]:
    if not task.is_sparse or task.curvature not in (state.HESSIAN, state.NORMAL):
        return {}
    from symgd.solvers.sparse.model import Answers

    return Answers(task.evaluator, state.MODES[task.curvature]).by_request


def _view(address: int, length: int) -> Any:
    return view(address, (length,))


def launch(task: Task, x: np.ndarray, watch: Watcher | None, progress: Progress) -> Outcome:
    """Run a solver from x. `watch` sees each iterate, and stops the run by returning False."""
    outcome = _Launch(task, x, watch, progress).outcome()
    is_doubtful = watch is None and (outcome.status == state.STALLED or outcome.singular)
    is_stuck = outcome.error is None and (outcome.status == state.BAD_START or is_doubtful)
    if is_stuck and task.evaluator.adapt(task.kernel(task.curvature), x):
        return _Launch(task, x, watch, progress).outcome()
    return outcome
