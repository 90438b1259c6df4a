"""Digests by which a model recognises the rows that it was fitted on. They hold no ID and no value."""

import hashlib

import numpy as np
import pandas as pd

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
