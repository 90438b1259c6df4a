"""Where the sites' patients differ in age, a covariate that is kept does not count as the scanner."""

import numpy as np
import pandas as pd
import pytest

import radharm
from radharm.evidence.cohort.preparation import prepare_cohort
from radharm.evidence.patients.covariates import adjustment_for
from radharm.evidence.scanner.effect import measure
from radharm.evidence.scoring.candidates import find_candidates

COMBAT = {"use": "combat", "batch": "site", "covariates": "age"}


def aged(scanner, seed=0, sites=2, rows=160, features=12):
    """The first and the last site lie 2 SD apart in age."""
    rng = np.random.default_rng(seed)
    site = np.arange(rows) % sites
    age = rng.normal(2 * site / (sites - 1))
    values = rng.normal(size=(rows, features)) + np.outer(age, rng.normal(0, 0.7, features))
    values += scanner * rng.normal(size=(sites, features))[site]
    return pd.DataFrame(values).add_prefix("original_glcm_F").assign(site=site, age=50 + 8 * age)


def cohort_of(table, corrector=COMBAT, **evaluate):
    return prepare_cohort(table, radharm.load_config({"correctors": corrector, "evaluate": evaluate}))


@pytest.mark.parametrize("shape", [np.positive, np.exp, np.round])
def test_age_alone_is_no_scanner_effect_in_normal_skewed_or_tied_features(shape):
    aucs = []
    for seed in range(4):
        table = aged(scanner=0, seed=seed, features=30)
        table.iloc[:, :30] = shape(table.iloc[:, :30])
        cohort = cohort_of(table)
        effect = measure(cohort, [cohort.batch], None).effects["site"]["before"]
        assert not effect.detectable
        aucs.append(effect.auc["mean"])
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.08)


def test_the_weights_give_each_batch_the_mean_age_of_the_rest():
    table = aged(scanner=0, sites=3, rows=300)
    weights = adjustment_for(cohort_of(table)).batch_weights
    for site in range(3):
        inside, outside = weights[:, site] * (table.site == site), weights[:, site] * (table.site != site)
        mean_age = np.average(table.age, weights=inside)
        assert np.average(table.age, weights=outside) == pytest.approx(mean_age, abs=0.1)


@pytest.mark.parametrize(("split", "sites"), [("subject", 2), ("batch", 3)])
@pytest.mark.parametrize(("scanner", "recommended"), [(0, "none"), (1, "combat")])
def test_compare_keeps_the_age_and_removes_only_a_scanner(split, sites, scanner, recommended):
    evaluate = {"methods": ["combat", "lrm", "svd"], "repeats": 6, "split": split, "adopt_from": 40}
    table = aged(scanner, sites=sites, rows=80 * sites)
    result = radharm.compare(table, {"correctors": COMBAT, "evaluate": evaluate}, jobs=1)
    assert result.summary["recommended"] == recommended
    assert result.summary["reason"] == ("helps" if scanner else "no_scanner_effect")
    assert result.summary["adjusted_for"] == ["age"]
    assert "patients differ in age" in result.verdict
    if split == "batch":
        assert result.summary["methods"][recommended]["site_shift"]["mean"] < 0.35


def test_every_method_gets_the_configs_curves_and_labels():
    table = aged(scanner=1).assign(stage=np.arange(160) % 3)
    corrector = {**COMBAT, "covariates": ["age", "stage"], "smooth": "age", "categorical": "stage"}
    candidates, _ = find_candidates(cohort_of(table, corrector, methods=["adaptive", "lrm"]))
    options = {candidate.label: candidate.config.correctors[0].options for candidate in candidates[1:]}
    assert list(options["adaptive"]["smooth"]) == ["age"]
    assert list(options["adaptive"]["categorical"]) == ["stage"]
    assert list(options["lrm"]) == ["predictors"]
