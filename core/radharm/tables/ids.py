"""IDs in rows from several tables. Patient 1 of one hospital is not patient 1 of another."""

import logging
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from radharm.columns import SOURCE_ROW, SOURCE_TABLE, patient_columns
from radharm.errors import InputError, listed
from radharm.labels import label_keys, label_texts

log = logging.getLogger(__name__)

SHARED_IDS_ADVICE = "If an ID means the same subject in every table, set `shared_ids: true` in the config."


def in_several_tables(table: pd.DataFrame, keys: Sequence[str] | np.ndarray) -> np.ndarray:
    """Mask the rows whose key also occurs under another `source_table`. An empty key never does."""
    sources = pd.Series(label_keys(table[SOURCE_TABLE]))
    cells = np.asarray(keys, dtype=object)
    return (sources.groupby(cells).transform("nunique") > 1).to_numpy() & (cells != "")


def separate_ids(table: pd.DataFrame, subjects: Collection[str], other_uses: Collection[str]) -> pd.DataFrame:
    """Put the table's name before each ID that occurs in several tables. This is for fitting and scoring.

    Args:
        table: The rows of all tables.
        subjects: The columns that the config names as subjects. Patients' IDs are always looked at.
        other_uses: The columns whose cells the config also reads for something else, and which must stay.
    """
    if SOURCE_TABLE not in table.columns:
        return table
    # `ID` with fractions is the feature "inverse difference". A DICOM UID is unique in the world.
    patients = [name for name in patient_columns(table.columns) if not _has_fractions(table[name])]
    names = dict.fromkeys([*subjects, *patients, "Image", SOURCE_ROW])
    separated, restarting = {}, []
    for name in names:
        if name not in table.columns or name in ("study_uid", "series_uid", SOURCE_TABLE):
            continue
        repeated = in_several_tables(table, label_keys(table[name]))
        if not repeated.any():
            continue
        if name in other_uses:
            if name in subjects:
                raise InputError(
                    f"Several tables have the same {name}, which the config reads as the subject and also "
                    f"as something else. {SHARED_IDS_ADVICE}"
                )
            continue
        ids = label_texts(table[name])
        separated[name] = np.where(repeated, label_texts(table[SOURCE_TABLE]) + ": " + ids, ids)
        if name != SOURCE_ROW:
            restarting.append(name)
    if restarting:
        message = "Several tables have the same %s. These count as different subjects. %s"
        log.warning(message, listed(restarting), SHARED_IDS_ADVICE)
    return table.assign(**separated)


def _has_fractions(cells: pd.Series) -> bool:
    return cells.dtype.kind == "f" and bool((cells % 1 > 0).any())
