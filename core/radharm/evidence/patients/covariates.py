"""Keeping the patients' differences, such as one site's older patients, from counting as the scanner's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from radharm.evidence.cohort.parameters import smooth_covariates
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.patients.sizes import differing_sizes, size_is_the_patients
from radharm.evidence.statistics.association import FDR, associate
from radharm.options.roles import Role, column_names
from radharm.plugin.fitting.design import learn_terms, term_matrix
from radharm.plugin.fitting.regression import false_discovery_rates, regress
from radharm.plugin.fitting.rows import Rows
from radharm.plugin.step import values_in_steps

# The effect of a log volume is a polynomial of this degree.
_SIZE_POWERS = 3


@dataclass(frozen=True)
class Adjustment:
    """The ROIs' volume and the covariates that the correctors keep, where the batches differ in them.

    Attributes:
        names: Their columns.
        design: Rows by predictors, each with a mean of zero. A missing value counts as the mean.
        batch: Each row's batch, or -1.
        volumes: How many of the first `names` are volumes of ROIs.
    """

    names: list[str]
    design: np.ndarray
    batch: np.ndarray
    volumes: int = 0

    def apply(self, values: np.ndarray, train: np.ndarray) -> np.ndarray:
        """Subtract the covariates' effect, as the training rows show it within each batch.

        Size is left to `weights` and `unexplained`. It acts on spread and skew too, so subtracting a curve
        would leave traces from which a forest finds the batch.
        """
        if len(self.names) == self.volumes:
            return values
        return values - self.effect(values, train)

    def effect(self, values: np.ndarray, train: np.ndarray, with_size: bool = False) -> np.ndarray:
        """Estimate what the covariates add to each row's features, from the training rows."""
        rows = train & (self.batch >= 0) & ~np.isnan(values).all(axis=1)
        if not rows.any():
            return np.zeros_like(values)
        fit = regress(*(_within_batches(part[rows], self.batch[rows]) for part in (values, self.design)))
        # A slope that is only noise would write the covariate, and so the batch, into its feature.
        depends = false_discovery_rates(fit.p_value) < FDR
        terms = slice(0 if with_size else _SIZE_POWERS * self.volumes, None)
        return self.design[:, terms] @ (fit.slopes * depends)[terms]

    def weights(self, labels: np.ndarray, count: int) -> np.ndarray:
        """Weigh the rows so that each batch and the rest have the same mix of patients.

        Subtracting leaves traces of a covariate: the error of its slope, and its effect on a feature's
        spread. A forest finds the batch from those, but gains nothing by it in an AUC with these weights.
        A row's weight is the chance, given its covariates, that it would be on the other side.

        Args:
            labels: Each row's batch, or -1.
            count: The number of batches.

        Returns:
            Rows by batches, for the comparison of each batch with the rest. Without covariates, all are 1.
        """
        if not self.names:
            return np.ones((len(labels), count))
        from sklearn.linear_model import LogisticRegression
        from sklearn.preprocessing import scale

        known = labels >= 0
        # The squares allow for a batch with a narrower range of ages.
        predictors = scale(np.hstack([self.design, self.design**2]))[known]
        weights = np.zeros((len(labels), count))
        for code in np.unique(labels[known]):
            is_member = labels[known] == code
            model = LogisticRegression(C=10, solver="newton-cholesky").fit(predictors, is_member)
            weights[known, code] = np.abs(is_member - model.predict_proba(predictors)[:, 1])
        return weights

    @cached_property
    def batch_weights(self) -> np.ndarray:
        """The `weights` for the cohort's batches."""
        return self.weights(self.batch, self.batch.max() + 1)

    def unexplained(self, design: np.ndarray) -> np.ndarray:
        """The part of a scan parameter's design that the covariates do not predict.

        Testing against it allows for the error of their slopes, as an analysis of covariance does.
        """
        if not self.names:
            return design
        return design - self.design @ regress(design, self.design).slopes


def adjustment_for(cohort: Cohort) -> Adjustment:
    """Find the covariates to adjust for. The outcome and scan parameters are never among them."""
    others = set(cohort.outcome_columns)
    for parameter in cohort.batch_and_parameters:
        others.update(column_names(parameter.variables), cohort.aliases.get(parameter.name, ()))
    categorical = column_names(values_in_steps(cohort.config.correctors, Role.CATEGORICAL))
    curved = smooth_covariates(cohort.config.correctors)
    names, designs = [], [np.empty((len(cohort.table), 0))]
    for name, volumes, _ in differing_sizes(cohort) if size_is_the_patients(cohort.config.correctors) else ():
        if name not in others:
            size = np.log(volumes) - np.nanmean(np.log(volumes))
            design = size[:, None] ** np.arange(1, _SIZE_POWERS + 1)
            names.append(name)
            designs.append(np.nan_to_num(design - np.nanmean(design, axis=0)))
    volume_count = len(names)
    for name in column_names(values_in_steps(cohort.config.correctors, Role.COVARIATES)):
        if name in others or name in names or name not in cohort.table:
            continue
        design = _design_of(Rows(cohort.table), name, categorical)
        if name in curved:
            design = np.hstack([design, design**2, design**3])
        if design.size and associate(design, cohort.batch.design, cohort.subjects).affected:
            names.append(name)
            designs.append(np.nan_to_num(design - np.nanmean(design, axis=0)))
    return Adjustment(names, np.hstack(designs), cohort.batch.labels, volume_count)


def _design_of(rows: Rows, name: str, categorical: list[str]) -> np.ndarray:
    """A covariate's predictors, with NaN where it is missing."""
    (term,) = learn_terms(rows, [name], categorical)
    design = term_matrix(rows, term).astype(float)
    design[rows.refused] = np.nan
    return design


def _within_batches(values: np.ndarray, batch: np.ndarray) -> np.ndarray:
    frame = pd.DataFrame(values)
    # Subtracting a first value leaves an exact zero where a column is constant in a batch.
    frame -= frame.groupby(batch).transform("first")
    return (frame - frame.groupby(batch).transform("mean")).to_numpy()
