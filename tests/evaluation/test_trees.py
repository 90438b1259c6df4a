"""radharm's trees against scikit-learn's."""

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from radharm.evidence.statistics import learners
from radharm.evidence.statistics.trees import ranked_columns, tree_predictions


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_that_tries_every_feature_equals_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack(
        [rng.normal(size=300), rng.lognormal(0, 2, 300), rng.integers(4, size=300), np.ones(300)]
    )
    x = x.astype(np.float32).astype(float)
    y, weights = x[:, 0] + x[:, 2] + rng.normal(size=300), rng.poisson(1, 300) * rng.uniform(1, 2, 300)
    labels, rows, columns = np.digitize(y, [1, 2]), np.flatnonzero(weights), ranked_columns(x, x[:0])

    ours = tree_predictions(columns, rows, weights, y, rng, tried_features=4, min_leaf=5)
    theirs = DecisionTreeRegressor(min_samples_leaf=5).fit(x, y, weights).predict(x[rows])
    np.testing.assert_allclose(ours[:, 0], theirs)
    ours = tree_predictions(
        columns, rows, weights, np.ones(300), rng, classes=labels, tried_features=4, max_depth=2
    )
    theirs = DecisionTreeClassifier(max_depth=2).fit(x, labels, weights).predict_proba(x[rows])
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (learners.forest, RandomForestClassifier(50)),
        (
            learners.boosting,
            GradientBoostingClassifier(n_estimators=50, max_depth=2, max_features="sqrt", subsample=0.7),
        ),
    ],
)
def test_the_ensembles_predict_as_well_as_scikit_learns(ours, theirs):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3400, 16))
    y = (x[:, 0] + x[:, 1] ** 2 + x[:, 2] + rng.normal(size=3400) > 1).astype(int)
    scores = ours(learners.SplitData(x[:400], x[400:], np.arange(400), 0), y[:400], 2)
    expected = theirs.set_params(random_state=0).fit(x[:400], y[:400]).predict_proba(x[400:])
    assert roc_auc_score(y[400:], scores[:, 1]) == pytest.approx(
        roc_auc_score(y[400:], expected[:, 1]), abs=0.015
    )
