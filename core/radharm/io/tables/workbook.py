"""Reading the header and the cells of a spreadsheet."""

import logging
import re
import zipfile
from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import compress
from pathlib import Path
from typing import Any

import pyarrow as pa

from radharm.errors import InputError, nearest
from radharm.io.limits import check_table
from radharm.io.tables.cells import Column
from radharm.io.tables.layout import LINES_SEARCHED, find_header, warn_of_upper_header
from radharm.runtime.zips import UNPACKING_ERRORS, open_member

log = logging.getLogger(__name__)

# A merged cell's first row, last row and first column.
_Merged = tuple[int, int, int]


def read_workbook(
    path: Path, sheet: str | None, text_columns: Collection[str]
) -> tuple[list[str], list[Column], set[str]]:
    """Give a worksheet's header, its columns, and the cells that it stores as numbers among text.

    Columns of decimals are numbers, and the rest is text.
    """
    rows, merged = _read_sheet(path, sheet)
    header_row = find_header(rows[:LINES_SEARCHED])
    _repeat_merged_cells(rows, merged, header_row)
    warn_of_upper_header(path, rows, header_row)
    header = [_cell_text(cell) for cell in rows[header_row]]
    columns = []
    stored_numbers: set[str] = set()
    for name, (_, *cells) in zip(header, zip(*rows[header_row:], strict=True), strict=True):
        if name not in text_columns and _holds_decimals(cells):
            columns.append(pa.array([None if cell == "" else cell for cell in cells], pa.float64()))
        else:
            columns.append(pa.array([_cell_text(cell) or None for cell in cells], pa.string()))
            stored_numbers.update(_cell_text(cell) for cell in cells if type(cell) is float and cell % 1)
    return header, columns, stored_numbers


def _repeat_merged_cells(rows: list[list[Any]], merged: Sequence[_Merged], header_row: int) -> None:
    """Give every row that a merged cell spans its value, which the file holds in the first row only."""
    # A row with no value of its own only makes the one above it taller, and is not a second record.
    has_values = [any(cell != "" for cell in row) for row in rows] if merged else []
    for top, bottom, column in merged:
        if header_row < top < len(rows) and 0 <= column < len(rows[top]):
            below = slice(top + 1, bottom + 1)
            for row in compress(rows[below], has_values[below]):
                row[column] = rows[top][column]


def _read_sheet(path: Path, sheet: str | None) -> tuple[list[list[Any]], list[_Merged]]:
    """Give the rows and merged cells of the named sheet, or else of the first visible one with a table."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    tells_merged_cells = path.suffix.lower() != ".ods"
    try:
        _check_workbook_size(path)
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise InputError(f"no sheet is named {sheet!r}. {nearest(sheet, book.sheet_names)[:-1]}")
            visible = [page.name for page in book.sheets_metadata if page.visible == SheetVisibleEnum.Visible]
            names = [sheet] if sheet else visible or book.sheet_names
            sheets = [book.get_sheet_by_name(name, load_merged_cells=tells_merged_cells) for name in names]
    except (CalamineError, *UNPACKING_ERRORS) as error:
        raise InputError(f"not a readable workbook ({error})") from error
    with_table = [page for page in sheets if page.width > 1 and page.height > 1]
    chosen, *others = with_table or sheets[:1]
    if others:
        log.warning("%s: read the sheet %r, not %s.", path, chosen.name, [page.name for page in others])
    first_row, first_column = chosen.start or (0, 0)
    merged = [
        (top - first_row, bottom - first_row, left - first_column)
        for (top, left), (bottom, _) in (chosen.merged_cell_ranges if tells_merged_cells else ())
    ]
    return chosen.to_python(), merged


def _check_workbook_size(path: Path) -> None:
    # An .xls file is not packed, and holds at most 17 million cells a sheet.
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        check_table(size=sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            with open_member(archive, name) as part:
                last_cell = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', part.read(4096))
            if last_cell:
                check_table(rows=int(last_cell[2]), columns=_column_number(last_cell[1]))


def _column_number(letters: bytes) -> int:
    """Count a spreadsheet's column from 1: A is 1, and AA is 27."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _holds_decimals(cells: Sequence[Any]) -> bool:
    stored_as_numbers = all(type(cell) is float or cell == "" for cell in cells)
    return stored_as_numbers and any(cell and cell % 1 for cell in cells)


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    if isinstance(cell, datetime):
        return cell.isoformat(" ")
    return str(cell)
