"""Look at each iterate: to keep the path, and to stop when the held-out loss stops improving."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symgd.runtime.evaluator import Evaluator
from symgd.solvers import state
from symgd.solvers.launch import Outcome


class Sighting(NamedTuple):
    """What was noted of one iterate; None for what was not asked for."""

    held_out: float | None
    x: np.ndarray | None


class Watcher:
    """Watches one run at a time."""

    def __init__(self, held_out: Evaluator | None, patience: int, keeps_path: bool) -> None:
        self.held_out, self.patience, self.keeps_path = held_out, patience, keeps_path
        self.is_active = keeps_path or held_out is not None
        self._seen: list[Sighting] = []
        self._best: tuple[float, int, np.ndarray] | None = None

    def held_out_loss(self, x: np.ndarray) -> float:
        """The loss on the held-out rows, without the penalty."""
        assert self.held_out is not None
        return float(self.held_out.run("value", x)[0])

    def begin(self) -> Callable[[np.ndarray], bool] | None:
        """Start afresh, and return what a solver should call; None if there is nothing to see."""
        self._seen, self._best = [], None
        return self._see if self.is_active else None

    def note_start(self, outcome: Outcome) -> None:
        """Note the only point of a run that has not begun."""
        if see := self.begin():
            see(outcome.x)
        outcome.seen = self._seen

    def _see(self, x: np.ndarray) -> bool:
        loss = None if self.held_out is None else self.held_out_loss(x)
        self._seen.append(Sighting(loss, x.copy() if self.keeps_path else None))
        if loss is None:
            return True
        if self._best is None or loss < self._best[0] or np.isnan(self._best[0]):
            self._best = loss, len(self._seen) - 1, x.copy()
        return len(self._seen) - 1 - self._best[1] < self.patience

    def conclude(self, outcome: Outcome, tol: float) -> None:
        """A run that did not converge ends at the point with the least held-out loss."""
        outcome.seen = self._seen
        cut_short = outcome.status == state.STOPPED or (outcome.status == state.LIMIT and tol > 0)
        if self._best is not None and cut_short and outcome.error is None:
            outcome.x, outcome.loss = self._best[2], float(outcome.history[self._best[1]])
