"""N4 bias field correction, by SimpleITK."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import scipy

from radharm import CaseError, InputError, Rows, Scan, Scans
from radharm_plugins.citations import N4ITK
from radharm_plugins.image_correctors.mr.base import MrCorrector, body_mask, finite_voxels, is_centred

_OTSU_BINS = 200
#: Shrinking leaves at least this many voxels along an axis.
_MIN_SHRUNK_SIZE = 4
_NOT_POSITIVE = "n4 needs positive intensities in the body. Was the scan normalized before?"


class N4(MrCorrector):
    """Evens out an MR scan's drift in brightness, its bias field, with SimpleITK's N4 filter.

    The field is estimated from each scan alone, on a shrunk copy of the body without the air. Its
    geometric mean in the body is 1.

    An axis of under 16 voxels is shrunk less, so that four remain. A single slice is corrected in two
    dimensions.

    Args:
        shrink: The factor by which that copy is shrunk along each axis. 1 uses every voxel, and is slow.
        levels: The number of fitting levels. Each doubles the detail that the field can have.
        iterations: The most iterations at each level.

    Example:
        >>> import numpy as np, radharm
        >>> from radharm_plugins.image_correctors.mr.n4 import N4
        >>> voxels = np.zeros((1, 32, 32))
        >>> voxels[:, 4:28, 4:28] = np.linspace(90, 110, 24)
        >>> scan = radharm.Scan.from_array(voxels, modality="MR")
        >>> flat = N4().fit(radharm.Scans.from_scans([scan])).transform(scan).scan.read()
        >>> bool(flat[voxels > 0].std() < voxels[voxels > 0].std() / 2)
        True
    """

    name = "n4"
    citations = N4ITK

    shrink: int = 4
    levels: int = 4
    iterations: int = 50

    def learn(self, scans: Scans) -> None:
        if min(self.shrink, self.levels, self.iterations) < 1 or self.levels > 8:
            raise InputError("n4's shrink and iterations must be at least 1, and its levels 1 to 8.")

    def findings(self) -> list[str]:
        return [*super().findings(), "learns nothing: each scan's bias field is estimated from that scan"]

    def correct(self, scan: Scan, row: Rows) -> Scan:
        # The field takes seconds to estimate, so that is put off until a voxel is read.
        corrected = cache(lambda: self._without_bias(scan))
        return replace(scan, source=lambda box: corrected()[box])

    def _without_bias(self, scan: Scan) -> np.ndarray:
        voxels, padding = finite_voxels(scan)
        voxels = voxels.astype(np.float32)
        if not self.finds_body_:
            return voxels / np.exp(self._log_field(voxels, None, scan.grid.spacing))
        body = body_mask(voxels, padding)
        # In a z-scored scan, the darker tissue is negative and would pass for air.
        if not body.any() or is_centred(voxels):
            raise CaseError(_NOT_POSITIVE)
        # N4 lays its samples and splines over the array that it gets, so it gets only the body's box.
        (box,) = scipy.ndimage.find_objects(body.astype(np.uint8))
        log_field = self._log_field(voxels[box], body[box], scan.grid.spacing)
        # N4 leaves the field's level to chance.
        log_field -= log_field[body[box]].mean()
        around = [(part.start, size - part.stop) for part, size in zip(box, voxels.shape, strict=True)]
        return voxels / np.exp(np.pad(log_field, around, mode="edge"))

    def _log_field(self, voxels: np.ndarray, body: np.ndarray | None, spacing: Sequence[float]) -> np.ndarray:
        """Estimate the logarithm of the bias field in the body, or without one in Otsu's foreground."""
        import SimpleITK as sitk

        image = _as_image(voxels, spacing)
        if body is None:
            foreground = sitk.OtsuThreshold(image, 0, 1, _OTSU_BINS)
        else:
            foreground = _as_image(body.astype(np.uint8), spacing)
        factors = [max(1, min(self.shrink, size // _MIN_SHRUNK_SIZE)) for size in image.GetSize()]
        small_image, small_foreground = sitk.Shrink(image, factors), sitk.Shrink(foreground, factors)
        _check_foreground(sitk.GetArrayFromImage(small_image)[sitk.GetArrayFromImage(small_foreground) > 0])

        n4 = sitk.N4BiasFieldCorrectionImageFilter()
        n4.SetMaximumNumberOfIterations([self.iterations] * self.levels)
        # Threads add their sums in another order, so the result would depend on the machine's cores.
        n4.SetNumberOfThreads(1)
        n4.SetNumberOfWorkUnits(1)
        n4.Execute(small_image, small_foreground)
        log_field = sitk.GetArrayFromImage(n4.GetLogBiasFieldAsImage(image)).reshape(voxels.shape)
        if not np.isfinite(log_field).all():
            raise CaseError("n4 found no bias field in the scan")
        return log_field


def _as_image(voxels: np.ndarray, spacing: Sequence[float]) -> Any:
    """Make a SimpleITK image. A single slice gets two dimensions, since N4 cannot take it as a volume."""
    import SimpleITK as sitk

    long_axes = [axis for axis in range(3) if voxels.shape[axis] > 1]
    if len(long_axes) < 2:
        raise CaseError("the scan is a single line of voxels")
    image = sitk.GetImageFromArray(voxels.squeeze())
    image.SetSpacing([float(spacing[axis]) for axis in reversed(long_axes)])
    return image


def _check_foreground(values: np.ndarray) -> None:
    if values.size and values.min() <= 0:
        raise CaseError(_NOT_POSITIVE)
    if not values.size or values.min() == values.max():
        raise CaseError("the scan has no foreground with contrast to estimate a bias field from")
