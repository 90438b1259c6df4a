"""Whether a correction mistakes the batches' different patients for the scanner.

If one site sent more sick patients, evening out the sites' means moves the other site's healthy patients
towards the disease. No score of the outcome within batches sees that, so it is measured here.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from radharm.evaluation.learners import standardize
from radharm.evaluation.outcome import Classes
from radharm.evaluation.study import Study
from radharm.evaluation.survival import martingale_residuals

# In SDs. One site's healthy patients differ from another's by about 0.1 more through sampling alone.
LARGEST_SHIFT = 0.15
# A feature counts as the outcome's where its effect is at least this share of the strongest.
_STRONG_SHARE = 0.7
_SAME_SHARE = 0.03


@dataclass(frozen=True)
class OutcomeShift:
    """How far a chain leaves one batch's patients from their like in another, towards an outcome.

    Attributes:
        size: The distance in SDs, averaged over the features that show the outcome most.
        batch: The batch whose patients look more like `towards` than they are.
        towards: A class of the outcome, or `higher risk`.
        established: Whether the chain made the gap, and chance does not explain the outcome's effect.
    """

    size: float = 0.0
    batch: str | None = None
    towards: str | None = None
    established: bool = False

    @property
    def too_large(self) -> bool:
        return self.size > LARGEST_SHIFT


def same_case_mix(study: Study) -> bool:
    """Tell whether every batch has the same shares of the outcome's classes, to within 3 points.

    Args:
        study: The table with its batch and outcome.

    Returns:
        False for a survival outcome, or none.

    Example:
        >>> needs_protection = not same_case_mix(study)
    """
    if not isinstance(study.outcome, Classes):
        return False
    counts = pd.DataFrame(study.outcome_counts())
    shares = counts / counts.sum()
    return bool((shares.max(axis=1) - shares.min(axis=1)).max() < _SAME_SHARE)


def outcome_shift(study: Study, corrected: np.ndarray) -> OutcomeShift | None:
    """Measure the largest gap between two batches that their different mix of outcomes accounts for.

    Args:
        study: The raw table with its batch and outcome.
        corrected: The study's features after a chain.

    Returns:
        The largest shift over all outcomes and pairs of batches, or None where there is no outcome.

    Example:
        >>> outcome_shift(study, correct(study, study.config, all_rows).values).size
        0.38
    """
    if study.outcome is None:
        return None
    rows = study.real & (study.batch.labels >= 0) & (study.outcome.labels >= 0)
    rows &= ~np.isnan(corrected).all(axis=1)
    codes, batch = np.unique(study.batch.labels[rows], return_inverse=True)
    if len(codes) < 2:
        return None
    names = [study.batch.levels[code] for code in codes]
    (before,), (after,) = standardize(study.values[rows]), standardize(corrected[rows])
    # Survival shows a patient's risk only through much luck. Allow for that where the batches differ in it.
    confounding = study.confounding(study.batch)
    noisy = not isinstance(study.outcome, Classes) and confounding is not None and confounding["p"] < 0.05
    shifts = [
        _shift_towards(name, outcome, before, after, batch, names, noisy)
        for name, outcome in _outcomes_as_numbers(study, rows).items()
    ]
    return max(shifts, key=lambda shift: round(shift.size, 9))


def _outcomes_as_numbers(study: Study, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Membership of each class, the rarest first; or the events in excess of those expected."""
    outcome = study.outcome
    assert outcome is not None
    if not isinstance(outcome, Classes):
        return {"higher risk": martingale_residuals(outcome.events[rows])}
    labels = outcome.labels[rows]
    codes, sizes = np.unique(labels, return_counts=True)
    numbers = {}
    for code in codes[np.argsort(sizes, kind="stable")]:
        numbers[f"{outcome.columns[0]} = {outcome.levels[code]}"] = (labels == code).astype(float)
    return numbers


@dataclass(frozen=True)
class _Fit:
    """Each feature regressed on the batch and the outcome, in units of its residual SD."""

    slopes: np.ndarray
    #: Each batch's mean.
    means: np.ndarray
    #: The standard error of a slope.
    error: float

    def gaps(self, axis: np.ndarray, mix: np.ndarray) -> np.ndarray:
        """The distances between the batches along `axis`, less what their mean outcomes account for."""
        levels = (self.means - np.outer(mix, self.slopes)) @ axis
        return np.subtract.outer(levels, levels)


def _fit(values: np.ndarray, outcome: np.ndarray, batch: np.ndarray) -> _Fit:
    means = pd.DataFrame(values).groupby(batch).mean().to_numpy()
    mix = np.bincount(batch, outcome) / np.bincount(batch)
    x, y = outcome - mix[batch], values - means[batch]
    if not x.any():
        # No batch has both outcomes, so all that parts the batches may be the outcome.
        x, y = outcome - outcome.mean(), values - values.mean(axis=0)
    spread = max(x @ x, 1e-12)
    slopes = x @ y / spread
    residual_ss = ((y - np.outer(x, slopes)) ** 2).sum(axis=0)
    deviation = np.sqrt(residual_ss / max(len(x) - len(mix) - 1, 1))
    deviation = np.maximum(deviation, 1e-3)
    return _Fit(slopes / deviation, means / deviation, spread**-0.5)


def _shift_towards(
    name: str,
    outcome: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    batch: np.ndarray,
    names: list[str],
    noisy: bool,
) -> OutcomeShift:
    raw, corrected = _fit(before, outcome, batch), _fit(after, outcome, batch)
    strength = np.abs(raw.slopes)
    strong = strength >= _STRONG_SHARE * strength.max()
    axis = np.sign(raw.slopes) * strong / strong.sum()
    mix = np.bincount(batch, outcome) / np.bincount(batch)
    p = 2 * stats.norm.sf(strength.max() / raw.error) * len(strength)
    if noisy and p < 0.05:
        # Luck flattens the slopes by the share of the outcome's variance that the features explain.
        score = before @ axis
        score -= (np.bincount(batch, score) / np.bincount(batch))[batch]
        mix /= np.corrcoef(score, outcome - mix[batch])[0, 1] ** 2

    # Row i, column j: how much more like the outcome batch i looks than batch j, for the same patients.
    gap_before, gap_after = raw.gaps(axis, mix), corrected.gaps(axis, mix)
    # Equal means would open this gap. Whatever goes beyond it is scanner that was left in.
    gap_of_equal_means = -np.subtract.outer(mix, mix) * strength[strong].mean()
    shifts = np.minimum(gap_after, gap_of_equal_means)
    pair = np.unravel_index(shifts.argmax(), shifts.shape)
    if shifts[pair] <= 0:
        return OutcomeShift()
    moved = abs(gap_after[pair] - gap_before[pair]) > 0.01
    return OutcomeShift(float(shifts[pair]), names[pair[0]], name, bool(moved and p < 0.05))
