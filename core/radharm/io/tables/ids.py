"""IDs in rows from several tables or sites. Patient 1 of one hospital is not patient 1 of another."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd

from radharm.data.columns import (
    SEQUENCE,
    SITE_WORDS,
    SOURCE_ROW,
    SOURCE_TABLE,
    is_acquisition,
    patient_columns,
)
from radharm.data.labels import label_keys, label_texts, patient_id_columns
from radharm.data.parameters import is_quantity
from radharm.errors import InputError, listed
from radharm.options.batch import Bins, label_columns_of

log = logging.getLogger(__name__)

SHARED_IDS_ADVICE = "If an ID means the same subject in every table, set `shared_ids: true` in the config."

_SITE = re.compile(rf"(?i)(acq_)?({SITE_WORDS}|clinic|cohort|data_?set)[\W_]?(id|name)?")
# A site shows whether its recurring IDs are the same people only if it has this many.
_FEWEST_RECURRING = 5
_MOST_FEATURES = 200
# Rows are one subject's if their features correlate this much, or by this many standard errors.
_ALIKE, _STANDARD_ERRORS = 0.3, 4


@contextmanager
def warning_once() -> Iterator[None]:
    """Give each warning on IDs once, though a fit and its checks both separate them."""
    given: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_given = record.getMessage() in given
        given.add(record.getMessage())
        return not was_given

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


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
    separated, restarting = {}, []
    for name in _id_columns(table, [*subjects, "Image", SOURCE_ROW]):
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


def separate_sites(
    table: pd.DataFrame,
    subjects: Collection[str],
    other_uses: Collection[str],
    batches: Sequence[str | Bins],
    features: Sequence[str],
) -> pd.DataFrame:
    """Put the site before each ID that recurs at several sites, if its rows there are not alike.

    Args:
        table: The rows of all sites.
        subjects: As for `separate_ids`. Of several, only the patient's ID is looked at.
        other_uses: As for `separate_ids`.
        batches: The config's batch variables. They count as sites, as do columns named like one.
        features: The columns that show whether two rows are alike.
    """
    sites = [name for name in table.columns if isinstance(name, str) and _SITE.fullmatch(name)]
    # One patient has several scan parameters and sequences, whose features need not be alike.
    for name in sorted(
        label_columns_of(batches).intersection(table.columns) - {"modality", SEQUENCE, *sites}
    ):
        if not (is_acquisition(name) or is_quantity(name)):
            sites.append(name)
    names = _id_columns(table, () if patient_columns(subjects) else subjects) if sites else []
    for name in [name for name in names if name not in other_uses]:
        for site in sites:
            keys = pd.DataFrame({"id": label_keys(table[name]), "site": label_keys(table[site])})
            keys = keys[(keys != "").all(axis=1)]
            keys = keys[keys.groupby("id")["site"].transform("nunique") > 1]
            if len(keys) and _are_strangers(table, keys, features):
                ids = label_texts(table[name])
                ids[keys.index] = keys["site"] + ": " + ids[keys.index]
                table = table.assign(**{name: ids})
                log.warning(
                    "The same %s occurs under several values of %s, with unrelated features. These count as "
                    "different subjects. If they are the same, set `shared_ids: true` in the config.",
                    *(name, site),
                )
    return table


def _are_strangers(table: pd.DataFrame, keys: pd.DataFrame, features: Sequence[str]) -> bool:
    """Whether the rows of one `id` rank alike at its sites no more than by chance. `keys` has positions."""
    names = list(dict.fromkeys(features[:: len(features) // _MOST_FEATURES + 1]))
    values = table.loc[:, table.columns.isin(names)].iloc[keys.index].select_dtypes("number").astype(float)
    means = values.set_axis(keys.index).groupby([keys["site"], keys["id"]]).mean()
    ranks = means.groupby("site").rank()
    by_site = ranks.groupby("site")
    scores = (ranks - by_site.transform("mean")) / by_site.transform("std")
    scores = scores.where(by_site.transform("count") >= _FEWEST_RECURRING)
    # The variance of an ID's scores is 1 for strangers, and 0 if it has the same rank everywhere.
    likeness = (1 - scores.groupby("id").var().mean(axis=1)).dropna()
    if len(likeness) < _FEWEST_RECURRING:
        return False
    return bool(likeness.mean() < min(_ALIKE, _STANDARD_ERRORS * likeness.std() / np.sqrt(len(likeness))))


def _id_columns(table: pd.DataFrame, others: Collection[str]) -> list[str]:
    """The table's columns that name a patient, and those of `others`, whose IDs may recur elsewhere."""
    names = dict.fromkeys([*others, *patient_id_columns(table)])
    # A DICOM UID is unique in the world.
    return [name for name in names if name in table and name not in ("study_uid", "series_uid", SOURCE_TABLE)]
