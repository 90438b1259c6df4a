"""The report of `radharm compare`."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata
from operator import call
from typing import Any

import numpy as np
import pandas as pd

from radharm.errors import counted
from radharm.evidence.cohort.outcome import ContinuousOutcome, Outcome, SurvivalOutcome
from radharm.evidence.feature_effects import effects_of_method, leading_method
from radharm.evidence.scoring.method import Method
from radharm.evidence.scoring.ranking import Comparison
from radharm.evidence.statistics.learners import CLIP_SD, TREES
from radharm.evidence.statistics.survival import MAX_CORRELATION, MAX_COX_FEATURES
from radharm.plugin.step import Step
from radharm.report import wording
from radharm.report.compare import plots as draw
from radharm.report.compare import sites
from radharm.report.findings import phrase, why_it_lost
from radharm.report.methods.corrections import method_paragraphs, packages_of
from radharm.report.page import Page, Paragraph, Plot, Table, Verdict
from radharm.report.wording import capitalized, interval, number, p_value, percent
from radharm.report.writing import FEATURE_EFFECTS
from radharm.runtime.parallel import run_tasks

_CHANGE = "+z.3f"


def compare_page(comparison: Comparison, verdict: Verdict, jobs: int | None) -> Page:
    """Lay out the report of a comparison. With several `jobs`, a worker scores each feature meanwhile."""
    cohort = comparison.cohort
    splits = counted(len(comparison.raw.scores), "split")
    if comparison.raw.sites:
        splits = f"{len(comparison.raw.sites)} left out in turn"
    subtitle = f"{wording.subtitle(cohort)} · {splits}"
    unscored = [*comparison.failed.items(), *comparison.untried.items()]
    chains = [
        [method.label, wording.chain_in_full(method.candidate.config.correctors)]
        for method in comparison.methods[1:]
    ]
    tables = [
        _method_table(comparison),
        *sites.calibration_tables(comparison),
        *sites.site_tables(comparison),
        *wording.outcome_count_tables(cohort),
        *_outcome_tables(comparison),
        Table("Not scored", ["Method", "Why"], unscored),
        Table("Each method's options", ["Method", "Correctors"], chains, folded=True),
    ]
    tasks: list[Callable[[], Any]] = [
        partial(list, _plots(comparison)),
        partial(effects_of_method, cohort, leading_method(comparison)),
    ]
    plots, effects = run_tasks(call, tasks, jobs, description="Writing the report", join_in=True)
    methods = [
        Paragraph("Comparison", _methods(comparison), details=wording.cohort_details(comparison.cohort)),
        *method_paragraphs(_scored_steps(comparison)),
        _feature_methods(effects),
    ]
    settings = wording.settings(cohort.config)
    return Page("compare", subtitle, verdict, plots, tables, methods, settings, feature_effects=effects)


def _scored_steps(comparison: Comparison) -> list[Step]:
    steps: list[Step] = []
    for method in comparison.methods:
        steps += method.candidate.config.correctors
    return steps


def _feature_methods(effects: pd.DataFrame) -> Paragraph:
    text = (
        f"For {FEATURE_EFFECTS}, each feature was regressed on each scan parameter, with Benjamini-Hochberg "
        "adjusted p-values."
    )
    if effects["method"].notna().any():
        text += (
            f" Its values after {effects['method'].iloc[0]} are those of held-out rows in a cross-validation "
            "grouped by subject."
        )
    if "icc_before" in effects:
        text += f" {wording.AGREEMENT_TEXT}"
    return Paragraph("Each feature", text)


def _plots(comparison: Comparison) -> Iterator[Plot]:
    outcome = comparison.cohort.outcome
    kept = ("order_kept", "Order kept within batches", "Spearman's r with raw; more is better")
    if outcome and not np.isnan(comparison.raw.estimate(comparison.outcome_metric)["mean"]):
        kept = (
            comparison.outcome_metric,
            "Biology kept",
            f"{_outcome_metrics(comparison)[comparison.outcome_metric]}; more is better",
        )
    metrics = [
        ("scanner_auc", "Scanner left", "AUC for the batch; less is better"),
        ("variance_share", "Variance due to the batch", "Mean over features; less is better"),
        kept,
    ]
    caption = (
        "Held-out scores with 95% intervals. Green is recommended, orange does harm, and the dotted line is "
        "chance."
    )
    yield Plot("Every method", caption, draw.method_intervals(comparison, metrics))
    yield from sites.site_plots(comparison)
    if isinstance(outcome, SurvivalOutcome) and comparison.raw.mean_of("time_dependent_auc") is not None:
        yield from _survival_plots(comparison, outcome)


def _survival_plots(comparison: Comparison, outcome: SurvivalOutcome) -> Iterator[Plot]:
    chosen, time = comparison.choice[0], outcome.columns[0]
    survival = {}
    for method in (comparison.raw, chosen):
        curves = comparison.survival_by_risk(method)
        if curves:
            survival[method.label] = curves
    caption = (
        "Kaplan-Meier curves of the rows by the half of the risks that they mostly fell in when held out."
    )
    yield Plot("Survival by predicted risk", caption, draw.survival_curves(survival, time))

    aucs = {}
    for method in comparison.methods:
        auc = method.mean_of("time_dependent_auc")
        if auc is not None:
            aucs[method.label] = auc
    caption = "How well the risk tells who has had the event by each time, averaged over models and splits."
    yield Plot(
        "Time-dependent AUC", caption, draw.time_dependent_aucs(outcome.horizons, aucs, chosen.label, time)
    )


def _judgement(comparison: Comparison, method: Method) -> str:
    if method is comparison.choice[0]:
        return "recommended"
    if method is comparison.raw:
        return ""
    objections = comparison.objections(method)
    if objections:
        return "; ".join(map(phrase, objections))
    if comparison.choice[1] == "helps":
        return f"helps, but {why_it_lost(comparison.runners_up[method.label])}"
    if comparison.choice[1] == "confounded":
        return "cannot be judged: batch and outcome are confounded"
    return "not needed: no scanner effect was found"


def _outcome_metrics(comparison: Comparison) -> dict[str, str]:
    """The outcome's plain score and, where the choice rests on it, the batch-neutral one, with labels."""
    outcome = comparison.cohort.outcome
    if outcome is None:
        return {}
    labels = {"outcome": f"Outcome {outcome.metric}"}
    if comparison.outcome_metric == "outcome_neutral":
        labels["outcome_neutral"] = f"Batch-neutral {outcome.metric}"
    return labels


