"""Least squares for batch effects, given covariates, and within subjects where some change their batch."""

from dataclasses import dataclass

import numpy as np
import scipy

# Batches may have different patients, however many. So comparing different subjects counts for no more than
# this many in each batch, and comparing a subject with itself decides wherever it can.
_SUBJECTS_WORTH = 2
_OUTLIER = 3.5


@dataclass
class BatchEffects:
    """A fit of scores on batches and covariates."""

    #: Batches by features: each batch's mean at the whole cohort's mix of patients.
    means: np.ndarray
    #: The variance of each batch's distance from the average, as a multiple of the residuals' variance.
    noise: np.ndarray
    #: Covariates by features.
    slopes: np.ndarray
    residuals: np.ndarray
    degrees_of_freedom: float


def group_means(values: np.ndarray, group: np.ndarray, groups: int = 0) -> np.ndarray:
    """Groups by features: the mean of the values that are there, or NaN."""
    rows = np.arange(len(group))
    members = scipy.sparse.csr_array(
        (np.ones(len(group)), (group, rows)), shape=(max(groups, group.max() + 1), len(rows))
    )
    missing = np.isnan(values)
    counts = members.sum(axis=1)[:, None]
    if missing.any():
        values, counts = np.where(missing, 0, values), members @ (~missing).astype(float)
    return members @ values / np.where(counts > 0, counts, np.nan)


