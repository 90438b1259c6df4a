"""Each statistic against a published example or an independent implementation."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist

from radharm.evidence.scanner.repeats import two_proportion_p
from radharm.evidence.statistics import clusters, splits, survival
from radharm.evidence.statistics.association import FDR, Association
from radharm.plugin.fitting.agreement import ccc, icc
from radharm.plugin.fitting.regression import false_discovery_rates
from tests.support import need_module

# Shrout and Fleiss (1979), table 2: six targets, four judges. They give ICC(2,1) = .29.
JUDGES = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]])


def test_icc_gives_the_published_example():
    assert icc(JUDGES) == pytest.approx(0.29, abs=0.005)


def test_icc_equals_the_mean_squares_of_a_two_way_anova():
    api, formula = need_module("statsmodels.api"), need_module("statsmodels.formula.api")
    ratings = np.random.default_rng(0).normal(size=(9, 3)) + np.arange(9)[:, None] + [0, 1, 3]
    long = pd.DataFrame(ratings).rename_axis(index="s", columns="c").stack().rename("y").reset_index()
    rows, columns, error = api.stats.anova_lm(formula.ols("y ~ C(s) + C(c)", long).fit())["mean_sq"]
    assert icc(ratings) == pytest.approx((rows - error) / (rows + 2 * error + 3 * (columns - error) / 9))


def test_ccc_is_pearsons_r_times_lins_accuracy_factor():
    a, b = JUDGES[:, 0], JUDGES[:, 2]
    scale, shift = a.std() / b.std(), (a.mean() - b.mean()) / np.sqrt(a.std() * b.std())
    assert ccc(a, b) == pytest.approx(stats.pearsonr(a, b).statistic * 2 / (scale + 1 / scale + shift**2))


def test_agreement_treats_each_column_alone():
    a = np.column_stack([JUDGES[:, 0], np.full(6, 0.1), [1, *[np.nan] * 5], [np.inf, *JUDGES[1:, 0]]])
    b = np.column_stack([JUDGES[:, 2], np.full(6, 0.1), np.ones(6), JUDGES[:, 2]])
    pair = JUDGES[:, [0, 2]]
    np.testing.assert_allclose(ccc(a, b), [ccc(*pair.T), 1, np.nan, ccc(*pair[1:].T)])
    np.testing.assert_allclose(icc(np.stack([a, b], axis=1)), [icc(pair), 1, np.nan, icc(pair[1:])])


@given(st.integers(-12, 12), st.floats(-1e4, 1e4))
def test_agreement_ignores_the_unit(power, offset):
    scaled = (JUDGES + offset) * 10.0**power
    assert icc(scaled) == pytest.approx(icc(JUDGES))
    assert ccc(scaled[:, 0], scaled[:, 1]) == pytest.approx(ccc(JUDGES[:, 0], JUDGES[:, 1]))


def test_two_proportion_test_equals_statsmodels():
    ztest = need_module("statsmodels.stats.proportion").proportions_ztest
    assert two_proportion_p(55, 93, 83, 92) == pytest.approx(ztest([55, 83], [93, 92])[1])
    assert two_proportion_p(93, 93, 93, 93) == 1


@pytest.fixture
def cohort():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(150, 4))
    time = np.ceil(10 * rng.exponential(np.exp(-x @ [0.9, -0.6, 0, 0])))
    follow_up = rng.integers(1, 40, 150)
    return x, survival.Events(np.minimum(time, follow_up), time <= follow_up)


def test_cox_equals_statsmodels_with_tied_times(cohort):
    x, events = cohort
    expected = need_module("statsmodels.api").PHReg(events.time, x, events.observed, ties="breslow").fit()
    beta, covariance = survival.cox(x, events)
    np.testing.assert_allclose(beta, expected.params, atol=1e-7)
    np.testing.assert_allclose(np.sqrt(np.diag(covariance)), expected.bse, rtol=1e-5)


@pytest.mark.parametrize("count", [2, 4])
def test_log_rank_equals_statsmodels(cohort, count):
    x, events = cohort
    groups = pd.qcut(x[:, 1], count, labels=False)
    expected = need_module("statsmodels.duration.survfunc").survdiff(events.time, events.observed, groups)[1]
    assert survival.log_rank_p(events, groups) == pytest.approx(expected)


def test_concordance_auc_and_curve_equal_scikit_survival(cohort):
    metrics, util = need_module("sksurv.metrics"), need_module("sksurv.util")
    x, events = cohort
    risk = x[:, 0].round(1)
    right, known = survival.concordant_pairs(events, risk)
    assert right / known == pytest.approx(
        metrics.concordance_index_censored(events.observed, events.time, risk)[0]
    )

    rows, times = np.flatnonzero(events.time < 25)[:60], np.array([2, 5, 11.5])
    y = util.Surv.from_arrays(events.observed, events.time)
    np.testing.assert_allclose(
        survival.time_dependent_auc(events, events[rows], risk[rows], times),
        metrics.cumulative_dynamic_auc(y, y[rows], risk[rows], times)[0],
    )
    curve = need_module("sksurv.nonparametric").kaplan_meier_estimator(events.observed, events.time)
    np.testing.assert_allclose(np.array(survival.kaplan_meier(events))[:, 1:], curve)


def test_backward_selection_keeps_the_real_predictors_and_one_of_two_twins(cohort):
    x, events = cohort
    noise = np.random.default_rng(2).normal(size=(150, 300))
    beta = survival.select_cox(np.column_stack([x, x[:, 0] + 0.01 * noise[:, 0], noise[:, 1:]]), events)
    assert np.count_nonzero(beta) <= 5
    assert np.count_nonzero(beta[[0, 4]]) == 1
    assert beta[0] + beta[4] > 0 > beta[1]


def test_false_discovery_rates_are_scipys():
    p_values = np.random.default_rng(0).uniform(size=(50, 3)).round(2) ** 3
    for given_values in (p_values, p_values[:, 0]):
        assert (false_discovery_rates(given_values) == stats.false_discovery_control(given_values)).all()
    with pytest.raises(ValueError, match="between 0 and 1"):
        false_discovery_rates(np.array([0.1, np.nan]))


@pytest.mark.parametrize("model_df", [1, 2, 10, 1000])
@pytest.mark.parametrize("residual_df", [2, 50, 10**6])
def test_a_feature_is_affected_from_the_f_tests_critical_value_on(model_df, residual_df):
    one = np.ones(1)
    for factor, affected in ((0.999, 0), (1.001, 1)):
        f = one * factor * stats.f.isf(FDR, model_df, residual_df)
        assert Association(one, f, model_df, one * residual_df, one, one > 0, False).affected == affected


def test_two_medoids_finds_the_best_pair():
    z = np.random.default_rng(3).normal(size=(40, 5)) + 1.5 * (np.arange(40) < 15)[:, None]
    distance = cdist(z, z)
    best = min(combinations(range(40), 2), key=lambda pair: distance[list(pair)].min(axis=0).sum())
    assert clusters.share_changed(clusters.two_medoids(z), distance[list(best)].argmin(axis=0)) == 0


def test_purity_gives_the_textbook_example():
    # Manning, Raghavan and Schütze, Introduction to Information Retrieval, figure 16.4.
    labels = np.array(list("xxxxxo" + "xooood" + "xxddd"))
    assert clusters.purity(np.repeat([0, 1, 2], [6, 6, 5]), labels) == pytest.approx(12 / 17)


@given(st.lists(st.integers(0, 30), min_size=2), st.integers(0, 100))
def test_no_split_divides_a_subject(subjects, seed):
    subjects = np.array(subjects)
    strata = np.arange(len(subjects)) % 3
    tests = splits.folds(subjects, strata, 5, seed)
    assert (np.sum(tests, axis=0) == 1).all()
    for test in [*tests, splits.holdout(subjects, strata, [seed])]:
        assert not set(subjects[test]) & set(subjects[~test])


def test_a_holdout_takes_three_tenths_of_each_stratum():
    strata = np.repeat([0, 1], [80, 20])
    assert np.bincount(strata[splits.holdout(np.arange(100), strata, [0])]).tolist() == [24, 6]


def test_intervals_over_overlapping_splits_cover_the_truth():
    rng = np.random.default_rng(4)
    covered = []
    for trial in range(100):
        values = rng.normal(0.5, 0.1, 100)
        tests = [splits.holdout(np.arange(100), np.zeros(100), [trial, repeat]) for repeat in range(50)]
        interval = splits.estimate([values[test].mean() for test in tests])
        covered.append(interval["low"] < 0.5 < interval["high"])
    assert 0.9 <= np.mean(covered) < 1
