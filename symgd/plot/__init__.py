"""Pictures of fits and formulas. Each function takes matplotlib axes, and returns them."""

from symgd.plot.fits import curve, history
from symgd.plot.formulas import paths, taylor

__all__ = ["curve", "history", "paths", "taylor"]
