"""What a fit may speak for: batches of enough subjects, its own units, and each batch's parameters."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

import radharm
from radharm.data.status import Cause
from radharm.plugin.registry import lookup
from radharm.testing import example_table
from tests.correctors.tables import features, names, phantom_table, refusal

VOLUME = "original_shape_MeshVolume"
INSERTS = ["air", "cork", "wood", "rubber", "resin", "bone"]


def scans(site, patients, rois=("GTV",)):
    rows = pd.DataFrame([(site, patient, roi) for patient in patients for roi in rois])
    values = np.random.default_rng(ord(site)).normal(50 + ord(site) % 4, 5, (len(rows), 6))
    return rows.set_axis(["site", "patient_id", "roi_name"], axis=1).join(
        pd.DataFrame(values, columns=names(6))
    )


def stack(*tables):
    return pd.concat(tables, ignore_index=True)


def fit(table, use="combat", **options):
    option = "predictors" if use == "lrm" else "batch"
    return radharm.fit(table, {"correctors": {"use": use, option: "site", **options}})


TWO_SITES = stack(scans("A", range(20)), scans("B", range(20, 40)))
TOO_FEW = [scans("C", [50] * 6), scans("C", [50], INSERTS), scans("C", [50, 51, 52, 53] * 3)]


@pytest.mark.parametrize("use", ["combat", "adaptive", "covbat", "svd", "lrm"])
@pytest.mark.parametrize("few", TOO_FEW)
def test_a_fit_leaves_out_a_batch_with_many_rows_of_few_patients(use, few):
    [status] = set(fit(stack(TWO_SITES, few), use).apply(few)["status"])
    assert refusal(status) == ("site 'C' had fewer than 5", Cause.TOO_FEW)
    assert "can add it" not in status


@pytest.mark.parametrize("subject", [None, "patient_id", ["patient_id", "roi_name"]])
@pytest.mark.parametrize("few", TOO_FEW)
def test_adopt_counts_patients(subject, few):
    model = fit(TWO_SITES, "adaptive", subject=subject)
    with pytest.raises(radharm.InputError, match="fewer than 5 subjects, counted by patient_id"):
        model.adopt(few)
    assert model.adopt(scans("C", range(50, 55))).steps[0].batches_ == ["A", "B", "C"]


def test_a_few_patients_organs_do_not_pass_for_a_phantom():
    with pytest.raises(radharm.InputError, match=r"A \(2\), B \(2\).*`subject`"):
        fit(stack(scans("A", [1, 2], INSERTS), scans("B", [3, 4], INSERTS)))


@pytest.mark.parametrize("subject", [None, "roi_name", ["patient_id", "roi_name"]])
def test_a_phantoms_inserts_are_its_subjects(subject, tmp_path):
    phantom = stack(scans("A", ["QA"], INSERTS), scans("B", ["QA"], INSERTS))
    fit(phantom, subject=subject).save(tmp_path / "model.rhm")
    model = radharm.load_model(tmp_path / "model.rhm")
    assert model.adopt(scans("C", ["QA"], INSERTS)).steps[0].batches_ == ["A", "B", "C"]
    with pytest.raises(radharm.InputError, match="fewer than 5 subjects"):
        model.adopt(scans("C", ["QA"] * 6, INSERTS[:2]))


def test_a_phantom_may_have_another_id_at_each_site():
    phantom = stack(scans("A", ["QA-A"], INSERTS), scans("B", ["QA-B"], INSERTS))
    assert fit(phantom).steps[0].batches_ == ["A", "B"]


def test_a_few_travellers_do_if_they_are_compared_with_themselves():
    travellers = scans("C", [0, 1, 2] * 2)
    assert fit(stack(TWO_SITES, travellers), subject="patient_id").steps[0].batches_ == ["A", "B", "C"]
    model = fit(TWO_SITES, subject="patient_id")
    assert model.adopt(stack(TWO_SITES, travellers)).steps[0].adopted_["C"].rows == 6
    with pytest.raises(radharm.InputError, match="fewer than 5 subjects"):
        model.adopt(travellers)


def tumours(count, seed):
    """Volumes that differ 1,000-fold, a feature that follows them, a heavy tail and a signed feature."""
    rng = np.random.default_rng(seed)
    volume, site = rng.lognormal(9, 1.7, count), np.resize([0, 1], count)
    values = {
        VOLUME: volume,
        "original_glrlm_GrayLevelNonUniformity": volume / 20 * rng.lognormal(0.3 * site, 0.3),
        "original_glszm_ZoneVariance": rng.lognormal(5 + site, 2.5),
        "original_firstorder_Skewness": rng.normal(0.5 * site, 1),
        "original_firstorder_Entropy": rng.normal(4 + 0.5 * site, 0.4),
        "original_glcm_Idn": rng.uniform(0.8, 1, count),
        "original_glcm_SumEntropy": rng.normal(5 + 0.5 * site, 0.5),
    }
    return pd.DataFrame({"site": np.array(["A", "B"])[site], **values})


@pytest.mark.parametrize("use", ["combat", "adaptive", "covbat", "svd", "lrm"])
@pytest.mark.parametrize("exclude", [[], ["*_shape_*"]])
def test_another_unit_is_marked_and_ordinary_patients_are_not(use, exclude, tmp_path):
    fit(tumours(60, 0), use, exclude=exclude).save(tmp_path / "model.rhm")
    model, new = radharm.load_model(tmp_path / "model.rhm"), tumours(400, 1)
    assert not model.apply(new)["status"].str.contains("another unit").any()
    for columns in ([VOLUME], list(new.columns[1:])):
        for factor in (1000, 0.001):
            status = model.apply(new.assign(**new[columns] * factor))["status"]
            assert status.str.match("extrapolated: .* another unit").all()


@pytest.mark.parametrize("rows", [20, 200])
def test_real_tumours_are_marked_in_another_unit_and_hardly_ever_in_their_own(data, rows):
    table = pd.read_csv(data / "tables/multi_site/lung_six_cohorts.csv.gz")
    table = table.dropna(subset="original_shape_Volume").sample(frac=1, random_state=11)
    fitted, new = lookup("corrector", "zscore")().fit(table[:rows]), table[rows:]
    assert (fitted.transform(new)["status"] != "ok").mean() < 0.03
    in_ml = new.assign(original_shape_Volume=new["original_shape_Volume"] / 1000)
    assert (fitted.transform(in_ml)["status"] != "ok").mean() > 0.99


def test_a_phantom_calibration_marks_patients_only_in_another_unit(data):
    phantom = phantom_table(data)
    liver = pd.read_csv(data / "tables/multi_site/liver_eight_settings.csv.gz")
    liver = liver.rename(columns=lambda name: name.removeprefix("tumor_"))
    shared = list(features(phantom).columns.intersection(liver.columns))
    exposure = lookup("corrector", "exposure")(exposure="Exposure", subject="ROI_name", features=shared)
    exposure.fit(phantom[[*shared, "Exposure", "ROI_name"]])
    assert set(exposure.transform(liver[shared].assign(Exposure=200))["status"]) == {"ok"}
    assert "ok" not in set(exposure.transform((1000 * liver[shared]).assign(Exposure=200))["status"])


@pytest.mark.parametrize("batch", ["acq_kernel", {"column": "acq_kernel", "groups": {"smooth": ["SOFT"]}}])
@pytest.mark.parametrize(
    ("column", "soft", "sharp", "new"),
    [("acq_exposure_mas", 200, 100, 55), ("acq_pixel_spacing_mm", 1, 0.5, 0.5)],
)
def test_a_parameter_is_checked_against_the_rows_own_batch(batch, column, soft, sharp, new, tmp_path):
    table = example_table()
    table[column] = np.where(table["acq_kernel"] == "SOFT", soft, sharp)
    radharm.fit(table, {"correctors": {"use": "combat", "batch": batch}}).save(tmp_path / "model.rhm")
    result = radharm.apply(tmp_path / "model.rhm", table.assign(**{column: new}))
    assert dict(zip(result["acq_kernel"], result["status"], strict=True)) == {
        "SHARP": "ok",
        "SOFT": f"extrapolated: {column} {new} was not seen in this batch in the fit",
    }


@pytest.mark.parametrize(
    ("options", "later", "works"),
    [
        ({}, ["zscore"], True),
        ({}, [{"use": "svd", "batch": "site"}], False),
        ({}, [{"use": "lrm", "predictors": "site"}], False),
        ({"fit_on": {"site": ["A", "B"]}}, [], False),
        ({"fit_on": {"roi_name": "GTV"}}, [], True),
    ],
)
def test_adopt_is_advised_only_where_it_works(options, later, works):
    model = radharm.fit(TWO_SITES, {"correctors": [{"use": "combat", "batch": "site", **options}, *later]})
    new = scans("C", range(50, 60))
    assert set(model.apply(new)["status"].str.contains("radharm adopt")) == {works}
    with nullcontext() if works else pytest.raises(radharm.InputError):
        model.adopt(new)
