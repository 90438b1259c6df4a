"""SUV by each of IBSI's rules. Generated files hold a slice each of SUV 0.2, 1 and 4."""

import math
from copy import deepcopy
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.uid import (
    EnhancedPETImageStorage,
    ImplicitVRLittleEndian,
    LegacyConvertedEnhancedPETImageStorage,
)

from radharm.data.scan import Grid, Scan
from radharm.errors import CaseError
from radharm.io.cases import Header, assemble, index, open_case, read_header
from radharm.io.cases.opening.scan import image_notes
from radharm.io.dicom.parameters.acquisition import dicom_columns
from radharm.io.dicom.pet.suv import suv_slope
from radharm.io.dicom.voxels import Voxels
from radharm.simulation import PET_SCANNERS, SCANNERS, Patient, PetScan
from radharm.simulation.dicom import Series, item
from radharm.simulation.pet import pet_images

SUV = [0.2, 1.0, 4.0]
C11, F18, GA68, RB82, ZR89 = 1223, 6586.2, 4062.6, 75.45, 282_276
VOXEL_ML = 0.064
GE, SIEMENS, PHILIPS = "GEMS_PETD_01", "SIEMENS MED PT", "Philips PET Private Group"


def bq_ml(seconds=3600, half_life=F18):
    """The activity of an SUV of 1, this long after 250 MBq were given to 70 kg."""
    return 250e6 / 70_000 * 0.5 ** (seconds / half_life)


def frame_mean(start, duration):
    return np.mean([bq_ml(start + (step + 0.5) * duration / 1000) for step in range(1000)])


def images(per_suv=None, private=(), **attributes):
    """Three slices that were injected at 11:00 and scanned at 12:00. A tuple gives a value to each slice."""
    series = Series("P", Grid((3, 4, 4), (4.0, 4.0, 4.0)), SCANNERS[0], "study", "series")
    datasets = pet_images(series, np.ones((3, 4, 4)), PET_SCANNERS[0])
    for number, dataset in enumerate(datasets):
        dataset.PixelData = np.full((4, 4), SUV[number] * 1000, "<i2").tobytes()
        dataset.RescaleSlope = f"{np.broadcast_to(per_suv or bq_ml(), 3)[number] / 1000:.9g}"
        for keyword, value in attributes.items():
            value = value[number] if isinstance(value, tuple) else value
            target = dataset
            if keyword.startswith("Radio"):
                target = dataset.RadiopharmaceuticalInformationSequence[0]
            if value is None:
                target.pop(keyword, None)
            else:
                setattr(target, keyword, value)
        for tag, vr, value in private:
            dataset.add_new(tag, vr, value)
    return datasets


def volume_of(datasets, folder):
    """Headers pass through JSON, as they do in a node."""
    headers = []
    for number, dataset in enumerate(datasets):
        dataset.save_as(folder / f"{number}.dcm", enforce_file_format=True)
        headers.append(Header.from_json(read_header(folder / f"{number}.dcm").to_json()))
    (series,) = assemble(headers).series
    if not series.volumes:
        raise CaseError(series.problems[0].reason)
    return series.volumes[0]


def suv_of(datasets, folder):
    volume = volume_of(datasets, folder)
    return Scan(volume.grid, Voxels(volume)).read()[:, 0, 0]


def code(value, meaning="-"):
    return [item(CodeValue=value, CodingSchemeDesignator="X", CodeMeaning=meaning)]


def lean(kg, suv_type, sex, height=1.75):
    return {"per_suv": kg / 70, "Units": "GML", "SUVType": suv_type, "PatientSex": sex, "PatientSize": height}


