"""The Laplacian of Gaussian as SimpleITK computes it, but only around the ROI.

The Gaussian is Deriche's fourth-order recursive one, with the constants of Farnebäck and Westin (2006).
As in ITK, the second derivative along an axis comes first, and every pass is rounded to float32.
"""

import math
from functools import lru_cache

import numpy as np

from radharm import Roi, Scan
from radharm_plugins.extractors.images import axes, views
from radharm_plugins.extractors.kernels import lines

# The impulse response at x = n / sigma is the sum of two terms of the form
# (a cos(frequency x) + b sin(frequency x)) exp(decay x).
# `_EXPONENTS` holds each term's decay + i frequency. The other two arrays hold its a - i b.
_EXPONENTS = np.array([-1.3932 + 0.6681j, -1.3732 + 2.0787j])
_GAUSSIAN = np.array([1.3530 - 1.8151j, -0.3531 - 0.0902j])
_SECOND_DERIVATIVE = np.array([-1.3563 - 5.2318j, 0.3446 + 2.2355j])
# At this many sigmas the response has fallen to 3e-10.
_REACH = 16


@lru_cache(maxsize=256)
def _filters(sigma: float, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Design the recursive filters for a Gaussian, and for sigma ** 2 times its second derivative.

    The Gaussian is scaled to sum to 1. The derivative is scaled to be exact on a parabola.
    """
    poles = np.exp(np.append(_EXPONENTS, _EXPONENTS.conj()) / (sigma / spacing))
    gaussian, second = (np.append(terms, terms.conj()) for terms in (_GAUSSIAN, _SECOND_DERIVATIVE))
    sums = (1 + poles) / (1 - poles)
    gaussian /= gaussian @ sums
    second -= gaussian * (second @ sums)
    second /= second @ (poles * (1 + poles) / (1 - poles) ** 3)
    return axes.symmetric_filter(poles, gaussian), axes.symmetric_filter(poles, second * sigma**2)


def _single_if_exact(voxels: np.ndarray) -> np.ndarray:
    """Convert integers to float32 if that holds them all, since it halves the data of the first pass."""
    if voxels.dtype.kind in "iu":
        single = voxels.astype(np.float32)
        if voxels.itemsize <= 2 or max(single.max(), -single.min()) < 2**24:
            return single
    return voxels


def laplacian(scan: Scan, roi: Roi, sigma: float) -> np.ndarray:
    """Return the Laplacian of Gaussian in the ROI, times sigma squared. `sigma` is in millimetres."""
    spacing = scan.grid.spacing
    margins = [math.ceil(_REACH * sigma / size) + 1 for size in spacing]
    outer = views.grown(roi.box, margins, scan.grid.shape)
    inner, voxels = views.within(roi.box, outer), scan.read(outer)
    in_box = voxels[inner]
    voxels = _single_if_exact(voxels)

    def filter_pass(axis: int, derivative: bool) -> axes.Pass:
        coefficients = _filters(sigma, spacing[axis])[derivative]
        return axes.Pass(axis, np.arange(voxels.shape[axis]), inner[axis], coefficients)

    total, mask = np.zeros(roi.voxel_count, np.float32), np.require(roi.mask, bool, ["C", "W"])
    for order in ((2, 1, 0), (1, 2, 0), (0, 2, 1)):
        passes = [filter_pass(axis, derivative=axis == order[0]) for axis in order]
        curvature = axes.recursive(voxels, passes, np.float32)
        lines.add_masked(curvature, mask, 1 / spacing[order[0]] ** 2, total)
    magnitude = max(float(in_box.max()), -float(in_box.min()))
    # 0 is a bin edge, so a value that is 0 apart from rounding error could fall into either bin.
    if views.sensitive_to_rounding(np.abs(total) <= 1e-9 * magnitude):
        import SimpleITK as sitk

        whole = sitk.LaplacianRecursiveGaussian(views.whole_itk_image(scan), float(sigma), True)
        return sitk.GetArrayViewFromImage(whole)[roi.box][roi.mask]
    return total
