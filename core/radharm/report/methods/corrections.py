"""The methods text on corrections: what each does, with which options, and what it was fitted on."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from radharm.data.status import EXTRAPOLATED, NOT_CORRECTED, count_reasons
from radharm.errors import counted, joined, listed
from radharm.options.roles import Role
from radharm.plugin.registry import description, package_of
from radharm.plugin.step import Step
from radharm.report.joining import merged
from radharm.report.page import Paragraph
from radharm.report.wording import in_words

if TYPE_CHECKING:
    # It imports the image readers, which `audit` and `compare` do not need.
    from radharm.evidence.run import RunEvidence

_MAX_LISTED = 12


def packages_of(plugins: Iterable[type]) -> Iterator[tuple[str, str]]:
    """Give the name and version of each plugin's package."""
    for plugin in plugins:
        package = package_of(plugin)
        yield package.name, package.version


def introduce(plugin: Any) -> str:
    """Name a plugin class with its sources."""
    return f"`{plugin.name}` ({'; '.join(plugin.citations)})" if plugin.citations else f"`{plugin.name}`"


def plugin_details(plugin: Any, options: dict[str, Any]) -> list[tuple[str, str]]:
    """List a plugin's description and its options that have a value, defaults included."""
    details = [(f"`{plugin.name}`", description(plugin))]
    texts = []
    for name, value in options.items():
        values = value if isinstance(value, list | tuple) else [value]
        text = listed((json.dumps(one, default=_plain, ensure_ascii=False) for one in values), _MAX_LISTED)
        if text not in ("null", "", "{}"):
            texts.append(f"{name}: " + text.replace('"', ""))
    return [*details, (f"Options of `{plugin.name}`", "; ".join(texts) or "none")]


def _plain(value: Any) -> Any:
    """Convert what JSON cannot hold. A file goes by its name, without the folders of this computer."""
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_none=True)
    return value.name if isinstance(value, PurePath) else str(value)


def method_paragraphs(steps: Sequence[Step]) -> list[Paragraph]:
    """Introduce the correctors that `audit` or `compare` tried; nothing if there are none."""
    plugins = list(dict.fromkeys(step.plugin for step in steps))
    if not plugins:
        return []
    citations = {}
    for plugin in plugins:
        citations.update(plugin.citations)
    text = f"We used {joined(map(introduce, plugins), len(plugins))}."
    for plugin in plugins:
        if plugin.methods_summary:
            text += f" `{plugin.name}`: {plugin.methods_summary}"
    details = [one for step in steps for one in plugin_details(step.plugin, step.with_defaults())]
    return [Paragraph("Correctors", text, citations, list(dict.fromkeys(details)))]


def model_paragraphs(run: RunEvidence) -> list[Paragraph]:
    """Describe a run's harmonization: where the model came from, and then each of its steps."""
    model = run.model
    if run.failure and not run.raw.empty:
        return [Paragraph("Harmonization", "Harmonization failed, so the features are raw.")]
    if model is None or not (model.steps or model.images):
        return [Paragraph("Harmonization", "The features were not harmonized.")]
    text, details = _origin(run) + _delivered(run), [("Model ID", model.id)]
    if model.parent:
        details.append(("Extends the model", model.parent))
    if model.steps and model.reading.get("exclude"):
        text += " The features that the table lists as excluded kept their values."
        details.append(("Columns excluded from the feature correction", ", ".join(model.reading["exclude"])))
    details += [(f"Why {name} was not fitted", why) for name, why in model.unfitted.items()]
    own_steps: dict[str, Sequence[Any]] = {name: [] for name in run.sequences}
    own_steps |= {name: own.steps for name, own in model.chains.items()}
    return [
        Paragraph("Harmonization", text, details=details),
        *map(_image_step_paragraph, model.images.steps),
        *merged({name: list(map(_feature_step_paragraph, steps)) for name, steps in own_steps.items()}),
    ]


def _origin(run: RunEvidence) -> str:
    model = run.model
    assert model is not None
    is_frozen = run.images.frozen if run.images else not run.refitted
    if not is_frozen:
        return "The model was fitted on this run's data."
    return "The model was fitted beforehand and applied unchanged. The fits below are on its training data."


def _delivered(run: RunEvidence) -> str:
    """Account for every row, in each sequence if they were corrected one by one."""
    if not run.statuses:
        return ""
    assert run.model is not None
    if not (run.model.steps and run.sequences):
        return f" Of {counted(run.statuses.total(), 'row')}, {_fates(run.statuses)}."
    names_by_fate = defaultdict(list)
    for name, sequence in run.sequences.items():
        fate = _fates(sequence.statuses) if sequence.statuses else "left raw"
        if name in run.model.unfitted:
            fate = "left empty, as no correction could be fitted"
        names_by_fate[counted(sequence.rows, "row"), fate].append(name)
    return "".join(f" {joined(names)} ({rows}): {fate}." for (rows, fate), names in names_by_fate.items())


def _fates(statuses: Counter[str]) -> str:
    refused = count_reasons(statuses, NOT_CORRECTED).total()
    extrapolated = count_reasons(statuses, EXTRAPOLATED).total()
    corrected = statuses.total() - refused
    text = f"{corrected:,} {'was' if corrected == 1 else 'were'} corrected"
    if extrapolated:
        text += f" ({extrapolated:,} of them beyond what the model had seen)"
    return f"{text} and {refused:,} left empty" if refused else text


def _image_step_paragraph(step: Any) -> Paragraph:
    work = f"Images were corrected before extraction with {introduce(type(step))}."
    fit = f"It was fitted on {counted(step.scans_, 'scan')}{_batches(step)}"
    return _step_paragraph("Image correction", step, work, fit)


def _feature_step_paragraph(step: Any) -> Paragraph:
    work = f"Features were corrected with {introduce(type(step))}."
    kept = step.role_columns(Role.COVARIATES)
    if kept:
        work += f" The effect of {in_words(kept)} was kept."
    corrected = len(set(step.features_).difference(step.left_alone_, step.dropped_))
    fit = f"It corrected {corrected:,} of the {counted(len(step.features_), 'feature')} that it was given"
    if step.dropped_:
        fit += f", dropped {len(step.dropped_):,}"
    fit += f" and was fitted on {counted(step.rows_, 'row')}{_batches(step)}"
    return _step_paragraph("Feature correction", step, work, fit)


def _batches(step: Any) -> str:
    columns = step.role_columns(Role.BATCH)
    return f", in batches by {in_words(columns)}" if columns else ""


def _step_paragraph(title: str, step: Any, work: str, fit: str) -> Paragraph:
    if step.left_out_:
        fit += f" ({sum(step.left_out_.values()):,} more left out)"
    sentences = [work, step.methods_summary, f"{fit}."]
    adopted = getattr(step, "adopted_", {})
    if adopted:
        rows = counted(sum(batch.rows for batch in adopted.values()), "row")
        sentences.append(
            f"It was later extended to {counted(len(adopted), 'new batch', 'new batches')}, from {rows}."
        )
    details = plugin_details(type(step), step.options())
    details += [("The fit", line.strip()) for line in step.summary().splitlines()[1:]]
    return Paragraph(title, " ".join(filter(None, sentences)), step.citations, details)
