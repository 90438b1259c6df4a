"""Side studies: the features measured again under other conditions, such as a rescan or a second outline."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, NotRequired, Protocol

import numpy as np
import pandas as pd
from pydantic import ConfigDict, Discriminator, GetPydanticSchema, Tag, with_config
from typing_extensions import TypedDict

from radharm import InputError, Rows, read_table
from radharm.toolkit import (
    AUGMENTATION,
    SOURCE_ROW,
    FeatureFrame,
    Names,
    OneOrMore,
    as_list,
    label_keys,
    label_positions,
    listed,
    naming,
    unify_labels,
)

log = logging.getLogger(__name__)

FEWEST_SUBJECTS = 3
_ORIGINAL = "original"

# A config names a file; Python may pass the table itself.
Table = Annotated[Path | str | pd.DataFrame, GetPydanticSchema(lambda _, handler: handler(Path))]


@with_config(ConfigDict(extra="forbid", coerce_numbers_to_str=True))
class Entry(TypedDict):
    """A side study in a config that names its own columns, in place of those of the plugin's options."""

    table: Table
    subject: NotRequired[Names | None]
    condition: NotRequired[str]
    reference: NotRequired[str]


def _form_of(side_study: Any) -> str:
    return "entry" if isinstance(side_study, dict) else "path"


_PathOrEntry = Annotated[
    Annotated[Table, Tag("path")] | Annotated[Entry, Tag("entry")], Discriminator(_form_of)
]
SideStudies = Annotated[Sequence[_PathOrEntry], OneOrMore]