def _method_table(comparison: Comparison) -> Table:
    rows = [
        [
            method.label,
            interval(method.estimate("scanner_auc")),
            percent(np.maximum(0, method.estimate("variance_share")["mean"])),
            number(method.estimate("order_kept")["mean"]),
            number(method.per_split("moved_sd").mean()),
            method.refused.total(),
            _judgement(comparison, method),
        ]
        for method in comparison.methods
    ]
    header = [
        "Method",
        "Batch AUC",
        "Variance due to batch",
        "Order kept",
        "Moved, SD",
        "Rows not corrected",
        "Judgement",
    ]
    note = "Rows that one method could not correct in a split were left out of that split for all."
    if comparison.raw.sites:
        note = "Means over the batches that were left out. " + note
    return Table("Every method", header, rows, note, highlight=comparison.chosen_position)


def _change_table(comparison: Comparison) -> Table:
    metrics = _outcome_metrics(comparison)
    rows = []
    for method in comparison.methods[1:]:
        changes = [interval(method.difference_from(comparison.raw, name), _CHANGE) for name in metrics]
        rows.append([method.label, *changes, number(method.shift.size if method.shift else None)])
    titles = [f"Change in {label[0].lower()}{label[1:]}" for label in metrics.values()]
    note = "Outcome shift is how far a batch's patients end up towards an outcome that they do not have."
    if "outcome_neutral" in metrics:
        note += " The choice rests on the batch-neutral score, which gives no credit for knowing the batch."
    header = ["Method", *titles, "Outcome shift, SD"]
    return Table("Against no correction", header, rows, note, highlight=comparison.chosen_position - 1)


def _outcome_tables(comparison: Comparison) -> list[Table]:
    outcome = comparison.cohort.outcome
    if outcome is None:
        return []
    return [
        _change_table(comparison),
        _model_table(comparison, outcome),
        _transfer_table(comparison, outcome),
    ]


