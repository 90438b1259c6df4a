"""Reading the header and the cells of a CSV, TSV or other delimited text file."""

import csv
import gzip
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv

from radharm.errors import InputError
from radharm.io.limits import MAX_TABLE_BYTES, check_table
from radharm.io.tables.cells import Column
from radharm.io.tables.layout import (
    LINES_SEARCHED,
    find_header,
    find_separator,
    has_row_names,
    warn_of_upper_header,
)

_LONGEST_LINE = 2**24


def read_delimited(path: Path) -> tuple[list[str], list[Column], str]:
    """Give a file's header, its columns as text, and its separator."""
    lines = _first_lines(path)
    separator, width = find_separator(lines)
    check_table(columns=width)
    if separator == " ":
        lines = [line.strip() for line in lines]

    # A quoted cell may hold a line break, so rows and lines are counted apart.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, last_line_of_row = [], []
    for row in reader:
        rows.append(row)
        last_line_of_row.append(reader.line_num)
    header_row = find_header(rows)
    warn_of_upper_header(path, rows, header_row)
    header, header_line = rows[header_row], last_line_of_row[header_row]
    data_rows = [row for row in rows[header_row + 1 :] if any(row)]

    rows_are_longer = any(len(row) == width and any(row[len(header) :]) for row in data_rows)
    is_quoted = rows_are_longer and lines[header_line].startswith('"')
    if rows_are_longer and has_row_names(header, data_rows, separator, is_quoted):
        header = ["", *header]
    elif rows_are_longer or (separator == " " and width != len(header)):
        raise InputError(
            f"the header (line {header_line}) has {len(header)} cells, the rows {width}. "
            "Give each column one name, also a column of row names, and quote cells that hold the separator"
        )
    header = _fit_to_width(header, width)

    if not data_rows and len(lines) < LINES_SEARCHED:
        columns = [pa.array([], pa.string())] * len(header)
    elif separator == " ":
        columns = _read_between_spaces(path, header_line, len(header))
    else:
        columns = _read_between_separators(path, header_line, len(header), separator)
    return header, columns, separator


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open_text(path: Path) -> IO[str]:
    if _is_gzip(path):
        return gzip.open(path, "rt", encoding="utf-8-sig", newline="")
    return path.open(encoding="utf-8-sig", newline="")


def _first_lines(path: Path) -> list[str]:
    if _is_gzip(path):
        with gzip.open(path) as unpacked:
            check_table(size=unpacked.seek(MAX_TABLE_BYTES + 1))
    with _open_text(path) as file:
        lines = list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), LINES_SEARCHED))
    if any("\0" in line for line in lines):
        raise UnicodeError
    return lines


def _fit_to_width(header: Sequence[str], width: int) -> list[str]:
    """Add or remove empty cells at the header's end, until it is as wide as the rows."""
    fitted = list(header)
    while len(fitted) > width and not fitted[-1].strip():
        fitted.pop()
    return fitted + [""] * (width - len(fitted))


def _read_between_spaces(path: Path, skipped_lines: int, width: int) -> list[Column]:
    """Read cells that any number of spaces separate, which pyarrow cannot."""
    rows = []
    with _open_text(path) as file:
        lines = map(str.strip, islice(file, skipped_lines, None))
        reader = csv.reader(lines, delimiter=" ", skipinitialspace=True)
        for number, row in enumerate(reader, skipped_lines + 1):
            if not row:
                continue
            if len(row) != width:
                raise InputError(
                    f"row {number} has {len(row)} cells, the header {width}. Between spaces, an empty cell "
                    "or one with a space cannot be told. Save the table with commas or tabs between the cells"
                )
            rows.append(row)
            check_table(rows=len(rows), columns=width)
    return [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]


def _read_between_separators(path: Path, skipped_lines: int, width: int, separator: str) -> list[Column]:
    uneven_rows = []

    def on_uneven_row(row: Any) -> str:
        is_empty = not row.text.strip(f"{separator} \t\x1a")
        if is_empty or row.text.startswith("# "):
            return "skip"
        uneven_rows.append(row)
        return "error"

    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.input_stream(path, compression="gzip" if _is_gzip(path) else None),
            pyarrow.csv.ReadOptions(
                skip_rows=skipped_lines, column_names=names, block_size=2**25, use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_uneven_row
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid as error:
        if uneven_rows:
            raise InputError(
                f"row {uneven_rows[0].number} has {uneven_rows[0].actual_columns} cells, the header {width}. "
                "The file may be cut off, or have a note or an unquoted separator there"
            ) from error
        if "UTF8" in str(error):
            raise UnicodeError from None
        raise
    return table.columns
