"""A corrected row does not depend on storage order, padding, the scan's ends or the other scans of a run."""

from dataclasses import replace
from itertools import permutations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import radharm
from radharm import CaseError, InputError, Roi, Scan, Scans
from radharm.data.planes import Turn, cropped, find_slice_axis, standard_turn
from radharm.evidence.images.pairs import corrected_like
from radharm.io.images.itk import write_image
from radharm.model.images import ImageChain
from radharm.simulation import Patient
from radharm.testing import ContractError, check_plugin, checks_for, example_scans
from radharm.toolkit import filtered_scan, same_grid
from radharm_plugins.image_correctors.kernel_match import KernelMatch
from radharm_plugins.image_correctors.thickness_match import ThicknessMatch
from tests.correctors.kernel_pairs import fit_kernel, read_scan, simulated_patient, slab
from tests.images.support import Halve, Level
from tests.support import data_folder

TURNS = [Turn(*both) for both in product(permutations(range(3)), product([False, True], repeat=3))]
CORONAL = Turn((1, 0, 2), (False, True, False))
SOURCE = {"kernel": "source"}
STORED = Path(__file__).parents[1] / "core" / "models-v2-images"


def noisy_scan(spacing=(2.5, 0.8, 0.8), modality="CT", shape=(24, 40, 44), z=0.0):
    voxels = ndimage.gaussian_filter(np.random.default_rng(0).normal(40, 200, shape), 0.6).round()
    scan = Scan.from_array(voxels, spacing, modality)
    return replace(scan, grid=replace(scan.grid, origin=(0.0, 0.0, z)))


def like(scan, voxels, **changes):
    return replace(scan, source=voxels.__getitem__, **changes)


def block(corner=(7, 10, 12), shape=(7, 12, 14)):
    return Roi.from_mask("GTV", np.ones(shape), corner)


def roi_values(matched):
    return matched.scan.read(matched.rois[0].box)[matched.rois[0].mask]


def thickness_step(*scans):
    return ThicknessMatch(reference=5).fit(Scans.from_scans(scans or [noisy_scan()]))


@pytest.fixture(scope="module")
def kernel_step():
    return fit_kernel(*simulated_patient(0, 20)[:2], paired=True)


@pytest.mark.parametrize("spacing", [(2.5, 0.8, 0.8), (0.8, 0.8, 0.8), (0.6, 0.8, 0.8), (0.7, 0.6, 0.8)])
def test_every_storage_order_gives_the_same_voxels_and_rois(kernel_step, spacing):
    scan, roi = noisy_scan(spacing, shape=(24, 26, 28), z=-31.3), block(shape=(12, 12, 14))
    for step in (kernel_step, thickness_step()):
        expected = step.transform(scan, SOURCE, [roi])
        voxels, mask = expected.scan.read(), expected.rois[0].full_mask(expected.scan.grid)
        for turn in TURNS:
            matched = step.transform(turn.scan(scan), SOURCE, [turn.roi(roi, scan.grid)])
            assert same_grid(matched.scan.grid, turn.grid(expected.scan.grid))
            assert np.array_equal(matched.scan.read(), turn.array(voxels))
            assert np.array_equal(matched.rois[0].full_mask(matched.scan.grid), turn.array(mask))


@pytest.mark.parametrize("degrees", [20, 45])
def test_an_oblique_scan_has_one_standard_order(degrees):
    scan = noisy_scan(modality="MR", shape=(3, 4, 5))
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    scan = replace(scan, grid=replace(scan.grid, axes=np.array([[0, 0, 1], [-sin, cos, 0], [cos, sin, 0]])))
    expected = standard_turn(scan).scan(scan).read()
    for stored in (turn.scan(scan) for turn in TURNS):
        assert np.array_equal(standard_turn(stored).scan(stored).read(), expected)


def test_a_coronal_mr_is_thickened_front_to_back():
    scan = noisy_scan((0.8, 2.5, 0.8), "MR")
    assert thickness_step().transform(scan).scan.grid.spacing == (0.8, 5, 0.8)


def test_slices_that_become_cubes_keep_their_plane():
    scan = noisy_scan((5.0, 2.5, 5.0), "MR")
    matched = thickness_step().transform(scan).scan
    assert find_slice_axis(matched.grid, matched.slice_axis) == 1


def test_an_unknown_or_reformatted_plane_is_refused():
    step, cubes = thickness_step(), noisy_scan((1.0, 1.0, 1.0), "MR")
    with pytest.raises(CaseError, match="which plane"):
        step.transform(cubes)
    with pytest.raises(InputError, match="which plane"):
        thickness_step(cubes)
    with pytest.raises(CaseError, match="not axial"):
        step.transform(noisy_scan((0.8, 2.5, 0.8)))
    assert step.transform(replace(cubes, slice_axis=2)).scan.grid.spacing == (1, 1, 5)


