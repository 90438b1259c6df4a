"""Adopting a batch: what `adaptive` keeps of its training rows, and how it borrows from the known batches.

The new batch lies either around the known batches' average, or around one of them, as a scanner of the same
make would. How far it lies from there has a normal prior, which is tried in many sizes. Each starting point
and size gives a posterior mean, and these are averaged by how likely they make the data.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy

from radharm.toolkit import is_constant
from radharm_plugins.correctors.adaptive.case_mix import share_beyond_doubt
from radharm_plugins.correctors.adaptive.joint_maps import (
    SPREAD_MARGIN,
    Covariance,
    fit_covariance,
    log_of_spreads,
    relative_distances,
)
from radharm_plugins.correctors.adaptive.normal_scores import NormalScores
from radharm_plugins.correctors.adaptive.separate_maps import SeparateMaps, fit_separate_maps
from radharm_plugins.correctors.statistics.batch_design import (
    batch_effects,
    filled,
    group_means,
    without_outliers,
)

# The log-likelihoods count for this much. Real features are not normal, and their covariance is only
# estimated, so the full likelihood would be far too sure of one prior.
_TRUST = 0.4
# The share of new batches that are expected to need next to no correction. Moving such a batch does harm,
# which is worse than leaving some of another's shift, so that case is given `_CAUTION` times its weight.
_AVERAGE_BATCHES = 0.25
_CAUTION = 12

# A feature that is this many SDs off lies where the training rows say little about normal scores.
_FAR = 2.5
_ROWS_FOR_SEPARATE_MAPS = 15
# How far a site's mix of patients is taken to differ in a covariate that is not given, in its SDs.
_MIX = 0.5


@dataclass
class Population:
    """The harmonized training rows in normal scores, and how the batches differed before."""

    #: Each batch's number of rows.
    sizes: np.ndarray
    #: Each feature's mean, and its mean distance from what batch and covariates predict.
    mean: np.ndarray
    distance: np.ndarray
    #: The covariates' means and SDs, and their slopes (covariates by features).
    covariate_means: np.ndarray
    covariate_sds: np.ndarray
    slopes: np.ndarray
    #: The raw batches' mean scores and relative spreads (batches by features), and their rows' covariances.
    centres: np.ndarray
    spreads: np.ndarray
    centre_covariance: Covariance
    spread_covariance: Covariance


@dataclass
class NewBatch:
    """For each feature: a new batch's centre and spread, and the SD of the centre's error within a batch."""

    centre: np.ndarray
    log_spread: np.ndarray
    error: np.ndarray


def describe_population(
    raw: np.ndarray, harmonized: np.ndarray, batch: np.ndarray, covariates: np.ndarray, gap: bool
) -> Population:
    """Summarize the training rows' normal scores, before and after the correction.

    With a `gap` in size between batches, the difference that was kept across it counts as size's.
    """
    blocks = np.zeros_like(batch) if gap else batch
    after = batch_effects(filled(harmonized, batch), blocks, covariates)
    mean = np.bincount(blocks) @ after.means / len(batch)
    distances = relative_distances(after.residuals, harmonized, batch)
    before = batch_effects(filled(raw, batch), batch, covariates)
    distance = np.abs(after.residuals).mean(axis=0)
    distances_before = batch_effects(np.abs(before.residuals), batch, covariates[:, :0]).means
    return Population(
        sizes=np.bincount(batch),
        mean=mean,
        distance=distance,
        covariate_means=covariates.mean(axis=0),
        covariate_sds=covariates.std(axis=0),
        slopes=after.slopes,
        centres=mean + group_means(filled(raw - harmonized, batch), batch) if gap else before.means,
        spreads=1 + (distances_before - distance) / (distance + SPREAD_MARGIN),
        centre_covariance=fit_covariance(after.residuals, after.degrees_of_freedom),
        spread_covariance=fit_covariance(distances - 1, after.degrees_of_freedom),
    )


def covariate_effects(population: Population, covariates: np.ndarray) -> np.ndarray:
    """Rows by features: what the covariates add to the scores. One that is NaN adds nothing."""
    return np.nan_to_num(covariates - population.covariate_means) @ population.slopes


def estimate_from_rows(
    population: Population, scores: np.ndarray, covariates: np.ndarray, subjects: int
) -> NewBatch:
    """Estimate a new batch by taking its subjects for a sample of the same population."""
    scores = without_outliers(scores - covariate_effects(population, covariates), np.zeros(len(scores), int))
    mean = _mean(scores)
    noise = 1 / subjects + 1 / population.sizes.sum()
    unknown = np.isnan(covariates).mean(axis=0)
    mix = (_MIX * unknown * population.covariate_sds)[:, None] * population.slopes

    distance = _mean(np.abs(scores - mean)) * np.sqrt(len(scores) / (len(scores) - 1))
    spread = 1 + (distance - population.distance) / (population.distance + SPREAD_MARGIN)
    spread = _posterior(
        spread, noise, population.spread_covariance, population.spreads, population.sizes, mix[:0]
    )[0]
    robust_mean = _weighted_mean(scores, population.centre_covariance)
    centre, error = _posterior(
        robust_mean, noise, population.centre_covariance, population.centres, population.sizes, mix
    )
    return NewBatch(np.where(np.isnan(mean), np.nan, centre), log_of_spreads(spread), error)


def doubt_extrapolation(
    population: Population, new: NewBatch, covariates: np.ndarray, beyond: float, knows_size: bool
) -> NewBatch:
    """Keep of an estimate what size cannot explain, for a batch whose sizes lie `beyond` the fit's.

    Without `knows_size`, the fit had ROIs of one size, and so any difference may be due to size.
    """
    step, units = new.centre - population.mean, population.centre_covariance.units
    share = np.full(len(step), 1 - beyond)
    if knows_size:
        distances = np.nan_to_num(_mean(covariates) - population.covariate_means)
        leverage = ((distances / (population.covariate_sds + 1e-9)) ** 2).sum() / population.sizes.sum()
        rise = covariate_effects(population, covariates).mean(axis=0)
        share = share_beyond_doubt(step, beyond**2 * leverage * units**2, beyond * rise)
    error = np.hypot(new.error, np.nan_to_num((1 - share) * step) / units)
    return NewBatch(population.mean + share * step, (1 - beyond) * new.log_spread, error)


def estimate_from_travellers(population: Population, differences: np.ndarray) -> NewBatch:
    """Estimate a new batch from its subjects' scores less their own corrected scores in known batches."""
    mean, covariance = _mean(differences), population.centre_covariance
    variance = _mean((differences - mean) ** 2) * len(differences) / (len(differences) - 1)
    noise = float(np.nan_to_num(variance / covariance.units**2).mean()) / len(differences) + 1e-6
    centre, error = _posterior(
        population.mean + mean, noise, covariance, population.centres, population.sizes, population.slopes[:0]
    )
    return NewBatch(np.where(np.isnan(mean), np.nan, centre), np.zeros(len(mean)), error)


