"""A model's parts: a chain of its own for each sequence or modality, each with its own status."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import HARMONIZED_BY, STATUS
from radharm.data.status import EXTRAPOLATED, NOT_CORRECTED, OK, is_refused
from radharm.errors import InputError, NothingToAdoptError
from radharm.model.file.steps import reason_to_store
from radharm.model.groups.long import rows_of_kind
from radharm.model.groups.split import (
    COLUMN_ROLES,
    Part,
    has_values,
    sequence_of_columns,
    split_table,
    without_other_sequences,
)
from radharm.model.scope.training_rows import row_fingerprints
from radharm.plugin.fitting.frames import FeatureFrame
from radharm.plugin.fitting.rows import Rows, has_own_status

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parts:
    """The chains of a model that was fitted on each sequence or modality by itself.

    Attributes:
        column: The column that gives each row's part. Empty for a wide table, whose parts are columns.
        features: For each part, the features that it corrects.
        models: Each fitted part's `Model`.
        unfitted: For each other part, why its fit was not possible. Its values are not corrected.
    """

    column: str
    features: dict[str, list[str]]
    models: dict[str, Any]
    unfitted: dict[str, str]

    @classmethod
    def fit(
        cls, table: pd.DataFrame, config: Config, fit: Callable[[pd.DataFrame, Config], Any]
    ) -> Self | None:
        """Fit each part of a table with `fit`. None if the table is to be fitted as a whole."""
        parts = split_table(table, config)
        if not parts:
            return None
        features, models, errors = {}, {}, {}
        for part in parts:
            if not part.config.correctors:
                log.warning("%s stays raw, since its rows are not of two batches.", part.name)
                continue
            try:
                models[part.name] = fit(_as_input(part.table, part.name), part.config)
                features[part.name] = models[part.name].features
            except InputError as error:
                if _names_an_absent_column(part):
                    raise InputError(f"{part.name}: {error}") from error
                features[part.name], errors[part.name] = part.features, error
        if not models:
            reasons = [f"{name}: {reason}" for name, reason in errors.items()]
            raise InputError(
                "\n".join(reasons)
                or "No sequence has rows of two batches to correct. "
                "For raw features, use `radharm extract` with the same config."
            )
        for name, reason in errors.items():
            log.warning("%s cannot be fitted, so its harmonized values are left empty. %s", name, reason)
        unfitted = {name: reason_to_store(error, config.tables_named()) for name, error in errors.items()}
        return cls(parts[0].column, features, models, unfitted)

    @property
    def steps(self) -> list[Any]:
        """All parts' fitted correctors."""
        return [step for model in self.models.values() for step in model.steps]

    @property
    def all_features(self) -> list[str]:
        """All parts' features, each once."""
        return list(dict.fromkeys(name for names in self.features.values() for name in names))

    def combined(self, attribute: str) -> dict[str, Any]:
        """Merge an attribute that is keyed by column. A long table's parts share columns, so it has none."""
        merged: dict[str, Any] = {}
        if not self.column:
            for model in self.models.values():
                merged |= getattr(model, attribute)
        return merged

    def identity(self) -> dict[str, Any]:
        """All that results depend on besides the steps, for the model's ID."""
        return {**vars(self), "models": {name: model.id for name, model in self.models.items()}}

    def describe(self) -> list[str]:
        """Give each part's summary under its name."""
        lines = []
        for name, model in self.models.items():
            lines += [f"{name}, {step.summary()}" for step in model.steps]
        return lines + [f"{name} was not fitted: {reason}" for name, reason in self.unfitted.items()]

    def check_settings(self, settings: dict[str, Any]) -> None:
        """Raise InputError if no part was fitted on features with these settings."""
        errors = []
        for model in self.models.values():
            try:
                return model.check_settings(settings)
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def adopt(self, table: pd.DataFrame, shared_ids: bool) -> tuple[Self, list[list[str]], np.ndarray]:
        """Let each part adopt its new batches.

        Returns:
            The extended parts, the labels that each of `steps` gained, and a mask of the rows learned from.
        """
        models, gained, why_not = dict(self.models), [], []
        adopted = np.zeros(len(table), dtype=bool)
        for name, model in self.models.items():
            rows = self.rows_of(table, name)
            try:
                if not rows.any():
                    raise NothingToAdoptError("The table has no such values.")
                own = self._table_of(table[rows], name)
                # A config without joins keeps the part from joining again what is joined already.
                models[name] = model.adopt(own, {"shared_ids": shared_ids})
                adopted[rows] |= np.isin(row_fingerprints(own, model.features), models[name].training_rows)
                gained += models[name].adoptions[-1].batches
            except NothingToAdoptError as error:
                gained += [[] for _ in model.steps]
                why_not.append(f"{name}: {error}")
        if not any(gained):
            raise NothingToAdoptError("\n".join(why_not))
        return replace(self, models=models), gained, adopted

    def transform(
        self, table: pd.DataFrame, correct: Callable[[Any, pd.DataFrame], pd.DataFrame]
    ) -> pd.DataFrame:
        """Call `correct` for each part. One that refuses a row leaves the row's other parts as they are."""
        features = pd.Index(self.all_features).intersection(table.columns, sort=False)
        if features.empty:
            FeatureFrame(table, self.all_features)  # Raises, and names what is absent.
        values = np.full((len(table), len(features)), np.nan)
        statuses, kept = {}, set()
        for name, own in self.features.items():
            rows = self.rows_of(table, name)
            statuses[name] = np.full(len(table), None, dtype=object)
            if name in self.unfitted:
                statuses[name][rows] = f"{NOT_CORRECTED}not fitted. {self.unfitted[name]}"
            elif rows.any():
                result = correct(self.models[name], self._table_of(table[rows], name))
                statuses[name][rows] = result[STATUS].to_numpy()
                names = features.intersection(own).intersection(result.columns)
                values[np.ix_(rows, features.get_indexer(names))] = result[names].to_numpy(dtype=float)
            kept.update(set(own) - self._dropped(name))

        status = self._row_statuses(table, statuses | self._earlier_statuses(table))
        frame = FeatureFrame(table, features.tolist())
        dropped = {name: "" for name in features if name not in kept}
        result = frame.rebuilt(values, status, dropped, has_own_status(table))
        if self.column:
            return result
        return _with_part_statuses(result, statuses)

    def _earlier_statuses(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        """The statuses that an earlier model or an image corrector gave to sequences without a part here."""
        statuses = {}
        if HARMONIZED_BY in table and not self.column:
            for column, name in sequence_of_columns(table).items():
                if column == f"{name}_{STATUS}" and name not in self.features:
                    statuses[name] = np.where(
                        table[column].notna(), table[column].astype(str), np.array(None)
                    )
        return statuses

    def _dropped(self, name: str) -> set[str]:
        steps = self.models[name].steps if name in self.models else ()
        return {feature for step in steps for feature in step.dropped_}

    def rows_of(self, table: pd.DataFrame, name: str) -> np.ndarray:
        """Mask the rows that hold a part."""
        if self.column:
            return rows_of_kind(table, self.column, name)
        # A sequence that an earlier model refused has no values, and must keep its status.
        earlier = table.get(f"{name}_{STATUS}", pd.Series(np.nan, table.index)).map(str)
        return has_values(table, self.features[name]) | earlier.map(is_refused).to_numpy(bool)

    def _table_of(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        if self.column:
            return _as_input(table, name)
        owners = sequence_of_columns(table, self.features)
        own = without_other_sequences(table, name, owners, self.models[name].columns_needed())
        return _as_input(own, name)

    def _row_statuses(self, table: pd.DataFrame, statuses: dict[str, np.ndarray]) -> np.ndarray:
        """Give each row one status, which is `ok` only if all parts that the row has are."""
        combined = np.empty(len(table), dtype=object)
        earlier = Rows(table)
        for row, (before, was_refused) in enumerate(zip(earlier.status, earlier.refused, strict=True)):
            present = {name: cells[row] for name, cells in statuses.items() if cells[row] is not None}
            if not present:
                nothing = f"{NOT_CORRECTED}the row has no values of {' or '.join(statuses)}"
                combined[row] = before if was_refused else nothing
            elif self.column:
                (combined[row],) = present.values()
            else:
                combined[row] = _status_of_sequences(present)
        return combined


def _status_of_sequences(statuses: dict[str, str]) -> str:
    """Give the gravest kind of status, with each sequence's reason: `not corrected: MR: REASON`."""
    for prefix in (NOT_CORRECTED, EXTRAPOLATED):
        reasons = []
        for name, status in statuses.items():
            if status.startswith(prefix):
                reasons.append(f"{name}: {status.removeprefix(prefix)}")
        if reasons:
            return prefix + "; ".join(reasons)
    return OK


def _as_input(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """After an earlier model, let a sequence start from its own status instead of the whole row's."""
    # The whole model checks which models the rows went through.
    table = table.drop(columns=HARMONIZED_BY, errors="ignore")
    column = f"{name}_{STATUS}"
    if column not in table:
        return table
    own = table.assign(**{STATUS: table[column].fillna(OK)})
    if has_own_status(own):
        raise InputError(f"Rename the table's column {column!r}: radharm writes the status of {name} there.")
    return own


def _with_part_statuses(result: pd.DataFrame, statuses: dict[str, np.ndarray]) -> pd.DataFrame:
    added = pd.DataFrame({f"{name}_{STATUS}": cells for name, cells in statuses.items()}, result.index)
    return pd.concat([result.drop(columns=added.columns, errors="ignore"), added], axis=1)


def _names_an_absent_column(part: Part) -> bool:
    """Whether the config is at fault, rather than the part's rows."""
    names: Sequence[str] = [
        name for step in part.config.correctors for name in step.role_columns(*COLUMN_ROLES)
    ]
    return not part.column and any(name not in part.table for name in names)
