"""The per-feature table of `compare`, which shows one of its methods."""

from functools import partial

import pandas as pd

from radharm.evidence.cohort.heldout import correct
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.feature_effects import feature_effects
from radharm.evidence.findings import Findings
from radharm.evidence.scanner.effect import measure
from radharm.evidence.scanner.repeats import repeats_by_parameter
from radharm.evidence.scoring.method import Method
from radharm.evidence.scoring.ranking import Comparison


def leading_method(comparison: Comparison) -> Method | None:
    """Give the recommended correction or, if there is none, the one that leaves the batch hardest to find."""
    chosen = comparison.choice[0]
    if chosen is not comparison.raw:
        return chosen
    return min(
        comparison.methods[1:], key=lambda method: method.estimate("scanner_auc")["mean"], default=None
    )


def effects_of_method(cohort: Cohort, method: Method | None) -> pd.DataFrame:
    """Cross-validate one of `compare`'s methods as `audit` would, but without a classifier."""
    chain = partial(correct, cohort, method.candidate.config) if method else None
    measurement = measure(cohort, [], chain)
    findings = Findings(cohort, measurement, repeats_by_parameter(cohort, measurement.values))
    return feature_effects(findings, method.label if method else "")
