"""An ROI laid out for the kernels."""

import math

import numpy as np

from radharm import CaseError

MAX_BOX_VOXELS = 2**30
MAX_SIDE = 2**15


class Region:
    """A mask, cropped to its bounding box, inside a margin that keeps every neighbour in range.

    `padded` is the mask with the margin, and `voxels` are the ROI's flat positions in it.
    """

    def __init__(self, mask: np.ndarray, spacing: tuple[float, float, float], margin: int = 1) -> None:
        shape = tuple(size + 2 * margin for size in mask.shape)
        if math.prod(shape) > MAX_BOX_VOXELS or max(shape) > MAX_SIDE:
            raise CaseError(
                f"the ROI's bounding box of {mask.shape} voxels is over the limit of "
                f"{MAX_BOX_VOXELS:,} in all or {MAX_SIDE:,} a side"
            )
        self.mask, self.spacing = mask, tuple(map(float, spacing))
        self.padded = np.zeros(shape, dtype=bool)
        self.padded[margin:-margin, margin:-margin, margin:-margin] = mask
        self._strides = np.array(self.padded.strides)
        self.voxels = np.flatnonzero(self.padded).astype(np.uint32)

    def steps(self, offsets: np.ndarray) -> np.ndarray:
        """Offsets (z, y, x) as distances between flat positions."""
        return offsets.dot(self._strides)
