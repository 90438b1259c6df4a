"""What ranks say about features: which differ between batches, and which move together."""

import numpy as np
import scipy

from radharm.toolkit import column_blocks, false_discovery_rates, predict, regress

# Features whose ranks within batches correlate this much are corrected together.
_RELATED = 0.7
# Above this p-value the batches already agree, and a map could only add noise.
_ALIKE = 0.9


def centred_ranks(values: np.ndarray) -> np.ndarray:
    """Each value's rank in its feature, from -0.5 to 0.5. Ties share their mean rank, and NaN stays NaN."""
    ranks = np.empty(values.shape, order="F")
    for block in column_blocks(values):
        missing = np.isnan(values[:, block])
        # Missing values are ranked last, so that they leave the others' ranks as they are.
        own = _mean_ranks(np.ascontiguousarray(np.where(missing, np.inf, values[:, block]).T)).T
        own[missing] = np.nan
        ranks[:, block] = (own - 0.5) / np.maximum((~missing).sum(axis=0), 1) - 0.5
    return ranks


def _mean_ranks(rows: np.ndarray) -> np.ndarray:
    """Rank within each row as `scipy.stats.rankdata` does, without its slower stable sort and its import."""
    count = rows.shape[1]
    order = rows.argsort(axis=1) + count * np.arange(len(rows))[:, None]
    ordered = rows.take(order)
    is_new = np.ones(rows.shape, dtype=bool)
    is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    ranks = np.empty(rows.size)
    if is_new.all():
        ranks[order] = np.arange(1, count + 1)
    else:
        starts = np.flatnonzero(is_new)
        lengths = np.diff(starts, append=rows.size)
        ranks[order.ravel()] = np.repeat(starts % count + (lengths + 1) / 2, lengths)
    return ranks.reshape(rows.shape)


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


def compare_batches(
    values: np.ndarray, batch: np.ndarray, covariates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's p-value for batches that differ in location or spread, given the covariates, and the
    share of its ranks' variance that lies between batches.
    """
    indicators = _residuals(np.eye(batch.max() + 1)[batch, 1:], covariates)
    ranks = centred_ranks(values)
    location = regress(_residuals(ranks, covariates), indicators)
    spread = regress(_residuals(np.abs(ranks), covariates), indicators).p_value
    with np.errstate(divide="ignore"):
        # Fisher's combination of the two. Most scanner effects are shifts, so location may also speak alone.
        return np.minimum(
            location.p_value, scipy.special.chdtrc(4, -2 * np.log(location.p_value * spread))
        ), location.r2


def any_batch_effect(p_values: np.ndarray, fdr: float) -> bool:
    """Simes' test at `fdr` squared. At `fdr`, that share of cohorts without an effect would be corrected."""
    return bool(false_discovery_rates(p_values).min(initial=1) <= fdr**2)


def worth_correcting(p_values: np.ndarray, values: np.ndarray, batch: np.ndarray, fdr: float) -> np.ndarray:
    """The features that differ between batches, and their close relatives.

    If only one of two related features were moved, their relation would reveal the batch.
    """
    chosen = (false_discovery_rates(p_values) <= fdr) & any_batch_effect(p_values, fdr)
    doubtful = ~chosen & (p_values < _ALIKE)
    if not chosen.any() or not doubtful.any():
        return chosen
    ranks = ranks_within(values, batch)
    closest = np.abs(correlations(ranks[:, doubtful], ranks))[:, chosen].max(axis=1, initial=0)
    chosen[doubtful] = closest >= _RELATED
    return chosen


def _residuals(values: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    if not covariates.shape[1]:
        return values
    return values - predict(covariates, regress(values, covariates).slopes)
