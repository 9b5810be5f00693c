"""Whether a sparse factor of the curvature repays its cost, which is counted in gradients."""

import math

from symgd.runtime.evaluator import Evaluator
from symgd.solvers.task import MOST_FACTORED

AT_ONCE = 200  # gradients: L-BFGS and the verdict on its end seldom take fewer
IF_SLOW = 5000  # and these, once it has proved slow
MOST_TRIPLETS = 2**26  # which take two gigabytes while they are sorted
MOST_WORK = 5e10  # operations of one factor, during which Ctrl-C is not seen
_DENSE_SHARE = 0.25  # of a matrix's entries: with more triplets, a dense matrix is better
_STEPS = 10  # that a fit takes, each with a matrix and its factor
_PER_TRIPLET, _PER_PARAMETER = 100, 100  # instructions: to sort one; and in a step of L-BFGS


def is_sparse_within(evaluator: Evaluator, matrix: str, gradients: float = math.inf) -> bool:
    """Whether a fit that factors this matrix costs no more than so many gradients.

    The cheap tests come first, so that a dense problem compiles and imports nothing.
    """
    if type(evaluator) is not Evaluator or evaluator.takes_limits:  # no other has triplets
        return False
    if evaluator.program.modes.iterates:
        return False
    count, size = evaluator.count_triplets(matrix), evaluator.size
    if count > MOST_TRIPLETS or (count > _DENSE_SHARE * size**2 and size <= MOST_FACTORED):
        return False
    budget = gradients * (evaluator.plan("gradient").cost + _PER_PARAMETER * size)
    budget -= _PER_TRIPLET * count
    if (
        budget < 0
        or (budget := budget - _STEPS * evaluator.plan(f"triplet_values {matrix}").cost) < 0
    ):
        return False
    from symgd.solvers.sparse.model import model_of

    return model_of(evaluator).is_within(matrix, min(budget / _STEPS, MOST_WORK), 2 * MOST_WORK)
