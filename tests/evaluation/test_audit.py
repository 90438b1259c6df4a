import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import radharm
from radharm.errors import InputError
from radharm.evidence.cohort.outcome import auc
from radharm.evidence.cohort.preparation import prepare_cohort
from radharm.evidence.statistics.association import associate
from tests.evaluation.cohorts import lung, simulate
from tests.support import need_module, run_cli

COMBAT = {"correctors": [{"use": "combat", "batch": "acq_kernel"}]}


def test_regression_equals_statsmodels():
    api, multitest = need_module("statsmodels.api"), need_module("statsmodels.stats.multitest")
    rng = np.random.default_rng(0)
    design = rng.normal(size=(50, 2))
    values = rng.normal(size=(50, 6)) + np.outer(design[:, 0], np.arange(6) / 8)
    values[3, 2] = np.nan
    fits = [api.OLS(column, api.add_constant(design), missing="drop").fit() for column in values.T]
    found = associate(values, design, np.arange(50))
    np.testing.assert_allclose(found.r2, [fit.rsquared for fit in fits])
    np.testing.assert_allclose(found.q, multitest.fdrcorrection([fit.f_pvalue for fit in fits])[1])


def test_regression_of_rescans_is_the_paired_t_test_and_ignores_repeats():
    rng = np.random.default_rng(0)
    first = rng.normal(scale=10, size=12)
    second = first + rng.normal(0.5, size=12)
    rescans = (np.r_[first, second][:, None], np.repeat([0.0, 1.0], 12)[:, None], np.tile(np.arange(12), 2))
    found = associate(*(np.repeat(part, 3, axis=0) for part in rescans))
    assert found.q[0] == pytest.approx(stats.ttest_rel(first, second).pvalue)


@pytest.mark.parametrize("scanner", [0, 2, -3])
def test_a_kept_covariate_in_which_the_sites_differ_does_not_count_as_the_scanner(tmp_path, scanner):
    rng = np.random.default_rng(0)
    # The sites' ages lie 2.5 SD apart, so only about a third of the rows are alike enough to compare.
    site = np.arange(320) % 2
    age = rng.normal(50 + 20 * site, 8)
    values = rng.normal(size=(320, 8)) + (0.15 * age + scanner * site)[:, None]
    table = pd.DataFrame(values).add_prefix("original_glcm_F").assign(site=site, age=age)
    result = radharm.audit(
        table, {"correctors": {"use": "combat", "batch": "site", "covariates": "age"}}, tmp_path
    )
    assert "effect of age was estimated within batches" in (tmp_path / "report.html").read_text("utf-8")
    effect = result.summary["scanner_effect"]
    assert effect["adjusted_for"] == ["age"]
    assert effect["after"]["auc"]["low"] < 0.5
    assert effect["change"] == ("removed" if scanner else "unchanged")
    assert effect["before"]["features_affected"] == (8 if scanner else 0)
    assert effect["after"]["features_affected"] == 0
    assert "patients differ in age" in result.verdict


def test_auc_equals_scikit_learn():
    rng = np.random.default_rng(0)
    labels, score, weights = rng.integers(2, size=80), rng.normal(size=80).round(1), rng.random(80)
    expected = need_module("sklearn.metrics").roc_auc_score(labels, score, sample_weight=weights)
    assert auc(labels, np.outer(score, [-1, 1]), weights) == pytest.approx(expected)


