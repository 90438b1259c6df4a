"""Reading a table file into a DataFrame."""

import csv
import gzip
import logging
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from radharm.errors import InputError, nearest
from radharm.tables.annotations import without_filler_rows, without_summaries, without_units
from radharm.tables.cells import Column, interpret, unprotect
from radharm.tables.layout import LINES_SEARCHED, find_header, find_separator, has_row_names

log = logging.getLogger(__name__)

MAX_BYTES = 4 * 2**30
MAX_CELLS = 250_000_000
MAX_COLUMNS = 50_000

_TEXT = (".csv", ".tsv", ".txt")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SLICER_HEADER = ["image type", "feature class", "feature name"]


def _check_size(*, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    if size > MAX_BYTES or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"over the limit for a table: 4 GB unpacked, {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells"
        )


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _check_unpacked_size(path: Path) -> None:
    with gzip.open(path) as file:
        _check_size(size=file.seek(MAX_BYTES + 1))


def _open_text(path: Path) -> IO[str]:
    if _is_gzip(path):
        return gzip.open(path, "rt", encoding="utf-8-sig", newline="")
    return path.open(encoding="utf-8-sig", newline="")


def _read_spaced(path: Path, skipped: int, width: int) -> list[Column]:
    """Read cells that any number of spaces separate, which pyarrow cannot."""
    rows = []
    with _open_text(path) as file:
        lines = map(str.strip, islice(file, skipped, None))
        for number, row in enumerate(csv.reader(lines, delimiter=" ", skipinitialspace=True), skipped + 1):
            if row and len(row) != width:
                raise InputError(
                    f"row {number} has {len(row)} cells, the header {width}. Between spaces, an empty cell "
                    "or one with a space cannot be told. Save the table with commas or tabs between the cells"
                )
            if row:
                rows.append(row)
                _check_size(rows=len(rows), columns=width)
    return [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]


