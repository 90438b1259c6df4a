"""What is added to the linear filter's result for a reconstruction that treats edges and flat tissue apart.

It is a sum of terms, such as bands of detail. Each term's weight varies with guides, such as the strength of
the edges nearby. All lengths are multiples of the pair's voxel size, in mm. Model files depend on the terms.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

Spacing = tuple[float, float, float]

#: The SDs of the Gaussians that part the bands, in the pair's pixels.
_SIGMAS = (0.45, 0.7, 1.0, 1.6, 2.6)
_TERMS = 11
#: The height of a strip of rows, as a multiple of its margin. A whole slice's terms overflow the CPU's cache.
_STRIP_REACHES = 16


@dataclass(frozen=True)
class Scale:
    """The pair's pixel size, and its slice spacing or 0 if neighbouring slices are not used."""

    pixel_mm: float
    slice_mm: float

    @property
    def slice_reach_mm(self) -> float:
        """How far away a slice may lie and still count as the pair's neighbouring one."""
        return 1.4 * self.slice_mm

    def margin(self, spacing: Spacing) -> tuple[int, int, int]:
        """How many slices, rows and columns the terms and guides read on each side."""
        rows, columns = (
            max(_radius(_SIGMAS[-1] * pixels), 2 * _radius(pixels) + 1)
            for pixels in (self.pixel_mm / size for size in spacing[1:])
        )
        return min(round(self.slice_mm / spacing[0]), int(self.slice_reach_mm / spacing[0])), rows, columns

    def describe(self, slab: np.ndarray, linear: np.ndarray, spacing: Spacing) -> tuple[np.ndarray, ...]:
        """The terms and the guides of a slab's middle slice, which the linear filter turns into `linear`."""
        from radharm_plugins.image_correctors.kernel_match.edge_loops import blur, edge_shape

        tall, wide = (self.pixel_mm / size for size in spacing[1:])

        def blurred(image: np.ndarray, sigma: float, out: np.ndarray | None = None) -> np.ndarray:
            out = np.empty(image.shape) if out is None else out
            blur(image, _gaussian(sigma * tall), _gaussian(sigma * wide), out)
            return out

        plane = np.ascontiguousarray(slab[len(slab) // 2])
        terms, guides = np.zeros((_TERMS, *plane.shape)), np.zeros((3, *plane.shape))
        # The terms: an offset, the linear filter's change, five bands, the edge's curvature, and
        # three bands of the difference from neighbouring slices.
        terms[0] = 1
        np.subtract(linear, plane, out=terms[1])
        levels = [plane, *(blurred(plane, sigma) for sigma in _SIGMAS)]
        for band, (finer, coarser) in enumerate(pairwise(levels)):
            np.subtract(finer, coarser, out=terms[2 + band])
        slope = np.zeros(plane.shape)
        edge_shape(levels[3], levels[1], tall, wide, slope, terms[7])
        if len(slab) > 1:
            distance_mm = max(len(slab) // 2 * spacing[0], self.slice_mm)
            between = (slab[0] + slab[-1] - 2 * plane) * (self.slice_mm / distance_mm) ** 2
            np.subtract(between, blurred(between, 0.7, terms[9]), out=terms[8])
            blurred(between, 1.6, terms[10])

        # The guides: the strength of edges nearby, how far the pixel stands out, and the tissue's HU.
        blurred(slope, 1.0, guides[0])
        np.abs(levels[1] - levels[4], out=guides[1])
        guides[2] = levels[3]
        return terms, guides


@dataclass(frozen=True, eq=False)
class EdgeFilter:
    """The weights by guide, knot and term. They are linear between a guide's knots, and constant beyond."""

    scale: Scale
    knots: np.ndarray
    weights: np.ndarray

    def add_to(
        self, linear: np.ndarray, voxels: np.ndarray, spacing: Spacing, skipped: tuple[int, ...]
    ) -> None:
        """Correct the linear filter's result in place. It is right only within the margin `skipped`."""
        from radharm_plugins.image_correctors.kernel_match.edge_loops import blend

        radius, *reach = self.scale.margin(spacing)
        columns = slice(skipped[2] - reach[1], voxels.shape[2] - skipped[2] + reach[1])
        knots, weights = np.array(self.knots, order="C"), np.array(self.weights, order="C")
        end, height = voxels.shape[1] - skipped[1], _STRIP_REACHES * reach[0]
        for index in range(skipped[0], len(voxels) - skipped[0]):
            for top in range(skipped[1], end, height):
                bottom = min(top + height, end)
                rows = slice(top - reach[0], bottom + reach[0])
                slab = voxels[index - radius : index + radius + 1, rows, columns]
                result = linear[index, rows, columns].copy()
                blend(*self.scale.describe(slab, result, spacing), knots, weights, result)
                linear[index, top:bottom, columns] = result[reach[0] : -reach[0]]


def _radius(sigma: float) -> int:
    return max(math.ceil(2.6 * sigma), 3)


@lru_cache
def _gaussian(sigma: float) -> np.ndarray:
    """Weights from the centre on, with a Gaussian's gains. A sampled one lacks them if it is narrow."""
    weights = np.fft.irfft(np.exp(-2 * (np.pi * sigma * np.fft.rfftfreq(16 * _radius(sigma))) ** 2))
    weights = weights[: _radius(sigma) + 1]
    return weights / (2 * weights.sum() - weights[0])
