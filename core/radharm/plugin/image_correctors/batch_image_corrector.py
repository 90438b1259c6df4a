"""The base class for image correctors that work batch by batch."""

import copy
from collections import Counter
from dataclasses import field
from typing import Self

import numpy as np

from radharm.data.labels import label_positions, unify_labels
from radharm.data.status import ADOPT_HINT
from radharm.errors import InputError
from radharm.options.roles import BatchOption
from radharm.plugin.checked_options import with_checked_options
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
)
from radharm.plugin.fitting.rows import Rows
from radharm.plugin.image_correctors.image_corrector import ImageCorrector
from radharm.plugin.image_correctors.scans import Scans
from radharm.plugin.state import StoredState


class BatchImageCorrector(ImageCorrector):
    """An image corrector that works by batch: `rows.batch` holds each scan's position in `batches_`.

    One scan is enough for a batch. A scan of a missing or unseen batch is refused here.

    Args:
        batch: The columns whose combination is a batch. `{column: NAME, edges: [...]}` bins a number.

    Attributes:
        batches_: The labels of the batches: those of the fit sorted, then the adopted ones.
        batch_sizes_: How many scans each batch was learned from.

    Example:
        >>> from radharm import BatchImageCorrector
        >>> from radharm.testing import example_scans
        >>> BatchImageCorrector(batch="acq_kernel").fit(example_scans()).batches_
        ['SHARP', 'SOFT']
    """

    batch: BatchOption

    state_version = 2
    batches_: list[str] = field(init=False)
    batch_sizes_: list[int] = field(init=False)
    manufacturers_: Manufacturers = field(init=False)
    unused_group_labels_: list[str] = field(init=False)

    @classmethod
    def upgrade_state(cls, state: StoredState, version: int) -> StoredState:
        state["unused_group_labels_"] = []
        return state

    def columns_needed(self) -> list[str]:
        return columns_of(self.batch)

    def prepare_fit(self, rows: Rows) -> None:
        self.manufacturers_ = learn_manufacturers(rows, self.batch)
        self.unused_group_labels_ = unused_group_labels(rows, self.batch, self.manufacturers_)
        self.batches_, self.batch_sizes_ = [], []
        self._add_batches(rows)

    def check_rows(self, rows: Rows) -> None:
        labels = combined_labels(rows, self.batch, self.manufacturers_)
        refuse_ambiguous_numbers(rows, self.batch, self.batches_)
        rows.batch = label_positions(labels, self.batches_)
        unknown = rows.batch < 0
        can_adopt = type(self).learn_new_batches is not BatchImageCorrector.learn_new_batches
        hint = f"{ADOPT_HINT} from its images" if can_adopt else ""
        refuse_unknown(
            rows.where(unknown), batch_name(self.batch), labels[unknown], rare=(), min_rows=1, hint=hint
        )

    def findings(self) -> list[str]:
        sizes = dict(zip(self.batches_, self.batch_sizes_, strict=True))
        batches = f"batches of {batch_name(self.batch)}: {listed_with_sizes(sizes, 30)}"
        return [batches, *unused_labels_finding(self.unused_group_labels_)]

    def learn_new_batches(self, scans: Scans, new: list[int]) -> None:
        """For `adopt`: extend the state to new batches, and leave that of the others as it is.

        Args:
            scans: The scans that were given, of new and perhaps of known batches.
            new: The positions of the new batches, which are at the end of `batches_`.

        Example:
            >>> from radharm import BatchImageCorrector
            >>> class Mine(BatchImageCorrector):
            ...     def learn_new_batches(self, scans, new):
            ...         for batch in new:
            ...             first = scans.where(scans.rows.batch == batch).open(0)
            ...             self.means_.append(float(first.scan.read().mean()))
        """
        raise InputError(f"{self.name} cannot adopt new batches. Fit it again on all scans.")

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
            >>> from radharm import BatchImageCorrector
            >>> from radharm.testing import example_scans
            >>> BatchImageCorrector(batch="acq_kernel").fit(example_scans()).batch_position("soft")
            1
        """
        return reference_position(reference, self.batch, self.batches_)

    def adopt(self, scans: Scans) -> Self:
        self._require_fit()
        extended = self

        def attempt(candidates: Scans) -> None:
            nonlocal extended
            extended = copy.deepcopy(self)
            extended._extend(candidates)

        self._without_unreadable(scans, attempt)
        return extended if extended.batches_ != self.batches_ else self

    @with_checked_options
    def _extend(self, scans: Scans) -> None:
        known, rows = len(self.batches_), scans.rows.usable()
        for name, kernels in learn_manufacturers(rows, self.batch).items():
            # A known kernel keeps its manufacturers, so that its label stays as it is.
            self.manufacturers_[name] = kernels | self.manufacturers_.get(name, {})
        self._add_batches(rows)
        if len(self.batches_) > known:
            self.check_rows(rows.usable())
            self.learn_new_batches(self._usable(scans), list(range(known, len(self.batches_))))
            self.scans_ += sum(self.batch_sizes_[known:])

    def _add_batches(self, rows: Rows) -> None:
        labels = combined_labels(rows, self.batch, self.manufacturers_)[~rows.refused]
        unknown = np.asarray(label_positions(labels, self.batches_) < 0)
        for label, size in sorted(Counter(unify_labels(labels[unknown])).items()):
            self.batches_.append(label)
            self.batch_sizes_.append(size)
