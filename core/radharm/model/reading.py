"""Reading a new table as the training table was read."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from radharm.columns import SOURCE_TABLE, matching
from radharm.config import Config, ConfigSource, load_config
from radharm.labels import label_key, label_keys
from radharm.model.fingerprints import row_fingerprints
from radharm.model.fitted import FittedChain
from radharm.model.fitting import evaluated_columns
from radharm.model.joins import found_joins, near_inputs, require_joined_columns
from radharm.tables import Tables, load_table
from radharm.tables.sources import as_table_list, name_sources, source_names

log = logging.getLogger(__name__)


def reading_of(table: pd.DataFrame, config: Config) -> dict[str, Any]:
    """The config's keys that say how to read a table."""
    reading = config.model_dump(mode="json", include={"features", "exclude", "join", "missing", "shared_ids"})
    keys = [name for join in config.join for name in join.key]
    # Files may be named after patients, so their names are kept only where the model goes by them.
    if SOURCE_TABLE in {*config.named_columns(), *keys}:
        reading["tables"] = source_names(table)
    reading["exclude"] += matching(evaluated_columns(config), config.features or ())
    return reading


def reading_with_tables(chain: FittedChain, table: pd.DataFrame) -> dict[str, Any]:
    """A chain's `reading` with this table's names in `source_table` too, if the chain keeps such names."""
    if "tables" not in chain.reading:
        return chain.reading
    return {**chain.reading, "tables": sorted({*chain.reading["tables"], *source_names(table)})}


def load_for(chain: FittedChain, table: Tables, config: ConfigSource) -> pd.DataFrame:
    """Load a table for a chain: by the config, or without one as in the fit."""
    in_memory = isinstance(table, pd.DataFrame)
    load = partial(
        load_table,
        wanted=chain.columns_read,
        labels=chain.label_columns,
        discreet=in_memory,
        known_tables=chain.reading.get("tables", ()),
    )
    if config is not None:
        return load(table, load_config(config))
    loaded = table if isinstance(table, pd.DataFrame) else load(table, load_config())
    if chain.columns_read <= set(loaded.columns.tolist()) and not chain.reading["missing"]:
        return loaded

    missing = {name: codes for name, codes in chain.reading["missing"].items() if name in chain.columns_read}
    shared_ids = chain.reading.get("shared_ids", False)
    present = load(loaded, load_config()).columns
    if not chain.reading["join"] or set(chain.columns_needed()) <= set(present):
        return load(loaded, load_config({"missing": missing}))

    files = [Path(each) for each in as_table_list(table) if not isinstance(each, pd.DataFrame)]
    chain = near_inputs(chain, files)
    joins = found_joins(chain)
    for join in joins:
        log.warning("Joining %s, as in the fit. Give a config to join another table.", join["table"])
    if len(joins) < len(chain.reading["join"]):
        joined = load(table, load_config({"join": joins, "shared_ids": shared_ids}))
        require_joined_columns(chain, chain.columns_needed(), joined.columns)
    # The file is read again, because a join's key columns must be read as text.
    return load(table, load_config({"join": joins, "missing": missing, "shared_ids": shared_ids}))


def note_files_known_by_name(chain: FittedChain, tables: Tables, loaded: pd.DataFrame) -> None:
    """Say which files are taken for a fitted table although they share no row with the fit."""
    if isinstance(tables, pd.DataFrame | Mapping) or chain.training_rows is None:
        return
    if SOURCE_TABLE not in chain.columns_read or SOURCE_TABLE not in loaded.columns:
        return
    known = chain.reading.get("tables", ())
    known_keys = set(map(label_key, known))
    row_keys = label_keys(loaded[SOURCE_TABLE])
    # Empty rows are alike in every hospital.
    empty_row = row_fingerprints(pd.DataFrame(index=[0]), chain.features)
    fitted_rows = np.setdiff1d(chain.training_rows, empty_row)
    for source in name_sources(tables, known):
        rows = loaded[row_keys == label_key(source.name)]
        if source.is_numbered or rows.empty or label_key(source.name) not in known_keys:
            continue
        if not np.isin(row_fingerprints(rows, chain.features), fitted_rows).any():
            log.warning(
                "%s is taken for new rows of %r, by its name alone. If it is another hospital's table, "
                "rename it and add it with `radharm adopt`.",
                source,
                source.name,
            )
