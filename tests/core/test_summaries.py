"""Fitting, adopting and auditing from summaries, and what a summary may hold."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import radharm
from radharm import InputError
from radharm.cli import build_app
from radharm.plugin.registry import offers
from radharm.summaries import summary as summary_file
from radharm.toolkit import LinearMap, Sums

FEATURES = [f"original_glcm_F{number}" for number in range(12)]
VOLUME = "original_shape_MeshVolume"
COMBAT = {"use": "combat", "batch": "site", "covariates": ["age", "sex"]}
CONFIG = {"correctors": [COMBAT]}
LRM = {"use": "lrm", "predictors": ["acq_kernel", "acq_exposure_mas", "acq_kvp"]}
STORED = Path(__file__).parent / "summaries-v1"


def cohort(seed=0, sites=4, rows=60):
    """Scales from 1e-5 to 1e6. Only site A has sex X, and there are gaps within a site and of a site."""
    rng, count = np.random.default_rng(seed), sites * rows
    site, place = np.divmod(np.arange(count), rows)
    age, exposure = rng.uniform(20, 80, count), rng.uniform(50, 300, count)
    sex = np.where((site == 0) & (place % 3 == 0), "X", np.where(place % 2, "F", "M"))
    values = rng.normal(size=(count, 12)) * rng.uniform(0.5, 2, (sites, 12))[site] + 1000
    values += rng.normal(size=(sites, 12))[site] + np.outer(age / 30 + (sex == "F"), rng.normal(size=12))
    values[:, :6] += exposure[:, None] / 100
    values[(site == 1) & (place < 20), 2:4] = values[site == 2, 5] = np.nan
    values[:, 7], values[site == 1, 8] = 0.1, 1000.3
    table = pd.DataFrame(values * np.logspace(-5, 6, 12), columns=FEATURES)
    return table.assign(
        patient_id=[f"PAT{number:05}" for number in range(count)],
        site=np.array(list("ABCDEFGH"))[site],
        age=age,
        sex=sex,
        acq_kernel=np.where(site % 2, "SOFT", "SHARP"),
        acq_exposure_mas=exposure,
        acq_kvp=120,
    )


def summaries(table, config, by="site"):
    return [radharm.summarize(rows, config) for _, rows in table.groupby(by)]


def assert_same_values(model, pooled, table):
    result, expected = (one.apply(table)[pooled.features] for one in (model, pooled))
    assert (result.isna() == expected.isna()).all(axis=None)
    assert expected.notna().any(axis=None)
    sd = expected.std().where(expected.nunique() > 1, 1)
    assert ((result - expected).abs() / sd).max(axis=None) < 1e-9
    assert [step.left_alone_ for step in model.steps] == [step.left_alone_ for step in pooled.steps]


@pytest.mark.parametrize("seed", range(24))
def test_any_split_and_options_equal_the_pooled_fit(seed):
    rng, table = np.random.default_rng(seed), cohort(seed, sites=3 + seed % 3)
    options = {
        "covariates": ["age", "sex"][: rng.integers(3)],
        "reference": [None, "B", "C"][rng.integers(3)],
        **{name: bool(rng.random() < share) for name, share in [("mean_only", 0.3), ("parametric", 0.5)]},
        "shrinkage": seed % 8 > 0,
    }
    if options["covariates"] and seed % 2:
        options |= {"smooth": ["age"], "knots": {"age": [30, 45, 60, 70]}}
    combat = {**COMBAT, **options}
    chains = [
        [combat],
        [combat],
        [combat, "zscore"],
        [LRM],
        ["zscore"],
        [{**combat, "covariates": ["age"]}, LRM],
    ]
    # The hospitals cut across the batches, which leaves small groups.
    config = {"correctors": chains[seed // 2 % 6], "min_subjects": 1}
    parts = summaries(table, config, rng.integers(1 + seed % 5, size=len(table)))
    assert_same_values(radharm.fit(parts, config), radharm.fit(table, config), table)


def test_abide_from_20_summaries_equals_the_pooled_fit(data, tmp_path):
    table = pd.read_csv(data / "tables/multi_site/abide.csv")
    config = {**CONFIG, "features": list(table.columns[5:]), "min_subjects": 2}
    for number, summary in enumerate(summaries(table, config)):
        summary.save(tmp_path / f"{number}.json")
    files = sorted(tmp_path.glob("*.json"))
    assert len(files) == 20
    assert_same_values(radharm.fit(files, config), radharm.fit(table, config), table)


@pytest.mark.parametrize("options", [{}, {"parametric": False, "reference": "A"}, {"mean_only": True}])
def test_adopting_a_summary_equals_adopting_its_rows(options, tmp_path):
    table, config = cohort(), {"correctors": [{**COMBAT, **options}, "zscore"]}
    old, new = table[table["site"] != "B"], table[table["site"] == "B"]
    radharm.fit(summaries(old, config), config).save(tmp_path / "model.rhm")
    model, pooled = (
        radharm.adopt(tmp_path / "model.rhm", radharm.summarize(new, config)),
        radharm.fit(old, config).adopt(new),
    )
    assert_same_values(model, pooled, table)
    assert model.describe().splitlines()[:-1] == pooled.describe().splitlines()[:-1]
    with pytest.raises(InputError, match="no batch"):
        radharm.adopt(model, radharm.summarize(new, config))
    with pytest.raises(InputError, match="without sex 'Y'"):
        radharm.adopt(model, radharm.summarize(new.assign(site="E", sex="Y"), config))


def test_labels_are_read_as_in_the_pooled_rows():
    table = cohort().assign(acq_manufacturer=np.repeat(["GE", "GE", "Philips", "GE"], 60))
    table.loc[table["site"] == "D", ["acq_kernel", "sex"]] = "soft", "f"
    config = {"correctors": {**COMBAT, "batch": "acq_kernel"}}
    model, pooled = radharm.fit(summaries(table, config), config), radharm.fit(table, config)
    assert len(model.steps[0].batches_) == 3
    assert model.steps[0].batches_ == pooled.steps[0].batches_
    assert_same_values(model, pooled, table)
    other_scanner = model.apply(table.assign(acq_kvp=80))
    assert other_scanner["status"].str.startswith("extrapolated").all()


def test_binned_batches_and_fit_on_from_files(tmp_path):
    table = cohort().assign(group=np.resize(["control", "control", "case", "control", "control"], 240))
    batch = [{"column": "site", "groups": {"AB": ["A", "B"]}}, {"column": "acq_exposure_mas", "edges": [175]}]
    corrector = {"use": "combat", "batch": batch, "fit_on": {"group": "control"}}
    config = {"correctors": corrector, "min_subjects": 1}
    for number, summary in enumerate(summaries(table, config)):
        summary.save(tmp_path / f"{number}.json")
    assert_same_values(radharm.fit(sorted(tmp_path.iterdir()), config), radharm.fit(table, config), table)


def test_a_small_batch_is_left_out_as_in_the_pooled_fit():
    table, config = (
        cohort().drop(range(190, 240)),
        {"correctors": [{**COMBAT, "min_batch_size": 20}, "zscore"]},
    )
    model = radharm.fit(summaries(table, config), config)
    assert model.steps[0].small_batches_ == {"D": 10}
    assert_same_values(model, radharm.fit(table, config), table)


def test_a_covariate_that_is_confounded_with_the_site_is_refused():
    table = cohort().assign(age=np.repeat([30.1, 40.2, 50.3, 60.4], 60))
    with pytest.raises(InputError, match="'age' is confounded"):
        radharm.fit(summaries(table, CONFIG), CONFIG)


def test_a_plugin_declares_that_sums_are_enough(monkeypatch):
    class Centre(radharm.BatchCorrector):
        name = "centre"

        def learn(self, values, rows):
            self.learn_from_sums(Sums.of(values, rows.batch))

        def learn_from_sums(self, sums):
            self.means_ = sums.means

        def linear_map(self):
            return LinearMap(shift=-self.means_)

        def correct(self, values, rows):
            return values - self.means_[rows.batch]

    monkeypatch.setitem(offers("corrector").items, "centre", Centre)
    table, config = (
        cohort().drop(columns=FEATURES[8]),
        {"correctors": [{"use": "centre", "batch": "site"}, "zscore"]},
    )
    assert_same_values(radharm.fit(summaries(table, config), config), radharm.fit(table, config), table)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"use": "adaptive"}, "adaptive cannot"),
        ({"use": "covbat"}, "covbat cannot"),
        ({"subject": "patient_id"}, "`subject`"),
        ({"keep_size": True}, "`keep_size`"),
        ({"smooth": "age"}, "knots"),
    ],
)
def test_what_needs_rows_is_refused_by_name(options, cause):
    with pytest.raises(InputError, match=cause):
        radharm.summarize(cohort(), {"correctors": {**COMBAT, **options}})


@pytest.mark.parametrize(
    ("rows", "column", "value", "group"),
    [
        (range(4), "site", "Z", "site 'Z' has 4"),
        (range(60), "patient_id", "PAT", "site 'A' has 1"),
        (range(4), "sex", "U", "has 4 with sex 'U'"),
        (range(60), "age", [1, 1, *[2] * 58], "has 2 with age 1"),
        (range(2, 60), "age", 1, "has 2 whose age is not 1"),
        (range(6, 60, 3), FEATURES[0], np.nan, f"has 2 with sex 'X', among those with {FEATURES[0]}"),
        (
            range(60),
            "age",
            cohort()["sex"].eq("F").mask(lambda cells: cells.index == 2, True)[:60] * 1.0,
            "singled out",
        ),
    ],
)
def test_a_small_group_is_refused_and_named(rows, column, value, group):
    table = cohort()
    table.loc[list(rows), column] = value
    with pytest.raises(InputError, match=group):
        radharm.summarize(table, CONFIG)
    assert "may give away" in radharm.summarize(table, {**CONFIG, "min_subjects": 1}).describe()


def with_gaps(count):
    table = cohort()
    for row in range(count):
        table.loc[row, FEATURES[row % 2]] = np.nan
    return table


@pytest.mark.parametrize("config", [CONFIG, {"correctors": "zscore"}])
def test_a_few_rows_with_rare_gaps_are_left_out(config, caplog):
    table = with_gaps(6)
    model = radharm.fit(summaries(table, config), config)
    assert "would single them out (6)" in caplog.text
    assert_same_values(model, radharm.fit(table[6:], config), table)


def test_many_rows_with_rare_gaps_are_refused():
    with pytest.raises(InputError, match=f"has 4 with missing values in {FEATURES[0]}"):
        radharm.summarize(with_gaps(7), CONFIG)


def test_the_audit_names_a_feature_in_another_unit_and_its_site(tmp_path):
    table = cohort().assign(**{VOLUME: np.tile([1e4, 4e4], 120)})
    assert "-fold" not in radharm.audit(summaries(table, CONFIG), CONFIG, tmp_path).verdict
    table.loc[table["site"] == "C", FEATURES[0]] *= 1000
    assert f"{FEATURES[0]} (widest at C)" in radharm.audit(summaries(table, CONFIG), CONFIG, tmp_path).verdict
    assert "e+04" not in (tmp_path / "report.html").read_text()


def test_five_subjects_are_enough():
    summary = radharm.summarize(cohort()[:5], {"correctors": {**COMBAT, "covariates": "age"}})
    assert "A (5)" in summary.describe()


def test_a_summary_holds_nothing_of_one_patient_and_does_not_grow(tmp_path):
    sizes = []
    for rows in (60, 1200):
        table = cohort(rows=rows).drop(columns=FEATURES[7:9]).assign(study_date="2020-02-02")
        table.loc[0, "age"] = None
        radharm.write_table(table, tmp_path / "secret.csv")
        radharm.summarize(tmp_path / "secret.csv", {"correctors": [COMBAT, LRM]}).save(tmp_path / "a.json")
        text, numbers = (tmp_path / "a.json").read_text(), []
        json.loads(text, parse_float=numbers.append, parse_int=numbers.append)
        assert not any(word in text for word in ("PAT0", "2020-", "secret", tmp_path.name))
        cells = table.drop(columns="acq_kvp").select_dtypes(float).to_numpy()
        assert not np.isin(np.array(numbers, dtype=float), cells).any()
        sizes.append(len(numbers))
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda rows: rows.assign(extraction_settings='{"binWidth": 5}'), {}, "extraction settings"),
        (lambda rows: rows.drop(columns=FEATURES[0]), {}, f"other features.*{FEATURES[0]}"),
        (lambda rows: rows.assign(harmonized_by="abc"), {}, "harmonized_by"),
        (lambda rows: rows.assign(sex=1), {}, "sex holds labels"),
        (lambda rows: rows, {"covariates": "age"}, "another config.*covariates"),
        (lambda rows: rows, {"mean_only": True}, "another config.*mean_only"),
        (lambda rows: cohort()[:60][::-1], {}, "same rows"),
    ],
)
def test_summaries_that_do_not_go_together_are_refused(change, options, cause):
    table = cohort()
    other = radharm.summarize(change(table[180:]), {"correctors": {**COMBAT, **options}})
    with pytest.raises(InputError, match=cause):
        radharm.fit([*summaries(table[:180], CONFIG), other], CONFIG)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:900], "not valid JSON"),
        (lambda text: "[" * 10**5, "not valid JSON"),
        (lambda text: "[1]", "not a summary"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2"),
        (lambda text: text.replace('"subjects": 60', '"subjects": 61'), "was changed"),
        (lambda text: text.replace('"squares": [', '"squares": [NaN, '), "squares"),
        (lambda text: text.replace('"squares": [', '"squares": [1, '), "do not fit"),
        (lambda text: text + " " * 10**6, "too large"),
    ],
)
def test_a_damaged_file_gets_a_clear_error(damage, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(summary_file, "_MOST_BYTES", 10**6)
    path = tmp_path / "site.json"
    radharm.summarize(cohort()[:60], CONFIG).save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=rf"site\.json.*{cause}"):
        radharm.fit(path, CONFIG)


def test_the_audit_gives_what_the_rows_would(tmp_path):
    table, config = cohort(), {"correctors": {"use": "combat", "batch": "site", "covariates": "sex"}}
    table[VOLUME] = np.exp(np.random.default_rng(0).normal(np.repeat([5, 5, 5, 8], 60)))
    result = radharm.audit(summaries(table, config), config, tmp_path)
    effects = pd.read_csv(tmp_path / "feature_effects.csv", index_col="feature")
    for stage, rows in {"before": table, "after": radharm.fit(table, config).apply(table)}.items():
        designs = [pd.get_dummies(rows[names]).to_numpy(float) for names in (["sex"], ["sex", "site"])]
        y = rows[FEATURES[0]] - rows[FEATURES[0]].mean()
        total, within = (((y - x @ np.linalg.lstsq(x, y)[0]) ** 2).sum() for x in designs)
        assert effects.loc[FEATURES[0], f"effect_r2_{stage}"] == pytest.approx(1 - within / total)
    differences = result.summary["differences"]
    assert differences[VOLUME]["by_site"]["D"]["geometric mean"] == pytest.approx(np.exp(8), rel=0.2)
    assert differences["sex"]["by_site"]["A"]["X"] == pytest.approx(1 / 3)
    assert f"differ in {VOLUME}" in result.verdict
    assert "Not checked" in (tmp_path / "report.html").read_text()


def test_the_commands_with_each_table_as_a_batch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("c.yaml").write_text("correctors: [{use: combat, batch: source_table}]")
    table, app = cohort(), build_app()
    for name, rows in table.groupby("site"):
        radharm.write_table(rows, f"{name}.csv")
    for command in [
        *(f"summarize {name}.csv -c c.yaml -o {name}.json" for name in "ABC"),
        "describe A.json",
        "audit A.json B.json -o report",
        "fit A.json B.json -c c.yaml -o two.rhm",
        "adopt two.rhm C.json -o three.rhm",
        "apply three.rhm C.csv -o out.csv",
    ]:
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 0, command
    radharm.write_table(table[180:], "A.csv")
    with pytest.raises(InputError, match="both of a table named"):
        radharm.fit(["A.json", radharm.summarize("A.csv", "c.yaml")], "c.yaml")


def test_stored_summaries_of_format_1_still_give_the_pooled_fit():
    """They were made from the sites of table.csv, which is simulated. Never write them again."""
    model = radharm.fit(sorted(STORED.glob("*.json")), STORED / "config.yaml")
    assert model.steps[0].batches_ == ["A", "B"]
    assert_same_values(model, radharm.fit(STORED / "table.csv", STORED / "config.yaml"), STORED / "table.csv")


@pytest.mark.parametrize("factor", [1e3, 1e-3])
def test_a_model_from_summaries_marks_another_unit(factor):
    table, config = cohort(), {"correctors": [COMBAT, "zscore"]}
    parts = summaries(table[:60][table.columns[::-1]], config) + summaries(table[60:120], config)
    model, rows = radharm.fit(parts, config), table[:60]
    assert set(model.apply(rows)["status"]) == {"ok"}
    scaled = model.apply(rows.assign(**(rows[FEATURES[:4]] * factor)))
    assert scaled["status"].str.contains("another unit").all()


def test_features_match_whatever_their_case():
    table, config = cohort(), {**CONFIG, "features": ["original_*"]}
    shouting = radharm.summarize(table[180:].rename(columns=str.upper), config)
    parts, pooled = summaries(table[:180], config), radharm.fit(table[:180], config)
    assert_same_values(radharm.fit([*parts, shouting], config), radharm.fit(table, config), table)
    assert_same_values(radharm.adopt(pooled, shouting), pooled.adopt(table[180:]), table)


def test_labels_in_other_words_are_listed():
    table = cohort()
    table.loc[180:, "sex"] = table["sex"].map({"F": "female", "M": "male"})
    with pytest.raises(InputError, match="female, male"):
        radharm.fit(summaries(table, CONFIG), CONFIG)


def test_a_summary_names_no_folder(tmp_path):
    radharm.write_table(cohort()[:60], tmp_path / "smith" / "features.csv")
    config = {"correctors": {"use": "combat", "batch": "source_table"}}
    with pytest.raises(InputError, match="no folder"):
        radharm.summarize(tmp_path / "smith" / "features.csv", config)
    assert "north" in radharm.summarize({"north": tmp_path / "smith" / "features.csv"}, config).describe()


@pytest.mark.parametrize("date", ["2020-03-04", "20200304", "4.3.2020"])
@pytest.mark.parametrize("column", ["site", "sex"])
def test_a_summary_names_no_date(column, date):
    with pytest.raises(InputError, match=f"{column} holds dates"):
        radharm.summarize(cohort().assign(**{column: date}), {"correctors": {**COMBAT, "categorical": "sex"}})


def test_a_model_holds_no_label_of_one_patient():
    table = cohort().assign(outcome=["unheard-of", *["common"] * 239])
    table.loc[0, "sex"] = "unheard-of"
    model = radharm.fit(table, {**CONFIG, "evaluate": {"target": "outcome"}})
    assert_same_values(model, radharm.fit(table[1:], CONFIG), table)
    model = radharm.fit(table.assign(sex="F"), {**CONFIG, "evaluate": {"target": "outcome"}})
    assert model.chains[""].outcomes["outcome"]["counts"] == {"common": 239, "": 1}
