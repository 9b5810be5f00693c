"""The covariance of estimates, for one fit or many, from matrices that kernels sum over rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symgd.compiler.read.noise import CLUSTER, SIGMA
from symgd.errors import SymgdError, listing, suggestion
from symgd.fitting.curvature import UNDERFLOW, Curvature, outer
from symgd.fitting.stack import Stack
from symgd.inference.absorbed import means_taken_out, unobserved
from symgd.inference.clusters import cluster_scores, unit_scores
from symgd.inference.delta import Uncertainty
from symgd.inference.smoothness import Nudge, has_own_kinks
from symgd.inference.unchanged import require_same_data

if TYPE_CHECKING:
    from symgd.fitting.many import SharedObjective
    from symgd.fitting.objective import Objective
    from symgd.fitting.runs import Runs
    from symgd.fitting.space import Space

KINDS = ("information", "least squares", "sandwich", "cluster")
DEFAULT_KIND = {
    "loss": "sandwich",
    "least squares": "least squares",
    "likelihood": "information",
    "function": "information",
}
MOST_COVARIED = 5_000  # parameters; the matrix then takes 200 MB
_MOST_KEPT = 2**26  # entries of the covariances of many fits: 500 MB
_LEAST_EIGENVALUE = 1e-10  # of a correlation matrix that still gives errors to six digits
_SYNONYMS = {"hessian": "information", "observed": "information", "robust": "sandwich"}
_NO_HESSIAN = (
    "so its Hessian does not give standard errors. Use a bootstrap: "
    "confidence_intervals(method='bootstrap')."
)
ON_KINK = f"The loss has kinks, and the fit ended on one, {_NO_HESSIAN}"


class Errors(NamedTuple):
    """One fit's standard errors without their covariance. The fields are as in `Covariance`."""

    kind: str
    errors: np.ndarray
    notes: list[str]
    freedom: int | None
    rank: int | None = None

    @property
    def t_freedom(self) -> float:
        """Infinite for the normal distribution."""
        return math.inf if self.freedom is None else float(self.freedom)


Spectrum = Callable[["Objective", "Runs", str, np.ndarray], Curvature]


class Covariance(NamedTuple):
    """One fit's. `notes` say why an entry has no error; `freedom` is for Student's t.

    `root` and `flat` are as in `Uncertainty`. Files of version 1 have neither, and none has `rank`.
    """

    kind: str
    covariance: np.ndarray
    notes: list[str]
    freedom: int | None
    root: np.ndarray | None = None
    flat: np.ndarray | None = None
    rank: int | None = None

    @property
    def errors(self) -> np.ndarray:
        """The standard errors."""
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0))

    @property
    def t_freedom(self) -> float:
        """Infinite for the normal distribution."""
        return math.inf if self.freedom is None else float(self.freedom)

    def uncertainty(self) -> Uncertainty:
        """For the delta method, as a stack of one."""
        notes = np.array(self.notes)
        root = _root_from_entries(self.covariance, notes == "") if self.root is None else self.root
        flat = np.zeros((len(notes), 0)) if self.flat is None else self.flat
        parts = root, flat, notes == "not identifiable", notes == "on a bound", self.t_freedom
        return Uncertainty(*(np.asarray(part)[np.newaxis] for part in parts))


def _root_from_entries(covariance: np.ndarray, free: np.ndarray) -> np.ndarray:
    matrix = np.where(outer(free), covariance, 0)
    scales = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    root = _root((matrix / outer(scales))[np.newaxis])[0]
    if ((root**2).sum(axis=0) < _LEAST_EIGENVALUE).sum() > (matrix.diagonal() == 0).sum():
        raise SymgdError(
            "The parameters are so strongly correlated that this older file has too few digits "
            "for the error of a formula. Fit again."
        )
    return np.asarray(root * scales[:, None])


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


def covariance_of(
    objective: "Objective", run: "Runs", kind: str, usable: bool, spectrum: Spectrum | None = None
) -> Covariance:
    """The covariance of a single run. One that is not `usable` is no estimate, and gets NaN.

    `spectrum` gives the curvature of a fit that is not free to move in every direction.
    """
    refuse_if_meaningless(objective, run, kind)
    if (size := objective.space.size) > MOST_COVARIED:
        raise SymgdError(
            f"A covariance is limited to {MOST_COVARIED:,} parameters, not {size:,}. Past "
            "that, there are only standard errors, where the Hessian is sparse and can be "
            "factored, and without clusters. Use a bootstrap."
        )
    found = _covariances(objective, run, kind, spectrum)[0]
    if found.on_kink:
        raise SymgdError(ON_KINK)
    space, free, undetermined = objective.space, found.free, found.undetermined
    notes = notes_on(space, free, undetermined)
    known = (space.fixed & ~space.cancelled) | (free & ~undetermined & usable)
    matrix = np.where(outer(known), found.root @ found.root.T, np.nan)
    freedom = None if found.freedom < 0 else int(found.freedom)
    root, flat = found.root * (1 if usable else np.nan), found.flat[:, found.flat.any(axis=0)]
    flat_or_none = flat if flat.size else None
    return Covariance(kind, matrix, notes, freedom, root, flat_or_none, int(found.rank))


def notes_on(space: "Space", free: np.ndarray, undetermined: np.ndarray) -> list[str]:
    """Why each entry has no error, if it has none."""
    notes = np.array(["", "fixed", "on a bound", "not identifiable"], object)
    return list(notes[np.select([space.cancelled, space.fixed, ~free, undetermined], [3, 1, 2, 3])])


