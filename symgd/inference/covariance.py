"""The covariance of estimates, for one fit or many, from matrices that kernels sum over rows."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symgd.errors import SymgdError, listing, suggestion
from symgd.fitting.curvature import ROUNDING, Curvature, outer

if TYPE_CHECKING:
    from symgd.fitting.many import SharedObjective
    from symgd.fitting.objective import Objective
    from symgd.fitting.runs import Runs

KINDS = ("information", "least squares", "sandwich")
DEFAULT_KIND = {
    "loss": "sandwich",
    "least squares": "least squares",
    "likelihood": "information",
    "function": "information",
}
MOST_COVARIED = 5_000  # parameters; the matrix then takes 200 MB
_SYNONYMS = {"hessian": "information", "observed": "information", "robust": "sandwich"}
_SAME_DATA = 1e-6  # of the loss: two kernels agree closer than this, on the same data
_NO_LOSS = 1e-20  # what is left of a loss of 0 by the rounding of residuals


class Covariance(NamedTuple):
    """One fit's. `notes` say why an entry has no error; `freedom` is for Student's t."""

    kind: str
    covariance: np.ndarray
    notes: list[str]
    freedom: int | None


def read_kind(kind: str | None, default: str) -> str:
    """The name of a kind of covariance."""
    name = default if kind is None else str(kind).lower().replace("_", " ")
    name = _SYNONYMS.get(name, name.removeprefix("observed "))
    if name not in KINDS:
        raise SymgdError(
            f"There is no covariance {kind!r}.{suggestion(name, KINDS)} Use {listing(KINDS)}."
        )
    return name


def covariance_of(objective: "Objective", run: "Runs", kind: str, usable: bool) -> Covariance:
    """The covariance of a single run. One that is not `usable` is no estimate, and gets NaN."""
    _refuse_if_meaningless(objective, run, kind)
    if (size := objective.space.size) > MOST_COVARIED:
        raise SymgdError(
            f"A covariance is limited to {MOST_COVARIED:,} parameters, not {size:,}. "
            "Use a bootstrap, or solve with the sparse Hessian for the entries that matter."
        )
    (matrix,), (undetermined,), freedom = _covariances(objective, run, kind)
    fixed, free = objective.space.fixed, objective.space.inside(run.x[0])
    notes = np.select([fixed, ~free, undetermined], ["fixed", "on a bound", "not identifiable"], "")
    known = fixed | (free & ~undetermined & usable)
    matrix = np.where(outer(known), (matrix + matrix.T) / 2, np.nan)
    return Covariance(kind, matrix, notes.tolist(), None if freedom is None else int(freedom[0]))


def standard_errors(objective: "SharedObjective", runs: "Runs", good: np.ndarray) -> np.ndarray:
    """The default kind of errors for each problem; NaN unless it has a run that is `good`."""
    kind, space = DEFAULT_KIND[objective.problem.kind], objective.space
    errors = np.full((len(objective.usable), space.size), np.nan)
    _refuse_if_meaningless(objective, runs, kind)
    for part in runs.parts(good, objective.most_matrices):
        matrices, undetermined, _ = _covariances(objective, part, kind)
        known = space.fixed | (space.inside(part.x) & ~undetermined)
        variances = np.maximum(matrices.diagonal(axis1=1, axis2=2), 0)
        errors[part.problem] = np.where(known, np.sqrt(variances), np.nan)
    return errors


def require_same_data(runs: "Runs", loss: np.ndarray) -> None:
    """Refuse to go on if the loss at the runs' points is not what the fit found."""
    slack = _SAME_DATA * abs(runs.loss) + 10 * ROUNDING * abs(runs.first_loss) + _NO_LOSS
    if (np.isfinite(runs.loss) & ~(abs(loss - runs.loss) <= slack)).any():
        raise SymgdError(
            "The data has been changed in place since the fit, so its errors cannot be computed "
            "now. Ask for them before changing it, or fit again."
        )


def _refuse_if_meaningless(objective: "Objective", runs: "Runs", kind: str) -> None:
    own = objective.problem.kind
    if (kind == "least squares" and own != kind) or (kind == "sandwich" and own == "function"):
        raise SymgdError(f"A {own} has no {kind} covariance. Use kind='information'.")
    if objective.l1.any() or objective.kink_scale(runs.x[0]):
        raise SymgdError(
            "The loss has kinks (an L1 penalty is one), so its Hessian does not give standard "
            "errors. Use a bootstrap: fit_many on resampled rows."
        )


@np.errstate(all="ignore")
def _covariances(
    objective: "Objective", runs: "Runs", kind: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each run's matrix; the entries that it leaves undetermined; any degrees of freedom."""
    x, problems, free = runs.x, runs.problem, objective.space.inside(runs.x)
    mode = "normal" if kind == "least squares" else "hessian"
    loss, _, matrices = objective.expand(mode, x, problems)
    require_same_data(runs, loss)
    if kind == "least squares" and objective.is_sum_of_squares:
        curvature = objective.gauss_newton(matrices, free, runs)
    else:
        curvature = Curvature.of(matrices, free)
        curvature.flat |= curvature.values < 0
    scales, rows = objective.counts(problems)
    inverse, freedom = curvature.inverse() * scales[:, None, None], None
    if kind == "sandwich":
        scores = objective.run("scores", x, problems, bare=True)
        inverse = inverse @ scores.reshape(inverse.shape) @ inverse
    elif objective.problem.kind == "least squares":  # the inverse is that of 2 JᵀJ
        freedom = rows.astype(int) * objective.residuals_in_a_row - curvature.rank
        squares = loss / scales
        if not objective.is_sum_of_squares:
            squares = objective.run("normal", x, problems, bare=True)[:, 0]
        inverse *= np.where(freedom > 0, 2 * squares / freedom, np.nan)[:, None, None]
    return inverse, curvature.undetermined | runs.named, freedom
