"""The base class for correctors that work batch by batch."""

from collections import Counter
from dataclasses import field
from typing import Annotated

import numpy as np
from pydantic import Field

from radharm.data.columns import patient_columns
from radharm.data.labels import cell_in_status, label_key, label_positions, unify_labels
from radharm.errors import InputError
from radharm.options.roles import BatchOption, Role
from radharm.plugin.checked_options import with_checked_options
from radharm.plugin.correctors.adopting_corrector import AdoptingCorrector
from radharm.plugin.fitting.batches import (
    Manufacturers,
    batch_name,
    columns_of,
    combined_labels,
    learn_manufacturers,
    listed_with_sizes,
    reference_position,
    refuse_ambiguous_numbers,
    refuse_unknown,
    unused_group_labels,
    unused_labels_finding,
    with_new_kernels,
)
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
        features: Patterns of the columns to correct. By default, those named like features.
        exclude: Patterns of columns to leave as they are.
        fit_on: Learn only from the rows with these labels, such as `{group: control}`.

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

    def columns_needed(self) -> list[str]:
        return columns_of(self.batch)

    def prepare_fit(self, rows: Rows) -> None:
        self.manufacturers_ = learn_manufacturers(rows, self.batch)
        as_written = combined_labels(rows, self.batch, self.manufacturers_)[~rows.refused]
        labels = unify_labels(as_written)
        respelled = as_written != labels
        self.spellings_ = dict(sorted(zip(as_written[respelled], labels[respelled], strict=True)))
        unused = unused_group_labels(rows, self.batch, self.manufacturers_)
        if unused:
            self.seen_["unused_group_labels"] = unused

        rows, named = rows.usable(), self.role_columns(Role.SUBJECT)
        self.seen_["inserts"] = insert_columns(rows, labels, named, self.min_batch_size)
        sizes, row_counts = batch_sizes(rows, labels, self.seen_["inserts"], named), Counter(labels)
        self.small_batches_ = {label: size for label, size in sizes.items() if size < self.min_batch_size}
        self.batches_ = [label for label in sizes if label not in self.small_batches_]
        self.seen_["batches"] = {
            batch_name(self.batch): {label: row_counts[label] for label in self.batches_}
        }
        if len(self.batches_) < 2:
            message = (
                f"{self.name} needs two batches of at least {self.min_batch_size} subjects. "
                f"The batches of {batch_name(self.batch)} are: {listed_with_sizes(sizes, 6) or 'none'}."
            )
            if sizes != row_counts:
                message += f" Rows with the same {self._counted_by(rows)} count as one subject."
                if "subject" in self.options() and not named:
                    message += " For a phantom or travelling subjects, name their column in `subject`."
            if len(sizes) > 6:
                message += " Bin a number with `{column: NAME, edges: [...]}`."
            raise InputError(message)

    def known_batches(self) -> list[str]:
        return list(self.batches_)

    @with_checked_options
    def batch_labels(self, rows: Rows) -> np.ndarray:
        labels = combined_labels(rows, self.batch, self.manufacturers_)
        refuse_ambiguous_numbers(rows, self.batch, [*self.batches_, *self.small_batches_])
        return labels

    def prepare_adoption(self, rows: Rows) -> None:
        seen = learn_manufacturers(rows, self.batch)
        self.manufacturers_ = with_new_kernels(self.manufacturers_, seen, self.batches_)
        # Subjects who travel link a new batch to the table's rows of old ones.
        everyone = whole_table(rows).usable()
        labels = unify_labels(self.batch_labels(everyone))
        old = set(labels[label_positions(labels, self.batches_) >= 0])
        sizes = batch_sizes(everyone, labels, inserts_of(self), self.role_columns(Role.SUBJECT), old)
        for label in sorted(sizes.keys() - old):
            members = labels == label
            if sizes[label] < self.min_batch_size:
                cell = cell_in_status(batch_name(self.batch), label)
                reason = f"{cell} has fewer than {self.min_batch_size} subjects"
                if sizes[label] < members.sum():
                    reason += f", counted by {self._counted_by(rows)}"
                everyone.refuse(members, reason)
            else:
                self.batches_.append(label)
                self.seen_["batches"][batch_name(self.batch)][label] = int(members.sum())
        for label in list(self.small_batches_):
            if label_key(label) in map(label_key, self.batches_):
                del self.small_batches_[label]

    def check_rows(self, rows: Rows) -> None:
        labels = self.batch_labels(rows)
        rows.batch = label_positions(labels, self.batches_)
        unknown = rows.batch < 0
        if unknown.any():
            refuse_unknown(
                rows.where(unknown),
                batch_name(self.batch),
                labels[unknown],
                self.small_batches_,
                self.min_batch_size,
                self.adopt_hint,
            )

    def findings(self) -> list[str]:
        sizes = self.seen_["batches"][batch_name(self.batch)]
        lines = [f"batches of {batch_name(self.batch)}: {listed_with_sizes(sizes, 30)}"]
        for spelling, label in self.spellings_.items():
            lines.append(f"{spelling!r} is read as {label!r}")
        return lines + unused_labels_finding(self.seen_.get("unused_group_labels", ()))

    @with_checked_options
    def batch_position(self, reference: str) -> int:
        """Find the batch that a user names, such as a reference batch.

        Args:
            reference: Its label, in any case. The labels of several columns are joined by `/`.

        Returns:
            Its position in `batches_`.

        Raises:
            InputError: The fit has no such batch. The message lists those that it has.

        Example:
            >>> from radharm.testing import example_table
            >>> from radharm_plugins.correctors.combat import ComBat
            >>> combat = ComBat(batch="acq_kernel").fit(example_table())
            >>> combat.batches_, combat.batch_position("soft")
            (['SHARP', 'SOFT'], 1)
        """
        return reference_position(
            reference, self.batch, self.batches_, self.min_batch_size, self.keeps_codes_
        )

    def _counted_by(self, rows: Rows) -> str:
        return " and ".join(counted_columns(rows, inserts_of(self)))


def inserts_of(corrector: BatchCorrector) -> list[str] | None:
    """The columns by which a fitted corrector counts a batch's subjects; None if it counts patients."""
    # A model of radharm 0.2 did not note them, so only its option can tell.
    named = corrector.role_columns(Role.SUBJECT)
    return corrector.seen_.get("inserts", named if named and not patient_columns(named) else None)
