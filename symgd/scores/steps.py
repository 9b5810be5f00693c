"""The gradient and the curvature that a booster fits its next tree to."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from symgd.errors import SymgdError
from symgd.runtime.threads import run_tasks, thread_count
from symgd.scores.loss import ScoreLoss
from symgd.scores.meaning import is_monotone

_WIDEST_EXPONENT, _BISECTIONS = 64.0, 9
_SAMPLED_ROWS, _SHORTEST_SEEN = 20_000, 0.02
_ROUNDING = 1e-12
_LEARNING_RATE = 0.1  # a usual one, as a booster does not tell its own
_LEAST_CURVATURE = 0.05  # for which the boosters' default limits make sense; the logistic has 1/4
_CHUNK_ROWS = 2**16

Weights = np.ndarray | None


class Targets(NamedTuple):
    """Each row's y, and the two values that it takes if it is a classifier's label."""

    values: np.ndarray
    labels: tuple[float, ...] = ()


def tree_targets(
    loss: ScoreLoss, s: np.ndarray, targets: Targets, weights: Weights, newton: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted slopes and curvatures. A row of weight 0 does not count, whatever its loss."""
    y = targets.values
    _, slope, curvature = table = loss.derivatives(2, s, y)
    surveys = by_chunk(_survey, table, weights)
    least, most = surveys[:, 0].min(), surveys[:, 1].max()
    size, pull, sloping = surveys[:, 2:].sum(axis=0)
    if not np.isfinite(size + pull):
        require_finite(table[:2], s, y)
    # A leaf is -Σslope / Σcurvature, which is useless once the curvature gives out.
    is_sound = least > 0 or (least == 0 and not slope[curvature == 0].any())
    may_be_exact = newton and is_sound and 0 < most < np.inf
    if may_be_exact and _rise(loss, s, y, weights, table) <= _ROUNDING * size:
        return _scaled(table, weights, 1 / _curvature_unit(loss, y, most))
    if not sloping:
        return slope, np.ones(len(s)) if weights is None else weights.copy()
    # A classifier's loss falls for ever, so its greatest curvature is the only scale that it has.
    if not np.isfinite(steepest := max(-least, most)):
        steepest = abs(curvature[np.isfinite(curvature)]).max(initial=0)
    if steepest and targets.labels and all(is_monotone(loss, label) for label in targets.labels):
        by_chunk(lambda part: np.multiply(part[1] != 0, steepest, out=part[2]).size, table)
        bend = steepest * sloping
    else:
        curvature[:] = _safe_curvature(loss, s, y, slope, steepest)
        bend = _sum(curvature, weights)
    # XGBoost makes no split that gains under 1e-6, and gains go as the square of the steps.
    boost = np.clip(_SHORTEST_SEEN * bend / pull, 1, 1e8) ** 2
    # With a mean of 1, the boosters' limits on a leaf's curvature count rows, as for least squares.
    return _scaled(table, weights, boost * (len(s) if weights is None else weights.sum()) / bend)


def by_chunk(work: Callable[..., Any], *arrays: np.ndarray | None) -> np.ndarray:
    """What some work gives for each chunk of the rows, which are the arrays' last axis.

    A few plain passes over all rows would take as long as the derivatives. Chunks stay in the
    cache, and go to threads.
    """
    rows = max(array.shape[-1] for array in arrays if array is not None)
    spans = [slice(first, first + _CHUNK_ROWS) for first in range(0, rows, _CHUNK_ROWS)]
    results: list[Any] = [None] * len(spans)

    def task(k: int) -> None:
        with np.errstate(all="ignore"):
            results[k] = work(*(None if each is None else each[..., spans[k]] for each in arrays))

    run_tasks(task, len(spans), thread_count(None))
    return np.array(results)


def _sum(values: np.ndarray, weights: Weights) -> Any:
    """Not by BLAS, whose last bits depend on its threads."""
    return np.einsum("i->", values) if weights is None else np.einsum("i,i", values, weights)


def _survey(table: np.ndarray, weights: Weights) -> tuple[Any, ...]:
    """The curvature's range, and the sums of |loss|, of |slope| and of the rows with a slope.

    Rows of no weight are first set to 0.
    """
    if weights is not None and weights.min() == 0:
        table[:, weights == 0] = 0
    value, slope, curvature = table
    sloping = np.count_nonzero(slope != 0) if weights is None else _sum(slope != 0, weights)
    sums = _sum(abs(value), weights), _sum(abs(slope), weights), sloping
    return curvature.min(), curvature.max(), *sums


