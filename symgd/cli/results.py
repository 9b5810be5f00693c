"""The outcome of `symgd fit`, as text, JSON and CSV."""

import csv
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from symgd.api.losses import Loss
from symgd.cli.columns import Rows
from symgd.errors import SymgdError
from symgd.inference.digits import to_precision
from symgd.inference.estimate import Estimate
from symgd.inference.intervals import USABLE
from symgd.inference.tables import text_table

_FORMULA_LIKE = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


class Result:
    """A fit, or many, with the further results that were asked for."""

    fit: Any
    rows: Rows

    def add(self, formulas: list[str], profile: bool) -> None:
        """Compute the estimates of formulas, and the profile intervals if they are wanted."""
        self.estimates = {formula: self.fit.estimate(formula) for formula in formulas}
        self.profile = None
        if profile and self.fit.status in USABLE["profile"]:  # any other fit has warned already
            self.profile = self.fit.confidence_intervals(method="profile")

    def document(self) -> dict[str, Any]:
        """What --json prints."""
        fit, estimates = self.fit, {text: found._asdict() for text, found in self.estimates.items()}
        return {
            "params": fit.params,
            "stderr": errors_of(fit),
            "loss": fit.loss,
            "converged": fit.converged,
            "status": fit.status,
            "dropped": self.rows.dropped,
            "statistics": fit.statistics,
            **({"estimates": estimates} if estimates else {}),
            **({"profile": self.profile} if self.profile else {}),
        }

    def _estimates(self, axes: int) -> Iterator[tuple[str, Estimate]]:
        """Each entry of each formula, but for so many leading axes."""
        for text, found in self.estimates.items():
            for at in np.ndindex(np.shape(found.value)[axes:]):
                entry = f"({text})[{', '.join(map(str, at))}]" if at else text
                yield entry, Estimate(*(np.asarray(part)[(..., *at)] for part in found))


class Single(Result):
    """One fit of all rows."""

    def __init__(self, loss: Loss, rows: Rows, settings: dict[str, Any]) -> None:
        noise = {"weights": rows.weights, "sigma": rows.sigma, "cluster": rows.clusters}
        self.rows, self.fit = rows, loss.fit(rows.data, **noise, **settings)
        self.fit.dropped, self.converged = rows.dropped, self.fit.converged

    def document(self) -> dict[str, Any]:
        """What --json prints."""
        more = {"message": self.fit.message, "names": self.fit.names}
        parts = ("multipliers", "effects", "effects_stderr", "effects_levels")
        present = {part: found for part in parts if (found := getattr(self.fit, part))}
        return {**super().document(), **more, **present}

    def text(self, by: str) -> str:
        """What is printed otherwise."""
        parts = [self.fit.summary()]
        if self.estimates:
            rows = [[text, *_cells(*map(float, found))] for text, found in self._estimates(0)]
            parts += ["", *text_table([["formula", "estimate", "stderr", "lower", "upper"], *rows])]
        if self.profile:
            lower, upper = (
                np.hstack([np.ravel(e[k]) for e in self.profile.values()]) for k in (0, 1)
            )
            rows = [
                [name, *(to_precision(end, (ends[1] - ends[0]) / 4) for end in ends)]
                for name, *ends in zip(self.fit.names, lower, upper, strict=True)
            ]
            parts += ["", *text_table([["95% profile", "lower", "upper"], *rows])]
        return "\n".join(parts)

    def save(self, path: Path, by: str) -> None:
        """Write the estimates as CSV, or the fit for `load`."""
        if path.suffix.lower() == ".csv":
            _write_csv(self.fit.to_frame().reset_index(), path)
        else:
            self.fit.save(path)


def _cells(value: float, error: float, lower: float, upper: float) -> list[str]:
    value_cell, *ends = (to_precision(each, error) for each in (value, lower, upper))
    return [value_cell, "-" if math.isnan(error) else f"{error:.7g}", *ends]


class Grouped(Result):
    """A fit for each group."""

    def __init__(self, loss: Loss, rows: Rows, settings: dict[str, Any]) -> None:
        noise = {"weights": rows.weights, "sigma": rows.sigma}
        self.rows, self.fit = rows, loss.fit_many(rows.data, by=rows.groups, **noise, **settings)
        self.converged = bool(np.all(self.fit.converged))

    def document(self) -> dict[str, Any]:
        """What --json prints: as for one fit, with a leading axis of groups."""
        return {"groups": list(self.fit.groups), **super().document()}

    def _frame(self, by: str) -> Any:
        frame = self.fit.to_frame().rename_axis(by).reset_index(allow_duplicates=True)
        more = [("chi2", self.fit.statistics.get("chi2"))] if self.rows.sigma is not None else []
        for text, found in self._estimates(1):
            more += [(text, found.value), (f"{text}_stderr", found.stderr)]
        for title, values in more:
            frame.insert(frame.shape[1], title, values, allow_duplicates=True)
        return frame

    def text(self, by: str) -> str:
        """What is printed otherwise."""
        frame, found = self._frame(by), [estimate[:2] for _, estimate in self._estimates(1)]
        for k, pairs in enumerate(zip(self.fit.x.T, flat_errors(self.fit).T, strict=True)):
            frame.isetitem(1 + k, list(map(to_precision, *pairs)))
        for k, pairs in enumerate(found, -len(found)):
            frame.isetitem(frame.shape[1] + 2 * k, list(map(to_precision, *pairs)))
        return str(frame.to_string(index=False, na_rep="-", float_format="{:.7g}".format))

    def save(self, path: Path, by: str) -> None:
        """Write a row of CSV for each group, or the JSON."""
        if path.suffix.lower() == ".csv":
            _write_csv(self._frame(by), path)
        else:
            path.write_text(as_json(self.document()) + "\n", encoding="utf-8")


def errors_of(fit: Any) -> dict[str, Any]:
    """Standard errors by name, which are NaN where the loss has none."""
    try:
        return dict(fit.stderr)
    except SymgdError:
        return {name: value * math.nan for name, value in fit.params.items()}


def flat_errors(fits: Any) -> np.ndarray:
    """Standard errors in the shape of `fits.x`."""
    return np.hstack([np.reshape(e, (len(fits), -1)) for e in errors_of(fits).values()])


def as_json(document: dict[str, Any]) -> str:
    """JSON has no NaN or infinity, so those are null."""
    return json.dumps(_plain(document), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _write_csv(frame: Any, path: Path) -> None:
    """With a byte-order mark, without which Excel misreads UTF-8."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        rows = [frame.columns, *frame.itertuples(index=False)]
        csv.writer(file).writerows(map(_inert, row) for row in rows)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that begins like a formula, so an apostrophe goes first."""
    if isinstance(cell, str) and _FORMULA_LIKE.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return "" if cell != cell else cell