def less_group_means(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Rows by features: each value's distance from the mean of its group."""
    return values - group_means(values, group)[group]


def filled(scores: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """The scores with each missing one replaced by its batch's mean, or else by the other batches'."""
    missing = np.isnan(scores)
    if not missing.any():
        return scores
    overall = np.nan_to_num(group_means(scores, np.zeros_like(batch)))
    means = group_means(scores, batch)
    return np.where(missing, np.where(np.isnan(means), overall, means)[batch], scores)


def without_outliers(scores: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Pull in the normal scores that lie very far from their batch's median."""
    scores = scores.copy(order="F")
    for code in np.unique(batch):
        own = scores.T[:, batch == code]
        # Sorting puts missing values last.
        middle = (~np.isnan(own)).sum(axis=1, keepdims=True) // 2
        medians = np.take_along_axis(np.sort(own, axis=1), middle, axis=1)
        scores.T[:, batch == code] = np.clip(own, medians - _OUTLIER, medians + _OUTLIER)
    return scores


def travelling_rows(batch: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """Which rows show a subject who has rows in more than one batch."""
    subjects_by_batch = np.unique(np.column_stack([subject, batch]), axis=0)[:, 0]
    return np.bincount(subjects_by_batch)[subject] > 1


def are_linked(batch: np.ndarray, subject: np.ndarray) -> bool:
    """Whether subjects in common lead from every batch to every other."""
    visits = scipy.sparse.csr_array((np.ones(len(batch)), (batch, subject)))
    return bool(scipy.sparse.csgraph.connected_components(visits @ visits.T)[0] == 1)


def is_balanced(batch: np.ndarray, subject: np.ndarray) -> bool:
    """Whether every subject has the same number of rows in every batch."""
    visits = np.unique(np.column_stack([subject, batch]), axis=0, return_counts=True)[1]
    return len(visits) == (subject.max() + 1) * (batch.max() + 1) and visits.min() == visits.max()


def batch_effects(scores: np.ndarray, batch: np.ndarray, covariates: np.ndarray) -> BatchEffects:
    """Fit complete scores on batches and covariates, with all rows taken as independent."""
    design = _design(batch, covariates)
    solver = np.linalg.pinv(design, 1e-9)
    coefficients = solver @ scores
    noise = (_contrasts(solver, batch) ** 2).sum(axis=1)
    means, slopes = np.split(coefficients, [batch.max() + 1])
    # The scores lie in memory feature by feature. The product is made to match, which subtracts faster.
    residuals = scores - (coefficients.T @ design.T).T
    return BatchEffects(means, noise, slopes, residuals, len(design) - design.shape[1])


def effects_within_subjects(
    scores: np.ndarray, batch: np.ndarray, covariates: np.ndarray, subject: np.ndarray
) -> BatchEffects:
    """Fit complete scores on batches and covariates, with a random intercept for each subject."""
    design = _design(batch, covariates)
    design_means, score_means = group_means(design, subject)[subject], group_means(scores, subject)[subject]
    changes, score_changes = design - design_means, scores - score_means
    subjects = subject.max() + 1
    freedom = len(design) - subjects - np.linalg.matrix_rank(changes, 1e-8)
    left = score_changes - changes @ (np.linalg.pinv(changes, 1e-9) @ score_changes)
    within = (left**2).sum(axis=0) / max(freedom, 1)
    total = batch_effects(scores, batch, covariates).residuals.var(axis=0)
    ratio = np.clip(np.median(total / (within + 1e-12)) - 1, 0.1, 1e4)

    distrust = max(1, subjects / (batch.max() + 1) / _SUBJECTS_WORTH)
    weight = 1 / np.sqrt(1 + np.bincount(subject)[subject, None] * ratio * distrust)
    solver = np.linalg.pinv(changes + weight * design_means, 1e-9)
    solver -= ((1 - weight) * group_means(solver.T, subject)[subject]).T
    coefficients = solver @ scores
    contrasts = _contrasts(solver, batch)
    by_subject = group_means(contrasts.T, subject) * np.bincount(subject)[:, None]
    noise = (contrasts**2).sum(axis=1) + ratio * (by_subject**2).sum(axis=0)
    means, slopes = np.split(coefficients, [batch.max() + 1])
    return BatchEffects(means, noise, slopes, score_changes - changes @ coefficients, freedom)


def stretch_within_subjects(
    fit: BatchEffects, levels: np.ndarray, batch: np.ndarray, subject: np.ndarray
) -> np.ndarray:
    """Batches by features: how much more than the others a batch spreads the same subjects apart.

    Args:
        fit: From `effects_within_subjects`.
        levels: Subjects by features: each subject's distance from the travelling subjects' mean.
        batch: Each row's batch.
        subject: Each row's subject.
    """
    batches = batch.max() + 1
    visits = np.zeros((len(levels), batches))
    np.add.at(visits, (subject, batch), 1)
    travels = (visits > 0).sum(axis=1) > 1
    visits = visits[travels]
    shares = visits / visits.sum(axis=1, keepdims=True)
    comparisons = visits[:, :, None] * (np.eye(batches) - shares[:, None, :])
    variance = (fit.residuals**2).sum(axis=0) / max(fit.degrees_of_freedom, 1) + 1e-12
    information = np.tensordot(levels[travels].T ** 2 / variance[:, None], comparisons, 1)
    evidence = np.eye(batches)[batch].T @ (fit.residuals * levels[subject]) / variance

    # Ridge regression, with the one prior variance under which all features' evidence is likeliest.
    precisions, axes = np.linalg.eigh(information)
    precisions, rotated = np.maximum(precisions, 0), np.einsum("fbk,bf->fk", axes, evidence)
    priors = np.geomspace(1e-5, 0.3, 12)[:, None, None]
    deviance = (np.log1p(priors * precisions) - rotated**2 / (precisions + 1 / priors)).sum(axis=(1, 2))
    return np.einsum("fbk,fk->bf", axes, rotated / (precisions + 1 / priors[deviance.argmin()]))


def _design(batch: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    return np.hstack([np.eye(batch.max() + 1)[batch], covariates - covariates.mean(axis=0)])


def _contrasts(solver: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Batches by rows: the weights that give each batch's distance from the average."""
    shares = np.bincount(batch) / len(batch)
    return solver[: len(shares)] - shares @ solver[: len(shares)]