LATE_SERIES = {"SeriesTime": "123000", "AcquisitionTime": ("120000", "120500", "121000")}
MIDNIGHT = {"RadiopharmaceuticalStartTime": "233000", "SeriesTime": "003000", "AcquisitionTime": "003000"}
NO_DATES = {"SeriesDate": None, "AcquisitionDate": None, "StudyDate": ""}
ONE_TIME = {
    "Manufacturer": "Philips Medical Systems",
    "AcquisitionTime": "120001",
    "FrameReferenceTime": (59_937, 659_937, 1_259_937),
}
CALIBRATED = ["ATTN", "DECY", "DCAL"]
CONVERTIBLE = {
    "Bq/ml": {},
    "g/ml": {"per_suv": 1, "Units": "GML", "PatientWeight": None, "RadionuclideTotalDose": None},
    "Morgan, male": lean(57.8, "LBM", "M"),
    "Morgan, female": lean(51.22, "LBM", "F"),
    "James": lean(56.52, "LBMJAMES128", "M"),
    "James, height in cm": lean(56.52, "LBMJAMES128", "M", 175),
    "Janmahasatian, male": lean(55.8571, "LBMJANMA", "M"),
    "Janmahasatian, female": lean(45.1970, "LBMJANMA", "F"),
    "ideal weight, male": lean(72.38, "IBW", "M"),
    "ideal weight, other sex": lean(69.405, "IBW", "O"),
    "surface": {"per_suv": 18_481.4 / 70_000, "Units": "CM2ML", "SUVType": "BSA", "PatientSize": 1.75},
    "Philips' SUV factor": {"per_suv": 2000, "Units": "CNTS", "private": [(0x70531000, "DS", "0.0005")]},
    "Philips' activity factor": {
        "per_suv": bq_ml() / 4,
        "Units": "CNTS",
        "private": [(0x70531000, "DS", "0"), (0x70531009, "DS", "4")],
    },
    "Philips' factors in another block, weight removed": {
        "per_suv": 2000,
        "Units": "CNTS",
        "PatientWeight": None,
        "private": [(0x70530011, "LO", PHILIPS), (0x70531100, "DS", "0.0005"), (0x70531109, "DS", "4")],
    },
    "counts": {"per_suv": bq_ml() * VOXEL_ML * 120, "Units": "CNTS", "CorrectedImage": CALIBRATED},
    "count rate": {"per_suv": bq_ml() * VOXEL_ML, "Units": "CPS", "CorrectedImage": CALIBRATED},
    "uncalibrated count rate": {
        "per_suv": bq_ml() * VOXEL_ML / 8,
        "Units": "CPS",
        "DoseCalibrationFactor": 8,
    },
    "MBq": {"RadionuclideTotalDose": 250},
    "grams": {"PatientWeight": 70_000},
    "ADMIN": {"per_suv": bq_ml(0), "DecayCorrection": "ADMIN", "RadiopharmaceuticalStartTime": None},
    "late SeriesTime": {**LATE_SERIES, "FrameReferenceTime": (59_937, 359_937, 659_937)},
    "GE's frame times": {
        **LATE_SERIES,
        "Manufacturer": "GE MEDICAL SYSTEMS",
        "FrameReferenceTime": (0, 300_000, 600_000),
    },
    "GE's time": {
        **LATE_SERIES,
        "private": [(0x00090010, "LO", GE), (0x0009100D, "DT", "20000101120000.00")],
    },
    "GE's time without a creator": {**LATE_SERIES, "private": [(0x0009100D, "DT", "20000101120000")]},
    "another creator's tag": {"private": [(0x00090010, "LO", "OTHER"), (0x0009100D, "DT", "20000101113000")]},
    "Siemens' time, its date not shifted": {
        **LATE_SERIES,
        "private": [(0x00710010, "LO", SIEMENS), (0x00711022, "DT", "20210506120000")],
    },
    "Siemens' time after the scan, as the frame times say": {
        **LATE_SERIES,
        "per_suv": bq_ml(5400),
        "FrameReferenceTime": (-1_740_063, -1_440_063, -1_140_063),
        "private": [(0x00711022, "DT", "20000101123000")],
    },
    "Siemens' time, frame times from the injection": {
        "AcquisitionTime": LATE_SERIES["AcquisitionTime"],
        "FrameReferenceTime": (3_659_937, 3_959_937, 4_259_937),
        "private": [(0x00711022, "DT", "20000101120000")],
    },
    "Siemens' time, no AcquisitionTime": {
        "AcquisitionTime": None,
        "private": [(0x00711022, "DT", "20000101120000")],
    },
    "one time for all beds": ONE_TIME,
    "one time for all beds, no manufacturer": ONE_TIME | {"Manufacturer": ""},
    "one time for all beds, minutes after the series": ONE_TIME | {"AcquisitionTime": "120300"},
    "one time for all beds, late SeriesTime": ONE_TIME
    | {"AcquisitionTime": "120000", "SeriesTime": "123000"},
    "one time, cropped to the last bed": ONE_TIME | {"FrameReferenceTime": 1_259_937},
    "one time for all beds, NONE": {
        **ONE_TIME,
        "per_suv": [frame_mean(start, 120) for start in (3601, 4201, 4801)],
        "DecayCorrection": "NONE",
    },
    "a SeriesTime between the beds": {
        **LATE_SERIES,
        "SeriesTime": "120400",
        "FrameReferenceTime": (59_937, 359_937, 659_937),
    },
    "zirconium, the private date not shifted": {
        "per_suv": bq_ml(4 * 86_400 + 3600, ZR89),
        "RadionuclideHalfLife": ZR89,
        "RadiopharmaceuticalStartDateTime": "19991228110000",
        "private": [(0x00711022, "DT", "20000102120000")],
    },
    "NONE": {
        "per_suv": [frame_mean(start, 600) for start in (3600, 3900, 4200)],
        "DecayCorrection": "NONE",
        "ActualFrameDuration": 600_000,
        **LATE_SERIES,
    },
    "only a date and time": {
        "RadiopharmaceuticalStartTime": None,
        "RadiopharmaceuticalStartDateTime": "20000101110000",
    },
    "a shifted date": {"RadiopharmaceuticalStartDateTime": "20000102110000.00"},
    "a date without a time": {"RadiopharmaceuticalStartDateTime": "20000101"},
    "zones": {"RadiopharmaceuticalStartDateTime": "20000101100000+0000", "TimezoneOffsetFromUTC": "+0100"},
    "midnight": MIDNIGHT,
    "midnight without dates": MIDNIGHT | NO_DATES,
    "midnight between beds": {
        "RadiopharmaceuticalStartTime": "225800",
        "SeriesTime": "235800",
        "AcquisitionTime": ("235800", "000300", "000800"),
        "AcquisitionDate": ("20000101", "20000102", "20000102"),
        "FrameReferenceTime": (59_937, 359_937, 659_937),
    },
    "injection after the start": {"per_suv": bq_ml(-60), "RadiopharmaceuticalStartTime": "120100"},
    "gallium": {"per_suv": bq_ml(3600, GA68), "RadionuclideHalfLife": GA68},
    "half-life by code": {"RadionuclideHalfLife": None, "RadionuclideCodeSequence": code("77004003")},
    "half-life by name": {
        "per_suv": bq_ml(3600, GA68),
        "RadionuclideHalfLife": None,
        "RadionuclideCodeSequence": code("x", "^68^Gallium"),
    },
    "zirconium after four days": {
        "per_suv": bq_ml(4 * 86_400 + 3600, ZR89),
        "RadionuclideHalfLife": ZR89,
        "RadiopharmaceuticalStartDateTime": "19991228110000",
    },
}


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_each_rule_gives_the_suv(name, tmp_path):
    assert suv_of(images(**CONVERTIBLE[name]), tmp_path) == pytest.approx(SUV, rel=1e-5)


