"""A table made ready for evaluation: its features, subjects, scan parameters and outcome."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.evidence.cohort.outcome import ClassOutcome, Confounding, Outcome, SurvivalOutcome
from radharm.evidence.cohort.parameters import Parameter, distinct_by_name
from radharm.evidence.statistics.association import Association, associate
from radharm.model.scope.provenance import resampled_axes
from radharm.plugin.fitting.batches import columns_of

# Voxel size is worth a warning once it affects this share of the features.
_DRIVING_SHARE = 0.2
_VOXEL_SIZE = re.compile(r"spacing|thick|voxel|pixel.?size|^st$", re.IGNORECASE)
_ACROSS_SLICES = re.compile(r"thick|slice|^st$|(^|_)z($|_)", re.IGNORECASE)
_SCAN_COLUMNS = ("series_uid", "Image")


@dataclass(frozen=True)
class Cohort:
    """A feature table with its batches, subjects and outcome. Every array has one item for each row.

    Attributes:
        table: The user's table, with a plain row index.
        config: The user's config, with the batch, subject and outcome columns added to `exclude`.
        features: The names of the feature columns.
        values: The features as numbers.
        subject_column: The column that names the subjects, if there is one.
        subjects: Each row's subject code. A simulated row has the code of its source, and a split never
            separates rows with the same code.
        real: The mask of the rows that have features and were not simulated.
        simulated: The mask of the rows that an augmenter made.
        batch: The batches that the evaluation is about.
        batch_was_chosen: True if the config names no batch, so that it was taken from the `acq_*` columns.
        parameters: The parameters that make up `batch`, then the other scan parameters that vary.
        aliases: For each parameter, the other columns that divide the rows into the same groups.
        outcome: The class, number or survival time, if the config names one.
    """

    table: pd.DataFrame
    config: Config
    features: list[str]
    values: np.ndarray
    subject_column: str | None
    subjects: np.ndarray
    real: np.ndarray
    simulated: np.ndarray
    batch: Parameter
    batch_was_chosen: bool
    parameters: list[Parameter]
    aliases: dict[str, list[str]]
    outcome: Outcome | None

    @property
    def batch_parameters(self) -> list[Parameter]:
        """The parameters whose combinations are the batches."""
        return [parameter for parameter in self.parameters if parameter.variables[0] in self.batch.variables]

    @property
    def batch_and_parameters(self) -> list[Parameter]:
        """The batch, followed by each scan parameter that is not itself the batch."""
        return distinct_by_name([self.batch, *self.parameters])

    @property
    def all_rows(self) -> np.ndarray:
        """A mask that selects every row."""
        return np.ones(len(self.table), bool)

    @property
    def outcome_columns(self) -> tuple[str, ...]:
        """The columns that hold the outcome; empty without one."""
        if self.outcome is None:
            return ()
        return self.outcome.columns

    def association(self, parameter: Parameter) -> Association:
        """Regress each raw feature on a parameter."""
        if parameter.name not in self._associations:
            self._associations[parameter.name] = associate(self.values, parameter.design, self.subjects)
        return self._associations[parameter.name]

    @cached_property
    def _associations(self) -> dict[str, Association]:
        return {}

    @cached_property
    def scans(self) -> np.ndarray:
        """A code for each row's scan. Where no column names it, each distinct row is a scan."""
        for name in _SCAN_COLUMNS:
            if name in self.table and self.table[name].notna().all():
                return pd.factorize(self.table[name])[0]
        return np.unique(np.nan_to_num(self.values), axis=0, return_inverse=True)[1]

    @cached_property
    def batch_association(self) -> Association:
        """The regression of each raw feature on the batch."""
        return self.association(self.batch)

    @cached_property
    def voxel_size_drivers(self) -> list[str]:
        """The voxel-size parameters that a fifth of the features or more depend on, unless resampled."""
        drivers = []
        resampled = resampled_axes(self.table)
        for parameter in self.parameters:
            names = [parameter.name, *self.aliases.get(parameter.name, ())]
            voxel_size_names = [
                name
                for name in names
                if _VOXEL_SIZE.search(name) and not resampled[2 if _ACROSS_SLICES.search(name) else 0]
            ]
            if not voxel_size_names:
                continue
            association = self.association(parameter)
            if association.affected >= max(1, _DRIVING_SHARE * association.tested.sum()):
                drivers += voxel_size_names
        return drivers

    @cached_property
    def is_confounded(self) -> bool:
        """Whether batch and outcome coincide so far that correcting one removes the other."""
        confounding = self.confounding(self.batch)
        return confounding is not None and confounding["confounded"]

    @property
    def strata(self) -> np.ndarray:
        """A code for each combination of batch and outcome. Splits are stratified by it."""
        outcome = 0 if self.outcome is None else self.outcome.labels + 1
        return (self.batch.labels + 1) * (np.max(outcome) + 1) + outcome

    def confounding(self, parameter: Parameter) -> Confounding | None:
        """Measure how well a parameter predicts the outcome. A subject counts once in each group."""
        if self.outcome is None:
            return None
        rows = np.flatnonzero(self.real & (parameter.labels >= 0) & (self.outcome.labels >= 0))
        cells = np.column_stack([self.subjects, parameter.labels, self.outcome.labels])[rows]
        rows = rows[np.unique(cells, axis=0, return_index=True)[1]]
        if len(rows) == 0:
            return None
        return self.outcome.confounding(rows, parameter.labels[rows])

    def outcome_counts(self) -> dict[str, dict[str, int]] | None:
        """Count each batch's rows in each class, in each third of a number, or with and without the event."""
        if self.outcome is None:
            return None
        names = ["censored", "event"] if isinstance(self.outcome, SurvivalOutcome) else self.outcome.levels
        counts = {}
        for code, level in enumerate(self.batch.levels):
            labels = self.outcome.labels[self.real & (self.batch.labels == code)]
            sizes = np.bincount(labels[labels >= 0], minlength=len(names))
            counts[level] = dict(zip(names, sizes.tolist(), strict=True))
        return counts

    def batches_with_one_class(self) -> list[str]:
        """List the batches whose rows all have the same class of the outcome."""
        if not isinstance(self.outcome, ClassOutcome):
            return []
        counts = self.outcome_counts() or {}
        return [batch for batch, sizes in counts.items() if np.count_nonzero(list(sizes.values())) == 1]

    def summary(self) -> dict[str, Any]:
        """Return the fields of summary.json that say what was analysed."""
        return {
            "rows": len(self.table),
            "rows_simulated": int(self.simulated.sum()),
            "rows_without_batch": int((self.real & (self.batch.labels < 0)).sum()),
            "rows_without_outcome": self.outcome and int((self.real & (self.outcome.labels < 0)).sum()),
            "subject": self.subject_column,
            "subjects": len(np.unique(self.subjects)),
            "features": len(self.features),
            "batch": columns_of(self.batch.variables),
            "batches": dict(zip(self.batch.levels, self.batch.sizes, strict=True)),
            "outcome": self.outcome and list(self.outcome.columns),
            "outcome_by_batch": self.outcome_counts(),
        }
