"""How well repeated measurements of the same subjects agree, with the scores of Zhovannik et al. 2019."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

#: The source of these scores, and of the plugins that simulate and correct exposure, as a citation.
EXPOSURE_PAPER = {
    "Zhovannik et al. 2019": "Zhovannik I, et al. Learning from scanners: Bias reduction and feature "
    "correction in radiomics. 2019."
}


def ccc(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """Compute Lin's (1989) concordance correlation coefficient for each column.

    Pairs with a missing value are left out.

    Args:
        a: The first measurement, with a row for each subject and a column for each feature.
        b: The second measurement, with the same subjects in the same order.

    Returns:
        One coefficient for each column. It is 1 where both sides hold the same constant, and NaN where there
        are fewer than two pairs.

    Example:
        >>> scan, rescan = [[1, 1], [2, 2], [3, 3]], [[1, 2], [2, 3], [3, 4]]
        >>> ccc(scan, rescan).round(2).tolist()
        [1.0, 0.57]
    """
    pairs = np.stack([np.asarray(a, float), np.asarray(b, float)], axis=1)
    values, complete, n = _complete_subjects(pairs)
    with np.errstate(invalid="ignore", divide="ignore"):
        means = values.sum(axis=0) / n
        centred = (values - means) * complete
        covariance = (centred[:, 0] * centred[:, 1]).sum(axis=0) / n
        spread = (centred**2).sum(axis=(0, 1)) / n + (means[0] - means[1]) ** 2
        return np.where(n < 2, np.nan, np.where(spread == 0, 1.0, 2 * covariance / spread))


def icc(ratings: ArrayLike) -> np.ndarray:
    """Compute Shrout and Fleiss's intraclass correlation ICC(2,1), which measures absolute agreement.

    Subjects with a missing value are left out.

    Args:
        ratings: An array shaped (subjects, conditions) or (subjects, conditions, features).

    Returns:
        One coefficient for each feature. It is 1 for a constant, and NaN with fewer than two subjects.

    Example:
        >>> round(float(icc([[1, 2], [2, 3], [3, 4]])), 2)
        0.67
    """
    values, complete, n = _complete_subjects(np.asarray(ratings, float))
    k = values.shape[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        centred = (values - values.sum(axis=(0, 1)) / (n * k)) * complete
        total_ss = (centred**2).sum(axis=(0, 1))
        subject_ss = k * (centred.mean(axis=1) ** 2).sum(axis=0)
        condition_ss = (centred.sum(axis=0) ** 2).sum(axis=0) / n
        subject_ms = subject_ss / (n - 1)
        condition_ms = condition_ss / (k - 1)
        error_ms = (total_ss - subject_ss - condition_ss) / ((n - 1) * (k - 1))
        value = (subject_ms - error_ms) / (
            subject_ms + (k - 1) * error_ms + k * (condition_ms - error_ms) / n
        )
        return np.where(n < 2, np.nan, np.where(total_ss == 0, 1.0, value))


def _complete_subjects(ratings: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Set the ratings of incomplete subjects to zero. Return them, the complete subjects' mask and its count.

    Each column's minimum is subtracted, so that a constant of any size becomes exactly zero.
    """
    complete = np.isfinite(ratings).all(axis=1, keepdims=True)
    minimum = np.min(ratings, axis=(0, 1), where=complete, initial=np.finfo(float).max)
    values = np.subtract(ratings, minimum, where=complete, out=np.zeros_like(ratings))
    return values, complete, complete.sum(axis=(0, 1))


def correctability(
    values: np.ndarray, subject: np.ndarray, condition: np.ndarray, reference: object
) -> np.ndarray:
    """CS of each feature: how far the conditions' means spread, over the spread within a condition.

    Each subject is first shifted by its own mean at the reference condition.
    """
    table = pd.DataFrame(values)
    targets = table[condition == reference].groupby(subject[condition == reference]).mean()
    by_condition = (table - targets.reindex(subject).to_numpy()).groupby(condition)
    return (by_condition.mean().std(ddof=0) / by_condition.std(ddof=0).mean()).to_numpy()


def evaluation(before: np.ndarray, after: np.ndarray, subject: np.ndarray) -> np.ndarray:
    """ES, subjects (in sorted order) by features: a subject's SD before correction over its SD after."""
    spread_before, spread_after = (
        pd.DataFrame(part).groupby(subject).std(ddof=0) for part in (before, after)
    )
    return (spread_before / spread_after).to_numpy()
