"""Scan parameters, as groups of rows and as terms of a regression."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from radharm.data.columns import NOISE_FREQUENCY, NOISE_HU, SITE_WORDS, is_acquisition
from radharm.data.parameters import Kind, scan_parameters
from radharm.errors import listed
from radharm.evidence.cohort.outcome import encode_labels
from radharm.options.batch import Bins
from radharm.options.roles import Role
from radharm.options.section import as_list
from radharm.plugin.fitting.batches import batch_labels, batch_name, column_of
from radharm.plugin.fitting.rows import Rows
from radharm.plugin.step import Step, values_in_steps

log = logging.getLogger(__name__)


MIN_ROWS = 5
#: These are measured in the image. Their values recur only because a scan has several ROIs.
MEASURED = (NOISE_HU, NOISE_FREQUENCY)
_MAX_SETTINGS = 12
_MAX_CODES = 50
_USUAL_BATCH_COLUMNS = ("acq_kernel", "acq_model", "acq_manufacturer")
_SITE_LIKE_NAME = re.compile(f"{SITE_WORDS}|scanner|batch|serial", re.IGNORECASE)


@dataclass(frozen=True)
class Parameter:
    """A scan parameter, or a combination of several, that divides the rows into groups.

    Attributes:
        variables: The columns that it is read from.
        levels: The groups' names.
        labels: Each row's position in `levels`; -1 where the value is missing or its group is too small.
        numbers: The values of a continuous parameter. Regression uses these, and everything else uses their
            thirds as groups.
    """

    variables: list[str | Bins]
    levels: list[str]
    labels: np.ndarray
    numbers: np.ndarray | None = None

    @property
    def name(self) -> str:
        return batch_name(self.variables)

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


def combine_variables(table: pd.DataFrame, variables: Sequence[str | Bins], scored: np.ndarray) -> Parameter:
    """Group the `scored` rows by their combination of `variables`. Small groups count as missing."""
    labels = batch_labels(table, variables).where(scored, None)
    large = labels.map(labels.value_counts()) >= MIN_ROWS
    codes, levels = encode_labels(labels.where(large, "").to_numpy(dtype=object))
    return Parameter(list(variables), levels, codes)


def read_parameter(table: pd.DataFrame, variable: str | Bins, scored: np.ndarray) -> Parameter:
    """Read one column. Numbers are labels if a few values recur, and a continuous quantity otherwise."""
    as_labels = combine_variables(table, [variable], scored)
    if not isinstance(variable, str) or _SITE_LIKE_NAME.search(variable):
        return as_labels
    rows = Rows(table)
    numbers, filled = rows.numbers(variable), scored & (rows.labels(variable) != "")
    is_word, is_number = filled & np.isnan(numbers), filled & ~np.isnan(numbers)
    max_levels = _MAX_SETTINGS if is_acquisition(variable) else _MAX_CODES
    few_values_recur = len(as_labels.levels) <= max_levels and as_labels.sizes.sum() >= 0.8 * filled.sum()
    few_values_recur &= not variable.endswith(MEASURED)
    many_words = is_word.sum() > 0.1 * is_number.sum()
    if few_values_recur or many_words or len(np.unique(numbers[is_number])) < MIN_ROWS:
        return as_labels

    if is_word.any():
        words = listed(sorted(set(rows.labels(variable)[is_word])), 3)
        log.warning("%s holds numbers and also %s, taken as missing.", variable, words)
    quantiles = [1 / 3, 2 / 3] if is_number.sum() >= 6 * MIN_ROWS else [0.5]
    edges = np.unique(np.quantile(numbers[is_number], quantiles, method="lower"))
    ranges = combine_variables(table, [Bins(column=variable, edges=edges.tolist())], scored)
    return Parameter(ranges.variables, ranges.levels, ranges.labels, numbers)


def distinct_by_name(parameters: Sequence[Parameter]) -> list[Parameter]:
    """Keep one parameter of each name, in the given order."""
    return list({parameter.name: parameter for parameter in parameters}.values())


def acquisition_columns(table: pd.DataFrame) -> list[str]:
    """List the `acq_*` columns that hold a setting that varies. Those that usually define a batch lead."""
    others = tuple(parameter.column for parameter in scan_parameters(Kind.NO_SETTING))
    settings = []
    for name in table.columns:
        is_setting = isinstance(name, str) and is_acquisition(name) and not name.endswith(others)
        if is_setting and table[name].nunique() > 1:
            settings.append(name)
    return sorted(settings, key=_batch_priority)


def _batch_priority(column: str) -> int:
    for position, usual in enumerate(_USUAL_BATCH_COLUMNS):
        if column.endswith(usual):
            return position
    return len(_USUAL_BATCH_COLUMNS)


def smooth_covariates(steps: Sequence[Step]) -> list[str]:
    """List the covariates whose effect a corrector takes to be a curve."""
    return [name for step in steps for name in as_list(step.options.get("smooth") or ())]


def corrected_variables(steps: Sequence[Step]) -> list[str | Bins]:
    """List the batch and exposure variables that the correctors remove, one for each column."""
    by_column = {
        column_of(variable): variable for variable in values_in_steps(steps, Role.BATCH, Role.EXPOSURE)
    }
    return list(by_column.values())
