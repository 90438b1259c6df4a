"""The evidence on image correctors: scores must come from fits that have not seen what they score."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter

import radharm
from radharm import BatchImageCorrector, CaseError, ImageCorrector, InputError, Roi, Scan, Scans
from radharm.config import Config
from radharm.data.scan import Grid
from radharm.evidence.images.gathering import evaluate_images
from radharm.evidence.images.noise import noise_by_scan
from radharm.evidence.images.results import ImageEvidence, PairAgreement
from radharm.evidence.images.scores import split_rois
from radharm.model.images import ImageChain
from radharm.plugin import registry
from radharm.report.images.sections import image_plots, image_tables, with_image_verdict
from radharm.report.page import Verdict
from radharm.testing import example_dicom
from radharm.toolkit import filtered_scan

SHAPE = (1, 64, 64)
FIRST_ORDER = {"params": {"featureClass": {"firstorder": None}}}
CORNERS = [(row, column) for row in (4, 18, 38, 52) for column in (6, 44)]


class Offset(BatchImageCorrector):
    """Removes the mean difference between the batches."""

    name = "offset"

    def learn(self, scans):
        means = pd.Series([one.scan.read().mean() for one in scans]).groupby(scans.rows.batch).mean()
        self.offset_ = float(means[1] - means[0])

    def correct(self, scan, row):
        return filtered_scan(scan, lambda voxels: voxels - self.offset_) if row.batch[0] else scan


class Memory(BatchImageCorrector):
    """Perfect on every voxel that it has seen, and useless on all others."""

    name = "memory"

    def learn(self, scans):
        self.known_ = {}
        for first in range(0, len(scans), 2):
            reference, other = (scans.open(first + side).scan.read().ravel() for side in (0, 1))
            self.known_ |= dict(zip(other, reference, strict=True))

    def correct(self, scan, row):
        recall = np.vectorize(lambda value: self.known_.get(value, value))
        return filtered_scan(scan, recall) if row.batch[0] else scan


class WholeScansOnly(Offset):
    name = "whole"

    def learn(self, scans):
        if scans.open(0).scan.grid.shape != SHAPE:
            raise InputError("The scan is too small.")
        super().learn(scans)


class Double(ImageCorrector):
    name = "double"

    def correct(self, scan, row):
        return filtered_scan(scan, lambda voxels: 2 * voxels)

    def curves(self):
        raise ValueError("no curves today")


@pytest.fixture(autouse=True)
def _plugins(monkeypatch):
    offers = registry.offers("corrector")
    for plugin in (Offset, Memory, WholeScansOnly, Double):
        monkeypatch.setitem(offers.items, plugin.name, plugin)
        monkeypatch.setitem(offers.packages, plugin.name, registry.Package("third-party", "1"))
    yield
    registry.lookup.cache_clear()


def square(row, column, side=8):
    return Roi.from_mask(f"{row}-{column}", np.ones((1, side, side)), (0, row, column))


def paired_scans(patients, rois=None, shift_mm=0.0):
    rois = rois or [square(*corner) for corner in CORNERS]
    scans, rows = [], []
    for patient in range(patients):
        rng = np.random.default_rng(patient)
        voxels = 300 * gaussian_filter(rng.normal(size=SHAPE), 2)
        brighter = Scan.from_array(voxels + 40 + rng.normal(size=SHAPE), modality="CT")
        moved = replace(brighter.grid, origin=(shift_mm, 0.0, 0.0))
        scans += [Scan.from_array(voxels, modality="CT"), replace(brighter, grid=moved)]
        rows += [{"patient_id": f"P{patient}", "site": site} for site in "AB"]
    return Scans.from_scans(scans, rows, [rois] * len(scans))


def evidence(name, scans, frozen=False):
    step = {"use": name} if name == "double" else {"use": name, "batch": "site"}
    config = Config(correctors=[step], extractor=FIRST_ORDER)
    findings = evaluate_images(ImageChain.fit(config.image_correctors, scans), scans, config, frozen)
    return findings, with_image_verdict(Verdict("Done.", "neutral"), findings, judges_scanner=False)


@pytest.mark.parametrize(("patients", "left_out"), [(1, "rois"), (4, "patients")])
def test_a_corrector_that_only_remembers_gets_no_credit(patients, left_out):
    findings, verdict = evidence("memory", paired_scans(patients))
    (score,) = findings.summary()["agreement"]
    assert (score["left_out"], score["pairs"], score["patients"]) == (left_out, 8 * patients, patients)
    assert (score["median_fall_in_error"], score["better"]) == (1, 0)
    assert verdict.tone == "warning"
    # The picture comes from the fit on all scans, and says so.
    assert findings.views[0].summary()["rms_error_after"] == 0
    assert "fit on all scans" in image_plots(findings)[0].caption


@pytest.mark.parametrize(("noisier_hu", "scored"), [(24, 1), (12, 0)])
def test_scans_that_differ_only_in_dose_are_a_pair(noisier_hu, scored):
    noise = np.random.default_rng(0).normal(size=(4, *SHAPE)) * np.reshape([12, noisier_hu] * 2, (4, 1, 1, 1))
    images = [Scan.from_array(40 + voxels, modality="CT") for voxels in noise]
    scans = Scans.from_scans(images, {"patient_id": list("aabb")}, [[square(*at) for at in CORNERS]] * 4)
    config = Config(correctors=[{"use": "noise_match", "noise": 12}], extractor=FIRST_ORDER)
    scores = evaluate_images(ImageChain.fit(config.image_correctors, scans), scans, config, False).scores
    assert [(score["pairs"], score["left_out"]) for score in scores] == [(16, "patients")] * scored
    assert all(score["median_fall_in_error"] > 2 for score in scores)


def test_the_figures_are_those_of_the_features():
    scans = paired_scans(2)
    findings, verdict = evidence("offset", scans)
    differences = [scans.open(first + 1).scan.read() - scans.open(first).scan.read() for first in (0, 2)]
    errors = []
    for own, other in (differences, differences[::-1]):
        errors += [abs(own[roi.box].mean() - other.mean()) for roi in scans.open(0).rois]
    (score,) = findings.summary()["agreement"]
    mean = score["features"]["original_firstorder_Mean"]
    assert mean["error_after"] == pytest.approx(np.mean(errors))
    assert mean["fall_in_error"] == pytest.approx(40 / np.mean(errors), rel=0.01)
    assert mean["ccc_before"] < 0.6 < 0.99 < mean["ccc_after"]
    assert (score["batch"], score["reference"], verdict.tone) == ("B", "A", "good")
    assert (findings.conclusion.code, findings.conclusion.numbers["left_out"]) == (
        "error_falls",
        ["patients"],
    )


@pytest.mark.parametrize(
    ("name", "rois", "why"),
    [("whole", None, "The scan is too small."), ("offset", [square(2, 2, 60)], "cover too much")],
)
def test_a_score_from_the_fit_on_all_scans_says_so_and_gets_no_praise(name, rois, why):
    findings, verdict = evidence(name, paired_scans(1, rois))
    assert findings.agreement[0].left_out == "nothing"
    assert verdict.tone == "neutral"
    assert "come from a fit on all scans" in str(verdict)
    assert why in str(verdict)


def test_one_paired_roi_gives_a_fall_in_error_but_no_ccc_and_no_praise():
    findings, verdict = evidence("offset", paired_scans(1, [square(20, 20)]))
    (score,) = findings.summary()["agreement"]
    assert (score["left_out"], score["high_ccc"], verdict.tone) == ("rois", None, "neutral")
    assert score["features"]["original_firstorder_Mean"]["fall_in_error"] > 50
    assert len(image_plots(findings)) == len(image_tables(findings)) == 2


def test_a_model_that_was_fitted_beforehand_is_not_said_to_be_tested():
    findings, verdict = evidence("memory", paired_scans(1), frozen=True)
    assert (findings.agreement[0].left_out, verdict.tone) == ("unknown", "neutral")
    assert "flatter" in str(verdict)


@pytest.mark.parametrize(
    ("errors_after", "tone", "code"),
    [([0.1, 0.1, 3], "neutral", "some_worse"), ([3, 3, 0.1], "warning", "error_rises")],
)
def test_the_headline_names_harm(errors_after, tone, code):
    target = np.arange(18.0).reshape(6, 3)
    score = PairAgreement("B", "A", "patients", "", 6, list("xyz"), target + 1, target + errors_after, target)
    findings = ImageEvidence(["mine"], frozen=False, agreement=[score])
    verdict = with_image_verdict(Verdict("Done.", "neutral"), findings, judges_scanner=False)
    assert (findings.conclusion.code, verdict.tone) == (code, tone)


def test_a_feature_that_is_matched_exactly_is_said_to_have_no_error_left():
    target = np.arange(12.0).reshape(6, 2)
    score = PairAgreement(
        "B", "A", "patients", "", 6, list("xy"), target + 1, target + np.array([0, 0.5]), target
    )
    _, features = image_tables(ImageEvidence(["mine"], frozen=False, agreement=[score]))
    assert [row[3] for row in features.rows] == ["2.00", "no error left"]


def test_rois_at_other_places_are_no_pair():
    findings, verdict = evidence("offset", paired_scans(1, shift_mm=5))
    assert not findings.agreement
    assert [(view.batch, view.reference) for view in findings.views] == [("B", None)]
    assert "is not known. To score a pair, give both scans the same mask" in str(verdict)


def test_a_corrector_without_batches_shows_its_change_even_if_its_curves_fail():
    findings, verdict = evidence("double", paired_scans(1))
    (view,) = findings.views
    np.testing.assert_array_equal(view.after, 2 * view.before)
    assert "no curves today" in str(verdict)


def test_a_slab_holds_the_same_place_in_thin_and_thick_slices():
    def heights(grid):
        voxels = np.broadcast_to(
            grid.origin[2] + grid.spacing[0] * np.arange(grid.shape[0]), (4, 4, grid.shape[0])
        )
        return Scan(grid, voxels.T.__getitem__)

    thin, thick = Grid((40, 4, 4)), Grid((8, 4, 4), (5.0, 1.0, 1.0), (0.0, 0.0, 2.0))
    ((group, slab),) = split_rois(thin, [np.s_[5:11, 0:4, 0:4]])
    assert (group, slab.axis) == ([0], 0)
    assert slab.crop(heights(thin)).read()[:, 0, 0].tolist() == list(range(13, 40))
    cropped = slab.crop(heights(thick))
    assert cropped.read()[:, 0, 0].tolist() == [17, 22, 27, 32, 37]
    assert cropped.grid.origin[2] == 17
    with pytest.raises(CaseError, match="no voxels clear"):
        slab.crop(heights(Grid((5, 4, 4))))


def test_run_reports_on_a_calibration_of_two_scans(tmp_path):
    labels = np.zeros(SHAPE, np.uint8)
    for number, corner in enumerate(CORNERS, 1):
        labels[square(*corner).box] = number
    sitk.WriteImage(sitk.GetImageFromArray(labels), tmp_path / "mask.mha")
    for one, site in zip(paired_scans(1), "AB", strict=True):
        sitk.WriteImage(sitk.GetImageFromArray(one.scan.read()), tmp_path / f"{site}.mha")
    manifest = tmp_path / "scans.csv"
    manifest.write_text("patient_id,Image,Mask,site\nP,A.mha,mask.mha,A\nP,B.mha,mask.mha,B\n")
    config = {"correctors": [{"use": "offset", "batch": "site"}], "extractor": FIRST_ORDER}
    radharm.run(manifest, config, output=tmp_path / "out", jobs=1)

    summary = json.loads((tmp_path / "out/summary.json").read_text())
    (score,) = summary["image_correction"]["agreement"]
    assert (score["pairs"], score["left_out"]) == (8, "rois")
    assert (
        f"{score['median_fall_in_error']:,.1f}-fold, on ROIs left out" in summary["verdict"].splitlines()[0]
    )
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "One ROI of B" in page
    assert "Every feature: B against A" in page

    manifest.write_text("patient_id,Image,site\nP,A.mha,A\nP,B.mha,B\n")
    summary = radharm.run(manifest, config, output=tmp_path / "no-masks", jobs=1).summary
    assert "the error that is left in a feature is not known" in summary["verdict"]
    assert summary["image_correction"]["fitted_on"] == "all scans"
    (view,) = summary["image_correction"]["views"]
    assert view["rms_error_after"] < 2 < 39 < view["rms_error_before"]


@pytest.mark.parametrize("later_steps", [[], ["zscore"]])
def test_the_scanners_effect_is_said_to_come_from_a_fit_on_all_scans(tmp_path, later_steps):
    study = example_dicom(tmp_path / "study", patients=12)
    config = {
        "correctors": [{"use": "offset", "batch": "acq_kernel"}, *later_steps],
        "extractor": FIRST_ORDER,
    }
    run = radharm.run(study, config, output=tmp_path / "out", jobs=1)
    assert run.summary["scanner_effect"]["after"]
    assert "fitted on all these scans" in run.summary["verdict"]
    assert "not fitted on" not in run.summary["verdict"]

    again = radharm.run(study, config, output=tmp_path / "out", model=run.model, jobs=1).summary
    assert again["scanner_effect"]["after"] is None
    assert "it was fitted on these very rows" in again["verdict"]


@pytest.mark.parametrize("prefix", ["", "CT_"], ids=["long", "wide"])
def test_each_image_file_of_a_patient_has_its_own_noise(prefix):
    levels = {"acq_noise_hu": [10, 12, 20, 24, np.nan], "matched_acq_noise_hu": [15, 15, 14, 16, np.nan]}
    table = pd.DataFrame(levels).assign(acq_noise_frequency=0.2, matched_acq_noise_frequency=0.3)
    scans = noise_by_scan(table.add_prefix(prefix).assign(patient_id="p", roi_name=list("ababa")))
    assert [(scan.hu_before, scan.hu_after) for scan in scans] == [(11, 15), (22, 15)]
