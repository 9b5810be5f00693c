"""Whether the Hessian of a piecewise loss at the estimate says how the estimate varies."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from symgd.compiler.graph.build import ROW
from symgd.compiler.graph.evaluate import Interpreter
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.rows import by_rows
from symgd.compiler.graph.walk import arrays_in
from symgd.errors import SymgdError
from symgd.fitting.curvature import ROUNDING, UNDERFLOW, outer
from symgd.fitting.kinks import kink_scale, switches
from symgd.fitting.smoothing import SMOOTHING, smoothed
from symgd.runtime.data.dataset import Dataset
from symgd.runtime.data.points import split

if TYPE_CHECKING:
    from symgd.fitting.objective import Objective
    from symgd.fitting.runs import Runs
    from symgd.fitting.space import Start

_SAMPLE_ROWS = 64
_WIDTH = 1e-3  # of the distance to the kinks: the rounding that shows which way they bend
_NUDGE, _LAST_BITS = 1e-7, 1e-14  # of the move that doubles the loss, and of the entry itself
_OTHER_HESSIAN = 1e-4  # against the diagonal: more than a nudge changes a smooth loss's
_JUMP, _LEAST_JUMP = 100, 1e-10  # a slope, against the nudge and the point, that no minimum has


def has_own_kinks(objective: "Objective", x: np.ndarray) -> bool:
    """Whether the kinks are those of a loss such as |y - m|, and not of a piecewise model.

    Between them the Hessian misses the curvature that they add. A model's kinks add none on
    average, as each bends the loss up or down by the sign of its row's residual.
    """
    if objective.problem.kind in ("least squares", "function"):
        return False
    graphs, problem = smoothed(objective.graphs), objective.alone(objective.example)
    if not (graphs and objective.kink_scale(x)):
        return False
    # Seen from a distant start, even the bend of Huber's loss looks sharp.
    scale = problem.first_finding(partial(kink_scale, objective.graphs, objective.sizes, x))
    if not scale:
        return False
    known = {**objective.sizes, **split(x, objective.shapes), SMOOTHING: _WIDTH * scale}
    losses = [each.outputs[0].node for each in (objective.graphs, graphs)]
    return bool(problem.first_finding(partial(_bend_alike, losses, known)))


def refuse_kinked_effects(objective: "Objective", start: "Start") -> None:
    """Laplace's approximation would miss the curvature of such kinks too."""
    effects = objective.problem.formula.demands.standard
    are_switched = effects & arrays_in(switches(objective.graphs)).keys()
    if are_switched and has_own_kinks(objective, objective.first_point(start)):
        raise SymgdError(
            "The log-density has kinks in the random effects, as abs(y - u[g]) has, so Laplace's "
            "approximation does not apply. Use a smooth density, such as student_t."
        )


@np.errstate(all="ignore")
def _bend_alike(losses: list[Node], known: dict[str, Any], dataset: Dataset) -> bool:
    rows = np.unique(np.linspace(0, dataset.rows - 1, _SAMPLE_ROWS).astype(int))
    evaluate = Interpreter({**dataset.values_at(rows), **known, "#rows": len(rows)})
    sharp, rounded = (evaluate.spread(node, (ROW,)) for node in by_rows(losses, dataset.columns))
    bends = (rounded - sharp)[abs(rounded - sharp) > ROUNDING * abs(sharp)]
    return len(set(np.sign(bends))) == 1


class Nudge:
    """A move from each estimate in no special direction, just long enough to leave any switch."""

    def __init__(self, objective: "Objective", runs: "Runs", diagonal: np.ndarray):
        self.objective, self.runs, self.free = objective, runs, objective.space.inside(runs.x)
        self.scales = np.sqrt(np.where(abs(diagonal) > UNDERFLOW, abs(diagonal), 1.0))
        lengths = _NUDGE * np.sqrt(abs(runs.loss))[:, None] / self.scales + _LAST_BITS * abs(runs.x)
        # The fractions of the multiples of the golden ratio are as good as random here.
        direction = 0.5 + np.arange(1, runs.x.shape[1] + 1) * (1 + 5**0.5) / 2 % 1
        self.move = self.free * direction * np.where(lengths > 0, lengths, _LAST_BITS)

    def untied(self, mode: str, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points and their matrices, moved where a row lies just on a switch.

        There abs has the slope 0, which takes the row out of the Hessian of abs(r)**2.
        """
        x = self.runs.x
        beside = self.objective.expand(mode, x + self.move, self.runs.problem)[2]
        change = abs(beside - matrices) * outer(self.free / self.scales)
        tied = (change > _OTHER_HESSIAN).any(axis=(1, 2))
        return x + tied[:, None] * self.move, np.where(tied[:, None, None], beside, matrices)

    def is_tied(self, change: Any) -> bool:
        """The same test for one run, given the change of its sparse matrix over the move."""
        weights = self.free[0] / self.scales[0]
        return bool((abs(change) * weights * weights[:, None]).max() > _OTHER_HESSIAN)

    def finds_kink(self) -> np.ndarray:
        """Whether the gradient fails to vanish on either side."""
        x, found = self.runs.x, np.zeros(len(self.runs), bool)
        most = _JUMP * self._norm(self.move) + _LEAST_JUMP * self._norm(x)
        for move in (self.move, -self.move):
            slope = self.objective.run("gradient", x + move, self.runs.problem)[:, 1:]
            found |= ~(self._norm(slope / self.scales**2) <= most)
        return found

    def _norm(self, move: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm(np.where(self.free, move * self.scales, 0), axis=1))
