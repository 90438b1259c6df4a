"""The chains and outcome models that `compare` tries."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from radharm.config import Config, load_config
from radharm.correction.corrector import Corrector
from radharm.errors import InputError, import_extra, nearest
from radharm.evaluation.case_mix import same_case_mix
from radharm.evaluation.heldout import describe_failure
from radharm.evaluation.outcome import Classes, Survivals
from radharm.evaluation.study import Study, covariates
from radharm.pipeline.augment import table_augmenters
from radharm.plugin.registry import available
from radharm.plugin.step import Step, build

NONE = "none"


@dataclass(frozen=True)
class Candidate:
    """`config` is the user's with this chain in it. `label` is the chain's name, made unique."""

    label: str
    config: Config
    from_config: bool = False

    @property
    def name(self) -> str:
        return chain_name([*self.config.correctors, *table_augmenters(self.config)])


def chain_name(steps: Sequence[Step]) -> str:
    return "+".join(step.use for step in steps) or NONE


def find_candidates(study: Study) -> tuple[list[Candidate], dict[str, str]]:
    """No correction, the config's chain, and each installed corrector; and why the others were not tried."""
    config, installed = study.config, available("corrector")
    wanted = config.evaluate.methods
    for name in wanted or ():
        if name.casefold() not in (*installed, NONE):
            raise InputError(
                f"evaluate.methods names {name!r}, which is no corrector. {nearest(name, installed)}"
            )
    on_tables = table_augmenters(config)
    on_images = [step for step in config.augmenters if step not in on_tables]
    plain = config.model_copy(update={"correctors": [], "augmenters": on_images})
    candidates, untried = [Candidate(NONE, plain)], {}
    for name, plugin in sorted(installed.items()):
        if wanted is not None and name not in map(str.casefold, wanted):
            continue
        try:
            options = plugin.options_for(study.batch.variables, covariates(study), study.subject_column)
            if options is None:
                untried[name] = "It needs more than a batch. To compare it, put it under `correctors`."
                continue
            steps = load_config({"correctors": [{"use": name, **options}]}).correctors
            protecting = _protecting(study, plugin)
        except Exception as error:
            untried[name] = describe_failure(error)
        else:
            if steps != config.correctors or on_tables:
                candidates.append(Candidate(name, plain.model_copy(update={"correctors": steps})))
            if protecting and (protecting != config.correctors or on_tables):
                label = f"{name} (protecting {config.evaluate.target})"
                candidates.append(Candidate(label, plain.model_copy(update={"correctors": protecting})))
    if config.correctors or on_tables:
        name = chain_name([*config.correctors, *on_tables])
        untried.pop(name, None)
        label = f"{name} (config)" if any(each.label == name for each in candidates) else name
        candidates.insert(1, Candidate(label, config, from_config=True))
    return candidates, untried


def _protecting(study: Study, plugin: type[Corrector]) -> list[Step]:
    """The corrector with the outcome as a covariate, if it can then correct a row without its outcome."""
    if not isinstance(study.outcome, Classes) or same_case_mix(study):
        return []
    target = study.outcome.columns[0]
    options = plugin.options_for(study.batch.variables, [*covariates(study), target], study.subject_column)
    if options is None or "covariates" not in options:
        return []
    if hasattr(plugin, "categorical"):
        options["categorical"] = [target]
    steps = load_config({"correctors": [{"use": plugin.name, **options}]}).correctors
    return [] if target in build("corrector", steps[0]).columns_needed() else list(steps)


def find_models(study: Study) -> list[str]:
    """The outcome models that the config asks for; by default, all that are installed."""
    outcome, wanted = study.outcome, study.config.evaluate.models
    if outcome is None:
        return []
    if wrong := [name for name in wanted or () if name not in outcome.models]:
        raise InputError(
            f"evaluate.models names {wrong[0]!r}. For this outcome, choose from {[*outcome.models]}."
        )
    if isinstance(outcome, Survivals) and wanted is None and not find_spec("sksurv"):
        return ["cox"]
    names = [name for name in outcome.models if wanted is None or name in wanted]
    if isinstance(outcome, Survivals) and names != ["cox"]:
        import_extra("sksurv", "survival")
    return names
