"""Telling whether a table's rows are of several modalities or sequences, which must not be pooled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import EXTRACTION, SEQUENCE, SOURCE_TABLE, patient_columns
from radharm.data.labels import label_key, label_keys, unify_labels
from radharm.data.modality import find_modality
from radharm.io.tables.names import plain_name
from radharm.model.scope.provenance import settings_by_row
from radharm.options.roles import Role
from radharm.plugin.fitting.batches import batch_labels, columns_of
from radharm.plugin.fitting.rows import Rows


def column_of_kinds(table: pd.DataFrame, config: Config) -> str:
    """Name the column that tells a long table's modalities or sequences apart. Empty if it mixes none."""
    # An image corrector for one modality says nothing about how the features are to be fitted.
    named = config.model_copy(update={"correctors": config.feature_correctors}).label_columns()
    if not {"modality", SEQUENCE, EXTRACTION}.isdisjoint(map(plain_name, named)):
        return ""  # The config deals with the mix itself.
    modality, sequence = _column_with_kinds(table, "modality"), _column_with_kinds(table, SEQUENCE)
    mixes_modalities = False
    if modality:
        known = [kind for kind in set(kinds_of_rows(table, modality)) if find_modality(kind)]
        # Other tools write `T1` and `T2` there, and clinical tables a treatment.
        mixes_modalities = len(known) > 1 or _patients_have_several(table, modality)
    if sequence and mixes_modalities:
        return sequence if all(kinds_of_rows(table, sequence)) else modality
    if sequence and _must_part_sequences(table, sequence, config):
        return sequence
    return modality if mixes_modalities else ""


def kinds_of_rows(table: pd.DataFrame, column: str) -> np.ndarray:
    """Give each row's modality or sequence in one spelling, so that `MRI` and `mr` are `MR`."""
    labels = unify_labels(Rows(table).labels(column))
    spelling = {label: _usual_name(label, column) for label in set(labels)}
    return np.array([spelling[label] for label in labels], dtype=object)


def rows_of_kind(table: pd.DataFrame, column: str, kind: str) -> np.ndarray:
    """Mask the rows of one modality or sequence."""
    return label_keys(kinds_of_rows(table, column)) == label_key(_usual_name(kind, column))


def _usual_name(label: str, column: str) -> str:
    modality = find_modality(label)
    return modality.name if modality and plain_name(column) == "modality" else label


def _column_with_kinds(table: pd.DataFrame, name: str) -> str:
    """Find the column of this name, in any case, if it holds several labels."""
    for column in table.columns.tolist():
        if plain_name(column) == name and len(set(kinds_of_rows(table, column)) - {""}) > 1:
            return str(column)
    return ""


def _must_part_sequences(table: pd.DataFrame, column: str, config: Config) -> bool:
    """Whether sequences of one modality were measured differently, or would share a batch's correction."""
    if EXTRACTION in table:
        if len(set(settings_by_row(table, EXTRACTION)) - {""}) > 1:
            return True
    elif np.isfinite(Rows(table).numbers(column)).all():
        return False  # A running number.
    elif _patients_have_several(table, column):
        return True
    batches: list[Sequence[Any]] = [step.role_values(Role.BATCH) for step in config.feature_correctors]
    for batch in batches or [config.evaluate.batch or ()]:
        is_readable = bool(batch) and set(columns_of(batch)) <= set(table.columns)
        if is_readable and _most_have_several(table, column, [batch_labels(table, batch).to_numpy()]):
            return True
    return False


def _patients_have_several(table: pd.DataFrame, column: str) -> bool:
    ids = patient_columns(table.columns)[:1]
    if not ids:
        return False
    # IDs may restart in each hospital's table.
    names = [*ids, SOURCE_TABLE] if SOURCE_TABLE in table else ids
    return _most_have_several(table, column, [Rows(table).labels(name) for name in names])


def _most_have_several(table: pd.DataFrame, column: str, groups: list[np.ndarray]) -> bool:
    """Whether most rows are in a group, such as a patient or a batch, that has rows of several kinds."""
    kinds = pd.Series(kinds_of_rows(table, column))
    counts = kinds.where(kinds != "").groupby(groups).transform("nunique")
    return bool((counts > 1).mean() > 0.5)
