"""A small picture of an ROI's outline on its scan, for checking by eye."""

import io

import numpy as np
from PIL import Image

from radharm.modality import find_modality
from radharm.scan import Roi, Scan

_SIDE = 256
_OUTLINE = (255, 200, 0)
_LEAST_VIEW_MM = 60


def roi_picture(scan: Scan, roi: Roi) -> bytes:
    """A PNG of the slice in which the ROI is largest, upright and in true proportions."""
    largest = int(np.count_nonzero(roi.mask, axis=(1, 2)).argmax())
    slice_index = roi.box[0].start + largest
    spacing, size = np.array(scan.grid.spacing[1:]), np.array(scan.grid.shape[1:])
    start, stop = np.array([[part.start, part.stop] for part in roi.box[1:]]).T
    view_mm = min(max(1.6 * ((stop - start) * spacing).max(), _LEAST_VIEW_MM), (size * spacing).max())
    extent = np.minimum(np.ceil(view_mm / spacing).astype(int), size)
    low = np.clip((start + stop - extent) // 2, 0, size - extent)
    rows, columns = map(slice, low.tolist(), (low + extent).tolist())
    values = scan.read((slice(slice_index, slice_index + 1), rows, columns))[0].astype(np.float32)
    inside = np.zeros(size, dtype=bool)
    inside[roi.box[1:]] = roi.mask[largest]
    inside = inside[rows, columns]

    darkest, brightest = _window(values, inside, scan.modality)
    grey = (
        np.nan_to_num((values - darkest) / ((brightest - darkest) or 1) * 255).clip(0, 255).astype(np.uint8)
    )
    height, width = (
        np.maximum(np.rint(extent * spacing * _SIDE / (extent * spacing).max()), 1).astype(int).tolist()
    )
    pixels = np.array(Image.fromarray(grey).resize((width, height), Image.Resampling.BILINEAR)) // 2
    filled = np.pad(np.array(Image.fromarray(inside).resize((width, height), Image.Resampling.NEAREST)), 2)
    interior = filled[:-4, 2:-2] & filled[4:, 2:-2] & filled[2:-2, :-4] & filled[2:-2, 4:]
    pixels[filled[2:-2, 2:-2] & ~interior] = 128

    picture = Image.fromarray(_upright(pixels, scan.grid.axes))
    picture.putpalette([*np.repeat(np.arange(0, 256, 2), 3).tolist(), *_OUTLINE])
    png = io.BytesIO()
    picture.save(png, "PNG")
    return png.getvalue()


def _window(values: np.ndarray, inside: np.ndarray, modality: str) -> tuple[float, float]:
    """Choose the modality's first usual window that holds the ROI's quartiles, or else one that fits."""
    finite = values[np.isfinite(values)]
    record = find_modality(modality)
    if record and record.display_windows and (inside & np.isfinite(values)).any():
        low, high = np.nanpercentile(values[inside], [25, 75])
        for window in record.display_windows:
            if window[0] < low and high < window[1]:
                return window
    if not finite.size:
        return 0.0, 1.0
    darkest, brightest = np.percentile(finite, [0.5, 99.5])
    return float(darkest), float(brightest)


def _upright(pixels: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Turn a slice so that rightwards is the patient's left or back, and downwards the back or feet."""
    down, right = axes[1] * (1, 1, -1), axes[2] * (1, 1, -1)
    if np.abs(down).argmax() < np.abs(right).argmax():
        pixels, down, right = pixels.T, right, down
    steps = [1 if axis[np.abs(axis).argmax()] > 0 else -1 for axis in (down, right)]
    return np.ascontiguousarray(pixels[:: steps[0], :: steps[1]])