def notes_of(datasets, folder):
    volume = volume_of(datasets, folder)
    Voxels(volume).check(slice(None))
    return "; ".join(image_notes(volume, [copies[0] for copies in volume.slices]))


@pytest.mark.parametrize("tag", [0x00711022, 0x0009100D], ids=["Siemens", "GE"])
@pytest.mark.parametrize("shifted", ["130000", "102000", "113000"])
@pytest.mark.parametrize("standard", ["Bq/ml", "late SeriesTime"])
def test_a_shifted_private_time_is_passed_over(tag, shifted, standard, tmp_path):
    datasets = images(private=[(tag, "DT", f"20000101{shifted}")], **CONVERTIBLE[standard])
    assert suv_of(datasets, tmp_path) == pytest.approx(SUV, rel=1e-5)
    assert "private scan time" in notes_of(datasets, tmp_path)


@pytest.mark.parametrize("tag", [0x00711022, 0x0009100D], ids=["Siemens", "GE"])
@pytest.mark.parametrize("frame_times", [(59_937, 359_937, 659_937), None])
def test_a_series_and_private_time_long_after_the_scan_are_refused(tag, frame_times, tmp_path):
    private = [(tag, "DT", "20000101123000")]
    datasets = images(private=private, FrameReferenceTime=frame_times, **LATE_SERIES)
    with pytest.raises(CaseError, match=r"SeriesTime .* lie 30 min after AcquisitionTime"):
        suv_of(datasets, tmp_path)


