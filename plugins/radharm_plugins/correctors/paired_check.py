"""Try the correction on subjects whom it was not fitted on, and see whether their scans come closer."""

import numpy as np

from radharm_plugins.correctors.batch_design import (
    effects_within_subjects,
    filled,
    group_means,
    travelling_rows,
)
from radharm_plugins.correctors.held_out_check import (
    after_joint_maps,
    after_separate_maps,
    subject_folds,
    vary_in_each_group,
)
from radharm_plugins.correctors.normal_scores import fit_normal_scores

_FOLDS = 5
# A map that leaves more than this share of the disagreement is compared with a linear one.
_WEAK = 0.7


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
    changes = covariates - group_means(covariates, subject)[subject]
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
    return np.nansum(np.abs(means - group_means(means, whose)[whose]), axis=0)
