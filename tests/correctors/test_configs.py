"""The shipped configs, run as their comments say."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import radharm
from radharm.data.columns import ColumnRoles
from radharm.plugin.fitting.regression import regress
from radharm.recipe.table import widen
from radharm.simulation import SCANNERS, Patient, write_study
from tests.correctors.tables import cohort, features, names
from tests.support import REPOSITORY

CONFIGS = REPOSITORY / "configs"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    write_study(folder := tmp_path_factory.mktemp("study"), patients=16)
    return folder


def kernel_effect(table):
    """The median feature's share of variance that the kernel explains."""
    values = features(table).filter(regex="^(?!.*_shape_)").to_numpy(float)
    return np.median(regress(values, (table[["acq_kernel"]] == "SOFT").to_numpy(float)).r2)


@pytest.mark.parametrize("name", ["adaptive", "combat-svd"])
def test_a_cohort_loses_its_kernel(study, tmp_path, name):
    run = radharm.run(study, CONFIGS / f"{name}.yaml", output=tmp_path, jobs=1)
    assert set(run.harmonized["status"]) == {"ok"}
    assert kernel_effect(run.raw) > 0.3
    assert kernel_effect(run.harmonized) < 0.03


def test_combat_and_svd_are_compared():
    table = cohort((30, 30)).rename(columns={"site": "acq_kernel"})
    table = table.assign(patient_id=range(60), acq_slice_thickness_mm=[2.0, 5.0] * 30)
    config = radharm.load_config(CONFIGS / "combat-svd.yaml")
    config.evaluate.repeats = 2
    assert {"combat", "svd"} <= set(radharm.compare(table, config, jobs=1).summary["methods"])


def test_combat_is_tried_on_survival():
    table = cohort((40, 40), count=4)
    table["acq_slice_thickness_mm"] = np.where(table["site"] == "A", [1.25, 3] * 40, [5, 7.5] * 40)
    table = table.assign(
        patient_id=range(80), days=np.exp(table[names(1)[0]] / 2), event=np.arange(80) % 4 > 0
    )
    config = radharm.load_config(CONFIGS / "combat-survival.yaml")
    config.evaluate.repeats = 2
    assert radharm.fit(table, config).steps[0].batches_ == ["over 3", "up to 3"]
    assert "combat" in set(radharm.compare(table, config, jobs=1).summary["methods"])


def test_a_calibration_brings_a_patients_two_exposures_together(tmp_path):
    def scan(folder, number, exposures):
        for repeat, mas in enumerate(exposures):
            protocol = replace(SCANNERS[0], exposure_mas=mas)
            Patient(number, protocol=protocol, repeat=repeat).write(tmp_path / folder / str(mas))
        return tmp_path / folder

    config = CONFIGS / "exposure.yaml"
    model = radharm.run(
        scan("phantom", 0, (30, 60, 100, 200, 400)), config, output=tmp_path / "a", jobs=1
    ).model
    run = radharm.run(scan("patient", 4, (30, 200)), config, model=model, output=tmp_path / "b", jobs=1)
    before, after = (
        table["original_glcm_Contrast"].diff().abs().iloc[1] for table in (run.raw, run.harmonized)
    )
    assert after < 0.3 * before


def test_lrm_takes_each_sequences_parameters_out_of_a_wide_table():
    config, rng = radharm.load_config(CONFIGS / "lrm.yaml"), np.random.default_rng(0)
    rows = pd.DataFrame({"patient_id": np.arange(60).repeat(3), "sequence": list(config.sequences) * 60})
    for name in config.correctors[0].options["predictors"]:
        rows[name] = rng.choice(["ROW", "COL"], 180) if "direction" in name else rng.uniform(1, 2, 180)
    rows.loc[rows["sequence"] == "T2", ["acq_b_max", "acq_b_count"]] = np.nan
    rows = rows.assign(status="ok", original_glcm_Contrast=20 * rows["acq_te_ms"] + rng.normal(size=180))
    table, _ = widen(rows, ColumnRoles(["original_glcm_Contrast"]), config)
    result = radharm.fit(table, config).apply(table)
    for sequence in config.sequences:
        pair = [f"{sequence}_acq_te_ms", f"{sequence}_original_glcm_Contrast"]
        assert table[pair].corr().iloc[0, 1] > 0.9
        assert abs(result[pair].corr().iloc[0, 1]) < 1e-9
