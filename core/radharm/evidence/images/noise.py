"""The noise of a run's CT scans, before and after the image correctors."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from radharm.data.columns import NOISE_FREQUENCY, NOISE_HU
from radharm.data.labels import label_text
from radharm.data.parameters import protocol_name, scanner_name
from radharm.model.images import MATCHED
from radharm.plugin.fitting.rows import Rows, simulated_rows

#: The columns that `ScanNoise`'s numbers come from, in their order.
_COLUMNS = [NOISE_HU, MATCHED + NOISE_HU, NOISE_FREQUENCY, MATCHED + NOISE_FREQUENCY]


@dataclass(frozen=True)
class ScanNoise:
    """One scan's noise level in HU and mean frequency in cycles/mm: medians over its ROIs, or NaN."""

    patient: str
    protocol: str
    hu_before: float
    hu_after: float
    frequency_before: float
    frequency_after: float


def noise_by_scan(matched: pd.DataFrame) -> list[ScanNoise]:
    """List the real scans whose noise was measured, from the table after the image correctors."""
    real, scans = matched[~simulated_rows(Rows(matched))], []
    # A wide table has these columns for each sequence.
    for prefix in (name.removesuffix(_COLUMNS[1]) for name in real if str(name).endswith(_COLUMNS[1])):
        own = [name for name in real if str(name).startswith((f"{prefix}acq_", f"{prefix}{MATCHED}acq_"))]
        table = real[own].rename(columns=lambda name, prefix=prefix: name.removeprefix(prefix))
        rows = Rows(table)
        numbers = pd.DataFrame({name: rows.numbers(name) for name in _COLUMNS})
        protocols = [
            _protocol(row) for row in table.astype(object).where(table.notna(), None).to_dict("records")
        ]
        identity = real.reindex(columns=["patient_id", f"{prefix}series_uid", "roi_name"])
        *keys, rois = identity.map(label_text).to_numpy().T
        # An image file has no UID, but each further scan of a patient repeats the ROIs' names.
        keys += [numbers.groupby([*keys, rois]).cumcount(), pd.Series(protocols)]
        medians = numbers.groupby(keys, sort=False).median().dropna(subset=NOISE_HU)
        for key, values in zip(medians.index.tolist(), medians.to_numpy().tolist(), strict=True):
            scans.append(ScanNoise(key[0], key[-1], *values))
    return scans


def _protocol(row: dict[Any, Any]) -> str:
    return ", ".join(filter(None, [scanner_name(row), protocol_name(row)])) or "protocol not stated"


def by_protocol(scans: list[ScanNoise]) -> dict[str, pd.DataFrame]:
    """The scans of each protocol as a table, the most frequent protocol first."""
    groups = pd.DataFrame(map(vars, scans)).groupby("protocol")
    return {str(name): rows for name, rows in sorted(groups, key=lambda group: -len(group[1]))}
