"""The options `subject`, `smooth` and `groups`."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import radharm
from radharm_plugins.correctors.combat import ComBat
from radharm_plugins.correctors.covbat import CovBat
from tests.correctors.tables import cohort, features, names


def follow_up(seed, patients=200, count=20):
    """Two visits. The scanners have different patients, and a fifth of the first's move to the second.

    Returns the table, each patient's true change, and a mask of those who moved.
    """
    rng = np.random.default_rng(seed)
    first = np.arange(patients) % 2
    second = np.where(rng.random(patients) < 0.2, 1, first)
    level = rng.normal(size=(patients, count)) + np.outer(first, rng.normal(size=count))
    change = rng.normal(0.2, 0.1, level.shape)
    shift, gain = rng.normal(size=(2, count)), np.exp(rng.normal(0, 0.1, (2, count)))
    visits = []
    for visit, scanner in enumerate([first, second]):
        values = (level + visit * change + rng.normal(0, 0.2, level.shape)) * gain[scanner] + shift[scanner]
        ids = [f"secret-{seed}-{number}" for number in range(patients)]
        visits.append(pd.DataFrame(values, columns=names(count)).assign(id=ids, visit=visit, site=scanner))
    return pd.concat(visits, ignore_index=True), change, first != second


@pytest.mark.parametrize("method", [ComBat, CovBat])
def test_subject_halves_the_error_of_the_change_in_new_patients(method):
    table, change, moved = follow_up(0, patients=400)
    held_out = np.arange(400) >= 200
    errors = []
    for subject in (None, "id"):
        fitted = method(batch="site", covariates="visit", subject=subject).fit(table[np.tile(~held_out, 2)])
        before, after = np.split(features(fitted.transform(table.drop(columns="id"))).to_numpy(), 2)
        errors.append(np.sqrt(np.mean((after - before - change)[moved & held_out] ** 2)))
    assert errors[1] < 0.4 * errors[0]


def test_the_model_holds_no_subject(tmp_path):
    table = follow_up(0)[0]
    model = radharm.fit(table, {"correctors": {"use": "combat", "batch": "site", "subject": "id"}})
    model.adopt(table.assign(site=table["site"].where(table["visit"] == 0, 2))).save(tmp_path / "m.rhm")
    with zipfile.ZipFile(tmp_path / "m.rhm") as archive:
        assert not any(b"secret" in archive.read(name) for name in archive.namelist())


def test_subject_changes_nothing_where_nobody_travels():
    table = cohort()
    table["id"] = table["site"] + (table.index % 7).astype(str)
    combat = ComBat(batch="site", subject="id").fit(table)
    assert combat.transform(table).equals(ComBat(batch="site").fit_transform(table))
    assert "no id is in two batches" in combat.summary()


def test_subject_copes_with_missing_cells_and_exact_repeats():
    table = follow_up(1, patients=60)[0]
    table.loc[::7, names(1)] = np.nan
    table.loc[::9, "id"] = None
    table[names(2)[1]] = np.tile(np.arange(60.0), 2)
    result = ComBat(batch="site", subject="id").fit_transform(table)
    assert set(result["status"]) == {"ok"}
    assert features(result).isna().equals(features(table).isna())
    np.testing.assert_allclose(result[names(2)[1]], table[names(2)[1]], atol=0.5)


@pytest.mark.parametrize("method", [ComBat, CovBat])
def test_a_new_site_is_adopted_within_travelling_subjects(method):
    rng = np.random.default_rng(0)
    table = cohort(sizes=(100, 100)).assign(id=range(200))
    # The volunteers are not typical: they are the ten with the highest values.
    at_home = table.loc[features(table[table["site"] == "A"]).sum(axis=1).nlargest(10).index]
    away = at_home.assign(site="C")
    away[names(12)] = features(at_home) * 1.2 + rng.normal(size=12) + rng.normal(0, 0.05, (10, 12))
    errors = []
    for subject in (None, "id"):
        extended = method(batch="site", subject=subject).fit(table).adopt(pd.concat([at_home, away]))
        difference = features(extended.transform(away)) - features(extended.transform(at_home))
        errors.append(np.sqrt(np.mean(difference**2)))
    assert errors[1] < 0.4 * errors[0]


def test_smooth_is_close_to_combatfamily(data):
    table = pd.read_csv(data / "tables/multi_site/abide.csv", index_col="id").iloc[:, :24]
    expected = pd.read_csv(data / "tables/multi_site/combatfamily/abide_smooth_age.csv", index_col="id")
    combat = ComBat(batch="site", covariates=["age", "sex"], smooth="age", features="lh_*")
    error = (combat.fit_transform(table)[expected.columns] - expected) / expected.std()
    assert np.sqrt(np.mean(error.to_numpy() ** 2)) < 0.03


@pytest.mark.parametrize("method", ["combat", "covbat"])
def test_smooth_keeps_a_curved_effect(method, tmp_path):
    rng = np.random.default_rng(0)
    age = np.concatenate([rng.uniform(10, 90, 200), rng.uniform(40, 60, 200)])
    truth = ((age[:, None] - 50) / 20) ** 2 + rng.normal(0, 0.3, (400, 6))
    table = pd.DataFrame(truth, columns=names(6)).assign(age=age, site=np.repeat(["A", "B"], 200))
    errors = []
    for smooth in ([], ["age"]):
        step = {"use": method, "batch": "site", "covariates": "age", "smooth": smooth}
        radharm.fit(table, {"correctors": step}).save(tmp_path / "m.rhm")
        errors.append(np.sqrt(np.mean((features(radharm.apply(tmp_path / "m.rhm", table)) - truth) ** 2)))
    assert errors[1] < 0.1 * errors[0]


@pytest.mark.parametrize(
    ("smooth", "message"), [("weight", "which `covariates` does not"), ("grade", "holds labels")]
)
def test_smooth_needs_a_numeric_covariate(smooth, message):
    with pytest.raises(radharm.InputError, match=message):
        ComBat(batch="site", covariates=["age", "grade"], smooth=smooth).fit(cohort())


def test_groups_merge_labels_as_written_in_files(tmp_path):
    table = cohort(sizes=(20, 20, 20, 20))
    table["version"] = table["site"].map({"A": "5.1", "B": "5.10", "C": "6", "D": "7"})
    table.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "config.yaml").write_text(
        "correctors:\n- {use: combat, batch: {column: version, groups: {late: [5.10, 6, 8], 1: 5.1}}}\n"
    )
    radharm.fit(tmp_path / "table.csv", tmp_path / "config.yaml").save(tmp_path / "m.rhm")
    model = radharm.load_model(tmp_path / "m.rhm")
    assert model.steps[0].batches_ == ["1", "7", "late"]
    expected = ComBat(batch="site").fit_transform(table.replace({"site": {"C": "B"}}))
    np.testing.assert_allclose(features(model.apply(tmp_path / "table.csv")), features(expected))
    assert set(model.apply(table.assign(version="8"))["status"]) == {"ok"}


def test_groups_name_the_batch_of_an_audit(tmp_path):
    batch = {"column": "site", "groups": {"north": ["a", "B"]}}
    radharm.audit(cohort(count=3), {"evaluate": {"batch": batch}}, output=tmp_path)
    assert "north" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"groups": {"x": ["A"], "y": ["a"]}}, "'a' is in both 'x' and 'y'"),
        ({"groups": {"x": []}}, "one or more labels"),
        ({"groups": {"x": ["A"]}, "edges": [1]}, "either `edges`"),
        ({}, "either `edges`"),
    ],
)
def test_wrong_groups_are_refused(batch, message):
    with pytest.raises(radharm.InputError, match=message):
        radharm.fit(cohort(), {"correctors": {"use": "combat", "batch": {"column": "site", **batch}}})


def three_hospitals():
    rng = np.random.default_rng(0)
    age = rng.normal(40, 10, 150)
    table = pd.DataFrame(rng.normal(size=(150, 6)) + age[:, None] / 10, columns=names(6))
    return table.assign(site=np.repeat(list("ABC"), 50), age=age, sex=np.resize(["F", "M"], 150))


def by_site(use, **options):
    return {"correctors": {"use": use, "batch": "site", "covariates": ["sex", "age"], **options}}


@pytest.mark.parametrize("factor", [12, 1 / 12, 365])
@pytest.mark.parametrize(("use", "summed"), [("combat", False), ("combat", True), ("adaptive", False)])
def test_a_covariate_in_another_unit_is_refused(use, summed, factor):
    table, config = three_hospitals(), by_site(use)
    table.loc[100:, "age"] *= factor
    old, new = (radharm.summarize(rows, config) if summed else rows for rows in (table[:100], table[100:]))
    with pytest.raises(radharm.InputError, match=r"'age' has a mean .* in C.* another unit"):
        radharm.fit([old, new] if summed else table, config)
    with pytest.raises(radharm.InputError, match=r"'age' has a mean .* in the fit.* another unit"):
        radharm.adopt(radharm.fit(old, config), new)


def test_one_older_site_does_not_hide_another_unit():
    table = pd.concat([three_hospitals(), three_hospitals()[:50].assign(site="D")], ignore_index=True)
    table["age"] *= table["site"].map({"A": 0.3, "B": 0.3, "C": 1, "D": 0.3 * 12})
    with pytest.raises(radharm.InputError, match=r"in D .* another unit"):
        radharm.fit(table, by_site("combat"))


@pytest.mark.parametrize(("factor", "options"), [(1 / 5, {}), (1 / 12, {"smooth": "age"})])
def test_children_can_be_fitted_with_adults(factor, options):
    table = three_hospitals()
    table.loc[100:, "age"] *= factor
    assert radharm.fit(table, by_site("combat", **options)).steps[0].batches_ == ["A", "B", "C"]


@pytest.mark.parametrize("use", ["combat", "adaptive"])
def test_a_code_for_an_unknown_age_does_not_move_an_adopted_batch(use):
    table = three_hospitals()
    table.loc[100, "age"] = 999
    model, others = radharm.fit(table[:100], by_site(use)), table[101:]
    with_code, without = model.adopt(table[100:]), model.adopt(others)
    assert np.array_equal(features(with_code.apply(others)), features(without.apply(others)))
    assert "age is far outside" in with_code.describe()


@pytest.mark.parametrize("code", [999, -99, -9999])
@pytest.mark.parametrize(("use", "summed"), [("combat", False), ("combat", True), ("adaptive", False)])
def test_a_code_for_an_unknown_age_does_not_move_a_fit(use, summed, code, caplog):
    table, config = three_hospitals(), by_site(use)
    table.loc[[3, 100], "age"] = code
    others = table.drop([3, 100])
    with_code, without = (
        radharm.fit(radharm.summarize(rows, config) if summed else rows, config) for rows in (table, others)
    )
    assert np.allclose(features(with_code.apply(others)), features(without.apply(others)), rtol=0, atol=1e-12)
    assert "age has a code for a missing value" in with_code.describe() + caplog.text
    if use == "combat":
        assert with_code.apply(table)["status"][3] == "extrapolated: age is far outside the fitted range"


@pytest.mark.parametrize("age", [99, 400])
def test_an_extreme_covariate_is_no_code(age):
    table = three_hospitals()
    table.loc[3, "age"] = age
    assert radharm.fit(table, by_site("combat")).steps[0].left_out_ == {}


def test_adaptive_names_the_labels_that_it_cannot_allow_for(caplog):
    table = three_hospitals()
    model = radharm.fit(table[:100], by_site("adaptive"))
    model.adopt(table[100:].assign(sex=np.resize(["f", "m", None], 50)))
    assert not caplog.text
    model.adopt(table[100:].assign(sex=np.resize(["female", "male"], 50)))
    assert "fitted with sex F, M, so it cannot allow for 'female', 'male'" in caplog.text


def test_a_covariate_does_not_hide_a_feature_in_another_unit():
    table = three_hospitals()
    table.loc[100:, names(6)[0]] *= 1000
    assert radharm.fit(table, by_site("combat")).steps[0].uneven_ == names(6)[:1]
