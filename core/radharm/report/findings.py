"""The words for each `Finding`, the same in every command. `WORDS` has an entry for each code."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from radharm.errors import counted
from radharm.evidence.finding import Code, Finding
from radharm.evidence.patients.harms import Movement
from radharm.report.page import Tone
from radharm.report.wording import interval, number, p_equals

Numbers = Mapping[str, Any]
#: A template that is filled with `chain`, `phrase` and the numbers, or a function of numbers and chain.
Text = str | Callable[[Numbers, str], str]

LEFT_OUT = {
    "patients": "patients left out of the fit",
    "rois": "ROIs left out of the fit",
    "nothing": "the scans of the fit itself",
    "unknown": "these scans, with a model that was fitted beforehand",
}


@dataclass(frozen=True)
class Words:
    """The ways to say one code. It needs only those in which it can appear.

    Attributes:
        phrase: What a chain does, as the rest of a sentence that starts with its name.
        headline: The first sentence of `audit` and `run`. For `do_not_use`, only the reason.
        advice: The first sentence of `compare`.
        detail: A point of a verdict or a warning in the log, with the figures and what to do.
    """

    phrase: str = ""
    headline: Text = ""
    advice: Text = ""
    detail: Text = ""


def phrase(code: Code) -> str:
    return WORDS[code].phrase


def why_it_lost(finding: Finding) -> str:
    return phrase(finding.code).format_map(finding.numbers)


def headline(finding: Finding, chain: str) -> str:
    text = _filled(WORDS[finding.code].headline, finding, chain)
    if finding.severity != "do_not_use":
        return text
    if finding.numbers.get("removes_size"):
        text += f", and it {phrase('removes_size')}"
    return f"Do not use {chain} here, nor the table that it harmonized: {text}."


def advice(finding: Finding, chain: str) -> str:
    return _filled(WORDS[finding.code].advice, finding, chain)


def worded(finding: Finding, chain: str) -> str:
    """Say what was found about the chain named `chain`, with the figures and what to do."""
    return _filled(WORDS[finding.code].detail, finding, chain)


def tone(finding: Finding) -> Tone:
    return "warning" if finding.severity == "do_not_use" else finding.severity


def _filled(text: Text, finding: Finding, chain: str) -> str:
    if callable(text):
        return text(finding.numbers, chain)
    return text.format(chain=chain, phrase=phrase(finding.code), **finding.numbers)


def in_sds(distance: float) -> str:
    return f"{distance:.1f} SD" if distance >= 0.95 else f"{max(distance, 0.01):.2f} SD"


def movement_sentence(movement: Movement) -> str:
    """Say how many features were moved, and how far."""
    moved, features = movement["moved"], movement["features"]
    if not moved:
        return "No feature was moved."
    if moved == 1:
        return f"1 of {counted(features, 'feature')} was moved, by {in_sds(movement['typical_sd'])}."
    share = f"All {features:,}" if moved == features else f"{moved:,} of {features:,}"
    return f"{share} features were moved, the typical one by {in_sds(movement['typical_sd'])}."


def fold(fall: float) -> str:
    return "to zero" if math.isinf(fall) else f"{fall:,.1f}-fold"


def shift_phrase(numbers: Numbers) -> str:
    """Describe an outcome shift, as the rest of a sentence that starts with the chain's name."""
    return (
        "leaves the patients of {batch} {size:.2f} SD nearer to {towards} than patients with the same "
        "outcome in another batch"
    ).format_map(numbers)


def _outcome(numbers: Numbers) -> str:
    return str(numbers["outcome"][0]) if len(numbers["outcome"]) == 1 else "survival"


def _effect(numbers: Numbers) -> str:
    where = " in batches that were left out and then adopted" if numbers["sites_left_out"] else ""
    return f"the effect of {numbers['batch']}{where}"


def _confounded(numbers: Numbers, chain: str) -> str:
    outcome = _outcome(numbers)
    return (
        f"Do not use {chain} here: it evens out {numbers['batch']}, which is confounded with {outcome} "
        f"({numbers['measure']} {number(numbers['strength'])}, {p_equals(numbers['p'])}), so it removes "
        f"{outcome} too. Add cases of each outcome to each batch, or analyse one batch at a time."
    )


def _one_outcome(numbers: Numbers, chain: str) -> str:
    in_fit = "" if numbers["fit_share"] is None else f", against {numbers['fit_share']:.0%} in the fit"
    return (
        f"{numbers['outcome']} is {numbers['value']} in {numbers['count']} of the {numbers['rows']} rows of "
        f"{numbers['batch']}{in_fit}, so the two are confounded, and {chain} takes that outcome for the "
        "scanner. Adopt from patients whose mix of outcomes is that of the fit."
    )


