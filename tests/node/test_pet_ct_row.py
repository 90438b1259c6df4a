"""A PET/CT through the node, in one row and with a model for each modality."""

import numpy as np
import pandas as pd

import radharm
from radharm.simulation import Patient, PetScan
from tests.node.page import page_of
from tests.node.studies import extracted
from tests.node.support import assert_same_rows, pacs, sr_output
from tests.node.test_reports import groups

PET_CT = {
    "roi_names": {"tumour": "GTV*"},
    "sequences": {
        "CT": {"match": {"Modality": "CT"}, "extractor": {"params": "ct-1mm-50hu"}},
        "PET": {"match": {"Modality": "PT"}},
    },
    "wide": True,
}


def test_a_pet_ct_gives_the_command_line_s_row_and_a_status_for_each_modality(bench, tmp_path):
    patient = Patient(shape=(8, 40, 40))
    pet_images = [dataset for dataset in PetScan(patient).datasets() if dataset.Modality == "PT"]
    datasets = [*patient.datasets(), *pet_images]
    raw = extracted(tmp_path, datasets, PET_CT)
    assert raw["roi_name"].item() == "tumour"

    training = pd.concat([raw.assign(patient_id=f"P{number}") for number in range(12)], ignore_index=True)
    features = training.filter(like="_original_").columns
    training[features] *= np.random.default_rng(0).uniform(0.9, 1.1, (12, len(features)))
    training["CT_acq_model"] = [raw["CT_acq_model"].item(), "other"] * 6
    training["PET_acq_model"] = ["one", "other"] * 6
    model = radharm.fit(training, {"correctors": {"use": "combat", "batch": "acq_model"}})
    model.save(tmp_path / "model.rhm")
    expected = model.apply(raw)
    assert (expected["CT_status"].item(), expected["PET_status"].item()[:13]) == ("ok", "not corrected")

    with pacs() as (port, reports):
        route = {"name": "both", "model": str(tmp_path / "model.rhm"), "outputs": [sr_output(port)]}
        bench.start(routes=[route], **PET_CT).receive(datasets)
        bench.outwait()
    assert_same_rows(bench.export(), expected)
    harmonized = groups(reports[0])["tumour (harmonized)"]
    assert "not corrected: PET" in harmonized.pop("Comment")
    assert all(name.startswith("harmonized_CT_") for name in harmonized)
    mean = "CT_original_firstorder_Mean"
    assert harmonized[f"harmonized_{mean}"] == expected[mean].item()


def test_a_model_for_each_modality_of_a_long_table_judges_drift_by_the_row_s_own(bench, tmp_path):
    patient = Patient(shape=(8, 40, 40))
    pet_images = [dataset for dataset in PetScan(patient).datasets() if dataset.Modality == "PT"]
    datasets = [*patient.datasets(), *pet_images]
    raw = extracted(tmp_path, datasets, {})
    training = pd.concat([raw.assign(patient_id=f"P{number}") for number in range(12)], ignore_index=True)
    features = training.filter(like="original_").columns
    training[features] *= np.random.default_rng(0).uniform(0.9, 1.1, (24, len(features)))
    training.loc[12:, "acq_model"] = "other"
    model = radharm.fit(training, {"correctors": {"use": "combat", "batch": "acq_model"}})
    assert model.layout.column
    model.save(tmp_path / "model.rhm")

    bench.start(routes=[{"name": "both", "model": str(tmp_path / "model.rhm")}]).receive(datasets)
    bench.outwait()
    with page_of(bench) as client:
        client.get("/")
    # Each scan lies at the centre of its own modality's calibration.
    assert [drift < 0.67 for (drift,) in bench.database.execute("SELECT drift FROM results")] == [True, True]
