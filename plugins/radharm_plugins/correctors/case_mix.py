"""The covariates and ROI sizes of `adaptive`'s rows, and what size can explain of a batch's difference.

Features are compared on their own scales, as normal scores and as ranks. A feature that follows size stays a
straight line in size only if size is converted in the same way, so each of the three has its design matrix.
"""

from dataclasses import dataclass, replace

import numpy as np

from radharm_plugins.correctors.batch_design import batch_effects, filled, group_means
from radharm_plugins.correctors.normal_scores import fit_normal_scores
from radharm_plugins.correctors.quantile_maps import subtract_batch_means
from radharm_plugins.correctors.rank_tests import centred_ranks
from radharm_plugins.correctors.sizes import SizeTerm

# Across a gap in size, a feature's line may be off by this many standard errors, and this share of its rise.
_ERRORS = 1.5
_BEND = 0.7


@dataclass(frozen=True)
class CaseMix:
    """The rows' design matrix of covariates, and their standardized log volumes, none of which is missing."""

    covariates: np.ndarray
    sizes: np.ndarray
    term: SizeTerm

    def __getitem__(self, rows: np.ndarray) -> "CaseMix":
        return replace(self, covariates=self.covariates[rows], sizes=self.sizes[rows])

    @property
    def size_terms(self) -> int:
        """How many columns at the end of `for_scales` and `for_scores` stand for size."""
        return self.term.design(self.sizes[:0]).shape[1]

    def for_scales(self) -> np.ndarray:
        """The design matrix for features on their own scales, or in scores that are linear in those."""
        return np.hstack([self.covariates, self.term.design(self.sizes)])

    def for_scores(self) -> np.ndarray:
        """The design matrix for normal scores."""
        if not self.sizes.size:
            return self.covariates
        return np.hstack([self.covariates, self.term.design(fit_normal_scores(self.sizes).of(self.sizes))])

    def for_ranks(self) -> np.ndarray:
        """The design matrix for tests on ranks. It bends more freely, lest size pass for a batch effect."""
        ranks = centred_ranks(self.sizes)
        return np.hstack([self.covariates, ranks, np.abs(ranks), ranks * np.abs(ranks)])


def share_beyond_size(scores: np.ndarray, batch: np.ndarray, mix: CaseMix, upper: np.ndarray) -> np.ndarray:
    """For each feature, the share of the step to the batches of larger ROIs that size cannot explain.

    Args:
        scores: The features on their own scales.
        batch: Each row's batch.
        mix: The rows' covariates and sizes.
        upper: A mask of the rows whose batches lie above a gap in size.
    """
    scores, side = filled(scores, batch), upper.astype(int)
    fit = batch_effects(scores, batch, mix.for_scales())
    step, observed, distance = (
        np.diff(group_means(part, side), axis=0)[0] for part in (fit.means[batch], scores, mix.sizes)
    )
    scatter = (subtract_batch_means(mix.sizes, batch) ** 2).sum(axis=0) + 1e-12
    noise = (distance**2 / scatter).max() + (1 / np.bincount(side)).sum()
    variance = (fit.residuals**2).sum(axis=0) / max(fit.degrees_of_freedom, 1)
    return share_beyond_doubt(step, noise * variance, observed - step)


def share_beyond_doubt(step: np.ndarray, variance: np.ndarray, rise: np.ndarray) -> np.ndarray:
    """The share of a `step` with this `variance` that is certain, where size was taken to add `rise`."""
    doubt = _ERRORS**2 * variance + (_BEND * rise) ** 2
    return 1 - np.minimum(doubt / (step**2 + 1e-12), 1)
