import struct

import numpy as np
import pydicom
import pytest
from pydantic import ValidationError
from pydicom import uid

from radharm.io.cases import index
from radharm.options.imaging import ImagingOptions
from tests.imaging import build
from tests.imaging.build import open_one


def protocol(folder, **options):
    (row,) = (row for row in index(folder, options=ImagingOptions(**options)).inspect() if "acq_rows" in row)
    return row


def assert_has(row, **expected):
    assert {name: row[f"acq_{name}"] for name in expected} == pytest.approx(expected)


def test_ge_s_exposure_is_current_times_time_whatever_its_tag_holds(data):
    rows = [row for row in index(data / "sarcoma/ct").inspect() if row["acq_tube_current_ma"] == 70]
    assert {row["acq_exposure_tag_mas"] for row in rows} == {12, 2845, 3305}
    assert {(row["acq_exposure_mas"], row["acq_exposure_source"]) for row in rows} == {(60.9, "mA x time")}


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("lung1", {"exposure_mas": 400, "exposure_source": "Exposure tag", "vendor_kernel": "SIEMENS B19f"}),
        ("ibsi/ct_phantom/dicom", {"exposure_mas": None, "exposure_source": None, "kernel": None}),
        ("seg/breast", {"field_strength_t": 1.5, "contrast": "no", "b_max": None}),
        (
            "vendors/ge_dwi",
            {"b_values": "0 | 1000", "b_max": 1000, "b_count": 2, "phase_direction": "COLUMN"},
        ),
        (
            "vendors/siemens_enhanced",
            {"tr_ms": 500, "te_ms": 30, "flip_angle_deg": 52, "phase_direction": "COLUMN"},
        ),
        (
            "vendors/toshiba_t2_adc/adc_image",
            {
                "voxel_volume_mm3": 1.5625**2 * 6,
                "anisotropy": 1.5625 / 6,
                "fov_mm3": 1.5625**2 * 288 * 256 * (6 + 1) * 36,
                "slice_gap_mm": 1,
                "averages": 1,
            },
        ),
    ],
)
def test_real_protocols(data, folder, expected):
    assert_has(protocol(data / folder), **expected)


def test_modulated_exposure_is_the_mean_over_the_roi_s_slices(data, tmp_path):
    folder = data / "vendors/philips_ct_modulated"
    images = sorted(
        map(pydicom.dcmread, folder.glob("S2010/I*")), key=lambda one: one.ImagePositionPatient[2]
    )
    square = np.array([[100, 100, 0], [120, 100, 0], [120, 120, 0], [100, 120, 0]])
    drawn = [images[3], images[4], images[20]]
    mask = build.rtstruct(images, [("GTV", [image.ImagePositionPatient + square for image in drawn])])
    opened = open_one(folder, *build.save(tmp_path, mask))
    assert len({image.Exposure for image in drawn}) == 3
    assert_has(
        opened.acquisition(opened.rois[0]),
        exposure_mas=np.mean([image.Exposure for image in drawn]),
        ctdivol_mgy=np.mean([image.CTDIvol for image in drawn]),
        pitch=0.391,
    )


@pytest.mark.parametrize(
    ("tags", "exposure", "source"),
    [
        ({"Manufacturer": "Philips", "SpiralPitchFactor": 0.5}, 100, "mA x time"),
        ({"Manufacturer": "TOSHIBA", "Exposure": 101}, 101, "Exposure tag"),
        ({"Manufacturer": "UIH", "Exposure": 200, "SpiralPitchFactor": 0.5}, 200, "Exposure tag"),
        ({"Manufacturer": "Other", "Exposure": 3000}, None, "none: Exposure tag and mA x time disagree"),
        ({"Manufacturer": "GE HealthCare", "Exposure": 12, "ExposureTime": None}, None, None),
        ({"Manufacturer": "SIEMENS", "Exposure": 0, "XRayTubeCurrent": 0}, None, None),
        ({"Manufacturer": "SIEMENS", "Exposure": 100, "RescaleType": "MGML"}, None, "none: not HU"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "EFF_ATOMIC_NUM"]}, None, "none: not HU"),
    ],
)
def test_exposure_rules(tmp_path, tags, exposure, source):
    build.save(tmp_path, build.series(**{"XRayTubeCurrent": 200, "ExposureTime": 500, **tags}))
    assert_has(protocol(tmp_path), exposure_mas=exposure, exposure_source=source)


def test_a_kernel_keeps_all_its_values(tmp_path):
    build.save(tmp_path, build.series(ConvolutionKernel=["I70f", "2"], Manufacturer="Siemens Healthineers"))
    assert_has(protocol(tmp_path), kernel="I70f\\2", vendor_kernel="SIEMENS I70f\\2")


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("group", "creator", "element", "data", "expected"),
    [
        (0x0019, "SIEMENS MR HEADER", 0x0C, b"800 ", 800),
        (0x0043, "GEMS_PARM_01", 0x39, b"1000000800\\8\\0\\0", 800),
        (0x2001, "Philips Imaging DD 001", 0x03, struct.pack("<f", 800), 800),
        (0x2001, "Philips Imaging DD 001", 0x03, struct.pack("<f", 0), None),
        (0x0019, "GEMS_ACQU_01", 0x0C, b"800 ", None),
    ],
)
def test_private_b_values_go_by_their_creator(tmp_path, syntax, group, creator, element, data, expected):
    images = build.series(modality="MR")
    for image in images:
        image.file_meta.TransferSyntaxUID = syntax
        image.private_block(group, "someone else", create=True).add_new(element, "UN", b"55")
        image.private_block(group, creator, create=True).add_new(element, "UN", data)
    build.save(tmp_path / "private", images)
    assert_has(protocol(tmp_path / "private"), b_max=expected)
    for image in images:
        image.DiffusionBValue = 50
    build.save(tmp_path / "standard", images)
    assert_has(protocol(tmp_path / "standard"), b_max=50)


def test_any_tag_by_keyword(tmp_path):
    images = build.series(StationName="CT 3", TableHeight=150, FocalSpots=[0.7, 1.2])
    build.save(tmp_path, images, build.rtstruct(images))
    opened = open_one(tmp_path, tags=["StationName", "TableHeight", "FocalSpots", "FilterType"])
    columns = opened.acquisition(opened.rois[0])
    assert_has(columns, StationName="CT 3", TableHeight=150, FocalSpots="0.7\\1.2", FilterType=None)


@pytest.mark.parametrize(
    ("keyword", "message"),
    [("StationNme", "nearest is 'StationName'"), ("PatientName", "person's name"), ("PixelData", "neither")],
)
def test_keywords_that_cannot_be_columns_are_refused(keyword, message):
    with pytest.raises(ValidationError, match=message):
        ImagingOptions(tags=[keyword])
