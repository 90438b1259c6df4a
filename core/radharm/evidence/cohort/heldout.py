"""Correcting rows with a chain that was fitted without them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import STATUS
from radharm.data.status import is_refused, reason_of
from radharm.evidence.cohort.table import Cohort
from radharm.model.model import Model, TrialModel
from radharm.plugin.fitting.frames import FeatureFrame


@dataclass(frozen=True)
class Corrected:
    """A cohort's features after a chain of correctors.

    Attributes:
        values: The features; NaN where the chain dropped a feature or refused a row.
        refusals: The reason for each refused row, by its position.
        reads_outcome: Whether the chain needs a row's outcome to correct it.
    """

    values: np.ndarray
    refusals: dict[int, str]
    reads_outcome: bool = False

    @classmethod
    def from_table(cls, table: pd.DataFrame, features: list[str]) -> "Corrected":
        """Read the table that a model returned."""
        refusals = {}
        for row, status in enumerate(map(str, table[STATUS].tolist())):
            if is_refused(status):
                refusals[row] = reason_of(status)
        return cls(FeatureFrame(table.reindex(columns=features), features).values(), refusals)

    @property
    def has_values(self) -> np.ndarray:
        """The mask of the rows that were corrected."""
        return ~np.isnan(self.values).all(axis=1)

    def refused(self, rows: np.ndarray) -> dict[int, str]:
        """Give the reason for each row in the mask `rows` that was not corrected."""
        positions = np.flatnonzero(rows & ~self.has_values).tolist()
        return {row: self.refusals.get(row, "no values") for row in positions}


def correct(
    cohort: Cohort, config: Config, train: np.ndarray, table: pd.DataFrame | None = None
) -> Corrected:
    """Fit the config's correctors on the masked rows, and apply them to `table`, by default the cohort's.

    A corrector that reads the outcome as a covariate would write it into the features. So every row is
    corrected as if it had the training rows' commonest outcome.
    """
    table = cohort.table if table is None else table
    if not config.correctors:
        return Corrected(FeatureFrame(table, cohort.features).values(), {})
    training = cohort.table[train]
    commonest_outcome = {name: next(iter(training[name].mode()), None) for name in cohort.outcome_columns}
    model = TrialModel.fit(training, config)
    corrected = Corrected.from_table(model.transform(table.assign(**commonest_outcome)), cohort.features)
    return replace(corrected, reads_outcome=reads_outcome(model, cohort))


def reads_outcome(model: Model, cohort: Cohort) -> bool:
    """Tell whether a model needs a row's outcome to correct it."""
    return not set(model.columns_needed()).isdisjoint(cohort.outcome_columns)
