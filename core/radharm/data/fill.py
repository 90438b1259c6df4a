"""Finding the constant that fills a CT outside its field of view or a mask, where no file declares it."""

from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import scipy

from radharm.data.modality import CT, find_modality
from radharm.data.scan import PADDING_HU, Box, Scan

_AIR_HU = -1000
_CORNERS = ([0, 0, -1, -1], [0, -1, 0, -1])
#: Tissue lies at least this far above a fill of air.
_LEAST_STEP_HU = 300
#: A border is a cut if its first pixel has made this share of the step, in this share of its crossings.
_ABRUPT = 0.7
_LINE_STEP = 4
_FEWEST_CROSSINGS = 8
_FEWEST_PIXELS = 25
#: A slice of one value is fill if a slice with that fill lies within so many.
_FURTHEST_SLICE = 8


def with_fill_stated(scan: Scan) -> Scan:
    """State a CT's fill as padding. Its slices must lie along the first axis.

    Fill is air or zero that reaches a corner and cuts through tissue. Real air meets the skin gradually.
    """
    modality = find_modality(scan.modality)
    if scan.fill_is_stated or modality not in (CT, None):
        return scan

    def plane(index: int) -> np.ndarray:
        return np.asarray(scan.read(np.s_[index : index + 1, :, :])[0])

    @cache
    def own_fill(index: int) -> tuple[float | None, bool]:
        """A slice's fill, and whether it holds nothing else."""
        pixels, stated = plane(index), scan.stated_padding(np.s_[index : index + 1, :, :])
        corners = pixels[_CORNERS] if stated is None else pixels[_CORNERS][~stated[0][_CORNERS]]
        for value in sorted(set(corners.tolist())):
            if PADDING_HU < value <= _AIR_HU or (value == 0 and modality is CT):
                if _cuts_tissue(pixels, value):
                    return value, False
                if pixels[len(pixels) // 2].max() == value and (pixels == value).all():
                    return value, True
        return None, False

    @lru_cache(maxsize=32)
    def filled(index: int) -> np.ndarray | None:
        value, is_empty = own_fill(index)
        if is_empty:
            near = range(
                max(index - _FURTHEST_SLICE, 0), min(index + _FURTHEST_SLICE + 1, scan.grid.shape[0])
            )
            is_fill = any(own_fill(other) == (value, False) for other in near)
            return np.broadcast_to(True, scan.grid.shape[1:]) if is_fill else None
        return None if value is None else _large_regions(plane(index) == value)

    def padding(box: Box) -> np.ndarray | None:
        stated, masks = (
            scan.stated_padding(box),
            [filled(index) for index in range(box[0].start, box[0].stop)],
        )
        if all(mask is None for mask in masks):
            return stated
        none = np.zeros(scan.grid.shape[1:], dtype=bool)
        found = np.stack([(none if mask is None else mask)[box[1:]] for mask in masks])
        return found if stated is None else found | stated

    return replace(scan, padded=(scan.grid, padding), fill_is_stated=True)


def _cuts_tissue(pixels: np.ndarray, value: float) -> bool:
    """Whether runs of a value end abruptly in noisy tissue, along some rows and columns."""
    steps = []
    for lines in (pixels[::_LINE_STEP], pixels[:, ::_LINE_STEP].T):
        line, length = lines.ravel(), lines.shape[1]
        same = line == value
        runs = same[:-2] & same[1:-1] & same[2:]
        # The pixels that follow a run, and those that precede one.
        after, before = np.flatnonzero(runs[:-1] & ~same[3:]) + 3, np.flatnonzero(runs[1:] & ~same[:-3])
        for places, inward in ((after, 2), (before, -2)):
            places = places[(places % length > 2) & (places % length < length - 3)]
            steps.append(line[places[:, None] + [0, inward]] - float(value))
    first, third = np.concatenate(steps).T
    if value:
        first, third = first[third > _LEAST_STEP_HU], third[third > _LEAST_STEP_HU]
    is_cut = (first != third) & (first > _ABRUPT * third if value else True)
    return len(is_cut) >= _FEWEST_CROSSINGS and bool(is_cut.mean() > _ABRUPT)


def _large_regions(mask: np.ndarray) -> np.ndarray:
    labels, _ = scipy.ndimage.label(mask)
    return np.asarray(mask & (np.bincount(labels.ravel()) >= _FEWEST_PIXELS)[labels])
