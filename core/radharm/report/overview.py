"""The top of a run's report, for a reader who knows no method: what was done, and what to use."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from radharm.data.columns import SEQUENCE
from radharm.data.status import NOT_CORRECTED, count_reasons
from radharm.errors import counted, joined, listed
from radharm.evidence.audit import EffectEvidence
from radharm.evidence.finding import Code, Finding, with_code
from radharm.evidence.images.noise import ScanNoise
from radharm.evidence.run import RunEvidence
from radharm.model.groups import WHOLE
from radharm.model.model import titled
from radharm.plugin.fitted_step import FittedStep
from radharm.plugin.fitting.batches import columns_of
from radharm.plugin.fitting.rows import Rows, has_other_label
from radharm.plugin.registry import description
from radharm.report.findings import headline
from radharm.report.wording import in_words, parameters_in_words

_ANSWERS: dict[Code, str] = {
    "removed": "Yes.",
    "reduced": "Partly: the scanner's effect is smaller, but some is left.",
    "lowered": "It helped, but there are too few scans to show that nothing is left.",
    "inconclusive": "There are too few scans to be sure.",
    "means_only": "Only for the averages: the scanner is as easy to recognise as before.",
    "unchanged": "No: the scanner's effect is not measurably smaller.",
    "no_scanner_effect": "No effect of the scanner shows in the features, before or after.",
    "effect_unproven": "No effect of the scanner shows in the features, but so few scans could hide one.",
}


@dataclass(frozen=True)
class Part:
    """One sequence or modality, or the whole table: the steps that corrected it, and their effect."""

    steps: Sequence[FittedStep]
    effect: EffectEvidence | None

    @property
    def chain(self) -> str:
        return "+".join(step.name for step in self.steps)


def parts_of(run: RunEvidence, scans: pd.DataFrame) -> dict[str, Part]:
    """Give the parts by name. `scans` has a row for each scan and ROI, also where the run's table is wide."""
    if not run.sequences:
        steps = [*_image_steps(run, scans), *(run.model.steps if run.model else ())]
        return {WHOLE: Part(steps, run.scanner_effect)}
    parts = {}
    for name, sequence in run.sequences.items():
        named = scans.reindex(columns=[SEQUENCE, "modality"]) == name
        own = scans[named[SEQUENCE if named[SEQUENCE].any() else "modality"]]
        steps = [*_image_steps(run, own), *(sequence.model.steps if sequence.model else ())]
        parts[name] = Part(steps, sequence.scanner_effect)
    return parts


def _image_steps(run: RunEvidence, scans: pd.DataFrame) -> list[FittedStep]:
    """The image correctors, without those whose `only` lets all of these scans pass."""
    rows = Rows(scans, own_status=False)
    steps: list[FittedStep] = []
    for step in run.model.images.steps if run.model else ():
        chosen = [(name, labels) for name, labels in (step.only or {}).items() if len(rows) and name in rows]
        if not any(has_other_label(rows, name, labels).all() for name, labels in chosen):
            steps.append(step)
    return steps


def run_overview(run: RunEvidence, parts: Mapping[str, Part], scans: pd.DataFrame) -> dict[str, list[str]]:
    """Give a few lines under each of three headings; none if the run failed or measured nothing."""
    if run.raw.empty or run.failure:
        return {}
    names = scans["roi_name"].dropna().astype(str).unique() if "roi_name" in scans else ()
    patients = run.raw["patient_id"].nunique() if "patient_id" in run.raw else 0
    whom = f" of {counted(patients, 'patient')}" if patients else ""
    measured = f"Measured the features in {counted(len(run.raw), 'row')}{whom}"
    done = [f"{measured} ({listed(names, 4)})." if len(names) else f"{measured}."]
    if not run.statuses:
        return {
            "What was done": [*done, "Nothing was corrected."],
            "Which file to use": ["Use `features.csv`, which has the features as measured.", *_gaps(run)],
        }
    return {
        "What was done": [*done, *_step_lines(parts)],
        "Did it work?": _answers(run, parts),
        "Which file to use": [_file_advice(parts), *_gaps(run)],
    }


