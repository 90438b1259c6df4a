"""Outlines on voxel centres, and several outlines in one slice."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Polygon
from scipy.spatial.transform import Rotation

from radharm.io.masks.outlines import fill, trace, without_rounding
from tests.imaging import build
from tests.imaging.build import GRID, block_mask, full_masks, only_mask, open_one, reasons, rectangle
from tests.support import need_module

TURNED = GRID.axes @ Rotation.from_euler("xyz", [25, -40, 10], degrees=True).as_matrix()


def filled(*polygons, xor=False, size=40):
    lengths = np.array([len(one) for one in polygons])
    outlines = trace(without_rounding(np.vstack(polygons), lengths, (1, 1)), lengths)
    pixels, corner = fill(outlines, xor)
    plane = np.zeros((size, size), dtype=bool)
    plane[tuple((np.argwhere(pixels) + corner).T)] = True
    return plane


def box(top, bottom, left, right):
    return np.array([(top, left), (top, right), (bottom, right), (bottom, left)], dtype=float)


def circle(centre, radius):
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    return centre + radius * np.column_stack([np.sin(angles), np.cos(angles)])


def inside(polygon):
    return Polygon(polygon).contains_points(np.argwhere(np.ones((40, 40)))).reshape(40, 40)


@pytest.mark.parametrize("axes", [GRID.axes, TURNED], ids=["axial", "oblique"])
@pytest.mark.parametrize("decimals", [2, 6])
def test_centres_on_the_outline_are_inside_although_positions_are_rounded(tmp_path, axes, decimals):
    grid = replace(GRID, axes=axes, spacing=(2.5, 0.9765625, 0.68359375))
    contours = [rectangle(at, (2.5, 6.5), (3.5, 8.5), grid).round(decimals) for at in range(2, 6)]
    images = build.series(grid=grid)
    build.save(tmp_path, images, build.rtstruct(images, [("GTV", contours)]))
    assert np.array_equal(only_mask(open_one(tmp_path)), block_mask())


@pytest.mark.parametrize("approximate", [True, False])
@pytest.mark.parametrize(
    ("spacing", "axes"), [((2.5, 0.7, 0.7), GRID.axes), ((2.5, 0.7, 0.7), TURNED), (GRID.spacing, GRID.axes)]
)
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_masks_written_by_rt_utils_come_back_voxel_for_voxel(tmp_path, spacing, axes, approximate):
    rt_utils = need_module("rt_utils")
    grid = replace(GRID, shape=(3, 20, 20), spacing=spacing, axes=axes, origin=(-210.3, -187.7, 912.5))
    random = np.random.default_rng(0)
    _, rows, columns = np.indices(grid.shape)
    masks = {f"noise {share}": random.random(grid.shape) < share for share in (0.1, 0.5, 0.7, 0.9)}
    masks["thin rings"] = np.isin(abs(rows - 9) + abs(columns - 9), [1, 4, 8])
    masks["rings"] = np.hypot(rows - 9, columns - 10) % 4 < 2
    masks["line"] = (rows == 3) & (columns > 4)
    masks["everything"] = rows >= 0
    build.save(tmp_path, build.series(grid=grid))
    written = rt_utils.RTStructBuilder.create_new(str(tmp_path))
    for name, mask in masks.items():
        written.add_roi(np.moveaxis(mask, 0, -1), name=name, approximate_contours=approximate)
    written.save(str(tmp_path / "rs.dcm"))
    found = full_masks(open_one(tmp_path))
    assert [name for name, mask in masks.items() if not np.array_equal(found.get(name), mask)] == []


@pytest.mark.parametrize("fault", ["tilt", "gap"])
@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_rt_utils_masks_on_slices_that_it_misplaces_are_refused(tmp_path, fault):
    images = build.series()
    if fault == "gap":
        del images[6]
    else:
        for at, image in enumerate(images):
            image.ImagePositionPatient[1] = 20 + at
    build.save(tmp_path, images)
    written = need_module("rt_utils").RTStructBuilder.create_new(str(tmp_path))
    written.add_roi(np.moveaxis(block_mask()[: len(images)], 0, -1))
    written.save(str(tmp_path / "rs.dcm"))
    assert "upright and evenly spaced" in reasons(open_one(tmp_path))


@given(seed=st.integers(0, 10_000))
def test_two_circles_are_united_unless_one_lies_in_the_other(seed):
    random = np.random.default_rng(seed)
    centres, radii = random.uniform(14, 25, (2, 2)), random.uniform(1, 13, 2)
    first, second = map(circle, centres, radii)
    reach = np.linalg.norm(centres[0] - centres[1]) + radii.min() - radii.max()
    if abs(reach) > 0.1:
        truth = inside(first) ^ inside(second) if reach < 0 else inside(first) | inside(second)
        assert np.array_equal(filled(first, second), truth)
    assert np.array_equal(filled(first, second, xor=True), inside(first) ^ inside(second))


def test_crossing_contours_are_united_unless_they_are_xor(tmp_path):
    cross = [rectangle(3, (4, 7), (1, 12)), rectangle(3, (1, 10), (5, 9))]
    images = build.series()
    build.save(tmp_path, images, build.rtstruct(images, [("or", cross), ("xor", cross, "CLOSEDPLANAR_XOR")]))
    assert [roi.voxel_count for roi in open_one(tmp_path).rois] == [33 + 36 - 12, 33 + 36 - 24]


def test_holes_and_islands_among_crossing_outlines():
    left, right = circle((20, 14), 11.3), circle((20, 25), 11.3)
    shared_hole, island = circle((20, 19.5), 3.3), circle((20, 19.5), 1.2)
    truth = (inside(left) | inside(right)) & ~inside(shared_hole) | inside(island)
    assert np.array_equal(filled(island, left, shared_hole, right), truth)
    holes = circle((20, 9), 3.3), circle((22, 13), 3.3)
    truth = inside(left) & ~inside(holes[0]) & ~inside(holes[1])
    assert np.array_equal(filled(left, *holes), truth)
    assert np.array_equal(filled(left, *holes, right), truth | inside(right))


@pytest.mark.parametrize("outline", [box(2, 12, 3, 9), box(1.5, 12.5, 2.5, 9.5), circle((20, 20), 7.3)])
def test_an_outline_repeated_in_another_form_counts_once(outline):
    for again in (outline[::-1], np.roll(outline, 1, axis=0), np.vstack([outline, outline[:1]]) + 1e-4):
        assert np.array_equal(filled(outline, again), filled(outline))


def test_an_outline_that_only_comes_near_centres_does_not_grow():
    assert filled(box(2, 12, 2, 12) + 0.02).sum() == 100


def test_outlines_that_touch():
    assert filled(box(2, 6, 2, 6), box(2, 6, 6, 10)).sum() == 5 * 9
    assert filled(box(1.5, 6.5, 1.5, 6.5), box(1.5, 6.5, 6.5, 10.5)).sum() == 5 * 9
    notch = box(1.5, 3.5, 3.5, 5.5)
    assert filled(box(1.5, 6.5, 1.5, 6.5), notch).sum() == 25 - 4


def test_a_hole_on_centres_keeps_its_outline_in_every_form():
    outer, inner = box(2, 12, 2, 12), box(5, 9, 5, 9)
    keyhole = np.vstack([outer, outer[:1], inner[:1], inner[::-1]])
    for plane in (filled(outer, inner), filled(outer, inner, xor=True), filled(keyhole)):
        assert (plane.sum(), plane[6:9, 6:9].any()) == (121 - 9, False)
