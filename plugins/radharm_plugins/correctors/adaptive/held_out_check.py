"""Try the corrections on rows or subjects that they were not fitted on, and see whether those come closer."""

from dataclasses import dataclass

import numpy as np
import scipy

from radharm.toolkit import is_constant
from radharm_plugins.correctors.adaptive.case_mix import CaseMix
from radharm_plugins.correctors.adaptive.joint_maps import JointMaps, fit_joint_maps
from radharm_plugins.correctors.adaptive.normal_scores import NormalScores, fit_normal_scores
from radharm_plugins.correctors.adaptive.rank_tests import centred_ranks, correlations, ranks_within
from radharm_plugins.correctors.adaptive.separate_maps import fit_separate_maps
from radharm_plugins.correctors.statistics.batch_design import (
    batch_effects,
    effects_within_subjects,
    filled,
    group_means,
    less_group_means,
    travelling_rows,
    without_outliers,
)

_MOST_FEATURES = 64
_FEWEST_ROWS_IN_A_HALF = 4
# Separate maps are the ones that can do harm, so they must remove at least half of the differences.
_LARGE_GAIN = 0.5
# Maps from half of the rows are worse than those from all. If this much of them holds, all is used.
_FULL_STRENGTH = 0.75

_FOLDS = 5
# A map that leaves more than this share of the disagreement is compared with a linear one.
_WEAK = 0.7


@dataclass
class HeldOutCheck:
    """What the check chose."""

    #: Whether separate maps did better than joint ones.
    separate: bool
    #: How much of the joint correction to make, from 0 to 1.
    strength: float


def check_on_held_out_rows(
    values: np.ndarray, batch: np.ndarray, mix: CaseMix, subject: np.ndarray, try_separate: bool
) -> HeldOutCheck | None:
    """Choose between separate maps, joint maps, and less of those. None if the rows are too few to tell."""
    if values.shape[1] > _MOST_FEATURES:
        values = values[:, np.linspace(0, values.shape[1] - 1, _MOST_FEATURES).astype(int)]
    second = subject_folds(values, batch, subject, 2) == 1
    batches = batch.max() + 1
    sizes = np.minimum(*(np.bincount(batch[half], minlength=batches) for half in (second, ~second)))
    large = (sizes >= _FEWEST_ROWS_IN_A_HALF)[batch]
    if len(set(batch[large])) < 2:
        return None
    values, mix, subject, second = values[large], mix[large], subject[large], second[large]
    batch = np.unique(batch[large], return_inverse=True)[1]
    values = values[:, vary_in_each_group(values, 2 * batch + second)]
    if not values.shape[1]:
        return None

    partners = _partners(values, batch)
    differences = []
    for held_out in (second, ~second):
        normal, known = fit_normal_scores(values[~held_out], stored=False), mix[~held_out].for_scores()
        moved = after_joint_maps(values, normal, batch, known, subject[~held_out], held_out, mix.size_terms)
        versions = [values[held_out], moved]
        if try_separate:
            versions.append(after_separate_maps(values, batch, mix.for_scales(), held_out))
        design = mix[held_out].for_ranks()
        differences.append([_differences(version, partners, batch[held_out], design) for version in versions])
    raw, joint, *separate = np.hstack(differences)

    change = raw - joint
    best_strength = raw @ change / max(change @ change, 1e-12)
    strength = float(np.clip(best_strength / _FULL_STRENGTH, 0, 1))
    joint = raw - strength * change
    if separate and separate[0] @ separate[0] < min(joint @ joint, _LARGE_GAIN * raw @ raw):
        return HeldOutCheck(True, 1.0)
    return HeldOutCheck(False, strength)


def subject_folds(values: np.ndarray, batch: np.ndarray, subject: np.ndarray, count: int) -> np.ndarray:
    """Each row's fold. Each batch's subjects are dealt out so that row order and units do not matter."""
    by_value = np.lexsort(centred_ranks(values).T)
    shuffled = by_value[np.random.default_rng(0).permutation(len(values))]
    first_rows = shuffled[np.sort(np.unique(subject[shuffled], return_index=True)[1])]
    by_batch = first_rows[np.argsort(batch[first_rows], kind="stable")]
    folds = np.zeros(subject.max() + 1, dtype=int)
    folds[subject[by_batch]] = np.arange(len(by_batch)) % count
    return folds[subject]


