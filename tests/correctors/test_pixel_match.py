"""`pixel_match`: where its pixels lie, what detail they keep, and what follows them."""

import numpy as np
import pytest

from radharm import Roi, Scan, Scans
from radharm_plugins.image_correctors.pixel_match import PixelMatch


def matched(voxels, pixel_mm, reference, rois=()):
    scan = Scan.from_array(voxels, (3, pixel_mm, pixel_mm), "CT")
    return PixelMatch(reference=reference).fit(Scans.from_scans([scan])).transform(scan, rois=rois)


def wave(positions_mm, cycles_per_mm):
    return 100 * np.sin(2 * np.pi * cycles_per_mm * positions_mm + 1)


@pytest.mark.parametrize(
    ("pixel_mm", "cycles_per_mm", "gain"), [(0.7, 0.43, 1), (0.7, 0.6, 0), (1.2, 0.3, 1)]
)
def test_detail_stays_in_place_if_the_pixels_can_hold_it(pixel_mm, cycles_per_mm, gain):
    scan = matched(np.tile(wave(pixel_mm * np.arange(131), cycles_per_mm), (1, 9, 1)), pixel_mm, 1).scan
    positions_mm = scan.grid.origin[0] + np.arange(scan.grid.shape[2])
    assert scan.read()[0, 3, 25:-25] == pytest.approx(gain * wave(positions_mm, cycles_per_mm)[25:-25], abs=1)


def test_padding_does_not_leak_and_a_voxel_is_the_same_in_any_box():
    voxels = np.full((2, 80, 80), 40.0)
    voxels[1] = np.random.default_rng(0).integers(0, 80, (80, 80))
    voxels[:, :, :20] = -3024
    scan = matched(voxels, 0.75, 1).scan
    result = scan.read()
    assert (result[:, :, :15] == -3024).all()
    assert (result[0, :, 15:] == 40).all()
    assert not (result % 1).any()
    for box in (np.s_[1:2, 31:32, 16:17], np.s_[:, 50:, :30], np.s_[:, :0, :]):
        np.testing.assert_array_equal(scan.read(box), result[box])


def test_an_roi_keeps_its_volume_and_the_reference_size_is_left_alone():
    disc = Roi.from_mask("GTV", np.hypot(*np.ogrid[-40:40, -40:40])[None] < 25)
    voxels = np.random.default_rng(0).normal(size=(1, 80, 80))
    assert matched(voxels, 0.7, 1, [disc]).rois[0].mask.sum() == pytest.approx(
        0.49 * disc.mask.sum(), rel=0.02
    )
    np.testing.assert_array_equal(matched(voxels, 1, 1).scan.read(), voxels)
