"""Look at each iterate: to keep the path, and to stop when the held-out loss stops improving."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from symgd.compiler.graph.node import ZERO
from symgd.fitting.options import Options
from symgd.runtime.data.sizes import Sizes
from symgd.runtime.problem import Problem
from symgd.solvers import state
from symgd.solvers.launch import Outcome


class Watcher:
    """Watches one run at a time."""

    def __init__(self, held_out: Problem | None, sizes: Sizes, options: Options) -> None:
        self.held_out = None
        if held_out is not None:
            self.held_out = held_out.bind(replace(held_out.graphs, penalty=ZERO), sizes)
        self.patience = options.patience if options.tol > 0 else np.inf
        self.keeps_path, self.is_active = options.path, options.path or held_out is not None
        self._seen: list[tuple[float | None, np.ndarray | None]] = []
        self._best: tuple[float, int, np.ndarray] | None = None

    def held_out_loss(self, x: np.ndarray) -> float | None:
        """The loss on the held-out rows, if there are any, without the penalty."""
        return float(self.held_out.run("value", x)[0]) if self.held_out else None

    def noted(self, outcome: Outcome) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The held-out losses and the path of a search, where they were asked for."""
        losses, path = ([sighting[k] for sighting in outcome.seen] for k in range(2))
        held_out = np.array(losses) if self.held_out else None
        return held_out, np.array(path) if self.keeps_path else None

    def begin(self) -> Callable[[np.ndarray], bool] | None:
        """Start afresh, and return what a solver should call; None if there is nothing to see."""
        self._seen, self._best = [], None
        return self._see if self.is_active else None

    def _see(self, x: np.ndarray) -> bool:
        loss = self.held_out_loss(x)
        self._seen.append((loss, x.copy() if self.keeps_path else None))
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
