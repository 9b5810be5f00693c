"""Prove the minimum of a large penalised fit from a gradient, where Lanczos's method needs dozens.

If the rows' Hessian C has no negative curvature and the penalty's is diag(m), then Newton predicts
a reduction of at most Σ g²/2m. The few entries U without a penalty, such as an intercept, are taken
out first: C is at least C[:, U] C[U, U]⁻¹ C[U, :].
"""

import functools
import math
from dataclasses import replace

import numpy as np

from symgd.compiler.graph.build import le, select
from symgd.compiler.graph.convexity import AFFINE, Shapes
from symgd.compiler.graph.facts import Sign
from symgd.compiler.graph.node import ZERO, const
from symgd.compiler.graph.walk import dependents
from symgd.compiler.graphs import Graphs
from symgd.compiler.read.formula import Formula
from symgd.compiler.read.tensor import Tensor
from symgd.fitting.curvature import UNDERFLOW, WEAK, Curvature
from symgd.fitting.dependence import curvature_in_predictor
from symgd.fitting.objective import Objective
from symgd.fitting.runs import Runs
from symgd.fitting.site import STEADY, negligible_gain, sure_margin

_MOST_UNPENALISED = 8  # each costs a Hessian product


def is_held_by_ridge(objective: Objective, run: Runs) -> bool:
    """Whether a single run is proved to be at a minimum. False says nothing."""
    moduli = _ridge(objective, run.x[0])
    if moduli is None or objective.problem.is_linked or objective.problem.formula.effects:
        return False
    bare = (moduli == 0) & ~objective.space.fixed
    if bare.sum() > _MOST_UNPENALISED or (guarded := _guarded(objective)) is None:
        return False
    loss, gradient, _ = guarded.evaluate("gradient", run.x, run.problem)
    if not np.isfinite(loss[0]) or not objective.space.inside(run.x)[0, bare].all():
        return False
    slope, free = (part[0] for part in objective.descent(run.x, gradient))
    predicted, slope = _without(objective, run, np.flatnonzero(bare), gradient[0], slope)
    predicted += (slope**2 / moduli)[free & ~bare].sum() / 2
    return bool(predicted <= negligible_gain(objective, loss, run.first_loss)[0])


def _ridge(objective: Objective, x: np.ndarray) -> np.ndarray | None:
    """The penalty's Hessian, if it is diagonal, constant and not negative."""
    if (penalty := objective.evaluator.penalty) is None:
        return None
    terms, names = penalty.program.modes.curvatures, penalty.program.modes.calculus.names
    crossed = any(term.places[0] != term.places[1] for term in terms)
    if crossed or dependents([term.value for term in terms], names):
        return None
    moduli = penalty.run("diagonal", x)[1 + len(x) :]
    return moduli if (moduli >= 0).all() else None


def _guarded(objective: Objective) -> Objective | None:
    """The objective, but infinite where a row may have negative curvature; None if that is hard."""
    least, greatest = curvature = _curvature_as_typed(objective.problem.formula)
    by_kind = {"likelihood": greatest <= 0, "least squares": curvature == AFFINE}
    if by_kind.get(objective.problem.kind, least >= 0):
        return objective
    graphs = None if objective.kink_scale(objective.l1) else _with_guard(objective.graphs)
    return None if graphs is None else objective.with_graphs(graphs, {})


@functools.lru_cache(maxsize=64)
def _curvature_as_typed(formula: Formula) -> Sign:
    names = {param.name for param in formula.params}
    roots = [output.node for output in formula.outputs]
    signs = [Shapes(root, names, {}).curvatures[root] for root in roots]
    return min(sign[0] for sign in signs), max(sign[1] for sign in signs)


@functools.lru_cache(maxsize=64)
def _with_guard(graphs: Graphs) -> Graphs | None:
    if (second := curvature_in_predictor(graphs)) is None:
        return None
    loss = graphs.outputs[0].node + select(le(ZERO, second), ZERO, const(math.inf))
    return replace(graphs, outputs=(Tensor(loss),), residuals=())


def _without(
    objective: Objective, run: Runs, bare: np.ndarray, gradient: np.ndarray, slope: np.ndarray
) -> tuple[float, np.ndarray]:
    """The reduction that the bare entries predict, and the slope that their step leaves.

    The first is infinite unless their curvature is positive, and holds over a sure rise.
    """
    if not len(bare):
        return 0.0, slope
    units = np.zeros((len(bare), len(slope)))
    units[np.arange(len(bare)), bare] = 1
    columns = np.array([objective.evaluator.run("hvp", run.x[0], unit) for unit in units])
    own = Curvature.of(columns[None, :, bare], np.ones((1, len(bare)), bool))
    if not (own.values.min() > WEAK and own.diagonal.min() > UNDERFLOW):
        return math.inf, slope
    height, roots = np.sqrt(sure_margin(run.loss, run.first_loss)[0]), np.sqrt(own.values)
    moved = objective.space.clip(run.x + own.direction(height / roots) @ units)
    change = objective.evaluate("gradient", moved, run.problem)[1] - gradient
    step = own.solve(slope[None, bare])[0]
    predicted = float(step @ slope[bare])
    holds = abs(own.components(change[:, bare]) / roots - height) < STEADY * height
    within = holds.all() and predicted < height**2 / 4
    return predicted / 2 if within else math.inf, slope - step @ columns
