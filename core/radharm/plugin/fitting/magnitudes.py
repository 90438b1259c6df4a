"""The order of magnitude that a fit saw in each feature, and marks for rows that seem to be in another unit.

Limits come from the mean and SD of logarithms. So they allow for heavy tails, and none is a patient's value.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import with_config
from typing_extensions import TypedDict

from radharm.data.feature_names import is_feature_name
from radharm.plugin.fitting.rows import Rows

# A value is unusual if it lies this factor beyond this many SDs of the logarithms.
_FACTOR, _SDS = 20, 4
_FEWEST_VALUES, _MOST_ROWS = 5, 300
# Many features can come near zero in any patient, so small values count only in this number and share.
_SEVERAL, _SHARE = 3, 0.05
# A feature stands in for a volume if this many rows show this correlation between their logarithms.
_PROXY_ROWS, _PROXY_CORRELATION = 15, 0.8


class Proxy(TypedDict):
    """The limits of a volume over a power of another feature. Both are positions among the features."""

    volume: int
    feature: int
    power: float
    low: float
    high: float


@with_config({"arbitrary_types_allowed": True})
class Magnitudes(TypedDict):
    """The limits of each feature's absolute value, or NaN, and of each volume beside its proxy."""

    #: Volumes that the corrector excludes. They follow its features in the other entries.
    excluded: list[str]
    low: np.ndarray
    high: np.ndarray
    volumes: list[int]
    proxies: list[Proxy]


def learn_magnitudes(values: np.ndarray, rows: Rows, features: Sequence[str]) -> Magnitudes:
    """Find the limits of the training rows' features and volumes."""
    others = sorted(filter(_is_volume, map(str, set(rows.columns.tolist()).difference(features))))
    excluded = list(filter(is_feature_name, others))
    sample = np.arange(0, len(values), len(values) // _MOST_ROWS + 1)
    logs = _logarithms(_sizes(values[sample], rows.where(sample), excluded))
    low, high = _limits(logs)
    volumes = [position for position, name in enumerate([*features, *excluded]) if _is_volume(name)]
    proxies = _find_proxies(logs, volumes)
    return Magnitudes(excluded=excluded, low=low, high=high, volumes=volumes, proxies=proxies)


def feature_limits(values: np.ndarray) -> np.ndarray:
    """The lowest and the highest usual size of each feature, in two rows; NaN with too few values."""
    return np.array(_limits(_logarithms(np.abs(values))))


def magnitudes_within(limits: np.ndarray, features: Sequence[str]) -> Magnitudes:
    """Allow what any of several tables does, given the `feature_limits` of each."""
    volumes = [position for position, name in enumerate(features) if _is_volume(name)]
    low, high = np.fmin.reduce(limits[:, 0]), np.fmax.reduce(limits[:, 1])
    return Magnitudes(excluded=[], low=low, high=high, volumes=volumes, proxies=[])


def mark_other_units(
    values: np.ndarray, rows: Rows, features: Sequence[str], usual: Magnitudes, tolerated_share: float
) -> None:
    """Mark the rows in which more than a share of the features is orders of magnitude from the fit's."""
    names = [*features, *usual["excluded"]]
    for start in range(0, len(values), _MOST_ROWS):
        block = slice(start, start + _MOST_ROWS)
        members = rows.where(np.arange(len(rows))[block])
        unusual = _unusual_cells(_sizes(values[block], members, usual["excluded"]), usual)
        counts = unusual.sum(axis=1)
        marked = np.flatnonzero(counts > tolerated_share * len(names))
        reasons = []
        for row in marked:
            what = "many features are" if counts[row] > _SEVERAL else f"{names[unusual[row].argmax()]} is"
            reasons.append(f"{what} far from the fitted values, as if in another unit")
        members.mark(marked, reasons)


def _unusual_cells(sizes: np.ndarray, usual: Magnitudes) -> np.ndarray:
    unusual, small = sizes > usual["high"], (sizes < usual["low"]) & (sizes > 0)
    unusual[:, usual["volumes"]] |= small[:, usual["volumes"]]
    several = small.sum(axis=1) >= max(min(_SEVERAL, sizes.shape[1]), _SHARE * sizes.shape[1])
    unusual[several] |= small[several]
    for proxy in usual["proxies"]:
        volume, other = _logarithms(sizes[:, [proxy["volume"], proxy["feature"]]]).T
        ratio = volume - proxy["power"] * other
        unusual[:, proxy["volume"]] |= (ratio < np.log(proxy["low"])) | (ratio > np.log(proxy["high"]))
    return unusual


def _is_volume(name: str) -> bool:
    return "volume" in name.casefold()


def _sizes(values: np.ndarray, rows: Rows, excluded: Sequence[str]) -> np.ndarray:
    """The absolute values of the features, and then of those excluded volumes that the rows have."""
    if excluded:
        volumes = [rows.numbers(name) if name in rows else np.full(len(rows), np.nan) for name in excluded]
        values = np.column_stack([values, *volumes])
    return np.abs(values)


def _logarithms(sizes: np.ndarray) -> np.ndarray:
    return np.log(np.where(sizes == 0, np.nan, sizes))


def _limits(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's lowest and highest usual value; NaN with too few values."""
    counts = (~np.isnan(logs)).sum(axis=0)
    counts = np.where(counts >= _FEWEST_VALUES, counts, np.nan)
    mean = np.nansum(logs, axis=0) / counts
    sd = np.sqrt(np.nansum((logs - mean) ** 2, axis=0) / (counts - 1))
    # Few rows may show too narrow a spread.
    reach = np.log(_FACTOR) + _SDS * sd * (1 + _FEWEST_VALUES / counts)
    with np.errstate(over="ignore"):
        return np.exp((mean - reach).round(1)), np.exp((mean + reach).round(1))


def _find_proxies(logs: np.ndarray, volumes: list[int]) -> list[Proxy]:
    """Find the feature that follows each volume best, since tumours themselves differ 1,000-fold."""
    proxies: list[Proxy] = []
    candidates = np.setdiff1d(np.arange(logs.shape[1]), volumes)
    if not volumes or not len(candidates):
        return proxies
    complete = logs[~np.isnan(logs[:, volumes]).all(axis=1)]
    if len(complete) < _PROXY_ROWS:
        return proxies
    centred = complete - complete.mean(axis=0)
    norms = np.sqrt((centred**2).sum(axis=0))
    norms[norms < 1e-6] = np.nan
    correlations = (centred[:, volumes].T @ centred / np.outer(norms[volumes], norms))[:, candidates]
    for volume, row in zip(volumes, np.nan_to_num(correlations), strict=True):
        feature = int(candidates[row.argmax()])
        power = round(float(row.max() * norms[volume] / norms[feature]), 2) if row.max() > 0 else 0
        # A higher power than that of a diameter would magnify the other feature's own outliers.
        if row.max() > _PROXY_CORRELATION and power < 4:
            [low], [high] = _limits(complete[:, [volume]] - power * complete[:, [feature]])
            proxies.append(
                Proxy(volume=volume, feature=feature, power=power, low=float(low), high=float(high))
            )
    return proxies
