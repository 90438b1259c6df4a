from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import radharm
from radharm.io.cases import index
from radharm.options.imaging import ImagingOptions
from tests.imaging import build
from tests.imaging.build import GRID, noise, only_mask, open_all, reasons

TWO = {"T2": {"match": {"SeriesDescription": "*t2*"}}, "ADC": {"match": {"ImageType": "ADC"}}}
THREE = {
    "T2": TWO["T2"],
    "ADC": {**TWO["ADC"], "parameters_from": "highb"},
    "highb": {"match": {"SeriesDescription": "DWI"}, "b_value": "highest"},
}
COARSE = replace(GRID, shape=(5, 9, 9), spacing=(4, 1.1, 1.1))


def write_patient(folder, number=0, echo_time=90, without=()):
    voxels = noise(seed=number) + np.int16(100 * (echo_time - 80)) * build.block_mask()
    t2 = build.series(
        voxels, modality="MR", PatientID=f"P{number}", SeriesDescription="ax T2", EchoTime=echo_time
    )

    def coarse(seed, **tags):
        return build.series(noise(COARSE.shape, seed + number), COARSE, "MR", like=t2[0], **tags)

    stacks = [coarse(b, SeriesDescription="DWI", EchoTime=70, DiffusionBValue=b) for b in (0, 400, 1000)]
    parts = {"adc": coarse(1, ImageType=["DERIVED", "PRIMARY", "ADC"]), "dwi": build.as_one_series(*stacks)}
    build.save(
        folder, t2, build.rtstruct(t2), *(images for name, images in parts.items() if name not in without)
    )
    return t2


def test_a_mask_on_the_toshiba_t2_gives_t2_and_adc_in_one_row(data, tmp_path):
    study = data / "vendors/toshiba_t2_adc"
    t2 = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(study / "t2_image")))
    mask = sitk.Cast(t2 * 0, sitk.sitkUInt8)
    mask[250:300, 200:260, 12:17] = 1
    sitk.WriteImage(mask, tmp_path / "mask.nrrd")
    _, adc = open_all(study, tmp_path / "mask.nrrd", sequences=TWO)
    assert np.array_equal(only_mask(adc), build.itk_mask(tmp_path / "mask.nrrd", adc))

    table = radharm.extract(study, {"sequences": TWO, "wide": True}, mask=tmp_path / "mask.nrrd", jobs=1)
    (row,) = table.to_dict("records")
    assert (row["T2_acq_te_ms"], row["ADC_acq_te_ms"], row["ADC_acq_b_max"]) == (78, 80, 500)
    assert (row["T2_roi_voxels"], row["ADC_roi_voxels"]) == (15_000, adc.rois[0].voxel_count)
    assert row["ADC_original_shape_VoxelVolume"] == pytest.approx(
        row["T2_original_shape_VoxelVolume"], rel=0.15
    )
    assert table.filter(like="_original_").notna().sum(axis=1).item() == 2 * 107
    assert row["notes"].startswith("ADC: ")


def test_a_map_reports_the_parameters_of_the_series_that_it_was_made_from(tmp_path):
    write_patient(tmp_path)
    opened = {one.case.identity["sequence"]: one for one in open_all(tmp_path, sequences=THREE)}
    assert list(opened) == ["T2", "ADC", "highb"]
    assert np.array_equal(opened["highb"].scan.read(), noise(COARSE.shape, 1000))
    columns = opened["ADC"].acquisition(opened["ADC"].rois[0])
    assert (columns["acq_te_ms"], columns["acq_b_max"], columns["acq_b_count"]) == (70, 1000, 3)
    assert "mask carried from another series" in opened["ADC"].rois[0].notes


