"""Every command sees the harm that it can see: confounding, size removed, and how far features moved."""

import numpy as np
import pandas as pd
import pytest

import radharm
from radharm.evidence.cohort.preparation import prepare_cohort, with_named_parameters
from radharm.evidence.patients.harms import movement
from radharm.evidence.scoring.candidates import find_candidates
from radharm.evidence.statistics.association import associate
from tests.evaluation.cohorts import lung, simulate, sites
from tests.evaluation.test_verdicts import is_green, run

VOLUME = "original_shape_MeshVolume"
COMBAT = {"use": "combat", "batch": "site"}
REMOVES_SIZE = "removes a difference in size"


def sized(log_volumes=(8, 9.5), scanner=0.0, rows=60, seed=0):
    """Sites with these mean log volumes. Half of the features follow the volume, on a skewed scale."""
    rng = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(log_volumes)), rows)
    size = rng.normal(np.array(log_volumes)[site])
    values = 0.5 * rng.normal(size=(len(site), 12)) + np.outer(size - 8, [0.6, -0.6, 0, 0] * 3)
    values += scanner * rng.normal(size=(len(log_volumes), 12))[site]
    table = pd.DataFrame(np.exp(values / 3)).add_prefix("original_glcm_F")
    return table.assign(
        **{VOLUME: np.exp(size)}, site=np.array(list("ABC"))[site], patient_id=range(len(site))
    )


def with_chain(*steps, **evaluate):
    return {"features": "*_glcm_*", "correctors": list(steps), "evaluate": evaluate}


def codes(summary):
    return [finding["code"] for finding in summary["findings"]]


def site_is_diagnosis():
    return sites([40, 0], [0, 40]).assign(kernel=["B30", "B70"] * 40)


@pytest.mark.parametrize(
    "steps",
    [
        [{"use": "combat", "batch": ["kernel", "site"]}],
        [{"use": "combat", "batch": "kernel"}, COMBAT],
        [{"use": "lrm", "predictors": ["kernel", "site"]}],
    ],
)
def test_confounding_is_checked_on_each_correctors_own_batch(tmp_path, caplog, steps):
    table, config = site_is_diagnosis(), with_chain(*steps, batch="kernel", target="diagnosis")
    for summary in (radharm.audit(table, config).summary, run(tmp_path, table, config)):
        assert summary["do_not_use"] == "confounded"
        assert summary["findings"][0]["numbers"]["batch"] == "site"
    radharm.fit(table, config)
    assert "site, which is confounded with diagnosis" in caplog.text


def test_compare_objects_to_a_chain_whose_own_batch_is_confounded():
    settings = {"batch": "kernel", "target": "diagnosis", "methods": "none", "models": "lasso", "repeats": 2}
    config = with_chain({"use": "combat", "batch": ["kernel", "site"]}, **settings)
    methods = radharm.compare(site_is_diagnosis(), config, jobs=1).summary["methods"]
    assert methods["combat"]["objections"][0] == "confounded"


def test_fit_is_quiet_on_a_balanced_table_and_says_when_it_cannot_check(caplog):
    table, config = sites([20, 20], [20, 20]), with_chain(COMBAT, target="diagnosis")
    radharm.fit(table, config)
    assert not caplog.records
    radharm.fit(table.drop(columns="diagnosis"), config)
    assert "Not checked" in caplog.text


@pytest.mark.parametrize(
    ("sick", "healthy", "warns"), [([10], [10], False), ([20], [0], True), ([19, 1], [1, 19], True)]
)
def test_adopt_checks_the_new_batches_for_confounding(tmp_path, caplog, sick, healthy, warns):
    config = with_chain(COMBAT, target="diagnosis")
    model = radharm.fit(sites([20, 20], [20, 20]), config)
    sites(sick, healthy).replace({"site": {"A": "X", "B": "Y"}}).to_csv(tmp_path / "new.csv", index=False)
    radharm.adopt(model, tmp_path / "new.csv", config)
    assert ("confounded" in caplog.text) == warns


@pytest.mark.parametrize(
    ("fitted", "new", "target", "warns"),
    [
        ([0] * 9 + [1], [1] * 39 + [0], "dx", True),
        ([0] * 9 + [1], [1] * 28 + [0] * 12, "dx", True),
        ([0] * 9 + [1], [0] * 39 + [1], "dx", False),
        ([0] * 9 + [1], [1] * 39 + [0], None, True),
        (range(30, 70), range(55, 95), "dx", True),
        (range(30, 70), range(32, 72), "dx", False),
    ],
)
def test_adopt_compares_a_new_batchs_outcomes_with_the_fits(tmp_path, caplog, fitted, new, target, warns):
    table = sized((8, 8, 8), rows=40).assign(dx=[*np.resize(fitted, 80), *new])
    radharm.fit(table[:80], with_chain(COMBAT, target=target)).save(tmp_path / "model.rhm")
    table[80:].to_csv(tmp_path / "new.csv", index=False)
    radharm.adopt(tmp_path / "model.rhm", tmp_path / "new.csv", None if target else with_chain(target="dx"))
    assert ("confounded" in caplog.text) == warns


@pytest.mark.parametrize("keep_size", [None, "extent", False])
def test_a_table_without_a_known_volume_gets_no_green_verdict(caplog, keep_size):
    table = sized(scanner=0.3).rename(columns={VOLUME: "extent", "original_glcm_F0": "a_glcm_NonUniformity"})
    step = {"use": "adaptive", "batch": "site", "keep_size": keep_size}
    config = with_chain(step, methods="adaptive", repeats=3)
    assert codes(radharm.audit(table, config).summary) == ["size_unknown"] * (keep_size is None)
    radharm.fit(table, config)
    for text in (caplog.text, radharm.compare(table, config, jobs=1).verdict):
        assert ("keep_size: COLUMN" in text) == (keep_size is None)
        assert REMOVES_SIZE not in text