def _scaled(table: np.ndarray, weights: Weights, factor: float) -> tuple[np.ndarray, np.ndarray]:
    def scale(part: np.ndarray, weights: Weights) -> None:
        part *= factor if weights is None else factor * weights

    if weights is not None or factor != 1:
        by_chunk(scale, table[1:], weights)
    return table[1], table[2]


def require_finite(table: np.ndarray, s: np.ndarray, y: np.ndarray) -> None:
    """Refuse the first row that has an entry which is not finite."""
    finite = np.isfinite(table).all(axis=0)
    if not finite.all():
        row = int(np.argmin(finite))
        raise SymgdError(
            f"The loss or its slope is not finite in row {row}, where s = {s[row]:g} and y = "
            f"{y[row]:g}. Check the targets, write the loss so that any s is allowed (exp(s) for a "
            "positive mean), or lower the learning rate."
        )


def _rise(
    loss: ScoreLoss, s: np.ndarray, y: np.ndarray, weights: Weights, table: np.ndarray
) -> Any:
    """How much Newton's steps would raise the loss if each row had a leaf to itself.

    Far out on a loss that turns linear, the curvature is so slight that they overshoot.
    """

    def step(part: np.ndarray, s: np.ndarray, into: np.ndarray) -> None:
        np.divide(part[1], part[2], out=into)
        into[part[1] == 0] = 0
        into *= -_LEARNING_RATE
        into += s

    def change(part: np.ndarray, after: np.ndarray, weights: Weights) -> Any:
        after -= part[0]
        after[part[1] == 0] = 0
        return _sum(after, weights)

    by_chunk(step, table, s, moved := np.empty(len(s)))
    with np.errstate(invalid="ignore"):
        return by_chunk(change, table, loss(moved, y), weights).sum()


def _curvature_unit(loss: ScoreLoss, y: np.ndarray, most: float) -> float:
    """1, but for a loss that is flat everywhere, as one in the units of large targets may be.

    The boosters' limits on a leaf's curvature would allow it no split.
    """
    if most >= _LEAST_CURVATURE:
        return 1.0
    # A loss bends most where the score meets the target, or at a classifier's boundary.
    probed = loss.derivatives(2, np.stack([y, np.zeros_like(y)]), y)[2]
    peak = probed[np.isfinite(probed)].max(initial=most)
    return float(peak) if peak < _LEAST_CURVATURE else 1.0


def _safe_curvature(
    loss: ScoreLoss, s: np.ndarray, y: np.ndarray, slope: np.ndarray, steepest: float
) -> np.ndarray:
    """The curvature of a parabola with each row's slope, and its vertex at the row's best score.

    This is reweighted least squares: a leaf is a weighted mean of its rows' distances to their best
    scores, so it cannot run away, whatever the unit of y. A row with no best score gets `steepest`.
    """
    downhill = -np.sign(slope)
    distance = _distance_downhill(loss, s, y, downhill)
    # Without a floor, a row that sits on a kink would hold its whole leaf still.
    secant = abs(slope) / np.maximum(distance, _short(distance[slope != 0], y[slope != 0]))
    rises_again = loss(s + 4 * downhill * distance, y) > loss(s + downhill * distance, y)
    return np.where(rises_again | (slope == 0) | (steepest == 0), secant, steepest)


def _short(distance: np.ndarray, y: np.ndarray) -> float:
    """The lower quartile. Equal targets count once, or many zeros would shrink it to nothing."""
    sample = slice(None, None, -(-len(y) // _SAMPLED_ROWS))
    _, target, counts = np.unique(y[sample], return_inverse=True, return_counts=True)
    return float(np.quantile(np.bincount(target, distance[sample]) / counts, 0.25))


def _distance_downhill(
    loss: ScoreLoss, s: np.ndarray, y: np.ndarray, downhill: np.ndarray
) -> np.ndarray:
    """How far each row's loss goes on falling, to within a fifth, by bisection on the exponent."""
    exponent = np.full(len(s), _WIDEST_EXPONENT)
    for step in _WIDEST_EXPONENT / 2.0 ** np.arange(_BISECTIONS):
        slope = loss.derivatives(1, s + downhill * np.exp2(exponent - step), y)[1]
        exponent -= step * (np.sign(slope) != -downhill)
    return np.asarray(np.exp2(exponent))
