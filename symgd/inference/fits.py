"""The result of many fits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symgd import pickles
from symgd.errors import SymgdError, import_extra
from symgd.inference.delta import Uncertainty
from symgd.inference.estimate import Estimate, estimates
from symgd.inference.predict import Fitted
from symgd.runtime.data.categories import encode
from symgd.runtime.data.points import split

# Each of these is first a function of the data, and then its result or its refusal.
_LAZY = ("_errors", "_uncertainty", "_statistics")
_TOO_OLD = "These fits were stored by an older symgd, with their standard errors only. Fit again."


@pickles.result
@dataclass(eq=False, repr=False)
class Fits:
    """The result of `Loss.fit_many`. Arrays have a leading axis of problems.

    Attributes
    ----------
    x : ndarray
        The parameters, flat.
    names : list of str
        A name for each of their entries.
    loss, iterations : ndarray
    status : ndarray of str
        "converged", or why not.
    groups : ndarray
        Each problem's value of `by`, in sorted order; or its number.
    """

    x: np.ndarray
    shapes: Mapping[str, tuple[int, ...]]
    names: list[str]
    loss: np.ndarray
    iterations: np.ndarray
    status: np.ndarray
    groups: np.ndarray
    by: str
    _errors: Any
    _uncertainty: Any = None
    _statistics: Any = None
    _context: Any = None
    _objective: Any = None

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The parameters by name."""
        return split(self.x, self.shapes)

    @property
    def converged(self) -> np.ndarray:
        """Whether each fit reached a minimum."""
        return np.asarray(self.status == "converged")

    @property
    def stderr(self) -> dict[str, np.ndarray]:
        """Standard errors by name: NaN where a fit failed, or a parameter is on a bound."""
        return split(self._known("_errors").copy(), self.shapes)

    @property
    def statistics(self) -> dict[str, np.ndarray]:
        """As on a `Fit`, with an entry for each problem: NaN where one does not apply to it."""
        return {name: values.copy() for name, values in self._known("_statistics").items()}

    def estimate(self, formula: Any, data: Any = None, level: float = 0.95) -> Estimate:
        """Return a formula in the parameters, with its error and interval, for each problem.

        Parameters
        ----------
        formula, data, level
            As for `Fit.estimate`. The data is the same for all problems.

        Returns
        -------
        Estimate
            Its `value`, `stderr`, `lower` and `upper` have a leading axis of problems.
        """
        uncertainty = Uncertainty(**self._known("_uncertainty"))
        fitted = Fitted(self.shapes, self.names, **self._context)
        return estimates(
            fitted, np.ascontiguousarray(self.x, float), uncertainty, formula, data, level
        )

    def plot(self, ax: Any = None, kind: str = "curve", groups: Any = None) -> Any:
        """Draw each problem's rows with its curve and band, and return the matplotlib axes.

        Parameters
        ----------
        ax : Axes, or a pair of them, optional
        kind : {"curve", "residuals"}
        groups : list, optional
            Those of `groups` to draw. By default, up to 100 of the first.
        """
        from symgd.plot.many import picture

        kind, ax = (ax, None) if isinstance(ax, str) else (kind, ax)
        return picture(self, kind, ax, groups)

    def _settled(self, name: str) -> Any:
        if callable(work := getattr(self, name)):
            try:
                setattr(self, name, work())
            except SymgdError as refusal:
                return refusal
        return getattr(self, name)

    def _known(self, name: str) -> Any:
        if (found := self._settled(name)) is None:
            raise SymgdError(_TOO_OLD)
        if isinstance(found, SymgdError):
            raise found
        return found

    def detached(self) -> "Fits":
        """A copy that holds its errors and statistics, and not the data."""
        return replace(self, _objective=None, **{name: self._settled(name) for name in _LAZY})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self.detached())

    @staticmethod
    def joined(parts: Sequence["Fits"], levels: Sequence[Any] | None = None) -> "Fits":
        """The fits of disjoint groups, as one: sorted, or in the order of these `levels`."""
        if not parts or any(part.names != parts[0].names for part in parts):
            raise SymgdError(
                "The groups have no rows, or differ in their parameters. Declare the shapes."
            )
        groups = np.concatenate([part.groups for part in parts])
        order = np.argsort(encode("by", groups, levels) if levels else groups, kind="stable")
        names = ("x", "loss", "iterations", "status", "groups")
        arrays: Any = {
            n: np.concatenate([getattr(part, n) for part in parts])[order] for n in names
        }
        for name in _LAZY:
            arrays[name] = _joined(
                [part._settled(name) for part in parts], [*map(len, parts)], order
            )
        return replace(parts[0], **arrays)

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row for each problem, indexed by `groups`."""
        pandas, errors = import_extra("pandas", "pandas"), self._settled("_errors")
        names = [*self.names, *(f"{name}_stderr" for name in self.names)]
        table = np.hstack([self.x, errors]) if isinstance(errors, np.ndarray) else self.x
        index = pandas.Index(self.groups, name=self.by)
        frame = pandas.DataFrame(table, index, names[: table.shape[1]], copy=True)
        for name in ("loss", "converged", "status", "iterations"):
            frame.insert(frame.shape[1], name, getattr(self, name), allow_duplicates=True)
        return frame

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        counts = ", ".join(
            f"{count:,} {status}" for status, count in Counter(self.status.tolist()).most_common()
        )
        return f"<Fits of {' '.join(self.shapes)}: {counts}>"


def _joined(parts: list[Any], lengths: list[int], order: np.ndarray) -> Any:
    """Arrays, or dicts of them, end to end and then in order; or the first refusal."""
    if refusal := next((part for part in parts if isinstance(part, SymgdError)), None):
        return refusal
    if not isinstance(parts[0], dict):
        return np.concatenate(parts)[order]
    pairs = list(zip(parts, lengths, strict=True))
    return {
        name: np.concatenate([part.get(name, np.full(n, np.nan)) for part, n in pairs])[order]
        for name in max(parts, key=len)
    }
