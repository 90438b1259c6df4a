"""Reading a new table as the training table was read."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from radharm.config import Config, ConfigSource, load_config
from radharm.data.columns import SOURCE_TABLE, matching
from radharm.io.tables import Tables, load_table, naming
from radharm.io.tables.sources import as_table_list, source_names
from radharm.model.fitted import Chain, FittedChain
from radharm.model.fitting import evaluated_columns
from radharm.model.joins import found_joins, near_inputs, require_joined_columns
from radharm.model.known_tables import rows_by_table, with_namesakes_renamed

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


def with_tables_of(chain: Chain, table: pd.DataFrame) -> Chain:
    """Give a copy of a chain that knows this table's names in `source_table`, if it keeps such names."""
    if "tables" not in chain.reading:
        return chain
    reading = {**chain.reading, "tables": sorted({*chain.reading["tables"], *source_names(table)})}
    rows = dict(chain.rows_of_tables)
    for name, digests in rows_by_table(table, chain.features).items():
        rows[name] = np.union1d(rows.get(name, digests), digests)
    return replace(chain, reading=reading, rows_of_tables=rows)


def load_for(chain: FittedChain, table: Tables, config: ConfigSource) -> pd.DataFrame:
    """Load a table for a chain: by the config, or without one as in the fit."""
    loaded = _load_as_named(chain, table, config)
    if isinstance(table, pd.DataFrame) or not _goes_by_names(chain, config):
        return loaded
    with naming(table):
        renamed = with_namesakes_renamed(chain, table, loaded)
    return _load_as_named(chain, renamed, config) if renamed else loaded


def _goes_by_names(chain: FittedChain, config: ConfigSource) -> bool:
    """Whether a table's name decides on its correction, or on the rows that the fit's joins give it."""
    keys = [name for join in chain.reading["join"] for name in join["key"]]
    return SOURCE_TABLE in chain.columns_read or (config is None and SOURCE_TABLE in keys)


def _load_as_named(chain: FittedChain, table: Tables, config: ConfigSource) -> pd.DataFrame:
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
