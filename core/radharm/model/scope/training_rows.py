"""What a model notes of its training rows: their digests, typical values and the origins of their ROIs."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from radharm.data.columns import DRAWN, NOTES, ROI_ORIGIN
from radharm.model.chain import typical_values
from radharm.plugin.fitting.frames import FeatureFrame


def row_fingerprints(table: pd.DataFrame, features: list[str]) -> np.ndarray:
    """Digest each row's raw features, in single precision so that a trip through a CSV file keeps them.

    Args:
        table: Raw features. A column that it lacks counts as empty.
        features: The columns to digest.

    Returns:
        One 64-bit number for each row.
    """
    present = table.loc[:, ~table.columns.duplicated()]
    values = FeatureFrame(present.reindex(columns=features), features).values()
    with np.errstate(over="ignore"):
        # Adding zero turns -0.0 into 0.0.
        rounded = np.nan_to_num(values + 0.0).astype("<f4")
    digests = b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rounded)
    return np.frombuffer(digests, "<u8")


_FEWEST_SCANS = 3


def _origin_of_rows(table: pd.DataFrame) -> pd.Series:
    """Each row's origin. Without segmenters a table has no such column, and all its ROIs are drawn."""
    if ROI_ORIGIN not in table.columns:
        return pd.Series(DRAWN, index=table.index)
    origins = table[ROI_ORIGIN].astype(object)
    return origins.where(origins.notna() & (origins != ""), DRAWN).astype(str)


def roi_origins(table: pd.DataFrame) -> list[str]:
    """List the origins of a table's ROIs."""
    return sorted(set(_origin_of_rows(table))) or [DRAWN]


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
            typical[str(name)] = typical_values(rows, features)
    return typical


def note_other_origins(table: pd.DataFrame, fitted: Sequence[str]) -> pd.DataFrame:
    """Add a note to each row whose ROI has an origin that none had in the fit. Its status stays."""
    if ROI_ORIGIN not in table.columns and NOTES not in table.columns:
        return table  # Another tool's table does not say where its ROIs came from.
    origins = _origin_of_rows(table)
    is_other = ~origins.isin(fitted).to_numpy()
    if not is_other.any():
        return table
    notes = table[NOTES].tolist() if NOTES in table.columns else [None] * len(table)
    for row in is_other.nonzero()[0]:
        note = (
            f"the model was fitted on ROIs of another origin ({', '.join(fitted)}; here {origins.iloc[row]})"
        )
        if isinstance(notes[row], str) and notes[row]:
            note = f"{notes[row]}; {note}"
        notes[row] = note
    return table.assign(**{NOTES: notes})
