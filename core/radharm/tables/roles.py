"""What a config makes of a table's columns: labels, features, or nothing."""

import logging
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from radharm.columns import BOOKKEEPING, feature_columns, is_acquisition, is_identifier, matching
from radharm.errors import InputError
from radharm.feature_names import is_feature_name
from radharm.options.section import as_list
from radharm.options.tables import TableOptions

log = logging.getLogger(__name__)

_LABEL_OPTIONS = ("batch", "categorical", "protocol", "subject")
# Columns that pyradiomics and pandas add, which nobody expects to be harmonized.
_TOOLS_OWN = ("diagnostics_*", "label", "label_channel", "column_1", "Unnamed: 0")


def label_columns(sections: Iterable[Mapping[str, Any]]) -> set[str]:
    """Find the columns whose cells are labels, even where they look like numbers.

    Args:
        sections: The options of correctors, or the `evaluate` section.

    Returns:
        The columns' names.

    Example:
        >>> label_columns([{"batch": ["software"], "covariates": ["age"]}])
        {'software'}
    """
    names: set[str] = set()
    for options in sections:
        names.update(options.get("fit_on") or ())
        for key in _LABEL_OPTIONS:
            names.update(name for name in as_list(options.get(key)) or () if isinstance(name, str))
    return names


def check_features(table: pd.DataFrame, config: TableOptions, named: Collection[str]) -> None:
    """Warn of every numeric column that has no role, since it may be a feature that would stay raw.

    Args:
        table: The joined table.
        config: Its `features` and `exclude` count, and those of its correctors.
        named: The columns that the config gives another role.

    Raises:
        InputError: The features stand in rows.

    Example:
        >>> check_features(table, load_config("study.yaml"), {"site", "age"})
    """
    taken: set[str] = set()
    excluded = [*config.exclude, *_TOOLS_OWN]
    for options in config.to_data().get("correctors") or [{}]:
        excluded += options.get("exclude") or ()
        with suppress(InputError):
            taken.update(feature_columns(table.columns, options.get("features") or config.features))
    if not taken:
        _refuse_features_in_rows(table)
        return
    numeric = [str(name) for name, dtype in table.dtypes.items() if dtype.kind in "fiu" and name not in taken]
    expected = {*BOOKKEEPING, *named, *matching(numeric, excluded)}
    passed_over = [
        name for name in numeric if not (name in expected or is_acquisition(name) or is_identifier(name))
    ]
    if passed_over:
        log.warning(
            "These numeric columns are not taken as features, and stay as they are: %s. "
            "`features` in the config takes them, and `exclude` ends this message.",
            ", ".join(passed_over),
        )


def _refuse_features_in_rows(table: pd.DataFrame) -> None:
    for name, cells in table.iloc[:, :5].items():
        holds_names = sum(is_feature_name(str(cell)) for cell in cells) > len(cells) / 2
        if holds_names or str(name).casefold() == "feature name":
            raise InputError(
                f"The table has a row for each feature, named in its column {name!r}. "
                "Transpose it, so that each ROI is a row and each feature a column."
            )
