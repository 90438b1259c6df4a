"""What follows from ROI size is the patients', and is kept."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import radharm
from radharm.toolkit import matching
from radharm_plugins.correctors.adaptive import Adaptive
from radharm_plugins.correctors.combat import ComBat
from tests.correctors import sizes
from tests.correctors.dose_pairs import dose_table, error_ratios
from tests.correctors.sizes import VOLUME, after_adoption, distance, moved, planted, share_left, simulated
from tests.correctors.tables import features, ladder

DEFAULT, OFF = Adaptive(batch="site"), Adaptive(batch="site", keep_size=False)
COMBAT = ComBat(batch="site", keep_size=True)


@pytest.mark.parametrize(("ratio", "spread"), [(3, 0.8), (8, 0.8), (25, 0.4), (25, 0)])
def test_batches_that_differ_in_size_alone_stay(ratio, spread):
    table = simulated(10, ratio, spread)
    assert moved(DEFAULT, table) < 0.15 < moved(OFF, table)
    assert distance(after_adoption(DEFAULT, table)[1], table).mean() < 0.15


@pytest.mark.parametrize("corrector", [DEFAULT, COMBAT])
@pytest.mark.parametrize(("ratio", "outcome"), [(1, 0), (3, 0), (3, 1)])
def test_a_scanner_effect_on_top_of_size_goes(corrector, ratio, outcome):
    table = simulated(10, ratio, outcome=outcome)
    assert share_left(corrector, planted(table, "added"), table) < 0.4


@pytest.mark.parametrize("corrector", [DEFAULT, COMBAT])
def test_size_itself_never_changes(corrector):
    table = planted(simulated(10, 3), "added")
    table["morph_diam"] = np.cbrt(table[VOLUME]) + (table["site"] == "large")
    for result in (corrector.fit_transform(table), after_adoption(corrector, table)[1]):
        pd.testing.assert_frame_equal(result[[VOLUME, "morph_diam"]], table[[VOLUME, "morph_diam"]])


def test_the_volume_is_found_when_it_is_excluded_and_is_not_needed_later():
    table = planted(simulated(10, 3), "added")
    fitted = Adaptive(batch="site", exclude=VOLUME).fit(table)
    assert fitted.size_.columns == [VOLUME]
    expected = features(fitted.transform(table))
    pd.testing.assert_frame_equal(features(fitted.transform(table.drop(columns=VOLUME))), expected)


def test_a_row_without_a_volume_is_corrected_by_adaptive_and_refused_by_combat():
    table = planted(simulated(10, 3), "added")
    table.loc[:1, VOLUME] = [np.nan, 0]
    assert set(DEFAULT.fit_transform(table)["status"]) == {"ok"}
    assert (COMBAT.fit_transform(table)["status"] != "ok").tolist() == [True] * 2 + [False] * 118


def test_across_a_gap_in_size_only_a_certain_effect_goes_and_the_summary_says_so():
    table = simulated(10, 25, 0.4)
    shifted = table.assign(original_glcm_F39=table["original_glcm_F39"] + 10 * (table["site"] == "large"))
    fitted = DEFAULT.fit(shifted)
    left = distance(fitted.transform(shifted), table) / distance(shifted, table).max()
    assert left.max() < 0.4
    assert fitted.size_.groups == [["small"], ["large"]]
    assert "hardly overlap" in fitted.summary()
    assert "hardly overlap" in after_adoption(DEFAULT, table)[0].summary()
    assert "hardly overlap" not in DEFAULT.fit(simulated(10, 3)).summary()


def test_batches_on_each_side_of_a_gap_are_matched_among_themselves(tmp_path):
    truth = simulated(10, 25, 0.4, rows=100)
    second = np.arange(200) // 2 % 2 == 1
    truth["site"] += np.where(second, "2", "1")
    table = truth.assign(**features(truth).mul(np.where(second, 2, 1), axis=0))
    config = {"correctors": [{"use": "adaptive", "batch": "site"}]}
    radharm.fit(table, config).save(tmp_path / "model.rhm")
    model = radharm.load_model(tmp_path / "model.rhm")
    later = simulated(10, 25, 0.4, rows=100).query("site == 'large'").assign(site="later")
    result = pd.concat([model.transform(table), model.adopt(later).transform(later)])
    medians, true = (features(rows).groupby(rows["site"]).median() for rows in (result, truth))
    for first, other in (("small1", "small2"), ("large1", "large2"), ("large1", "later")):
        assert abs(np.log(medians.loc[first] / medians.loc[other])).median() < 0.1
    kept = medians.loc["large1"] / medians.loc["small1"] / (true.loc["large1"] / true.loc["small1"])
    assert abs(np.log(kept)).max() < 0.3


def test_pairs_in_some_batches_do_not_cost_the_others_their_size():
    table = simulated(10, 25, 0.4)
    rescanned = table[table["site"] == "small"].assign(site="rescanned")
    fitted = Adaptive(batch="site", subject="subject").fit(
        pd.concat([table, rescanned.assign(**features(rescanned) * 1.02)])
    )
    assert distance(fitted.transform(table), table).mean() < 0.15


@pytest.mark.parametrize("corrector", [Adaptive, ComBat])
def test_keep_size_needs_a_volume_and_can_name_it(corrector):
    table = planted(simulated(10, 3), "added")
    renamed = table.rename(columns={VOLUME: "extent"})
    for option in (True, "absent"):
        with pytest.raises(radharm.InputError, match="keep_size"):
            corrector(batch="site", keep_size=option).fit(renamed)
    result = corrector(batch="site", keep_size="extent", features=["*glcm*", "extent"]).fit_transform(renamed)
    expected = corrector(batch="site", keep_size=True).fit_transform(table)
    np.testing.assert_allclose(features(result), features(expected))
    assert result["extent"].equals(table[VOLUME])


def test_tables_whose_volumes_have_two_names_keep_size_by_their_area():
    table = simulated(10, 8)
    table["original_shape_SurfaceArea"] = 5 * table[VOLUME] ** (2 / 3)
    names = {"large": "original_shape_Volume", "small": "original_shape_VoxelVolume"}
    parts = {site: rows.rename(columns={VOLUME: names[site]}) for site, rows in table.groupby("site")}
    model = radharm.fit(parts, {"correctors": {"use": "adaptive", "batch": "site"}})
    assert distance(model.transform(table), table).mean() < 0.15


@pytest.mark.parametrize(
    ("factor", "cause"), [(np.nan, "positive"), (-1, "positive"), (1e-3, "unit"), (1e3, "unit")]
)
def test_a_batch_whose_volumes_are_absent_or_in_another_unit_is_refused(factor, cause):
    table = simulated(10, 8)
    table[VOLUME] *= np.where(table["site"] == "large", factor, 1)
    for corrector in [DEFAULT, COMBAT] if cause == "unit" else [DEFAULT]:
        with pytest.raises(radharm.InputError, match=cause):
            corrector.fit(table)
        with pytest.raises(radharm.InputError, match=cause):
            after_adoption(corrector, table)


def test_sizes_that_really_differ_a_thousandfold_are_no_other_unit():
    assert moved(DEFAULT, simulated(10, 1000)) < 0.15


def test_combat_marks_what_it_makes_negative():
    table = simulated(10, 8, 1.5)
    result = COMBAT.fit_transform(table)
    negative = (features(result).loc[:, (features(table) >= 0).all()] < 0).any(axis=1)
    assert negative.any()
    assert result["status"].str.contains("negative").equals(negative)

    table = simulated(10, 1).assign(site=["a", "b", "c"] * 40)
    largest = table.query("site == 'c'").nlargest(10, VOLUME)
    result = ComBat(batch="site").fit(table.query("site != 'c'")).adopt(largest).transform(table)
    negative = result.query(f"site == 'c' and {VOLUME} < 0")
    assert set(negative["status"].str.contains("negative")) == {True}


def test_a_batch_adopted_from_its_smallest_rois_is_not_moved():
    table = simulated(10, 1, rows=150).assign(site=["a", "b", "c"] * 100)
    new = table.query("site == 'c'")
    adopted = Adaptive(batch="site").fit(table.query("site != 'c'")).adopt(new.nsmallest(30, VOLUME))
    assert adopted.size_.adopted_apart == ["c"]
    assert ((features(adopted.transform(new)) - features(new)).abs().mean() / features(new).std()).max() < 0.1


def test_combat_refuses_batches_of_one_size_each():
    with pytest.raises(radharm.InputError, match="keep_size"):
        COMBAT.fit(simulated(10, 25, 0))


@pytest.mark.parametrize("subject", [None, "roi_name"])
def test_one_roi_on_several_voxel_grids_is_no_difference_in_size(subject):
    table, _ = ladder()
    corrector = Adaptive(batch="acq_exposure_mas", subject=subject)
    sized = table.assign(**{VOLUME: 44 + table["acq_exposure_mas"] / 200})
    expected = features(corrector.fit_transform(table))
    pd.testing.assert_frame_equal(features(corrector.fit_transform(sized)), expected)


def test_each_sequence_has_its_own_volume():
    first, second = simulated(10, 3), simulated(11, 1 / 8)
    parts = [part.drop(columns=["site", "subject", "grade"]) for part in (first, second)]
    table = pd.concat([first["site"], parts[0].add_prefix("T1_"), parts[1].add_prefix("T2_")], axis=1)
    assert DEFAULT.fit(table).size_.columns == [f"T1_{VOLUME}", f"T2_{VOLUME}"]
    assert moved(DEFAULT, table) < 0.15


def test_the_config_for_three_modalities_changes_no_volume():
    config = yaml.safe_load((Path(__file__).parents[2] / "configs/ct-mr-pet.yaml").read_text("utf-8"))
    volumes = ["CT_original_shape_MeshVolume", "PET_original_pet_MetabolicVolume"]
    assert matching(volumes, config["exclude"]) == volumes


def test_an_outlier_is_not_thrown_far_beyond_the_table(data):
    table = planted(sizes.split_by_size(sizes.real_cohorts(data, 60)["HarvardRT"]), "added")
    before, after = features(table), features(DEFAULT.fit_transform(table))
    assert ((after.max() - after.min()) / (before.max() - before.min())).max() <= 3


def test_real_cohorts_split_by_size_stay_and_lose_a_planted_shift(data):
    for name, cohort in sizes.real_cohorts(data, 60).items():
        table = sizes.split_by_size(cohort)
        assert moved(DEFAULT, table) < 0.15, name
        assert share_left(DEFAULT, planted(table, "added"), table) < 0.4, name


def test_the_mean_risk_at_a_new_site(data):
    assert sizes.scores_at_new_sites(DEFAULT, sizes.lung_cohorts(data, shape=True), draws=5)[2] <= 0.16


def test_few_features_get_worse_for_a_patient_left_out_of_paired_doses(data):
    table = dose_table(data, "D45f", discs=3, seed=2)
    ratios = error_ratios(Adaptive(batch="site", subject="subject", reference="full"), table, table["scan"])
    assert (ratios < 0.95).sum() <= 5
    assert ratios.median() > 1.5


def test_an_effect_that_adds_to_a_skewed_feature_is_not_taken_to_multiply_it():
    rng = np.random.default_rng(0)
    truth = np.exp(rng.normal(0, 2, (80, 10))).repeat(2, axis=0)
    noisy = np.arange(160) % 2
    values = pd.DataFrame(truth + noisy[:, None] * rng.normal(1, 0.1, truth.shape)).add_prefix(
        "original_glcm_F"
    )
    table = values.assign(site=noisy, subject=np.arange(160) // 2)
    corrector = Adaptive(batch="site", subject="subject", reference="0")
    assert error_ratios(corrector, table, table["subject"] % 2).min() > 3
