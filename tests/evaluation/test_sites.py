"""`compare` with `split: batch`, which leaves out one site at a time."""

import numpy as np
import pytest

import radharm
from radharm.evidence.cohort.preparation import prepare_cohort
from radharm.evidence.scoring.left_out_site import choose_sites
from tests.evaluation.cohorts import sites

EVALUATE = {"batch": "site", "split": "batch", "methods": "combat", "repeats": 2}


def compare(table, output=None, **keys):
    return radharm.compare(table, {"evaluate": EVALUATE | keys}, output, jobs=1)


def test_a_site_effect_is_removed_at_sites_that_were_left_out(tmp_path):
    table = sites([30, 30, 30, 3], [30, 30, 30, 3])
    result = compare(table, tmp_path, target="diagnosis", models=["lasso"])
    raw, combat = (result.summary["methods"][name]["sites"] for name in ("none", "combat"))
    assert result.summary["recommended"] == "combat"
    assert list(combat) == ["A", "B", "C"]
    for name, site in combat.items():
        assert (site["adopted_from"], site["rows"]) == (20, 40)
        assert site["site_shift"] < 0.4 < 0.7 < raw[name]["site_shift"]
    assert "under 10 subjects: D" in result.verdict
    assert "Brier score" in result.verdict
    assert "Each batch left out" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_shift_is_the_one_that_was_put_in():
    table = sites([100] * 3, [100] * 3, scanner=0, biology=0)
    table.loc[table["site"] == "C", table.filter(like="glcm").columns] += 0.8
    shift = compare(table, methods="none").summary["methods"]["none"]["sites"]["C"]["site_shift"]
    assert shift == pytest.approx(0.8, abs=0.1)


def test_repeated_rows_do_not_turn_chance_into_a_shift():
    table = sites([100, 100, 10], [100, 100, 10], scanner=0, biology=0)
    once, repeated = (compare(rows, methods="none") for rows in (table, table.loc[table.index.repeat(4)]))
    shifts = [result.summary["methods"]["none"]["sites"]["C"]["site_shift"] for result in (once, repeated)]
    assert shifts[0] == pytest.approx(shifts[1])


def test_sites_that_do_not_differ_are_left_alone():
    assert compare(sites([25] * 3, [25] * 3, scanner=0)).summary["recommended"] == "none"


def test_adoption_never_sees_the_outcome(monkeypatch):
    adopt, columns = radharm.Model.adopt, set()

    def recording(model, table):
        columns.update(table.columns)
        return adopt(model, table)

    monkeypatch.setattr(radharm.Model, "adopt", recording)
    compare(sites([10] * 3, [10] * 3), target="diagnosis", models=["lasso"])
    assert "site" in columns
    assert "diagnosis" not in columns


@pytest.mark.parametrize("people", [20, 35, 60])
def test_no_scored_subject_is_trained_on_or_adopted_from(people):
    table = sites([10] * 3, [10] * 3).sort_values("site").assign(patient_id=np.arange(60) % people)
    cohort = prepare_cohort(table, radharm.load_config({"evaluate": EVALUATE}))
    for site in choose_sites(cohort):
        adopted, scored = site.draw(cohort, 0)
        assert not (site.train & site.rows).any()
        assert adopted.sum() == scored.sum() == 10
        assert set(cohort.subjects[scored]).isdisjoint(cohort.subjects[site.train | adopted])


def test_a_method_that_cannot_adopt_is_not_scored():
    summary = compare(sites([10] * 3, [10] * 3), methods="lrm").summary
    assert "cannot adopt" in summary["failed"]["lrm"]
    assert summary["reason"] == "not_compared"


def test_a_few_travelling_heads_give_no_advice_against_correction(data):
    config = {"features": "vol_*", "evaluate": EVALUATE | {"batch": "scanner", "repeats": 20}}
    result = radharm.compare(data / "tables/multi_site/travelling_heads.csv", config, jobs=1)
    assert result.verdict.startswith("No advice: too few rows")


def test_two_sites_are_too_few():
    with pytest.raises(radharm.InputError, match="needs 3 batches"):
        compare(sites([10] * 2, [10] * 2))
