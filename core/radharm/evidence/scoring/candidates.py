"""The chains and outcome models that `compare` tries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from radharm.config import Config, load_config
from radharm.data.feature_names import volume_columns
from radharm.errors import InputError, import_extra, nearest
from radharm.evidence.cohort.heldout import correct
from radharm.evidence.cohort.outcome import ClassOutcome, SurvivalOutcome
from radharm.evidence.cohort.parameters import smooth_covariates
from radharm.evidence.cohort.table import Cohort
from radharm.evidence.patients.case_mix import same_case_mix
from radharm.evidence.patients.sizes import named_volume, size_is_the_patients
from radharm.evidence.scanner.detection import has_rescans
from radharm.evidence.statistics.learners import standardize
from radharm.options.roles import Role, options_with_role
from radharm.plugin.correctors.corrector import Corrector
from radharm.plugin.correctors.covariate_corrector import CovariateCorrector
from radharm.plugin.registry import available, corrects_images, describe_failure
from radharm.plugin.step import Step, build, options_schema, values_in_steps
from radharm.recipe.augment import table_augmenters

NONE = "none"


@dataclass(frozen=True)
class Candidate:
    """A chain of correctors for `compare` to try.

    Attributes:
        label: The chain's name, made unique among the candidates.
        config: The user's config with this chain in it.
        from_config: Whether this is the user's own chain.
    """

    label: str
    config: Config
    from_config: bool = False

    @property
    def name(self) -> str:
        return chain_name([*self.config.correctors, *table_augmenters(self.config)])


def chain_name(steps: Sequence[Step]) -> str:
    """Name a chain by its steps, such as `exposure+adaptive`."""
    return "+".join(step.use for step in steps) or NONE


def find_candidates(cohort: Cohort) -> tuple[list[Candidate], dict[str, str]]:
    """List no correction, the config's chain and each installed corrector, and why others cannot be tried."""
    config = cohort.config
    augmenters = table_augmenters(config)
    image_augmenters = [step for step in config.augmenters if step not in augmenters]
    uncorrected = config.model_copy(update={"correctors": [], "augmenters": image_augmenters})
    candidates, untried = [Candidate(NONE, uncorrected)], {}
    for name, plugin in _requested_correctors(config).items():
        try:
            chains = _default_chains(cohort, name, plugin)
            if chains and _only_rescales(cohort, uncorrected, chains[name]):
                untried[name] = "It only rescales each feature, which changes no score."
                continue
        except Exception as error:
            untried[name] = describe_failure(error)
            continue
        if not chains:
            untried[name] = "It needs more than a batch. To compare it, put it under `correctors`."
        for label, steps in chains.items():
            candidate = Candidate(label, uncorrected.model_copy(update={"correctors": steps}))
            if augmenters or _without_subject(steps) != _without_subject(config.correctors):
                candidates.append(candidate)
            elif _adds_pairing(cohort, candidate):
                candidates.append(replace(candidate, label=f"{label} (paired by {cohort.subject_column})"))
    if config.correctors or augmenters:
        label = chain_name([*config.correctors, *augmenters])
        untried.pop(label, None)
        if any(candidate.label == label for candidate in candidates):
            label += " (config)"
        candidates.insert(1, Candidate(label, config, from_config=True))
    return candidates, untried


def _without_subject(steps: Sequence[Step]) -> list[tuple[str, dict[str, Any]]]:
    """Give each step's name and options, but for its subject, which matters only where there are rescans."""
    return [
        (step.use, step.with_defaults() | dict.fromkeys(options_with_role(step.plugin, Role.SUBJECT)))
        for step in steps
    ]


def _adds_pairing(cohort: Cohort, candidate: Candidate) -> bool:
    """Whether the candidate learns from rescans of a subject, and the config's chain does not."""
    pairs, config_pairs = (
        values_in_steps(config.correctors, Role.SUBJECT) for config in (candidate.config, cohort.config)
    )
    return bool(pairs and not config_pairs and has_rescans(cohort, cohort.batch))


def _only_rescales(cohort: Cohort, config: Config, steps: list[Step]) -> bool:
    """Whether a corrector that is told nothing of the batch leaves every z-score as it was."""
    if steps[0].options:
        return False
    corrected = correct(cohort, config.model_copy(update={"correctors": steps}), cohort.all_rows)
    return np.allclose(standardize(corrected.values), standardize(cohort.values), atol=1e-6)


