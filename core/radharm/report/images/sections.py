"""The verdict, plots, tables and methods text on a run's image correctors."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from radharm.errors import counted
from radharm.evidence.images.noise import by_protocol
from radharm.evidence.images.results import HIGH_CCC, MIN_PAIRS_FOR_CCC, ImageEvidence, PairAgreement
from radharm.report.findings import LEFT_OUT, fold, headline, tone
from radharm.report.page import Paragraph, Plot, Table, Verdict
from radharm.report.wording import ARROW, NO_VALUE, number

_MAX_SHOWN = 6
_MAX_PROTOCOLS = 12


def with_image_verdict(verdict: Verdict, evidence: ImageEvidence, judges_scanner: bool) -> Verdict:
    """Join a run's verdict with that on its pairs. A warning leads; otherwise the pairs do, if they decide.

    `judges_scanner` says that `verdict` is on the scanner's effect, and not just on what was delivered.
    """
    on_pairs = _verdict_on_pairs(evidence)
    if on_pairs is None:
        no_pairs = (
            "No ROI could be compared between two reconstructions of one scan, one of them in the reference "
            "protocol, so the error that is left in a feature is not known."
        )
        if not evidence.frozen:
            no_pairs += " To score a pair, give both scans the same mask, as in a manifest."
        return replace(verdict, points=[*verdict.points, no_pairs, *evidence.remarks])
    first, second = on_pairs, verdict
    if verdict.tone == "warning" or (judges_scanner and on_pairs.tone == "neutral"):
        first, second = verdict, on_pairs
    points = [*first.points, second.headline, *second.points, *evidence.remarks]
    return Verdict(first.headline, first.tone, points)


def _verdict_on_pairs(evidence: ImageEvidence) -> Verdict | None:
    """Say how much closer to the reference the matched images bring the features; None without pairs."""
    conclusion, scores = evidence.conclusion, evidence.scores
    if conclusion is None:
        return None
    points = [_score_point(score) for score in scores[:_MAX_SHOWN]] + _limits(scores)
    return Verdict(headline(conclusion, evidence.chain), tone(conclusion), points)


def _score_point(score: dict[str, Any]) -> str:
    fall = score["median_fall_in_error"]
    change = f"falls {fold(fall)}" if fall >= 1 else f"rises to {1 / max(fall, 1e-6):,.1f} times its size"
    text = (
        f"{score['batch']} against {score['reference']}, in {counted(score['pairs'], 'paired ROI')} of "
        f"{counted(score['patients'], 'patient')}, scored on {LEFT_OUT[score['left_out']]}: the median "
        f"feature's error {change}. Of {counted(score['features_compared'], 'feature')} that differ, "
        f"{score['better']:,} get better and {score['worse']:,} worse."
    )
    if score["high_ccc"]:
        text += " {after:,} have a CCC over {}, against {before:,} before.".format(
            HIGH_CCC, **score["high_ccc"]
        )
    return text


def _limits(scores: list[dict[str, Any]]) -> list[str]:
    """Say what the scores cannot show."""
    limits = []
    for score in scores:
        if score["left_out"] == "rois":
            limits.append(
                "ROIs that were left out lie in the same scan as the fit's voxels. They cannot show how well "
                "the correction holds in other patients, at other doses or on other scanners."
            )
        elif score["left_out"] == "nothing":
            limits.append(
                f"The scores of {score['batch']} come from a fit on all scans, which flatters them. "
                f"Nothing could be left out: {score['why_not_left_out']}"
            )
        elif score["left_out"] == "unknown":
            limits.append("If the model was fitted on these scans, the scores on pairs flatter it.")
    return list(dict.fromkeys(limits))


def image_plots(evidence: ImageEvidence) -> list[Plot]:
    """Plot the curves, the noise, an ROI of each batch, and each feature's agreement."""
    from radharm.report.images import plots as draw

    fit = "From the model, which was fitted beforehand." if evidence.frozen else "From the fit on all scans."
    curves_by_plot = defaultdict(list)
    for name, curve in evidence.curves:
        curves_by_plot[name, curve.x_label, curve.y_label].append(curve)
    plots = []
    for (name, _, _), curves in curves_by_plot.items():
        plots.append(Plot(f"Transfer curves of {name}", fit, draw.transfer_curves(curves)))
    if evidence.noise:
        protocols = list(by_protocol(evidence.noise).items())
        caption = "Each dot is a scan, measured in flat soft tissue on a slice of its ROIs."
        if len(protocols) > _MAX_PROTOCOLS:
            caption += f" These are the {_MAX_PROTOCOLS} most frequent of {len(protocols):,} protocols."
        drawing = draw.noise_levels(dict(protocols[:_MAX_PROTOCOLS]))
        plots.append(Plot("Noise before and after", caption, drawing))
    for view in evidence.views:
        caption = f"{view.roi}. {fit}"
        if view.reference is None:
            caption += " No reference scan shows the same ROI, so this is the change and not the error."
        title = f"One ROI of {view.batch}" if view.batch else "One ROI"
        plots.append(Plot(title, caption, draw.roi_panels(view)))
    for agreement in evidence.agreement[:_MAX_SHOWN]:
        caption = (
            f"{counted(agreement.pairs, 'paired ROI')}, scored on {LEFT_OUT[agreement.left_out]}. The "
            "error is the mean absolute difference from the reference. Falls over 100 are drawn at 100."
        )
        title = f"Each feature: {agreement.batch} against {agreement.reference}"
        plots.append(Plot(title, caption, draw.agreement_profile(agreement)))
    return plots


