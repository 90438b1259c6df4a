"""The base class for correctors that work batch by batch."""

from collections import Counter
from typing import Annotated

from pydantic import Field

from radharm.columns import is_quantity
from radharm.correction.batches import (
    SEPARATOR,
    columns_of,
    combined_labels,
    learn_manufacturers,
    refuse_unknown,
)
from radharm.correction.corrector import Corrector
from radharm.correction.rows import Rows
from radharm.errors import InputError, listed
from radharm.labels import label_positions, label_text, quantity_text, unify_labels
from radharm.options.roles import BatchOption


class BatchCorrector(Corrector):
    """In `learn` and `correct`, `rows.batch` holds each row's position in `batches_`.

    Rows of a missing, small or unseen batch get their status here and never reach those methods.

    Options:
        batch: The columns whose combination is a batch. `{column: NAME, edges: [...]}` bins a number.
        min_batch_size: A batch with fewer rows is left out of the fit, and is not corrected.
    """

    batch: BatchOption
    min_batch_size: Annotated[int, Field(ge=2)] = 5

    def columns_needed(self) -> list[str]:
        return columns_of(self.batch)

    def prepare_fit(self, rows: Rows) -> None:
        self.makers_ = learn_manufacturers(rows, self.batch)
        written = combined_labels(rows, self.batch, self.makers_)[~rows.refused]
        labels = unify_labels(written)
        sizes = dict(sorted(Counter(labels).items()))
        self.spellings_ = dict(sorted({a: b for a, b in zip(written, labels, strict=True) if a != b}.items()))
        self.small_batches_ = {label: size for label, size in sizes.items() if size < self.min_batch_size}
        self.batches_ = [label for label in sizes if label not in self.small_batches_]
        self.seen_["batches"] = {self._title: {label: sizes[label] for label in self.batches_}}
        if len(self.batches_) < 2:
            found = listed(f"{label} ({size})" for label, size in sizes.items()) or "none"
            hint = " Bin a number with `{column: NAME, edges: [...]}`." if len(sizes) > 6 else ""
            raise InputError(
                f"{self.name} needs two batches of at least {self.min_batch_size} usable rows. "
                f"The batches of {self._title} are: {found}.{hint}"
            )

    def check_rows(self, rows: Rows) -> None:
        labels = combined_labels(rows, self.batch, self.makers_)
        rows.batch = label_positions(labels, self.batches_)
        if (unknown := rows.batch < 0).any():
            refuse_unknown(
                rows.where(unknown), self._title, labels[unknown], self.small_batches_, self.min_batch_size
            )

    def findings(self) -> list[str]:
        sizes = self.seen_["batches"][self._title]
        lines = [f"batches of {self._title}: {listed((f'{label} ({n})' for label, n in sizes.items()), 30)}"]
        return lines + [f"{written!r} is read as {label!r}" for written, label in self.spellings_.items()]

    def batch_position(self, reference: str) -> int:
        """Where the batch that a user names stands in `batches_`."""
        spellings = [label_text] if self.keeps_codes_ else []
        if not self.keeps_codes_ or any(map(is_quantity, columns_of(self.batch))):
            spellings.append(quantity_text)
        for spelled in spellings:
            by_parts = SEPARATOR.join(map(spelled, reference.split(SEPARATOR.strip())))
            position = label_positions([spelled(reference), by_parts], self.batches_).max()
            if position >= 0:
                return int(position)
        raise InputError(
            f"The reference {reference!r} is not among the batches of {self._title} with at least "
            f"{self.min_batch_size} rows: {listed(map(repr, self.batches_), 30)}."
        )

    @property
    def _title(self) -> str:
        return SEPARATOR.join(columns_of(self.batch))