def _step_lines(parts: Mapping[str, Part]) -> list[str]:
    """Say in each plugin's own first sentence what it does."""
    users = defaultdict(list)
    for name, part in parts.items():
        for step in part.steps:
            users[f"{description(type(step)).partition('. ')[0].rstrip('.')} (`{step.name}`)."].append(name)
    return [titled(joined(dict.fromkeys(names)), ":") + line for line, names in users.items()]


def _answers(run: RunEvidence, parts: Mapping[str, Part]) -> list[str]:
    lines = []
    for name, part in parts.items():
        if not part.steps:
            answer = "It was left as it is."
        elif part.effect is None:
            answer = "Not known: checking that takes two scanners or protocols with five scans each."
        else:
            answer = f"{_answer(part.effect.conclusion, part.chain)} {_features_affected(part.effect)}"
        lines.append(titled(name, ":") + answer.strip())
    if run.images and (on_pairs := run.images.conclusion):
        pairs = f"In pairs of scans of one patient: {headline(on_pairs, 'matching')}"
        lines = [pairs, *(lines if run.sequences or run.scanner_effect else ())]
    if run.images:
        lines += _noise_lines(run.images.noise)
    return list(map(parameters_in_words, lines))


def _noise_lines(scans: Sequence[ScanNoise]) -> list[str]:
    """Give the range of the CT noise, in the scans where it could be measured before and after."""
    levels = pd.DataFrame([(scan.hu_before, scan.hu_after) for scan in scans]).dropna()
    if len(levels) < 2:
        return []
    before, after = (f"{hu.min():.0f} to {hu.max():.0f} HU" for _, hu in levels.items())
    return [f"The CT noise at the ROIs was {before}, and is now {after}."]


def _answer(conclusion: Finding, chain: str) -> str:
    if conclusion.code in _ANSWERS:
        return _ANSWERS[conclusion.code]
    lead = {"do_not_use": "No.", "warning": "Take care."}.get(conclusion.severity, "Not known.")
    return f"{lead} {headline(conclusion, chain)}"


def _features_affected(effect: EffectEvidence) -> str:
    batch = effect.cohort.batch
    stages = effect.measurement.effects[batch.name]
    if "after" not in stages or not any(stage.association.affected for stage in stages.values()):
        return ""
    if with_code(effect.limits, "sizes_apart"):
        return ""
    before, after = stages["before"].association, stages["after"].association
    adjustment = effect.measurement.adjustment
    allowed_for = ["the ROIs' size"] * bool(adjustment.volumes) + adjustment.names[adjustment.volumes :]
    beyond = f", beyond what {joined(allowed_for)} can explain," if allowed_for else ""
    sentences = [
        f"Of {counted(before.tested.sum(), 'feature')}, the number whose average depends on the "
        f"{in_words(columns_of(batch.variables))}{beyond} "
        f"went from {before.affected:,} to {after.affected:,}."
    ]
    left: list[str] = []
    raised: list[str] = []
    for name, other in effect.measurement.effects.items():
        if name != batch.name and "after" in other and other["after"].present:
            has_risen = other["after"].association.affected > other["before"].association.affected
            (raised if has_risen else left).append(name)
    if left:
        sentences.append(f"Some still depend on the {in_words(left)}.")
    if raised:
        sentences.append(f"More than before depend on the {in_words(raised)}.")
    return " ".join(sentences)


def _file_advice(parts: Mapping[str, Part]) -> str:
    harmed = [name for name, part in parts.items() if part.effect and part.effect.harm]
    if len(harmed) == len(parts):
        return "Use `features.csv`, which has the features before correction. Do not use `harmonized.csv`."
    exception = f", but not its {joined(harmed)} features" if harmed else ""
    return f"Use `harmonized.csv`{exception}. The same rows before correction are in `features.csv`."


def _gaps(run: RunEvidence) -> list[str]:
    lines = []
    if refused := count_reasons(run.statuses, NOT_CORRECTED).total():
        rows = counted(refused, "row")
        lines.append(f"In {rows}, what could not be corrected is left empty. The column `status` says why.")
    if run.patients_without_rows:
        lines.append(f"There is no row for {listed(run.patients_without_rows)}. `problems.csv` says why.")
    return lines
