"""Rows that are not data: empty ones, a repeated header, units, and a spreadsheet's totals."""

import logging
from collections.abc import Callable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from radharm.data.feature_names import is_feature_name
from radharm.errors import InputError
from radharm.io.tables.cells import Column, is_missing_mark
from radharm.io.tables.layout import TWO_ROW_HEADER, is_number

log = logging.getLogger(__name__)

_NAMES_OF_STATISTICS: dict[str, Callable[[pd.Series], list[Any]]] = {
    "total,totals,grand total,sum,summe,gesamt": lambda values: [values.sum(), values.count()],
    "mean,average,avg,mittelwert": lambda values: [values.mean()],
    "median": lambda values: [values.median()],
    "sd,std,stdev,std dev,stddev,standard deviation": lambda values: [values.std(), values.std(ddof=0)],
    "min,minimum": lambda values: [values.min()],
    "max,maximum": lambda values: [values.max()],
    "n,count": lambda values: [values.count()],
}
_STATISTICS = {name: compute for names, compute in _NAMES_OF_STATISTICS.items() for name in names.split(",")}
# So many columns are enough to tell whether a row sums up the others.
_COLUMNS_CHECKED = 40
# An ID of up to three letters, such as `SD`, may be a patient's initials.
_LONGEST_INITIALS = 3


def without_filler_rows(header: Sequence[str], columns: list[Column]) -> list[Column]:
    """Drop empty rows, and copies of the header that pasting files together leaves."""
    filler = pa.repeat(True, len(columns[0]))
    for name, cells in zip(header, columns, strict=True):
        if pa.types.is_string(cells.type):
            text = pc.utf8_trim(pc.fill_null(cells, ""), " \t\xa0\ufeff")
            filler = pc.and_(filler, pc.is_in(text, pa.array(["", name])))
        else:
            filler = pc.and_(filler, pc.is_null(cells))
        if not pc.any(filler).as_py():
            return columns
    return [cells.filter(pc.invert(filler)) for cells in columns]


def without_units(path: Path, header: Sequence[str], columns: list[Column]) -> list[Column]:
    """Drop a row of units below the header, and refuse a second row of names."""
    if len(columns[0]) < 2:
        return columns
    if any(is_number(cells[0].as_py()) for cells in columns):
        return columns
    first_row = [str(cells[0].as_py() or "").strip() for cells in columns]
    sample_row = min(2, len(columns[0]) - 1)
    # The columns of numbers whose first cell is a word: their names, and those words.
    numeric_count, names, words = 0, [], []
    for name, word, cells in zip(header, first_row, columns, strict=True):
        if is_number(cells[sample_row].as_py()):
            numeric_count += 1
            if not is_missing_mark(word):
                names.append(name)
                words.append(word)
    only_dashes = set(first_row) == {"", "-"}
    if not words and not only_dashes:
        return columns
    if any(map(_is_split_feature_name, names, words)):
        raise InputError(TWO_ROW_HEADER)
    if not first_row[0] and all(names) and len(set(names)) == len(names):
        log.warning("%s: left out the row of units below the header.", path)
        return [cells[1:] for cells in columns]
    if len(set(words)) > max(1, numeric_count / 2) or not all(names):
        raise InputError(TWO_ROW_HEADER)
    return columns


def _is_split_feature_name(above: str, below: str) -> bool:
    """Whether two header cells only name a feature together, as `glcm` above `Contrast` does."""
    return not is_feature_name(above) and is_feature_name(f"{above}_{below}")


def without_summaries(path: Path, columns: list[Column]) -> list[Column]:
    """Drop totals and means at the end, but keep a patient whose ID is `SD` or `Max`."""
    count = len(columns[0])
    labels = next((cells for cells in columns if cells.null_count < count), columns[0])
    data_end = count
    while data_end > 0 and _statistic(labels[data_end - 1].as_py()) in _STATISTICS:
        data_end -= 1
    if data_end in (0, count):
        return columns
    others = [cells for cells in columns if cells is not labels][:_COLUMNS_CHECKED]
    names = labels[data_end:].to_pylist()
    # A name that occurs twice is a patient's, and summaries come only after all patients.
    first_candidate = count
    while first_candidate > data_end and names.count(names[first_candidate - data_end - 1]) == 1:
        first_candidate -= 1
    for row in range(first_candidate, count):
        if _is_summary(_statistic(labels[row].as_py()), row, others, is_last=row == count - 1):
            log.warning("%s: left out the summary rows at the end: %s.", path, labels[row:].to_pylist())
            return [cells[:row] for cells in columns]
    log.warning(
        "%s: kept the last rows, %s, as data: they do not sum up the others.", path, sorted(set(names))
    )
    return columns


def _statistic(label: Any) -> str:
    return str(label).replace(".", "").strip(" :").casefold()


def _is_summary(statistic: str, row: int, columns: Sequence[Column], is_last: bool) -> bool:
    """Whether a row holds the statistic of the rows above it, or else lacks the labels that they have."""
    agreements, has_text, lacks_a_cell = [], False, False
    for cells in columns:
        value = cells[row].as_py()
        cell = "" if value is None else str(value).strip().replace(",", ".")
        if is_missing_mark(cell):
            lacks_a_cell |= cells[:row].null_count == 0
        elif is_number(cell):
            agreements.append(_agrees(cell, statistic, cells[:row]))
        elif value in cells[:row].to_pylist():
            return False  # It has a site, a sex or the like.
        else:
            has_text = True
    # One patient can well have the lowest or the highest value in a few columns.
    agreements_needed = 4 if is_last and statistic in ("min", "max", "n") else 1
    if sum(agreements) > len(agreements) / 2 and sum(agreements) >= agreements_needed:
        return True
    return lacks_a_cell and not has_text and len(statistic) > _LONGEST_INITIALS


def _agrees(cell: str, statistic: str, above: Column) -> bool:
    """Whether the cell is the statistic of the cells above, to the digits that it shows."""
    text = pc.replace_substring(pc.cast(above, pa.string()), ",", ".")
    values = pd.to_numeric(text.to_pandas(), errors="coerce")
    last_digit = Decimal(cell).as_tuple().exponent
    if not isinstance(last_digit, int):  # The cell is infinite.
        return False
    rounding = float(Decimal("0.51").scaleb(last_digit))
    if last_digit >= 0:  # Any statistic of zeros and ones rounds to one of them.
        rounding = min(rounding, 0.05 * abs(float(cell)))
    return bool(np.isclose(_STATISTICS[statistic](values), float(cell), rtol=1e-9, atol=rounding).any())
