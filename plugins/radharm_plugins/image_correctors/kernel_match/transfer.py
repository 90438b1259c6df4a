"""A filter in physical units, and the weights that it has at a given voxel size."""

import math
from dataclasses import dataclass, field

import numpy as np

from radharm_plugins.image_correctors.kernel_match.edge_filter import EdgeFilter

_RADIUS_MM = 10.0
_RADIUS_PIXELS = (8, 18)
_SAMPLES = 128
#: A filter across slices that moves less than this share of a voxel's value is left out.
_NEGLIGIBLE_WEIGHT = 0.01


@dataclass(frozen=True, eq=False)
class Curve:
    """A gain for each frequency in cycles/mm. It is 1 at zero, and keeps its last value beyond the end."""

    frequencies: np.ndarray = field(default_factory=lambda: np.zeros(1))
    gains: np.ndarray = field(default_factory=lambda: np.ones(1))

    def at(self, frequencies: np.ndarray) -> np.ndarray:
        """The gains at other frequencies."""
        return np.interp(frequencies, self.frequencies, self.gains)


@dataclass(frozen=True, eq=False)
class Transfer:
    """A radially symmetric filter within slices, followed by one across slices. The default does nothing.

    Before it, voxels that were clipped at `floor` are lowered by `clipped_depth`, their mean true depth.
    After it, `edges` adds what no linear filter can make.
    """

    in_plane: Curve = field(default_factory=Curve)
    axial: Curve = field(default_factory=Curve)
    axial_reach_mm: float = 0.0
    floor: float | None = None
    clipped_depth: float = 0.0
    edges: EdgeFilter | None = None

    @property
    def is_identity(self) -> bool:
        """Whether the filter changes nothing."""
        return bool((self.in_plane.gains == 1).all() and (self.axial.gains == 1).all() and not self.edges)

    @property
    def slice_reach_mm(self) -> float:
        """How far across slices the filter reads."""
        return max(self.axial_reach_mm, self.edges.scale.slice_reach_mm if self.edges else 0.0)

    def unclip(self, voxels: np.ndarray) -> None:
        """Lower the clipped voxels, in place."""
        if self.clipped_depth:
            voxels[voxels == self.floor] -= self.clipped_depth

    def axial_weights(self, slice_mm: float) -> np.ndarray:
        """The weights of a slice's neighbours and itself, which sum to one."""
        radius = int(self.axial_reach_mm / slice_mm + 1e-3)
        weights = np.fft.irfft(self.axial.at(np.fft.rfftfreq(_SAMPLES, slice_mm)))
        weights = weights.take(np.arange(-radius, radius + 1), mode="wrap")
        weights /= weights.sum()
        if abs(weights[radius] - 1) < _NEGLIGIBLE_WEIGHT:
            return np.ones(1)
        return weights


def kernel_radius(pixel_mm: float) -> int:
    """How many pixels the filter reads on each side."""
    return int(np.clip(math.ceil(_RADIUS_MM / pixel_mm), *_RADIUS_PIXELS))


def radial_frequencies(shape: tuple[int, int], pixel_mm: tuple[float, float]) -> np.ndarray:
    """The frequency of each element of a two-dimensional Fourier transform, in cycles/mm."""
    return np.hypot(np.fft.fftfreq(shape[0], pixel_mm[0])[:, None], np.fft.fftfreq(shape[1], pixel_mm[1]))


def plane_kernel(curve: Curve, pixel_mm: tuple[float, float]) -> np.ndarray:
    """The weights that give a curve at a pixel size. They sum to the curve's gain at zero."""
    whole = np.fft.ifft2(curve.at(radial_frequencies((_SAMPLES, _SAMPLES), pixel_mm))).real
    row_radius, column_radius = map(kernel_radius, pixel_mm)
    rows, columns = np.ogrid[-row_radius : row_radius + 1, -column_radius : column_radius + 1]
    bell = np.maximum(1 - (rows / (row_radius + 1)) ** 2 - (columns / (column_radius + 1)) ** 2, 0)
    kernel = whole[rows, columns] * (bell > 0)
    # What was cut off is spread over the whole kernel, so that only the lowest frequencies notice.
    return kernel + (curve.gains[0] - kernel.sum()) * bell / bell.sum()


def mean_curve(curves: list[Curve]) -> Curve:
    """Average curves. At each frequency only those that were measured up to there count."""
    frequencies = max(curves, key=lambda curve: curve.frequencies[-1]).frequencies
    gains = [curve.at(frequencies) for curve in curves]
    # A curve fades out before its end, where aliasing bends it, and so that the mean has no step.
    weights = [np.clip(1 - frequencies / curve.frequencies[-1], 1e-6, 0.3) for curve in curves]
    return Curve(frequencies, np.average(gains, axis=0, weights=weights))


def mean_transfer(transfers: list[Transfer]) -> Transfer:
    """Average the filters of several pairs. Single slices say nothing about the filter across slices."""
    in_plane = mean_curve([transfer.in_plane for transfer in transfers])
    axial = [transfer.axial for transfer in transfers if len(transfer.axial.gains) > 1]
    reach_mm = max(transfer.axial_reach_mm for transfer in transfers)
    floor = transfers[0].floor
    depth = float(np.median([transfer.clipped_depth for transfer in transfers if transfer.floor == floor]))
    return Transfer(in_plane, mean_curve(axial) if reach_mm else Curve(), reach_mm, floor, depth)
