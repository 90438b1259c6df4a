"""Shift and stretch each batch's normal scores, by amounts that are estimated for all features together.

The error of a batch's mean has the features' covariance within batches, divided by its rows. So the error is
large along a few principal axes and small across them. The true effect is given a normal prior, whose
variances are weighed by how likely they make the data, and the result is the posterior mean.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from radharm_plugins.correctors.statistics.batch_design import (
    BatchEffects,
    batch_effects,
    effects_within_subjects,
    filled,
    group_means,
    stretch_within_subjects,
    travelling_rows,
)

_MOST_AXES = 50

# Scores farther than this from a batch's centre are shifted but not stretched, so that outliers do not grow.
_STRETCHED = 3
_LARGEST_LOG_SPREAD = 1.5
#: Added to distances, so that a feature that hardly varies gets no wild spread.
SPREAD_MARGIN = 0.05
_HUBER = 1.5
_GIVEN_BACK = 0.15
# A feature is stretched in full if size leaves at least this share of its variance unexplained.
_APART_FROM_SIZE = 0.6


@dataclass
class JointMaps:
    """Each batch's centre and spread in normal scores. All but `target` are batches by features."""

    #: NaN where the batch had no value.
    centres: np.ndarray
    #: The logarithm of the batch's spread over the spread that it is given.
    log_spreads: np.ndarray
    #: The centre that every batch is moved to.
    target: np.ndarray
    #: False where the batch keeps its values.
    moved: np.ndarray

    def add(self, centre: np.ndarray, log_spread: np.ndarray, moved: np.ndarray) -> None:
        """Append one more batch."""
        self.centres = np.vstack([self.centres, centre])
        self.log_spreads = np.vstack([self.log_spreads, log_spread])
        self.moved = np.vstack([self.moved, moved])

    def move(self, scores: np.ndarray, code: int | np.ndarray) -> np.ndarray:
        """The corrected scores of rows of the batch `code`, or each of its own batch."""
        distances = scores - self.centres[code]
        stretch = np.expm1(-self.log_spreads[code])
        return self.target + distances + stretch * np.clip(distances, -_STRETCHED, _STRETCHED)


def fit_joint_maps(
    scores: np.ndarray, batch: np.ndarray, covariates: np.ndarray, subject: np.ndarray, size_terms: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each batch's centres and log spreads. The last `size_terms` covariates may explain spread as well."""
    if travelling_rows(batch, subject).any():
        return _fit_within_subjects(filled(scores, batch), batch, covariates, subject)
    location = batch_effects(filled(scores, batch), batch, covariates)
    distances = relative_distances(location.residuals, scores, batch)
    spread = batch_effects(distances, batch, covariates[:, covariates.shape[1] - size_terms :])
    # Copies of a subject add less than new subjects would.
    repeats = (np.bincount(subject) ** 2).sum() / len(subject)
    log_spreads = log_of_spreads(_less_shrunk_means(spread, batch, repeats))
    if size_terms:
        of_size = covariates[:, -size_terms:] @ location.slopes[-size_terms:]
        log_spreads *= share_to_stretch(location.residuals.std(axis=0), of_size)
    centres = _less_shrunk_means(location, batch, repeats)
    of_mix = group_means(covariates - covariates.mean(axis=0), batch) @ location.slopes
    return centre_for_stretch(centres, log_spreads, of_mix), log_spreads


def share_to_stretch(residual_sd: np.ndarray, of_size: np.ndarray) -> np.ndarray:
    """Less than 1 for a feature that is mostly size, since a map stretches what size adds as well."""
    unexplained = residual_sd**2 / (residual_sd**2 + of_size.var(axis=0) + 1e-12)
    return np.minimum(unexplained / _APART_FROM_SIZE, 1)


def centre_for_stretch(centres: np.ndarray, log_spreads: np.ndarray, of_mix: np.ndarray) -> np.ndarray:
    """The centres with which a stretch keeps `of_mix`, what a batch's own patients add to its mean."""
    return centres - np.expm1(log_spreads) * of_mix


def relative_distances(residuals: np.ndarray, scores: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Each residual's size over the feature's usual one. A batch's mean of these is its relative spread."""
    sizes = np.bincount(batch)[batch, None]
    distances = np.abs(residuals)
    distances *= np.sqrt(sizes / np.maximum(sizes - 1, 1))
    missing = np.isnan(scores)
    if missing.any():
        distances = filled(np.where(missing, np.nan, distances), batch)
    distances += SPREAD_MARGIN
    distances /= distances.mean(axis=0)
    return distances


def log_of_spreads(spreads: np.ndarray) -> np.ndarray:
    """The logarithm of relative spreads, within limits."""
    return np.log(np.clip(spreads, np.exp(-_LARGEST_LOG_SPREAD), np.exp(_LARGEST_LOG_SPREAD)))


def _shrunk_means(fit: BatchEffects, batch: np.ndarray, repeats: float = 1) -> np.ndarray:
    average = np.bincount(batch) @ fit.means / len(batch)
    covariance = fit_covariance(fit.residuals, fit.degrees_of_freedom)
    return average + shrink_together(fit.means - average, fit.noise * repeats, covariance)


def _less_shrunk_means(fit: BatchEffects, batch: np.ndarray, repeats: float) -> np.ndarray:
    """Give back part of what shrinkage took, and the more the clearer the effect is.

    One prior for all features shrinks the largest effects too much, and they would still test as different.
    """
    average, shrunk = np.bincount(batch) @ fit.means / len(batch), _shrunk_means(fit, batch, repeats)
    kept = np.linalg.norm(shrunk - average) / max(float(np.linalg.norm(fit.means - average)), 1e-12)
    return shrunk + _GIVEN_BACK * kept * (fit.means - shrunk)


def _means_shrunk_by_feature(fit: BatchEffects, batch: np.ndarray) -> np.ndarray:
    average = np.bincount(batch) @ fit.means / len(batch)
    signal_share = 1 - 1 / np.maximum(_f_ratios(fit, batch), 1)
    return average + np.sqrt(signal_share) * (fit.means - average)


def _f_ratios(fit: BatchEffects, batch: np.ndarray) -> np.ndarray:
    """Each feature's squared batch effects, over what noise alone would give."""
    effects = fit.means - np.bincount(batch) @ fit.means / len(batch)
    variance = (fit.residuals**2).sum(axis=0) / max(fit.degrees_of_freedom, 1) + 1e-12
    return (effects**2 / fit.noise[:, None]).mean(axis=0) / variance


def _fit_within_subjects(
    scores: np.ndarray, batch: np.ndarray, covariates: np.ndarray, subject: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    fit = effects_within_subjects(scores, batch, covariates, subject)
    # Few subjects travel, so one failed scan would count for much. Huber's estimate limits that.
    limit, pulled_in, robust = _HUBER * fit.residuals.std(axis=0), scores, fit
    for _ in range(2):
        pulled_in = pulled_in - robust.residuals + np.clip(robust.residuals, -limit, limit)
        robust = effects_within_subjects(pulled_in, batch, covariates, subject)
    # Errors within subjects are far less correlated than the features, and some features have no effect.
    centres = (_shrunk_means(robust, batch) + _means_shrunk_by_feature(robust, batch)) / 2
    levels = group_means(scores - fit.means[batch], subject)
    # The shifts hold at the travelling subjects' level, which need not be the cohort's.
    travellers = levels[subject[travelling_rows(batch, subject)]].mean(axis=0)
    stretch = stretch_within_subjects(fit, levels - travellers, batch, subject)
    log_spreads = log_of_spreads(1 + stretch)
    return centres - np.expm1(log_spreads) * travellers, log_spreads


def p_values_within_subjects(
    scores: np.ndarray, batch: np.ndarray, covariates: np.ndarray, subject: np.ndarray
) -> np.ndarray:
    """Each feature's approximate p-value for a shift between batches, by an F-test within subjects."""
    fit = effects_within_subjects(filled(scores, batch), batch, covariates, subject)
    return scipy.special.fdtrc(batch.max(), max(fit.degrees_of_freedom, 1), _f_ratios(fit, batch))


@dataclass
class Covariance:
    """Of the features within batches: a few principal axes, and one variance for all other directions."""

    #: Each feature's SD. The rest is in these units.
    units: np.ndarray
    #: Axes by features, and the variance along each.
    axes: np.ndarray
    variances: np.ndarray
    other_variance: float

    def squared_distances(self, residuals: np.ndarray) -> np.ndarray:
        """Each row's squared Mahalanobis distance."""
        standard = residuals / self.units
        along = standard @ self.axes.T
        across = standard - along @ self.axes
        return along**2 @ (1 / self.variances) + (across**2).sum(axis=1) / self.other_variance

    def other_directions(self) -> int:
        """How many independent directions those off the axes count for. They are not really alike, so few."""
        axes, count = self.axes.shape
        return min(count - axes, max(axes, 10))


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
        # Halko et al.'s randomized SVD (2011). Importing scikit-learn's would double a command's time.
        sketch = standard @ np.random.RandomState(0).normal(size=(standard.shape[1], kept + 10))
        for _ in range(2):
            sketch = standard @ (standard.T @ sketch)
        standard = np.linalg.qr(sketch).Q.T @ standard
    # LAPACK is faster on a tall matrix.
    axes, lengths, _ = np.linalg.svd(standard.T, full_matrices=False)
    return lengths[:kept] ** 2, axes.T[:kept]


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
    directions = np.append(np.ones(axes), covariance.other_directions())
    errors = np.outer(noise, variances)

    # A prior has a part like the covariance, and a part that is the same in all directions.
    sizes = np.append(0, np.geomspace(1e-4, 1e4, 25))
    priors = (sizes[:, None, None] * variances + sizes[:, None]).reshape(-1, 1, len(variances))
    totals = priors + errors
    deviance = ((np.log(totals) + squares / totals) @ directions).sum(axis=1)
    best = deviance.argmin()
    kept = priors[best] / totals[best]
    return ((along * kept[:, :-1]) @ covariance.axes + across * kept[:, -1:]) * covariance.units
