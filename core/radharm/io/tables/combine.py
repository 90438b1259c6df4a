"""Putting several hospitals' tables below one another."""

import logging
from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from radharm.data.columns import SOURCE_TABLE, patient_columns
from radharm.data.feature_names import is_feature_name
from radharm.data.labels import label_text, patient_id_columns
from radharm.errors import InputError, listed
from radharm.io.tables.names import NEVER_RESPELLED, plain_name, respell_columns, with_index_as_columns
from radharm.io.tables.sources import Source
from radharm.options.tables import TableOptions

log = logging.getLogger(__name__)


def with_source_name(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Put a table's name in a first column `source_table`. Names that it already holds there stay."""
    if SOURCE_TABLE in table.columns:
        own = table[SOURCE_TABLE].astype(object)
        return table.assign(**{SOURCE_TABLE: own.where(own.map(label_text) != "", name)})
    names = pd.DataFrame({SOURCE_TABLE: [name] * len(table)}, index=table.index)
    return pd.concat([names, table], axis=1)


def combine_tables(
    sources: Sequence[Source],
    tables: Sequence[pd.DataFrame],
    config: TableOptions,
    named: Collection[str],
    wanted: Collection[str] | None,
) -> pd.DataFrame:
    """Stack tables, matching their columns by name. A column that a table lacks is empty in its rows.

    Args:
        sources: Where each table is from.
        tables: The tables as they were read.
        config: Says which columns are features.
        named: The columns that the config or a model names.
        wanted: The columns of a fitted model. Without them, only the features of all tables are kept.
    """
    parts = {}
    spellings = {plain_name(name): name for name in named}
    for source, table in zip(sources, tables, strict=True):
        if table.empty:
            raise InputError(f"{source}: the table has no rows.")
        if not table.columns.is_unique:
            raise InputError(f"{source}: several columns have the same name.")
        table = with_index_as_columns(table)
        table = respell_columns(table, [name for name in spellings.values() if _may_be_respelled(name)])
        for name in table.columns:
            spellings.setdefault(plain_name(name), name)
        parts[str(source)] = with_source_name(table, source.name)
    if wanted is None:
        parts = _with_one_id_column(_with_common_features(parts, config))
    else:
        _require_columns(parts, wanted, can_be_joined=bool(config.join))
    _warn_of_absent_columns(parts, named)
    return pd.concat(_with_like_types(list(parts.values())), ignore_index=True)


def _may_be_respelled(name: object) -> bool:
    return isinstance(name, str) and name not in NEVER_RESPELLED


def _with_common_features(parts: Mapping[str, pd.DataFrame], config: TableOptions) -> dict[str, pd.DataFrame]:
    """Leave out the features that some table lacks, since they would tell the tables apart."""
    columns = list(dict.fromkeys(name for table in parts.values() for name in table.columns))
    named = config.named_columns().difference(*filter(None, config.feature_patterns()))
    features = [name for name in config.features_among(columns, config.exclude) if name not in named]
    left_out: set[str] = set()
    for source, table in parts.items():
        absent = [name for name in features if name not in table.columns]
        if not absent:
            continue
        left_out.update(absent)
        if len(left_out) == len(features):
            raise InputError(
                f"{source}: the tables have no feature in common. This one lacks {listed(absent, 3)}. "
                "Give the features the same names in all tables."
            )
        message = "%s lacks %d of the %d features, which are left out of all tables: %s"
        log.warning(message, source, len(absent), len(features), listed(absent, 10))
    return {source: table.drop(columns=list(left_out), errors="ignore") for source, table in parts.items()}


def _require_columns(parts: Mapping[str, pd.DataFrame], wanted: Collection[str], can_be_joined: bool) -> None:
    """Refuse a table that lacks a column which the model reads and another table has."""
    present = {name for table in parts.values() for name in table.columns if name in wanted}
    if can_be_joined:
        present = set(filter(is_feature_name, present))
    for source, table in parts.items():
        absent = sorted(present.difference(table.columns))
        if absent:
            raise InputError(f"{source}: the table lacks columns that the model reads: {listed(absent)}.")


def _with_one_id_column(parts: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Where the tables name the patient's ID differently, copy it into one column that all of them have."""
    best = {}
    for source, table in parts.items():
        if names := patient_id_columns(table):
            best[source] = names[0]
    result = dict(parts)
    for common in patient_columns(best.values())[:1]:
        for source, own in best.items():
            if common not in parts[source].columns:
                log.warning("%s: taking its column %s for %s.", source, own, common)
                ids = parts[source][own].rename(common)
                result[source] = pd.concat([parts[source], ids], axis=1)
    return result


def _warn_of_absent_columns(parts: Mapping[str, pd.DataFrame], named: Collection[str]) -> None:
    present = {name for table in parts.values() for name in table.columns if name in named}
    for source, table in parts.items():
        absent = sorted(present.difference(table.columns))
        if absent:
            message = "%s lacks columns that another table has, and its rows get empty cells there: %s"
            log.warning(message, source, listed(absent, 10))


def _with_like_types(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Turn numbers into text in each column that holds text in another table."""
    text_columns: set[str] = set()
    for table in tables:
        for name, cells in table.select_dtypes(exclude=["number", "bool"]).items():
            if pd.api.types.infer_dtype(cells) == "string" and cells.notna().any():
                text_columns.add(name)
    result = []
    for table in tables:
        numeric = text_columns.intersection(table.select_dtypes(["number", "bool"]).columns)
        texts = {name: table[name].map(_as_text, na_action="ignore").astype(object) for name in numeric}
        result.append(table.assign(**texts))
    return result


def _as_text(number: float) -> str:
    return str(number).removesuffix(".0")
