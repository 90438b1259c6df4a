"""One candidate's scores, gathered over all splits."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from radharm.evaluation.candidates import Candidate
from radharm.evaluation.case_mix import OutcomeShift, outcome_shift, same_case_mix
from radharm.evaluation.heldout import correct, describe_failure
from radharm.evaluation.splits import Estimate, estimate
from radharm.evaluation.study import Study
from radharm.evaluation.trial import Score


@dataclass(frozen=True)
class Method:
    """A candidate that could be scored in every split. `shift` is that of its fit on all rows."""

    candidate: Candidate
    scores: list[Score]
    shift: OutcomeShift | None = None

    @property
    def label(self) -> str:
        return self.candidate.label

    def figure(self, name: str) -> np.ndarray:
        return np.array([score.figures.get(name, np.nan) for score in self.scores], float)

    def estimate(self, name: str) -> Estimate:
        return estimate(self.figure(name))

    def against(self, other: "Method", name: str) -> Estimate:
        """This method's figure less the other's, split by split."""
        return estimate(self.figure(name) - other.figure(name), (-1, 1))

    def mean_of(self, attribute: str) -> np.ndarray | None:
        """The mean over the splits of one of `Score`'s arrays."""
        arrays = [array for score in self.scores if (array := getattr(score, attribute)) is not None]
        return pd.DataFrame(np.array(arrays, float)).mean().to_numpy() if arrays else None

    @property
    def log_rank_p(self) -> float:
        return float(pd.Series(self.figure("log_rank_p")).dropna().median())

    @property
    def refused(self) -> Counter[str]:
        """By reason, the rows that were refused in any split in which they were held out."""
        return Counter({row: why for score in self.scores for row, why in score.refused.items()}.values())


def collect(
    study: Study, candidates: Sequence[Candidate], trials: Sequence[Mapping[str, Score | str]]
) -> tuple[list[Method], dict[str, str]]:
    """Gather the trials by method, and say why the others failed. One failed split leaves no score."""
    methods, failed = [], {}
    for candidate in candidates:
        results = [trial[candidate.label] for trial in trials]
        scores = [result for result in results if isinstance(result, Score)]
        if len(scores) < len(results):
            first = next(result for result in results if isinstance(result, str))
            failed[candidate.label] = f"In {len(results) - len(scores)} of {len(results)} splits: {first}"
            continue
        try:
            methods.append(Method(candidate, scores, _shift(study, candidate)))
        except Exception as error:
            failed[candidate.label] = f"On all rows: {describe_failure(error)}"
    return methods, failed


def _shift(study: Study, candidate: Candidate) -> OutcomeShift | None:
    """The shift in the table that the user would get, from a fit on all rows."""
    if study.outcome is None or not candidate.config.correctors:
        return None
    if same_case_mix(study):
        return OutcomeShift()
    return outcome_shift(study, correct(study, candidate.config, np.ones(len(study.table), bool)).values)
