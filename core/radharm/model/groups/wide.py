"""Wide tables, in which a column's prefix names its sequence, as in `CT_acq_kvp`.

One is split if its modalities differ, a step is for one sequence alone, or a step names a column that exists
only with a sequence's prefix. A group's columns keep their prefix, so that statuses name the table's own.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import EXTRACTION, HARMONIZED_BY, STATUS, features_if_any
from radharm.data.modality import find_modality
from radharm.data.status import EXTRAPOLATED, NOT_CORRECTED, OK, is_refused
from radharm.errors import InputError
from radharm.model.groups.layout import COLUMN_ROLES, Group, Grouped, Statuses, group_config, with_columns
from radharm.model.images import MATCHED
from radharm.options.roles import Role
from radharm.plugin.fitting.rows import has_own_status
from radharm.plugin.step import Step

_PREFIXED = re.compile(rf"(\w[\w+-]*?)_(?:original_|(?:{MATCHED})?acq_|{EXTRACTION}$)")


class Wide(Grouped):
    """A row holds several sequences, each with a status of its own, such as `MR_status`."""

    def rows_of(self, table: pd.DataFrame, name: str, features: Sequence[str]) -> np.ndarray:
        """Mask the rows with values of a sequence, or whose values an earlier model refused."""
        earlier = table.get(self.status_column(name), pd.Series(np.nan, table.index)).map(str)
        return _has_values(table, features) | earlier.map(is_refused).to_numpy(bool)

    def status_column(self, name: str) -> str:
        """Put the sequence's prefix before `status`."""
        return f"{name}_{STATUS}"

    def as_input(
        self, rows: pd.DataFrame, name: str, groups: Iterable[str], needed: Collection[str]
    ) -> pd.DataFrame:
        """Drop the other sequences, and start from the sequence's own status instead of the whole row's."""
        own = _without_other_sequences(rows, name, _sequence_of_columns(rows, groups), needed)
        own = super().as_input(own, name, groups, needed)
        column = self.status_column(name)
        if column not in own:
            return own
        own = own.assign(**{STATUS: own[column].fillna(OK)})
        if has_own_status(own):
            raise InputError(
                f"Rename the table's column {column!r}: radharm writes the status of {name} there."
            )
        return own

    def _row_statuses(self, table: pd.DataFrame, statuses: Statuses) -> np.ndarray:
        """Count also what an earlier model or an image corrector said of the sequences that have no chain."""
        earlier = {}
        if HARMONIZED_BY in table:
            for column, name in _sequence_of_columns(table).items():
                if column == self.status_column(name) and name not in statuses:
                    earlier[name] = np.where(table[column].notna(), table[column].astype(str), np.array(None))
        return super()._row_statuses(table, statuses | earlier)

    def _row_status(self, statuses: dict[str, str]) -> str:
        """Give the gravest kind of status, with each sequence's reason: `not corrected: MR: REASON`."""
        for prefix in (NOT_CORRECTED, EXTRAPOLATED):
            reasons = []
            for name, status in statuses.items():
                if status.startswith(prefix):
                    reasons.append(f"{name}: {status.removeprefix(prefix)}")
            if reasons:
                return prefix + "; ".join(reasons)
        return OK

    def _with_group_statuses(self, result: pd.DataFrame, statuses: Statuses) -> pd.DataFrame:
        added = pd.DataFrame(
            {self.status_column(name): cells for name, cells in statuses.items()}, result.index
        )
        return pd.concat([result.drop(columns=added.columns, errors="ignore"), added], axis=1)


def is_wide(table: pd.DataFrame, config: Config, features: Sequence[str]) -> bool:
    """Whether each feature's prefix is a modality, or has scan columns. `modality` then lists a row's."""
    owners = _sequence_of_columns(table, config.sequences)
    described = {
        sequence
        for name, sequence in owners.items()
        if find_modality(sequence)
        or name.removeprefix(f"{sequence}_").startswith(("acq_", "modality", EXTRACTION))
    }
    return all(owners.get(name) in described for name in features)


