"""The Laplacian of Gaussian as SimpleITK computes it, but only around the ROI.

The Gaussian is Deriche's fourth-order recursive one, with the constants of Farnebäck and Westin (2006).
As in ITK, the second derivative along an axis comes first, and every pass is rounded to float32.
"""

import math
from functools import lru_cache

import numpy as np

from radharm import Roi, Scan
from radharm_plugins.extractors.images import axes, views

# The response at n / sigma is the sum of (a cos + b sin)(frequency * n) * exp(decay * n) over two terms:
# here as decay + i frequency, and a - i b.
_EXPONENTS = np.array([-1.3932 + 0.6681j, -1.3732 + 2.0787j])
_GAUSSIAN = np.array([1.3530 - 1.8151j, -0.3531 - 0.0902j])
_SECOND_DERIVATIVE = np.array([-1.3563 - 5.2318j, 0.3446 + 2.2355j])
# At this many sigmas the response has fallen to 3e-10.
_REACH = 16


@lru_cache(maxsize=256)
def _filters(sigma: float, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """The Gaussian, which sums to 1, and sigma ** 2 times its second derivative, exact on a parabola."""
    poles = np.exp(np.append(_EXPONENTS, _EXPONENTS.conj()) / (sigma / spacing))
    gaussian, second = (np.append(terms, terms.conj()) for terms in (_GAUSSIAN, _SECOND_DERIVATIVE))
    sums = (1 + poles) / (1 - poles)
    gaussian /= gaussian @ sums
    second -= gaussian * (second @ sums)
    second /= second @ (poles * (1 + poles) / (1 - poles) ** 3)
    return axes.symmetric_filter(poles, gaussian), axes.symmetric_filter(poles, second * sigma**2)


def laplacian(scan: Scan, roi: Roi, sigma: float) -> np.ndarray:
    """The ROI's values for a `sigma` in millimetres, times sigma squared."""
    spacing = scan.grid.spacing
    outer = views.grown(roi.box, [math.ceil(_REACH * sigma / size) + 1 for size in spacing], scan.grid.shape)
    inner, given = views.within(roi.box, outer), scan.read(outer)

    def along(axis: int, derivative: bool) -> axes.Pass:
        coefficients = _filters(sigma, spacing[axis])[derivative]
        return axes.Pass(axis, np.arange(given.shape[axis]), inner[axis], coefficients)

    total = np.zeros(roi.voxel_count, np.float32)
    for order in ((2, 1, 0), (1, 2, 0), (0, 2, 1)):
        curvature = axes.recursive(given, [along(axis, axis == order[0]) for axis in order], np.float32)
        total += np.multiply(curvature[roi.mask], 1 / spacing[order[0]] ** 2, dtype=float)
    near = given[inner]
    if views.rounding_decides(np.abs(total) <= 1e-9 * max(float(near.max()), -float(near.min()))):
        import SimpleITK as sitk

        whole = sitk.LaplacianRecursiveGaussian(views.whole_itk_image(scan), float(sigma), True)
        return sitk.GetArrayViewFromImage(whole)[roi.box][roi.mask]
    return total
