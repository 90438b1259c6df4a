"""The files beside a report, and what an audit leads with."""

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

import radharm
from radharm.report import wording
from radharm.report.folders import without_folders
from radharm.testing import example_dicom
from tests.evaluation.cohorts import simulate

COMBAT = {"correctors": [{"use": "combat", "batch": "acq_kernel"}]}


def test_the_per_feature_table_agrees_with_the_textbook_formulas(tmp_path):
    soft = simulate(30, 3, scanner=0).assign(acq_kernel="SOFT")
    features = list(soft.columns[5:])
    sharp = soft.assign(acq_kernel="SHARP")
    sharp[features] += 1 + np.random.default_rng(0).normal(0, 0.3, (30, 3))
    radharm.audit(pd.concat([soft, sharp], ignore_index=True), COMBAT, tmp_path)
    effects = pd.read_csv(tmp_path / "feature_effects.csv")
    assert list(effects["feature"]) == features
    a, b = soft[features].to_numpy(), sharp[features].to_numpy()
    paired = stats.ttest_rel(a, b)
    np.testing.assert_allclose(effects["q_before"], stats.false_discovery_control(paired.pvalue))
    np.testing.assert_allclose(effects["effect_r2_before"], paired.statistic**2 / (paired.statistic**2 + 29))
    covariance = ((a - a.mean(0)) * (b - b.mean(0))).mean(0)
    lin = 2 * covariance / (a.var(0) + b.var(0) + (a.mean(0) - b.mean(0)) ** 2)
    np.testing.assert_allclose(effects["ccc_before"], lin)
    np.testing.assert_allclose(effects["icc_before"], lin, atol=0.02)
    assert (effects[["icc_after", "ccc_after"]] > 0.9).all(axis=None)


def test_a_rerun_removes_its_stale_figures_and_keeps_the_users(tmp_path):
    radharm.audit(simulate(30, 3), {"evaluate": {"target": "grade"}}, tmp_path)
    (stale,) = tmp_path.glob("figures/*rows-by-outcome.svg")
    copy = stale.with_name("figure-2.svg")
    copy.write_bytes(stale.read_bytes())
    radharm.audit(simulate(30, 3), None, tmp_path)
    assert not stale.exists()
    assert copy.exists()


@pytest.mark.parametrize("command", [radharm.audit, radharm.compare])
def test_a_report_never_replaces_an_input(tmp_path, command):
    path = tmp_path / "feature_effects.csv"
    simulate(30, 3).to_csv(path, index=False)
    with pytest.raises(radharm.InputError, match="also an input"):
        command(path, None, tmp_path)
    with pytest.raises(radharm.InputError, match="also an input"):
        command(simulate(30, 3), {"join": {"table": path}}, tmp_path)
    assert len(pd.read_csv(path)) == 30


def test_an_audit_leads_with_a_joined_parameter_that_outweighs_the_batch(tmp_path):
    table = simulate(80, 6, scanner=0.2, biology=0)
    thickness = np.tile([1, 1, 5, 5], 20)
    table["original_glcm_F2"] += 2 * thickness
    table["original_glcm_F4"] += thickness
    scans = {
        "patient_id": table["patient_id"],
        "Slice Thickness (mm)": thickness,
        "tumor_thickness": thickness,
    }
    pd.DataFrame(scans).to_csv(tmp_path / "scans.csv", index=False)
    result = radharm.audit(table, {**COMBAT, "join": {"table": tmp_path / "scans.csv"}})
    headline, first_point = result.verdict.splitlines()[:2]
    assert headline.startswith("The features depend more on Slice Thickness (mm) than on acq_kernel, and")
    assert "original_glcm_F2, original_glcm_F4" in first_point
    assert result.summary["ranking"] == ["Slice Thickness (mm)", "acq_kernel"]
    found = result.summary["parameters"]["Slice Thickness (mm)"]
    assert found["affected_features"]["after"] == ["original_glcm_F2", "original_glcm_F4"]
    assert found["same_groups_as"] == []


def test_an_outcome_that_is_named_like_a_scan_parameter_is_not_one():
    table = simulate(40, 3).rename(columns={"grade": "exposure"})
    assert radharm.audit(table, {"evaluate": {"target": "exposure"}}).summary["ranking"] == ["acq_kernel"]


