"""Whether SGD may take the steps of `lazy`, and the tables that those need."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symgd.compiler.graph.build import ROW_COUNT
from symgd.compiler.reads import is_ridge
from symgd.runtime.data.sizes import size_value
from symgd.runtime.evaluator import Evaluator
from symgd.solvers import lazy
from symgd.solvers.primitives import flushed, structure

_LEAST_SIZE = 1000  # parameters; for fewer, a dense step is too quick to repay a further kernel
_LOOKUP_COST = 4  # dense updates, for one entry that is looked up
_ROUNDS = 8  # times the parameters are read, on average, before all are brought up to date
_WIDEST_WINDOW = 2**15  # and the most steps before that


def lazy_settings(
    evaluator: Evaluator, descent: Any, has_l1: bool, hold: Callable[[Any], int]
) -> Any:
    """A `lazy.SETTINGS` record; or None if dense steps are as quick, or would end elsewhere."""
    size, modes = evaluator.size, evaluator.program.modes
    if size < _LEAST_SIZE or not modes.calculus.picks_by_row(modes.totals[0].node):
        return None
    sizes = evaluator.frame.sizes | {ROW_COUNT.attr: descent.batch}
    count = size_value(modes.entries_read().length, sizes)
    if not 0 < count * _LOOKUP_COST <= size:
        return None
    if (curvatures := _curvatures(evaluator)) is None:
        return None
    own = structure(lazy.SETTINGS)(count=count)
    if descent.momentum or has_l1 or curvatures.any():
        ridges, kinds = np.unique(curvatures, return_inverse=True)
        # Past these limits, an idle entry would not move steadily toward 0.
        is_steady = ridges[0] >= 0 and descent.rate * ridges[-1] < 1
        if descent.schedule or len(ridges) > lazy.RIDGES or not is_steady:
            return None
        own.window = min(_ROUNDS * size // count, _WIDEST_WINDOW)
        own.marks = hold(np.broadcast_to(kinds, size).astype(np.int64))
        own.every = hold(np.arange(size, dtype=np.uint64))
        own.ridges = hold(ridges)
        own.drifts = hold(np.array([_drifts(descent, ridge, own.window) for ridge in ridges]))
    own.kernel = evaluator.program.kernel("entries_read").address
    own.positions, own.indices = hold(np.empty(count)), hold(np.empty(count, np.uint64))
    return own


def _curvatures(evaluator: Evaluator) -> np.ndarray | None:
    """The penalty's curvature, by entry or one for all; or None unless it is a ridge."""
    if (penalty := evaluator.penalty) is None:
        return np.zeros(1)
    if not is_ridge(penalty.program.modes.slopes, penalty.program.modes.calculus):
        return None
    return penalty.run("gradient", np.ones(evaluator.size))[1:]


def _drifts(descent: Any, ridge: float, window: int) -> np.ndarray:
    """What 0 to `window` idle steps do, from the powers of one step's matrix."""
    push, keep = np.array([descent.rate * ridge, 0]), np.array([0, descent.momentum])
    speed = keep - push
    move = descent.momentum * speed - push if descent.nesterov else speed
    powers, doubled = np.eye(2)[None], np.array([move + np.array([1, 0]), speed])
    while len(powers) <= window:
        powers = np.concatenate([powers, flushed(np.einsum("ij,njk->nik", doubled, powers))])
        doubled = flushed(np.einsum("ij,jk", doubled, doubled))
    shrinking = descent.rate * np.append(0, np.cumsum(powers[:window, 0, 0]))
    return np.column_stack([powers[: window + 1].reshape(-1, 4), shrinking])
