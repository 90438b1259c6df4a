"""The corrector contract: a scikit-learn transformer that takes a table and gives a table.

It does without scikit-learn's base classes, whose import takes longer than all the rest of `radharm apply`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import with_config
from typing_extensions import TypedDict

from radharm.data.columns import AUGMENTATION, STATUS, feature_columns, patient_columns
from radharm.errors import InputError, listed
from radharm.options.roles import Role
from radharm.options.section import Names
from radharm.plugin.fitted_step import FittedStep
from radharm.plugin.fitting.design import Term
from radharm.plugin.fitting.frames import FeatureFrame, note_features, result_columns
from radharm.plugin.fitting.magnitudes import Magnitudes, learn_magnitudes, mark_other_units
from radharm.plugin.fitting.regression import is_constant
from radharm.plugin.fitting.rows import (
    INPUT_STATUS,
    Rows,
    has_other_label,
    has_own_status,
    refusal_counts,
    take_rows,
)
from radharm.plugin.fitting.sums import LinearMap, Sums
from radharm.plugin.state import StoredState
from radharm.plugin.step import options_by_role

if TYPE_CHECKING:
    from sklearn.utils import Tags


@with_config({"extra": "allow"})
class Seen(TypedDict, total=False):
    """What the fit saw in each column: the size of each batch, or the lowest and highest number."""

    batches: dict[str, dict[str, int]]
    ranges: dict[str, list[float]]
    unused_group_labels: list[str]
    magnitudes: Magnitudes
    #: The columns by which a batch's subjects are counted, if those are not patients.
    inserts: list[str] | None


class Corrector(FittedStep):
    """Write `learn` and `correct`; this class finds the columns, keeps NaN and writes `status`.

    `learn` keeps what it finds in attributes that end in `_`, made of plain values and numpy arrays.
    A model file stores those. To correct by batch, subclass `BatchCorrector`.

    Args:
        features: Patterns of the columns to correct. By default, those named like features.
        exclude: Patterns of columns to leave as they are.
        fit_on: Learn only from the rows with these labels, such as `{group: control}`.

    Attributes:
        features_: The names of the columns of `values`.
        left_alone_: The features that pass through unchanged, each with the reason.
        dropped_: The features that are removed, each with the reason.
        rows_: How many rows the fit used.
        left_out_: How many rows it left out, for each reason.

    Example:
        >>> import numpy as np, radharm
        >>> from radharm.testing import example_table
        >>> class Centre(radharm.Corrector):
        ...     name = "centre"
        ...     def learn(self, values, rows):
        ...         self.mean_ = np.nanmean(values, axis=0)
        ...     def correct(self, values, rows):
        ...         return values - self.mean_
        >>> corrector = Centre().fit(example_table())
        >>> set(corrector.transform(example_table())["status"])
        {'ok'}
        >>> corrector.summary()
        'centre: corrects 8 of 8 features, fitted on 80 rows'
    """

    #: Whether rows that an augmenter made take part in the fit.
    learns_from_simulated_rows: ClassVar[bool] = False

    # The share of a row's features that may be orders of magnitude from the fit's without a mark.
    _unusual_share: ClassVar[float] = 0

    features: Annotated[Names | None, Role.FEATURES] = None
    exclude: Annotated[Names, Role.EXCLUDE] = ()
    fit_on: Annotated[Mapping[str, Names] | None, Role.FIT_ON] = None

    state_version = 2
    features_: list[str] = field(init=False)
    left_alone_: dict[str, str] = field(init=False)
    dropped_: dict[str, str] = field(init=False)
    rows_: int = field(init=False)
    left_out_: dict[str, int] = field(init=False)
    seen_: Seen = field(init=False)
    #: Whether the training table had a `status` column of the user's, such as alive or dead.
    own_status_: bool = field(init=False)
    #: False for a model of radharm 0.1, which learned `5.10` as the label `5.1`, and `01` as `1`.
    keeps_codes_: bool = field(init=False)

    # Set by `fit_excluding` for the length of one fit. One that is only scored will adopt no batch.
    _excluded_by_chain: Sequence[str] = ()
    _only_scored = False

    @classmethod
    def upgrade_state(cls, state: StoredState, version: int) -> StoredState:
        state.setdefault("keeps_codes_", False)
        return state

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        """Learn the correction, and keep it in attributes that end in `_`.

        Args:
            values: Rows by `features_`, as float64 with NaN where missing. You may overwrite it.
            rows: The other columns of the same rows.

        Example:
            >>> import numpy as np
            >>> from radharm import Corrector
            >>> class Mine(Corrector):
            ...     def learn(self, values, rows):
            ...         self.mean_ = np.nanmean(values, axis=0)
        """
        raise NotImplementedError

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        """Correct each row from itself and the learned state alone.

        Args:
            values: Rows by `features_`, as float64 with NaN where missing. You may overwrite it.
            rows: The other columns of the same rows.

        Returns:
            The corrected values, in the same shape.

        Example:
            >>> import numpy as np
            >>> from radharm import Corrector
            >>> class Mine(Corrector):
            ...     def correct(self, values, rows):
            ...         return values - self.mean_
        """
        raise NotImplementedError

    def learn_from_sums(self, sums: Sums) -> None:
        """Learn what `learn` does from sums alone. With `linear_map`, this allows a fit from summaries.

        Args:
            sums: Of `features_`, by `batches_`. Without batches, call `sums.pooled()`. The design is that of
                `sums.terms`, which stand for the options with the role of covariates or predictors.

        Example:
            >>> from radharm import Corrector
            >>> from radharm.toolkit import LinearMap, Sums
            >>> class Mine(Corrector):
            ...     def learn(self, values, rows):
            ...         self.learn_from_sums(Sums.of(values))
            ...     def learn_from_sums(self, sums):
            ...         self.mean_ = sums.pooled().means[0]
            ...     def linear_map(self):
            ...         return LinearMap(shift=-self.mean_)
        """
        raise NotImplementedError

    def linear_map(self) -> LinearMap:
        """Give what `correct` does, so that it can be done to sums. Its design is that of `design_terms`."""
        raise NotImplementedError

    def design_terms(self) -> Sequence[Term]:
        """Give the fitted terms that `correct` reads."""
        return []

    def summary_obstacle(self) -> str | None:
        """Say why this corrector, with its options, cannot be fitted from summaries; None if it can."""
        if self._keeps_up_with_learn("learn_from_sums") and self._keeps_up_with_learn("linear_map"):
            return None
        return "the method needs the rows"

    def start_fit_from_sums(self, features: Sequence[str]) -> None:
        """Begin a fit of these features. A fit from summaries calls this, and then `fit_sums`."""
        self._start_fit()
        self._reset(features, own_status=False)

    def fit_sums(self, sums: Sums) -> None:
        """Finish a fit from summaries."""
        whole = sums.pooled()
        self.leave_alone(whole.counts[0] == 0, "no values")
        self.leave_alone(whole.sds[0] <= 1e-13 * np.abs(whole.means[0]), "constant")
        self.learn_from_sums(sums)
        self.left_out_ = {}
        self.rows_ = int(sums.design.counts.sum())

    def columns_fitted(self) -> list[str]:
        """Name the columns, other than features, that a table must have to be fitted on."""
        return [*self.columns_needed(), *(self.fit_on or ())]

    def leave_alone(self, chosen: np.ndarray, reason: str) -> None:
        """In `learn`, let features pass through unchanged, whatever `correct` returns for them.

        Args:
            chosen: A mask over `features_`, or positions in it.
            reason: Why, for the summary. A feature keeps its first reason.

        Example:
            >>> import numpy as np
            >>> from radharm import Corrector
            >>> class Mine(Corrector):
            ...     def learn(self, values, rows):
            ...         self.leave_alone(np.nanmin(values, axis=0) <= 0, "not positive")
        """
        for position in np.arange(len(self.features_))[chosen]:
            self.left_alone_.setdefault(self.features_[position], reason)

    def drop(self, chosen: np.ndarray, reason: str) -> None:
        """In `learn`, remove features from every transformed table. The arguments are `leave_alone`'s."""
        for position in np.arange(len(self.features_))[chosen]:
            self.dropped_.setdefault(self.features_[position], reason)

    @property
    def untouched(self) -> np.ndarray:
        """A mask of the `features_` that pass through. Constant and empty ones are in it before `learn`."""
        return np.array([name in self.left_alone_ for name in self.features_], dtype=bool)

    @classmethod
    def options_for(
        cls, batch: Sequence[Any], covariates: Sequence[str] = (), subject: str | None = None
    ) -> dict[str, Any] | None:
        """Choose the options with which `compare` tries this method; None if it needs more than is known.

        Options with the role or the name `batch`, `predictors`, `covariates` or `subject` are filled in,
        where their type accepts the value.
        """
        return options_by_role(cls, batch, covariates, subject)

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn from a table. Simulated rows and rows that an earlier corrector refused are left out.

        Args:
            X: The features, with the columns that the options name.
            y: The outcome, as a scikit-learn pipeline passes it. Nothing is learned from it.

        Returns:
            This corrector, fitted. Its options stay as they were given.

        Raises:
            InputError: An option is wrong, a column is absent, or too few rows are usable.

        Example:
            >>> from radharm.testing import example_table
            >>> from radharm_plugins.correctors.combat import ComBat
            >>> combat = ComBat(batch="acq_kernel").fit(example_table())
            >>> combat.rows_
            80
        """
        if self.__sklearn_is_fitted__():
            del self.rows_
        self._require_data_frame(X)
        self._start_fit()
        self._fit(X, y)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """Correct a table's features.

        Args:
            X: The fitted features, and the columns of `columns_needed()`.

        Returns:
            The whole table with its features corrected, and a `status` for each row. A row that cannot be
            corrected has empty features, and its status says why.

        Example:
            >>> from radharm.testing import example_table
            >>> from radharm_plugins.correctors.combat import ComBat
            >>> combat = ComBat(batch="acq_kernel").fit(example_table())
            >>> set(combat.transform(example_table(patients=2))["status"])
            {'ok'}
        """
        self._require_fit()
        self._require_data_frame(X)
        frame = FeatureFrame(X, self.features_)
        values = frame.values()
        own_status = self._has_own_status(X)
        all_rows = Rows(X, own_status, self.keeps_codes_)
        self._require_columns(all_rows)
        self.check_rows(all_rows.usable())
        rows = all_rows.usable()
        if len(rows) == len(values) > 0:
            values = self._corrected(values, rows)
        elif len(rows):
            values[rows.positions] = self._corrected(take_rows(values, rows), rows)
        values[all_rows.refused] = np.nan
        result = frame.rebuilt(values, all_rows.status, self.dropped_, own_status)
        note_features(result, self.features_)
        return result

    def fit_transform(self, X: pd.DataFrame, y: Any = None) -> pd.DataFrame:
        """Learn from a table, and correct the same table."""
        return self.fit(X, y).transform(X)

    def get_feature_names_out(self, input_features: Sequence[Any] | None = None) -> np.ndarray:
        """Name the columns that `transform` gives: by default for the training table, or the needed ones."""
        self._require_fit()
        if input_features is None:
            input_features = getattr(self, "_training_columns", [*self.columns_needed(), *self.features_])
        names = result_columns(pd.Index(input_features), self.own_status_)
        return np.array([name for name in names if name not in self.dropped_], dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing: a corrector always gives a DataFrame."""
        return self

    def summary(self) -> str:
        """Say what the fit learned, in a few lines."""
        self._require_fit()
        left_alone = {name: why for name, why in self.left_alone_.items() if name not in self.dropped_}
        total = len(self.features_)
        corrected = total - len(left_alone) - len(self.dropped_)
        headline = f"corrects {corrected} of {total} features, fitted on {self.rows_} rows"
        lines = [self._summary(headline, "rows", self.left_out_)]
        lines += _lines_by_reason("left alone", left_alone)
        lines += _lines_by_reason("dropped", self.dropped_)
        return "\n  ".join(lines)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the options as they were given, for scikit-learn's `clone`."""
        return self.options()

    def set_params(self, **params: Any) -> Self:
        """Change options, as a search over parameters does. An unknown name is a `ValueError`."""
        known = self.get_params()
        for name, value in params.items():
            if name not in known:
                raise ValueError(f"Invalid parameter {name!r} for {self!r}. Valid ones are {sorted(known)}.")
            setattr(self, name, value)
        return self

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None, target_tags=TargetTags(required=False), transformer_tags=TransformerTags()
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "rows_")

    def _fit(self, table: pd.DataFrame, outcome: Any) -> None:
        self._check_outcome(table, outcome)
        exclude = [*self.exclude, *self._excluded_by_chain]
        candidates = feature_columns(table.columns, self.features, exclude)
        parameters = {*self.columns_fitted(), INPUT_STATUS}
        self._reset([name for name in candidates if name not in parameters], has_own_status(table))
        values = FeatureFrame(table, self.features_).values()
        self._training_columns = table.columns

        all_rows = Rows(table, self.own_status_)
        self.select_training_rows(all_rows)
        self._require_rows(all_rows)
        self.prepare_fit(all_rows.usable())
        self.check_rows(all_rows.usable())
        self._require_rows(all_rows)
        rows = all_rows.usable()
        if len(rows) < len(values):
            values = take_rows(values, rows)
        self.leave_alone(np.isnan(values).sum(axis=0) == len(values), "no values")
        self.leave_alone(is_constant(values), "constant")
        self.seen_["magnitudes"] = learn_magnitudes(values, rows, self.features_)
        self.learn(values, rows)
        self.left_out_ = refusal_counts(all_rows)
        self.rows_ = len(all_rows.usable())

    def _reset(self, features: Sequence[str], own_status: bool) -> None:
        self.features_ = list(features)
        self.left_alone_ = {}
        self.dropped_ = {}
        self.seen_ = {}
        self.own_status_ = own_status
        self.keeps_codes_ = True

    def _keeps_up_with_learn(self, method: str) -> bool:
        """Whether a method is written. A subclass that changes `learn` outgrows an inherited one."""
        for base in type(self).__mro__:
            if "learn" in vars(base) or method in vars(base):
                overrides_the_placeholder = any(method in vars(parent) for parent in base.__mro__[1:])
                return method in vars(base) and overrides_the_placeholder
        return False

    def _check_outcome(self, table: pd.DataFrame, outcome: Any) -> None:
        """Raise `InputError` if the correction would write the outcome into the features."""

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"Fit {self.name} before transforming with it.")
        self._require_valid_options()

    def _require_data_frame(self, table: Any) -> None:
        if not isinstance(table, pd.DataFrame):
            raise InputError(
                f"{self.name} finds columns by name, so it takes a DataFrame, not a {type(table).__name__}."
            )

    def _has_own_status(self, table: pd.DataFrame) -> bool:
        # If the user's column held `ok` and `broken` in the fit, a column with only `ok` is still theirs.
        if self.own_status_ and STATUS in table.columns and INPUT_STATUS not in table.columns:
            return not Rows(table).refused.any()
        return has_own_status(table)

    def select_training_rows(self, rows: Rows) -> None:
        """Refuse the simulated rows, and those that `fit_on` does not choose."""
        if AUGMENTATION in rows and not self.learns_from_simulated_rows:
            rows.refuse(rows.labels(AUGMENTATION) != "", "simulated")
        for name, wanted in (self.fit_on or {}).items():
            reason = f"{name} is not {' or '.join(wanted)}"
            if patient_columns([name]) or name in self.role_columns(Role.SUBJECT):
                reason = f"{name} is not one that `fit_on` lists"  # The model file holds this text.
            rows.refuse(has_other_label(rows, name, wanted), reason)

    def _require_columns(self, rows: Rows) -> None:
        for name in self.columns_needed():
            if name not in rows:
                raise InputError(
                    f"{rows.no_column_message(name)} {self.name} was fitted with {name!r}, "
                    "so new tables need it by that name."
                )

    def _require_rows(self, rows: Rows) -> None:
        usable = len(rows.usable())
        if usable < 2:
            raise self._too_little_data(f"needs two usable rows, and has {usable}", rows)

    def _corrected(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        """Call `correct`, then put back the missing cells and the features that are left alone."""
        if "magnitudes" in self.seen_:
            mark_other_units(values, rows, self.features_, self.seen_["magnitudes"], self._unusual_share)
        missing = np.isnan(values)
        untouched = np.flatnonzero(self.untouched)
        originals = values[:, untouched]
        result = self.correct(values, rows)
        if getattr(result, "shape", None) != missing.shape or np.asarray(result).dtype.kind not in "fiu":
            returned = f"{type(result).__name__} of shape {getattr(result, 'shape', None)}"
            raise self._wrong_result(returned, f"numbers of shape {missing.shape}")
        if result is not values:
            values[:] = result  # The result may be the corrector's own state, which must not be written to.
        values[:, untouched] = originals
        if missing.any():
            values[missing] = np.nan

        # A cell that had a value, and is now NaN or infinite, must show in its row's status.
        lost = np.isfinite(values) == missing
        for row in np.flatnonzero(lost.any(axis=1)):
            values[row, lost[row]] = np.nan
            names = [self.features_[position] for position in np.flatnonzero(lost[row])]
            reason = f"{self.name} has no value for {listed(names, 3)}"
            if np.isnan(values[row]).all():
                rows.refuse(np.array([row]), reason)
            else:
                rows.mark(np.array([row]), reason)
        return values


def fit_excluding(
    corrector: Corrector, table: pd.DataFrame, patterns: Sequence[str], only_scored: bool
) -> None:
    """Fit a corrector as if its `exclude` had these patterns too, without changing that option."""
    corrector._excluded_by_chain, corrector._only_scored = patterns, only_scored
    try:
        corrector.fit(table)
    finally:
        del corrector._excluded_by_chain, corrector._only_scored


def _lines_by_reason(heading: str, reasons: Mapping[str, str]) -> list[str]:
    """One line for each reason, with the first features that have it."""
    features: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        features.setdefault(reason, []).append(name)
    return [f"{heading} ({len(names)}), {reason}: {listed(names, 3)}" for reason, names in features.items()]
