"""What `radharm compare` advises, in words and as a config."""

from collections.abc import Iterator

import numpy as np

from radharm.correction.labels import listed
from radharm.evaluation.case_mix import LARGEST_SHIFT
from radharm.evaluation.findings import voxel_size_drivers
from radharm.evaluation.outcome import Survivals
from radharm.evaluation.ranking import Comparison
from radharm.report import wording
from radharm.report.page import Verdict
from radharm.report.wording import count, interval, number

_FEW_SPLITS = 5

OBJECTIONS = {
    "reads_outcome": "needs the outcome to correct a row",
    "shifts_outcome": "moves a batch's patients towards another outcome",
    "raises_scanner": "makes the scanner easier to detect",
    "costs_signal": "appears to cost real signal",
    "scrambles": "changes too much within batches",
    "skips_rows": "leaves over a tenth of the rows uncorrected",
    "keeps_scanner": "no clear gain",
}


def compare_verdict(comparison: Comparison) -> Verdict:
    study, (chosen, reason) = comparison.study, comparison.choice
    batch = study.batch.name
    kept = (
        ", with no clear loss of signal for " + wording.outcome_name(study)
        if comparison.shows_signal(chosen)
        else ""
    )
    if kept and comparison.biology == "outcome_neutral":
        kept += " within batches"
    headline = {
        "helps": f"Use {chosen.label}: it reduces the effect of {batch}{kept}.",
        "confounded": f"Do not harmonize: {batch} is confounded with the outcome.",
        "shifts_outcome": (
            f"Do not harmonize: the outcome is spread unevenly over {batch}, and evening out the batches "
            "moves patients towards an outcome that they do not have."
        ),
        "no_scanner_effect": f"Do not harmonize: no effect of {batch} can be detected.",
        "costs_signal": f"Do not harmonize: the methods that reduce the effect of {batch} cost real signal.",
        "no_method_helps": f"Do not harmonize: no method clearly and safely reduces the effect of {batch}.",
        "not_compared": f"No advice: the methods that correct for {batch} could not be scored on these rows.",
    }[reason]
    points = [
        *_scanner_points(comparison),
        *_outcome_points(comparison),
        *_shift_points(comparison),
        *_method_points(comparison),
    ]
    if comparison.confounding:
        points.insert(
            0 if reason in ("confounded", "shifts_outcome") else len(points),
            wording.confounding_point(study, comparison.confounding),
        )
    if (splits := len(comparison.raw.scores)) < _FEW_SPLITS:
        points.append(f"With only {splits} splits the intervals are wide. Raise `evaluate.repeats`.")
    points += wording.resample_points(voxel_size_drivers(study)) + wording.caveats(study)
    return Verdict(
        headline,
        "good" if reason == "helps" else "neutral" if reason == "no_scanner_effect" else "warning",
        points,
    )


def _both(comparison: Comparison, name: str) -> str:
    """A figure without correction and, if one is recommended, with it."""
    chosen, raw = comparison.choice[0], f"{interval(comparison.raw.estimate(name))} in the raw features"
    return (
        raw
        if chosen is comparison.raw
        else f"{raw}, and {interval(chosen.estimate(name))} after {chosen.label}"
    )


def _scanner_points(comparison: Comparison) -> Iterator[str]:
    chosen = comparison.choice[0]
    remains = ""
    if chosen is not comparison.raw and chosen.estimate("scanner_auc")["low"] > 0.5:
        remains = ", so some of the scanner remains"
        if comparison.biology == "outcome_neutral":
            remains += ", or the outcome gives the batch away"
    yield (
        "On held-out subjects a classifier finds the batch with an AUC of "
        f"{_both(comparison, 'scanner_auc')}; 0.5 is "
        f"chance{remains}."
    )
    within = comparison.auc_within_subjects(chosen)
    if within and within["low"] > 0.5:
        stage = "In the raw features" if chosen is comparison.raw else f"Even after {chosen.label}"
        yield f"{stage}, comparing a subject's own scans gives the batch away (AUC {interval(within)})."


