"""Whether the rows cluster by scanner or by biology, and how much a chain changes that."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from radharm.evidence.cohort.outcome import ClassOutcome, SurvivalOutcome
from radharm.evidence.cohort.parameters import Parameter
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.statistics import clusters
from radharm.evidence.statistics.learners import standardize
from radharm.evidence.statistics.survival import log_rank_p
from radharm.plugin.fitting.regression import false_discovery_rates

MAX_ROWS = 800


@dataclass(frozen=True)
class Sample:
    """The rows that are mapped and clustered.

    Attributes:
        rows: Their positions in the table.
        z: Their standardized features at each stage.
        components: For each stage, their first two principal components and the variance share of each.
    """

    rows: np.ndarray
    z: dict[str, np.ndarray]
    components: dict[str, tuple[np.ndarray, np.ndarray]]


def draw_sample(cohort: Cohort, stages: dict[str, np.ndarray]) -> Sample | None:
    """Draw up to 800 rows that have a batch and values at every stage. None if too few, or all alike."""
    seed = cohort.config.evaluate.seed
    usable = cohort.batch.labels >= 0
    for values in stages.values():
        usable &= ~np.isnan(values).all(axis=1)
    rows = np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(usable))[:MAX_ROWS])
    if len(rows) < 3:
        return None
    z, components = {}, {}
    for stage, values in stages.items():
        z[stage] = standardize(values[rows])[0]
        if not z[stage].any():
            return None
        components[stage] = clusters.principal_components(z[stage], seed)
    return Sample(rows, z, components)


def cluster(cohort: Cohort, sample: Sample) -> dict[str, Any]:
    """Cluster the sample at each stage, for the `clusters` part of summary.json."""
    seed, outcome = cohort.config.evaluate.seed, cohort.outcome
    groupings = {"batch": cohort.batch.labels[sample.rows]}
    if isinstance(outcome, ClassOutcome) and (outcome.labels[sample.rows] >= 0).any():
        groupings["target"] = outcome.labels[sample.rows]

    summary: dict[str, Any] = {"rows": len(sample.rows), "after": None, "share_changed": None}
    summary["chance_purity"] = {name: _chance_purity(labels) for name, labels in groupings.items()}
    memberships = {}
    for stage, z in sample.z.items():
        membership = memberships[stage] = clusters.two_medoids(z)
        purity = {}
        for name, labels in groupings.items():
            purity[name] = clusters.k_means_purity(z[labels >= 0], labels[labels >= 0], seed)
        summary[stage] = {
            "purity": purity,
            "sizes": np.bincount(membership),
            "parameter_q": _parameter_q_values(cohort, sample.rows, membership),
        }
        if isinstance(outcome, SurvivalOutcome):
            known = (cohort.real & (outcome.labels >= 0))[sample.rows]
            summary[stage]["log_rank_p"] = log_rank_p(outcome.events[sample.rows[known]], membership[known])
    if "after" in memberships:
        summary["share_changed"] = clusters.share_changed(memberships["before"], memberships["after"])
    return summary


def cluster_sensitivity(sample: Sample, seed: int) -> dict[str, Any]:
    """Summarize how many rows change cluster as features are dropped. This is safe to run in a thread."""
    curves = {}
    for name, changed in clusters.sensitivity(sample.z["before"], sample.z.get("after"), seed).items():
        curves[name] = {"mean": changed.mean(axis=1), "sd": changed.std(axis=1)}
    return {"dropped": clusters.DROPPED_SHARES, "changed": curves}


def _chance_purity(labels: np.ndarray) -> float:
    """Compute the purity of a single cluster, which is the share of the commonest label."""
    return np.bincount(labels[labels >= 0]).max() / (labels >= 0).sum()


def _parameter_q_values(cohort: Cohort, rows: np.ndarray, membership: np.ndarray) -> dict[str, float]:
    """Test whether each parameter differs between the two clusters, with false discovery rate control."""
    p_values = {parameter.name: _difference_p(parameter, rows, membership) for parameter in cohort.parameters}
    return dict(zip(p_values, false_discovery_rates(np.array(list(p_values.values()))), strict=True))


def _difference_p(parameter: Parameter, rows: np.ndarray, groups: np.ndarray) -> float:
    """Compare two clusters by Kruskal-Wallis if the parameter is continuous, and otherwise by chi-square."""
    from sklearn.metrics.cluster import contingency_matrix

    known = parameter.labels[rows] >= 0
    counts = contingency_matrix(groups[known], parameter.labels[rows][known])
    if min(counts.shape) < 2:
        return 1.0
    if parameter.numbers is None:
        return scipy.stats.chi2_contingency(counts, correction=False).pvalue
    numbers = parameter.numbers[rows]
    return scipy.stats.kruskal(numbers[known & (groups == 0)], numbers[known & (groups == 1)]).pvalue
