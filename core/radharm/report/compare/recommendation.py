"""What `radharm compare` advises, in words and as a config."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from radharm.errors import counted, listed
from radharm.evidence.cohort.outcome import SurvivalOutcome
from radharm.evidence.finding import Finding, Objection
from radharm.evidence.patients.case_mix import LARGEST_SHIFT
from radharm.evidence.patients.harms import find_limits
from radharm.evidence.scoring.method import Method
from radharm.evidence.scoring.ranking import Comparison
from radharm.report import wording
from radharm.report.compare import sites
from radharm.report.findings import advice, headline, phrase, shift_phrase, tone, worded
from radharm.report.page import Verdict
from radharm.report.wording import interval, number

_FEW_SPLITS = 5


def compare_verdict(comparison: Comparison) -> Verdict:
    """Say which method to use, if any, and give the evidence."""
    cohort, (chosen, reason) = comparison.cohort, comparison.choice
    points = [
        *_scanner_points(comparison),
        *sites.site_points(comparison),
        *wording.adjustment_points(comparison.adjustment.names),
        *_outcome_points(comparison),
        *sites.calibration_points(comparison),
        *_shift_points(comparison),
        *_finding_points(comparison),
        *_method_points(comparison),
    ]
    if comparison.confounding:
        point = wording.confounding_point(cohort, comparison.confounding)
        if reason in ("confounded", "shifts_outcome"):
            points.insert(0, point)
        else:
            points.append(point)
    points += sites.limit_points(comparison)
    splits = len(comparison.raw.scores)
    if splits < _FEW_SPLITS:
        points.append(f"With only {splits} splits the intervals are wide. Raise `evaluate.repeats`.")
    points += wording.resample_points(cohort.voxel_size_drivers) + wording.caveats(cohort)
    lead = advice(comparison.conclusion, chosen.label)
    limits = find_limits(cohort) + [found for found in chosen.whole_fit.harms if found.code == "size_unknown"]
    if not limits:
        return Verdict(lead, tone(comparison.conclusion), points)
    lead += f" {headline(limits[0], chosen.label)}"
    return Verdict(lead, tone(limits[0]), [*(worded(limit, chosen.label) for limit in limits), *points])


def _raw_and_chosen(comparison: Comparison, metric: str) -> str:
    """State a metric for the raw features and, if a correction is recommended, after it."""
    chosen = comparison.choice[0]
    text = f"{interval(comparison.raw.estimate(metric))} in the raw features"
    if chosen is not comparison.raw:
        text += f", and {interval(chosen.estimate(metric))} after {chosen.label}"
    return text


def _scanner_points(comparison: Comparison) -> Iterator[str]:
    chosen = comparison.choice[0]
    remains = ""
    if chosen is not comparison.raw and chosen.estimate("scanner_auc")["low"] > 0.5:
        remains = ", so some of the scanner remains"
        if comparison.outcome_metric == "outcome_neutral":
            remains += ", or the outcome gives the batch away"
    finds = "On held-out subjects a classifier finds the batch"
    if comparison.raw.sites:
        finds = "A classifier tells a left-out batch from the others"
    yield (f"{finds} with an AUC of {_raw_and_chosen(comparison, 'scanner_auc')}; 0.5 is chance{remains}.")
    within = comparison.auc_within_subjects(chosen)
    if within and within["low"] > 0.5:
        stage = "In the raw features" if chosen is comparison.raw else f"Even after {chosen.label}"
        yield f"{stage}, comparing a subject's own scans gives the batch away (AUC {interval(within)})."


def _distinct_label(comparison: Comparison, method: Method) -> str:
    """Name a method so that a warning against it cannot be read as one against the recommended variant."""
    chosen = comparison.choice[0]
    if method is not chosen and method.label == chosen.candidate.name:
        return f"plain {method.label}"
    return method.label


def _shift_points(comparison: Comparison) -> Iterator[str]:
    chosen = comparison.choice[0]
    shifting = [method for method in comparison.methods if "shifts_outcome" in comparison.objections(method)]
    if not shifting:
        return
    worst = max(shifting, key=lambda method: method.shift.size if method.shift else 0)
    if worst.shift:
        name = _distinct_label(comparison, worst)
        yield f"Correction by {name} mistakes outcome for scanner: it {shift_phrase(asdict(worst.shift))}."
    if chosen.shift:
        yield f"With {chosen.label} that shift is {chosen.shift.size:.2f} SD; the limit is {LARGEST_SHIFT}."
    one_class = comparison.cohort.batches_with_one_class()
    if (
        comparison.choice[1] == "shifts_outcome"
        and 0 < len(one_class) <= len(comparison.cohort.batch.levels) - 2
    ):
        yield (
            f"All patients of {listed(one_class)} have the same outcome. The other batches may be safe to "
            "harmonize: leave those patients out, and compare again."
        )


def _finding_points(comparison: Comparison) -> Iterator[str]:
    """Word each kind of finding for one method: the recommended one, the config's, or else the first."""
    found: dict[str, list[tuple[str, Finding]]] = {}
    for method in sorted(comparison.methods, key=lambda method: method is not comparison.choice[0]):
        for finding in comparison.findings(method):
            found.setdefault(finding.code, []).append((_distinct_label(comparison, method), finding))
    if comparison.cohort.is_confounded:
        found.pop("confounded", None)
    for (label, finding), *others in found.values():
        also = f" The same holds for {listed([label for label, _ in others])}." if others else ""
        yield worded(finding, label) + also