def wide_groups(
    table: pd.DataFrame, config: Config, chosen: Sequence[list[str]], features: Sequence[str], always: bool
) -> list[Group]:
    """Give a wide table's sequences, or none if it stays whole. `chosen` has each corrector's features."""
    owners = _sequence_of_columns(table, config.sequences)
    if not owners.keys() >= set(features) or not (
        always or _calls_for_a_split(table, config, chosen, owners)
    ):
        return []
    groups = []
    for sequence in dict.fromkeys(owners[name] for name in features):
        own = [name for name in features if owners[name] == sequence]
        rows = _has_values(table, own)
        names = _names_in_sequence(table[rows], sequence, owners)
        steps = []
        for step, step_features in zip(config.feature_correctors, chosen, strict=True):
            own_features = [name for name in step_features if owners[name] == sequence]
            is_shared = len(own_features) < len(step_features)
            adapted = with_columns(step, names)
            # A step for all sequences passes over one in which it has nothing to remove.
            if not own_features or (is_shared and not (adapted and _has_batches(adapted, table[rows]))):
                continue
            steps.append((adapted or step).model_copy(update={"features": own_features}))
        foreign = {name: None for name, owner in owners.items() if owner != sequence}
        own_config = group_config(config, steps, foreign | names).model_copy(update={"features": own})
        needed = own_config.named_columns() | own_config.label_columns()
        own_table = _without_other_sequences(table[rows], sequence, owners, needed)
        lacks_column = any(
            name not in own_table for step in steps for name in step.role_columns(*COLUMN_ROLES)
        )
        groups.append(Group(sequence, Wide(), rows, own_table, own, own_config, lacks_column))
    return groups


def long_tables(
    table: pd.DataFrame, known: Iterable[str] = (), shared: bool = True
) -> dict[str, pd.DataFrame]:
    """Give each sequence's columns without their prefix, and the `shared` ones, as a long table does."""
    owners, tables = _sequence_of_columns(table, known), {}
    for sequence in dict.fromkeys(owners.values()):
        names = {name: name.removeprefix(f"{sequence}_") for name in owners if owners[name] == sequence}
        own = _without_other_sequences(table, sequence, owners, needed=()) if shared else table[list(names)]
        tables[sequence] = own.rename(columns=names)
    return tables


def _sequence_of_columns(table: pd.DataFrame, known: Iterable[str] = ()) -> dict[str, str]:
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


def _has_values(table: pd.DataFrame, features: Sequence[str]) -> np.ndarray:
    """Mask the rows that hold a value of any of these features."""
    return table[table.columns.intersection(features)].notna().any(axis=1).to_numpy()


def _without_other_sequences(
    table: pd.DataFrame, sequence: str, owners: Mapping[str, str], needed: Collection[str]
) -> pd.DataFrame:
    """Keep the shared columns, the sequence's own, and those that are needed."""
    kept = [owners.get(name, sequence) == sequence or name in needed for name in table.columns.tolist()]
    return table.loc[:, kept]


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
    # Features may have other names, which only the steps' own patterns choose.
    return features_if_any(table.columns, config.features) or table.columns.tolist()


def _first_labels(table: pd.DataFrame, sequences: Iterable[str], column: str) -> set[str]:
    """Collect each sequence's first value in its column of this name."""
    labels = set()
    for sequence in sequences:
        if f"{sequence}_{column}" in table:
            labels.update(table[f"{sequence}_{column}"].dropna().astype(str).iloc[:1])
    return labels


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


def _has_batches(step: Step, table: pd.DataFrame) -> bool:
    """False if all rows are known to be of one batch."""
    batch = step.role_columns(Role.BATCH)
    if not batch or not set(batch) <= set(table.columns):
        return True
    return len(table[batch].dropna().drop_duplicates()) != 1