def image_tables(evidence: ImageEvidence) -> list[Table]:
    """Tabulate each batch's agreement with the reference, and then each feature's."""
    rows = []
    for agreement in evidence.agreement:
        score = agreement.summary()
        high_ccc = NO_VALUE
        if score["high_ccc"]:
            high_ccc = "{before:,}{}{after:,}".format(ARROW, **score["high_ccc"])
        rows.append(
            [
                score["batch"],
                score["reference"],
                score["pairs"],
                LEFT_OUT[score["left_out"]],
                number(score["median_fall_in_error"], ",.1f"),
                f"{score['worse']:,} of {score['features_compared']:,}",
                high_ccc,
            ]
        )
    header = ["Batch", "Reference", "Paired ROIs", "Scored on", "Median fall in error", "Features worse"]
    note = f"After {evidence.chain}, before any feature corrector. A CCC needs {MIN_PAIRS_FOR_CCC} pairs."
    overview = Table("Agreement with the reference", [*header, f"CCC over {HIGH_CCC}"], rows, note)
    return [overview, *_noise_tables(evidence), *map(_feature_table, evidence.agreement[:_MAX_SHOWN])]


def _noise_tables(evidence: ImageEvidence) -> list[Table]:
    if not evidence.noise:
        return []
    header = ["Before (HU)", "After (HU)", "Mean frequency (cycles/mm)"]
    protocol_rows, scan_rows = [], []
    for protocol, scans in by_protocol(evidence.noise).items():
        protocol_rows.append([protocol, len(scans), *_noise_cells(scans)])
    for scan in evidence.noise:
        levels = [number(hu, ".1f") for hu in (scan.hu_before, scan.hu_after)]
        frequencies = ARROW.join(map(number, (scan.frequency_before, scan.frequency_after)))
        scan_rows.append([scan.patient, scan.protocol, *levels, frequencies])
    note = (
        "Median and range. A scan has no value after if it was refused, or has too little flat tissue left."
    )
    return [
        Table("Noise of each protocol", ["Protocol", "Scans", *header], protocol_rows, note),
        Table("Noise of each scan", ["Patient", "Protocol", *header], scan_rows, folded=True),
    ]


def _noise_cells(scans: pd.DataFrame) -> list[str]:
    cells = []
    for levels in (scans["hu_before"], scans["hu_after"]):
        low, median, high = (number(hu, ".1f") for hu in levels.quantile([0, 0.5, 1]))
        cells.append(median if low == high else f"{median} ({low} to {high})")
    medians = scans[["frequency_before", "frequency_after"]].median()
    return [*cells, ARROW.join(map(number, medians))]


def _feature_table(agreement: PairAgreement) -> Table:
    scores = agreement.summary()["features"]
    falls = {name: score["fall_in_error"] for name, score in scores.items()}
    rows = []
    for name in sorted(scores, key=lambda name: math.inf if math.isnan(falls[name]) else falls[name]):
        score = scores[name]
        errors = [number(score[key], ".3g") for key in ("error_before", "error_after")]
        concordance = [number(score[key], ".3f") for key in ("ccc_before", "ccc_after")]
        fall = "no error left" if math.isinf(falls[name]) else number(falls[name])
        rows.append([name, *errors, fall, *concordance])
    header = ["Feature", "Error before", "Error after", "Fall in error", "CCC before", "CCC after"]
    title = f"Every feature: {agreement.batch} against {agreement.reference}"
    return Table(title, header, rows, f"Scored on {LEFT_OUT[agreement.left_out]}. Worst first.", folded=True)


def image_methods(evidence: ImageEvidence) -> list[Paragraph]:
    """Write the paragraph of the methods text on pairs; nothing if there are none."""
    kinds = {agreement.left_out for agreement in evidence.agreement}
    if not kinds:
        return []
    text = (
        "A pair is one ROI at one place in two scans of a patient, of which the image correctors change one "
        "and leave the other. A feature's error is its mean absolute difference within pairs, and it counts "
        "as worse if the error before is under 0.95 of that after. Concordance is Lin's CCC."
    )
    if any(
        not np.array_equal(one.sides("before")[1], one.sides("after")[1], True) for one in evidence.agreement
    ):
        text += " Noise was matched in both scans, and the error after is that between the two matched scans."
    if "patients" in kinds:
        text += (
            " To score a group of patients, the image correctors were fitted on other patients with pairs."
        )
    if "rois" in kinds:
        text += (
            " Where one patient had all the pairs, the image correctors were fitted on a part of the scans "
            "that lies clear of the scored ROIs."
        )
    return [Paragraph("Agreement of paired scans", text)]
