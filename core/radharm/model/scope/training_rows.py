"""What a model notes of its training rows: typical values and the origins of their ROIs."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from typing_extensions import TypedDict

from radharm.data.columns import DRAWN, NOTES, ROI_ORIGIN
from radharm.data.feature_names import volume_columns
from radharm.data.labels import unify_labels
from radharm.plugin.fitting.blurring import FEWEST_ROWS, blurred_quantiles
from radharm.plugin.fitting.rows import Rows, refused_rows, simulated_rows, with_notes
from radharm.plugin.fitting.subjects import number_subjects, patient_column

_FEWEST_SCANS = 3
# The interquartile range of a normal distribution, in SDs.
_IQR_IN_SDS = 1.349

_MOST_CLASSES = 10


def _origin_of_rows(table: pd.DataFrame) -> pd.Series:
    """Each row's origin. Without segmenters a table has no such column, and all its ROIs are drawn."""
    if ROI_ORIGIN not in table.columns:
        return pd.Series(DRAWN, index=table.index)
    origins = table[ROI_ORIGIN].astype(object)
    return origins.where(origins.notna() & (origins != ""), DRAWN).astype(str)


def roi_origins(table: pd.DataFrame) -> list[str]:
    """List the origins of a table's ROIs."""
    return sorted(set(_origin_of_rows(table))) or [DRAWN]


def has_few_patients(table: pd.DataFrame) -> bool:
    """Whether the rows are of so few patients that their typical values would give them away."""
    rows = Rows(table).usable()
    return len(np.unique(number_subjects(rows, patient_column(rows)))) < FEWEST_ROWS


def typical_values(
    harmonized: pd.DataFrame, features: list[str], fewest: int = FEWEST_ROWS
) -> dict[str, list[float]]:
    """Each feature's median and robust SD, over `fewest` to 1,000 real rows that were corrected."""
    rows = np.flatnonzero(~refused_rows(harmonized) & ~simulated_rows(Rows(harmonized)))
    if not len(rows):
        return {}
    sample = rows[:: len(rows) // 1000 + 1]
    names = harmonized.columns.intersection(features)
    values = pd.DataFrame(harmonized.iloc[sample][names].to_numpy(dtype=float))
    lower, upper = values.quantile([0.25, 0.75]).to_numpy()
    median = blurred_quantiles(values.to_numpy(), 0.5)
    robust_sd = (upper - lower) / _IQR_IN_SDS
    enough = (values.count() >= fewest).to_numpy()
    return dict(zip(names[enough], np.column_stack([median, robust_sd])[enough].tolist(), strict=True))


def typical_volumes(table: pd.DataFrame, features: list[str]) -> dict[str, float]:
    """The median of each volume column, which `adopt` compares a new batch with."""
    names = dict.fromkeys(volume_columns(features, table.columns).values())
    volumes = {name: Rows(table).numbers(name) for name in names}
    medians = {
        name: float(blurred_quantiles(numbers, 0.5))
        for name, numbers in volumes.items()
        if np.isfinite(numbers).sum() >= FEWEST_ROWS
    }
    return {name: median for name, median in medians.items() if 0 < median < np.inf}


def typical_by_roi(harmonized: pd.DataFrame, features: list[str]) -> dict[str, dict[str, list[float]]]:
    """Each feature's median and robust SD, for each ROI that a segmenter made in several scans.

    A phantom's insert is compared with its own earlier scans: the spread between inserts would hide drift.
    """
    if ROI_ORIGIN not in harmonized.columns or "roi_name" not in harmonized.columns:
        return {}
    segmented = set(harmonized["roi_name"][(_origin_of_rows(harmonized) != DRAWN).to_numpy()])
    typical = {}
    for name, rows in harmonized.groupby("roi_name"):
        if name in segmented and len(rows) >= _FEWEST_SCANS:
            typical[str(name)] = typical_values(rows, features, _FEWEST_SCANS)
    return typical


def note_other_origins(table: pd.DataFrame, fitted: Sequence[str]) -> pd.DataFrame:
    """Add a note to each row whose ROI has an origin that none had in the fit. Its status stays."""
    if ROI_ORIGIN not in table.columns and NOTES not in table.columns:
        return table  # Another tool's table does not say where its ROIs came from.
    origins = _origin_of_rows(table)
    others = np.flatnonzero(~origins.isin(fitted))
    note = f"the model was fitted on ROIs of another origin ({', '.join(fitted)}"
    return with_notes(table, {row: f"{note}; here {origins.iloc[row]})" for row in others})


class OutcomeMix(TypedDict):
    """How many rows have each class of an outcome. A number has two classes, parted at `cut`."""

    cut: float | None
    counts: dict[str, int]


def outcome_mix(table: pd.DataFrame, target: str | None) -> dict[str, OutcomeMix]:
    """Count the classes of `target`, by its name. Empty if the rows have neither classes nor numbers."""
    if target is None or target not in table:
        return {}
    cut, counts = None, count_outcomes(table, target, None)
    if len(counts) > _MOST_CLASSES:
        cut = float(blurred_quantiles(Rows(table).numbers(target), 0.5))
        counts = count_outcomes(table, target, cut)
    # A rare class could point to a patient, so such classes are counted together, without a name.
    named: Counter[str] = Counter()
    for label, count in counts.items():
        named[label if count >= FEWEST_ROWS else ""] += count
    return {target: OutcomeMix(cut=cut, counts=dict(named))} if counts else {}


def count_outcomes(table: pd.DataFrame, target: str, cut: float | None) -> dict[str, int]:
    """Count the rows of each class, or those on each side of a `cut`."""
    if cut is None:
        labels = np.array([label.casefold() for label in unify_labels(Rows(table).cells(target))])
    else:
        numbers = Rows(table).numbers(target)
        labels = np.select([numbers > cut, numbers <= cut], [f"over {cut:g}", f"at most {cut:g}"], "")
    return dict(sorted(Counter(filter(None, labels.tolist())).items()))
