"""ComBat's estimates (Johnson et al. 2007), with the conventions of Bioconductor's sva.

The data are read once, into each batch's counts, means and sums of squares. The priors need no more.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from radharm.toolkit import column_blocks, missing_patterns

Prior = Literal["parametric", "nonparametric", "none"]

_CONVERGED = 1e-4
_MAX_ITERATIONS = 1000


@dataclass(frozen=True)
class Moments:
    """Least squares on batches and covariates. All but `slopes` are batches by features."""

    counts: np.ndarray
    levels: np.ndarray
    squares: np.ndarray
    flat: np.ndarray
    slopes: np.ndarray


def batch_moments(values: np.ndarray, batch: np.ndarray, covariates: np.ndarray) -> Moments:
    """Each batch's level and residual sum of squares. `flat` says where a batch has one value throughout."""
    shape = (batch.max() + 1, values.shape[1])
    moments = Moments(
        np.zeros(shape),
        np.zeros(shape),
        np.zeros(shape),
        np.zeros(shape, bool),
        np.zeros((covariates.shape[1], shape[1])),
    )
    order = np.argsort(batch, kind="stable")
    for present, features in missing_patterns(values):
        rows = order[present[order]]
        if not len(rows):
            continue
        batches, starts, counts = np.unique(batch[rows], return_index=True, return_counts=True)
        x_means = np.add.reduceat(covariates[rows], starts) / counts[:, None]
        x = covariates[rows] - np.repeat(x_means, counts, axis=0)
        basis, singular, axes = np.linalg.svd(x, full_matrices=False)
        rank = int((singular > 1e-9).sum())
        solver = (basis[:, :rank] / singular[:rank]) @ axes[:rank]
        for block in column_blocks(values):
            if not len(chosen := features[block]):
                break
            cells = np.ix_(batches, chosen)
            y = values.T[chosen].take(rows, axis=1)
            moments.flat[cells] = (np.minimum.reduceat(y, starts, 1) == np.maximum.reduceat(y, starts, 1)).T
            means = np.add.reduceat(y, starts, axis=1) / counts
            y -= np.repeat(means, counts, axis=1)
            slopes = y @ solver
            if rank:
                y -= slopes @ x.T
            moments.counts[cells] = counts[:, None]
            moments.levels[cells] = (means - slopes @ x_means.T).T
            moments.squares[cells] = np.add.reduceat(np.square(y, out=y), starts, axis=1).T
            moments.slopes[:, chosen] = slopes.T
    return moments


def batch_maps(
    moments: Moments, usable: np.ndarray, prior: Prior, mean_only: bool, reference: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The scale and shift, batches by features, that take a value less its covariates to the common level.

    They are 1 and 0 for features that are not `usable`, and NaN where a batch has no values to go by.
    """
    counts, levels, squares = (part[:, usable] for part in (moments.counts, moments.levels, moments.squares))
    pooled = slice(None) if reference is None else [reference]
    total = counts[pooled].sum(axis=0)
    mean = (counts * levels)[pooled].sum(axis=0) / total
    deviation = np.sqrt(squares[pooled].sum(axis=0) / total)

    scale, shift = np.ones(moments.counts.shape), np.zeros(moments.counts.shape)
    for batch in range(len(counts)):
        if batch == reference:
            continue
        seen = counts[batch] > 0
        location, variance = np.full((2, len(seen)), np.nan)
        location[seen], variance[seen] = _shrunk(
            ((levels[batch] - mean) / deviation)[seen],
            (squares[batch] / deviation**2)[seen],
            counts[batch, seen],
            prior,
            mean_only,
        )
        scale[batch, usable] = 1 / np.sqrt(variance)
        shift[batch, usable] = mean - (mean + location * deviation) / np.sqrt(variance)
    return scale, shift


def _shrunk(
    location: np.ndarray, squares: np.ndarray, counts: np.ndarray, prior: Prior, mean_only: bool
) -> tuple[np.ndarray, np.ndarray]:
    """One batch's location and variance for each standardized feature."""
    variance = np.ones_like(location) if mean_only else squares / (counts - 1)
    if prior == "none" or len(location) < 2:
        return location, variance
    if prior == "nonparametric":
        return _nonparametric(location, variance, squares, counts)
    centre, spread = location.mean(), location.var(ddof=1)
    if mean_only:
        return (spread * location + centre) / (spread + 1), variance

    # The inverse gamma prior's two parameters, times the variance of the variances, which may be zero.
    m, s2 = variance.mean(), variance.var(ddof=1)
    shape, rate = 2 * s2 + m**2, m * s2 + m**3
    old_location, old_variance = location, variance
    for _ in range(_MAX_ITERATIONS):
        new_location = (spread * counts * location + old_variance * centre) / (spread * counts + old_variance)
        residual = squares + counts * (location - new_location) ** 2
        new_variance = (s2 * residual / 2 + rate) / (s2 * (counts / 2 - 1) + shape)
        with np.errstate(divide="ignore", invalid="ignore"):
            # sva divides by the signed location, and its results depend on where that makes it stop.
            moved = np.abs(new_location - old_location) / old_location > _CONVERGED
        moved |= np.abs(new_variance - old_variance) / old_variance > _CONVERGED
        old_location, old_variance = new_location, new_variance
        if not moved.any():
            break
    return old_location, old_variance


def _nonparametric(
    location: np.ndarray, variance: np.ndarray, squares: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Average the other features' estimates, weighted by the likelihood each gives this feature's data."""
    estimates = np.column_stack([location, variance])
    result, precision, log_variance = np.empty_like(estimates), 1 / variance, np.log(variance)
    for start in range(0, len(location), 32):
        block = slice(start, start + 32)
        weights = np.subtract.outer(location[block], location)
        weights *= weights
        weights += (squares / counts)[block, None]
        weights *= precision
        weights += log_variance
        np.fill_diagonal(weights[:, block], np.inf)
        weights -= weights.min(axis=1, keepdims=True)
        weights *= -counts[block, None] / 2
        np.exp(np.maximum(weights, -500, out=weights), out=weights)  # Subnormal results would be slow.
        result[block] = weights @ estimates / weights.sum(axis=1, keepdims=True)
    return result[:, 0], result[:, 1]
