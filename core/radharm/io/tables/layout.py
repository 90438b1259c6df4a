"""Finding the table in a file: its separator, and its header below any title."""

import csv
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from radharm.data.columns import is_identifier
from radharm.errors import InputError

log = logging.getLogger(__name__)

LINES_SEARCHED = 100
TWO_ROW_HEADER = "the header has two or more rows. Merge them into one row, with a full name for each column"


def _commonest_width(lines: Sequence[str], separator: str) -> tuple[int, int]:
    """Give the number of lines that have the most common number of cells, and that number of cells."""
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:  # Under the wrong separator, a wide line is one cell, and longer than csv allows.
        return 0, 1
    widths = Counter(len(row) for row in rows if len(row) > 1 and any(row))
    if not widths:
        return 0, 1
    # Weighted by width, so that a few `key, value` lines above a short table do not outvote it.
    width = max(widths, key=lambda width: widths[width] * width)
    return widths[width], width


def find_separator(lines: Sequence[str]) -> tuple[str, int]:
    """Find the separator that splits most lines into equally many cells, and that number."""
    scores = {separator: _commonest_width(lines, separator) for separator in ",;\t|"}
    separator = max(scores, key=scores.__getitem__)
    count, width = scores[separator]
    # Spaces also stand inside cells, so they separate only if the table has numbers and nothing else fits.
    filled = [line.strip() for line in lines if line.strip()]
    is_one_column = sum(" " in line for line in filled) <= len(filled) / 2
    if count < len(filled) / 2 and not is_one_column:
        spaced_count, spaced_width = _commonest_width(filled, " ")
        if spaced_count > count and any(map(is_number, filled[-1].split())):
            return " ", spaced_width
    return separator, width


def is_number(cell: Any) -> bool:
    """Whether a cell is a number, with a decimal point or comma."""
    try:
        float(str(cell).replace(",", "."))
    except ValueError:
        return False
    return True


def find_header(rows: Sequence[Sequence[Any]]) -> int:
    """Find the position of the header among a file's first rows, below any titles."""
    filled = {}
    for position, row in enumerate(rows):
        cells = {column: cell for column, cell in enumerate(row) if str(cell).strip()}
        if cells:
            filled[position] = cells
    if not filled:
        raise InputError("the table is empty")
    widest = max(map(len, filled.values()))
    positions = list(filled)
    for position, next_position in zip(positions, [*positions[1:], -1], strict=True):
        cells, below = filled[position], filled.get(next_position, {})
        if not below or _is_header(cells, below, widest):
            break
    numbers = [float(str(cell).replace(",", ".")) for cell in cells.values() if is_number(cell)]
    if len(numbers) > len(cells) / 2 and not _count_columns(numbers):
        raise InputError(f"row {position + 1} should name the columns, but holds mostly numbers")
    above = filled.get(position - 1, {})
    named_only_above = above.keys() - cells.keys()
    if len(above) > 1 and named_only_above and named_only_above <= below.keys():
        raise InputError(TWO_ROW_HEADER)
    return position


def _count_columns(numbers: Sequence[float]) -> bool:
    """Whether a row's numbers count up from 0 or 1, as the names that pandas gives to an array's columns."""
    return len(numbers) > 2 and any(numbers == list(range(first, first + len(numbers))) for first in (0, 1))


def warn_of_upper_header(path: Path, rows: Sequence[Sequence[Any]], header_row: int) -> None:
    """Say so if the title right above the header may name groups of columns, as `T1` and `T2` would."""
    if header_row == 0:
        return
    filled = [column for column, cell in enumerate(rows[header_row - 1]) if str(cell).strip()]
    is_key_and_value = filled == [0, 1]
    if len(filled) > 1 and not is_key_and_value:
        # The cells are not shown, since a title may name a patient.
        log.warning(
            "%s: left out the row above the column names as a title. If it is part of the header, "
            "merge the two rows into one, with a full name for each column.",
            path,
        )


def _is_header(cells: Mapping[int, Any], below: Mapping[int, Any], widest: int) -> bool:
    """Tell a header from a title, given the filled cells of the row and of the next one."""
    only_index_is_unnamed = below.keys() - cells.keys() == {min(below)}
    if only_index_is_unnamed and len(cells) == widest - 1:
        return True
    names_are_below = len(below) > len(cells) and not any(map(is_number, below.values()))
    return len(cells) > widest / 2 and not names_are_below


def has_row_names(header: Sequence[str], rows: Sequence[Sequence[str]], separator: str, quoted: bool) -> bool:
    """Whether the rows start with a name for which the header has no cell, as R's write.table leaves them.

    A lost column name or an unquoted decimal comma also makes rows one cell longer, so more signs are needed.
    """
    if any(len(row) != len(header) + 1 for row in rows):
        return False
    names = [row[0] for row in rows]
    if len(set(names)) < len(names):
        return False
    if separator == ",":
        return quoted and (all(map(str.isdecimal, names)) or not is_identifier(header[0]))
    return names == [str(number + 1) for number in range(len(names))] or not is_identifier(header[0])
