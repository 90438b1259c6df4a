"""`adaptive` on many sites: it does no harm, adopts a new site, and learns from travelling subjects."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata
from sklearn.utils.extmath import randomized_svd

import radharm
from radharm_plugins.correctors.adaptive import Adaptive
from radharm_plugins.correctors.adaptive.joint_maps import fit_covariance
from radharm_plugins.correctors.adaptive.rank_tests import centred_ranks
from radharm_plugins.correctors.combat import ComBat
from tests.correctors import many_sites
from tests.correctors.many_sites import error_of_change, follow_up, shifts_after_adoption, site_auc
from tests.correctors.tables import cohort, features, names
from tests.correctors.test_adaptive import study
from tests.correctors.test_awkward_features import awkward


@pytest.fixture(scope="module")
def lung(data):
    return many_sites.six_lung_cohorts(data, count=120)


def test_a_weak_site_effect_gets_no_easier_to_find(lung):
    table = many_sites.weakened(lung, 400, shuffled=0.35)
    changes = [site_auc(Adaptive(batch="site"), table, s, 40) - site_auc(None, table, s, 40) for s in (0, 1)]
    assert np.mean(changes) <= 0.03


def test_features_that_are_functions_of_each_other_still_are():
    table = cohort((100, 100), effect=0.4)
    table["original_glcm_Cube"] = table[names(1)[0]] ** 3
    result = Adaptive(batch="site", fdr=1).fit_transform(table)
    assert (result[names(1)[0]] - table[names(1)[0]]).abs().mean() > 0.01
    assert_allclose(result["original_glcm_Cube"], result[names(1)[0]] ** 3, rtol=1e-4)


def test_without_an_effect_little_moves_even_if_all_features_are_chosen():
    tables = [study(60, seed, effect=0)[0] for seed in range(4)]
    moves = []
    for table in tables:
        result = features(Adaptive(batch="site", fdr=1).fit_transform(table))
        moves.append((result.rank(pct=True) - features(table).rank(pct=True)).abs().mean(axis=None))
    assert np.mean(moves) < 0.005


def test_no_value_is_moved_towards_an_outlier_or_below_a_floor():
    table = cohort((100, 100), effect=0.2)
    floor = table[names(2)[1]].quantile(0.1)
    table[names(2)[1]] = table[names(2)[1]].clip(lower=floor)
    table.loc[0, names(1)] = 1e9
    result = features(Adaptive(batch="site").fit_transform(table))
    assert result[1:].max(axis=None) < 20
    assert result[names(2)[1]].min() >= floor


def test_the_principal_axes_of_a_large_table_are_scikit_learns():
    residuals = np.random.default_rng(0).normal(size=(201, 300))
    found = fit_covariance(residuals, 200)
    standard = residuals / (found.units * np.sqrt(200))
    _, lengths, axes = randomized_svd(standard, 50, n_iter=2, transpose=False, random_state=0)
    assert_allclose(found.variances, lengths**2)
    assert_allclose(np.abs(found.axes @ axes.T), np.eye(50), atol=1e-9)


def test_ranks_are_scipys():
    values = np.random.default_rng(0).normal(size=(30, 4))
    values[:, :2] = values[:, :2].round()
    assert_allclose(centred_ranks(values), (rankdata(values, axis=0) - 0.5) / 30 - 0.5)


def test_an_adopted_cohort_keeps_less_shift_than_with_combat_or_nothing(lung):
    adaptive, combat = (
        pd.concat(
            [shifts_after_adoption(kind(batch="site"), lung, site, 2) for site in ("M-SPORE", "Radboud")]
        )
        .groupby("size")
        .mean()
        for kind in (Adaptive, ComBat)
    )
    assert (adaptive["after"] <= 0.85 * combat["after"]).all()
    assert (adaptive["after"] <= adaptive["before"]).all()
    assert adaptive["said"].between(adaptive["after"] / 2, adaptive["after"] * 2).all()


def test_five_rows_do_little_harm_to_the_cohort_that_needs_least(lung):
    shifts = shifts_after_adoption(Adaptive(batch="site"), lung, "MUMC", 12, (5,)).loc[5]
    assert shifts["after"] < shifts["before"] + 0.05


def site_means(table):
    return features(table).groupby(table["site"]).mean()


@pytest.mark.parametrize("options", [{}, {"reference": "A"}, {"covariates": "age"}], ids=str)
@pytest.mark.parametrize("effect", [0.5, 5])
def test_a_saved_model_adopts_a_site_and_the_old_ones_keep_their_bits(tmp_path, options, effect):
    table = cohort((80, 80, 80), effect=1)
    new = table["site"] == "C"
    table.loc[new, names(12)] += effect
    model = radharm.fit(table[~new], {"correctors": [{"use": "adaptive", "batch": "site", **options}]})
    model.save(tmp_path / "old.rhm")
    radharm.load_model(tmp_path / "old.rhm").adopt(table[new].drop(columns="age")).save(tmp_path / "new.rhm")
    result = radharm.load_model(tmp_path / "new.rhm").apply(table)
    assert_array_equal(features(result)[~new], features(model.apply(table[~new])))
    means = site_means(result)
    assert (means.loc["C"] - means.loc["A"]).abs().mean() < 0.2


def test_a_new_site_is_corrected_in_features_where_the_old_ones_agreed():
    table = cohort((80, 80, 80), effect=0)
    new = table["site"] == "C"
    table.loc[new, names(12)] += 1
    fitted = Adaptive(batch="site").fit(table[~new])
    assert len(fitted.left_alone_) == 12
    result = fitted.adopt(table[new]).transform(table)
    assert_array_equal(features(result)[~new], features(table)[~new])
    assert abs((site_means(result).loc["C"] - site_means(result).loc["A"]).mean()) < 0.15


def test_adoption_does_not_move_a_site_of_healthy_patients_towards_the_ill():
    table, _ = study(600, effect=0, count=20)
    healthy = table[800:].query("not ill").assign(site="C")
    moves = []
    for covariates, rows in (("ill", healthy), ("ill", healthy.drop(columns="ill")), ((), healthy)):
        fitted = Adaptive(batch="site", covariates=covariates).fit(table[:800])
        result = features(fitted.adopt(rows).transform(healthy))
        moves.append(((result - features(healthy)) / features(healthy).std()).mean(axis=None))
    assert max(map(abs, moves[:2])) < 0.1 < moves[2]


def test_a_site_is_adopted_from_subjects_who_were_also_scanned_at_a_known_one():
    table, _ = follow_up(0, case_mix=0)
    unusual = table[features(table).mean(axis=1) > 10.7].query("site == 'A' and visit == 0")[:6]
    rescans = unusual.assign(site="C")
    rescans[names(30)] += 0.5
    adopted = Adaptive(batch="site", subject="subject", reference="A").fit(table)
    result = features(adopted.adopt(pd.concat([unusual, rescans])).transform(rescans))
    assert (result - features(unusual)).abs().mean(axis=None) < 0.05


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("subject", [None, "subject"])
@settings(max_examples=6)
@given(st.integers(0, 9999), st.sampled_from([8, 30]), st.sampled_from([0, 0.2]))
def test_awkward_features_are_adopted_and_a_row_is_the_same_alone(subject, seed, size, holes):
    table = awkward(seed, size, holes)
    fitted = Adaptive(batch="site", subject=subject, fdr=1).fit(table[table["site"] < 2]).adopt(table)
    result = features(fitted.transform(table))
    assert np.isfinite(result).equals(features(table).notna())
    assert_array_equal(features(fitted.transform(table[5:6])), result[5:6])


def test_the_travelling_heads_scanners_come_together(data):
    es = many_sites.travelling_es(
        Adaptive(batch="site", subject="subject"), many_sites.travelling_heads(data)
    )
    assert es.median() >= 1.3


def test_subjects_halve_the_error_of_the_change_of_those_who_change_scanner():
    options = {"batch": "site", "covariates": "visit", "reference": "A"}
    within = error_of_change(Adaptive(subject="subject", **options), seed=0)
    assert within < 0.5 * error_of_change(Adaptive(**options), seed=0)
    assert within < 0.15


def test_subjects_who_stay_in_one_batch_are_said_to_be_of_no_use():
    table = cohort().assign(patient=lambda rows: rows.index)
    fitted = Adaptive(batch="site", subject="patient").fit(table)
    assert "estimated between subjects" in fitted.summary()
    assert_allclose(features(fitted.transform(table)), features(Adaptive(batch="site").fit_transform(table)))
