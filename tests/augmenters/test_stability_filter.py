import numpy as np
import pandas as pd
import pytest
from scipy import stats

import radharm
from radharm.errors import InputError
from radharm.io.tables import write_table
from radharm_plugins.correctors.stability_filter import StabilityFilter
from tests.augmenters.test_dafit import FEATURES, PAIRS, cohort, halves, retest


def kept(study, **options):
    return [name for name in StabilityFilter(**options).fit(study).transform(cohort(2)) if name in FEATURES]


def test_the_ccc_threshold_falls_where_lins_formula_puts_it():
    before, after = (half[:, 1] for half in halves(retest()))
    lin = (
        2 * np.cov(before, after, ddof=0)[0, 1] / (before.var() + after.var() + (before - after).mean() ** 2)
    )
    assert kept(retest(), threshold=lin - 1e-9, **PAIRS) == FEATURES[:2]
    assert kept(retest(), threshold=lin + 1e-9, **PAIRS) == FEATURES[:1]


@pytest.mark.parametrize(("subject", "t_test"), [(None, stats.ttest_ind), ("patient_id", stats.ttest_rel)])
def test_the_t_test_drops_what_differs(subject, t_test):
    study = retest((0, 1, -20))
    expected = list(np.compress(t_test(*halves(study)).pvalue >= 0.05, FEATURES))
    assert 0 < len(expected) < 3
    assert kept(study, subject=subject, condition="scan", test="t-test") == expected


@pytest.mark.parametrize("test", ["ccc", "t-test"])
def test_an_unchanged_feature_stays_and_an_unmeasured_one_goes(test):
    study = retest(0, 0).assign(original_glcm_B=0.1, original_glcm_C=np.nan)
    assert kept(study, test=test, **PAIRS) == FEATURES[:2]


def test_a_model_drops_what_any_study_finds_unstable_and_then_needs_no_study(tmp_path):
    studies = [tmp_path / "a.csv", tmp_path / "b.csv"]
    write_table(retest(), studies[0])
    write_table(retest((30, 0, 0)), studies[1])
    config = {"correctors": [{"use": "stability_filter", "side_study": studies, **PAIRS}]}
    radharm.fit(cohort(9), config).save(tmp_path / "stable.rhm")
    for path in studies:
        path.unlink()
    result = radharm.load_model(tmp_path / "stable.rhm").apply(cohort(3))
    pd.testing.assert_frame_equal(result.filter(like="original_"), cohort(3)[[FEATURES[1]]])


def test_it_refuses_to_drop_everything_and_to_take_a_ccc_without_pairs():
    with pytest.raises(InputError, match="would drop all 3"):
        kept(retest(50), **PAIRS)
    with pytest.raises(InputError, match="needs pairs"):
        kept(retest(), condition="scan", test="ccc")
