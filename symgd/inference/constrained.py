"""Standard errors that hold the active constraints: those of the fit in their null space."""

import numpy as np

from symgd.errors import SymgdError
from symgd.fitting.constrained.kkt import Tangent, units_of
from symgd.fitting.constrained.solve import Solution
from symgd.fitting.curvature import Curvature
from symgd.fitting.objective import Objective
from symgd.fitting.runs import CRITICAL_POINTS, Runs
from symgd.inference.computed import Computed
from symgd.inference.covariance import Covariance, covariance_of

HELD = "held by a constraint"


class Constrained(Computed):
    """Evidence from the solution of a constrained problem."""

    def __init__(self, objective: Objective, solution: Solution) -> None:
        super().__init__(objective, solution.run)
        self.solution, self.multipliers = solution, solution.multipliers
        self.constraints = [each.text for each in objective.problem.dataset.constraints.stated]
        self.critical_point = CRITICAL_POINTS.get(solution.run.point[0])

    def _covariance(self, kind: str) -> Covariance:
        """Which constraints are active is known only at a minimum."""
        if self.solution.is_kinked:
            raise SymgdError(
                "An abs, a max or a min holds the fit, so no Hessian gives standard errors. State "
                "the active constraints without it, or fit resampled data."
            )
        usable = self.status == "converged"
        found = covariance_of(self.objective, self.run, kind, usable, self._curvature)
        assert found.root is not None
        is_held = np.all(found.root == 0, axis=1)
        notes = [
            note or HELD * held
            for note, held in zip(found.notes, map(bool, np.ravel(is_held)), strict=True)
        ]
        return found._replace(notes=notes)

    def _lone_errors(self, kind: str) -> None:
        """The sparse inverse knows nothing of the constraints."""

    def _curvature(
        self, objective: Objective, runs: Runs, mode: str, matrices: np.ndarray
    ) -> Curvature:
        """The spectrum along the active constraints. The directions across them have no vectors."""
        x, size = runs.x[0], objective.space.size
        free = objective.space.inside(x)
        matrix = matrices[0] if mode == "normal" else matrices[0] + self.solution.bending.dense()
        normals = self.solution.normals.part(np.ones(self.solution.normals.shape[0], bool), free)
        units = np.ones(size)
        units[free] = units_of(abs(matrices[0].diagonal())[free], normals)
        own = Tangent(normals, units[free]).basis
        basis, count = np.zeros((size, own.shape[1])), own.shape[1]
        basis[free] = own
        vectors, values, flat = np.zeros((size, size)), np.ones(size), np.ones(size, bool)
        flat[free.sum() :] = False  # as for any fit, an entry on a bound stands apart
        if count:
            reduced = self._reduced(mode, np.nan_to_num(matrix), basis)
            vectors[:, :count] = (basis / reduced.scales[0]) @ reduced.vectors[0] / units[:, None]
            values[:count], flat[:count] = (
                reduced.values[0],
                reduced.flat[0] | (reduced.values[0] < 0),
            )
        parts = free, abs(matrix.diagonal()), 1 / units, values, vectors, flat
        return Curvature(*(part[np.newaxis] for part in parts))

    def _reduced(self, mode: str, matrix: np.ndarray, basis: np.ndarray) -> Curvature:
        size, count = basis.shape
        reduced = Curvature.of((basis.T @ matrix @ basis)[np.newaxis], np.ones((1, count), bool))

        def whitened(factors: np.ndarray) -> np.ndarray:
            padded = np.zeros((1, size, size))
            padded[0, :, :count] = basis @ factors[0]
            whole = self.objective.expand("whitened", self.run.x, self.run.problem, padded)[2]
            return whole[:, :count, :count]

        if mode == "normal" and reduced.is_ill_conditioned[0]:
            reduced.refine(whitened)
        return reduced
