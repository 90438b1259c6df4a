"""Agreement between scans of the same subject under different settings.

A unit is what was scanned repeatedly: one ROI of one subject. CS and ES are the correctability score and the
evaluation score of Zhovannik et al. (2019).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import scipy

from radharm.data.columns import AUGMENTATION, SOURCE_ROW
from radharm.data.labels import label_keys, label_positions
from radharm.evidence.cohort.parameters import Parameter, distinct_by_name
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.statistics.association import varying_columns
from radharm.options.roles import Role
from radharm.plugin.fitting import agreement as scores
from radharm.plugin.fitting.agreement import ccc, icc
from radharm.plugin.fitting.frames import FeatureFrame
from radharm.plugin.fitting.rows import Rows, simulated_rows
from radharm.plugin.step import values_in_steps

ROBUST_ICC = 0.8
_MIN_UNITS = 3
_MAX_LEVELS = 15


@dataclass(frozen=True)
class Repeats:
    """`icc` and `ccc` have each stage's value for each feature; `summary` is the part of summary.json."""

    icc: dict[str, np.ndarray]
    ccc: dict[str, np.ndarray]
    summary: dict[str, Any]


def repeats_by_parameter(cohort: Cohort, stages: dict[str, np.ndarray]) -> dict[str, Repeats]:
    """Assess the agreement of repeat scans for each scan parameter that has some, and for the batch."""
    repeats = {}
    for parameter in distinct_by_name([*cohort.parameters, cohort.batch]):
        agreement = assess_repeats(cohort, parameter, stages)
        if agreement:
            repeats[parameter.name] = agreement
    return repeats


def assess_repeats(cohort: Cohort, parameter: Parameter, stages: dict[str, np.ndarray]) -> Repeats | None:
    """Measure agreement across a parameter's levels. None unless three units share two levels."""
    rows = (parameter.labels >= 0) & ~np.isnan(stages["before"]).all(axis=1)
    unit, level = _unit_codes(cohort, rows), parameter.labels[rows]
    scan_counts = pd.crosstab(unit, level).reindex(columns=range(len(parameter.levels)), fill_value=0)
    # A row for each unit and a column for each level.
    scanned = scan_counts.to_numpy() > 0
    commonest_levels = np.argsort(-scanned.sum(axis=0), kind="stable")[:_MAX_LEVELS]
    pairs = []
    for pair in combinations(sorted(commonest_levels), 2):
        if _count_units(scanned, list(pair)) >= _MIN_UNITS:
            pairs.append(list(pair))
    if not pairs:
        return None
    levels = _shared_levels(scanned, pairs)

    raw = stages["before"][rows]
    varies = varying_columns(raw)
    reference = _reference_level(cohort, parameter, commonest_levels[0])
    iccs: dict[str, np.ndarray] = {}
    cccs: dict[str, np.ndarray] = {}
    by_stage: dict[str, dict[str, Any]] = {}
    for stage, values in stages.items():
        values = np.where(varies, values[rows], np.nan)
        means = _means_by_unit_and_level(values, unit, level, scanned.shape)
        iccs[stage] = icc(means[:, levels])
        concordance = [ccc(means[:, first], means[:, second]) for first, second in pairs]
        cccs[stage] = pd.DataFrame(np.array(concordance)).median().to_numpy()
        by_pair = [_pair_agreement(means, pair, parameter) for pair in pairs]
        with np.errstate(invalid="ignore", divide="ignore"):
            correctability = scores.correctability(values, unit, level, reference)
        by_stage[stage] = {
            **_count_robust(iccs[stage]),
            "median_icc": _median(iccs[stage]),
            "median_ccc": _median(np.array([pair["median_ccc"] for pair in by_pair])),
            "median_cs": _median(correctability),
            "correctable": int((correctability > 2).sum()),
            "pairs": by_pair,
        }

    before, after = by_stage["before"], by_stage.get("after")
    summary: dict[str, Any] = {
        "subjects": _count_units(scanned, levels),
        "levels": [parameter.levels[position] for position in levels],
        "reference": parameter.levels[reference],
        "before": before,
        "after": after,
        **dict.fromkeys(("robust_p", "median_es", "improved_twofold")),
    }
    if after and before["features"] and after["features"]:
        summary["robust_p"] = two_proportion_p(
            before["robust"], before["features"], after["robust"], after["features"]
        )
        summary |= _evaluation_scores(raw[:, varies], stages["after"][rows][:, varies], unit, scanned)
    return Repeats(iccs, cccs, summary)


def _unit_codes(cohort: Cohort, rows: np.ndarray) -> np.ndarray:
    """Number the combinations of subject and ROI among the masked rows."""
    roi = np.zeros(len(rows))
    if "roi_name" in cohort.table:
        roi = label_keys(cohort.table["roi_name"])
    return pd.MultiIndex.from_arrays([cohort.subjects[rows], roi[rows]]).factorize()[0]


