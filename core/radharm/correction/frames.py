"""From a table to a matrix of its features and back, as quickly for one row as for many."""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from radharm.columns import STATUS
from radharm.correction.rows import INPUT_STATUS, column_positions
from radharm.errors import InputError, listed
from radharm.labels import label_text

# Up to here, pandas' cost for each column outweighs that of copying the cells twice.
_FEW_ROWS = 500
# Squares of larger numbers overflow.
_LARGEST = 1e150
# Where a column of the result comes from.
_TABLE, _VALUES, _STATUS, _NONE = range(4)


class FeatureFrame:
    """A table whose features have been found by name."""

    def __init__(self, table: pd.DataFrame, features: Sequence[str]) -> None:
        self._table = table
        self._features = features
        self._position = column_positions(table)
        if len(self._position) < table.shape[1]:
            twice = table.columns[table.columns.duplicated()].unique()
            raise InputError(f"The table has more than one column named {listed(twice)}.")
        try:
            self._at = np.fromiter(map(self._position.__getitem__, features), np.intp, len(features))
        except KeyError:
            absent = [name for name in features if name not in self._position]
            raise InputError(f"The table lacks features that were fitted: {listed(absent)}.") from None

    def values(self) -> np.ndarray:
        """A new float64 matrix, rows by features, with NaN for what is missing or infinite."""
        try:
            values = self._from_blocks() if len(self._table) <= _FEW_ROWS else self._column_by_column()
        except (TypeError, ValueError):
            values = self._cell_by_cell()
        if max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0)) > _LARGEST:
            values[np.isinf(values)] = np.nan
            for row, at in np.argwhere((values > _LARGEST) | (values < -_LARGEST))[:1]:
                raise InputError(
                    f"The feature {self._features[at]!r} holds {values[row, at]:g}, which is too large to "
                    "compute with. If it stands for a missing value, empty that cell."
                )
        return values

    def _from_blocks(self) -> np.ndarray:
        # A table read from CSV has a block for each column, and pandas' public ways spend 1 to 2 microseconds
        # on each: more than the whole correction of a row. Its block manager hands them over at once.
        manager = self._table._mgr
        blocks, block_of = manager.blocks, manager.blknos[self._at]
        used = np.flatnonzero(np.bincount(block_of))
        arrays = [blocks[number].values for number in used.tolist()]
        if set(map(type, arrays)) != {np.ndarray}:
            return self._column_by_column()
        starts = np.zeros(len(blocks), dtype=np.intp)
        sizes = np.bincount(manager.blknos)[used]
        starts[used] = np.cumsum(sizes) - sizes
        return np.concatenate(arrays)[starts[block_of] + manager.blklocs[self._at]].astype(float).T

    def _column_by_column(self) -> np.ndarray:
        values = np.empty((len(self._table), len(self._at)), order="F")
        for start in range(0, len(self._at), 256):
            part = self._table.iloc[:, self._at[start : start + 256]]
            if any(dtype.kind in "mM" for dtype in set(part.dtypes)):
                raise TypeError
            values[:, start : start + 256] = part.to_numpy(dtype=float)
        return values

    def _cell_by_cell(self) -> np.ndarray:
        columns = [[_number(cell, name) for cell in self._table[name]] for name in self._features]
        return np.array(columns, dtype=float).T

    def rebuilt(
        self, values: np.ndarray, status: np.ndarray, dropped: Collection[str], own_status: bool
    ) -> pd.DataFrame:
        """The table with these features and this status, and its other columns as they were."""
        names, status_at = self._table.columns, self._position.get(STATUS)
        if own_status:
            if INPUT_STATUS in self._position:
                raise InputError(
                    f"The table's own {STATUS!r} would be kept as {INPUT_STATUS!r}, which it has too."
                )
            names, status_at = names.where(names != STATUS, INPUT_STATUS), None
        if status_at is None:
            names, status_at = names.insert(len(names), STATUS), len(names)
        source = np.full(len(names), _TABLE)
        source[self._at], source[status_at] = _VALUES, _STATUS
        if dropped:
            source[[self._position[name] for name in dropped]] = _NONE
            names = names[source != _NONE]
        if (np.diff(self._at) < 0).any():
            values = values[:, np.argsort(self._at)]

        # Runs of columns from one source are joined as views, so that nothing is copied.
        parts, index, used = [], self._table.index, 0
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(source)) + 1).tolist(), len(source)]):
            if source[start] == _TABLE:
                parts.append(self._table.iloc[:, start:stop])
            elif source[start] == _STATUS:
                parts.append(pd.DataFrame(status, index=index))
            else:
                if source[start] == _VALUES:
                    parts.append(pd.DataFrame(values[:, used : used + stop - start], index=index, copy=False))
                used += stop - start
        result = pd.concat(parts, axis=1, ignore_index=True)
        result.columns, result.attrs = names, self._table.attrs
        return result


def _number(cell: Any, name: str) -> float:
    if not label_text(cell):
        return np.nan
    try:
        if isinstance(cell, str) and cell.endswith("j)") and not complex(cell).imag:
            return complex(cell).real  # pyradiomics writes some axis lengths as (17.47+0j).
        return float(cell)
    except (TypeError, ValueError):
        raise InputError(
            f"The feature {name!r} holds {str(cell)[:40]!r}, which is not a number. "
            "Empty that cell, or leave the column out with `exclude:`."
        ) from None
