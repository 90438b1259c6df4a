"""How well a forest finds a scan parameter in the features, and how sure that figure is."""

import numpy as np
import pandas as pd

from radharm.evaluation import learners
from radharm.evaluation.outcome import auc
from radharm.evaluation.parameters import Parameter
from radharm.evaluation.splits import Estimate, around, folds
from radharm.evaluation.study import Study

_NAMES_THE_SCAN = ("series_uid", "Image")


def pooled_auc(labels: np.ndarray, scores: np.ndarray, units: np.ndarray) -> Estimate | None:
    """Compute the AUC of all held-out scores, with Hanley and McNeil's (1982) interval.

    Args:
        labels: Each row's batch.
        scores: Each row's score for each batch; NaN where the row was not scored.
        units: Each row's subject or scan. The interval counts these, and not the rows.

    Returns:
        The estimate, or None where fewer than two batches were scored.

    Example:
        >>> pooled_auc(study.batch.labels, scores, study.subjects)["low"] > 0.5
    """
    rows = ~np.isnan(scores).any(axis=1)
    pooled = auc(labels[rows], scores[rows])
    if np.isnan(pooled):
        return None
    cells = np.unique(np.column_stack([labels, units])[rows], axis=0)
    sizes = np.bincount(cells[:, 0])
    many = max(sizes.max(), len(cells) // 2)
    few = len(cells) - many
    # The formula has no width at an AUC of 1, which few rows reach by luck.
    a = (pooled * len(cells) + 1) / (len(cells) + 2)
    variance = a * (1 - a) + (few - 1) * (a / (2 - a) - a**2) + (many - 1) * (2 * a**2 / (1 + a) - a**2)
    return around(pooled, 1.96 * np.sqrt(variance / (few * many)))


def has_rescans(study: Study, parameter: Parameter) -> bool:
    """Whether most subjects were scanned at several settings of the parameter."""
    rows = parameter.labels >= 0
    settings = pd.Series(parameter.labels[rows]).groupby(study.subjects[rows]).nunique()
    return bool((settings > 1).mean() > 0.5)


def auc_within_subjects(study: Study, parameter: Parameter, values: np.ndarray) -> Estimate | None:
    """Find a parameter by comparing a subject's scans with each other.

    A protocol may change each material of a phantom in a way of its own. A forest that is tested on a
    material it has never seen misses that. So where a subject has several scans at one setting, the folds
    divide the scans; otherwise they divide the subjects, each less its own mean.

    Args:
        study: The table's subjects and scans.
        parameter: What to find.
        values: The features, raw or corrected.

    Returns:
        The held-out AUC, or None unless most subjects were scanned at several settings.

    Example:
        >>> auc_within_subjects(study, study.batch, study.values)
    """
    if not has_rescans(study, parameter):
        return None
    rows = (parameter.labels >= 0) & ~np.isnan(values).all(axis=1)
    labels, subjects = parameter.labels[rows], study.subjects[rows]
    design = pd.DataFrame({"subject": subjects, "label": labels, "scan": _scans(study)[rows]})
    features = pd.DataFrame(values[rows])
    inputs = (features - features.groupby(subjects).transform("mean")).to_numpy()
    units = subjects
    if (design.groupby(["subject", "label"])["scan"].nunique() > 1).mean() > 0.5:
        inputs, units = np.hstack([inputs, values[rows]]), design["scan"].to_numpy()

    seed = study.config.evaluate.seed
    scores = np.full((len(labels), len(parameter.levels)), np.nan)
    tests = folds(units, labels, 5, seed)
    if len(tests) < 2:
        return None
    for test in tests:
        task = learners.Task.of(inputs[~test], inputs[test], subjects[~test], seed)
        scores[test] = learners.forest(task, labels[~test], len(parameter.levels))
    # Each subject in a scan of a phantom is a measurement of its own.
    return pooled_auc(
        labels, scores, design.assign(scan=units).groupby(["subject", "scan"]).ngroup().to_numpy()
    )


def _scans(study: Study) -> np.ndarray:
    """A code for each row's scan. Where no column names it, each distinct row is a scan."""
    for name in _NAMES_THE_SCAN:
        if name in study.table and study.table[name].notna().all():
            return pd.factorize(study.table[name])[0]
    return np.unique(np.nan_to_num(study.values), axis=0, return_inverse=True)[1]
