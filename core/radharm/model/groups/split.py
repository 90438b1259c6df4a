"""Splitting a table and its config by sequence or modality, so that each is fitted and judged by itself.

A wide table is split if its modalities differ, a step is for one sequence alone, or a step names a column
that exists only with a sequence's prefix. In a long table, each `modality` is fitted by itself. So is each
`sequence`, if they differ in modality or extraction settings. Naming that column in a corrector's `batch` or
`fit_on` keeps such rows together.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import EXTRACTION, feature_columns
from radharm.errors import InputError
from radharm.model.groups.long import column_of_kinds, kinds_of_rows
from radharm.model.images import MATCHED
from radharm.options.roles import Role, column_names, option_roles
from radharm.options.section import as_list
from radharm.plugin.step import Step

_PREFIXED = re.compile(rf"(\w[\w+-]*?)_(?:original_|(?:{MATCHED})?acq_|{EXTRACTION}$)")
# Columns that describe the scan. A sequence that lacks one of them does without it.
_SCAN_ROLES = (Role.BATCH, Role.PREDICTORS, Role.PROTOCOL, Role.CATEGORICAL)
COLUMN_ROLES = (*_SCAN_ROLES, Role.COVARIATES, Role.EXPOSURE, Role.SUBJECT, Role.FIT_ON)


@dataclass(frozen=True)
class Part:
    """One sequence or modality of a table.

    Attributes:
        name: The sequence or modality.
        column: The column that gives each row's part. Empty for a wide table, whose parts are columns.
        rows: A mask of the whole table's rows that hold this part.
        table: Those rows, without the columns of other parts.
        features: Its feature columns.
        config: The config, with the correctors and evaluation that concern this part.
    """

    name: str
    column: str
    rows: np.ndarray
    table: pd.DataFrame
    features: list[str]
    config: Config


def split_table(table: pd.DataFrame, config: Config, always: bool = False) -> list[Part]:
    """Split a table whose sequences or modalities must not be mixed.

    Args:
        table: Raw features, in long or wide form.
        config: Its correctors decide, together with the table's modalities.
        always: Split a wide table even if nothing here calls for it.

    Returns:
        The parts, or none if the table is to be treated as a whole.
    """
    try:
        chosen = []
        for step in config.feature_correctors:
            patterns = step.role_values(Role.FEATURES) or config.features
            exclude = [*config.exclude, *step.role_values(Role.EXCLUDE)]
            chosen.append(feature_columns(table.columns, patterns, exclude))
        features = list(dict.fromkeys(name for names in chosen for name in names))
        features = features or feature_columns(table.columns, config.features, config.exclude)
    except InputError:
        return []  # The fit of the whole table names the cause.
    column = column_of_kinds(table, config)
    if column:
        return _row_parts(table, config, column, features)
    owners = sequence_of_columns(table, config.sequences)
    if not owners.keys() >= set(features):
        return []
    if always or _calls_for_a_split(table, config, chosen, owners):
        return _column_parts(table, config, chosen, features, owners)
    return []


def sequence_of_columns(table: pd.DataFrame, known: Iterable[str] = ()) -> dict[str, str]:
    """Give the sequence of each column of a wide table that has one, such as `CT` for `CT_acq_kvp`."""
    names = [name for name in table.columns.tolist() if isinstance(name, str)]
    sequences = set(known)
    for name in names:
        match = _PREFIXED.match(name)
        if match:
            sequences.add(match[1])
    owners = {}
    # The longest name comes last, so that `MR_T2_acq_te_ms` belongs to `MR_T2` and not to `MR`.
    for sequence in sorted(sequences, key=len):
        owners.update({name: sequence for name in names if name.startswith(f"{sequence}_")})
    return owners


def has_values(table: pd.DataFrame, features: Sequence[str]) -> np.ndarray:
    """Mask the rows that hold a value of any of these features."""
    return table[table.columns.intersection(features)].notna().any(axis=1).to_numpy()


def without_other_sequences(
    table: pd.DataFrame, sequence: str, owners: Mapping[str, str], needed: Collection[str]
) -> pd.DataFrame:
    """Keep the shared columns, the sequence's own, and those that are needed."""
    kept = [owners.get(name, sequence) == sequence or name in needed for name in table.columns.tolist()]
    return table.loc[:, kept]


def _row_parts(table: pd.DataFrame, config: Config, column: str, features: list[str]) -> list[Part]:
    labels, parts = kinds_of_rows(table, column), []
    for name in filter(None, dict.fromkeys(labels)):
        rows = labels == name
        filled = table[rows].notna().any()
        own = [feature for feature in features if filled[feature]]
        part = table[rows].drop(columns=[feature for feature in features if not filled[feature]])
        names = dict.fromkeys(filled.index[~filled])
        steps = []
        for step in config.feature_correctors:
            # A step that has no batch left stays as it is, so that its fit says what is missing.
            steps.append(_with_columns(step, names) or step)
        parts.append(Part(name, column, rows, part, own, _part_config(config, steps, names)))
    return parts


