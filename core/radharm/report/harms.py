"""The words for each `Finding`, and for how far the features were moved, the same in every command."""

from collections.abc import Mapping
from typing import Any

from radharm.evidence.patients.harms import Finding
from radharm.evidence.statistics.movement import Movement
from radharm.report.wording import count, interval, number, p_equals

SIZES_APART = "The batches' ROIs hardly overlap in size, so these rows cannot tell {batch} from size."
#: What a chain does, as the rest of a sentence that starts with its name.
PHRASES = {
    "confounded": "evens out batches that are confounded with the outcome",
    "removes_size": "removes a difference in size between the batches' ROIs",
    "miscalibrates": "makes the predictions at a new site less accurate",
}


def worded(finding: Finding, chain: str) -> str:
    """Say what was found about the chain named `chain`, with the figures and what to do."""
    words = {
        "confounded": _confounded,
        "one_outcome": _one_outcome,
        "removes_size": _removes_size,
        "sizes_apart": _sizes_apart,
        "miscalibrates": _miscalibrates,
    }
    return words[finding.code](finding.numbers, chain)


def _confounded(numbers: Mapping[str, Any], chain: str) -> str:
    outcome = numbers["outcome"][0] if len(numbers["outcome"]) == 1 else "survival"
    return (
        f"Do not use {chain} here: it evens out {numbers['batch']}, which is confounded with {outcome} "
        f"({numbers['measure']} {number(numbers['strength'])}, {p_equals(numbers['p'])}), so it removes "
        f"{outcome} too. Add cases of each outcome to each batch, or analyse one batch at a time."
    )


def _one_outcome(numbers: Mapping[str, Any], chain: str) -> str:
    return (
        f"{numbers['outcome']} is {numbers['value']} in all {count(numbers['rows'], 'row')} of "
        f"{numbers['batch']}, so the two are confounded, and {chain} takes that outcome for the scanner. "
        "Adopt from patients whose mix of outcomes is that of the fit."
    )


def _size_ratio(numbers: Mapping[str, Any]) -> str:
    return (
        f"The median ROI of {numbers['larger']} is {numbers['ratio']:,.1f} times as large as that of "
        f"{numbers['smaller']} ({numbers['volume']})"
    )


def _sizes_apart(numbers: Mapping[str, Any], chain: str) -> str:
    return (
        f"{_size_ratio(numbers)}, and the sizes hardly overlap. A classifier can then find the batch from "
        "size alone, and no correction can be checked on ROIs of equal size."
    )


def _removes_size(numbers: Mapping[str, Any], chain: str) -> str:
    return (
        f"{chain} removes a difference in size. {_size_ratio(numbers)}, and "
        f"{numbers['share_removed']:.0%} of what follows from that is gone in "
        f"{count(numbers['features'], 'feature')}, typically {numbers['removed_sd']:.1f} SD. Unless the "
        "sites outline differently, that is the patients' own, which `keep_size: true` keeps in "
        "`adaptive` and `combat`."
    )


def _miscalibrates(numbers: Mapping[str, Any], chain: str) -> str:
    rises = " and ".join(f"the {name} by {interval(rise, '.3f')}" for name, rise in numbers["rises"].items())
    return f"{chain} makes calibration worse at a batch that was left out: it raises {rises}."


def in_sds(distance: float) -> str:
    return f"{distance:.1f} SD" if distance >= 0.95 else f"{max(distance, 0.01):.2f} SD"


def movement_sentence(movement: Movement) -> str:
    """Say how many features were moved, and how far."""
    moved, features = movement["moved"], movement["features"]
    if not moved:
        return "No feature was moved."
    if moved == 1:
        return f"1 of {count(features, 'feature')} was moved, by {in_sds(movement['typical_sd'])}."
    share = f"All {features:,}" if moved == features else f"{moved:,} of {features:,}"
    return f"{share} features were moved, the typical one by {in_sds(movement['typical_sd'])}."
