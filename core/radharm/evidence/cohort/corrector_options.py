"""What the config's correctors say about the table: its batch, subject and covariate columns."""

from typing import Any

from radharm.config import Config
from radharm.options.batch import Bins
from radharm.options.roles import Role
from radharm.options.section import as_list
from radharm.plugin.fitting.batches import column_of


def role_values(config: Config, *roles: Role) -> list[Any]:
    """Collect the values of the correctors' options that have these roles, defaults included."""
    values: list[Any] = []
    for step in config.correctors:
        for role in roles:
            values += step.role_values(role)
    return values


def smooth_covariates(config: Config) -> list[str]:
    """List the covariates whose effect a corrector takes to be a curve."""
    return [name for step in config.correctors for name in as_list(step.options.get("smooth") or ())]


def corrected_variables(config: Config) -> list[str | Bins]:
    """List the batch and exposure variables that the correctors remove, one for each column."""
    by_column = {column_of(variable): variable for variable in role_values(config, Role.BATCH, Role.EXPOSURE)}
    return list(by_column.values())
