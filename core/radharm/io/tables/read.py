"""Reading a table file into a DataFrame."""

import csv
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from radharm.errors import InputError
from radharm.io.limits import check_table
from radharm.io.tables.annotations import without_filler_rows, without_summaries, without_units
from radharm.io.tables.cells import Column, assign_types, unprotect
from radharm.io.tables.delimited import read_delimited
from radharm.io.tables.names import note_spellings, with_index_as_columns
from radharm.io.tables.workbook import read_workbook

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SLICER_HEADER = ["image type", "feature class", "feature name"]


def is_table_file(path: Path) -> bool:
    """Whether a file has a name that `read_table` takes."""
    name = path.name.lower()
    is_text = name.removesuffix(".gz").endswith(_TEXT_SUFFIXES)
    return path.is_file() and (is_text or name.endswith((".parquet", *_WORKBOOK_SUFFIXES)))


def _from_slicer(header: Sequence[str], columns: list[Column]) -> tuple[list[str], list[Column]]:
    """Turn 3D Slicer's table, which has a row for each feature, into one with a row for each segment."""
    rows = zip(*(pc.cast(cells, pa.string()).to_pylist() for cells in columns), strict=True)
    names, features = ["roi_name"], [pa.array(header[3:], pa.string())]
    check_table(columns=len(columns[0]))
    for row in rows:
        names.append("_".join(filter(None, row[:3])))
        features.append(pa.array(row[3:], pa.string()))
    return names, features


def _check_names(names: Sequence[str]) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(
            f"more than one column is named {repeated[0]!r}. Rename or remove one. "
            "If the header has two rows, merge them into one"
        )


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        check_table(rows=file.metadata.num_rows, columns=file.metadata.num_columns)
        _check_names(file.schema_arrow.names)
        table = file.read().to_pandas()
    return with_index_as_columns(table)


def _read(
    path: Path, sheet: str | None, text_columns: Collection[str], label_columns: Collection[str]
) -> pd.DataFrame:
    suffix = path.suffix.lower()
    check_table(size=path.stat().st_size)
    if suffix == ".parquet":
        return _read_parquet(path)
    if suffix in _WORKBOOK_SUFFIXES:
        header, columns, stored_numbers = read_workbook(path, sheet, text_columns)
        separator = ""
    elif path.name.lower().removesuffix(".gz").endswith(_TEXT_SUFFIXES):
        header, columns, separator = read_delimited(path)
        stored_numbers = set()
    else:
        raise InputError(
            "a table's name ends in .csv, .tsv, .txt (each also with .gz), .xlsx, .xls, .ods or .parquet"
        )
    check_table(rows=len(columns[0]), columns=len(columns))
    header = [name.strip() for name in unprotect(pa.array(header, pa.string())).to_pylist()]
    columns = without_filler_rows(header, columns)
    if [name.casefold() for name in header[:3]] == _SLICER_HEADER:
        header, columns = _from_slicer(header, columns)
    else:
        columns = without_summaries(path, without_units(path, header, columns))
    named = []
    for number, (name, cells) in enumerate(zip(header, columns, strict=True), start=1):
        if name or cells.null_count < len(cells):
            named.append((name or f"column_{number}", cells))
    _check_names([name for name, _ in named])
    typed, spellings = assign_types(dict(named), text_columns, label_columns, separator, stored_numbers)
    table = pa.table(typed).to_pandas()
    note_spellings(table, spellings)
    return table


def read_table(
    path: str | PathLike[str],
    *,
    sheet: str | None = None,
    text_columns: Collection[str] = (),
    label_columns: Collection[str] = (),
) -> pd.DataFrame:
    """Read a table as people save it: delimited text (also gzipped), a workbook or a Parquet file.

    What a file may hold, and how it is read:

    - Commas, semicolons, tabs, bars or spaces; a byte-order mark; stray spaces: read as the clean file.
    - Titles above the header, empty rows, a repeated header, a row of units, `Total` or `Mean` rows at the
      end: left out.
    - Decimal commas, thousands separators: numbers. If the other columns do not show what `1,234` means, an
      error.
    - `NA`, `NaN`, `n/a`, `NULL`, Excel's error cells; among numbers also `-`, `.`, `?`, `None`: missing.
    - IDs (`patient_id`, `SubjectID`, `MRN`), numbers with leading zeros, and batch labels such as `5.10`:
      text, as written.
    - A column that the config names in another case, or with `_` for a space: found, and renamed to the
      config's spelling.
    - pyradiomics' `(17.47+0j)`; a spreadsheet's `(1.5)` or `1.5-`: 17.47; -1.5.
    - A workbook's cell that is merged over several rows: the value of each row that has values of its own;
      in `.ods`, of the first only.
    - Columns named `0`, `1`, `2` and so on, as embeddings are: features, with `features: "[0-9]*"`.
    - A header without a name, or R's row names: `column_1`, by its position.
    - 3D Slicer's table, with a row for each feature: a row for each segment, named in `roi_name`.
    - Two columns of one name; two header rows; other transposed tables; a row with too few or too many
      cells: an error.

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
        >>> from pathlib import Path
        >>> import radharm
        >>> _ = Path("sites.csv").write_text("patient_id;weight\\n007;71,5\\n008;64,0\\n")
        >>> radharm.read_table("sites.csv").to_dict("list")
        {'patient_id': ['007', '008'], 'weight': [71.5, 64.0]}
    """
    try:
        return _read(Path(path), sheet, text_columns, label_columns)
    except UnicodeError as error:
        raise InputError(f'{path}: not UTF-8 text. Save it as "CSV UTF-8" or as XLSX.') from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except (InputError, pa.ArrowException, csv.Error, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {error}.") from error
