"""Scan parameters as the evaluation sees them: groups of rows, and terms of a regression."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from radharm.columns import is_acquisition
from radharm.correction.batches import SEPARATOR, batch_labels, column_of
from radharm.correction.labels import listed
from radharm.correction.rows import Rows
from radharm.evaluation.outcome import coded
from radharm.options.batch import Bins

log = logging.getLogger(__name__)

MIN_ROWS = 5
_MOST_SETTINGS = 12
_MOST_CODES = 50
_NAMES_A_CODE = re.compile(r"site|cent(er|re)|hospital|institution|scanner|batch|serial", re.IGNORECASE)
# An image's extent follows the patient's size, or a crop.
_NO_SETTINGS = ("_source", "acq_rows", "acq_columns", "acq_slices", "acq_fov_mm3")


@dataclass(frozen=True)
class Parameter:
    """`labels` holds each row's position in `levels`: -1 where it is missing or its group is too small.

    A continuous parameter keeps its `numbers` for regression, and is cut into thirds for all else.
    """

    variables: list[str | Bins]
    levels: list[str]
    labels: np.ndarray
    numbers: np.ndarray | None = None

    @property
    def name(self) -> str:
        return SEPARATOR.join(map(column_of, self.variables))

    @property
    def varies(self) -> bool:
        return len(self.levels) > 1

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels[self.labels >= 0], minlength=len(self.levels))

    @property
    def design(self) -> np.ndarray:
        """The regression's columns, NaN in the rows that cannot be used."""
        if self.numbers is not None:
            return np.where(self.labels < 0, np.nan, self.numbers)[:, None]
        return np.where(
            self.labels[:, None] < 0, np.nan, self.labels[:, None] == np.arange(1, len(self.levels))
        )

    def splits_like(self, other: "Parameter") -> bool:
        """Whether both put the rows into the same groups."""
        return np.array_equal(pd.factorize(self.labels)[0], pd.factorize(other.labels)[0])


def combine(table: pd.DataFrame, variables: Sequence[str | Bins], scored: np.ndarray) -> Parameter:
    """The parameter whose groups are the combinations of `variables` among the `scored` rows."""
    labels = batch_labels(table, variables).where(scored, None)
    large = labels.map(labels.value_counts()) >= MIN_ROWS
    codes, levels = coded(labels.where(large, "").to_numpy(dtype=object))
    return Parameter(list(variables), levels, codes)


def read_parameter(table: pd.DataFrame, variable: str | Bins, scored: np.ndarray) -> Parameter:
    """One column as a parameter. Numbers are settings or codes where few values recur, or else continuous."""
    groups = combine(table, [variable], scored)
    if not isinstance(variable, str) or _NAMES_A_CODE.search(variable):
        return groups
    rows = Rows(table)
    numbers, stated = rows.numbers(variable), scored & (rows.labels(variable) != "")
    most = _MOST_SETTINGS if is_acquisition(variable) else _MOST_CODES
    recurring = len(groups.levels) <= most and groups.sizes.sum() >= 0.8 * stated.sum()
    words = stated & np.isnan(numbers)
    stated = stated & ~words
    if recurring or words.sum() > 0.1 * stated.sum() or len(np.unique(numbers[stated])) < MIN_ROWS:
        return groups
    if words.any():
        shown = listed(sorted(set(rows.labels(variable)[words])), 3)
        log.warning("%s holds numbers and also %s, taken as missing.", variable, shown)
    cuts = np.quantile(
        numbers[stated], [1 / 3, 2 / 3] if stated.sum() >= 6 * MIN_ROWS else [0.5], method="lower"
    )
    thirds = combine(table, [Bins(column=variable, edges=np.unique(cuts).tolist())], scored)
    return Parameter(thirds.variables, thirds.levels, thirds.labels, numbers)


def acquisition_columns(table: pd.DataFrame) -> list[str]:
    """The `acq_*` columns that hold a setting, those that usually define a batch first."""
    usual = ("acq_kernel", "acq_model", "acq_manufacturer")
    names = [name for name in table.columns if isinstance(name, str) and is_acquisition(name)]
    settings = [name for name in names if not name.endswith(_NO_SETTINGS) and table[name].nunique() > 1]
    return sorted(
        settings, key=lambda name: next((i for i, end in enumerate(usual) if name.endswith(end)), 9)
    )