def maps_of_far_features(
    population: Population, normal: NormalScores, values: np.ndarray, covariates: np.ndarray, far: np.ndarray
) -> SeparateMaps:
    """Quantile maps from a new batch, as batch 1, to the harmonized rows at its mix of covariates."""
    levels = scipy.special.ndtri((np.arange(200) + 0.5) / 200)
    effects = covariate_effects(population, covariates)
    spread = np.hypot(population.distance * np.sqrt(np.pi / 2), effects.std(axis=0))
    scores = population.mean + effects.mean(axis=0) + np.outer(levels, spread)
    middle = np.zeros(scores.shape)
    for tied in normal.tied:
        middle[:, tied.feature] = tied.target[len(tied.target) // 2]
    typical = normal.back(scores, middle)
    both, batch = np.vstack([typical, values]), np.repeat([0, 1], [len(typical), len(values)])
    chosen = far & ~is_constant(typical) & ~is_constant(values)
    return fit_separate_maps(both, batch, np.empty((len(both), 0)), chosen, reference=0)


def far_features(population: Population, normal: NormalScores, new: NewBatch, rows: int) -> np.ndarray:
    """The features that need their own map. Tied ones, whose scores are bounded, do from few rows too."""
    far = np.abs(new.centre - population.mean) > _FAR * population.centre_covariance.units
    if rows >= _ROWS_FOR_SEPARATE_MAPS:
        return far
    return far & np.isin(np.arange(len(far)), [tied.feature for tied in normal.tied])


def _posterior(
    observed: np.ndarray,
    noise: float,
    covariance: Covariance,
    known: np.ndarray,
    sizes: np.ndarray,
    biology: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean around the known batches' average, and its error in SDs within a batch."""
    average = sizes @ known / sizes.sum()
    effect, variance = shrink_new(
        np.nan_to_num(observed - average), noise, covariance, known - average, biology
    )
    return average + effect, np.sqrt(variance) / covariance.units


def _mean(values: np.ndarray) -> np.ndarray:
    return group_means(values, np.zeros(len(values), dtype=int))[0]


def _weighted_mean(scores: np.ndarray, covariance: Covariance) -> np.ndarray:
    """A mean in which unusual rows count less. It varies less from sample to sample than the plain mean.

    It is slightly biased for skewed features, so the weights become more equal as the rows grow in number.
    """
    distances = covariance.squared_distances(np.nan_to_num(scores - _mean(scores)))
    unusual = distances / (np.median(distances) + 1e-12)
    weights = np.where(np.isnan(scores), np.nan, 1 / (2 + len(scores) / 10 + unusual[:, None]))
    return _mean(weights * scores) / _mean(weights)


def shrink_new(
    effect: np.ndarray, noise: float, covariance: Covariance, known: np.ndarray, biology: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean of one new batch's effects, and each feature's posterior variance.

    Args:
        effect: For each feature, the distance from the known batches' average.
        noise: The error's covariance as a multiple of `covariance`.
        covariance: Of the features within batches.
        known: The effects of the batches of the fit.
        biology: Rows by features: likely differences that are no batch effect, and so add to the error.
    """
    effect, known, biology = effect / covariance.units, known / covariance.units, biology / covariance.units
    sizes, odds = _priors(effect, known)
    # All covariances are a multiple of the identity outside the space of these few directions.
    basis = np.linalg.qr(np.vstack([covariance.axes, known, biology]).T)[0]
    count, dimensions = basis.shape
    along = effect @ basis
    across = effect - basis @ along
    axes, known, biology = covariance.axes @ basis, known @ basis, biology @ basis
    other = covariance.other_variance
    within = (axes.T * (covariance.variances - other)) @ axes + other * np.eye(dimensions)
    between = known.T @ known / max(len(known) - 1, 1)
    # Few batches tell how large effects are along each axis better than they tell which go together.
    between = (between + np.diag(np.diag(between))) / 2
    parts = np.array([within, np.eye(dimensions), between])
    error = noise * within + biology.T @ biology

    starts = np.vstack([np.zeros(dimensions), known])

    def updates() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        # Kept for all sizes at once, the means would take gigabytes for a few hundred batches.
        return (_normal_update(along, error, starts, np.tensordot(size, parts, 1)) for size in sizes)

    deviance = np.array([of_size for of_size, _ in updates()])
    prior_across = sizes @ [other, 1, 0]
    total = prior_across + noise * other
    square = across @ across / max(count - dimensions, 1)
    directions = min(count - dimensions, covariance.other_directions())
    deviance += directions * (np.log(total) + square / total)[:, None]

    belief = scipy.special.softmax(np.where(odds > 0, -_TRUST * deviance / 2, -np.inf)) * odds
    belief /= belief.sum()
    is_average = sizes[:, :1] == 0
    weights = belief * np.where(is_average, _CAUTION, 1)
    weights /= weights.sum()
    kept = weights.sum(axis=1) @ (prior_across / total)
    mean_along, believed, scatter = np.zeros(dimensions), np.zeros(dimensions), np.zeros((dimensions,) * 2)
    for (_, means), weight, share in zip(updates(), weights, belief, strict=True):
        mean_along += weight @ means
        believed += share @ means
        scatter += (share * means.T) @ means
    mean = basis @ mean_along + kept * across

    # The error left is what a typical prior leaves, and how far the priors' means lie from the chosen one.
    prior = np.tensordot(belief.sum(axis=1) @ sizes, parts, 1)
    offset = believed - mean_along
    disagreement = scatter - np.outer(believed, believed) + np.outer(offset, offset)
    left = prior @ np.linalg.solve(prior + error, error) + disagreement
    variance = ((basis @ left) * basis).sum(axis=1) + kept * noise * other * (1 - (basis**2).sum(axis=1))
    return mean * covariance.units, np.maximum(variance, 0) * covariance.units**2


def _normal_update(
    observed: np.ndarray, error: np.ndarray, starts: np.ndarray, prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For a normal prior around each row of `starts`: the deviance of the data, and the posterior mean."""
    factor = scipy.linalg.cho_factor(prior + error, check_finite=False)
    distances = observed - starts
    solved = scipy.linalg.cho_solve(factor, distances.T, check_finite=False).T
    log_determinant = 2 * np.log(np.diag(factor[0])).sum()
    return log_determinant + (distances * solved).sum(axis=1), starts + solved @ prior


def _priors(effect: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The priors' sizes, and how likely each size and starting point is before the data.

    A size is three multiples: of the covariance within batches, the identity, and that between batches.
    The starting points are the average and then each known batch.
    """
    largest = max(1, 3 * np.mean(effect**2))
    like_identity = np.geomspace(0.001, largest, 8)
    # Patients differ between sites along the main axes. The many small directions must not rule that out.
    like_within = np.geomspace(np.clip(0.1 * np.mean(known**2), 0.003, 0.1), largest, 5)
    differing = np.array(list(product(like_within, like_identity, (0.5, 1, 2))))
    either_start = np.append(0.5, np.full(len(known), 0.5 / len(known)))

    # A batch may also be average along the main axes, where a few rows mislead most.
    average = np.outer(like_identity, [0, 1, 0])
    first_start = np.eye(1, len(known) + 1)[0]
    odds = [
        np.tile(either_start * (1 - _AVERAGE_BATCHES) / len(differing), (len(differing), 1)),
        np.tile(first_start * _AVERAGE_BATCHES / len(average), (len(average), 1)),
    ]
    return np.vstack([differing, average]), np.vstack(odds)
