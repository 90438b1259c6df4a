"""Adding the columns of another table, such as clinical data, to a feature table."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from radharm.data.columns import DESCRIPTIVE, SOURCE_TABLE, matching, patient_columns
from radharm.data.labels import exact_key
from radharm.errors import InputError, counted, listed, nearest
from radharm.io.tables.ids import SHARED_IDS_ADVICE, in_several_tables
from radharm.io.tables.names import respell_columns
from radharm.io.tables.read import read_table
from radharm.options.tables import Join

log = logging.getLogger(__name__)

Key = tuple[str, ...]

_MOST_KEYS_SHOWN = 50
_NO_MATCH = -1
# What tells apart the people who share a PatientID, as in `001 (NORTH)`.
_PERSON_MARK = re.compile(r" \(.+\)$")
_NAMES_A_STUDY = re.compile("uid|date|accession", re.IGNORECASE)
#: A column with the ID and mark of each person who keeps a bare PatientID that others share.
MARKED_ID = "_marked_patient_id"


@dataclass
class _KeyIndex:
    """Where the joined table has each key."""

    row_of_key: dict[Key, int] = field(default_factory=dict)
    # Rows that repeat a key. It is a conflict if the values differ and the feature table has that key.
    duplicates: list[int] = field(default_factory=list)
    conflicts: list[int] = field(default_factory=list)


def join_table(
    table: pd.DataFrame,
    join: Join,
    wanted: Collection[str],
    labels: Collection[str],
    discreet: bool,
    shared_ids: bool = False,
) -> pd.DataFrame:
    """Add another table's columns. The rows and their order stay as they are.

    Args:
        table: The feature table.
        join: The config's entry, which names the other table and the keys.
        wanted: Column names whose spelling the other table's columns take.
        labels: The columns in which `5.10` is not `5.1`.
        discreet: Name no ID in a message, and only count the rows without one clear match.
        shared_ids: Whether an ID means the same subject under every `source_table`.
    """
    other, key_columns = _read_other_table(join, wanted, labels)
    has_shared_ids = MARKED_ID in table and "patient_id" in join.key
    by_person = has_shared_ids or _has_person_marks(table, join)
    keys = _row_keys(table, join.key, join, "the feature table", by_person)
    if SOURCE_TABLE in table.columns and not shared_ids:
        _refuse_restarting_ids(table, keys, join)
    other_keys = _row_keys(other, key_columns, join, "this table", by_person)
    if has_shared_ids and not any(map(_NAMES_A_STUDY.search, join.key)):
        keys = _keys_of_shared_ids(table, other, key_columns, join)
    to_add = _columns_to_add(other, key_columns, join)

    needed = set(keys)
    index = _index_keys(other[to_add], other_keys, needed)
    matched_rows = [index.row_of_key.get(key, _NO_MATCH) for key in keys]
    unmatched_rows = [row for row, match in enumerate(matched_rows) if match == _NO_MATCH]
    unmatched = _keys_as_written(table, join.key, unmatched_rows)
    if not discreet:
        _report_duplicates(other, key_columns, index, join)
        unused_rows = [row for key, row in index.row_of_key.items() if key not in needed]
        unused = _keys_as_written(other, key_columns, unused_rows)
        if keys and len(unmatched_rows) == len(keys):
            raise InputError(
                f"{join.table}: no key matches. The feature table has {listed(unmatched, 3)}; "
                f"the column {'/'.join(key_columns)} has {listed(unused, 3)}. "
                "Check `key`, `table_key` and `key_pattern`."
            )
        _report_unmatched(unmatched, unused, join)
    elif unmatched:
        message = "%s: %s, with no row there or with rows that disagree. Their cells stay empty."
        log.warning(message, join.table, counted(len(unmatched), "unmatched ID"))

    added = other[to_add].reindex(matched_rows).set_axis(table.index)
    _refuse_full_exposures(table, added, join)
    in_both = {}
    for name in to_add:
        if name in table.columns:
            in_both[name] = _merge_column(table[name], added.pop(name), join)
    return pd.concat([table.assign(**in_both), added], axis=1)


def _refuse_full_exposures(table: pd.DataFrame, added: pd.DataFrame, join: Join) -> None:
    """Refuse to give a row that was simulated at a lower exposure the exposure of its measured scan."""
    name, source = "acq_exposure_mas", "acq_exposure_source"
    if name not in added or source not in table:
        return
    simulated = table[source].astype(str).str.endswith("simulated")
    if (simulated & table.reindex(columns=[name])[name].isna() & added[name].notna()).any():
        raise InputError(
            f"{join.table}: its {name} does not hold for the rows that were simulated at lower exposures. "
            "Put that column in the images' manifest instead."
        )


def _refuse_restarting_ids(table: pd.DataFrame, keys: Sequence[Key], join: Join) -> None:
    """Refuse to give one patient's row to the patients of two hospitals who have the same ID."""
    texts = ["\n".join(key) if all(key) else "" for key in keys]
    # A key that most rows have for themselves is an ID, whatever its name. A scanner's name is not.
    distinct = set(zip(table[SOURCE_TABLE], texts, strict=True))
    is_id = patient_columns(join.key) or len(distinct) > len(table) / 2
    repeated = in_several_tables(table, texts)
    if is_id and repeated.any():
        names = listed(table[SOURCE_TABLE][repeated].unique())
        raise InputError(
            f"{join.table}: the tables {names} have the same {'/'.join(join.key)}, so it is not clear whose "
            f"row is meant. Give this table a column `{SOURCE_TABLE}` with these names, and write "
            f"`key: [{', '.join([SOURCE_TABLE, *join.key])}]`. {SHARED_IDS_ADVICE}"
        )


