"""Type a formula; get its derivatives checked, compiled and optimised on your data."""

from symgd.errors import ConvergenceWarning, SymgdError

__version__ = "0.1.0"
__all__ = ["ConvergenceWarning", "SymgdError"]
