import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pydicom
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

import radharm
from benchmarks.plan import cohort
from radharm.cli import build_app
from radharm.data.columns import EXTRACTION
from radharm.planning.images.features import plan_feature_corrector
from radharm.planning.images.series import _kind
from radharm.planning.images.survey import Surveyed
from radharm.planning.plan import Plan
from radharm.simulation import dicom
from radharm.simulation.pet import PET_SCANNERS, PetScan
from tests.planning.cohorts import Subject
from tests.support import data_folder


def planned(folder, protocols):
    for number, protocol in enumerate(protocols):
        Subject(number, **{"thickness_mm": 5, "columns": 72, **protocol}).write(folder / str(number))
    return radharm.plan(folder, jobs=1)


def put_in_one_frame(folder):
    for path in folder.iterdir():
        dataset = pydicom.dcmread(path)
        for element in dataset.iterall():
            if element.keyword.endswith("FrameOfReferenceUID"):
                element.value = dataset.StudyInstanceUID
        dataset.save_as(path)


def steps(plan):
    return {step["use"]: step for step in plan.config.get("correctors", [])}


def test_one_protocol_gets_no_correction(tmp_path):
    plan = planned(tmp_path, [{}] * 3)
    assert (plan.config, plan.lost) == ({}, {})
    assert radharm.plan(tmp_path, jobs=1).to_yaml() == plan.to_yaml()


def test_odd_scans_are_named_and_do_not_set_the_target(tmp_path):
    usual = [{"kernel": kernel, "thickness_mm": 3} for kernel in ["B40", "B50"] * 4]
    plan = planned(tmp_path, [{"kernel": "B08", "thickness_mm": 3}, {"kernel": "B40"}, *usual, usual[0]])
    assert steps(plan)["kernel_match"]["reference"] == "B40"
    assert steps(plan)["thickness_match"]["reference"] == 3
    assert list(plan.lost) == ["SIM-001", "SIM-002"]


def test_pixels_are_matched_before_the_noise_and_only_with_it(tmp_path):
    alike = planned(tmp_path / "alike", [{}, {"columns": 96}] * 2)
    assert alike.config == {"extractor": {"spacing": {"CT": [1, 1, 0]}}}
    doses = planned(tmp_path / "doses", [{}, {"columns": 96, "exposure_mas": 60}] * 2)
    assert doses.config["correctors"] == [{"use": "pixel_match", "reference": 1}, {"use": "noise_match"}]
    assert doses.config["extractor"] == alike.config["extractor"]


def test_two_doses_at_two_pixel_sizes_are_scored_and_their_model_needs_no_config(tmp_path):
    scans, config = tmp_path / "in", tmp_path / "study.yaml"
    for number in range(6):
        for mas in (60, 240):
            subject = Subject(number, thickness_mm=5, columns=[72, 96][number % 2], exposure_mas=mas)
            subject.write(scans / f"{number}-{mas}")
    plan = radharm.plan(scans, output=config, jobs=1)
    assert plan.config["extractor"] == {"spacing": {"CT": [1, 1, 0]}}
    fitted = radharm.run(scans, config, output=tmp_path / "fit", jobs=1)
    assert "in 6 paired ROIs of 6 patients" in fitted.summary["verdict"]
    assert "The CT noise at the ROIs was" in (tmp_path / "fit/report.html").read_text("utf-8")

    again = radharm.run(scans / "1-60", model=tmp_path / "fit/model.rhm", output=tmp_path / "again", jobs=1)
    expected = fitted.harmonized[fitted.harmonized["series_uid"] == again.harmonized["series_uid"][0]]
    assert np.array_equal(again.harmonized.filter(like="original_"), expected.filter(like="original_"))


