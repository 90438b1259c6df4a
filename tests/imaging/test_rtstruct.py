from dataclasses import replace

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path as Outline
from scipy.spatial.transform import Rotation

from radharm.errors import CaseError
from radharm.io.masks.rtstruct import Contours
from tests.imaging import build
from tests.imaging.build import GRID, block, block_mask, full_masks, only_mask, open_one, reasons, rectangle


def opened_with(folder, rois, grid=GRID, link="series", **options):
    images = build.series(grid=grid)
    build.save(folder, images, build.rtstruct(images, rois, link))
    return open_one(folder, **options)


def test_masks_equal_ibsi_s_on_the_phantom_and_all_sarcoma_series(data):
    pairs = {data / "ibsi/ct_phantom/dicom": data / "ibsi/ct_phantom/mask.nii.gz"}
    for folder in [*data.glob("sarcoma/ct/*"), *data.glob("sarcoma/mr/*")]:
        (pairs[folder],) = data.glob(f"sarcoma/masks/{folder.name}_{folder.parent.name.upper()}*")
    assert len(pairs) == 16
    for folder, truth in pairs.items():
        opened = open_one(folder)
        assert np.array_equal(only_mask(opened), build.itk_mask(truth, opened)), folder
        assert opened.rois[0].notes == ()


def test_a_full_size_scan_gives_only_the_roi_asked_for(data):
    assert [(roi.name, roi.voxel_count) for roi in open_one(data / "lung1", rois=["gtv*"]).rois] == [
        ("GTV-1", 54_639)
    ]


@given(seed=st.integers(0, 10_000), corners=st.integers(3, 12), polygons=st.integers(1, 3))
def test_any_polygons_on_any_grid_agree_with_matplotlib(seed, corners, polygons):
    random = np.random.default_rng(seed)
    grid = replace(GRID, axes=Rotation.random(rng=random).as_matrix())
    outlines = random.uniform(-0.5, 11.5, (polygons, corners, 2))
    centres = np.argwhere(np.ones((12, 12)))
    truth = np.logical_xor.reduce([Outline(outline).contains_points(centres) for outline in outlines])
    vertices = grid.to_patient(np.insert(outlines.reshape(-1, 2), 0, 3, axis=1))
    region = Contours(vertices, np.full(polygons, corners), xor=True).region(grid)
    assert (np.argwhere(region.mask) + region.corner).tolist() == [[3, *centre] for centre in centres[truth]]


def test_a_hole_is_the_same_as_nested_xor_or_keyhole_contours(tmp_path):
    outer, inner = rectangle(3, (1, 10), (1, 12)), rectangle(3, (4, 7), (5, 9))
    keyhole = np.vstack([outer, outer[:1], inner[:1], inner[::-1]])
    rois = [("nested", [outer, inner]), ("xor", [outer, inner], "CLOSEDPLANAR_XOR"), ("keyhole", [keyhole])]
    truth = np.zeros(GRID.shape, dtype=bool)
    truth[3, 1:10, 1:12] = True
    truth[3, 4:7, 5:9] = False
    masks = full_masks(opened_with(tmp_path, rois))
    assert [np.array_equal(mask, truth) for mask in masks.values()] == [True] * 3


def test_a_contour_written_twice_does_not_cancel_itself(tmp_path):
    assert np.array_equal(only_mask(opened_with(tmp_path, [("GTV", [*block(), rectangle(3)])])), block_mask())


def test_oblique_slices_with_oblong_pixels(tmp_path):
    grid = replace(GRID, axes=GRID.axes @ Rotation.from_euler("xyz", [25, -40, 10], degrees=True).as_matrix())
    opened = opened_with(tmp_path, [("GTV", block(grid=grid))], grid)
    assert np.array_equal(only_mask(opened), block_mask())
    assert opened.scan.grid.spacing == pytest.approx((2.5, 0.8, 0.6))
    assert opened.rois[0].notes == ()


def test_rois_that_enclose_nothing_are_skipped_with_a_reason(tmp_path):
    rois = [
        ("iso", [rectangle(3)[:1]], "POINT"),
        ("line", [rectangle(3)[:2]]),
        ("none", []),
        ("GTV", block()),
    ]
    opened = opened_with(tmp_path, rois)
    assert list(full_masks(opened)) == ["GTV"]
    assert [(problem.roi_name, problem.failed) for problem in opened.problems] == [
        ("iso", False),
        ("line", False),
        ("none", False),
    ]
    assert all(cause in reasons(opened) for cause in ("POINT", "fewer than three points", "no contours"))


def test_an_outline_that_holds_no_centre_is_a_failure(tmp_path):
    opened = opened_with(tmp_path, [("speck", [rectangle(3, (2.6, 2.9), (3.6, 3.9))])])
    assert (list(opened.rois), opened.problems[0].failed) == ([], True)
    assert "empty" in reasons(opened)


