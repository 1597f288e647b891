"""Tables as spreadsheets save and open them."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpuroi.errors import UsageError
from gpuroi.files.atomic import write_atomically
from gpuroi.settings import limits

_DELIMITERS = "\t;,"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_SPREADSHEET_DAMAGE = re.compile(r"\d([.,]\d+)?E\+\d+|#(REF!|VALUE!|DIV/0!|NUM!|NAME\?)|#{3,}")


TableValue = str | float | None


class Table(NamedTuple):
    columns: list[str]
    rows: list[dict[str, TableValue]]


def check_id(where: object, cell: str) -> None:
    """Refuse what a spreadsheet leaves of a long number or a formula: several patients would share it."""
    if _SPREADSHEET_DAMAGE.fullmatch(cell):
        raise UsageError(
            f"{where}: the spreadsheet has mangled an id into {cell}; "
            "format the cells as text and enter it again"
        )


def read_text(path: Path) -> str:
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise UsageError(f"{path}: this is a workbook; save the sheet as CSV UTF-8")
    try:
        if path.stat().st_size > limits.TABLE_BYTES:
            raise UsageError(f"{path}: a table may have {limits.TABLE_BYTES // 10**6} MB at most; split it")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: cannot read it: {error.strerror}") from error
    except UnicodeDecodeError:
        raise UsageError(f"{path}: it is not UTF-8 text; save it as CSV UTF-8") from None


def _split(path: Path, text: str, delimiter: str) -> list[list[str]]:
    text = re.sub(r"\A\"?sep=.\"?\n", "", text)  # Excel's hint is not a row
    try:
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]
    except csv.Error as error:
        raise UsageError(f"{path}: not a table ({error}); save it as CSV UTF-8") from error


def read_grid(path: Path) -> list[list[str]]:
    """Every row's cells, trimmed, empty rows included. Tabs, semicolons or commas divide them."""
    text = read_text(path)
    readings = [_split(path, text, delimiter) for delimiter in _DELIMITERS]
    return max(readings, key=lambda rows: sum(len(row) > 1 for row in rows))


def column_key(heading: str) -> str:
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def read_records(
    path: Path, *required: Sequence[str], key: Callable[[str], str] = column_key
) -> list[tuple[int, dict[str, str]]] | None:
    """The line number and the cells, by their heading's `key`, of each row under the header.

    The header is the first row that has one name out of each of `required`. Without one the result is None.
    """
    text = read_text(path)
    found = []
    for delimiter in reversed(_DELIMITERS):
        rows = _split(path, text, delimiter)
        for line, row in enumerate(rows, 1):
            header = [key(cell) for cell in row]
            if all(set(header) & set(names) for names in required):
                found.append((line, header, rows[line:]))
                break
    if not found:
        return None
    header_line, header, rows = max(found, key=lambda reading: len(reading[1]))
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise UsageError(f"{path}: the column {min(repeated)} occurs twice; keep one")
    records = []
    for line, row in enumerate(rows, header_line + 1):
        if any(row[len(header) :]):
            raise UsageError(
                f"{path}, line {line}: more cells than the header has; put quotes around text with a comma"
            )
        if any(row) and [key(cell) for cell in row] != header:
            records.append((line, dict(zip(header, row + [""] * len(header), strict=False))))
    return records


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip(" ").startswith(_FORMULA_STARTS) else value
    return "" if isinstance(value, float) and math.isnan(value) else value


def csv_bytes(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    """None and missing values are empty. Text that a spreadsheet would run gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue().encode(errors="replace")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    write_atomically(path, csv_bytes(columns, rows))
