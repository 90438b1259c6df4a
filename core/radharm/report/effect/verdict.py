"""The verdict on the scanner's effect, for the reports of `run` and `audit`."""

from radharm.errors import counted, listed
from radharm.evidence.audit import EffectEvidence
from radharm.evidence.finding import with_code
from radharm.evidence.scanner.effect import Effect
from radharm.report import wording
from radharm.report.findings import headline, movement_sentence, tone, worded
from radharm.report.page import Verdict
from radharm.report.wording import interval

HELD_OUT = "on rows that it was not fitted on"


def _figures(effect: Effect) -> str:
    association = effect.association
    within = ""
    if effect.auc_within:
        within = f" in new subjects, and of {interval(effect.auc_within)} among a subject's own scans"
    return (
        f"{association.affected:,} of {counted(association.tested.sum(), 'feature')} differ in their mean by "
        f"batch, and a classifier finds the batch with an AUC of {interval(effect.auc)}{within}"
    )


def effect_verdict(evidence: EffectEvidence, chain: str, scored_on: str = HELD_OUT) -> Verdict:
    """Say what the scanner does to the features, and what the correctors named `chain` do about it.

    `scored_on` says how far the rows behind the figures after correction were new to the correctors.
    """
    cohort, measurement = evidence.cohort, evidence.measurement
    name = cohort.batch.name
    effects = measurement.effects[name]
    before, after = effects["before"], effects.get("after")
    points = [f"{'Before' if after else 'As they stand'}, {_figures(before)}; 0.5 is chance."]
    if after:
        points.append(f"After correction by {chain}, {scored_on}, {_figures(after)}.")
    points += wording.adjustment_points(measurement.adjustment.names)
    points += [worded(doubt, chain) for doubt in evidence.doubts]
    if shift := with_code(evidence.objections, "shifts_outcome"):
        points.insert(0, worded(shift, chain))
    # The batch's own confounding has its point below.
    harms = [harm for harm in evidence.harms if not (harm.code == "confounded" and cohort.is_confounded)]
    points = [*(worded(harm, chain) for harm in (*harms, *evidence.limits)), *points]
    if measurement.failure:
        points.append(f"{chain} could not be checked on held-out rows: {measurement.failure}")
    if reads_outcome := with_code(evidence.objections, "reads_outcome"):
        points.append(worded(reads_outcome, chain))
    refused = measurement.refused
    if refused:
        points.append(
            f"{counted(refused.total(), 'row')} could not be corrected when held out, and count neither "
            f"before nor after: {wording.reasons(refused)}."
        )
    others = []
    removed: set[str] = set()
    for parameter in evidence.ranked_parameters:
        other, stages = parameter.name, measurement.effects[parameter.name]
        if not stages.get("after", stages["before"]).present:
            removed.update([other, *cohort.aliases.get(other, ())] if after else ())
        elif other != name:
            others.append(other)
    if others:
        points.append(f"The features {'still' if after else 'also'} depend on {listed(others, 4)}.")
    confounding = cohort.confounding(cohort.batch)
    if confounding:
        points.append(wording.confounding_point(cohort, confounding))
    drivers = [driver for driver in cohort.voxel_size_drivers if driver not in removed]
    points += wording.resample_points(drivers) + wording.caveats(cohort)

    lead = headline(evidence.conclusion, chain)
    if evidence.moved:
        lead += f" {movement_sentence(evidence.moved)}"
    return Verdict(lead, tone(evidence.conclusion), points)
