"""The outcome of `symgd fit`, as text, JSON and CSV."""

import csv
import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from symgd.api.losses import Loss
from symgd.cli.columns import Rows
from symgd.errors import SymgdError
from symgd.inference.digits import to_precision

_FORMULA_LIKE = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


class Single:
    """One fit of all rows."""

    def __init__(self, loss: Loss, rows: Rows, settings: dict[str, Any]) -> None:
        self.loss, self.rows = loss, rows
        self.fit = loss.fit(rows.data, weights=rows.weights, **settings)
        self.fit.dropped, self.converged = rows.dropped, self.fit.converged

    def document(self) -> dict[str, Any]:
        """What --json prints."""
        more = {"message": self.fit.message, "names": self.fit.names}
        return {**_document(self.fit, self.rows), **more}

    def text(self, by: str) -> str:
        """What is printed otherwise."""
        return self.fit.summary()

    def save(self, path: Path, by: str) -> None:
        """Write the estimates as CSV, or the fit for `load`."""
        if path.suffix.lower() == ".csv":
            _write_csv(self.fit.to_frame().reset_index(), path)
        else:
            self.fit.save(path)


class Grouped:
    """A fit for each group."""

    def __init__(self, loss: Loss, rows: Rows, settings: dict[str, Any]) -> None:
        self.rows = rows
        self.fits = loss.fit_many(rows.data, by=rows.groups, weights=rows.weights, **settings)
        self.converged = bool(np.all(self.fits.converged))

    def document(self) -> dict[str, Any]:
        """What --json prints: as for one fit, with a leading axis of groups."""
        return {"groups": list(self.fits.groups), **_document(self.fits, self.rows)}

    def _frame(self, by: str) -> Any:
        return self.fits.to_frame().rename_axis(by).reset_index(allow_duplicates=True)

    def text(self, by: str) -> str:
        """What is printed otherwise."""
        frame = self._frame(by)
        for k, pairs in enumerate(zip(self.fits.x.T, flat_errors(self.fits).T, strict=True)):
            frame.isetitem(1 + k, list(map(to_precision, *pairs)))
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


def _document(fit: Any, rows: Rows) -> dict[str, Any]:
    return {
        "params": fit.params,
        "stderr": errors_of(fit),
        "loss": fit.loss,
        "converged": fit.converged,
        "status": fit.status,
        "dropped": rows.dropped,
    }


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
