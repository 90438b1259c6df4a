"""A slice as square patches that overlap by half, in the frequency domain.

Patch k starts half a side before pixel k * side / 2, whichever box is read. So each pixel lies in two patches
along each axis, and has one value in every box. Arrays are by patch row, patch column and `rfft2` cell.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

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


def analyse(pixels: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each patch's Fourier coefficients without its mean, that mean, and the share of it that is measured."""
    measured, window = np.isfinite(pixels), _window(side)
    share = _weighted_means(measured.astype(np.float32), side)
    pixels = np.where(measured, pixels, np.float32(0))
    means = _weighted_means(pixels, side) / np.maximum(share, 1e-6)
    patches = _patches_of(pixels, side) - means[..., None, None]
    partial = share < 1 - 1e-5
    patches[partial] *= _patches_of(measured, side)[partial]
    patches *= window / (side // 2)
    return scipy.fft.rfft2(patches, overwrite_x=True), means, share


def synthesise(coefficients: np.ndarray) -> np.ndarray:
    """Undo `analyse`, apart from the means. The outer half of the outermost patches is incomplete."""
    rows, columns, side, _ = coefficients.shape
    step = side // 2
    patches = scipy.fft.irfft2(coefficients, overwrite_x=True)
    patches *= _window(side) * step
    quarters = patches.reshape(rows, columns, 2, step, 2, step)
    blocks = np.zeros((rows + 1, columns + 1, step, step), np.float32)
    for down, right in np.ndindex(2, 2):
        blocks[down : down + rows, right : right + columns] += quarters[:, :, down, :, right]
    return blocks.swapaxes(1, 2).reshape((rows + 1) * step, -1)


def _patches_of(pixels: np.ndarray, side: int) -> np.ndarray:
    return sliding_window_view(pixels, (side, side))[:: side // 2, :: side // 2]


def _weighted_means(pixels: np.ndarray, side: int) -> np.ndarray:
    """Each patch's mean under the window."""
    step, weights = side // 2, _sine(side) / _sine(side).sum()
    for _ in range(2):
        last = len(pixels) - side
        sums = sum(weight * pixels[start : start + last + 1 : step] for start, weight in enumerate(weights))
        pixels = np.ascontiguousarray(np.transpose(sums))
    return pixels


@cache
def _sine(side: int) -> np.ndarray:
    return np.sin(np.pi * (np.arange(side) + 0.5) / side).astype(np.float32)


@cache
def _window(side: int) -> np.ndarray:
    return np.outer(_sine(side), _sine(side))
