"""The axes that a user gives, or new ones."""

from typing import Any

import numpy as np

from symgd.errors import SymgdError, import_extra

PLAIN = {"parse_math": False}  # a $ in a user's name is not mathtext


def subplots(*shape: int, **options: Any) -> Any:
    """The axes of a new figure."""
    pyplot = import_extra("matplotlib.pyplot", "plot")
    return pyplot.subplots(*shape, layout="constrained", **options)[1]


def one(ax: Any) -> Any:
    """A single axes."""
    if ax is None:
        return subplots()
    if not hasattr(ax, "set_xlabel"):
        raise SymgdError(f"ax must be matplotlib axes, not a {type(ax).__name__}.")
    return ax


def pair(axes: Any) -> tuple[Any, Any]:
    """Axes for a curve, and lower ones for its residuals."""
    axes = subplots(2, sharex=True, height_ratios=(3, 1)) if axes is None else axes
    if np.shape(axes) != (2,):
        raise SymgdError("axes must be two, for the curve and the residuals: plt.subplots(2)[1].")
    return one(axes[0]), one(axes[1])
