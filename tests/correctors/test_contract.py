"""What the base class does for every corrector."""

import io
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import radharm
from radharm.errors import InputError, PluginError
from radharm.plugin.registry import lookup
from radharm.testing import check_plugin, example_table
from radharm_plugins.correctors.combat import ComBat
from radharm_plugins.correctors.zscore import ZScore
from tests.correctors.tables import cohort, features, names

STEPS = {
    "adaptive": {"batch": "acq_kernel", "covariates": "age"},
    "combat": {"batch": ["acq_kernel", {"column": "acq_exposure_mas", "edges": [100]}], "covariates": "age"},
    "covbat": {"batch": "acq_kernel", "covariates": "age"},
    "exposure": {"subject": "patient_id"},
    "lrm": {"predictors": ["acq_kernel", "acq_exposure_mas"]},
    "svd": {"batch": "acq_kernel"},
    "zscore": {},
}
EACH = pytest.mark.parametrize("name", STEPS)
FIRST = names(1)[0]


def built(name):
    return lookup("corrector", name)(**STEPS[name])


class Centre(radharm.BatchCorrector):
    """Give every batch the same median."""

    name = "centre"

    def learn(self, values, rows):
        medians = [np.nanmedian(values[rows.batch == code], axis=0) for code in range(len(self.batches_))]
        self.offsets_ = medians - np.nanmedian(values, axis=0)

    def correct(self, values, rows):
        return values - self.offsets_[rows.batch]


def test_a_small_subclass_meets_the_contract():
    check_plugin(Centre(batch="acq_kernel"))


@EACH
def test_built_ins_meet_the_contract(name):
    check_plugin(built(name))


@EACH
def test_works_in_cross_validation(name):
    table = example_table(40)
    pipeline = make_pipeline(built(name), radharm.KeepFeatures(), StandardScaler(), LogisticRegression())
    train, test = table[:80], table[80:]
    fitted = built(name).fit(train)
    by_hand = clone(pipeline[2:]).fit(features(fitted.transform(train)), train["grade"])
    scores = cross_val_score(
        pipeline, table, table["grade"], cv=[(train.index, test.index)], error_score="raise"
    )
    assert scores == [by_hand.score(features(fitted.transform(test)), test["grade"])]


def test_any_two_chain_in_either_order_and_survive_saving(tmp_path):
    table = example_table(10)
    table["original_firstorder_Median"] = (table["original_firstorder_Mean"] / 150).round()
    for pair in permutations(STEPS, 2):
        model = radharm.fit(table, {"correctors": [{"use": name, **STEPS[name]} for name in pair]})
        model.save(tmp_path / "model.rhm")
        loaded = radharm.load_model(tmp_path / "model.rhm")
        assert features(model.apply(table)).notna().all(axis=None)
        assert_frame_equal(loaded.apply(table), model.apply(table), check_exact=True)
        assert loaded.describe() == model.describe()


@EACH
def test_no_rows_and_no_usable_rows(name):
    table = example_table()
    fitted = built(name).fit(table)
    assert list(fitted.transform(table[:0])) == [*table, "status"]
    assert features(fitted.transform(table[:2].assign(status="not corrected: earlier"))).isna().all(axis=None)


@EACH
def test_empty_and_constant_features_only(name):
    table = example_table().iloc[:, :6].assign(original_glcm_Empty=np.nan, original_glcm_Zero=0.0)
    assert_frame_equal(built(name).fit_transform(table).drop(columns="status"), table)


def test_a_row_that_failed_keeps_its_first_reason_and_stays_out_of_later_fits():
    table = cohort()
    table.loc[0, ["site", "grade"]] = None
    first = ComBat(batch="site", features=names(6)).fit_transform(table)
    result = ComBat(batch="grade").fit_transform(first)
    assert result["status"][0] == "not corrected: site is missing"
    assert features(result)[:1].isna().all(axis=None)
    assert_allclose(features(ZScore().fit_transform(first))[1:], features(ZScore().fit_transform(first[1:])))


def test_marks_survive_later_steps():
    table = cohort().assign(status="extrapolated: earlier")
    assert set(ComBat(batch="site").fit_transform(table)["status"]) == {"extrapolated: earlier"}


