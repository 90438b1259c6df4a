"""What is added to the linear filter's result for a reconstruction that treats edges and flat tissue apart.

It is a sum of terms, such as bands of detail. Each term's weight varies with guides, such as the strength of
the edges nearby. All lengths are multiples of the pair's voxel size, in mm. Model files depend on the terms.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

Spacing = tuple[float, float, float]

#: The SDs of the Gaussians that part the bands, in the pair's pixels.
_SIGMAS = (0.45, 0.7, 1.0, 1.6, 2.6)
#: The last terms, which compare a slice with its neighbours.
_TERMS_BETWEEN = 3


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
        from radharm_plugins.image_correctors.kernel_match.edge_loops import describe, prepare, room_for

        _, rows, columns = self.margin(spacing)
        beyond = [(0, 0), (rows, rows), (columns, columns)]
        slab, linear = np.pad(slab, beyond, "edge"), np.pad(linear, beyond[1:])
        gaussians, *sizes = self.weights(spacing, len(slab) // 2)
        images = room_for(linear.shape, gaussians)
        prepare(np.ascontiguousarray(slab), gaussians, *sizes, images)
        described = describe(images, np.ascontiguousarray(linear), gaussians)
        return tuple(part.reshape(-1, *linear.shape)[:, rows:-rows, columns:-columns] for part in described)

    def weights(self, spacing: Spacing, radius: int) -> tuple[np.ndarray, float, float, float]:
        """The Gaussians, the pair's pixel in rows and in columns, and the weight of slices at this radius."""
        tall, wide = (self.pixel_mm / size for size in spacing[1:])
        between = (self.slice_mm / max(radius * spacing[0], self.slice_mm)) ** 2 if radius else 0.0
        return _gaussians(tall, wide), tall, wide, between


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
        from radharm_plugins.image_correctors.kernel_match.edge_loops import blend, prepare, room_for

        radius = self.scale.margin(spacing)[0]
        gaussians, *sizes = self.scale.weights(spacing, radius)
        weights = self.weights if radius else self.weights[..., :-_TERMS_BETWEEN]
        knots, weights = np.array(self.knots, order="C"), np.array(weights, order="C")
        images = room_for(voxels.shape[1:], gaussians)
        for index in range(skipped[0], len(voxels) - skipped[0]):
            prepare(voxels[index - radius : index + radius + 1], gaussians, *sizes, images)
            blend(images, linear[index], gaussians, knots, weights, skipped[1])


def _radius(sigma: float) -> int:
    return max(math.ceil(2.6 * sigma), 3)


@lru_cache
def _gaussians(tall: float, wide: float) -> np.ndarray:
    """The weights of each Gaussian down and across, filled up with zeros."""
    length = _radius(_SIGMAS[-1] * max(tall, wide)) + 1
    weights = [_gaussian(sigma * pixels) for sigma in _SIGMAS for pixels in (tall, wide)]
    return np.reshape([np.pad(one, (0, length - len(one))) for one in weights], (len(_SIGMAS), 2, length))


def _gaussian(sigma: float) -> np.ndarray:
    """Weights from the centre on, with a Gaussian's gains. A sampled one lacks them if it is narrow."""
    weights = np.fft.irfft(np.exp(-2 * (np.pi * sigma * np.fft.rfftfreq(16 * _radius(sigma))) ** 2))
    weights = weights[: _radius(sigma) + 1]
    return weights / (2 * weights.sum() - weights[0])
