"""Batches' locations and spreads, estimated within the subjects that were scanned in several batches.

The model is that of longCombat (Beer et al. 2020): batch and covariate effects, and a random intercept
for each subject. One random term is added, for a batch's patients differing from those of the others.
Without it, the many who were scanned in one batch only would outvote the few who show what the batch does.
"""

from dataclasses import dataclass, replace

import numpy as np

from radharm.toolkit import missing_patterns
from radharm_plugins.correctors.combat.empirical_bayes import Moments, batch_moments
from radharm_plugins.correctors.statistics.batch_design import group_means, travelling_rows

# The SD of a normal distribution over its mean absolute deviation.
_SD_PER_DEVIATION = np.sqrt(np.pi / 2)
# The limits of the variance between subjects over that within them, as powers of two.
_RATIO_LIMITS = (-8, 20)
# A batch's spread within subjects stays within this factor of the spread of its rows.
_MAX_CHANGE_OF_SPREAD = 4
_MIN_SUBJECTS = 3


@dataclass(frozen=True)
class _MixedFit:
    #: Batches by features, and covariates by features.
    intercepts: np.ndarray
    beta: np.ndarray
    #: For each feature, the variance between subjects over that within them.
    variance_ratio: np.ndarray


def subject_moments(
    values: np.ndarray, batch: np.ndarray, covariates: np.ndarray, subject: np.ndarray
) -> Moments:
    """Like `batch_moments`, but within subjects. The two are equal where no subject is in two batches."""
    moments = batch_moments(values, batch, covariates)
    if not travelling_rows(batch, subject).any():
        return moments
    moments = replace(moments, effective_counts=moments.counts.copy())
    for present, features in missing_patterns(values):
        if present.any() and travelling_rows(batch[present], subject[present]).any():
            part = values[np.ix_(present, features)]
            _estimate(moments, features, part, batch[present], covariates[present], subject[present])
    return moments


def _estimate(
    moments: Moments,
    features: np.ndarray,
    values: np.ndarray,
    batch: np.ndarray,
    covariates: np.ndarray,
    subject: np.ndarray,
) -> None:
    """Replace the moments of some features, none of whose `values` is missing."""
    batches, batch, counts = np.unique(batch, return_inverse=True, return_counts=True)
    subject = np.unique(subject, return_inverse=True)[1]
    cells, no_covariates = np.ix_(batches, features), covariates[:, :0]
    fit = _fit_mixed_model(values, batch, covariates, subject)
    residuals = values - fit.intercepts[batch] - covariates @ fit.beta

    # A batch that stretches a feature puts the same subjects further from its centre.
    deviations = np.abs(residuals)
    plain = group_means(deviations, batch)
    within = _fit_mixed_model(deviations, batch, no_covariates, subject).intercepts
    sd = _SD_PER_DEVIATION * np.clip(within, plain / _MAX_CHANGE_OF_SPREAD, plain * _MAX_CHANGE_OF_SPREAD)
    # The stretch also moves subjects who are far from the centre, so the locations are estimated again.
    standardized = residuals / np.where(sd > 0, sd, np.inf)[batch]
    offsets = _fit_mixed_model(standardized, batch, no_covariates, subject).intercepts

    moments.beta[:, features] = fit.beta
    moments.intercepts[cells] = fit.intercepts + offsets * sd
    moments.residual_ss[cells] = (counts[:, None] - 1) * sd**2
    travelling = np.bincount(batch, travelling_rows(batch, subject))
    assert moments.effective_counts is not None
    moments.effective_counts[cells] = np.maximum(
        counts[:, None], np.outer(travelling, 1 + fit.variance_ratio)
    )


