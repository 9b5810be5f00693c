"""What can be worked out about a fit while its data is at hand, once it is asked for."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from symgd.compiler.read.noise import CLUSTER, SIGMA
from symgd.errors import SymgdError
from symgd.fitting.objective import MOST_SPECTRAL, Objective
from symgd.fitting.runs import CRITICAL_POINTS, UNJUDGED, Runs
from symgd.fitting.verdict import judge
from symgd.inference.clusters import count_clusters
from symgd.inference.covariance import (
    MOST_COVARIED,
    Covariance,
    Errors,
    covariance_of,
    refuse_if_meaningless,
)
from symgd.inference.effects import Extras, Posterior, effects_of
from symgd.inference.evidence import Evidence
from symgd.inference.response import residuals
from symgd.inference.sample import Sample, sample_of
from symgd.inference.statistics import statistics_of_one
from symgd.inference.unchanged import require_same_data
from symgd.runtime.problem import Problem

_NO_ESTIMATE = ("diverged", "no minimum", "saddle", "maximum", "plateau", "infeasible")
_MOST_CONSTANTS = 10_000  # entries of a constant that a fit keeps, for `predict`


def context_of(problem: Problem) -> dict[str, Any]:
    """What `Fitted` needs besides the parameters, in plain values."""
    statement, dataset = problem.statement, problem.dataset
    own = {SIGMA, *problem.formula.demands.standard}
    kept = {
        n: v for n, v in dataset.constants.items() if v.size <= _MOST_CONSTANTS and n not in own
    }
    return {
        "steps": {name: [text, names] for name, (text, names) in statement.steps().items()},
        "constants": {name: value.tolist() for name, value in kept.items()},
        **vars(dataset.labels),
        "backend": statement.backend,
        "accuracy": statement.accuracy,
    }


class Computed(Evidence):
    """Evidence from an objective and a single run."""

    def __init__(self, objective: Objective, run: Runs) -> None:
        self.objective, self.run, self.problem = objective, run, objective.problem
        self.kind, self.status, self.covariances = self.problem.kind, run.status[0], {}
        self.lone_errors = {}
        self.labels, self.backend = self.problem.dataset.labels, self.problem.statement.backend
        self.accuracy = self.problem.statement.accuracy
        self.is_clustered = CLUSTER in self.problem.dataset.columns
        self.has_sigma = SIGMA in self.problem.formula.data
        self._extras = effects_of(objective, run.x[0]) if self.problem.formula.effects else {}

    @property
    def extras(self) -> Extras:
        """The random effects, which are found at once, as `predict` must not need the data."""
        return self._extras

    @cached_property
    def description(self) -> dict[str, Any]:
        """The model and the data, in words and plain values."""
        problem = self.objective.problem
        statement, context = problem.statement, context_of(problem)
        return {
            "kind": problem.kind,
            "formula": statement.text(),
            "penalty": None if statement.penalty is None else statement.text(penalty=True),
            "reduction": problem.reduction,
            "rows": problem.dataset.rows,
            "steps": context["steps"],
            "constants": context["constants"],
            "sigma": self.has_sigma,
            "clusters": count_clusters(problem.dataset),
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
            require_same_data(objective, run)
            judge(objective, run, second_order=False)
        return CRITICAL_POINTS.get(run.point[0])

    @cached_property
    def statistics(self) -> dict[str, float]:
        """Those that apply."""
        if self.kind == "function":
            return {}
        if self.kind == "loss" or self.status in _NO_ESTIMATE:
            return {"rows": self.objective.problem.counted_rows()}
        return statistics_of_one(self.objective, self.run, self._estimated())

    def _estimated(self) -> float:
        """How many parameters the data settled. Without a Hessian, all that are free count."""
        space = self.objective.space
        try:
            covariance = self.errors(None)
        except SymgdError:
            return math.nan if space.size > MOST_COVARIED else float(np.sum(~space.fixed))
        return (covariance.rank or 0) + covariance.notes.count("on a bound")

    @cached_property
    def sample(self) -> Sample:
        """The digests of the data."""
        self._require_same_data()
        return sample_of(self.objective.problem, self.objective.sizes)

    def residuals(self) -> np.ndarray:
        """Each row's, at the estimate."""
        self._require_same_data()
        problem = self.objective.problem.with_constants(Posterior.of(self.extras).standard)
        return residuals(problem, self.objective.sizes, self.run.x[0])

    def with_data(self, purpose: str) -> "Computed":
        """This evidence, if its data is still what was fitted."""
        self._require_same_data()
        return self

    def _require_same_data(self) -> None:
        require_same_data(self.objective, self.run)

    def _covariance(self, kind: str) -> Covariance:
        return covariance_of(self.objective, self.run, kind, self.status not in _NO_ESTIMATE)

    def _lone_errors(self, kind: str) -> Errors | None:
        objective, matrix = self.objective, "normal" if kind == "least squares" else "hessian"
        if objective.space.size <= MOST_SPECTRAL or kind == "cluster":
            return None
        refuse_if_meaningless(objective, self.run, kind)
        needed = [matrix, "scores"] if kind == "sandwich" else [matrix]
        if not all(objective.is_sparse_within(each, math.inf) for each in needed):
            return None
        from symgd.inference.selected import selected_errors

        return selected_errors(objective, self.run, kind, self.status not in _NO_ESTIMATE)
