"""Turn a table's cells into numbers, and refuse those that could be misread."""

import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from symgd.cli.records import rows_text
from symgd.cli.table import Table
from symgd.errors import SymgdError

_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_TRUTHS = {"true": 1.0, "false": 0.0}
_TOTAL = r"(?:grand |sub-? ?)?totals?\b.*|.* total"
_SUMMARY = r"(?:sum|summe|gesamt|somme|totaal|totale|mean|average|avg|median|all|overall):?"
_BEYOND_DOUBLING = 2.2  # each term of a doubling series is near the sum of those before it


@dataclass(frozen=True)
class Notation:
    """How numbers are written. `decimal` is None unless the user said."""

    decimal: str | None = None
    thousands: str | None = None
    missing: Collection[str] = ()

    @property
    def point(self) -> str:
        """The decimal mark."""
        return self.decimal or ("," if self.thousands == "." else ".")

    @property
    def pattern(self) -> str:
        """What a number looks like. Thousands must come in threes, so 1,5 is never 15."""
        whole, point = "[0-9]+", f"[{self.point}]"
        if self.thousands:
            whole = f"(?:{whole}|[1-9][0-9]{{0,2}}(?:[{self.thousands}][0-9]{{3}})+)"
        return f"[-+]?(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?"

    def reads(self, cell: str) -> bool:
        """Whether a cell is a number."""
        return re.fullmatch(self.pattern, cell) is not None


_READINGS = {
    "--decimal .": Notation("."),
    "--decimal ,": Notation(","),
    "--thousands ,": Notation(".", ","),
    "--thousands . --decimal ,": Notation(",", "."),
    "--thousands ' '": Notation(".", " "),
    "--thousands ' ' --decimal ,": Notation(",", " "),
    '--thousands "\'"': Notation(".", "'"),
}


def numbers_in(table: Table, position: int, notation: Notation) -> np.ndarray:
    """A column as floats, with NaN where a value is missing."""
    cells = table.cells[position]
    marked = [float(_plain(m, notation)) for m in notation.missing if notation.reads(m)]
    if cells.dtype.kind == "f":
        values = cells.to_numpy(float)
    else:
        values = _from_text(table, position, notation)
    values = np.where(np.isin(values, marked), np.nan, values)
    if np.isinf(values).any():
        row = cells.index[np.argmax(np.isinf(values))]
        raise SymgdError(
            f"{table.headers[position]!r} is infinite in row {row}. Correct it, or pass "
            f"--ignore-rows {row}."
        )
    return values


def _plain(number: str, notation: Notation) -> str:
    return number.replace(notation.thousands or " ", "").replace(notation.point, ".")


def _from_text(table: Table, position: int, notation: Notation) -> np.ndarray:
    cells = table.cells[position].str.replace("−", "-").str.replace("[\xa0\u202f]", " ", regex=True)
    folded = cells.str.lower()
    present = ~folded.isin([*_MISSING, *(mark.strip().lower() for mark in notation.missing)])
    if folded[present].isin(list(_TRUTHS)).all():
        return np.asarray(folded.map(_TRUTHS), float)
    cells = cells[present]
    dirty = cells[~cells.str.fullmatch(notation.pattern)]
    if len(dirty):
        raise _not_a_number(table, position, dirty)
    _question_points(table, position, cells, notation)
    plain = cells.str.replace(notation.thousands or " ", "").str.replace(notation.point, ".")
    values = np.full(len(present), np.nan)
    values[present.to_numpy()] = plain.to_numpy(object).astype(float)
    return values


def _not_a_number(table: Table, position: int, dirty: Any) -> SymgdError:
    others = f" (nor are {len(dirty) - 1} more)" if len(dirty) > 1 else ""
    return SymgdError(
        f"{table.headers[position]!r} holds {dirty.iloc[0][:40]!r} in row {dirty.index[0]}, which "
        f"is not read as a number{others}. {_notation_advice(dirty) or _cell_advice(table, dirty)}"
    )


def _notation_advice(dirty: Any) -> str | None:
    flags = [flag for flag, way in _READINGS.items() if dirty.str.fullmatch(way.pattern).all()]
    flags = flags or [flag for flag, way in _READINGS.items() if way.reads(dirty.iloc[0])]
    if not flags:
        return None
    ambiguous = flags[:2] == ["--decimal ,", "--thousands ,"]
    return f"Say how the file writes numbers: {' or '.join(flags[: 1 + ambiguous])}"


