"""The options of a fit."""

import math
import numbers
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

from symgd.errors import SymgdError, listing, suggestion
from symgd.runtime.threads import checked_threads
from symgd.solvers.methods import Method, check_count, read_method

DEFAULT_TOL = 1e-8


_HINTS = {  # for the names that other libraries have
    **dict.fromkeys(("lr", "momentum"), " Put it in the method, as in method=sg.GD(lr=0.1)."),
    **dict.fromkeys(("p0", "x0"), " The first guess is given as start=."),
    "constraints": " Constraints are given as subject_to=, to fit and minimize.",
    "absolute_sigma": " sigma= is always absolute; for relative errors, give weights=1/sigma**2.",
}


@dataclass(frozen=True)
class Options:
    """Checked options. `Loss.fit` documents them."""

    method: Method | None = None
    max_iter: int | None = None
    tol: float = DEFAULT_TOL
    bounds: Any = None
    fixed: Any = None
    subject_to: Any = None
    validation: Any = None
    patience: int = 10
    tune: Any = None
    starts: Any = None
    seed: int = 0
    threads: int | None = None
    progress: bool | None = None
    path: bool = False
    # How the data was read, for held-out data to be read alike. `weights` is a column's name.
    weights: str | None = None
    missing: str = "refuse"


def read_options(
    given: Mapping[str, Any], without: Collection[str] = (), taken: Collection[str] = ()
) -> Options:
    """Check options. None means the default.

    Those named in `without` do not apply, and the caller has `taken` some for itself.
    """
    known = [f.name for f in fields(Options) if f.name not in (*without, "weights", "missing")]
    given = {name: value for name, value in given.items() if value is not None}
    for name in sorted(given.keys() - set(known)):
        every = [*known, *taken]
        raise SymgdError(
            f"There is no option {name!r} here.{_HINTS.get(name) or suggestion(name, every)} "
            f"The options are {listing(every, len(every))}."
        )
    for name, least in (("max_iter", 0), ("seed", 0), ("patience", 1)):
        if name in given:
            check_count(name, given[name], least)
            given[name] = int(given[name])
    for name in ("bounds", "fixed", "tune"):
        if not isinstance(given.get(name, {}), Mapping):
            raise SymgdError(
                f"{name} must map names to values, not be a {type(given[name]).__name__}."
            )
    tol = given.get("tol", DEFAULT_TOL)
    if not (isinstance(tol, numbers.Real) and 0 <= float(tol) < math.inf):
        raise SymgdError(f"tol must be a number, 0 or more; not {tol!r}.")
    checked_threads(given.get("threads"))
    return Options(**{**given, "method": read_method(given.get("method", "auto"))})
