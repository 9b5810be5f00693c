"""A start for a covariance whose entries are parameters, from a fit of its Cholesky factor.

Most steps in the entries themselves would leave the valid matrices. In the factor none does.
"""

from collections.abc import Iterator

import numpy as np

from symgd.compiler.graph.build import add_all
from symgd.compiler.graph.node import Node
from symgd.compiler.graph.walk import replace
from symgd.compiler.read.cholesky import Matrix
from symgd.errors import SymgdError
from symgd.fitting.objective import Objective
from symgd.fitting.runs import SAME_LOSS
from symgd.fitting.space import Start
from symgd.progress import Progress
from symgd.runtime.evaluator import Evaluator
from symgd.solvers import state
from symgd.solvers.launch import Outcome, launch
from symgd.solvers.methods import Newton
from symgd.solvers.task import Task

_MOST_STEPS, _TOL = 300, 1e-8
_NEARER = 1e-3  # at 0 itself, the quotients in the factor of L @ L.T have no value


def start_from_factors(objective: Objective, start: Start) -> Start:
    """The end of that fit; or the start as it was, if there is no such covariance."""
    found = list(_bare_covariances(objective))
    if not found or objective.options.max_iter is not None:
        return start
    x, products = objective.first_point(start), dict[Node, Node]()
    for matrix, places in found:
        if not (np.linalg.eigvalsh(x[places]) > 0).all():
            return start
        below = np.tril_indices(len(matrix))
        x[places[below]] = np.linalg.cholesky(x[places])[below]
        for i, j in np.transpose(below).tolist():
            products[matrix[i][j]] = add_all(matrix[i][k] * matrix[j][k] for k in range(j + 1))
    graphs = objective.graphs.with_roots(replace(objective.graphs.roots, products))
    evaluator = objective.with_graphs(graphs, {}).evaluator
    end = _minimum(objective, evaluator, x, np.concatenate([p.diagonal() for _, p in found]))
    x = end.x.copy()
    for _, places in found:
        x[places] = np.tril(end.x[places]) @ np.tril(end.x[places]).T
        if _is_singular(evaluator, end, places.diagonal()) and not _is_constrained(objective):
            shown = [[float(f"{entry:.4g}") for entry in row] for row in x[places]]
            raise SymgdError(
                f"The best covariance is singular: {shown}. A fit of its own entries cannot end "
                "there. Write it as [[s**2, rho*s*r], [rho*s*r, r**2]], or as L @ L.T with "
                "L = [[a, 0], [b, c]]."
            )
    return Start({}, x) if np.isfinite(objective.evaluator.run("gradient", x)).all() else start


def _minimum(
    objective: Objective, evaluator: Evaluator, x: np.ndarray, diagonal: np.ndarray
) -> Outcome:
    """The diagonal may take either sign, since on a bound at 0 it would have no slope."""
    lower = objective.space.lower.copy()
    lower[diagonal] = -np.inf
    box = lower, objective.space.upper, objective.l1
    task = Task(evaluator, Newton(), *box, _MOST_STEPS, _TOL, is_rough=True)
    outcome = launch(task, x, None, Progress(False, None, ""))
    if outcome.error:
        raise outcome.error
    return outcome


def _is_singular(evaluator: Evaluator, end: Outcome, diagonal: np.ndarray) -> bool:
    """Whether the loss is as low with an entry of the factor's diagonal much nearer 0."""
    trials = (np.where(np.arange(len(end.x)) == k, _NEARER * end.x, end.x) for k in diagonal)
    ceiling = end.loss + SAME_LOSS * abs(end.loss)
    is_least = end.status in (state.CONVERGED, state.STALLED)
    return is_least and any(evaluator.run("value", trial)[0] <= ceiling for trial in trials)


def _is_constrained(objective: Objective) -> bool:
    """Whether there are more constraints than those that make covariances symmetric."""
    formula, constraints = objective.problem.formula, objective.problem.dataset.constraints
    ties = sum(len(effects.mirrored(formula.demands.params)) for effects in formula.effects)
    return constraints is not None and len(constraints.stated) > ties


def _bare_covariances(objective: Objective) -> Iterator[tuple[Matrix, np.ndarray]]:
    """Each whose entries are distinct, free parameters; with their positions in a point."""
    space = objective.space
    for matrix in (effects.covariance for effects in objective.problem.formula.effects):
        entries, side = [entry for row in matrix for entry in row], len(matrix)
        if not side or not all(e.op == "load" and e.attr.name in space.spans for e in entries):
            continue
        each = [space.positions(entry, objective.sizes) for entry in entries]
        if any(len(positions) != 1 for positions in each):
            continue
        places = np.reshape(each, (side, side))
        lowest = np.where(np.eye(side), 0, -np.inf)
        is_free = (space.lower[places] == lowest).all() and np.isinf(space.upper[places]).all()
        if is_free and len(set(places[np.tril_indices(side)])) == side * (side + 1) // 2:
            yield matrix, places