def _read_text(path: Path) -> tuple[list[str], list[Column], str]:
    if _is_gzip(path):
        _check_unpacked_size(path)
    with _open_text(path) as file:
        lines = list(islice(iter(lambda: file.readline(2**24), ""), LINES_SEARCHED))
    if any("\0" in line for line in lines):
        raise UnicodeError
    separator, width = find_separator(lines)
    _check_size(columns=width)
    if separator == " ":
        lines = [line.strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, last_lines = [], []
    for row in reader:
        rows.append(row)
        last_lines.append(reader.line_num)
    position = find_header(rows)
    header = rows[position]
    below = [row for row in rows[position + 1 :] if any(row)]
    is_longer = any(len(row) == width and any(row[len(header) :]) for row in below)
    if is_longer and has_row_names(header, below, separator, lines[last_lines[position]].startswith('"')):
        header = ["", *header]
    elif is_longer or (separator == " " and width != len(header)):
        raise InputError(
            f"the header (line {last_lines[position]}) has {len(header)} cells, the rows {width}. "
            "Give each column one name, also a column of row names, and quote cells that hold the separator"
        )
    header = header[: max(width, *(at + 1 for at, cell in enumerate(header) if cell.strip()))]
    header += [""] * (width - len(header))
    if not any(map(any, rows[position + 1 :])) and len(lines) < LINES_SEARCHED:
        return header, [pa.array([], pa.string())] * len(header), separator
    if separator == " ":
        return header, _read_spaced(path, last_lines[position], len(header)), separator
    uneven = []

    def on_uneven_row(row: Any) -> str:
        if not row.text.strip(f"{separator} \t\x1a") or row.text.startswith("# "):
            return "skip"
        uneven.append(row)
        return "error"

    names = [str(at) for at in range(len(header))]
    try:
        table = pyarrow.csv.read_csv(
            pa.input_stream(path, compression="gzip" if _is_gzip(path) else None),
            pyarrow.csv.ReadOptions(
                skip_rows=last_lines[position], column_names=names, block_size=2**25, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_uneven_row
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid as error:
        if uneven:
            raise InputError(
                f"row {uneven[0].number} has {uneven[0].actual_columns} cells, the header {len(header)}. "
                "The file may be cut off, or have a note or an unquoted separator there"
            ) from error
        raise (UnicodeError if "UTF8" in str(error) else error) from None
    return header, table.columns, separator


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return cell.isoformat(" ") if isinstance(cell, datetime) else str(cell)


def _check_workbook_size(path: Path) -> None:
    if not zipfile.is_zipfile(
        path
    ):  # An .xls file is not packed, and holds at most 17 million cells a sheet.
        return
    with zipfile.ZipFile(path) as archive:
        _check_size(size=sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            with archive.open(name) as part:
                span = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', part.read(4096))
            if span:
                columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(span[1])))
                _check_size(rows=int(span[2]), columns=columns)


def _read_workbook(
    path: Path, sheet: str | None, text_columns: Collection[str]
) -> tuple[list[str], list[Column], str]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        _check_workbook_size(path)
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise InputError(f"no sheet is named {sheet!r}. {nearest(sheet, book.sheet_names)[:-1]}")
            visible = [page.name for page in book.sheets_metadata if page.visible == SheetVisibleEnum.Visible]
            names = [sheet] if sheet else visible or book.sheet_names
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"not a readable workbook ({error})") from error
    tables = [page for page in sheets if page.width > 1 and page.height > 1] or sheets[:1]
    if len(tables) > 1:
        log.warning(
            "%s: read the sheet %r, not %s.", path, tables[0].name, [page.name for page in tables[1:]]
        )
    rows = tables[0].to_python()
    position = find_header(rows[:LINES_SEARCHED])
    header = [_cell_text(cell) for cell in rows[position]]
    columns = []
    for name, (_, *cells) in zip(header, zip(*rows[position:], strict=True), strict=True):
        stored_as_numbers = all(type(cell) is float or cell == "" for cell in cells)
        if stored_as_numbers and name not in text_columns and any(cell and cell % 1 for cell in cells):
            columns.append(pa.array([None if cell == "" else cell for cell in cells], pa.float64()))
        else:
            columns.append(pa.array([_cell_text(cell) or None for cell in cells], pa.string()))
    return header, columns, ""


def _from_slicer(header: Sequence[str], columns: list[Column]) -> tuple[list[str], list[Column]]:
    """Turn 3D Slicer's table, which has a row for each feature, into one with a row for each segment."""
    rows = zip(*(pc.cast(cells, pa.string()).to_pylist() for cells in columns), strict=True)
    names, features = ["roi_name"], [pa.array(header[3:], pa.string())]
    _check_size(columns=len(columns[0]))
    for row in rows:
        names.append("_".join(filter(None, row[:3])))
        features.append(pa.array(row[3:], pa.string()))
    return names, features


def _check_names(names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"more than one column is named {repeated[0]!r}. Rename or remove one")


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        _check_size(rows=file.metadata.num_rows, columns=file.metadata.num_columns)
        _check_names(file.schema_arrow.names)
        table = file.read().to_pandas()
    return table.reset_index(drop=not any(name and name not in table for name in table.index.names))


def _read(
    path: Path, sheet: str | None, text_columns: Collection[str], label_columns: Collection[str]
) -> pd.DataFrame:
    suffix = path.suffix.lower()
    _check_size(size=path.stat().st_size)
    if suffix == ".parquet":
        return _read_parquet(path)
    if suffix in _WORKBOOKS:
        header, columns, separator = _read_workbook(path, sheet, text_columns)
    elif path.name.lower().removesuffix(".gz").endswith(_TEXT):
        header, columns, separator = _read_text(path)
    else:
        raise InputError(
            "a table's name ends in .csv, .tsv, .txt (each also with .gz), .xlsx, .xls, .ods or .parquet"
        )
    _check_size(rows=len(columns[0]), columns=len(columns))
    header = [name.strip() for name in unprotect(pa.array(header, pa.string())).to_pylist()]
    columns = without_filler_rows(header, columns)
    if [name.casefold() for name in header[:3]] == _SLICER_HEADER:
        header, columns = _from_slicer(header, columns)
    else:
        columns = without_summaries(path, without_units(path, header, columns))
    named = [
        (name or f"column_{position}", cells)
        for position, (name, cells) in enumerate(zip(header, columns, strict=True), start=1)
        if name or cells.null_count < len(cells)
    ]
    _check_names([name for name, _ in named])
    return pa.table(interpret(dict(named), text_columns, label_columns, separator)).to_pandas()


def read_table(
    path: str | PathLike[str],
    *,
    sheet: str | None = None,
    text_columns: Collection[str] = (),
    label_columns: Collection[str] = (),
) -> pd.DataFrame:
    """Read a table as people save it: delimited text (also gzipped), a workbook or a Parquet file.

    Args:
        path: The file. Its suffix gives the format.
        sheet: The worksheet. By default, the first visible one that holds a table.
        text_columns: Columns that are never taken for numbers.
        label_columns: Patterns of columns that stay text if a number would lose something, as `5.10` would.

    Returns:
        The table, without titles, units and totals.

    Raises:
        InputError: The file is unreadable or ambiguous. The message names it and the cause.

    Example:
        >>> read_table("features.csv.gz")
    """
    try:
        return _read(Path(path), sheet, text_columns, label_columns)
    except UnicodeError as error:
        raise InputError(f'{path}: not UTF-8 text. Save it as "CSV UTF-8" or as XLSX.') from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except (InputError, pa.ArrowException, csv.Error, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {error}.") from error
