"""Training on augmented rows inside scikit-learn's cross-validation."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from radharm.columns import feature_columns
from radharm.options.section import as_list
from radharm.plugin.augmenter import TableAugmenter


def _delegated(method: str) -> Any:
    def call(self: "Augmented", X: pd.DataFrame, *args: Any) -> Any:
        return getattr(self.estimator_, method)(X, *args)

    call.__name__ = method
    return available_if(lambda self: hasattr(self.estimator, method))(call)


class Augmented(MetaEstimatorMixin, BaseEstimator):
    """Fits `estimator` on an augmenter's copies of the training rows, and predicts rows as they are.

    The copies are made in `fit`, so no copy of a test row is ever trained on. They replace their sources, as
    in the DAFIT paper, unless `originals` is set. Put a search such as `GridSearchCV` outside of this
    estimator: one inside would split the copies of a row.
    """

    def __init__(
        self,
        estimator: Any,
        augmenter: TableAugmenter,
        features: Sequence[str] | None = None,
        originals: bool = False,
    ) -> None:
        self.estimator = estimator
        self.augmenter = augmenter
        self.features = features
        self.originals = originals

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        table = X.reset_index(drop=True)
        rows = self.augmenter.augment(table, feature_columns(table.columns, as_list(self.features)))[
            table.columns
        ]
        if self.originals:
            rows = pd.concat([table, rows])
        self.estimator_ = clone(self.estimator).fit(rows.reset_index(drop=True), np.asarray(y)[rows.index])
        return self

    predict = _delegated("predict")
    predict_proba = _delegated("predict_proba")
    decision_function = _delegated("decision_function")
    score = _delegated("score")

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator_.classes_

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)
