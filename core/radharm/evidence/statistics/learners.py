"""The models that try to predict the batch or the outcome from features. Each sees training rows only."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import scipy

from radharm.errors import import_extra
from radharm.evidence.statistics import survival
from radharm.evidence.statistics.splits import folds
from radharm.evidence.statistics.survival import Events

# The trees load numba, which `radharm fit` should not wait for. So they are imported where they grow.
if TYPE_CHECKING:
    from radharm.evidence.statistics.trees import Columns

CLIP_SD = 5
TREES = 50
_ROWS_PER_TREE = 500
_BOOSTING_SHARE = 0.7
_LEARNING_RATE = 0.1
_INNER_FOLDS = 3
# The LASSO's values of C to try, as multiples of the smallest C that selects any feature.
_C_MULTIPLES = (1.5, 3, 6, 12)


def standardize(train: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    """Turn each array into z-scores, by the mean and SD of the training rows.

    Missing values get the training median, and z-scores are clipped at 5. A column that is constant in the
    training rows becomes zero.
    """
    train = np.where(np.isfinite(train), train, np.nan)
    train[:, np.isnan(train).all(axis=0)] = 0
    varies = np.nanmax(train, axis=0) > np.nanmin(train, axis=0)
    mean, scale = np.nanmean(train, axis=0), np.where(varies, np.nanstd(train, axis=0), np.inf)
    has_gaps = ~np.all([np.isfinite(values).all(axis=0) for values in (train, *others)], axis=0)
    median = np.zeros(train.shape[1])
    if has_gaps.any():
        median[has_gaps] = np.nanmedian(train[:, has_gaps], axis=0)
    standardized = []
    for values in (train, *others):
        z = np.where(np.isfinite(values), values, median)
        z -= mean
        z /= scale
        standardized.append(z.clip(-CLIP_SD, CLIP_SD, out=z))
    return standardized


@dataclass(frozen=True)
class SplitData:
    """Standardized training and test rows, with the subject of each training row."""

    train: np.ndarray
    test: np.ndarray
    subjects: np.ndarray
    seed: int

    @classmethod
    def standardized(
        cls, train: np.ndarray, test: np.ndarray, subjects: np.ndarray, seed: int
    ) -> "SplitData":
        """Standardize raw features by the training rows."""
        z_train, z_test = standardize(train, test)
        return cls(z_train, z_test, subjects, seed)

    @cached_property
    def columns(self) -> "Columns":
        """The training rows and then the test rows, transposed, as trees read them."""
        from radharm.evidence.statistics.trees import ranked_columns

        return ranked_columns(self.train, self.test)


def _bagged_trees(
    split: SplitData, targets: np.ndarray, classes: np.ndarray | None = None, min_leaf: int = 1
) -> np.ndarray:
    """Average the test rows' predictions over trees that each see a bootstrap sample."""
    from radharm.evidence.statistics.trees import tree_predictions

    rng, size = np.random.default_rng(split.seed), len(targets)
    test_rows = size + np.arange(len(split.test))
    total = np.zeros((len(test_rows), 1))
    for _ in range(TREES):
        weights = np.bincount(rng.integers(size, size=min(size, _ROWS_PER_TREE)), minlength=size)
        total = total + tree_predictions(
            split.columns, test_rows, weights, targets, rng, classes=classes, min_leaf=min_leaf
        )
    return total / TREES


def _boosted_trees(split: SplitData, targets: np.ndarray, are_classes: bool) -> np.ndarray:
    """Predict the test rows by stochastic gradient boosting: a number, or the log odds of a 1."""
    from radharm.evidence.statistics.trees import tree_predictions

    rng, size = np.random.default_rng(split.seed), len(targets)
    all_rows = np.arange(size + len(split.test))
    start = scipy.special.logit(np.clip(targets.mean(), 1e-6, 1 - 1e-6)) if are_classes else targets.mean()
    scores, curvature = np.full(len(all_rows), start), None
    for _ in range(TREES):
        expected = scores[:size]
        if are_classes:
            expected = scipy.special.expit(expected)
            curvature = expected * (1 - expected)
        drawn = rng.permutation(size) < min(_BOOSTING_SHARE * size, _ROWS_PER_TREE)
        step = tree_predictions(
            split.columns, all_rows, drawn, targets - expected, rng, curvature=curvature, max_depth=2
        )
        scores += _LEARNING_RATE * step[:, 0]
    return scores[size:]


def forest(split: SplitData, labels: np.ndarray, classes: int) -> np.ndarray:
    """Score each test row for each class with a random forest."""
    scores = np.zeros((len(split.test), classes))
    scores[:, : labels.max() + 1] = _bagged_trees(split, np.ones(len(labels)), labels)
    return scores


def boosting(split: SplitData, labels: np.ndarray, classes: int) -> np.ndarray:
    """Score each test row with gradient boosting, for each class against the rest."""
    return _one_against_rest(partial(_boosted_trees, split, are_classes=True), labels, classes)


def logistic_lasso(split: SplitData, labels: np.ndarray, classes: int) -> np.ndarray:
    """Score each test row with one LASSO for each class. Cross-validation chooses the penalty."""
    return _one_against_rest(partial(_one_lasso, split), labels, classes)


def _one_against_rest(
    log_odds: Callable[[np.ndarray], np.ndarray], labels: np.ndarray, classes: int
) -> np.ndarray:
    """Give each class's log odds, from a model that takes the mask of its training rows."""
    if classes == 2:
        return np.outer(log_odds(labels == 1), [-1, 1])
    return np.column_stack([log_odds(labels == label) for label in range(classes)])