def _read_other_table(
    join: Join, wanted: Collection[str], labels: Collection[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Read the table to join, and give it with the names of its key columns."""
    key_columns = list(join.table_key or join.key)
    other = read_table(
        join.table, sheet=join.sheet, text_columns=[*key_columns, "column_1"], label_columns=labels
    )
    other = respell_columns(other, [*wanted, *key_columns])
    if join.table_key is None and len(key_columns) == 1 and key_columns[0] not in other.columns:
        key_columns = [_guess_key_column(other, join)]
    return other, key_columns


def _guess_key_column(other: pd.DataFrame, join: Join) -> str:
    """Take the first column, but for a patient's ID prefer one named so: the first may be a row number."""
    name = other.columns[0]
    if patient_columns(join.key):
        name = next(iter(patient_columns(other.columns)), name)
    log.warning("%s: matching its column %s to %s. `table_key` names another.", join.table, name, join.key[0])
    return name


def _columns_to_add(other: pd.DataFrame, key_columns: Sequence[str], join: Join) -> list[str]:
    names = [name for name in other.columns if name not in key_columns]
    if join.columns is None:
        return names
    for pattern in join.columns:
        if not matching(other.columns, [pattern]):
            raise InputError(f"{join.table}: no column fits {pattern!r}. {nearest(pattern, other.columns)}")
    return matching(names, join.columns)


def _has_person_marks(table: pd.DataFrame, join: Join) -> bool:
    """Whether the key is the ID of rows from DICOM, of which some are of people who share a PatientID."""
    if "patient_id" not in join.key or "patient_id" not in table:
        return False
    from_dicom = table.filter(regex="(study|series)_uid").fillna("").ne("").any(axis=1)
    return any(_PERSON_MARK.search(str(cell)) for cell in table["patient_id"][from_dicom.to_numpy()])


def _keys_of_shared_ids(
    table: pd.DataFrame, other: pd.DataFrame, key_columns: Sequence[str], join: Join
) -> list[Key]:
    """Give the rows' keys with their marks. A bare ID counts only if the other table marks a namesake."""

    def keys_of(rows: pd.DataFrame, columns: Sequence[str]) -> list[Key]:
        return _row_keys(rows, columns, join, "this table", by_person=True)

    at = join.key.index("patient_id")
    ids = other[key_columns[at]].fillna("").astype(str)
    stems = ids.str.replace(_PERSON_MARK, "", regex=True)
    told_apart = {
        key[at] for key in keys_of(other.assign(**{key_columns[at]: stems})[stems != ids], key_columns)
    }
    listed_keys = set(keys_of(other, key_columns))
    with_marks = table.assign(patient_id=table[MARKED_ID].fillna(table["patient_id"]))
    pairs = zip(keys_of(table, join.key), keys_of(with_marks, join.key), strict=True)
    return [
        bare if bare[at] in told_apart and marked not in listed_keys else marked for bare, marked in pairs
    ]


def _row_keys(
    table: pd.DataFrame, key_columns: Sequence[str], join: Join, table_name: str, by_person: bool
) -> list[Key]:
    """Give each row's key in the form that is compared."""
    for name in key_columns:
        if name not in table.columns:
            choices = list(table.columns)
            if patient_columns([name]):
                choices = patient_columns(choices) or choices
            raise InputError(
                f"{join.table}: {table_name} has no key column {name!r}. Check `key` and `table_key`. "
                + nearest(name, choices)
            )
    columns = [table[name].tolist() for name in key_columns]
    if join.key_pattern:
        # The pattern is for the first key, unless that is the table's name and an ID follows.
        first = int(join.key[0] == SOURCE_TABLE and len(columns) > 1)
        columns[first] = [
            _matched_part(cell, join.key_pattern, by_person and join.key[first] == "patient_id")
            for cell in columns[first]
        ]
    return [tuple(map(exact_key, cells)) for cells in zip(*columns, strict=True)]


def _matched_part(cell: Any, pattern: re.Pattern[str], keep_mark: bool) -> Any:
    """Give the pattern's first group, or else its whole match. A cell that does not match stays as it is."""
    if pd.isna(cell):
        return cell
    text = str(cell).strip()
    if keep_mark and (mark := _PERSON_MARK.search(text)):
        return f"{_matched_part(text[: mark.start()], pattern, keep_mark=False)}{mark[0]}"
    match = pattern.search(text)
    if match is None:
        return cell
    return match[1] if match.groups() else match[0]


def _index_keys(values: pd.DataFrame, keys: list[Key], needed: set[Key]) -> _KeyIndex:
    """Find each key's first row. A key whose rows conflict gets none."""
    index = _KeyIndex()
    # The extra column lets pandas hash a table that has no other.
    row_hashes = pd.util.hash_pandas_object(values.assign(_=0), index=False).to_numpy()
    for row, key in enumerate(keys):
        if not all(key):
            continue
        first_row = index.row_of_key.setdefault(key, row)
        if first_row == row:
            continue
        if key in needed and row_hashes[row] != row_hashes[first_row]:
            index.conflicts.append(row)
        else:
            index.duplicates.append(row)
    for row in index.conflicts:
        index.row_of_key.pop(keys[row], None)
    return index


def _merge_column(existing: pd.Series, added: pd.Series, join: Join) -> pd.Series:
    """Fill the gaps of a column that both tables have. Where both have a value, they must agree."""
    if existing.name in DESCRIPTIVE:  # The user's own dates and descriptions replace those from the headers.
        return added
    both = (existing.notna() & added.notna()).to_numpy()
    if not all(map(_same_value, existing[both], added[both])):
        raise InputError(
            f"{join.table}: the feature table has the column {existing.name!r} too, with other values. "
            "Rename one, or list the columns to take under `columns`."
        )
    if existing.notna().all():
        return existing
    return existing.astype(object).where(existing.notna(), added).infer_objects()


def _same_value(first: Any, second: Any) -> bool:
    are_floats = isinstance(first, float) and isinstance(second, float)
    if are_floats and np.isclose(first, second, rtol=1e-14, atol=0):
        return True
    return exact_key(first) == exact_key(second)


def _keys_as_written(table: pd.DataFrame, key_columns: Sequence[str], rows: Sequence[int]) -> list[str]:
    """Give some rows' keys for a message, each once."""
    texts = []
    for cells in table[list(key_columns)].iloc[list(rows)].itertuples(index=False):
        texts.append("/".join("(empty)" if pd.isna(cell) else str(cell) for cell in cells))
    return list(dict.fromkeys(texts))


def _report_duplicates(other: pd.DataFrame, key_columns: Sequence[str], index: _KeyIndex, join: Join) -> None:
    if index.conflicts:
        keys = _keys_as_written(other, key_columns, index.conflicts)
        raise InputError(
            f"{join.table}: duplicate keys with different values: {listed(keys, _MOST_KEYS_SHOWN)}. "
            "Keep one row for each, or join on more columns."
        )
    if index.duplicates:
        keys = _keys_as_written(other, key_columns, index.duplicates)
        log.warning("%s: duplicate keys, counted once: %s", join.table, listed(keys, _MOST_KEYS_SHOWN))


def _report_unmatched(unmatched: Sequence[str], unused: Sequence[str], join: Join) -> None:
    if unmatched:
        message = "%s: %s of the feature table, whose rows get empty cells: %s"
        log.warning(
            message, join.table, counted(len(unmatched), "unmatched ID"), listed(unmatched, _MOST_KEYS_SHOWN)
        )
    if unused:
        message = "%s: %s without features: %s"
        log.warning(
            message, join.table, counted(len(unused), "unmatched ID"), listed(unused, _MOST_KEYS_SHOWN)
        )
    if unmatched and unused and not join.key_pattern:
        log.warning("%s: where IDs differ by a prefix or suffix, `key_pattern` can match them.", join.table)
