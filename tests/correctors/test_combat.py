import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from radharm.data.status import ADOPT_HINT, Cause
from radharm.errors import InputError
from radharm_plugins.correctors.combat import ComBat
from radharm_plugins.correctors.covbat import CovBat
from tests.correctors.tables import cohort, features, names, refusal

COVARIATES = {"covariates": ["volume", "matrix"]}
SVA = {
    "parametric": {},
    "nonparametric": {"parametric": False},
    "mean_only": {"mean_only": True},
    "ref_batch": {"reference": "mAs460"},
    "covariates": COVARIATES,
    "covariates_ref_batch": {**COVARIATES, "reference": "mAs460"},
    "nonparametric_covariates": {**COVARIATES, "parametric": False},
}
MODES = [
    {},
    {"parametric": False},
    {"mean_only": True},
    {"shrinkage": False},
    {"covariates": ["age", "grade"]},
]
FIRST = names(1)[0]


def combat(table, **options):
    return features(ComBat(**{"batch": "site", **options}).fit_transform(table))


@pytest.mark.parametrize("case", SVA)
def test_equals_sva(data, case):
    table = pd.read_csv(data / "tables/combat_sva/input.csv")
    expected = features(pd.read_csv(data / f"tables/combat_sva/{case}.csv"))
    result = combat(table, batch="batch", **SVA[case])
    assert ((result - expected).abs() / features(table).std()).to_numpy().max() < 1e-9


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_one_nan_stays_one_nan_and_barely_moves_the_rest(mode):
    table = cohort((200, 300))
    clean = combat(table, **mode)
    table.loc[3, FIRST] = np.nan
    result = combat(table, **mode)
    assert result.isna().equals(features(table).isna())
    assert (result - clean).abs().max().max() < 0.05


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_constant_features_pass_through_and_stay_out_of_the_priors(mode):
    table = cohort()
    extra = {"original_glcm_All": 0.1, "original_glcm_InA": table["age"].where(table["site"] != "A", 0.1)}
    result = combat(table.assign(**extra), **mode)
    assert_array_equal(result[list(extra)], table.assign(**extra)[list(extra)])
    assert_allclose(result[names(12)], combat(table, **mode), rtol=1e-12)


@pytest.mark.parametrize("size", [1, 4])
def test_a_small_batch_is_left_out(size):
    table = cohort((20, 30, size))
    result, small = ComBat(batch="site").fit_transform(table), table["site"] == "C"
    assert set(result["status"][small]) == {
        "not corrected: site 'C' had fewer than 5 subjects in the fit; `radharm adopt` needs as many"
    }
    assert features(result)[small].isna().all(axis=None)
    assert_array_equal(features(result)[~small], combat(table[~small]))


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_row_alone_gets_the_same_bits(mode):
    table = cohort((300, 300))
    fitted = ComBat(batch="site", **mode).fit(table)
    alone = pd.concat(fitted.transform(table.iloc[[row]]) for row in range(10))
    assert_array_equal(features(alone), features(fitted.transform(table))[:10])


@given(st.randoms(use_true_random=True))
def test_row_labels_and_the_order_of_rows_and_columns_do_not_matter(random):
    table = cohort()
    rows, columns = random.sample(range(75), 75), random.sample(list(table), table.shape[1])
    shuffled = table.iloc[rows][columns].set_axis([random.randrange(9) for _ in rows])
    expected = combat(table, covariates="age").iloc[rows]
    assert_allclose(combat(shuffled, covariates="age")[names(12)], expected, rtol=1e-9)
    fitted = ComBat(batch="site", covariates="age").fit(table)
    assert_array_equal(fitted.transform(shuffled)[names(12)], expected)


def test_an_unseen_batch_is_not_a_silent_nan():
    table = cohort()
    result = ComBat(batch="site").fit(table).transform(table[:1].assign(site="Z"))
    assert refusal(result["status"].item()) == ("site 'Z'", Cause.UNSEEN)
    assert result["status"].item().endswith(ADOPT_HINT)
    assert features(result).isna().all(axis=None)


