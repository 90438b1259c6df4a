"""The rows that a corrector works on: their columns by name, and why some cannot be corrected."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from radharm.data.columns import AUGMENTATION, NOTES, STATUS
from radharm.data.labels import (
    cell_in_status,
    label_positions,
    label_text,
    label_texts,
    quantity_text,
    quantity_texts,
)
from radharm.data.parameters import is_quantity
from radharm.data.status import EXTRAPOLATED, NOT_CORRECTED, OK, Cause, is_refused, is_status, reason_of
from radharm.errors import InputError, nearest
from radharm.io.tables.names import as_written

INPUT_STATUS = "input_status"
# A column of booleans comes back from a file as text.
_TRUTH = {"true": 1, "false": 0}

Reason = str | Sequence[str] | np.ndarray


def column_cells(table: pd.DataFrame, name: str) -> np.ndarray:
    """`table[name]` as an array. Of several columns with that name, the last counts."""
    column = table[name]
    if isinstance(column, pd.DataFrame):
        column = column.iloc[:, -1]
    return column.to_numpy()


def refused_rows(corrected: pd.DataFrame) -> np.ndarray:
    """A mask of the rows of a corrector's result that were not corrected."""
    statuses = column_cells(corrected, STATUS)
    return np.array([is_refused(status) for status in statuses], dtype=bool)


def with_notes(table: pd.DataFrame, added: Mapping[Any, str]) -> pd.DataFrame:
    """Add a note to the rows at these positions, after any that they have."""
    if not added:
        return table
    notes = table[NOTES].tolist() if NOTES in table else [None] * len(table)
    for row, note in added.items():
        notes[row] = f"{notes[row]}; {note}" if label_text(notes[row]) else note
    return table.assign(**{NOTES: notes})


def has_own_status(table: pd.DataFrame) -> bool:
    """Whether the table has a `status` column that is the user's (alive, dead) and not a corrector's."""
    if STATUS not in table.columns:
        return False
    texts = set(label_texts(column_cells(table, STATUS))) - {""}
    if not texts:
        return True
    return not all(map(is_status, texts))


