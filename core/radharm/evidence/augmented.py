"""Training on augmented rows inside scikit-learn's cross-validation."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from radharm.data.columns import feature_columns
from radharm.options.section import as_list
from radharm.plugin.augmenter import TableAugmenter


def _delegated(method: str) -> Any:
    """Make a method that calls the fitted estimator's, and that exists only if the estimator has it."""

    def call(self: "Augmented", X: pd.DataFrame, *args: Any) -> Any:
        return getattr(self.estimator_, method)(X, *args)

    call.__name__ = method
    call.__doc__ = f"Return the result of the fitted estimator's `{method}` for the rows `X`, as they are."
    return available_if(lambda self: hasattr(self.estimator, method))(call)


class Augmented(MetaEstimatorMixin, BaseEstimator):
    """A scikit-learn estimator that trains on an augmenter's copies of the rows, and predicts real rows.

    The copies are made inside `fit`, so cross-validation never trains on a copy of a test row. Put a search
    such as `GridSearchCV` around this estimator. A search inside it would split the copies of one row between
    training and test.

    Args:
        estimator: Any scikit-learn estimator or pipeline that takes a DataFrame.
        augmenter: The table augmenter that makes the copies.
        features: Names or patterns of the columns to perturb. By default, those named like radiomic features.
        originals: Train on the original rows too. By default the copies replace them, as in the DAFIT paper.

    Example:
        >>> import pandas as pd
        >>> import radharm
        >>> from sklearn.linear_model import LogisticRegression
        >>> class Shifted(radharm.TableAugmenter):
        ...     name = "shifted"
        ...
        ...     def augment(self, table, features):
        ...         return pd.concat([table - 0.1, table + 0.1]).assign(augmentation="shifted")
        >>> X = pd.DataFrame({"original_firstorder_Mean": [1.0, 2.0, 8.0, 9.0]})
        >>> model = radharm.Augmented(LogisticRegression(), Shifted()).fit(X, [0, 0, 1, 1])
        >>> model.predict(X).tolist()
        [0, 0, 1, 1]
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
        """Augment the training rows, and fit a clone of the estimator on them.

        Args:
            X: The training rows, with raw features.
            y: The target of each row. A copy gets the target of its source.

        Returns:
            This estimator, with the fitted clone in `estimator_`.

        Example:
            >>> import radharm
            >>> from radharm.testing import example_table
            >>> from radharm_plugins.augmenters.dafit import Dafit
            >>> from sklearn.tree import DecisionTreeClassifier
            >>> table = example_table()
            >>> dafit = Dafit(side_study=table, subject="patient_id", condition="acq_exposure_mas")
            >>> model = radharm.Augmented(DecisionTreeClassifier(), dafit)
            >>> model.fit(table.filter(like="original_"), table["grade"]).classes_.tolist()
            [0, 1]
        """
        table = X.reset_index(drop=True)
        features = feature_columns(table.columns, as_list(self.features))
        rows = self.augmenter.augment(table, features)[table.columns]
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
        """The classes of the fitted estimator."""
        return self.estimator_.classes_

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)
