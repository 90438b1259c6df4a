"""The tests for confounding equal SciPy's, and `fit` makes them without the slow imports."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from radharm.evidence.cohort.outcome import ClassOutcome, ContinuousOutcome
from tests.evaluation.cohorts import sites

ROWS = np.arange(90)
BATCH = np.repeat([0, 2, 3], [20, 30, 40])


def test_the_chi_square_test_is_scipys():
    labels = np.random.default_rng(0).binomial(2, 0.3 + 0.08 * BATCH)
    expected = stats.chi2_contingency(stats.contingency.crosstab(BATCH, labels).count).pvalue
    found = ClassOutcome(("grade",), list("abc"), labels).confounding(ROWS, BATCH)
    assert found["p"] == pytest.approx(expected, rel=1e-12)


def test_the_kruskal_wallis_test_is_scipys_with_ties():
    ages = np.random.default_rng(0).normal(60 + BATCH, 5).round()
    expected = stats.kruskal(*(ages[code == BATCH] for code in (0, 2, 3))).pvalue
    found = ContinuousOutcome(("age",), ages, [], np.zeros(90, int)).confounding(ROWS, BATCH)
    assert found["p"] == pytest.approx(expected, rel=1e-12)


def test_fit_checks_outcome_and_size_without_the_slow_imports(tmp_path):
    table = sites([20, 20], [20, 20]).assign(original_shape_MeshVolume=np.arange(1.0, 81))
    table.to_csv(tmp_path / "table.csv", index=False)
    config = {"correctors": [{"use": "combat", "batch": "site"}], "evaluate": {"target": "diagnosis"}}
    script = (
        f"import sys, radharm; radharm.fit('table.csv', {config}); "
        "print([name for name in ('numba', 'scipy.stats', 'sklearn') if name in sys.modules])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == "[]"
