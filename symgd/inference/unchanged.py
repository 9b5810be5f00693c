"""Tell whether the data, which a fit reads in place, is still what was fitted."""

from typing import TYPE_CHECKING

import numpy as np

from symgd.errors import SymgdError
from symgd.fitting.curvature import ROUNDING

if TYPE_CHECKING:
    from symgd.fitting.objective import Objective
    from symgd.fitting.runs import Runs

_SAME_DATA = 1e-6  # of the loss: two kernels agree closer than this, unless its terms cancel
_NO_LOSS = 1e-20  # what is left of a loss of 0 by the rounding of residuals
_JITTERS = (1, -2, 5, -11, 23, -47)  # units in the last place
_NOISE_MARGIN = 10
_FEW = 12  # parameters, for which JᵀJ costs little more than the gradient


def require_same_data(objective: "Objective", runs: "Runs", loss: np.ndarray | None = None) -> None:
    """Refuse to go on if the loss at the runs' points is not what the fit found."""
    if loss is None:  # LM has not compiled the kernel of the gradient alone
        is_cheap = objective.graphs.residuals and objective.space.size <= _FEW
        loss = objective.evaluate("normal" if is_cheap else "gradient", runs.x, runs.problem)[0]
    slack = _SAME_DATA * abs(runs.loss) + 10 * ROUNDING * abs(runs.first_loss) + _NO_LOSS
    gap = np.where(np.isfinite(runs.loss), abs(loss - runs.loss), 0)
    differs = ~(gap <= slack) & np.isfinite(runs.loss)
    for part in runs.parts(differs):
        if not (gap[differs] <= _NOISE_MARGIN * rounding_noise(objective, part)).all():
            raise SymgdError(
                "The data has been changed in place since the fit, so its errors cannot be "
                "computed now. Ask for them before changing it, or fit again."
            )


def rounding_noise(objective: "Objective", runs: "Runs") -> np.ndarray:
    """How much the loss changes when only the last bits of the parameters do."""
    pattern = np.arange(runs.x.shape[1])
    losses = [
        objective.value(runs.x + np.spacing(runs.x) * ulps * (1 + (pattern + k) % 3), runs.problem)
        for k, ulps in enumerate(_JITTERS)
    ]
    return np.asarray(np.ptp(losses, axis=0))
