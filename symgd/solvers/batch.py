"""Run a solver, or a kernel, on many problems, across threads."""

import ctypes
import queue
from dataclasses import dataclass

import numpy as np

from symgd.errors import SymgdError
from symgd.progress import Progress
from symgd.runtime.threads import run_tasks, thread_count
from symgd.solvers import state
from symgd.solvers.interrupt import Interrupts
from symgd.solvers.primitives import address, structure
from symgd.solvers.run import Run
from symgd.solvers.task import Task

_TASK_COST = 3e6  # instructions for one evaluation of all the problems that a thread takes at once
_CALL_COST = 1000  # and those of an evaluation besides its kernel
_PAUSE_COST, _LONGEST_PAUSE = 1e8, 2000  # instructions, and evaluations, between looks at Ctrl-C
_EVALUATION_SHARE = 0.1  # the plain Python of an evaluation alone, against one in a solver
_FURTHER_MODES = {
    state.GRADIENT: (state.VALUE,),
    state.HESSIAN: (state.HVP,),
    state.NORMAL: (state.WHITENED,),
    state.DIAGONAL: (state.HVP,),
}


@dataclass(frozen=True)
class Problems:
    """How the rows divide: into a stack of problems, or into ranges of `order`.

    Attributes
    ----------
    weights, counted : for each problem, the sum of its weights and the rows whose weight is not 0.
    complete : whether it has no missing value.
    """

    groups: np.ndarray
    weights: np.ndarray
    counted: np.ndarray
    complete: np.ndarray
    offsets: np.ndarray | None = None
    order: np.ndarray | None = None

    def rows(self, number: int) -> np.ndarray:
        """The rows of one group."""
        assert self.offsets is not None
        start, stop = self.offsets[number : number + 2]
        return np.arange(start, stop) if self.order is None else self.order[start:stop]


class Batch:
    """One task, for all problems. `error` is what interrupted it, if anything did."""

    def __init__(
        self, task: Task, problems: Problems, scales: np.ndarray, threads: int | None
    ) -> None:
        if not task.evaluator.is_local:
            raise SymgdError(
                "Clusters, the bootstrap and other work on many parts of the data at once need it "
                f"in this process, not {task.evaluator.place}. Use backend='auto' and NumPy arrays."
            )
        self.task, self.problems, self.scales = task, problems, scales
        self.threads, self.interrupts = thread_count(threads), Interrupts()

    def solve(
        self, x: np.ndarray, numbers: np.ndarray, progress: Progress, **arrays: np.ndarray
    ) -> np.ndarray:
        """Move each point to the minimum of its problem. Returns how each run ended.

        `arrays` may be the `limits` and the `boxes` of `state.MANY`.
        """
        results, mode = np.zeros((len(x), len(state.RESULT_FIELDS))), self.task.curvature
        modes = (mode, self.task.last_curvature, *_FURTHER_MODES.get(mode, ()))
        self._run(state.SOLVE, modes, progress, x, numbers, results, **arrays)
        return results.view([(name, float) for name in state.RESULT_FIELDS])[:, 0]

    def evaluate(
        self, mode: int, x: np.ndarray, numbers: np.ndarray, v: np.ndarray | None = None
    ) -> np.ndarray:
        """A mode's result at each point, for its problem."""
        results = np.empty((len(x), self.task.evaluator.plan(state.MODES[mode]).length))
        x, v = np.ascontiguousarray(x), v if v is None else np.ascontiguousarray(v)
        self._run(mode, (mode,), Progress(False, None, ""), x, numbers, results, directions=v)
        self.interrupts.check()
        return results

    def _run(
        self,
        request: int,
        modes: tuple[int, ...],
        progress: Progress,
        x: np.ndarray,
        numbers: np.ndarray,
        results: np.ndarray,
        **arrays: np.ndarray | None,
    ) -> None:
        offsets = self.problems.offsets
        cost = self.task.evaluator.plan(state.MODES[modes[0]]).cost
        longest = (
            cost if offsets is None else cost * np.diff(offsets).max() / self.task.evaluator.rows
        )
        spans = self._spans(len(x), cost if offsets is None else cost / len(self.scales))
        runs: queue.SimpleQueue[Run] = queue.SimpleQueue()
        for _ in range(min(self.threads, len(spans))):
            runs.put(run := self._prepared(modes, longest))
            run.fields.constrained |= "boxes" in arrays
            each = run.foreseen_evaluations if request == state.SOLVE else _EVALUATION_SHARE
            run.prepare(each * len(x))
        code = None
        if request == state.SOLVE and spans:
            code = run.solver.specialised(run.fields, run.settings, each * len(x))
        arrays |= {"offsets": offsets, "scales": self.scales, "points": x, "results": results}
        arrays["numbers"] = np.ascontiguousarray(numbers, np.int64)
        places = {name: address(array) for name, array in arrays.items() if array is not None}

        def task(number: int) -> None:
            run, (first, last) = runs.get(), spans[number]
            many = structure(state.MANY)(first, last, request, results.shape[1], **places)
            run.fields.many = ctypes.addressof(many)

            def pause(*_: int) -> None:
                run.fields.go_on = self.interrupts.error is None
                if not run.fields.go_on:
                    run.fields.pause_every = 1  # so that the later problems stop at their starts

            if self.interrupts.error is None:
                run.complete(pause, self.interrupts, code)
                progress.show(last)
            runs.put(run)

        with self.interrupts.deferred():
            run_tasks(task, len(spans), self.threads)

    def _spans(self, count: int, cost: float) -> list[tuple[int, int]]:
        step = max(1, min(int(_TASK_COST / (cost + _CALL_COST)), count // (4 * self.threads)))
        return [(first, min(first + step, count)) for first in range(0, count, step)]

    def _prepared(self, modes: tuple[int, ...], cost: float) -> Run:
        run = Run(self.task, self.task.evaluator.rows)
        for mode in modes:
            run.link(mode)
        run.fields.order = run.hold(self.problems.order)
        run.fields.pause_every = max(1, min(int(_PAUSE_COST / (cost + _CALL_COST)), _LONGEST_PAUSE))
        return run
