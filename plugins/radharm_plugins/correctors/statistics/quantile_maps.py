"""Smooth increasing maps that take each batch's quantiles to common ones."""

from functools import lru_cache

import numpy as np
import scipy

from radharm.toolkit import FEWEST_ROWS
from radharm_plugins.correctors.statistics.batch_design import less_group_means

KNOTS = 9
_LEVELS = (np.arange(KNOTS) + 0.5) / KNOTS
# At this size, a batch's own shape and the common shape get equal weight.
_ROWS_FOR_SHAPE = 20


def _winsorized(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's median, and the values' distances from it with outliers pulled in."""
    low, middle, high = np.quantile(sample, [0.1, 0.5, 0.9], axis=0)
    reach = np.where(high > low, 2 * (high - low), np.inf)
    return middle, np.clip(sample - middle, -reach, reach)


def smooth_quantiles(sample: np.ndarray) -> np.ndarray:
    """Knots by features: averages of the sorted values under beta kernels, with outliers pulled in."""
    middle, ordered = _winsorized(np.sort(sample, axis=0))
    return middle + _kernel_weights(len(ordered)) @ ordered


@lru_cache(maxsize=64)
def _kernel_weights(rows: int) -> np.ndarray:
    """Knots by sorted rows."""
    shape = 2 * KNOTS * _LEVELS[:, None] + 0.5
    return np.diff(scipy.special.betainc(shape, shape[::-1], np.linspace(0, 1, rows + 1)), axis=1)


def means_of_fives(ordered: np.ndarray) -> np.ndarray:
    """Cut sorted rows into runs of at least five, and give each run's mean. No row can be read from these."""
    edges = np.linspace(0, len(ordered), max(len(ordered) // FEWEST_ROWS, 1) + 1).round().astype(int)
    firsts, sizes = ordered[edges[:-1]], np.diff(edges)
    # Measured from its first row, a run of equal values has exactly that mean.
    return firsts + (np.add.reduceat(ordered - firsts.repeat(sizes, axis=0), edges[:-1]).T / sizes).T


def with_common_mix(scaled: np.ndarray, batch: np.ndarray, covariates: np.ndarray) -> list[np.ndarray]:
    """Each batch's values as they would be had it scanned the whole cohort's mix of covariates.

    Each of its residuals is paired with a spread of the cohort's covariate effects, in its own units.
    """
    members = [batch == code for code in np.unique(batch)]
    if not covariates.shape[1]:
        return [scaled[rows] for rows in members]
    scaled = scaled.copy()
    for rows in members:
        scaled[rows] = np.add(*_winsorized(scaled[rows]))
    deviations, centred = less_group_means(scaled, batch), less_group_means(covariates, batch)
    solver = np.linalg.pinv(centred, 1e-9)
    residuals = deviations - centred @ (solver @ deviations)
    units = np.array(
        [np.maximum(residuals[rows].std(axis=0), 0.01 * scaled[rows].std(axis=0)) for rows in members]
    )
    effects = covariates @ (solver @ (deviations / units[np.unique(batch, return_inverse=True)[1]]))
    slices = np.array_split(np.sort(effects, axis=0).repeat(KNOTS, axis=0), KNOTS)
    typical = np.array([part.mean(axis=0) for part in slices])
    return [
        (scaled[rows] + unit * (typical[:, None] - effects[rows])).reshape(-1, scaled.shape[1])
        for rows, unit in zip(members, units, strict=True)
    ]


def fit_knots(
    samples: list[np.ndarray], sizes: np.ndarray, reference: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each batch's knots (batches, knots, features) and the common knots that they are moved to.

    A batch's location is taken as found. Its spread and its shape are drawn towards those of all
    batches, so a small batch gets little more than a shift and a large one a quantile map.
    """
    knots = np.array([smooth_quantiles(sample) for sample in samples])
    shares = sizes / sizes.sum()
    location, spread = knots.mean(axis=1, keepdims=True), knots.std(axis=1, keepdims=True)
    shape = (knots - location) / spread
    common_shape = np.tensordot(shares, shape, 1)
    n = sizes[:, None, None]
    shape = common_shape + n / (n + _ROWS_FOR_SHAPE) * (shape - common_shape)

    log_spread = np.log(spread) + np.log(n / (n - 1)) / 2
    common_log_spread = np.tensordot(shares, log_spread, 1)
    # The log of an SD has a variance of 1 / (2 (n - 1)): this is the spreads' variance over their noise.
    signal = (2 * (n - 1) * (log_spread - common_log_spread) ** 2).sum(axis=0) / (len(sizes) - 1)
    log_spread = common_log_spread + signal / (1 + signal) * (log_spread - common_log_spread)

    sources = location + np.exp(log_spread) * shape
    if reference is not None:
        return sources, sources[reference]
    return sources, np.tensordot(shares, location, 1) + np.exp(common_log_spread) * common_shape


def apply_knots(scaled: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Join the knots by straight lines. Beyond the last ones, values keep their distance from them."""
    result = target[0] + np.minimum(scaled - source[0], 0) + np.maximum(scaled - source[-1], 0)
    widths = np.maximum(np.diff(source, axis=0), np.finfo(float).tiny)
    for start, width, rise in zip(source, widths, np.diff(target, axis=0), strict=False):
        result += np.clip(scaled - start, 0, width) / width * rise
    return result
