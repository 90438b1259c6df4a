import json
import sys
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

import radharm
from radharm.errors import InputError
from radharm.model.model import TrialModel
from radharm.plugin import registry
from tests.evaluation.cohorts import lung, simulate
from tests.support import need_module, run_cli

SURVIVAL = {"time": "days", "event": "event"}


def compare(table, correctors=(), augmenters=(), **evaluate):
    quick = {"methods": ["combat"], "repeats": 6, "models": ["lasso"], **evaluate}
    config = {"correctors": list(correctors), "augmenters": list(augmenters), "evaluate": quick}
    return radharm.compare(table, config, jobs=1)


@pytest.fixture
def install(monkeypatch):
    """Offer corrector classes as a third party's package would."""
    offers = registry.offers("corrector")

    def add(*plugins):
        for plugin in plugins:
            monkeypatch.setitem(offers.items, plugin.name, plugin)
            monkeypatch.setitem(offers.packages, plugin.name, registry.Package("third-party", "1.2"))
        return [plugin.name for plugin in plugins]

    yield add
    registry.lookup.cache_clear()


class Centre(radharm.BatchCorrector):
    name = "centre"

    def learn(self, values, rows):
        self.means_ = np.array(
            [values[rows.batch == code].mean(axis=0) for code in range(len(self.batches_))]
        )

    def correct(self, values, rows):
        return values - self.means_[rows.batch]


class Flatten(Centre):
    name = "flatten"

    def correct(self, values, rows):
        return np.zeros_like(values)


class Crash(Centre):
    name = "crash"

    def learn(self, values, rows):
        raise ZeroDivisionError("a fault of its own")


class Picky(Centre):
    name = "picky"

    def check_rows(self, rows):
        super().check_rows(rows)
        rows.refuse(np.char.endswith(rows.labels("patient_id").astype(str), "00"), "a round number")


class Spy(Centre):
    name = "spy"
    fitted_on: ClassVar[list] = []

    def fit(self, X, y=None):
        self.fitted_on.append(X)
        return super().fit(X)


