"""The loop over many independent problems."""

import numpy as np

from symgd.solvers import state
from symgd.solvers.objective import evaluate
from symgd.solvers.pointers import call, record, routine, view


@routine
def each_problem(run_address: int, many_address: int, first: int, last: int) -> int:
    """Run a solver, or with none evaluate a mode, on problems `first` to `last` - 1.

    A problem is a range of rows if there are offsets, and a place in a stack otherwise.
    """
    run, many = record(run_address, state.RUN), record(many_address, state.MANY)
    seed, radius = run.seed, run.radius
    for number in range(first, last):
        if many.offsets:
            offsets = view(many.offsets, (last + 1,), np.int64)
            run.start, run.stop = offsets[number], offsets[number + 1]
        else:
            run.problem = number
        run.scale = view(many.scales, (last,), np.float64)[number]
        run.x = many.points + 8 * number * run.size
        run.status = run.iterations = run.used = run.singular = 0
        run.seed, run.radius = seed, radius
        results = view(many.results, (last, many.length), np.float64)[number]
        if many.solver:
            call(many.solver, (run_address,))
            results[0], results[1] = run.status, run.loss
            results[2], results[3] = run.iterations, run.singular
        else:
            evaluate(run, many.mode, view(run.x, (run.size,), np.float64), 0, results)
    return 0
