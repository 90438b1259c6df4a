"""`kernel_match` on pairs that no linear filter matches."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, signal

from radharm import Roi, Scan, Scans
from radharm.testing import check_plugin
from radharm_plugins.image_correctors.kernel_match import KernelMatch, edge_fit
from tests.correctors import kernel_pairs as pairs
from tests.correctors.kernel_pairs import edge_preserved, fit_kernel
from tests.support import data_folder

SOURCE = {"kernel": "source"}


def blobs(seed, modality="CT"):
    """Noisy tissue with sharp steps of 200 HU, and its simulated iterative reconstruction."""
    random = np.random.default_rng(seed)
    tissue = 200 * (ndimage.gaussian_filter(random.normal(size=(8, 80, 80)), (2, 6, 6)) > 0)
    voxels = ndimage.gaussian_filter(tissue + random.normal(0, 50, tissue.shape), (0, 0.7, 0.7)).round()
    scan = Scan.from_array(voxels, (2.0, 0.7, 0.7), modality)
    return scan, edge_preserved(scan, 25)


def without_edges(step):
    linear = fit_kernel(*pairs.simulated_patient(0, 20)[:2], paired=True)
    linear.transfers_[0] = replace(step.transfers_[0], edges=None)
    return linear


def error(step, source, target):
    return np.std((step.transform(source, SOURCE).scan.read() - target.read())[:, 10:-10, 10:-10])


@pytest.fixture(scope="module")
def step():
    return fit_kernel(*blobs(0), paired=True, reference="target")


@pytest.mark.parametrize("size", [(80, 80), (120, 120), (160, 100), (64, 64)])
def test_adapting_halves_the_error_in_another_scan_and_helps_at_other_pixel_sizes(step, size):
    def resampled(scan):
        voxels = signal.resample(signal.resample(scan.read(), size[0], axis=1), size[1], axis=2)
        return Scan.from_array(voxels, (2.0, 56 / size[0], 56 / size[1]), "CT")

    scans = list(map(resampled, blobs(1)))
    assert error(step, *scans) < (0.5 if size == (80, 80) else 0.7) * error(without_edges(step), *scans)


def test_the_summary_and_the_curves_show_it(step):
    assert "adapts to edges" in step.summary()
    faint, strong = (np.interp(0.3, curve.x, curve.y) for curve in step.curves())
    assert faint < 0.5 < 0.8 < strong
    assert step.slice_reach_mm() >= 2


def test_it_keeps_the_contract(monkeypatch):
    # The checks fit a dozen times, so they try only the largest form.
    monkeypatch.setattr(edge_fit, "_GUIDE_COUNTS", (3,))
    monkeypatch.setattr(edge_fit, "_TEXTURE_WEIGHTS", (2.0,))
    source, target = (pairs.crop(scan, np.s_[:6, :64, :64]) for scan in blobs(0))
    mask = np.zeros(source.grid.shape, dtype=bool)
    mask[2:5, 22:42, 22:42] = True
    columns = {"kernel": ["source", "target"], "patient_id": ["SIM-001"] * 2}
    scans = Scans.from_scans([source, target], columns, [[Roi.from_mask("GTV", mask)]] * 2)
    step = KernelMatch(batch="kernel", reference="target")
    check_plugin(step, scans)
    assert step.fit(scans).transfers_[0].edges.weights.shape[0] == 3


def test_a_voxel_is_the_same_in_any_box_before_rounding_too(step):
    scan = Scan.from_array(blobs(1)[0].read() + 0.25, (1.0, 0.2, 1.5), "CT")
    matched, box = step.transform(scan, SOURCE).scan, np.s_[3:5, 38:41, 30:47]
    assert np.array_equal(matched.read(box), matched.read()[box])


def test_a_batch_with_several_pairs_is_adopted(step):
    columns = {"kernel": ["new", "target"] * 2, "patient_id": ["a", "a", "b", "b"]}
    adopted = step.adopt(Scans.from_scans([*blobs(2), *blobs(3)], columns))
    source, target = blobs(1)
    left = adopted.transform(source, {"kernel": "new"}).scan.read() - target.read()
    assert np.std(left[:, 10:-10, 10:-10]) < 0.5 * error(without_edges(step), source, target)


def test_a_linear_pair_and_mr_keep_one_filter():
    source = blobs(0)[0]
    blurred = ndimage.gaussian_filter(source.read(), (0.5, 1, 1))
    noisy = blurred + np.random.default_rng(1).normal(0, 1, blurred.shape)
    tasks = [(source, replace(source, source=voxels.__getitem__)) for voxels in (blurred, noisy)]
    for scans in (*tasks, blobs(0, "MR")):
        step = fit_kernel(*scans, paired=True, reference="target")
        assert (step.pair_counts_["source"], step.transfers_[0].edges) == (1, None)


@pytest.mark.parametrize("names", [("B70", "B50"), ("B30", "B50")])
def test_neither_clipping_nor_sharpening_passes_for_a_nonlinear_kernel(names):
    scans = [pairs.read_scan(data_folder() / "kernel_pairs" / "chest" / f"{name}.mha") for name in names]
    step = fit_kernel(*(pairs.crop(scan, pairs.LEFT) for scan in scans), paired=True, reference="target")
    assert step.transfers_[0].edges is None


def test_a_simulated_iterative_reconstruction_gains_half_in_another_patient():
    linear, adapting = pairs.simulated_iterative_gains(data_folder())
    assert adapting.median() > 1.5 * linear.median()


@pytest.mark.parametrize("dose", ["full", "quarter"])
def test_the_curve_with_no_pair_is_near_that_of_pure_noise(dose):
    assert pairs.unpaired_curve_share(data_folder(), dose, dose) == pytest.approx(1, abs=0.08)
