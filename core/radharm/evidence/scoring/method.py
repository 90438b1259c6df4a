"""One candidate's scores, gathered over all splits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from radharm.evidence.cohort.heldout import correct
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.finding import Finding
from radharm.evidence.patients.case_mix import OutcomeShift, same_case_mix
from radharm.evidence.patients.harms import by_each_batch, find_harms, largest_shift
from radharm.evidence.patients.sizes import size_is_at_stake
from radharm.evidence.scoring.candidates import Candidate
from radharm.evidence.scoring.split import Score
from radharm.evidence.statistics.splits import Estimate, bootstrap_estimate, estimate
from radharm.plugin.registry import describe_failure


@dataclass(frozen=True)
class WholeFit:
    """What a candidate's fit on all rows does to the patients, as in the table that the user would get."""

    shift: OutcomeShift | None = None
    harms: Sequence[Finding] = ()


@dataclass(frozen=True)
class Method:
    """A candidate that was scored in every split.

    Attributes:
        candidate: The chain.
        scores: Its result in each split or, where sites were left out, in each bootstrap sample.
        whole_fit: What its fit on all rows does to the patients.
        sites: Its metrics at each site that was left out, by the site's name.
    """

    candidate: Candidate
    scores: list[Score]
    whole_fit: WholeFit = WholeFit()
    sites: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.candidate.label

    @property
    def shift(self) -> OutcomeShift | None:
        return self.whole_fit.shift

    def per_split(self, name: str) -> np.ndarray:
        """Return a metric's value in each split; NaN where it could not be computed."""
        return np.array([score.metrics.get(name, np.nan) for score in self.scores], float)

    def estimate(self, name: str, bounds: tuple[float, float] = (0, 1)) -> Estimate:
        """Return a metric's mean over the splits, with its interval."""
        return self._interval(self.per_split(name), bounds)

    def difference_from(self, other: "Method", name: str, limit: float = 1) -> Estimate:
        """Estimate this method's metric minus the other's, paired by split."""
        return self._interval(self.per_split(name) - other.per_split(name), (-limit, limit))

    def _interval(self, values: np.ndarray, bounds: tuple[float, float]) -> Estimate:
        if self.sites:
            return bootstrap_estimate(values, bounds)
        return estimate(values, bounds)

    def mean_of(self, attribute: str) -> np.ndarray | None:
        """Average one of the arrays of `Score` over the splits that have it."""
        arrays = []
        for score in self.scores:
            array = getattr(score, attribute)
            if array is not None:
                arrays.append(array)
        if not arrays:
            return None
        return pd.DataFrame(np.array(arrays, float)).mean().to_numpy()

    @property
    def log_rank_p(self) -> float:
        return float(pd.Series(self.per_split("log_rank_p")).dropna().median())

    @property
    def refused(self) -> Counter[str]:
        """The number of rows that were refused while held out, by reason. Each row counts once."""
        reason_by_row: dict[int, str] = {}
        for score in self.scores:
            reason_by_row |= score.refused
        return Counter(reason_by_row.values())


def collect_methods(
    candidates: Sequence[Candidate],
    fits: Sequence[WholeFit | str],
    splits: Sequence[Mapping[str, Score | str]],
) -> tuple[list[Method], dict[str, str]]:
    """Gather each candidate's scores, or say why it has none. One failed split rules a candidate out."""
    methods, failed = [], {}
    for candidate, fit in zip(candidates, fits, strict=True):
        results = [split[candidate.label] for split in splits]
        scores = [result for result in results if isinstance(result, Score)]
        if len(scores) < len(results):
            first = next(result for result in results if isinstance(result, str))
            failed[candidate.label] = f"In {len(results) - len(scores)} of {len(results)} splits: {first}"
        elif isinstance(fit, str):
            failed[candidate.label] = fit
        else:
            methods.append(Method(candidate, scores, fit))
    return methods, failed


def fit_on_all_rows(cohort: Cohort, candidate: Candidate) -> WholeFit | str:
    """Check the table that the user would get from a fit on all rows, or say why that fit fails."""
    if not candidate.config.correctors:
        return WholeFit()
    cohorts = by_each_batch(cohort, candidate.config.correctors)
    same_outcomes = cohort.outcome is None or all(map(same_case_mix, cohorts))
    shift = None if cohort.outcome is None else OutcomeShift()
    if same_outcomes and not any(map(size_is_at_stake, cohorts)):
        return WholeFit(shift)
    try:
        corrected = correct(cohort, candidate.config, cohort.all_rows).values
    except Exception as error:
        return f"On all rows: {describe_failure(error)}"
    return WholeFit(
        shift if same_outcomes else largest_shift(cohorts, corrected), find_harms(cohorts, corrected)
    )
