"""A group with its own config, and what every layout of groups in a table does."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import HARMONIZED_BY, STATUS
from radharm.data.status import NOT_CORRECTED
from radharm.options.roles import Role, column_names, option_roles
from radharm.options.section import as_list
from radharm.plugin.fitting.frames import FeatureFrame
from radharm.plugin.fitting.rows import Rows, has_own_status
from radharm.plugin.step import Step

#: The name of a plain table's only group.
WHOLE = ""
# Columns that describe the scan. A sequence that lacks one of them does without it.
_SCAN_ROLES = (Role.BATCH, Role.PREDICTORS, Role.PROTOCOL, Role.CATEGORICAL)
COLUMN_ROLES = (*_SCAN_ROLES, Role.COVARIATES, Role.EXPOSURE, Role.SUBJECT, Role.FIT_ON)

#: Each group's features, by its name.
Features = Mapping[str, Sequence[str]]
#: Each group's status in every row of a table, with None where the row lacks the group.
Statuses = dict[str, np.ndarray]
#: Takes a group's name and its rows, and gives them corrected.
Correct = Callable[[str, pd.DataFrame], pd.DataFrame]


@dataclass(frozen=True)
class Layout:
    """How a table holds its groups. This is a plain table's layout, and `column` is a long table's."""

    column: str = ""

    def rows_of(self, table: pd.DataFrame, name: str, features: Sequence[str]) -> np.ndarray:
        """Mask the rows that hold a group."""
        return np.ones(len(table), dtype=bool)

    def status_column(self, name: str) -> str:
        """Name the column with a group's own status."""
        return STATUS

    def as_input(
        self, rows: pd.DataFrame, name: str, groups: Iterable[str], needed: Collection[str]
    ) -> pd.DataFrame:
        """Give a group's rows as its chain reads them."""
        return rows

    def corrected(
        self, table: pd.DataFrame, features: Features, kept: Collection[str], correct: Correct
    ) -> pd.DataFrame:
        """Correct each group, and give one table, which of all the features has those in `kept`."""
        return correct(WHOLE, table)


class Grouped(Layout):
    """A layout of named groups. A group that is refused leaves the others as they are."""

    def as_input(
        self, rows: pd.DataFrame, name: str, groups: Iterable[str], needed: Collection[str]
    ) -> pd.DataFrame:
        """Drop the mark of earlier models, which is checked for the whole table."""
        return rows.drop(columns=HARMONIZED_BY, errors="ignore")

    def corrected(
        self, table: pd.DataFrame, features: Features, kept: Collection[str], correct: Correct
    ) -> pd.DataFrame:
        """Put each group's corrected values into its cells."""
        all_features = list(dict.fromkeys(name for names in features.values() for name in names))
        present = pd.Index(all_features).intersection(table.columns, sort=False)
        if present.empty:
            FeatureFrame(table, all_features)  # Raises, and names what is absent.
        values = np.full((len(table), len(present)), np.nan)
        statuses = {}
        for name, own in features.items():
            rows = self.rows_of(table, name, own)
            statuses[name] = np.full(len(table), None, dtype=object)
            if rows.any():
                result = correct(name, table[rows])
                statuses[name][rows] = result[STATUS].to_numpy()
                names = present.intersection(own).intersection(result.columns)
                values[np.ix_(rows, present.get_indexer(names))] = result[names].to_numpy(dtype=float)

        status = self._row_statuses(table, statuses)
        dropped = {name: "" for name in present if name not in kept}
        result = FeatureFrame(table, present.tolist()).rebuilt(values, status, dropped, has_own_status(table))
        return self._with_group_statuses(result, statuses)

    def _row_statuses(self, table: pd.DataFrame, statuses: Statuses) -> np.ndarray:
        combined = np.empty(len(table), dtype=object)
        earlier = Rows(table)
        nothing = f"{NOT_CORRECTED}the row has no values of {' or '.join(statuses)}"
        for row, (before, was_refused) in enumerate(zip(earlier.status, earlier.refused, strict=True)):
            present = {name: cells[row] for name, cells in statuses.items() if cells[row] is not None}
            if present:
                combined[row] = self._row_status(present)
            else:
                combined[row] = before if was_refused else nothing
        return combined

    def _row_status(self, statuses: dict[str, str]) -> str:
        (status,) = statuses.values()
        return status

    def _with_group_statuses(self, result: pd.DataFrame, statuses: Statuses) -> pd.DataFrame:
        return result


@dataclass(frozen=True)
class Group:
    """One modality or sequence of a table, or all of a plain table.

    Attributes:
        name: The modality or sequence; empty for a plain table.
        layout: How the table holds it.
        rows: A mask of the table's rows that hold it.
        table: Those rows, without the columns of other groups.
        features: Its feature columns, if it has a name.
        config: The config, with the correctors and evaluation that concern it.
        lacks_named_column: Whether that config names a column that the table lacks.
    """

    name: str
    layout: Layout
    rows: np.ndarray
    table: pd.DataFrame
    features: list[str]
    config: Config
    lacks_named_column: bool = False

    @property
    def status_column(self) -> str:
        """The column of a corrected table that has this group's status."""
        return self.layout.status_column(self.name)

    def within(self, corrected: pd.DataFrame) -> pd.DataFrame:
        """Take the group's rows and columns from a corrected table, with its own status as `status`."""
        rows = corrected[self.rows]
        if self.status_column in rows:
            rows = rows.assign(**{STATUS: rows[self.status_column]})
        return rows.loc[
            :, rows.columns.isin([*self.table.columns, STATUS, self.status_column, HARMONIZED_BY])
        ]


def whole_table(table: pd.DataFrame, config: Config) -> Group:
    """Give a table as one group."""
    return Group(WHOLE, Layout(), np.ones(len(table), dtype=bool), table, [], config)


def with_columns(step: Step, names: Mapping[str, str | None]) -> Step | None:
    """Give the step with a group's own column names, or None if the group lacks what it corrects by."""
    changes: dict[str, Any] = {}
    options = step.with_defaults()
    for option, role in option_roles(step.plugin).items():
        value = options[option]
        if role not in COLUMN_ROLES or not value:
            continue
        if role is Role.FIT_ON:
            changes[option] = {names.get(name) or name: labels for name, labels in value.items()}
            continue
        if role in (Role.COVARIATES, Role.SUBJECT):  # These are never given up silently.
            renamed = _renamed(as_list(value), {old: new for old, new in names.items() if new})
        else:
            renamed = _renamed(as_list(value), names)
        if not renamed and role in (Role.BATCH, Role.PREDICTORS, Role.EXPOSURE):
            return None
        if renamed != list(as_list(value)):
            changes[option] = renamed[0] if isinstance(value, str) and renamed else renamed
    return step.model_copy(update=changes)


def group_config(config: Config, steps: Sequence[Step], names: Mapping[str, str | None]) -> Config:
    """Give the config with a group's own steps and column names."""
    changes = {
        "batch": _renamed(config.evaluate.batch or (), names) or None,
        "parameters": _renamed(config.evaluate.parameters, names),
    }
    evaluate = config.evaluate.model_copy(update=changes)
    return config.model_copy(update={"correctors": list(steps), "evaluate": evaluate})


def _renamed(values: Iterable[Any], names: Mapping[str, str | None]) -> list[Any]:
    """Rename columns, also those that are cut into ranges. Those that `names` maps to None are left out."""
    renamed = []
    for value in values:
        (column,) = column_names([value])
        name = names.get(column, column)
        if name is not None:
            renamed.append({**value, "column": name} if isinstance(value, Mapping) else name)
    return renamed
