"""Data augmentation for information transfer (Götz and Maier-Hein 2020)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from radharm import InputError, Rows, TableAugmenter
from radharm.toolkit import (
    AUGMENTATION,
    HARMONIZED_BY,
    FeatureFrame,
    ReferenceOption,
    SubjectOption,
    label_positions,
    listed,
    settings_by_row,
    settings_columns,
)
from radharm_plugins.citations import DAFIT
from radharm_plugins.side_study import SideStudies, SideStudy, load_side_studies


class Dafit(TableAugmenter):
    """Copies each row with the variation that side studies, such as rescans, show in each feature.

    A copy is x + N(mu, sigma^2). In a paired study, mu and sigma^2 are the mean and variance of the
    differences. In an unpaired one, they are the difference of the groups' means and the sum of their
    variances. Each study adds its own draw.

    Args:
        side_study: One or more tables. Write `{table, subject, condition, reference}` for one whose columns
            have other names. By default, the study is the table's own simulated rows and their sources.
        subject: The columns that pair a study's rows. Without them it is unpaired.
        condition: The column that tells a study's measurements apart.
        reference: The condition to assume for a row that does not state its own. By default the lowest
            number, or the first text. Each copy simulates a change from its row's condition to another.
        copies: The number of copies of each row.

    Example:
        >>> from radharm.testing import example_table
        >>> from radharm_plugins.augmenters.dafit import Dafit
        >>> dafit = Dafit(side_study=example_table(), subject="patient_id", condition="acq_exposure_mas")
        >>> dafit.augment(example_table(patients=1), ["original_glcm_Contrast"])["augmentation"].tolist()
        ['dafit 1', 'dafit 2', 'dafit 1', 'dafit 2', 'dafit 1', 'dafit 2', 'dafit 1', 'dafit 2']
    """

    name = "dafit"
    citations = DAFIT

    side_study: SideStudies = ()
    subject: SubjectOption = None
    condition: str | None = None
    reference: ReferenceOption = None
    copies: PositiveInt = 2

    def augment(self, table: pd.DataFrame, features: Sequence[str]) -> pd.DataFrame:
        features = sorted(features)
        studies = load_side_studies(self, features, table)
        if AUGMENTATION in table.columns:
            table = table[Rows(table).labels(AUGMENTATION) == ""]
        values = FeatureFrame(table, features).values()
        generators = self.generators(values)
        copies = np.repeat(values[:, None], self.copies, axis=1)
        # A feature that is empty in the table needs no estimate of its variation.
        is_estimated = np.isnan(values).all(axis=0)
        for study in studies:
            _check_comparable(study, table, values)
            is_estimated |= _add_variation(copies, study, _row_conditions(study, table), generators)
        if not is_estimated.all():
            raise InputError(
                f"{listed(study.name for study in studies)}: too few values of "
                f"{listed(np.compress(~is_estimated, features))}. Leave these features out with `exclude:`."
            )
        return self._as_rows(copies, table, features)

    def _as_rows(self, copies: np.ndarray, table: pd.DataFrame, features: list[str]) -> pd.DataFrame:
        """The copies as a table, each with the other columns of its source row."""
        other_columns = table.drop(columns=features).take(np.arange(len(table)).repeat(self.copies))
        other_columns[AUGMENTATION] = [f"dafit {copy + 1}" for copy in range(self.copies)] * len(table)
        feature_columns = pd.DataFrame(copies.reshape(-1, len(features)), other_columns.index, features)
        column_order = list(dict.fromkeys([*table.columns, AUGMENTATION]))
        return pd.concat([other_columns, feature_columns], axis=1)[column_order]


def _add_variation(
    copies: np.ndarray, study: SideStudy, conditions: np.ndarray, generators: list[np.random.Generator]
) -> np.ndarray:
    """Add one study's random variation to the copies, in place.

    Args:
        copies: Rows by copies by features.
        study: The side study.
        conditions: Each row's position in the study's conditions.
        generators: Each row's random generator.

    Returns:
        Which features the study has enough values of.
    """
    _, copy_count, feature_count = copies.shape
    is_estimated = np.zeros(feature_count, dtype=bool)
    for condition in np.unique(conditions):
        mu, sigma = _mu_and_sigma(study, condition)
        is_estimated |= np.isfinite(sigma).any(axis=0)
        mu, sigma = np.where(np.isfinite(sigma), [mu, sigma], 0)
        for row in np.flatnonzero(conditions == condition):
            # A row's copies take the other conditions in turn, in a random order.
            targets = np.resize(generators[row].permutation(len(mu)), copy_count)
            copies[row] += generators[row].normal(mu[targets], sigma[targets])
    return is_estimated


def _row_conditions(study: SideStudy, table: pd.DataFrame) -> np.ndarray:
    """Each row's position in the study's conditions. A row that has none of them gets the reference."""
    if study.condition not in table.columns:
        return np.full(len(table), study.reference)
    positions = label_positions(table[study.condition].to_numpy(), study.conditions)
    return np.where(positions < 0, study.reference, positions)


def _mu_and_sigma(study: SideStudy, condition: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and SD of the change from this condition, with a row for each other condition."""
    means, variances = [], []
    for values_before, values_after in study.comparisons(condition):
        before, after = pd.DataFrame(values_before), pd.DataFrame(values_after)
        if study.subject is None:
            means.append(after.mean() - before.mean())
            variances.append(after.var() + before.var())
        else:
            means.append((after - before).mean())
            variances.append((after - before).var())
    return np.array(means), np.sqrt(variances)


def _check_comparable(study: SideStudy, table: pd.DataFrame, values: np.ndarray) -> None:
    """Refuse a study whose features have other extraction settings, or another scale, than the table's."""
    for column in set(settings_columns(table)) & set(study.table.columns):
        table_settings = set(settings_by_row(table, column)) - {""}
        study_settings = set(settings_by_row(study.table, column)) - {""}
        if study_settings and not table_settings <= study_settings:
            raise InputError(f"{study.name}: its {column} differ from the table's. Extract both alike.")
    # A feature that is always positive in the study is often negative once it is standardized.
    should_be_positive = values[:, (study.values > 0).all(axis=0)]
    looks_standardized = np.sum(should_be_positive < 0) > 0.25 * np.isfinite(should_be_positive).sum()
    if HARMONIZED_BY in table.columns and looks_standardized:
        raise InputError(
            f"{study.name}: its features are raw, and the table's are standardized. Augment the raw table "
            "and apply the model afterwards, or apply the model to the side study too."
        )
