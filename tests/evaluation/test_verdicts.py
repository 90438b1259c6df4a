"""A verdict claims only what its data could refute, and no advice moves the healthy towards the sick."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import radharm
from benchmarks.verdicts import advise
from radharm.errors import InputError, Problem
from radharm.evidence.scanner.effect import Effect, Measurement
from radharm.evidence.statistics.association import associate
from radharm.recipe.case import CaseResult
from radharm.recipe.recipe import Recipe
from radharm.workflows.run import RunJob
from tests.evaluation.cohorts import healthy_levels, simulate, sites

BY_SITE = {"batch": "site", "target": "diagnosis"}
QUICK = {**BY_SITE, "methods": ["adaptive", "combat"], "models": ["lasso"], "repeats": 4}
COMBAT = {"correctors": [{"use": "combat", "batch": "acq_kernel"}]}


def one_sided(**design):
    return sites([30, 0], [50, 80], biology=2, **design)


def run(folder, table, config, model=None, problems=()):
    cohort = CaseResult(problems=list(problems))
    return (
        RunJob(Recipe.from_config(radharm.load_config(config), model), folder).finish(table, cohort).summary
    )


def is_green(folder):
    return "--tone: var(--good)" in (folder / "report.html").read_text("utf-8")


def phantom(repeats, seed=0):
    """Six materials, each of which a protocol changes in a way of its own."""
    rng = np.random.default_rng(seed)
    material, protocol, repeat = (axis.ravel() for axis in np.mgrid[:6, :2, :repeats])
    changes = rng.normal(size=(6, 20)) + 1.5
    values = 4 * rng.normal(size=(6, 20))[material] + protocol[:, None] * changes[material]
    table = pd.DataFrame(values + 0.3 * rng.normal(size=values.shape)).add_prefix("original_glcm_F")
    return table.assign(material=material, acq_kernel=protocol, series_uid=protocol * repeats + repeat)


def test_a_site_without_sick_patients_gets_a_chain_that_protects_the_outcome(tmp_path):
    table = one_sided()
    summary = radharm.compare(table, {"evaluate": QUICK}, tmp_path, jobs=1).summary
    assert summary["recommended_method"] == "adaptive (protecting diagnosis)"
    assert summary["outcome_by_batch"] == {"A": {"healthy": 50, "sick": 30}, "B": {"healthy": 80, "sick": 0}}
    blind = summary["methods"]["combat"]
    assert blind["objections"][0] == "shifts_outcome"
    assert (blind["outcome_shift"]["batch"], blind["outcome_shift"]["towards"]) == ("B", "diagnosis = sick")
    assert blind["outcome_shift"]["size"] == pytest.approx(2 * 30 / 80, abs=0.15)

    model = radharm.fit(table, tmp_path / "recommended.yaml")
    harmonized = model.apply(table.drop(columns="diagnosis")).assign(diagnosis=table["diagnosis"])
    assert np.ptp(healthy_levels(harmonized)) < 0.2
    html = (tmp_path / "report.html").read_text("utf-8")
    for words in ("Change in outcome AUC", "Change in batch-neutral AUC", "30 (38%)"):
        assert words in html
    plain_change = blind["outcome"]["mean"] - summary["methods"]["none"]["outcome"]["mean"]
    assert f"{plain_change:+z.3f} (" in html


@pytest.mark.parametrize("design", [{"scanner": 0}, {"scanner": 1}])
def test_nothing_is_recommended_where_no_chain_protects_the_outcome(design):
    config = {"evaluate": {**QUICK, "methods": ["combat", "lrm"]}}
    result = radharm.compare(one_sided(**design), config, jobs=1)
    assert result.summary["recommended"] == "none"
    assert result.verdict.startswith("Do not harmonize")


@pytest.mark.parametrize("seed", range(4))
def test_simulated_cohorts_get_safe_advice(seed):
    found = advise(seed)
    assert found["shift"] < 0.25
    if found["design"] == "balanced, with site effect":
        assert found["method"] != "none"


def test_a_method_that_loses_is_told_why():
    config = {"evaluate": {**QUICK, "repeats": 10, "methods": ["combat", "covbat", "lrm"]}}
    summary = radharm.compare(sites([30, 30], [40, 40]), config, jobs=1).summary
    best = summary["recommended_method"]
    losers = [each for label, each in summary["methods"].items() if label not in ("none", best)]
    assert [each["objections"] for each in losers] == [[], []]
    assert all(" than " in each["lost_because"] for each in losers)


@pytest.mark.parametrize(
    ("sick", "step", "harm"),
    [
        ([30, 0], {"use": "adaptive"}, "shifts_outcome"),
        ([30, 0], {"use": "adaptive", "covariates": "diagnosis"}, None),
        ([30, 30], {"use": "combat"}, None),
        ([30, 30], {"use": "combat", "covariates": "diagnosis"}, "reads_outcome"),
        ([75, 5], {"use": "combat"}, "confounded"),
    ],
)
def test_audit_and_run_say_when_the_table_should_not_be_used(tmp_path, sick, step, harm):
    table = sites(sick, 80 - np.array(sick), biology=2)
    config = {"correctors": [{**step, "batch": "site"}], "evaluate": BY_SITE}
    summaries = [radharm.audit(table, config).summary]
    if harm == "shifts_outcome":
        summaries.append(run(tmp_path, table, config))
    for summary in summaries:
        assert summary["do_not_use"] == harm
        assert summary["verdict"].startswith("Do not use") == bool(harm)


def test_a_shift_towards_shorter_survival_is_found():
    table = sites([40, 0], [40, 80], biology=2.5)
    days = np.random.default_rng(0).exponential(np.where(table["diagnosis"] == "sick", 100, 600))
    table = table.assign(days=days, dead=1)
    config = {
        "correctors": [{"use": "combat", "batch": "site"}],
        "evaluate": {"survival": {"time": "days", "event": "dead"}},
    }
    summary = radharm.audit(table, config).summary
    assert (summary["do_not_use"], summary["outcome_shift"]["batch"]) == ("shifts_outcome", "B")


def test_a_model_is_tested_only_on_rows_that_it_has_not_seen(tmp_path):
    table = simulate(120, 10)
    table[:60].to_csv(tmp_path / "training.csv", index=False, float_format="%.15g")
    radharm.fit(tmp_path / "training.csv", COMBAT).save(tmp_path / "earlier.rhm")
    model = radharm.load_model(tmp_path / "earlier.rhm")

    own = run(tmp_path, table[:60].iloc[::-1], {}, model)
    assert own["scanner_effect"]["after"] is None
    assert "fitted on these very rows" in own["verdict"]
    assert not is_green(tmp_path)

    mixed = run(tmp_path, table, {}, model)
    assert mixed["held_out_not_corrected"] == {"the model was fitted on it": 60}
    assert mixed["scanner_effect"]["rows"] == 60

    unknown = run(tmp_path, table, {}, replace(model, training_tables=None))
    assert unknown["scanner_effect"]["after"] is None


@pytest.mark.parametrize("scan_is_named", [True, False])
def test_a_protocol_that_stays_within_each_material_is_not_called_removed(scan_is_named):
    table = phantom(repeats=8).drop(columns=[] if scan_is_named else "series_uid")
    result = radharm.audit(table, {**COMBAT, "evaluate": {"subject": "material"}})
    after = result.summary["scanner_effect"]["after"]
    assert after["auc"]["low"] < 0.5 < 0.8 < after["auc_within_subjects"]["low"]
    assert result.summary["scanner_effect"]["change"] != "removed"
    assert "no longer" not in result.verdict


def test_rescans_without_an_effect_show_none_within_subjects():
    table = simulate(40, scanner=0).iloc[np.repeat(np.arange(40), 4)].reset_index(drop=True)
    table[table.columns[5:]] += np.random.default_rng(0).normal(scale=0.3, size=(160, 30))
    result = radharm.audit(table.assign(acq_kernel=["SOFT", "SOFT", "SHARP", "SHARP"] * 40))
    assert result.summary["scanner_effect"]["before"]["auc_within_subjects"]["low"] < 0.5
    assert result.verdict.startswith("No effect")


@pytest.mark.parametrize(
    ("auc", "change"),
    [
        ((0.5, 0.4, 0.6), "removed"),
        ((0.64, 0.48, 0.81), "inconclusive"),
        ((0.04, 0, 0.09), "inconclusive"),
        ((0.5, 0.2, 0.8), "inconclusive"),
    ],
)
def test_removal_needs_an_auc_at_chance_with_a_narrow_interval(auc, change):
    nothing = associate(np.array([[0.0], [1], [0], [1]]), np.array([[0.0], [0], [1], [1]]), np.arange(4))
    before = Effect(nothing, {"mean": 0.95, "low": 0.9, "high": 1})
    after = Effect(nothing, dict(zip(("mean", "low", "high"), auc, strict=True)))
    measurement = Measurement({}, {"site": {"before": before, "after": after}}, 5, {}, False, adjustment=None)
    assert measurement.change("site") == change


def test_a_chosen_batch_is_given_with_its_share_of_the_variance():
    result = radharm.audit(simulate(80, scanner=0.4))
    share = result.summary["scanner_effect"]["before"]["variance_share"]
    assert share < 0.09
    assert f"explains {share:.1%} of the features' variance" in result.verdict


def test_a_patient_whose_only_roi_is_empty_is_named_in_a_warning(tmp_path):
    problems = [
        Problem("rs.dcm", "the ROI is empty", patient, roi_name="GTV", failed=False)
        for patient in ("P1", "X9")
    ]
    summary = run(tmp_path, simulate(60, 10), COMBAT, problems=problems)
    assert summary["patients_without_rows"] == ["X9"]
    assert summary["verdict"].splitlines()[0].endswith("1 patient gave no row.")
    assert not is_green(tmp_path)


def test_a_failed_fit_leaves_a_report_and_no_earlier_model(tmp_path):
    (tmp_path / "model.rhm").write_text("an earlier model")
    config = {"correctors": [{"use": "combat", "batch": "acq_kernel", "covariates": "aeg"}]}
    with pytest.raises(InputError, match="aeg"):
        run(tmp_path, simulate(40, 5), config)
    assert {path.name for path in tmp_path.iterdir()} == {
        ".report-files",
        "feature_effects.csv",
        "figures",
        "features.csv",
        "report.html",
        "summary.json",
        "model.rhm.old",
    }
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["verdict"].startswith("Harmonization failed")
    assert "aeg" in summary["failure"]


@pytest.mark.parametrize("digits", [4, 6, 9])
def test_training_rows_are_recognised_from_a_file_with_fewer_digits(tmp_path, digits):
    table = simulate(60, 10).assign(original_glcm_F0=0.0)
    table["original_glcm_F1"] *= -1e-7
    table[:30].to_csv(tmp_path / "training.csv", index=False, float_format=f"%.{digits}g")
    summary = run(tmp_path, table, {}, radharm.fit(tmp_path / "training.csv", COMBAT))
    assert summary["held_out_not_corrected"] == {"the model was fitted on it": 30}


def test_a_table_that_was_harmonized_on_its_own_rows_is_not_called_clean():
    table = simulate(120, 30, scanner=2)
    harmonized = radharm.fit(table, COMBAT).apply(table)[table.columns]
    result = radharm.audit(harmonized)
    assert result.summary["scanner_effect"]["before"]["auc"]["high"] < 0.5
    assert result.verdict.startswith("These rows cannot show")
    assert "where a correction has seen the rows" in result.verdict


def test_advice_on_uneven_outcomes_names_the_variant_and_the_batch_to_avoid():
    settings = {**BY_SITE, "repeats": 4, "models": ["lasso"]}
    table = sites([40, 12], [40, 68], biology=2)
    verdict = radharm.compare(table, {"evaluate": {**settings, "methods": ["adaptive"]}}, jobs=1).verdict
    assert verdict.startswith("Use adaptive (protecting diagnosis)")
    assert "Avoid plain adaptive" in verdict

    table = sites([35, 35, 8], [35, 35, 0], biology=2)
    verdict = radharm.compare(table, {"evaluate": {**settings, "methods": ["combat"]}}, jobs=1).verdict
    assert verdict.startswith("Do not harmonize")
    assert "All patients of C have the same outcome" in verdict
