"""How well a random forest detects a scan parameter in the features, with a confidence interval."""

import numpy as np
import pandas as pd

from radharm.evidence.cohort.outcome import auc
from radharm.evidence.cohort.parameters import Parameter
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.statistics import learners
from radharm.evidence.statistics.association import group_means
from radharm.evidence.statistics.splits import Estimate, folds, with_margin


def pooled_auc(
    labels: np.ndarray, scores: np.ndarray, units: np.ndarray, weights: np.ndarray | None = None
) -> Estimate | None:
    """Compute the AUC of the scores that are not NaN, or None for under two batches.

    Hanley and McNeil's (1982) interval counts the `units`, subjects or scans, and not the rows.
    """
    rows = ~np.isnan(scores).any(axis=1)
    weights = np.ones(scores.shape) if weights is None else weights
    pooled = auc(labels[rows], scores[rows], weights[rows])
    if np.isnan(pooled):
        return None
    cells = np.unique(np.column_stack([labels, units])[rows], axis=0)
    sizes = np.bincount(cells[:, 0])
    # Rows of unequal weights tell only as much as this share of them would at equal weights.
    own_weights = weights[rows, labels[rows]]
    effective_share = own_weights.mean() ** 2 / (own_weights**2).mean()
    largest = max(sizes.max(), len(cells) // 2)
    majority = max(1, effective_share * largest)
    minority = max(1, effective_share * (len(cells) - largest))
    # A small sample can reach an AUC of 1 by luck, where the formula gives no width. Shrink it towards 0.5.
    a = (pooled * (majority + minority) + 1) / (majority + minority + 2)
    variance = (
        a * (1 - a) + (minority - 1) * (a / (2 - a) - a**2) + (majority - 1) * (2 * a**2 / (1 + a) - a**2)
    )
    return with_margin(pooled, 1.96 * np.sqrt(variance / (minority * majority)))


def has_rescans(cohort: Cohort, parameter: Parameter) -> bool:
    """Whether most subjects were scanned at several settings of the parameter."""
    rows = parameter.labels >= 0
    settings = pd.Series(parameter.labels[rows]).groupby(cohort.subjects[rows]).nunique()
    return bool((settings > 1).mean() > 0.5)


def auc_within_subjects(cohort: Cohort, parameter: Parameter, values: np.ndarray) -> Estimate | None:
    """Find a parameter by comparing a subject's scans with each other.

    A protocol may change each material of a phantom in a way of its own. A forest that is tested on a
    material it has never seen misses that. So where a subject has several scans at one setting, the folds
    divide the scans; otherwise they divide the subjects. Each subject's mean is subtracted first.

    Args:
        cohort: The table's subjects and scans.
        parameter: What to find.
        values: The features, raw or corrected.

    Returns:
        The held-out AUC, or None unless most subjects were scanned at several settings.
    """
    if not has_rescans(cohort, parameter):
        return None
    rows = (parameter.labels >= 0) & ~np.isnan(values).all(axis=1)
    labels, subjects = parameter.labels[rows], cohort.subjects[rows]
    design = pd.DataFrame({"subject": subjects, "label": labels, "scan": cohort.scans[rows]})
    inputs = values[rows] - group_means(values[rows], subjects)
    units = subjects
    if (design.groupby(["subject", "label"])["scan"].nunique() > 1).mean() > 0.5:
        inputs, units = np.hstack([inputs, values[rows]]), design["scan"].to_numpy()

    seed = cohort.config.evaluate.seed
    scores = np.full((len(labels), len(parameter.levels)), np.nan)
    test_masks = folds(units, labels, 5, seed)
    if len(test_masks) < 2:
        return None
    for test in test_masks:
        split = learners.SplitData.standardized(inputs[~test], inputs[test], subjects[~test], seed)
        scores[test] = learners.forest(split, labels[~test], len(parameter.levels))
    # One scan of a phantom holds several materials, and each counts as a measurement.
    measurements = design.assign(scan=units).groupby(["subject", "scan"]).ngroup().to_numpy()
    return pooled_auc(labels, scores, measurements)