def _cell_advice(table: Table, dirty: Any) -> str:
    cell, (first, last) = dirty.iloc[0], table.cells.index[[0, -1]]
    if re.fullmatch(r"\([0-9.,]+\)|[0-9.,]+-", cell):
        return "Write negative numbers with the minus sign in front."
    if len(dirty) > max(3, len(table.cells) // 2):
        return (
            "Leave only numbers in the column: no units, % signs or dates. Labels can be an index, "
            "as in a[group]."
        )
    kinds = {first: " if it holds units,", last: " if it holds totals or a note,"}
    return (
        f"Correct it, or{kinds.get(dirty.index[0], '')} leave the row out with --ignore-rows "
        f"{rows_text(dirty.index[:8])}. If it marks a missing value, pass --missing={cell[:40]!r} "
        "--drop-missing."
    )


def _question_points(table: Table, position: int, cells: Any, notation: Notation) -> None:
    """Where commas are free to be decimal marks, 1.234 may be over a thousand."""
    if notation.decimal or notation.thousands or table.delimiter in (",", None):
        return
    grouped = cells.str.fullmatch(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
    if not grouped.any() or not (grouped | cells.str.fullmatch("[-+]?[0-9]{1,3}")).all():
        return

    def seen(pattern: str) -> bool:
        return any(column.str.fullmatch(pattern).any() for _, column in table.cells.items())

    doubt = (
        f"{table.headers[position]!r} holds {cells[grouped].iloc[0]!r} in row "
        f"{cells[grouped].index[0]}, whose point may be a decimal mark or part thousands. Say "
        "which, with --decimal . or --thousands ."
    )
    if seen(r"[-+]?[0-9.]+,[0-9]+"):
        raise SymgdError(doubt)
    if not seen(r"[-+]?(?:0?\.[0-9]+|[0-9]+\.(?:[0-9]{1,2}|[0-9]{4,}))"):
        if not grouped.all():
            raise SymgdError(doubt)
        warnings.warn(f"{doubt} It was read as a decimal mark.", stacklevel=1)


def refuse_totals(table: Table, columns: Mapping[int, np.ndarray]) -> None:
    """Refuse rows that sum up the others, by their label or by their numbers."""
    rows, why = _labelled_as_totals(table) or _summing(table, columns) or ([], "")
    if rows:
        raise SymgdError(
            f"Row {rows[0]} looks like a totals row: {why}. Leave it out with --ignore-rows "
            f"{rows_text(rows[:50])}, or pass --keep-totals if it is data."
        )


def _labelled_as_totals(table: Table) -> tuple[list[int], str] | None:
    for _, column in table.cells.items():
        if column.dtype.kind == "f":
            continue
        words = column.str.lower()
        # A word like "mean" may be a level of a factor, unless it comes only at the end.
        summary = words.str.fullmatch(_SUMMARY)
        found = column[words.str.fullmatch(_TOTAL) | (summary & ~summary.iloc[:-3].any())]
        if 0 < len(found) <= len(column) / 2:
            return found.index.tolist(), f"it says {found.iloc[0]!r}"
    return None


def _summing(table: Table, columns: Mapping[int, np.ndarray]) -> tuple[list[int], str] | None:
    """The last row or the first, if it holds sums. Printed totals, at the foot, may be rounded."""
    for end, rounding in ((-1, 2e-3), (0, 1e-9)):
        everywhere = len(columns) > 1 and all(_is_sum(v, end, 1e-9, 0) for v in columns.values())
        for position, values in columns.items():
            if everywhere or _is_sum(values, end, rounding, _BEYOND_DOUBLING):
                why = f"its {table.headers[position]!r} is the sum of the other rows'"
                return [table.cells.index[end]], why
    return None


def _is_sum(values: np.ndarray, end: int, rounding: float, least_ratio: float) -> bool:
    others = np.delete(values, end)
    others, total = others[~np.isnan(others)], values[end]
    if len(others) < 3 or not abs(total) > least_ratio * abs(others).max():
        return False
    return bool(abs(others.sum() - total) <= rounding * abs(total))
