"""A slice as square patches that overlap by half, in the frequency domain.

Patch k starts half a side before pixel k * side / 2, whichever box is read. So each pixel lies in two patches
along each axis, and has one value in every box. Arrays are by patch row, patch column and `rfft2` cell.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from radharm import Scan


@dataclass(frozen=True)
class Patches:
    """A rectangle of patches. It may reach beyond the image."""

    side: int
    rows: range
    columns: range

    @classmethod
    def covering(cls, side: int, rows: slice, columns: slice) -> "Patches":
        """The patches that hold these pixels."""
        step = side // 2
        return cls(
            side, *(range(part.start // step, (part.stop - 1) // step + 2) for part in (rows, columns))
        )

    def grown(self, margin: int, unit: int, shape: tuple[int, int]) -> "Patches":
        """These and `margin` more on each side, as far as an image goes, in whole blocks of `unit`."""
        spans = []
        for span, size in zip((self.rows, self.columns), shape, strict=True):
            start, stop = max(span.start - margin, 0), min(span.stop + margin, size // (self.side // 2) + 2)
            spans.append(range(start - start % unit, stop + -stop % unit))
        return Patches(self.side, *spans)

    def within(self, outer: "Patches") -> tuple[slice, slice]:
        """Where these lie in an array of the outer patches."""
        top, left = self.rows.start - outer.rows.start, self.columns.start - outer.columns.start
        return np.s_[top : top + len(self.rows), left : left + len(self.columns)]

    def pixels(self) -> tuple[slice, slice]:
        """The rows and columns of the image that these cover."""
        step = self.side // 2
        rows, columns = (slice(max(span.start - 1, 0) * step, span.stop * step) for span in self._spans)
        return rows, columns

    def read(self, scan: Scan, index: int) -> np.ndarray:
        """The pixels of one slice that these cover, with NaN for padding and beyond the image."""
        step = self.side // 2
        box = (slice(index, index + 1), *self.pixels())
        voxels = scan.read(box)
        pixels = np.full([(len(span) + 1) * step for span in self._spans], np.nan, np.float32)
        top, left = (step * (span.start == 0) for span in self._spans)
        inside = pixels[top : top + voxels.shape[1], left : left + voxels.shape[2]]
        np.copyto(inside, voxels[0], casting="unsafe", where=~scan.padding(box, voxels)[0])
        return pixels

    def crop(self, pixels: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
        """Cut a rectangle of the image from an array of the pixels that these cover."""
        top, left = ((span.start - 1) * (self.side // 2) for span in self._spans)
        return pixels[rows.start - top : rows.stop - top, columns.start - left : columns.stop - left]

    @property
    def _spans(self) -> tuple[range, range]:
        return self.rows, self.columns


def analyse(pixels: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each patch's Fourier coefficients without its mean, their power, that mean, and its measured share."""
    from radharm_plugins.ct_noise.loops import analyse_patches

    shape = (*(size // (side // 2) - 1 for size in pixels.shape), side, side // 2 + 1)
    coefficients, power = np.empty(shape, np.complex64), np.empty(shape, np.float32)
    means, share = np.empty((2, *shape[:2]), np.float32)
    analyse_patches(pixels, _waves(side)[0], coefficients, power, means, share)
    return coefficients, power, means, share


def synthesise(coefficients: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Undo `analyse` for the coefficients times the factors. The outermost half patches are incomplete."""
    from radharm_plugins.ct_noise.loops import add_patches

    rows, columns, side, _ = coefficients.shape
    pixels = np.zeros(((rows + 1) * (side // 2), (columns + 1) * (side // 2)), np.float32)
    add_patches(coefficients, np.ascontiguousarray(factors, np.float32), _waves(side)[1], pixels)
    return pixels


@cache
def _waves(side: int) -> tuple[np.ndarray, np.ndarray]:
    """The cosine and the sine of each frequency under a sine window: by wave to analyse, by pixel to undo."""
    angles = 2 * np.pi / side * np.outer(np.arange(side // 2 + 1), np.arange(side))
    waves = np.stack([np.cos(angles), np.sin(angles)], axis=1) * np.sin(
        np.pi * (np.arange(side) + 0.5) / side
    )
    forward = waves.reshape(-1, side) / np.sqrt(side // 2)
    # The lowest and the highest frequency are their own mirror images.
    waves[[0, -1]] /= 2
    return forward.astype(np.float32), (waves.reshape(-1, side).T / np.sqrt(side)).astype(
        np.float32, order="C"
    )
