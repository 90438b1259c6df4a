"""Which columns a model corrects, which labels it tells apart, and which rows it can speak for."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import radharm
from radharm.data.columns import feature_columns
from radharm.data.status import ADOPT_HINT, Cause
from radharm_plugins.correctors.combat import ComBat
from tests.correctors.tables import refusal

FEATURES = [f"original_glcm_F{number}" for number in range(4)]
CONFIG = {"correctors": {"use": "combat", "batch": "site"}}


def cohort(first="A", second="B", **columns):
    values = np.random.default_rng(0).normal(size=(20, 4)) + np.repeat([[0], [3]], 10, axis=0)
    return pd.DataFrame(values, columns=FEATURES).assign(site=[first] * 10 + [second] * 10, **columns)


def test_other_families_and_tools_are_features():
    features = [
        *("square_gldzm_ZonePercentage", "wavelet.LLH_ngldm_Energy", "original_fractal_Dimension"),
        *("original.firstorder.Mean", "GLCM_Contrast(IBSI:ACUI)", "GLZLM_SZE", "CONVENTIONAL_HUmean"),
        *("INTENSITY-BASED_Mean", "stat_mean", "morph_volume", "dzm_sde_3d_fbn_n32", "cm_joint_max_d1"),
        "T1_ED_Morphologic_Elongation",
    ]
    others = [
        *("age", "shape", "HISTO_TYPE", "stat_date", "height_cm", "morph_type", "Pain_Intensity_Score"),
        *("original_patient_ID", "original_scan_date", "diagnostics_Mask-original_VoxelNum", "image_spacing"),
    ]
    assert feature_columns(features + others) == features


def test_every_numeric_column_without_a_role_is_named(caplog):
    unknown = {f"texture{number}": 1.5 for number in range(60)}
    table = cohort(**unknown, age=range(20), weight=70, PatientID=7, acq_kvp=120)
    radharm.fit(table, {"exclude": "weight", "correctors": {**CONFIG["correctors"], "covariates": "age"}})
    assert f"stay as they are: {', '.join(unknown)}. " in caplog.text


@pytest.mark.parametrize(
    "labels",
    [("5.1", "5.10"), ("1", "01"), ("100", "1E2"), ("20240131.1", "20240131.2"), ("7", "12345678901234567")],
)
def test_labels_that_are_equal_as_numbers_stay_apart(tmp_path, labels):
    table = cohort(*labels)
    table.to_csv(tmp_path / "all.csv", index=False)
    table[10:].to_csv(tmp_path / "second.csv", index=False)
    (tmp_path / "c.yaml").write_text(f"correctors: {{use: combat, batch: site, reference: {labels[1]}}}")
    expected = ComBat(batch="site", reference="B").fit_transform(cohort())[FEATURES].to_numpy()
    for source in (table, tmp_path / "all.csv", radharm.read_table(tmp_path / "all.csv")):
        model = radharm.fit(source, tmp_path / "c.yaml")
        np.testing.assert_allclose(model.apply(source)[FEATURES], expected)
        np.testing.assert_allclose(model.apply(tmp_path / "second.csv")[FEATURES], expected[10:])


def test_a_new_version_is_not_taken_for_a_known_one():
    model = radharm.fit(cohort("5.1", "02"), CONFIG)
    statuses = model.apply(cohort("5.10", 2))["status"]
    assert refusal(statuses[0]) == ("site '5.10'", Cause.UNSEEN)
    assert statuses[0].endswith(ADOPT_HINT)
    assert statuses[19] == "ok"


@pytest.mark.parametrize(("first", "second", "number"), [("5.1", "5.10", 5.1), ("01", "1", 1)])
@pytest.mark.parametrize(
    "step", [{"use": "combat", "batch": "site"}, {"use": "lrm", "predictors": "site", "categorical": "site"}]
)
def test_a_number_that_fits_two_labels_is_refused(step, first, second, number):
    model = radharm.fit(cohort(first, second), {"correctors": [step]})
    result = model.apply(cohort(number, number))
    reason = f"not corrected: site '{number}' is a number that fits several labels; read it as text"
    assert set(result["status"]) == {reason}
    assert result[FEATURES].isna().all(axis=None)


def test_a_measured_value_is_one_batch_in_any_spelling():
    table = cohort(thickness=["2.5", "2.50"] * 5 + ["5"] * 10)
    assert ComBat(batch="thickness", reference="2.50").fit(table).batches_ == ["2.5", "5"]


def test_a_model_stored_before_codes_were_kept_reads_labels_as_it_learned_them(tmp_path):
    model = radharm.fit(
        cohort("5.1", "2"), {"correctors": {"use": "adaptive", "batch": "site", "reference": "5.1"}}
    )
    expected = model.apply(cohort("5.1", "2"))[FEATURES]
    model.steps[0].keeps_codes_ = False
    model.steps[0].reference = "5.10"
    model.save(tmp_path / "old.rhm")
    assert radharm.apply(tmp_path / "old.rhm", cohort("5.10", "02"))[FEATURES].equals(expected)


SCANNED = {"acq_manufacturer": "GE MEDICAL SYSTEMS", "acq_model": "Revolution", "acq_kvp": 120}
SCANNED |= {"acq_slice_thickness_mm": 2.5, "T2_acq_field_strength_t": 3, "acq_pixel_spacing_mm": 0.7}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"acq_kvp": 80}, "acq_kvp 80"),
        ({"acq_slice_thickness_mm": 5}, "acq_slice_thickness_mm 5"),
        ({"acq_model": "Optima"}, "acq_model 'Optima'"),
        ({"acq_manufacturer": "Philips"}, "acq_manufacturer 'Philips'"),
        ({"T2_acq_field_strength_t": 1.5}, "T2_acq_field_strength_t 1.5"),
        ({"acq_manufacturer": "GE Healthcare", "acq_pixel_spacing_mm": 0.85, "acq_kvp": np.nan}, None),
    ],
)
def test_a_scanner_or_parameter_that_the_fit_never_saw_is_marked(tmp_path, change, reason):
    table = cohort(**SCANNED)
    radharm.fit(table, CONFIG).save(tmp_path / "model.rhm")
    result = radharm.apply(tmp_path / "model.rhm", pd.concat([table[:1], table[:1].assign(**change)]))
    assert result["status"].tolist() == [
        "ok",
        f"extrapolated: {reason} was not seen in the fit" if reason else "ok",
    ]
    np.testing.assert_array_equal(*result[FEATURES].to_numpy())


def test_a_value_between_those_seen_is_marked_under_dicoms_name_too():
    model = radharm.fit(cohort(KVP=[80, 140] * 10), CONFIG)
    assert set(model.apply(cohort(KVP=120))["status"]) == {"extrapolated: KVP 120 was not seen in the fit"}


def test_a_pipeline_raises_for_an_unseen_site_unless_nan_is_asked_for():
    pipeline = make_pipeline(ComBat(batch="site"), radharm.KeepFeatures(), SimpleImputer()).fit(cohort())
    with pytest.raises(radharm.InputError, match=r"10 of 20 rows .* site 'C' was not seen"):
        pipeline.transform(cohort("A", "C"))
    pipeline.set_params(keepfeatures__allow_nan=True)
    assert pipeline[:2].transform(cohort("A", "C")).isna().all(axis=1).tolist() == [False] * 10 + [True] * 10


def test_a_refused_sequence_is_named_only_if_its_features_are_kept():
    one = cohort()[[*FEATURES, "site"]]
    wide = one.add_prefix("CT_").join(one.add_prefix("MR_")).assign(modality="CT+MR")
    steps = [{"use": "combat", "features": f"{name}_orig*", "batch": f"{name}_site"} for name in ("CT", "MR")]
    result = radharm.fit(wide, {"correctors": steps}).apply(wide[:2].assign(MR_site=["C", "A"]))
    for features in (None, "MR_orig*"):
        with pytest.raises(radharm.InputError, match=r"1 of 2 rows .* MR: MR_site 'C' was not seen"):
            radharm.KeepFeatures(features).fit_transform(result)
    assert radharm.KeepFeatures("CT_orig*").fit_transform(result).notna().all(axis=None)


def test_a_scanner_that_only_another_batch_had_is_marked(tmp_path):
    table = cohort(acq_model=["Force"] * 10 + ["Revolution"] * 10, acq_kvp=[80] * 10 + [120] * 10)
    radharm.fit(table, CONFIG).save(tmp_path / "model.rhm")
    new = table.iloc[[0, 10, 11]].assign(acq_model="Force", acq_kvp=[80, 80, 140])
    model = "extrapolated: acq_model 'Force' was not seen in this batch in the fit"
    assert radharm.apply(tmp_path / "model.rhm", new)["status"].tolist() == [
        "ok",
        f"{model}; acq_kvp 80 was not seen in this batch in the fit",
        f"{model}; acq_kvp 140 was not seen in the fit",
    ]
