"""ComBat's estimates (Johnson et al. 2007), with the conventions of Bioconductor's sva.

The data are read once, into each batch's counts, means and sums of squares. The priors need no more.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from radharm.toolkit import Sums

Prior = Literal["parametric", "nonparametric", "none"]

_CONVERGED = 1e-4
_MAX_ITERATIONS = 1000


@dataclass(frozen=True)
class Moments:
    """Least squares on batches and covariates. All but `beta` are batches by features."""

    counts: np.ndarray
    intercepts: np.ndarray
    residual_ss: np.ndarray
    #: Whether the feature has one value throughout the batch.
    constant: np.ndarray
    beta: np.ndarray
    #: For estimates within subjects, how many unrelated rows would be as precise.
    effective_counts: np.ndarray | None = None
    #: The SDs of the values as they are, with the covariates' effects; None for a new batch.
    raw_sds: np.ndarray | None = None

    @property
    def weights(self) -> np.ndarray:
        """How many rows each estimate is worth."""
        return self.counts if self.effective_counts is None else self.effective_counts


def batch_moments(values: np.ndarray, batch: np.ndarray, covariates: np.ndarray) -> Moments:
    """Regress each feature on the batches and covariates, over the rows that have it."""
    return moments_of(Sums.of(values, batch, covariates))


def moments_of(sums: Sums) -> Moments:
    """The same from the rows' sums."""
    beta, residuals = sums.regression()
    return Moments(sums.counts, residuals.means, residuals.squares, sums.constant, beta, raw_sds=sums.sds)


@dataclass(frozen=True)
class BatchEffects:
    """ComBat's estimates. `gamma_star` and `delta_star` (a variance) are standardized, batches by features.

    They are 0 and 1 where nothing is to be corrected, and NaN where a batch has no values.
    """

    alpha: np.ndarray
    pooled_sd: np.ndarray
    gamma_star: np.ndarray
    delta_star: np.ndarray

    def scale_and_shift(self) -> tuple[np.ndarray, np.ndarray]:
        """The correction of a value without its covariates' effect, as `value * scale + shift`."""
        batch_sd = np.sqrt(self.delta_star)
        return 1 / batch_sd, self.alpha - (self.alpha + self.gamma_star * self.pooled_sd) / batch_sd

    def extended(self, other: "BatchEffects") -> "BatchEffects":
        """These batches, followed by those of `other`."""
        gamma_star = np.vstack([self.gamma_star, other.gamma_star])
        return BatchEffects(
            self.alpha, self.pooled_sd, gamma_star, np.vstack([self.delta_star, other.delta_star])
        )


def estimate_batch_effects(
    moments: Moments, usable: np.ndarray, prior: Prior, mean_only: bool, reference: int | None
) -> BatchEffects:
    """Standardize the `usable` features, and shrink each batch's estimates towards the prior."""
    counts = moments.counts[:, usable]
    intercepts = moments.intercepts[:, usable]
    residual_ss = moments.residual_ss[:, usable]
    pooled = slice(None) if reference is None else [reference]
    total = counts[pooled].sum(axis=0)
    alpha = (counts * intercepts)[pooled].sum(axis=0) / total
    pooled_sd = np.sqrt(residual_ss[pooled].sum(axis=0) / total)

    shape = moments.counts.shape
    effects = BatchEffects(np.zeros(shape[1]), np.ones(shape[1]), np.zeros(shape), np.ones(shape))
    effects.alpha[usable], effects.pooled_sd[usable] = alpha, pooled_sd
    for batch in range(len(counts)):
        if batch != reference:
            _estimate_batch(effects, moments, batch, usable, prior, mean_only)
    return effects


def estimate_new_batch(
    moments: Moments, fitted: BatchEffects, usable: np.ndarray, prior: Prior, mean_only: bool
) -> BatchEffects:
    """Estimate one more batch against the `alpha` and `pooled_sd` of a finished fit."""
    shape = moments.counts.shape
    effects = BatchEffects(fitted.alpha, fitted.pooled_sd, np.zeros(shape), np.ones(shape))
    _estimate_batch(effects, moments, 0, usable, prior, mean_only)
    return effects


