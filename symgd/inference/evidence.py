"""What can be worked out about a fit while its data is at hand, once it is asked for."""

from functools import cached_property
from typing import Any

from symgd.fitting.objective import Objective
from symgd.fitting.runs import CRITICAL_POINTS, UNJUDGED, Runs
from symgd.fitting.verdict import judge
from symgd.inference.covariance import Covariance, covariance_of
from symgd.inference.fit import Evidence
from symgd.inference.unchanged import require_same_data

_NO_ESTIMATE = ("diverged", "no minimum", "saddle", "maximum", "plateau")
_MOST_CONSTANTS = 10_000  # entries of a constant that a fit keeps, for `predict`


class Computed(Evidence):
    """Evidence from an objective and a single run."""

    def __init__(self, objective: Objective, run: Runs) -> None:
        self.objective, self.run, self.problem = objective, run, objective.problem
        self.kind, self.status, self.covariances = self.problem.kind, run.status[0], {}
        self.labels, self.backend = self.problem.dataset.labels, self.problem.statement.backend

    @cached_property
    def description(self) -> dict[str, Any]:
        """The model and the data, in words and plain values."""
        problem = self.objective.problem
        statement, constants = problem.statement, problem.dataset.constants
        return {
            "kind": problem.kind,
            "formula": statement.text(),
            "penalty": None if statement.penalty is None else statement.text(penalty=True),
            "reduction": problem.reduction,
            "rows": problem.dataset.rows,
            "steps": {name: [text, names] for name, (text, names) in statement.steps().items()},
            "constants": {n: v.tolist() for n, v in constants.items() if v.size <= _MOST_CONSTANTS},
        }

    @property
    def names(self) -> list[str]:
        """A name for each flat entry."""
        return self.objective.space.names

    @cached_property
    def critical_point(self) -> str | None:
        """What kind of point the fit ended at. If the driver had no need to judge it, this does."""
        objective, run = self.objective, self.run[[0]]
        if run.point[0] == UNJUDGED and self.status != "no minimum":
            if objective.kink_scale(run.x[0]):
                return None
            require_same_data(objective, run, objective.value(run.x, run.problem))
            judge(objective, run, second_order=False)
        return CRITICAL_POINTS.get(run.point[0])

    def _covariance(self, kind: str) -> Covariance:
        return covariance_of(self.objective, self.run, kind, self.status not in _NO_ESTIMATE)
