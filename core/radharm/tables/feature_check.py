"""Checking that a config takes all of a table's features."""

import logging
from collections.abc import Collection
from contextlib import suppress

import pandas as pd

from radharm.columns import (
    MATCHED_SCALE,
    ColumnRole,
    ColumnRoles,
    bookkeeping_of_sequences,
    feature_columns,
    is_identifier,
    matching,
)
from radharm.errors import InputError, listed
from radharm.feature_names import is_feature_name
from radharm.options.tables import TableOptions

log = logging.getLogger(__name__)

_MOST_NAMES = 10
# Columns that pyradiomics and pandas add, which nobody expects to be harmonized.
_ADDED_BY_TOOLS = ("diagnostics_*", "label", "label_channel", "column_1", "Unnamed: 0")


def check_features(table: pd.DataFrame, config: TableOptions, named: Collection[str]) -> None:
    """Warn of every numeric column that has no role, since it may be a feature that would stay raw.

    Args:
        table: The joined table.
        config: Says which columns are taken as features, and which are excluded.
        named: The columns that the config gives another role.

    Raises:
        InputError: The features stand in rows.
    """
    features: list[str] = []
    for patterns in config.feature_patterns():
        with suppress(InputError):
            features += feature_columns(table.columns, patterns)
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
