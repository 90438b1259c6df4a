"""The rules for segmenters."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from radharm.data.scan import Roi
from radharm.errors import CaseError
from radharm.plugin.segmenter import Segmenter
from radharm.recipe.segmenting import check_roi
from radharm.testing.declaration import expect, fresh
from radharm.testing.examples import Example, another_scan


def _rois(segmenter: Segmenter, example: Example) -> list[Roi]:
    given = [example.roi] if segmenter.needs_rois else []
    found: list[Roi] = []
    for roi in segmenter.segment(example.scan, given):
        check_roi(roi, example.scan, [other.name for other in found])
        found.append(roi)
    return found


def gives_named_rois_on_the_grid(segmenter: Segmenter, example: Example) -> None:
    """An ordinary scan gives ROIs on its own grid, none empty, and each with a name of its own."""
    expect(_rois(segmenter, example), "no ROI.")


def leaves_scan_and_rois_unchanged(segmenter: Segmenter, example: Example) -> None:
    """The scan and the given ROIs are measured afterwards, so nothing writes to them."""
    voxels, mask = example.voxels.copy(), example.roi.mask.copy()
    _rois(segmenter, example)
    expect(np.array_equal(example.voxels, voxels), "the voxels have changed.")
    expect(np.array_equal(example.roi.mask, mask), "the mask has changed.")


def same_rois_after_other_scans(segmenter: Segmenter, example: Example) -> None:
    """The ROIs depend on the scan, never on chance or on what was segmented before."""
    expected = _rois(fresh(segmenter), example)
    with suppress(CaseError):
        _rois(segmenter, another_scan(example))
    actual = _rois(segmenter, example)
    expect([roi.name for roi in actual] == [roi.name for roi in expected], "the names differ.")
    for first, second in zip(expected, actual, strict=True):
        expect(first.box == second.box and np.array_equal(first.mask, second.mask), f"{first.name} differs.")


def copes_with_a_blank_scan(segmenter: Segmenter, example: Example) -> None:
    """A scan with nothing in it gives ROIs, none or a `CaseError`, and no other error."""
    with suppress(CaseError):
        _rois(segmenter, replace(example, voxels=np.zeros_like(example.voxels)))


RULES = [
    gives_named_rois_on_the_grid,
    leaves_scan_and_rois_unchanged,
    same_rois_after_other_scans,
    copes_with_a_blank_scan,
]
