"""How far simulated changes move each feature: the relative shift of Zhovannik et al. 2019."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from radharm.data.columns import AUGMENTATION, SOURCE_ROW
from radharm.evidence.cohort.subjects import simulated_rows
from radharm.plugin.fitting.frames import FeatureFrame
from radharm.plugin.fitting.rows import Rows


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
