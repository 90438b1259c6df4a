"""Matching the column names that a user typed to those of a table."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

import pandas as pd

from radharm.columns import BOOKKEEPING, DESCRIPTIVE

# A user's `Status` or `Notes` must not be renamed to the column that radharm itself writes.
NEVER_RESPELLED = BOOKKEEPING - {"patient_id", "roi_name", "series_uid", "study_uid", *DESCRIPTIVE}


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