def uncertainty_of_many(
    objective: "SharedObjective", runs: "Runs", good: np.ndarray
) -> tuple[np.ndarray, dict[str, np.ndarray] | SymgdError]:
    """Each problem's standard errors, and its fields of `Uncertainty`; NaN unless it is `good`."""
    kind, space, count = (
        DEFAULT_KIND[objective.problem.kind],
        objective.space,
        len(objective.usable),
    )
    refuse_if_meaningless(objective, runs, kind)
    errors, is_kept = np.full((count, space.size), np.nan), count * space.size**2 <= _MOST_KEPT
    roots = np.full((count, space.size, space.size * is_kept), np.nan)
    masks = np.zeros((2, count, space.size), bool)
    every = Uncertainty(roots, roots[..., :0].copy(), masks[0], masks[1], np.full(count, np.nan))
    for part in runs.parts(good, objective.most_matrices):
        found = _covariances(objective, part, kind)
        known = space.fixed | (found.free & ~found.undetermined & ~found.on_kink[:, None])
        errors[part.problem] = np.where(known, np.linalg.norm(found.root, axis=2), np.nan)
        found.root[found.on_kink] = np.nan
        every[part.problem] = Uncertainty(
            found.root[..., : roots.shape[2]],
            found.flat[..., :0],
            found.undetermined,
            ~found.free & ~space.fixed,
            np.where(found.freedom < 0, np.inf, found.freedom),
        )
    too_many = f"The covariances of these fits exceed {_MOST_KEPT:,} entries. Fit fewer at once."
    return errors, vars(every) if is_kept else SymgdError(too_many)


def check_kind(objective: "Objective", kind: str) -> None:
    """Refuse a kind of covariance that this loss does not have."""
    own = objective.problem.kind
    if (kind == "least squares" and own != kind) or (kind == "sandwich" and own == "function"):
        raise SymgdError(f"A {own} has no {kind} covariance. Use kind='information'.")
    if kind == "cluster" and CLUSTER not in objective.problem.dataset.columns:
        raise SymgdError("This fit has no clusters. Give their labels to fit, as cluster=.")


def refuse_if_meaningless(objective: "Objective", runs: "Runs", kind: str) -> None:
    """Refuse that, and a loss whose Hessian says nothing of its errors."""
    check_kind(objective, kind)
    if objective.l1.any() or (objective.has_switches and has_own_kinks(objective, runs.x[0])):
        raise SymgdError(f"The loss has kinks (an L1 penalty is one), {_NO_HESSIAN}")


@np.errstate(all="ignore")
def _covariances(
    objective: "Objective", runs: "Runs", kind: str, spectrum: Spectrum | None = None
) -> Covariances:
    mode = "normal" if kind == "least squares" else "hessian"
    loss, _, matrices = objective.expand(mode, runs.x, runs.problem)
    require_same_data(objective, runs, loss)
    free, at, on_kink = objective.space.inside(runs.x), runs, np.zeros(len(runs), bool)
    if objective.has_switches:
        nudge = Nudge(objective, runs, matrices.diagonal(0, 1, 2))
        x, matrices = nudge.untied(mode, matrices)
        at = replace(runs, x=x)
        on_kink = nudge.finds_kink() if objective.kink_scale(runs.x[0]) else on_kink
    curvature = (spectrum or _curvature)(objective, at, mode, matrices)
    factors, freedom = noise_of(objective, runs, kind, loss, curvature.rank)
    root = curvature.inverse_root() * np.sqrt(factors)[:, None, None]
    if kind == "sandwich" and (objective.problem.is_linked or objective.problem.formula.effects):
        root = root @ _root(unit_scores(objective, runs.x[0], root[0])[np.newaxis])
    elif kind == "sandwich":
        root = root @ _root(_scores(objective, runs, root, curvature.is_ill_conditioned))
    elif kind == "cluster":
        scores = cluster_scores(objective, runs.x[0], root[0], curvature.rank[0])
        root = root @ _root(scores[np.newaxis])
    involved, idle = curvature.undetermined, free & ~curvature.free
    flat = curvature.vectors * curvature.flat[:, None, :] * (involved / curvature.scales)[..., None]
    undetermined = involved | idle | runs.named
    return Covariances(root, flat, free, undetermined, curvature.rank, freedom, on_kink)


def noise_of(
    objective: "Objective", runs: "Runs", kind: str, loss: np.ndarray, rank: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The factor on the inverse curvature; and the noise's degrees of freedom, or else -1."""
    (scales, rows), none = objective.counts(runs.problem), np.full(len(runs), -1)
    if kind in ("sandwich", "cluster") or objective.problem.kind != "least squares":
        return scales, none
    if SIGMA in objective.problem.formula.data:  # the inverse is that of 2 JᵀJ
        return 2 * scales, none
    observed = rows.astype(int) * objective.residuals_in_a_row
    observed -= unobserved(objective, runs.problem) + means_taken_out(objective, runs.problem)
    freedom = np.maximum(observed - rank, 0)
    if not objective.is_sum_of_squares:
        loss = scales * objective.run("gradient", runs.x, runs.problem, bare=True)[:, 0]
    return np.where(freedom > 0, 2 * loss / freedom, np.nan), freedom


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
