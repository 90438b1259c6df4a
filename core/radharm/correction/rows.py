"""The rows that a corrector works on: their columns by name, and why some cannot be corrected."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from radharm.columns import EXTRAPOLATED, NOT_CORRECTED, OK, STATUS, is_quantity
from radharm.errors import InputError, nearest
from radharm.labels import cell_in_status, label_texts, quantity_texts

INPUT_STATUS = "input_status"
# A column of booleans comes back from a file as text.
_TRUTH = {"true": 1, "false": 0}

Reason = str | Sequence[str] | np.ndarray


_last_seen: tuple[pd.Index | None, dict[Any, int]] = None, {}


def column_positions(table: pd.DataFrame) -> Mapping[Any, int]:
    """Where each column stands. pandas' own look-up takes longer to set up than a row takes to correct."""
    global _last_seen
    columns, positions = _last_seen
    if columns is not table.columns:
        positions = dict(zip(table.columns.tolist(), range(table.shape[1]), strict=True))
        _last_seen = table.columns, positions
    return positions


def column_cells(table: pd.DataFrame, name: str) -> np.ndarray:
    """`table[name]` as an array."""
    return table.iloc[:, column_positions(table)[name]].to_numpy()


def has_own_status(table: pd.DataFrame) -> bool:
    """Whether the table has a `status` column that is the user's (alive, dead) and not a corrector's."""
    if STATUS not in column_positions(table):
        return False
    texts = set(label_texts(column_cells(table, STATUS))) - {""}
    return not texts or not all(
        text == OK or text.startswith((EXTRAPOLATED, NOT_CORRECTED)) for text in texts
    )


class Rows:
    """Some rows of a table, addressed by position, so that the table's index plays no part.

    Every array that comes from here has one item for each row, in the order of the corrector's `values`.
    """

    def __init__(self, table: pd.DataFrame, own_status: bool | None = None, keep_codes: bool = True) -> None:
        self._keep_codes = keep_codes
        self._table = table
        self._names = column_positions(table)
        self._cells: dict[str, np.ndarray] = {}
        self._at = np.arange(len(table))
        self._own_status = has_own_status(table) if own_status is None else own_status
        self._status = np.full(len(table), OK, dtype=object)
        self._refused = np.zeros(len(table), dtype=bool)
        self._batch = np.full(len(table), -1)
        if STATUS in self._names and not self._own_status:
            for position, text in enumerate(label_texts(column_cells(table, STATUS))):
                self._status[position] = text or OK
                self._refused[position] = text.startswith(NOT_CORRECTED)

    def __len__(self) -> int:
        return len(self._at)

    def __contains__(self, name: str) -> bool:
        return self._stored_as(name) in self._names

    def _stored_as(self, name: str) -> str:
        return INPUT_STATUS if name == STATUS and not self._own_status else name

    @property
    def table(self) -> pd.DataFrame:
        """A copy of these rows, with all their columns."""
        return self._table.take(self._at)

    @property
    def columns(self) -> pd.Index:
        """The table's column names."""
        return self._table.columns

    @property
    def batch(self) -> np.ndarray:
        """In a `BatchCorrector`, each row's position in `batches_`."""
        return self._batch[self._at]

    @batch.setter
    def batch(self, codes: np.ndarray) -> None:
        self._batch[self._at] = codes

    @property
    def status(self) -> np.ndarray:
        """Each row's status so far."""
        return self._status[self._at]

    @property
    def refused(self) -> np.ndarray:
        """Which rows will not be corrected."""
        return self._refused[self._at]

    @property
    def positions(self) -> np.ndarray:
        """Where these rows stand in the table."""
        return self._at

    def where(self, chosen: np.ndarray) -> Self:
        """The chosen rows. What is refused or marked there shows here too."""
        subset = copy.copy(self)
        subset._at = self._at[chosen]
        return subset

    def usable(self) -> Self:
        """The rows that have not been refused."""
        return self.where(~self.refused)

    def absence(self, name: str) -> str:
        """The message for a column that the table lacks."""
        others = [column for column in self.columns if isinstance(column, str) and column != name]
        return f"The table has no column {name!r}. {nearest(name, others)}"

    def cells(self, name: str) -> np.ndarray:
        """A column as it stands."""
        if name not in self._cells and name not in self:
            raise InputError(self.absence(name))
        if name not in self._cells:
            self._cells[name] = column_cells(self._table, self._stored_as(name))
        return self._cells[name][self._at]

    def labels(self, name: str) -> np.ndarray:
        """A column as trimmed text, with the empty string where it is missing."""
        if self._keep_codes and not is_quantity(name):
            return label_texts(self.cells(name))
        return quantity_texts(self.cells(name))

    def numbers(self, name: str) -> np.ndarray:
        """A column as floats, with NaN where a cell is not a finite number."""
        cells: Any = self.cells(name)
        if cells.dtype.kind not in "fiub":
            cells = [
                _TRUTH.get(c.strip().casefold(), c) if isinstance(c, str) else c for c in cells.astype(object)
            ]
            cells = pd.to_numeric(np.array(cells, dtype=object), errors="coerce")
        numbers = np.array(cells, dtype=float)
        numbers[np.isinf(numbers)] = np.nan
        return numbers

    def required_numbers(self, name: str) -> np.ndarray:
        """`numbers`, after refusing the rows that have none."""
        numbers = self.numbers(name)
        if (absent := np.isnan(numbers)).any():
            texts = self.labels(name)[absent]
            self.refuse(
                absent,
                [f"{cell_in_status(name, t)} is not a number" if t else f"{name} is missing" for t in texts],
            )
        return numbers

    def refuse(self, chosen: np.ndarray, reason: Reason) -> None:
        """Leave the chosen rows uncorrected, with one reason for all or one each. A row keeps its first."""
        for position, text in self._with_reasons(chosen, reason):
            self._status[position] = NOT_CORRECTED + text
            self._refused[position] = True

    def mark(self, chosen: np.ndarray, reason: Reason) -> None:
        """Say that the chosen rows are corrected beyond what the fit has seen."""
        for position, text in self._with_reasons(chosen, reason):
            before = self._status[position]
            if before == OK:
                self._status[position] = EXTRAPOLATED + text
            elif text not in before:
                self._status[position] = f"{before}; {text}"

    def _with_reasons(self, chosen: np.ndarray, reason: Reason) -> list[tuple[int, str]]:
        positions = self._at[chosen].tolist()
        reasons = [reason] * len(positions) if isinstance(reason, str) else reason
        return [(at, text) for at, text in zip(positions, reasons, strict=True) if not self._refused[at]]