@pytest.mark.parametrize(("thin_slices", "is_matched"), [(1, False), (6, True)])
def test_a_kernel_is_matched_only_if_its_scans_fill_a_slice_of_the_others(tmp_path, thin_slices, is_matched):
    rows = []
    for number in range(6):
        subject = Subject(number, kernel=["B20", "B50"][number % 2], thickness_mm=[5, 1][number % 2])
        count = thin_slices if number % 2 else subject.shape[0]
        part = slice(first := (subject.shape[0] - count) // 2, first + count)
        for name, voxels in (("ct", subject.voxels()), ("mask", subject.mask().astype(np.uint8))):
            image = sitk.GetImageFromArray(voxels[part])
            image.SetSpacing(subject.grid.spacing[::-1])
            sitk.WriteImage(image, tmp_path / f"{name}{number}.nrrd")
        rows.append([number, f"ct{number}.nrrd", f"mask{number}.nrrd", "CT", subject.kernel])
    manifest = tmp_path / "scans.csv"
    radharm.write_table(
        pd.DataFrame(rows, columns=["ID", "Image", "Mask", "modality", "acq_kernel"]), manifest
    )
    plan = radharm.plan(manifest, jobs=1)
    assert ("kernel_match" in steps(plan)) == is_matched
    assert set(radharm.run(manifest, plan.config, output=tmp_path / "out", jobs=1).harmonized["status"]) == {
        "ok"
    }


def test_a_ct_that_states_no_kernel_is_matched_by_its_noise(tmp_path):
    planned(tmp_path / "in", [{"kernel": "B20"}] * 3 + [{"kernel": "B50"}] * 2)
    for path in (tmp_path / "in/4").glob("ct-*"):
        dataset = pydicom.dcmread(path)
        del dataset.ConvolutionKernel
        dataset.save_as(path)
    plan = radharm.plan(tmp_path / "in", output=tmp_path / "study.yaml", jobs=1)
    result = radharm.run(tmp_path / "in", tmp_path / "study.yaml", output=tmp_path / "out", jobs=1)
    assert (plan.lost, set(result.harmonized["status"])) == ({}, {"ok"})
    gains = {curve.batch: curve.y[50] for curve in result.model.images.steps[0].curves()}
    assert gains["not stated"] == pytest.approx(gains["B50"], abs=0.1)
    assert gains["B50"] < 0.5


def test_a_patient_with_two_rows_for_one_roi_is_named(tmp_path):
    plan = planned(tmp_path, [{"names": ("GTV", "gtv")}, {"names": ("GTV", "Cord")}])
    assert plan.found[-1].endswith("of one ROI: SIM-001.")


def test_a_patient_whose_tumour_lacks_a_slice_is_named(tmp_path):
    planned(tmp_path, [{"thickness_mm": 3}] * 2)
    (tmp_path / "1" / "ct-005.dcm").unlink()
    assert list(radharm.plan(tmp_path, jobs=1).lost) == ["SIM-002"]


def test_sequences_and_modalities_share_a_row_at_their_own_voxel_sizes(tmp_path):
    for subject in (Subject(0, thickness_mm=5, columns=36), Subject(1, thickness_mm=5, columns=48)):
        folder = tmp_path / subject.patient_id
        subject.write(folder)
        subject.write_mr(folder, "t2_tse [ax]")
        subject.write_mr(folder, "ep2d_diff_ADC", mask=False)
        PetScan(subject, PET_SCANNERS[0]).write(folder, mask=False)
    plan = radharm.plan(tmp_path, jobs=1)
    assert steps(plan)["nyul"]["only"] == {"sequence": ["T2"]}
    table = radharm.extract(tmp_path, {**plan.config, "correctors": []}, jobs=1)
    assert len(table) == 2
    assert (
        table[[f"{name}_original_glcm_Contrast" for name in ("CT", "T2", "ADC", "PET")]].notna().all().all()
    )
    assert table[f"CT_{EXTRACTION}"].str.contains(r'"resampledPixelSpacing":\[2').all()
    assert not table[f"PET_{EXTRACTION}"].str.contains("resampled").any()


def test_a_pet_takes_the_cts_outline_where_the_mr_has_one_too(tmp_path):
    subject = Subject(0, thickness_mm=5, columns=36)
    subject.write(tmp_path)
    subject.write_mr(tmp_path)
    PetScan(subject, PET_SCANNERS[0]).write(tmp_path, mask=False)
    put_in_one_frame(tmp_path)
    table = radharm.extract(tmp_path, radharm.plan(tmp_path, jobs=1).config, jobs=1)
    assert table["roi_name"].tolist() == ["GTV"]
    assert table["PET_original_glcm_Contrast"].notna().all()


def test_ct_phases_are_named_and_share_a_row(tmp_path):
    descriptions = [
        ("Leber nativ", "Leber arteriell", "Abd. portalvenös"),
        ("NON CONTRAST", "LATE ART", "PV"),
    ]
    for number, own in enumerate(descriptions):
        subject = Subject(number, thickness_mm=5, columns=36)
        for phase, description in enumerate(own):
            series = replace(subject.series(), series_key=description)
            files = dicom.ct_images(series, subject.voxels() + 50 * phase)
            for image in files:
                image.SeriesDescription = description
            files += [dicom.structure_set(series, files, subject.lesion().outlines())] if phase == 2 else []
            for dataset in files:
                dataset.save_as(tmp_path / dataset.SOPInstanceUID, enforce_file_format=True)
    put_in_one_frame(tmp_path)
    plan = radharm.plan(tmp_path, jobs=1)
    table = radharm.extract(tmp_path, {**plan.config, "correctors": []}, jobs=1)
    means = table[[f"{name}_original_firstorder_Mean" for name in ("unenhanced", "arterial", "venous")]]
    assert np.diff(means) == pytest.approx(np.full((2, 2), 50))


@pytest.mark.parametrize(
    ("description", "phase"),
    [
        *(("Thorax ohne KM", "unenhanced"), ("ABD W/O", "unenhanced"), ("Foie sans injection", "unenhanced")),
        *(("NCCT", "unenhanced"), ("Phase artérielle", "arterial"), ("Fase arteriosa", "arterial")),
        *(("Late arterial", "arterial"), ("Temps veineux", "venous"), ("Fase venosa", "venous")),
        *(("Spätphase", "delayed"), ("3 min delay", "delayed"), ("Phase tardive", "delayed")),
        *(("Heart 75%", "CT"), ("Metal artifact reduction", "CT"), ("Alternative", "CT")),
    ],
)
def test_a_phase_is_read_from_its_description(description, phase):
    assert (
        _kind(SimpleNamespace(identity={"modality": "CT"}, tags={"SeriesDescription": description})) == phase
    )


def test_image_files_are_matched_by_a_manifests_site(tmp_path):
    rows = []
    for number, kernel in enumerate(["B20", "B50"] * 2):
        subject = Subject(number, kernel=kernel)
        for name, voxels in (("image", subject.voxels()), ("mask", subject.mask().astype(np.uint8))):
            image = sitk.GetImageFromArray(voxels)
            image.SetSpacing(subject.grid.spacing[::-1])
            sitk.WriteImage(image, tmp_path / f"{name}{number}.nii")
        rows.append({"Image": f"image{number}.nii", "Mask": f"mask{number}.nii", "site": "AB"[number % 2]})
    pd.DataFrame(rows).to_csv(tmp_path / "scans.csv", index=False)
    plan = radharm.plan(tmp_path / "scans.csv", jobs=1)
    assert steps(plan)["kernel_match"] == {"use": "kernel_match", "batch": ["site"], "reference": "A"}


@pytest.mark.parametrize("prefix", ["", "CT_"])
def test_a_rare_protocol_keeps_its_row_in_the_feature_corrector(prefix):
    voltages = [120] * 20 + [100] * 16 + [140] * 2
    columns = [{"patient_id": f"p{number}", "acq_kvp": kvp} for number, kvp in enumerate(voltages)]
    scans = [Surveyed(SimpleNamespace(identity={}), own, rois=["GTV"]) for own in columns]
    table = pd.DataFrame(columns).rename(columns={"acq_kvp": f"{prefix}acq_kvp"})
    features = [f"{prefix}original_glcm_{name}" for name in "ABCD"]
    values = np.random.default_rng(0).normal(size=(38, 4))
    table[features] = values + 5 * (np.array(voltages)[:, None] == 100)
    if prefix:
        table["PET_acq_model"], table["PET_original_glcm_A"] = "one", values[:, 0]
    config = Plan([], plan_feature_corrector(scans, [], prefix)).config
    corrected = radharm.apply(radharm.fit(table, config), table)
    assert set(corrected["status"]) == {"ok"}
    assert corrected[features][20:36].mean().abs().max() < 1
    assert Plan([], plan_feature_corrector(scans[:25], [], prefix)).config == {}


def test_a_mixed_cohort_runs_without_an_edit_and_with_less_error(tmp_path):
    result = cohort(2, tmp_path)
    assert (result["lost unforeseen"], result["wrongly named lost"], result["other structures"]) == (0, 0, 0)
    assert result["plan"] < min(result["best feature corrector"], result["none"]) / 2


def test_a_run_with_one_pet_among_cts_leads_with_the_ct_and_is_brief(tmp_path, caplog):
    planned(tmp_path / "in", [{"thickness_mm": 1, "columns": 48}, {"columns": 48}] * 6)
    PetScan(Subject(1, thickness_mm=5, columns=48), PET_SCANNERS[0]).write(tmp_path / "in/1", mask=False)
    config = {
        "sequences": {"CT": {"match": {"Modality": "CT"}}, "PET": {"match": {"Modality": "PT"}}},
        "wide": True,
        "correctors": [{"use": "thickness_match", "reference": 5, "only": {"modality": "CT"}}],
    }
    result = radharm.run(tmp_path / "in", config, output=tmp_path / "out", jobs=1)
    verdict = result.summary["verdict"]
    assert verdict.startswith("CT: ")
    assert "After correction" in verdict
    assert "Resample first" not in verdict
    assert "acq_" not in verdict
    top = re.search(r'(?s)id="overview".*?</section>', (tmp_path / "out/report.html").read_text("utf-8"))[0]
    assert re.findall(r"<li>(\w+): [^<]*<code>(\w+)", top) == [("CT", "thickness_match")]
    assert "PET: It was left as it is" in top
    assert "Use <code>harmonized.csv</code>." in top
    assert (len(result.problems), caplog.text.count("fits sequence PET")) == (11, 4)


def test_without_masks_no_run_is_suggested(tmp_path):
    PetScan(Subject(0), PET_SCANNERS[0]).write(tmp_path / "in", mask=False)
    output = CliRunner().invoke(build_app(), ["plan", str(tmp_path / "in"), "-o", str(tmp_path / "c.yaml")])
    assert output.exit_code == 0
    assert "radharm run" not in output.stdout


def test_the_sarcoma_patients_get_one_row_and_one_name():
    plan = radharm.plan(data_folder() / "sarcoma", jobs=1)
    assert plan.config["roi_names"] == {"GTV": ["GTV_Mass_CT", "GTV_Mass_MR_T1", "GTV_Mass_PET"]}
    assert (plan.config["wide"], plan.lost) == (True, {})
    assert steps(plan)["kernel_match"]["reference"] == "SOFT"


def test_rois_that_thicker_slices_swallow_are_named():
    remark = radharm.plan(data_folder() / "seg", jobs=1).choices[-1].reason
    named = set(re.findall(r"(\w+) of 99000", remark))
    assert named == {"GREEN", "ORANGE", "PURPLE", "LIGHT_BLUE", "DARK_BLUE"}
