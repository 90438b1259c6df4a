"""Shrink a batch's effects on all features at once, using how the features move together.

The error of a batch's mean has the features' covariance within batches, divided by its rows. So the error is
large along a few principal axes and small across them. The true effect is given a normal prior, whose
variances are weighed by how likely they make the data, and the result is the posterior mean.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy

_MOST_AXES = 50


@dataclass
class Covariance:
    """Of the features within batches: a few principal axes, and one variance for all other directions."""

    #: Each feature's SD. The rest is in these units.
    units: np.ndarray
    #: Axes by features, and the variance along each.
    axes: np.ndarray
    variances: np.ndarray
    other_variance: float


def fit_covariance(residuals: np.ndarray, degrees_of_freedom: float) -> Covariance:
    """Estimate the covariance from complete residuals, rows by features."""
    count = residuals.shape[1]
    freedom = max(degrees_of_freedom, 1)
    variance = np.einsum("ij,ij->j", residuals, residuals) / freedom
    units = np.sqrt(variance + 0.02 * np.median(variance) + 1e-10)
    standard = residuals / (units * np.sqrt(freedom))
    kept = int(min(freedom // 4, count // 2, _MOST_AXES))
    variances, axes = _principal_axes(standard, kept)
    real = variances > 1e-8
    variances, axes = variances[real], axes[real]
    other = ((variance / units**2).sum() - variances.sum()) / (count - len(axes))
    # New rows lie farther from the axes than the rows that chose them.
    other *= 1 + 2 * len(axes) / freedom
    return Covariance(units, np.ascontiguousarray(axes), variances, max(float(other), 1e-6))


def _principal_axes(standard: np.ndarray, kept: int) -> tuple[np.ndarray, np.ndarray]:
    if kept and min(standard.shape) > 3 * _MOST_AXES:
        from sklearn.utils.extmath import randomized_svd  # Applying a model never needs it.

        _, lengths, axes = randomized_svd(standard, kept, n_iter=2, transpose=False, random_state=0)
    else:
        _, lengths, axes = np.linalg.svd(standard, full_matrices=False)
    return lengths[:kept] ** 2, axes[:kept]


def _other_directions(covariance: Covariance) -> int:
    """How many independent directions those off the axes count for. They are not really alike, so few."""
    axes, count = covariance.axes.shape
    return min(count - axes, max(axes, 10))


def shrink_together(effects: np.ndarray, noise: np.ndarray, covariance: Covariance) -> np.ndarray:
    """The posterior mean of each batch's effects.

    Args:
        effects: Batches by features.
        noise: For each batch, its error's covariance as a multiple of `covariance`: about 1 over its rows.
        covariance: Of the features within batches.
    """
    axes, count = covariance.axes.shape
    along = (effects / covariance.units) @ covariance.axes.T
    across = effects / covariance.units - along @ covariance.axes
    squares = np.column_stack([along**2, (across**2).sum(axis=1) / (count - axes)])
    variances = np.append(covariance.variances, covariance.other_variance)
    directions = np.append(np.ones(axes), _other_directions(covariance))
    errors = np.outer(noise, variances)

    # A prior has a part like the covariance, and a part that is the same in all directions.
    sizes = np.append(0, np.geomspace(1e-4, 1e4, 25))
    priors = (sizes[:, None, None] * variances + sizes[:, None]).reshape(-1, 1, len(variances))
    totals = priors + errors
    deviance = ((np.log(totals) + squares / totals) @ directions).sum(axis=1)
    best = deviance.argmin()
    kept = priors[best] / totals[best]
    return ((along * kept[:, :-1]) @ covariance.axes + across * kept[:, -1:]) * covariance.units


def shrink_new(
    effect: np.ndarray, noise: float, covariance: Covariance, known: np.ndarray, biology: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean of one new batch's effects, and each feature's posterior variance.

    Args:
        effect: For each feature.
        noise: The error's covariance as a multiple of `covariance`.
        covariance: Of the features within batches.
        known: The effects of the batches of the fit. The new one may be a mixture of them.
        biology: Rows by features: likely differences that are no batch effect, and so add to the error.
    """
    effect, known, biology = effect / covariance.units, known / covariance.units, biology / covariance.units
    priors = _priors_of_new_batch(np.mean(effect**2), np.mean(known**2))
    # All covariances are a multiple of the identity outside the space of these few directions.
    basis = np.linalg.qr(np.vstack([covariance.axes, known, biology]).T)[0]
    count, size = basis.shape
    along = effect @ basis
    across = effect - basis @ along
    axes, known, biology = covariance.axes @ basis, known @ basis, biology @ basis
    other = covariance.other_variance
    within = (axes.T * (covariance.variances - other)) @ axes + other * np.eye(size)
    between = known.T @ known / max(len(known) - 1, 1)
    # Few batches tell how large effects are along each axis better than they tell which go together.
    between = (between + np.diag(np.diag(between))) / 2
    parts = np.array([within, np.eye(size), between])
    error = noise * within + biology.T @ biology

    deviance, means = np.empty(len(priors)), np.empty((len(priors), size))
    for number, sizes in enumerate(priors):
        prior = np.tensordot(sizes, parts, 1)
        solved = np.linalg.solve(prior + error, along)
        deviance[number] = np.linalg.slogdet(prior + error)[1] + along @ solved
        means[number] = prior @ solved
    prior_across = priors @ [other, 1, 0]
    total = prior_across + noise * other
    square = across @ across / max(count - size, 1)
    deviance += min(count - size, _other_directions(covariance)) * (np.log(total) + square / total)

    weights = scipy.special.softmax(-deviance / 2)
    kept = weights @ (prior_across / total)
    prior = np.tensordot(weights @ priors, parts, 1)
    posterior = prior @ np.linalg.solve(prior + error, error)
    variance = ((basis @ posterior) * basis).sum(axis=1) + kept * noise * other * (1 - (basis**2).sum(axis=1))
    mean = basis @ (weights @ means) + kept * across
    return mean * covariance.units, np.maximum(variance, 0) * covariance.units**2


def _priors_of_new_batch(observed: float, known: float) -> np.ndarray:
    """Rows of three multiples: of the covariance within batches, the identity, and that between batches.

    The first row is a batch without any effect. Any other may differ along the main axes in proportion to
    the known batches: the many small directions would otherwise rule that out. The arguments are the mean
    squares of the new batch's effects and of the known ones.
    """
    largest = max(1, 3 * observed)
    like_within = np.geomspace(np.clip(0.2 * known, 0.003, 0.1), largest, 5)
    return np.array([(0, 0, 0), *product(like_within, np.geomspace(0.001, largest, 8), (0.5, 1, 2))])
