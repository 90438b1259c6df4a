import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline

from benchmarks.dafit import experiment
from radharm.errors import InputError
from radharm.evidence.augmented import Augmented
from radharm.io.tables import write_table
from radharm.plugin.correctors.keep_features import KeepFeatures
from radharm_plugins.augmenters.dafit import Dafit
from radharm_plugins.correctors.stability_filter import StabilityFilter

FEATURES = ["original_glcm_A", "original_glcm_B", "original_glcm_C"]
PAIRS = {"subject": "patient_id", "condition": "scan"}


def cohort(rows, seed=0):
    values = np.random.default_rng(seed).normal(100, 10, (rows, 3))
    return pd.DataFrame(values, columns=FEATURES).assign(patient_id=[f"P{n}" for n in range(rows)])


def retest(shift=(0, 5, -20), sd=(0.1, 2, 8), seed=1, scans=(1, 2)):
    first = cohort(30, seed)
    second = first.copy()
    second[FEATURES] += np.random.default_rng(seed + 100).normal(shift, sd, (30, 3))
    return pd.concat([first.assign(scan=scans[0]), second.assign(scan=scans[1])], ignore_index=True)


def halves(study):
    return study[FEATURES][:30].to_numpy(), study[FEATURES][30:].to_numpy()


def changes(table, **options):
    copies = Dafit(**options).augment(table, FEATURES)
    return copies[FEATURES].to_numpy() - table.loc[copies.index, FEATURES].to_numpy()


def assert_drawn_from(sample, mean, variance):
    standard = (sample - mean) / np.sqrt(variance)
    assert np.abs(standard.mean(axis=0)).max() < 4 / np.sqrt(len(sample))
    assert np.abs(standard.std(axis=0) - 1).max() < 4 / np.sqrt(2 * len(sample))


def test_paired_copies_have_the_mean_and_variance_of_the_differences():
    before, after = halves(study := retest())
    sample = changes(cohort(3000), side_study=study.sample(frac=1, random_state=0), **PAIRS)
    assert len(sample) == 6000
    assert_drawn_from(sample, (after - before).mean(axis=0), (after - before).var(axis=0, ddof=1))


def test_unpaired_copies_have_the_difference_of_means_and_the_sum_of_variances():
    before, after = halves(study := retest())
    sample = changes(cohort(3000), side_study=study, condition="scan")
    variance = after.var(axis=0, ddof=1) + before.var(axis=0, ddof=1)
    assert_drawn_from(sample, after.mean(axis=0) - before.mean(axis=0), variance)


def test_several_studies_add_up(tmp_path):
    rescans, raters = retest(), retest((3, 3, 3), (4, 1, 1), seed=2)
    write_table(rescans, tmp_path / "rescans.csv")
    write_table(raters.rename(columns={"scan": "rater"}).drop(columns=FEATURES[2]), tmp_path / "raters.xlsx")
    studies = [tmp_path / "rescans.csv", {"table": tmp_path / "raters.xlsx", "condition": "rater"}]
    first, second = (np.subtract(*halves(study)[::-1]) for study in (rescans, raters))
    second[:, 2] = 0
    assert_drawn_from(
        changes(cohort(3000), side_study=studies, **PAIRS),
        first.mean(axis=0) + second.mean(axis=0),
        first.var(axis=0, ddof=1) + second.var(axis=0, ddof=1),
    )


def test_copies_move_away_from_the_reference_or_from_the_rows_own_condition():
    study = retest(sd=(0, 0, 0), scans=("test", "retest"))
    shift = np.array([[0, 5, -20]] * 2)
    assert changes(cohort(1), side_study=study, **PAIRS) == pytest.approx(shift)
    assert changes(cohort(1), side_study=study, reference="Retest", **PAIRS) == pytest.approx(-shift)
    own = cohort(2).assign(scan=["retest", "test"])
    assert changes(own, side_study=study, **PAIRS) == pytest.approx(np.vstack([-shift, shift]))


def test_copies_cover_the_other_conditions():
    study = pd.concat([retest((1, 1, 1), 0), retest((7, 7, 7), 0, scans=(1, 3))[30:]])
    assert np.sort(changes(cohort(5), side_study=study, **PAIRS)[:, 0].reshape(5, 2)) == pytest.approx(
        np.array([[1, 7]] * 5)
    )


def test_a_patients_rois_are_paired_by_name():
    lesions = [retest(sd=0, seed=seed).assign(roi_name=f"GTV{seed}") for seed in (1, 2)]
    study = pd.concat(lesions).sample(frac=1, random_state=0)
    assert changes(cohort(1), side_study=study, copies=1, **PAIRS)[0] == pytest.approx([0, 5, -20])