@pytest.mark.parametrize("values", [["alive", "dead"], [0, 1], ["ok", "relapsed"]])
def test_a_users_status_is_kept_and_may_be_a_covariate(values):
    table = cohort((30, 30)).assign(status=values * 30)
    expected = ComBat(batch="site", covariates="vital").fit_transform(
        table.rename(columns={"status": "vital"})
    )
    fitted = ComBat(batch="site", covariates="status").fit(table)
    for rows in (slice(None), slice(1)):
        result = fitted.transform(table[rows])
        assert_frame_equal(result, expected.rename(columns={"vital": "input_status"})[rows])
    chained = ComBat(batch="site", covariates="status").fit_transform(ZScore().fit_transform(table))
    assert chained["input_status"].tolist() == values * 30
    assert_allclose(features(chained), (features(expected) - features(table).mean()) / features(table).std())


def test_a_users_status_never_replaces_their_input_status():
    with pytest.raises(InputError, match="input_status"):
        ZScore().fit_transform(cohort().assign(status="dead", input_status="x"))


def test_simulated_rows_are_corrected_but_not_learned_from():
    table = cohort()
    simulated = table.assign(augmentation="poisson", **{FIRST: 99.0})
    few = table[:1].assign(site="Z")
    fitted = ComBat(batch="site").fit(pd.concat([table, simulated, few, simulated[:9].assign(site="Z")]))
    assert fitted.batches_ == ["A", "B", "C"]
    assert_array_equal(
        features(fitted.transform(simulated)), features(ComBat(batch="site").fit(table).transform(simulated))
    )


@pytest.mark.parametrize("size", [10, 300])
@pytest.mark.parametrize(
    "kind", ["csv", "float32", "Float64", "Int64", "int64", "object", "str", "double[pyarrow]"]
)
def test_every_way_to_store_numbers_gives_the_same(size, kind):
    table = cohort((size, size))
    table[names(12)] = (100 * features(table)).round()
    if kind != "int64":
        table.loc[0, FIRST] = np.nan
    if kind == "csv":
        stored = pd.read_csv(io.StringIO(table.to_csv(index=False)))
    else:
        stored = table.astype(dict.fromkeys(names(12)[::2], kind))
    assert_array_equal(features(ZScore().fit_transform(stored)), features(ZScore().fit_transform(table)))


def test_infinities_count_as_missing():
    table = cohort()
    table.loc[[0, 1], FIRST] = [np.inf, -np.inf]
    expected = ComBat(batch="site").fit_transform(table.replace([np.inf, -np.inf], np.nan))
    assert_frame_equal(ComBat(batch="site").fit_transform(table), expected)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.assign(**{FIRST: "#NAME?"}), f"'{FIRST}' holds '#NAME\\?'"),
        (lambda table: table.assign(**dict.fromkeys(names(12), pd.Timestamp(0))), "not a number"),
        (lambda table: table.drop(columns=FIRST), f"lacks features that were fitted: {FIRST}"),
        (lambda table: table.rename(columns={"site": "Site"}), "no column 'site'. The nearest is 'Site'"),
        (lambda table: pd.concat([table, table["site"]], axis=1), "more than one column named site"),
        (lambda table: table.to_numpy(), "takes a DataFrame"),
    ],
)
def test_unusable_tables(spoil, message):
    with pytest.raises(InputError, match=message):
        ComBat(batch="site").fit(cohort()).transform(spoil(cohort()))


def test_odd_indexes_and_column_names():
    table = cohort()
    odd = table.set_axis(pd.MultiIndex.from_product([["x"] * 25, [None, 1, 1]]))
    odd[7] = "kept"
    result = ComBat(batch="site").fit_transform(odd)
    assert result.index.equals(odd.index)
    assert list(result) == [*odd, "status"]
    assert_array_equal(result[names(12)], features(ComBat(batch="site").fit_transform(table)))


def test_writing_to_the_result_leaves_the_input_alone():
    table = cohort()
    result = ZScore().fit_transform(table)
    result.loc[0, ["age", FIRST]] = 0
    assert_frame_equal(table, cohort())


def test_a_wide_pattern_never_takes_batch_or_covariates_for_features():
    fitted = ComBat(batch="site", covariates=["age", "grade"], features="*").fit(cohort())
    assert fitted.features_ == names(12)


@pytest.mark.parametrize(
    "options",
    [
        {"batch": []},
        {"parametric": "maybe"},
        {"min_batch_size": 1},
        {"batch": {"column": "age", "edges": [3, 1]}},
    ],
)
def test_options_given_in_python_are_checked(options):
    with pytest.raises(InputError, match=f"wrong option. {next(iter(options))}"):
        ComBat(**{"batch": "site", **options}).fit(cohort())


