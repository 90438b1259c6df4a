"""An ID that recurs at several sites of one table is one subject only if its rows are alike."""

import numpy as np
import pandas as pd
import pytest

import radharm
from radharm.evidence.cohort.preparation import prepare_cohort
from tests.correctors.tables import names


def three_sites(same_people, seed=0, column="site"):
    """Patients 1 to 20 at each site, with correlated features and a large effect of the site."""
    rng = np.random.default_rng(seed)
    people = rng.normal(size=(60, 3)) @ rng.normal(size=(3, 12))
    people = people[np.arange(60) % 20] if same_people else people
    values = people + rng.normal(size=(60, 12)) + np.repeat([0, 3, 6], 20)[:, None]
    table = pd.DataFrame(values, columns=names(12))
    return table.assign(patient_id=np.arange(60) % 20 + 1, **{column: np.repeat(list("ABC"), 20)})


def subjects(table, batch, **keys):
    return len(
        set(prepare_cohort(table, radharm.load_config({"evaluate": {"batch": batch}, **keys})).subjects)
    )


@pytest.mark.parametrize("seed", range(5))
def test_ids_that_restart_are_strangers_and_travellers_are_not(seed):
    assert subjects(three_sites(False, seed, "origin"), "origin") == 60
    assert subjects(three_sites(True, seed, "origin"), "origin") == 20


def test_a_site_counts_though_it_is_not_the_batch_and_shared_ids_overrules_it():
    table = three_sites(False).assign(acq_kernel=["SOFT", "SHARP"] * 30)
    assert subjects(table, "acq_kernel") == 60
    assert subjects(table, "acq_kernel", shared_ids=True) == 20


def test_a_patients_rows_at_one_site_stay_together():
    table = three_sites(False)
    assert subjects(pd.concat([table, table]), "site") == 60


def test_a_correctors_subject_does_not_pair_strangers():
    table = three_sites(False)
    config = {"correctors": {"use": "combat", "batch": "site", "subject": "patient_id"}}
    unique = table.assign(patient_id=range(60))
    results = []
    for each in (table, unique):
        results.append(radharm.fit(each[:40], config).adopt(each).apply(each))
    np.testing.assert_allclose(results[0][names(12)], results[1][names(12)])
    assert results[0]["patient_id"].equals(table["patient_id"])


@pytest.mark.parametrize(
    ("file", "batch", "patterns", "expected"),
    [
        ("lung_six_cohorts.csv.gz", "cohort", None, 976),
        ("travelling_heads.csv", "scanner", "vol_*", 10),
        ("liver_eight_settings.csv.gz", "setting", None, 197),
    ],
)
def test_real_tables_have_their_number_of_subjects(data, file, batch, patterns, expected):
    table = pd.read_csv(data / "tables/multi_site" / file)
    assert subjects(table, batch, features=patterns) == expected


def test_fit_warns_of_restarting_ids_once(caplog):
    table = three_sites(False).assign(grade=[0, 1] * 30)
    step = {"use": "combat", "batch": "site", "subject": "patient_id"}
    radharm.fit(table, {"correctors": step, "evaluate": {"target": "grade"}})
    assert caplog.text.count("different subjects") == 1