@given(st.lists(st.integers(0, 9), min_size=1, unique=True), st.permutations(FEATURES))
def test_a_row_has_the_same_copies_in_any_company(rows, features):
    table, dafit = cohort(10), Dafit(side_study=retest(), **PAIRS)
    pd.testing.assert_frame_equal(
        dafit.augment(table.loc[rows], features), dafit.augment(table, FEATURES).loc[rows]
    )


def test_equal_rows_and_other_seeds_get_other_noise():
    table = cohort(1).iloc[[0, 0]].reset_index(drop=True)
    samples = [changes(table, side_study=retest(), seed=seed, **PAIRS) for seed in (0, 1)]
    assert np.unique(samples).size == np.size(samples)


def test_the_tables_simulated_rows_are_the_default_study_and_are_not_copied():
    table = retest(sd=0).assign(source_row=[*range(30)] * 2, augmentation=[None] * 30 + ["poisson 50%"] * 30)
    assert changes(table) == pytest.approx(np.array([[0, 5, -20]] * 60))


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        (retest(), {"subject": "patient_id"}, "with `condition`"),
        (retest(), {**PAIRS, "condition": "scna"}, "no column 'scna'. The nearest is 'scan'"),
        (retest()[:30], PAIRS, "two values of scan"),
        (retest()[:32], PAIRS, "fewer than 3 subjects"),
        (retest().drop(columns=FEATURES[1]), PAIRS, "no column for original_glcm_B"),
        (retest().assign(original_glcm_B=np.nan), PAIRS, "too few values of original_glcm_B"),
        (pd.concat([retest()] * 2), PAIRS, "P0 has more than one row of '1'"),
        (retest().replace({"P3": None}), PAIRS, "row 4 has no patient_id"),
        (retest(), {**PAIRS, "reference": "9"}, "'9' is not among"),
        (retest().assign(extraction_settings='{"binWidth": 5}'), PAIRS, "Extract both alike"),
    ],
)
def test_an_unusable_study_is_named_with_its_fault(tmp_path, study, options, message):
    write_table(study, tmp_path / "side.csv")
    table = cohort(4).assign(extraction_settings='{"binWidth": 25}')
    with pytest.raises(InputError, match=f"side.csv: .*{message}"):
        Dafit(side_study=tmp_path / "side.csv", **options).augment(table, FEATURES)


def test_without_a_study_or_simulated_rows_it_asks_for_one():
    with pytest.raises(InputError, match="needs a `side_study`"):
        Dafit().augment(cohort(4), FEATURES)


def test_raw_variation_is_not_added_to_standardized_features():
    table = cohort(20).assign(harmonized_by="zscore")
    table[FEATURES] = stats.zscore(table[FEATURES])
    with pytest.raises(InputError, match="standardized"):
        Dafit(side_study=retest(), **PAIRS).augment(table, FEATURES)


class Witness(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.seen_ = X.assign(y=y)
        return self

    def score(self, X, y):
        return len(set(X["patient_id"]) & set(self.seen_["patient_id"]))


def test_cross_validation_never_trains_on_a_copy_of_a_test_row():
    table = cohort(40).assign(grade=[0, 1] * 20).set_axis([7] * 40)
    model = Augmented(Witness(), Dafit(side_study=retest(), **PAIRS))
    result = cross_validate(model, table, table["grade"], return_estimator=True)
    assert list(result["test_score"]) == [0] * 5
    for fitted in result["estimator"]:
        seen = fitted.estimator_.seen_
        assert len(seen) == 2 * 32
        assert list(seen["y"]) == list(seen["grade"])
        assert not seen[FEATURES[2]].isin(table[FEATURES[2]]).any()


def test_filter_and_dafit_combine_in_a_pipeline_and_a_search(tmp_path):
    write_table(retest(), tmp_path / "side.csv")
    options = {"side_study": tmp_path / "side.csv", **PAIRS}
    table = cohort(60)
    learner = Augmented(make_pipeline(KeepFeatures(), LogisticRegression()), Dafit(**options), originals=True)
    search = GridSearchCV(
        make_pipeline(StabilityFilter(**options), learner),
        {"augmented__estimator__logisticregression__C": [1, 9]},
        cv=2,
    )
    assert cross_val_score(search, table, table[FEATURES[0]] > 100, scoring="roc_auc", cv=2).min() > 0.95


def test_dafit_knows_its_performance_better_than_simple_and_beats_filtering():
    forest = RandomForestClassifier(25, random_state=0)
    means = pd.concat(experiment(seed, 200, (forest,)) for seed in range(2)).groupby("method").mean()
    assert means.at["DAFIT", "error"] < means.at["simple", "error"] / 2
    assert means.at["DAFIT", "actual"] > means.at["filtering", "actual"]
