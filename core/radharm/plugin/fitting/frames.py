"""From a table to a matrix of its features, and back."""

import json
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from radharm.data.columns import STATUS
from radharm.data.labels import label_text
from radharm.errors import InputError, listed
from radharm.plugin.fitting.rows import INPUT_STATUS

# Squares of larger numbers overflow.
_LARGEST = 1e150
# Converting a wide table in parts keeps the temporary copy small.
_CELLS_AT_ONCE = 1 << 19
_MIN_COLUMNS_AT_ONCE = 256
# Where a column of the result comes from.
_FROM_TABLE, _FROM_VALUES, _FROM_STATUS, _DROPPED = range(4)
# The key in `DataFrame.attrs`. It holds JSON text, because pandas deep-copies `attrs` in every operation.
_FEATURES_ATTR = "radharm_features"


class FeatureFrame:
    """A table whose features have been found by name.

    Args:
        table: Any table.
        features: The names of its feature columns.

    Raises:
        InputError: The table lacks a feature, or has two columns of one name.

    Example:
        >>> import pandas as pd
        >>> from radharm.toolkit import FeatureFrame
        >>> FeatureFrame(pd.DataFrame({"site": ["A"], "a": ["1.5"], "b": [2]}), ["b", "a"]).values().tolist()
        [[2.0, 1.5]]
    """

    def __init__(self, table: pd.DataFrame, features: Sequence[str]) -> None:
        self._table = table
        self._features = features
        self._position = {name: position for position, name in enumerate(table.columns.tolist())}
        if len(self._position) < table.shape[1]:
            twice = table.columns[table.columns.duplicated()].unique()
            raise InputError(f"The table has more than one column named {listed(twice)}.")
        absent = [name for name in features if name not in self._position]
        if absent:
            raise InputError(f"The table lacks features that were fitted: {listed(absent)}.")
        self._feature_positions = np.array([self._position[name] for name in features], dtype=np.intp)

    def values(self) -> np.ndarray:
        """Read the features into a new float64 matrix, with NaN for what is missing or infinite.

        Raises `InputError` if a cell is not a number, or is too large to compute with.
        """
        try:
            values = self._convert_columns()
        except (TypeError, ValueError):
            values = self._convert_cells()
        highest, lowest = np.fmax.reduce(values, None, initial=0), np.fmin.reduce(values, None, initial=0)
        if max(highest, -lowest) > _LARGEST:
            values[np.isinf(values)] = np.nan
            too_large = np.argwhere((values > _LARGEST) | (values < -_LARGEST))
            if len(too_large):
                row, feature = too_large[0]
                raise InputError(
                    f"The feature {self._features[feature]!r} holds {values[row, feature]:g}, which is too "
                    "large to compute with. If it stands for a missing value, empty that cell."
                )
        return values

    def _convert_columns(self) -> np.ndarray:
        values = np.empty((len(self._table), len(self._features)), order="F")
        width = max(_MIN_COLUMNS_AT_ONCE, _CELLS_AT_ONCE // max(1, len(values)))
        for start in range(0, len(self._features), width):
            block = slice(start, start + width)
            part = self._table.iloc[:, self._feature_positions[block]]
            if any(dtype.kind in "mM" for dtype in set(part.dtypes)):
                raise TypeError("pandas would turn dates and durations into numbers")
            values[:, block] = part.to_numpy(dtype=float)
        return values

    def _convert_cells(self) -> np.ndarray:
        columns = []
        for name in self._features:
            columns.append([_number(cell, name) for cell in self._table[name]])
        return np.array(columns, dtype=float).T

    def rebuilt(
        self, values: np.ndarray, status: np.ndarray, dropped: Collection[str], own_status: bool
    ) -> pd.DataFrame:
        """Make a new table with these features and statuses, and without the `dropped` features.

        With `own_status`, the table's `status` is the user's, and is kept as `input_status`.
        """
        names = result_columns(self._table.columns, own_status)
        source = np.full(len(names), _FROM_TABLE)
        source[self._feature_positions] = _FROM_VALUES
        source[names == STATUS] = _FROM_STATUS
        source[[self._position[name] for name in dropped]] = _DROPPED
        if (np.diff(self._feature_positions) < 0).any():
            values = values[:, np.argsort(self._feature_positions)]

        # Neighbouring columns from one source are joined as one view, so that nothing is copied.
        index = self._table.index
        changes = (np.flatnonzero(np.diff(source)) + 1).tolist()
        parts = []
        next_feature = 0
        for start, stop in pairwise([0, *changes, len(source)]):
            if source[start] == _FROM_TABLE:
                parts.append(self._table.iloc[:, start:stop])
            elif source[start] == _FROM_STATUS:
                parts.append(pd.DataFrame(status, index=index))
            else:
                features = values[:, next_feature : next_feature + stop - start]
                next_feature += stop - start
                if source[start] == _FROM_VALUES:
                    parts.append(pd.DataFrame(features, index=index, copy=False))
        result = pd.concat(parts, axis=1, ignore_index=True)
        result.columns = names[source != _DROPPED]
        result.attrs = self._table.attrs
        return result


def result_columns(names: pd.Index, own_status: bool) -> pd.Index:
    """A table's columns once it has a corrector's `status`. The user's own becomes `input_status`."""
    if own_status and STATUS in names:
        if INPUT_STATUS in names:
            raise InputError(
                f"The table's own {STATUS!r} would be kept as {INPUT_STATUS!r}, which it has too."
            )
        names = names.where(names != STATUS, INPUT_STATUS)
    if STATUS in names:
        return names
    return names.insert(len(names), STATUS)


def note_features(table: pd.DataFrame, features: Sequence[str]) -> None:
    """Record in a corrected table that these columns are features, for a `KeepFeatures` that follows."""
    names = dict.fromkeys([*noted_features(table), *features])
    table.attrs = {**table.attrs, _FEATURES_ATTR: json.dumps(list(names))}


def noted_features(table: pd.DataFrame) -> list[str]:
    """The features of the correctors that a table has been through. It may have lost some since."""
    return json.loads(table.attrs.get(_FEATURES_ATTR, "[]"))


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
