import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import wilcoxon
from sklearn.linear_model import LinearRegression

from radharm.data.status import ADOPT_HINT, Cause
from radharm.errors import InputError
from radharm.plugin.fitting.agreement import correctability, evaluation
from radharm_plugins.correctors.exposure import Exposure
from tests.correctors.tables import (
    CALIBRATION,
    features,
    ladder,
    names,
    phantom_scores,
    phantom_table,
    refusal,
)

MODELS = pytest.mark.parametrize("model", ["auto", "additive"])

HINT = "; `radharm adopt` can add it from a phantom"


@pytest.fixture(scope="module")
def phantom(data):
    return phantom_table(data)


def calibrate(table, **options):
    return Exposure(**{"subject": "roi_name", "reference": 200, **options}).fit(table)


def error(result, truth):
    return np.median(np.abs(features(result) / truth - 1))


def test_additive_gives_the_papers_62_62_and_47(phantom):
    before, material = features(phantom).to_numpy(), phantom["ROI_name"].to_numpy()
    after = features(Exposure(model="additive", **CALIBRATION).fit_transform(phantom)).to_numpy()
    correctable = correctability(before, material, phantom["Exposure"].to_numpy(), 200) > 2
    scores = evaluation(before, after, material)[:, correctable]

    def above(level, alpha):
        return (
            (wilcoxon(scores - level, method="approx").pvalue < alpha) & (np.median(scores, 0) > level)
        ).sum()

    assert (correctable.sum(), above(1, 0.01), above(2, 0.05)) == (62, 62, 47)


def test_additive_is_the_papers_regression(phantom):
    values = features(phantom)
    targets = values[phantom["Exposure"] == 200].groupby(phantom["ROI_name"]).mean()
    predictors = phantom[["Exposure"]].to_numpy() ** [-0.5, -1]
    regression = LinearRegression().fit(predictors, targets.loc[phantom["ROI_name"]].to_numpy() - values)
    result = features(Exposure(model="additive", **CALIBRATION).fit_transform(phantom))
    assert ((result - values - regression.predict(predictors)).abs() / values.std()).max().max() < 1e-9


def test_auto_beats_the_paper_on_materials_left_out(phantom):
    scores = phantom_scores(Exposure(**CALIBRATION), phantom)
    assert scores["es"][scores["cs"] > 2].median() >= 7
    assert ((scores["es"] > 2) & (scores["p"] < 0.05)).sum() >= 70
    assert scores["kept"].median() >= 0.9


@pytest.mark.parametrize("subjects", [1, 2, 4, 30])
def test_auto_finds_a_multiplicative_effect_for_new_subjects(subjects):
    table, truth = ladder(subjects + 10, seed=subjects)
    new = table["roi_name"] >= subjects
    assert error(calibrate(table[~new]).transform(table[new]), truth[new]) < 0.02


def test_auto_finds_an_additive_effect_and_leaves_a_steady_feature_nearly_alone():
    table, truth = ladder(20, count=2)
    noise = np.random.default_rng(1).normal(0, 0.01, truth.shape)
    table[names(2)] = truth + noise + np.outer(table["acq_exposure_mas"] ** -0.5 - 200**-0.5, [20, 0])
    new = table["roi_name"] >= 12
    result = features(calibrate(table[~new]).transform(table[new]))
    assert (result - truth[new]).std().max() < 0.015


def test_a_value_dependent_effect_is_not_extrapolated_without_bound():
    table, truth = ladder(20, count=1)
    table[names(1)] = truth + (3 - truth) * 0.3 * ((table[["acq_exposure_mas"]].to_numpy() / 200) ** -0.5 - 1)
    fitted = calibrate(table)
    assert error(fitted.transform(table), truth) < 0.01
    giant = table[:1].assign(**{names(1)[0]: 1e6})
    assert_allclose(features(fitted.transform(giant)), 1e6, rtol=0.01)


