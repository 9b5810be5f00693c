"""Prove the minimum of a large fit from a sparse factor of its Hessian.

The test is that for a small fit, with the factor's conjugate directions in place of eigenvectors.
"""

from functools import partial
from typing import Any

import numpy as np

from symgd.fitting.curvature import ROUNDING
from symgd.fitting.objective import Objective
from symgd.fitting.runs import DEGENERATE, MINIMUM, UNJUDGED, Runs
from symgd.fitting.site import STEADY, negligible_gain, sure_margin
from symgd.solvers.sparse.model import model_of
from symgd.solvers.sparse.split import LEAST_FOR_STEPS, Product, SplitFactor


def judge_by_factor(objective: Objective, run: Runs, at_rest: bool) -> int:
    """A single run's verdict, or UNJUDGED. `at_rest` is whether Newton found its own step small."""
    model, name, x = model_of(objective.evaluator), objective.exact_matrix, run.x[0]
    loss, gradient, _ = objective.evaluate("gradient", run.x, run.problem)
    slope, free = (part[0] for part in objective.descent(run.x, gradient))
    matrix, product, split = model.curvatures.at(name, x), model.product(name, x), model.split
    margin, is_quadratic = sure_margin(loss, run.first_loss)[0], objective.is_convex_quadratic
    pressed = (abs(gradient[0]) - objective.l1) ** 2 > margin * abs(matrix.diagonal())
    if not (is_quadratic or (free | pressed | objective.space.fixed).all()):
        return UNJUDGED
    factorise = split.resolve if is_quadratic else partial(split.update, least=LEAST_FOR_STEPS)
    if not (factorise(matrix, free, product) and split.is_resolved):
        return UNJUDGED
    step = _whitened(split, slope)
    if not (at_rest or step @ step / 2 <= negligible_gain(objective, loss, run.first_loss)[0]):
        return UNJUDGED
    if not is_quadratic:  # for which every stationary point is a minimum
        asleep = split.idle.any() and objective.reached(run.problem)[0, split.idle].any()
        height = max(
            np.sqrt(margin), ROUNDING * np.linalg.norm((x * split.scales)[free & ~split.idle])
        )
        move = _unwhitened(split, np.copysign(height := max(height, 2 * abs(step).max()), -step))
        if asleep or split.flat.any():
            return UNJUDGED
        misses = _misses(
            objective, run, move, gradient[0], product if split.weak.any() else matrix.dot
        )
        if not (abs(_whitened(split, misses)) < STEADY * height).all():
            return UNJUDGED
    run.named[0] = split.undetermined
    return DEGENERATE if run.named.any() else MINIMUM


def _misses(
    objective: Objective, run: Runs, move: np.ndarray, gradient: np.ndarray, product: Product
) -> np.ndarray:
    """What the Hessian leaves unexplained of the gradient's change over a move."""
    x = objective.space.clip(run.x + move)
    change = objective.evaluate("gradient", x, run.problem)[1][0] - gradient
    return np.asarray(change - product(x[0] - run.x[0]))


def _whitened(split: SplitFactor, gradient: np.ndarray) -> Any:
    """The slopes along conjugate directions, each of which has the curvature 1."""
    ordinary = split.sparse.root_times(split.sparse.solve(gradient), transposed=True)
    return np.concatenate([ordinary, gradient @ split.weak_root])


def _unwhitened(split: SplitFactor, weights: np.ndarray) -> Any:
    """The move that is a sum of those directions."""
    ordinary, weak = np.split(weights, [len(split.scales)])
    return split.sparse.solve(split.sparse.root_times(ordinary)) + split.weak_root @ weak
