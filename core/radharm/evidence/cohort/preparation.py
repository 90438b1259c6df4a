"""Reading a `Cohort` from a feature table and a config."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from radharm.config import Config
from radharm.data.columns import SOURCE_ROW, feature_columns, is_acquisition
from radharm.data.parameters import may_describe_scan
from radharm.errors import InputError
from radharm.evidence.cohort.outcome import read_outcome
from radharm.evidence.cohort.parameters import (
    MEASURED,
    MIN_ROWS,
    Parameter,
    acquisition_columns,
    combine_variables,
    corrected_variables,
    read_parameter,
)
from radharm.evidence.cohort.subjects import (
    MIN_SUBJECTS,
    default_subject_column,
    subject_codes,
)
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.statistics.association import associate
from radharm.io.tables.names import with_index_as_columns
from radharm.model.chain import with_separate_ids
from radharm.options.batch import Bins
from radharm.options.roles import Role
from radharm.plugin.fitting.batches import columns_of
from radharm.plugin.fitting.frames import FeatureFrame
from radharm.plugin.fitting.rows import Rows, simulated_rows
from radharm.plugin.step import values_in_steps


def prepare_cohort(table: pd.DataFrame, config: Config) -> Cohort:
    """Find a joined table's features, subjects, batches and outcome. Too few of them are an `InputError`."""
    table = with_separate_ids(with_index_as_columns(table), config)
    rows, settings = Rows(table), config.evaluate
    outcome = read_outcome(rows, settings)
    outcome_columns = outcome.columns if outcome else ()
    batch_variables = list(settings.batch or corrected_variables(config.correctors))
    batch_columns = columns_of(batch_variables)
    for name in outcome_columns:
        if name in batch_columns:
            raise InputError(f"{name!r} is both the batch and the outcome.")
    subject_column = settings.subject or default_subject_column(table, config)

    covariates = values_in_steps(config.correctors, Role.COVARIATES)
    not_features = {*batch_columns, *settings.parameters, *outcome_columns, subject_column, *covariates}
    config = _excluding(not_features, table, config)
    features = feature_columns(table.columns, config.features, config.exclude)
    values = FeatureFrame(table, features).values()

    subjects = subject_codes(rows, subject_column)
    measured, simulated = ~np.isnan(values).all(axis=1), simulated_rows(rows)
    other_columns = [name for name in _parameter_columns(table, config) if name not in batch_columns]
    # A simulated scan at new settings shows the scanner's effect. A noisy copy of a row would only hide it.
    scored = measured & ~_copies_at_same_settings(rows, [*batch_columns, *other_columns], subjects, simulated)

    batch_parameters = _read_batch_parameters(table, config, batch_variables, scored)
    other_parameters = [read_parameter(table, name, scored) for name in other_columns]
    parameters, aliases = _merge_equivalent(batch_parameters, other_parameters)
    if not batch_parameters:
        batch_parameters = _choose_batch_parameters(table, parameters, values, subjects, scored)
        chosen_names = [parameter.name for parameter in batch_parameters]
        parameters.sort(key=lambda parameter: parameter.name not in chosen_names)
    batch = _combined(table, batch_parameters, scored)
    _check_enough_data(batch, subjects, subject_column)
    return Cohort(
        table=table,
        config=config,
        features=features,
        values=values,
        subject_column=subject_column,
        subjects=subjects,
        real=measured & ~simulated,
        simulated=simulated,
        batch=batch,
        batch_was_chosen=not batch_variables,
        parameters=parameters,
        aliases=aliases,
        outcome=outcome,
    )


def _excluding(names: Collection[str | None], table: pd.DataFrame, config: Config) -> Config:
    """Add to the config's `exclude` those of `names` that would otherwise count as features."""
    features = feature_columns(table.columns, config.features, config.exclude)
    mistaken = [name for name in features if name in names]
    if not mistaken:
        return config
    return config.model_copy(update={"exclude": [*config.exclude, *mistaken]})


def _parameter_columns(table: pd.DataFrame, config: Config) -> list[str]:
    """List `evaluate.parameters`, the correctors' predictors and the `acq_*` columns, each once."""
    predictors = [
        name for name in columns_of(values_in_steps(config.correctors, Role.PREDICTORS)) if name in table
    ]
    return list(dict.fromkeys([*config.evaluate.parameters, *predictors, *acquisition_columns(table)]))


def _copies_at_same_settings(
    rows: Rows, settings: Sequence[str], subjects: np.ndarray, simulated: np.ndarray
) -> np.ndarray:
    """Mask the simulated rows that repeat the subject and settings of a real row or of an earlier copy."""
    scans = pd.DataFrame({name: rows.labels(name) for name in settings if not name.endswith(MEASURED)})
    scans[""] = subjects
    real_rows_first = scans.iloc[np.argsort(simulated, kind="stable")]
    return simulated & real_rows_first.duplicated().sort_index().to_numpy()


