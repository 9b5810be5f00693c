"""Split delimited text into a header and rows, so that each cell lies under its own name."""

import csv
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from symgd.errors import SymgdError, listing

DELIMITERS = ",;\t|"
COMMENT_MARK = re.compile(r"\s*[#%]+\s*")  # as NumPy, gnuplot and MATLAB write them
ANY_DELIMITER = re.compile(rf"[\s{DELIMITERS}]+")
_COMMENT = re.compile(r"\s*[#%]+(?:\s|\W*$)")  # unlike "#3" or "#N/A"
_BLANK = re.compile(r'[\s,;|"]*')
_NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_LONGEST_CELL = 2**31 - 1
_END = "\0"  # which the text never holds

Rows = dict[int, list[str]]


class Records(NamedTuple):
    """A file's headers and its rows by number. A row may be short of its last cells."""

    headers: list[str]
    rows: Rows
    delimiter: str


def split_records(
    lines: Sequence[str], delimiter: str | None, header_row: int | None, ignored: Collection[range]
) -> Records:
    """Find the header and the rows under it, and refuse if their cells do not line up."""
    filled = [k for k in range((header_row or 1) - 1, len(lines)) if not _BLANK.fullmatch(lines[k])]
    if not filled:
        raise SymgdError(
            f"The file is empty from row {header_row or 1} on. It needs headers and data."
        )
    below = next((k for k in filled[1:] if not COMMENT_MARK.match(lines[k])), None)
    has_comments = bool(COMMENT_MARK.match(lines[filled[0]])) and below is not None
    top = _header_among(lines, filled[0], below or 0) if has_comments and not header_row else None
    top = filled[0] if top is None else top
    is_marked = has_comments and bool(COMMENT_MARK.match(lines[top]))
    delimiter = delimiter or _delimiter(lines[top], lines[below or 0] if is_marked else None)
    if has_comments:
        lines = [*lines[: top + 1], *("" if _COMMENT.match(s) else s for s in lines[top + 1 :])]
    rows = dict(enumerate(_split(lines[top:], delimiter), top + 1))
    headers = [cell.strip() for cell in rows.pop(top + 1)]
    rows = {row: rows[row] for row in kept_rows(rows, ignored) if "".join(rows[row]).strip()}
    if has_comments:
        _refuse_marked_rows(rows)
    if is_marked and rows:
        headers = _names_in_comment(lines[top], headers, max(map(len, rows.values())), delimiter)
    return _lined_up(Records(headers, rows, delimiter), top + 1)


def kept_rows(rows: Collection[int], ignored: Collection[range]) -> list[int]:
    """The numbers of the rows that are not ignored."""
    kept, last = list(rows), max(rows, default=0)
    for span in ignored:
        if span.start > last:
            raise SymgdError(
                f"--ignore-rows names row {span.start}, which is past the table's end."
            )
        kept = [row for row in kept if row not in span]
    return kept


def rows_text(rows: Iterable[int]) -> str:
    """Rows, as --ignore-rows takes them."""
    return ",".join(map(str, rows))


def _header_among(lines: Sequence[str], first: int, below: int) -> int:
    """The line under the opening comments, unless it is data: then the last comment with a word."""
    cells = re.split(f"[{DELIMITERS}]", lines[below])
    if len(cells) == 1:
        cells = lines[below].split()
    if not any(_NUMBER.fullmatch(cell.strip(' "')) for cell in cells):
        return below if _COMMENT.match(lines[first]) else first
    return next((k for k in range(below - 1, first, -1) if re.search(r"[^\W\d]", lines[k])), first)


def _delimiter(header: str, data: str | None) -> str:
    """The one that splits the header most. A header in a comment need not use the data's."""
    best = max(DELIMITERS, key=lambda d: len(next(csv.reader([header], delimiter=d))))
    if data is None or (best in header and best in data):
        return best
    if "\t" not in data and all(map(_NUMBER.fullmatch, data.split())):
        return " "
    return _delimiter(data, None)


def _split(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        ended = (f"{line}\n" for line in (*lines, _END))
        *rows, last = csv.reader(ended, delimiter=delimiter, skipinitialspace=True)
    finally:
        csv.field_size_limit(limit)
    if last != [_END]:
        raise SymgdError(
            f"Cannot read the table; a quote is left open before {last[-1].split(_END)[0][:30]!r}."
        )
    return rows


def _refuse_marked_rows(rows: Rows) -> None:
    """Where there are comments, "#3 7" may be one, or a row with the label "#3"."""
    if marked := [row for row, cells in rows.items() if COMMENT_MARK.match(cells[0])]:
        raise SymgdError(
            f"Row {marked[0]} begins with {rows[marked[0]][0][:30]!r}, so it may be a comment or "
            f"data. Leave it out with --ignore-rows {rows_text(marked[:50])}, or remove the mark."
        )


def _names_in_comment(line: str, cells: list[str], width: int, delimiter: str) -> list[str]:
    """The mark names no column, unless a delimiter other than a space sets it apart as one."""
    if delimiter != " " and len(cells) == width:
        return cells
    text = COMMENT_MARK.sub("", line, count=1)
    names = [cell.strip() for cell in _split([text], delimiter)[0]]
    words = [word for word in ANY_DELIMITER.split(text) if word]
    return words if len(words) == width and '"' not in text else names


def _lined_up(records: Records, header_row: int) -> Records:
    """Refuse counts of cells that leave in doubt which name a cell goes with."""
    headers, rows, delimiter = records
    counts, width = set(map(len, rows.values())), len(headers)
    if len(counts) == 1 and not any("".join(cells[width:]).strip() for cells in rows.values()):
        rows = {row: cells[:width] for row, cells in rows.items()} if max(counts) > width else rows
    elif long := [row for row, cells in rows.items() if len(cells) > width]:
        raise _uneven(records, header_row, long[0], _advice_if_long(long[0], delimiter))
    named = max((k + 1 for k, name in enumerate(headers) if name), default=0)
    short = [row for row, cells in rows.items() if len(cells) < named]
    if short and len(short) == len(rows):
        advice = "Give each column one name, in quotes if it holds the delimiter."
        raise _uneven(records, header_row, short[0], advice)
    if short and delimiter == " ":
        advice = (
            "Spaces cannot show which cell is missing. Write NA there, or pass --ignore-rows "
            f"{rows_text(short[:50])}."
        )
        raise _uneven(records, header_row, short[0], advice)
    if len(short) > len(rows) / 2:
        warnings.warn(
            f"Most rows have fewer cells than the header, and are taken to lack their last ones: "
            f"{listing(short)}.",
            stacklevel=1,
        )
    return Records(headers, rows, delimiter)


def _advice_if_long(row: int, delimiter: str) -> str:
    commas = (
        " Numbers that hold commas need quotes round them, or another delimiter, and then "
        "--decimal , or --thousands ,"
    )
    return (
        f"If that row is a title, pass --header-row {row} (or wherever the headers are). Otherwise "
        f"name every column, row names too.{commas if delimiter == ',' else ''}"
    )


def _uneven(records: Records, header_row: int, row: int, advice: str) -> SymgdError:
    headers, rows, delimiter = records
    return SymgdError(
        f"Row {row} has {len(rows[row])} cells, split at {delimiter!r} (--delimiter names another "
        f"separator), but the header in row {header_row} has {len(headers)}: {listing(headers)}. "
        f"{advice}"
    )