def _shift_points(comparison: Comparison) -> Iterator[str]:
    chosen = comparison.choice[0]
    shifting = [each for each in comparison.methods if "shifts_outcome" in comparison.objections(each)]
    if not shifting:
        return
    worst = max(shifting, key=lambda method: method.shift.size if method.shift else 0)
    if worst.shift:
        yield f"{worst.label} mistakes outcome for scanner: it {wording.shift_phrase(worst.shift)}."
    if chosen.shift:
        yield f"With {chosen.label} that shift is {chosen.shift.size:.2f} SD; the limit is {LARGEST_SHIFT}."


def _outcome_points(comparison: Comparison) -> Iterator[str]:
    study = comparison.study
    instead = "Methods were only required to keep the order of rows within each batch."
    if study.outcome is None:
        yield (
            f"Not checked: whether biology survives. Set `evaluate.target` or `evaluate.survival`. {instead}"
        )
        return
    name = wording.outcome_name(study)
    if np.isnan(comparison.raw.estimate(comparison.biology)["mean"]):
        yield (
            f"Not checked: whether biology survives. Too few rows of each batch and {name} are there to "
            f"score. {instead}"
        )
        return
    neutral = ", once the batch is made to tell nothing," if comparison.biology == "outcome_neutral" else ""
    yield f"The {study.outcome.metric} for {name}{neutral} is {_both(comparison, comparison.biology)}."
    if (chosen := comparison.choice[0]) is not comparison.raw:
        yield (
            f"Split by split, {chosen.label} changes it by "
            f"{interval(chosen.against(comparison.raw, comparison.biology), '+z.2f')}."
        )
        if neutral:
            yield (
                f"The plain {study.outcome.metric}, which also rewards recognising the batch, is "
                f"{_both(comparison, 'outcome')}. Correction also takes out any real difference between the "
                "batches' patients that is not a covariate."
            )
    if not comparison.shows_signal(chosen):
        yield f"That score is not clearly better than chance, so a loss of signal could go unseen. {instead}"
    if (
        isinstance(study.outcome, Survivals)
        and comparison.models == ["cox"]
        and not study.config.evaluate.models
    ):
        yield (
            "Only the Cox model ran. LASSO Cox and the survival forest need the `survival` extra: pip "
            "install '.[survival]'."
        )


def _method_points(comparison: Comparison) -> Iterator[str]:
    harmful: dict[str, list[str]] = {}
    for method in comparison.methods:
        for objection in comparison.objections(method)[:1]:
            raised = (
                f" (AUC {number(method.estimate('scanner_auc')['mean'])})"
                if objection == "raises_scanner"
                else ""
            )
            harmful.setdefault(objection, []).append(method.label + raised)
    unproven = [method for method in comparison.methods if method.label in harmful.get("keeps_scanner", ())]
    harmful.pop("keeps_scanner", None)
    if unproven and comparison.choice[1] == "no_method_helps":
        best = min(unproven, key=lambda method: method.estimate("scanner_auc")["mean"])
        yield (
            f"Of the harmless methods, {best.label} leaves least: it changes the AUC for the batch by "
            f"{interval(best.against(comparison.raw, 'scanner_auc'), '+z.2f')}, which is no clear gain."
        )
    for kind, labels in harmful.items():
        yield f"Avoid {listed(labels)}: {'it' if len(labels) == 1 else 'each'} {OBJECTIONS[kind]}."
    if refused := comparison.choice[0].refused:
        yield (
            f"{comparison.choice[0].label} could not always correct {count(refused.total(), 'row')}: "
            f"{wording.reasons(refused)}."
        )
    failed: dict[str, list[str]] = {}
    for label, why in comparison.failed.items():
        failed.setdefault(why[:300], []).append(label)
    for why, labels in failed.items():
        yield f"{listed(labels)} failed. {why}"


def recommended_yaml(comparison: Comparison) -> str:
    """The user's config with the recommended chain in it."""
    chosen = comparison.choice[0]
    advice = (
        "Use the features as they are: there is nothing to fit"
        if chosen is comparison.raw
        else "For `radharm fit` or `radharm run`"
    )
    return (
        f"# radharm compare recommends: {chosen.candidate.name}. "
        f"{advice}.\n{wording.settings(chosen.candidate.config)}"
    )
