"""The verdict on the scanner's effect, for the reports of `run` and `audit`.

A batch counts as no longer detectable only if neither forest detects it, the AUC's interval extends at most
0.2 to either side, and its upper end is between 0.45 and 0.7. Far below chance, it shows a fault of the test.
"""

from radharm.errors import listed
from radharm.evidence.findings import Findings
from radharm.evidence.patients.case_mix import OutcomeShift
from radharm.evidence.patients.harms import with_code
from radharm.evidence.scanner.effect import Effect
from radharm.report import wording
from radharm.report.harms import PHRASES, SIZES_APART, movement_sentence, worded
from radharm.report.page import Tone, Verdict
from radharm.report.wording import count, interval, number

HELD_OUT = "on rows that it was not fitted on"


def _evidence(effect: Effect) -> str:
    association = effect.association
    within = ""
    if effect.auc_within:
        within = f" in new subjects, and of {interval(effect.auc_within)} among a subject's own scans"
    return (
        f"{association.affected:,} of {count(association.tested.sum(), 'feature')} differ in their mean by "
        f"batch, and a classifier finds the batch with an AUC of {interval(effect.auc)}{within}"
    )


def effect_verdict(findings: Findings, chain: str, scored_on: str = HELD_OUT) -> Verdict:
    """Say what the scanner does to the features, and what the correctors named `chain` do about it.

    `scored_on` says how far the rows behind the figures after correction were new to the correctors.
    """
    cohort, measurement = findings.cohort, findings.measurement
    name = cohort.batch.name
    effects = measurement.effects[name]
    before, after = effects["before"], effects.get("after")
    points = [f"{'Before' if after else 'As they stand'}, {_evidence(before)}; 0.5 is chance."]
    if after:
        points.append(f"After correction by {chain}, {scored_on}, {_evidence(after)}.")
    if not findings.limits:
        points += wording.adjustment_points(measurement.adjustment.names)
    last = after or before
    if not last.present:
        points += _doubts(findings, last)
    if findings.shift and findings.shift.too_large:
        points.insert(0, _shift_warning(findings.shift, chain))
    # The batch's own confounding has its point below.
    harms = [harm for harm in findings.harms if not (harm.code == "confounded" and cohort.is_confounded)]
    points = [*(worded(harm, chain) for harm in (*harms, *findings.limits)), *points]
    if measurement.failure:
        points.append(f"{chain} could not be checked on held-out rows: {measurement.failure}")
    if measurement.reads_outcome:
        points.append(
            "The correctors read the outcome as a covariate, which writes it into the features and inflates "
            "any model of it. The figures here were made with it hidden. Take it out of `covariates`."
        )
    refused = measurement.refused
    if refused:
        points.append(
            f"{count(refused.total(), 'row')} could not be corrected when held out, and count neither before "
            f"nor after: {wording.reasons(refused)}."
        )
    others = []
    for parameter in findings.ranked_parameters:
        other, stages = parameter.name, measurement.effects[parameter.name]
        if other != name and stages.get("after", stages["before"]).present:
            others.append(other)
    if others:
        points.append(f"The features {'still' if after else 'also'} depend on {listed(others, 4)}.")
    confounding = cohort.confounding(cohort.batch)
    if confounding:
        points.append(wording.confounding_point(cohort, confounding))
    points += wording.resample_points(cohort.voxel_size_drivers) + wording.caveats(cohort)

    headline, tone = _headline(findings, chain)
    if findings.moved:
        headline += f" {movement_sentence(findings.moved)}"
    return Verdict(headline, tone, points)


def _shift_warning(shift: OutcomeShift, chain: str) -> str:
    text = f"{chain} {wording.shift_phrase(shift)}"
    if not shift.established:
        text += ", though that may be chance or scanner that was left in"
    advice = "The batches' mix of outcomes differs; `radharm compare` looks for a chain that allows for that."
    return f"{text}. {advice}"


def _doubts(findings: Findings, effect: Effect) -> list[str]:
    """Why finding nothing may not mean that nothing is there."""
    doubts = []
    if effect.below_chance or findings.raw_auc_is_below_chance:
        doubts.append(
            "An AUC clearly below 0.5 is no sign that the batches are alike. It arises where a correction "
            "has seen the rows, or where the batch changes each subject in a way of its own."
        )
    if effect.too_few_subjects:
        alike = " who are alike across the batches" if findings.measurement.adjustment.names else ""
        doubts.append(f"With so few subjects{alike}, a moderate effect could go unseen.")
    return doubts


def _headline(findings: Findings, chain: str) -> tuple[str, Tone]:
    cohort, name = findings.cohort, findings.cohort.batch.name
    effects, change = findings.measurement.effects[name], findings.measurement.change(name)
    removes_size = with_code(findings.harms, "removes_size")
    if findings.harm:
        confounded = with_code(findings.harms, "confounded")
        batch = confounded.numbers["batch"] if confounded else name
        why = {
            "confounded": f"{batch} and the outcome are confounded, so correcting one removes the other",
            "reads_outcome": "it writes each row's outcome into its features",
            "shifts_outcome": "it moves a batch's patients towards an outcome that they do not have",
            "raises_scanner": f"it makes {name} easier to detect",
        }[findings.harm]
        if removes_size:
            why += f", and it {PHRASES['removes_size']}"
        return f"Do not use {chain} here, nor the table that it harmonized: {why}.", "warning"
    if removes_size:
        return f"Correction by {chain} {PHRASES['removes_size']}, which may be the patients' own.", "warning"
    if cohort.is_confounded:
        outcome = wording.outcome_name(cohort)
        return f"{name} and {outcome} are confounded: correcting one removes the other.", "warning"
    if findings.limits:
        return SIZES_APART.format(batch=name), "warning"
    if not any(effect.present for effect in effects.values()):
        if findings.raw_auc_is_below_chance:
            return f"These rows cannot show whether {name} has an effect: the AUC is below chance.", "neutral"
        if effects["before"].too_few_subjects:
            auc = interval(effects["before"].auc)
            return (
                f"No effect of {name} is proven, but these rows cannot rule one out: the AUC is {auc}.",
                "neutral",
            )
        return f"No effect of {name} can be detected in these features.", "neutral"
    if change is None and findings.corrected:
        untested = f"these rows cannot test the correction by {chain}"
        return f"The raw features carry an effect of {name}; {untested}.", "neutral"
    if change is None:
        return f"The features carry an effect of {name}.", "warning"
    if change == "means_only":
        return f"Correction by {chain} evens out the means, but {name} is no harder to detect.", "neutral"
    before, after = effects["before"].auc, effects["after"].auc
    if change == "inconclusive" and before and after and 0.5 <= after["high"] < before["mean"]:
        fall = f"lowers the AUC for {name} from {number(before['mean'])} to {interval(after)}"
        return (
            f"Correction by {chain} {fall}, but these rows cannot show that the whole effect is gone.",
            "neutral",
        )
    if change == "inconclusive":
        return f"These rows cannot show whether {chain} removes the whole effect of {name}.", "neutral"
    tone: Tone = "neutral" if findings.shift and findings.shift.too_large else "good"
    if change == "removed":
        return f"After correction by {chain}, {name} can no longer be detected in the features.", tone
    if change == "reduced":
        return f"Correction by {chain} reduces the effect of {name}, but some of it remains.", tone
    return f"Correction by {chain} does not measurably reduce the effect of {name}.", "warning"
