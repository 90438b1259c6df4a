"""The plots, tables and methods text on the scanner's effect, for the reports of `run` and `audit`."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from radharm.config import Config
from radharm.errors import listed
from radharm.evidence.audit import EffectEvidence
from radharm.evidence.cohort.outcome import ClassOutcome, Confounding
from radharm.evidence.cohort.parameters import Parameter
from radharm.evidence.scanner.effect import Effect
from radharm.evidence.statistics.association import FENCE, Association
from radharm.evidence.statistics.learners import CLIP_SD, TREES
from radharm.report import wording
from radharm.report.page import Paragraph, Plot, Table
from radharm.report.wording import ARROW, number, p_value, percent
from radharm.report.writing import FEATURE_EFFECTS

T = TypeVar("T")

_MAX_PLOTTED = 12
_MAX_NAMED = 5


def before_and_after(stages: Mapping[str, T | None], show: Callable[[T], str]) -> str:
    """Format a value before correction and, if there is one, an arrow and the value after it."""
    texts = []
    for stage in ("before", "after"):
        value = stages.get(stage)
        if value is not None:
            texts.append(show(value))
    return ARROW.join(texts)


def _associations(effects: Mapping[str, Effect]) -> dict[str, Association]:
    return {stage: effect.association for stage, effect in effects.items()}


def effect_plots(evidence: EffectEvidence) -> list[Plot]:
    """Plot the rows by batch and by outcome, each parameter's effect, and each feature's."""
    from radharm.report.effect import plots as draw

    cohort, effects = evidence.cohort, evidence.measurement.effects
    batch, outcome, sample = cohort.batch, cohort.outcome, evidence.sample
    plots = []
    if sample:
        caption = "Each dot is a row, placed by its first two principal components. Batches should overlap."
        svg = draw.component_map(sample.components, batch.labels[sample.rows], batch.levels, batch.name)
        plots.append(Plot("Rows by batch", caption, svg))
    strongest = [parameter.name for parameter in evidence.ranked_parameters]
    plotted = list(dict.fromkeys([*strongest[:_MAX_PLOTTED], batch.name]))
    caption = "Less is better. Lines are 95% intervals, and numbers count features."
    if len(plotted) < len(strongest):
        caption += f" The table has all {len(strongest)} parameters."
    plots.append(
        Plot(
            "Each scan parameter",
            caption,
            draw.effect_bars({name: effects[name] for name in plotted}),
        )
    )
    by_stage = _associations(effects[batch.name])
    within = ", within subjects," if by_stage["before"].within_subjects else ""
    caption = f"The share of each feature's variance{within} that {batch.name} explains."
    plots.append(Plot("Each feature", wording.parameters_in_words(caption), draw.feature_profile(by_stage)))
    if sample and isinstance(outcome, ClassOutcome):
        svg = draw.component_map(
            sample.components, outcome.labels[sample.rows], outcome.levels, outcome.columns[0]
        )
        plots.append(Plot("Rows by outcome", "The same map. Classes that lay apart should stay apart.", svg))
    return plots


def _regression_cells(stages: Mapping[str, Association]) -> list[str]:
    affected = before_and_after(stages, lambda stage: f"{stage.affected:,}")
    return [
        f"{affected} of {stages['before'].tested.sum():,}",
        before_and_after(stages, lambda stage: number(stage.summary()["median_r2"], ".3f")),
        before_and_after(stages, lambda stage: percent(stage.summary()["variance_share"])),
    ]


def parameter_table(evidence: EffectEvidence) -> Table:
    """Tabulate each scan parameter's groups and its effect before and after correction."""
    cohort = evidence.cohort
    header = ["Parameter", "Groups and rows", "AUC", "Features affected", "Median R²", "Variance explained"]
    if cohort.outcome:
        header.append("Tie to outcome")
    rows = [_parameter_row(evidence, parameter) for parameter in evidence.ranked_parameters]
    if evidence.joint_regression:
        rows.append(["All together", "", wording.NO_VALUE, *_regression_cells(evidence.joint_regression)])
        if cohort.outcome:
            rows[-1].append("")

    note = "Those that explain most variance come first. "
    if "after" in evidence.measurement.values:
        note += f"Before{ARROW}after. "
    if cohort.aliases:
        note += (
            "Parameters in brackets group the rows in the same way, so their effects cannot be told apart."
        )
    if evidence.measurement.effects[cohort.batch.name]["before"].auc_within:
        note += " The AUC is the clearer of those in new subjects and among a subject's own scans."
    if cohort.outcome:
        note += " The tie to the outcome runs from 0 to 1, with a * where p < 0.05."
    return Table("Scan parameters", header, rows, note)


