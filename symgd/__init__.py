"""Type a formula; get its derivatives checked, compiled and optimised on your data."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from symgd.errors import ConvergenceWarning, SymgdError
from symgd.pickles import ReleasedModules

if TYPE_CHECKING:
    from symgd.api.calculus import gradient, hessian, jacobian
    from symgd.api.function import compile
    from symgd.api.losses import LeastSquares, Likelihood, Loss
    from symgd.checking import check
    from symgd.compiler.read.builders import (
        dot,
        find_root,
        logsumexp,
        matrix,
        norm1,
        normal_cdf,
        prev,
        sigmoid,
        softplus,
        vector,
    )
    from symgd.inference.comparison import compare
    from symgd.inference.fit import Fit
    from symgd.inference.storage import load
    from symgd.solvers.interrupt import Interrupted
    from symgd.solvers.methods import GD, LBFGS, LM, SGD, Adam, Newton

__version__ = "0.1.0"
__all__ = [
    "GD", "LBFGS", "LM", "SGD", "Adam", "ConvergenceWarning", "Fit", "Interrupted", "LeastSquares",
    "Likelihood", "Loss", "Newton", "SymgdError", "check", "compare", "compile", "dot", "find_root",
    "gradient", "hessian", "jacobian", "load", "logsumexp", "matrix", "norm1", "normal_cdf",
    "prev", "sigmoid", "softplus", "vector",
]  # fmt: skip

# Names are imported on first use, so that a script in text never waits for SymPy.
_HOMES = {
    "api.calculus": "gradient jacobian hessian",
    "checking": "check",
    "inference.fit": "Fit",
    "inference.comparison": "compare",
    "solvers.interrupt": "Interrupted",
    "solvers.methods": "GD SGD Adam LBFGS Newton LM",
    "inference.storage": "load",
    "api.function": "compile",
    "api.losses": "Loss LeastSquares Likelihood",
    "compiler.read.builders": "vector matrix dot sigmoid softplus logsumexp normal_cdf norm1 "
    "find_root prev",
}
sys.meta_path.append(ReleasedModules())


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            globals()[name] = getattr(importlib.import_module(f"symgd.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'symgd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