def _calls_for_a_split(
    table: pd.DataFrame, config: Config, chosen: Sequence[list[str]], owners: Mapping[str, str]
) -> bool:
    """Whether modalities differ, or a step is for one sequence or names a column that each has by itself."""
    sequences = set(owners.values())
    if len(_first_labels(table, sequences, "modality")) > 1:
        return True
    if not config.feature_correctors:
        return len(_first_labels(table, sequences, EXTRACTION)) > 1
    with_features = {owners.get(name) for name in _all_features(table, config)} - {None}
    for step, features in zip(config.feature_correctors, chosen, strict=True):
        if len({owners[name] for name in features}) == 1 and len(with_features) > 1:
            return True
        # A regression finds each sequence's predictors itself, and tests all features together.
        if not step.role_columns(Role.PREDICTORS):
            for name in step.role_columns(*COLUMN_ROLES):
                if name not in table and any(f"{sequence}_{name}" in table for sequence in sequences):
                    return True
    return False


def _all_features(table: pd.DataFrame, config: Config) -> list[str]:
    try:
        return feature_columns(table.columns, config.features)
    except InputError:  # Features of other names, which only the steps' own patterns choose.
        return table.columns.tolist()


def _first_labels(table: pd.DataFrame, sequences: Iterable[str], column: str) -> set[str]:
    """Collect each sequence's first value in its column of this name."""
    labels = set()
    for sequence in sequences:
        if f"{sequence}_{column}" in table:
            labels.update(table[f"{sequence}_{column}"].dropna().astype(str).iloc[:1])
    return labels


def _column_parts(
    table: pd.DataFrame,
    config: Config,
    chosen: Sequence[list[str]],
    features: Sequence[str],
    owners: Mapping[str, str],
) -> list[Part]:
    parts = []
    for sequence in dict.fromkeys(owners[name] for name in features):
        own = [name for name in features if owners[name] == sequence]
        rows = has_values(table, own)
        names = _names_in_sequence(table[rows], sequence, owners)
        steps = []
        for step, step_features in zip(config.feature_correctors, chosen, strict=True):
            own_features = [name for name in step_features if owners[name] == sequence]
            is_shared = len(own_features) < len(step_features)
            adapted = _with_columns(step, names)
            # A step for all sequences passes over one in which it has nothing to remove.
            if not own_features or (is_shared and not (adapted and _has_batches(adapted, table[rows]))):
                continue
            steps.append((adapted or step).model_copy(update={"features": own_features}))
        foreign = {name: None for name, owner in owners.items() if owner != sequence}
        part_config = _part_config(config, steps, foreign | names).model_copy(update={"features": own})
        needed = part_config.named_columns() | part_config.label_columns()
        part = without_other_sequences(table[rows], sequence, owners, needed)
        parts.append(Part(sequence, "", rows, part, own, part_config))
    return parts


def _names_in_sequence(
    table: pd.DataFrame, sequence: str, owners: Mapping[str, str]
) -> dict[str, str | None]:
    """Map `acq_kernel` to `CT_acq_kernel`, and to None for a sequence that has no such values."""
    names: dict[str, str | None] = {}
    for column, owner in owners.items():
        plain = column.removeprefix(f"{owner}_")
        if owner == sequence and table[column].notna().any():
            names[plain] = column
        elif plain not in table:
            names.setdefault(plain, None)
    # A column that the table has by its plain name is shared, as `patient_id` is.
    return {plain: name for plain, name in names.items() if plain not in table}


def _renamed(values: Iterable[Any], names: Mapping[str, str | None]) -> list[Any]:
    """Rename columns, also those that are cut into ranges. Those that `names` maps to None are left out."""
    renamed = []
    for value in values:
        (column,) = column_names([value])
        name = names.get(column, column)
        if name is not None:
            renamed.append({**value, "column": name} if isinstance(value, Mapping) else name)
    return renamed


def _with_columns(step: Step, names: Mapping[str, str | None]) -> Step | None:
    """Give the step with a part's own column names, or None if the part lacks what it corrects by."""
    changes: dict[str, Any] = {}
    options = step.with_defaults()
    for option, role in option_roles(step.plugin).items():
        value = options[option]
        if role not in COLUMN_ROLES or not value:
            continue
        if role is Role.FIT_ON:
            changes[option] = {names.get(name) or name: labels for name, labels in value.items()}
            continue
        if role in (Role.COVARIATES, Role.SUBJECT):  # These are never given up silently.
            renamed = _renamed(as_list(value), {old: new for old, new in names.items() if new})
        else:
            renamed = _renamed(as_list(value), names)
        if not renamed and role in (Role.BATCH, Role.PREDICTORS, Role.EXPOSURE):
            return None
        if renamed != list(as_list(value)):
            changes[option] = renamed[0] if isinstance(value, str) and renamed else renamed
    return step.model_copy(update=changes)


def _has_batches(step: Step, table: pd.DataFrame) -> bool:
    """False if all rows are known to be of one batch."""
    batch = step.role_columns(Role.BATCH)
    if not batch or not set(batch) <= set(table.columns):
        return True
    return len(table[batch].dropna().drop_duplicates()) != 1


def _part_config(config: Config, steps: Sequence[Step], names: Mapping[str, str | None]) -> Config:
    changes = {
        "batch": _renamed(config.evaluate.batch or (), names) or None,
        "parameters": _renamed(config.evaluate.parameters, names),
    }
    evaluate = config.evaluate.model_copy(update=changes)
    return config.model_copy(update={"correctors": list(steps), "evaluate": evaluate})