@pytest.mark.parametrize(
    ("half_life", "minutes", "dated"),
    [
        *(
            (*one, dated)
            for one in [(C11, 50), (C11, 90), (GA68, 180), (F18, 240), (RB82, 3)]
            for dated in (0, 1)
        ),
        (ZR89, 7 * 1440, 1),
    ],
)
def test_routine_late_scans_give_the_suv_without_a_note(half_life, minutes, dated, tmp_path):
    injected = datetime(2000, 1, 1, 12) - timedelta(minutes=minutes)
    datasets = images(
        bq_ml(60 * minutes, half_life),
        RadionuclideHalfLife=half_life,
        RadiopharmaceuticalStartTime=f"{injected:%H%M%S}",
        RadiopharmaceuticalStartDateTime=f"{injected:%Y%m%d%H%M%S}" if dated else None,
    )
    assert suv_of(datasets, tmp_path) == pytest.approx(SUV, rel=1e-5)
    assert not notes_of(datasets, tmp_path)


def test_each_bed_has_its_uptake_time_where_all_have_one_acquisition_time(tmp_path):
    slices = volume_of(images(**ONE_TIME), tmp_path).slices
    minutes = [dicom_columns([one.tags], None, (), ())["acq_uptake_time_min"] for (one,) in slices]
    assert minutes == pytest.approx([60, 70, 80], abs=0.02)


@pytest.mark.parametrize("name", ["Philips' activity factor", "GE's time", "GE's time without a creator"])
def test_private_tags_are_read_without_their_vr(name, tmp_path):
    datasets = images(**CONVERTIBLE[name])
    for dataset in datasets:
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    assert suv_of(datasets, tmp_path) == pytest.approx(SUV, rel=1e-5)


@pytest.mark.parametrize(
    ("tag", "attributes"),
    [
        *(("PatientWeight", {"PatientWeight": weight}) for weight in (None, "", 0, -70, 1.75, 0.07, 700)),
        *(
            ("RadionuclideTotalDose", {"RadionuclideTotalDose": dose})
            for dose in (None, 0, 0.25, 25e4, 25e10)
        ),
        *(("Units", {"Units": units}) for units in (None, "PROPCNTS", "PROPCPS", "1CM")),
        *(
            ("RadiopharmaceuticalStartTime", {"RadiopharmaceuticalStartTime": time})
            for time in (None, "000000", "060000", "133000")
        ),
        ("RadiopharmaceuticalStartDateTime", {"RadionuclideHalfLife": ZR89}),
        *(
            ("RadiopharmaceuticalStartDateTime", {"RadiopharmaceuticalStartDateTime": stated, **others})
            for stated, others in [
                ("19991231230000", {}),
                ("20000101000000", {"SeriesTime": "090000", "AcquisitionTime": "090000"}),
                ("19991101110000", {"RadionuclideHalfLife": ZR89}),
                ("20000101110000", {"RadionuclideHalfLife": RB82}),
                ("20000101123000", {"RadionuclideHalfLife": RB82}),
            ]
        ),
        ("RadionuclideHalfLife", {"RadionuclideHalfLife": None}),
        ("RadionuclideHalfLife", {"RadionuclideHalfLife": 109.77}),
        ("RescaleIntercept", {"RescaleIntercept": 5}),
        ("RescaleSlope", {"RescaleSlope": None}),
        ("DecayCorrection", {"DecayCorrection": None}),
        ("AcquisitionTime", {"AcquisitionTime": None}),
        ("FrameReferenceTime", {**LATE_SERIES, "FrameReferenceTime": None}),
        ("ActualFrameDuration", {"DecayCorrection": "NONE", "ActualFrameDuration": None}),
        ("7053,1000", {"Units": "CNTS"}),
        ("DoseCalibrationFactor", {"Units": "CPS"}),
        ("PatientSize", lean(56, "LBM", "M", None)),
        ("PatientSex", lean(56, "LBM", "")),
        ("SUVType", lean(56, "BSA", "M")),
        ("CorrectedImage", {"CorrectedImage": ["DECY", "NORM"]}),
    ],
)
def test_what_is_missing_or_implausible_is_refused_by_name(tag, attributes, tmp_path):
    with pytest.raises(CaseError, match=tag):
        suv_of(images(**attributes), tmp_path)


