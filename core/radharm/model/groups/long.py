"""Long tables, in which the column `modality` or `sequence` names each row's group.

Each is fitted by itself, unless the config names that column, or its labels only name the batches.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import EXTRACTION, SEQUENCE, SOURCE_TABLE, patient_columns
from radharm.data.labels import label_key, label_keys, unify_labels
from radharm.data.modality import find_modality
from radharm.io.tables.names import plain_name
from radharm.model.groups.layout import Group, Grouped, group_config, with_columns
from radharm.model.scope.provenance import settings_by_row
from radharm.options.batch import Bins
from radharm.options.roles import Role
from radharm.plugin.fitting.batches import batch_labels, columns_of
from radharm.plugin.fitting.rows import Rows

# In a clinical table, `modality` is the treatment.
_TREATMENT = re.compile(
    r"surg|resect|chemo|therap|radiation|brachy|proton|immuno|\b(c{0,2}rt|imrt|vmat|sbrt|sabr|srs)\b",
    re.IGNORECASE,
)


class Long(Grouped):
    """Each row is of the group that `column` names."""

    def rows_of(self, table: pd.DataFrame, name: str, features: Sequence[str]) -> np.ndarray:
        """Mask the rows of a modality or sequence, however it is spelled."""
        return label_keys(_group_names(table, self.column)) == label_key(_usual_name(name, self.column))


def long_groups(table: pd.DataFrame, config: Config, features: list[str]) -> list[Group]:
    """Give a long table's modalities or sequences, or none if it mixes none."""
    column = _group_column(table, config)
    if not column:
        return []
    labels, groups = _group_names(table, column), []
    for name in filter(None, dict.fromkeys(labels)):
        rows = labels == name
        filled = table[rows].notna().any()
        own = [feature for feature in features if filled[feature]]
        own_table = table[rows].drop(columns=[feature for feature in features if not filled[feature]])
        empty = dict.fromkeys(filled.index[~filled])
        # A step that has no batch left stays as it is, so that its fit says what is missing.
        steps = [with_columns(step, empty) or step for step in config.feature_correctors]
        groups.append(Group(name, Long(column), rows, own_table, own, group_config(config, steps, empty)))
    return groups


def _group_column(table: pd.DataFrame, config: Config) -> str:
    """Name the column that tells the groups apart. Empty if the rows are fitted together."""
    # An image corrector for one modality says nothing about how the features are to be fitted.
    named = config.without_image_correctors().label_columns()
    if not {"modality", SEQUENCE, EXTRACTION}.isdisjoint(map(plain_name, named)):
        return ""  # The config deals with the mix itself.
    modality, sequence = _mixed_column(table, "modality"), _mixed_column(table, SEQUENCE)
    if modality and _modalities_differ(table, modality, config):
        return sequence if sequence and all(_group_names(table, sequence)) else modality
    return sequence if sequence and _sequences_differ(table, sequence, config) else ""


def _modalities_differ(table: pd.DataFrame, column: str, config: Config) -> bool:
    """Whether a `modality` column names kinds of scan. Other tools write `T1` and `T2` there."""
    names = set(_group_names(table, column))
    if sum(bool(find_modality(name)) for name in names) > 1:
        return True
    if any(map(_TREATMENT.search, names)):
        return False
    return _a_patient_has_several(table, column) or not _names_the_batches(table, column, config)


def _sequences_differ(table: pd.DataFrame, column: str, config: Config) -> bool:
    """Whether a `sequence` column names kinds of scan."""
    if EXTRACTION in table:
        if len(set(settings_by_row(table, EXTRACTION)) - {""}) > 1:
            return True
    elif np.isfinite(Rows(table).numbers(column)).all():
        return False  # A running number.
    elif _a_patient_has_several(table, column):
        return True
    return not _names_the_batches(table, column, config)


def _names_the_batches(table: pd.DataFrame, column: str, config: Config) -> bool:
    """Whether the labels are what the config corrects for, such as each site's own name for one sequence."""
    batches: list[Sequence[str | Bins]] = [step.role_values(Role.BATCH) for step in config.feature_correctors]
    readable = [
        batch
        for batch in batches or [config.evaluate.batch or ()]
        if batch and set(columns_of(batch)) <= set(table.columns)
    ]
    names = _group_names(table, column)
    for batch in readable:
        if _any_has_several([batch_labels(table, batch).to_numpy()], names):
            return False
        if all(_any_has_several([names], batch_labels(table, [variable]).to_numpy()) for variable in batch):
            return False
    return bool(readable)


def _a_patient_has_several(table: pd.DataFrame, column: str) -> bool:
    ids = patient_columns(table.columns)[:1]
    if not ids:
        return False
    # IDs may restart in each hospital's table.
    keys = [*ids, SOURCE_TABLE] if SOURCE_TABLE in table else ids
    return _any_has_several([Rows(table).labels(key) for key in keys], _group_names(table, column))


def _any_has_several(keys: list[np.ndarray], labels: np.ndarray) -> bool:
    """Whether two rows have the same keys and different labels. Empty cells do not count."""
    known = pd.DataFrame(dict(enumerate([*keys, labels]))).fillna("")
    known = known[(known.iloc[:, 0] != "") & (known.iloc[:, -1] != "")].drop_duplicates()
    return bool(known.iloc[:, :-1].duplicated().any())


def _group_names(table: pd.DataFrame, column: str) -> np.ndarray:
    """Give each row's modality or sequence in one spelling, so that `MRI` and `mr` are `MR`."""
    labels = unify_labels(Rows(table).labels(column))
    spelling = {label: _usual_name(label, column) for label in set(labels)}
    return np.array([spelling[label] for label in labels], dtype=object)


def _usual_name(label: str, column: str) -> str:
    modality = find_modality(label)
    return modality.name if modality and plain_name(column) == "modality" else label


def _mixed_column(table: pd.DataFrame, name: str) -> str:
    """Find the column of this name, in any case, if it holds several labels."""
    for column in table.columns.tolist():
        if plain_name(column) == name and len(set(_group_names(table, column)) - {""}) > 1:
            return str(column)
    return ""
