"""Loading a feature table as the config describes it: joined to other tables, with its own missing codes."""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import TypeAlias

import pandas as pd

from radharm.columns import BOOKKEEPING, DESCRIPTIVE, matching
from radharm.errors import InputError, listed, nearest
from radharm.labels import exact_key
from radharm.options.tables import TableOptions
from radharm.tables.feature_check import check_features
from radharm.tables.join import join_table
from radharm.tables.names import respell_columns
from radharm.tables.read import read_table

log = logging.getLogger(__name__)

TableSource: TypeAlias = pd.DataFrame | str | PathLike[str]

# A user's `Status` or `Notes` must not be renamed to the column that radharm itself writes.
_NEVER_RESPELLED = BOOKKEEPING - {"patient_id", "roi_name", "series_uid", "study_uid", *DESCRIPTIVE}


def load_table(
    source: TableSource,
    config: TableOptions,
    wanted: Iterable[str] | None = None,
    *,
    labels: Collection[str] = (),
    discreet: bool = False,
) -> pd.DataFrame:
    """Read a table or take a DataFrame, then apply the config's `join` and `missing`.

    A column that the config or `wanted` names in another letter case takes that spelling.

    Args:
        source: A table file or DataFrame.
        config: Says what to join, and which codes stand for a missing value.
        wanted: The columns of a fitted model. Without them, the config's choice of features is checked.
        labels: More columns in which `5.10` is not `5.1`, besides the config's batches.
        discreet: Keep IDs and cells out of all messages, and paths out of errors. This is for new patients'
            rows, whose errors may become their status. A table in which no row finds a match in a join is
            then no error, and gets empty cells.

    Returns:
        The table, with its rows in their order.
    """
    keys = [name for join in config.join for name in join.key]
    if wanted is None:
        labels = {*labels, *config.label_columns()}
    if isinstance(source, pd.DataFrame):
        table = source
    else:
        table = read_table(source, text_columns=keys, label_columns=labels)
    named = {*(wanted or ()), *keys, *config.missing, *config.named_columns()} - _NEVER_RESPELLED
    table = respell_columns(table, named)
    table = _join_all(table, config, named, labels, discreet)
    table = _blank_missing_codes(table, config)
    _warn_of_unused_patterns(table, config)
    if wanted is None:
        with naming(source):
            check_features(table, config, named)
    return table


def _join_all(
    table: pd.DataFrame, config: TableOptions, named: set[str], labels: Collection[str], discreet: bool
) -> pd.DataFrame:
    for number, join in enumerate(config.join, 1):
        try:
            table = join_table(table, join, named, labels, discreet)
        except InputError as error:
            if not discreet:
                raise
            if not join.table.exists():
                raise InputError(
                    f"the table of join {number} cannot be read, because its file is missing. "
                    "Put it back, or correct `join` in the config."
                ) from error
            raise InputError(
                f"the table of join {number} cannot be read or joined. `radharm apply` names the cause."
            ) from error
    return table


def _blank_missing_codes(table: pd.DataFrame, config: TableOptions) -> pd.DataFrame:
    for name, codes in config.missing.items():
        if name not in table.columns:
            raise InputError(
                f"`missing` names the column {name!r}, which is absent. {nearest(name, table.columns)}"
            )
        is_code = table[name].map(exact_key).isin([exact_key(code) for code in codes])
        table = table.assign(**{name: table[name].mask(is_code)})
    return table


def _warn_of_unused_patterns(table: pd.DataFrame, config: TableOptions) -> None:
    columns = [str(name) for name in table.columns]
    for key, patterns in (("features", config.features or ()), ("exclude", config.exclude)):
        inexact = sorted(set(patterns).difference(columns))
        unused = [pattern for pattern in inexact if not matching(columns, [pattern])]
        if unused:
            log.warning("`%s` has patterns that fit no column: %s", key, listed(unused, 50))


@contextmanager
def naming(source: TableSource) -> Iterator[None]:
    """Put a file's name before the message of any `InputError` that the block raises.

    Args:
        source: The table file that the block works on. For a DataFrame, errors stay as they are.

    Returns:
        A context manager.

    Example:
        >>> from radharm import InputError
        >>> from radharm.toolkit import naming
        >>> with naming("sites.csv"):
        ...     raise InputError("the column `site` is empty.")
        Traceback (most recent call last):
        radharm.errors.InputError: sites.csv: the column `site` is empty.
    """
    try:
        yield
    except InputError as error:
        if isinstance(source, pd.DataFrame):
            raise
        raise InputError(f"{source}: {error}") from error
