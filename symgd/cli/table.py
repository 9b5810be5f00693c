"""Read a file into columns of cells, numbered by row as a spreadsheet shows them."""

import csv
import io
import re
import sys
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from symgd.errors import SymgdError, import_extra, listing, suggestion

DELIMITERS = ",;\t|"
_BLANK = re.compile(r'[\s,;|"]*')
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


@dataclass(frozen=True)
class Table:
    """A file's rows, without the empty ones.

    Attributes
    ----------
    cells : a DataFrame whose columns are positions. Its text is stripped, and "" where missing.
    delimiter : None for Parquet.
    """

    headers: list[str]
    cells: Any
    delimiter: str | None = None
    header_row: int = 0

    def position(self, name: str, advice: str = "") -> int:
        """The column with this header; failing that, the one that differs in case or spaces."""
        exact = [k for k, header in enumerate(self.headers) if header == name.strip()]
        found = exact or [
            k for k, header in enumerate(self.headers) if _fold(header) == _fold(name)
        ]
        if len(found) > 1:
            twins = " and ".join(f"{self.headers[k]!r} (column {k + 1})" for k in found)
            raise SymgdError(
                f"{name!r} could be {twins}. Rename one"
                + (
                    "."
                    if exact
                    else f", or choose with --columns '{name}={self.headers[found[0]]}'."
                )
            )
        if not found:
            raise SymgdError(
                f"The table has no column {name!r}.{suggestion(name, self.headers)} Its headers "
                f"are {listing(self.headers, 20)}. {self._header_advice(name) or advice}".rstrip()
            )
        return found[0]

    def _header_advice(self, name: str) -> str:
        if self.delimiter is None:
            return ""
        for row, *cells in self.cells.head(30).itertuples():
            if _fold(name) in map(_fold, re.split(f"[{DELIMITERS}]", "|".join(cells))):
                return f"If row {row} holds the headers, pass --header-row {row}."
        if all(re.fullmatch(r"[-+\d.,eE]*", header) for header in self.headers):
            return "They look like data: add a first row that names the columns."
        if len(self.headers) == 1 and " " in self.headers[0]:
            return "If spaces part the columns, pass --delimiter space; if not, --header-row N."
        return ""


def _fold(name: str) -> str:
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def read_table(
    file: str, encoding: str, delimiter: str | None, header_row: int, ignored: Collection[range]
) -> Table:
    """Read CSV, TSV or Parquet. "-" is standard input."""
    suffix = Path(file).suffix.lower()
    if suffix in _WORKBOOKS:
        raise SymgdError(f"{file} is a workbook. Save its sheet as CSV, and fit that.")
    if suffix in (".parquet", ".pq"):
        table = _read_parquet(file)
    else:
        table = _read_delimited(_text_of(file, encoding), delimiter, header_row)
    rows, cells = table.cells.index, table.cells
    kept = (cells.notna() & (cells != "")).any(axis=1)
    for span in ignored:
        if not len(rows) or span.start > rows[-1]:
            raise SymgdError(
                f"--ignore-rows names row {span.start}, which is past the table's end."
            )
        kept &= (rows < span.start) | (rows >= span.stop)
    if not kept.any():
        raise SymgdError(f"{file} has no rows of data under its header.")
    return Table(table.headers, cells[kept], table.delimiter, table.header_row)


def _text_of(file: str, encoding: str) -> str:
    content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except LookupError:
        raise SymgdError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise SymgdError(
            f"{file} is not {encoding} text. Name its encoding, as in --encoding cp1252 (Windows) "
            "or --encoding utf-16 (a spreadsheet's 'Unicode text'). Parquet needs the suffix "
            ".parquet, and a compressed file must be unpacked."
        )
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff"))  # ü has two spellings


def _read_delimited(text: str, delimiter: str | None, header_row: int) -> Table:
    pandas, lines = import_extra("pandas", "tables"), text.split("\n")
    filled = (k for k in range(header_row - 1, len(lines)) if not _BLANK.fullmatch(lines[k]))
    if (above := next(filled, None)) is None:
        raise SymgdError(f"The file is empty from row {header_row} on. It needs headers and data.")
    try:
        delimiter = delimiter or max(DELIMITERS, key=lambda d: _fields(lines[above], d))
        frame = pandas.read_csv(
            io.StringIO("\n" * above + "\n".join(lines[above:])),
            sep=r"\s+" if delimiter == " " else delimiter,
            header=None,
            skiprows=above,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (ValueError, csv.Error) as error:
        raise _not_rectangular(str(error), above + 1, delimiter) from None
    frame = frame.apply(lambda column: column.str.strip())
    frame.index += above + 1
    return Table(frame.iloc[0].tolist(), frame.iloc[1:], delimiter, above + 1)


def _fields(line: str, delimiter: str) -> int:
    return len(next(csv.reader([line], delimiter=delimiter)))


def _not_rectangular(complaint: str, header_row: int, delimiter: str | None) -> SymgdError:
    counts = re.search(r"Expected (\d+) fields in line (\d+), saw (\d+)", complaint)
    if counts is None:
        return SymgdError(f"Cannot read the table; look for a quote left open. {complaint.strip()}")
    expected, row, seen = counts.groups()
    commas = (
        " Numbers that hold commas need quotes round them, or another delimiter, and then "
        "--decimal , or --thousands ,"
    )
    return SymgdError(
        f"Row {row} has {seen} cells, but the header in row {header_row} has {expected}, split at "
        f"{delimiter!r}. If that row is a title, pass --header-row {row} (or wherever the headers "
        f"are). --delimiter names another separator.{commas if delimiter == ',' else ''}"
    )


def _read_parquet(file: str) -> Table:
    pandas, arrow = import_extra("pandas", "tables"), import_extra("pyarrow", "tables")
    Path(file).stat()  # pandas would also take a URL
    try:
        frame = pandas.read_parquet(Path(file))
        frame = frame.reset_index(drop=not any(frame.index.names))
    except (ValueError, OSError, arrow.ArrowException) as error:
        raise SymgdError(f"Cannot read {file} as Parquet: {error!s:.200}") from None
    cells = pandas.DataFrame({k: _typed(frame.iloc[:, k]) for k in range(frame.shape[1])})
    cells.index += 1
    return Table([str(header).strip() for header in frame.columns], cells)


def _typed(column: Any) -> Any:
    """Floats stay as they are. The rest becomes text, so long identifiers keep their digits."""
    return column.astype(float) if column.dtype.kind == "f" else as_text(column)


def as_text(column: Any) -> Any:
    """A column's cells as stripped text, which is empty where they are missing."""
    return column.astype(object).map(str).astype(str).str.strip().where(column.notna(), "")


def rows_text(rows: Iterable[int]) -> str:
    """Rows, as --ignore-rows takes them."""
    return ",".join(map(str, rows))
