"""Whether the batches' ROIs differ in size, and whether a correction took that for the scanner.

Within a batch, the scanner is the same, so the slope of a feature on volume there is the patients' own. If
the batches' means follow volume far less steeply after a chain, the chain has removed a difference in size.
Features and volumes are normal scores, so that any rising or falling curve is a straight line.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from radharm.data.feature_names import grows_with_size, volume_columns
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.patients.case_mix import LARGEST_SHIFT
from radharm.evidence.statistics.association import associate, group_means
from radharm.plugin.fitting.rows import Rows
from radharm.plugin.step import Step

# A feature follows size if their correlation within batches is this strong, and this many standard errors.
_LEAST_CORRELATION = 0.3
_STANDARD_ERRORS = 2.5
# Size counts as removed if under this share of its effect is left, after a fall by at least the second.
_MOST_LEFT = 0.6
_LEAST_FALL = 0.25
_FEWEST_ROWS = 5


def size_is_the_patients(steps: Sequence[Step]) -> bool:
    """Whether no corrector has `keep_size: false`, by which a config says that sites outline differently."""
    return all(step.options.get("keep_size") is not False for step in steps)


def named_volume(steps: Sequence[Step]) -> str | None:
    """Give the column that a corrector's `keep_size` names."""
    options = (step.options.get("keep_size") for step in steps)
    return next((option for option in options if isinstance(option, str)), None)