@pytest.mark.parametrize(
    ("tag", "attributes"),
    [
        ("", {}),
        ("PatientWeight", {"PatientWeight": 7}),
        ("PatientWeight", {"PatientWeight": 175, "PatientSize": 1.75}),
        ("PatientWeight", {"PatientWeight": 0.025, "RadionuclideTotalDose": 8}),
        ("PatientWeight", {"PatientWeight": 700, "Units": "GML"}),
        ("RadionuclideTotalDose", {"RadionuclideTotalDose": 10}),
        ("short uptake", {"RadiopharmaceuticalStartTime": "120000"}),
        ("long uptake", {"RadiopharmaceuticalStartTime": "000000", "DecayCorrection": "ADMIN"}),
        ("differs", {"RadiopharmaceuticalStartDateTime": "20000101103000"}),
        ("not that of Ga-68", {"RadionuclideCodeSequence": code("C-131A3")}),
    ],
)
def test_what_is_unusual_gets_a_note(tag, attributes, tmp_path):
    notes = notes_of(images(**attributes), tmp_path)
    assert tag in notes if tag else not notes


@settings(max_examples=100)
@given(st.integers(0, 86_399), st.integers(-3599, 13_000), st.integers(-400, 400))
def test_neither_the_hour_nor_a_shifted_date_matters(second, uptake, shift):
    start = datetime(2020, 3, 1) + timedelta(seconds=second)
    injected = start - timedelta(days=shift, seconds=uptake)
    tags = {
        **dict.fromkeys(["SeriesTime", "AcquisitionTime"], f"{start:%H%M%S}"),
        **{"Units": "BQML", "DecayCorrection": "START", "AcquisitionDate": "20200301", "RescaleSlope": 1.0},
        **{"PatientWeight": 70.0, "RadionuclideTotalDose": 250e6, "RadionuclideHalfLife": F18},
        "RadiopharmaceuticalStartDateTime": f"{injected:%Y%m%d%H%M%S}",
    }
    assert suv_slope(tags) * bq_ml(uptake) == pytest.approx(1)


def in_one_file(datasets, sop_class, groups_of):
    whole = deepcopy(datasets[0])
    whole.SOPClassUID = whole.file_meta.MediaStorageSOPClassUID = sop_class
    whole.NumberOfFrames, whole.PixelData = 3, b"".join(one.PixelData for one in datasets)
    whole.PerFrameFunctionalGroupsSequence = []
    for one in datasets:
        position = [item(ImagePositionPatient=one.ImagePositionPatient)]
        whole.PerFrameFunctionalGroupsSequence.append(item(PlanePositionSequence=position, **groups_of(one)))
    for keyword in ("RescaleSlope", "RescaleIntercept", "Units", "DecayCorrection", "AcquisitionTime"):
        del whole[keyword]
    return whole


@pytest.mark.parametrize(
    ("unit", "per_suv", "corrected"),
    [("Bq/ml", bq_ml(3000), "YES"), ("Bq/ml", frame_mean(3600, 120), "NO"), ("g/ml{SUVbw}", 1, "YES")],
)
def test_enhanced_pet(unit, per_suv, corrected, tmp_path):
    def groups_of(one):
        mapping = item(RealWorldValueSlope=float(one.RescaleSlope), MeasurementUnitsCodeSequence=code(unit))
        times = item(FrameAcquisitionDateTime="20000101120000", FrameAcquisitionDuration=120_000)
        return {"RealWorldValueMappingSequence": [mapping], "FrameContentSequence": [times]}

    whole = in_one_file(images(per_suv, RadionuclideTotalDose=250), EnhancedPETImageStorage, groups_of)
    whole.DecayCorrected, whole.DecayCorrectionDateTime = corrected, "20000101115000"
    assert suv_of([whole], tmp_path) == pytest.approx(SUV, rel=1e-5)


def test_legacy_converted_pet(tmp_path):
    def groups_of(one):
        own = item(AcquisitionTime=one.AcquisitionTime, FrameReferenceTime=one.FrameReferenceTime)
        return {
            "PixelValueTransformationSequence": [item(RescaleSlope=one.RescaleSlope, RescaleIntercept=0)],
            "UnassignedPerFrameConvertedAttributesSequence": [own],
        }

    datasets = images(**CONVERTIBLE["late SeriesTime"])
    whole = in_one_file(datasets, LegacyConvertedEnhancedPETImageStorage, groups_of)
    shared = item(RadiopharmaceuticalInformationSequence=whole.pop(0x00540016).value)
    shared.Units, shared.DecayCorrection = "BQML", "START"
    whole.SharedFunctionalGroupsSequence = [item(UnassignedSharedConvertedAttributesSequence=[shared])]
    assert suv_of([whole], tmp_path) == pytest.approx(SUV, rel=1e-5)


