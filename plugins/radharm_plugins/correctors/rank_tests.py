"""What ranks say about features: which differ between batches, and which move together."""

import numpy as np
from scipy.special import chdtrc

from radharm.toolkit import column_blocks, false_discovery_rates, predict, regress

# Features whose ranks within batches correlate this much are corrected together.
_RELATED = 0.7
# Above this p-value the batches already agree, and a map could only add noise.
_ALIKE = 0.9


def centred_ranks(values: np.ndarray) -> np.ndarray:
    """Each value's rank in its feature, from -0.5 to 0.5. Ties share their mean rank, and NaN stays NaN."""
    ranks = np.empty(values.shape, order="F")
    steps = np.arange(len(values))
    for block in column_blocks(values):
        part = np.ascontiguousarray(values[:, block].T)
        order = np.argsort(part)
        ordered = np.take_along_axis(part, order, axis=1)
        starts = np.diff(ordered, prepend=np.nan) != 0
        first = np.maximum.accumulate(starts * steps, axis=1)
        after = (
            len(steps) - np.maximum.accumulate(np.roll(starts, -1, axis=1)[:, ::-1] * steps, axis=1)[:, ::-1]
        )
        present = ~np.isnan(ordered)
        shares = (first + after) / 2 / np.maximum(present.sum(axis=1, keepdims=True), 1)
        np.put_along_axis(ranks[:, block].T, order, np.where(present, shares - 0.5, np.nan), axis=1)
    return ranks


def ranks_within(values: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """`centred_ranks` within each batch, with 0 for missing values."""
    ranks = np.empty(values.shape, order="F")
    for code in np.unique(batch):
        ranks.T[:, batch == code] = np.nan_to_num(centred_ranks(values.T[:, batch == code].T), copy=False).T
    return ranks


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of each centred column of `first` with each of `second`."""
    lengths = np.outer(np.linalg.norm(first, axis=0), np.linalg.norm(second, axis=0))
    return first.T @ second / np.maximum(lengths, 1e-12)


def batch_p_values(values: np.ndarray, batch: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Each feature's p-value for batches that differ in location or spread, given the covariates."""
    indicators = _residuals(np.eye(batch.max() + 1)[batch, 1:], covariates)
    ranks = centred_ranks(values)
    location, spread = (
        regress(_residuals(scores, covariates), indicators).p_value for scores in (ranks, np.abs(ranks))
    )
    with np.errstate(divide="ignore"):
        # Fisher's combination of the two. Most scanner effects are shifts, so location may also speak alone.
        return np.minimum(location, chdtrc(4, -2 * np.log(location * spread)))


def worth_correcting(p_values: np.ndarray, ranks: np.ndarray, fdr: float) -> np.ndarray:
    """The features that differ between batches, and their close relatives.

    Were one of two related features moved without the other, their relation would give the batch away.
    """
    rates = false_discovery_rates(p_values)
    # The lowest rate is Simes' test of any effect at all. At `fdr` it would pass that share of clean cohorts.
    chosen = (rates <= fdr) & (rates.min(initial=1) <= fdr**2)
    doubtful = ~chosen & (p_values < _ALIKE)
    closest = np.abs(correlations(ranks[:, doubtful], ranks))[:, chosen].max(axis=1, initial=0)
    chosen[doubtful] = closest >= _RELATED
    return chosen


def _residuals(values: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    return values - predict(covariates, regress(values, covariates).slopes) if covariates.shape[1] else values
