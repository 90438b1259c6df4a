"""A fit's passes over the scans do not rerun the correctors before it, and see what those give."""

import math
from dataclasses import replace

import numpy as np
import pytest

import radharm
from radharm.model import kept_slices
from radharm.model.images import _in_order
from tests.images.support import Halve

VOXELS = np.random.default_rng(0).normal(size=(6, 5, 4))
BOXES = [np.s_[1:2, :, :], np.s_[:, 1:3, 2:], np.s_[:, :, :], np.s_[2:2, :, :]]


def passes(first, scan, boxes, rois=()):
    """What a second step reads after `first`, when it opens the scan anew for each box."""
    seen = []

    class Reader(radharm.ImageCorrector):
        def learn(self, scans):
            for box in boxes:
                one = scans.open(0)
                seen.append((one.scan.read(box), one.scan.padding(box), list(one.rois)))

    _in_order([first, Reader()], radharm.Scans.from_scans([scan], rois=[rois]), lambda step, s: step.fit(s))
    return seen


def doubling(calls, reach_mm):
    class Double(radharm.ImageCorrector):
        def correct(self, scan, row):
            return replace(scan, source=lambda box: calls.append(box[0]) or 2 * scan.read(box))

        def slice_reach_mm(self):
            return reach_mm

    return Double()


@pytest.mark.parametrize(
    ("reach_mm", "computed"), [(math.inf, [slice(0, 6)]), (0, [slice(1, 2), slice(3, 5)])]
)
def test_no_slice_is_computed_twice(reach_mm, computed):
    calls, boxes = [], [np.s_[1:2, :, :], np.s_[3:5, :2, :], np.s_[1:2, 1:, :]]
    seen = passes(doubling(calls, reach_mm), radharm.Scan.from_array(VOXELS), boxes)
    assert calls == computed
    for box, (voxels, _, _) in zip(boxes, seen, strict=True):
        np.testing.assert_array_equal(voxels, 2 * VOXELS[box])


@pytest.mark.parametrize("room", [0, 300, 10**6])
def test_voxels_and_padding_are_the_same_however_much_is_kept(monkeypatch, room):
    monkeypatch.setattr(kept_slices, "_MOST_BYTES", room)
    scan = radharm.Scan.from_array(VOXELS)
    scan = replace(scan, padded=(scan.grid, (VOXELS > 1).__getitem__))
    for box, (voxels, padding, _) in zip(BOXES, passes(doubling([], 0), scan, BOXES), strict=True):
        np.testing.assert_array_equal(voxels, 2 * VOXELS[box])
        np.testing.assert_array_equal(padding, VOXELS[box] > 1)


def test_rois_follow_a_new_grid_in_every_pass(monkeypatch):
    monkeypatch.setattr(Halve, "changed_acquisition", lambda self, row: {})
    roi = radharm.Roi("a", np.s_[2:6, 0:2, 0:2], np.ones((4, 2, 2), dtype=bool))
    seen = passes(Halve(), radharm.Scan.from_array(VOXELS), BOXES[:2], [roi])
    assert [rois[0].box[0] for _, _, rois in seen] == [slice(1, 3)] * 2