def _one_lasso(split: SplitData, y: np.ndarray) -> np.ndarray:
    import sklearn
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    def log_odds(rows: np.ndarray, multiple: float, new: np.ndarray) -> np.ndarray:
        x, target = split.train[rows], y[rows]
        largest_penalty = np.abs((target - target.mean()) @ x).max() if rows.any() else 0
        if largest_penalty == 0:
            return np.zeros(len(new))
        model = LogisticRegression(
            C=multiple / largest_penalty,
            l1_ratio=1,
            solver="liblinear",
            intercept_scaling=10,
            tol=1e-3,
            random_state=0,
        )
        # scikit-learn 1.10 deprecates liblinear, and its successors are not released for Python 3.11.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            model.fit(x, target)
        return new @ model.coef_[0] + model.intercept_[0]

    def loss(multiple: float) -> float:
        total = 0.0
        for test in inner:
            odds_of_wrong_class = log_odds(~test, multiple, split.train[test]) * np.where(y[test], -1, 1)
            total += np.logaddexp(0, odds_of_wrong_class).sum()
        return total

    inner = folds(split.subjects, y, _INNER_FOLDS, split.seed)
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        # Weaker penalties take longer to fit, so stop once the loss rises.
        best, best_loss = _C_MULTIPLES[0], np.inf
        for multiple in _C_MULTIPLES:
            current = loss(multiple)
            if current > best_loss:
                break
            best, best_loss = multiple, current
        return log_odds(np.ones(len(y), bool), best, split.test)


def linear_lasso(split: SplitData, target: np.ndarray) -> np.ndarray:
    """Predict a number for each test row with a LASSO. Cross-validation chooses the penalty."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LassoCV

    tests = folds(split.subjects, np.zeros(len(target)), _INNER_FOLDS, split.seed)
    if len(tests) < 2 or not split.train.any():
        return np.zeros(len(split.test))
    inner = [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tests]
    model = LassoCV(alphas=8, eps=0.03, cv=inner, tol=1e-3, precompute=False)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(split.train, target).predict(split.test)


def regression_forest(split: SplitData, target: np.ndarray) -> np.ndarray:
    """Predict a number for each test row with a random forest."""
    return _bagged_trees(split, target, min_leaf=3)[:, 0]


def regression_boosting(split: SplitData, target: np.ndarray) -> np.ndarray:
    """Predict a number for each test row with gradient boosting."""
    return _boosted_trees(split, target, False)


def backward_cox(split: SplitData, events: Events) -> np.ndarray:
    """Predict each test row's risk with a Cox model of at most five features."""
    varying = split.train.any(axis=0)
    if not varying.any():
        return np.zeros(len(split.test))
    return split.test[:, varying] @ survival.select_cox(split.train[:, varying], events)


def _sksurv_outcome(events: Events) -> np.ndarray:
    return import_extra("sksurv.util", "survival").Surv.from_arrays(events.observed, events.time)


def lasso_cox(split: SplitData, events: Events) -> np.ndarray:
    """Predict each test row's risk with a LASSO Cox model. Cross-validation chooses the penalty."""
    if not split.train.any():
        return np.zeros(len(split.test))
    coxnet = import_extra("sksurv.linear_model", "survival").CoxnetSurvivalAnalysis
    y = _sksurv_outcome(events)
    with warnings.catch_warnings(action="ignore"):
        path = coxnet(l1_ratio=1.0, n_alphas=8, alpha_min_ratio=0.15, tol=1e-5).fit(split.train, y)
        concordant = np.zeros(len(path.alphas_))
        for test in folds(split.subjects, events.observed, _INNER_FOLDS, split.seed):
            if events.observed[~test].any():
                inner = coxnet(l1_ratio=1.0, alphas=path.alphas_, tol=1e-5).fit(split.train[~test], y[~test])
                for step, risk in enumerate((split.train[test] @ inner.coef_).T):
                    concordant[step] += survival.concordant_pairs(events[test], risk)[0]
    # The path's first model is empty.
    return split.test @ path.coef_[:, min(1 + concordant[1:].argmax(), path.coef_.shape[1] - 1)]


def survival_forest(split: SplitData, events: Events) -> np.ndarray:
    """Predict each test row's risk with a random forest of the log-rank scores, or martingale residuals."""
    residuals = _bagged_trees(split, survival.martingale_residuals(events), min_leaf=8)[:, 0]
    # Excess events over expected events is the log hazard ratio to first order, as the other models give it.
    return residuals / events.observed.mean()


# The keys are the names that `evaluate.models` takes. Each value is a name for reports and the function.
CLASSIFIERS: dict[str, tuple[str, Callable[[SplitData, np.ndarray, int], np.ndarray]]] = {
    "lasso": ("logistic LASSO", logistic_lasso),
    "forest": ("random forest", forest),
    "boosting": ("gradient boosting", boosting),
}
REGRESSORS: dict[str, tuple[str, Callable[[SplitData, np.ndarray], np.ndarray]]] = {
    "lasso": ("linear LASSO", linear_lasso),
    "forest": ("random forest", regression_forest),
    "boosting": ("gradient boosting", regression_boosting),
}
SURVIVAL_MODELS: dict[str, tuple[str, Callable[[SplitData, Events], np.ndarray]]] = {
    "cox": ("Cox with backward selection", backward_cox),
    "lasso": ("LASSO Cox", lasso_cox),
    "forest": ("survival forest", survival_forest),
}
