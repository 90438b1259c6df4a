"""The base class for correctors that work batch by batch."""

import re
from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from radharm.data.columns import patient_columns
from radharm.data.labels import SEPARATOR, cell_in_status, label_key, label_positions, unify_labels
from radharm.errors import InputError, listed_with_sizes
from radharm.options.roles import BatchOption, Role
from radharm.plugin.correctors.adopting_corrector import AdoptingCorrector
from radharm.plugin.fitting.batches import Batches, Manufacturers, batch_name, columns_of
from radharm.plugin.fitting.rows import Rows, whole_table
from radharm.plugin.fitting.subjects import batch_sizes, counted_columns, insert_columns
from radharm.plugin.state import StoredState, rename_keys


class BatchCorrector(AdoptingCorrector):
    """A corrector that works by batch: `rows.batch` holds each row's position in `batches_`.

    Rows of a missing, small or unseen batch get their status here and never reach `learn` or `correct`.
    Write `learn_new_batches` too, and `adopt` can add batches to a finished fit.

    Args:
        batch: The columns whose combination is a batch. `{column: NAME, edges: [...]}` bins a number.
        min_batch_size: A batch with fewer subjects is left out of the fit, and is not corrected.

    Attributes:
        batches_: The labels of the batches that are corrected: those of the fit, sorted, then adopted ones.
        small_batches_: The number of subjects in each batch that had too few.

    Example:
        >>> import numpy as np, radharm
        >>> from radharm.testing import example_table
        >>> class Centre(radharm.BatchCorrector):
        ...     name = "centre"
        ...     def learn(self, values, rows):
        ...         batches = range(len(self.batches_))
        ...         self.means_ = np.array([np.nanmean(values[rows.batch == b], axis=0) for b in batches])
        ...     def correct(self, values, rows):
        ...         return values - self.means_[rows.batch]
        >>> Centre(batch="acq_kernel").fit(example_table()).batches_
        ['SHARP', 'SOFT']
    """

    #: Whether it can be fitted on its option `reference` alone, and adopt all other batches later.
    starts_from_one_batch: ClassVar[bool] = False

    batch: BatchOption
    min_batch_size: Annotated[int, Field(ge=2)] = 5

    state_version = 2
    batches_: list[str] = field(init=False)
    small_batches_: dict[str, int] = field(init=False)
    #: Each rarer spelling of a label, with the label that it is read as.
    spellings_: dict[str, str] = field(init=False)
    manufacturers_: Manufacturers = field(init=False)

    @classmethod
    def upgrade_state(cls, state: StoredState, version: int) -> StoredState:
        rename_keys(state, makers_="manufacturers_")
        return state

    @property
    def batching(self) -> Batches:
        """The fitted batches. The state holds their parts, under the names that model files have."""
        sizes = self.seen_["batches"][batch_name(self.batch)]
        return Batches(
            self.batch,
            {label: sizes[label] for label in self.batches_},
            self.manufacturers_,
            self.seen_.get("unused_group_labels", []),
            self.small_batches_,
            self.min_batch_size,
        )

    @batching.setter
    def batching(self, batches: Batches) -> None:
        self.batches_, self.manufacturers_ = batches.labels, batches.manufacturers
        self.seen_.setdefault("batches", {})[batches.name] = batches.sizes

    def columns_needed(self) -> list[str]:
        return columns_of(self.batch)

    def prepare_fit(self, rows: Rows) -> None:
        found = Batches.learn(self.batch, rows)
        if found.unused_group_labels:
            self.seen_["unused_group_labels"] = found.unused_group_labels
        rows, named = rows.usable(), self.role_columns(Role.SUBJECT)
        as_written = found.read(rows)
        labels = unify_labels(as_written)
        respelled = as_written != labels
        self.spellings_ = dict(sorted(zip(as_written[respelled], labels[respelled], strict=True)))

        self.seen_["inserts"] = insert_columns(rows, labels, named, self.min_batch_size)
        sizes = batch_sizes(rows, labels, self.seen_["inserts"], named)
        hint = f" Rows with the same {self._counted_by(rows)} count as one subject."
        if "subject" in self.options() and not named:
            hint += " For a phantom or travelling subjects, name their column in `subject`."
        self.keep_large_batches(found, sizes, hint if sizes != found.sizes else "")
        alone = [label for label in sizes if sizes[label] == 1 and _may_be_personal(found.name, label)]
        rows.refuse(np.isin(labels, alone), f"its {found.name} is that of a single subject")
        for label in alone:
            del self.small_batches_[label]

    def start_fit_from_sums(self, features: Sequence[str]) -> None:
        super().start_fit_from_sums(features)
        self.spellings_, self.seen_["inserts"] = {}, None

    def keep_large_batches(self, found: Batches, sizes: dict[str, int], hint: str = "") -> None:
        """Keep the batches whose `sizes`, in subjects, are enough. `hint` is for the error if too few are."""
        self.small_batches_ = {label: size for label, size in sizes.items() if size < self.min_batch_size}
        self.batching = found.without(self.small_batches_)
        is_a_start = self.starts_from_one_batch and len(self.batches_) == 1
        if len(self.batches_) < 2 and not (is_a_start and self.options().get("reference") is not None):
            message = (
                f"{self.name} needs two batches of at least {self.min_batch_size} subjects. "
                f"The batches of {found.name} are: {listed_with_sizes(sizes, 6) or 'none'}.{hint}"
            )
            if len(sizes) > 6:
                message += " Bin a number with `{column: NAME, edges: [...]}`."
            if is_a_start:
                message += f" To start from one and adopt others later, set `reference: {self.batches_[0]}`."
            raise InputError(message)

    def known_batches(self) -> list[str]:
        return list(self.batches_)

    def batch_labels(self, rows: Rows) -> np.ndarray:
        return self.batching.read(rows)

    def prepare_adoption(self, rows: Rows) -> None:
        extended = self.batching.extended(rows)
        # Subjects who travel link a new batch to the table's rows of old ones.
        everyone = whole_table(rows).usable()
        labels = unify_labels(extended.read(everyone))
        old = set(labels[label_positions(labels, self.batches_) >= 0])
        sizes = batch_sizes(everyone, labels, inserts_of(self), self.role_columns(Role.SUBJECT), old)
        small = [label for label in sizes if label not in old and sizes[label] < self.min_batch_size]
        for label in small:
            members = labels == label
            reason = f"{cell_in_status(extended.name, label)} has fewer than {self.min_batch_size} subjects"
            if sizes[label] < members.sum():
                reason += f", counted by {self._counted_by(rows)}"
            everyone.refuse(members, reason)
        extend_batches(self, extended.without(small))

    def check_rows(self, rows: Rows) -> None:
        self.batching.assign(rows, self.adopt_hint)

    def findings(self) -> list[str]:
        respelled = [f"{spelling!r} is read as {label!r}" for spelling, label in self.spellings_.items()]
        return [*self.batching.findings(), *respelled]

    def batch_position(self, reference: str) -> int:
        """Find the position in `batches_` of a batch that a user names, or raise `InputError`."""
        return self.batching.position(reference, self.keeps_codes_)

    def _labels_to_adopt(self, rows: Rows) -> np.ndarray:
        return self.batching.read_for_adoption(rows)

    def _counted_by(self, rows: Rows) -> str:
        return " and ".join(counted_columns(rows, inserts_of(self)))


def _may_be_personal(column: str, label: str) -> bool:
    """Whether a label is a measurement, a date, an ID or a path, and so no scanner's name."""
    is_number = any(re.fullmatch(r"[\d.:/ -]{3,}", part) for part in label.split(SEPARATOR))
    return is_number or repr(label) not in cell_in_status(column, label)


def extend_batches(corrector: BatchCorrector, batches: Batches) -> None:
    """Give a corrector its batches after an adoption. One that was too small in the fit no longer is."""
    known = set(map(label_key, batches.labels))
    corrector.batching = batches
    corrector.small_batches_ = {
        label: size for label, size in corrector.small_batches_.items() if label_key(label) not in known
    }


def inserts_of(corrector: BatchCorrector) -> list[str] | None:
    """The columns by which a fitted corrector counts a batch's subjects; None if it counts patients."""
    # A model of radharm 0.2 did not note them, so only its option can tell.
    named = corrector.role_columns(Role.SUBJECT)
    return corrector.seen_.get("inserts", named if named and not patient_columns(named) else None)
