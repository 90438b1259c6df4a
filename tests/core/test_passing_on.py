"""A model goes from hospital to hospital: it starts from one batch, and holds nothing of one patient."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import radharm
from radharm import InputError
from radharm.config import load_config
from radharm.model.chain import Chain
from radharm.model.file import archive
from radharm.model.scope.training_tables import rows_of_known_tables
from radharm.simulation import SCANNERS, Patient
from radharm.testing import ContractError, check_plugin, example_scans
from radharm.testing.correctors import _numbers_in
from radharm_plugins.correctors.statistics.scales import from_scale
from radharm_plugins.image_correctors.kernel_match import KernelMatch

VOLUME = "original_shape_VoxelVolume"
FEATURES = [f"original_glcm_F{number}" for number in range(8)]
STORED = Path(__file__).with_name("models-v2")


def hospital(site, shift, rows=41):
    """Odd in number, so that a median is a row's value. One feature is skewed, and one has a floor."""
    rng = np.random.default_rng([ord(site), rows])
    age, volume = rng.normal(60, 10, rows), rng.lognormal(8, 1, rows)
    values = rng.normal(size=(rows, 8)) + rng.normal(size=(rows, 1)) + age[:, None] / 20 + shift
    values[:, 0] = np.exp(values[:, 0])
    values[:, 1] = np.maximum(values[:, 1], np.sort(values[:, 1])[rows // 3])
    return pd.DataFrame(values, columns=FEATURES).assign(
        **{VOLUME: volume},
        patient_id=[f"SECRET{site}{row}" for row in range(rows)],
        site=site,
        age=age,
        days=rng.exponential(500, rows),
        acq_exposure_mas=rng.uniform(80, 400, rows),
        acq_pixel_spacing_mm=rng.choice(np.arange(601, 990, 2), rows) / 1000,
    )


def assert_nothing_of_a_patient(model, table, path):
    model.save(path)
    assert not re.search(b"SECRET|1961-07", zipfile.ZipFile(path).read("model.json"))
    stored = [*_numbers_in(archive.read(path))]
    for step in model.steps:
        if step.name == "adaptive":
            stored.append(from_scale(step.normal_.knots, step.normal_.knee).ravel())
    stored = np.sort(np.concatenate(stored))
    stored = np.append(stored[np.isfinite(stored)], np.inf)
    for name in [*FEATURES, VOLUME, "age", "days", "acq_exposure_mas"]:
        own = table[name].drop_duplicates(keep=False).dropna().to_numpy()
        for values in (own, own / 100, np.log(np.abs(own))):
            nearest = stored[np.searchsorted(stored, values - 1e-12 * np.abs(values))]
            assert not np.isclose(nearest, values, rtol=1e-12, atol=0).any(), name


@pytest.mark.parametrize("shift", [0.7, 8])
@pytest.mark.parametrize(
    "step",
    [
        {"use": "adaptive", "batch": "site", "covariates": "age", "smooth": "age"},
        {"use": "combat", "batch": "site", "covariates": "age", "smooth": "age", "keep_size": True},
        {"use": "covbat", "batch": "site", "covariates": "age"},
        {"use": "lrm", "predictors": ["acq_exposure_mas", "age"]},
        {"use": "svd", "batch": "site"},
        {"use": "zscore"},
    ],
    ids=lambda step: step["use"],
)
def test_no_stored_number_is_a_patients_value(step, shift, tmp_path):
    table = pd.concat([hospital(site, shift * at) for at, site in enumerate("ABC")], ignore_index=True)
    table.loc[[0, 1], "site"] = ["1961-07-04", "/SECRET"]
    model = radharm.Model.fit(
        table, radharm.load_config({"correctors": step, "evaluate": {"target": "days"}})
    )
    if step["use"] in ("adaptive", "combat", "covbat"):
        model = model.adopt(new := hospital("D", -shift))
        table = pd.concat([table, new])
    assert_nothing_of_a_patient(model, table, tmp_path / "m.rhm")
    seen = model.chains[""].protocols["acq_pixel_spacing_mm"]["numbers"]
    assert len(seen) <= 6
    assert model.apply(table)["status"].str.startswith("not corrected").sum() <= 2


@pytest.mark.parametrize(
    "step",
    [{"use": "exposure"}, {"use": "exposure", "model": "additive"}],
    ids=str,
)
def test_nor_is_one_of_a_calibration_on_patients(step, tmp_path):
    table = pd.concat([hospital("A", 0)] * 3, ignore_index=True)
    rng = np.random.default_rng(0)
    table["acq_exposure_mas"] = rng.uniform(80, 400, len(table))
    noise = rng.normal(1, 0.01, (len(table), 8))
    table[FEATURES] *= noise * (1 + 5 / np.sqrt(table[["acq_exposure_mas"]].to_numpy()))
    model = radharm.fit(table, {"correctors": {**step, "subject": "patient_id"}})
    assert_nothing_of_a_patient(model, table, tmp_path / "m.rhm")


def test_the_contract_finds_a_stored_maximum():
    class Scale(radharm.Corrector):
        name = "scale"

        def learn(self, values, rows):
            self.largest_ = np.nanmax(values, axis=0)

        def correct(self, values, rows):
            return values / self.largest_

    with pytest.raises(ContractError, match="stores_no_patients_value"):
        check_plugin(Scale())


def test_ids_do_not_become_labels():
    with pytest.raises(InputError, match="IDs in 'patient_id'"):
        KernelMatch(batch="patient_id").fit(example_scans(1))
    step = {"use": "combat", "batch": "site", "covariates": "patient_id"}
    with pytest.raises(InputError, match="name it in `subject`"):
        radharm.fit(pd.concat([hospital("A", 0), hospital("A", 1).assign(site="B")]), {"correctors": step})


def test_only_a_whole_table_is_recognised():
    first, second, other = hospital("A", 0), hospital("B", 1), hospital("C", 1)
    model = radharm.fit({"a": first, "b": second}, {"correctors": {"use": "combat", "batch": "site"}})

    def recognised(*parts):
        return rows_of_known_tables(pd.concat(parts), model.features, model.training_tables).sum()

    assert recognised(other[:7], second[::-1], other[7:]) == 41
    assert recognised(second, first, first) == 123
    assert recognised(first[1:]) == recognised(first[:1]) == 0
    assert sorted(model.training_tables.values()) == [41, 41, 82]


def test_an_old_model_drops_its_digests_of_rows(tmp_path):
    old = radharm.load_model(STORED / "combat.rhm")
    digests = archive.read(STORED / "combat.rhm")["training_rows"]
    assert list(old.training_tables.values()) == [len(digests)]
    table = radharm.read_table(STORED / "input.csv").dropna(subset=old.columns_needed())
    new = (
        pd.concat([table] * 5)
        .assign(**{old.columns_needed()[0]: "new"})
        .drop(columns="patient_id", errors="ignore")
    )
    for model in (old, old.adopt(new)):
        model.save(tmp_path / "m.rhm")
        with zipfile.ZipFile(tmp_path / "m.rhm") as saved:
            assert not any(digests[0].tobytes() in saved.read(name) for name in saved.namelist())
        assert radharm.load_model(tmp_path / "m.rhm").id == model.id


@pytest.mark.parametrize("use", ["combat", "adaptive"])
def test_a_model_starts_at_one_hospital(use, tmp_path):
    step, path = {"use": use, "batch": "site", "covariates": "age"}, tmp_path / "m.rhm"
    first = hospital("A", 0, rows=200)
    with pytest.raises(InputError, match=r"needs two batches.*`reference: A`"):
        radharm.fit(first, {"correctors": step})
    radharm.fit(first, {"correctors": {**step, "reference": "A"}}).save(path)
    for site, shift in (("B", 1.5), ("C", -6)):
        radharm.load_model(path).adopt(hospital(site, shift, rows=200)).save(path)
        later = radharm.apply(path, hospital(site, shift, rows=300))
        assert not later["status"].str.startswith("not").any()
        assert (later[FEATURES[2:]].mean() - first[FEATURES[2:]].mean()).abs().mean() < 0.25
    pd.testing.assert_frame_equal(radharm.apply(path, first)[FEATURES], first[FEATURES], rtol=1e-12)


@pytest.mark.parametrize(
    "later_steps", [[], [{"use": "combat", "batch": "acq_model", "reference": "A"}]], ids=len
)
def test_a_hospital_adopts_its_kernel_to_a_target_made_from_one_kernel(later_steps, tmp_path):
    soft, sharp = replace(SCANNERS[0], model="A"), replace(SCANNERS[1], model="B")
    sharp = replace(sharp, exposure_mas=soft.exposure_mas)
    for folder, scanner, first in (("north", soft, 0), ("south", sharp, 8)):
        for number in range(first, first + 5):
            Patient(number, shape=(6, 64, 64), protocol=scanner).write(tmp_path / folder / str(number))
    config = {
        "correctors": [{"use": "kernel_match", "batch": "acq_kernel"}, *later_steps],
        "extractor": {"params": {"featureClass": {"glcm": ["Correlation"]}, "setting": {"binWidth": 5}}},
    }
    north = radharm.run(tmp_path / "north", config, output=tmp_path / "out", jobs=1)
    model = radharm.adopt(tmp_path / "out" / "model.rhm", tmp_path / "south", jobs=1)
    model.save(tmp_path / "south.rhm")
    assert b"SIM-" not in zipfile.ZipFile(tmp_path / "south.rhm").read("model.json")

    south = radharm.run(tmp_path / "south", model=tmp_path / "south.rhm", output=tmp_path / "own", jobs=1)
    assert set(south.harmonized["status"]) == {"ok"}
    target, before, after = (
        table["original_glcm_Correlation"].mean() for table in (north.harmonized, south.raw, south.harmonized)
    )
    assert abs(after - target) < abs(before - target) / 3


@pytest.mark.parametrize(("patients", "is_noted"), [(1, False), (4, False), (5, True)])
def test_image_correctors_note_no_typical_values_of_few_patients(patients, is_noted):
    table = hospital("A", 0, rows=10).assign(patient_id=np.arange(10) % patients, status="ok")
    table.loc[1:, FEATURES[0]] = np.nan
    chain = Chain.fit(table, load_config({}), FEATURES, True)
    assert list(chain.typical) == (FEATURES[1:] if is_noted else [])
