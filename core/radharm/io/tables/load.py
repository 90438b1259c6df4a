"""Loading a feature table as the config describes it: joined to other tables, with its own missing codes."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager

import pandas as pd

from radharm.data.columns import (
    MATCHED_SCALE,
    SOURCE_TABLE,
    ColumnRole,
    ColumnRoles,
    bookkeeping_of_sequences,
    is_identifier,
    matching,
)
from radharm.data.feature_names import is_feature_name
from radharm.data.labels import exact_key
from radharm.errors import InputError, listed, nearest
from radharm.io.tables.combine import combine_tables, with_source_name
from radharm.io.tables.join import join_table
from radharm.io.tables.names import NEVER_RESPELLED, respell_columns, with_labels_as_written
from radharm.io.tables.read import read_table
from radharm.io.tables.sources import Source, Tables, as_table_list, name_sources
from radharm.options.tables import TableOptions

log = logging.getLogger(__name__)


_MOST_NAMES = 10
# Columns that pyradiomics and pandas add, which nobody expects to be harmonized.
_ADDED_BY_TOOLS = ("diagnostics_*", "label", "label_channel", "column_1", "Unnamed: 0")


def check_features(table: pd.DataFrame, config: TableOptions, named: Collection[str]) -> None:
    """Refuse features in rows, and warn of each numeric column without a role: it would stay raw."""
    features = config.features_among(table.columns)
    if not features:
        _refuse_features_in_rows(table)
        return
    numeric = [str(name) for name, dtype in table.dtypes.items() if dtype.kind in "fiu"]
    others = ColumnRoles(features).select(numeric, ColumnRole.LABEL)
    expected = {*named, MATCHED_SCALE, *matching(others, [*config.excluded_patterns(), *_ADDED_BY_TOOLS])}
    expected |= bookkeeping_of_sequences(table.columns.astype(str).tolist())
    without_role = [name for name in others if name not in expected and not is_identifier(name)]
    if without_role:
        # Whoever wrote `features` left the rest out on purpose, and needs no long list of it.
        is_deliberate = all(config.feature_patterns())
        log.warning(
            "These numeric columns are not taken as features, and stay as they are: %s. "
            "`features` in the config takes them, and `exclude` ends this message.",
            listed(without_role, _MOST_NAMES if is_deliberate else len(without_role)),
        )


def _refuse_features_in_rows(table: pd.DataFrame) -> None:
    for name, cells in table.iloc[:, :5].items():
        holds_names = sum(is_feature_name(str(cell)) for cell in cells) > len(cells) / 2
        if holds_names or str(name).casefold() == "feature name":
            raise InputError(
                f"The table has a row for each feature, named in its column {name!r}. "
                "Transpose it, so that each ROI is a row and each feature a column."
            )


def load_table(
    source: Tables,
    config: TableOptions,
    wanted: Iterable[str] | None = None,
    *,
    labels: Collection[str] = (),
    discreet: bool = False,
    known_tables: Collection[str] = (),
) -> pd.DataFrame:
    """Read a table or take a DataFrame, then apply the config's `join` and `missing`.

    A column that the config or `wanted` names in another letter case takes that spelling.

    Args:
        source: A table file or DataFrame, or several in a list or a dict. Several get the column
            `source_table`, and so does one file if the config or the model reads that column.
        config: Says what to join, and which codes stand for a missing value.
        wanted: The columns of a fitted model. Without them, the config's choice of features is checked.
        labels: More columns in which `5.10` is not `5.1`, besides the config's batches.
        discreet: Keep IDs and cells out of all messages, and paths out of errors. This is for new patients'
            rows, whose errors may become their status. A table in which no row finds a match in a join is
            then no error, and gets empty cells.
        known_tables: The names in `source_table` that the model was fitted with.

    Returns:
        The table, with its rows in their order.
    """
    keys = [name for join in config.join for name in join.key]
    if wanted is None:
        labels = {*labels, *config.label_columns()}
    else:
        wanted = set(wanted)
    named = {*(wanted or ()), *keys, *config.missing, *config.named_columns()}
    reads_source = SOURCE_TABLE in named
    named -= NEVER_RESPELLED

    sources, tables = name_sources(source, known_tables), []
    for each in sources:
        if isinstance(each.table, pd.DataFrame):
            tables.append(with_labels_as_written(_with_text_names(each.table), labels))
        else:
            tables.append(read_table(each.table, text_columns=keys, label_columns=labels))
    if len(sources) > 1:
        if reads_source and wanted is not None:
            _require_names(sources, tables)
        table = combine_tables(sources, tables, config, named, wanted)
    elif isinstance(source, Mapping) or (reads_source and not sources[0].is_numbered):
        table = with_source_name(tables[0], sources[0].name)
    else:
        table = tables[0]
    table = respell_columns(table, named)
    table = _join_all(table, config, named, labels, discreet)
    table = _blank_missing_codes(table, config)
    _warn_of_unused_patterns(table, config)
    if wanted is None:
        with naming(source):
            check_features(table, config, named)
    return table


def _with_text_names(table: pd.DataFrame) -> pd.DataFrame:
    """Name a DataFrame's numbered columns as its file would, so that `features` can choose them."""
    numbered = {name: str(name) for name in table.columns.tolist() if isinstance(name, int)}
    return table.rename(columns=numbered) if numbered else table


def _require_names(sources: list[Source], tables: list[pd.DataFrame]) -> None:
    """Refuse to tell a model's batches by their place in a list, whose order may have changed."""
    for source, table in zip(sources, tables, strict=True):
        if source.is_numbered and SOURCE_TABLE not in table.columns:
            raise InputError(
                f"The model reads `{SOURCE_TABLE}`, and a DataFrame in a list has no name. Give a dict of "
                "names and tables. Those that were fitted from a list are 'table 1', 'table 2' and so on."
            )


def _join_all(
    table: pd.DataFrame, config: TableOptions, named: set[str], labels: Collection[str], discreet: bool
) -> pd.DataFrame:
    for number, join in enumerate(config.join, 1):
        try:
            table = join_table(table, join, named, labels, discreet, config.shared_ids)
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
def naming(source: Tables) -> Iterator[None]:
    """In a `with` block, put the table files' names before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        files = [str(table) for table in as_table_list(source) if not isinstance(table, pd.DataFrame)]
        if not files:
            raise
        raise InputError(f"{', '.join(files)}: {error}") from error
