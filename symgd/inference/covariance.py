"""The covariance of estimates, from matrices that kernels sum over rows. All take stacks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symgd.errors import SymgdError, listing, suggestion

KINDS = ("information", "least squares", "sandwich")
DEFAULT_KIND = {
    "loss": "sandwich",
    "least squares": "least squares",
    "likelihood": "information",
    "function": "information",
}
_SYNONYMS = {"hessian": "information", "observed": "information", "robust": "sandwich"}
_ROUNDING = 1e-13


def read_kind(kind: str | None, default: str) -> str:
    """The name of a kind of covariance."""
    name = default if kind is None else str(kind).lower().replace("_", " ")
    name = _SYNONYMS.get(name, name.removeprefix("observed "))
    if name not in KINDS:
        raise SymgdError(
            f"There is no covariance {kind!r}.{suggestion(name, KINDS)} Use {listing(KINDS)}."
        )
    return name


def _unit_scales(matrix: np.ndarray, free: np.ndarray) -> np.ndarray:
    diagonal = np.diagonal(matrix, axis1=-2, axis2=-1)
    return np.where(free & (diagonal > 0), 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1)), 0)


def _outer(vector: np.ndarray) -> np.ndarray:
    return vector[..., :, None] * vector[..., None, :]


def invert(matrix: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pseudo-inverse among the free entries; which entries it leaves undetermined; the rank."""
    scales = _unit_scales(matrix, free)
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix * _outer(scales), posinf=0, neginf=0))
    return _from_spectrum(values, vectors, values > _ROUNDING * matrix.shape[-1], scales)


def _from_spectrum(
    values: np.ndarray, vectors: np.ndarray, kept: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    inverse = (vectors / np.where(kept, values, np.inf)[..., None, :]) @ vectors.mT
    loose = ((abs(vectors) > 1e-6) & ~kept[..., None, :]).any(axis=-1)
    return inverse * _outer(scales), loose, kept.sum(axis=-1)


def invert_normal(
    normal: np.ndarray, free: np.ndarray, whitened: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `invert` for JᵀJ, without the loss of digits. `whitened(V)` gives (J V)ᵀ(J V)."""
    scales, size = _unit_scales(normal, free), len(normal)
    gram, basis, factor = normal * _outer(scales), np.diag(scales), np.eye(size)
    for last in (False, False, True):
        values, vectors = np.linalg.eigh(gram)
        last = last or values[-np.count_nonzero(scales) :].min() > 1e-6
        roots = np.sqrt(np.maximum(values, 0 if last else _ROUNDING))
        factor = (roots[:, None] * vectors.T) @ factor
        if last:
            break
        basis = np.ascontiguousarray(basis @ (vectors / roots))
        gram = whitened(basis)
    _, singular, rows = np.linalg.svd(factor)
    return _from_spectrum(singular**2, rows.T, singular > _ROUNDING, scales)


def blank(covariance: np.ndarray, unknown: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """NaN for the entries that have no standard error, but 0 for those that were fixed."""
    return np.where(_outer(~unknown | fixed), covariance, np.nan)


def residual_variance(squares: Any, freedom: Any) -> np.ndarray:
    """Twice s², as the matrices that it multiplies are inverses of 2 JᵀJ."""
    return np.where(freedom > 0, 2 * squares / np.maximum(freedom, 1), np.nan)
