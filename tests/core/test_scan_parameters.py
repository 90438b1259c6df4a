"""The registry of scan parameters, and what a model makes of values that it has not seen."""

import pandas as pd
import pytest

import radharm
from radharm.data.parameters import PARAMETERS, find_parameter, may_describe_scan, protocol_name
from radharm.io.dicom.parameters.acquisition import dicom_columns
from radharm.testing import example_table
from radharm_plugins.correctors.exposure import Exposure
from tests.imaging import build

COMBAT = {"correctors": {"use": "combat", "batch": "acq_kernel"}}
OSEM = {
    "acq_tracer": "FDG",
    "acq_reconstruction": "OSEM3D 4i8s",
    "acq_iterations": 4.0,
    "acq_time_of_flight": "no",
    "acq_psf": "no",
    "acq_filter": "XYZ Gauss5.00",
}
SPECTRAL = {"acq_spectral": "VMI", "acq_kev": 70.0}


def inspected(folder, images):
    build.save(folder, images)
    return radharm.inspect(folder).iloc[0]


def test_the_registry_has_exactly_the_columns_that_are_read():
    read = {
        modality: set(dicom_columns([{"Modality": modality}], build.GRID, (), ()))
        for modality in ("CT", "MR", "PT")
    }
    measured = {"acq_noise_hu", "acq_noise_frequency", "acq_body_diameter_mm"}
    for modality, columns in read.items():
        own = [one for one in PARAMETERS.values() if one.modality is None or one.modality.name == modality]
        assert columns == {one.column for one in own} - measured


@pytest.mark.parametrize(
    ("name", "column"),
    [("KVP", "acq_kvp"), ("T2_acq_te_ms", "acq_te_ms"), ("Slice thickness (mm)", "acq_slice_thickness_mm")],
)
def test_a_parameter_is_found_under_other_names(name, column):
    assert find_parameter(name).column == column


@pytest.mark.parametrize("name", ["Contrast", "model", "ST", "site"])
def test_a_vague_name_is_audited_but_not_checked(name):
    assert may_describe_scan(name)
    assert find_parameter(name) is None


@pytest.mark.parametrize(
    ("fitted", "change"),
    [
        (OSEM, {"acq_tracer": "PSMA-11"}),
        (OSEM, {"acq_reconstruction": "PSF+TOF 2i21s"}),
        (OSEM, {"acq_iterations": 2.0}),
        (OSEM, {"acq_time_of_flight": "yes"}),
        (OSEM, {"acq_psf": "yes"}),
        (OSEM, {"acq_filter": "All-pass"}),
        (SPECTRAL, {"acq_kev": 40.0}),
        (SPECTRAL, {"acq_spectral": "MAT_REMOVED"}),
        ({"acq_spectral": "none"}, {"acq_spectral": "VMI"}),
        ({"acq_iterative": "none"}, {"acq_iterative": "AIDR 3D STD"}),
    ],
)
def test_another_protocol_is_extrapolated_and_has_another_name(fitted, change):
    table = example_table().assign(**fitted)
    model = radharm.fit(table, COMBAT)
    assert set(radharm.apply(model, table)["status"]) == {"ok"}
    (column,) = change
    assert radharm.apply(model, table.assign(**change))["status"].str.match(f"extrapolated: {column} ").all()
    assert protocol_name(fitted) != protocol_name(fitted | change)


def test_what_varies_from_scan_to_scan_is_no_part_of_a_protocol():
    row = {"CT_acq_kvp": 120.0, "CT_acq_kernel": "B30f", "acq_exposure_mas": 80.0, "acq_software": "VA48"}
    assert protocol_name(row | {"acq_iterative": "none", "acq_kev": float("nan")}) == "B30f, 120 kV"


@pytest.mark.parametrize("version", ["5.10", "VB20"])
def test_a_new_software_version_is_a_note(tmp_path, version):
    table = example_table().assign(acq_software="5.1")
    model = radharm.fit(table, COMBAT)
    table.loc[0, "acq_software"] = version
    radharm.write_table(table, tmp_path / "new.csv")
    result = radharm.apply(model, tmp_path / "new.csv")
    assert set(result["status"]) == {"ok"}
    assert f"acq_software '{version}'" in result["notes"][0]
    assert (result["notes"][1:].fillna("") == "").all()


def test_the_software_of_an_adopted_batch_is_known():
    model = radharm.fit(example_table().assign(acq_software="A"), COMBAT)
    new = example_table().assign(acq_kernel="BONE", acq_software="B")
    assert "notes" not in radharm.apply(model.adopt(new), new)


@pytest.mark.parametrize(
    ("column", "values"), [("acq_kev", [40.0, 70.0]), ("acq_iterative", ["none", "AIDR 3D STD"])]
)
def test_an_exposure_calibration_keeps_reconstructions_apart(column, values):
    table = pd.concat([example_table().assign(**{column: value}) for value in values], ignore_index=True)
    assert Exposure(subject="patient_id").fit(table).protocol_ == ["acq_kernel", column]


@pytest.mark.parametrize(
    ("image_filter", "method", "level"),
    [
        ("AIDR 3D eSTD", "V-TCOT", "AIDR 3D eSTD"),
        ("3D-Q06", None, "none"),
        ("STD/BHC", "AiCE", "AiCE STD"),
    ],
)
def test_canon_s_iterative_level(tmp_path, image_filter, method, level):
    images = build.series(Manufacturer="Canon Medical Systems", ConvolutionKernel="FC18")
    for image in images:
        block = image.private_block(0x7005, "TOSHIBA_MEC_CT3", create=True)
        block.add_new(0x0B, "LO", image_filter)
        if method:
            block.add_new(0x92, "LO", method)
    assert inspected(tmp_path, images)["acq_iterative"] == level


def derived(kind):
    return {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", kind]}


AT_70_KEV = {"MultienergyCTCharacteristicsSequence": [build.item(MonoenergeticEnergyEquivalent=70.0)]}


@pytest.mark.parametrize(
    ("tags", "kind", "kev"),
    [
        ({}, "none", None),
        (derived("VMI") | AT_70_KEV, "VMI", 70),
        (derived("VMI") | {"MultienergyCTAcquisitionSequence": [build.item(**AT_70_KEV)]}, "VMI", 70),
        (derived("MAT_REMOVED") | AT_70_KEV, "MAT_REMOVED", None),
        ({"SeriesDescription": "MonoE 40keV[HU]"}, "VMI", 40),
        ({"SeriesDescription": "Abdomen VNC 2.0"}, "MAT_REMOVED", None),
    ],
)
def test_spectral_images(tmp_path, tags, kind, kev):
    row = inspected(tmp_path, build.series(**tags))
    assert (row["acq_spectral"], None if pd.isna(row["acq_kev"]) else row["acq_kev"]) == (kind, kev)


def test_an_enhanced_image_s_kev_is_among_its_shared_groups(tmp_path):
    image = build.enhanced(build.series(**derived("VMI")))
    image.SharedFunctionalGroupsSequence[0].update(AT_70_KEV)
    assert inspected(tmp_path, image)["acq_kev"] == 70
