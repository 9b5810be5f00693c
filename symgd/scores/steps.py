"""The gradient and the curvature that a booster fits its next tree to."""

import numpy as np

from symgd.errors import SymgdError
from symgd.scores.loss import ScoreLoss

_WIDEST_EXPONENT, _BISECTIONS = 64.0, 9
_SAMPLED_ROWS, _SHORTEST_SEEN = 20_000, 0.02
_ROUNDING = 1e-12
_LEARNING_RATE = 0.1  # a usual one, as a booster does not tell its own
_LEAST_CURVATURE = 0.05  # for which the boosters' default limits make sense; the logistic has 1/4


def tree_targets(
    loss: ScoreLoss, s: np.ndarray, y: np.ndarray, weights: np.ndarray, newton: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted slopes and curvatures. A row of weight 0 does not count, whatever its loss."""
    _, slope, curvature = table = np.where(weights > 0, loss.derivatives(2, s, y), 0)
    require_finite(table[:2], s, y)
    # A leaf is -Σslope / Σcurvature, which is useless once the curvature gives out.
    sound = ((curvature > 0) & (curvature < np.inf)) | ((curvature == 0) & (slope == 0))
    if newton and sound.all() and curvature.any() and _descends(loss, s, y, weights, table):
        scaled = weights / _curvature_unit(loss, y, curvature)
        return scaled * slope, scaled * curvature
    if not slope.any():
        return slope, weights.copy()
    safe = _safe_curvature(loss, s, y, table)
    # With a mean of 1, the boosters' limits on a leaf's curvature count rows, as for least squares.
    scaled = weights / np.average(safe, weights=weights)
    # XGBoost makes no split that gains under 1e-6, and gains go as the square of the steps.
    step = np.sum(scaled * abs(slope)) / weights.sum()
    scaled *= np.clip(_SHORTEST_SEEN / step, 1, 1e8) ** 2
    return scaled * slope, scaled * safe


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


def _descends(
    loss: ScoreLoss, s: np.ndarray, y: np.ndarray, weights: np.ndarray, table: np.ndarray
) -> bool:
    """Whether Newton's steps would lower the loss if each row had a leaf to itself.

    Far out on a loss that turns linear, the curvature is so slight that they overshoot.
    """
    value, slope, curvature = table
    with np.errstate(all="ignore"):
        step = np.where(slope == 0, 0, _LEARNING_RATE * slope / curvature)
        rise = np.where(step == 0, 0, loss(s - step, y) - value)
        return bool(weights @ rise <= _ROUNDING * (weights @ abs(value)))


def _curvature_unit(loss: ScoreLoss, y: np.ndarray, curvature: np.ndarray) -> float:
    """1, but for a loss that is flat everywhere, as one in the units of large targets may be.

    The boosters' limits on a leaf's curvature would allow it no split.
    """
    if curvature.max() >= _LEAST_CURVATURE:
        return 1.0
    # A loss bends most where the score meets the target, or at a classifier's boundary.
    probed = loss.derivatives(2, np.stack([y, np.zeros_like(y)]), y)[2]
    peak = probed[np.isfinite(probed)].max(initial=curvature.max())
    return float(peak) if peak < _LEAST_CURVATURE else 1.0


def _safe_curvature(loss: ScoreLoss, s: np.ndarray, y: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The curvature of a parabola with each row's slope, and its vertex at the row's best score.

    This is reweighted least squares: a leaf is a weighted mean of its rows' distances to their best
    scores, so it cannot run away, whatever the unit of y.
    """
    _, slope, curvature = table
    downhill = -np.sign(slope)
    distance = _distance_downhill(loss, s, y, downhill)
    # Without a floor, a row that sits on a kink would hold its whole leaf still.
    secant = abs(slope) / np.maximum(distance, _short(distance[slope != 0], y[slope != 0]))
    # A classifier's loss falls for ever, so its greatest curvature is the only scale that it has.
    rises_again = loss(s + 4 * downhill * distance, y) > loss(s + downhill * distance, y)
    steepest = abs(curvature[np.isfinite(curvature)]).max(initial=0)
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
