"""The step between the correctors and a learner in a scikit-learn pipeline."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from radharm.data.columns import STATUS, feature_columns, matching
from radharm.data.labels import label_texts
from radharm.data.status import NOT_CORRECTED, OK, count_reasons, is_refused
from radharm.errors import InputError, listed, listed_with_sizes
from radharm.options.section import as_list
from radharm.plugin.fitting.frames import FeatureFrame, noted_features


class KeepFeatures(TransformerMixin, BaseEstimator):
    """Leave only the features, and raise `InputError` for rows that a corrector refused.

    A refused row has no values. An imputer would fill it with a constant, and the score would be chance.
    In a wide table, a refused sequence counts only if some of its features are kept.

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
        """Choose the feature columns, and note them in `features_`."""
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
        """Give the chosen columns as floats, with the table's index."""
        check_is_fitted(self)
        values = FeatureFrame(X, self.features_).values()
        kept = pd.DataFrame(values, index=X.index, columns=self.features_)
        if STATUS in X.columns and not self.allow_nan:
            statuses = label_texts(X[STATUS])
            _raise_for_refused(np.where(_only_other_sequences_refused(X, kept), OK, statuses))
        return kept

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns that `transform` gives, whatever the `input_features`."""
        check_is_fitted(self)
        return np.array(self.features_, dtype=object)


def _only_other_sequences_refused(table: pd.DataFrame, kept: pd.DataFrame) -> np.ndarray:
    """Mask the rows of a wide table that lost a sequence, and have values in all those that are kept."""
    lost_another = np.zeros(len(table), dtype=bool)
    has_all_kept = np.ones(len(table), dtype=bool)
    in_a_sequence = np.zeros(kept.shape[1], dtype=bool)
    for column in table.columns:
        if not str(column).endswith(f"_{STATUS}"):
            continue
        refused = np.array([is_refused(text) for text in label_texts(table[column])], bool)
        own = kept.columns.str.startswith(column.removesuffix(STATUS))
        if own.any():
            in_a_sequence |= own
            has_all_kept &= ~refused & kept.loc[:, own].notna().any(axis=1).to_numpy()
        else:
            lost_another |= refused
    return lost_another & has_all_kept & in_a_sequence.all()


def _raise_for_refused(statuses: np.ndarray) -> None:
    refused = count_reasons(statuses, NOT_CORRECTED)
    if refused:
        reasons = listed_with_sizes(dict(refused.most_common()), 3)
        raise InputError(
            f"{refused.total()} of {len(statuses)} rows were not corrected and lack features: "
            f"{reasons}. Leave them out, or split so that the training rows hold every batch. "
            "`KeepFeatures(allow_nan=True)` passes them on as NaN."
        )
