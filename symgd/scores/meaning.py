"""What a loss means by its `s` and `y`, found by trying it on a few numbers.

The same model is written for labels 0/1 or ±1, and with the score as the mean or as its logarithm.
The wrong reading would still fit, and predict nonsense.
"""

import functools

import numpy as np
from scipy.special import softmax

from symgd.api.function import compile
from symgd.errors import SymgdError
from symgd.runtime.pointwise import pointwise
from symgd.scores.loss import ScoreLoss, statement_of

_SCORES = np.array([-2.7, -1.3, -0.6, -0.2, 0.2, 0.6, 1.3, 2.7])
_EVERY_SCALE = np.outer([-1, 1], np.exp2(np.arange(-64, 66, 1 / 32))).ravel()
_LINKS = ("s", "exp(s)", "sigmoid(s)", "exp(s) - 1", "softplus(s)", "normal_cdf(s)")


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    return bool(np.isfinite(a).all() and np.allclose(a, b, rtol=1e-9, atol=1e-12 * abs(a).max()))


def _shape_of(loss: ScoreLoss, scores: np.ndarray, label: float) -> np.ndarray:
    """The loss of one label, but for an added constant."""
    values = loss(scores, label)
    with np.errstate(invalid="ignore"):
        return np.asarray(values - values[0])


@functools.lru_cache(maxsize=64)
def ignores(loss: ScoreLoss, label: float) -> bool:
    """Whether rows with this label have the same loss at every score."""
    return not _shape_of(loss, _SCORES, label).any()


@functools.lru_cache(maxsize=64)
def is_monotone(loss: ScoreLoss, label: float) -> bool:
    """Whether the loss of this label never turns, so that no score is its best."""
    slopes = loss.derivatives(1, _EVERY_SCALE, label)[1]
    return not ((slopes < 0).any() and (slopes > 0).any())


def is_unbounded(loss: ScoreLoss, label: float) -> bool:
    """Whether the loss of this label falls without end as the score falls."""
    near, far, farther = loss(np.array([-0.5, -100.0, -200.0]), label).tolist()
    return bool(farther < far < near and far - farther >= 0.1 * (near - far))


def suits(loss: ScoreLoss, negative: float) -> bool:
    """Whether y = 1 pulls the score above 0, and y = `negative` pulls it below."""
    low, high = loss(np.array([[-0.5], [0.5]]), np.array([negative, 1.0]))
    return bool(low[0] < high[0] and high[1] < low[1]) and not is_unbounded(loss, negative)


def negative_label(loss: ScoreLoss, asked: object = "auto") -> float:
    """The `y` of the negative class, 0 or -1. The positive class is 1 either way."""
    if asked not in ("auto", 0, -1):
        raise SymgdError(f"negative_label must be 'auto', 0 or -1, not {asked!r}.")
    tried = [label for label in (-1.0, 0.0) if asked in ("auto", label)]
    fitting = [label for label in tried if suits(loss, label)]
    if not fitting:
        raise SymgdError(
            "A classifier's loss must be lower for s > 0 where y = 1, and for s < 0 where y = "
            f"{' or '.join(f'{label:g}' for label in tried)}, and must have a floor. This one does "
            "not. Check its signs: 'log(1 + exp(-y*s))' and 'log(1 + exp(s)) - y*s' both do."
        )
    shapes = {label: _shape_of(loss, _SCORES, label) for label in fitting}
    if len(fitting) == 1 or _same(*shapes.values()):
        return fitting[0]
    mirrored = _shape_of(loss, -_SCORES, 1.0)
    for label, shape in shapes.items():
        if _same(shape, mirrored):
            return label
    raise SymgdError(
        "The loss makes sense both for y in {0, 1} and for y in {-1, 1}, with different results. "
        "Say which it is written for: negative_label=0 or negative_label=-1."
    )


def probabilities(loss: ScoreLoss, negative: float, scores: np.ndarray) -> np.ndarray:
    """The chances of the two classes, on a new last axis, at which each score is the best one.

    There the expected slope is 0, so each class's chance goes as the other's slope.
    """
    slopes = loss.derivatives(1, scores[..., None], np.array([1.0, negative]))[1]
    pulls = np.maximum(slopes * [-1, 1], 0)
    with np.errstate(invalid="ignore"):
        shares = pulls / pulls.sum(axis=-1, keepdims=True)
    certain = np.stack([scores <= 0, scores > 0], axis=-1)  # where the slopes under- or overflow
    return np.where(np.isfinite(shares).all(axis=-1, keepdims=True), shares, certain)


def has_probabilities(loss: ScoreLoss, negative: float) -> bool:
    """Whether each score stands for a chance of its own. With the hinge loss it does not."""
    chances = probabilities(loss, negative, np.linspace(-0.8, 0.8, 9))[:, 1]
    return bool((np.diff(chances) > 1e-9).all())


def is_softmax(loss: ScoreLoss) -> bool:
    """Whether a joint loss is least, on average, where the softmax of `s` is the truth."""
    function, scores = compile(loss.formula, "s"), _SCORES[[1, 4, 6]]
    slopes = np.array([function.gradient(scores, {**loss.constants, "y": k}) for k in range(3)])
    return bool(abs(softmax(scores) @ slopes).max() < 1e-9 * abs(slopes).max())


def linked(link: object, scores: np.ndarray) -> np.ndarray:
    """A formula in `s` alone, at each score."""
    statement = statement_of(link)
    if list(statement.lower().data) != ["s"]:
        raise SymgdError(f"link must be 'auto' or a formula in s alone, such as 'exp(s)': {link}")
    return np.asarray(pointwise(statement, "s", 0, {"s": scores})[0])


def implied_link(loss: ScoreLoss) -> str:
    """The formula in `s` that gives the target for which `s` is the best score."""
    scores = _SCORES[_SCORES > 0]
    if _same(loss(scores + 1, scores[::-1] + 1), loss(scores, scores[::-1])):
        return "s"  # a loss of y - s
    for link in _LINKS:
        below, at, above = loss(scores + np.array([[-1e-4], [0], [1e-4]]), linked(link, scores))
        if ((at <= below) & (at <= above) & (2 * at < below + above)).all():
            return link
    raise SymgdError(
        "Cannot tell from the loss which y a score s predicts. Give that formula, as in "
        "link='s' or link='exp(s)'."
    )


def first_score(loss: ScoreLoss, y: np.ndarray, weights: np.ndarray | None) -> float:
    """A score near the targets or near their logarithm, as a robust loss is flat far from them."""
    weights = np.ones(len(y)) if weights is None else weights
    y, weights = y[weights > 0].astype(float), weights[weights > 0]
    median = np.quantile(y, 0.5, weights=weights, method="inverted_cdf")
    with np.errstate(all="ignore"):
        mean = np.average(y, weights=weights)
        guesses = np.array([0.0, median, mean, np.log(abs(mean))])
        totals = np.array([loss(guess, y) @ weights for guess in guesses])
        return float(guesses[np.argmin(np.where(np.isfinite(totals + guesses), totals, np.inf))])