def _requested_correctors(config: Config) -> dict[str, type[Corrector]]:
    """Select the correctors that `evaluate.methods` names, or else all installed ones, in order of name."""
    installed = {}
    for name, plugin in sorted(available("corrector").items()):
        if not corrects_images(plugin):
            installed[name] = plugin
    if config.evaluate.methods is None:
        return installed
    requested = set()
    for name in config.evaluate.methods:
        if name.casefold() in available("corrector").keys() - installed.keys():
            raise InputError(
                f"evaluate.methods names {name!r}, which corrects images. Try it with `radharm run`."
            )
        if name.casefold() not in (*installed, NONE):
            raise InputError(
                f"evaluate.methods names {name!r}, which is no corrector. {nearest(name, installed)}"
            )
        requested.add(name.casefold())
    return {name: plugin for name, plugin in installed.items() if name in requested}


def _default_chains(cohort: Cohort, name: str, plugin: type[Corrector]) -> dict[str, list[Step]]:
    """Set a corrector up for the cohort's batch, by label. Empty if it needs more than a batch."""
    options = _options(cohort, plugin, _covariates(cohort))
    if options is None:
        return {}
    chains = {name: _chain(name, options)}
    named = named_volume(cohort.config.correctors)
    can_keep_size = size_is_the_patients(cohort.config.correctors) and volume_columns(
        cohort.features, cohort.table.columns, named
    )
    if can_keep_size and chains[name][0].with_defaults().get("keep_size") is False:
        chains[f"{name} (keeping size)"] = _chain(name, {**options, "keep_size": named or True})
    protecting = _chain_protecting_outcome(cohort, plugin)
    if protecting:
        chains[f"{name} (protecting {cohort.config.evaluate.target})"] = protecting
    return chains


def _options(cohort: Cohort, plugin: type[Corrector], covariates: list[str]) -> dict[str, Any] | None:
    """Choose a corrector's options. A covariate stays a label or a curve if the config makes it one."""
    options = plugin.options_for(cohort.batch.variables, covariates, cohort.subject_column)
    if options and (keep_size := options_schema(plugin).model_fields.get("keep_size")):
        if not size_is_the_patients(cohort.config.correctors):
            options["keep_size"] = False
        elif keep_size.default is None and (named := named_volume(cohort.config.correctors)):
            options["keep_size"] = named
    if options is None or not issubclass(plugin, CovariateCorrector):
        return options
    for option, declared in (
        ("categorical", values_in_steps(cohort.config.correctors, Role.CATEGORICAL)),
        ("smooth", smooth_covariates(cohort.config.correctors)),
    ):
        names = [name for name in options.get("covariates", ()) if name in declared]
        if names:
            options[option] = names
    return options


def _chain(name: str, options: Mapping[str, Any]) -> list[Step]:
    return list(load_config({"correctors": [{"use": name, **options}]}).correctors)


def _covariates(cohort: Cohort) -> list[str]:
    """List the covariates of the config's correctors, without the outcome."""
    names = dict.fromkeys(values_in_steps(cohort.config.correctors, Role.COVARIATES))
    return [name for name in names if name not in cohort.outcome_columns]


def _chain_protecting_outcome(cohort: Cohort, plugin: type[Corrector]) -> list[Step]:
    """Set a corrector up with the outcome as a covariate.

    The result is empty if all batches have the same case mix, if the corrector takes no covariates, or if it
    would then need a row's outcome to correct that row.
    """
    if cohort.outcome is None or isinstance(cohort.outcome, SurvivalOutcome) or same_case_mix(cohort):
        return []
    if cohort.config.evaluate.split == "batch":
        # A new site is adopted without its outcome.
        return []
    target = cohort.outcome.columns[0]
    options = _options(cohort, plugin, [*_covariates(cohort), target])
    if options is None or options.keys().isdisjoint(options_with_role(plugin, Role.COVARIATES)):
        return []
    if isinstance(cohort.outcome, ClassOutcome):
        for option in options_with_role(plugin, Role.CATEGORICAL):
            options[option] = list(dict.fromkeys([*options.get(option, ()), target]))
    steps = _chain(plugin.name, options)
    if target in build("corrector", steps[0]).columns_needed():
        return []
    return steps


def find_models(cohort: Cohort) -> list[str]:
    """The outcome models that the config asks for; by default, all that are installed."""
    outcome, wanted = cohort.outcome, cohort.config.evaluate.models
    if outcome is None:
        return []
    for name in wanted or ():
        if name not in outcome.models:
            raise InputError(
                f"evaluate.models names {name!r}. For this outcome, choose from {[*outcome.models]}."
            )
    if isinstance(outcome, SurvivalOutcome) and not find_spec("sksurv"):
        if wanted is None:
            return ["cox", "forest"]
        if "lasso" in wanted:
            import_extra("sksurv", "survival")  # Its error says how to install it.
    return [name for name in outcome.models if wanted is None or name in wanted]
