"""Splits that keep each subject on one side, and intervals for scores from splits that overlap."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import scipy

TEST_SHARE = 0.3


class Estimate(TypedDict):
    """A figure with its 95% interval."""

    mean: float
    low: float
    high: float


def _shuffled_positions(subjects: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sort the subjects by stratum, at random within it, and return the position of each row's subject."""
    _, first, subject = np.unique(subjects, return_index=True, return_inverse=True)
    order = np.lexsort((rng.random(len(first)), strata[first]))
    return np.argsort(order)[subject]


def folds(subjects: np.ndarray, strata: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    """The test masks of up to `count` folds. Unlike in scikit-learn, a stratum may be a single subject."""
    fold = _shuffled_positions(subjects, strata, np.random.default_rng(seed)) % count
    return [fold == number for number in np.unique(fold)]


def holdout(subjects: np.ndarray, strata: np.ndarray, seed: Sequence[int]) -> np.ndarray:
    """The mask of the test rows of one stratified 70/30 split of the subjects."""
    rng = np.random.default_rng(seed)
    return (_shuffled_positions(subjects, strata, rng) * TEST_SHARE + rng.random()) % 1 < TEST_SHARE


def estimate(scores: Sequence[float] | np.ndarray, bounds: tuple[float, float] = (0, 1)) -> Estimate:
    """The mean over repeated 70/30 splits, with Nadeau and Bengio's (2003) corrected t interval.

    The splits share most of their rows, so the interval does not shrink to nothing as repeats are added.
    """
    values = np.asarray(scores, float)
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return Estimate(mean=np.nan, low=np.nan, high=np.nan)
    error = values.std(ddof=1) * np.sqrt(1 / len(values) + TEST_SHARE / (1 - TEST_SHARE))
    return with_margin(values.mean(), scipy.stats.t.ppf(0.975, len(values) - 1) * error, bounds)


def bootstrap_estimate(scores: np.ndarray, bounds: tuple[float, float] = (0, 1)) -> Estimate:
    """The mean over bootstrap samples, with their SD as its standard error."""
    if not np.isfinite(scores).all():
        return Estimate(mean=np.nan, low=np.nan, high=np.nan)
    return with_margin(scores.mean(), scipy.stats.t.ppf(0.975, len(scores) - 1) * scores.std(ddof=1), bounds)


def with_margin(mean: float, margin: float, bounds: tuple[float, float] = (0, 1)) -> Estimate:
    """The interval of `margin` on each side of `mean`, cut to `bounds`."""
    low, high = np.clip([mean - margin, mean + margin], *bounds)
    return Estimate(mean=float(mean), low=float(low), high=float(high))
