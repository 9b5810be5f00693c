"""The covariance of estimates, for one fit or many, from matrices that kernels sum over rows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from symgd.errors import SymgdError, listing, suggestion
from symgd.fitting.curvature import UNDERFLOW, Curvature, outer
from symgd.fitting.stack import Stack
from symgd.inference.smoothness import Nudge, has_own_kinks
from symgd.inference.unchanged import require_same_data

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
_NO_HESSIAN = "so its Hessian does not give standard errors. Use a bootstrap."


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


@dataclass
class Covariances(Stack):
    """The covariance of each run as R Rᵀ, since its `root` R keeps twice the digits.

    Attributes
    ----------
    flat : columns that are directions in which the loss does not change, or 0.
    undetermined : the free entries that the data does not settle.
    rank : the number of directions that it does settle.
    freedom : the degrees of freedom of an estimated noise; -1 if none was estimated.
    on_kink : whether the loss has no Hessian at the point.
    """

    root: np.ndarray
    flat: np.ndarray
    free: np.ndarray
    undetermined: np.ndarray
    rank: np.ndarray
    freedom: np.ndarray
    on_kink: np.ndarray


def covariance_of(objective: "Objective", run: "Runs", kind: str, usable: bool) -> Covariance:
    """The covariance of a single run. One that is not `usable` is no estimate, and gets NaN."""
    _refuse_if_meaningless(objective, run, kind)
    if (size := objective.space.size) > MOST_COVARIED:
        raise SymgdError(
            f"A covariance is limited to {MOST_COVARIED:,} parameters, not {size:,}. "
            "Use a bootstrap, or solve with the sparse Hessian for the entries that matter."
        )
    found = _covariances(objective, run, kind)[0]
    if found.on_kink:
        raise SymgdError(f"The loss has kinks, and the fit ended on one, {_NO_HESSIAN}")
    fixed, free, undetermined = objective.space.fixed, found.free, found.undetermined
    notes = np.select([fixed, ~free, undetermined], ["fixed", "on a bound", "not identifiable"], "")
    known = fixed | (free & ~undetermined & usable)
    matrix = np.where(outer(known), found.root @ found.root.T, np.nan)
    freedom = None if found.freedom < 0 else int(found.freedom)
    return Covariance(kind, matrix, notes.tolist(), freedom)


def standard_errors(objective: "SharedObjective", runs: "Runs", good: np.ndarray) -> np.ndarray:
    """The default kind of errors for each problem; NaN unless it has a run that is `good`."""
    kind, space = DEFAULT_KIND[objective.problem.kind], objective.space
    errors = np.full((len(objective.usable), space.size), np.nan)
    _refuse_if_meaningless(objective, runs, kind)
    for part in runs.parts(good, objective.most_matrices):
        found = _covariances(objective, part, kind)
        known = space.fixed | (found.free & ~found.undetermined & ~found.on_kink[:, None])
        errors[part.problem] = np.where(known, np.linalg.norm(found.root, axis=2), np.nan)
    return errors


def _refuse_if_meaningless(objective: "Objective", runs: "Runs", kind: str) -> None:
    own = objective.problem.kind
    if (kind == "least squares" and own != kind) or (kind == "sandwich" and own == "function"):
        raise SymgdError(f"A {own} has no {kind} covariance. Use kind='information'.")
    if objective.l1.any() or (objective.has_switches and has_own_kinks(objective, runs.x[0])):
        raise SymgdError(f"The loss has kinks (an L1 penalty is one), {_NO_HESSIAN}")


@np.errstate(all="ignore")
def _covariances(objective: "Objective", runs: "Runs", kind: str) -> Covariances:
    mode = "normal" if kind == "least squares" else "hessian"
    loss, _, matrices = objective.expand(mode, runs.x, runs.problem)
    require_same_data(objective, runs, loss)
    free, at, on_kink = objective.space.inside(runs.x), runs, np.zeros(len(runs), bool)
    if objective.has_switches:
        nudge = Nudge(objective, runs, mode, matrices)
        x, matrices = nudge.untied()
        at = replace(runs, x=x)
        on_kink = nudge.finds_kink() if objective.kink_scale(runs.x[0]) else on_kink
    curvature = _curvature(objective, at, mode, matrices)
    scales, rows = objective.counts(runs.problem)
    root, freedom = (
        curvature.inverse_root() * np.sqrt(scales)[:, None, None],
        np.full(len(runs), -1),
    )
    if kind == "sandwich":
        root = root @ _root(_scores(objective, runs, root, curvature.is_ill_conditioned))
    elif objective.problem.kind == "least squares":  # the inverse is that of 2 JᵀJ
        freedom = np.maximum(rows.astype(int) * objective.residuals_in_a_row - curvature.rank, 0)
        squares = loss / scales
        if not objective.is_sum_of_squares:
            squares = objective.run(mode, runs.x, runs.problem, bare=True)[:, 0]
        root *= np.sqrt(np.where(freedom > 0, 2 * squares / freedom, np.nan))[:, None, None]
    involved, idle = curvature.undetermined, free & ~curvature.free
    flat = curvature.vectors * curvature.flat[:, None, :] * (involved / curvature.scales)[..., None]
    undetermined = involved | idle | runs.named
    return Covariances(root, flat, free, undetermined, curvature.rank, freedom, on_kink)


def _curvature(objective: "Objective", runs: "Runs", mode: str, matrices: np.ndarray) -> Curvature:
    """An entry that touches no row is left out, so that it cannot disturb the rest."""
    active = objective.space.inside(runs.x) & ~(abs(matrices) <= UNDERFLOW).all(axis=2)
    if mode == "normal":
        return objective.gauss_newton(matrices, active, runs)
    curvature = Curvature.of(matrices, active)
    objective.sharpen(curvature, runs.x, runs.problem, runs.loss)
    curvature.flat |= curvature.values < 0
    return curvature


def _scores(objective: "Objective", runs: "Runs", root: np.ndarray, poor: np.ndarray) -> np.ndarray:
    """Rᵀ (Σ g gᵀ) R. Where R is `poor`, each row's gradient must meet it before it is squared."""
    scores = np.empty_like(root)
    for part in runs.parts(~poor):
        plain = objective.run("scores", part.x, part.problem, bare=True)
        scores[~poor] = root[~poor].mT @ plain.reshape(-1, *root.shape[1:]) @ root[~poor]
    for part in runs.parts(poor):
        whitened = objective.run("whitened_scores", part.x, part.problem, root[poor], bare=True)
        scores[poor] = whitened.reshape(-1, *root.shape[1:])
    return scores


def _root(matrices: np.ndarray) -> np.ndarray:
    """A root of each positive semidefinite matrix; NaN for one that is not finite."""
    finite = np.isfinite(matrices).all(axis=(1, 2), keepdims=True)
    values, vectors = np.linalg.eigh(np.where(finite, matrices, 0))
    return np.where(finite, vectors * np.sqrt(np.maximum(values, 0))[:, None, :], np.nan)
