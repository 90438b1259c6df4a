"""What the image correctors for MR share."""

from dataclasses import field
from typing import Any

import numpy as np

from radharm import CaseError, ImageCorrector, Rows, Scan
from radharm.toolkit import find_modality

_OUTDATED = "this {} model does not tell the body from the background, so values can be wrong: fit it again"


class MrCorrector(ImageCorrector):
    """An image corrector that rescales intensities, and so refuses modalities whose values have a unit."""

    learns_from_unmasked_scans = False

    state_version = 2
    #: False in a model of state version 1. It keeps its own foreground, on which its later steps were fitted.
    finds_body_: bool = field(init=False)

    @classmethod
    def upgrade_state(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {**state, "finds_body_": False}

    def prepare_fit(self, rows: Rows) -> None:
        self.finds_body_ = True

    def findings(self) -> list[str]:
        return [] if self.finds_body_ else [_OUTDATED.format(self.name)]

    def check_rows(self, rows: Rows) -> None:
        if not self.finds_body_:
            rows.mark(np.arange(len(rows)), _OUTDATED.format(self.name))
        if "modality" not in rows:
            return
        for position, name in enumerate(rows.labels("modality")):
            modality = find_modality(name)
            if modality and modality.name != "MR":
                rows.refuse(np.array([position]), f"{self.name} is for MR, and this is {modality.name}")


def finite_voxels(scan: Scan) -> np.ndarray:
    """Read the whole scan, with 0 for padding. Raises CaseError if a voxel is not a number."""
    voxels = scan.read()
    if not np.isfinite(voxels).all():
        raise CaseError("the scan has voxels that are not finite numbers")
    return np.where(scan.padding(voxels=voxels), 0, voxels)