@given(st.sampled_from(MODES), st.sampled_from([1e-30, 1e-12, 1e-4, 1e11]))
def test_units_do_not_matter(mode, factor):
    table = cohort()
    result = combat(table.assign(**{FIRST: table[FIRST] * factor, "age": table["age"] * factor}), **mode)
    assert_allclose(result.assign(**{FIRST: result[FIRST] / factor}), combat(table, **mode), rtol=1e-9)


@pytest.mark.parametrize("levels", [{"A": "x", "B": "y", "C": "y"}, {"A": 1.5, "B": 3, "C": 7}])
def test_a_confounded_covariate_is_an_error_that_names_both(levels):
    table = cohort().assign(stage=lambda table: table["site"].map(levels))
    with pytest.raises(InputError, match="'stage' is confounded with the batch 'site'"):
        combat(table, covariates=["age", "stage"])


def test_constant_and_redundant_covariates_change_nothing():
    table = cohort().assign(sex="f", months=lambda table: 12 * table["age"])
    assert_allclose(combat(table, covariates=["sex", "age", "months"]), combat(table, covariates="age"))


def test_nonparametric_holds_at_600_rows_a_batch():
    result = combat(table := cohort((600, 600), count=200), parametric=False)
    gaps = result.groupby(table["site"]).mean().diff().abs().iloc[-1]
    assert result.notna().all(axis=None)
    assert gaps.median() < 0.1


def test_no_shrinkage_equalizes_means_and_variances():
    by_site = combat(table := cohort(), shrinkage=False).groupby(table["site"])
    assert_allclose(by_site.mean(), np.tile(features(table).mean(), (3, 1)))
    assert_allclose(by_site.std().std(), 0, atol=1e-12)


@pytest.mark.parametrize("corrector", [ComBat, CovBat])
def test_the_reference_keeps_its_values_however_it_is_spelled(corrector):
    table = cohort()
    result = corrector(batch="site", covariates="age", reference=" b").fit_transform(table)
    assert_array_equal(features(result)[table["site"] == "B"], features(table)[table["site"] == "B"])
    with pytest.raises(InputError, match=r"reference 'D' is not among.*'A', 'B', 'C'"):
        corrector(batch="site", reference="D").fit(table)


@pytest.mark.parametrize(("sizes", "count"), [((6, 6), 107), ((9, 9), 1), ((9, 9), 2)])
@pytest.mark.parametrize("mode", MODES[:4], ids=str)
def test_small_tables(sizes, count, mode):
    assert combat(cohort(sizes, count), **mode).notna().all(axis=None)


def test_features_that_are_copies_of_each_other():
    table = cohort(count=1).assign(original_glcm_Copy=lambda table: table[FIRST])
    assert_allclose(combat(table), combat(table, shrinkage=False))


def test_a_feature_that_one_batch_lacks_is_corrected_among_the_others():
    table = cohort()
    holed = table.assign(**{FIRST: table[FIRST].where(table["site"] != "A")})
    fitted, others = ComBat(batch="site", shrinkage=False).fit(holed), table["site"] != "A"
    result = fitted.transform(table)
    assert_allclose(result[FIRST][others], combat(table[others], shrinkage=False)[FIRST])
    assert result[FIRST][~others].isna().all()
    assert set(result["status"][~others]) == {f"extrapolated: combat has no value for {FIRST}"}


def test_a_missing_or_new_covariate_costs_only_its_row():
    table = cohort()
    table.loc[0, "age"] = np.nan
    fitted = ComBat(batch="site", covariates=["age", "grade"]).fit(table)
    table.loc[1, "grade"] = "middle"
    assert fitted.rows_ == 74
    no_age, new_grade, complete = fitted.transform(table)["status"][:3]
    assert refusal(no_age) == ("age", Cause.MISSING)
    assert refusal(new_grade) == ("grade 'middle'", Cause.UNSEEN)
    assert not new_grade.endswith(ADOPT_HINT)
    assert complete == "ok"


def test_text_among_a_covariates_numbers_is_an_error():
    table = cohort().astype({"age": object})
    table.loc[0, "age"] = ">89"
    with pytest.raises(InputError, match="'age' holds numbers and also '>89'"):
        combat(table, covariates="age")


