"""Read a file into columns of cells, numbered by row as a spreadsheet shows them."""

import io
import re
import sys
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from symgd.cli.records import ANY_DELIMITER, COMMENT_MARK, DELIMITERS, kept_rows, split_records
from symgd.errors import SymgdError, import_extra, listing, suggestion

_OPENING_LINES = 60
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


@dataclass(frozen=True)
class Table:
    """A file's rows, without the empty ones.

    Attributes
    ----------
    cells : a DataFrame whose columns are positions. Its text is stripped, and "" where missing.
    delimiter : None for Parquet.
    opening : the first lines of the text, where the headers may be if these are not they.
    """

    headers: list[str]
    cells: Any
    delimiter: str | None = None
    opening: Sequence[str] = ()

    def position(self, name: str, advice: str = "") -> int:
        """The column with this header; failing that, the one that differs in case or spaces."""
        exact = [k for k, header in enumerate(self.headers) if header == name.strip()]
        found = exact or [
            k for k, header in enumerate(self.headers) if _fold(header) == _fold(name)
        ]
        if not found and self.headers and _fold(_unmarked(self.headers[0])) == _fold(name):
            return 0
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
        parts = ANY_DELIMITER if self.delimiter == " " else re.compile(f"[{DELIMITERS}]")
        for row, line in enumerate(self.opening, 1):
            if _fold(name) in (_fold(cell.strip(' "')) for cell in parts.split(_unmarked(line))):
                return f"If row {row} holds the headers, pass --header-row {row}."
        if all(re.fullmatch(r"[-+\d.,eE]*", header) for header in self.headers):
            return "They look like data: add a first row that names the columns."
        if len(self.headers) == 1 and " " in self.headers[0]:
            return "If spaces part the columns, pass --delimiter space; if not, --header-row N."
        return ""


def _unmarked(text: str) -> str:
    return text[mark.end() :] if (mark := COMMENT_MARK.match(text)) else text


def _fold(name: str) -> str:
    return "_".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def read_table(
    file: str,
    encoding: str,
    delimiter: str | None,
    header_row: int | None,
    ignored: Collection[range],
) -> Table:
    """Read CSV, TSV or Parquet. "-" is standard input."""
    suffix = Path(file).suffix.lower()
    if suffix in _WORKBOOKS:
        raise SymgdError(f"{file} is a workbook. Save its sheet as CSV, and fit that.")
    if suffix in (".parquet", ".pq"):
        table = _read_parquet(file, ignored)
    else:
        table = _read_delimited(_text_of(file, encoding), delimiter, header_row, ignored)
    if table.cells.empty:
        raise SymgdError(f"{file} has no rows of data under its header.")
    return table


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


def _read_delimited(
    text: str, delimiter: str | None, header_row: int | None, ignored: Collection[range]
) -> Table:
    pandas, lines = import_extra("pandas", "tables"), text.removesuffix("\n").split("\n")
    headers, rows, delimiter = split_records(lines, delimiter, header_row, ignored)
    frame = pandas.DataFrame(list(rows.values()), list(rows), dtype=object)
    frame = frame.reindex(columns=range(len(headers)), fill_value="").fillna("").astype(str)
    cells = frame.apply(lambda column: column.str.strip())
    return Table(headers, cells, delimiter, lines[:_OPENING_LINES])


def _read_parquet(file: str, ignored: Collection[range]) -> Table:
    pandas, arrow = import_extra("pandas", "tables"), import_extra("pyarrow", "tables")
    Path(file).stat()  # pandas would also take a URL
    try:
        frame = pandas.read_parquet(Path(file))
        frame = frame.reset_index(drop=not any(frame.index.names))
    except (ValueError, OSError, arrow.ArrowException) as error:
        raise SymgdError(f"Cannot read {file} as Parquet: {error!s:.200}") from None
    cells = pandas.DataFrame({k: _typed(frame.iloc[:, k]) for k in range(frame.shape[1])})
    cells.index += 1
    cells = cells.loc[kept_rows(range(1, len(cells) + 1), ignored)] if ignored else cells
    filled = (cells.notna() & (cells != "")).any(axis=1)
    return Table([str(header).strip() for header in frame.columns], cells[filled])


def _typed(column: Any) -> Any:
    """Floats stay as they are. The rest becomes text, so long identifiers keep their digits."""
    return column.astype(float) if column.dtype.kind == "f" else as_text(column)


def as_text(column: Any) -> Any:
    """A column's cells as stripped text, which is empty where they are missing."""
    return column.astype(object).map(str).astype(str).str.strip().where(column.notna(), "")
