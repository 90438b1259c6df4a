"""A small picture of an ROI's outline on its scan, for checking by eye."""

import io
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo

from radharm.data.modality import find_modality
from radharm.data.scan import Roi, Scan

_SIDE = 256
# The palette has 128 greys, and then the colours of the ROI's largest part and of its other parts.
_LARGEST, _STRAY = 128, 129
_PALETTE = [*np.repeat(np.arange(0, 256, 2), 3).tolist(), *(255, 200, 0), *(255, 40, 70)]
_LEAST_VIEW_MM = 60
_MARGIN = 6
_PARTS_KEY = "radharm parts"


class Parts(NamedTuple):
    """The number of an ROI's separate parts, and the share of its voxels outside the largest."""

    number: int
    stray_share: float


def roi_picture(scan: Scan, roi: Roi) -> bytes:
    """A PNG of the ROI's largest slice, upright and in true proportions, that also records its `Parts`.

    Voxels that touch at a corner are of one part. With several parts, two small panels are added: the second
    largest part on its own slice, and the whole ROI seen along the slices.
    """
    from scipy.ndimage import find_objects, label

    labels, number = label(roi.mask, np.ones((3, 3, 3)))
    sizes = np.bincount(labels[roi.mask])
    first, second = np.argsort(-sizes, kind="stable")[:2]
    largest = labels == first
    pixels = _slice_view(scan, roi, largest, _fullest_slice(largest), roi.box, _SIDE if number > 1 else None)
    if number > 1:
        own = find_objects(labels, second)[-1]
        box = tuple(
            slice(at.start + part.start, at.start + part.stop) for at, part in zip(roi.box, own, strict=True)
        )
        island = _slice_view(scan, roi, largest, _fullest_slice(labels == second), box, _SIDE // 2 - 2)
        panels = [_centred(panel, _SIDE // 2) for panel in (island, _silhouette(scan, roi, largest))]
        pixels = np.hstack([_centred(pixels, _SIDE), np.vstack(panels)])

    picture, info, png = Image.fromarray(pixels), PngInfo(), io.BytesIO()
    picture.putpalette(_PALETTE)
    info.add_text(_PARTS_KEY, json.dumps(Parts(number, float(1 - sizes[first] / sizes.sum()))))
    # The default level takes over three times as long, for a file that is 5% smaller.
    picture.save(png, "PNG", pnginfo=info, compress_level=1)
    return png.getvalue()


def parts_in(png: bytes) -> Parts | None:
    """Read what `roi_picture` recorded; None for any other picture."""
    with suppress(UnidentifiedImageError, KeyError), Image.open(io.BytesIO(png)) as picture:
        return Parts(*json.loads(picture.info[_PARTS_KEY]))
    return None


def _fullest_slice(mask: np.ndarray) -> int:
    return int(np.count_nonzero(mask, axis=(1, 2)).argmax())


def _slice_view(
    scan: Scan, roi: Roi, largest: np.ndarray, level: int, around: Sequence[slice], side: int | None
) -> np.ndarray:
    """Draw the outlines in one of the ROI's slices, in a view around a box of the scan.

    Without a `side` in pixels, the size of the picture follows that of the view.
    """
    slice_index = roi.box[0].start + level
    spacing, size = np.array(scan.grid.spacing[1:]), np.array(scan.grid.shape[1:])
    start, stop = np.array([[part.start, part.stop] for part in around[1:]]).T
    view_mm = min(max(1.6 * ((stop - start) * spacing).max(), _LEAST_VIEW_MM), (size * spacing).max())
    extent = np.minimum(np.ceil(view_mm / spacing).astype(int), size)
    low = np.clip((start + stop - extent) // 2, 0, size - extent)
    rows, columns = map(slice, low.tolist(), (low + extent).tolist())
    values = scan.read((slice(slice_index, slice_index + 1), rows, columns))[0].astype(np.float32)
    colours = np.zeros(size, dtype=np.uint8)
    colours[roi.box[1:]] = np.where(largest[level], _LARGEST, _STRAY * roi.mask[level])
    colours = colours[rows, columns]

    darkest, brightest = _window(values, colours > 0, scan.modality)
    grey = (
        np.nan_to_num((values - darkest) / ((brightest - darkest) or 1) * 255).clip(0, 255).astype(np.uint8)
    )
    line = 2
    if side is None:
        # The page enlarges the picture, so more than two pixels for a voxel would only cost time and space.
        side = int(np.clip(2 * view_mm / spacing.min(), _SIDE // 2, _SIDE))
        line = round(2 * side / _SIDE)
    shape = _fitted(extent * spacing, side)
    pixels = np.array(Image.fromarray(grey).resize(shape, Image.Resampling.BILINEAR)) // 2
    for colour in np.unique(colours[colours > 0]):
        pixels[_rim(_resized(colours == colour, shape), line)] = colour
    return _upright(pixels, scan.grid.axes[1:])


def _rim(filled: np.ndarray, width: int) -> np.ndarray:
    """The pixels of a mask from which a step of `width` up, down or sideways leaves it."""
    before, inner, after = slice(-2 * width), slice(width, -width), slice(2 * width, None)
    rim = filled.copy()
    rim[inner, inner] &= ~(
        filled[before, inner] & filled[after, inner] & filled[inner, before] & filled[inner, after]
    )
    return rim


def _silhouette(scan: Scan, roi: Roi, largest: np.ndarray) -> np.ndarray:
    """Project the ROI along the slices' columns, with the stray parts in front and never too small to see."""
    from scipy.ndimage import binary_dilation

    shape = _fitted(np.multiply(roi.mask.shape, scan.grid.spacing)[[0, 2]], _SIDE // 2 - 2 * _MARGIN)
    main, strays = (np.pad(_resized(mask.max(axis=1), shape), 1) for mask in (largest, roi.mask & ~largest))
    pixels = np.where(binary_dilation(strays), _STRAY, _LARGEST * main).astype(np.uint8)
    return _upright(pixels, scan.grid.axes[[0, 2]])


def _fitted(extent_mm: np.ndarray, side: int) -> tuple[int, int]:
    """Give the width and height in pixels of a view whose longer edge has `side` of them."""
    height, width = np.maximum(np.rint(extent_mm * side / extent_mm.max()), 1).astype(int).tolist()
    return width, height


def _resized(mask: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Resize a mask so that no voxel is lost between the pixels."""
    return np.array(Image.fromarray(mask.astype(np.float32)).resize(shape, Image.Resampling.BOX)) > 0


def _centred(pixels: np.ndarray, side: int) -> np.ndarray:
    return np.pad(pixels, [((side - size) // 2, (side - size + 1) // 2) for size in pixels.shape])


def _window(values: np.ndarray, inside: np.ndarray, modality: str) -> tuple[float, float]:
    """Choose the modality's first usual window that holds the ROI's quartiles, or else one that fits."""
    finite, own = values[np.isfinite(values)], values[inside & np.isfinite(values)]
    record = find_modality(modality)
    if record and record.display_windows and own.size:
        low, high = np.percentile(own, [25, 75])
        for window in record.display_windows:
            if window[0] < low and high < window[1]:
                return window
    if not finite.size:
        return 0.0, 1.0
    darkest, brightest = np.percentile(finite, [0.5, 99.5])
    return float(darkest), float(brightest)


def _upright(pixels: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Turn a slice so that rightwards is the patient's left or back, and downwards the back or feet."""
    down, right = axes * (1, 1, -1)
    if np.abs(down).argmax() < np.abs(right).argmax():
        pixels, down, right = pixels.T, right, down
    steps = [1 if axis[np.abs(axis).argmax()] > 0 else -1 for axis in (down, right)]
    return np.ascontiguousarray(pixels[:: steps[0], :: steps[1]])
