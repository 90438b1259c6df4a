"""Columns' names as users type them, and cells as a file spelled them.

`5.10` may be a measurement or a software version, and only a config or a model knows which. So a table from
`read_table` holds the number, and notes the spelling for a corrector that reads the column as labels.
"""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from radharm.data.columns import BOOKKEEPING, DESCRIPTIVE, matching

# A user's `Status` or `Notes` must not be renamed to the column that radharm itself writes.
NEVER_RESPELLED = BOOKKEEPING - {"patient_id", "roi_name", "series_uid", "study_uid", *DESCRIPTIVE}

#: For each column, its different cells as they were written.
Spellings = dict[str, list[str]]

_ATTR = "radharm_spellings"


def plain_name(name: object) -> str:
    """Give a column's name in lower case and with underscores for spaces, to compare it with another."""
    return unicodedata.normalize("NFC", str(name)).casefold().replace(" ", "_")


def respell_columns(table: pd.DataFrame, wanted: Iterable[str]) -> pd.DataFrame:
    """Rename the columns that differ from a wanted name only in case, or in spaces for underscores."""
    wanted, names = set(wanted), table.columns.tolist()
    spelling = {plain_name(name): name for name in sorted(wanted.difference(names))}
    if not spelling:
        return table
    counts = Counter(map(plain_name, names))
    renamed = {}
    for name in names:
        key = plain_name(name)
        if key in spelling and counts[key] == 1 and name not in wanted:
            renamed[name] = spelling[key]
    if not renamed:
        return table
    return table.rename(columns=renamed)


def with_index_as_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Number the rows from 0. A named index becomes a column, unless the table has one of that name."""
    index_is_data = any(name and name not in table for name in table.index.names)
    return table.reset_index(drop=not index_is_data)


def note_spellings(table: pd.DataFrame, spellings: Spellings) -> None:
    """Keep the spellings in the table's `attrs`, which follow it through selections and copies."""
    if spellings:
        table.attrs[_ATTR] = json.dumps({plain_name(name): cells for name, cells in spellings.items()})


def as_written(table: pd.DataFrame, name: str, cells: np.ndarray) -> np.ndarray:
    """Give cells of a table's column with the spellings that were noted, such as `5.10` for 5.1."""
    spellings = _noted(table).get(plain_name(name))
    if not spellings or cells.dtype.kind not in "fi":
        return cells
    by_number: dict[float, list[str]] = {}
    for spelling in spellings:
        by_number.setdefault(float(spelling), []).append(spelling)
    # A number that the file spelled in two ways must not pass for either label.
    texts = {number: " or ".join(sorted(alike)) for number, alike in by_number.items()}
    return np.array([texts.get(cell, cell) for cell in cells.tolist()], dtype=object)


def with_labels_as_written(table: pd.DataFrame, patterns: Iterable[str]) -> pd.DataFrame:
    """Turn the columns that are labels back into text, before a join or a stacking loses the note."""
    labels = matching(_noted(table), [plain_name(pattern) for pattern in patterns])
    for name in table.columns.tolist() if labels else ():
        if plain_name(name) in labels:
            table = table.assign(**{name: as_written(table, name, table[name].to_numpy())})
    return table


def _noted(table: pd.DataFrame) -> Spellings:
    return json.loads(table.attrs.get(_ATTR, "{}"))
