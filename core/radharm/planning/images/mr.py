"""One intensity scale for each MR sequence, without the coils' bias."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from radharm.data.columns import SEQUENCE
from radharm.errors import CaseError
from radharm.planning.images.series import ADC
from radharm.planning.images.survey import Surveyed, grouped, patients, spread_over
from radharm.planning.plan import Choice

_SAMPLED_SCANS = 3
_MOST_NEGATIVE_SHARE = 0.1


def plan_mr(scans: Sequence[Surveyed], only: Mapping[str, Any], all_named: bool) -> list[Choice]:
    """Propose `n4` and `nyul`. `all_named` says that each scan of the cohort has a sequence."""
    kinds = grouped(scans, [scan.kind for scan in scans])
    weighted = sorted(kind for kind in kinds if kind.upper() != ADC)
    if not any(patients(kinds[kind]) > 1 for kind in weighted):
        return []
    if any(_is_normalized(scan) for kind in weighted for scan in spread_over(kinds[kind], _SAMPLED_SCANS)):
        return [Choice("The MR scans have negative values. They seem normalized, and are left as they are.")]
    scale = "MR intensities have no unit, so put the scans of each sequence on one scale."
    scale += " The raw features are of z-scores, so their values are not comparable with the harmonized ones."
    if len(weighted) < len(kinds) and all_named:
        only = {"only": {SEQUENCE: weighted}}
        scale += " ADC maps have one, and keep it."
    bias = "Remove the drift in brightness across each MR scan that its coil causes."
    return [
        Choice(bias, "correctors", [{"use": "n4", **only}]),
        Choice(scale, "correctors", [{"use": "nyul", **only}]),
    ]


def _is_normalized(scan: Surveyed) -> bool:
    try:
        image = scan.open()
        middle = image.grid.shape[0] // 2
        box = np.s_[middle : middle + 1, :, :]
        voxels = image.read(box)
        return bool(np.mean((voxels < 0) & ~image.padding(box, voxels)) > _MOST_NEGATIVE_SHARE)
    except CaseError:
        return False