def _size_ratio(numbers: Numbers) -> str:
    return (
        f"The median ROI of the batch '{numbers['larger']}' is {numbers['ratio']:,.1f} times as large as "
        f"that of '{numbers['smaller']}' ({numbers['volume']})"
    )


def _sizes_apart(numbers: Numbers, chain: str) -> str:
    return (
        f"{_size_ratio(numbers)}, and the sizes hardly overlap. A classifier can then find the batch from "
        "size alone, and no correction can be checked on ROIs of equal size."
    )


def _removes_size(numbers: Numbers, chain: str) -> str:
    return (
        f"{chain} removes a difference in size. {_size_ratio(numbers)}, and "
        f"{numbers['share_removed']:.0%} of what follows from that is gone in "
        f"{counted(numbers['features'], 'feature')}, typically {numbers['removed_sd']:.1f} SD. Unless the "
        "sites outline differently, that is the patients' own, which `adaptive` keeps."
    )


def _miscalibrates(numbers: Numbers, chain: str) -> str:
    rises = " and ".join(f"the {name} by {interval(rise, '.3f')}" for name, rise in numbers["rises"].items())
    return f"{chain} makes calibration worse at a batch that was left out: it raises {rises}."


def _shifts_outcome(numbers: Numbers, chain: str) -> str:
    doubt = "" if numbers["established"] else ", though that may be chance or scanner that was left in"
    return (
        f"{chain} {shift_phrase(numbers)}{doubt}. The batches' mix of outcomes differs; `radharm compare` "
        "looks for a chain that allows for that."
    )


def _few_subjects(numbers: Numbers, chain: str) -> str:
    alike = " who are alike across the batches" if numbers["adjusted_for"] else ""
    return f"With so few subjects{alike}, a moderate effect could go unseen."


def _lowered(numbers: Numbers, chain: str) -> str:
    return (
        f"Correction by {chain} lowers the AUC for {numbers['batch']} from "
        f"{number(numbers['before']['mean'])} to {interval(numbers['after'])}, but these rows cannot show "
        "that the whole effect is gone."
    )


def _helps(numbers: Numbers, chain: str) -> str:
    signal_kept = ""
    if numbers["shows_signal"]:
        within = " within batches" if numbers["within_batches"] else ""
        signal_kept = f", with no clear loss of signal for {_outcome(numbers)}{within}"
    return (
        f"Use {chain}: it reduces {_effect(numbers)}{signal_kept}. Of the features that it moves, the "
        f"typical one moves by {in_sds(numbers['moved_sd'])}."
    )


def _error_falls(numbers: Numbers, chain: str) -> str:
    amount = fold(numbers["fall"]) + (" or more in each scored batch" if numbers["batches"] > 1 else "")
    kind, *others = numbers["left_out"]
    where = "ROIs or patients left out of the fit" if others else LEFT_OUT[kind]
    return f"{chain} cuts the median feature's error {amount}, on {where}."


