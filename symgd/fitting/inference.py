"""What can be worked out about a fit while its data is at hand, once it is asked for."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from symgd.errors import SymgdError
from symgd.fitting.labels import entry_names
from symgd.fitting.objective import Objective
from symgd.fitting.space import Space
from symgd.fitting.strategy import Attempt
from symgd.fitting.verdict import MOST_JUDGED
from symgd.inference import covariance
from symgd.inference.fit import Evidence, Spread
from symgd.runtime.data.dataset import Labels
from symgd.solvers import state

MOST_COVARIED = 5_000
_NO_ESTIMATE = ("diverged", "no minimum", "saddle", "maximum", "plateau")
DATA_CHANGED = (
    "The data has been changed in place since the fit, so its errors cannot be computed now. "
    "Ask for them before changing it, or fit again."
)


def refuse_kinks(objective: Objective, x: np.ndarray) -> None:
    """Refuse errors from the Hessian of a loss that has no second derivative."""
    if objective.l1.any() or objective.kink_scale(x):
        raise SymgdError(
            "The loss has kinks (an L1 penalty is one), so its Hessian does not give standard "
            "errors. Use a bootstrap: fit_many on resampled rows."
        )


class Inference(Evidence):
    """Evidence that is computed from the data."""

    def __init__(self, objective: Objective, space: Space, attempt: Attempt, status: str) -> None:
        self.objective, self.space, self.attempt, self.status = objective, space, attempt, status
        self.problem, self.x, self.loss = (
            objective.problem,
            attempt.outcome.x.copy(),
            attempt.outcome.loss,
        )
        self._spreads: dict[str, Spread] = {}

    @cached_property
    def description(self) -> dict[str, Any]:
        """The model and the data, in words and plain values."""
        problem, statement = self.objective.problem, self.objective.problem.statement
        constants = {
            n: v.tolist() for n, v in problem.dataset.constants.items() if v.size <= 10_000
        }
        return {
            "kind": problem.kind,
            "formula": statement.text(),
            "penalty": None if statement.penalty is None else statement.text(penalty=True),
            "reduction": problem.reduction,
            "rows": problem.dataset.rows,
            "steps": {name: [text, names] for name, (text, names) in statement.steps().items()},
            "constants": constants,
        }

    @property
    def labels(self) -> Labels:
        """The columns and levels that the parameters go with."""
        return self.objective.dataset.labels

    @cached_property
    def names(self) -> list[str]:
        """A name for each flat entry."""
        return entry_names(self.objective)

    @cached_property
    def critical_point(self) -> str | None:
        """What kind of point the fit ended at."""
        attempt = self.attempt
        if attempt.verdict is not None:
            return attempt.verdict.kind
        if self.status == "no minimum":
            return None
        if attempt.converged and (attempt.kinked or not attempt.outcome.singular):
            return "minimum"
        if len(self.x) > MOST_JUDGED or self.objective.kink_scale(self.x):
            return "degenerate" if attempt.converged else None
        self._matrix("gradient")
        return attempt.judge.verdict(self.x, attempt.outcome.status == state.CONVERGED, True).kind

    def spread(self, kind: str | None) -> Spread:
        """A covariance, with what it leaves out."""
        kind = covariance.read_kind(kind, covariance.DEFAULT_KIND[self.objective.problem.kind])
        if kind not in self._spreads:
            self._refuse_if_meaningless(kind)
            with np.errstate(all="ignore"):
                self._spreads[kind] = self._compute(kind)
        return self._spreads[kind]

    def known_kinds(self) -> list[str]:
        """The kinds that have been computed."""
        return list(self._spreads)

    def _refuse_if_meaningless(self, kind: str) -> None:
        own = self.objective.problem.kind
        if (kind == "least squares" and own != kind) or (kind == "sandwich" and own == "function"):
            raise SymgdError(f"A {own} has no {kind} covariance. Use kind='information'.")
        refuse_kinks(self.objective, self.x)
        if len(self.x) > MOST_COVARIED:
            raise SymgdError(
                f"A covariance is limited to {MOST_COVARIED:,} parameters, not {len(self.x):,}. "
                "Use a bootstrap, or solve with the sparse Hessian for the entries that matter."
            )

    def _matrix(self, mode: str, v: np.ndarray | None = None) -> np.ndarray:
        """A mode's matrix for the sum over rows. Its value shows that the data is the same."""
        evaluator, size = self.objective.evaluator, len(self.x)
        out = evaluator.run(mode, self.x, v)
        loss, slack = (
            out[0] + self.objective.l1 @ abs(self.x),
            1e-12 * abs(self.attempt.outcome.history[0]),
        )
        if not math.isclose(loss, self.loss, rel_tol=1e-6, abs_tol=slack + 1e-20):
            raise SymgdError(DATA_CHANGED)
        return out[1 + size :].reshape(-1, size) / evaluator.scale

    def _compute(self, kind: str) -> Spread:
        space, evaluator, x = self.space, self.objective.evaluator, self.x
        fixed = space.lower == space.upper
        free = (space.lower < x) & (x < space.upper)
        if kind == "least squares" and evaluator.penalty is None:
            inverse, loose, rank = covariance.invert_normal(
                self._matrix("normal"), free, lambda v: self._matrix("whitened", v)
            )
        else:
            inverse, loose, rank = covariance.invert(
                self._matrix("normal" if kind == "least squares" else "hessian"), free
            )
        loose[list(self.attempt.verdict.loose if self.attempt.verdict else ())] = True
        freedom = None
        if kind == "sandwich":
            inverse = inverse @ evaluator.main.run("scores", x).reshape(inverse.shape) @ inverse
        elif self.objective.problem.kind == "least squares":
            freedom = (
                self.objective.problem.counted_rows() * self.objective.residuals_in_a_row
                - int(rank)
            )
            squares = evaluator.main.run("normal", x)[0]
            inverse = inverse * covariance.residual_variance(squares, freedom)
        unknown = loose | ~free | (self.status in _NO_ESTIMATE)
        reasons = np.select([fixed, ~free, loose], ["fixed", "on a bound", "not identifiable"], "")
        return Spread(
            kind,
            covariance.blank((inverse + inverse.T) / 2, unknown, fixed),
            reasons.tolist(),
            freedom,
        )