def _fit_mixed_model(
    values: np.ndarray, batch: np.ndarray, covariates: np.ndarray, subject: np.ndarray
) -> _MixedFit:
    """Generalized least squares. Features with about the same variance ratio are solved together."""
    indicators = np.eye(batch.max() + 1)[batch]
    batches, fixed = indicators.shape[1], np.hstack([indicators, covariates])
    # A subject shares in the case mix of each batch as far as it was scanned there.
    design = np.hstack([fixed, group_means(indicators, subject)[subject]])
    centre = values.mean(axis=0)
    values = values - centre
    value_means, design_means = group_means(values, subject)[subject], group_means(design, subject)[subject]
    ratios = _variance_ratios(
        values, fixed, value_means, design_means[:, : fixed.shape[1]], subject.max() + 1
    )

    scans = np.bincount(subject)[subject, None]
    effects = np.empty((design.shape[1], values.shape[1]))
    for ratio in np.unique(ratios):
        features = ratios == ratio
        # Taking this share of each subject's mean from its rows leaves independent errors.
        share = 1 - 1 / np.sqrt(1 + scans * ratio)
        # A batch's case mix is expected to vary as much as one subject does.
        prior = np.eye(design.shape[1])[-batches:] / np.sqrt(ratio)
        solver = np.linalg.pinv(np.vstack([design - share * design_means, prior]), 1e-12)[:, : len(values)]
        effects[:, features] = solver @ (values[:, features] - share * value_means[:, features])
    return _MixedFit(effects[:batches] + centre, effects[batches:-batches], ratios)


def _variance_ratios(
    values: np.ndarray, design: np.ndarray, value_means: np.ndarray, design_means: np.ndarray, subjects: int
) -> np.ndarray:
    """Each feature's variance between subjects over that within them, rounded to a power of two."""
    total_ss, rank = _residual_ss(values, design)
    within_ss, within_rank = _residual_ss(values - value_means, design - design_means)
    spare_rows = len(values) - subjects - within_rank
    if spare_rows < 1:
        return np.ones(values.shape[1])
    total, within = total_ss / max(len(values) - rank, 1), within_ss / spare_rows
    with np.errstate(divide="ignore", invalid="ignore"):
        powers = np.log2(np.maximum(total / within - 1, 0))
    return 2 ** np.clip(np.nan_to_num(powers), *_RATIO_LIMITS).round()


def _residual_ss(values: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, int]:
    """Each feature's sum of squares after least squares on the design, and the design's rank."""
    basis, singular, _ = np.linalg.svd(design, full_matrices=False)
    basis = basis[:, singular > 1e-9]
    return np.square(values - basis @ (basis.T @ values)).sum(axis=0), basis.shape[1]


def new_batch_moments(
    values: np.ndarray, harmonized: np.ndarray, subject: np.ndarray, alpha: np.ndarray, pooled_sd: np.ndarray
) -> Moments:
    """The moments of one new batch, against the same subjects' rows in old batches where there are any.

    Args:
        values: The new batch's rows, and harmonized rows of old batches, without their covariates' effect.
        harmonized: A mask of the latter.
        subject: Each row's subject.
        alpha: The mean of all harmonized rows in the fit.
        pooled_sd: Their SD.
    """
    new, no_covariates = ~harmonized, np.empty((len(values), 0))
    moments = batch_moments(values[new], np.zeros(new.sum(), dtype=int), no_covariates[new])
    linked = travelling_rows(new.astype(int), subject)
    if not linked.any():
        return moments

    used = new | linked
    pair = subject_moments(values[used], new[used].astype(int), no_covariates[used], subject[used])
    assert pair.effective_counts is not None
    with np.errstate(divide="ignore", invalid="ignore"):
        old_sd, new_sd = np.sqrt(pair.residual_ss / (pair.counts - 1))
        stretch = new_sd / old_sd
    # Fewer subjects show where the batch lies, but not how it stretches.
    can_tell = (len(np.unique(subject[linked])) >= _MIN_SUBJECTS) & np.isfinite(stretch) & (stretch > 0)
    stretch = np.where(can_tell, stretch, 1)
    has_both = (pair.counts > 0).all(axis=0)
    intercepts = pair.intercepts[1] + (alpha - pair.intercepts[0]) * stretch
    residual_ss = (moments.counts - 1) * (pooled_sd * stretch) ** 2
    return replace(
        moments,
        intercepts=np.where(has_both, intercepts, moments.intercepts),
        residual_ss=np.where(has_both, residual_ss, moments.residual_ss),
        effective_counts=pair.effective_counts[1:],
    )
