"""The measurements of `radharm audit`."""

from functools import partial

import numpy as np

from radharm.evidence.cohort.heldout import correct
from radharm.evidence.cohort.parameters import Parameter, distinct_by_name
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.findings import Findings
from radharm.evidence.scanner.effect import measure
from radharm.evidence.scanner.repeats import repeats_by_parameter
from radharm.evidence.scanner.structure import cluster, draw_sample

_MAX_CLASSIFIED = 4


def audit_cohort(cohort: Cohort, corrected: np.ndarray | None) -> Findings:
    """Measure every scan parameter's effect, the agreement of repeat scans, and the clusters.

    Args:
        cohort: The raw table.
        corrected: The features after the config's correctors were fitted on all rows; None without any.
    """
    stages = {"before": cohort.values}
    chain = None
    if corrected is not None:
        stages["after"] = corrected
        chain = partial(correct, cohort, cohort.config)
    measurement = measure(cohort, _parameters_to_classify(cohort), chain)
    sample = draw_sample(cohort, stages)
    findings = Findings(
        cohort,
        measurement,
        repeats=repeats_by_parameter(cohort, measurement.values),
        sample=sample,
        clusters=cluster(cohort, sample) if sample else None,
    )
    return findings if corrected is None else findings.with_output(corrected, cohort.config.correctors)


def _parameters_to_classify(cohort: Cohort) -> list[Parameter]:
    """Choose the few parameters that get a forest: the batch, its parts, then those that explain most."""
    strongest = sorted(
        cohort.parameters, key=lambda parameter: cohort.association(parameter).strength, reverse=True
    )
    ordered = distinct_by_name([cohort.batch, *cohort.batch_parameters, *strongest])
    return ordered[: max(_MAX_CLASSIFIED, len(cohort.batch_parameters) + 1)]
