"""The base class for correctors that can add a new batch to a finished fit."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from radharm.data.columns import patient_columns
from radharm.data.labels import label_positions, unify_labels
from radharm.data.status import ADOPT_HINT
from radharm.errors import InputError, NothingToAdoptError, listed, listed_with_sizes
from radharm.options.roles import Role
from radharm.plugin.correctors.corrector import Corrector
from radharm.plugin.fitting.frames import FeatureFrame
from radharm.plugin.fitting.rows import Rows, refusal_counts, take_rows
from radharm.plugin.fitting.sums import Sums
from radharm.plugin.state import StoredState


@dataclass
class AdoptedBatch:
    """How many rows a batch was adopted from, and the shift that is likely left, in SDs within a batch."""

    rows: int
    shift_left: float | None


class AdoptingCorrector(Corrector):
    """A corrector with one correction for each batch, which can add batches without its training rows.

    A subclass of `BatchCorrector` only writes `learn_new_batches`. Any other subclass also writes
    `known_batches`, `batch_labels` and `prepare_adoption`, and sets `rows.batch` in `check_rows`.

    Attributes:
        adopted_: For the label of each adopted batch, its `rows` and its likely `shift_left`.

    Example:
        >>> import numpy as np, radharm
        >>> from radharm.testing import example_table
        >>> class Centre(radharm.BatchCorrector):
        ...     name = "centre"
        ...     def learn(self, values, rows):
        ...         self.means_ = np.empty((0, values.shape[1]))
        ...         self.learn_new_batches(values, rows, range(len(self.batches_)))
        ...     def learn_new_batches(self, values, rows, new):
        ...         means = [np.nanmean(values[rows.batch == batch], axis=0) for batch in new]
        ...         self.means_ = np.vstack([self.means_, *means])
        ...     def correct(self, values, rows):
        ...         return values - self.means_[rows.batch]
        >>> centre = Centre(batch="acq_kernel").fit(example_table())
        >>> centre.adopt(example_table().assign(acq_kernel="BONE")).batches_
        ['SHARP', 'SOFT', 'BONE']
    """

    state_version = 2
    adopted_: dict[str, AdoptedBatch] = field(init=False)

    @classmethod
    def upgrade_state(cls, state: StoredState, version: int) -> StoredState:
        state["adopted_"] = {}
        return state

    def known_batches(self) -> list[str]:
        """List the labels of the corrected batches, in the order that `rows.batch` counts."""
        raise NotImplementedError

    def batch_labels(self, rows: Rows) -> np.ndarray:
        """Name each row's batch, known or not, and refuse the rows that have none."""
        raise NotImplementedError

    def prepare_adoption(self, rows: Rows) -> None:
        """Add these rows' batches to the end of `known_batches()`, or refuse them. Runs once in `adopt`."""
        raise NotImplementedError

    def learn_new_batches(self, values: np.ndarray, rows: Rows, new: range) -> Sequence[float] | None:
        """Add the corrections of new batches to the learned state, and change no other batch's.

        This runs on a copy of the corrector. The features that are left alone or dropped stay the same.

        Args:
            values: Rows by `features_`, as float64 with NaN where missing. You may overwrite it.
            rows: The other columns of the same rows. Any rows of old batches are among them.
            new: The values of `rows.batch` that stand for the new batches.

        Returns:
            For each new batch, the shift that its later rows are likely left with: the root mean square
            over the corrected features, in SDs within a batch. None if the method cannot tell.

        Example:
            >>> import numpy as np
            >>> from radharm import BatchCorrector
            >>> class Mine(BatchCorrector):
            ...     def learn_new_batches(self, values, rows, new):
            ...         means = [np.nanmean(values[rows.batch == batch], axis=0) for batch in new]
            ...         self.means_ = np.vstack([self.means_, *means])
            ...         return [(rows.batch == batch).sum() ** -0.5 for batch in new]
        """
        raise NotImplementedError

    def adoption_obstacle(self) -> str | None:
        """Say why this fitted corrector cannot adopt, such as an old model file; None if it can."""
        return (
            None if self._keeps_up_with_learn("learn_new_batches") else "the method has no way to add a batch"
        )

    def learn_new_batches_from_sums(self, sums: Sums) -> Sequence[float] | None:
        """Do what `learn_new_batches` does, from the sums of the new batches alone."""
        raise InputError(f"{self.name} cannot adopt from summaries.")

    def adopt_sums(self, sums: Sums) -> None:
        """Learn the last of `known_batches()` from their sums, in place. `adopt` calls this for summaries."""
        obstacle = self.adoption_obstacle()
        if obstacle:
            raise InputError(f"{self.name} cannot adopt: {obstacle}. Fit again, on all summaries.")
        self._note_adopted(sums.design.counts.tolist(), self.learn_new_batches_from_sums(sums))

    def adopt(self, X: pd.DataFrame) -> Self:
        """Add a table's new batches to a copy of this corrector. Known batches keep their corrections.

        Args:
            X: Rows of the new batches, with the columns that `transform` needs.

        Returns:
            The extended corrector.

        Raises:
            InputError: The table has no new batch with enough usable rows, or this corrector cannot adopt.

        Example:
            >>> from radharm.testing import example_table
            >>> from radharm_plugins.correctors.combat import ComBat
            >>> combat = ComBat(batch="acq_kernel").fit(example_table())
            >>> combat.adopt(example_table().assign(acq_kernel="BONE")).adopted_["BONE"].rows
            80
        """
        self._require_fit()
        self._require_data_frame(X)
        extended = copy.deepcopy(self)
        extended._adopt(X)
        return extended

    def batches_of(self, X: pd.DataFrame) -> np.ndarray:
        """Give each row's label as `known_batches()` spells it, or the empty string."""
        known = self.known_batches()
        labels = self.batch_labels(Rows(X, self._has_own_status(X), self.keeps_codes_))
        return np.array([*known, ""], dtype=object)[label_positions(labels, known)]

    @property
    def adopt_hint(self) -> str:
        """What to add to the reason for refusing a row of an unseen batch: the command, if it would work."""
        # `fit_on` would leave out all rows of a batch or of patients that it does not list.
        chosen = set(self.fit_on or ())
        if patient_columns(chosen) or chosen.intersection(self.role_columns(Role.BATCH)):
            return ""
        if self.__sklearn_is_fitted__() and self.adoption_obstacle() is None:
            return ADOPT_HINT
        return ""

    def summary(self) -> str:
        lines = [super().summary()]
        for label, adopted in self.adopted_.items():
            line = f"adopted {label} from {adopted.rows} rows"
            if adopted.shift_left is not None:
                line += f"; a shift of about {adopted.shift_left:.2f} SD is likely left"
            lines.append(line)
        return "\n  ".join(lines)

    def _reset(self, features: Sequence[str], own_status: bool) -> None:
        super()._reset(features, own_status)
        self.adopted_ = {}

    def _note_adopted(self, sizes: Sequence[int], shifts: Sequence[float] | None) -> None:
        for number, label in enumerate(self.known_batches()[-len(sizes) :]):
            self.adopted_[label] = AdoptedBatch(
                sizes[number], None if shifts is None else float(shifts[number])
            )

    def _adopt(self, table: pd.DataFrame) -> None:
        values = FeatureFrame(table, self.features_).values()
        all_rows = Rows(table, self._has_own_status(table), self.keeps_codes_)
        self._require_columns(all_rows)
        old = self.known_batches()
        unknown = self._rows_of_unknown_batches(all_rows)

        self.select_training_rows(all_rows)
        all_rows.refuse(np.isnan(values).all(axis=1), "no feature has a value")
        if len(unknown.usable()):
            self.prepare_adoption(unknown.usable())
        new = range(len(old), len(self.known_batches()))
        if not new:
            reasons = listed_with_sizes(refusal_counts(unknown), 4)
            raise NothingToAdoptError(
                f"{self.name} has no new batch with enough usable rows. Rows left out: {reasons}."
            )

        self.check_rows(all_rows.usable())
        rows = all_rows.usable()
        sizes = Counter(rows.batch.tolist())
        shifts = self.learn_new_batches(take_rows(values, rows), rows, new)
        self._note_adopted([sizes[batch] for batch in new], shifts)
        for reason, count in refusal_counts(unknown).items():
            self.left_out_[reason] = self.left_out_.get(reason, 0) + count

    def _labels_to_adopt(self, rows: Rows) -> np.ndarray:
        return self.batch_labels(rows)

    def _rows_of_unknown_batches(self, all_rows: Rows) -> Rows:
        """The rows that have a batch which is not known. Raises if there are none, or none can be adopted."""
        labels, known = self._labels_to_adopt(all_rows), self.known_batches()
        unknown = (label_positions(labels, known) < 0) & ~all_rows.refused
        if not unknown.any():
            message = f"{self.name} finds no new batch; it knows {listed(map(repr, known), 8)}."
            if all_rows.refused.any():
                message += f" Rows left out: {listed(refusal_counts(all_rows), 4)}."
            raise NothingToAdoptError(message)
        obstacle = self.adoption_obstacle()
        if obstacle:
            names = listed(map(repr, sorted(set(unify_labels(labels[unknown])))))
            raise InputError(
                f"{self.name} cannot adopt {names}: {obstacle}. Fit again, on the old and the new rows."
            )
        return all_rows.where(unknown)
