"""Contrast, exposure, b-values and iterative reconstruction, as each vendor states them."""

import pytest
from pydantic import ValidationError
from pydicom import uid
from pydicom.data import get_testdata_file

from radharm.io.cases import index
from radharm.options.imaging import ImagingOptions
from tests.imaging import build
from tests.imaging.build import item, noise, open_all
from tests.imaging.test_acquisition import assert_has, protocol

GE = "GE MEDICAL SYSTEMS"


@pytest.mark.parametrize(
    ("agent", "route", "expected"),
    [
        (None, None, "no"),
        ("", None, None),
        ("", "IV", "yes"),
        ("Omnipaque 350", None, "yes"),
        ("Omnipaque", "Oral", "no"),
        ("ORAL CONTRAST", None, "no"),
        ("Gastrografin", None, "no"),
        ("BARIUM & ISOVUE300/100", None, "yes"),
        ("READI-CAT & OMNI", "Oral & IV", "yes"),
        ("NONE & NONE", "Oral & IV", "no"),
    ],
)
def test_contrast_means_contrast_in_the_blood(tmp_path, agent, route, expected):
    build.save(tmp_path, build.series(ContrastBolusAgent=agent, ContrastBolusRoute=route))
    assert_has(protocol(tmp_path), contrast=expected)


@pytest.mark.parametrize(("injected", "expected"), [("YES", "yes"), ("NO", "no")])
def test_an_enhanced_image_s_oral_agent_does_not_count(tmp_path, injected, expected):
    file = build.enhanced(build.series())
    file.ContrastBolusAgentSequence = [
        item(
            ContrastBolusAgentNumber=number,
            ContrastBolusAdministrationRouteSequence=[item(CodeMeaning=route)],
        )
        for number, route in [(1, "Oral route"), (2, "Intravenous route")]
    ]
    file.SharedFunctionalGroupsSequence[0].ContrastBolusUsageSequence = [
        item(ContrastBolusAgentNumber=number, ContrastBolusAgentAdministered=given)
        for number, given in [(1, "YES"), (2, injected)]
    ]
    build.save(tmp_path, file)
    assert_has(protocol(tmp_path), contrast=expected)


def test_an_unspecified_rescale_type_is_hu(tmp_path):
    build.save(tmp_path, build.series(RescaleType="US", RescaleIntercept=-1024, Exposure=100))
    assert_has(protocol(tmp_path), units="HU", exposure_mas=100)


def test_ge_s_helical_exposure_in_pydicom_s_example():
    row = protocol(get_testdata_file("CT_small.dcm"))
    assert_has(row, exposure_mas=170, pitch=1, revolution_time_s=1, contrast="yes")


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"ScanOptions": "HELICAL MODE", "SpiralPitchFactor": 1.375}, 200 * 0.5 / 1.375),
        ({"ScanOptions": "HELICAL MODE", "TableFeedPerRotation": 20.0, "TotalCollimationWidth": 40.0}, 200),
        ({"ScanOptions": "AXIAL MODE", "SpiralPitchFactor": 1.375}, 160),
    ],
)
def test_ge_s_helical_exposure_is_the_effective_one(tmp_path, tags, expected):
    usual = {"Manufacturer": GE, "XRayTubeCurrent": 200, "ExposureTime": 800, "RevolutionTime": 0.5}
    build.save(tmp_path, build.series(**usual, **tags))
    assert_has(protocol(tmp_path), exposure_mas=expected)


def with_private(images, group, creator, values, syntax=uid.ImplicitVRLittleEndian):
    for image in images:
        image.file_meta.TransferSyntaxUID = syntax
        for element, value in values.items():
            image.private_block(group, creator, create=True).add_new(element, "SH", value)
    return images


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({0x40: "SS40", 0x41: "Slice", 0x42: "SS40:Slice", 0x43: "40"}, "SS40"),
        ({0x40: "AR100"}, "AR100"),
        ({0x43: "100"}, "level 100"),
        ({0x40: "DLIR", 0x43: "High"}, "DLIR High"),
        ({0x40: "SS0", 0x43: "0"}, "none"),
        ({0x40: ""}, "none"),
        ({}, None),
    ],
)
def test_ge_s_iterative_level(tmp_path, values, expected):
    build.save(tmp_path, with_private(build.series(Manufacturer=GE), 0x53, "GEHC_CT_ADVAPP_001", values))
    assert_has(protocol(tmp_path), iterative=expected)


