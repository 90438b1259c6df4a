"""Extracted rows as a table: one row for each series and ROI, or in wide form for each study or patient."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from radharm.data import columns
from radharm.data.columns import SEQUENCE, ColumnRole, ColumnRoles
from radharm.data.status import worst
from radharm.errors import InputError
from radharm.options.imaging import ImagingOptions

if TYPE_CHECKING:
    import pandas as pd

_WIDE_ROW_KEYS = ("patient_id", "study_uid", "roi_name", columns.AUGMENTATION)
_ALWAYS_SHARED = (*_WIDE_ROW_KEYS, SEQUENCE, "modality", columns.NOTES, columns.SOURCE_ROW, columns.STATUS)
_ALWAYS_PER_SEQUENCE = ("series_uid", "series_description", "roi_voxels", "stack", columns.EXTRACTION)
_PER_STUDY = ("study_uid", "study_date", "modality")


def to_table(rows: Iterable[Mapping[str, Any]], roles: ColumnRoles) -> pd.DataFrame:
    """Make a table of rows, which may differ in their columns. The columns are sorted by role."""
    import pandas as pd

    rows = list(rows)
    names = dict.fromkeys(columns.IDENTITY)
    for layout in dict.fromkeys(tuple(row) for row in rows):
        names.update(dict.fromkeys(layout))
    return pd.DataFrame(rows, columns=roles.in_table_order(names))


def widen(
    table: pd.DataFrame, roles: ColumnRoles, options: ImagingOptions, rows: Iterable[Mapping[str, Any]] = ()
) -> tuple[pd.DataFrame, ColumnRoles]:
    """With `wide`, put the sequences of each study or patient and ROI side by side in one row.

    Args:
        table: One row for each series and ROI.
        roles: The roles of its columns.
        options: The config, of which `wide` and `sequences` count.
        rows: The rows that the table was made of. With them, a sequence gets only the columns that its
            own modality and extractor give.

    Returns:
        The wide table, with columns such as `T2_acq_te_ms`, and its roles. If there is nothing to
        widen, the same objects that were given.
    """
    if not options.wide or table.empty:
        return table, roles
    if SEQUENCE not in table:
        if options.sequences:
            return table, roles
        raise InputError(
            "`wide` needs named sequences: `sequences` in the config, or in a manifest's column."
        )

    import pandas as pd

    sequence_of_row = table[SEQUENCE].fillna("").astype(str)
    by_patient = options.wide == "patient"
    wide_row = _wide_row_numbers(table, sequence_of_row, by_patient)
    present = set(sequence_of_row)
    sequences = [name for name in dict.fromkeys([*options.sequences, *sequence_of_row]) if name in present]
    per_sequence = _per_sequence_columns(table, roles, wide_row, by_patient)
    shared = _shared_columns(table, per_sequence, sequences, sequence_of_row, wide_row)
    if by_patient:
        shared["modality"] = _modalities(table, sequences, sequence_of_row, wide_row)

    parts, features = [], []
    columns_of = _columns_by_sequence(rows)
    for sequence in sequences:
        chosen = sequence_of_row == sequence
        own = columns_of.get(sequence, table.columns)
        own_features = [name for name in roles.features if name in own]
        part = table.loc[chosen, [name for name in per_sequence if name in own]].set_axis(wide_row[chosen])
        if sequence:
            parts.append(part.add_prefix(f"{sequence}_"))
            features += [f"{sequence}_{name}" for name in own_features]
        else:
            parts.append(part.drop(columns=shared.columns, errors="ignore"))
            features += own_features
    wide = pd.concat([shared, *parts], axis=1).reset_index(drop=True)
    return wide, ColumnRoles(features, per_sequence=wide.columns[len(shared.columns) :].tolist())


def _columns_by_sequence(rows: Iterable[Mapping[str, Any]]) -> dict[str, set[str]]:
    names: dict[str, set[str]] = {}
    for row in rows:
        names.setdefault(str(row.get(SEQUENCE) or ""), set()).update(row)
    return names


def _modalities(
    table: pd.DataFrame, sequences: Sequence[str], sequence_of_row: pd.Series, wide_row: pd.Series
) -> pd.Series:
    """Name all modalities of each wide row, as in `CT+MR`."""
    order = sequence_of_row.map(sequences.index).argsort(kind="stable")
    modalities = table["modality"].iloc[order].fillna("")
    return modalities.groupby(wide_row).agg(lambda names: "+".join(filter(None, dict.fromkeys(names))))


def _wide_row_numbers(table: pd.DataFrame, sequence_of_row: pd.Series, by_patient: bool) -> pd.Series:
    """Give each row the number of the wide row that it goes into."""
    import pandas as pd

    keys = {name: table[name] for name in _WIDE_ROW_KEYS if name in table}
    if by_patient:
        # Studies without a patient ID may be anyone's, so they stay apart.
        keys["study_uid"] = table["study_uid"].where(table["patient_id"].fillna("") == "", "")
    # A row without a sequence, such as a CT scan's in an MR cohort, stays a row of its own.
    unnamed = sequence_of_row == ""
    unnamed_number = unnamed.cumsum().where(unnamed, 0)
    wide_row = table.groupby([*keys.values(), unnamed_number], dropna=False, sort=False).ngroup()
    repeated = pd.DataFrame({"row": wide_row, "sequence": sequence_of_row}).duplicated()
    if repeated.any():
        first = table[repeated].iloc[0]
        raise InputError(
            f"Patient {first['patient_id']} has several rows for ROI {first['roi_name']!r} and sequence "
            f"{sequence_of_row[repeated].iloc[0]!r}, so they do not fit in one wide row."
        )
    return wide_row


def _per_sequence_columns(
    table: pd.DataFrame, roles: ColumnRoles, wide_row: pd.Series, by_patient: bool
) -> list[str]:
    """Find the features, the scan parameters, and whatever else differs within a wide row."""
    always: tuple[str, ...] = _ALWAYS_PER_SEQUENCE + _PER_STUDY if by_patient else _ALWAYS_PER_SEQUENCE
    if columns.HARMONIZED_BY in table:  # An image corrector may refuse one sequence and not the others.
        always += (columns.STATUS,)
    candidates = [name for name in table.columns.tolist() if name in always or name not in _ALWAYS_SHARED]
    others = roles.select(candidates, ColumnRole.IDENTITY, ColumnRole.LABEL, ColumnRole.BOOKKEEPING)
    differs = table[others].groupby(wide_row).nunique().max() > 1
    shared = {name for name in others if not differs[name] and name not in always}
    return [name for name in candidates if name not in shared]


def _shared_columns(
    table: pd.DataFrame,
    per_sequence: Sequence[str],
    sequences: Sequence[str],
    sequence_of_row: pd.Series,
    wide_row: pd.Series,
) -> pd.DataFrame:
    """Make the columns without a prefix. They hold the first sequence's values, and all sequences' notes."""
    left_out = {SEQUENCE, *per_sequence}.difference(columns.IDENTITY)
    names = [name for name in table.columns.tolist() if name not in left_out]
    by_sequence = table.iloc[sequence_of_row.map(sequences.index).argsort(kind="stable")]
    shared = by_sequence[names].groupby(wide_row).first()
    if columns.STATUS in table and columns.HARMONIZED_BY in table:
        shared[columns.STATUS] = table[columns.STATUS].groupby(wide_row).agg(worst)
    if columns.NOTES in table:
        notes = table[columns.NOTES].fillna("").astype(str)
        named_notes = (sequence_of_row + ": " + notes).where(notes != "", "")
        shared[columns.NOTES] = named_notes.groupby(wide_row).agg(_join_notes)
    return shared


def _join_notes(notes: Sequence[str]) -> str:
    return "; ".join(filter(None, notes))