class Rows:
    """Some rows of a table, addressed by position, so that the table's index plays no part.

    Every array that comes from here has one item for each row, in the order of the corrector's `values`.

    Args:
        table: The whole table.
        own_status: Whether its `status` column is the user's and not a corrector's. By default, its
            cells decide.
        keep_codes: Whether `labels` tells `5.10` from `5.1`, and `01` from `1`.

    Example:
        >>> import pandas as pd
        >>> from radharm import Rows
        >>> rows = Rows(pd.DataFrame({"site": [" A", "B"], "age": ["61", "17"]}))
        >>> rows.refuse(rows.numbers("age") < 18, "a child")
        >>> rows.status.tolist()
        ['ok', 'not corrected: a child']
        >>> rows.usable().labels("site").tolist()
        ['A']
    """

    def __init__(self, table: pd.DataFrame, own_status: bool | None = None, keep_codes: bool = True) -> None:
        self._keep_codes = keep_codes
        self._table = table
        self._cells: dict[str, np.ndarray] = {}
        self._positions = np.arange(len(table))
        if own_status is None:
            own_status = has_own_status(table)
        self._own_status = own_status
        self._status = np.full(len(table), OK, dtype=object)
        self._refused = np.zeros(len(table), dtype=bool)
        self._batch = np.full(len(table), -1)
        if STATUS in self._table.columns and not self._own_status:
            for position, text in enumerate(label_texts(column_cells(table, STATUS))):
                self._status[position] = text or OK
                self._refused[position] = is_refused(text)

    def __len__(self) -> int:
        return len(self._positions)

    def __contains__(self, name: str) -> bool:
        return self._stored_as(name) in self._table.columns

    def _stored_as(self, name: str) -> str:
        """After an earlier corrector, the user's `status` column is called `input_status`."""
        if name == STATUS and not self._own_status:
            return INPUT_STATUS
        return name

    @property
    def table(self) -> pd.DataFrame:
        """A copy of these rows, with all their columns."""
        return self._table.take(self._positions)

    @property
    def columns(self) -> pd.Index:
        """The table's column names."""
        return self._table.columns

    @property
    def batch(self) -> np.ndarray:
        """In a `BatchCorrector`, each row's position in `batches_`."""
        return self._batch[self._positions]

    @batch.setter
    def batch(self, codes: np.ndarray) -> None:
        self._batch[self._positions] = codes

    @property
    def status(self) -> np.ndarray:
        """Each row's status so far."""
        return self._status[self._positions]

    @property
    def refused(self) -> np.ndarray:
        """Which rows will not be corrected."""
        return self._refused[self._positions]

    @property
    def positions(self) -> np.ndarray:
        """Where these rows stand in the table."""
        return self._positions

    def where(self, chosen: np.ndarray) -> Self:
        """Select rows by a mask or by positions. What is refused or marked there shows here too."""
        subset = copy.copy(self)
        subset._positions = self._positions[chosen]
        return subset

    def usable(self) -> Self:
        """Select the rows that have not been refused, as `where` does."""
        return self.where(~self.refused)

    def no_column_message(self, name: str) -> str:
        """Word the message for a column that the table lacks, with the nearest name that it has."""
        others = [column for column in self.columns if isinstance(column, str) and column != name]
        return f"The table has no column {name!r}. {nearest(name, others)}"

    def cells(self, name: str) -> np.ndarray:
        """Read a column as it stands. Raises `InputError` if the table has none of that name."""
        if name not in self._cells:
            if name not in self:
                raise InputError(self.no_column_message(name))
            self._cells[name] = column_cells(self._table, self._stored_as(name))
        return self._cells[name][self._positions]

    def labels(self, name: str) -> np.ndarray:
        """Read a column as labels.

        Args:
            name: The column's name.

        Returns:
            Each row's trimmed text, with the empty string where it is missing.

        Example:
            >>> import pandas as pd
            >>> from radharm import Rows
            >>> rows = Rows(pd.DataFrame({"site": [" A", "B"], "age": ["61", "unknown"]}))
            >>> rows.labels("site").tolist()
            ['A', 'B']
        """
        if self._keep_codes and not is_quantity(name):
            return label_texts(as_written(self._table, name, self.cells(name)))
        return quantity_texts(self.cells(name))

    def numbers(self, name: str) -> np.ndarray:
        """Read a column as numbers.

        Args:
            name: The column's name.

        Returns:
            Each row's float, with NaN where a cell is not a finite number.

        Example:
            >>> import pandas as pd
            >>> from radharm import Rows
            >>> rows = Rows(pd.DataFrame({"site": [" A", "B"], "age": ["61", "unknown"]}))
            >>> rows.numbers("age").tolist()
            [61.0, nan]
        """
        cells: Any = self.cells(name)
        if cells.dtype.kind not in "fiub":
            cells = [_truth_as_number(cell) for cell in cells.astype(object)]
            cells = pd.to_numeric(np.array(cells, dtype=object), errors="coerce")
        numbers = np.array(cells, dtype=float)
        numbers[np.isinf(numbers)] = np.nan
        return numbers

    def required_numbers(self, name: str) -> np.ndarray:
        """Read a column as `numbers` does, and refuse the rows that have none."""
        numbers = self.numbers(name)
        absent = np.isnan(numbers)
        if absent.any():
            reasons = []
            for text in self.labels(name)[absent]:
                if text:
                    reasons.append(f"{cell_in_status(name, text)} {Cause.NOT_A_NUMBER}")
                else:
                    reasons.append(f"{name} {Cause.MISSING}")
            self.refuse(absent, reasons)
        return numbers

    def refuse(self, chosen: np.ndarray, reason: Reason) -> None:
        """Leave rows out of the fit, or give them empty features and the status `not corrected: REASON`.

        Args:
            chosen: A mask over the rows, or positions among them.
            reason: One text for all chosen rows, or one for each. A row keeps its first reason.

        Example:
            >>> import pandas as pd
            >>> from radharm import Rows
            >>> rows = Rows(pd.DataFrame({"site": [" A", "B"], "age": ["61", "unknown"]}))
            >>> rows.refuse(rows.labels("site") == "B", "a pilot site")
            >>> rows.status.tolist()
            ['ok', 'not corrected: a pilot site']
        """
        for position, text in self._with_reasons(chosen, reason):
            self._status[position] = NOT_CORRECTED + text
            self._refused[position] = True

    def mark(self, chosen: np.ndarray, reason: Reason) -> None:
        """Give rows the status `extrapolated: REASON`: they are corrected, but unlike those of the fit.

        Args:
            chosen: A mask over the rows, or positions among them.
            reason: One text for all chosen rows, or one for each. A row collects all its reasons.

        Example:
            >>> import pandas as pd
            >>> from radharm import Rows
            >>> rows = Rows(pd.DataFrame({"site": [" A", "B"], "age": ["61", "unknown"]}))
            >>> rows.mark(rows.numbers("age") > 60, "over 60")
            >>> rows.status.tolist()
            ['extrapolated: over 60', 'ok']
        """
        for position, text in self._with_reasons(chosen, reason):
            before = self._status[position]
            if before == OK:
                self._status[position] = EXTRAPOLATED + text
            elif text not in before:
                self._status[position] = f"{before}; {text}"

    def _with_reasons(self, chosen: np.ndarray, reason: Reason) -> list[tuple[int, str]]:
        """Pair each chosen row's position in the table with its reason, unless it is already refused."""
        positions = self._positions[chosen].tolist()
        if isinstance(reason, str):
            reason = [reason] * len(positions)
        pairs = zip(positions, reason, strict=True)
        return [(position, text) for position, text in pairs if not self._refused[position]]


def whole_table(rows: Rows) -> Rows:
    """All rows of the table that these are from. What is refused or marked there shows here too."""
    whole = copy.copy(rows)
    whole._positions = np.arange(len(rows._table))
    return whole


def take_rows(values: np.ndarray, rows: Rows) -> np.ndarray:
    """`values[rows.positions]`, with each feature's values still next to each other in memory."""
    return values.T[:, rows.positions].T


def refusal_counts(rows: Rows) -> dict[str, int]:
    """How many rows were refused for each reason, the most common first."""
    reasons = Counter(map(reason_of, rows.status[rows.refused]))
    return dict(reasons.most_common())


def has_other_label(rows: Rows, name: str, wanted: Sequence[str]) -> np.ndarray:
    """A mask of the rows whose label in the column `name` is none of the `wanted` ones."""
    if is_quantity(name):
        wanted = [quantity_text(label) for label in wanted]
    return label_positions(rows.labels(name), wanted) < 0


def labels_or_blanks(rows: Rows, name: str) -> np.ndarray:
    """A column's labels, which are all empty if the table lacks it."""
    return rows.labels(name) if name in rows else np.full(len(rows), "", dtype=object)


def simulated_rows(rows: Rows) -> np.ndarray:
    """A mask of the rows that an augmenter made."""
    return labels_or_blanks(rows, AUGMENTATION) != ""


def _truth_as_number(cell: Any) -> Any:
    if isinstance(cell, str):
        return _TRUTH.get(cell.strip().casefold(), cell)
    return cell
