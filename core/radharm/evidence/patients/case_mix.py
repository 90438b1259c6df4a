"""Whether a correction mistakes a difference in case mix between the batches for a scanner effect.

If one site sent more sick patients, equalizing the sites' means moves the other site's healthy patients
towards the disease. A score of the outcome within batches cannot see that, so it is measured here.

For survival, the shift is too low unless the batches clearly differ in survival and a feature clearly
predicts it.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from radharm.evidence.cohort.outcome import ContinuousOutcome, SurvivalOutcome
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.statistics.learners import standardize
from radharm.evidence.statistics.survival import martingale_residuals

# In SDs. One site's healthy patients differ from another's by about 0.1 more through sampling alone.
LARGEST_SHIFT = 0.15
# The shift is measured on the features whose outcome effect is at least this share of the strongest.
_STRONG_SHARE = 0.7
_SAME_SHARE = 0.03


@dataclass(frozen=True)
class OutcomeShift:
    """The gap, after correction, between patients who have the same outcome and come from two batches.

    Attributes:
        size: The distance in SDs, averaged over the features that show the outcome most.
        batch: The batch whose patients look more like `towards` than they are.
        towards: A class of the outcome, or `higher risk`.
        established: Whether the chain changed the gap, and the outcome's effect is significant.
    """

    size: float = 0.0
    batch: str | None = None
    towards: str | None = None
    established: bool = False

    @property
    def too_large(self) -> bool:
        return self.size > LARGEST_SHIFT


def same_case_mix(cohort: Cohort) -> bool:
    """Whether all batches have the same shares of classes or thirds, to 3 points. False for survival."""
    if cohort.outcome is None or isinstance(cohort.outcome, SurvivalOutcome):
        return False
    counts = pd.DataFrame(cohort.outcome_counts())
    shares = counts / counts.sum()
    return bool((shares.max(axis=1) - shares.min(axis=1)).max() < _SAME_SHARE)


def outcome_shift(cohort: Cohort, corrected: np.ndarray) -> OutcomeShift | None:
    """Measure the largest gap between two batches that their mix of outcomes accounts for, if any."""
    if cohort.outcome is None:
        return None
    rows = cohort.real & (cohort.batch.labels >= 0) & (cohort.outcome.labels >= 0)
    rows &= ~np.isnan(corrected).all(axis=1)
    codes, batch = np.unique(cohort.batch.labels[rows], return_inverse=True)
    if len(codes) < 2:
        return None
    names = [cohort.batch.levels[code] for code in codes]
    (before,), (after,) = standardize(cohort.values[rows]), standardize(corrected[rows])
    # A survival time is a noisy measure of risk. Allow for that noise where the batches differ in survival.
    confounding = cohort.confounding(cohort.batch)
    noisy = (
        isinstance(cohort.outcome, SurvivalOutcome) and confounding is not None and confounding["p"] < 0.05
    )
    shifts = [
        _shift_towards(name, outcome, before, after, batch, names, noisy)
        for name, outcome in _outcomes_as_numbers(cohort, rows).items()
    ]
    return max(shifts, key=lambda shift: round(shift.size, 9))


def _outcomes_as_numbers(cohort: Cohort, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Code the outcome as numbers: 0 or 1 for each class, rarest first, ranks, or martingale residuals."""
    outcome = cohort.outcome
    assert outcome is not None
    if isinstance(outcome, ContinuousOutcome):
        return {f"higher {outcome.columns[0]}": scipy.stats.rankdata(outcome.numbers[rows]) / rows.sum()}
    if isinstance(outcome, SurvivalOutcome):
        return {"higher risk": martingale_residuals(outcome.events[rows])}
    labels = outcome.labels[rows]
    codes, sizes = np.unique(labels, return_counts=True)
    numbers = {}
    for code in codes[np.argsort(sizes, kind="stable")]:
        numbers[f"{outcome.columns[0]} = {outcome.levels[code]}"] = (labels == code).astype(float)
    return numbers


@dataclass(frozen=True)
class _Regression:
    """Each feature regressed on the batch and the outcome, in units of its residual SD."""

    slopes: np.ndarray
    #: Each batch's mean.
    means: np.ndarray
    #: The standard error of a slope.
    error: float

    def gaps(self, direction: np.ndarray, outcome_means: np.ndarray) -> np.ndarray:
        """The distances between the batches along `direction`, less what their mean outcomes account for."""
        levels = (self.means - np.outer(outcome_means, self.slopes)) @ direction
        return np.subtract.outer(levels, levels)


def _regress(values: np.ndarray, outcome: np.ndarray, batch: np.ndarray) -> _Regression:
    means = pd.DataFrame(values).groupby(batch).mean().to_numpy()
    outcome_means = np.bincount(batch, outcome) / np.bincount(batch)
    x, y = outcome - outcome_means[batch], values - means[batch]
    if not x.any():
        # No batch has both outcomes, so any difference between the batches may be due to the outcome.
        x, y = outcome - outcome.mean(), values - values.mean(axis=0)
    outcome_ss = max(x @ x, 1e-12)
    slopes = x @ y / outcome_ss
    residual_ss = ((y - np.outer(x, slopes)) ** 2).sum(axis=0)
    residual_sd = np.sqrt(residual_ss / max(len(x) - len(outcome_means) - 1, 1))
    residual_sd = np.maximum(residual_sd, 1e-3)
    return _Regression(slopes / residual_sd, means / residual_sd, outcome_ss**-0.5)


def _shift_towards(
    name: str,
    outcome: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    batch: np.ndarray,
    names: list[str],
    noisy: bool,
) -> OutcomeShift:
    """Find the two batches with the largest shift towards one outcome, in standardized features."""
    raw, corrected = _regress(before, outcome, batch), _regress(after, outcome, batch)
    strength = np.abs(raw.slopes)
    strong = strength >= _STRONG_SHARE * strength.max()
    direction = np.sign(raw.slopes) * strong / strong.sum()
    outcome_means = np.bincount(batch, outcome) / np.bincount(batch)
    p = 2 * scipy.stats.norm.sf(strength.max() / raw.error) * len(strength)
    if noisy and p < 0.05:
        # Noise in the outcome shrinks the slopes, by the share of its variance that the features explain.
        score = before @ direction
        score -= (np.bincount(batch, score) / np.bincount(batch))[batch]
        outcome_means /= np.corrcoef(score, outcome - outcome_means[batch])[0, 1] ** 2

    # Row i, column j: how much more like the outcome batch i looks than batch j, for the same patients.
    gap_before, gap_after = raw.gaps(direction, outcome_means), corrected.gaps(direction, outcome_means)
    # Equalizing the means would cause this gap. Anything beyond it is remaining scanner effect.
    gap_of_equal_means = -np.subtract.outer(outcome_means, outcome_means) * strength[strong].mean()
    shifts = np.minimum(gap_after, gap_of_equal_means)
    pair = np.unravel_index(shifts.argmax(), shifts.shape)
    if shifts[pair] <= 0:
        return OutcomeShift()
    moved = abs(gap_after[pair] - gap_before[pair]) > 0.01
    return OutcomeShift(float(shifts[pair]), names[pair[0]], name, bool(moved and p < 0.05))
