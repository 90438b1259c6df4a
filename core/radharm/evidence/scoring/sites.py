"""Leaving out one batch, called a site here: the rows to train on, to adopt from and to score."""

from dataclasses import dataclass

import numpy as np

from radharm.errors import InputError, listed
from radharm.evidence.cohort.table import Cohort

# A site is adopted from at least five subjects, and scored on as many.
MIN_SITE_SUBJECTS = 10
_MIN_SITES = 3


@dataclass(frozen=True)
class Site:
    """A batch to leave out. Each array is a mask over the cohort's rows.

    Attributes:
        name: The batch's name.
        code: Its position among the cohort's batches.
        rows: Its real rows.
        train: The rows of the other batches that correctors and outcome models are fitted on.
        unseen: Those of its rows whose subject has no training row. Only these are scored.
    """

    name: str
    code: int
    rows: np.ndarray
    train: np.ndarray
    unseen: np.ndarray

    def draw(self, cohort: Cohort, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw the subjects to adopt from. Return the mask of their rows, and that of the rows to score."""
        settings = cohort.config.evaluate
        rng = np.random.default_rng([settings.seed, self.code, number])
        # Subjects who are also in the training rows cannot be scored, so they are used first.
        seen = rng.permutation(np.unique(cohort.subjects[self.rows & ~self.unseen]))
        unseen = rng.permutation(np.unique(cohort.subjects[self.unseen]))
        size = min(settings.adopt_from, (len(seen) + len(unseen)) // 2)
        adopted = self.rows & np.isin(cohort.subjects, np.r_[seen, unseen][:size])
        return adopted, self.unseen & ~adopted


def choose_sites(cohort: Cohort) -> list[Site]:
    """List the batches that have enough subjects to be left out. The others only ever train.

    Raises:
        InputError: There are under three batches, or none is large enough.
    """
    batch = cohort.batch
    if len(batch.levels) < _MIN_SITES:
        raise InputError(
            f"`split: batch` needs {_MIN_SITES} batches, so that two are left to fit on, and {batch.name} "
            f"has {len(batch.levels)}: {listed(batch.levels)}. Leave `split` out to split the subjects."
        )
    sites = []
    for code in range(len(batch.levels)):
        rows = cohort.real & (batch.labels == code)
        if len(np.unique(cohort.subjects[rows])) >= MIN_SITE_SUBJECTS:
            sites.append(_leave_out(cohort, code, rows))
    if not sites:
        raise InputError(
            f"`split: batch` needs a batch of {MIN_SITE_SUBJECTS} subjects, and {batch.name} has none. "
            "Leave `split` out to split the subjects instead."
        )
    return sites


def _leave_out(cohort: Cohort, code: int, rows: np.ndarray) -> Site:
    """Keep each subject on one side. Of those who were also scanned elsewhere, half are trained on."""
    labels, subjects = cohort.batch.labels, cohort.subjects
    elsewhere = (labels >= 0) & (labels != code)
    travelling = np.intersect1d(subjects[rows], subjects[elsewhere & cohort.real])
    rng = np.random.default_rng([cohort.config.evaluate.seed, code])
    staying = rng.permutation(travelling)[: len(travelling) // 2]
    of_site = np.isin(subjects, subjects[labels == code])
    stays = np.isin(subjects, staying)
    noisy_copies = cohort.simulated & (labels < 0) & ~of_site
    train = (elsewhere & (stays | ~of_site)) | noisy_copies
    return Site(cohort.batch.levels[code], code, rows, train, unseen=rows & ~stays)