def _outcome_points(comparison: Comparison) -> Iterator[str]:
    cohort = comparison.cohort
    instead = "Methods were only required to keep the order of rows within each batch."
    if cohort.outcome is None:
        yield (
            f"Not checked: whether biology survives. Set `evaluate.target` or `evaluate.survival`. {instead}"
        )
        return
    name = wording.outcome_name(cohort)
    if np.isnan(comparison.raw.estimate(comparison.outcome_metric)["mean"]):
        yield (
            f"Not checked: whether biology survives. Too few rows of each batch and {name} are there to "
            f"score. {instead}"
        )
        return
    neutral = (
        ", once the batch is made to tell nothing," if comparison.outcome_metric == "outcome_neutral" else ""
    )
    scores = _raw_and_chosen(comparison, comparison.outcome_metric)
    yield f"The {cohort.outcome.metric} for {name}{neutral} is {scores}."
    chosen = comparison.choice[0]
    if chosen is not comparison.raw:
        yield (
            f"{'Batch by batch' if chosen.sites else 'Split by split'}, {chosen.label} changes it by "
            f"{interval(chosen.difference_from(comparison.raw, comparison.outcome_metric), '+z.2f')}."
        )
        if neutral:
            yield (
                f"The plain {cohort.outcome.metric}, which also rewards recognising the batch, is "
                f"{_raw_and_chosen(comparison, 'outcome')}. Correction also takes out any real difference "
                "between the batches' patients that is not a covariate."
            )
    if not comparison.shows_signal(chosen):
        yield f"That score is not clearly better than chance, so a loss of signal could go unseen. {instead}"
    if (
        isinstance(cohort.outcome, SurvivalOutcome)
        and "lasso" not in comparison.models
        and not cohort.config.evaluate.models
    ):
        yield ("LASSO Cox did not run. It needs the `survival` extra: pip install '.[survival]'.")


def _method_points(comparison: Comparison) -> Iterator[str]:
    harmful: dict[Objection, list[str]] = {}
    unproven = []
    for method in comparison.methods:
        objections = comparison.objections(method)
        if not objections:
            continue
        if objections[0] == "keeps_scanner":
            unproven.append(method)
            continue
        text = _distinct_label(comparison, method)
        if objections[0] == "raises_scanner":
            text += f" (AUC {number(method.estimate('scanner_auc')['mean'])})"
        harmful.setdefault(objections[0], []).append(text)
    if unproven and comparison.choice[1] == "no_method_helps":
        best = min(unproven, key=lambda method: method.estimate("scanner_auc")["mean"])
        change = interval(best.difference_from(comparison.raw, "scanner_auc"), "+z.2f")
        yield (
            f"Of the harmless methods, {best.label} leaves least: it changes the AUC for the batch by "
            f"{change}, which is no clear gain."
        )
    worded_already = {finding.code for each in comparison.methods for finding in comparison.findings(each)}
    for kind, labels in harmful.items():
        if kind in worded_already and comparison.choice[0] is comparison.raw:
            continue  # Its finding names them, and there is no method to use in their place.
        yield f"Avoid {listed(labels)}: {'it' if len(labels) == 1 else 'each'} {phrase(kind)}."
    refused = comparison.choice[0].refused
    if refused:
        yield (
            f"{comparison.choice[0].label} could not always correct {counted(refused.total(), 'row')}: "
            f"{wording.reasons(refused)}."
        )
    failed: dict[str, list[str]] = {}
    for label, why in comparison.failed.items():
        failed.setdefault(why[:300], []).append(label)
    for why, labels in failed.items():
        same_reason = ", each for the same reason" if len(labels) > 1 else ""
        yield f"{listed(labels)} failed{same_reason}. {why}"


def recommended_yaml(comparison: Comparison, folder: Path) -> str:
    """The user's config with the recommended chain in it, and with paths that start from `folder`."""
    chosen = comparison.choice[0]
    advice = "For `radharm fit` or `radharm run`"
    if chosen is comparison.raw:
        advice = "Use the features as they are: there is nothing to fit"
    settings = wording.settings(chosen.candidate.config, lambda path: _seen_from(folder, path))
    return f"# radharm compare recommends: {chosen.candidate.name}. {advice}.\n{settings}"


def _seen_from(folder: Path, path: Path) -> Path:
    """The way from a folder to a file. On Windows, there is no relative one to another drive."""
    # The system follows a link before `..`, so the way must start from the real folder.
    folder, path = folder.resolve(), path.parent.resolve() / path.name
    return Path(os.path.relpath(path, folder)) if path.anchor == folder.anchor else path