def _volumes(
    table: pd.DataFrame, features: Sequence[str], named: str | None = None
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Give each volume column's name, its values or NaN, and the mask of the features of its ROIs."""
    columns = volume_columns(features, table.columns, named)
    for name in dict.fromkeys(columns.values()):
        volumes = Rows(table).numbers(name)
        own = np.array([columns.get(feature) == name for feature in features])
        yield name, np.where(np.isfinite(volumes) & (volumes > 0), volumes, np.nan), own


def _volumes_of(cohort: Cohort) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    return _volumes(cohort.table, cohort.features, named_volume(cohort.config.correctors))


def _may_hide_size(cohort: Cohort) -> np.ndarray:
    """Mask the features that grow with size and have no volume, if the batches' patients differ in those."""
    hidden = np.array([grows_with_size(name) for name in cohort.features])
    for _, volumes, own in _volumes_of(cohort):
        hidden &= ~own | np.isnan(volumes).all()
    if hidden.any():
        association = associate(cohort.values[:, hidden], cohort.batch.design, cohort.subjects)
        hidden &= bool(association.affected and not association.within_subjects)
    return hidden


def size_unknown(cohort: Cohort, corrected: np.ndarray) -> dict[str, Any] | None:
    """Name a feature of `_may_hide_size` that `corrected` has moved."""
    for position in np.flatnonzero(_may_hide_size(cohort)):
        before, after = cohort.values[:, position], corrected[:, position]
        # A map that is the same for all batches keeps the rows' order.
        both = _normal_scores(np.column_stack([before, after])[~np.isnan(before + after)])
        if (both[:, 0] != both[:, 1]).any():
            return {"batch": cohort.batch.name, "feature": cohort.features[position]}
    return None


def differing_sizes(cohort: Cohort) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Give the `_volumes` in which the batches' patients differ. Between rescans, size is the scanner's."""
    for name, volumes, own in _volumes_of(cohort):
        association = associate(np.log(volumes)[:, None], cohort.batch.design, cohort.subjects)
        if association.affected and not association.within_subjects:
            yield name, volumes, own


def size_is_at_stake(cohort: Cohort) -> bool:
    """Whether the batches' patients differ in size, or may do so unseen."""
    return any(differing_sizes(cohort)) or bool(_may_hide_size(cohort).any())


def sizes_apart(cohort: Cohort) -> dict[str, Any] | None:
    """Describe a gap that parts the batches by size: between the middle 80% of the ROIs of each."""
    for name, volumes, _ in differing_sizes(cohort):
        groups = _by_batch(cohort, volumes, cohort.real)
        order = groups.median().sort_values().index
        low, high = groups.quantile(0.1)[order], groups.quantile(0.9)[order]
        if any(high.iloc[:cut].max() < low.iloc[cut:].min() for cut in range(1, len(order))):
            return {"volume": name, **_extremes(groups.median())}
    return None


def _by_batch(cohort: Cohort, volumes: np.ndarray, rows: np.ndarray) -> "pd.api.typing.SeriesGroupBy":
    rows = rows & (cohort.batch.labels >= 0) & ~np.isnan(volumes)
    return pd.Series(volumes[rows]).groupby(np.array(cohort.batch.levels)[cohort.batch.labels[rows]])


def _extremes(medians: pd.Series) -> dict[str, Any]:
    return {"larger": medians.idxmax(), "smaller": medians.idxmin(), "ratio": medians.max() / medians.min()}


def size_loss(cohort: Cohort, corrected: np.ndarray) -> dict[str, Any] | None:
    """Describe the largest difference in size between batches that `corrected` has lost, if it lost one."""
    losses = []
    for name, volumes, own in differing_sizes(cohort):
        rows = cohort.real & (cohort.batch.labels >= 0) & ~np.isnan(volumes)
        rows &= ~np.isnan(corrected[:, own]).all(axis=1)
        batch = cohort.batch.labels[rows]
        if len(np.unique(batch)) < 2:
            continue
        size = _normal_scores(volumes[rows, None])
        size_means = group_means(size, batch)
        before, after = (_normal_scores(values[rows][:, own]) for values in (cohort.values, corrected))
        slopes = []
        for scores in (before, after):
            means = group_means(scores, batch)
            slopes.append((_slope(scores - means, size - size_means), _slope(means, size_means)))
        follows = _follows_size(before - group_means(before, batch), size - size_means)
        # A feature that was dropped, or whose rows keep their order, has lost nothing.
        follows &= after.any(axis=0) & (before != after).any(axis=0)
        loss = _loss(np.array(slopes)[..., follows], np.ptp(size_means))
        if loss:
            losses.append({"volume": name, **_extremes(_by_batch(cohort, volumes, rows).median()), **loss})
    return max(losses, key=lambda loss: loss["removed_sd"], default=None)


def size_loss_in_adoption(
    batch: str, raw: pd.DataFrame, harmonized: pd.DataFrame, medians: Mapping[str, float]
) -> dict[str, Any] | None:
    """Do as `size_loss` for one adopted batch, against the `medians` of the fit's volumes and features."""
    features = [name for name in medians if name in raw and name in harmonized]
    centres = np.array([medians[name] for name in features])
    for name, volumes, own in _volumes(raw, features):
        rows = ~np.isnan(volumes)
        if name not in medians or rows.sum() < _FEWEST_ROWS:
            continue
        # The fit's medians are ranked as one more row, which says how far from this batch they lie.
        size = _normal_scores(np.r_[medians[name], volumes[rows]][:, None])
        if not size[0, 0]:
            continue
        tables = [
            table[features].to_numpy(float, na_value=np.nan)[rows][:, own] for table in (raw, harmonized)
        ]
        before, after = (_normal_scores(np.vstack([centres[own], values])) for values in tables)
        slopes = [(_slope(scores[1:], size[1:]), scores[0] / size[0]) for scores in (before, after)]
        follows = _follows_size(before[1:], size[1:]) & after.any(axis=0) & (before != after).any(axis=0)
        loss = _loss(np.array(slopes)[..., follows], abs(size[0, 0]))
        # The test comes last, because `scipy.stats` takes longer to import than an adoption to run.
        log_ratios = np.log(volumes[rows] / medians[name])
        if loss and scipy.stats.wilcoxon(log_ratios, zero_method="zsplit").pvalue < 0.05:
            sizes = pd.Series([np.median(volumes[rows]), medians[name]], [batch, "the fit"])
            return {"volume": name, **_extremes(sizes), **loss}
    return None


def _loss(slopes: np.ndarray, size_gap: float) -> dict[str, Any] | None:
    """Judge the slopes on size, shaped (before and after, within and between batches, features)."""
    within, between = slopes[:, 0], slopes[:, 1]
    if not within.any(axis=1).all():
        return None
    left_before, left = (within * between).sum(axis=1) / (within**2).sum(axis=1)
    removed = (1 - max(left, 0)) * np.median(np.abs(within[1])) * size_gap
    if left > min(_MOST_LEFT, left_before - _LEAST_FALL) or removed <= LARGEST_SHIFT:
        return None
    return {
        "features": slopes.shape[2],
        "share_removed": float(1 - max(left, 0)),
        "removed_sd": float(removed),
    }


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """Replace each column's values by the normal quantiles of their ranks. A missing value becomes 0."""
    frame = pd.DataFrame(values)
    return np.nan_to_num(scipy.special.ndtri(((frame.rank() - 0.5) / frame.count()).to_numpy()))


def _slope(values: np.ndarray, size: np.ndarray) -> np.ndarray:
    size = size - size.mean()
    return (values * size).sum(axis=0) / max((size**2).sum(), 1e-12)


def _follows_size(values: np.ndarray, size: np.ndarray) -> np.ndarray:
    correlation = np.abs(_slope(values, size)) * size.std() / np.maximum(values.std(axis=0), 1e-12)
    return correlation >= max(_LEAST_CORRELATION, min(_STANDARD_ERRORS / np.sqrt(len(size)), 0.9))