def _model_table(comparison: Comparison, outcome: Outcome) -> Table:
    """Tabulate each method's score with each outcome model."""
    titles = {f"outcome:{model}": capitalized(outcome.models[model][0]) for model in comparison.models}
    titles["outcome_neutral"] = "Their mean" if comparison.raw.sites else "Their mean, batch-neutral"
    header, rows = ["Method", *titles.values()], []
    for method in comparison.methods:
        rows.append([method.label, *(interval(method.estimate(metric)) for metric in titles)])
    if isinstance(outcome, SurvivalOutcome) and not comparison.raw.sites:
        header.append("Log-rank p")
        for row, method in zip(rows, comparison.methods, strict=True):
            row.append(p_value(method.log_rank_p))
    note = "The batch-neutral score gives no credit for recognising the scanner."
    if comparison.raw.sites:
        note = "Each model was trained on the other batches, and scored within the one that was left out."
    title = f"{outcome.metric} for {wording.outcome_name(comparison.cohort)}"
    return Table(title, header, rows, note, highlight=comparison.chosen_position)


def _transfer_table(comparison: Comparison, outcome: Outcome) -> Table:
    """Tabulate how a model from the largest batch does in the others. Without one, the table is empty."""
    rows, note = [], ""
    for method in comparison.methods:
        transfer = comparison.transfer(method)
        if transfer:
            rows.append(
                [method.label, *(number(transfer[key]) for key in ("estimated", "worst", "estimation_error"))]
            )
            note = (
                f"A {outcome.models[comparison.models[0]][0]} model was trained on the batch "
                f"{transfer['trained_on']} alone, and tested on each batch's held-out rows."
            )
    header = ["Method", "AUC at home", "AUC in the worst batch", "Estimation error"]
    return Table("A model taken to another scanner", header, rows, note)


def _methods(comparison: Comparison) -> str:
    cohort, outcome, chosen = comparison.cohort, comparison.cohort.outcome, comparison.choice[0]
    design = (
        f"in {len(comparison.raw.scores)} stratified 70/30 splits of the subjects (seed "
        f"{cohort.config.evaluate.seed}). Each method was fitted on the training rows"
    )
    if comparison.raw.sites:
        design = sites.design_text(comparison)
    text = (
        f"{wording.cohort_sentence(cohort)} We compared no correction with "
        f"{', '.join(method.label for method in comparison.methods[1:]) or 'no other method'} "
        f"{design} and applied without "
        "the outcome, and all were scored on the same held-out rows. Features were then standardized and cut "
        f"at {CLIP_SD} SD, and missing values replaced by the training median. Scanner signal is the "
        f"one-against-the-rest AUC of a random forest ({TREES} trees) for the batch, and the mean share of "
        "the features' variance that the batch explains."
    )
    text += wording.adjustment_text(comparison.adjustment)
    if outcome:
        names = ", ".join(outcome.models[model][0] for model in comparison.models)
        text += (
            f" Biological signal is the mean {outcome.metric} for {wording.outcome_name(cohort)} of these "
            f"models: {names}."
        )
        if isinstance(outcome, ContinuousOutcome):
            text += (
                " They were trained on the outcome's ranks, and the C-index is the share of pairs of rows "
                "that they put in the right order."
            )
        if "lasso" in comparison.models:
            text += " The LASSO penalty was chosen by 3-fold cross-validation within the training rows."
        if isinstance(outcome, SurvivalOutcome) and "forest" in comparison.models:
            text += " The survival forest was grown on the training rows' log-rank scores."
        if "cox" in comparison.models:
            text += (
                f" For the Cox model, features correlated above {MAX_CORRELATION} (Spearman) were pruned, up "
                "to one for every three events (at most 30) entered by their score statistic, and backward "
                f"selection left at most {MAX_COX_FEATURES}."
            )
    if isinstance(outcome, SurvivalOutcome) and not comparison.raw.sites:
        text += (
            " The time-dependent AUC is Uno's. The log-rank p-value compares the two halves of the held-out "
            "risks, and is the median over the splits."
        )
    if comparison.raw.sites:
        text += sites.calibration_text(comparison) + sites.INTERVALS_TEXT
    else:
        text += " The 95% intervals are corrected for the overlap of the splits (Nadeau and Bengio, 2003)."
    if chosen is not comparison.raw:
        text += f" The chosen method was {chosen.label}."
    return text


def packages(comparison: Comparison) -> Iterator[tuple[str, str]]:
    """The name and version of each package that a scored method or model came from."""
    yield from packages_of(step.plugin for step in _scored_steps(comparison))
    if isinstance(comparison.cohort.outcome, SurvivalOutcome) and "lasso" in comparison.models:
        yield "scikit-survival", metadata.version("scikit-survival")
