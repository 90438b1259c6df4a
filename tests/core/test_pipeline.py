import logging
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import radharm
from radharm import read_table
from radharm.data.columns import IDENTITY, feature_columns
from radharm.errors import nearest
from radharm.simulation import Patient, write_study
from tests.support import assert_private, run_cli, run_cli_process


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_study(folder, patients=4)
    return folder


@pytest.fixture(scope="module")
def features(study):
    return radharm.extract(study, jobs=1)


def assert_same_rows(found, expected):
    names = feature_columns(expected.columns)
    assert found["series_uid"].tolist() == expected["series_uid"].tolist()
    np.testing.assert_array_equal(found[names], expected[names])


def test_the_command_line_and_the_api_agree(study, features, tmp_path):
    result = run_cli_process("extract", study, "-j", 2, "-o", tmp_path / "out.csv")
    assert result.returncode == 0, result.stderr
    table = read_table(tmp_path / "out.csv")
    assert list(table) == list(features)
    assert tuple(table)[: len(IDENTITY)] == IDENTITY
    assert len(feature_columns(table.columns)) == 107
    assert_same_rows(table, features)


def test_bad_cases_are_named_and_the_others_finish(study, features, tmp_path):
    copy = shutil.copytree(study, tmp_path / "study")
    (copy / "SIM-001/rtstruct.dcm").unlink()
    damaged = copy / "SIM-002/ct-006.dcm"
    damaged.write_bytes(damaged.read_bytes()[:-100])
    result = run_cli("extract", copy, "-o", tmp_path / "out.csv")
    assert result.returncode == 1
    assert "SIM-001" in result.stderr
    assert "ct-006.dcm" in result.stderr
    assert "Traceback" not in result.stderr
    assert_same_rows(read_table(tmp_path / "out.csv"), features[2:])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent", "-o", "out.csv"], "absent"),
        (["STUDY", "--roi", "liver", "-o", "out.csv"], "GTV"),
        (["STUDY", "-o", "out.json"], ".parquet"),
        (["STUDY", "-c", "absent.yaml", "-o", "out.csv"], "absent.yaml"),
        (["STUDY", "--params", "absent.yaml", "-o", "out.csv"], "absent.yaml"),
    ],
)
def test_unusable_input_exits_with_2_and_writes_nothing(study, tmp_path, arguments, cause):
    result = run_cli("extract", *(study if word == "STUDY" else word for word in arguments), cwd=tmp_path)
    assert result.returncode == 2
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.glob("out.*"))


