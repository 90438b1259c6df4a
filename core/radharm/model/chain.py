"""The steps of fitting a chain: its correctors in order, and what is noted of the training rows."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import AUGMENTATION, feature_columns, matching
from radharm.errors import InputError
from radharm.io.tables.ids import separate_ids, separate_sites
from radharm.model.protocols import Protocols, learn_protocols
from radharm.options.batch import Bins
from radharm.options.roles import Role
from radharm.plugin.correctors.corrector import Corrector, fit_excluding
from radharm.plugin.fitting.batches import column_of, columns_of
from radharm.plugin.fitting.rows import refused_rows
from radharm.plugin.step import Step

# The interquartile range of a normal distribution, in SDs.
_IQR_IN_SDS = 1.349


def with_separate_ids(table: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Keep apart subjects of different tables or sites that have one ID, unless the config says otherwise."""
    if config.shared_ids:
        return table
    subjects, other_uses = id_roles(config.correctors)
    if config.evaluate.subject:
        subjects.append(config.evaluate.subject)
    evaluated = config.evaluate.batch or []
    other_uses += columns_of(evaluated)
    features = []
    for patterns in config.feature_patterns():
        with suppress(InputError):  # The fit says that there are none.
            features += feature_columns(
                table.columns, patterns, [*config.exclude, *evaluated_columns(config)]
            )
    batches = [*batch_variables(config.correctors), *evaluated]
    return separate_sites(separate_ids(table, subjects, other_uses), subjects, other_uses, batches, features)


def batch_variables(steps: Sequence[Corrector | Step]) -> list[str | Bins]:
    """List the columns, binned or not, that the steps read as batches."""
    return [variable for step in steps for variable in step.role_values(Role.BATCH)]


def id_roles(steps: Sequence[Corrector | Step]) -> tuple[list[str], list[str]]:
    """List the columns that the steps read as subjects, and those that they read as something else."""
    subjects, other_uses = [], []
    for step in steps:
        subjects += step.role_columns(Role.SUBJECT)
        other_uses += step.role_columns(
            Role.BATCH, Role.FIT_ON, Role.COVARIATES, Role.PREDICTORS, Role.PROTOCOL
        )
    return subjects, other_uses


def fit_in_order(steps: list[Corrector], table: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Fit each corrector on the result of the one before, and return the last one's result."""
    batch_columns = []
    for step in steps:
        batch_columns += step.role_columns(Role.BATCH)
    for position, step in enumerate(steps):
        # A wide pattern such as `*` must not take in the outcome, a batch, or what a later step reads.
        not_features = [*evaluated_columns(config), *batch_columns]
        for later_step in steps[position + 1 :]:
            not_features += later_step.columns_fitted()
        fit_excluding(step, table, [*config.exclude, *matching(not_features, step.features or ())])
        table = step.transform(table)
    return table


def evaluated_columns(config: Config) -> list[str]:
    """The columns that the config's `evaluate` section names."""
    evaluate = config.evaluate
    names = [evaluate.target, evaluate.subject]
    if evaluate.survival:
        names += [evaluate.survival.time, evaluate.survival.event]
    names += [*evaluate.parameters, *columns_of(evaluate.batch or [])]
    return [name for name in names if name]


def typical_values(harmonized: pd.DataFrame, features: list[str]) -> dict[str, list[float]]:
    """Each feature's median and robust SD, over up to 1,000 real rows that were corrected."""
    usable = ~refused_rows(harmonized)
    if AUGMENTATION in harmonized.columns:
        usable &= (harmonized[AUGMENTATION].astype(object).fillna("") == "").to_numpy()
    rows = np.flatnonzero(usable)
    if not len(rows):
        return {}
    sample = rows[:: len(rows) // 1000 + 1]
    names = harmonized.columns.intersection(features)
    values = pd.DataFrame(harmonized.iloc[sample][names].to_numpy(dtype=float))
    lower, median, upper = values.quantile([0.25, 0.5, 0.75]).to_numpy()
    robust_sd = (upper - lower) / _IQR_IN_SDS
    return dict(zip(names, np.column_stack([median, robust_sd]).tolist(), strict=True))


def protocols_seen(steps: list[Corrector], rows: pd.DataFrame) -> Protocols:
    """The scanners and scan parameters of these rows, but for those whose range a step checks itself."""
    skipped, batch = [], []
    for step in steps:
        skipped += [*step.features_, *step.seen_.get("ranges", ())]
        for variable in step.role_values(Role.BATCH):
            if column_of(variable) in step.columns_needed() and variable not in batch:
                batch.append(variable)
    return learn_protocols(rows, set(skipped), sorted(batch, key=column_of))