def _estimate_batch(
    effects: BatchEffects, moments: Moments, batch: int, usable: np.ndarray, prior: Prior, mean_only: bool
) -> None:
    """Fill in one batch's `gamma_star` and `delta_star`."""
    gamma_star, delta_star = effects.gamma_star[batch], effects.delta_star[batch]
    gamma_star[usable] = delta_star[usable] = np.nan
    has_values = usable & (moments.counts[batch] > 0)
    gamma_hat = (moments.intercepts[batch] - effects.alpha) / effects.pooled_sd
    # A fit leaves alone the features that are constant in a batch, but an adopted batch may have one.
    # Its spread is unknown, so it stays out of the priors and is only shifted.
    constant = has_values & moments.constant[batch]
    gamma_star[constant], delta_star[constant] = gamma_hat[constant], 1

    varies = has_values & ~constant
    counts, weights = moments.counts[batch, varies], moments.weights[batch, varies]
    standardized_ss = moments.residual_ss[batch, varies] / effects.pooled_sd[varies] ** 2
    if moments.effective_counts is not None:
        standardized_ss *= (weights - 1) / (counts - 1)
    elif mean_only and prior == "parametric":
        weights = np.ones_like(counts)  # sva shrinks a mean alone as if the batch had one row.
    gamma_star[varies], delta_star[varies] = _posterior(
        gamma_hat[varies], standardized_ss, weights, prior, mean_only
    )


def _posterior(
    gamma_hat: np.ndarray, residual_ss: np.ndarray, counts: np.ndarray, prior: Prior, mean_only: bool
) -> tuple[np.ndarray, np.ndarray]:
    """One batch's `gamma_star` and `delta_star` for each standardized feature."""
    delta_hat = np.ones_like(gamma_hat) if mean_only else residual_ss / (counts - 1)
    if prior == "none" or len(gamma_hat) < 2:
        return gamma_hat, delta_hat
    if prior == "nonparametric":
        return _nonparametric(gamma_hat, delta_hat, residual_ss, counts)
    gamma_bar, tau2 = gamma_hat.mean(), gamma_hat.var(ddof=1)
    if mean_only:
        return (tau2 * counts * gamma_hat + gamma_bar) / (tau2 * counts + 1), delta_hat

    # The inverse gamma prior's two parameters, each multiplied by `s2`, because `s2` may be zero.
    m, s2 = delta_hat.mean(), delta_hat.var(ddof=1)
    shape, rate = 2 * s2 + m**2, m * s2 + m**3
    gamma_star, delta_star = gamma_hat, delta_hat
    for _ in range(_MAX_ITERATIONS):
        new_gamma = (tau2 * counts * gamma_hat + delta_star * gamma_bar) / (tau2 * counts + delta_star)
        ss_about_gamma = residual_ss + counts * (gamma_hat - new_gamma) ** 2
        new_delta = (s2 * ss_about_gamma / 2 + rate) / (s2 * (counts / 2 - 1) + shape)
        with np.errstate(divide="ignore", invalid="ignore"):
            # sva divides by gamma with its sign. That decides when it stops, and so its results.
            moved = np.abs(new_gamma - gamma_star) / gamma_star > _CONVERGED
        moved |= np.abs(new_delta - delta_star) / delta_star > _CONVERGED
        gamma_star, delta_star = new_gamma, new_delta
        if not moved.any():
            break
    return gamma_star, delta_star


def _nonparametric(
    gamma_hat: np.ndarray, delta_hat: np.ndarray, residual_ss: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Average the other features' estimates, weighted by the likelihood each gives this feature's data."""
    estimates = np.column_stack([gamma_hat, delta_hat])
    result, precision, log_variance = np.empty_like(estimates), 1 / delta_hat, np.log(delta_hat)
    for start in range(0, len(gamma_hat), 32):
        block = slice(start, start + 32)
        weights = np.subtract.outer(gamma_hat[block], gamma_hat)
        weights *= weights
        weights += (residual_ss / counts)[block, None]
        weights *= precision
        weights += log_variance
        np.fill_diagonal(weights[:, block], np.inf)
        weights -= weights.min(axis=1, keepdims=True)
        weights *= -counts[block, None] / 2
        np.exp(np.maximum(weights, -500, out=weights), out=weights)  # Subnormal results would be slow.
        result[block] = weights @ estimates / weights.sum(axis=1, keepdims=True)
    return result[:, 0], result[:, 1]
