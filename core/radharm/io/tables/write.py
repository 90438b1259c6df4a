"""Writing a table so that it is whole or absent, and so that users' text stays text in a spreadsheet."""

import csv
import io
import math
import re
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from radharm.errors import InputError
from radharm.io.tables.cells import Column, protect
from radharm.runtime.files import atomic

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
_EXCEL_ROWS, _EXCEL_COLUMNS = 1_048_575, 16_384


def check_writable(path: str | PathLike[str]) -> None:
    """Refuse a name that no table can be written to, before the work that would fill it."""
    if Path(path).suffix.lower() not in _SUFFIXES or Path(path).is_dir():
        raise InputError(f"{path}: a table is a file whose name ends in {', '.join(_SUFFIXES)}.")


def _to_arrow(values: pd.Series) -> Column:
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # numbers and text in one column
        column = pa.array(values.map(str, na_action="ignore"), from_pandas=True)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_large_string(column.type):
        column = column.cast(pa.string())
    return column


def _write_text(table: pa.Table, path: Path, separator: str) -> None:
    header = io.StringIO()
    names = protect(pa.array(table.column_names, pa.string())).to_pylist()
    csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names)
    columns = [protect(column) if pa.types.is_string(column.type) else column for column in table.columns]
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
    with path.open("wb") as file:
        file.write(header.getvalue().encode())
        pyarrow.csv.write_csv(pa.table(columns, names=names), file, options)


def _write_workbook(table: pa.Table, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = Workbook(write_only=True)
    sheet = book.create_sheet("table")

    def cell(value: Any) -> Any:
        if isinstance(value, float) and math.isinf(value):
            value = str(value)
        if not isinstance(value, str):
            return value
        # Reading takes one apostrophe off text that a CSV would guard, so such text gets one here too.
        value = re.sub(r"^(?='+[=@+\-\t\r])", "'", value)
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"
        return text

    sheet.append([cell(name) for name in table.column_names])
    for batch in table.to_batches(1000):
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            sheet.append([cell(value) for value in row])
    book.save(path)


def write_table(table: pd.DataFrame, path: str | PathLike[str]) -> None:
    """Write a table whole or not at all, so that no text in it runs as a spreadsheet's formula.

    Args:
        table: The table. Its index is not written.
        path: The file, whose suffix gives the format: `.csv`, `.tsv`, `.xlsx` or `.parquet`.

    Raises:
        InputError: The suffix is another, or the table does not fit a worksheet.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> radharm.write_table(example_table(), "features.csv")
        >>> len(radharm.read_table("features.csv"))
        80
    """
    check_writable(path)
    suffix = Path(path).suffix.lower()
    if suffix == ".xlsx" and (len(table) > _EXCEL_ROWS or table.shape[1] > _EXCEL_COLUMNS):
        raise InputError(f"{path}: a table of {table.shape} does not fit a worksheet. Use .parquet or .csv.")
    columns = pa.table(
        [_to_arrow(values) for _, values in table.items()], names=list(map(str, table.columns))
    )
    with atomic(Path(path)) as draft:
        if suffix == ".parquet":
            from pyarrow import parquet

            parquet.write_table(columns, draft)
        elif suffix == ".xlsx":
            _write_workbook(columns, draft)
        else:
            _write_text(columns, draft, "\t" if suffix == ".tsv" else ",")
