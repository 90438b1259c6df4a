"""Checks that a volume means the same in every batch. Where it does not, keeping size would erase it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from radharm import InputError, Rows
from radharm.toolkit import listed
from radharm_plugins.correctors.statistics.batch_design import less_group_means

_FEWEST_VOLUMES = 5
# A column tells the volume if its logarithm follows the volume's this closely, and as steeply as a length's.
_LEAST_CORRELATION, _LEAST_POWER = 0.8, 0.25
_FEWEST_ROWS, _MOST_PROXIES = 15, 15
# A change from mm3 to ml is 1,000-fold. Patients and scanners explain less than these two factors together.
_VOLUMES_APART, _UNEXPLAINED = np.log(10), np.log(100)


@dataclass
class Proxies:
    """The columns that grow as a power of a volume within batches."""

    columns: list[str]
    powers: np.ndarray
    #: The mean of each column's logarithm, less its power times the volume's.
    offsets: np.ndarray

    def excess(self, rows: Rows, volume: str) -> float:
        """The logarithm of the rows' typical volume over what the proxies imply; NaN if they cannot tell."""
        implied = (logarithms(rows, self.columns) - self.offsets) / self.powers
        return _median(logarithms(rows, [volume]) - implied)


def logarithms(rows: Rows, columns: Sequence[str]) -> np.ndarray:
    """Rows by columns, with NaN where a number is absent or not positive."""
    numbers = np.full((len(rows), len(columns)), np.nan)
    for position, name in enumerate(columns):
        if name in rows:
            numbers[:, position] = rows.numbers(name)
    return np.log(np.where(numbers > 0, numbers, np.nan))


def find_proxies(values: np.ndarray, names: Sequence[str], volumes: np.ndarray, batch: np.ndarray) -> Proxies:
    """Choose among the named columns of `values` those that follow the log `volumes` best."""
    known = ~np.isnan(volumes)
    labels, batch = np.unique(batch[known], return_inverse=True)
    if len(batch) - len(labels) < _FEWEST_ROWS:
        return Proxies([], np.empty(0), np.empty(0))
    positive = np.flatnonzero((values[known] > 0).all(axis=0))
    logs = np.column_stack([volumes[known], np.log(values[known][:, positive])])
    within = less_group_means(logs, batch)
    squares, products = (within**2).sum(axis=0) + 1e-12, within[:, 0] @ within[:, 1:]
    powers, correlations = products / squares[0], products / np.sqrt(squares[0] * squares[1:])
    good = np.flatnonzero((correlations >= _LEAST_CORRELATION) & (powers >= _LEAST_POWER))
    best = good[np.argsort(-correlations[good], kind="stable")][:_MOST_PROXIES]
    means = logs.mean(axis=0)
    return Proxies(
        [names[at] for at in positive[best]], powers[best], means[1:][best] - powers[best] * means[0]
    )


def require_volumes(rows: Rows, volume: str, label: str) -> None:
    """Raise if the rows of the batch `label` have too few volumes to tell their size."""
    numbers = rows.numbers(volume) if volume in rows else np.full(len(rows), np.nan)
    known = int((numbers > 0).sum())
    if known < min(_FEWEST_VOLUMES, len(rows) / 2) or (numbers < 0).sum() > len(rows) / 2:
        raise InputError(
            f"Only {known} of the {len(rows)} rows of {label} have a positive {volume}, so a difference in "
            "size would be taken for the scanner's. Give their volumes, or fit with `keep_size: COLUMN` "
            "for another measure of size, or with `keep_size: false`."
        )


def require_one_unit(volume: str, proxies: Proxies, batches: dict[str, tuple[float, float]]) -> None:
    """Raise if two batches, each given as its median log volume and its `excess`, differ in unit."""
    for label, (median, excess) in batches.items():
        for other, (other_median, other_excess) in batches.items():
            if excess - other_excess > _UNEXPLAINED and abs(median - other_median) > _VOLUMES_APART:
                raise InputError(
                    f"For the same {listed(proxies.columns, 2)}, {volume} is about "
                    f"{np.exp(excess - other_excess):,.0f} times as large in {label} as in {other}, as if "
                    "in another unit (mm3 and ml). Give all batches the same units."
                )


def _median(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan
