"""Shift and stretch each batch's normal scores, by amounts that are estimated for all features together."""

from dataclasses import dataclass

import numpy as np
import scipy

from radharm_plugins.correctors.batch_design import (
    BatchEffects,
    batch_effects,
    effects_within_subjects,
    filled,
    group_means,
    stretch_within_subjects,
    travelling_rows,
)
from radharm_plugins.correctors.joint_shrinkage import fit_covariance, shrink_together

# Scores farther than this from a batch's centre are shifted but not stretched, so that outliers do not grow.
_STRETCHED = 3
_LARGEST_LOG_SPREAD = 1.5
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
    # The margin keeps a feature that hardly varies from getting a wild spread.
    distances += 0.05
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
