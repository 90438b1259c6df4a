"""The `template` segmenter, on simulated cylinders and on the real head phantom."""

import numpy as np
import pytest

from benchmarks.template import moved_copy
from radharm import CaseError, Roi, Scan
from radharm.testing import example_scan
from radharm.toolkit import open_image
from radharm_plugins.segmenters.registration import Reference, register
from radharm_plugins.segmenters.template import Template
from tests.segmenters import phantoms
from tests.segmenters.phantoms import ALIKE, FAINT, MATERIALS, centred_grid, cylinder, pose
from tests.support import data_folder


def reference_of(inserts, **options):
    return Reference(cylinder(inserts, **options), phantoms.rois_of(phantoms.drawing()))


def error_mm(match, at):
    return np.linalg.norm(
        match.fit.motion(phantoms.insert_centres()) - phantoms.insert_centres(at), axis=1
    ).max()


@pytest.mark.parametrize("inserts", [MATERIALS, FAINT])
@pytest.mark.parametrize("grid", [centred_grid(8, 5), centred_grid(20, 2, 96)])
def test_the_rois_land_in_their_inserts_at_any_rotation(inserts, grid):
    at, reference = pose((3, -2, 118), (6, -7, 5)), reference_of(inserts)
    match = register(reference, cylinder(inserts, at, grid, noise=15, seed=1))
    assert error_mm(match, at) < 0.5
    centres = [phantoms.centre_of(match.carry(roi), grid) for roi in reference.rois]
    assert np.abs(centres - phantoms.insert_centres(at)).max() < max(grid.spacing) / 4


def test_a_symmetric_phantom_is_refused_unless_its_rotation_is_limited():
    at, reference = pose((0, 0, 6), (3, -4, 2)), reference_of(ALIKE)
    scan = cylinder(ALIKE, at, seed=1)
    with pytest.raises(CaseError, match="max_rotation_degrees"):
        register(reference, scan)
    assert error_mm(register(reference, scan, max_degrees=15), at) < 0.5


def test_rois_in_rods_stay_at_their_depth():
    at = pose((0, 0, 7), (5, -5, 0))
    match = register(reference_of(MATERIALS, insert_length=999), cylinder(at=at, seed=1, insert_length=999))
    errors = np.abs(match.fit.motion(phantoms.insert_centres()) - phantoms.insert_centres(at))
    assert errors[:, :2].max() < 0.5
    assert errors[:, 2].max() < 2.5


def test_the_match_is_repeatable_to_the_bit():
    scan = cylinder(at=pose((2, 2, 9), (5, 5, 5)), seed=1)
    first, second = (register(reference_of(MATERIALS), scan).fit.motion for _ in range(2))
    assert (
        first.rotation.tobytes() + first.shift.tobytes() == second.rotation.tobytes() + second.shift.tobytes()
    )


@pytest.mark.parametrize(
    ("scan", "reason"),
    [
        (example_scan().scan, "does not match"),
        (Scan.from_array(np.zeros((4, 8, 8))), "blank"),
        (cylinder(at=pose(shift=(0, 0, 17)), seed=1), "outside the image"),
        (cylinder((-1000, *MATERIALS[1:]), seed=1), "another material|cannot be told apart"),
    ],
)
def test_what_is_not_the_phantom_or_not_in_the_scan_is_refused(tmp_path, scan, reason):
    step = phantoms.template_step(tmp_path)
    with pytest.raises(CaseError, match=reason):
        list(Template(image=step["image"], mask=step["mask"]).segment(scan, []))


def test_a_missing_insert_costs_its_own_roi_where_the_rotation_is_known():
    reference = reference_of(MATERIALS)
    match = register(reference, cylinder((-1000, *MATERIALS[1:]), seed=1), max_degrees=15)
    assert error_mm(match, pose()) < 0.5
    assert match.carry(reference.rois[1]).name == "label_2"
    with pytest.raises(CaseError, match="another material"):
        match.carry(reference.rois[0])


def test_the_real_phantom_is_matched_within_half_a_millimetre_and_a_patient_is_refused():
    drawn_on, sharp, thick = (
        open_image(data_folder() / "kernel_pairs/phantom" / name)[0]
        for name in ("ub_1mm", "ya_1mm", "ub_5mm")
    )
    reference = Reference(drawn_on, [Roi.from_mask("rod", np.ones((10, 20, 20)), (55, 305, 285))])
    points = reference.roi_points
    moved, truth = moved_copy(thick, pose((6, -6, 5), (12, -12, -10)))
    for scan, expected in ((sharp, points), (thick, points), (moved, truth(points))):
        assert np.linalg.norm(register(reference, scan).fit.motion(points) - expected, axis=1).max() < 0.5
    with pytest.raises(CaseError, match="does not match"):
        register(reference, open_image(data_folder() / "lung1/image")[0])