def test_a_balanced_design_gets_a_corrector_and_a_config_that_fits(tmp_path):
    simulate().drop(columns=["days", "event"]).to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "config.yaml").write_text("evaluate: {target: grade, repeats: 4}")
    done = run_cli("compare", "table.csv", "-c", "config.yaml", "-o", "out", "-j", 1, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    summary = json.loads((tmp_path / "out/summary.json").read_text(), parse_constant=pytest.fail)
    assert set(summary["methods"]) >= {"none", "adaptive", "combat", "covbat", "lrm", "svd"}
    assert "zscore" in summary["not_tried"].keys() - summary["methods"].keys()
    assert summary["recommended"] != "none"
    chosen = summary["methods"][summary["recommended"]]
    assert chosen["scanner_auc"]["mean"] < 0.7 < chosen["outcome"]["mean"]
    assert list(chosen["outcome_by_model"]) == ["lasso", "forest", "boosting"]
    model = radharm.fit(tmp_path / "table.csv", tmp_path / "out/recommended.yaml")
    assert [step.name for step in model.steps] == [summary["recommended"]]


@pytest.mark.parametrize("outcome", [{"target": "grade"}, {"survival": SURVIVAL, "models": ["cox"]}])
def test_none_is_recommended_when_site_and_diagnosis_nearly_coincide(outcome):
    summary = compare(simulate(agreement=0.95), **outcome).summary
    assert (summary["recommended"], summary["reason"]) == ("none", "confounded")


def test_none_is_recommended_without_a_scanner_effect():
    assert compare(simulate(scanner=0), target="grade").summary["reason"] == "no_scanner_effect"


def test_a_mistake_in_the_configs_chain_is_an_error_and_no_advice():
    with pytest.raises(InputError, match="no column 'aeg'"):
        compare(simulate(), [{"use": "combat", "batch": "acq_kernel", "covariates": "aeg"}])


def test_batches_too_small_to_split_get_no_advice():
    result = compare(simulate(12, scanner=5), methods=["combat", "zscore"], repeats=3)
    assert (result.summary["recommended"], result.summary["reason"]) == ("none", "not_compared")
    assert "at least 5" in result.verdict
    assert "only 3 splits" in result.verdict


def test_losing_the_scanners_shortcut_is_not_a_loss_of_signal():
    summary = compare(simulate(rows=300, agreement=0.7, biology=0), target="grade").summary
    raw = summary["methods"]["none"]
    assert raw["outcome"]["mean"] > 0.6 > raw["outcome_neutral"]["mean"]
    assert f"recognising the batch, is {raw['outcome']['mean']:.2f}" in summary["verdict"]
    assert summary["recommended"] == "combat"


@pytest.mark.parametrize(("outcome", "objection"), [({"target": "grade"}, "costs_signal"), ({}, "scrambles")])
def test_removing_everything_is_not_recommended(install, outcome, objection):
    result = compare(simulate(), methods=install(Flatten), **outcome)
    assert result.summary["methods"]["flatten"]["objections"] == [objection]
    assert result.summary["recommended"] == "none"
    assert ("Not checked" in result.verdict) == (not outcome)


def test_a_third_partys_correctors_are_tried_and_their_faults_contained(install):
    result = compare(simulate(), methods=install(Centre, Crash, Picky), target="grade", repeats=10)
    summary = result.summary
    assert summary["recommended"] == "centre"
    assert summary["versions"]["third-party"] == "1.2"
    assert "ZeroDivisionError: a fault of its own" in summary["failed"]["crash"]
    assert "crash failed" in result.verdict
    assert summary["methods"]["picky"]["not_corrected"] == {"a round number": 1}
    assert 47 < summary["rows_scored_per_split"] < 48


@pytest.mark.parametrize("tie", ["patient_id", "source_row"])
def test_copies_stay_with_their_source_and_are_not_scored(install, tie):
    table = simulate(rows=100, biology=0).rename(columns={"patient_id": tie})
    table = pd.concat([table, *[table.assign(augmentation="copy")] * 2]).sample(frac=1, random_state=0)
    Spy.fitted_on.clear()
    summary = compare(table, methods=install(Spy), target="grade", models=["forest"]).summary
    assert [set(train[tie].value_counts()) for train in Spy.fitted_on] == [{3}] * 6
    assert {len(train) for train in Spy.fitted_on} == {210}
    assert summary["rows_scored_per_split"] == 30
    assert summary["methods"]["none"]["outcome"]["mean"] < 0.62


def test_the_outcome_as_a_covariate_does_not_reach_held_out_rows():
    table = simulate(rows=60, features=200, biology=0, scanner=3)
    leaky = {"use": "combat", "batch": "acq_kernel", "covariates": "grade"}
    summary = compare(table, [leaky], target="grade", models=["forest"]).summary
    own = summary["methods"]["combat (config)"]
    assert own["outcome"]["low"] < 0.5 < own["outcome"]["high"]
    assert own["objections"][0] == "reads_outcome"
    assert summary["recommended_method"] == "combat"


def test_the_outcome_and_row_numbers_are_no_features_even_where_the_patterns_fit_them():
    table = simulate(biology=0).drop(columns=["days", "event"]).sort_values("grade")
    table = table.assign(column_1=range(160), CaseNo=range(160)).rename(columns={"original_glcm_F9": "ID"})
    evaluate = {"target": "grade", "methods": ["combat"], "models": ["lasso"], "repeats": 4}
    summary = radharm.compare(table, {"features": ["*", "ID"], "evaluate": evaluate}, jobs=1).summary
    assert summary["features"] == 30
    assert summary["methods"]["combat"]["outcome"]["mean"] < 0.65


def test_the_configs_chain_and_augmenter_are_a_candidate(tmp_path):
    side = simulate(rows=20, scanner=0.1, seed=1).assign(patient_id=np.arange(20) // 2, scan=[1, 2] * 10)
    side.to_csv(tmp_path / "retest.csv", index=False)
    dafit = {
        "use": "dafit",
        "side_study": tmp_path / "retest.csv",
        "subject": "patient_id",
        "condition": "scan",
    }
    summary = compare(simulate(), [{"use": "combat", "batch": "acq_kernel"}], [dafit], target="grade").summary
    plain, augmented = summary["methods"]["combat"], summary["methods"]["combat+dafit"]
    assert augmented["scanner_auc"] == plain["scanner_auc"]
    assert 0.7 < augmented["outcome"]["mean"] != plain["outcome"]["mean"]


def test_correction_lowers_the_estimation_error_across_batches():
    table = simulate(rows=240, scanner=0, biology=1.5)
    table.loc[table.acq_kernel == "SOFT", table.columns[5:8]] *= 8
    methods = compare(table, target="grade").summary["methods"]
    assert (
        methods["none"]["transfer"]["estimation_error"]
        > methods["combat"]["transfer"]["estimation_error"] + 0.05
    )


def test_three_classes_and_workers_give_the_same_result():
    table = simulate(rows=90).assign(kind=lambda rows: np.where(rows.index % 5 == 0, "rare", rows.grade))
    config = {"evaluate": {"target": "kind", "methods": "combat", "repeats": 2}}
    alone = radharm.compare(table, config, jobs=1).summary
    assert alone == radharm.compare(table, config, jobs=2).summary
    assert alone["methods"]["combat"]["outcome"]["mean"] > 0.6


def test_a_trial_fit_gives_the_values_of_the_users_fit():
    table = simulate()
    config = radharm.load_config({"correctors": {"use": "adaptive", "batch": "acq_kernel"}})
    trial, real = TrialModel.fit(table[:100], config), radharm.Model.fit(table[:100], config)
    pd.testing.assert_frame_equal(
        trial.transform(table)[real.features], real.transform(table)[real.features], check_exact=True
    )


def test_every_survival_model_finds_a_planted_hazard():
    need_module("sksurv")
    summary = compare(simulate(rows=200, biology=2), survival=SURVIVAL, models=None, repeats=4).summary
    combat = summary["methods"]["combat"]
    assert list(combat["outcome_by_model"]) == ["cox", "lasso", "forest"]
    assert min(score["mean"] for score in combat["outcome_by_model"].values()) > 0.6
    assert min(combat["time_dependent_auc"]) > 0.6
    assert combat["log_rank_p"] < 0.05


def test_survival_works_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sksurv", None)
    result = compare(simulate(biology=2), survival=SURVIVAL, models=None)
    assert result.summary["models"] == ["cox", "forest"]
    assert result.summary["methods"]["combat"]["outcome"]["mean"] > 0.6
    assert "'.[survival]'" in result.verdict
    with pytest.raises(InputError, match="pip install"):
        compare(simulate(), survival=SURVIVAL, models=["lasso"])


def test_combat_is_not_recommended_on_the_lung_cohort(data):
    table, config = lung(data, methods=["combat", "adaptive"], models=["cox"], repeats=10)
    summary = radharm.compare(table, config, jobs=1).summary
    combat = summary["methods"]["combat"]
    assert combat["scanner_auc_change"]["low"] > 0
    assert combat["objections"][0] == "raises_scanner"
    assert summary["recommended"] != "combat"


@pytest.mark.parametrize(
    "outcome", [{"models": ["cox"]}, {"survival": None, "target": "event", "models": ["lasso"]}]
)
def test_with_shuffled_outcomes_every_method_scores_at_chance(data, outcome):
    # One shuffle relates to the features by luck, by about 0.05, so the mean over several is what is tested.
    path, config = lung(data, repeats=2, **outcome)
    table = radharm.io.tables.load_table(path, radharm.load_config(config))
    scores = []
    for seed in range(4):
        table[["days", "event"]] = table[["days", "event"]].sample(frac=1, random_state=seed).to_numpy()
        methods = radharm.compare(table, {**config, "join": []}, jobs=1).summary["methods"]
        scores.append({name: method["outcome"]["mean"] for name, method in methods.items()})
    means = pd.DataFrame(scores).mean()
    assert len(means) >= 6
    assert means.between(0.43, 0.57).all()


def test_several_tables_are_the_batches_if_nothing_else_is():
    tables = {kernel: rows.drop(columns="acq_kernel") for kernel, rows in simulate().groupby("acq_kernel")}
    summary = compare(tables).summary
    assert (summary["batch"], summary["recommended"]) == (["source_table"], "combat")
