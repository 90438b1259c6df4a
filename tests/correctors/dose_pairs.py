"""Features of discs in real CT slices, each at full and at a quarter of the dose."""

import numpy as np
import pandas as pd
from sklearn.base import clone

from radharm import Roi
from radharm_plugins.extractors.native import Native
from tests.correctors.kernel_pairs import CLASSES, read_scan
from tests.correctors.tables import features

DISC = np.linalg.norm(np.indices((1, 29, 29)).T - [0, 14, 14], axis=-1).T <= 14


def dose_table(data, kernel, discs=12, seed=0):
    """A row for each disc and dose. `site` is the dose, `subject` the disc, and `scan` its patient."""
    rng, rows = np.random.default_rng(seed), []
    extractor = Native(params={"featureClass": dict.fromkeys(CLASSES), "setting": {"force2D": True}})
    for path in sorted(data.glob(f"dose_pairs/*_{kernel}/full/*.dcm")):
        scans = {dose: read_scan(path.parents[1] / dose / path.name) for dose in ("full", "quarter")}
        tissue = np.argwhere(scans["full"].read()[:, 14:-110, 14:-15] > -200)
        for corner in rng.choice(tissue, discs):
            roi = Roi.from_mask("disc", DISC, tuple(corner.tolist()))
            labels = {"scan": path.parents[1].name, "subject": len(rows) // 2}
            rows += [{"site": dose, **labels, **extractor.extract(scan, roi)} for dose, scan in scans.items()]
    return pd.DataFrame(rows)


def error_ratios(corrector, table, by):
    """Leave out one value of `by` at a time. Each feature's mean error between doses, before over after."""
    parts = [clone(corrector).fit(table[by != part]).transform(table[by == part]) for part in by.unique()]
    before, after = (
        features(rows).groupby(rows["subject"]).diff().abs().mean() for rows in (table, pd.concat(parts))
    )
    return before / after
