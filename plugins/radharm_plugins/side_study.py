"""Side studies: the features measured again under other conditions, such as a rescan or a second outline."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NotRequired

import numpy as np
import pandas as pd
from pydantic import ConfigDict, Discriminator, GetPydanticSchema, Tag, with_config
from typing_extensions import TypedDict

from radharm.columns import AUGMENTATION, SOURCE_ROW
from radharm.correction.frames import FeatureFrame
from radharm.correction.labels import label_keys, label_positions, listed, unify_labels
from radharm.correction.rows import Rows
from radharm.errors import InputError
from radharm.options.section import Names, OneOrMore, as_list
from radharm.tables import naming, read_table

log = logging.getLogger(__name__)

FEWEST_SUBJECTS = 3
_ORIGINAL = "original"

# A config names a file; Python may pass the table itself.
Table = Annotated[Path | str | pd.DataFrame, GetPydanticSchema(lambda _, handler: handler(Path))]


@with_config(ConfigDict(extra="forbid", coerce_numbers_to_str=True))
class Entry(TypedDict):
    """A side study whose columns differ from those that its step names."""

    table: Table
    subject: NotRequired[Names | None]
    condition: NotRequired[str]
    reference: NotRequired[str]


_BY_FORM = Discriminator(lambda study: "entry" if isinstance(study, dict) else "path")
_Study = Annotated[Annotated[Table, Tag("path")] | Annotated[Entry, Tag("entry")], _BY_FORM]
SideStudies = Annotated[Sequence[_Study], OneOrMore]


@dataclass(frozen=True, eq=False)
class SideStudy:
    """`values` has the rows of `table` and a column for each of `features`, NaN where the study lacks one.

    `level` is each row's position in `conditions`, and `subject` its number, or None in an unpaired study.
    """

    name: str
    table: pd.DataFrame
    values: np.ndarray
    condition: str
    conditions: list[str]
    level: np.ndarray
    subject: np.ndarray | None
    reference: int

    def comparisons(self, origin: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """The values under `origin` and under each other condition. If paired, their rows match."""
        found = []
        for other in np.delete(np.arange(len(self.conditions)), origin):
            first, second = np.flatnonzero(self.level == origin), np.flatnonzero(self.level == other)
            if self.subject is not None:
                _, kept, matched = np.intersect1d(
                    self.subject[first], self.subject[second], return_indices=True
                )
                if unpaired := len(first) + len(second) - 2 * len(kept):
                    names = self.conditions[origin], self.conditions[other]
                    log.warning("%s: %d rows of %r and %r have no pair.", self.name, unpaired, *names)
                first, second = first[kept], second[matched]
            if min(len(first), len(second)) >= FEWEST_SUBJECTS:
                found.append((self.values[first], self.values[second]))
        if not found:
            hint = "" if self.subject is None else " For an unpaired study, leave out `subject`."
            raise InputError(
                f"{self.name}: fewer than {FEWEST_SUBJECTS} subjects have both {self.condition} "
                f"{self.conditions[origin]!r} and another.{hint}"
            )
        return found


def load_side_studies(step: Any, features: Sequence[str], own: pd.DataFrame) -> list[SideStudy]:
    """The studies that a plugin's options `side_study`, `subject`, `condition` and `reference` describe.

    Without `side_study`, the table `own` is the study.
    """
    shared = {"subject": step.subject, "condition": step.condition, "reference": step.reference}
    entries = [entry if isinstance(entry, dict) else {"table": entry} for entry in as_list(step.side_study)]
    if not (entries or step.condition or _has_simulated_rows(own)):
        raise InputError(
            f"{step.name} needs a `side_study`, or a table with simulated rows, such as poisson's."
        )
    studies = [_load(features, **{**shared, **entry}) for entry in entries or [{"table": own}]]
    absent = [name for name in features if not any(name in study.table.columns for study in studies)]
    if absent:
        raise InputError(
            f"{listed(study.name for study in studies)}: {step.name} finds no column for {listed(absent)}. "
            "Add these features to the side study, or leave them out with `exclude:`."
        )
    return studies


def _has_simulated_rows(table: pd.DataFrame) -> bool:
    return AUGMENTATION in table.columns and any(Rows(table).labels(AUGMENTATION))


def _load(
    features: Sequence[str], table: Table, subject: Names | None, condition: str | None, reference: str | None
) -> SideStudy:
    columns = list(as_list(subject) or ())
    name = "the side study" if isinstance(table, pd.DataFrame) else str(table)
    frame = table if isinstance(table, pd.DataFrame) else read_table(table, text_columns=columns)
    rows = Rows(frame)
    with naming(name):
        if condition is None:
            if not _has_simulated_rows(frame):
                raise InputError("name the column that tells its measurements apart with `condition`.")
            condition, columns = AUGMENTATION, [SOURCE_ROW]
        labels = unify_labels(rows.cells(condition))
        if condition == AUGMENTATION:
            labels[labels == ""] = _ORIGINAL
            reference = reference or _ORIGINAL
        conditions = _conditions(labels, condition)
        level = label_positions(labels, conditions)
        origin = 0 if reference is None else int(label_positions([reference], conditions)[0])
        if origin < 0:
            raise InputError(
                f"the reference {reference!r} is not among {condition}'s {listed(conditions, 30)}."
            )
        present = [feature in frame.columns for feature in features]
        values = np.full((len(frame), len(features)), np.nan)
        values[:, present] = FeatureFrame(frame, np.compress(present, features).tolist()).values()
        subjects = _subjects(rows, columns, labels) if columns else None
    return SideStudy(name, frame, values, condition, conditions, level, subjects, origin)


def _conditions(labels: np.ndarray, column: str) -> list[str]:
    """Numbers in rising order, and texts in the table's."""
    conditions = [label for label in dict.fromkeys(labels) if label]
    if len(conditions) < 2:
        raise InputError(
            f"a side study needs two values of {column}, and this has {listed(conditions) or 'none'}."
        )
    if pd.to_numeric(pd.Series(conditions), errors="coerce").notna().all():
        conditions.sort(key=float)
    return conditions


def _subjects(rows: Rows, columns: list[str], labels: np.ndarray) -> np.ndarray:
    """A number for each subject. Where a subject repeats within a condition, each of its ROIs is one."""
    keys = pd.DataFrame({name: label_keys(rows.cells(name)) for name in columns})
    if (blank := (keys == "").any(axis=1) & (labels != "")).any():
        raise InputError(f"row {blank.argmax() + 1} has no {' or '.join(columns)}, so it cannot be paired.")

    def repeated() -> pd.Series:
        return keys.assign(_condition=labels).duplicated() & (labels != "")

    if repeated().any() and "roi_name" in rows:
        keys["roi_name"] = label_keys(rows.cells("roi_name"))
    if repeated().any():
        row = repeated().argmax()
        subject = " / ".join(rows.labels(name)[row] for name in columns)
        raise InputError(
            f"{subject} has more than one row of {labels[row]!r}. "
            "List the column that tells them apart under `subject` too."
        )
    return keys.groupby(list(keys.columns)).ngroup().to_numpy()
