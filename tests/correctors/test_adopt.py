"""Adding new batches to fitted correctors and models."""

import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import radharm
from radharm.cli import build_app
from radharm.data.status import ADOPT_HINT, Cause
from radharm.testing import example_dicom, example_table
from radharm_plugins.correctors.combat import ComBat
from radharm_plugins.correctors.covbat import CovBat
from radharm_plugins.correctors.exposure import Exposure
from tests.correctors.tables import cohort, features, ladder, names, refusal
from tests.support import REPOSITORY

COMBAT = {"use": "combat", "batch": "site", "covariates": ["age", "grade"]}


@pytest.fixture
def sites():
    """The rows of sites A to C, and those of D."""
    table = cohort(sizes=(30, 30, 30, 40))
    return table[table["site"] != "D"], table[table["site"] == "D"]


def test_combat_adopts_as_combatfamily_does(data):
    table = pd.read_csv(data / "tables/multi_site/abide.csv").iloc[:, :25]
    expected = pd.read_csv(data / "tables/multi_site/combatfamily/abide_new_site_nyu.csv", index_col="id")
    new = table[table["site"] == "NYU"].set_index("id")
    combat = ComBat(batch="site", covariates=["age", "sex"], features="lh_*").fit(
        table[table["site"] != "NYU"]
    )
    error = (combat.adopt(new).transform(new)[expected.columns] - expected) / expected.std()
    assert error.abs().to_numpy().max() < 1e-9


@pytest.mark.parametrize(
    "chain",
    [
        [COMBAT],
        [{**COMBAT, "reference": "B", "shrinkage": False}],
        [{**COMBAT, "use": "covbat"}],
        ["zscore", COMBAT, {"use": "combat", "batch": "room", "mean_only": True}, "zscore"],
    ],
)
def test_old_batches_keep_every_bit_and_the_new_one_joins_them(chain, sites, tmp_path):
    old, new = (part.assign(room=np.arange(len(part)) % 2) for part in sites)
    model = radharm.fit(old, {"correctors": chain})
    before = model.apply(old)
    model.adopt(new).save(tmp_path / "new.rhm")
    extended = radharm.load_model(tmp_path / "new.rhm")

    assert extended.parent == model.id != extended.id
    assert model.parent is None
    assert extended.apply(old).drop(columns="harmonized_by").equals(before.drop(columns="harmonized_by"))
    (status,) = set(model.apply(new)["status"])
    assert refusal(status) == ("site 'D'", Cause.UNSEEN)
    assert status.endswith(ADOPT_HINT)
    after = extended.apply(new)
    assert set(after["status"]) == {"ok"}
    assert ((features(after).mean() - features(before).mean()) / features(before).std()).abs().max() < 0.35
    assert re.search(r"adopted D from 40 rows.* 0\.16 SD", extended.describe())


def test_old_rows_keep_their_bits_in_a_table_that_also_has_the_new_batch():
    table = cohort(sizes=(70, 70, 60), count=68)
    old = table["site"] != "C"
    covbat = CovBat(batch="site").fit(table[old])
    extended = covbat.adopt(table)
    for rows in (7, 37, 200):
        assert extended.transform(table[:rows])[old[:rows]].equals(covbat.transform(table[:rows])[old[:rows]])


def test_the_stated_shift_is_about_what_is_left():
    left = []
    for seed in range(8):
        table = cohort(sizes=(150, 150, 400), seed=seed)
        new = table[table["site"] == "C"]
        combat = ComBat(batch="site", covariates=["age", "grade"]).fit(table[table["site"] != "C"])
        extended = combat.adopt(new[:10])
        result = extended.transform(table)
        old_rows, new_rows = features(result[result["site"] != "C"]), features(result.loc[new.index[10:]])
        left += list((new_rows.mean() - old_rows.mean()) / extended.pooled_sd_)
    assert np.sqrt(np.mean(np.square(left))) == pytest.approx(extended.adopted_["C"].shift_left, rel=0.25)