def test_files_in_two_storage_orders_give_one_row(tmp_path):
    scan, rows = noisy_scan(), []
    for name, turn in (("axial", Turn()), ("coronal", CORONAL)):
        for kind, voxels in (("image", scan.read()), ("mask", block().full_mask(scan.grid).view(np.uint8))):
            write_image(turn.array(voxels), turn.grid(scan.grid), tmp_path / f"{name}-{kind}.nii.gz")
        rows.append({"ID": name, "Image": f"{name}-image.nii.gz", "Mask": f"{name}-mask.nii.gz"})
    pd.DataFrame(rows).assign(modality="CT").to_csv(tmp_path / "scans.csv", index=False)
    table = radharm.extract(tmp_path / "scans.csv", model=STORED / "thickness_match.rhm", jobs=1)
    assert table["acq_slice_spacing_mm"].tolist() == [2.5, 2.5]
    assert table["original_firstorder_Variance"][1] == pytest.approx(table["original_firstorder_Variance"][0])


@pytest.mark.parametrize(("value", "stated"), [(-2000, False), (np.nan, False), (-1024, True), (0, True)])
def test_padding_acts_as_the_edge_of_the_image(kernel_step, value, stated):
    scan = noisy_scan()
    beyond = np.broadcast_to(np.arange(44) >= 26, scan.grid.shape)
    padded = like(scan, np.where(beyond, value, scan.read()))
    if stated:
        padded = replace(padded, padded=(scan.grid, beyond.__getitem__))
    matched = kernel_step.transform(padded, SOURCE).scan
    cut = kernel_step.transform(cropped(scan, np.s_[0:24, 0:40, 0:26]), SOURCE).scan
    assert np.array_equal(matched.read()[:, :, :26], cut.read())
    assert np.array_equal(matched.padding(), beyond)


def test_a_voxel_beside_round_padding_is_the_same_in_any_box():
    scan = noisy_scan()
    outside = np.hypot(*np.ogrid[-20:20, -22:22]) > 15
    voxels = np.where(outside, -2000, scan.read())
    voxels[:3] = -2000
    smooth = filtered_scan(like(scan, voxels), lambda box: ndimage.uniform_filter(box, 5), (2, 2, 2))
    box = np.s_[3:5, 8:12, 10:14]
    assert smooth.read(box) == pytest.approx(smooth.read()[box])
    assert smooth.read()[voxels > -2000].mean() == pytest.approx(40, abs=3)


def test_padding_has_no_weight_in_a_thick_slice():
    voxels = np.full((20, 4, 4), 40)
    voxels[9:] = -2000
    scan = Scan.from_array(voxels, modality="CT")
    assert thickness_step().transform(scan).scan.read()[:, 0, 0].tolist() == [40, 40, -2000, -2000]


def test_the_padding_that_dicom_states_reaches_the_corrector(tmp_path):
    variances = []
    for stored in (0, 3000):
        folder, patient = tmp_path / str(stored), Patient(1)
        folder.mkdir()
        for number, dataset in enumerate(patient.datasets()):
            if "PixelData" in dataset:
                pixels = dataset.pixel_array.copy()
                pixels[:, int(ndimage.center_of_mass(patient.mask())[2]) :] = stored
                dataset.PixelData = pixels.tobytes()
                dataset.add_new("PixelPaddingValue", "SS" if dataset.PixelRepresentation else "US", stored)
            dataset.save_as(folder / f"{number}.dcm", enforce_file_format=True)
        table = radharm.extract(folder, model=STORED / "kernel_match.rhm", jobs=1)
        variances.append(table["original_firstorder_Variance"][0])
    assert variances[0] == pytest.approx(variances[1], rel=0.01)


def test_only_a_scans_own_whole_numbers_are_rounded(kernel_step):
    scan = noisy_scan()
    for step in (kernel_step, thickness_step(*[scan] * 6)):
        in_hu = step.transform(scan, SOURCE).scan.read()
        scaled = step.transform(like(scan, scan.read() / 1000), SOURCE).scan.read()
        assert np.array_equal(in_hu, in_hu.round())
        assert np.abs(1000 * scaled - in_hu).max() == pytest.approx(0.5, abs=0.01)


def test_whole_suvs_are_not_rounded():
    pet = Scan.from_array(np.tile([1.0, 4.0], 8)[:, None, None] * np.ones((4, 4)), (2.5, 4, 4), "PT")
    assert thickness_step().transform(pet).scan.read()[1:-1] == pytest.approx(2.5)


