"""The covariates and ROI sizes of `adaptive`'s rows, and what size can explain of a batch's difference.

Features are compared on their own scales, as normal scores and as ranks. A feature that follows size stays a
straight line in size only if size is converted in the same way, so each of the three has its design matrix.
"""

from dataclasses import dataclass, replace

import numpy as np

from radharm_plugins.correctors.adaptive.normal_scores import fit_normal_scores
from radharm_plugins.correctors.adaptive.rank_tests import centred_ranks
from radharm_plugins.correctors.statistics.sizes import SizeTerm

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

    def within(self, rows: np.ndarray) -> "CaseMix":
        """The mix of some rows as a fit of their own would have it."""
        return CaseMix(self.covariates[rows], *self.term.among(self.sizes[rows]))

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


def share_beyond_doubt(step: np.ndarray, variance: np.ndarray, rise: np.ndarray) -> np.ndarray:
    """The share of a `step` with this `variance` that is certain, where size was taken to add `rise`."""
    doubt = _ERRORS**2 * variance + (_BEND * rise) ** 2
    return 1 - np.minimum(doubt / (step**2 + 1e-12), 1)
