"""One target resolution for PET, measured at the edges in a few scans of each reconstruction."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from radharm.errors import RadharmError
from radharm.planning.images.survey import (
    Surveyed,
    batches,
    differing,
    few,
    fit_on_without,
    lose,
    patients,
    site_columns,
    spread_over,
)
from radharm.planning.plan import Choice
from radharm.plugin.image_correctors.scans import Scans
from radharm.plugin.step import Step, build

_COLUMNS = ("acq_model", "acq_reconstruction", "acq_filter")
_SAMPLED_SCANS = 3
#: Resolutions within this factor count as the same.
_SAME = 1.1
#: Coarser than any scanner, so that `kernel_match` only measures.
_ANY_TARGET_MM = 100


def plan_pet(
    scans: Sequence[Surveyed], unmasked: Sequence[Surveyed], only: Mapping[str, Any]
) -> list[Choice]:
    """Propose to blur all reconstructions to one resolution, if theirs differ and can be measured."""
    batch = differing(scans, [*_COLUMNS, *site_columns(scans)])
    if not batch:
        return []
    groups = batches(scans, batch)
    widths = {label: _resolution_mm(members) for label, members in groups.items()}
    if not all(widths.values()) or any(scan.plane_fault for scan in scans):
        reason = (
            "The PET reconstructions differ, but not all have axial scans with a clear edge to measure their "
            "resolution at. With a phantom scan from each, `kernel_match` can match them."
        )
        return [Choice(reason)]
    if max(widths.values()) <= _SAME * min(widths.values()):
        return []
    for target in sorted(widths.values()):
        coarser = [label for label in groups if widths[label] > target]
        leaving = [scan for label in coarser for scan in groups[label]]
        staying = [scan for scan in scans if scan not in leaving]
        is_far = all(widths[label] > _SAME**2 * target for label in coarser)
        if is_far and patients(leaving) <= few(scans) and fit_on_without(staying, leaving, batch):
            break
    for label in coarser:
        width = widths.pop(label)
        lose(
            groups[label],
            f"its PET resolution of {width:g} mm cannot be made finer. To keep it, set `resolution: "
            f"{width:g}` and take out `fit_on`: all other PET scans then have that, not {target:g} mm.",
        )
    step = {"use": "kernel_match", "batch": batch, "resolution": target, "batch_resolutions": widths}
    if leaving or unmasked:
        step["fit_on"] = {column: sorted({scan.label(column) for scan in staying}) for column in batch}
    reason = (
        f"Blur all PET scans to a resolution of {target:g} mm, which nearly all can reach. Each batch's "
        "own was measured at the patients' edges, which overstates it; a phantom's values are better."
    )
    return [Choice(reason, "correctors", [{**step, **only}])]


def _resolution_mm(scans: Sequence[Surveyed]) -> float:
    """The FWHM that `kernel_match` measures in a few of these scans, or 0 if it finds no edge."""
    sample = spread_over(scans, _SAMPLED_SCANS)
    table = pd.DataFrame({"patient_id": [scan.patient for scan in sample], "batch": "all"})
    step = Step.model_validate({"use": "kernel_match", "batch": "batch", "resolution": _ANY_TARGET_MM})
    try:
        fitted = build("corrector", step).fit(Scans(table, lambda position: (sample[position].open(), ())))
    except RadharmError:
        return 0.0
    return round(float(fitted.resolutions_["all"]), 1)
