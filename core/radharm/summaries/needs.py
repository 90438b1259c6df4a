"""What a config's correctors need summed."""

from collections.abc import Sequence
from typing import Any

from radharm.config import Config
from radharm.errors import InputError
from radharm.model.file.steps import stored_options
from radharm.model.images import refuse_image_correctors
from radharm.options.roles import Role
from radharm.plugin.correctors.corrector import Corrector
from radharm.plugin.step import build


def correctors_of(config: Config) -> list[Corrector]:
    """Build the config's correctors, unfitted."""
    refuse_image_correctors(config)
    if not config.correctors:
        raise InputError("The config has no `correctors`, and they decide what a summary holds.")
    return [build("corrector", step, features=config.features) for step in config.correctors]


def values_of(steps: Sequence[Corrector], *roles: Role) -> list[Any]:
    """The steps' columns with these roles, binned or not, each once."""
    return list({str(value): value for step in steps for value in step.role_values(*roles)}.values())


def sums_needed(steps: Sequence[Corrector]) -> dict[str, Any]:
    """The options on which the sums depend. Raises `InputError` if sums cannot serve a step."""
    for step in steps:
        obstacle = step.summary_obstacle()
        if obstacle:
            raise InputError(f"{step.name} cannot be fitted from summaries: {obstacle}.")
    if any(step.fit_on != steps[0].fit_on for step in steps):
        raise InputError("One summary serves all correctors, so they need the same `fit_on`.")
    knots: dict[str, list[float]] = {}
    for step in steps:
        for name, own in getattr(step, "knots", {}).items():
            if knots.setdefault(name, list(own)) != list(own):
                raise InputError(f"One summary serves all correctors, so they need the same knots of {name}.")
    return {
        "batch": values_of(steps, Role.BATCH),
        "covariates": values_of(steps, Role.COVARIATES),
        "predictors": values_of(steps, Role.PREDICTORS),
        "categorical": sorted(values_of(steps, Role.CATEGORICAL)),
        "knots": knots,
        "fit_on": stored_options(steps[0])["fit_on"],
    }