def test_a_rerun_extracts_only_what_changed(study, features, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    copy, params = shutil.copytree(study, tmp_path / "study"), tmp_path / "params.yaml"
    params.write_text("setting: {binWidth: 25}")
    options = {"cache": tmp_path / "cache", "jobs": 1, "params": params}
    first = radharm.extract(copy, **options)
    pd.testing.assert_frame_equal(radharm.extract(copy, **options), first, check_exact=True)
    assert "4 of 4 cases are unchanged" in caplog.text

    Patient(number=0, repeat=1).write(copy / "SIM-001")
    assert_same_rows(radharm.extract(copy, **options), radharm.extract(copy, jobs=1))
    assert "3 of 4 cases are unchanged" in caplog.text

    params.write_text("setting: {binWidth: 10}")
    assert_same_rows(radharm.extract(copy, **options), radharm.extract(copy, jobs=1, params=params))
    assert len(list((tmp_path / "cache").iterdir())) == 4


def test_a_killed_run_resumes(tmp_path):
    write_study(tmp_path / "study", patients=40)
    arguments = ["extract", "study", "-j", "1", "-o", "out.csv"]
    with subprocess.Popen([sys.executable, "-m", "radharm", *arguments], cwd=tmp_path) as process:
        while len(list(tmp_path.glob(".out.csv.cache/*"))) < 2 and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    resumed = run_cli(*arguments, cwd=tmp_path)
    assert "of 40 cases are unchanged" in resumed.stderr
    assert_same_rows(read_table(tmp_path / "out.csv"), radharm.extract(tmp_path / "study", jobs=1))


def test_inspect_lists_protocols(study, tmp_path):
    result = run_cli("inspect", study, "-o", tmp_path / "series.xlsx")
    assert result.returncode == 0, result.stderr
    assert "SHARP" in result.stdout
    assert read_table(tmp_path / "series.xlsx")["acq_kernel"].tolist() == ["SOFT", "SHARP"] * 2


def test_inspect_does_not_count_a_lone_mask_as_a_series(study):
    result = run_cli("inspect", study / "SIM-001", study / "SIM-002/rtstruct.dcm")
    series, problems = result.stdout.split("Problems:")
    assert "SIM-001" in series
    assert "SIM-002" not in series
    assert "SIM-002" in problems


def test_an_input_is_never_overwritten(features, tmp_path):
    radharm.write_table(features, tmp_path / "table.csv")
    result = run_cli("apply", "model.rhm", "table.csv", "-o", "./table.csv", cwd=tmp_path)
    assert result.returncode == 2
    assert "also an input" in result.stderr


@pytest.mark.parametrize("name", ["features.csv", "augmented.csv"])
def test_run_spares_the_tables_that_it_reads(study, tmp_path, name):
    (table := tmp_path / name).write_text("mine")
    side_study = {"augmenters": {"use": "dafit", "side_study": table}}
    for inputs, config in ((table, None), (study, {"join": {"table": table}}), (study, side_study)):
        with pytest.raises(radharm.InputError, match="also an input"):
            radharm.run(inputs, config, output=tmp_path)
    assert table.read_text() == "mine"


def test_writing_keeps_a_file_private_and_replaces_nothing_else(features, tmp_path):
    (private := tmp_path / "private.csv").touch(mode=0o600)
    radharm.write_table(features, private)
    assert_private(private)
    (folder := tmp_path / "folder.csv").mkdir()
    with pytest.raises(radharm.InputError, match=r"folder\.csv"):
        radharm.write_table(features, folder)


def test_a_star_takes_no_labels_for_features():
    names = ["column_1", "PatientID", "diagnostics_Image-original_Mean", "Mean", "Case"]
    assert feature_columns(names, ["*"]) == feature_columns(names, ["*mean"]) == ["Mean"]
    assert feature_columns(names, ["*", "case", "column_*"]) == ["column_1", "Mean", "Case"]


def test_only_a_close_name_is_suggested():
    assert nearest("kernal", ["kernel", "age"]) == "The nearest is 'kernel'."
    assert nearest("site", ["kernel", "age"]) == "Choose from 'kernel', 'age'."


@pytest.mark.parametrize("command", [["extract", "STUDY"], ["inspect", "STUDY"], ["augment", "table.csv"]])
def test_a_table_that_the_config_names_is_never_overwritten(study, tmp_path, command):
    (tmp_path / "clinical.csv").write_text("patient_id,age\nSIM-001,60\n")
    (tmp_path / "config.yaml").write_text("join: {table: clinical.csv}")
    words = [study if word == "STUDY" else word for word in command]
    result = run_cli(*words, "-c", "config.yaml", "-o", "clinical.csv", cwd=tmp_path)
    assert result.returncode == 2
    assert "also an input" in result.stderr


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "radharm", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pydantic", "pydicom", "numba", "sklearn"}
    for name in ["demo", "run", "extract", "inspect", "fit", "apply", "serve", "status", "export", "retry"]:
        assert f"\n  {name} " in result.stdout


@pytest.mark.parametrize("name", dir(radharm))
def test_public_names_are_documented(name):
    assert getattr(radharm, name).__doc__


def test_sarcoma_cohort_then_one_patient_with_the_frozen_model(data, tmp_path):
    (tmp_path / "combat.yaml").write_text("correctors: [{use: combat, batch: [acq_kernel]}]")
    cohort = run_cli("run", data / "sarcoma/ct", "-c", "combat.yaml", "-o", "cohort", cwd=tmp_path)
    assert cohort.returncode == 0, cohort.stderr
    raw, harmonized = (read_table(tmp_path / "cohort" / name) for name in ("features.csv", "harmonized.csv"))
    assert raw["patient_id"].nunique() == 12
    assert (harmonized["status"] == "ok").all()
    assert (harmonized["original_glcm_Contrast"] != raw["original_glcm_Contrast"]).all()

    one = run_cli(
        "run", data / "sarcoma/ct/STS_005", "--model", "cohort/model.rhm", "-o", "one", cwd=tmp_path
    )
    assert one.returncode == 0, one.stderr
    alone = read_table(tmp_path / "one/harmonized.csv")
    assert_same_rows(alone, harmonized[harmonized["series_uid"].isin(alone["series_uid"])])
    assert (tmp_path / "one/report.html").exists()