@pytest.mark.parametrize(
    ("step", "log_volumes", "removes"),
    [
        (COMBAT, (8, 9.5), True),
        (COMBAT, (8, 14), True),
        ({"use": "lrm", "predictors": "site"}, (8, 9.5), True),
        ({**COMBAT, "keep_size": True}, (8, 9.5), False),
        ({**COMBAT, "keep_size": False}, (8, 9.5), False),
        (COMBAT, (8, 8), False),
        ({"use": "zscore"}, (8, 9.5), False),
    ],
)
def test_run_audit_and_fit_say_when_size_is_removed(tmp_path, caplog, step, log_volumes, removes):
    table, config = sized(log_volumes, scanner=0.3), with_chain(step, batch="site")
    for summary in (radharm.audit(table, config).summary, run(tmp_path, table, config)):
        assert codes(summary) == ["removes_size"] * removes + ["sizes_apart"] * (log_volumes[1] == 14)
        assert (REMOVES_SIZE in summary["verdict"].splitlines()[0]) == removes
        if removes:
            numbers = summary["findings"][0]["numbers"]
            assert numbers["larger"] == "B"
            assert numbers["features"] in (5, 6)
            assert numbers["share_removed"] > 0.85
    radharm.fit(table, config)
    assert (REMOVES_SIZE in caplog.text) == removes


@pytest.mark.parametrize(
    ("keep_size", "log_volume", "removes"), [(False, 9.5, True), (False, 8, False), (True, 9.5, False)]
)
def test_adopt_says_when_size_is_removed(tmp_path, caplog, keep_size, log_volume, removes):
    table = sized((8, 8, log_volume), scanner=0.3)
    radharm.fit(table[:120], with_chain({**COMBAT, "keep_size": keep_size})).save(tmp_path / "model.rhm")
    table[120:].to_csv(tmp_path / "new.csv", index=False)
    radharm.adopt(tmp_path / "model.rhm", tmp_path / "new.csv")
    assert (REMOVES_SIZE in caplog.text) == removes


def test_sizes_that_do_not_overlap_get_no_green_verdict(tmp_path):
    summary = run(tmp_path, sized((8, 14), scanner=1), with_chain({"use": "adaptive", "batch": "site"}))
    assert codes(summary) == ["sizes_apart"]
    assert not is_green(tmp_path)


def test_compare_prefers_combat_with_size_kept():
    config = with_chain(batch="site", methods="combat", repeats=6)
    summary = radharm.compare(sized(scanner=1, rows=100), config, jobs=1).summary
    assert summary["recommended_method"] == "combat (keeping size)"
    assert summary["methods"]["combat"]["objections"][0] == "removes_size"
    assert f"plain combat {REMOVES_SIZE}" in summary["verdict"]


def test_size_alone_is_no_scanner_effect_unless_sites_outline_differently():
    def effect(*steps):
        return radharm.audit(sized(), with_chain(*steps, batch="site")).summary["scanner_effect"]

    assert effect()["before"]["features_affected"] == 0
    assert effect({**COMBAT, "keep_size": False})["before"]["features_affected"] >= 6


def test_the_headline_says_how_far_the_features_were_moved():
    table = sites([200, 200], [0, 0], scanner=0)
    table.loc[table["site"] == "B", table.filter(like="glcm").columns] += 3
    result = radharm.audit(table, with_chain(COMBAT))
    assert result.summary["moved"] == {"features": 12, "moved": 12, "typical_sd": pytest.approx(1.5, abs=0.1)}
    assert "All 12 features were moved, the typical one by 1.5 SD." in result.verdict.splitlines()[0]


def test_a_change_of_units_is_no_move():
    raw = np.random.default_rng(0).normal(50, 3, size=(40, 4))
    assert movement(raw, (raw - 50) / 3, np.arange(40) % 2)["moved"] == 0


def test_one_outlier_in_a_small_batch_does_not_raise_the_count():
    rng = np.random.default_rng(0)
    values, design = rng.normal(size=(200, 40)), (np.arange(200) < 10).astype(float)[:, None]
    values[0] = 1000
    assert associate(values, design, np.arange(200)).affected == 0
    values[:10] += 50
    assert associate(values, design, np.arange(200)).affected == 40


def test_the_lung_cohorts_counts_hardly_depend_on_its_outlying_patient(data):
    path, config = lung(data)
    config = radharm.load_config(config)
    table, counts = radharm.io.tables.load_table(path, config), []
    for rows in (table, table[table["SubjectID"] != "AMC-002"]):
        cohort = prepare_cohort(rows, with_named_parameters(rows, config))
        counts.append([cohort.association(parameter).affected for parameter in cohort.parameters])
    assert np.abs(np.subtract(*counts)).max() <= 4


@pytest.mark.parametrize(
    ("patients", "labels"), [(160, ["adaptive"]), (80, ["adaptive", "adaptive (paired by patient_id)"])]
)
def test_the_configs_corrector_is_listed_once(patients, labels):
    table = simulate().assign(patient_id=np.arange(160) * patients // 160)
    config = radharm.load_config(with_chain({"use": "adaptive", "batch": "acq_kernel"}, methods="adaptive"))
    candidates, _ = find_candidates(prepare_cohort(table, config))
    assert [candidate.label for candidate in candidates[1:]] == labels