def test_the_reference_objects(data):
    folders = sorted((data / "pet/reference_objects").glob("DRO_*"))
    assert len(folders) >= 12
    for folder in folders:
        (case,) = index([folder / "PT", folder / "RS"]).cases
        opened = open_case(case)
        (roi,) = opened.rois
        values = opened.scan.read(roi.box)[roi.mask]
        # The stored values of DRO_2_3 are rounded coarsely.
        expected = [0.189, 0.985, 3.977] if folder.name == "DRO_2_3" else SUV
        assert np.percentile(values, [0, 50, 100]) == pytest.approx(expected, abs=0.001), folder.name
        assert not roi.notes


def test_the_siemens_phantom(data):
    ((volume,),) = [series.volumes for series in index(data / "pet/nema_siemens").series]
    assert Scan(volume.grid, Voxels(volume)).read().max() == pytest.approx(10.454, abs=0.0005)
    columns = dicom_columns([volume.tags], None, (), ())
    expected = {
        **{"tracer": "FDG", "radionuclide": "F-18", "dose_mbq": 35.1, "weight_kg": 10},
        **{"iterations": 2, "subsets": 21, "time_of_flight": "yes", "psf": "yes", "filter": "XYZ Gauss5.50"},
    }
    assert {name: columns[f"acq_{name}"] for name in expected} == expected
    assert 86 < columns["acq_uptake_time_min"] < 90


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("OSEM3D 4i8s", [4, 8, "no", "no"]),
        ("PSF 3i21s", [3, 21, "no", "yes"]),
        ("OSEM3D+TOF 3i21s", [3, 21, "yes", "no"]),
        ("OSEM:i3s15", [3, 15, "no", "no"]),
        ("BLOB-OS-TF", [None, None, "yes", "no"]),
        ("VPFXS", [None, None, "yes", "yes"]),
        ("VPHD", [None, None, "no", "no"]),
        ("QCFX", [None, None, "yes", "yes"]),
        ("OSEM nonTOF", [None, None, "no", "no"]),
        ("in-house", [None] * 4),
    ],
)
def test_reconstruction_names(method, expected):
    columns = dicom_columns([{"Modality": "PT", "ReconstructionMethod": method}], None, (), ())
    assert [columns[f"acq_{name}"] for name in ("iterations", "subsets", "time_of_flight", "psf")] == expected


def test_a_mask_drawn_on_the_ct_reaches_the_corrected_pet_only(tmp_path):
    patient = Patient(shape=(8, 32, 32))
    pet = PetScan(patient)
    patient.write(tmp_path)
    pet.write(tmp_path, mask=False)
    for dataset in PetScan(patient, PET_SCANNERS[1]).datasets()[:-1]:
        dataset.CorrectedImage, dataset.Units = ["DECY"], "PROPCPS"
        dataset.save_as(tmp_path / dataset.SOPInstanceUID, enforce_file_format=True)
    catalog = index(tmp_path)
    cases = {case.identity["modality"]: case for case in catalog.cases}
    assert len(catalog.cases) == len(cases) == 2
    assert [(one.failed, "ATTN" in one.reason) for one in catalog.problems] == [(False, True)]
    (roi,) = open_case(cases["PT"]).rois
    assert "mask carried from another series" in roi.notes
    carried = roi.full_mask(pet.grid)
    assert 2 * (carried & pet.mask()).sum() / (carried.sum() + pet.mask().sum()) > 0.85
    assert math.isclose(open_case(cases["PT"]).scan.read().max(), pet.voxels().max(), rel_tol=1e-4)


def test_a_pet_in_another_frame_of_reference_gets_no_mask(tmp_path):
    patient = Patient(shape=(4, 16, 16))
    patient.write(tmp_path)
    for dataset in PetScan(patient).datasets()[:-1]:
        dataset.FrameOfReferenceUID = "1.2.3"
        dataset.save_as(tmp_path / dataset.SOPInstanceUID, enforce_file_format=True)
    assert [case.identity["modality"] for case in index(tmp_path).cases] == ["CT"]
