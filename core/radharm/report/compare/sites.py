"""The parts of `compare`'s report that show each batch that was left out. Without any, they are empty."""

from collections.abc import Iterator

import numpy as np

from radharm.errors import counted, listed
from radharm.evidence.cohort.outcome import ContinuousOutcome, SurvivalOutcome
from radharm.evidence.scoring.calibration import horizon
from radharm.evidence.scoring.left_out_site import MIN_SITE_SUBJECTS, SAMPLES
from radharm.evidence.scoring.method import Method
from radharm.evidence.scoring.ranking import Comparison
from radharm.report.compare import plots as draw
from radharm.report.page import Plot, Table
from radharm.report.wording import ARROW, capitalized, interval, number, outcome_name

# Smaller changes at one site are not worth naming: of its shift in SDs, and of its outcome's score.
_NOTABLE_SHIFT = 0.02
_NOTABLE_LOSS = 0.05

INTERVALS_TEXT = (
    " A batch's shift is the root mean square distance of its feature means from those of the other batches, "
    "in SDs within batches, less what sampling adds. Figures are means over the batches. The 95% intervals "
    f"come from {SAMPLES} bootstrap samples of the adoptions and of each batch's scored subjects."
)


def _at_sites(method: Method, metric: str) -> np.ndarray:
    return np.array([metrics.get(metric, np.nan) for metrics in method.sites.values()])


def _shown_method(comparison: Comparison) -> Method:
    """Give the recommended correction or, if there is none, the one that leaves the least shift."""
    chosen = comparison.choice[0]
    if chosen is not comparison.raw or len(comparison.methods) == 1:
        return chosen
    return min(comparison.methods[1:], key=lambda method: method.per_split("site_shift").mean())


def _adopted_rows(comparison: Comparison) -> str:
    sizes = _at_sites(comparison.raw, "adopted_from").round().astype(int)
    if sizes.min() == sizes.max():
        return counted(sizes.max(), "row")
    return f"{sizes.min():,} to {sizes.max():,} rows"


def site_points(comparison: Comparison) -> Iterator[str]:
    """Say how far the shift fell, and at which batches the correction did harm."""
    raw, method = comparison.raw, _shown_method(comparison)
    if not raw.sites or method is raw:
        return
    names = np.array(list(raw.sites))
    before, after = _at_sites(raw, "site_shift"), _at_sites(method, "site_shift")
    means = [number(each.per_split("site_shift").mean()) for each in (raw, method)]
    lowered = np.sum(after < before - _NOTABLE_SHIFT)
    text = (
        f"Adopted from {_adopted_rows(comparison)}, {method.label} takes a left-out batch's shift from "
        f"{means[0]} to {means[1]} SD, and lowers it in {lowered} of "
        f"{counted(len(names), 'batch', 'batches')}."
    )
    raised = names[after > before + _NOTABLE_SHIFT]
    if len(raised):
        text += f" It raises it in {listed(raised)}."
    yield text
    worse = names[_at_sites(method, "outcome") < _at_sites(raw, "outcome") - _NOTABLE_LOSS]
    if len(worse):
        yield (
            f"After {method.label}, {outcome_name(comparison.cohort)} is predicted worse by over "
            f"{_NOTABLE_LOSS} in {listed(worse)}. One batch's score is noisy."
        )


def calibration_points(comparison: Comparison) -> Iterator[str]:
    """Say how accurate the predictions are at a left-out batch, raw and after the best correction."""
    raw, method = comparison.raw, _shown_method(comparison)
    figures = []
    for metric, name in comparison.calibration_metrics.items():
        before, after = (number(each.per_split(metric).mean(), ".3f") for each in (raw, method))
        figures.append(
            f"the {name} is {before}" + ("" if method is raw else f" raw and {after} after {method.label}")
        )
    if figures:
        yield f"Calibration at a left-out batch, where less is better: {'; '.join(figures)}."


def calibration_tables(comparison: Comparison) -> Iterator[Table]:
    """Tabulate each method's calibration, and its change from no correction."""
    metrics, raw = comparison.calibration_metrics, comparison.raw
    if not metrics:
        return
    header, rows = ["Method"], [[method.label] for method in comparison.methods]
    for metric, name in metrics.items():
        header += [capitalized(name), "Change"]
        for row, method in zip(rows, comparison.methods, strict=True):
            change = "" if method is raw else interval(method.difference_from(raw, metric, np.inf), "+z.3f")
            row += [number(method.per_split(metric).mean(), ".3f"), change]
    note = "Less is better. Means over the models and the batches that were left out."
    title = "Calibration at a batch that was left out"
    yield Table(title, header, rows, note, highlight=comparison.chosen_position)