def test_rois_join_on_their_number_and_equal_names_are_told_apart(tmp_path):
    images = build.series()
    rois = [("GTV", block([2])), ("gtv", block([3, 4])), ("Körper", block([1, 2, 3]))]
    build.save(
        tmp_path, images, build.rtstruct(images, rois, numbers=[7, 2, 40], SpecificCharacterSet="ISO_IR 100")
    )
    assert {roi.name: roi.voxel_count for roi in open_one(tmp_path, rois=["Gtv"]).rois} == {
        "GTV #7": 30,
        "gtv #2": 60,
    }
    assert [roi.voxel_count for roi in open_one(tmp_path, rois=["gtv #2", "KÖRPER"]).rois] == [60, 90]
    with pytest.raises(CaseError, match=r"no ROI matched.*'GTV #7', 'gtv #2', 'Körper'"):
        open_one(tmp_path, rois=["CTV"])


def test_the_share_outside_the_image_is_reported_and_refused_above_a_threshold(tmp_path):
    little = [*block(range(1, 7), rows=(0, 10), columns=(5, 15)), rectangle(7, (0, 10), (6, 16))]
    opened = opened_with(tmp_path, [("little", little), ("much", block(columns=(10, 20)))])
    assert [(roi.voxel_count, roi.notes) for roi in opened.rois] == [
        (690, ("1.43% of the ROI lies outside the image",))
    ]
    assert "50% of the ROI lies outside" in reasons(opened)
    assert len(open_one(tmp_path, max_outside=0.6).rois) == 2


@pytest.mark.filterwarnings("ignore:The value for the data element")
def test_contour_data_too_long_for_its_vr(tmp_path):
    corners = rectangle(3)
    dense = np.vstack(
        [np.linspace(a, b, 1000) for a, b in zip(corners, np.roll(corners, -1, 0), strict=True)]
    )
    opened = opened_with(tmp_path, [("GTV", [dense])])
    contour = pydicom.dcmread(max(tmp_path.iterdir())).ROIContourSequence[0].ContourSequence[0]
    assert contour["ContourData"].VR == "UN"
    assert np.array_equal(only_mask(opened)[3], block_mask()[3])


def test_contours_off_the_slices_go_to_the_nearest_and_are_marked(tmp_path):
    opened = opened_with(tmp_path, [("GTV", block(np.arange(2.3, 6)))])
    assert np.array_equal(only_mask(opened), block_mask())
    assert "between slices" in opened.rois[0].notes[0]


def test_finer_contours_mean_lost_slices_unless_the_series_is_known_to_be_whole(tmp_path):
    rois = [("GTV", block(np.arange(2, 5.1, 0.5)))]
    assert np.array_equal(only_mask(opened_with(tmp_path / "whole", rois, link="all")), block_mask())
    assert "slices are missing" in reasons(opened_with(tmp_path / "unsure", rois))


def test_contours_in_another_plane_are_refused(tmp_path):
    coronal = GRID.to_patient(np.array([[1, 4, 2], [1, 4, 8], [6, 4, 8], [6, 4, 2]]))
    assert "not parallel" in reasons(opened_with(tmp_path, [("GTV", [coronal])]))


def test_contours_that_were_never_interpolated_are_refused_and_a_skipped_slice_is_marked(tmp_path):
    apart = [*block([1, 2]), *block([5, 6], columns=(10, 14))]
    rois = [("stripes", block([1, 3, 5, 7])), ("skipped", block([1, 2, 4, 5])), ("two lesions", apart)]
    opened = opened_with(tmp_path, rois)
    assert {roi.name: roi.notes for roi in opened.rois} == {
        "skipped": ("no contour on 1 slice(s) inside the ROI",),
        "two lesions": (),
    }
    assert "'stripes': the ROI has contours on only 4 of its 7 slices" in reasons(opened)


def opened_with_first_number(folder, spelling):
    """Open a block whose first coordinate, which is -8.5, is written in another way."""
    images = build.series()
    structures = build.rtstruct(images)
    contour = structures.ROIContourSequence[0].ContourSequence[0]
    assert float(contour.ContourData[0]) == -8.5
    contour.ContourData[0] = "-8.50000"
    path = build.save(folder, images, structures)[-1]
    path.write_bytes(path.read_bytes().replace(b"-8.50000", spelling.ljust(8), 1))
    return open_one(folder)


@pytest.mark.parametrize("spelling", [b" -8.5", b"-.85E+01", b"-085e-1"])
def test_every_spelling_of_a_decimal_is_read(tmp_path, spelling):
    assert np.array_equal(only_mask(opened_with_first_number(tmp_path, spelling)), block_mask())


@pytest.mark.parametrize("spelling", [b"-8,5", b"-8 5", b"", b"nan", b"-8\\5", b"-8.5\xff"])
def test_what_is_no_decimal_is_refused(tmp_path, spelling):
    opened = opened_with_first_number(tmp_path, spelling)
    assert not opened.rois
    assert "ContourData" in reasons(opened)
