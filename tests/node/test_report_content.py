"""What highdicom and DCMTK, as independent readers, find in a report."""

import json
import re
import subprocess
from dataclasses import replace
from datetime import UTC, datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread
from pydicom.filebase import DicomBytesIO
from pydicom.filereader import read_dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

from radharm.errors import CaseError
from radharm.plugin.output import Predecessor, Result
from radharm.simulation import Patient
from radharm_daemon.outputs.sr import report as reports
from radharm_daemon.outputs.sr.codes import NO_UNITS, harmonized_code
from radharm_daemon.outputs.sr.content import Encoder
from radharm_daemon.outputs.sr.report import RAW, measurement_report
from tests.support import need_module, need_program

VOLUME, CONTRAST = "original_shape_MeshVolume", "wavelet-LLH_glcm_Contrast"


@pytest.fixture
def result(tmp_path):
    """Two ROIs whose model gives z-scores."""
    files = Patient(shape=(4, 16, 16)).write(tmp_path / "images")
    rows = {"roi_name": ["GTV", "Läsion 肺"], "status": "ok", VOLUME: [2983.8, 1 / 3], CONTRAST: [7, None]}
    raw = pd.DataFrame(rows)
    table = raw.assign(**{VOLUME: [0.633, -1e-200], CONTRAST: [-2, None]})
    features = [VOLUME, CONTRAST]
    return Result("2.25.1", datetime.now(UTC), "ct", raw, table, features, files, "model", features)


def saved(result, syntax=ExplicitVRLittleEndian):
    path = result.files[0].parent.with_name("report.dcm")
    measurement_report(result, syntax).save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize("syntax", [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
def test_a_code_finds_one_value_and_a_z_score_has_no_unit(result, syntax):
    path = saved(result, syntax)
    report = need_module("highdicom").sr.srread(path)
    groups = report.content.get_image_measurement_groups()
    assert [group.tracking_identifier for group in groups[2:]] == [
        "Läsion 肺 (raw)",
        "Läsion 肺 (harmonized)",
    ]

    def look_up(code, roi):
        of_roi = report.content.get_image_measurement_groups(tracking_uid=groups[2 * roi].tracking_uid)
        return [(one.value, one.unit.value) for group in of_roi for one in group.get_measurements(name=code)]

    volume = Code("RNU0", "IBSI", "Volume of Mesh")
    assert [look_up(volume, roi) for roi in (0, 1)] == [[(2983.8, "mm3")], [(1 / 3, "mm3")]]
    z_score = Code(f"harmonized_{VOLUME}", "99RADHARM", "")
    assert [look_up(z_score, roi) for roi in (0, 1)] == [[(0.633, "1")], [(-1e-200, "1")]]
    assert [look_up(Code(CONTRAST, "99RADHARM", ""), roi) for roi in (0, 1)] == [[(7, "1")], []]
    listed = [instance for _, _, instance, _ in report.get_evidence()]
    assert listed == [dcmread(file).SOPInstanceUID for file in result.files]

    dump = subprocess.run([need_program("dsrdump"), "+Pc", path], capture_output=True, text=True, check=True)
    assert [line for line in dump.stderr.splitlines() if "VR checker" not in line] == []
    assert re.findall(r'RNU0.*?="(.*?)"', dump.stdout) == ["2983.8", "0.33333333333333"]


@given(st.floats(allow_nan=False, allow_infinity=False), st.booleans())
def test_any_number_is_encoded_exactly(value, implicit_vr):
    encoded = Encoder(implicit_vr=implicit_vr).number(harmonized_code(VOLUME), NO_UNITS, RAW, value)
    measured = read_dataset(DicomBytesIO(encoded), implicit_vr, True).MeasuredValueSequence[0]
    assert measured.FloatingPointValue == value
    assert abs(value) > 1e308 or float(measured.NumericValue) == pytest.approx(value, rel=1e-8)


def test_long_names_keep_distinct_meanings():
    names = [f"T2_log-sigma-{sigma}-0-mm-3D_gldm_LargeDependenceHighGrayLevelEmphasis" for sigma in range(9)]
    meanings = {harmonized_code(f"post_contrast_{name}").meaning for name in names}
    assert (len(meanings), max(map(len, meanings))) == (9, 64)


def test_the_templates_concepts_are_those_of_the_standard():
    used = [code for code in vars(reports).values() if isinstance(code, Code)]
    used = [code for code in used if code.scheme_designator == "DCM"]
    standard = {code.value: code.meaning for code in codes.DCM.concepts.values()}
    assert {code.value: code.meaning for code in used} == {code.value: standard[code.value] for code in used}
    assert {*reports._PROCEDURES.values(), reports._ANY_PROCEDURE} <= set(codes.cid100.concepts.values())


@pytest.mark.parametrize("path", ["/srv/secret files/clinical.csv", r"D:\secret\a.csv", r"\\secret\a.csv"])
def test_no_path_and_no_error_that_quotes_a_table_is_reported(result, path):
    raw = result.raw.assign(notes=f"{path}: odd", extraction_settings=json.dumps({"file": path, "bins": 3}))
    table = result.table.assign(status=f"not corrected: No row of {path} fits. Its keys are ['SIM-777'].")
    content = saved(replace(result, raw=raw, table=table)).read_bytes()
    assert not re.search(b"secret|SIM-777", content)
    assert b"not corrected" in content
    assert b'{"file": "(a path)", "bins": 3}' in content


def test_predecessors_are_named_each_in_its_own_study(result):
    def named(**earlier):
        return [
            (study.StudyInstanceUID, series.SeriesInstanceUID, one.ReferencedSOPInstanceUID)
            for study in dcmread(saved(replace(result, uid="2.25.9", **earlier))).PredecessorDocumentsSequence
            for series in study.ReferencedSeriesSequence
            for one in series.ReferencedSOPSequence
        ]

    first = dcmread(saved(result))
    assert "PredecessorDocumentsSequence" not in first
    sent = (first.StudyInstanceUID, first.SeriesInstanceUID, first.SOPInstanceUID)
    assert named(predecessors=[Predecessor(result.uid, "")]) == [sent]
    both = named(predecessors=[Predecessor(result.uid, sent[0]), Predecessor("2.25.2", "2.25.3")])
    assert (both[0], both[1][::2]) == (sent, ("2.25.3", "2.25.2"))


def test_images_without_a_study_get_no_report(result):
    image = dcmread(result.files[0])
    image.StudyInstanceUID = ""
    image.save_as(result.files[0])
    with pytest.raises(CaseError, match="no StudyInstanceUID"):
        measurement_report(result)