def test_the_command_shows_a_planted_effect_and_its_removal(tmp_path):
    simulate().drop(columns=["days", "event"]).to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "config.yaml").write_text(json.dumps({**COMBAT, "evaluate": {"target": "grade"}}))
    done = run_cli("audit", "table.csv", "-c", "config.yaml", "-o", "out", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("After correction by combat, ")
    assert "can no longer be detected" in done.stdout
    summary = json.loads((tmp_path / "out/summary.json").read_text(), parse_constant=pytest.fail)
    effect, clusters = summary["scanner_effect"], summary["clusters"]
    assert effect["before"]["auc"]["low"] > 0.9 > 0.5 > effect["after"]["auc"]["low"]
    assert effect["before"]["features_affected"] > 15 > 0 == effect["after"]["features_affected"]
    assert clusters["before"]["purity"]["batch"] > 0.9 > 0.65 > clusters["after"]["purity"]["batch"]
    assert clusters["before"]["parameter_q"]["acq_kernel"] < 0.001
    assert clusters["share_changed"] > 0.2
    assert not summary["confounding"]["confounded"]


def test_equal_means_alone_are_not_called_a_reduction():
    table = simulate(scanner=0)
    table.loc[table.acq_kernel == "SOFT", table.columns[5:]] *= 3
    chain = [{"use": "combat", "batch": "acq_kernel", "mean_only": True}]
    result = radharm.audit(table, {"correctors": chain})
    assert result.summary["scanner_effect"]["change"] == "means_only"
    assert "no harder to detect" in result.verdict


@pytest.mark.parametrize("name", ["patient_id", "PatientID", "Subject", "Case No.", "Image"])
def test_rois_of_one_patient_are_not_mistaken_for_a_scanner_effect(name):
    table = simulate(rows=40, scanner=0).iloc[np.repeat(np.arange(40), 6)]
    table = table.rename(columns={"patient_id": name}).assign(roi_name=list("abcdef") * 40)
    if name == "Subject":
        table = table.assign(ID=range(240)).set_index(name)
    result = radharm.audit(table)
    assert (result.summary["subject"], result.summary["subjects"]) == (name, 40)
    effect = result.summary["scanner_effect"]["before"]
    assert effect["auc"]["low"] < 0.5
    assert effect["features_affected"] == 0
    assert result.verdict.startswith("No effect")


def test_finds_the_parameter_that_matters_and_says_to_resample():
    table = simulate()
    rng = np.random.default_rng(0)
    table = table.assign(
        acq_slice_thickness_mm=np.where(table.pop("acq_kernel") == "SOFT", 1.25, 5),
        acq_exposure_mas=rng.uniform(50, 300, len(table)),
        acq_kvp=120,
    )
    result = radharm.audit(table)
    assert result.summary["batch"] == result.summary["resample_first"] == ["acq_slice_thickness_mm"]
    assert list(result.summary["parameters"]) == ["acq_slice_thickness_mm", "acq_exposure_mas"]
    assert "Resample first" in result.verdict


def test_a_correctors_defaults_name_the_batch_and_a_patients_series_stay_together():
    scans = simulate(20, scanner=0).assign(
        series_uid=range(20), roi_name="GTV", acq_kernel="SOFT", acq_rows=[64, 80] * 10
    )
    scans["patient_id"] = np.arange(20) // 2
    table = pd.concat([scans.assign(acq_exposure_mas=exposure) for exposure in (50, 100, 200, 400)])
    summary = radharm.audit(
        table, {"correctors": [{"use": "exposure", "subject": ["series_uid", "roi_name"]}]}
    ).summary
    assert summary["batch"] == list(summary["parameters"]) == ["acq_exposure_mas"]
    assert summary["subjects"] == 10


def test_the_verdict_says_what_was_assumed_about_the_rows():
    table = simulate(60).drop(columns="patient_id").astype({"grade": object}).assign(dose=range(60))
    table.loc[:2, "grade"] = ["unknown", None, None]
    verdict = radharm.audit(table, {"evaluate": {"batch": "dose", "target": "grade"}}).verdict
    for words in ("each row counts as a subject", "unknown (1)", "2 rows without grade", "as a quantity"):
        assert words in verdict


@pytest.mark.parametrize(
    ("name", "config"),
    [("Centre", {"evaluate": {"batch": "Centre"}}), ("x", {"correctors": [{"use": "combat", "batch": "x"}]})],
)
def test_numbered_sites_are_labels_though_many_are_small(name, config):
    table = simulate(60).assign(**{name: [1, 30] * 20 + list(range(2, 22))})
    assert prepare_cohort(table, radharm.load_config(config)).batch.levels == ["1", "30"]


def test_a_word_among_a_parameters_numbers_is_missing(caplog):
    table = simulate(60).assign(acq_exposure_mas=["auto", *range(59)])
    cohort = prepare_cohort(table, radharm.load_config(COMBAT))
    assert cohort.parameters[1].sizes.tolist() == [20, 19, 20]
    assert "also auto" in caplog.text


def test_the_verdict_says_when_a_batch_is_simulated():
    table = simulate(20).assign(acq_kernel="SOFT")
    table = pd.concat([table, table.assign(acq_kernel="SHARP", augmentation="sharpened")])
    assert "20 simulated rows" in radharm.audit(table).verdict


def test_blank_patient_ids_group_by_study_and_mixed_modalities_are_named():
    table = simulate(40).assign(patient_id=None, study_uid=np.arange(40) // 4, modality=["CT", "MR"] * 20)
    with pytest.raises(InputError, match="MR: Not audited"):
        radharm.audit(table)  # Each modality has one kernel.
    result = radharm.audit(table, {"evaluate": {"batch": "modality"}})
    assert result.summary["subjects"] == 10
    assert "mix CT, MR" in result.verdict


def test_confounding_with_survival_is_found():
    table = simulate(agreement=1)
    result = radharm.audit(table, {"evaluate": {"survival": {"time": "days", "event": "event"}}})
    assert result.summary["confounding"]["confounded"]
    assert "confounded" in result.verdict.splitlines()[0]


def test_rows_that_are_left_out_or_refused_are_counted():
    table = simulate().assign(age=[np.nan] * 6 + list(range(154)))
    table.loc[[10, 11, 12], "acq_kernel"] = [None, "BONE", " soft"]
    chain = [{"use": "combat", "batch": "acq_kernel", "covariates": "age"}]
    summary = radharm.audit(table, {"correctors": chain}).summary
    assert summary["rows_without_batch"] == 2
    assert summary["held_out_not_corrected"]["age is missing"] == 6
    assert summary["scanner_effect"]["rows"] == 152


@pytest.mark.parametrize(
    ("change", "evaluate", "message"),
    [
        ({"acq_kernel": "SOFT"}, {}, "evaluate.batch"),
        ({}, {"batch": "acq_kernal"}, "nearest is 'acq_kernel'"),
        ({"patient_id": "phantom"}, {}, "evaluate.subject"),
        ({"original_glcm_F1": 1.79769e308}, {}, "F1' holds 1.79769e"),
        ({}, {"target": "patient_id"}, "2 to 20 classes"),
        ({}, {"batch": "grade", "target": "grade"}, "both the batch and the outcome"),
        ({"event": 2}, {"survival": {"time": "days", "event": "event"}}, "Write 1 where"),
        ({"days": "soon"}, {"survival": {"time": "days", "event": "event"}}, "soon"),
    ],
)
def test_unusable_input_names_its_cause(change, evaluate, message):
    with pytest.raises(InputError, match=message):
        radharm.audit(simulate().assign(**change), {"evaluate": evaluate})


def test_combat_makes_the_lung_cohorts_kernel_easier_to_detect(data):
    table, config = lung(data)
    result = radharm.audit(table, {**config, "correctors": [{"use": "combat", "batch": "KernelResolution"}]})
    effect = result.summary["scanner_effect"]
    assert 0.85 < effect["before"]["auc"]["mean"] < 0.95 < effect["after"]["auc"]["mean"]
    assert effect["change"] == "raised"


def test_the_exposure_phantom_gives_the_papers_correctable_features(data):
    step = {"use": "exposure", "exposure": "Exposure", "subject": "ROI_name", "reference": 200}
    table = pd.read_csv(data / "tables/ct_exposure_phantom/features.csv")
    summary = radharm.audit(table, {"exclude": "*_shape_*", "correctors": [step]}).summary
    repeats = summary["parameters"]["Exposure"]["repeats"]
    assert (repeats["subjects"], repeats["reference"], repeats["before"]["correctable"]) == (17, "200", 62)
    assert repeats["after"]["robust"] > repeats["before"]["robust"]
    assert repeats["robust_p"] < 0.001
    assert repeats["median_es"] > 2


def test_a_script_without_a_main_guard_gets_the_same_audit_from_two_processes(tmp_path):
    table = simulate(400, 250)
    table.to_parquet(tmp_path / "table.parquet")
    (tmp_path / "script.py").write_text(
        f"import radharm\nprint('started')\nradharm.audit('table.parquet', {COMBAT}, 'two', jobs=2)"
    )
    script = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, check=True)
    assert script.stdout.split() == [b"started"]
    radharm.audit(tmp_path / "table.parquet", COMBAT, tmp_path / "one", jobs=1)
    one, two = (json.loads((tmp_path / name / "summary.json").read_text()) for name in ("one", "two"))
    assert one == two
    assert two["scanner_effect"]["after"]["features_affected"] == 0
