"""Principal components of standardized features, frozen so that new rows can be scored on them."""

import numpy as np

from radharm import Rows
from radharm_plugins.correctors.zscore import mean_and_deviation

# `mean`, `deviation`, `axes` (components by features) and each component's `share` of the variance.
Components = dict[str, np.ndarray]

_MOSTLY_PRESENT = 0.8
# A value this many SDs from the mean shifts the other features of its row noticeably.
_WILD = 50


def fit_components(values: np.ndarray, used: np.ndarray) -> Components:
    """The components of the `used` features, largest first. A missing value counts as its feature's mean."""
    mean, deviation = mean_and_deviation(values)
    standard = np.nan_to_num((values - mean) / deviation, copy=False)[:, used]
    if len(standard) > standard.shape[1]:
        standard = np.linalg.qr(standard, mode="r")
    _, singular, directions = np.linalg.svd(standard, full_matrices=False)
    real = singular > 1e-8 * singular[:1]
    axes = np.zeros((real.sum(), values.shape[1]))
    axes[:, used] = directions[real]
    return {
        "mean": mean,
        "deviation": deviation,
        "axes": axes,
        "share": singular[real] ** 2 / (singular**2).sum(),
    }


def only(components: Components, chosen: np.ndarray) -> Components:
    """The chosen components."""
    return {**components, "axes": components["axes"][chosen], "share": components["share"][chosen]}


def score(values: np.ndarray, components: Components) -> np.ndarray:
    """Rows by components."""
    standard = np.nan_to_num((values - components["mean"]) / components["deviation"], copy=False)
    return standard @ components["axes"].T


def rebuild(scores: np.ndarray, components: Components) -> np.ndarray:
    """What these scores add to each feature."""
    return scores @ components["axes"] * components["deviation"]


def mark_doubtful(values: np.ndarray, rows: Rows, components: Components, names: list[str]) -> None:
    """Mark the rows whose scores are too small for lack of features, or are swamped by a wild one."""
    weights = (components["axes"] ** 2).sum(axis=0)
    rows.mark(~np.isnan(values) @ weights < _MOSTLY_PRESENT * weights.sum(), "many features are missing")
    wild = (np.abs(values - components["mean"]) > _WILD * components["deviation"]) & (weights > 0)
    chosen = wild.any(axis=1)
    rows.mark(chosen, [f"a wild {names[at]} shifts the other features" for at in wild[chosen].argmax(axis=1)])
