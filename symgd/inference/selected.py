"""Standard errors of many parameters, from the diagonal of a sparse matrix's inverse."""

import math
from functools import partial
from typing import Any

import numpy as np

from symgd.errors import SymgdError
from symgd.fitting.curvature import Curvature
from symgd.fitting.objective import Objective
from symgd.fitting.runs import Runs
from symgd.fitting.sharpening import Weak
from symgd.inference.covariance import ON_KINK, Errors, noise_of, notes_on
from symgd.inference.smoothness import Nudge
from symgd.inference.unchanged import require_same_data
from symgd.solvers.sparse.model import SparseModel, model_of
from symgd.solvers.sparse.split import SplitFactor

_POWER_STEPS = 6  # which find the greatest eigenvalue of H⁻¹S to well within the step's margin
_STEP = 1e-3  # of H: the difference then errs by its square, and by 1e3 times the inverse's error


@np.errstate(all="ignore")
def selected_errors(objective: Objective, run: Runs, kind: str, usable: bool) -> Errors | None:
    """As `covariance_of`, for the errors alone; None if the matrix is too poor to tell them."""
    name, model = "normal" if kind == "least squares" else "hessian", model_of(objective.evaluator)
    loss, free = objective.value(run.x, run.problem), objective.space.inside(run.x)[0]
    require_same_data(objective, run, loss)
    x, matrix = _untied(objective, run, model, name)
    split = (
        SplitFactor()
    )  # of its own, since the sandwich and other threads would disturb the fit's
    split.weak = model.split.weak
    if not split.resolve(matrix, free, model.product(name, x)):
        if usable:
            return None
        notes = notes_on(objective.space, free, np.zeros_like(free))
        return Errors(kind, np.where(objective.space.fixed, 0.0, np.nan), notes, None, 0)
    if name == "hessian" and len(split.values):
        split.flat |= ~_are_curved(objective, run, split, free)
    if not split.is_resolved:
        return None
    undetermined, rank = split.undetermined | run.named[0], split.rank
    factor, freedom = noise_of(objective, run, kind, loss, rank)
    if kind == "sandwich":
        variances = factor**2 * _sandwich(split, matrix, model, x)
    else:
        variances = factor * split.inverse_diagonal()
    errors = np.where(free & ~undetermined & usable, np.sqrt(np.maximum(variances, 0)), np.nan)
    errors[objective.space.fixed] = 0
    notes = notes_on(objective.space, free, undetermined)
    return Errors(kind, errors, notes, None if freedom[0] < 0 else int(freedom[0]), rank)


def _untied(objective: Objective, run: Runs, model: SparseModel, name: str) -> tuple[Any, Any]:
    """The point and its matrix, moved if a row lies just on a switch."""
    x, matrix = run.x[0], model.curvatures.at(name, run.x[0])
    if not objective.has_switches:
        return x, matrix
    nudge = Nudge(objective, run, matrix.diagonal()[np.newaxis])
    if objective.kink_scale(x) and nudge.finds_kink()[0]:
        raise SymgdError(ON_KINK)
    beside = model.curvatures.at(name, x + nudge.move[0])
    return (x + nudge.move[0], beside) if nudge.is_tied(beside - matrix) else (x, matrix)


def _are_curved(objective: Objective, run: Runs, split: SplitFactor, free: Any) -> np.ndarray:
    """Whether each weak direction's curvature is its own, and not the distance from a valley."""
    vectors = split.directions * split.scales[:, None]
    parts = free, split.scales**2, split.scales, split.values, vectors, ~split.flat
    weak = Weak(Curvature(*(part[None] for part in parts)), run.x, run.problem, run.loss)
    product, units = partial(objective.run, "hvp"), np.eye(len(split.values))[:, None]
    return np.array([weak.is_curved(product, unit)[0] for unit in units])


def _sandwich(split: SplitFactor, matrix: Any, model: SparseModel, x: np.ndarray) -> np.ndarray:
    """The diagonal of H⁻¹ S H⁻¹. For the sparse part it is the slope of -(H + t S)⁻¹ in t."""
    scores, root, sparse = model.curvatures.at("scores", x), split.weak_root, split.sparse
    rows, variances = model.curvatures.evaluator.bare(), np.zeros(len(x))
    if root.size:
        images = np.transpose([rows.run("gram_product scores", x, v) for v in root.T.copy()])
        variances = ((2 * sparse.solve(images) + root @ (root.T @ images)) * root).sum(axis=1)
    vector, greatest = np.random.default_rng(0).standard_normal(len(x)) / split.scales, 1.0
    for _ in range(_POWER_STEPS):
        vector = sparse.solve(scores @ (vector / np.linalg.norm(vector * split.scales)))
        if not (greatest := float(np.linalg.norm(vector * split.scales))):
            return variances
    shift, step = np.where(split.kept, 0.0, math.inf), _STEP / greatest
    sides = [
        split.shifted(_sum(matrix, t, scores), shift).inverse_diagonal() for t in (-step, step)
    ]
    return np.asarray(variances + (sides[0] - sides[1]) / (2 * step))


def _sum(matrix: Any, factor: float, other: Any) -> Any:
    """matrix + factor * other. Where they share a pattern, so does the sum, with any zeros."""
    if not all(map(np.array_equal, (matrix.indptr, matrix.indices), (other.indptr, other.indices))):
        return matrix + factor * other
    total = matrix.copy()
    total.data += factor * other.data
    return total
