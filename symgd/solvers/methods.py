"""The solvers' settings."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

from symgd.compiler.read.declarations import is_sympy
from symgd.errors import SymgdError, listing, suggestion
from symgd.pickles import Pickled


def _check_rate(lr: Any, searchable: bool) -> None:
    if isinstance(lr, str) or is_sympy(lr) or (lr is None and searchable):
        return
    if not (isinstance(lr, numbers.Real) and 0 < float(lr) < math.inf):
        search = ", or None for a line search" if searchable else ""
        raise SymgdError(f"lr must be a positive number or a formula in t{search}; not {lr!r}.")


def _check_fraction(name: str, value: Any) -> None:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < 1):
        raise SymgdError(f"{name} must be at least 0 and under 1, not {value!r}.")


def check_count(name: str, value: Any, least: int = 1, optional: bool = False) -> None:
    """Refuse anything but a whole number from `least` on."""
    if value is None and optional:
        return
    whole = isinstance(value, numbers.Real) and float(value).is_integer()
    if not (whole and least <= value < 2**62):
        raise SymgdError(f"{name} must be a whole number from {least}, not {value!r}.")


@dataclass(frozen=True)
class GD(Pickled):
    """Gradient descent on all rows: w <- w - lr * gradient.

    Parameters
    ----------
    lr : float, formula in the step count `t` (from 0), or None
        The learning rate. None finds each step's by a line search.
    momentum : float
        With it, v <- momentum * v - lr * gradient and w <- w + v.
    nesterov : bool
        Whether momentum looks ahead.
    """

    lr: Any = None
    momentum: float = 0
    nesterov: bool = False

    def __post_init__(self) -> None:
        _check_rate(self.lr, searchable=not self.nesterov)
        _check_fraction("momentum", self.momentum)


@dataclass(frozen=True)
class SGD(Pickled):
    """Gradient descent on shuffled batches of rows. An iteration is one pass over all rows.

    Parameters
    ----------
    lr : float, or formula in the count of batches `t` (from 0)
    momentum : float
    nesterov : bool
    batch_size : int, or None for all rows
    """

    lr: Any = 0.01
    momentum: float = 0
    nesterov: bool = False
    batch_size: int | None = 32

    def __post_init__(self) -> None:
        _check_rate(self.lr, searchable=False)
        _check_fraction("momentum", self.momentum)
        check_count("batch_size", self.batch_size, optional=True)


@dataclass(frozen=True)
class Adam(Pickled):
    """Adam on shuffled batches of rows. An iteration is one pass over all rows.

    Parameters
    ----------
    lr : float, or formula in the count of batches `t` (from 0)
    beta1, beta2 : float
        How slowly the running means of the gradient and of its square forget.
    epsilon : float
    batch_size : int, or None for all rows
    """

    lr: Any = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    batch_size: int | None = 32

    def __post_init__(self) -> None:
        _check_rate(self.lr, searchable=False)
        for name in ("beta1", "beta2", "epsilon"):
            _check_fraction(name, getattr(self, name))
        check_count("batch_size", self.batch_size, optional=True)


@dataclass(frozen=True)
class LBFGS(Pickled):
    """Limited-memory BFGS, scaled by the Hessian's diagonal.

    Parameters
    ----------
    memory : int
        How many past steps shape the next.
    """

    memory: int = 10

    def __post_init__(self) -> None:
        check_count("memory", self.memory)


@dataclass(frozen=True)
class Newton(Pickled):
    """Trust-region Newton.

    Parameters
    ----------
    matrix_free : bool, optional
        Whether to use Hessian-vector products in place of the Hessian. By default, that is done
        for more than 500 parameters, unless the Hessian is sparse enough to factor.
    """

    matrix_free: bool | None = None


@dataclass(frozen=True)
class LM(Pickled):
    """Levenberg-Marquardt, for `LeastSquares`."""


Method = GD | SGD | Adam | LBFGS | Newton | LM
_BY_NAME = {kind.__name__.lower(): kind for kind in (GD, SGD, Adam, LBFGS, Newton, LM)}


def name_of_method(method: Method) -> str:
    """The name that stands for a method's default settings."""
    return type(method).__name__.lower()


def read_method(method: Any) -> Method | None:
    """Settings from a name, a class or settings. None stands for "auto"."""
    if isinstance(method, Method):
        return method
    name = method.__name__ if method in _BY_NAME.values() else str(method)
    folded = name.lower().replace("-", "")
    if folded not in ("auto", "none", *_BY_NAME):
        names = ["auto", *_BY_NAME]
        raise SymgdError(
            f"There is no method {name!r}.{suggestion(name, names)} Use {listing(names)}."
        )
    chosen: Method | None = _BY_NAME[folded]() if folded in _BY_NAME else None
    return chosen