def test_covbat_moves_components_little_from_few_rows():
    table = cohort(sizes=(80, 80, 5), count=20)
    extended = CovBat(batch="site").fit(table[table["site"] != "C"]).adopt(table)
    assert np.abs(np.log(extended.score_scale_[-1])).max() < 0.3


def test_adopting_one_by_one_equals_adopting_together():
    table = cohort(sizes=(30, 30, 20, 20))
    model = radharm.fit(table[table["site"] < "C"], {"correctors": {**COMBAT, "use": "covbat"}})
    first = model.adopt(table[table["site"] == "D"])
    second = first.adopt(table)
    assert second.parent == first.id
    np.testing.assert_allclose(features(second.apply(table)), features(model.adopt(table).apply(table)))


def test_a_new_scanner_counts_as_seen_in_its_own_batch_only(sites):
    old, new = (
        sites[0].assign(acq_model="Force", acq_kvp=120),
        sites[1].assign(acq_model="Aquilion", acq_kvp=80),
    )
    model = radharm.fit(old, {"correctors": COMBAT})
    extended = model.adopt(new)
    assert set(extended.apply(new)["status"]) == {"ok"}
    assert extended.apply(new.assign(acq_kvp=140))["status"].str.contains("acq_kvp 140 was not seen").all()
    moved = old.assign(acq_model="Aquilion")
    assert set(extended.apply(moved)["status"]) == set(model.apply(moved)["status"]) != {"ok"}


def test_a_known_kernel_name_of_another_maker_is_a_new_batch(sites):
    old, new = sites
    old = old.assign(acq_kernel=old["site"], acq_manufacturer="GE")
    new = new.assign(acq_kernel="A", acq_manufacturer="Canon")
    combat = ComBat(batch="acq_kernel").fit(old)
    extended = combat.adopt(pd.concat([new, new.assign(acq_kernel="FC")]))
    assert extended.batches_ == ["A", "B", "C", "A (CANON)", "FC"]
    assert extended.transform(old).equals(combat.transform(old))
    assert (
        extended.transform(new.assign(acq_kernel="FC", acq_manufacturer="GE"))["status"]
        .str.contains("not")
        .all()
    )


def test_a_batch_that_was_too_small_can_be_adopted(sites):
    old, new = sites
    extended = ComBat(batch="site").fit(pd.concat([old, new[:3]])).adopt(new)
    assert extended.small_batches_ == {}
    assert set(extended.transform(new)["status"]) == {"ok"}


@pytest.mark.parametrize("method", [ComBat, CovBat])
def test_awkward_features_of_a_new_batch_harm_no_other(method, sites):
    old, new = sites
    constant, empty, single = names(3)
    awkward = new.assign(**{constant: 7.0, empty: np.nan, single: [9.0] + [np.nan] * 39})
    result = features(method(batch="site", covariates="age").fit(old).adopt(awkward).transform(awkward))
    assert result.isna().equals(features(awkward).isna())
    assert (result.stack().dropna() - 10).abs().max() < 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda new: new.assign(site="a"), "finds no new batch; it knows 'A', 'B', 'C'"),
        (lambda new: new[:4], "site 'D' has fewer than 5 subjects"),
        (lambda new: new.assign(age=np.nan), r"age is missing \(40\)"),
        (lambda new: new.assign(site=None), "site is missing"),
        (lambda new: new.drop(columns="age"), "no column 'age'"),
        (lambda new: new.drop(columns=names(1)), "lacks features"),
        (lambda new: new.assign(harmonized_by="abc"), "fitted on raw features"),
        (
            lambda new: new.assign(extraction_settings='{"binWidth": 5}'),
            "Extract them with the model's settings",
        ),
    ],
)
def test_a_table_that_cannot_be_adopted_says_why(change, message, sites):
    model = radharm.fit(sites[0].assign(extraction_settings='{"binWidth": 25}'), {"correctors": COMBAT})
    with pytest.raises(radharm.InputError, match=message):
        model.adopt(change(sites[1]))


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (["zscore"], "No step of the model corrects by batch"),
        ([{"use": "lrm", "predictors": "site"}], "lrm cannot adopt these rows: site 'D' was not seen"),
        ([COMBAT, {"use": "lrm", "predictors": "site"}], "lrm cannot adopt 'D'"),
        ([{"use": "lrm", "predictors": "site"}, COMBAT], "lrm cannot adopt"),
    ],
)
def test_a_step_that_cannot_adopt_says_so(chain, message, sites):
    with pytest.raises(radharm.InputError, match=message):
        radharm.fit(sites[0], {"correctors": chain}).adopt(sites[1])


