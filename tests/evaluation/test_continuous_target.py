"""An outcome that is a number."""

import numpy as np
import pytest
from scipy import stats

import radharm
from radharm.evidence.cohort.outcome import ClassOutcome, ContinuousOutcome, read_outcome
from radharm.options.evaluate import Evaluate
from tests.evaluation.cohorts import simulate


def with_age(site_gap=0, **design):
    """A cohort whose first five features rise with age. `site_gap` is in years."""
    table = simulate(rows=120, features=10, biology=0, **design)
    table["age"] = np.random.default_rng(1).normal(60, 10, 120) + site_gap * (table["acq_kernel"] == "SHARP")
    for number in range(5):
        table[f"original_glcm_F{number}"] += (table["age"] - 60) / 10
    return table


def config(**keys):
    return {"evaluate": {"batch": "acq_kernel", "target": "age", "methods": "combat", "repeats": 4, **keys}}


def outcome_of(table, target="age"):
    return read_outcome(radharm.Rows(table), Evaluate(target=target))


def test_the_c_index_is_somers_d_rescaled():
    table = with_age().round({"age": 0})
    prediction = table["original_glcm_F0"].round(1).to_numpy()
    expected = (stats.somersd(table["age"], prediction).statistic + 1) / 2
    assert outcome_of(table).score(np.arange(120), prediction) == pytest.approx(expected)


def test_measurements_are_told_from_classes():
    table = with_age()
    assert isinstance(outcome_of(table.head(15)), ContinuousOutcome)
    assert isinstance(outcome_of(table.assign(age=np.arange(120) % 12)), ClassOutcome)
    with pytest.raises(radharm.InputError, match="numbers and also >89"):
        outcome_of(table.assign(age=[">89", *table["age"][1:]]))


def test_compare_keeps_a_continuous_outcome(tmp_path):
    table = with_age()
    table.loc[:3, "age"] = np.nan
    summary = radharm.compare(table, config(), tmp_path, jobs=1).summary
    assert (summary["recommended"], summary["metric"]) == ("combat", "C-index")
    assert summary["rows_without_outcome"] == 4
    assert all(score["mean"] > 0.7 for score in summary["methods"]["combat"]["outcome_by_model"].values())


@pytest.mark.parametrize(("gap", "objection"), [(8, "shifts_outcome"), (30, "confounded")])
def test_a_difference_in_age_is_not_taken_for_the_scanner(tmp_path, gap, objection):
    chain = {"correctors": [{"use": "combat", "batch": "acq_kernel"}]}
    assert radharm.audit(with_age(gap), config() | chain, tmp_path).summary["do_not_use"] == objection
