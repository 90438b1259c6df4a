"""Telling a table that a model was fitted on from another file of the same name."""

import logging
from collections.abc import Mapping

import numpy as np
import pandas as pd

from radharm.data.columns import SOURCE_TABLE
from radharm.data.labels import label_keys, label_positions, unify_labels
from radharm.io.tables import Tables, read_table
from radharm.io.tables.sources import Source, TableSource, name_sources, unused_name
from radharm.model.fingerprints import row_fingerprints
from radharm.model.fitted import FittedChain

log = logging.getLogger(__name__)


def rows_by_table(table: pd.DataFrame, features: list[str]) -> dict[str, np.ndarray]:
    """Digest the rows under each name in `source_table`."""
    if SOURCE_TABLE not in table.columns:
        return {}
    names = unify_labels(table[SOURCE_TABLE])
    return {name: _filled_rows(table[names == name], features) for name in sorted(set(names) - {""})}


def with_namesakes_renamed(
    chain: FittedChain, tables: Tables, loaded: pd.DataFrame
) -> dict[str, TableSource] | None:
    """Give another name to each file that has a fitted table's name and not its rows.

    Args:
        chain: The model.
        tables: The tables as they were given. Names in a dict are the user's own, and stay.
        loaded: The same tables, loaded under their files' names.

    Returns:
        All tables by name, or None if no name changes.
    """
    if isinstance(tables, Mapping) or SOURCE_TABLE not in loaded.columns:
        return None
    known = chain.reading.get("tables", [])
    sources = name_sources(tables, known)
    names = [source.name for source in sources]
    named: dict[str, TableSource] = {}
    for source in sources:
        name = source.name
        if _is_namesake(chain, source, loaded):
            name = unused_name(source, taken=[*known, *names, *named])
            log.warning(
                "%s is named like the fitted table %r but does not hold its rows, so it counts as %r. "
                "If it has new rows of the same hospital, apply with `--source-table '%s'`, "
                "or in Python give a dict of that name and the file.",
                *(source, source.name, name, source.name),
            )
        named[name] = source.table
    return None if list(named) == names else named


def _is_namesake(chain: FittedChain, source: Source, loaded: pd.DataFrame) -> bool:
    known = chain.reading.get("tables", [])
    (position,) = label_positions([source.name], known)
    rows = loaded[label_keys(loaded[SOURCE_TABLE]) == label_keys([source.name])[0]]
    if isinstance(source.table, pd.DataFrame) or position < 0 or rows.empty:
        return False
    fitted = chain.rows_of_tables.get(known[position], np.asarray(chain.training_rows))
    given = _filled_rows(rows, chain.features)
    # The file may have gained or lost rows since. A few rows can be alike by chance.
    shared = len(np.intersect1d(fitted, given))
    if shared and shared >= min(len(fitted), len(given)) / 2:
        return False
    stated = read_table(source.table).get(SOURCE_TABLE)
    return stated is None or bool(stated.isna().any())


def _filled_rows(rows: pd.DataFrame, features: list[str]) -> np.ndarray:
    """Digest rows, without the empty ones, which are alike in every hospital."""
    empty_row = row_fingerprints(pd.DataFrame(index=[0]), features)
    return np.setdiff1d(row_fingerprints(rows, features), empty_row)
