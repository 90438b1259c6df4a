"""Which rows belong to one subject, and so must stay on the same side of every split."""

import numpy as np
import pandas as pd
import scipy

from radharm.config import Config
from radharm.data.columns import SOURCE_ROW
from radharm.data.labels import label_keys, patient_id_columns
from radharm.errors import InputError
from radharm.options.roles import Role
from radharm.plugin.fitting.rows import Rows, labels_or_blanks, simulated_rows
from radharm.plugin.step import values_in_steps

MIN_SUBJECTS = 5


def default_subject_column(table: pd.DataFrame, config: Config) -> str | None:
    """Choose the subject column where `evaluate.subject` is not set.

    The candidates are a corrector's subject, a patient's ID and the scan's name, in this order. The first one
    with enough distinct values to split is chosen.
    """
    candidates = []
    for name in [*values_in_steps(config.correctors, Role.SUBJECT), "patient_id"]:
        if name in ("series_uid", "study_uid"):
            # One patient may have several of these.
            name = "patient_id"
        if name in table:
            candidates.append(name)
    # pyradiomics' batch output has a row for each Mask of an Image.
    for name in [*candidates, *patient_id_columns(table), "Image"]:
        if name in table and table[name].nunique() >= MIN_SUBJECTS:
            return name
    return next(iter(candidates), None)


def subject_codes(rows: Rows, column: str | None) -> np.ndarray:
    """Give the same code to all rows that are linked by a subject or by a source row."""
    subjects = np.full(len(rows), "", dtype=object)
    if column:
        subjects = label_keys(rows.cells(column))
    if column == "patient_id" and "study_uid" in rows:
        # An anonymiser may blank the patient's ID.
        subjects = np.where(subjects == "", rows.labels("study_uid"), subjects)

    sources, simulated = labels_or_blanks(rows, SOURCE_ROW), simulated_rows(rows)
    has_real_source = np.isin(sources, sources[~simulated & (sources != "")])
    if (simulated & (subjects == "") & ~has_real_source).any():
        raise InputError(
            f"Some rows are simulated, and their {SOURCE_ROW} is not that of a real row. "
            "Set `evaluate.subject` to the column that ties them to their source."
        )
    return _linked_groups(subjects, sources)


def _linked_groups(subjects: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Find the connected components of a graph that joins each row to its subject and to its source."""
    row_count = len(subjects)
    if (subjects != "").all() and (sources == "").all():
        # The usual table needs no graph, whose library is slow to import.
        return pd.factorize(subjects)[0].astype(np.int32)
    subject_keys = np.where(subjects == "", None, "subject " + subjects)
    source_keys = np.where(sources == "", None, "source " + sources)
    key_codes = pd.factorize(np.concatenate([subject_keys, source_keys]))[0]
    present = np.flatnonzero(key_codes >= 0)
    # The graph's first nodes are the rows. Up to two keys for each row follow.
    row_nodes, key_nodes = present % row_count, row_count + key_codes[present]
    edges = scipy.sparse.coo_array(
        (np.ones(len(present)), (row_nodes, key_nodes)), shape=(3 * row_count, 3 * row_count)
    )
    return scipy.sparse.csgraph.connected_components(edges, directed=False)[1][:row_count]
