"""The way into a solver, for one problem or for many independent ones."""

from typing import Any

import numpy as np

from symgd.solvers import state
from symgd.solvers.objective import evaluate
from symgd.solvers.primitives import record, routine, view


@routine
def each_problem(solver: Any, run_address: int) -> int:
    """Solve, or evaluate, the run's problems. Returns 1 if its allowance ran out first."""
    run = record(run_address, state.RUN)
    if not run.many:
        return 0 if _has_ended(solver, run) else 1
    many = record(run.many, state.MANY)
    while many.first < many.last:
        if not run.begun:
            _select(run, many, many.first)
        results = view(many.results + 8 * many.first * many.length, (many.length,))
        if many.mode != state.SOLVE:
            stride = run.size if many.mode == state.HVP else run.size**2
            v = many.directions + 8 * many.first * stride if many.directions else 0
            evaluate(run, many.mode, view(run.x, (run.size,)), v, results)
        elif _has_ended(solver, run):
            results[0], results[1], results[2] = run.status, run.base + run.loss, run.iterations
            results[3], results[4] = run.singular, run.base + run.first_loss
            results[5] = run.certified
        else:
            return 1
        run.begun, many.first = 0, many.first + 1
    return 0


@routine
def _has_ended(solver: Any, run: Any) -> bool:
    run.used = 0
    solver(run)
    return bool(run.status != state.RUNNING)


@routine
def _select(run: Any, many: Any, item: int) -> None:
    """A problem is a range of rows if there are offsets, and a place in a stack otherwise."""
    number = view(many.numbers, (item + 1,), np.int64)[item]
    if many.limits:
        run.max_iter = view(many.limits, (item + 1,), np.int64)[item]
    if many.boxes:
        run.lower = many.boxes + 16 * item * run.size
        run.upper = run.lower + 8 * run.size
    if many.offsets:
        offsets = view(many.offsets, (number + 2,), np.int64)
        run.start, run.stop = offsets[number], offsets[number + 1]
    else:
        run.problem = number
    run.scale = view(many.scales, (number + 1,))[number]
    run.x = many.points + 8 * item * run.size
    run.status = run.iterations = run.singular = run.certified = 0
