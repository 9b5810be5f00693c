"""The result of many fits."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symgd import pickles
from symgd.errors import SymgdError, import_extra
from symgd.runtime.data.categories import encode
from symgd.runtime.data.points import split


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
    _errors: Callable[[], np.ndarray] | np.ndarray | SymgdError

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
        errors = self._settled()
        if isinstance(errors, SymgdError):
            raise errors
        return split(errors, self.shapes)

    def _settled(self) -> np.ndarray | SymgdError:
        if callable(self._errors):
            try:
                self._errors = self._errors()
            except SymgdError as refusal:
                return refusal
        return self._errors

    def detached(self) -> "Fits":
        """A copy that holds its errors and not the data."""
        return replace(self, _errors=self._settled())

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
        errors: list[Any] = [part._settled() for part in parts]
        refusal = next((error for error in errors if isinstance(error, SymgdError)), None)
        names = ("x", "loss", "iterations", "status", "groups")
        arrays: Any = {
            n: np.concatenate([getattr(part, n) for part in parts])[order] for n in names
        }
        return replace(parts[0], **arrays, _errors=refusal or np.concatenate(errors)[order])

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row for each problem, indexed by `groups`."""
        pandas, errors = import_extra("pandas", "pandas"), self._settled()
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