def test_a_clone_is_unfitted_and_so_is_a_corrector_whose_fit_failed():
    table = cohort()
    fitted = ComBat(batch="site", covariates="grade").fit(table)
    with pytest.raises(NotFittedError):
        clone(fitted).transform(table)
    for arguments in ([table[:3]], [table, table["grade"]]):
        with pytest.raises(InputError):
            fitted.fit(*arguments)
        with pytest.raises(NotFittedError):
            fitted.transform(table)


@pytest.mark.parametrize(
    "wrong", [lambda values: values[:, 1:], lambda values: None, lambda values: values.astype(str)]
)
def test_a_wrong_result_names_the_package(wrong):
    class Broken(Centre):
        def correct(self, values, rows):
            return wrong(values)

    with pytest.raises(PluginError, match="'centre' of the package tests"):
        Broken(batch="site").fit_transform(cohort())


def test_dropped_features_are_gone_for_the_next_step():
    class Dropper(ZScore):
        def learn(self, values, rows):
            super().learn(values, rows)
            self.drop(np.arange(12) % 3 == 0, "unstable")

    result = make_pipeline(Dropper(), ZScore(), radharm.KeepFeatures()).fit_transform(cohort())
    assert list(result) == [name for at, name in enumerate(names(12)) if at % 3]
    assert_allclose(result, ZScore().fit_transform(cohort())[list(result)])


def test_the_summary_says_what_was_learned():
    table = cohort((20, 30, 2)).assign(original_glcm_Flat=1.0)
    assert ComBat(batch="site").fit(table).summary().splitlines() == [
        "combat: corrects 12 of 13 features, fitted on 50 rows",
        "  batches of site: A (20), B (30)",
        "  rows left out of the fit (2): site 'C' had fewer than 5 subjects in the fit",
        "  left alone (1), constant: original_glcm_Flat",
    ]


def test_which_correctors_apply_to_a_comparison():
    options = {
        name: lookup("corrector", name).options_for(["acq_kernel"], subject="patient_id") for name in STEPS
    }
    assert options["lrm"] == {"predictors": ["acq_kernel"]}
    assert options["combat"] == {"batch": ["acq_kernel"], "subject": "patient_id"}
    assert Centre.options_for(["acq_kernel"]) == {"batch": ["acq_kernel"]}
    assert options["zscore"] == {}
    assert options["exposure"] is None
    assert built("exposure").options_for(["Exposure"], subject="roi") == {
        "exposure": "Exposure",
        "subject": "roi",
    }


def test_a_pipeline_may_ask_for_pandas_output():
    pipeline = make_pipeline(ComBat(batch="site"), radharm.KeepFeatures(), StandardScaler())
    assert list(pipeline.set_output(transform="pandas").fit_transform(cohort())) == names(12)


@pytest.mark.parametrize("name", ["svd", "covbat"])
def test_a_wild_value_that_shifts_its_rows_other_features_is_marked(name):
    table = cohort()
    fitted = lookup("corrector", name)(batch="site").fit(table)
    table.loc[0, FIRST] = -9999
    status = fitted.transform(table)["status"].tolist()
    assert status[0].startswith("extrapolated: ")
    assert status[0].endswith(f"a wild {FIRST} shifts the other features")
    assert status[1:] == ["ok"] * 74


def test_a_column_under_another_name_than_in_the_fit():
    with pytest.raises(InputError, match=r"nearest is 'sites'\. combat was fitted with 'site'"):
        ComBat(batch="site").fit(cohort()).transform(cohort().rename(columns={"site": "sites"}))


def test_a_number_too_large_to_square_is_named():
    table = cohort()
    table.loc[[0, 1], FIRST] = [np.inf, -1e300]
    with pytest.raises(InputError, match=rf"'{FIRST}' holds -1e\+300, which is too large"):
        ComBat(batch="site").fit(table)


def test_a_wide_pattern_spares_the_outcome_and_what_later_steps_read():
    table = cohort().assign(grade=np.arange(75) % 2, coil=np.arange(75) % 3)
    steps = [{"use": "combat", "batch": "site"}, {"use": "combat", "batch": "coil", "covariates": "age"}]
    config = {"features": "*", "correctors": steps, "evaluate": {"target": "grade"}}
    result = radharm.fit(table, config).apply(table)
    assert_frame_equal(result[["grade", "coil", "age"]], table[["grade", "coil", "age"]])
    assert "left_raw" not in result


def test_state_that_a_model_file_would_lose_is_refused(tmp_path):
    model = radharm.fit(cohort(), {"correctors": [{"use": "zscore"}]})
    model.steps[0].extra = 1
    with pytest.raises(PluginError, match="the name of extra must end in `_`"):
        model.save(tmp_path / "model.rhm")