def _read_batch_parameters(
    table: pd.DataFrame, config: Config, variables: Sequence[str | Bins], scored: np.ndarray
) -> list[Parameter]:
    # A corrector reads its batch columns as labels even if they hold numbers, so the evaluation does too.
    label_variables = values_in_steps(config.correctors, Role.BATCH)
    parameters = []
    for variable in variables:
        if variable in label_variables:
            parameters.append(combine_variables(table, [variable], scored))
        else:
            parameters.append(read_parameter(table, variable, scored))
    return parameters


def _combined(table: pd.DataFrame, parameters: Sequence[Parameter], scored: np.ndarray) -> Parameter:
    """Make one parameter whose groups are the combinations of the given ones."""
    if len(parameters) == 1:
        return parameters[0]
    return combine_variables(table, [parameter.variables[0] for parameter in parameters], scored)


def _merge_equivalent(
    batch_parameters: Sequence[Parameter], others: Sequence[Parameter]
) -> tuple[list[Parameter], dict[str, list[str]]]:
    """Keep the parameters that vary. One that groups the rows like an earlier one becomes its alias."""
    kept = [parameter for parameter in batch_parameters if parameter.varies]
    aliases: dict[str, list[str]] = {}
    for parameter in others:
        equivalent = next(filter(parameter.splits_like, kept), None)
        if equivalent:
            aliases.setdefault(equivalent.name, []).append(parameter.name)
        elif parameter.varies:
            kept.append(parameter)
    return kept, aliases


def _choose_batch_parameters(
    table: pd.DataFrame,
    parameters: Sequence[Parameter],
    values: np.ndarray,
    subjects: np.ndarray,
    scored: np.ndarray,
) -> list[Parameter]:
    """Choose the batch where the config names none.

    Start with the parameter that explains most variance. Add each other one that affects a tenth of the
    features, as long as nearly all rows stay in large batches. Noise follows from the settings and the
    patient's size, so it is chosen only if no setting affects a tenth of the features.
    """
    if not parameters:
        raise InputError(
            f"No `acq_*` column divides the rows into two batches of at least {MIN_ROWS}. "
            "If another column names the scanner or protocol, set `evaluate.batch` to it."
        )
    associations = {parameter.name: associate(values, parameter.design, subjects) for parameter in parameters}

    def variance_explained(parameter: Parameter) -> float:
        association = associations[parameter.name]
        if not association.affected:
            return 0
        return association.mean_share * parameter.sizes.sum()

    def affects_many(parameter: Parameter) -> bool:
        association = associations[parameter.name]
        return bool(association.affected >= max(0.1 * association.tested.sum(), 1))

    stated = [parameter for parameter in parameters if not parameter.name.endswith(MEASURED)]
    if any(map(affects_many, stated)):
        parameters = stated
    strongest, *others = sorted(parameters, key=variance_explained, reverse=True)
    chosen, batch_count = [strongest], len(strongest.levels)
    for parameter in others:
        if not affects_many(parameter):
            continue
        sizes = _combined(table, [*chosen, parameter], scored).sizes
        rows_in_large_batches = sizes[sizes >= 3 * MIN_ROWS].sum()
        if len(sizes) > batch_count and rows_in_large_batches >= 0.95 * scored.sum():
            chosen.append(parameter)
            batch_count = len(sizes)
    return chosen


def _check_enough_data(batch: Parameter, subjects: np.ndarray, subject_column: str | None) -> None:
    if not batch.varies:
        raise InputError(f"{batch.name} does not divide the rows into two batches of at least {MIN_ROWS}.")
    subject_count = len(np.unique(subjects[batch.labels >= 0]))
    if subject_count < MIN_SUBJECTS:
        raise InputError(
            f"It takes {MIN_SUBJECTS} subjects, and {subject_column or SOURCE_ROW} has {subject_count}. "
            "Set `evaluate.subject` to the column that names the patients, or a phantom's materials."
        )


def with_named_parameters(table: pd.DataFrame, config: Config) -> Config:
    """Add the columns that are named like scan parameters to the config's `evaluate.parameters`.

    A column that the config gives another meaning, such as the outcome or a feature, is not added.
    """
    settings = config.evaluate
    taken = {
        *feature_columns(table.columns, config.features, config.exclude),
        *values_in_steps(config.correctors, Role.COVARIATES),
        *settings.parameters,
        settings.subject,
        settings.target,
    }
    if settings.survival:
        taken |= {settings.survival.time, settings.survival.event}
    free = [name for name in table.columns if isinstance(name, str) and name not in taken]
    named = [name for name in free if not is_acquisition(name) and may_describe_scan(name)]
    found = [name for name in named if table[name].nunique() > 1]
    if not found:
        return config
    settings = settings.model_copy(update={"parameters": (*settings.parameters, *found)})
    return config.model_copy(update={"evaluate": settings})
