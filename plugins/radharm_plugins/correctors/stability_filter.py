"""Dropping the features that a side study shows to be unstable: the usual alternative to DAFIT."""

import warnings
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from radharm import Corrector, InputError, Rows
from radharm.toolkit import ReferenceOption, SubjectOption, ccc
from radharm_plugins.side_study import SideStudies, SideStudy, load_side_studies

_THRESHOLDS = {"ccc": 0.8, "t-test": 0.05}


class StabilityFilter(Corrector):
    """Drops the features that side studies, such as rescans, show to be unstable.

    A feature stays if it passes between the reference condition and every other, in every study.

    Args:
        side_study: The side studies' tables, as for `dafit`. By default, the fitted table.
        subject: The columns that pair a subject's rows across conditions.
        condition: The column whose labels are compared, such as the kernel.
        reference: The condition that the others are compared with.
        test: By default `ccc` for a paired study, and `t-test` for an unpaired one.
        threshold: The lowest CCC (0.8) or p-value (0.05) that passes.

    Example:
        >>> from radharm.testing import example_table
        >>> from radharm_plugins.correctors.stability_filter import StabilityFilter
        >>> step = StabilityFilter(subject="patient_id", condition="acq_exposure_mas", threshold=0.5)
        >>> set(step.fit(example_table()).left_alone_.values())
        {'stable'}
    """

    name = "stability_filter"
    learns_from_simulated_rows = True

    side_study: SideStudies = ()
    subject: SubjectOption = None
    condition: str | None = None
    reference: ReferenceOption = None
    test: Literal["ccc", "t-test"] | None = None
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None

    # Its whole state is the inherited `dropped_`.
    state_version = 1

    @classmethod
    def options_for(
        cls, batch: Sequence[Any], covariates: Sequence[str] = (), subject: str | None = None
    ) -> dict[str, Any] | None:
        return None

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        measured = np.zeros(len(self.features_), dtype=bool)
        for study in load_side_studies(self, self.features_, rows.table):
            test = self.test or ("t-test" if study.subject is None else "ccc")
            threshold = _THRESHOLDS[test] if self.threshold is None else self.threshold
            scores = np.fmin.reduce(
                [_score(study, test, *pair) for pair in study.comparisons(study.reference)]
            )
            measured |= ~np.isnan(scores)
            self.drop(
                scores < threshold,
                f"{'CCC' if test == 'ccc' else 'p'} < {threshold:g} across {study.condition}",
            )
        self.drop(~measured, "too few values in the side study")
        if len(self.dropped_) == len(self.features_):
            raise InputError(
                f"{self.name} would drop all {len(self.features_)} features. Lower its `threshold`."
            )
        self.leave_alone(np.ones_like(measured), "stable")

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        return values


def _score(study: SideStudy, test: str, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    if test == "ccc":
        if study.subject is None:
            raise InputError(
                f"{study.name}: the CCC needs pairs. Name them with `subject`, or use `test: t-test`."
            )
        return ccc(before, after)

    from scipy import stats

    t_test = stats.ttest_ind if study.subject is None else stats.ttest_rel
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        p_values = t_test(before, after, nan_policy="omit").pvalue
    # No test is possible on values that do not vary, and no change is stable.
    both = np.vstack([before, after])
    unchanged = np.fmin.reduce(both) == np.fmax.reduce(both)
    if study.subject is not None:
        unchanged |= np.fmax.reduce(np.abs(after - before)) == 0
    return np.where(unchanged, 1.0, p_values)
