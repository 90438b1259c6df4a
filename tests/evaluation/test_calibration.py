"""Calibration at a site that was left out, which sees what a score within the site cannot."""

import numpy as np
import pandas as pd
import pytest

import radharm
from radharm.evidence.cohort.outcome import ClassOutcome, SurvivalOutcome
from radharm.evidence.scoring import calibration
from radharm.evidence.statistics import survival
from radharm.evidence.statistics.learners import SplitData
from tests.support import need_module

OUTCOMES = [
    {"target": "sick", "models": "lasso"},
    {"target": "severity", "models": "lasso"},
    {"survival": {"time": "days", "event": "dead"}, "models": "cox"},
]


def cohort(case_mix, scanner):
    """Three sites. `case_mix` makes their patients differ, and `scanner` only their features."""
    rng = np.random.default_rng(0)
    site = np.arange(360) % 3
    severity = rng.normal(case_mix * (site - 1))
    values = severity[:, None] + 0.6 * rng.normal(size=(360, 6)) + scanner * (site - 1)[:, None]
    days, follow_up = rng.exponential(np.exp(-1.5 * severity)), rng.uniform(1, 4, 360)
    table = pd.DataFrame(values).add_prefix("original_glcm_F").assign(site=site, severity=severity)
    return table.assign(sick=severity > 0, days=np.minimum(days, follow_up), dead=days <= follow_up)


def compare(table, outcome):
    settings = {"batch": "site", "split": "batch", "methods": "combat", "adopt_from": 60, "repeats": 2}
    return radharm.compare(table, {"evaluate": settings | outcome}, jobs=1).summary


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_evening_out_different_patients_is_objected_to(outcome):
    summary = compare(cohort(case_mix=0.6, scanner=0), outcome)
    raw, combat = summary["methods"]["none"], summary["methods"]["combat"]
    assert "miscalibrates" in combat["objections"]
    assert combat["error_of_mean"]["mean"] > 2 * raw["error_of_mean"]["mean"]
    assert combat["outcome"]["mean"] == pytest.approx(raw["outcome"]["mean"], abs=0.02)
    assert summary["recommended"] == "none"


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_removing_a_scanner_improves_calibration(outcome):
    summary = compare(cohort(case_mix=0, scanner=1.5), outcome)
    raw, combat = summary["methods"]["none"], summary["methods"]["combat"]
    assert all(combat[metric]["high"] < raw[metric]["low"] for metric in calibration.METRICS)
    assert summary["recommended"] == "combat"


def test_the_errors_of_two_classes_are_the_usual_ones():
    outcome = ClassOutcome(("sick",), ["no", "yes"], np.array([0, 1, 1, 1]))
    risk = np.array([0.1, 0.6, 0.8, 0.5])
    errors = calibration.errors(outcome, np.arange(4), np.column_stack([1 - risk, risk]))
    assert errors == pytest.approx({"forecast_error": 0.46 / 4, "error_of_mean": 0.25})


def test_the_weighted_share_of_events_is_kaplan_meiers():
    rng = np.random.default_rng(0)
    events = survival.Events(rng.integers(1, 12, 80).astype(float), rng.random(80) < 0.6)
    had_event, weights = survival.status_at(6, events)
    times, curve = survival.kaplan_meier(events)
    assert np.mean(weights * had_event) == pytest.approx(1 - curve[times == 6].item())
    assert weights.mean() == pytest.approx(1)


def test_a_site_that_was_not_followed_long_enough_has_no_calibration():
    events = survival.Events(np.array([1.0, 2, 3]), np.array([True, True, False]))
    assert np.isnan(survival.status_at(5, events)[1]).all()


@pytest.mark.parametrize("model", ["cox", "forest", "lasso"])
def test_each_survival_model_forecasts_the_true_risk(model):
    if model == "lasso":
        need_module("sksurv")
    rng = np.random.default_rng(0)
    x = rng.normal(size=(800, 2))
    events = survival.Events(rng.exponential(np.exp(-0.7 * x[:, 0])), np.ones(800, bool))
    outcome = SurvivalOutcome(("days", "dead"), events, np.ones(800, int))
    split = SplitData.standardized(x[:600], x[600:], np.arange(600), 0)
    forecast = calibration.predict(outcome, model, split, np.arange(600)).forecast
    truth = 1 - np.exp(-calibration.horizon(outcome) * np.exp(0.7 * x[600:, 0]))
    assert forecast.mean() == pytest.approx(truth.mean(), abs=0.04)
    if model != "lasso":  # Its penalty is chosen for the order alone, and shrinks the risks to their mean.
        assert np.abs(forecast - truth).mean() < 0.08