def test_a_report_names_a_joined_table_without_its_folder(tmp_path):
    table, clinical = simulate(30, 3), tmp_path / "private" / "clinical.csv"
    clinical.parent.mkdir()
    table[["patient_id"]].assign(stage=1).to_csv(clinical, index=False)
    radharm.audit(table, {"join": {"table": clinical}}, tmp_path / "audit")
    report = (tmp_path / "audit/report.html").read_text("utf-8")
    assert "table: clinical.csv" in report
    assert tmp_path.name not in report


def test_the_settings_name_every_kind_of_file_without_its_folder(tmp_path):
    def config(folder):
        return {
            "extractor": {"use": "native", "params": f"{folder}params.yaml"},
            "segmenters": [{"use": "command", "run": [f"{folder}segment.py", "{image}", "{mask}"]}],
            "augmenters": [{"use": "dafit", "side_study": [{"table": f"{folder}rescans.csv"}]}],
        }

    (tmp_path / "segment.py").touch()
    settings = wording.settings(radharm.load_config(config(f"{tmp_path}/")))
    assert yaml.safe_load(settings) == config("")


def test_a_run_that_extracts_nothing_says_why_without_naming_a_folder(tmp_path):
    scans, output = example_dicom(tmp_path / "Dr Who (private)" / "my scans", patients=1), tmp_path / "out"
    radharm.run(scans, output=output, jobs=1)
    earlier = (output / "features.csv").read_bytes()
    with pytest.raises(radharm.InputError, match="Nothing was extracted"):
        radharm.run(scans, output=output, rois="Liver", jobs=1, note=f"From {scans}.")
    assert (output / "features.csv.old").read_bytes() == earlier
    assert not (output / "features.csv").exists()
    (problem,) = pd.read_csv(output / "problems.csv").to_dict("records")
    assert problem["source"].startswith(str(scans))
    for name in ("report.html", "summary.json"):
        text = (output / name).read_text("utf-8")
        assert all(phrase in text for phrase in ("Nothing was extracted", "Liver", "SIM-001"))
        assert not any(folder in text for folder in (tmp_path.name, "private", "my scans"))


@pytest.mark.parametrize("command", [radharm.audit, radharm.compare])
def test_a_path_that_the_config_gives_as_text_loses_its_folder(tmp_path, command):
    config = {"exclude": f"{tmp_path}/list.txt", "evaluate": {"methods": "combat", "repeats": 2}}
    command(simulate(30, 3), config, tmp_path, **({"jobs": 1} if command is radharm.compare else {}))
    report = (tmp_path / "report.html").read_text("utf-8")
    assert "list.txt" in report
    assert tmp_path.name not in report + (tmp_path / "summary.json").read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("FOLDER (CT series 3): no mask", "… (CT series 3): no mask"),
        ("'FOLDER/a b.nii' and FOLDER/gone/c.nii differ by 2 mm/s", "'a b.nii' and c.nii differ by 2 mm/s"),
        ("/elsewhere/data/x.csv, ../up/y.csv or ~/me/z.csv", "x.csv, y.csv or z.csv"),
        (r"Q:\Old Data\P1\mask.nii: empty", "mask.nii: empty"),
        ("//pacs/P1/a.nii: empty", "a.nii: empty"),
        (r"\\pacs\P1\b.nii: empty", "b.nii: empty"),
        ("A / B, s/mm², 70/30, /2 and doi:10.1/x/y at https://example.org/a/b", None),
    ],
)
def test_folders_are_taken_out_of_a_text_and_nothing_else(tmp_path, text, expected):
    folder = tmp_path / "My data, 2024"
    folder.mkdir()
    assert without_folders(text.replace("FOLDER", str(folder))) == (expected or text)


def test_wide_rows_that_lack_a_modality_are_not_said_to_mix_modalities():
    table = simulate(30, 3).rename(columns=lambda name: name.replace("original_", "CT_original_"))
    assert "rows mix" not in radharm.audit(table.assign(modality=["CT", "CT+MR", "CT+MR"] * 10)).verdict
