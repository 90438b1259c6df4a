"""The step between the correctors and a learner in a scikit-learn pipeline."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from radharm.columns import NOT_CORRECTED, STATUS, feature_columns, matching
from radharm.correction.frames import FeatureFrame, noted_features
from radharm.errors import InputError, listed
from radharm.labels import label_texts
from radharm.options.section import as_list


class KeepFeatures(TransformerMixin, BaseEstimator):
    """Leave only the features, and raise `InputError` for rows that a corrector refused.

    A refused row has no values. An imputer would fill it with a constant, and the score would be chance.

    Args:
        features: Patterns of the columns to keep. By default, the features of the correctors before this
            step, or without a corrector the columns that are named like features.
        exclude: Patterns of columns to leave out.
        allow_nan: Pass refused rows on as NaN instead of raising.

    Example:
        >>> import radharm
        >>> from radharm.testing import example_table
        >>> from radharm_plugins.correctors.combat import ComBat
        >>> from sklearn.pipeline import make_pipeline
        >>> pipeline = make_pipeline(ComBat(batch="acq_kernel"), radharm.KeepFeatures())
        >>> pipeline.fit_transform(example_table()).shape
        (80, 8)
    """

    def __init__(
        self, features: Sequence[str] | None = None, exclude: Sequence[str] = (), *, allow_nan: bool = False
    ) -> None:
        self.features = features
        self.exclude = exclude
        self.allow_nan = allow_nan

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Choose the feature columns.

        Args:
            X: The table that the last corrector gave.
            y: Not used.

        Returns:
            This step, with the chosen names in `features_`.

        Example:
            >>> from radharm import KeepFeatures
            >>> from radharm.testing import example_table
            >>> KeepFeatures("*_Contrast").fit(example_table()).features_
            ['original_glcm_Contrast']
        """
        exclude = as_list(self.exclude) or ()
        noted = set(noted_features(X))
        corrected = [name for name in X.columns if name in noted]
        if self.features is not None or not corrected:
            self.features_ = feature_columns(X.columns, as_list(self.features), exclude)
            return self
        excluded = set(matching(corrected, exclude))
        self.features_ = [name for name in corrected if name not in excluded]
        if not self.features_:
            raise InputError(f"KeepFeatures: `exclude` leaves none of the features {listed(corrected, 3)}.")
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Keep the chosen columns.

        Args:
            X: The table that the last corrector gave.

        Returns:
            The features as floats, with the table's index.

        Example:
            >>> from radharm import KeepFeatures
            >>> from radharm.testing import example_table
            >>> KeepFeatures().fit(example_table()).transform(example_table(patients=2)).shape
            (8, 8)
        """
        check_is_fitted(self)
        values = FeatureFrame(X, self.features_).values()
        if STATUS in X.columns and not self.allow_nan:
            _raise_for_refused(label_texts(X[STATUS]))
        return pd.DataFrame(values, index=X.index, columns=self.features_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns that `transform` gives, whatever the `input_features`.

        Args:
            input_features: Not used; scikit-learn passes it.

        Returns:
            The names in `features_`.

        Example:
            >>> from radharm import KeepFeatures
            >>> from radharm.testing import example_table
            >>> KeepFeatures("*_Contrast").fit(example_table()).get_feature_names_out().tolist()
            ['original_glcm_Contrast']
        """
        check_is_fitted(self)
        return np.array(self.features_, dtype=object)


def _raise_for_refused(statuses: np.ndarray) -> None:
    refused = Counter(status for status in statuses if status.startswith(NOT_CORRECTED))
    if refused:
        reasons = [f"{text.removeprefix(NOT_CORRECTED)} ({count})" for text, count in refused.most_common()]
        raise InputError(
            f"{refused.total()} of {len(statuses)} rows were not corrected and have no features: "
            f"{listed(reasons, 3)}. Leave them out, or split so that the training rows hold every batch. "
            "`KeepFeatures(allow_nan=True)` passes them on as NaN."
        )