@dataclass(frozen=True, eq=False)
class SideStudy:
    """A side study that has been read and checked.

    Attributes:
        name: What messages call it.
        table: Its table.
        values: Its rows by the wanted features, with NaN for a feature that it lacks.
        condition: The column that tells its measurements apart.
        conditions: The labels in that column.
        row_conditions: Each row's position in `conditions`, or -1 if its cell is empty.
        subject: Each row's subject as a number, or None if the study is unpaired.
        reference: The reference's position in `conditions`.
    """

    name: str
    table: pd.DataFrame
    values: np.ndarray
    condition: str
    conditions: list[str]
    row_conditions: np.ndarray
    subject: np.ndarray | None
    reference: int

    def comparisons(self, baseline: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Set one condition against each of the others.

        Args:
            baseline: That condition's position in `conditions`.

        Returns:
            For each other condition with enough subjects, the values under the baseline and under that
            condition. In a paired study, the rows of the two belong to the same subjects.
        """
        pairs = []
        for other in np.delete(np.arange(len(self.conditions)), baseline).tolist():
            baseline_rows, other_rows = self._rows_of(baseline, other)
            if min(len(baseline_rows), len(other_rows)) >= FEWEST_SUBJECTS:
                pairs.append((self.values[baseline_rows], self.values[other_rows]))
        if not pairs:
            hint = "" if self.subject is None else " For an unpaired study, leave out `subject`."
            raise InputError(
                f"{self.name}: fewer than {FEWEST_SUBJECTS} subjects have both {self.condition} "
                f"{self.conditions[baseline]!r} and another.{hint}"
            )
        return pairs

    def _rows_of(self, baseline: int, other: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of two conditions. In a paired study, only those of subjects that have both."""
        baseline_rows = np.flatnonzero(self.row_conditions == baseline)
        other_rows = np.flatnonzero(self.row_conditions == other)
        if self.subject is None:
            return baseline_rows, other_rows
        paired, in_baseline, in_other = np.intersect1d(
            self.subject[baseline_rows], self.subject[other_rows], return_indices=True
        )
        unpaired = len(baseline_rows) + len(other_rows) - 2 * len(paired)
        if unpaired:
            labels = self.conditions[baseline], self.conditions[other]
            log.warning("%s: %d rows of %r and %r have no pair.", self.name, unpaired, *labels)
        return baseline_rows[in_baseline], other_rows[in_other]


class SideStudyOptions(Protocol):
    """The options of a plugin that reads side studies."""

    name: ClassVar[str]
    side_study: SideStudies
    subject: Names | None
    condition: str | None
    reference: str | None


def load_side_studies(
    plugin: SideStudyOptions, features: Sequence[str], main_table: pd.DataFrame
) -> list[SideStudy]:
    """Read the side studies that a plugin's options describe.

    Args:
        plugin: The plugin.
        features: The features to read. Each must be in at least one study.
        main_table: The table that the plugin works on. It is the side study if the options name none.
    """
    entries = as_list(plugin.side_study)
    if not (entries or plugin.condition or _has_simulated_rows(main_table)):
        raise InputError(
            f"{plugin.name} needs a `side_study`, or a table with simulated rows, such as poisson's."
        )
    studies = []
    for entry in entries or [main_table]:
        options = {"subject": plugin.subject, "condition": plugin.condition, "reference": plugin.reference}
        options.update(entry if isinstance(entry, dict) else {"table": entry})
        studies.append(_load(features, **options))  # type: ignore[arg-type]
    columns = {name for study in studies for name in study.table.columns}
    absent = [name for name in features if name not in columns]
    if absent:
        raise InputError(
            f"{listed(study.name for study in studies)}: {plugin.name} finds no column for {listed(absent)}. "
            "Add these features to the side study, or leave them out with `exclude:`."
        )
    return studies


def _has_simulated_rows(table: pd.DataFrame) -> bool:
    return AUGMENTATION in table.columns and any(Rows(table).labels(AUGMENTATION))


def _load(
    features: Sequence[str], table: Table, subject: Names | None, condition: str | None, reference: str | None
) -> SideStudy:
    subject_columns = list(as_list(subject) or ())
    if isinstance(table, pd.DataFrame):
        name, frame = "the side study", table
    else:
        name, frame = str(table), read_table(table, text_columns=subject_columns)
    rows = Rows(frame)
    with naming(name):
        if condition is None:
            if not _has_simulated_rows(frame):
                raise InputError("name the column that tells its measurements apart with `condition`.")
            condition, subject_columns = AUGMENTATION, [SOURCE_ROW]
        labels = unify_labels(rows.cells(condition))
        if condition == AUGMENTATION:
            labels[labels == ""] = _ORIGINAL
            reference = reference or _ORIGINAL
        conditions = _ordered_conditions(labels, condition)
        row_conditions = label_positions(labels, conditions)
        reference_position = 0 if reference is None else int(label_positions([reference], conditions)[0])
        if reference_position < 0:
            raise InputError(
                f"the reference {reference!r} is not among {condition}'s {listed(conditions, 30)}."
            )
        present = [feature in frame.columns for feature in features]
        values = np.full((len(frame), len(features)), np.nan)
        values[:, present] = FeatureFrame(frame, np.compress(present, features).tolist()).values()
        subjects = _subject_numbers(rows, subject_columns, labels) if subject_columns else None
    return SideStudy(name, frame, values, condition, conditions, row_conditions, subjects, reference_position)


def _ordered_conditions(labels: np.ndarray, column: str) -> list[str]:
    """The distinct labels: in rising order if they are numbers, and otherwise in the order of the rows."""
    conditions = [label for label in dict.fromkeys(labels) if label]
    if len(conditions) < 2:
        raise InputError(
            f"a side study needs two values of {column}, and this has {listed(conditions) or 'none'}."
        )
    if pd.to_numeric(pd.Series(conditions), errors="coerce").notna().all():
        conditions.sort(key=float)
    return conditions


def _subject_numbers(rows: Rows, columns: list[str], conditions: np.ndarray) -> np.ndarray:
    """Number each row's subject.

    If a subject has several rows under one condition, each of its ROIs counts as a subject of its own.
    """
    keys = pd.DataFrame({name: label_keys(rows.cells(name)) for name in columns})
    has_condition = conditions != ""
    lacks_subject = (keys == "").any(axis=1) & has_condition
    if lacks_subject.any():
        raise InputError(
            f"row {lacks_subject.argmax() + 1} has no {' or '.join(columns)}, so it cannot be paired."
        )

    def repeated() -> pd.Series:
        return keys.assign(_condition=conditions).duplicated() & has_condition

    if repeated().any() and "roi_name" in rows:
        keys["roi_name"] = label_keys(rows.cells("roi_name"))
    if repeated().any():
        row = repeated().argmax()
        subject = " / ".join(rows.labels(name)[row] for name in columns)
        raise InputError(
            f"{subject} has more than one row of {conditions[row]!r}. "
            "List the column that tells them apart under `subject` too."
        )
    return keys.groupby(list(keys.columns)).ngroup().to_numpy()
