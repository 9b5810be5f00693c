"""The way to the intervals that take further fits."""

from typing import TYPE_CHECKING

import numpy as np

from symgd.errors import SymgdError, listing, suggestion
from symgd.fitting.status import AS_ASKED
from symgd.inference.bootstrap import bootstrap
from symgd.inference.covariance import check_kind
from symgd.inference.evidence import Evidence
from symgd.inference.profile import Profile

if TYPE_CHECKING:
    from symgd.inference.computed import Computed

METHODS = ("wald", "profile", "bootstrap")
# A loss that falls for ever, toward a limit, still has a profile that rises on the other side.
USABLE = {"profile": ("converged", "no minimum"), "bootstrap": ("converged",)}


def by_refits(
    evidence: Evidence,
    method: str,
    level: float,
    kind: str | None,
    samples: int,
    seed: int,
    progress: bool | None,
) -> np.ndarray:
    """The lower and upper ends of all entries."""
    if not (isinstance(method, str) and method in METHODS):
        raise SymgdError(
            f"There is no method {method!r} for intervals.{suggestion(str(method), METHODS)} "
            f"Use {listing(METHODS)}."
        )
    computed, kind = _checked(evidence, method, kind)
    space = computed.objective.space
    if method == "bootstrap":
        ends = bootstrap(computed, level, kind, samples, seed, progress)
    else:
        ends, (free,) = np.array([computed.run.x[0]] * 2), (~space.fixed).nonzero()
        ends[:, free] = Profile(computed, kind).ends(free, level, progress)
    return np.where(space.cancelled, np.nan, ends)


def profile_of(evidence: Evidence, kind: str | None = None) -> Profile:
    """The profile of a fit that has one."""
    return Profile(*_checked(evidence, "profile", kind))


def _checked(evidence: Evidence, method: str, kind: str | None) -> tuple["Computed", str]:
    computed, kind = evidence.with_data(f"a {method}"), evidence.covariance_kind(kind)
    check_kind(computed.objective, kind)
    if computed.status not in USABLE[method]:
        advice = "Fit without stopping early" if computed.status in AS_ASKED else "See fit.message"
        raise SymgdError(
            f"A {method} starts from a minimum, but this fit's status is {computed.status!r}. "
            f"{advice}."
        )
    return computed, kind
