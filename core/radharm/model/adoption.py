"""Adding new batches to a fitted chain, and what a model notes of each adoption."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from radharm.data.columns import STATUS
from radharm.data.parameters import without_sequence
from radharm.data.status import reason_of, split_hint
from radharm.errors import InputError, NothingToAdoptError, listed
from radharm.model.groups.wide import long_tables
from radharm.model.images import ImageChain
from radharm.model.scope.protocols import Protocols, learn_protocols, mark_unseen_protocols, merged_protocols
from radharm.plugin.correctors.adopting_corrector import AdoptingCorrector
from radharm.plugin.correctors.corrector import Corrector
from radharm.plugin.fitting.rows import Rows, refused_rows


@dataclass(frozen=True)
class Adoption:
    """One call of `adopt`.

    Attributes:
        parent: The ID of the model that was extended.
        batches: For each step of the chain, the labels of the batches that it gained.
        protocols: The scanners and main scan parameters of those batches' rows.
        image_batches: For each image corrector, the positions in its `batches_` of those that it gained.
    """

    parent: str
    batches: list[list[str]]
    protocols: Protocols
    image_batches: list[list[int]] = field(default_factory=list)

    def with_images(
        self, old: ImageChain, new: ImageChain, scans: pd.DataFrame, fitted: Protocols
    ) -> "Adoption":
        """Add the batches that the image correctors gained from these scans.

        They were matched to the scans of the fit, so the `fitted` protocols hold for them too.
        """
        gained = []
        for before, after in zip(old.steps, new.steps, strict=True):
            positions = range(len(getattr(before, "batches_", ())), len(getattr(after, "batches_", ())))
            gained.append(list(positions))
        if not any(gained):
            return self
        adoption = replace(self, image_batches=gained)
        seen = learn_protocols(scans[adoption.rows_of_image_batches(new, scans)], skipped=())
        checked = {name: seen[without_sequence(name)] for name in fitted if without_sequence(name) in seen}
        return replace(
            adoption, protocols=merged_protocols(merged_protocols(fitted, checked), self.protocols)
        )

    def rows_of_image_batches(self, images: ImageChain, table: pd.DataFrame) -> np.ndarray:
        """A mask of the rows whose scans are in a batch that an image corrector gained."""
        members = np.zeros(len(table), dtype=bool)
        for step, positions in zip(images.steps, self.image_batches, strict=False):
            for scans in (table, *long_tables(table).values()) if positions else ():
                rows = Rows(scans, own_status=True)
                if all(name in rows for name in step.columns_needed()):
                    step.check_rows(rows)
                    members |= np.isin(rows.batch, positions)
        return members


def adopt_in_order(
    steps: Sequence[Corrector], table: pd.DataFrame
) -> tuple[list[Corrector], list[list[str]], np.ndarray]:
    """Let each step adopt from the result of the one before. A step without a new batch stays as it is.

    Returns:
        The steps, the labels that each gained, and a mask of the rows that are corrected thanks to them.

    Raises:
        InputError: No step has a batch to adopt, or a step refuses a new batch and cannot adopt it.
    """
    extended, gained, why_not = [], [], []
    refusing_step = np.full(len(table), "", dtype=object)
    result = table
    for step in steps:
        labels = []
        if isinstance(step, AdoptingCorrector):
            known = len(step.known_batches())
            try:
                step = step.adopt(result)
            except NothingToAdoptError as error:
                why_not.append(str(error))
            labels = step.known_batches()[known:]
        extended.append(step)
        gained.append(labels)
        result = step.transform(result)
        refusing_step[refused_rows(result) & (refusing_step == "")] = step.name

    refused = refused_rows(result)
    if not any(gained):
        blocked = np.isin(
            refusing_step, [step.name for step in steps if not isinstance(step, AdoptingCorrector)]
        )
        if blocked.any():
            raise _cannot_adopt("these rows", refusing_step[blocked], result[STATUS][blocked])
        raise NothingToAdoptError(" ".join(why_not) or "No step of the model corrects by batch.")

    adopted = np.zeros(len(table), dtype=bool)
    for step, labels in zip(extended, gained, strict=True):
        for label in labels:
            members = _rows_in(step, table, [label])
            if refused[members].all():
                raise _cannot_adopt(repr(label), refusing_step[members], result[STATUS][members])
            adopted |= members
    return extended, gained, adopted & ~refused


def without_futile_hints(
    result: pd.DataFrame, table: pd.DataFrame, steps: Sequence[Corrector]
) -> pd.DataFrame:
    """Take the advice to adopt out of the statuses of rows that a step which cannot adopt refuses too."""
    fixed = [step for step in steps if not (isinstance(step, AdoptingCorrector) and step.adopt_hint)]
    if len(fixed) in (0, len(steps)):
        return result
    reasons = result[STATUS].map(lambda status: split_hint(status)[0])
    hinted = (reasons != result[STATUS]).to_numpy() & ~Rows(table).refused
    if not hinted.any():
        return result
    futile = np.zeros(len(table), dtype=bool)
    for step in fixed:
        futile[hinted] |= refused_rows(step.transform(table[hinted]))
    return result.assign(**{STATUS: np.where(futile, reasons, result[STATUS])})


def mark_by_adoption(
    result: pd.DataFrame,
    table: pd.DataFrame,
    steps: Sequence[Any],
    protocols: Protocols,
    adoptions: Sequence[Adoption],
    images: ImageChain,
    as_acquired: pd.DataFrame,
) -> pd.DataFrame:
    """Mark rows with unseen scanners. An adopted batch is compared with the rows that it was adopted from.

    So the scanners of a new batch change no status in the old ones. `table` is what the feature
    correctors were given, and `as_acquired` has the same rows as the image correctors saw them.
    """
    marked = mark_unseen_protocols(result, protocols)
    for adoption in adoptions:
        members = adoption.rows_of_image_batches(images, as_acquired)
        for step, labels in zip(steps, adoption.batches, strict=True):
            if labels:
                members |= _rows_in(step, table, labels)
        if members.any():
            statuses = mark_unseen_protocols(result, adoption.protocols)[STATUS].to_numpy()
            marked = marked.assign(**{STATUS: np.where(members, statuses, marked[STATUS].to_numpy())})
    return marked


def _rows_in(step: Any, table: pd.DataFrame, labels: list[str]) -> np.ndarray:
    return np.isin(step.batches_of(table), labels)


def _cannot_adopt(what: str, step_names: np.ndarray, statuses: pd.Series) -> InputError:
    reasons = listed(statuses.map(reason_of).unique(), 3)
    return InputError(
        f"{listed(sorted(set(step_names)))} cannot adopt {what}: {reasons}. "
        "Fit again, on the old and the new rows."
    )