@MODELS
def test_subjects_with_ladders_of_their_own_and_no_row_at_the_reference(model):
    table, _ = ladder(40, count=1, exposures=(1, 0.7, 0.4), repeats=1)
    table["acq_exposure_mas"] *= 150 + 7 * table["roi_name"]
    truth = table[["roi_name"]].to_numpy() + 10.0
    table[names(1)] = truth + 500 * (1 / table[["acq_exposure_mas"]].to_numpy() - 1 / 200)
    table = table.assign(series_uid=table["roi_name"] // 2, roi_name=table["roi_name"] % 2)
    table["augmentation"] = np.tile([None, "poisson", "poisson"], 40)
    result = calibrate(table, subject=["series_uid", "roi_name"], model=model).transform(table)
    assert_allclose(features(result), truth, rtol=1e-4)


@MODELS
def test_two_settings_with_jitter_give_a_line(model):
    table, truth = ladder(exposures=(99.9, 100.1, 200))
    table[names(12)] = truth + 30 * table[["acq_exposure_mas"]].to_numpy() ** -0.5
    table[names(12)] += np.random.default_rng(0).normal(0, 0.01, truth.shape)
    between = table[:1].assign(acq_exposure_mas=140)
    between[names(12)] = truth[:1] + 30 * 140**-0.5
    result = calibrate(table, model=model).transform(between)
    assert_allclose(features(result), truth[:1] + 30 * 200**-0.5, atol=0.05)


@MODELS
@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"acq_exposure_mas": 400, "acq_kernel": "b ", "acq_kvp": "120"}, "ok"),
        (
            {"acq_exposure_mas": 450},
            "extrapolated: acq_exposure_mas 450 is outside the fitted range, 50 to 400",
        ),
        (
            {"acq_exposure_mas": 10},
            "not corrected: acq_exposure_mas 10 is far outside the fitted range, 50 to 400",
        ),
        ({"acq_exposure_mas": None}, "not corrected: acq_exposure_mas is missing"),
        ({"acq_exposure_mas": "auto"}, "not corrected: acq_exposure_mas 'auto' is not a number"),
        ({"acq_exposure_mas": 0}, "not corrected: acq_exposure_mas is not above zero"),
        ({"acq_kvp": 80}, "not corrected: acq_kvp / acq_kernel '80 / B' was not calibrated" + HINT),
        ({"acq_kernel": "YA"}, "not corrected: acq_kvp / acq_kernel '120 / YA' was not calibrated" + HINT),
        ({"acq_kernel": None}, "not corrected: acq_kernel is missing"),
    ],
)
def test_a_patients_status(model, change, status):
    table, _ = ladder(3)
    result = calibrate(table, model=model).transform(table[:1].drop(columns="roi_name").assign(**change))
    assert result["status"].item() == status
    assert (features(result).isna() == status.startswith("not")).all(axis=None)


def test_each_protocol_has_its_own_calibration():
    (soft, soft_truth), (sharp, sharp_truth) = ladder(seed=1), ladder(seed=2)
    table = pd.concat([soft, sharp.assign(acq_kernel="YA")])
    assert error(calibrate(table).transform(table), np.vstack([soft_truth, sharp_truth])) < 0.02
    assert set(calibrate(soft, protocol=[]).transform(table)["status"]) == {"ok"}


def test_a_protocol_that_cannot_reach_the_reference_is_not_corrected():
    low = ladder(exposures=(10, 20, 40))[0].assign(acq_kernel="YA")
    result = calibrate(pd.concat([ladder()[0], low])).transform(low)
    (status,) = set(result["status"])
    assert re.fullmatch("not corrected: the reference exposure 200 .* 10 to 40", status)


@MODELS
def test_holes_in_the_calibration(model):
    table, _ = ladder()
    holed = table.copy()
    holed.loc[table["roi_name"] == 0, names(1)] = np.nan
    holed.loc[[9, 20], names(2)] = np.nan
    holed[names(3)[2]] = np.nan
    result = features(calibrate(holed, model=model).transform(table))
    assert_allclose(
        result[names(1)], features(calibrate(holed[8:], model=model).transform(table))[names(1)], atol=0.02
    )
    assert result.notna().all(axis=None)


def test_unusable_calibrations():
    table, _ = ladder()
    with pytest.raises(InputError, match="no roi_name has more than one usable acq_exposure_mas"):
        calibrate(table.assign(roi_name=range(len(table))))
    with pytest.raises(InputError, match="reference 2000 is far outside"):
        calibrate(table, reference=2000)
    with pytest.raises(InputError, match="spans several patients"):
        calibrate(table.assign(patient_id=table["roi_name"], roi_name="GTV", augmentation="poisson"))


@pytest.mark.parametrize("sign", [1, -1])
def test_auto_does_not_take_a_quiet_patient_across_zero(sign):
    table, truth = ladder(count=1)
    table[names(1)] = sign * (truth + 500 / table[["acq_exposure_mas"]].to_numpy())
    measured = np.linspace(0, 12, 50)
    patients = pd.DataFrame({names(1)[0]: sign * measured, "acq_exposure_mas": 50})
    result = sign * calibrate(table, protocol=[]).transform(patients)[names(1)[0]]
    assert (result[1:] > 0).all()
    assert result.is_monotonic_increasing
    assert result[0] == 0
    assert_allclose(result[measured > 10], measured[measured > 10] - 7.5, rtol=1e-3)


def test_additive_says_which_features_it_makes_negative():
    table, _ = ladder(count=1)
    assert (
        f"made negative (1), which `model: auto` avoids: {names(1)[0]}"
        in calibrate(table, model="additive").summary()
    )


def test_simulated_exposures_do_not_pull_the_default_reference_below_the_real_scans():
    table, _ = ladder()
    table["augmentation"] = np.where(table["acq_exposure_mas"] < 400, "poisson", None)
    assert calibrate(table, reference=None).reference_ == 400
    low = table.assign(acq_kernel="YA", acq_exposure_mas=table["acq_exposure_mas"] / 2)
    assert set(calibrate(pd.concat([table, low]), reference=None).transform(low)["status"]) == {"ok"}


def test_a_protocol_under_plain_names_is_known_too():
    table = ladder(3)[0].rename(columns={"acq_kernel": "kernel", "acq_kvp": "kVp"})
    status = calibrate(table).transform(table[:1].assign(kernel="YA"))["status"].item()
    assert refusal(status) == ("kVp / kernel '120 / YA'", Cause.UNCALIBRATED)
    assert ADOPT_HINT in status
