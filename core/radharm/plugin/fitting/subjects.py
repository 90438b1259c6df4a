"""How many subjects a batch has. One person's repeat scans or ROIs show neither its mean nor its spread."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from radharm.data.columns import patient_columns, squeezed_name
from radharm.data.labels import exact_key, may_be_ids
from radharm.plugin.fitting.rows import Rows

# Names in lower case and without punctuation.
_ROI = re.compile("(roi|voi|insert|material|cartridge|mask|region|structure|segment)(name|id|label|number)?")
_FEWEST_TRAVELLERS = 2


def number_subjects(rows: Rows, columns: Sequence[str]) -> np.ndarray:
    """Number the combinations of these columns from 0. A row that lacks one is a subject of its own."""
    if not columns:
        return np.arange(len(rows))
    keys = [map(exact_key, rows.cells(name)) for name in columns]
    numbers: dict[object, int] = {}
    codes = []
    for position, parts in enumerate(zip(*keys, strict=True)):
        codes.append(numbers.setdefault(parts if all(parts) else position, len(numbers)))
    return np.array(codes, dtype=np.intp)


def patient_column(rows: Rows) -> list[str]:
    """The column that names the patient, in a list; empty without one."""
    for name in patient_columns(rows.columns):
        if may_be_ids(rows.cells(name)):
            return [name]
    # pyradiomics' batch output has a row for each Mask of an Image.
    if "Image" in rows and "Mask" in rows and len(set(rows.labels("Mask"))) > 1:
        return ["Image"]
    return []


def insert_columns(rows: Rows, batches: np.ndarray, named: Sequence[str], enough: int) -> list[str] | None:
    """The columns that name the subjects if these are not patients but, say, a phantom's inserts.

    They are the option `subject`, `named`, if it names no patient. Otherwise ROIs count only in a study of
    phantoms: no batch has `enough` patients, and the batches share their IDs or have one each.
    None means that patients count. An empty list, for one phantom without named ROIs, means that rows do.
    """
    if named and not patient_columns(named):
        return list(named)
    patients = number_subjects(rows, patient_column(rows))
    most = max(subject_counts(patients, batches).values(), default=0)
    if most >= enough or (most > 1 and not travelling(patients, batches).any()):
        return None
    rois = [name for name in rows.columns if _ROI.fullmatch(squeezed_name(name))]
    columns = [name for name in named or rois[:1] if not patient_columns([name])]
    if not columns:
        return None if patients.any() else []
    if travelling(number_subjects(rows, columns), batches).any():
        return [*patient_column(rows), *columns]
    return None


def counted_columns(rows: Rows, inserts: Sequence[str] | None) -> Sequence[str]:
    """What `insert_columns` gave in the fit, if these rows have it, and else the patient's column."""
    if inserts is not None and all(name in rows for name in inserts):
        return inserts
    return patient_column(rows)


def count_subjects(rows: Rows, labels: np.ndarray, enough: int) -> dict[str, int]:
    """Count the patients with each label, or the inserts in a study of phantoms.

    Args:
        rows: The training rows.
        labels: Each row's batch.
        enough: The number of subjects that a batch needs. If none has as many patients, they may be phantoms.

    Returns:
        The number for each label, in sorted order. Without a column of IDs, each row is a subject.

    Example:
        >>> from radharm import Rows
        >>> from radharm.testing import example_table
        >>> from radharm.toolkit import count_subjects
        >>> rows = Rows(example_table())
        >>> count_subjects(rows, rows.labels("acq_kernel"), 5)
        {'SHARP': 10, 'SOFT': 10}
    """
    return batch_sizes(rows, labels, insert_columns(rows, labels, (), enough))


def subject_counts(subjects: np.ndarray, batches: np.ndarray) -> dict[str, int]:
    """Count the subjects of each batch, in the order of the labels."""
    return pd.Series(subjects).groupby(batches).nunique().to_dict()


def travelling(subjects: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """Mask the rows whose subject is in several batches."""
    return pd.Series(batches).groupby(subjects).transform("nunique").to_numpy() > 1


def batch_sizes(
    rows: Rows,
    batches: np.ndarray,
    inserts: Sequence[str] | None,
    named: Sequence[str] = (),
    known: Collection[str] | None = None,
) -> dict[str, int]:
    """Count each batch's subjects, or its rows if it is compared with other batches within subjects.

    Args:
        rows: The usable rows.
        batches: Each row's label.
        inserts: What `insert_columns` gave.
        named: The option `subject`.
        known: When adopting, the labels of the old batches, since only a link to those helps.
    """
    sizes = subject_counts(number_subjects(rows, counted_columns(rows, inserts)), batches)
    if named and all(name in rows for name in named):
        subjects = number_subjects(rows, named)
        sides = batches if known is None else np.isin(batches, list(known))
        linked = travelling(subjects, sides)
        for label, travellers in subject_counts(subjects[linked], batches[linked]).items():
            if travellers >= _FEWEST_TRAVELLERS:
                sizes[label] = int((batches == label).sum())
    return sizes
