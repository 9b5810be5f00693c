"""L-BFGS. Bounds and L1 terms are met by taking each step in the box of the projected gradient."""

from typing import Any

import numpy as np

from symgd.solvers import objective, state
from symgd.solvers import primitives as p
from symgd.solvers.line_search import Iterate, Ray, search
from symgd.solvers.many import each_problem
from symgd.solvers.objective import end, take
from symgd.solvers.primitives import dot, entries, routine, view

SETTINGS = p.layout(
    memory=int,
    scales=int,  # the address of a guess at the inverse Hessian's diagonal
    count=int,  # of the pairs stored so far
    stretch=float,  # s.y / y.y of the last pair, by which the guess is multiplied
)
_WOLFE = 0.9  # the line search's curvature condition
_ZERO_LOSS = 1e-12  # a loss whose minimum is 0 has the scale: this * its total reduction


@routine
def entry(run_address: int) -> int:
    """The solver, as `forms` calls it."""
    return each_problem(_minimise, run_address)


@routine
def _minimise(run: Any) -> None:
    """Descend along the slope as bent by the last few steps."""
    own, n = p.record(run.settings, SETTINGS), run.size
    vectors = view(take(run, 5 * n), (5, n))
    outs = view(take(run, 2 * n + 2), (2, n + 1))
    pairs = view(take(run, 2 * own.memory * n), (own.memory, 2, n))
    weights = view(take(run, 2 * own.memory), (2, own.memory))
    here, trial = Iterate(view(run.x, (run.size,)), outs[0]), Iterate(vectors[2], outs[1])
    ray = Ray(vectors[0], vectors[1], vectors[3:])
    if not run.begun:
        own.count, own.stretch = 0, 1.0
        objective.begin(run, state.GRADIENT, here.x, here.out)
    while objective.goes_on(run):
        objective.project_gradient(run, here.x, here.out[1:], ray.slope, ray.box)
        _direction(run, own, ray, pairs, weights)
        if run.constrained:
            _keep_inside(here.x, ray.box, ray.step)
        predicted = -dot(ray.slope, ray.step) / 2
        if predicted == 0 or (own.count > 0 and _is_negligible(run, predicted, here.out[0])):
            end(run, state.CONVERGED)
        if not objective.may_step(run):
            break
        if predicted > 0 and search(run, here, ray, 1.0, _WOLFE, trial) > 0:
            _remember(own, here, trial, ray.box, pairs, weights[0])
            p.copy(trial.x, here.x)
            p.copy(trial.out, here.out)
        elif own.count:
            own.count = 0  # try once more, without the memory
            continue
        else:
            end(run, state.STALLED)
        if run.status == state.RUNNING:
            objective.count_step(run, here.x, here.out[0])
        objective.end_if_unbounded(run, here.out[0])


@routine
def _is_negligible(run: Any, predicted: float, loss: float) -> bool:
    """Whether a predicted reduction is within tol² of the scale of the loss."""
    scale = max(objective.loss_scale(run, loss), _ZERO_LOSS * objective.total_reduction(run, loss))
    return bool(predicted <= p.square(run.tol) * scale)


@routine
def _direction(run: Any, own: Any, ray: Ray, pairs: Any, weights: Any) -> None:
    """The two-loop recursion. `weights` holds each pair's 1/(s.y), and room for its coefficient."""
    step, scales, stretch = ray.step, view(own.scales, (run.size,)), own.stretch
    oldest = max(own.count - own.memory, 0)
    for k in entries(0, len(step)):
        step[k] = -ray.slope[k]
    for age in range(own.count - oldest):
        slot = (own.count - 1 - age) % own.memory
        weights[1, slot] = weights[0, slot] * dot(pairs[slot, 0], step)
        p.add_multiple(-weights[1, slot], pairs[slot, 1], step)
    for k in entries(0, len(step)):
        step[k] *= stretch * scales[k]
    for number in range(oldest, own.count):
        slot = number % own.memory
        factor = weights[1, slot] - weights[0, slot] * dot(pairs[slot, 1], step)
        p.add_multiple(factor, pairs[slot, 0], step)


@routine
def _keep_inside(x: Any, box: Any, step: Any) -> None:
    for k in entries(0, len(x)):
        blocked = objective.points_outside(x[k], step[k], box[0, k], box[1, k])
        step[k] = p.where(blocked, 0.0, step[k])


@routine
def _remember(own: Any, here: Iterate, trial: Iterate, box: Any, pairs: Any, inverses: Any) -> None:
    """Store a step s and its change of gradient y, unless s.y shows no positive curvature."""
    old, new, scales = here.out[1:], trial.out[1:], view(own.scales, here.x.shape)
    curvature = size = 0.0
    for k in entries(0, len(old)):
        change = p.where(box[0, k] < box[1, k], new[k] - old[k], 0.0)
        curvature = p.plus(curvature, (trial.x[k] - here.x[k]) * change)
        size = p.plus(size, scales[k] * p.square(change))
    if curvature > 0 and np.isfinite(curvature / size + 1 / curvature):
        slot = own.count % own.memory
        for k in entries(0, len(old)):
            pairs[slot, 0, k] = trial.x[k] - here.x[k]
            pairs[slot, 1, k] = p.where(box[0, k] < box[1, k], new[k] - old[k], 0.0)
        inverses[slot], own.stretch, own.count = 1 / curvature, curvature / size, own.count + 1