@pytest.mark.parametrize("spacing_mm", [0.625, 1.0, 2.0, 2.5, 3.27])
@pytest.mark.parametrize("z", [0.0, -123.75, 1411.3])
def test_thick_slices_do_not_move_with_the_scans_ends(spacing_mm, z):
    scan, step = noisy_scan((spacing_mm, 0.5, 0.5), shape=(60, 6, 6), z=z), thickness_step()
    expected = roi_values(step.transform(scan, rois=[block((24, 1, 1), (11, 4, 4))]))
    for first in range(1, 9):
        cut = cropped(scan, np.s_[first : 60 - first // 2, 0:6, 0:6])
        matched = step.transform(cut, rois=[block((24 - first, 1, 1), (11, 4, 4))])
        assert np.array_equal(roi_values(matched), expected)


@pytest.mark.parametrize("z", [1.0, 2.0, 3.0, -40.6])
def test_a_pair_is_scored_on_the_slices_of_its_reference(z):
    step = thickness_step()
    thick = step.transform(noisy_scan((1.0, 0.8, 0.8))).scan
    reference = replace(thick, grid=replace(thick.grid, origin=(0.0, 0.0, z + 2)))
    thin = Scans.from_scans([noisy_scan((1.0, 0.8, 0.8), z=z)]).open(0)
    assert np.array_equal(corrected_like(ImageChain([step]), thin, reference).scan.read(), thick.read())


def test_thickness_alone_gives_no_filter_and_hides_no_kernel():
    phantom = data_folder() / "kernel_pairs" / "phantom"
    thin, thick, sharp = (read_scan(phantom / name) for name in ("ub_1mm", "ub_5mm", "ya_1mm"))
    for source, target in ((thin, thick), (thick, thin), (slab(thin, 0, 35), slab(thick, 7, 14))):
        step = fit_kernel(source, target, paired=False, reference="target")
        assert step.transform(source, SOURCE).scan is source
    to_thin, to_thick = (fit_kernel(sharp, target, paired=False).transfers_[0] for target in (thin, thick))
    frequencies = np.linspace(0, 0.8, 9)
    assert to_thick.in_plane.at(frequencies) == pytest.approx(to_thin.in_plane.at(frequencies), abs=0.05)


def test_thicker_slices_are_adopted_only_beside_the_reference():
    thin = noisy_scan((1.0, 0.8, 0.8), shape=(30, 64, 64))
    step = KernelMatch(batch="site").fit(Scans.from_scans([thin], {"site": ["A"]}))
    thick = thickness_step().transform(thin).scan
    scans = Scans.from_scans([thick, thin], {"site": ["B", "A"]})
    assert step.adopt(scans).transfers_[1].is_identity
    with pytest.raises(InputError, match="Give scans of 'A' as well"):
        step.adopt(scans.where(np.array([0])))


def test_a_stored_model_says_where_it_can_be_wrong():
    kernel, thickness = (
        radharm.load_model(STORED / f"{name}_match.rhm").images.steps[0] for name in ("kernel", "thickness")
    )
    scan, columns = noisy_scan(), {"acq_kernel": "SHARP"}
    assert [step.transform(scan, columns).status for step in (kernel, thickness)] == ["ok", "ok"]
    assert "another plane" in kernel.transform(CORONAL.scan(scan), columns).status
    assert "thick slices elsewhere" in thickness.transform(noisy_scan(z=2.5)).status
    state = KernelMatch.upgrade_state({"pair_counts_": {"SHARP": 0}, "resolutions_": {}}, 1)
    kernel.doubtful_batches_ = state["doubtful_batches_"]
    assert "slice thickness alone" in kernel.transform(scan, columns).status


class Blur(radharm.ImageCorrector):
    name = "blur"

    def correct(self, scan, row):
        return filtered_scan(scan, lambda voxels: ndimage.uniform_filter(voxels, (1, 3, 3)), (0, 1, 1))


class BlursPadding(Blur):
    def correct(self, scan, row):
        return like(scan, ndimage.uniform_filter(scan.read(), (1, 3, 3)))


class LearnsToRound(Blur):
    def learn(self, scans):
        self.whole_ = all((one.scan.read() % 1 == 0).all() for one in scans)

    def correct(self, scan, row):
        return filtered_scan(scan, np.rint) if self.whole_ else scan


class FollowsTheFirstScan(Blur):
    def learn(self, scans):
        self.scale_ = float(np.diff(scans.open(0).scan.read()).std())

    def correct(self, scan, row):
        return filtered_scan(scan, lambda voxels: voxels / self.scale_)


class BlursAsStored(Blur):
    def transform(self, scan, columns=None, rois=()):
        return replace(super().transform(scan, columns, rois), scan=self.correct(scan, None))


@pytest.mark.parametrize("plugin", [Blur(), Halve(), Level(batch="acq_kernel")], ids=lambda one: one.name)
def test_a_plain_corrector_keeps_the_contract(plugin):
    check_plugin(plugin)


@pytest.mark.parametrize(
    ("plugin", "rule"),
    [
        (BlursAsStored, "same_voxels_in_any_storage_order"),
        (BlursPadding, "padding_stays_out_of_an_roi"),
        (LearnsToRound, "same_result_beside_other_scans"),
        (FollowsTheFirstScan, "same_result_beside_other_scans"),
    ],
)
def test_the_contract_check_finds_each_dependence(plugin, rule):
    (check,) = (check for check in checks_for(plugin(), example_scans()) if str(check) == rule)
    with pytest.raises(ContractError, match=r"Found: (voxels differ|the ROI has)"):
        check()
