"""Finding the scan parameters among a table's own and joined columns, by their names."""

import pandas as pd

from radharm.config import Config
from radharm.data.columns import feature_columns, is_acquisition
from radharm.data.parameters import may_describe_scan
from radharm.options.roles import Role
from radharm.plugin.step import values_in_steps


def with_scan_columns(table: pd.DataFrame, config: Config) -> Config:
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
