"""Agreement between scans of the same subject under different settings."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from radharm.correction import scores
from radharm.correction.agreement import ccc, icc
from radharm.correction.labels import label_keys, label_positions
from radharm.evaluation.parameters import Parameter
from radharm.evaluation.study import Study

ROBUST_ICC = 0.8
_LEAST_UNITS = 3
_MOST_LEVELS = 15


@dataclass(frozen=True)
class Repeats:
    """`icc` has each stage's value for each feature; `summary` is the part of summary.json."""

    icc: dict[str, np.ndarray]
    summary: dict[str, Any]


def assess_repeats(study: Study, parameter: Parameter, stages: dict[str, np.ndarray]) -> Repeats | None:
    """None unless three subjects, or ROIs of subjects, were each scanned at two of the parameter's levels."""
    rows = (parameter.labels >= 0) & ~np.isnan(stages["before"]).all(axis=1)
    roi = label_keys(study.table["roi_name"]) if "roi_name" in study.table else np.zeros(len(rows))
    unit = pd.MultiIndex.from_arrays([study.subjects[rows], roi[rows]]).factorize()[0]
    level = parameter.labels[rows]
    present = (
        pd.crosstab(unit, level).reindex(columns=range(len(parameter.levels)), fill_value=0).to_numpy() > 0
    )
    common = np.argsort(-present.sum(axis=0), kind="stable")[:_MOST_LEVELS]
    pairs = [
        list(pair)
        for pair in combinations(sorted(common), 2)
        if present[:, pair].all(axis=1).sum() >= _LEAST_UNITS
    ]
    if not pairs:
        return None
    levels = _shared_levels(present, pairs)

    varies = np.fmax.reduce(stages["before"][rows]) > np.fmin.reduce(stages["before"][rows])
    reference = _reference(study, parameter, common[0])
    iccs: dict[str, np.ndarray] = {}
    summary: dict[str, dict[str, Any]] = {}
    for stage, values in stages.items():
        values = np.where(varies, values[rows], np.nan)
        means = pd.DataFrame(values).groupby([unit, level]).mean()
        cells = means.reindex(pd.MultiIndex.from_product(map(range, present.shape))).to_numpy()
        cells = cells.reshape(*present.shape, -1)
        iccs[stage] = icc(cells[:, levels])
        by_pair = [_pair(cells, pair, parameter) for pair in pairs]
        with np.errstate(invalid="ignore", divide="ignore"):
            cs = scores.correctability(values, unit, level, reference)
        summary[stage] = {
            **_robust(iccs[stage]),
            "median_icc": _median(iccs[stage]),
            "median_ccc": _median(np.array([pair["median_ccc"] for pair in by_pair])),
            "median_cs": _median(cs),
            "correctable": int((cs > 2).sum()),
            "pairs": by_pair,
        }
    before, after = summary["before"], summary.get("after")
    change: dict[str, Any] = dict.fromkeys(("robust_p", "median_es", "improved_twofold"))
    if after and before["features"] and after["features"]:
        change = {
            "robust_p": two_proportion_p(
                before["robust"], before["features"], after["robust"], after["features"]
            ),
            **_evaluation(stages["before"][rows][:, varies], stages["after"][rows][:, varies], unit, present),
        }
    described = {
        "subjects": int(present[:, levels].all(axis=1).sum()),
        "levels": [parameter.levels[position] for position in levels],
        "reference": parameter.levels[reference],
    }
    return Repeats(iccs, {**described, "before": before, "after": after, **change})


def _shared_levels(present: np.ndarray, pairs: list[list[int]]) -> list[int]:
    """The levels of the overall ICC, which needs units seen at each: the best pair, and what they share."""
    pair = max(pairs, key=lambda levels: present[:, levels].all(axis=1).sum())
    seen = present[present[:, pair].all(axis=1)]
    most = seen.mean(axis=0) >= 0.8
    return np.flatnonzero(
        most if seen[:, most].all(axis=1).sum() >= _LEAST_UNITS else seen.all(axis=0)
    ).tolist()


def _reference(study: Study, parameter: Parameter, commonest: int) -> int:
    """The level that a corrector takes as its reference, or else the commonest."""
    stated = label_positions(
        [step.options.get("reference") for step in study.config.correctors], parameter.levels
    )
    return int(next((position for position in stated if position >= 0), commonest))


def _pair(cells: np.ndarray, pair: list[int], parameter: Parameter) -> dict[str, Any]:
    agreement = ccc(cells[:, pair[0]], cells[:, pair[1]])
    names = [parameter.levels[position] for position in pair]
    return {"levels": names, **_robust(icc(cells[:, pair])), "median_ccc": _median(agreement)}


def _robust(iccs: np.ndarray) -> dict[str, int]:
    return {"features": int(np.isfinite(iccs).sum()), "robust": int((iccs > ROBUST_ICC).sum())}


def _median(values: np.ndarray) -> float:
    return float(pd.Series(values).median())


def _evaluation(
    before: np.ndarray, after: np.ndarray, unit: np.ndarray, present: np.ndarray
) -> dict[str, Any]:
    """ES of the features that keep their unit: rescaling one changes its ES without improving it."""
    spread = [pd.DataFrame(values).groupby(unit).mean().std() for values in (before, after)]
    with np.errstate(invalid="ignore", divide="ignore"):
        es = pd.DataFrame(scores.evaluation(before, after, unit)[present.sum(axis=1) > 1]).median()
    same_unit = (spread[1] / spread[0]).between(0.5, 2)
    if same_unit.mean() < 0.5:
        return {"median_es": None, "improved_twofold": None}
    return {"median_es": float(es[same_unit].median()), "improved_twofold": int((es[same_unit] > 2).sum())}


def two_proportion_p(count_a: int, total_a: int, count_b: int, total_b: int) -> float:
    """Compute the two-sided p-value of the pooled two-proportion z-test."""
    pooled = (count_a + count_b) / (total_a + total_b)
    if pooled in (0, 1):
        return 1.0
    error = np.sqrt(pooled * (1 - pooled) * (1 / total_a + 1 / total_b))
    return float(2 * special.ndtr(-abs(count_a / total_a - count_b / total_b) / error))