def vary_in_each_group(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Which features have values that differ in every group."""
    varies = np.ones(values.shape[1], dtype=bool)
    for code in np.unique(group):
        part = values[group == code]
        varies &= ~is_constant(part) & ~np.isnan(part).all(axis=0)
    return varies


def _partners(values: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Features by features: the weights that take from each feature the one that follows it most closely."""
    ranks = ranks_within(values, batch)
    related = correlations(ranks, ranks)
    np.fill_diagonal(related, 0)
    features, closest = np.arange(len(related)), np.abs(related).argmax(axis=0)
    weights = np.eye(len(related))
    weights[closest, features] -= related[closest, features]
    return weights


def after_separate_maps(
    values: np.ndarray, batch: np.ndarray, covariates: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    """The held-out rows after separate maps from the others."""
    training, everything = ~held_out, np.ones(values.shape[1], dtype=bool)
    maps = fit_separate_maps(values[training], batch[training], covariates[training], everything, None)
    return maps.apply_to_all(values[held_out], batch[held_out])


def after_joint_maps(
    values: np.ndarray,
    normal: NormalScores,
    batch: np.ndarray,
    covariates: np.ndarray,
    subject: np.ndarray,
    held_out: np.ndarray,
    size_terms: int,
) -> np.ndarray:
    """The held-out rows after joint maps from the others, of which `covariates` and `subject` are."""
    training, scores = ~held_out, normal.of(values)
    usable = without_outliers(scores[training], batch[training])
    centres, log_spreads = fit_joint_maps(usable, batch[training], covariates, subject, size_terms)
    joint = JointMaps(centres, log_spreads, centres.mean(axis=0), np.ones(centres.shape, dtype=bool))
    moved = joint.move(scores[held_out], batch[held_out])
    return normal.back(moved, values[held_out])


def _differences(
    values: np.ndarray, partners: np.ndarray, batch: np.ndarray, covariates: np.ndarray
) -> np.ndarray:
    """How the batches differ in each feature's location, spread and shape, and in its relation to another."""
    ranks = centred_ranks(values)
    relations = centred_ranks(np.nan_to_num(scipy.special.ndtri(ranks + 0.5)) @ partners)
    both = 2 * np.hstack([ranks, relations])
    # Legendre polynomials of the ranks: these are uncorrelated, and each has a variance of 1.
    shapes = [3**0.5 * both, 5**0.5 * (3 * both**2 - 1) / 2, 7**0.5 * both * (5 * both**2 - 3) / 2]
    means = batch_effects(filled(np.hstack(shapes), batch), batch, covariates).means
    shares = np.bincount(batch) / len(batch)
    return (np.sqrt(shares)[:, None] * (means - shares @ means)).ravel()


def check_on_held_out_subjects(
    values: np.ndarray, batch: np.ndarray, covariates: np.ndarray, subject: np.ndarray, separate: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Two masks: the features that a linear map suits better than their own, and those that no map helps.

    Noise adds to a feature, where most scanner effects multiply it. A map on the logarithmic scale then
    overcorrects the large values.
    """
    values = _without_covariates(values, batch, covariates, subject)
    travels = travelling_rows(batch, subject)
    fold = np.full(len(batch), -1)
    fold[travels] = subject_folds(values[travels], np.zeros_like(batch[travels]), subject[travels], _FOLDS)
    folds = [fold == number for number in range(fold.max() + 1)]
    folds = [held_out for held_out in folds if _can_spare(held_out, batch, subject)]
    left = np.zeros(values.shape[1])
    for form, chosen in (("separate", separate), ("joint", ~separate)):
        left[chosen] = _share_left(values[:, chosen], batch, subject, folds, form)
    weak, left_by_linear = left > _WEAK, left.copy()
    left_by_linear[weak] = _share_left(values[:, weak], batch, subject, folds, "linear")
    return left_by_linear < np.minimum(left, 1), np.minimum(left, left_by_linear) > 1


def _without_covariates(
    values: np.ndarray, batch: np.ndarray, covariates: np.ndarray, subject: np.ndarray
) -> np.ndarray:
    """Take out what the covariates change within a subject, such as growth between visits."""
    changes = less_group_means(covariates, subject)
    if not changes.round(9).any():
        return values
    normal = fit_normal_scores(values, smooth=True)
    scores = normal.of(values)
    slopes = effects_within_subjects(filled(scores, batch), batch, covariates, subject).slopes
    return normal.back(scores - changes @ slopes, values)


def _can_spare(held_out: np.ndarray, batch: np.ndarray, subject: np.ndarray) -> bool:
    """Whether each batch keeps two rows, and one of a travelling subject if it had any."""
    travels, batches = travelling_rows(batch, subject), batch.max() + 1
    rows_left = np.bincount(batch[~held_out], minlength=batches)
    linked = set(batch[travels & ~held_out]) == set(batch[travels])
    return bool(rows_left.min() >= 2 and linked and len(set(subject[travels & ~held_out])) >= 2)


def _share_left(
    values: np.ndarray, batch: np.ndarray, subject: np.ndarray, folds: list[np.ndarray], form: str
) -> np.ndarray:
    """For each feature, the held-out subjects' disagreement over the raw one. 0 if that cannot be told."""
    before, after = np.zeros((2, values.shape[1]))
    no_covariates = np.empty((len(batch), 0))
    for held_out in folds:
        varies = vary_in_each_group(values[~held_out], batch[~held_out])
        if not varies.any():
            continue
        part = values[:, varies]
        if form == "separate":
            mapped = after_separate_maps(part, batch, no_covariates, held_out)
        else:
            knees = np.full(part.shape[1], np.inf) if form == "linear" else None
            normal = fit_normal_scores(part[~held_out], True, knees)
            codes = np.unique(subject[~held_out], return_inverse=True)[1]
            mapped = after_joint_maps(part, normal, batch, no_covariates[~held_out], codes, held_out, 0)
        before[varies] += _disagreement(part[held_out], batch[held_out], subject[held_out])
        after[varies] += _disagreement(mapped, batch[held_out], subject[held_out])
    return after / np.where(before > 0, before, np.inf)


def _disagreement(values: np.ndarray, batch: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """For each feature, the summed distances of each subject's means in its batches from their mean."""
    visits, visit = np.unique(np.column_stack([subject, batch]), axis=0, return_inverse=True)
    means, whose = group_means(values, visit), visits[:, 0]
    return np.nansum(np.abs(less_group_means(means, whose)), axis=0)