def _parameter_row(evidence: EffectEvidence, parameter: Parameter) -> list[str]:
    cohort, effects = evidence.cohort, evidence.measurement.effects[parameter.name]
    title = parameter.name
    if parameter.name in cohort.aliases:
        title += f" (and {listed(cohort.aliases[parameter.name], 3)})"
    aucs = {stage: effect.clearest_auc for stage, effect in effects.items()}
    auc = before_and_after(aucs, lambda estimate: number(estimate["mean"])) or wording.NO_VALUE
    row = [title, wording.groups(parameter, 3), auc, *_regression_cells(_associations(effects))]
    if cohort.outcome:
        row.append(_confounding_cell(cohort.confounding(parameter)))
    return row


def _confounding_cell(confounding: Confounding | None) -> str:
    if confounding is None:
        return wording.NO_VALUE
    star = "*" if confounding["p"] < 0.05 else ""
    return number(confounding["strength"]) + star


def affected_table(evidence: EffectEvidence) -> Table:
    """Name the features that depend on each parameter."""
    rows = []
    for parameter in evidence.ranked_parameters:
        for stage, names in evidence.affected_features(parameter.name).items():
            if names:
                title = parameter.name if stage == "before" else f"{parameter.name}, after correction"
                rows.append([title, listed(names, _MAX_NAMED)])
    note = f"At a false discovery rate of 5%, most affected first. {FEATURE_EFFECTS} has them all."
    return Table("Features that depend on each parameter", ["Parameter", "Features"], rows, note)


def feature_table(evidence: EffectEvidence) -> Table:
    """Tabulate the batch's effect on every feature, the most affected first."""
    cohort = evidence.cohort
    stages = _associations(evidence.measurement.effects[cohort.batch.name])
    columns = {}
    for stage, association in stages.items():
        columns[f"R² {stage}"] = [number(r2, ".3f") for r2 in association.r2]
    for stage, association in stages.items():
        columns[f"q {stage}"] = list(map(p_value, np.where(association.tested, association.q, np.nan)))
    if cohort.batch.name in evidence.repeats:
        for stage, iccs in evidence.repeats[cohort.batch.name].icc.items():
            columns[f"ICC {stage}"] = list(map(number, iccs))
    rows = list(zip(cohort.features, *columns.values(), strict=True))
    order = np.argsort(-stages["before"].r2, kind="stable")
    note = (
        f"Against {cohort.batch.name}, most affected first. q is the p-value adjusted for the false "
        "discovery rate."
    )
    return Table("Every feature", ["Feature", *columns], [rows[row] for row in order], note, folded=True)


def effect_methods(evidence: EffectEvidence, refitted: bool) -> Paragraph:
    """Write the methods paragraph. `refitted` says whether the correctors were fitted on folds."""
    cohort, measurement = evidence.cohort, evidence.measurement
    text = (
        f"{wording.cohort_sentence(cohort)} Each feature was regressed on each scan parameter, with the "
        "Benjamini-Hochberg false discovery rate held at 5%. Detectability is the cross-validated AUC of a "
        "random forest for the batch, in folds of subjects, with Hanley and McNeil's 95% interval."
    )
    if cohort.summary()["subjects"] < len(cohort.table):
        text += (
            " A subject's rows at the same settings were averaged. Where most subjects were scanned in "
            "several ways, the regression was within subjects."
        )
    details = [
        *wording.cohort_details(cohort),
        ("Scan parameters", listed([one.name for one in cohort.parameters], 60)),
        ("Outliers", f"For the F-test, values over {FENCE} IQR beyond a quartile were winsorized"),
        ("Cross-validation", f"{measurement.folds} folds, seed {cohort.config.evaluate.seed}"),
        ("Random forest", f"{TREES} trees; the AUC is of one batch against the rest"),
        (
            "Classifiers, maps and clusters",
            f"Features were standardized and cut at {CLIP_SD} SD; the median replaced missing values",
        ),
    ]
    text += wording.adjustment_text(measurement.adjustment)
    if measurement.effects[cohort.batch.name]["before"].auc_within:
        text += (
            " A second forest was given each row less its subject's mean, in folds of scans where subjects "
            "had repeat scans at one setting, and of subjects otherwise."
        )
    if "after" in measurement.values:
        text += _fit_text(cohort.config, refitted)
    if evidence.repeats:
        text += f" {wording.AGREEMENT_TEXT}"
    return Paragraph("Scanner effect", text, details=details)


def _fit_text(config: Config, refitted: bool) -> str:
    """Say which rows the correctors had seen, for the figures after correction."""
    if not refitted:
        return " The model was scored as it is, without the rows that it recognises as its training rows."
    text = ""
    if config.image_correctors:
        text += " For these figures, the image correctors were fitted once, with no scan held out."
    if config.feature_correctors:
        text += (
            " The feature correction was fitted on the training folds and applied to the held-out fold "
            "without its outcome. Only maps, clusters and the outcome shift use its fit on all rows."
        )
    return text
