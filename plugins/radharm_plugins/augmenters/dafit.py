"""Data augmentation for information transfer (Götz and Maier-Hein 2020)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from radharm.columns import AUGMENTATION, HARMONIZED_BY
from radharm.correction.frames import FeatureFrame
from radharm.correction.labels import label_positions, listed
from radharm.correction.rows import Rows
from radharm.errors import InputError
from radharm.model.provenance import settings_by_row, settings_columns
from radharm.options.section import Names
from radharm.plugin.augmenter import TableAugmenter
from radharm_plugins.side_study import SideStudies, SideStudy, load_side_studies


class Dafit(TableAugmenter):
    """Copies each row with the variation that side studies, such as rescans, show in each feature.

    A copy is x + N(mu, sigma^2). In a paired study, mu and sigma^2 are the mean and variance of the
    differences. In an unpaired one, they are the difference of the groups' means and the sum of their
    variances. Each study adds its own draw.

    Options:
        side_study: Tables, or `{table, subject, condition, reference}` where the columns differ between them.
            By default, the table's own simulated rows paired with their sources.
        subject: The columns that pair a study's rows. Without them it is unpaired.
        condition: The column that tells a study's measurements apart.
        reference: The condition of the rows that do not state theirs. By default the lowest number, or the
            first text. Each copy moves from its row's condition to another.
        copies: The number of copies of each row.
    """

    name = "dafit"

    side_study: SideStudies = ()
    subject: Names | None = None
    condition: str | None = None
    reference: str | None = None
    copies: PositiveInt = 2

    def augment(self, table: pd.DataFrame, features: Sequence[str]) -> pd.DataFrame:
        features = sorted(features)
        studies = load_side_studies(self, features, table)
        if AUGMENTATION in table.columns:
            table = table[Rows(table).labels(AUGMENTATION) == ""]
        values = FeatureFrame(table, features).values()
        generators = self.generators(values)
        copies = np.repeat(values[:, None], self.copies, axis=1)
        measured = np.isnan(values).all(axis=0)
        for study in studies:
            _check_comparable(study, table, values)
            origins = _origins(study, table)
            for origin in np.unique(origins):
                means, deviations = _moments(study, origin)
                measured |= np.isfinite(deviations).any(axis=0)
                means, deviations = np.where(np.isfinite(deviations), [means, deviations], 0)
                for row in np.flatnonzero(origins == origin):
                    targets = np.resize(generators[row].permutation(len(means)), self.copies)
                    copies[row] += generators[row].normal(means[targets], deviations[targets])
        if not measured.all():
            raise InputError(
                f"{listed(study.name for study in studies)}: too few values of "
                f"{listed(np.compress(~measured, features))}. Leave these features out with `exclude:`."
            )
        others = table.drop(columns=features).take(np.arange(len(table)).repeat(self.copies))
        others[AUGMENTATION] = [f"dafit {copy + 1}" for copy in range(self.copies)] * len(table)
        varied = pd.DataFrame(copies.reshape(-1, len(features)), others.index, features)
        return pd.concat([others, varied], axis=1)[list(dict.fromkeys([*table.columns, AUGMENTATION]))]


def _origins(study: SideStudy, table: pd.DataFrame) -> np.ndarray:
    """Each row's condition: its own where the study has that one, or else the reference."""
    if study.condition not in table.columns:
        return np.full(len(table), study.reference)
    own = label_positions(table[study.condition].to_numpy(), study.conditions)
    return np.where(own < 0, study.reference, own)


def _moments(study: SideStudy, origin: int) -> tuple[np.ndarray, np.ndarray]:
    """mu and sigma, other conditions by features."""
    means, variances = [], []
    for before, after in (map(pd.DataFrame, pair) for pair in study.comparisons(origin)):
        if study.subject is None:
            means.append(after.mean() - before.mean())
            variances.append(after.var() + before.var())
        else:
            means.append((after - before).mean())
            variances.append((after - before).var())
    return np.array(means), np.sqrt(variances)


def _check_comparable(study: SideStudy, table: pd.DataFrame, values: np.ndarray) -> None:
    """A study's variation means nothing for features of other settings or on another scale."""
    for column in set(settings_columns(table)) & set(study.table.columns):
        ours, theirs = (set(settings_by_row(part, column)) - {""} for part in (table, study.table))
        if theirs and not ours <= theirs:
            raise InputError(f"{study.name}: its {column} differ from the table's. Extract both alike.")
    positive = values[:, (study.values > 0).all(axis=0)]
    if HARMONIZED_BY in table.columns and np.sum(positive < 0) > 0.25 * np.isfinite(positive).sum():
        raise InputError(
            f"{study.name}: its features are raw, and the table's are standardized. Augment the raw table "
            "and apply the model afterwards, or apply the model to the side study too."
        )
