"""What a fit is asked for, whether it was just made or was loaded."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symgd.compiler.read.scope import ACCURACY
from symgd.errors import SymgdError
from symgd.inference.covariance import DEFAULT_KIND, Covariance, Errors, read_kind
from symgd.inference.effects import Extras

if TYPE_CHECKING:
    from symgd.inference.computed import Computed
    from symgd.runtime.problem import Problem


class Evidence:
    """What a fit knows beyond its point: computed from its data, or read from a file."""

    problem: "Problem | None" = None
    backend, accuracy = "auto", ACCURACY
    constraints: Sequence[str] = ()
    multipliers: Sequence[Any] = ()
    kind: str
    is_clustered: bool
    covariances: dict[str, Covariance]  # those that are at hand
    lone_errors: dict[str, Errors]  # and errors that were found without their covariance
    description: Any
    labels: Any
    names: Any
    critical_point: Any
    statistics: Any
    sample: Any

    @property
    def extras(self) -> Extras:
        """Results that only some fits have, each a dict of numbers and arrays. They are saved."""
        return {}

    def covariance_kind(self, kind: str | None) -> str:
        """The name of a kind of covariance, or of the default for None."""
        return read_kind(kind, "cluster" if self.is_clustered else DEFAULT_KIND[self.kind])

    def with_data(self, purpose: str) -> "Computed":
        """The evidence that holds the data, which this purpose needs."""
        raise SymgdError(f"A saved fit does not hold its data, which {purpose} needs. Fit again.")

    def covariance(self, kind: str | None) -> Covariance:
        """A covariance, of the default kind for None."""
        kind = self.covariance_kind(kind)
        if kind not in self.covariances:
            self.covariances[kind] = self._covariance(kind)
        return self.covariances[kind]

    def errors(self, kind: str | None) -> Covariance | Errors:
        """Standard errors, with their covariance unless they are far cheaper alone."""
        kind = self.covariance_kind(kind)
        if kind not in self.covariances | self.lone_errors and (found := self._lone_errors(kind)):
            self.lone_errors[kind] = found
        return self.lone_errors.get(kind) or self.covariance(kind)

    def _covariance(self, kind: str) -> Covariance:
        raise NotImplementedError

    def _lone_errors(self, kind: str) -> Errors | None:
        return None

    def residuals(self) -> np.ndarray:
        """Each row's, at the estimate."""
        raise NotImplementedError