def _count_units(scanned: np.ndarray, levels: list[int] | np.ndarray) -> int:
    """Count the units that were scanned at every one of the levels."""
    return int(scanned[:, levels].all(axis=1).sum())


def _means_by_unit_and_level(
    values: np.ndarray, unit: np.ndarray, level: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Average the rows into an array shaped (units, levels, features), with NaN where there is no scan."""
    means = pd.DataFrame(values).groupby([unit, level]).mean()
    every_cell = pd.MultiIndex.from_product(map(range, shape))
    return means.reindex(every_cell).to_numpy().reshape(*shape, -1)


def _shared_levels(scanned: np.ndarray, pairs: list[list[int]]) -> list[int]:
    """Choose the levels for the overall ICC, which can use only units that were scanned at all of them.

    Take the units of the best-covered pair, and the levels that 80% of them share. If too few units have all
    those levels, take the levels that all of them share.
    """
    best_pair = max(pairs, key=lambda pair: _count_units(scanned, pair))
    units = scanned[scanned[:, best_pair].all(axis=1)]
    shared = units.mean(axis=0) >= 0.8
    if _count_units(units, shared) < _MIN_UNITS:
        shared = units.all(axis=0)
    return np.flatnonzero(shared).tolist()


def _reference_level(cohort: Cohort, parameter: Parameter, commonest: int) -> int:
    """Return the level that a corrector takes as its reference, or else the commonest."""
    for position in label_positions(
        values_in_steps(cohort.config.correctors, Role.REFERENCE), parameter.levels
    ):
        if position >= 0:
            return int(position)
    return int(commonest)


def _pair_agreement(means: np.ndarray, pair: list[int], parameter: Parameter) -> dict[str, Any]:
    agreement = ccc(means[:, pair[0]], means[:, pair[1]])
    names = [parameter.levels[position] for position in pair]
    return {"levels": names, **_count_robust(icc(means[:, pair])), "median_ccc": _median(agreement)}


def _count_robust(iccs: np.ndarray) -> dict[str, int]:
    return {"features": int(np.isfinite(iccs).sum()), "robust": int((iccs > ROBUST_ICC).sum())}


def _median(values: np.ndarray) -> float:
    return float(pd.Series(values).median())


def _evaluation_scores(
    before: np.ndarray, after: np.ndarray, unit: np.ndarray, scanned: np.ndarray
) -> dict[str, Any]:
    """Summarize the ES of the features that keep their scale. Rescaling changes the ES without any gain."""
    spread_before = pd.DataFrame(before).groupby(unit).mean().std()
    spread_after = pd.DataFrame(after).groupby(unit).mean().std()
    same_scale = (spread_after / spread_before).between(0.5, 2)
    if same_scale.mean() < 0.5:
        return {"median_es": None, "improved_twofold": None}
    with np.errstate(invalid="ignore", divide="ignore"):
        es = pd.DataFrame(scores.evaluation(before, after, unit)[scanned.sum(axis=1) > 1]).median()
    return {"median_es": float(es[same_scale].median()), "improved_twofold": int((es[same_scale] > 2).sum())}


def two_proportion_p(count_a: int, total_a: int, count_b: int, total_b: int) -> float:
    """Compute the two-sided p-value of the pooled two-proportion z-test."""
    pooled = (count_a + count_b) / (total_a + total_b)
    if pooled in (0, 1):
        return 1.0
    error = np.sqrt(pooled * (1 - pooled) * (1 / total_a + 1 / total_b))
    return float(2 * scipy.special.ndtr(-abs(count_a / total_a - count_b / total_b) / error))


def relative_shift(table: pd.DataFrame, features: Sequence[str]) -> pd.DataFrame:
    """|simulated - original| in percent of the originals' interquartile range, as the median over ROIs.

    The result has a row for each feature and a column for each `augmentation`, and is empty if the table has
    none. A feature whose interquartile range is zero gets NaN.
    """
    rows = Rows(table)
    simulated = simulated_rows(rows)
    if not simulated.any():
        return pd.DataFrame(index=pd.Index([], name="feature"))
    values = pd.DataFrame(FeatureFrame(table, features).values(), rows.labels(SOURCE_ROW), features)
    originals = values[~simulated]
    spread = (originals.quantile(0.75) - originals.quantile(0.25)).replace(0, np.nan)
    change = values[simulated] - originals.reindex(values.index[simulated]).to_numpy()
    shifts = (100 * change.abs() / spread).groupby(rows.labels(AUGMENTATION)[simulated], sort=False).median()
    return shifts.T.rename_axis("feature")