WORDS: dict[Code, Words] = {
    # Objections to a chain.
    "confounded": Words(
        phrase="evens out batches that are confounded with the outcome",
        headline="{batch} and the outcome are confounded, so correcting one removes the other",
        advice="Do not harmonize: {batch} is confounded with the outcome.",
        detail=_confounded,
    ),
    "reads_outcome": Words(
        phrase="needs the outcome to correct a row",
        headline="it writes each row's outcome into its features",
        detail="The correctors read the outcome as a covariate, which writes it into the features and "
        "inflates any model of it. The figures here were made with it hidden. Take it out of `covariates`.",
    ),
    "shifts_outcome": Words(
        phrase="moves a batch's patients towards another outcome",
        headline="it moves a batch's patients towards an outcome that they do not have",
        advice="Do not harmonize: the outcome is spread unevenly over {batch}, and evening out the batches "
        "moves patients towards an outcome that they do not have.",
        detail=_shifts_outcome,
    ),
    "miscalibrates": Words(
        phrase="makes the predictions at a new site less accurate",
        advice="Do not harmonize: evening out {batch} {phrase}.",
        detail=_miscalibrates,
    ),
    "removes_size": Words(
        phrase="removes a difference in size between the batches' ROIs",
        headline="Correction by {chain} {phrase}, which may be the patients' own.",
        advice="Do not harmonize: evening out {batch} {phrase}.",
        detail=_removes_size,
    ),
    "raises_scanner": Words(
        phrase="makes the scanner easier to detect", headline="it makes {batch} easier to detect"
    ),
    "costs_signal": Words(
        phrase="appears to cost real signal",
        advice=lambda numbers, _: (
            f"Do not harmonize: the methods that reduce {_effect(numbers)} cost real signal."
        ),
    ),
    "scrambles": Words("changes too much within batches"),
    "skips_rows": Words("leaves over a tenth of the rows uncorrected"),
    "keeps_scanner": Words("no clear gain"),
    # Limits of the rows.
    "inseparable": Words(
        headline=lambda numbers, _: (
            f"{numbers['batch']} and {_outcome(numbers)} are confounded: correcting one removes the other."
        )
    ),
    "one_outcome": Words(detail=_one_outcome),
    "sizes_apart": Words(
        headline="The batches' ROIs hardly overlap in size, so these rows cannot tell {batch} from size.",
        detail=_sizes_apart,
    ),
    "size_unknown": Words(
        headline="No ROI volume was found, so {chain} may take differences in size for an effect of {batch}.",
        detail="{chain} moves features that grow with the ROI, such as {feature}, with no volume to keep "
        "size by. Name its column with `keep_size: COLUMN`, or set `keep_size: false` if the ROIs are alike.",
    ),
    "below_chance": Words(
        headline="These rows cannot show whether {batch} has an effect: the AUC is below chance.",
        detail="An AUC clearly below 0.5 is no sign that the batches are alike. It arises where a correction "
        "has seen the rows, or where the batch changes each subject in a way of its own.",
    ),
    "few_subjects": Words(detail=_few_subjects),
    # The scanner's effect.
    "no_scanner_effect": Words(
        headline="No effect of {batch} can be detected in these features.",
        advice="Do not harmonize: no effect of {batch} can be detected.",
    ),
    "effect_unproven": Words(
        headline=lambda numbers, _: (
            f"No effect of {numbers['batch']} is proven, but these rows cannot rule one out: the AUC is "
            f"{interval(numbers['before'])}."
        ),
        advice=lambda numbers, _: (
            f"Do not harmonize: no effect of {numbers['batch']} is proven, though these rows cannot rule one "
            f"out. The AUC is {interval(numbers['before'])}."
        ),
    ),
    "scanner_effect": Words(headline="The features carry an effect of {batch}."),
    "untested": Words(
        headline="The raw features carry an effect of {batch}; these rows cannot test the correction by "
        "{chain}."
    ),
    "means_only": Words(
        headline="Correction by {chain} evens out the means, but {batch} is no harder to detect."
    ),
    "lowered": Words(headline=_lowered),
    "inconclusive": Words(
        headline="These rows cannot show whether {chain} removes the whole effect of {batch}."
    ),
    "removed": Words(
        headline="After correction by {chain}, {batch} can no longer be detected in the features."
    ),
    "reduced": Words(headline="Correction by {chain} reduces the effect of {batch}, but some of it remains."),
    "unchanged": Words(headline="Correction by {chain} does not measurably reduce the effect of {batch}."),
    # The ranking of methods.
    "helps": Words(advice=_helps),
    "no_method_helps": Words(
        advice=lambda numbers, _: (
            f"Do not harmonize: no method clearly and safely reduces {_effect(numbers)}."
        )
    ),
    "not_compared": Words(
        advice="No advice: the methods that correct for {batch} could not be scored on these rows."
    ),
    "too_few_left_out": Words(
        advice="No advice: too few rows were left out to show whether a method helps with {batch}."
    ),
    "shifts_more": Words("shifts patients further towards another outcome than {better}"),
    "leaves_more": Words("leaves more of the scanner than {better}"),
    "predicts_worse": Words("predicts the outcome worse than {better}"),
    "not_the_configs": Words("does no better than the config's own chain"),
    "corrects_fewer": Words("corrects fewer rows than {better}"),
    "keeps_less_order": Words("keeps less order within batches than {better}"),
    "leaves_slightly_more": Words("leaves slightly more of the scanner than {better}"),
    "ties": Words("ties with {better}"),
    # The error between paired scans.
    "error_rises": Words(headline="{chain} moves the features of {batch} away from the reference."),
    "pairs_in_fit": Words(headline="{chain} was fitted, but could not be fully tested on these scans."),
    "too_few_pairs": Words(headline="There are too few paired ROIs to judge {chain}."),
    "error_stays": Words(
        headline="{chain} does not bring the features of {batch} clearly closer to the reference."
    ),
    "some_worse": Words(
        headline=lambda numbers, chain: (
            f"{_error_falls(numbers, chain)} But over a tenth of the features get worse."
        )
    ),
    "error_falls": Words(headline=_error_falls),
}
