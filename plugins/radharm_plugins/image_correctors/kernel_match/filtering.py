"""Run a batch's filter on a scan."""

import numpy as np
import scipy

from radharm import Scan
from radharm.toolkit import filtered_scan
from radharm_plugins.image_correctors.kernel_match.transfer import Transfer, plane_kernel
from radharm_plugins.image_correctors.values import Storage, may_be_rounded


def apply_transfer(scan: Scan, transfer: Transfer, storage: Storage) -> Scan:
    """The filtered scan, which reads only each box and its margin."""
    from radharm_plugins.image_correctors.kernel_match.convolution import are_whole, convolve

    spacing, edges = scan.grid.spacing, transfer.edges
    kernel = plane_kernel(transfer.in_plane, spacing[1:])
    axial = transfer.axial_weights(spacing[0])
    margin = (len(axial) // 2, kernel.shape[0] // 2, kernel.shape[1] // 2)
    quadrant = kernel[margin[1] :, margin[2] :].copy()
    if edges is not None:
        slices, rows, columns = map(max, margin, edges.scale.margin(spacing))
        margin = (slices, rows, columns)

    def run_filter(voxels: np.ndarray) -> np.ndarray:
        voxels, inner = np.ascontiguousarray(voxels), slice(margin[0], len(voxels) - margin[0])
        whole: bool | np.ndarray = storage.whole_numbers and may_be_rounded(scan)
        if whole and not are_whole(voxels.ravel()):
            whole = voxels == np.rint(voxels)
            whole = bool(whole.any()) and scipy.ndimage.minimum_filter(whole, 2 * np.array(margin) + 1)[inner]
        transfer.unclip(voxels)
        result = np.zeros(voxels.shape)
        convolve(voxels[margin[0] - len(axial) // 2 :], quadrant, axial, result[inner])
        if edges is not None:
            edges.add_to(result, voxels, spacing, margin)
        # Rounding and clipping move voxels to other grey levels, as they did in the reference.
        np.rint(result[inner], out=result[inner], where=whole)
        if storage.floor is not None:
            np.maximum(result[inner], storage.floor, out=result[inner])
        return result

    return filtered_scan(scan, run_filter, margin)


def wave_gain(transfer: Transfer, frequency: float, amplitude_hu: float, pixel_mm: float) -> float:
    """How much of a wave in water a filter passes. Only a filter that adapts minds the amplitude."""
    wave = amplitude_hu * np.cos(2 * np.pi * frequency * pixel_mm * np.arange(256))
    scan = Scan.from_array(wave[None, None], (5.0, pixel_mm, pixel_mm), "CT")
    result = apply_transfer(scan, transfer, Storage()).read()[0, 0]
    return float(np.polyfit(wave[20:-20], result[20:-20], 1)[0])