def test_categorical_makes_labels_of_numbers():
    table = cohort().assign(stage=np.arange(75) % 3)
    as_text = combat(table.assign(stage=table["stage"].map("T{}".format)), covariates="stage")
    assert_allclose(combat(table, covariates="stage", categorical="stage"), as_text)


def test_the_outcome_is_refused_as_a_covariate():
    table = cohort()
    with pytest.raises(InputError, match="'grade' is the outcome"):
        ComBat(batch="site", covariates="grade").fit(table, table["grade"] == "high")
    assert ComBat(batch="site", covariates="age").fit(table, table[FIRST]).rows_ == 75


def test_fitting_on_controls_corrects_everyone():
    table = cohort((40, 40))
    expected = ComBat(batch="site").fit(table[table["grade"] == "low"]).transform(table)
    assert_array_equal(combat(table, fit_on={"grade": "LOW"}), features(expected))


def test_batch_variables_in_sequence():
    table = cohort((60, 60)).assign(thickness=np.tile([1, 5], 60))
    table[names(12)] += 3 * (table[["thickness"]] == 5).to_numpy()
    result = combat(ComBat(batch="site").fit_transform(table), batch="thickness")
    for column in ("site", "thickness"):
        assert result.groupby(table[column]).mean().std().max() < 0.4


def test_memory_stays_under_three_tables():
    table = cohort((1000, 1000), count=1200)
    tracemalloc.start()
    ComBat(batch="site", covariates="age").fit_transform(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * table.memory_usage().sum()


@pytest.mark.parametrize("mean_only", [False, True])
def test_covbat_equals_its_definition(mean_only):
    table = cohort()
    scaler = StandardScaler().fit(after_combat := combat(table, mean_only=mean_only).to_numpy())
    pca = PCA().fit(scaler.transform(after_combat))
    scores = pd.DataFrame(pca.transform(scaler.transform(after_combat)))
    leading = scores.iloc[:, : np.argmax(pca.explained_variance_ratio_.cumsum() > 0.95) + 1]
    by_site = leading.groupby(table["site"])
    residuals = leading - by_site.transform("mean")
    scores[leading.columns] = residuals / by_site.transform("std") * residuals.std(ddof=0)
    expected = scaler.inverse_transform(pca.inverse_transform(scores.to_numpy()))
    assert_allclose(features(CovBat(batch="site", mean_only=mean_only).fit_transform(table)), expected)


def test_covbat_removes_a_difference_in_correlation_that_combat_leaves():
    table = cohort((400, 400), effect=0)
    table[names(12)] += (
        1.5 * np.random.default_rng(1).normal(size=(800, 1)) * (table[["site"]] == "A").to_numpy()
    )
    train, test = table[:500], table[500:]

    def gap(corrector):
        correlations = features(corrector.fit(train).transform(test)).groupby(test["site"]).corr()
        return np.abs(correlations.loc["A"] - correlations.loc["B"]).to_numpy().mean()

    assert gap(CovBat(batch="site")) < 0.3 * gap(ComBat(batch="site"))


def test_a_wild_value_in_the_fit_is_pointed_out():
    table = cohort()
    assert "wild value" not in ComBat(batch="site").fit(table).summary()
    table.loc[0, names(1)] = -9999
    assert f"another unit, or use `adaptive`: {names(1)[0]}" in ComBat(batch="site").fit(table).summary()


def test_a_covariate_far_outside_the_fit_is_marked():
    fitted = ComBat(batch="site", covariates="age").fit(cohort())
    usual, code = fitted.transform(cohort()[:2].assign(age=[95, 999]))["status"]
    assert usual == "ok"
    assert code.startswith("extrapolated: age is far outside the fitted range")


def test_a_boolean_covariate_may_come_back_as_text():
    table = cohort().assign(high=lambda rows: rows["grade"] == "high")
    fitted = ComBat(batch="site", covariates="high").fit(table)
    as_text = table.assign(high=table["high"].astype(str).str.upper())
    assert features(fitted.transform(as_text)).equals(features(fitted.transform(table)))


def test_an_empty_covariate_is_named():
    with pytest.raises(InputError, match=r"No row has a value in age\."):
        ComBat(batch="site", covariates=["grade", "age"]).fit(cohort().assign(age=np.nan))
