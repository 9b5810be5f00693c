"""Run a solver, or a kernel, on many problems: in compiled code, across threads."""

import ctypes
import queue
from dataclasses import dataclass

import numpy as np

from symgd.progress import Progress
from symgd.runtime.frame import address_of
from symgd.runtime.runner import Runner
from symgd.runtime.threads import run_tasks, thread_count
from symgd.solvers import state
from symgd.solvers.interrupt import Interrupts
from symgd.solvers.task import CALLBACK, Record, Task, solver_address

_EACH_PROBLEM = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 4)
_TASK_COST = 3e6  # instructions for one evaluation of all the problems that a thread takes at once
_FURTHER_MODES = {
    state.GRADIENT: (state.VALUE,),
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
        assert isinstance(task.evaluator.main, Runner)
        self.task, self.problems, self.scales, self.main = (
            task,
            problems,
            scales,
            task.evaluator.main,
        )
        self.threads, self.interrupts = thread_count(threads), Interrupts()

    def solve(
        self, x: np.ndarray, progress: Progress, chosen: np.ndarray | None = None
    ) -> np.ndarray:
        """Move each point, or the chosen ones, to its minimum. Returns how each run ended."""
        results, mode = np.zeros((len(x), len(state.RESULT_FIELDS))), self.task.curvature
        self._run(
            x, results, self.task.solver, (mode, *_FURTHER_MODES.get(mode, ())), progress, chosen
        )
        return results.view([(name, float) for name in state.RESULT_FIELDS])[:, 0].view(np.recarray)

    def evaluate(self, mode: int, x: np.ndarray) -> np.ndarray:
        """A mode's result for each problem."""
        results = np.empty((len(x), self.main.plan(state.MODES[mode]).length))
        self._run(x, results, 0, (mode,), Progress(False, None, ""), None)
        self.interrupts.check()
        return results

    def _run(
        self,
        x: np.ndarray,
        results: np.ndarray,
        solver: int,
        modes: tuple[int, ...],
        progress: Progress,
        chosen: np.ndarray | None,
    ) -> None:
        offsets, each_problem = (
            self.problems.offsets,
            _EACH_PROBLEM(solver_address("many", "each_problem")),
        )
        places = (
            0 if array is None else address_of(array)
            for array in (offsets, self.scales, x, results)
        )
        many = np.array([(solver, modes[0], results.shape[1], *places)], state.MANY)
        cost = self.main.plan(state.MODES[modes[0]]).cost
        longest = cost if offsets is None else cost * np.diff(offsets).max() / self.main.rows
        spans = self._spans(len(x), cost if offsets is None else cost / len(x), chosen)
        records: queue.SimpleQueue[Record] = queue.SimpleQueue()
        for _ in range(min(self.threads, len(spans))):
            records.put(self._record(modes, longest))

        def task(number: int) -> None:
            record = records.get()
            if self.interrupts.error is None:
                each_problem(record.address, address_of(many), *spans[number])
                progress.show(spans[number][1])
            records.put(record)

        with self.interrupts.deferred():
            run_tasks(task, len(spans), self.threads)

    def _spans(self, count: int, cost: float, chosen: np.ndarray | None) -> list[tuple[int, int]]:
        if chosen is not None:
            return [(number, number + 1) for number in chosen.tolist()]
        step = max(1, min(int(_TASK_COST / (cost + 1000)), count // (4 * self.threads)))
        return [(first, min(first + step, count)) for first in range(0, count, step)]

    def _record(self, modes: tuple[int, ...], cost: float) -> Record:
        record = Record(self.task, self.main.rows)
        for mode in modes:
            record.link(mode)
        record.point_at(scales=np.ones(len(self.task.l1)))
        if self.problems.order is not None:
            record.point_at(order=self.problems.order)
        fields, interrupts = record.fields, self.interrupts

        def pause(*_: int) -> None:
            fields["go_on"] = interrupts.error is None

        record.call_back(CALLBACK(pause))
        record.set(pause_every=max(1, 1e8 // (cost + 1000)))
        return record
