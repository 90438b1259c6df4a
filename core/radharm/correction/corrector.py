"""The corrector contract: a scikit-learn transformer that takes a table and gives a table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import ValidationError
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from radharm.columns import AUGMENTATION, NOT_CORRECTED, STATUS, feature_columns, is_quantity
from radharm.correction.frames import FeatureFrame
from radharm.correction.regression import is_constant
from radharm.correction.rows import INPUT_STATUS, Rows, has_own_status
from radharm.errors import InputError, PluginError, listed
from radharm.labels import label_positions, quantity_text
from radharm.options.roles import Role
from radharm.options.section import Names
from radharm.plugin.base import Plugin
from radharm.plugin.registry import package_of
from radharm.plugin.step import options_schema


class Corrector(Plugin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):
    """Write `learn` and `correct`; this class finds the columns, keeps NaN and writes `status`.

    `learn` keeps what it finds in attributes that end in `_`, made of JSON values and numpy arrays:
    those are what a model file stores. To correct by batch, subclass `BatchCorrector`.

    Options:
        features: Patterns of the columns to correct. By default, those named like features.
        exclude: Patterns of columns to leave as they are.
        fit_on: Learn only from the rows with these labels, such as `{group: control}`.
    """

    kind = "corrector"
    learns_from_simulated_rows: ClassVar[bool] = False
    # A model that was stored without this attribute learned `5.10` as the label `5.1`, and `01` as `1`.
    keeps_codes_ = False

    features: Annotated[Names | None, Role.FEATURES] = None
    exclude: Annotated[Names, Role.EXCLUDE] = ()
    fit_on: Annotated[Mapping[str, Names] | None, Role.FIT_ON] = None

    def learn(self, values: np.ndarray, rows: Rows) -> None:
        """Learn from `values`: float64, rows by `features_`, NaN where missing, and yours to overwrite."""
        raise NotImplementedError

    def correct(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        """Return `values` corrected, each row from itself and the learned state alone."""
        raise NotImplementedError

    def prepare_fit(self, rows: Rows) -> None:
        """Before `learn`: note which labels and ranges the rows have, for `check_rows` to check against."""

    def check_rows(self, rows: Rows) -> None:
        """Before `learn` and `correct`: `rows.refuse` what they must not see, `rows.mark` the doubtful."""

    def columns_needed(self) -> list[str]:
        """The columns, other than features, that a table must have to be transformed."""
        return []

    def columns_fitted(self) -> list[str]:
        """The columns, other than features, that a table must have to be fitted on."""
        return [*self.columns_needed(), *(self.fit_on or ())]

    def findings(self) -> list[str]:
        """The lines that this method adds to `summary`."""
        return []

    def leave_alone(self, chosen: np.ndarray, reason: str) -> None:
        """In `learn`: let the chosen features pass through unchanged, whatever `correct` returns for them."""
        for position in np.arange(len(self.features_))[chosen]:
            self.left_alone_.setdefault(self.features_[position], reason)

    def drop(self, chosen: np.ndarray, reason: str) -> None:
        """In `learn`: leave the chosen features out of every transformed table."""
        for position in np.arange(len(self.features_))[chosen]:
            self.dropped_.setdefault(self.features_[position], reason)

    @property
    def untouched(self) -> np.ndarray:
        """Which of `features_` pass through. Constant and empty ones do from the start of `learn`."""
        return np.fromiter(map(self.left_alone_.__contains__, self.features_), bool, len(self.features_))

    @classmethod
    def options_for(
        cls, batch: Sequence[Any], covariates: Sequence[str] = (), subject: str | None = None
    ) -> dict[str, Any] | None:
        """The options with which `compare` tries this method, or None where it needs more than is known.

        Options named `batch`, `predictors`, `covariates` and `subject` are filled in.
        """
        known = {
            "batch": list(batch),
            "predictors": list(batch),
            "covariates": list(covariates),
            "subject": subject,
        }
        options = {}
        for option in fields(cls):
            if known.get(option.name):
                options[option.name] = known[option.name]
            elif option.default is MISSING and option.default_factory is MISSING:
                return None
        return options

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn from the table's real rows that no earlier corrector has refused."""
        self._begin_fit(X)
        self.features_ = feature_columns(X.columns, self.features, self.exclude)
        parameters = {*self.columns_fitted(), INPUT_STATUS}
        self.features_ = [name for name in self.features_ if name not in parameters]
        values = FeatureFrame(X, self.features_).values()
        self.left_alone_: dict[str, str] = {}
        self.dropped_: dict[str, str] = {}
        self.seen_: dict[str, Any] = {}
        self.own_status_ = has_own_status(X)
        self.keeps_codes_ = True

        everything = Rows(X, self.own_status_)
        self._select(everything)
        self._require_rows(everything)
        self.prepare_fit(everything.usable())
        self.check_rows(everything.usable())
        self._require_rows(everything)
        rows = everything.usable()
        if len(rows) < len(values):
            values = values.T[:, rows.positions].T
        self.leave_alone(np.isnan(values).sum(axis=0) == len(values), "no values")
        self.leave_alone(is_constant(values), "constant")
        self.learn(values, rows)
        self.left_out_ = _reasons(everything)
        self.rows_: int = len(everything.usable())
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """The whole table with its features corrected, and a `status` for each row."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"Fit {self.name} before transforming with it.")
        self._check_table(X)
        frame = FeatureFrame(X, self.features_)
        values = frame.values()
        own_status = self._has_own_status(X)
        everything = Rows(X, own_status, self.keeps_codes_)
        self._require_columns(everything)
        self.check_rows(everything.usable())
        rows = everything.usable()
        if len(rows) == len(values) > 0:
            values = self._corrected(values, rows)
        elif len(rows):
            values[rows.positions] = self._corrected(values.T[:, rows.positions].T, rows)
        values[everything.refused] = np.nan
        return frame.rebuilt(values, everything.status, self.dropped_, own_status)

    def set_output(self, *, transform: str | None = None) -> Self:
        """For a `Pipeline` that sets every step's output. A corrector always gives a pandas table."""
        return self

    def summary(self) -> str:
        """What the fit learned, in a few lines."""
        alone = {name: reason for name, reason in self.left_alone_.items() if name not in self.dropped_}
        corrected = len(self.features_) - len(alone) - len(self.dropped_)
        lines = self.findings()
        lines += [f"rows left out of the fit ({count}): {reason}" for reason, count in self.left_out_.items()]
        for fate, reasons in (("left alone", alone), ("dropped", self.dropped_)):
            for reason in dict.fromkeys(reasons.values()):
                names = [name for name in reasons if reasons[name] == reason]
                lines.append(f"{fate} ({len(names)}), {reason}: {listed(names, 3)}")
        heading = f"{self.name}: corrects {corrected} of {len(self.features_)} features"
        return "\n  ".join([f"{heading}, fitted on {self.rows_} rows", *lines])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "rows_")

    def _begin_fit(self, table: Any) -> None:
        """Forget the last fit, check the table's type, and check the options as a config's are checked."""
        if self.__sklearn_is_fitted__():
            del self.rows_
        self._check_table(table)
        try:
            checked = options_schema(type(self)).model_validate(self.options())
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()]
            raise InputError(f"{self.name} has a wrong option. {'; '.join(faults)}") from None
        for name, value in checked:
            if value != getattr(self, name):
                setattr(self, name, value)

    def _check_table(self, table: Any) -> None:
        if not isinstance(table, pd.DataFrame):
            raise InputError(
                f"{self.name} finds columns by name, so it takes a DataFrame, not a {type(table).__name__}."
            )

    def _has_own_status(self, table: pd.DataFrame) -> bool:
        # Where the user's column held `ok` and `broken` in the fit, a lone `ok` is still the user's.
        if self.own_status_ and STATUS in table.columns and INPUT_STATUS not in table.columns:
            return not Rows(table).refused.any()
        return has_own_status(table)

    def _select(self, rows: Rows) -> None:
        if AUGMENTATION in rows and not self.learns_from_simulated_rows:
            rows.refuse(rows.labels(AUGMENTATION) != "", "simulated")
        for name, wanted in (self.fit_on or {}).items():
            labels = [quantity_text(label) for label in wanted] if is_quantity(name) else wanted
            rows.refuse(
                label_positions(rows.labels(name), labels) < 0, f"{name} is not {' or '.join(wanted)}"
            )

    def _require_columns(self, rows: Rows) -> None:
        for name in self.columns_needed():
            if name not in rows:
                raise InputError(
                    f"{rows.absence(name)} {self.name} was fitted with {name!r}, "
                    "so new tables need it by that name."
                )

    def _require_rows(self, rows: Rows) -> None:
        if len(rows.usable()) < 2:
            reasons = [f" Left out ({count}): {reason}." for reason, count in _reasons(rows).items()]
            raise InputError(
                f"{self.name} needs two usable rows, and has {len(rows.usable())}.{''.join(reasons[:4])}"
            )

    def _corrected(self, values: np.ndarray, rows: Rows) -> np.ndarray:
        missing = np.isnan(values)
        untouched = np.flatnonzero(self.untouched if self.left_alone_ else [])
        originals = values[:, untouched]
        result = self.correct(values, rows)
        if getattr(result, "shape", None) != missing.shape or np.asarray(result).dtype.kind not in "fiu":
            raise PluginError(
                f"The corrector {self.name!r} of the package {package_of(type(self))} "
                f"returned {type(result).__name__} of shape {getattr(result, 'shape', None)}; "
                f"`correct` must return numbers of shape {missing.shape}."
            )
        if result is not values:
            values[:] = result  # The result may be the corrector's own state, which must not be written to.
        values[:, untouched] = originals
        if missing.any():
            values[missing] = np.nan
        lost = np.isfinite(values) == missing
        for row in np.flatnonzero(lost.any(axis=1)):
            values[row, lost[row]] = np.nan
            names = listed((self.features_[position] for position in np.flatnonzero(lost[row])), 3)
            report = rows.refuse if np.isnan(values[row]).all() else rows.mark
            report(np.array([row]), f"{self.name} has no value for {names}")
        return values


def _reasons(rows: Rows) -> dict[str, int]:
    return dict(Counter(text.removeprefix(NOT_CORRECTED) for text in rows.status[rows.refused]).most_common())
