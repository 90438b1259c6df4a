"""The models that try to predict the batch or the outcome from features. Each sees training rows only."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sklearn
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from radharm.errors import import_extra
from radharm.evaluation import survival
from radharm.evaluation.splits import folds
from radharm.evaluation.survival import Events

CLIP_SD = 5
TREES = 50
_ROWS_PER_TREE = 500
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
    median = np.nanmedian(train, axis=0)
    standardized = []
    for values in (train, *others):
        filled = np.where(np.isfinite(values), values, median)
        standardized.append(((filled - mean) / scale).clip(-CLIP_SD, CLIP_SD))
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


def forest(split: SplitData, labels: np.ndarray, classes: int) -> np.ndarray:
    """Each test row's score for each class, from a random forest.

    The trees are bagged here because `RandomForestClassifier` spends most of its time on a cohort's few
    rows in cloning and checking.
    """
    rng = np.random.RandomState(split.seed)
    tree = DecisionTreeClassifier(max_features="sqrt", random_state=rng)
    train, test = np.asfortranarray(split.train, np.float32), split.test.astype(np.float32)
    scores = np.zeros((len(test), classes))
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        for _ in range(TREES):
            drawn = rng.randint(len(labels), size=min(len(labels), _ROWS_PER_TREE))
            tree.fit(train, labels, np.bincount(drawn, minlength=len(labels)), check_input=False)
            scores[:, tree.classes_] += tree.predict_proba(test, check_input=False)
    return scores / TREES


def boosting(split: SplitData, labels: np.ndarray, classes: int) -> np.ndarray:
    """Score each test row for each class with gradient boosting."""
    share = min(0.7, _ROWS_PER_TREE / len(labels))
    model = GradientBoostingClassifier(
        n_estimators=TREES, max_depth=2, max_features="sqrt", subsample=share, random_state=split.seed
    ).fit(split.train, labels)
    scores = np.zeros((len(split.test), classes))
    scores[:, model.classes_] = model.predict_proba(split.test)
    return scores


def logistic_lasso(split: SplitData, labels: np.ndarray, classes: int) -> np.ndarray:
    """Score each test row with one LASSO for each class. Cross-validation chooses the penalty."""
    if classes == 2:
        return np.outer(_one_lasso(split, labels == 1), [-1, 1])
    return np.column_stack([_one_lasso(split, labels == label) for label in range(classes)])


def _one_lasso(split: SplitData, y: np.ndarray) -> np.ndarray:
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
            return model.fit(x, target).decision_function(new)

    def loss(multiple: float) -> float:
        total = 0.0
        for test in inner:
            odds_of_wrong_class = log_odds(~test, multiple, split.train[test]) * np.where(y[test], -1, 1)
            total += np.logaddexp(0, odds_of_wrong_class).sum()
        return total

    inner = folds(split.subjects, y, _INNER_FOLDS, split.seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return log_odds(np.ones(len(y), bool), min(_C_MULTIPLES, key=loss), split.test)


def linear_lasso(split: SplitData, target: np.ndarray) -> np.ndarray:
    """Predict a number for each test row with a LASSO. Cross-validation chooses the penalty."""
    tests = folds(split.subjects, np.zeros(len(target)), _INNER_FOLDS, split.seed)
    if len(tests) < 2 or not split.train.any():
        return np.zeros(len(split.test))
    inner = [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tests]
    model = LassoCV(alphas=8, eps=0.03, cv=inner, tol=1e-3, precompute=False)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(split.train, target).predict(split.test)


def regression_forest(split: SplitData, target: np.ndarray) -> np.ndarray:
    """Predict a number for each test row with a random forest."""
    rows = min(len(target), _ROWS_PER_TREE)
    model = RandomForestRegressor(
        TREES, max_features="sqrt", min_samples_leaf=3, max_samples=rows, random_state=split.seed
    )
    return model.fit(split.train, target).predict(split.test)


def regression_boosting(split: SplitData, target: np.ndarray) -> np.ndarray:
    """Predict a number for each test row with gradient boosting."""
    share = min(0.7, _ROWS_PER_TREE / len(target))
    model = GradientBoostingRegressor(
        n_estimators=TREES, max_depth=2, max_features="sqrt", subsample=share, random_state=split.seed
    )
    return model.fit(split.train, target).predict(split.test)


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
    """Predict each test row's risk with a random survival forest."""
    model = import_extra("sksurv.ensemble", "survival").RandomSurvivalForest(
        TREES,
        min_samples_leaf=8,
        max_samples=min(len(split.train), _ROWS_PER_TREE),
        low_memory=True,
        random_state=split.seed,
    )
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        return model.fit(split.train, _sksurv_outcome(events)).predict(split.test)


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
