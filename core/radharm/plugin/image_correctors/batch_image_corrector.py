"""The base class for image correctors that work batch by batch."""

import copy
from dataclasses import field
from typing import Self

from radharm.data.status import ADOPT_HINT
from radharm.errors import InputError
from radharm.options.roles import BatchOption
from radharm.plugin.fitting.batches import Batches, Manufacturers, columns_of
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

    @property
    def batching(self) -> Batches:
        """The fitted batches. The state holds their parts, under the names that model files have."""
        sizes = dict(zip(self.batches_, self.batch_sizes_, strict=True))
        return Batches(self.batch, sizes, self.manufacturers_, self.unused_group_labels_)

    @batching.setter
    def batching(self, batches: Batches) -> None:
        self.batches_, self.batch_sizes_ = batches.labels, list(batches.sizes.values())
        self.manufacturers_, self.unused_group_labels_ = batches.manufacturers, batches.unused_group_labels

    def columns_needed(self) -> list[str]:
        return columns_of(self.batch)

    def prepare_fit(self, rows: Rows) -> None:
        self.batching = Batches.learn(self.batch, rows)

    def check_rows(self, rows: Rows) -> None:
        can_adopt = type(self).learn_new_batches is not BatchImageCorrector.learn_new_batches
        self.batching.assign(rows, f"{ADOPT_HINT} from its images" if can_adopt else "")

    def findings(self) -> list[str]:
        return self.batching.findings()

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

    def batch_position(self, reference: str) -> int:
        """Find the position in `batches_` of a batch that a user names, or raise `InputError`."""
        return self.batching.position(reference)

    def adopt(self, scans: Scans) -> Self:
        self._require_fit()
        extended = self

        def attempt(candidates: Scans) -> None:
            nonlocal extended
            extended = copy.deepcopy(self)
            extended._extend(candidates)

        self._without_unreadable(scans, attempt)
        return extended if extended.batches_ != self.batches_ else self

    def _extend(self, scans: Scans) -> None:
        known, rows = len(self.batches_), scans.rows.usable()
        self.batching = self.batching.extended(rows)
        if len(self.batches_) > known:
            self.check_rows(rows.usable())
            self.learn_new_batches(self._usable(scans), list(range(known, len(self.batches_))))
            self.scans_ += sum(self.batch_sizes_[known:])
