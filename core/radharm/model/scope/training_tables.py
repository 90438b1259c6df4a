"""Digests by which a model recognises a whole table that it learned from, and never a single row."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd

from radharm.data.columns import SOURCE_TABLE
from radharm.data.labels import unify_labels
from radharm.plugin.fitting.blurring import FEWEST_ROWS
from radharm.plugin.fitting.frames import FeatureFrame

#: For the digest of each table, its number of distinct rows.
TableDigests = dict[str, int]


def digest_table(table: pd.DataFrame, features: list[str]) -> TableDigests:
    """Digest a table's raw features, in any order of its rows."""
    return from_row_digests(_row_digests(table, features), features)


def digest_by_name(table: pd.DataFrame, features: list[str]) -> dict[str, TableDigests]:
    """Digest the rows under each name in `source_table`."""
    if SOURCE_TABLE not in table.columns:
        return {}
    names = unify_labels(table[SOURCE_TABLE])
    return {name: digest_table(table[names == name], features) for name in sorted(set(names) - {""})}


def with_tables(known: TableDigests | None, table: pd.DataFrame, features: list[str]) -> TableDigests | None:
    """Add a table, and each one that it was stacked from, if the model knows its tables at all."""
    if known is None:
        return None
    known = known | digest_table(table, features)
    for part in digest_by_name(table, features).values():
        known |= part
    return dict(sorted(known.items()))


def from_row_digests(rows: np.ndarray, features: list[str]) -> TableDigests:
    """Make one digest of those of a table's rows. So few rows that it would point at a patient get none."""
    distinct = _distinct(rows, features)
    return {_digest(distinct.sum()): len(distinct)} if len(distinct) >= FEWEST_ROWS else {}


def rows_of_known_tables(table: pd.DataFrame, features: list[str], known: TableDigests) -> np.ndarray:
    """Mask the rows of each known table that stands whole in this one, with no other rows among its own."""
    rows = _row_digests(table, features)
    distinct = _distinct(rows, features)
    sums = np.cumsum(np.append(np.uint64(0), distinct))
    found = np.zeros(len(distinct), dtype=bool)
    for count in set(known.values()):
        for start, total in enumerate(sums[count:] - sums[:-count]):
            if _digest(total) in known:
                found[start : start + count] = True
    return ~np.isin(rows, distinct[~found]) & found.any()


def _distinct(rows: np.ndarray, features: list[str]) -> np.ndarray:
    """The digests in order, without repeats and without that of an empty row, which any table may have."""
    return pd.unique(rows[rows != _digest_each(np.zeros((1, len(features)), "<f4"))[0]])


def _digest(total: np.uint64) -> str:
    # The plain sum could be searched for the rows that add up to it.
    return hashlib.blake2b(int(total).to_bytes(8, "little"), digest_size=8).hexdigest()


def _row_digests(table: pd.DataFrame, features: list[str]) -> np.ndarray:
    """Digest each row's raw features in single precision, which a trip through CSV keeps."""
    present = table.loc[:, ~table.columns.duplicated()]
    values = FeatureFrame(present.reindex(columns=features), features).values()
    with np.errstate(over="ignore"):
        # Adding zero turns -0.0 into 0.0.
        return _digest_each(np.nan_to_num(values + 0.0).astype("<f4"))


def _digest_each(rows: Iterable[np.ndarray]) -> np.ndarray:
    digests = b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
    return np.frombuffer(digests, "<u8")