def test_a_subclass_that_learns_more_does_not_inherit_adoption(sites):
    class More(ComBat):
        def learn(self, values, rows):
            super().learn(values, rows)
            self.more_ = np.zeros(len(self.batches_))

    more = More(batch="site").fit(sites[0])
    assert "adopt" not in more.transform(sites[1])["status"].iloc[0]
    with pytest.raises(radharm.InputError, match="cannot adopt 'D': the method has no way"):
        more.adopt(sites[1])


def test_combat_of_format_1_says_what_it_lacks():
    model = radharm.load_model(REPOSITORY / "tests/core/models-v1-single/combat.rhm")
    columns = dict.fromkeys(model.columns_needed(), "new")
    table = pd.DataFrame(np.ones((9, len(model.features))), columns=model.features).assign(**columns)
    with pytest.raises(radharm.InputError, match="format 1 lacks the features' pooled means"):
        model.adopt(table)


@pytest.mark.parametrize("form", ["auto", "additive"])
def test_exposure_adopts_a_phantom_as_a_fit_on_it_would(form):
    old, new = ladder()[0], ladder(seed=1, exposures=(100, 200, 800))[0].assign(acq_kernel="C")
    options = {"subject": "roi_name", "reference": 200, "model": form}
    exposure = Exposure(**options).fit(old)
    assert exposure.transform(new)["status"][0].endswith("`radharm adopt` can add it from a phantom")
    extended = exposure.adopt(new)
    assert extended.transform(old).equals(exposure.transform(old))
    assert extended.transform(new).equals(Exposure(**options).fit_transform(new))
    assert extended.seen_["ranges"] == {"acq_exposure_mas": [50, 800]}
    with pytest.raises(radharm.InputError, match="one exposure only"):
        exposure.adopt(new.assign(acq_exposure_mas=200))
    with pytest.raises(radharm.InputError, match="far from the reference"):
        exposure.adopt(new.assign(acq_exposure_mas=new["acq_exposure_mas"] / 10))


def test_the_command_adopts_tables_and_never_replaces_its_input(sites, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    radharm.fit(sites[0], {"correctors": COMBAT}).save("old.rhm")
    # pyradiomics' tables have a manifest's columns.
    sites[1].assign(Image="a.nii", Mask="b.nii").to_csv("d.txt", sep="\t", index=False)
    result = CliRunner().invoke(build_app(), ["adopt", "old.rhm", "d.txt", "-o", "new.rhm"])
    assert result.exit_code == 0
    assert "adopted D from 40 rows" in result.output
    assert radharm.load_model("new.rhm").parent == radharm.load_model("old.rhm").id
    result = CliRunner().invoke(build_app(), ["adopt", "old.rhm", "d.txt", "-o", "old.rhm"])
    assert isinstance(result.exception, radharm.InputError)


def test_images_are_adopted_like_their_table(tmp_path):
    scans = example_dicom(tmp_path / "scans", patients=4)
    new = radharm.extract(scans, jobs=1)
    shown = features(example_table()).columns.intersection(new.columns).tolist()
    step = {"use": "combat", "batch": "modality", "min_batch_size": 2, "features": shown}
    model = radharm.fit(example_table().assign(modality=["X", "Y"] * 40), {"correctors": step})
    extended = radharm.adopt(model, scans, jobs=1)
    assert extended.steps[0].batches_ == ["X", "Y", "CT"]
    assert extended.id == model.adopt(new).id
