"""Judge the points that no solver has certified, whatever the solver believes of them.

Most are clear minima, which one more gradient shows. The others are left to `survey`.
"""

import numpy as np

from symgd.fitting.curvature import ROUNDING, UNDERFLOW, WEAK
from symgd.fitting.objective import Objective
from symgd.fitting.ridge import is_held_by_ridge
from symgd.fitting.runs import DEGENERATE, MINIMUM, RUNAWAY, SLOPING, UNJUDGED, Runs
from symgd.fitting.site import STEADY, Site, negligible_gain
from symgd.fitting.survey import survey
from symgd.solvers import state
from symgd.solvers.task import MOST_DENSE

_RAY = (2.0, 1e2, 1e4, 1e8)  # multiples of the way from the start, out to where any well has ended


def judge(objective: Objective, runs: Runs, second_order: bool) -> None:
    """Give each run its verdict. The search was by Newton or LM if `second_order`."""
    with np.errstate(all="ignore"):
        is_large = objective.space.size > MOST_DENSE and not objective.is_shared
        # Such a solver has tested its own step, with more digits than the spectrum keeps.
        at_rest = (runs.stop == state.CONVERGED) & second_order
        if is_large and len(runs) == 1:
            runs.point[:] = _proved(objective, runs, bool(at_rest[0]))
            if runs.point[0] != UNJUDGED:
                return
        site = Site.about(objective, runs)
        if not at_rest.all():
            at_rest |= _is_stationary(objective, site)
        runs.point[:] = MINIMUM
        clear = site.passing(at_rest, lambda part: _model_holds(objective, part))
        for part in site.parts(~clear):
            _judge_doubtful(objective, part, at_rest[~clear], second_order)


def _proved(objective: Objective, run: Runs, at_rest: bool) -> int:
    """The verdict on a large fit, if its ridge or its sparse factor proves one; else UNJUDGED."""
    if is_held_by_ridge(objective, run):
        return MINIMUM
    if not objective.judges_by_factor(run):
        return UNJUDGED
    from symgd.fitting.factored import judge_by_factor

    return judge_by_factor(objective, run, at_rest)


def falls_outward(objective: Objective, runs: Runs) -> np.ndarray:
    """Whether the loss never rises along the ray from the start through the point."""
    way, loss = runs.x - runs.start, runs.loss
    with np.errstate(all="ignore"):
        far = runs.start + _RAY[-1] * way
        falling = (objective.space.clip(far) == far).all(axis=1) & (loss < runs.first_loss)
        for stretch in _RAY:
            before, loss = loss, objective.value(runs.start + stretch * way, runs.problem, falling)
            falling &= np.maximum(loss, -1 / UNDERFLOW) <= np.maximum(before, -1 / UNDERFLOW)
    return np.asarray(falling & way.any(axis=1) & (loss < runs.loss))


def _is_stationary(objective: Objective, site: Site) -> np.ndarray:
    """Whether the reduction that Newton predicts is 0, as far as the tolerance can tell."""
    norm, accuracy = site.curvature.norm, objective.accuracy
    step, gained = site.curvature.solve_absolute(site.slope), site.gained
    predicted = (site.slope * step).sum(axis=1) / 2
    if (small := predicted <= negligible_gain(objective, site.loss, site.runs.first_loss)).all():
        return np.asarray(small)
    # A loss whose minimum is 0 never gains little against itself, so the step must tell. The
    # minimum may also lie at 0, so the start lends it a size.
    length, size = norm(step), norm(site.runs.x * ~site.idle)
    reach = np.maximum(size, (site.negative == 0) * norm(site.runs.start * ~site.idle) / 10)
    near = (length <= accuracy * reach) & (predicted <= accuracy * np.minimum(gained, 1))
    return np.asarray(small | near | (length <= ROUNDING / 10 * size))


def _model_holds(objective: Objective, site: Site) -> np.ndarray:
    """Whether the curvature is positive, and the same all over the region that rounding blurs.

    The test is the gradient after a move along every eigenvector at once: past Newton's step, and
    far enough for the loss to rise surely. A curvature that fades, or is itself noise, fails it.
    """
    curvature, runs = site.curvature, site.runs
    holds = (curvature.values[:, 0] > WEAK) & (curvature.diagonal.min(axis=1) > UNDERFLOW)
    if not holds.any():
        return np.asarray(holds)
    roots = np.sqrt(curvature.values)
    step = curvature.components(site.slope) / roots
    least = np.maximum(np.sqrt(site.margin), ROUNDING * curvature.norm(runs.x))
    height = np.maximum(least, 2 * abs(step).max(axis=1))[:, None]
    move = curvature.direction(np.copysign(height, -step) / roots)
    if not objective.has_spectrum:  # these eigenvectors leave most entries out
        move += np.copysign(height / curvature.scales, -site.slope) * curvature.free
    x = objective.space.clip(np.where(holds[:, None], runs.x + move, runs.x))
    change = objective.evaluate("gradient", x, runs.problem)[1] - site.gradient
    if objective.has_spectrum:
        misses = curvature.components(change) / roots - roots * curvature.weights(x - runs.x)
    else:
        change -= objective.run("hvp", runs.x, runs.problem, x - runs.x)
        by_entry = change * curvature.free / curvature.scales
        misses = np.hstack([curvature.components(change) / roots, by_entry])
    return np.asarray(holds & (abs(misses) < STEADY * height).all(axis=1))


def _judge_doubtful(
    objective: Objective, site: Site, at_rest: np.ndarray, second_order: bool
) -> None:
    runs = site.runs
    _refine(objective, site)
    if objective.is_convex_quadratic:  # every stationary point is a minimum
        runs.named[:] = site.curvature.undetermined | site.idle
        runs.point[runs.named.any(axis=1)] = DEGENERATE
    else:
        # Where Newton has stalled, the loss may show a way on, or that there is no end.
        for part in site.parts(at_rest | (second_order & (runs.stop == state.STALLED))):
            survey(objective, part)
    flat = np.isin(runs.point, (MINIMUM, DEGENERATE))
    unseen = _is_swamped(objective, site) & np.isnan(runs.escape_gain)
    sloping = unseen | (~at_rest & (flat | (runs.point < RUNAWAY) & (site.negative > 0)))
    runs.point[sloping], runs.named[sloping] = SLOPING, False
    outward = runs.passing(sloping & ~unseen, lambda part: falls_outward(objective, part))
    runs.point[outward] = RUNAWAY


def _refine(objective: Objective, site: Site) -> None:
    """An ill-conditioned Jacobian can determine what its square, the Hessian, seems not to."""
    if not (objective.is_sum_of_squares and objective.has_spectrum):
        return
    for part in site.parts(site.curvature.flat.any(axis=1) & (site.negative == 0)):
        normal = objective.expand("normal", part.runs.x, part.runs.problem)[2]
        refined = objective.gauss_newton(normal, part.curvature.free, part.runs)
        better = ~refined.flat.any(axis=1) | objective.is_convex_quadratic
        part.curvature[better] = refined[better]


def _is_swamped(objective: Objective, site: Site) -> np.ndarray:
    """Whether there is a plain slope, and yet the loss is too large to have shown any gain."""
    steepness = np.linalg.norm(site.slope / site.curvature.scales, axis=1)
    extent = site.curvature.norm(np.where(site.runs.x == 0, site.size, site.runs.x))
    return np.asarray(site.runs.is_unmoved & (steepness > objective.accuracy * extent))
