"""How far a correction moves the features."""

from typing import TypedDict

import numpy as np
import pandas as pd

# In SDs. A smaller move is rounding error.
_STILL = 1e-6


class Movement(TypedDict):
    """How many of the features were moved, and the median of their root mean square moves, in SDs."""

    features: int
    moved: int
    typical_sd: float


def movement(raw: np.ndarray, corrected: np.ndarray, batch: np.ndarray) -> Movement:
    """Measure the moves in SDs of the raw features within batches. A change of units is no move."""
    known = np.isfinite(raw) & np.isfinite(corrected) & (batch >= 0)[:, None]
    before, after = (pd.DataFrame(np.where(known, values, np.nan)) for values in (raw, corrected))
    spread = _within_sd(before, batch)
    varies = before.max() > before.min()
    # A correction keeps the middle of a feature within its range, unless it also changes the units.
    if (~after.median().between(before.min(), before.max()))[varies].mean() > 0.5:
        after = before.mean() + (after - after.mean()) * spread / _within_sd(after, batch)
    moves = ((after - before) ** 2).mean() ** 0.5 / spread.where(spread > _STILL * before.std(), before.std())
    moves = moves[varies & (moves > _STILL)]
    typical = float(moves.median()) if len(moves) else 0.0
    return Movement(features=raw.shape[1], moved=len(moves), typical_sd=typical)


def _within_sd(values: pd.DataFrame, batch: np.ndarray) -> pd.Series:
    return (values - values.groupby(batch).transform("mean")).std()
