"""What the image correctors for MR share."""

import numpy as np

from radharm import CaseError, ImageCorrector, Rows, Scan
from radharm.toolkit import find_modality


class MrCorrector(ImageCorrector):
    """An image corrector that rescales intensities, and so refuses modalities whose values have a unit."""

    learns_from_unmasked_scans = False

    def check_rows(self, rows: Rows) -> None:
        if "modality" not in rows:
            return
        for position, name in enumerate(rows.labels("modality")):
            modality = find_modality(name)
            if modality and modality.name != "MR":
                rows.refuse(np.array([position]), f"{self.name} is for MR, and this is {modality.name}")


def finite_voxels(scan: Scan) -> np.ndarray:
    """Read the whole scan. Raises CaseError if a voxel is not a number."""
    voxels = scan.read()
    if not np.isfinite(voxels).all():
        raise CaseError("the scan has voxels that are not finite numbers")
    return voxels