def test_wide_rows_go_through_lrm_with_each_sequence_s_own_parameters(tmp_path):
    for number in range(12):
        write_patient(tmp_path / str(number), number, echo_time=80 + 3 * number, without=["dwi"])
    config = {"sequences": TWO, "wide": True, "correctors": [{"use": "lrm", "predictors": ["acq_te_ms"]}]}
    raw = radharm.extract(tmp_path, config, params={"setting": {"binWidth": 200}}, jobs=1)
    raw["ADC_acq_te_ms"] = np.tile([60, 70], 6)
    harmonized = radharm.fit(raw, config).apply(raw)
    assert raw["patient_id"].nunique() == len(raw) == 12
    assert raw["T2_original_firstorder_Mean"].corr(raw["T2_acq_te_ms"]) > 0.95
    assert abs(harmonized["T2_original_firstorder_Mean"].corr(raw["T2_acq_te_ms"])) < 1e-6


def test_a_lacking_sequence_is_reported_and_leaves_its_cells_empty(tmp_path):
    write_patient(tmp_path / "a", 0)
    write_patient(tmp_path / "b", 1, without=["adc", "dwi"])
    problems = []
    table = radharm.extract(tmp_path, {"sequences": TWO, "wide": True}, jobs=1, on_problem=problems.append)
    assert pd.isna(table["ADC_original_glcm_Contrast"]).tolist() == [False, True]
    assert [(one.patient_id, one.failed) for one in problems if "sequence ADC" in one.reason] == [
        ("P1", False)
    ]


@pytest.mark.parametrize(
    ("same_space", "count", "cause"),
    [(False, 1, "shares no frame of reference"), (True, 2, "several stacks fit")],
)
def test_a_mask_is_not_carried_on_a_guess(tmp_path, same_space, count, cause):
    t2 = write_patient(tmp_path, without=["adc"])
    space = {} if same_space else {"FrameOfReferenceUID": build.new_uid()}
    for _ in range(count):
        build.save(
            tmp_path, build.series(modality="MR", like=t2[0], ImageType=["DERIVED", "", "ADC"], **space)
        )
    catalog = index(tmp_path, options=ImagingOptions(sequences=TWO))
    assert [case.identity["sequence"] for case in catalog.cases] == ["T2"]
    assert cause in reasons(catalog)


def test_an_roi_drawn_on_a_sequence_itself_comes_before_a_carried_one(tmp_path):
    t2 = write_patient(tmp_path, without=["adc"])
    adc = build.series(modality="MR", like=t2[0], ImageType=["DERIVED", "", "ADC"])
    build.save(tmp_path, adc, build.rtstruct(adc, [("GTV", build.block([3])), ("node", build.block([1, 2]))]))
    found = [{roi.name: roi.voxel_count for roi in one.rois} for one in open_all(tmp_path, sequences=TWO)]
    assert found == [{"GTV": 120, "node": 60}, {"GTV": 30, "node": 60}]


def test_ct_scans_in_a_wide_cohort_keep_their_own_rows(tmp_path):
    first = build.series(PatientID="P9")
    second = build.series(like=first[0])
    build.save(tmp_path / "ct", first, second, build.rtstruct(first), build.rtstruct(second))
    config = {"sequences": TWO, "wide": True}
    alone = radharm.extract(tmp_path, config, jobs=1)
    write_patient(tmp_path / "mr")
    mixed = radharm.extract(tmp_path, config, jobs=1)
    assert mixed["modality"].tolist() == ["MR", "CT", "CT"]
    assert mixed["original_glcm_Contrast"][1:].tolist() == alone["original_glcm_Contrast"].tolist()


def test_the_paper_s_config_takes_the_highest_b_value_of_the_study_and_no_map_for_it(tmp_path):
    config = radharm.load_config(Path(__file__).parents[2] / "configs/lrm.yaml")
    t2 = build.series(modality="MR", SeriesDescription="t2_tse_tra")
    adc, low, high = (
        build.series(modality="MR", like=t2[0], SeriesDescription=name, DiffusionBValue=b)
        for name, b in [("DWI_ADC", 1000), ("DWI b50", 50), ("DWI b1000", 1000)]
    )
    build.save(tmp_path, t2, adc, low, high, build.rtstruct(adc))
    (row,) = radharm.extract(tmp_path, config, jobs=1).to_dict("records")
    assert [row[f"{name}_series_uid"] for name in config.sequences] == [
        images[0].SeriesInstanceUID for images in (t2, adc, high)
    ]