@pytest.mark.parametrize(
    ("kernel", "expected"), [(["Br40f", "3"], "strength 3"), ("B30f", "none"), ("I30f", None)]
)
def test_siemens_iterative_level(tmp_path, kernel, expected):
    build.save(tmp_path, build.series(Manufacturer="SIEMENS", ConvolutionKernel=kernel))
    assert_has(protocol(tmp_path), iterative=expected)


@pytest.mark.parametrize(("file", "expected"), [("ub_1mm/069.dcm", "iDose 2"), ("ub_5mm/007.dcm", "none")])
def test_philips_iterative_level(data, file, expected):
    assert_has(protocol(data / "kernel_pairs/phantom" / file), iterative=expected)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_tags_takes_private_tags(tmp_path, syntax):
    images = with_private(build.series(KVP=120), 0x53, "other", {0x40: "theirs"}, syntax)
    build.save(tmp_path, with_private(images, 0x53, "GEHC_CT_ADVAPP_001", {0x40: "SS40"}, syntax))
    row = protocol(tmp_path, tags=["(0053,1040)", '0053,"GEHC_CT_ADVAPP_001",40', "00531141", "0018,0060"])
    assert_has(
        row, **{"0053_1040": "theirs", "0053_GEHC_CT_ADVAPP_001_40": "SS40", "0053_1141": None}, KVP=120
    )


@pytest.mark.parametrize(("tag", "message"), [("0010,0010", "person's name"), (1040, "in quotes")])
def test_numbered_tags_that_cannot_be_columns_are_refused(tag, message):
    with pytest.raises(ValidationError, match=message):
        ImagingOptions(tags=[tag])


ENDS = {"high": {"b_value": "highest"}, "low": {"b_value": "lowest"}}


@pytest.mark.parametrize("one_series", [True, False])
@pytest.mark.parametrize(
    ("maker", "zero"), [("TOSHIBA_MEC", None), ("Canon", None), (GE, None), ("Philips", 0)]
)
def test_lowest_finds_the_b_value_that_a_vendor_leaves_out(tmp_path, maker, zero, one_series):
    t2 = build.series(modality="MR", Manufacturer=maker, EchoTime=100, DiffusionBValue=zero)
    stacks = [
        build.series(
            noise(seed=seed), modality="MR", like=t2[0], Manufacturer=maker, EchoTime=70, DiffusionBValue=b
        )
        for seed, b in [(1, zero), (2, 1500)]
    ]
    build.save(tmp_path, t2, build.rtstruct(t2), *([build.as_one_series(*stacks)] if one_series else stacks))
    high, low, plain = open_all(tmp_path, sequences=ENDS)
    assert (low.scan.read() == noise(seed=1)).all()
    assert (high.scan.read() == noise(seed=2)).all()
    assert_has(plain.acquisition(plain.rois[0]), b_value=None, b_count=None)
    if one_series:
        assert_has(low.acquisition(low.rois[0]), b_value=0, b_values="0 | 1500")


def test_lowest_takes_no_guess_where_another_vendor_s_stack_has_no_b_value(tmp_path):
    images = build.as_one_series(*(build.series(modality="MR", DiffusionBValue=b) for b in (None, 1500)))
    build.save(tmp_path, images, build.rtstruct(images))
    catalog = index(tmp_path, options=ImagingOptions(sequences={"low": ENDS["low"]}))
    assert "low" not in [case.identity.get("sequence") for case in catalog.cases]
    assert any(problem.failed for problem in catalog.problems)