def calibration_text(comparison: Comparison) -> str:
    """Say how calibration was scored, for the methods paragraph."""
    outcome = comparison.cohort.outcome
    if not comparison.calibration_metrics:
        return ""
    text = (
        f" Calibration is the {' and the absolute '.join(comparison.calibration_metrics.values())} in a batch"
    )
    if isinstance(outcome, ContinuousOutcome):
        return f"{text}, with each predicted rank turned into that quantile of the training outcomes."
    if isinstance(outcome, SurvivalOutcome):
        return (
            f"{text}, for an event by {outcome.columns[0]} = {horizon(outcome):g}, with Breslow's baseline "
            "hazard and weights for censoring."
        )
    return f"{text}."


def limit_points(comparison: Comparison) -> Iterator[str]:
    """Say what leaving out these batches could not have shown."""
    raw, cohort = comparison.raw, comparison.cohort
    if not raw.sites:
        return
    yield (
        f"The intervals hold for the {counted(len(raw.sites), 'batch', 'batches')} that took a turn. A new "
        "one may differ from them, and a difference in its patients that is no covariate counts as shift too."
    )
    unscored = np.array(list(raw.sites))[np.isnan(_at_sites(raw, "outcome"))]
    if cohort.outcome and 0 < len(unscored) < len(raw.sites):
        yield f"No {cohort.outcome.metric} in {listed(unscored)}, where the outcome has too few values."
    if comparison.confounding and comparison.confounding["p"] < 0.05:
        yield "Adoption does not know the outcome, so it takes a batch's mix of outcomes for its scanner."
    small = [name for name in cohort.batch.levels if name not in raw.sites]
    if small:
        yield f"Only trained on, for having under {MIN_SITE_SUBJECTS} subjects: {listed(small)}."


def _metrics(comparison: Comparison) -> list[tuple[str, str]]:
    metrics = [("site_shift", "Shift, SD"), ("scanner_auc", "Batch AUC")]
    if comparison.cohort.outcome and not np.isnan(_at_sites(comparison.raw, "outcome")).all():
        metrics.append(("outcome", f"Outcome {comparison.cohort.outcome.metric}"))
    return metrics + [(metric, capitalized(name)) for metric, name in comparison.calibration_metrics.items()]


def site_plots(comparison: Comparison) -> Iterator[Plot]:
    """Plot each batch's scores before and after the best correction."""
    if comparison.raw.sites:
        method = _shown_method(comparison)
        caption = "Each batch was left out, adopted from some of its rows, and scored on the others."
        metrics = _metrics(comparison)
        first_error = len(metrics) - len(comparison.calibration_metrics)
        yield Plot(
            "Each batch left out", caption, draw.site_scores(comparison, method, metrics[:first_error])
        )
        if comparison.calibration_metrics:
            caption = "How far the predictions of models from the other batches miss this batch's outcomes."
            yield Plot("Calibration", caption, draw.site_scores(comparison, method, metrics[first_error:]))


def site_tables(comparison: Comparison) -> Iterator[Table]:
    """Tabulate each batch for each method. Only the best correction's table is unfolded."""
    if not comparison.raw.sites:
        return
    shown, metrics = _shown_method(comparison), _metrics(comparison)
    header = [
        comparison.cohort.batch.name,
        "Rows adopted from",
        "Rows scored",
        *(title for _, title in metrics),
    ]
    for method in [shown, *(method for method in comparison.methods[1:] if method is not shown)]:
        rows = []
        for site, after in method.sites.items():
            before = comparison.raw.sites[site]
            changes = [number(before.get(name)) + ARROW + number(after.get(name)) for name, _ in metrics]
            rows.append([site, round(after["adopted_from"]), round(after["rows"]), *changes])
        title = f"Each batch left out: raw{ARROW}{method.label}"
        yield Table(title, header, rows, folded=method is not shown)


def design_text(comparison: Comparison) -> str:
    """Describe the validation, for the middle of the methods paragraph."""
    return (
        f"by leaving out each of {counted(len(comparison.raw.sites), 'batch', 'batches')} in turn (seed "
        f"{comparison.cohort.config.evaluate.seed}). No scored subject had a training row. Each method was "
        f"fitted on the other batches, extended where needed to the left-out batch from "
        f"{_adopted_rows(comparison)} that were drawn at random several times and not scored,"
    )
